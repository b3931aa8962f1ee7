"""The watchdog and the limits, for a task in a cluster."""

import os
import sys
import time

import pytest

from nostray.common.protocol.execd_shepherd import Examine, OutputFile, Stop, Suspend
from nostray.common.protocol.tasks import Limits, Watch
from nostray.shepherd.loop import EventLoop
from nostray.shepherd.watch.watchdog import TIMEOUT, Watchdog
from tests.shepherd.host import shell
from tests.support import IS_ROOT, require

MEGABYTE = 1 << 20
OVERRUN = f"{sys.executable} -ISc 'b\"x\" * (300 << 20)'"
BURN = f"{sys.executable} -ISc 'import time\nwhile time.process_time() < 0.3: pass'"
PATIENT = "while [ $SECONDS -lt 99 ]; do sleep 0.05; done"


def test_a_time_limit_ends_the_task_without_execd(host):
    result = host.run(["sleep", "99"], watch=Watch(timeout=0.3)).result
    assert (result.reason, result.signal) == ("time-limit", 9)
    assert result.wall_time >= 0.3
    assert "sleep 99" in result.autopsy


@pytest.mark.parametrize(
    ("trap", "expected"),
    [("exit 99", ("exit", None)), ("echo told", ("time-limit", 9)), ("-", ("time-limit", 10))],
)
def test_a_soft_time_limit_warns_and_then_kills(any_host, trap, expected):
    watch = Watch(soft_timeout=1.0, notify_delay=1.0)
    result = any_host.run(shell(f"trap '{trap}' USR1; {PATIENT}"), watch=watch).result
    assert (result.reason, result.signal) == expected


def test_suspended_time_does_not_count(any_host):
    task = any_host.prepare(["sleep", "99"], watch=Watch(timeout=0.5, silence=0.7))
    task.send(Suspend(suspended=True))
    task.launch().wait_for(lambda state: state.suspended, "the suspension")
    time.sleep(1)
    task.send(Suspend(suspended=False))
    assert task.wait_for_result().reason == "time-limit"
    assert task.result.wall_time > 1.3


def test_the_shepherds_own_work_does_not_stretch_a_time_limit():
    loop, rules = EventLoop(), []
    Watchdog(loop, None, Watch(timeout=0.5), None, lambda rule, _: rules.append(rule)).resume()
    loop.turn()
    end = time.thread_time() + 0.6
    while time.thread_time() < end:
        pass
    loop.turn()
    assert rules == [TIMEOUT]


def test_cpu_time_counts_the_whole_tree(host):
    line = f"for i in 1 2 3 4 5 6 7 8; do (setsid {BURN} &) | cat; done; sleep 99"
    result = host.run(shell(line), limits=Limits(cpu_time=0.7)).result
    assert result.reason == "time-limit"
    assert "CPU time" in result.detail
    assert result.usage.user_time + result.usage.system_time >= 0.65


def test_usage_includes_detached_children(host):
    writer = "dd if=/dev/zero of=big bs=1M count=8 conv=fsync"
    hog = f"{sys.executable} -ISc 'b\"x\" * (80 << 20)'"
    usage = host.run(shell(f"(({BURN}; {writer}; {hog}) &) | cat")).result.usage
    assert usage.user_time + usage.system_time >= 0.3
    assert usage.peak_memory >= 80 * MEGABYTE
    on_disk = os.major(host.work.stat().st_dev) != 0
    assert usage.written_bytes >= 8 * MEGABYTE or not on_disk


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"exec {OVERRUN}", ("out-of-memory", None, 9)),
        (f"{OVERRUN}; sleep 99", ("out-of-memory", None, 9)),
        ("kill -9 $$", ("signal", None, 9)),
    ],
    ids=["first", "child", "suicide"],
)
def test_only_a_real_out_of_memory_kill_is_called_one(host, line, expected):
    host.require_limit("memory")
    result = host.run(shell(line), limits=Limits(memory=64 * MEGABYTE)).result
    assert (result.reason, result.exit_code, result.signal) == expected
    assert ("limit 64.0M, peak 6" in result.detail) == (result.reason == "out-of-memory")


def test_a_cpu_quota_slows_the_task(host):
    host.require_limit("cpus")
    assert host.run(shell(BURN), limits=Limits(cpus=0.25)).result.wall_time >= 0.9


