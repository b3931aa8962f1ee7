"""Rounds a job's needs down, so that one failed try can rule out thousands of similar jobs."""

import sys

from ...common.protocol.jobs import ParallelRequest
from ..model.config import MasterSettings
from ..model.job_class import JobClass, JobNeeds, Shape

_TIMES = ("h_rt", "s_rt")
_BITS_PER_AMOUNT = 80


def shape_of(job_class: JobClass, settings: MasterSettings) -> Shape:
    if job_class.shape is None:
        needs = job_class.needs
        powers, others = _split(needs, settings)
        parallel = needs.parallel
        where = needs.queues, needs.master_queues, parallel and parallel.pattern
        special = [name for name in [*powers, *others] if not _is_common(name, settings)]
        kind = repr((where, [(name, others.get(name)) for name in special]))
        rest = needs.soft_resources, needs.bind_cores, needs.project
        size = 0
        for power in (*powers.values(), parallel.least.bit_length() if parallel else 0):
            size = size << _BITS_PER_AMOUNT | (1 << power) - 1
        job_class.shape = Shape(
            sys.intern(kind), sys.intern(repr((where, list(powers), others, rest))), size
        )
    return job_class.shape


def least_needs(needs: JobNeeds, settings: MasterSettings) -> JobNeeds:
    """No job of the same shape fits where these do not."""
    powers, others = _split(needs, settings)
    needs = needs.replace(resources=others | {name: str(1 << it) for name, it in powers.items()})
    if parallel := needs.parallel:
        least = 1 << parallel.least.bit_length() - 1
        return needs.replace(
            parallel=ParallelRequest(pattern=parallel.pattern, least=least, most=None)
        )
    return needs


def _split(needs: JobNeeds, settings: MasterSettings) -> tuple[dict[str, int], dict[str, str]]:
    """The power of two of each amount that bears on placement, and the other values."""
    try:
        amounts = settings.values(needs.resources).amounts if needs.resources else {}
    except ValueError:
        amounts = {}
    powers, others = {}, {}
    for name, text in needs.resources.items():
        if amounts.get(name, 0) < 1:
            others[name] = text
        elif name in _TIMES or settings.is_memory(name) or not settings.is_limit(name):
            powers[name] = int(amounts[name]).bit_length() - 1
    return powers, others


def _is_common(name: str, settings: MasterSettings) -> bool:
    return name == "slots" or settings.is_limit(name) or settings.is_memory(name)
