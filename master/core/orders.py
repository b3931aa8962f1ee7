"""What the master tells a host about one run."""

from collections.abc import Iterable
from typing import Any

from ...common.ids import Name
from ...common.protocol.master_execd import Grant, Kill, Phase, Want
from ...common.protocol.tasks import Reason
from ..model.job_class import queue_key
from ..model.outbox import SendDispatch
from ..model.records import Cause, Host, Run
from ..model.state import State
from .completion import ENDED_ON, predates_restore


def send_dispatches(state: State, run: Run, hosts: Iterable[Host], first: bool) -> None:
    job, number = state.jobs[run.id.job], run.id.number
    grants = [Grant(peer=state.peer(name), slots=it.slots) for name, it in run.shares.items()]
    submitter = state.peer(job.submit_host)
    for host in hosts:
        allocation = run.shares[host.name]
        fields: dict[str, Any] = {
            "run": run.id,
            "epoch": allocation.epoch,
            "owner": job.owner,
            "queue": run.queue,
            "grants": grants,
            "submitter": submitter,
            "start": len(grants) == 1,
        }
        if run.restarted:
            fields["restarted"] = True
        if run.lease is not None:
            fields["lease_until"] = host.sent_at + run.lease
        if run.pooled or allocation.amounts.keys() - {"slots", queue_key(run.queue)}:
            fields |= {
                "gpus": int(allocation.amounts.get("gpu", 0)),
                "reserved_memory": min(int(allocation.amounts.get("memory", 0)), 1 << 62),
                "amounts": allocation.amounts,
                "pooled": run.pooled,
            }
        if run.parallel_environment:
            fields |= _of_environment(state, run, host)
        note_sent(state, host, number)
        is_old = host.record.facts.is_first_release
        order = SendDispatch(
            run.id, job.id, run.queue, fields, allocation.slots, first, run.resources, is_old
        )
        state.send(host, order)


def _of_environment(state: State, run: Run, host: Host) -> dict[str, object]:
    environment = state.settings.parallel_environments.get(Name(run.parallel_environment))
    if environment is None:
        return {"parallel_environment": run.parallel_environment}
    slots = run.shares[host.name].slots - (environment.job_is_first_task and host.name == run.head)
    return {
        "parallel_environment": run.parallel_environment,
        "slave_slots": slots if environment.control_slaves else 0,
        "start_command": environment.start_command,
        "stop_command": environment.stop_command,
    }


def note_sent(state: State, host: Host, number: int) -> None:
    """Call for anything that can raise the host's mark."""
    if number > host.highest_sent:
        host.highest_sent = number
        state.out.marks[host.name] = host


def want_for(state: State, run: Run) -> Want:
    # A head host that has said "running" may yet lose its launch, and needs the order again.
    under_way = run.shares[run.head].phase == Phase.RUNNING
    want = Want(
        run=run.id,
        revision=run.revision,
        start=run.started and (under_way or not predates_restore(state, run)),
        suspended=run.suspended,
        hang_warnings=run.hang_warnings,
    )
    want = want.replace(clock_runs=True) if run.clock_runs else want
    return want.replace(time_limits=run.time_limits) if run.time_limits else want


def send_want(state: State, run: Run) -> None:
    run.revision += 1
    state.out.runs[run.id] = run
    for name in run.shares:
        state.send(state.hosts[name], want_for(state, run))


def kill_for(run: Run, cause: Cause) -> Kill:
    if run.deleted:
        detail = cause.detail if cause.reason == Reason.DELETED else ""
        return Kill(
            run=run.id, reason=Reason.DELETED, detail=detail, signal=run.signal, grace=run.grace
        )
    if not cause.host:
        return Kill(run=run.id, reason=cause.reason, detail=cause.detail)
    detail = f"{ENDED_ON} {cause.host}: {cause.reason or 'sent back'}"
    # A deletion on one host is one on the others too, where a -notify job must get its warning.
    # As an echo, since they may be in the grace of one that a stalled master could not store.
    if cause.reason == Reason.DELETED:
        return Kill(run=run.id, reason=Reason.DELETED, detail=detail, echo=True)
    return Kill(run=run.id, reason=Reason.JOB_GONE, detail=detail)


def send_kills(state: State, run: Run, cause: Cause, but: str = "") -> None:
    kill = kill_for(run, cause)
    for name, allocation in run.shares.items():
        if name != but and not allocation.gone:
            state.send(state.hosts[name], kill)
