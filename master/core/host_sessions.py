"""Which connection speaks for a host, and the answer to its reports."""

from ...common.protocol.master_execd import Kill, Phase, Refusal, Report, Resync, Roster
from ...common.protocol.tasks import Reason
from ..model.records import Host, HostRecord
from ..model.state import State
from . import restore
from .orders import kill_for, note_sent, send_dispatches, want_for
from .runs import on_absent, on_status, on_status_while_stalled

_MISSED_REPORTS = 3
SEEN_AT_PRECISION = 3600.0


def on_report(state: State, route: bytes, name: str, report: Report) -> None:
    if problem := _problem_with(state, name, report):
        refuse(state, route, name, problem)
        return
    host = state.hosts.get(name) or _new_host(state, report)
    if _is_stale(host, report):
        # With the spool put back from a copy, this would go on for ever, and must be said.
        if host.route is None and report.generation < host.record.generation:
            refuse(state, route, name, "its spool is older than one that has reported before")
        return
    if _may_be_from_a_former_spool(host, report):
        state.out.messages.append((route, Resync(known_spool=host.record.spool_id)))
        return
    is_new = route != host.route
    if is_new and not _open_session(state, host, route, report):
        return
    if host.challenger is not None:
        problem = f"another execd is running as {name}; stop one, or give it its own name and key"
        refuse(state, host.challenger, name, problem)
        host.challenger = None
    state.counters["reports"] += 1
    _take_host_info(state, host, report)
    restore.check_mark(state, host)
    if is_new or state.halted:
        # execd heeds and asks nothing before a roster. The real one must follow any lost
        # dispatches, and a halted master has none, but must get to hear `nostray restore`.
        state.send(host, Roster(cluster=state.cluster.cluster, as_of=0, new_session=is_new))
    if not state.halted:
        restore.adopt_runs(state, host, report)
        _reconcile(state, host, report)
        note_sent(state, host, state.cluster.last_run)
        state.send(host, _roster(state, host, state.cluster.last_run))
    elif not state.cluster.halted and host.highest_sent >= state.cluster.restored_at:
        for status in report.runs:
            on_status_while_stalled(state, host, status)
        # Kills and leases need no write. To raise the host's mark would, so this condemns nothing.
        state.send(host, _roster(state, host, 0))
    state.review(host)


def refuse(state: State, route: bytes, name: str, problem: str) -> None:
    state.warn("refused an execd", host=name, why=problem)
    state.out.messages.append((route, Refusal(text=problem)))


def close_session(state: State, host: Host, why: str) -> None:
    if host.route is not None:
        state.log("session closed", host=host.name, why=why)
        state.out.closed_routes.append(host.route)
        del state.sessions[host.route]
    host.route, host.silent = None, True
    state.review(host)
    if host.challenger is not None:
        state.out.messages.append((host.challenger, Resync()))
        host.challenger = None


def is_overdue(state: State, host: Host) -> bool:
    return state.now.monotonic > host.heard_at + _MISSED_REPORTS * host.interval


def _problem_with(state: State, name: str, report: Report) -> str:
    if report.host != name:
        return (
            f"this key belongs to {name}, and cannot speak for {report.host}; give that host "
            f"its own key, and put the public half in the master's hosts_dir as {report.host}.pub"
        )
    if report.cluster != state.cluster.cluster:
        return (
            f"this execd belongs to cluster {report.cluster}, and the master's database to "
            f"{state.cluster.cluster}; start the master on the right database, or correct "
            "the execd's configuration"
        )
    return ""


def _new_host(state: State, report: Report) -> Host:
    record = HostRecord(name=report.host, seen_at=state.now.wall, facts=report.facts)
    return state.add_host(record, state.cluster.expired_mark)


def _is_stale(host: Host, report: Report) -> bool:
    record = host.record
    if report.spool_id != record.spool_id or report.generation > record.generation:
        return False
    return report.generation < record.generation or (
        report.boot_id == record.boot_id and report.sent_at < host.sent_at
    )


