"""qselect: the names of the queue instances that meet some conditions."""

from ..client import Client
from .shared.command import command, read_options
from .shared.formats import print_lines
from .status.selection import Selection

_USAGE = """[options]
Lists the queue instances that meet every condition. The exit status is 1 if none does.
Example: qselect -l gpu=1 -pe mpi

  -q QUEUE,...       these queues; each may be QUEUE@HOST or QUEUE@@GROUP
  -l NAME=VALUE,...  those that could grant this, however busy they are
  -pe NAME,...       those with one of these parallel environments
  -U USER,...        those that one of these users may use
  -qs STATES         those that are d(isabled), u(nheard), in a(larm) or in E(rror)"""


@command("qselect", _USAGE)
def main(arguments: list[str]) -> int:
    given = read_options(arguments, dict.fromkeys(("-l", "-pe", "-q", "-qs", "-U"), 1))
    instances = Selection(Client(), given).instances
    print_lines([each.name for each in instances])
    return 0 if instances else 1
