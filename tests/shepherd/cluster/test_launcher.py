import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nostray.common.linux import procfs
from nostray.common.linux.files import read_counters
from nostray.common.protocol.execd_shepherd import Stop
from nostray.common.protocol.tasks import Limits
from tests.shepherd.host import BACKENDS, shell, title_of
from tests.support import wait_until


def test_a_killed_launcher_is_replaced_behind_the_same_descriptor(any_host):
    launcher = any_host.launcher
    running = any_host.start(["sleep", "99"])
    running.wait_until_started()
    fd, pid = launcher.fileno(), launcher.pid
    os.kill(pid, signal.SIGKILL)
    assert _replaced(launcher, pid)
    assert any_host.run(["true"]).result.exit_code == 0
    assert launcher.fileno() == fd
    assert procfs.start_time(running.state.pid)


def _replaced(launcher, pid):
    poll = select.poll()
    poll.register(launcher, select.POLLIN)
    assert poll.poll(30_000)
    launcher.handle_ready()
    return launcher.pid not in (0, pid)


def test_a_launch_that_dies_with_the_launcher_leaves_no_result(any_host):
    os.kill(any_host.launcher.pid, signal.SIGSTOP)
    task = any_host.start(["true"])
    os.kill(any_host.launcher.pid, signal.SIGKILL)
    task.wait_until_closed()
    assert not task.result_path.exists()


def test_launches_queue_while_the_launcher_is_held_up(any_host):
    os.kill(any_host.launcher.pid, signal.SIGSTOP)
    tasks = []
    while not tasks or tasks[-1].listener.fileno() < 0:  # until one has to wait on our side
        tasks.append(any_host.start(shell(f"exit {len(tasks) % 256}")))
    os.kill(any_host.launcher.pid, signal.SIGCONT)
    codes = [task.wait_for_result().exit_code for task in tasks]
    assert codes == [number % 256 for number in range(len(tasks))]


def test_a_shepherd_holds_no_descriptor_of_another(any_host):
    states = [any_host.start(["sleep", "99"]).wait_until_started() for _ in range(3)]
    held = [_sockets(pid) for pid in (any_host.launcher.pid, *(s.shepherd_pid for s in states))]
    assert all(held)
    assert len(set().union(*held)) == sum(map(len, held))


def _sockets(pid):
    links = {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir() if int(path.name) > 2}
    return {link for link in links if link.startswith("socket:")}


def test_the_launcher_loads_no_large_library(any_host):
    any_host.run(["true"])
    maps = Path(f"/proc/{any_host.launcher.pid}/maps").read_text()
    assert "msgpack" in maps
    assert not [name for name in ("zmq", "psutil", "sqlite", "libssl") if name in maps]


def test_an_unwatched_shepherd_never_wakes(host):
    state = host.start(["sleep", "99"]).wait_until_started()
    wait_until(lambda: procfs.note(state.pid).command == "sleep 99", "the exec")
    wait_until(lambda: procfs.note(state.shepherd_pid).state == "S", "the shepherd to sleep")
    status = f"/proc/{state.shepherd_pid}/status"
    before = read_counters(status)[b"voluntary_ctxt_switches:"]
    time.sleep(1.2)
    assert read_counters(status)[b"voluntary_ctxt_switches:"] == before


def test_a_finished_shepherd_takes_another_task_and_keeps_nothing_of_the_last(host):
    first = host.run(shell("sleep 99 & exit 3"), limits=Limits(rlimits={"NOFILE": [99, 99]}))
    held = set()
    for _ in range(5):
        task = host.start_on_idle_shepherd(shell("ulimit -n; exec sleep 99"))
        task.wait_for_output("1024\n")
        held.add(len(os.listdir(f"/proc/{task.wait_until_started().shepherd_pid}/fd")))
        task.send(Stop(reason="deleted"))
        assert task.wait_for_result().leftovers == [] != first.result.leftovers
    assert len(held) == 1


def test_idle_shepherds_end_with_the_launcher(any_host):
    idle_shepherd = any_host.wait_for_idle_shepherd()
    any_host.launcher.close()
    wait_until(lambda: not procfs.start_time(idle_shepherd), "the idle shepherd to end")


def test_a_stopped_launcher_still_dies_with_execd():
    program = (
        "from nostray.execd.tasks.launcher_client import LauncherHandle;"
        "handle = LauncherHandle('subreaper'); print(handle.pid, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-Ic", program], stdin=-1, stdout=-1) as execd:
        launcher = int(execd.stdout.readline())
        wait_until(lambda: title_of(launcher).startswith("nostray-launcher"), "the launcher")
        os.kill(launcher, signal.SIGSTOP)
        execd.kill()
    wait_until(lambda: not procfs.start_time(launcher), "the launcher to die")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rehearsal_executes_nothing_and_leaves_no_child_or_descriptor(backend):
    program = f"""
import os, sys
from nostray.common.linux import procfs, syscalls
from nostray.shepherd.cluster.rehearsal import rehearse
sys.addaudithook(lambda event, _: event in ("os.fork", "os.exec") and print(event, flush=True))
syscalls.block_all_signals()
before = os.listdir("/proc/self/fd")
rehearse({backend!r})
assert (os.listdir("/proc/self/fd"), procfs.children_of(os.getpid())) == (before, [])
"""
    events = subprocess.run([sys.executable, "-Ic", program], stdout=-1, check=True).stdout
    assert events.split() == [b"os.fork"] * 10


@pytest.mark.parametrize(
    "trouble",
    [
        # As in a container, once its host's /dev/null has been made anew.
        "os.devnull = f'/proc/self/fd/{os.memfd_create(\"unlinked\")}'",
        "os.devnull = '/missing'",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (7, 7))",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (9, 9))",
    ],
)
def test_a_rehearsal_that_goes_wrong_ends(trouble):
    program = f"""
import os, resource
from nostray.common.linux import syscalls
from nostray.shepherd.cluster.rehearsal import rehearse
syscalls.block_all_signals()
{trouble}
rehearse("cgroup2")
"""
    subprocess.run([sys.executable, "-Ic", program], check=True, timeout=30)
