"""A job template: attributes that are checked as they are set."""

from collections.abc import Callable

from .errors import Code, DrmaaError
from .times import parse_duration, parse_start_time

HOLD = "drmaa_hold"

_CHOICES = {
    "drmaa_block_email": ("0", "1"),
    "drmaa_join_files": ("n", "y"),
    "drmaa_js_state": ("drmaa_active", HOLD),
}
_LIMITS = ("drmaa_duration_hlimit", "drmaa_duration_slimit", "drmaa_wct_hlimit", "drmaa_wct_slimit")
_PARSERS: dict[str, Callable[[str], object]] = {
    "drmaa_start_time": parse_start_time,
    **dict.fromkeys(_LIMITS, parse_duration),
}
_TEXTS = (
    "drmaa_error_path",
    "drmaa_input_path",
    "drmaa_job_category",
    "drmaa_job_name",
    "drmaa_native_specification",
    "drmaa_output_path",
    "drmaa_remote_command",
    "drmaa_wd",
)
SCALARS = tuple(sorted([*_CHOICES, *_PARSERS, *_TEXTS]))
VECTORS = ("drmaa_v_argv", "drmaa_v_email", "drmaa_v_env")


class Template:
    """An attribute that was never set reads as empty."""

    def __init__(self) -> None:
        self.scalars: dict[str, str] = {}
        self._vectors: dict[str, list[str]] = {}

    def copy(self) -> "Template":
        copy = Template()
        copy.scalars, copy._vectors = self.scalars.copy(), self._vectors.copy()
        return copy

    def get(self, name: str) -> str:
        _check_name(name, SCALARS)
        return self.scalars.get(name, "")

    def get_vector(self, name: str) -> list[str]:
        _check_name(name, VECTORS)
        return self._vectors.get(name, [])

    def set(self, name: str, value: str) -> None:
        _check_name(name, SCALARS)
        if name in _CHOICES and value not in _CHOICES[name]:
            text = f'{name} cannot be "{value}"; write {" or ".join(_CHOICES[name])}'
            raise DrmaaError(Code.INVALID_ATTRIBUTE_VALUE, text)
        if name in _LIMITS and not value:
            # Accepting this would run the job with no limit at all.
            raise DrmaaError(
                Code.INVALID_ATTRIBUTE_FORMAT,
                f"{name} is empty, as drmaa-python makes it of a number; give it as bytes, such "
                'as b"3600", or put -l h_rt=3600 in the native specification',
            )
        try:
            if name in _PARSERS and value:
                _PARSERS[name](value)
        except ValueError as error:
            text = f'{name} cannot be "{value}"; {error}'
            raise DrmaaError(Code.INVALID_ATTRIBUTE_FORMAT, text) from None
        self.scalars[name] = value

    def set_vector(self, name: str, values: list[str]) -> None:
        _check_name(name, VECTORS)
        for entry in values if name == "drmaa_v_env" else []:
            if entry.find("=") < 1:
                text = f'{name} cannot hold "{entry}"; write NAME=VALUE'
                raise DrmaaError(Code.INVALID_ATTRIBUTE_FORMAT, text)
        self._vectors[name] = values


def _check_name(name: str, known: tuple[str, ...]) -> None:
    if name not in known:
        text = f'no attribute "{name}" is supported here; use one of {", ".join(known)}'
        raise DrmaaError(Code.INVALID_ARGUMENT, text)
