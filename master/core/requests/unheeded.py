"""Names the requests that are valid but have no effect."""

from ....common.protocol.jobs import JobSpec
from ...model.config import MasterSettings
from ...model.job_class import JobClass
from ...model.mail_addresses import MOST_RECIPIENTS, asked_for, is_address
from ...model.resources import for_placement, full_names
from ...model.state import State

_MEMORY_LIMITS = ("h_vmem", "h_rss")
_NEEDS_ONE_OF = {
    "linger": ("done_when",),
    "on_hang": ("idle", "silence", "gpu_idle", "done_when"),
    "gpu_idle": ("gpu",),
}


def unheeded_resources(settings: MasterSettings, job_class: JobClass, spec: JobSpec) -> list[str]:
    placing = for_placement(spec.soft_resources)
    warnings = [
        f"{name} sets no limit after -soft; put -hard before it"
        for name in full_names(spec.soft_resources)
        if name not in placing or name in _MEMORY_LIMITS
    ]
    for name, rules in _NEEDS_ONE_OF.items():
        if name in spec.resources:
            defaults = (settings.defaults(choice.settings) for choice in job_class.choices)
            if set(spec.resources).union(*defaults).isdisjoint(rules):
                warnings.append(f"{name} has no effect without {' or '.join(rules)}")
    return warnings


def unheeded_mail(state: State, owner: str, spec: JobSpec) -> list[str]:
    if not state.has_mailer:
        return ["-m has no effect: no host of this cluster has a sendmail"]
    addresses = asked_for(spec, owner)
    warnings = [
        f"no mail goes to {address[:80]!r}; write -M NAME@DOMAIN, in letters, digits and . + - _"
        for address in addresses
        if not is_address(address)
    ]
    if len(addresses) - len(warnings) > MOST_RECIPIENTS:
        warnings.insert(0, f"mail goes to the first {MOST_RECIPIENTS} addresses only")
    return warnings[:4]
