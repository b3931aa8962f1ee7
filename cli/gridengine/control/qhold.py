"""qhold: keep jobs from starting."""

from ....common.protocol.user_master import Action
from ..shared.command import command
from .holds import change_hold, usage


@command("qhold", usage("Keeps jobs from starting, until qrls. A running job runs on.", "qhold 17"))
def main(arguments: list[str]) -> int:
    return change_hold(Action.HOLD, arguments)
