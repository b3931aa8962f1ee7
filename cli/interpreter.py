"""Starts this Python where the environment is not ours: in a job, a unit, or on another host."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from ..common.bootstrap import FLAGS, in_place_of_site, own_interpreter

_LIBRARY_PATH = "LD_LIBRARY_PATH"
_LOADER = re.compile(rb" (/\S*/ld(?:-|64\.|\.)[^/\s]*)$", re.MULTILINE)
# Its version too, since without the path it may find the system's libpython in place of its own.
_PROBE = "import ctypes, sqlite3, zlib, msgpack, psutil, zmq; print(sys.version, end='')"


@cache
def self_contained_interpreter() -> list[str]:
    """A site's Python module often finds its libraries only through LD_LIBRARY_PATH.

    The dynamic loader is then told the folders itself. The variable stays the user's, as
    `qsub -V` and `nostray run` must pass it on.
    """
    words = own_interpreter()
    folders = [each for each in os.environ.get(_LIBRARY_PATH, "").split(":") if os.path.isabs(each)]
    if not folders or _starts_without_library_path(words):
        return words
    loader = _LOADER.search(Path("/proc/self/maps").read_bytes())
    if loader is None:
        return words
    # Run in this way, the loader may take $ORIGIN from the link in a virtual environment.
    folders.append(f"{sys.base_prefix}/lib")
    return [os.fsdecode(loader[1]), "--library-path", ":".join(folders), words[-1]]


def _starts_without_library_path(words: list[str]) -> bool:
    done = subprocess.run(
        [*words, FLAGS, "-c", f"{in_place_of_site(words)}; {_PROBE}"],
        env={name: value for name, value in os.environ.items() if name != _LIBRARY_PATH},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    return done.stdout == sys.version.encode()
