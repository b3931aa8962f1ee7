"""The `ssh` on a job's PATH: a task of the job on one of its hosts, and else the real ssh."""

import os

from ...common.ids import Name, random_name
from ...common.protocol.qrsh import SSH
from ...common.signals import signal
from ..client import RequestError
from ..gridengine.shared.command import CommandError, HelpRequestedError, UsageError, complain
from ..gridengine.stream.slave_task import own_job, run_slave_task
from .arguments import SSH_FAILURE, SshArguments
from .targets import job_host
from .task import describe_task

# With these, bash reads ~/.bashrc, where users set up the PATH of their remote commands.
_AS_UNDER_SSHD = {b"SSH_CLIENT": b"127.0.0.1 0 22", b"SHLVL": b"0"}


def main(arguments: list[str]) -> int:
    try:
        ssh, job = SshArguments(arguments), own_job("ssh")
    except (UsageError, HelpRequestedError, CommandError):
        return _become_real_ssh(arguments)
    host = job_host(ssh)
    if host is None:
        return _become_real_ssh(arguments)
    if "f" in ssh.flags and os.fork():
        return 0
    request, console = describe_task(ssh, job, Name(SSH + random_name()))
    # sshd starts a command in the home folder, and `rsync HOST:FILE` counts on that.
    home = b"~" if os.path.isdir(os.path.expanduser("~")) else None
    request = request.replace(
        host=host, directory=home, environment=request.environment | _AS_UNDER_SSHD
    )
    try:
        return run_slave_task(request, console, "ssh")
    except (CommandError, RequestError) as error:
        complain(f"ssh: {error}")
        return SSH_FAILURE


def _become_real_ssh(arguments: list[str]) -> int:
    from ..gridengine.submit.submission import own_environment

    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
        signal.signal(number, signal.SIG_DFL)
    if path := _real_ssh():
        os.execve(path, ["ssh", *arguments], own_environment())
    complain(
        "ssh: this is no command for one of the job's hosts, and there is no other ssh on PATH; "
        "install an ssh client, or name a host that $PE_HOSTFILE lists"
    )
    return SSH_FAILURE


def _real_ssh() -> str | None:
    """The first after ours on PATH. One before ours may be a wrapper that has just called us."""
    paths = [os.path.join(folder or ".", "ssh") for folder in os.get_exec_path()]
    found = [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]
    ours = [path for path in found if os.path.realpath(path).endswith("/nostray-ssh")]
    later = found[found.index(ours[0]) :] if ours else found
    return next((path for path in [*later, *found] if path not in ours), None)
