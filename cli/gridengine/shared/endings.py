"""How the ending of a job or task is told to the person who waited for it."""

from ....common.protocol.tasks import Reason, TaskResult

KILLED = 137


def exit_status(result: TaskResult) -> int:
    """As a shell would show it. A tree that was lost has no status of its own, and was killed."""
    lost = result.exit_code is None and result.signal is None
    return KILLED if lost and result.reason != Reason.LAUNCH_FAILED else result.shell_status


def explanation(result: TaskResult) -> str:
    """What the exit status does not say; empty after an ordinary ending."""
    if result.reason in (Reason.EXIT, Reason.SIGNAL):
        return ""
    summary = f"{result.reason}: {result.detail}" if result.detail else result.reason
    return f"{summary}\n{result.autopsy.expandtabs()}".rstrip()
