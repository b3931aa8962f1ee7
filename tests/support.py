"""Small helpers that every part of the suite uses."""

import glob
import os
import sys
import time
from pathlib import Path

import pytest

COMMANDS = Path(sys.executable).parent
IS_ROOT = os.geteuid() == 0


def require(condition, why):
    """Skip on a machine that lacks something. In CI nothing may be lacking."""
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must run this test, which {why}")
    pytest.skip(why)


def paths_beneath(folder, pattern):
    """At any depth. Unlike Path.rglob, it does not fail on a folder that goes meanwhile."""
    return glob.glob(f"**/{pattern}", root_dir=folder, recursive=True)


def wait_until(predicate, what, timeout=30):
    """Returns the predicate's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
