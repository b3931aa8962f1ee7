"""A task that goes back to the queue waits longer each time, and in the end goes to Eqw.

The counts are not stored, so they start again with the master.
"""

import heapq

from ..model.records import Job, Retries, Run
from ..model.state import State

_MOST_SEND_BACKS = 5
_MOST_TRIES = 100
_LONGEST_PAUSE = 300.0
_REAL_WORK_SECONDS = 60.0  # a job that saves its state and exits 99 may do so for ever


def pause_or_give_up(state: State, job: Job, run: Run, *, asked: bool = False) -> str:
    """Empty if the run's task may be queued again; otherwise why not.

    `asked` is for a job that exited 99.
    """
    index = run.id.array_index
    retries = job.retries = job.retries or {}
    tries, send_backs = retries.pop(index, Retries())
    if asked and state.now.wall - run.placed_at >= _REAL_WORK_SECONDS:
        return ""
    tries, send_backs = tries + 1, send_backs + run.sent_back if run.unharmed else 0
    if send_backs >= _MOST_SEND_BACKS:
        return f"hosts sent it back {send_backs} times"
    if tries >= _MOST_TRIES:
        return f"it was queued again {tries} times in a row"
    retries[index] = Retries(tries, send_backs)
    if tries > 1:  # once is what any host's failure does to a sound job
        job.paused |= job.only(index)
        pause = min(2.0 ** (tries - 2), _LONGEST_PAUSE)
        heapq.heappush(state.pause_ends, (state.now.monotonic + pause, job.id, index))
    return ""


def forget(job: Job, run: Run) -> None:
    if job.retries:
        job.retries.pop(run.id.array_index, None)


def end_pauses(state: State) -> None:
    while state.pause_ends and state.pause_ends[0][0] <= state.now.monotonic:
        _, id, index = heapq.heappop(state.pause_ends)
        if job := state.jobs.get(id):
            job.paused -= job.only(index)
            state.free_tasks(job, job.only(index))
