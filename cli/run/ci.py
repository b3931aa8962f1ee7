"""An autopsy as CI systems show it: GitHub's annotation, GitLab's section, JUnit XML."""

import time

from ...common.jobs.autopsy import CAUSE_HEADING, likely_cause
from ...common.protocol.tasks import TaskResult
from ...common.text import printable, without_ci_commands

_XML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"})
_LONGEST_NAME = 200


def for_github(autopsy: str, is_warning: bool) -> str:
    """A command counts only at the start of a line, and the job may have left one unfinished."""
    heading, _, rest = _inert(autopsy).partition("\n")
    message = _summary(autopsy).replace("%", "%25")
    return (
        f"\n::{'warning' if is_warning else 'error'} title=nostray run::{message}\n"
        f"::group::nostray run: {heading}\n{rest}\n::endgroup::\n"
    )


def for_gitlab(autopsy: str, _is_warning: bool) -> str:
    """Its markers need control characters, which none of the job's text keeps."""
    name = f"{int(time.time())}:nostray_autopsy_{time.monotonic_ns()}"
    return (
        f"\n\33[0Ksection_start:{name}[collapsed=true]\r\33[0Knostray run: {_summary(autopsy)}\n"
        f"{_inert(autopsy)}\n\33[0Ksection_end:{name}\r\33[0K\n"
    )


def junit(command: list[str], result: TaskResult, status: int) -> str:
    """One case, which fails if `nostray run` does."""
    seconds, failure = f'time="{result.wall_time:.3f}"', ""
    if status:
        why = f"{result.reason}: {result.detail}" if result.detail else f"status {status}"
        cause = likely_cause(result.autopsy)
        message = f"{why}. {CAUSE_HEADING}{cause}" if cause else why
        body = "\n".join(map(_xml, result.autopsy.split("\n")))
        failure = (
            f'<failure type="{_xml(result.reason)}" message="{_xml(message)}">{body}</failure>'
        )
    name = _xml(" ".join(command)[:_LONGEST_NAME])
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<testsuite name="nostray run" tests="1" failures="{int(bool(status))}" {seconds}>\n'
        f'  <testcase classname="nostray.run" name="{name}" {seconds}>{failure}</testcase>\n'
        "</testsuite>\n"
    )


def _summary(autopsy: str) -> str:
    """What happened, and the cause or why there is none."""
    return _inert(" ".join(autopsy.split("\n", 2)[:2]))


def _inert(text: str) -> str:
    return without_ci_commands("\n".join(map(printable, text.split("\n"))))


def _xml(text: str) -> str:
    """All that XML forbids is unprintable too."""
    return printable(text).translate(_XML_ESCAPES)
