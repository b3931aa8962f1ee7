"""The peak that is reported, and what follows when the kernel kills for lack of memory."""

import os
import shlex
import sys

import pytest

from tests.cli.run.runner import NOSTRAY_RUN

MEGABYTE = 1 << 20


def holding(megabytes):
    source = f"held = b'x' * ({megabytes} << 20)"
    return shlex.join([sys.executable, "-ISc", source])


def peak_of(runner, line):
    runner.require_limit("memory")
    assert runner.run("bash", "-ec", line).returncode == 0
    return runner.report["usage"]["peak_memory"] / MEGABYTE


@pytest.mark.parametrize("rest", ["sleep 999", "true"])
def test_the_first_kill_ends_the_tree_and_reads_as_137(runner, rest):
    runner.require_limit("memory")
    line = f"trap '' TERM; {holding(300)} | sort >result; {rest}"
    done = runner.run("--memory=64M", "--grace=999", "bash", "-c", line)
    assert (done.returncode, runner.report["reason"]) == (137, "out-of-memory")


def test_a_limit_that_the_command_sets_on_a_part_of_itself_is_its_own_affair(any_runner):
    any_runner.require_limit("memory")
    if "memory" not in any_runner.root.ref.folders:
        pytest.skip("under cgroup v2 a command is given no controller for limits of its own")
    inner = f"{shlex.join(NOSTRAY_RUN)} --memory=64M -- {holding(300)}"
    done = any_runner.run("--memory=1G", "bash", "-c", f"{inner}; echo $?; sleep 0.3")
    assert (done.returncode, done.stdout) == (0, "137\n")


def test_a_kill_by_an_enclosing_limit_ends_a_run_that_has_no_option(any_runner):
    any_runner.require_limit("memory")
    if "memory" not in any_runner.root.ref.folders:
        pytest.skip("under cgroup v2 a command is given no controller for limits of its own")
    # Beneath a limit of the command's own, as in a container, so the outer run does not react.
    line = f"""
        limited=$0/$(basename $(grep :memory: /proc/self/cgroup))/limited
        mkdir $limited; echo 128M >$limited/memory.limit_in_bytes
        echo 0 >$limited/memory.swappiness; echo $$ >$limited/cgroup.procs
        {shlex.join(NOSTRAY_RUN)} -- bash -c "$1" || echo $?
    """
    inner = f"{holding(300)} | sort; sleep 30; echo finished"
    done = any_runner.run("bash", "-ec", line, any_runner.root.ref.folders["memory"], inner)
    assert (done.returncode, done.stdout) == (0, "137\n")


@pytest.mark.parametrize("rest", ["true", "rm f", holding(60)], ids=["kept", "removed", "both"])
def test_page_cache_is_no_part_of_the_peak(any_runner, rest):
    if os.major(any_runner.folder.stat().st_dev) == 0:
        pytest.skip("the temporary folder is not on a disk")
    peak = peak_of(any_runner, f"dd if=/dev/zero of=f bs=1M count=150; {rest}")
    assert 60 <= peak < 85 if "held" in rest else peak < 25


def test_shared_memory_is_part_of_the_peak(any_runner):
    line = "f=$(mktemp -p /dev/shm); trap 'rm $f' EXIT; head -c 60M /dev/zero >$f"
    assert 60 <= peak_of(any_runner, line) < 85


def test_the_peak_is_the_whole_trees_even_when_it_writes_much(any_runner):
    source = (
        "import os, time; held = b'x' * (30 << 20); open(f'{os.getpid()}.up', 'w'); time.sleep(99)"
    )
    line = f"""
        head -c 150M /dev/zero >f
        for n in 1 2 3; do {shlex.join([sys.executable, "-ISc", source])} & done
        until [ $(ls | grep -c up$) = 3 ]; do sleep 0.1; done
        sleep $((1 + SECONDS / 5))
    """
    assert 90 <= peak_of(any_runner, line) < 135
