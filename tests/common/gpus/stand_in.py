"""GPUs that are not there: a library for the real NVML binding to load, and their device files."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

from tests.support import require

MINORS = (201, 200, 202)  # not in the order of the indexes, and of no real card


class StandInGpus:
    def __init__(self, folder):
        require(shutil.which("gcc"), "needs gcc")
        self.folder = folder
        self.library = folder / "libnvidia-ml.so.1"
        self.state = folder / "gpus"
        self.hang = folder / "gpus.hang"
        self.env = {"LD_LIBRARY_PATH": str(folder)}
        source = Path(__file__).with_name("nvml.c")
        options = ["-shared", "-fPIC", f'-DSTATE="{self.state}"']
        subprocess.run(["gcc", *options, "-o", self.library, source], check=True)
        self.set_use(0, 0, 0)

    def set_use(self, *percents, instances=0):
        lines = [
            f"{minor} {it} 2048 150 {instances}\n"
            for minor, it in zip(MINORS, percents, strict=False)
        ]
        draft = self.folder / "draft"
        draft.write_text("".join(lines))
        draft.rename(self.state)


def make_device_files(folder):
    """Returns a command that lists the indexes of the GPUs that it may open."""
    for index, minor in enumerate(MINORS):
        os.mknod(folder / f"nvidia{index}", stat.S_IFCHR, os.makedev(195, minor))
        (folder / f"nvidia{index}").chmod(0o666)
    # With no driver behind it, a device that is allowed gives "No such device or address".
    probe = f"cat {folder}/nvidia$n 2>&1 | grep -q 'No such device' && printf $n"
    return f"printf 'opens '; for n in 0 1 2; do LC_ALL=C {probe}; done; echo"
