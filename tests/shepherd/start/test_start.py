"""What a task starts with, and what it is told when it cannot start."""

import grp
import os
import pwd
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from nostray.common.linux import procfs
from nostray.common.protocol.execd_shepherd import OutputFile, ResultTaken, Stop
from nostray.common.protocol.tasks import Limits
from tests.shepherd.host import OWNER, ShepherdHost, root_of, shell, title_of
from tests.support import IS_ROOT, require, wait_until


def test_the_shepherd_is_the_parent_and_stays_outside(host):
    task = host.start(shell("echo $PPID; exec sleep 99"))
    state = task.wait_until_started()
    task.wait_for_output(f"{state.shepherd_pid}\n")
    assert title_of(state.shepherd_pid) == "nostray-shepherd 7.1"
    assert os.getsid(state.pid) == state.pid
    assert os.getpgid(state.shepherd_pid) == state.shepherd_pid
    assert os.getsid(state.shepherd_pid) in (host.launcher.pid, state.shepherd_pid)
    assert task.run_container.contains(state.pid) == (host.backend != "subreaper")
    assert not host.container.contains(state.shepherd_pid)


def test_nothing_of_the_daemon_reaches_the_task(public_tmp, monkeypatch):
    monkeypatch.setenv("DAEMON_SECRET", "1")
    extra = os.open(public_tmp, os.O_RDONLY)
    os.set_inheritable(extra, True)
    ignored = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    umask = os.umask(0o077)
    try:
        host = ShepherdHost(root_of("auto"), public_tmp)
    finally:
        os.umask(umask)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGHUP, ignored)
        os.close(extra)
    with host:
        pid = host.start(["sleep", "99"]).wait_until_started().pid
        wait_until(lambda: title_of(pid) == "sleep\00099", "the exec")
        wait_until(lambda: procfs.note(pid).state == "S", "its libraries to load")
        proc = Path(f"/proc/{pid}")
        status = dict(line.split(":\t") for line in (proc / "status").read_text().splitlines())
        assert {int(status[name], 16) for name in ("SigBlk", "SigIgn", "SigPnd")} == {0}
        assert status["Umask"] == "0022"
        assert sorted(os.listdir(proc / "fd")) == ["0", "1", "2"]
        names = {entry.partition("=")[0] for entry in (proc / "environ").read_text().split("\0")}
        assert names == {"PATH", "HOME", "USER", "LOGNAME", "SHELL", ""}
        assert host.run(shell("ulimit -Sn; cat /proc/self/oom_score_adj")).output == "1024\n0\n"


def test_the_task_runs_as_its_owner_with_their_groups(any_host):
    require(IS_ROOT, "needs root")
    words = any_host.run(shell("id -u; id -g; id -G")).output.split()
    assert words == [
        str(n) for n in (OWNER.uid, OWNER.gid, *os.getgrouplist(OWNER.name, OWNER.gid))
    ]
    assert grp.getgrnam("root").gr_gid not in map(int, words)


def test_a_uid_with_no_account_runs(any_host):
    require(IS_ROOT, "needs root")
    uid = max(entry.pw_uid for entry in pwd.getpwall()) + 1234
    owner = OWNER.replace(name="no-such-user", uid=uid)
    assert any_host.run(shell("id -u; echo $USER"), owner=owner).output == f"{uid}\nno-such-user\n"


def test_paths_are_resolved_and_appended_to(any_host):
    (any_host.work / "in").write_text("read\n")
    (any_host.work / "job.e7").write_text("before\n")
    (any_host.work / "job.e7").chmod(0o666)
    wanted = dict.fromkeys((b"SGE_STDERR_PATH", b"SGE_STDIN_PATH", b"SGE_CWD_PATH"), b"")
    task = any_host.run(
        shell("/bin/cat >&2; echo $SGE_STDERR_PATH $SGE_STDIN_PATH $SGE_CWD_PATH $USER"),
        environment={b"USER": b"forged", **wanted},
        stdin=b"in",
        stderr=OutputFile(path=b"", default_name=b"job.e7"),
    )
    work = any_host.work
    assert task.output == f"{work}/job.e7 {work}/in {work} {OWNER.name}\n"
    assert (work / "job.e7").read_text() == "before\nread\n"
    assert task.output_path.stat().st_uid == OWNER.uid


def test_a_login_shell_sees_a_dash(any_host):
    task = any_host.run(["/bin/bash", "--noprofile", "-c", "echo $0"], login=True)
    assert task.output == "-bash\n"


def test_an_account_with_no_shell_runs_commands_and_gets_no_prompt(any_host):
    require(IS_ROOT, "needs root, to run as nobody")
    assert any_host.run(["", "-c", "echo ran"]).output == "ran\n"
    assert any_host.run([""]).result.exit_code == 1


def test_a_script_with_no_interpreter_line_runs_in_sh(any_host):
    script = any_host.work / "plain"
    script.write_text("echo $1\n")
    script.chmod(0o755)
    assert any_host.run([script, "word"]).output == "word\n"


