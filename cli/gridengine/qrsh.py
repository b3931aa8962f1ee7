"""qrsh: run a command or a shell as a job, or as a task of the caller's job, with live streams."""

import os
import time

from ...common.ids import random_name
from ...common.protocol.qrsh import JoinJob, StartTask, TaskOver
from ...common.protocol.user_master import Events, JobEvent, Locate, Located, ReadEvents, Submitted
from ..client import Client, RequestError
from .shared.command import CommandError, UsageError, command, complain, warn
from .stream.console import Console
from .stream.relay import Relay
from .stream.slave_task import conclude, own_job, run_slave_task
from .submit.option_files import with_included_files
from .submit.options import QRSH_ARITIES, UNKNOWN_OPTION, OptionLine, Options
from .submit.submission import (
    announcement,
    directory_of,
    exported_variables,
    own_environment,
    prepare,
    print_unsubmitted,
    submit,
    verify,
)
from .submit.unheeded import unheeded_by_slave_task

_USAGE = """[options] [COMMAND [ARGUMENT...]]
       qrsh -inherit [-V] [-v A=1,B] [-cwd] [options] HOST COMMAND [ARGUMENT...]
Runs a command as a job, or with no command a login shell, and returns its exit code.
With -inherit, inside a parallel job, runs it as a task on one of that job's hosts.
Example: qrsh -cwd -l gpu=1 python train.py

  -now n      wait for a slot instead of failing
  -pty y|n    give it a terminal; the default is y only for a shell started from one
  -nostdin    give it no input
  -noshell    keep the words as they are; otherwise a shell reads them
  -verbose    report progress on stderr
qsub -help lists the other options. Arrays and -sync are for qsub only."""
_END_EVENT_SECONDS = 5.0


@command("qrsh", _USAGE)
def main(arguments: list[str]) -> int:
    line = OptionLine(arguments, QRSH_ARITIES)
    if any(option == "-inherit" for option, _ in line.options):
        return _run_as_task(line)
    return run_as_job(line)


def _run_as_task(line: OptionLine) -> int:
    options = Options(with_included_files([line]))
    warn(unheeded_by_slave_task(options))
    if len(line.operands) < 2:
        raise UsageError("-inherit needs a host and a command", UNKNOWN_OPTION)
    job, array_task = own_job("qrsh -inherit")
    console = _console(options, pty=False)
    request = StartTask(
        job=job,
        array_task=array_task,
        host=line.operands[0],
        task=random_name(),
        words=[os.fsencode(word) for word in line.operands[1:]],
        use_shell=options.spec.use_shell,
        environment=_with_terminal_type(exported_variables(options, own_environment()), console),
        directory=directory_of(options),
        stdin=not options.is_on("-nostdin"),
        terminal=console.window(),
    )
    if options.is_on("-verbose"):
        complain(f'Starting task {request.task} of job {job} at host "{request.host}"')
    return run_slave_task(request, console)


def run_as_job(line: OptionLine, *, is_login: bool = False) -> int:
    """`is_login` is for qlogin, which names the job and reports progress in its own way."""
    request, options = prepare(line, interactive=True)
    warn(options.warnings)
    console = _console(options, pty=not line.operands and os.isatty(0))
    spec = request.spec.replace(
        environment=_with_terminal_type(request.spec.environment, console),
        terminal=console.window(),
        # Defaults in a .sge_request are shared with qsub.
        array=None,
        max_running=None,
        stdin={},
        stdout={},
        stderr={},
        join_streams=False,
    )
    if is_login:
        spec = spec.replace(name=options.spec.name or "QLOGIN")
    if options.is_on("-verify"):
        return print_unsubmitted(spec)
    client = Client()  # the job is deleted when this connection closes
    if options.only_checks:
        return verify(client, spec)
    program = "qlogin" if is_login else "qrsh"
    busy = f'Your "{program}" request could not be scheduled, try again later.'
    submitted = submit(client, request.replace(spec=spec), busy)
    if is_login:
        print(announcement(submitted.job, spec))
        _await_host(client, submitted)
    elif options.is_on("-verbose"):
        complain(announcement(submitted.job, spec))
    relay = Relay(JoinJob(job=submitted.job), console)
    ending = relay.run()
    event = _end_of(client, submitted)
    result = (event and event.result) or ending.result
    if result is None and event and isinstance(ending, TaskOver):
        raise CommandError(f"{program}: job {submitted.job} was deleted before it started")
    return conclude(ending, result, console, whole=relay.output_is_whole)


def _await_host(client: Client, submitted: Submitted) -> None:
    complain("waiting for interactive job to be scheduled ...")
    try:
        place = client.wait_for(Locate(job=submitted.job), Located)
    except RequestError:
        return  # it is over already, and the relay says how
    complain(f"Your interactive job {submitted.job} has been successfully scheduled.")
    complain(f"Establishing builtin session to host {place.head.host} ...")


def _console(options: Options, *, pty: bool) -> Console:
    return Console(stdin=not options.is_on("-nostdin"), pty=options.is_on("-pty", default=pty))


def _with_terminal_type(environment: dict[bytes, bytes], console: Console) -> dict[bytes, bytes]:
    if console.window() and b"TERM" in os.environb:
        return {b"TERM": os.environb[b"TERM"], **environment}
    return environment


def _end_of(client: Client, submitted: Submitted) -> JobEvent | None:
    """Wait briefly for the master to free the slots, so that the next `-now y` finds them."""
    deadline = time.monotonic() + _END_EVENT_SECONDS
    request = ReadEvents(cursor=submitted.event_cursor, jobs=[submitted.job])
    while (seconds := deadline - time.monotonic()) > 0:
        try:
            answer = client.ask(request, Events, seconds)
        except RequestError:
            break
        if answer.events or answer.finished:
            return answer.events[-1] if answer.events else None
        request = request.replace(cursor=answer.cursor)
    return None
