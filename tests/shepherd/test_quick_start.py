"""A task started with no fork of Python must not be able to tell."""

import os
import platform
from pathlib import Path

import pytest

from nostray.common.protocol.shepherds import OutputFile, Stop
from nostray.common.protocol.tasks import Limits
from nostray.shepherd import call_list, processes
from tests.shepherd.host import OWNER, Host, root_of, shell, user_named, wait_until_asleep
from tests.support import IS_ROOT, require, wait_until

PROBE = """
grep -E '^(Umask|Uid|Gid|Groups|Sig[PBIC]|Cap|NoNewPrivs|Cpus_allowed:)' /proc/self/status
cat /proc/self/limits /proc/self/oom_score_adj; pwd; echo $0; cat; echo error >&2
ls /proc/$$/fd; grep -h flags /proc/$$/fdinfo/[012]
env | sort; [ "$(cut -d' ' -f5,6 /proc/$$/stat)" = "$$ $$" ] && echo leader
sed 's|/7\\.0\\.[0-9]*|/RUN|' /proc/self/cgroup
"""


@pytest.fixture(params=["cgroup2", "cgroup1"])
def host(request, public_tmp):
    if platform.machine() != "x86_64":
        pytest.skip("the quick start is only for x86-64")
    require(call_list.is_usable(), "needs the compiled call_list.c")
    with Host(root_of(request.param), public_tmp) as made:
        os.mkfifo(made.work / "fifo")
        (made.work / "fifo").chmod(0o666)
        yield made


def start_held(host, argv, *, quick, **fields):
    """Starts a task that waits to open its input, and checks in which way it was started."""
    start = host.start_on_spare if quick else host.start
    task = start(argv, stdin=b"fifo", **fields)
    state = task.wait_until_started()
    wait_until(
        lambda: processes.note(state.pid).wait_channel in ("wait_for_partner", "fifo_open"),
        "the open",
    )
    wait_until_asleep(state.shepherd_pid)
    sizes = {Path(f"/proc/{pid}/statm").read_text() for pid in (state.pid, state.shepherd_pid)}
    assert (len(sizes) == 1) == quick, "only a quick start shares the shepherd's memory"
    return task


def test_it_gives_the_same_process_as_an_ordinary_start(host):
    Path(f"/proc/{host.launcher.pid}/oom_score_adj").write_text("900")
    fields = {
        "environment": {b"PATH": b"/nowhere:/usr/bin", b"SGE_STDOUT_PATH": b"", b"A": b"\xff=\n"},
        "stdout": OutputFile(path=b"", default_name=b"out"),
        "stderr": OutputFile(path=b"out"),
        "limits": Limits(memory=1 << 30, processes=99),
        "login": True,
    }
    seen = []
    for quick in (False, True):
        task = start_held(host, ["bash", "--noprofile", "-c", PROBE], quick=quick, **fields)
        with (host.work / "fifo").open("w") as fifo:
            score = Path(f"/proc/{task.state.shepherd_pid}/oom_score_adj")
            wait_until(lambda score=score: score.read_text() == "900\n", "the shepherd's own score")
            fifo.write("input\n")
        assert task.wait_for_result().exit_code == 0
        task.wait_until_closed()
        seen.append((host.work / "out").read_text(errors="replace"))
        (host.work / "out").unlink()
    assert seen[0] == seen[1]
    assert {"leader", "input", "error", "-bash"} <= set(seen[1].splitlines())


def test_the_shepherd_is_free_while_it_waits(host):
    task = start_held(host, ["true"], quick=True)
    task.send(Stop(reason="deleted"))
    assert (task.wait_for_result().reason, task.result.signal) == ("deleted", 9)


def test_a_failure_is_explained_by_an_ordinary_start(host):
    result = host.start_on_spare(["true"], directory=b"/no/such").wait_for_result()
    assert (result.failed_step, result.detail[:24]) == ("directory", "can't chdir to /no/such:")


def test_a_tiny_memory_limit_does_not_kill_the_shepherd(host):
    host.require_limit("memory")
    result = host.start_on_spare(["true"], limits=Limits(memory=4)).wait_for_result()
    assert result.reason == "out-of-memory"


def test_a_job_that_fails_is_not_run_again(host):
    task = host.start_on_spare(
        shell("echo ran; echo ! >&3; exit 1"), stderr=OutputFile(path=b"/dev/null")
    )
    assert (task.wait_for_result().exit_code, task.output) == (1, "ran\n")


def test_an_output_path_may_turn_out_to_be_a_folder(host):
    into = OutputFile(path=bytes(host.work), default_name=b"out")
    assert host.start_on_spare(["echo", "once"], stdout=into).wait_for_result().exit_code == 0
    assert (host.work / "out").read_text() == "once\n"


def test_what_was_looked_up_for_one_user_serves_no_other(host):
    require(IS_ROOT, "needs root")
    other = user_named("daemon")
    task = host.start_on_spare(shell("echo $USER $(id -u) $(id -G)"), owner=other)
    task.wait_for_result()
    assert other != OWNER
    assert task.output == f"daemon {other.uid} {other.gid}\n"
