"""Containers as execd uses them: by name, with no shepherd's help."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nostray.common.containment import choose_root, open_container
from nostray.common.containment.discovery import own_cgroups
from nostray.common.errors import UserError
from nostray.common.ids import random_name
from nostray.common.linux import procfs
from nostray.common.linux.files import try_write_file
from nostray.common.protocol.execd_shepherd import Stop
from nostray.common.protocol.tasks import Limits
from tests.escapes import Witness
from tests.shepherd.host import ShepherdHost, root_of, shell
from tests.support import wait_until


@pytest.fixture(params=["cgroup2", "cgroup1"])
def host(request, public_tmp):
    with ShepherdHost(root_of(request.param), public_tmp) as made:
        yield made


def end(container):
    wait_until(lambda: container.kill() or container.remove(), "the container to go")
    assert not [folder for folder in container.ref.folders.values() if os.path.exists(folder)]


@contextlib.contextmanager
def unkillable():
    """Yields a function that makes a process wait in the kernel, deaf to SIGKILL, until the end."""
    if "freezer" not in own_cgroups():
        pytest.skip("this kernel has no v1 freezer mounted")
    trap = open_container(root_of("cgroup1")).child(f"nostray-test-{random_name()}")
    trap.create()

    def hold(pid):
        Path(trap.folder, "cgroup.procs").write_text(str(pid))
        wait_until(trap.freeze, "the freezer")

    try:
        yield hold
    finally:
        end(trap)


def test_a_container_is_made_once(host):
    run = host.container.child("1.0.1")
    assert not run.exists()
    run.create()
    with pytest.raises(FileExistsError):
        run.create()
    host.container.create_host()
    assert host.container.children() == ["1.0.1"]
    assert run.remove()
    assert run.remove()
    run.kill()
    assert (host.container.children(), run.pids()) == ([], [])


def test_a_failed_creation_leaves_nothing(host):
    host.require_limit("memory")
    with pytest.raises(OSError, match="cpuset"):
        host.container.child("1.0.1").create(Limits(memory=1 << 30, cores=[60000]))
    assert host.container.children() == []


@pytest.mark.parametrize("escape", ["fork-chain", "thread", "stopped"])
def test_a_kill_needs_only_the_name(host, escape):
    witness = Witness(host.folder)
    task = host.start(witness.command(escape), limits=Limits(memory=1 << 30, processes=30000))
    witness.wait_until_escaped()
    os.kill(task.wait_until_started().shepherd_pid, signal.SIGKILL)
    by_name = open_container(host.container.ref).child(task.record.run)
    assert not by_name.remove()
    end(by_name)
    assert not witness.has_survivors()


def test_a_later_task_joins_the_limits_of_its_run(host):
    host.require_limit("processes")
    task = host.prepare(["sh", "-c", "sleep 9 & sleep 9 & sleep 9 & sleep 9"])
    assert task.run_container.remove()
    task.run_container.create(Limits(processes=3))
    open_container(host.container.ref).child(task.record.run).child("main").create()
    task.launch().wait_for_result()
    assert "fork" in task.output


def test_frozen_cgroups_beneath_a_job_do_not_protect_it(host):
    task = host.start(["sleep", "99"])
    pid = task.wait_until_started().pid
    wait_until(lambda: task.container.contains(pid), "the task to join")
    inner = task.container.child("inner")
    inner.create()
    Path(inner.folder, "cgroup.procs").write_text(str(pid))
    wait_until(inner.freeze, "the inner freeze")
    wait_until(task.run_container.freeze, "the outer freeze")
    assert task.run_container.pids() == [pid]
    end(task.run_container)
    assert task.wait_for_result().signal == 9


def test_a_process_put_in_from_outside_is_ended_too(host):
    task = host.start(shell("until [ -e go ]; do sleep 0.02; done"))
    with subprocess.Popen(["sleep", "99"]) as adopted:
        Path(task.container.folder, "cgroup.procs").write_text(str(adopted.pid))
        (host.work / "go").touch()
        assert adopted.pid in [note.pid for note in task.wait_for_result().leftovers]
        assert adopted.wait() == -signal.SIGTERM


def test_what_sigkill_cannot_end_is_reported_and_holds_back_the_result(any_host):
    task = any_host.start(["sleep", "99"])
    pid = task.wait_until_started().pid
    wait_until(lambda: procfs.note(pid).command == "sleep 99", "the exec")
    with unkillable() as hold:
        hold(pid)
        task.send(Stop(reason="deleted"))
        state = task.wait_for(lambda state: state.stuck, "the report")
        assert [(note.pid, note.state) for note in state.stuck] == [(pid, "D")]
        assert (state.result, task.result_path.read_bytes()) == (None, b"\0")
        assert any_host.run(["true"]).result.exit_code == 0
    assert task.wait_for_result().reason == "deleted"


def test_choosing_a_root_changes_nothing_in_our_own_cgroup(public_tmp):
    root_of("cgroup2")
    control = Path(own_cgroups()["unified"], "cgroup.subtree_control")
    before = control.read_text()
    with ShepherdHost(choose_root("cgroup2"), public_tmp) as host:
        assert host.run(["true"]).result.exit_code == 0
    assert control.read_text() == before


def test_a_delegated_cgroup_becomes_the_root(host):
    root = choose_root("auto", host.container.folder)
    assert (root.backend, root.delegated) == (host.backend, True)
    assert open_container(root).folder == host.container.folder


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cgroup3"], "choose from auto"),
        (["auto", "/tmp"], "not a cgroup"),
        (["subreaper", "/sys/fs/cgroup"], "uses no cgroup"),
    ],
)
def test_a_bad_root_is_explained(arguments, words):
    with pytest.raises(UserError, match=words):
        choose_root(*arguments)


def test_a_process_is_described_whatever_its_name():
    program = "open('/proc/self/comm', 'w').write('a) Z (\\n'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        assert procfs.parent_of(child.pid) == os.getpid()
        assert child.pid in procfs.descendants(os.getpid())
        assert procfs.start_time(child.pid) >= procfs.start_time(os.getpid())
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert (procfs.start_time(child.pid), procfs.note(child.pid)) == (None, None)


def test_a_v2_cgroup_is_emptied_on_a_kernel_without_cgroup_kill(public_tmp, monkeypatch):
    def old_kernel(path, value):
        return not path.endswith("cgroup.kill") and try_write_file(path, value)

    monkeypatch.setattr("nostray.common.containment.cgroups.try_write_file", old_kernel)
    with ShepherdHost(root_of("cgroup2"), public_tmp) as host:
        witness = Witness(host.folder)
        task = host.start(witness.command("fork-chain"))
        witness.wait_until_escaped()
        os.kill(task.wait_until_started().shepherd_pid, signal.SIGKILL)
        end(task.run_container)
        assert not witness.has_survivors()
