"""A task started with no fork of Python must not be able to tell."""

import fcntl
import os
import platform
import signal
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from nostray.common.protocol.execd_shepherd import Launch, OutputFile, Stop
from nostray.common.protocol.qrsh import STDERR, STDOUT
from nostray.common.protocol.tasks import Limits
from nostray.shepherd.start import syscall_list
from nostray.shepherd.start.fast_spawn import asks_for_more
from tests.shepherd.cluster.test_qrsh_stream import Client
from tests.shepherd.host import OWNER, ShepherdHost, root_of, shell, user_named, wait_until_asleep
from tests.support import IS_ROOT, require, wait_until

PROBE = """
grep -E '^(Umask|Uid|Gid|Groups|Sig[PBIC]|Cap|NoNewPrivs|Cpus_allowed:)' /proc/self/status
cat /proc/self/limits /proc/self/oom_score_adj; pwd; echo $0; cat - fifo; echo error >&2
ls /proc/$$/fd; grep -h flags /proc/$$/fdinfo/[012]
env | sort; [ "$(cut -d' ' -f5,6 /proc/$$/stat)" = "$$ $$" ] && echo leader
sed 's|/7\\.0\\.[0-9]*|/RUN|' /proc/self/cgroup
"""


@pytest.fixture(params=["cgroup2", "cgroup1"])
def host(request, public_tmp):
    if platform.machine() != "x86_64":
        pytest.skip("the quick start is only for x86-64")
    require(syscall_list.is_usable(), "needs the compiled syscall_list.c")
    with ShepherdHost(root_of(request.param), public_tmp) as made:
        os.mkfifo(made.work / "fifo")
        (made.work / "fifo").chmod(0o666)
        yield made


@contextmanager
def held_start(host, argv, *, quick, **fields):
    """A task that waits to open its input until the block ends. Checks how it was started."""
    start = host.start_on_idle_shepherd if quick else host.start
    with (host.work / "input").open("w") as leased:
        print("input", file=leased, flush=True)
        os.fchmod(leased.fileno(), 0o644)
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO would end the tests
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        task = start(argv, stdin=b"input", **fields)
        state = task.wait_until_started()
        wait_until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the open")
        wait_until_asleep(state.shepherd_pid)
        sizes = {Path(f"/proc/{pid}/statm").read_text() for pid in (state.pid, state.shepherd_pid)}
        assert (len(sizes) == 1) == quick, "only a quick start shares the shepherd's memory"
        yield task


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
        with held_start(host, ["bash", "--noprofile", "-c", PROBE], quick=quick, **fields) as task:
            pass
        with (host.work / "fifo").open("w"):
            score = Path(f"/proc/{task.state.shepherd_pid}/oom_score_adj")
            wait_until(lambda score=score: score.read_text() == "900\n", "the shepherd's own score")
        assert task.wait_for_result().exit_code == 0
        task.wait_until_closed()
        seen.append((host.work / "out").read_text(errors="replace"))
        (host.work / "out").unlink()
    assert seen[0] == seen[1]
    assert {"leader", "input", "error", "-bash"} <= set(seen[1].splitlines())


def test_it_enters_the_boundary_and_its_shepherd_comes_back(host):
    require(IS_ROOT, "needs root")
    (shm := host.work / "shm").mkdir()
    shm.chmod(0o1777)
    link = host.work / "ipc"
    fields = {"private_shm": str(shm), "private_ipc": str(link), "oom_score_adj": 700}
    probe = "readlink /proc/self/ns/ipc /proc/self/ns/mnt; cat /proc/self/oom_score_adj"
    with held_start(host, shell(f"({probe}) >/dev/shm/seen"), quick=True, **fields) as task:
        offered = os.readlink(os.readlink(link))
    assert task.wait_for_result().exit_code == 0
    task.wait_until_closed()
    ipc, mounts, score = (shm / "seen").read_text().split()
    home = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("ipc", "mnt")]
    assert (ipc, score) == (offered, "700")
    assert not {ipc, mounts} & set(home)
    with held_start(host, ["true"], quick=True) as task:
        assert [os.readlink(f"/proc/{task.state.pid}/ns/{it}") for it in ("ipc", "mnt")] == home
    wait_until(lambda: not link.is_symlink(), "the link to go")


def relayed(host, argv, *, quick, **fields):
    """A client whose task was held before its exec, to check how it was started."""

    def start(argv, **fields):
        if quick:
            host.stop_an_idle_shepherd()
        task = host.prepare(argv, **fields)
        wait_until(task.container.freeze, "the freeze")
        state = task.launch().wait_until_started()
        wait_until_asleep(state.shepherd_pid)
        sizes = {Path(f"/proc/{pid}/statm").read_text() for pid in (state.pid, state.shepherd_pid)}
        assert (len(sizes) == 1) == quick, "only a quick start shares the shepherd's memory"
        task.container.thaw()
        return task

    return Client(SimpleNamespace(start=start, folder=host.folder), argv, b"input\n", **fields)


