"""Names the resource requests that are valid but have no effect."""

from ...common.protocol.jobs import JobSpec
from ..model.config import MasterSettings
from ..model.job_class import JobClass
from ..model.resources import for_placement, full_names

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
