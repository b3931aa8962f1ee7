"""qrls: release held jobs."""

from ....common.protocol.user_master import Action
from ..shared.command import command
from .holds import change_hold, usage


@command("qrls", usage("Lifts the hold of qhold or qsub -h, but not -hold_jid.", "qrls 17"))
def main(arguments: list[str]) -> int:
    return change_hold(Action.RELEASE, arguments)
