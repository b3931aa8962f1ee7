"""The steps of a job's boundary, in order. A new concern is a file here, and a line below."""

from ...common.containment import Container
from ..config import ExecdSettings
from .cpu import CpuWeight
from .gpus import Gpus
from .host_hooks import HostHooks
from .memory import JobMemory
from .scratch import Scratch
from .shared_memory import SharedMemory
from .step import Boundary


class HostBoundary(Boundary):
    """Making one changes nothing, so any process can tear down what an execd has left."""

    def __init__(self, settings: ExecdSettings, container: Container) -> None:
        self.tmp = Scratch(settings.scratch, settings.own_name)
        self.shm = SharedMemory(settings)
        self.memory = JobMemory(settings, container)
        self.gpus = Gpus(settings, container)
        cpu = CpuWeight(settings.host, container)
        super().__init__([self.tmp, self.shm, cpu, self.memory, self.gpus, HostHooks()])
