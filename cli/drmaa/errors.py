"""DRMAA's error codes, as drmaa.h numbers them."""

from enum import IntEnum


class Code(IntEnum):
    SUCCESS = 0
    INTERNAL_ERROR = 1
    DRM_COMMUNICATION_FAILURE = 2
    AUTH_FAILURE = 3
    INVALID_ARGUMENT = 4
    INVALID_CONTACT_STRING = 7
    DRMS_INIT_FAILED = 10
    INVALID_ATTRIBUTE_FORMAT = 13
    INVALID_ATTRIBUTE_VALUE = 14
    TRY_LATER = 16
    DENIED_BY_DRM = 17
    INVALID_JOB = 18
    RESUME_INCONSISTENT_STATE = 19
    SUSPEND_INCONSISTENT_STATE = 20
    EXIT_TIMEOUT = 23


class DrmaaError(Exception):
    """The text becomes the caller's diagnosis, and names the cause and the remedy."""

    def __init__(self, code: Code, text: str) -> None:
        super().__init__(text)
        self.code = code
