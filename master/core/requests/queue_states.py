"""Queues and queue instances that a manager has disabled. Their jobs run on, and none starts."""

from ....common.protocol.user_master import Effect, Outcome, Problem, QueuesChanged, SetQueueState
from ...model.host_index import is_disabled
from ...model.matching.patterns import check_queue_patterns, hosts_in_queue
from ...model.records import Host, RefusedError, refuse_bad
from ...model.state import State

_MAX_PATTERNS = 100


def set_queue_state(state: State, request: SetQueueState, by: str, host: str) -> QueuesChanged:
    if len(request.queues) > _MAX_PATTERNS:
        text = f"one request takes {_MAX_PATTERNS} queues; split it, or use a pattern"
        raise RefusedError(Problem.OVER_LIMIT, text)
    refuse_bad(check_queue_patterns, request.queues)
    refuse_bad(state.settings.check_host_patterns, [it.partition("@")[2] for it in request.queues])
    outcomes: list[Outcome] = []
    for pattern in request.queues:
        found = [
            outcome
            for queue in state.settings.queues
            if (hosts := hosts_in_queue([pattern], queue))
            for outcome in _set_instances(state, str(queue), hosts, request.disabled)
        ]
        outcomes += found or [Outcome(effect=Effect.NOT_FOUND, job=pattern)]
    if any(it.effect == Effect.DONE for it in outcomes):
        event = "disabled" if request.disabled else "enabled"
        state.log(event, queues=",".join(request.queues), by=by)
        state.queue_states_changed()
    return QueuesChanged(user=by, host=host, outcomes=outcomes)


def _set_instances(state: State, queue: str, patterns: list[str], disabled: bool) -> list[Outcome]:
    settings, cluster = state.settings, state.cluster
    members = next(it.hosts for name, it in settings.queues.items() if name == queue)
    before = {
        f"{queue}@{name}": is_disabled(cluster, host, queue)
        for name, host in sorted(state.hosts.items())
        if host.record.facts.slots
        and settings.names_host(members, name)
        and settings.names_host(patterns, name)
    }
    if "*" in patterns:  # the queue itself, so that a host that joins later obeys too
        before = before or {queue: queue in cluster.disabled_queues}
        others = [it for it in cluster.disabled_queues if it != queue]
        cluster.disabled_queues = [*others, queue] if disabled else others
        state.out.cluster_changed = True
    for name, host in state.hosts.items():
        if "*" in patterns or f"{queue}@{name}" in before:
            _set_exception(state, host, queue, disabled)
    return [
        Outcome(effect=Effect.ALREADY if was == disabled else Effect.DONE, job=instance)
        for instance, was in before.items()
    ]


def _set_exception(state: State, host: Host, queue: str, disabled: bool) -> None:
    exceptions = {name: it for name, it in host.record.queue_disabled.items() if name != queue}
    if disabled != (queue in state.cluster.disabled_queues):
        exceptions[queue] = disabled
    if exceptions != host.record.queue_disabled:
        host.record.queue_disabled = exceptions
        state.host_changed(host)
