"""nostray-rsh: takes the arguments of ssh, and starts a slave task of the caller's job."""

from ...common.ids import random_name
from ..gridengine.shared.command import UsageError, command, warn
from ..gridengine.stream.slave_task import own_job, run_slave_task
from .arguments import SSH_FAILURE, SshArguments
from .targets import is_caller
from .task import describe_task

_USAGE = """[ssh options] [USER@]HOST [COMMAND...]
Stands in for ssh inside a parallel job, so that the command belongs to the job and ends with it.
Example: mpirun --mca plm_rsh_agent nostray-rsh ./program

  -n        give the command no input
  -t, -T    give it a terminal, or none
  -l USER   must be the job's owner
There is no connection, so options about connections and keys are not needed, and are accepted.
Any other is refused, or gets a warning."""


@command("nostray-rsh", _USAGE)
def main(arguments: list[str]) -> int:
    ssh = SshArguments(arguments)
    if "f" in ssh.flags:
        raise UsageError("-f is not supported; leave it out, or use ssh", SSH_FAILURE)
    unheeded = [f"-o {name}" for name in ssh.given() + ssh.given(("hostname", "forwardx11"))]
    unheeded += [f"-{flag}" for flag in "XY" if flag in ssh.flags]
    warn([f"{option} has no effect: this only runs a command" for option in unheeded])
    job = own_job("nostray-rsh")
    if not is_caller(ssh.user):
        raise UsageError(
            f"a task runs as the job's owner, not as {ssh.user}; leave the user out", SSH_FAILURE
        )
    ssh.flags = ssh.flags.replace("t", "tt")  # a terminal whatever the input is
    return run_slave_task(*describe_task(ssh, job, random_name()))
