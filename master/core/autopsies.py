"""Keeps the autopsies that a run's hosts report, and makes one of them."""

from ...common.jobs.autopsy import abridged, combine
from ...common.protocol.master_execd import RunStatus
from ..model.records import Run, Share
from ..model.state import State

_LONGEST_FROM_A_HOST = 1 << 18
_LONGEST_IN_ALL = 1 << 20


def take_autopsy(state: State, run: Run, allocation: Share, status: RunStatus) -> bool:
    """Returns whether the job's other tasks should now be asked for theirs."""
    text = status.autopsy[:_LONGEST_FROM_A_HOST] or allocation.autopsy
    findings = abridged(status.findings) or allocation.findings
    if (text, findings) == (allocation.autopsy, allocation.findings):
        return False
    was_ending = any(each.before_kill for each in allocation.findings)
    allocation.autopsy, allocation.findings = text, findings
    state.out.runs[run.id] = run
    # A time limit and `done_when` are the master task's alone. It waits a moment before it
    # kills, in which the other tasks can be read.
    return run.cause is None and not was_ending and any(each.before_kill for each in findings)


def autopsies_of(run: Run, of_master_task: str = "") -> list[str]:
    """One for all hosts, unless some are of a release that sends only its text."""
    allocations = run.shares.items()
    parts = [(name, each) for name, allocation in allocations for each in allocation.findings]
    lacks_master_task = of_master_task and not run.shares[run.head].findings
    if len(parts) > 1 and not lacks_master_task:
        texts = [combine(parts).text]
        allocations = {name: it for name, it in allocations if not it.findings}.items()
    else:
        texts = [of_master_task] if of_master_task else []
    return texts + [
        f"On {name}:\n{allocation.autopsy}"
        for name, allocation in allocations
        if allocation.autopsy not in ("", of_master_task)
    ]


def final_autopsy(run: Run, of_master_task: str) -> str:
    if not any(it.findings or it.autopsy for it in run.shares.values()):
        return of_master_task[:_LONGEST_IN_ALL]
    return "\n".join(autopsies_of(run, of_master_task))[:_LONGEST_IN_ALL]