def _may_be_from_a_former_spool(host: Host, report: Report) -> bool:
    """Spool ids have no order, and a dead execd's last report can arrive after its successor's.

    To believe it would end the successor's jobs. Only a later execd can name the known spool.
    """
    return host.record.spool_id not in ("", report.spool_id, report.replaces)


def _open_session(state: State, host: Host, route: bytes, report: Report) -> bool:
    if host.route is not None and report.epoch != host.epoch and not is_overdue(state, host):
        # Either the old connection proves to be closed, or its execd reports and so wins.
        host.challenger = route
        state.send(host, Resync())
        return False
    host.challenger = None
    close_session(state, host, "replaced by a new connection")
    host.route = route
    state.sessions[route] = host
    state.log("session opened", host=host.name, generation=report.generation)
    return True


def _take_host_info(state: State, host: Host, report: Report) -> None:
    if report.sick != host.sick:
        state.warn(
            "host is sick" if report.sick else "host is well", host=host.name, why=report.sick
        )
    if report.epoch != host.epoch:
        host.mark = 0
    host.heard_at, host.silent, host.silent_for = state.now.monotonic, False, 0.0
    host.sent_at, host.interval = report.sent_at, report.interval
    host.mark, host.sick, host.load = max(host.mark, report.mark), report.sick, report.load
    record = host.record
    identity = (state.keys.get(host.name, ""), report.boot_id, report.spool_id, report.generation)
    new_info = vars(report.facts) != vars(record.facts)
    if (
        new_info
        or identity != (record.key, record.boot_id, record.spool_id, record.generation)
        or (record.lost, record.offline) != (None, None)
        or abs(state.now.wall - record.seen_at) > SEEN_AT_PRECISION
    ):
        record.key, record.boot_id, record.spool_id, record.generation = identity
        record.facts, record.seen_at = report.facts, state.now.wall
        record.lost = record.offline = None
        if new_info:
            state.measure(host)
        state.host_changed(host)


def _reconcile(state: State, host: Host, report: Report) -> None:
    for status in report.runs:
        on_status(state, host, status)
    listed = {status.run for status in report.runs}
    for run in [run for run in host.runs.values() if run.id not in listed]:
        allocation = run.shares[host.name]
        if allocation.gone:
            continue
        decided = max(report.mark, state.cluster.restored_at) >= run.id.number
        if decided or allocation.epoch != host.epoch:
            on_absent(state, run, host)
        elif run.cause is None and not allocation.phase:
            send_dispatches(state, run, [host], first=False)
    if host.record.dropped:
        living = {status.run for status in report.runs if status.phase != Phase.GONE}
        # Below the mark, a dispatch that is still on its way can no longer be admitted.
        left = [id for id in host.record.dropped if id in living or id.number > report.mark]
        if left != host.record.dropped:
            host.record.dropped = left
            state.host_changed(host)


def _roster(state: State, host: Host, as_of: int) -> Roster:
    wanted, leases = [], []
    detail = "the master has stopped waiting for this run"
    kills = [Kill(run=id, reason=Reason.JOB_GONE, detail=detail) for id in host.record.dropped]
    for run in host.runs.values():
        if run.cause is None:
            wanted.append(want_for(state, run))
            if run.lease is not None:
                leases.append(run.lease)
        elif not run.shares[host.name].gone:
            kill = kill_for(run, run.cause)
            is_echo = run.cause.host == host.name and not run.deleted
            kills.append(kill.replace(echo=True) if is_echo else kill)
            if run.lease is not None and kill.reason == Reason.DELETED:
                leases.append(run.lease)  # or its end would cut a grace short
    return Roster(
        cluster=state.cluster.cluster,
        as_of=as_of,
        wanted=wanted,
        kills=kills,
        # The setting may have changed, and no run may get more than the master will wait out.
        lease_until=host.sent_at + min(leases) if leases else None,
        managers=state.settings.managers,
        default_request=state.settings.default_request,
    )
