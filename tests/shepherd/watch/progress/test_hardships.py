"""A job's memory, folders and file systems cost its shepherd little, and lend the job no rights."""

import os
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager

import pytest

from nostray.common.protocol.jobs import User
from nostray.shepherd.watch.progress.pages import Pages
from nostray.shepherd.watch.progress.repetition import Repetition
from nostray.shepherd.watch.progress.snapshot import take_snapshot
from tests.cli.run.runner import NOSTRAY_RUN
from tests.mute_mount import mute_mount


@contextmanager
def stepping(setup, step, *arguments, **options):
    """Yields a process, and a function that has it take one step."""
    source = (
        f"import mmap, os, sys\n{setup}\nprint(flush=True)\n"
        f"for n, _ in enumerate(sys.stdin):\n    {step}\n    print(flush=True)"
    )
    command = [sys.executable, "-c", source, *arguments]
    with subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0, **options) as process:

        def take_step():
            process.stdin.write(b"\n")
            assert process.stdout.readline()

        assert process.stdout.readline()
        yield process.pid, take_step


def beside_a_mute_mount(folder, *job):
    with mute_mount(folder) as enter:
        command = [*enter, *NOSTRAY_RUN, "--idle=3", "bash", "-c", *job]
        return subprocess.run(command, capture_output=True, timeout=30).returncode


def test_a_mount_that_the_job_does_not_use_is_not_touched(tmp_path):
    assert beside_a_mute_mount(tmp_path, "for n in {1..12}; do mkdir $n; sleep 0.2; done") == 0
    assert not (tmp_path / "asked").exists()


def test_a_mute_file_system_does_not_keep_the_run_from_returning(tmp_path):
    job = "until [ -e asked -o $SECONDS = 25 ]; do sleep 0.2; done; [ -e asked ]"
    assert beside_a_mute_mount(tmp_path, job, "-", "a mount/file") == 0


def test_memory_full_of_new_words_does_not_fill_ours():
    fill = "area.write(os.urandom(8 << 20).hex('\\0', 4).encode())"
    with stepping("area = mmap.mmap(-1, 20 << 20, mmap.MAP_PRIVATE)", fill) as (pid, step):
        pages = Pages(pid)
        pages.read([], 1, has_threads=False)
        step()
        tracemalloc.start()
        try:
            assert pages.read([], 1, has_threads=False).written
            assert tracemalloc.get_traced_memory()[1] < 24 << 20
        finally:
            tracemalloc.stop()


def test_new_text_is_seen_where_more_pages_change_than_are_copied():
    setup = "area = mmap.mmap(-1, 12 << 20, mmap.MAP_PRIVATE)"
    write = "for at in range(0, len(area), 4096): area[at : at + 9] = b'%04d:%04d' % (n, at >> 12)"
    with stepping(setup, write) as (pid, step):
        pages = Pages(pid)
        for _ in range(4):
            step()
            written = pages.read([], 1, has_threads=False).written
        assert b"0003:0000" in written


def test_a_mapped_file_may_have_any_name(tmp_path):
    setup = "file = open('a\\rb', 'w+b', 0); file.truncate(1); area = mmap.mmap(file.fileno(), 0)"
    with stepping(setup, "pass", cwd=tmp_path) as (pid, _):
        assert not Pages(pid).read([], 1, has_threads=False).advances


def test_a_long_command_line_is_not_kept():
    with stepping("", "pass", *["x" * 100_000] * 10) as (pid, _):
        repetition, views = Repetition(1, None), take_snapshot([pid])
        tracemalloc.start()
        try:
            repetition.sample(views, set())
            assert tracemalloc.get_traced_memory()[0] < 20_000
        finally:
            tracemalloc.stop()


def verdicts_as_owner(pid, user, change):
    """Whether the process shows anything new once it is known, before `change` and after."""
    owner = User(name=user.pw_name, uid=user.pw_uid, gid=user.pw_gid, group="")
    repetition, views, verdicts = Repetition(10, owner), take_snapshot([pid]), []
    groups = os.getgroups()
    for now in range(6):
        if now == 5:
            change()
        repetition.sample(views, {pid})
        verdicts.append(repetition.is_broken(views, now, at_once=True))
    assert (os.getgroups(), os.access("/proc/1/environ", os.R_OK)) == (groups, True)
    return verdicts[-2:]


@pytest.mark.parametrize(("mode", "is_seen"), [(0o700, False), (0o750, True)])
def test_root_lists_only_the_folders_that_the_owner_may(public_tmp, two_users, mode, is_seen):
    user, other = two_users
    (folder := public_tmp / "others" / "folder").mkdir(mode, parents=True)
    os.chown(folder, other.pw_uid, other.pw_gid)
    rights = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [other.pw_gid]}
    with stepping("", "pass", folder, cwd="/", **rights) as (pid, _):
        assert verdicts_as_owner(pid, user, (folder / "secret").touch) == [False, is_seen]


def test_root_reads_no_memory_that_is_closed_to_the_owner(two_users):
    user = two_users[0]
    as_if_setuid = "import ctypes; ctypes.CDLL(None).prctl(4, 0)"
    with stepping(as_if_setuid, "pass", cwd="/", user=user.pw_uid, group=user.pw_gid) as (pid, _):
        assert verdicts_as_owner(pid, user, lambda: None) == [True, True]
