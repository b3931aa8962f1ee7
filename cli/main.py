"""Finds a command by the name that it was called with, and turns errors into messages.

Each command is `main(arguments) -> int` in a module that is imported only when it is called.
Where commands share a module, the function's name follows a colon.
"""

import gc
import os
import sys

from ..common import VERSION
from ..common.errors import UserError
from ..common.text import printable

# A line here is all that a command needs: setup.py installs it, and $SGE_ROOT gets it.
COMMANDS = {
    "qacct": "gridengine.qacct",
    "qalter": "gridengine.control.qalter",
    "qconf": "gridengine.qconf",
    "qdel": "gridengine.control.qdel",
    "qhold": "gridengine.control.holds:qhold",
    "qhost": "gridengine.qhost",
    "qlogin": "gridengine.qlogin",
    "qmod": "gridengine.control.qmod",
    "qquota": "gridengine.qquota",
    "qresub": "gridengine.qresub",
    "qrls": "gridengine.control.holds:qrls",
    "qrsh": "gridengine.qrsh",
    "qselect": "gridengine.qselect",
    "qstat": "gridengine.qstat",
    "qsub": "gridengine.qsub",
    "nostray-rsh": "ssh.rsh",
    "nostray-ssh": "ssh.shim",
    "nostray-pam": "ssh.pam",
    "nostray-starter": "run.sge_starter",
    # Those of Grid Engine's that only say what to use in their place.
    "qevent": "",
    "qmake_sge": "",
    "qmon": "",
    "qping": "",
    "qrdel": "",
    "qrstat": "",
    "qrsub": "",
    "qsched": "",
    "qsh": "",
    "qstatus": "",
    "qtcsh": "",
}
GRID_ENGINE_COMMANDS = [name for name, it in COMMANDS.items() if it.startswith("gridengine.")]

SUBCOMMANDS = {
    "run": ("run.command", "run one command, and leave none of its processes behind"),
    "up": ("up.command", "start a private cluster on this machine"),
    "master": ("daemons:master", "run the master in the foreground"),
    "execd": ("daemons:execd", "run this host's execd in the foreground"),
    "setup": ("setup.command", "set this host up as the master or a node, under systemd"),
    "import-gridengine": ("migrate.command", "print a configuration made from a Grid Engine cell"),
    "completion": ("completion", "print what makes bash or zsh complete these commands"),
    "service": ("setup.unit_steps", "the steps that the systemd units run"),
    "ps": ("admin.jobs.ps", "show jobs, their tasks and their process trees"),
    "inspect": ("admin.jobs.inspect", "show one job in full, or the job that owns a pid"),
    "exec": ("admin.jobs.exec", "run a command or a shell inside a running job"),
    "logs": ("admin.jobs.logs", "show a job's output, running or finished"),
    "autopsy": ("admin.jobs.autopsy", "say what a running job or a process is waiting for"),
    "top": ("admin.jobs.top", "watch hosts and jobs"),
    "trace": ("admin.jobs.trace", "follow a job's forks, execs and exits"),
    "wait": ("admin.jobs.wait", "wait until jobs are over"),
    "kill": ("admin.jobs.kill", "end jobs, and wait until their processes are gone"),
    "usage": ("admin.usage.command", "show what jobs asked for, beside what they used"),
    "strays": ("admin.hosts.strays", "find users' processes that belong to no job"),
    "hosts": ("admin.hosts.hosts", "list, admit, remove and advertise hosts, or declare them lost"),
    "drain": ("admin.hosts.hosts:drain", "give hosts no new jobs"),
    "resume": ("admin.hosts.hosts:resume", "put drained hosts back into service"),
    "status": ("admin.master.status", "show each daemon's memory, tables and longest pause"),
    "doctor": ("admin.hosts.doctor", "check this host, and say which guarantees hold on it"),
    "backup": ("admin.master.backup:backup", "copy the master's database while it runs"),
    "rotate-key": ("admin.master.rotate_key", "give the master a new key"),
    "restore": ("admin.master.backup:restore", "carry on from a restored database"),
    "simulate": ("admin.master.simulate", "try a workload and settings on the real scheduler"),
    "replay": (
        "admin.master.replay",
        "feed host records to a throw-away master, and watch its memory",
    ),
}
_OBJECTS_BEFORE_COLLECTING = 50_000
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def run_and_exit(program: str, arguments: list[str]) -> None:
    """Spares the quick commands the collector's passes and the interpreter's tear-down."""
    is_run = (program, *arguments[:1]) == ("nostray", "run")
    if not is_run and os.path.basename(sys.argv[0]) != program:
        take_name(program)
    if program not in COMMANDS and not is_run:
        sys.exit(main(program, arguments))
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    status = main(program, arguments)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            status = status or 1
    os._exit(status)


def take_name(program: str) -> None:
    """Behind a wrapper we are "python". `nostray strays` knows a job's client by its name."""
    try:
        with open("/proc/self/comm", "wb", buffering=0) as file:
            file.write(os.fsencode(program))
    except OSError:
        pass


def main(program: str, arguments: list[str]) -> int:
    name = os.path.basename(program)
    try:
        if COMMANDS.get(name) == "":
            from .gridengine.absent import refusal

            raise refusal(name)
        if name in COMMANDS:
            status = _run(COMMANDS[name], arguments)
        else:
            name = " ".join(["nostray", *(word for word in arguments[:1] if word in SUBCOMMANDS)])
            status = _nostray(arguments)
        if sys.stdout:
            sys.stdout.flush()
    except UserError as error:
        print("\n".join(map(printable, f"{name}: {error}".split("\n"))), file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        from ..common.signals import signal

        # A shell ends its loop or script after Ctrl-C only if its child died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        os.kill(os.getpid(), signal.SIGINT)
        return _INTERRUPTED  # process 1 of a container is immune
    except BrokenPipeError:
        # Python flushes stdout again as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return _BROKEN_PIPE
    except OSError as error:
        subject = f"{printable(os.fsdecode(error.filename))}: " if error.filename else ""
        print(f"{name}: {subject}{error.strerror or error}", file=sys.stderr)
        return 1
    return status


def _nostray(arguments: list[str]) -> int:
    first = arguments[0] if arguments else "--help"
    if first in SUBCOMMANDS:
        return _run(SUBCOMMANDS[first][0], arguments[1:])
    if first == "--version":
        print(f"nostray {VERSION}")
    elif first in ("-h", "--help", "help"):
        print("usage: nostray COMMAND [--help]\n")
        for name, (_, summary) in SUBCOMMANDS.items():
            print(f"  {name:18}{summary}")
        print(f"\nGrid Engine commands: {' '.join(GRID_ENGINE_COMMANDS)}")
    else:
        raise UserError(f"no command named {first!r}; `nostray --help` lists them", 2)
    return 0


def _run(entry: str, arguments: list[str]) -> int:
    path, _, function = entry.partition(":")
    module = __import__(path, globals(), fromlist=["__name__"], level=1)
    status: int = getattr(module, function or "main")(arguments)
    return status
