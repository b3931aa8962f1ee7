"""qlogin: a login shell as a job."""

from .qrsh import run_as_job
from .shared.command import UsageError, command
from .submit.options import QRSH_ARITIES, UNKNOWN_OPTION, OptionLine

_USAGE = """[options]
Starts a login shell as a job, and returns its exit code.
Example: qlogin -now n -pe smp 4 -l h_rt=2:00:00

  -now n      wait for a slot instead of failing
qsub -help lists the other options."""
_ARITIES = {name: count for name, count in QRSH_ARITIES.items() if name != "-inherit"}


@command("qlogin", _USAGE)
def main(arguments: list[str]) -> int:
    line = OptionLine(arguments, _ARITIES)
    if line.operands:
        text = f'invalid option argument "{line.operands[0]}"; qrsh runs a command'
        raise UsageError(text, UNKNOWN_OPTION)
    return run_as_job(line, is_login=True)
