"""Who gets a job's mail."""

import re

from ...common.protocol.jobs import JobSpec

MOST_RECIPIENTS = 16
# Less than mail allows: nothing that a mailer could take for an option, a file, a pipe or a route.
_ADDRESS = re.compile(r"\w[\w.+'=-]{0,63}(@\w[\w.-]{0,252})?", re.ASCII)


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text)) and ".." not in text and ".@" not in f"{text}@"


def asked_for(spec: JobSpec, owner: str) -> list[str]:
    return list(dict.fromkeys(spec.mail_to)) or [owner]


def recipients(spec: JobSpec, owner: str) -> list[str]:
    return list(filter(is_address, asked_for(spec, owner)))[:MOST_RECIPIENTS]
