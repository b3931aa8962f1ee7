"""The steps of a job's boundary, in order. A new concern is a file here, and a line below."""

from .host_hooks import HostHooks
from .scratch import Scratch
from .step import Boundary


def make_boundary(tmp: Scratch, shm: Scratch | None) -> Boundary:
    return Boundary([tmp, *([shm] if shm else []), HostHooks()])
