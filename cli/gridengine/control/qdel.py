"""qdel: delete jobs."""

from ....common.protocol.user_master import Action
from ..shared.command import command
from ..shared.control import JOB_LIST_HELP, Targets, control

_USAGE = f"""[-f] [-u USER,...] [JOB...]
Deletes jobs, and returns at once. A job is listed until all its processes are gone.
{JOB_LIST_HELP}
Example: qdel 17 18.1-5

  -f            stop listing the job now, even if one of its hosts does not answer
  -u USER,...   the jobs of these users"""


@command("qdel", _USAGE)
def main(arguments: list[str]) -> int:
    targets = Targets(arguments, {"-f": 0})
    return control(Action.DELETE, targets, force="-f" in targets.options)
