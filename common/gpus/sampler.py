"""The child that talks to the drivers. Standard input is the socket that it reports on."""

import os
import sys
import time

from ..linux import syscalls
from ..records import encode
from . import amd, nvidia
from .reports import GpuReport


def main() -> int:
    """The argument is the time between reports. It ends when nobody listens any more."""
    interval = float(sys.argv[1])
    syscalls.die_with(os.getppid())
    syscalls.set_title("nostray-gpus")
    try:
        try:
            # An AMD GPU beside NVIDIA's is the processor's own graphics.
            readers = nvidia.find_gpus() or amd.find_gpus()
        except OSError as error:
            os.write(0, encode(GpuReport(problem=str(error))))
            return 1
        while True:
            os.write(0, encode(GpuReport(gpus=[read() for read in readers])))
            if not readers:
                return 0
            time.sleep(interval)
    except ConnectionError:
        return 0
