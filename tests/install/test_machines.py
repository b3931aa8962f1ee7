"""Machines that are set up otherwise than ours."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from nostray.common.ids import RunId
from nostray.execd.boundary.scratch import Scratch
from tests.cluster import Cluster
from tests.escapes import Witness
from tests.install import builds
from tests.support import COMMANDS, IS_ROOT, require, wait_until
from tests.system.jobs import until_exists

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


def test_tmpdir_has_room_for_a_socket_on_a_host_with_a_long_name():
    name = f"nostray-{'c' * 16}-{'a-long-host-name.' * 3}"
    tmpdir = Scratch("/tmp", name).path(RunId.of(9_999_999, 75_000, 99_999_999))
    assert len(f"{tmpdir}/pymp-12345678/listener-12345678") <= 107
    assert Scratch("/tmp", f"{name}2").root != Scratch("/tmp", name).root


@pytest.mark.parametrize("execd", ["running", "stopped"])
def test_systemd_tmpfiles_spares_a_jobs_idle_files(public_tmp, execd):
    require(shutil.which("systemd-tmpfiles"), "needs systemd-tmpfiles")
    scratch, rules = public_tmp / "scratch", public_tmp / "rules.conf"
    scratch.mkdir()
    rules.write_text(f"e {scratch} - - - 0\n")
    with Cluster(hosts=1, settings=[f'execd.scratch="{scratch}"']) as cluster:
        job = cluster.submit(
            f"echo kept >$TMPDIR/file; echo up\n{until_exists('go')}cat $TMPDIR/file"
        )
        cluster.wait_for_output(job, "up")
        configuration = [rules]
        if execd == "stopped":
            node, image = cluster.settings("node1"), public_tmp / "image"
            join = f"{node.cluster}:{'ab' * 32}@127.0.0.1:6444"
            same = ("--host=node1", f'--set=execd.scratch="{scratch}"', join)
            builds.run(NOSTRAY, "setup", "node", "--root", image, *same)
            configuration.append(image / "etc/tmpfiles.d/nostray.conf")
            cluster.kill("node1")
        (scratch / "stale").touch()
        builds.run("systemd-tmpfiles", "--clean", *configuration)
        assert not (scratch / "stale").exists()
        if execd == "stopped":
            cluster.revive("node1")
        (cluster.work / "go").touch()
        cluster.wait_until_gone(job)
        assert cluster.output(job) == "up\nkept\n"


@pytest.mark.parametrize("machine", ["execd on one CPU", "two threads of one core"])
def test_bound_jobs_get_whole_cores_and_share_none(machine):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    require(IS_ROOT and len(cpus) == 2, "needs root and two CPUs")
    with Cluster(hosts=1) as cluster:
        prefix = ["taskset", "-c", ",".join(map(str, cpus))]
        if machine == "execd on one CPU":
            prefix[-1] = str(cpus[1])
            del cpus[0]
        else:
            (cluster.work / "siblings").write_text(f"{prefix[-1]}\n")
            file = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
            mounts = [f"mount --bind siblings {file.format(cpu)} && " for cpu in cpus]
            prefix += ["unshare", "--mount", "sh", "-c", f'{"".join(mounts)} exec "$@"', "-"]
        cluster.kill("node1")
        cluster.revive("node1", *prefix)
        wait_until(lambda: cluster.host_state("node1").facts.cores == 1, "the host's one core")
        script = f"echo $SGE_BINDING, $(nproc)\n{until_exists('go')}"
        first, second = (cluster.submit(script, "-binding", "linear:1") for _ in range(2))
        cluster.wait_for_output(first, "\n")
        cluster.run("qrsh", "true")
        assert cluster.state(second) == "qw"
        (cluster.work / "go").touch()
        for job in (first, second):
            cluster.wait_until_gone(job)
            assert cluster.output(job) == f"{' '.join(map(str, cpus))}, {len(cpus)}\n"


def test_systemd_executes_nothing_under_var_lib(tmp_path):
    """SELinux's stock policy forbids it."""
    builds.run(NOSTRAY, "setup", "master", "--root", tmp_path)
    units = "".join(unit.read_text() for unit in tmp_path.glob("etc/systemd/system/*.service"))
    programs = set(re.findall(r"^Exec\w+=(\S+)", units, re.MULTILINE))
    assert {os.path.dirname(program) for program in programs} == {"/bin", "/usr/bin"}
