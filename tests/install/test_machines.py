"""Machines that are set up otherwise than ours."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.escapes import Witness
from tests.install import builds
from tests.support import COMMANDS, IS_ROOT, require

NOSTRAY = COMMANDS / "nostray"
# Runs its arguments under a seccomp filter that answers as a kernel before 5.3 does.
OLD_KERNEL = """
import ctypes, errno, os, struct, sys
pidfd_send_signal = 424  # and every call that came after it
steps = [(0x20, 0, 0, 0), (0x35, 0, 1, pidfd_send_signal), (6, 0, 0, 0x50000 | errno.ENOSYS),
         (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, long = ctypes.CDLL(None).prctl, ctypes.c_long
assert prctl(38, long(1), long(0), long(0), long(0)) == 0
assert prctl(22, long(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


def attempt(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr
    return done


def with_noexec(folder, *words):
    require(IS_ROOT, "needs root, to mount")
    script = 'mount -t tmpfs -o noexec none "$0" && TMPDIR=$0 exec "$@"'
    return attempt("unshare", "--mount", "sh", "-c", script, folder, *words)


def test_a_noexec_temporary_folder_is_passed_over(tmp_path):
    done = with_noexec(tmp_path, NOSTRAY, "up", "--", "qrsh", "echo", "ran")
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr


def test_a_noexec_folder_that_was_asked_for_is_refused(tmp_path):
    done = with_noexec(tmp_path, NOSTRAY, "up", "--dir", tmp_path / "kept", "--", "true")
    assert done.returncode == 125
    assert "mounted noexec" in done.stderr


@pytest.mark.parametrize("command", ["up -- true", "execd --config /nowhere", "doctor"])
def test_what_needs_a_pidfd_says_so(command):
    done = attempt(sys.executable, "-Ic", OLD_KERNEL, NOSTRAY, *command.split())
    assert done.returncode
    assert re.search("gives no pidfd.*Linux 5.3", done.stdout + done.stderr, re.DOTALL)


@pytest.mark.parametrize("backend", ["auto", "subreaper"])
def test_run_needs_no_pidfd(public_tmp, backend):
    witness = Witness(public_tmp)
    escape = " ".join(witness.command("setsid"))
    script = f"{escape} & until ls {witness.folder}/escaped-*; do sleep 0.05; done; exit 3"
    run = ("run", f"--backend={backend}", "--die-with-parent", "--", "sh", "-c", script)
    assert attempt(sys.executable, "-Ic", OLD_KERNEL, NOSTRAY, *run).returncode == 3
    assert not witness.has_survivors()


def test_tmpdir_has_room_for_a_socket_and_still_lies_in_a_long_folder(public_tmp):
    kept = public_tmp / ("long" * 12)
    program = (
        "import multiprocessing, os; multiprocessing.Manager().dict(); "
        "print(os.environ['TMPDIR'], os.path.realpath(os.environ['TMPDIR']))"
    )
    job = shlex.join([sys.executable, "-c", program])
    short, real = builds.run(NOSTRAY, "up", "--dir", kept, "--", "qrsh", job).split()
    assert real.startswith(f"{kept}/tmp/")
    assert not os.path.lexists(short.rsplit("/", 3)[0])
    assert not list((kept / "tmp").iterdir())


def test_systemd_executes_nothing_under_var_lib(tmp_path):
    """SELinux's stock policy forbids it."""
    builds.run(NOSTRAY, "setup", "master", "--root", tmp_path)
    units = "".join(unit.read_text() for unit in tmp_path.glob("etc/systemd/system/*.service"))
    programs = set(re.findall(r"^Exec\w+=(\S+)", units, re.MULTILINE))
    assert {os.path.dirname(program) for program in programs} == {"/bin", "/usr/bin"}
