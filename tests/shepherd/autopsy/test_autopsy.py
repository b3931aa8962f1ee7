"""The autopsy's child: its deadline, what it may read, and that it harms nothing."""

import ctypes
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from nostray.common.containment import Container
from nostray.common.linux import procfs
from nostray.common.protocol.autopsy import Subject
from nostray.common.protocol.execd_shepherd import ContainerRef
from nostray.common.protocol.jobs import User
from nostray.shepherd.autopsy import access, report, runner
from nostray.shepherd.autopsy.evidence import processes
from nostray.shepherd.autopsy.main import Autopsy
from nostray.shepherd.autopsy.memory import Reader
from nostray.shepherd.autopsy.stacks import native
from nostray.shepherd.autopsy.stacks.python import runtime as python_runtime
from nostray.shepherd.loop import EventLoop
from nostray.shepherd.tree import Tree
from tests.shepherd.autopsy import corpus
from tests.support import require, wait_until


@pytest.fixture
def start(tmp_path):
    """Returns the process once it and its descendants are all asleep."""

    def kill(process):
        os.killpg(process.pid, signal.SIGKILL)

    def start(*command, ready=False, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
        process = stack.enter_context(
            subprocess.Popen(command, start_new_session=True, **streams | options)
        )
        stack.callback(kill, process)
        if ready:
            process.stdout.readline()
        wait_until(lambda: states_of(process.pid) == {"S"}, "it to sleep")
        return process

    with ExitStack() as stack:
        yield start


def states_of(pid):
    return {it.state for each in procfs.with_descendants([pid]) for it in procfs.threads_of(each)}


def python(source):
    return sys.executable, "-Ic", textwrap.dedent(source)


def subject_of(process, **more):
    pids = procfs.with_descendants([process.pid])
    return Subject(detail="a test", first_pid=process.pid, pids=pids, **more)


def examine_here(process):
    """In this process, where parts can be replaced."""
    results = []
    Autopsy(subject_of(process), Reader(None), results.append, 100).take()
    return results[-1]


def examine_in_child(subject):
    loop, results = EventLoop(), []
    tree = Tree(Container(ContainerRef(backend="subreaper")))
    child = runner.AutopsyRunner(loop, tree, subject, results.append)
    while not results:
        loop.turn()
    os.waitpid(child._pid, 0)
    return results[0]


def compiled(tmp_path, source, *flags):
    (tmp_path / "job.c").write_text(source)
    subprocess.run(["gcc", "-g", "-pthread", *flags, "job.c"], cwd=tmp_path, check=True)
    return "./a.out"


def test_the_holder_of_a_gpu_is_named(start, monkeypatch):
    with open("/dev/zero") as device:
        process = start("sleep", "99", stdin=device)
    assert "GPU" not in examine_here(process).text
    monkeypatch.setattr(report, "_GPU_DEVICES", ("/dev/zero",))
    assert f"GPU devices held by {process.pid}: /dev/zero" in examine_here(process).text


def test_an_unknown_python_is_read_by_py_spy_or_else_the_remedy_is_named(start, monkeypatch):
    process = start(*python("def nap(): print(flush=True); input()\nnap()"), ready=True)
    monkeypatch.setattr(python_runtime, "LAYOUTS", {})
    assert "in nap (<string>:1)" in examine_here(process).cause
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    assert "pip install 'nostray[stacks]'" in examine_here(process).text


def test_without_libdw_the_library_and_the_remedy_are_named(start, tmp_path, monkeypatch):
    def missing():
        raise OSError

    process = start(*corpus.prepare("py_native_exit.py", tmp_path), ready=True)
    corpus.wait_until_hung(os.getpid())
    monkeypatch.setattr(native, "Libdw", missing)
    result = examine_here(process)
    assert result.is_deadlock
    assert "in libengine.so" in result.cause
    assert "install libdw" in result.text


def test_an_autopsy_that_hangs_gives_what_it_had(monkeypatch):
    def publish_and_hang(descriptors):
        line = runner.Channel(socket.socket(fileno=descriptors[1]))
        line.send(runner.AutopsyResult(text="so far"))
        signal.pause()

    monkeypatch.setattr(runner, "_become_autopsy", publish_and_hang)
    monkeypatch.setattr(runner, "AUTOPSY_SECONDS", 2)
    assert examine_in_child(Subject(detail="", first_pid=1, pids=[])).text == "so far"


def test_a_removed_python_costs_only_the_autopsy(monkeypatch):
    monkeypatch.setattr(runner, "python_command", lambda _: ["/nonexistent"])
    assert "has been removed" in examine_in_child(Subject(detail="", first_pid=1, pids=[])).text


def test_a_shepherd_holds_none_of_the_heavy_code():
    program = "import sys, nostray.cli.run.command, nostray.shepherd.cluster.launcher\n"
    program += "print(*sorted(it.rpartition('.')[2] for it in sys.modules if '.autopsy.' in it))"
    assert subprocess.check_output(python(program)) == b"access runner\n"


CALLS_THAT_A_STOP_FAILS = """
    #include <pthread.h>
    #include <signal.h>
    #include <stdlib.h>
    #include <sys/epoll.h>
    #include <sys/sem.h>
    #include <sys/socket.h>
    #include <unistd.h>
    int ends[2], pair[2], set;
    char data[1 << 20];
    void *events(void *_) { epoll_wait(epoll_create(1), (void *)data, 1, -1); exit(1); }
    void *writer(void *_) { write(ends[1], data, sizeof data); exit(2); }
    void *receiver(void *_) { read(pair[0], data, 1); exit(3); }
    void *signals(void *_) { sigset_t none = {0}; sigwaitinfo(&none, 0); exit(4); }
    void *sleeper(void *_) { sleep(99); exit(5); }
    void *taker(void *_) { semop(set, &(struct sembuf){0, -1}, 1); exit(6); }
    int main(int count, char **words) {
        void *(*work[])(void *) = {events, receiver, signals, sleeper, taker, writer};
        struct timeval long_time = {99};
        pthread_t thread;
        pipe(ends), socketpair(AF_UNIX, SOCK_STREAM, 0, pair), set = atoi(words[1]);
        setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &long_time, sizeof long_time);
        for (int at = 0; at < 6; at++) pthread_create(&thread, 0, work[at], 0);
        write(1, "\\n", 1), read(0, data, 1), write(1, "unharmed\\n", 9), pause();
    }"""


@pytest.fixture
def in_fragile_calls(start, tmp_path):
    libc = ctypes.CDLL(None)
    semaphores = libc.semget(0, 1, 0o600)
    yield start(compiled(tmp_path, CALLS_THAT_A_STOP_FAILS), str(semaphores), ready=True)
    libc.semctl(semaphores, 0, 0)


def switches_of(pid):
    folders = [f"/proc/{pid}/task/{it.pid}" for it in procfs.threads_of(pid)]
    return [procfs.status_in(it)[b"voluntary_ctxt_switches"] for it in folders]


def wait_until_off_the_cpu(pid):
    """A thread shows as asleep a moment before it is, but its `syscall` file waits for that."""

    def calls():
        return [it.read_text() for it in Path(f"/proc/{pid}/task").glob("*/syscall")]

    wait_until(lambda: states_of(pid) == {"S"} and "running\n" not in calls(), "it to sleep")


def test_sleeping_threads_give_whole_stacks_and_are_never_woken(in_fragile_calls):
    process = in_fragile_calls
    wait_until_off_the_cpu(process.pid)
    before = switches_of(process.pid)
    stacks = json.loads(examine_in_child(subject_of(process, with_data=True)).data)["stacks"]
    assert switches_of(process.pid) == before
    own = [it["function"] for each in stacks for it in each["frames"] if it["origin"] == "own"]
    assert sorted(own) == ["events", "main", "receiver", "signals", "sleeper", "taker", "writer"]
    assert all(each["frames"][-1]["origin"] == "runtime" for each in stacks)


def test_a_call_that_is_entered_just_before_a_pause_goes_on(in_fragile_calls, monkeypatch):
    require(os.uname().machine == "x86_64", "needs x86-64")
    monkeypatch.setattr(access, "_STOPS_WITHIN", 100)
    process = in_fragile_calls
    *others, _writer = procfs.threads_of(process.pid)
    for thread in others:
        wait_until(lambda it=thread: Reader(None).read(access.SNAPSHOT, process.pid, it.pid), "it")
    wait_until_off_the_cpu(process.pid)
    os.write(process.stdin.fileno(), b"\n")
    assert process.stdout.readline() == b"unharmed\n"


@pytest.mark.parametrize("flags", ["-O0", "-O2 -fno-omit-frame-pointer"])
@pytest.mark.parametrize("size", ["4000", "size"])
def test_what_earlier_calls_left_on_the_stack_is_no_frame(start, tmp_path, flags, size):
    source = f"""
        #include <unistd.h>
        #define APART __attribute__((noipa))
        APART int earlier(int left) {{ volatile int it = left && earlier(left - 1); return it; }}
        APART int inner(int size) {{ char unset[{size}]; return read(0, unset, size) + 1; }}
        APART int outer(void) {{ return earlier(60) + inner(4000); }}
        int main() {{ write(1, "\\n", 1); return outer() + 1; }}"""
    process = start(compiled(tmp_path, source, "-Wl,-z,now", *flags.split()), ready=True)
    assert re.findall(r"^    (\w+) \(job.c", examine_here(process).text, re.M) == [
        "inner",
        "outer",
        "main",
    ]


def test_a_tracer_that_is_killed_leaves_nothing_stopped(start):
    process = start("sleep", "99")
    hold = f"""
        import os
        from nostray.shepherd.autopsy import access
        os.pread = lambda *_: print(flush=True) or input()
        access.open_reading(access.SNAPSHOT, {process.pid}, {process.pid})"""
    tracer = start(*python(hold), ready=True)
    assert states_of(process.pid) == {"t"}
    os.kill(tracer.pid, signal.SIGKILL)
    wait_until(lambda: states_of(process.pid) == {"S"}, "it to go on")


def test_the_shepherd_reads_only_the_owners_processes_in_the_tree(start, two_users):
    alice, bob = two_users
    own, outside, others = (
        start("sleep", "99", user=it.pw_uid, cwd="/") for it in (alice, alice, bob)
    )
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours:
        for pid, thread in [(it.pid, it.pid) for it in (own, outside, others)] + [
            (own.pid, outside.pid)
        ]:
            ours.send(b"syscall %d %d" % (pid, thread))
        ours.send(b"\xff")
        ours.shutdown(socket.SHUT_WR)
        access.serve(theirs, [own.pid, others.pid], alice.pw_uid)
        assert [ours.recv(1) for _ in range(5)] == [b"+", b"-", b"-", b"-", b"-"]


def test_memory_is_read_as_the_owner(start, two_users):
    alice, bob = two_users
    source = "def secret(): print(flush=True); input()\nsecret()"
    process = start(
        "/usr/bin/python3", "-c", "exec(input())", user=alice.pw_uid, group=alice.pw_gid, cwd="/"
    )
    os.write(process.stdin.fileno(), f"exec({source!r})\n".encode())
    process.stdout.readline()

    def text_for(user):
        owner = user and User(name=user.pw_name, uid=user.pw_uid, gid=user.pw_gid, group="")
        return examine_in_child(subject_of(process, owner=owner)).text

    assert "secret (<string>:1)" in text_for(alice)
    for stranger in (bob, None):
        assert "secret" not in text_for(stranger)
        assert "is another user's" in text_for(stranger)


@pytest.mark.parametrize("family", ["AF_UNIX", "AF_INET"])
@pytest.mark.parametrize("accepted", [True, False])
def test_a_daemon_outside_the_tree_is_named(start, tmp_path, family, accepted):
    with ExitStack() as stack:
        server = stack.enter_context(socket.socket(getattr(socket, family)))
        server.bind(str(tmp_path / "d.sock") if family == "AF_UNIX" else ("127.0.0.1", 0))
        server.listen()
        source = f"""
            import socket
            client = socket.socket(socket.{family})
            client.connect({server.getsockname()!r}); print(flush=True); client.recv(1)"""
        process = start(*python(source), ready=True)
        if accepted:
            stack.enter_context(server.accept()[0])
        cause = examine_in_child(subject_of(process)).cause
    link = "whose peer is" if accepted else "not yet accepted by"
    name = Path("/proc/self/comm").read_text().strip()
    assert f"{link} process {os.getpid()} ({name}), outside the job" in cause


def test_a_file_lock_held_outside_the_tree_is_traced_to_its_holder(start):
    holder = start(
        "flock", "--no-fork", "build.lock", "sh", "-c", "echo; exec sleep 99", ready=True
    )
    process = start("flock", "build.lock", "true")
    assert f"held by process {holder.pid} (sleep), outside" in examine_here(process).cause


def test_output_that_is_still_in_a_buffer_is_shown(start, tmp_path):
    source = '#include <stdio.h>\n#include <unistd.h>\nint main() { puts("step 7"); pause(); }'
    process = start(compiled(tmp_path, source))
    text = examine_here(process).text
    assert f"Unwritten output of process {process.pid}:\n  | step 7\n" in text
    assert "stdbuf -oL" in text
    assert "may still be in a buffer" in examine_here(start("perl", "-e", "print 1; sleep 99")).text


def test_unrelated_waits_give_no_cause(start):
    source = "import os, time\n"
    source += "".join(f"if not os.fork(): time.sleep(99)  # {number}\n" for number in range(5))
    result = examine_here(start(*python(source + "print(flush=True); os.wait()"), ready=True))
    assert result.cause == ""
    assert "No likely cause: the job waits for 5 different things" in result.text


def test_a_pipe_that_a_thread_is_draining_is_no_deadlock(start):
    source = """
        import subprocess, threading, time
        child = subprocess.Popen(["yes"], stdout=subprocess.PIPE)
        def drain():
            while child.stdout.read(1): time.sleep(0.01)
        threading.Thread(target=drain).start()
        print(flush=True); child.wait()"""
    assert not examine_here(start(*python(source), ready=True)).is_deadlock


def test_the_odd_one_comes_first_among_hundreds(start):
    source = """
        import os, threading, time
        def usual(): time.sleep(99)
        def odd(): threading.Event().wait()
        for number in range(250):
            if not os.fork(): odd() if number == 249 else usual()
        print(flush=True); os.wait()"""
    result = examine_here(start(*python(source), ready=True))
    assert "called from odd (<string>:4)" in result.cause.partition("Meanwhile")[0]
    assert "\n  249 threads of processes " in result.text
    assert len(result.text.splitlines()) < 30


@pytest.mark.parametrize("python", os.environ.get("NOSTRAY_TEST_PYTHONS", sys.executable).split())
@pytest.mark.parametrize(
    "name",
    [
        "py_asyncio_child.py",
        "py_asyncio_locks.py",
        "py_asyncio_stream.py",
        "py_lock_order.py",
        "py_loop_thread.py",
        "py_ready_never_set.py",
        "py_thread_decoys.py",
        "py_unrelated_waiters.py",
        "py_ways_to_an_event.py",
    ],
)
def test_each_release_of_python_is_read(tmp_path, python, name):
    """Name other interpreters in NOSTRAY_TEST_PYTHONS."""
    require(os.access(python, os.X_OK), f"needs {python}")
    assert corpus.judge(name, corpus.examine(name, tmp_path, python)) == (corpus.RIGHT, [])


def test_a_child_that_ends_meanwhile_is_not_said_to_hide_its_memory(start, monkeypatch):
    shell, watch = start("sh", "-c", "sleep 60; read line"), processes.watch

    def watch_and_end_the_child(*arguments):
        watch(*arguments)
        os.kill(procfs.descendants(shell.pid)[0], signal.SIGKILL)
        wait_until(lambda: not procfs.descendants(shell.pid), "the child to be reaped")

    monkeypatch.setattr(processes, "watch", watch_and_end_the_child)
    text = examine_here(shell).text
    assert "sleep 60" in text
    assert "could not be read" not in text


def end(process):
    os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not procfs.start_time(process.pid), "it to end")


