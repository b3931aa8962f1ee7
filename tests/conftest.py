import ctypes
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import IS_ROOT, require

# A shell starts a background command with these ignored, and every child would inherit that.
for number in (signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def hide_roots_startup_files():
    """Jobs' shells would run them, and be killed half way: pyenv then keeps its lock for ever."""
    home = Path(pwd.getpwuid(0).pw_dir)
    files = [
        path for name in (".bashrc", ".bash_profile", ".profile") if (path := home / name).is_file()
    ]
    if files and ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0:
        subprocess.run(["mount", "--make-rslave", "/"], check=True)
        for path in files:
            subprocess.run(["mount", "--bind", os.devnull, path], check=True)


CLONE_NEWNS = 0x20000
if IS_ROOT and not os.environ.get("NOSTRAY_TEST_VM"):  # there, systemd must see the tests' mounts
    hide_roots_startup_files()


@pytest.fixture
def public_tmp():
    """A folder that every user can read, which pytest's own is not."""
    folder = Path(tempfile.mkdtemp(prefix="nostray-test-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def cluster():
    """Three hosts of four slots, shared by a module's tests. Leave no job in it."""
    from tests.cluster import Cluster

    with Cluster() as running:
        yield running


@pytest.fixture(scope="session")
def two_users():
    """Two new unprivileged users. The first is also in the second's group."""
    require(IS_ROOT, "needs root, to make users")
    names = [f"nostray-{os.urandom(3).hex()}-{letter}" for letter in "ab"]
    homes = Path(tempfile.mkdtemp(prefix="nostray-test-"))
    homes.chmod(0o755)
    common = ["useradd", "--create-home", "--base-dir", homes, "--shell", "/bin/bash"]
    try:
        subprocess.run([*common, "--user-group", names[1]], check=True)
        subprocess.run([*common, "--groups", names[1], names[0]], check=True)
        yield [pwd.getpwnam(name) for name in names]
    finally:
        for name in names:
            subprocess.run(["userdel", "--force", name], capture_output=True)
        shutil.rmtree(homes)
