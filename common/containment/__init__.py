"""Containers: where a tree's processes are kept, so that none can be lost."""

from ..protocol.execd_shepherd import ContainerRef
from .base import Container
from .cgroups import Cgroup1Container, Cgroup2Container
from .discovery import BACKENDS, choose_root

__all__ = ["BACKENDS", "Container", "choose_root", "open_container"]

_CLASSES = {"cgroup2": Cgroup2Container, "cgroup1": Cgroup1Container, "subreaper": Container}


def open_container(ref: ContainerRef) -> Container:
    return _CLASSES[ref.backend](ref)