@pytest.mark.parametrize("fields", [{}, {"relay_stdin": False, "stderr": None}], ids=str)
def test_a_relayed_task_is_the_same_process_too(host, fields):
    probe = ["bash", "-c", PROBE.replace("cat - fifo", "cat")]
    clients = [relayed(host, probe, quick=quick, **fields).finish() for quick in (False, True)]
    ordinary, quick = ((each.read(STDOUT), each.read(STDERR)) for each in clients)
    assert ordinary == quick
    assert {b"leader", b"error"} <= set(b"".join(quick).splitlines())
    assert (b"input" in quick[0].splitlines()) == (not fields)


def test_a_relayed_task_keeps_its_pipes_for_an_ordinary_start(host):
    script = host.work / "script"
    script.write_text("cat; echo stderr >&2")  # with no #! line
    script.chmod(0o755)
    client = relayed(host, [str(script)], quick=True).finish()
    assert (client.read(STDOUT), client.read(STDERR)) == (b"input\n", b"stderr\n")


def test_a_stream_ends_when_the_task_closes_it(host):
    client = relayed(host, shell("exec >&-; exec sleep 60"), quick=True)
    client.pump(lambda: client.end.sinks[STDOUT].finished)
    assert client.result is None


def test_the_shepherd_is_free_while_it_waits(host):
    with held_start(host, ["true"], quick=True) as task:
        task.send(Stop(reason="deleted"))
        assert (task.wait_for_result().reason, task.result.signal) == ("deleted", 9)


@pytest.mark.parametrize("stream", ["stdin", "stdout", "stderr"])
def test_a_fifo_is_opened_once_though_only_an_ordinary_start_can_run_the_program(host, stream):
    script = host.work / "script"
    script.write_text("cat; echo stdout; echo stderr >&2")  # with no #! line
    script.chmod(0o755)
    fields = {"stderr": OutputFile(path=b"/dev/null")}
    fields[stream] = b"fifo" if stream == "stdin" else OutputFile(path=b"fifo")
    task = host.start_on_idle_shepherd([str(script)], **fields)
    if stream == "stdin":
        (host.work / "fifo").write_text("stdin\n")
        assert (task.wait_for_result().exit_code, task.output) == (0, "stdin\nstdout\n")
    else:
        assert (host.work / "fifo").read_text() == f"{stream}\n"
        assert task.wait_for_result().exit_code == 0


def test_a_failure_is_explained_by_an_ordinary_start(host):
    result = host.start_on_idle_shepherd(["true"], directory=b"/no/such").wait_for_result()
    assert (result.failed_step, result.detail[:24]) == ("directory", "can't chdir to /no/such:")


def test_a_tiny_memory_limit_does_not_kill_the_shepherd(host):
    host.require_limit("memory")
    result = host.start_on_idle_shepherd(["true"], limits=Limits(memory=4)).wait_for_result()
    assert result.reason == "out-of-memory"


def test_a_job_that_fails_is_not_run_again(host):
    task = host.start_on_idle_shepherd(
        shell("echo ran; echo ! >&3; exit 1"), stderr=OutputFile(path=b"/dev/null")
    )
    assert (task.wait_for_result().exit_code, task.output) == (1, "ran\n")


def test_an_output_path_may_turn_out_to_be_a_folder(host):
    into = OutputFile(path=bytes(host.work), default_name=b"out")
    assert (
        host.start_on_idle_shepherd(["echo", "once"], stdout=into).wait_for_result().exit_code == 0
    )
    assert (host.work / "out").read_text() == "once\n"


def test_what_was_looked_up_for_one_user_serves_no_other(host):
    require(IS_ROOT, "needs root")
    other = user_named("daemon")
    task = host.start_on_idle_shepherd(shell("echo $USER $(id -u) $(id -G)"), owner=other)
    task.wait_for_result()
    assert other != OWNER
    assert task.output == f"daemon {other.uid} {other.gid}\n"


@pytest.mark.parametrize("kind", [Launch, Limits])
def test_a_field_that_it_does_not_list_needs_an_ordinary_start_unless_at_its_default(
    kind, monkeypatch
):
    monkeypatch.setattr(kind, "added_later", "", raising=False)
    blank = object.__new__(kind)
    assert not asks_for_more(blank.replace(added_later=""))
    assert asks_for_more(blank.replace(added_later="wanted"))
