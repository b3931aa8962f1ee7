"""The options with which qstat and qselect pick queue instances."""

from ...client import Client
from ..shared.command import CommandError, UsageError
from ..shared.queues import QueueInstance, describe_cluster, matching_instances
from ..shared.values import parse_list

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..configuration.cell import Cell

_QUEUE_STATES = "acdosuACDES"


class Selection:
    """`suited` is by what an instance is; `instances` is also by the state that it is in."""

    def __init__(self, client: Client, given: dict[str, list[str]]) -> None:
        states = queue_states(given.get("-qs", []))
        self.explained = queue_states(given.get("-explain", []))
        patterns = parse_list(*given.get("-q", []))
        self.cell: Cell | None = None
        if given.keys() & {"-l", "-pe", "-U", "-F"} or any(it.count("@") > 1 for it in patterns):
            from ..configuration import cell  # slow to import

            self.cell = cell.Cell(client)
            named = self.cell.named(patterns or ["*"])
            self.suited = _narrowed(self.cell, named, given)
        else:
            self.suited = named = matching_instances(describe_cluster(client), patterns)
        if patterns and not named:
            raise CommandError(
                f'error: no queue matches "{",".join(patterns)}"; qconf -sql lists them'
            )
        self.instances = [it for it in self.suited if not states or states & set(it.states)]


def queue_states(words: list[str]) -> set[str]:
    states = set("".join(words))
    if unknown := states - set(_QUEUE_STATES):
        raise UsageError(f"unknown queue state: {min(unknown)}; write letters of {_QUEUE_STATES}")
    return states


def _narrowed(
    cell: "Cell", instances: list[QueueInstance], given: dict[str, list[str]]
) -> list[QueueInstance]:
    for option, queues_of in (("-pe", cell.with_environment), ("-U", cell.open_to)):
        if option in given:
            queues = queues_of(parse_list(*given[option]))
            instances = [it for it in instances if it.queue in queues]
    if "-l" in given:
        able = set(cell.instances_with(given["-l"]))
        instances = [it for it in instances if it in able]
    return instances