def test_a_cpuset_keeps_a_task_on_its_cores(host):
    if host.backend == "subreaper" or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs a cgroup and two cores")
    host.require_limit("memory")  # where there is one controller, there are all
    first, *_, last = sorted(os.sched_getaffinity(0))
    task = host.run(shell(f"taskset -c {first} true"), limits=Limits(cores=[last]))
    assert task.result.exit_code == 1


def test_output_files_are_watched_in_place(host):
    task = host.prepare(
        shell("for i in 1 2 3 4 5 6; do echo step $i; sleep 0.1; done; echo 6 passed; sleep 99"),
        watch=Watch(done_when=rb"^\d+ passed$", linger=0.0),
    )
    task.output_path.write_text("9 passed\n")  # by an earlier run
    task.output_path.chmod(0o666)
    assert task.launch().wait_for_result().reason == "hung"
    assert "| step 6\n  | 6 passed" in task.result.autopsy


def test_silence_fires_only_after_the_output_stops(any_host):
    line = "for i in {1..15}; do echo $i >&2; sleep 0.1; done; sleep 99"
    errors = any_host.work / "errors"
    task = any_host.run(
        shell(line), watch=Watch(silence=1.0), stderr=OutputFile(path=bytes(errors))
    )
    assert task.result.reason == "hung"
    assert errors.read_text().endswith("15\n")


def test_output_that_overwrites_itself_is_not_silence(any_host):
    line = "for i in {1..25}; do echo tick >/dev/stderr; sleep 0.1; done"
    assert any_host.run(shell(line), watch=Watch(silence=1.0)).result.reason == "exit"


def test_output_that_is_thrown_away_is_still_watched(any_host):
    line = "for i in {1..15}; do echo $i >/dev/stdout; sleep 0.1; done; echo last >&2; sleep 99"
    task = any_host.prepare(shell(line), watch=Watch(silence=1.0))
    errors = task.record.stdout
    task.record = task.record.replace(stdout=OutputFile(path=b"/dev/null"), stderr=errors)
    assert (task.launch().wait_for_result().reason, task.output) == ("hung", "last\n")
    assert "| 15" in task.result.autopsy


def test_output_that_cannot_be_seen_is_announced_and_is_not_silence(any_host):
    task = any_host.prepare(["sleep", "0.6"], watch=Watch(silence=0.1))
    errors = task.record.stdout
    task.record = task.record.replace(stdout=OutputFile(path=b"/dev/zero"), stderr=errors)
    assert task.launch().wait_for_result().reason == "exit"
    assert "are off: /dev/zero is not a regular file" in task.output


def test_one_task_of_many_only_reports_that_it_is_idle(host):
    os.mkfifo(host.work / "go")
    task = host.start(
        shell("read <go; while [ $SECONDS -lt 99 ]; do echo; sleep 0.02; done"),
        watch=Watch(idle=0.3, silence=0.3),
        shared_watch=True,
    )
    task.wait_for(lambda state: state.idle and state.silent, "idleness")
    (host.work / "go").write_text("\n")
    task.wait_for(lambda state: not state.idle and not state.silent, "activity")
    task.send(Stop(reason="hung", detail="all tasks are idle"))
    assert task.wait_for_result().autopsy.startswith("Autopsy: all tasks are idle.")


def test_a_warning_leaves_the_task_running(any_host):
    watch = Watch(idle=0.2, warn_only=True)
    task = any_host.start(["sleep", "99"], watch=watch)
    assert "next to no CPU" in task.wait_for(lambda state: state.autopsy, "a warning").autopsy
    task.send(Examine(detail="asked for"))
    task.wait_for(lambda state: "asked for" in state.autopsy, "a second autopsy")
    task.send(Stop(reason="deleted"))
    assert task.wait_for_result().reason == "deleted"


def test_an_autopsy_shows_nothing_that_the_owner_could_not_read(any_host):
    require(IS_ROOT, "needs root")
    secret = any_host.folder / "secret"
    secret.write_text("for root's eyes\n")
    secret.chmod(0o600)
    task = any_host.prepare(shell(f"ln -sf {secret} out; echo ready >&2; sleep 99"))
    errors = OutputFile(path=bytes(task.output_path))
    task.record = task.record.replace(stdout=OutputFile(path=b"out"), stderr=errors)
    task.launch().wait_for_output("ready")
    task.send(Examine())
    autopsy = task.wait_for(lambda state: state.autopsy, "the autopsy").autopsy
    assert "| ready" in autopsy
    assert "eyes" not in autopsy
