"""GPUs' use, memory and power, in the words and cells that all the commands share."""

from collections.abc import Sequence

from ...common.protocol.tasks import Gpu, GpuUsage
from ...common.units import format_size
from .display import percent, short_duration

HEADINGS = ">%GPU >GPU_MEM >WATTS"


def cells(gpus: Sequence[Gpu]) -> list[str]:
    """Their mean use, and their memory and power together."""
    uses = [gpu.use for gpu in gpus if gpu.use is not None]
    sizes = [gpu.memory for gpu in gpus if gpu.memory is not None]
    watts = [gpu.power for gpu in gpus if gpu.power is not None]
    return [
        percent(sum(uses) / len(uses)) if uses else "-",
        format_size(sum(sizes)) if sizes else "-",
        f"{sum(watts):.0f}" if watts else "-",
    ]


def reading_words(gpu: Gpu) -> str:
    use, memory, watts = cells([gpu])
    size = f" of {format_size(gpu.memory_total)}" if gpu.memory_total else ""
    figures = {f"{use}% busy": gpu.use, f"{memory}{size}": gpu.memory, f"{watts} W": gpu.power}
    return ", ".join(text for text, known in figures.items() if known is not None) or "not measured"


def usage_words(usage: GpuUsage | None) -> str:
    if usage is None:
        return ""
    parts = [f"peak memory {format_size(usage.peak_memory)}"]
    if usage.time:
        busy = percent(usage.busy_time / usage.time)
        parts.insert(0, f"{busy}% busy over {short_duration(usage.time)} of GPU time")
    if usage.energy:
        parts.append(f"{usage.energy / 3600:.4g} Wh")
    return ", ".join(parts)