def test_a_large_launch_arrives(any_host):
    environment = {f"V{n}".encode(): b"x" * 100_000 for n in range(12)}
    assert any_host.run(shell("echo ${#V11}"), environment=environment).output == "100000\n"


@pytest.mark.parametrize(
    ("fields", "step", "words"),
    [
        ({"argv": [b"no-such-program"]}, "program", "can't run no-such-program: command not found"),
        ({"argv": [b"/etc/passwd"]}, "program", "Permission denied"),
        ({"argv": [b"true", b"a\0b"]}, "program", "null byte"),
        ({"directory": b"/no/such"}, "directory", "can't chdir to /no/such: No such file"),
        ({"stdout": OutputFile(path=b"/no/such")}, "streams", 'open output file "/no/such"'),
        ({"stdin": b"/no/such"}, "streams", 'open input file "/no/such"'),
        ({"owner": OWNER.replace(uid=OWNER.uid - 1)}, "user", "same ids on every host"),
        ({"limits": Limits(rlimits={"NONSENSE": [1, 1]})}, "limits", "NONSENSE"),
        ({"private_shm": "/no/such"}, "host", "private /dev/shm"),
    ],
)
def test_a_failed_launch_names_its_step_and_cause(any_host, fields, step, words):
    task = any_host.prepare(["true"])
    task.record = task.record.replace(**fields)
    result = task.launch().wait_for_result()
    assert (result.reason, result.failed_step, result.started_at) == ("launch-failed", step, 0)
    assert words in result.detail


def test_files_are_opened_with_the_owners_rights(any_host):
    require(IS_ROOT, "needs root")
    guarded = any_host.folder / "roots"
    task = any_host.run(["true"], stdout=OutputFile(path=bytes(guarded)))
    assert task.result.failed_step == "streams"
    assert not guarded.exists()


def test_a_task_that_hangs_opening_its_file_can_be_stopped(host):
    os.mkfifo(host.work / "fifo")
    task = host.start(["true"], stdin=b"fifo")
    task.wait_until_started()
    task.send(Stop(reason="deleted"))
    assert task.wait_for_result().reason == "deleted"


def test_a_task_never_starts_twice(host):
    task = host.prepare(shell("touch started"))
    task.result_path.write_bytes(b"the first one's")
    assert task.launch().wait_for_result().failed_step == "host"
    task.send(ResultTaken())
    task.wait_until_closed()
    assert task.result_path.read_bytes() == b"the first one's"
    assert not (host.work / "started").exists()


@pytest.mark.parametrize("backend", ["cgroup2", "cgroup1"])
def test_nothing_starts_once_the_container_is_removed(backend, public_tmp):
    with ShepherdHost(root_of(backend), public_tmp) as host:
        task = host.prepare(shell("touch started"))
        assert task.run_container.remove()
        assert task.launch().wait_for_result().failed_step == "host"
        assert not (host.work / "started").exists()


def test_a_task_starts_in_a_cgroup_that_was_killed_before(public_tmp):
    with ShepherdHost(root_of("cgroup2"), public_tmp) as host:
        task = host.prepare(["true"])
        task.container.kill()
        assert task.launch().wait_for_result().exit_code == 0


def test_rlimits_and_cores_apply(host):
    core = max(os.sched_getaffinity(0))
    limits = Limits(cores=[core], rlimits={"FSIZE": [1 << 20, 2 << 20], "NOFILE": [100, -1]})
    line = "ulimit -Sf; ulimit -Hf; ulimit -Sn; grep Cpus_allowed_list /proc/self/status | cut -f2"
    assert host.run(shell(line), limits=limits).output.split() == ["1024", "2048", "100", str(core)]


def test_a_private_shm_hides_the_hosts(any_host):
    require(IS_ROOT, "needs root")
    name = any_host.folder.name
    task = any_host.run(shell(f"touch /dev/shm/{name}"), private_shm=str(any_host.work))
    assert task.result.exit_code == 0, task.result.detail
    assert (any_host.work / name).exists()
    assert not Path("/dev/shm", name).exists()


def test_another_user_cannot_give_orders(any_host):
    require(IS_ROOT, "needs root")
    task = any_host.start(["sleep", "99"])
    task.wait_until_started()
    intruder = f"""
        import socket
        from nostray.common.channel import Channel
        from nostray.common.protocol.execd_shepherd import Stop
        connection = socket.socket(socket.AF_UNIX)
        connection.connect({task.address!r})
        channel = Channel(connection)
        channel.send(Stop(reason="hung"))
        assert channel.receive() is None
    """
    subprocess.run([sys.executable, "-Ic", textwrap.dedent(intruder)], user=OWNER.uid, check=True)
    task.send(Stop(reason="deleted"))
    assert task.wait_for_result().reason == "deleted"


def test_a_child_whose_shepherd_has_died_leaves_quietly_and_starts_nothing():
    program = (
        "import socket; from nostray.shepherd.start import spawn;"
        "ours, theirs = socket.socketpair(); ours.close();"
        "spawn._begin(None, lambda _: print('ran'), theirs.fileno(), True)"
    )
    done = subprocess.run([sys.executable, "-Ic", program], capture_output=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (1, b"", b"")
