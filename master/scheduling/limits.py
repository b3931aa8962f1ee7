"""Turns a job's resources into what bounds its tasks on one host."""

from ...common.protocol.jobs import JobSpec
from ...common.protocol.master_execd import Dispatch
from ...common.protocol.tasks import Limits, Watch
from ..model.config import MasterSettings, QueueSettings
from ..model.outbox import SendDispatch
from ..model.resources import BUILT_IN, REDEFINABLE, RLIMITS, Values, full_names

# The field of Limits that each resource needs a host to enforce.
_ENFORCED_BY = {
    "max_procs": "processes",
    "cpus": "cpus",
    "h_cpu": "cpu_time",
}
_PER_SLOT = ("vmem", "data", "cpu")
_RLIMITS = {**RLIMITS, "cpu": "CPU", "rss": "RSS"}
_OF_THE_TREE = ("vmem", "rss", "cpu")  # whose hard limits bound the whole tree instead
_SET_RLIMITS = {f"{kind}_{name}" for kind in "hs" for name in _RLIMITS}


def complete_dispatch(order: SendDispatch, spec: JobSpec, settings: MasterSettings) -> Dispatch:
    queue = settings.queues.get(order.queue) or QueueSettings()
    if order.resources is not None:
        spec = spec.replace(resources=order.resources)
    if spec.bind_slots:
        spec = spec.replace(bind_cores=order.slots)
    # That execd lets login files overwrite the job's environment, so only where the site asked.
    login = queue.login_shell and (not order.to_first_release or "login_shell" in vars(queue))
    fields = order.fields.copy()
    fields.update(spec=spec, default_shell=queue.shell, login_shell=login)
    if spec.resources or queue.default_resources or queue.max_resources or spec.notify:
        try:
            values = settings.values(spec.resources, queue)
        except ValueError:
            asked = full_names(spec.resources).items()
            written = {name: text for name, text in asked if _is_readable(name, text, settings)}
            values = settings.values(written, queue)
        fields["limits"] = _limits(values, order.slots, settings)
        fields["watch"] = _watch(values, spec.notify, queue.notify_delay)
    return Dispatch(**fields)


def enforced_by(settings: MasterSettings, values: Values) -> dict[str, str]:
    """For each of a job's resources that a host must enforce, the field of Limits."""
    fields = _ENFORCED_BY | dict.fromkeys(_memory_limits(settings), "memory")
    return {name: field for name, field in fields.items() if name in values.amounts}


def _memory_limits(settings: MasterSettings) -> dict[str, bool]:
    """The resources that set the limit, and whether each is for a slot."""
    sites = {str(name): it.per == "slot" for name, it in settings.resources.items() if it.limit}
    return {"h_vmem": True, "h_rss": False} | sites


def _is_readable(name: str, text: str, settings: MasterSettings) -> bool:
    """The site may have withdrawn or changed a resource since the submission."""
    if name in BUILT_IN and name not in settings.resources and name not in REDEFINABLE:
        return True
    try:
        return bool(settings.values({name: text}))
    except ValueError:
        return False


def _limits(values: Values, slots: int, settings: MasterSettings) -> Limits:
    amounts = values.amounts
    memory = [
        int(amounts[name] * (slots if is_for_a_slot else 1))
        for name, is_for_a_slot in _memory_limits(settings).items()
        if amounts.get(name)
    ]
    return Limits(
        memory=_bounded(min(memory)) if memory else None,
        processes=int(amounts["max_procs"]) if "max_procs" in amounts else None,
        cpus=amounts.get("cpus"),
        cpu_time=amounts["h_cpu"] * slots if "h_cpu" in amounts else None,
        rlimits=_rlimits(amounts, slots),
    )


def _rlimits(amounts: dict[str, float], slots: int) -> dict[str, list[int]]:
    rlimits = {}
    for name, rlimit in () if _SET_RLIMITS.isdisjoint(amounts) else _RLIMITS.items():
        hard = None if name in _OF_THE_TREE else amounts.get(f"h_{name}")
        soft = amounts.get(f"s_{name}", hard)
        if soft is not None:
            factor = slots if name in _PER_SLOT else 1
            pair = [soft, None] if hard is None else [min(soft, hard), hard]
            rlimits[rlimit] = [-1 if it is None else _bounded(it * factor) for it in pair]
    return rlimits


def _bounded(amount: float) -> int:
    return min(round(amount), 1 << 62)


def _watch(values: Values, notify: bool, notify_delay: float) -> Watch:
    amounts, done_when = values.amounts, values.texts.get("done_when")
    return Watch(
        timeout=amounts.get("h_rt"),
        soft_timeout=amounts.get("s_rt"),
        notify=notify,
        notify_delay=float(notify_delay),
        idle=amounts.get("idle"),
        gpu_idle=amounts.get("gpu_idle"),
        silence=amounts.get("silence"),
        done_when=None if done_when is None else done_when.encode(),
        linger=amounts.get("linger", Watch.linger),
        warn_only=values.texts.get("on_hang") == "warn",
    )