def test_a_job_that_ends_meanwhile_keeps_its_native_stacks(start, tmp_path, monkeypatch):
    source = """
        #include <unistd.h>
        void rest(void) { write(1, "\\n", 1), pause(); }
        int main() { rest(); }"""
    process, add = start(compiled(tmp_path, source), ready=True), native.NativeStacks.add

    def end_and_add(*arguments, **options):
        end(process)
        (tmp_path / "a.out").unlink()
        add(*arguments, **options)

    monkeypatch.setattr(native.NativeStacks, "add", end_and_add)
    monkeypatch.setattr("nostray.shepherd.autopsy.main._PRESERVING_SECONDS", 100)
    result = examine_here(process)
    assert result.cause == ""
    assert "No likely cause: the job ended during its autopsy" in result.text
    assert "    rest (job.c:3)\n    main (job.c:4)\n" in result.text


@pytest.mark.parametrize("step", ["watch", "open_memory"])
def test_a_job_that_ends_meanwhile_gets_no_cause_and_no_remedy(start, monkeypatch, step):
    process, take = (
        start(*python("print(flush=True); input()"), ready=True),
        getattr(processes, step),
    )
    monkeypatch.setattr(processes, step, lambda *arguments: (take(*arguments), end(process)))
    text = examine_here(process).text
    assert "No likely cause: the job ended during its autopsy" in text
    assert "install" not in text


@pytest.mark.parametrize("concludes", [True, False])
def test_the_child_may_conclude_after_the_jobs_end(start, monkeypatch, concludes):
    process, so_far = start("sleep", "99"), runner.AutopsyResult(text="so far", data="{}")

    def outlast_the_job(descriptors):
        line = runner.Channel(socket.socket(fileno=descriptors[1]))
        line.send(so_far)
        if not concludes:
            signal.pause()
        os.write(descriptors[2], b"a request")  # which is answered only once the job has ended
        os.read(descriptors[2], 1)
        line.send(runner.AutopsyResult(text="all"))

    monkeypatch.setattr(runner, "_become_autopsy", outlast_the_job)
    tree, results = Tree(Container(ContainerRef(backend="subreaper"))), []
    child = runner.AutopsyRunner(EventLoop(), tree, subject_of(process), results.append)
    assert select.select([child._findings.socket], [], [], 100)[0]
    end(process)
    child.conclude(time.monotonic() + (100 if concludes else 0.1))
    os.waitpid(child._pid, 0)
    assert results == [runner.AutopsyResult(text="all") if concludes else so_far]
