"""`nostray-starter`, a Grid Engine starter_method: runs each job and task under `nostray run`.

Grid Engine hands a starter the job's bare words, and leaves its rules for shells to the starter.
"""

import os
import pwd
import select

from ...common.errors import UserError
from ...common.linux import syscalls
from ...common.linux.files import read_file
from ...common.linux.procfs import stat_of
from ..endings import OWN_FAILURE
from .command import main as run_command
from .options import Options

_USAGE = """\
usage: qconf -mattr queue starter_method PATH/TO/nostray-starter QUEUE

Grid Engine then starts each job and qrsh task of that queue under `nostray run`,
with the options in the job's NOSTRAY_RUN_OPTIONS."""


def main(arguments: list[str]) -> int:
    if arguments in (["--help"], ["-h"]):
        print(_USAGE)
        return 0
    if not arguments or "SGE_STARTER_SHELL_START_MODE" not in os.environ:
        raise UserError(f"this is for Grid Engine to call\n{_USAGE}", 2)
    job = _job_settings()
    options = [*_run_options(), "--die-with-parent"]
    command, is_shell = _command(arguments, job)
    if is_shell:
        login = os.environ.get("SGE_STARTER_USE_LOGIN_SHELL") == "true"
        options.append(f"--argv0={'-' if login else ''}{os.path.basename(command[0])}")
    if job["script_file"] == "QRSH":
        _die_with_grandparent()
    return run_command([*options, "--", *command])


def _job_settings() -> dict[str, str]:
    """No variable tells of `-b y` or `-shell n`, but the file that sge_shepherd reads does."""
    path = f"{os.environ.get('SGE_JOB_SPOOL_DIR', '')}/config"
    pairs = (line.partition("=") for line in os.fsdecode(read_file(path)).split("\n"))
    settings = {name: value for name, _, value in pairs}
    if "script_file" not in settings:
        raise UserError(f"cannot read {path}; let jobs' owners read Grid Engine's execd spool")
    return settings


def _run_options() -> list[str]:
    if not (text := os.environ.get("NOSTRAY_RUN_OPTIONS")):
        return []
    import shlex  # slow to import

    try:
        words = shlex.split(text)
        if stray := Options([*words, "--", "true"]).command[:-1]:  # it would run in the job's place
            raise ValueError(f"{stray[0]!r} is not an option; `nostray run --help` lists them")
    except (ValueError, UserError) as error:
        raise UserError(f"NOSTRAY_RUN_OPTIONS: {error}", OWN_FAILURE) from None
    return words


def _command(words: list[str], job: dict[str, str]) -> tuple[list[str], bool]:
    """What Grid Engine would have run, and whether it starts with a shell of its choosing."""
    shell = os.environ.get("SGE_STARTER_SHELL_PATH") or "/bin/sh"
    folder, name = os.path.split(job["script_file"])
    is_script = os.path.basename(folder) == "job_scripts" and name == os.environ.get("JOB_ID")
    if is_script:
        own_interpreter = os.environ["SGE_STARTER_SHELL_START_MODE"] == "unix_behavior"
        return (words, False) if own_interpreter else ([shell, *words], True)
    if job.get("no_shell") == "1":
        return words, False
    if job["script_file"] == "QRSH":
        shell = pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
    return [shell, "-c", " ".join(words)], True


def _die_with_grandparent() -> None:
    """Between sge_shepherd and a qrsh task stands qrsh_starter, which outlives it."""
    parent = stat_of(os.getppid())
    if parent is None:
        raise UserError("qrsh_starter has ended, so the task does not start")
    syscalls.require_pidfds()
    shepherd, ourselves = syscalls.pidfd_open(parent.parent), syscalls.pidfd_open(os.getpid())

    def watch() -> None:
        syscalls.block_all_signals()
        syscalls.set_title("nostray-starter")
        syscalls.point_at_null(0, 1, 2)
        syscalls.close_descriptors([shepherd, ourselves])
        if ourselves not in select.select([shepherd, ourselves], [], [])[0]:
            syscalls.pidfd_send_signal(ourselves, syscalls.signal.SIGKILL)

    syscalls.fork_to(watch)
    os.close(shepherd)
    os.close(ourselves)
