"""Runs a command on another host of the caller's job: `qrsh -inherit`, ssh and their kin."""

import os

from ....common.protocol.qrsh import Exit, StartTask, TaskOver
from ....common.protocol.tasks import TaskResult
from ...endings import KILLED, Ending
from ..shared.command import CommandError, complain
from ..shared.values import is_number
from .console import Console
from .relay import Relay


def own_job(program: str) -> tuple[int, int]:
    """The caller's job and array task. execd checks the claim."""
    job, task = os.environ.get("JOB_ID", ""), os.environ.get("SGE_TASK_ID", "")
    if not is_number(job):
        raise CommandError(
            f'error: "{program}" called with no JOB_ID in its environment; it starts a task of '
            "a parallel job, so call it inside one (qsub -pe)"
        )
    return int(job), int(task) if is_number(task) else 0


def run_slave_task(request: StartTask, console: Console, program: str = "qrsh") -> int:
    relay = Relay(request, console)
    ending = relay.run()
    if isinstance(ending, TaskOver) and ending.refused:
        raise CommandError(
            f"error: executing task of job {request.job} failed: execution daemon on host "
            f'"{request.host}" didn\'t accept task\n{ending.text}'.rstrip()
        )
    return conclude(ending, ending.result, console, whole=relay.output_is_whole, program=program)


def conclude(
    ending: Exit | TaskOver,
    result: TaskResult | None,
    console: Console,
    *,
    whole: bool,
    program: str = "qrsh",
) -> int:
    """Say what the status cannot, and return the status. Lost output never passes for success."""
    problems = console.write_errors()
    if result and (why := Ending(result).explanation):
        problems.append(why)
    elif isinstance(ending, TaskOver) and not (whole and result):
        problems.append(ending.text or "the task ended before all its output had arrived")
    for problem in problems:
        try:
            complain(f"{program}: {problem}")
        except OSError:  # stderr may be the very stream that failed
            break
    if result is None:
        return KILLED
    return Ending(result).status or (KILLED if not whole else int(bool(console.write_errors())))
