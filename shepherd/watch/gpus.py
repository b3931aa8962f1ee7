"""Whether a tree's GPUs are working. A shepherd has its own sampler, so that it needs no execd."""

import _socket
import os
import time

from ...common.gpus.reports import named, open_line, receive_reports, sampler_command
from ...common.linux.files import list_folder, read_link
from ...common.protocol.tasks import Gpu
from ...common.units import format_size
from ..tree import Tree

_LONGEST_INTERVAL = 1.0  # NVML tells of the last second at most
_ANSWER_SECONDS = 30.0
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd")  # whoever uses a GPU has one of these open


class GpuWatch:
    """`names` are as CUDA_VISIBLE_DEVICES takes them. None is every GPU that the tree can see."""

    def __init__(self, tree: Tree, names: list[str] | None, interval: float) -> None:
        self.worked_at = 0.0  # on the caller's clock
        self.idle_for = 0.0  # as far as samples prove it
        self.problem = ""
        self._tree = tree
        self._names = names
        self._interval = min(interval, _LONGEST_INTERVAL)
        self._command = sampler_command(self._interval)
        self._line: _socket.socket | None = None
        self._pid = 0
        self._machine_has_gpus = any(map(os.path.exists, _DRIVER_FILES))
        self._latest: list[Gpu] = []
        self._asked_at = self._idle_since = self._heard_at = 0.0

    @property
    def is_starting(self) -> bool:
        """Until it has answered, the GPUs may be working."""
        waiting = self._line is not None and not self._latest
        return waiting and time.monotonic() - self._asked_at < _ANSWER_SECONDS

    def start_if_in_use(self) -> None:
        """A tree that was given no GPU, and has none open, gets no credit for a neighbour's."""
        if self._line or self.problem or not (self._names or self._machine_has_gpus):
            return
        folders = (f"/proc/{pid}/fd" for pid in self._tree.members())
        links = (read_link(f"{each}/{fd}") for each in folders for fd in list_folder(each))
        if self._names or any(link in _DRIVER_FILES for link in links):
            self.start()

    def start(self) -> None:
        if self._line or self.problem:
            return
        try:
            line, theirs = open_line()
        except OSError:  # the next sample tries again
            return

        def become_sampler() -> None:
            os.dup2(theirs.fileno(), 0)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.execv(self._command[0], self._command)

        try:
            keep = [theirs.fileno()]
            self._pid = self._tree.start_helper("nostray-gpus", become_sampler, keep, lambda: None)
            self._line, self._asked_at = line, time.monotonic()
        except OSError:
            line.close()
        theirs.close()

    def close(self) -> None:
        if self._line:
            self._tree.kill_helper(self._pid)
            self._line.close()
            self._line, self._latest, self.idle_for = None, [], 0.0

    def sample(self, now: float) -> None:
        """Only a sample that shows no use counts as idleness; a driver that is silent does not."""
        if not self._line:
            return
        reports, ended = receive_reports(self._line)
        for report in reports:
            is_first = not self._latest
            if is_first or now - self._heard_at > _ANSWER_SECONDS:
                self._idle_since = now
            self._heard_at, self._latest = now, self._own(report.gpus)
            if not self._latest:
                self.problem = report.problem or "no driver here knows the GPUs"
            elif any(gpu.use for gpu in self._latest):
                self.worked_at = self._idle_since = now
            elif any(gpu.use is None for gpu in self._latest):
                self._idle_since = now
                if is_first:  # as of a MIG instance
                    self.problem = "the driver does not tell how busy the GPUs are"
            self.idle_for = now - self._idle_since
        if ended and not self._latest:
            self.problem = self.problem or "the sampler ended without an answer"
        if ended or self.problem:
            self.close()

    def _own(self, gpus: list[Gpu]) -> list[Gpu]:
        if self._names is None:
            return gpus
        own = [gpu for name in self._names if (gpu := named(gpus, name))]
        return own if len(own) == len(self._names) else []

    def describe(self) -> str:
        """What the GPUs hold and draw meanwhile, to follow a sentence."""
        memory = [gpu.memory for gpu in self._latest if gpu.memory is not None]
        power = [gpu.power for gpu in self._latest if gpu.power is not None]
        parts = [f"{format_size(sum(memory))} of GPU memory in use"] if memory else []
        parts += [f"{sum(power):.0f} W"] if power else []
        return f" ({', '.join(parts)})" if parts else ""
