"""Hosts that fall silent, are drained, declared lost, advertised or forgotten."""

from ...common.protocol.user_master import Advertise, Problem, SetHostState
from ..model.records import Host, HostRecord, RefusedError
from ..model.state import State
from .host_sessions import SEEN_AT_PRECISION, close_session, is_overdue
from .orders import kill_for
from .runs import abandon


def admit(state: State, keys: dict[str, str]) -> None:
    """Take the present list of hosts' keys."""
    for host in list(state.sessions.values()):
        if keys.get(host.name) != state.keys.get(host.name):
            close_session(state, host, "its key was revoked")
    state.keys = keys
    for host in list(state.hosts.values()):
        _finish_removal(state, host)


def check_hosts(state: State, elapsed: float) -> None:
    for host in list(state.hosts.values()):
        if not host.silent and is_overdue(state, host):
            state.warn("host is silent", host=host.name)
            host.silent = True
            state.review(host)
        elif 0 < host.resting_until <= state.now.monotonic:
            host.resting_until = 0
            state.review(host)
        if host.silent and not state.halted:
            _expire(state, host)
            _finish_removal(state, host)
    if state.settings.lost_after is not None and not state.halted:
        _count_silence(state, state.settings.lost_after, elapsed)


def _count_silence(state: State, limit: float, elapsed: float) -> None:
    expected = [
        host for host in state.hosts.values() if host.condition[0] not in ("lost", "offline")
    ]
    silent = [host for host in expected if host.silent]
    # A master that hears few hosts is more likely to be the one that is cut off.
    hears_most = 2 * len(silent) < len(expected)
    for host in silent:
        host.silent_for = host.silent_for + elapsed if hears_most else 0.0
        if host.silent_for >= limit:
            _declare_lost(state, host, f"{host.name} was silent for {limit:g} s")


def _declare_lost(state: State, host: Host, why: str) -> None:
    state.warn("host is lost", host=host.name, why=why)
    host.record.lost = why
    state.host_changed(host)
    for run in list(host.runs.values()):
        abandon(state, run, host, why)
        if run.cause:
            state.send(host, kill_for(run, run.cause))


def _expire(state: State, host: Host) -> None:
    record, expiry = host.record, state.settings.host_expiry
    # `seen_at` lags; and after a restart or a clock step, a live host needs time to report.
    unheard = state.now.monotonic - host.heard_at
    if state.now.wall - record.seen_at < expiry or unheard < min(expiry, SEEN_AT_PRECISION):
        return
    if not host.runs and record.drained is None and not any(record.queue_disabled.values()):
        _forget(state, host, "host record expired")


def _finish_removal(state: State, host: Host) -> None:
    if host.record.removed and host.name not in state.keys and not (host.runs or state.halted):
        _forget(state, host, "host forgotten")


def _forget(state: State, host: Host, why: str) -> None:
    close_session(state, host, why)
    state.log(why, host=host.name)
    del state.hosts[host.name]
    state.out.hosts[host.name] = host
    state.cluster.expired_mark = max(state.cluster.expired_mark, host.highest_sent)
    state.out.cluster_changed = True
    state.measure(host)


def set_state(state: State, request: SetHostState, by: str) -> None:
    if request.state not in ("drained", "up", "lost", "removed"):
        raise RefusedError(Problem.INVALID, "a host can be set to drained, up, lost or removed")
    names = list(dict.fromkeys(request.hosts))
    for name in names:
        if name not in state.hosts:
            raise RefusedError(
                Problem.NOT_FOUND, f'no host "{name}" has reported; qhost lists those that have'
            )
        if request.state == "removed" and (runs := state.hosts[name].runs):
            raise RefusedError(
                Problem.BUSY,
                f"{name} still has job {next(iter(runs)).label}; `nostray drain` it and wait, end "
                "its jobs with `nostray kill --host`, or if it is dead, use `nostray hosts lost`",
            )
    why = request.why[:1000]
    if request.state == "removed":
        why = f"removed by {by}, and listed until its key is revoked"
    for name in names:
        host = state.hosts[name]
        if request.state == "lost":
            _declare_lost(state, host, f"{by} declared {name} lost" + (why and f": {why}"))
        else:
            host.record.drained = (why or f"by {by}") if request.state != "up" else None
            host.record.removed = request.state == "removed"
            state.log(f"host is {request.state}", host=name, by=by, why=why)
            state.host_changed(host)


def advertise(state: State, request: Advertise) -> int:
    """Record hosts as offline, and return how many. A host that reports speaks for itself."""
    count = 0
    for entry in request.hosts:
        host = state.hosts.get(entry.host)
        if host is None:
            if entry.facts is None:
                continue
            record = HostRecord(name=entry.host, seen_at=state.now.wall, facts=entry.facts)
            host = state.add_host(record, state.cluster.expired_mark)
        elif not host.silent:
            continue
        elif entry.facts is not None and entry.facts != host.record.facts:
            host.record.facts = entry.facts
            state.measure(host)
        host.record.offline, host.record.seen_at = entry.why[:1000], state.now.wall
        host.heard_at = state.now.monotonic
        state.host_changed(host)
        count += 1
    return count
