"""qsub: submit a batch job, and with `-sync y` wait for it."""

import sys

from ...common.protocol.jobs import JobSpec
from ...common.protocol.tasks import Reason
from ...common.protocol.user_master import (
    Action,
    Control,
    Controlled,
    EventKind,
    Events,
    JobEvent,
    ReadEvents,
    Submit,
    Submitted,
)
from ...common.signals import signal, signal_name
from ..client import Client
from ..endings import Ending
from ..interrupts import Interruptible
from .shared.command import CommandError, command, complain, warn
from .shared.formats import task_count, task_list
from .submit.options import QSUB_ARITIES, OptionLine, Options
from .submit.submission import announcement, job_label, prepare, print_unsubmitted, submit, verify

_USAGE = """[options] [SCRIPT [ARGUMENT...]]
Submits a job. With no script, or with -, it is read from stdin.
Example: qsub -cwd -pe mpi 8 -l h_rt=1:00:00 job.sh

  -N NAME               the job's name
  -b y|n                SCRIPT is a command; with -shell n, no shell reads its words
  -S PATH               the shell for the script, in place of its #! line
  -cwd, -wd DIR         start here, or in DIR, instead of at home
  -o, -e, -i PATH       stdout, stderr and stdin; -j y sends stderr to stdout
  -V, -v A=1,B          pass on the whole environment, or some variables
  -l NAME=VALUE,...     resources and limits; those after -soft may go unmet
  -q QUEUE[@HOST],...   where it may run
  -pe NAME N[-M],...    slots in a parallel environment; -masterq is -q for its first host
  -binding linear:N     N cores of its own on each host; linear:slots is one for each slot
  -t N[-M[:STEP]]       an array of tasks; -tc N runs at most N at once
  -h                    hold it until qrls
  -hold_jid JOB,...     wait for these jobs; -hold_jid_ad pairs array tasks
  -a [[CC]YY]MMDDhhmm   do not start before this time
  -p N                  priority, from -1023 to 1024
  -r y|n                it may run again if its host is lost
  -notify               warn with SIGUSR2 before a kill, and SIGUSR1 before a suspension
  -P PROJECT, -A NAME   the project and account to charge
  -m beas, -M ADDRESS   mail when it begins, ends, is aborted or is suspended
  -ac, -dc, -sc A=1,B   add, delete or set notes, which qstat -j shows
  -sync y               wait, and return its exit code
  -now y                fail unless it can start at once
  -w e                  fail if it can never start; -w v only checks, and submits nothing
  -terse                print only its id
  -verify               print the job instead of submitting it
  -C PREFIX             mark directives with PREFIX instead of #$
  -@ FILE, -clear       read options from FILE; forget all earlier options
Accepted with a warning, and no effect: -R -dl -js"""


@command("qsub", _USAGE)
def main(arguments: list[str]) -> int:
    request, options = prepare(OptionLine(arguments, QSUB_ARITIES), interactive=False)
    warn(options.warnings)
    if options.is_on("-verify"):
        return print_unsubmitted(request.spec)
    client = Client()
    if options.only_checks:
        return verify(client, request.spec)
    if not options.is_on("-sync"):
        _submit_and_announce(client, request, options)
        return 0
    try:
        with Interruptible(signal.SIGINT, signal.SIGTERM):
            submitted = _submit_and_announce(client, request, options)
            return _wait(client, submitted, request.spec, terse=options.is_on("-terse"))
    except KeyboardInterrupt:
        try:
            complain("Interrupted!")
        finally:  # Ctrl-C may have ended the reader of our output
            # By token, since the interruption may have come before the id did.
            client.ask(Control(action=Action.DELETE, token=request.token), Controlled)
        return 1


def _submit_and_announce(client: Client, request: Submit, options: Options) -> Submitted:
    busy = "Your qsub request could not be scheduled; try again later."
    submitted = submit(client, request, busy)
    print((job_label if options.is_on("-terse") else announcement)(submitted.job, request.spec))
    return submitted


def _wait(client: Client, submitted: Submitted, spec: JobSpec, *, terse: bool) -> int:
    """Returns the first status that is not zero."""
    unreported = task_count([spec.array]) if spec.array else 1
    cursor, status = submitted.event_cursor, 0
    while True:
        if sys.stdout:
            sys.stdout.flush()
        answer = client.wait_for(ReadEvents(cursor=cursor, jobs=[submitted.job]), Events)
        for event in answer.events:
            if event.kind == EventKind.ERROR:
                _report_error_state(event)
            elif event.kind == EventKind.ENDED:
                ending = _report_ending(event, terse=terse)
                status = status or ending
                unreported -= task_count(event.tasks) or 1
        if answer.finished:
            break
        cursor = answer.cursor
    if unreported > 0:
        raise CommandError(
            f"Job {submitted.job} is over, but the master no longer knows how all of it ended; "
            f"see qacct -j {submitted.job}"
        )
    return status


def _label(event: JobEvent) -> str:
    return f"{event.job}.{task_list(event.tasks)}" if event.tasks else str(event.job)


def _report_error_state(event: JobEvent) -> None:
    cause = ""
    if event.result:
        cause = f": {event.result.detail or f'it exited with code {event.result.exit_code}'}"
    complain(
        f"Job {_label(event)} is in error state (Eqw){cause}\n"
        f"Still waiting: run it again with qmod -cj {event.job}, or end it with qdel {event.job}."
    )


def _report_ending(event: JobEvent, *, terse: bool) -> int:
    result, label = event.result, _label(event)
    if result is None or result.reason == Reason.DELETED:
        complain(f"Unable to run job {label}")
        return Ending(result).sync_status
    ending = Ending(result)
    if ending.signal is not None:
        complain(f"Job {label} exited because of signal {signal_name(ending.signal)}")
    elif result.exit_code is None:
        complain(f"Unable to run job {label}")
    elif result.exit_code:
        complain(f"Job {label} exited with exit code {result.exit_code}.")
    elif ending.succeeded and not terse:
        print(f"Job {label} exited with exit code 0.")
    if ending.explanation:
        complain(f"Job {label} ended as {ending.explanation}")
    return ending.sync_status
