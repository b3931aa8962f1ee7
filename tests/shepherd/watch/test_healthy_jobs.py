"""Quiet jobs that work, which `--idle` must leave alone, and their twins that do not."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from nostray.common.containment import open_container
from nostray.common.ids import random_name
from tests.cli.run.runner import NOSTRAY_RUN
from tests.shepherd.host import root_of
from tests.support import IS_ROOT, require, wait_until

# A copy, since the cases start in threads while pytest changes a variable for each test.
BUFFERED = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"}
IDLE, WORK = 2, 9  # a tree that wakes is spared for its first three wakings anyway
PRELUDE = f"""
import os, select, socket, subprocess, sys, threading, time
def rounds(pause):
    end = time.monotonic() + {WORK}
    while time.monotonic() < end:
        yield
        time.sleep(pause)
def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: pass
def spin():
    for _ in rounds(0.02): burn(0.003)
def listen(family, kind=socket.SOCK_STREAM):
    server = socket.socket(family, kind)
    server.bind("address" if family == UNIX else ("127.0.0.1", 4000))
    if kind == socket.SOCK_STREAM: server.listen()
    server.settimeout(60)
    os.write(1, b"ready\\n")
    return server
def connect(family, kind=socket.SOCK_STREAM):
    client = socket.socket(family, kind)
    client.connect("address" if family == UNIX else ("127.0.0.1", 4000))
    return client
UNIX, INET, DGRAM = socket.AF_UNIX, socket.AF_INET, socket.SOCK_DGRAM
"""
SEND = "for _ in rounds(0.25): peer.send(bytes(4000))\npeer.close()"
SPIN_IN_CHILD = "os.wait() if os.fork() else (peer.close(), spin(), os._exit(0))"
SPIN_BRIEFLY = "for _ in zip(range(100), rounds(0.02)): burn(0.003)"
SPIN_IN_ANOTHER_DAEMON = """
runtime = socket.create_server(("127.0.0.1", 4001))
if not os.fork():
    if not os.fork():
        peer = runtime.accept()[0]; spin()
    os._exit(0)
onward = socket.create_connection(("127.0.0.1", 4001))
peer = listen(UNIX).accept()[0]
onward.recv(1)
"""
ONE_CORE = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
HOLD_LOCK = "import fcntl; file = open('lock', 'w'); fcntl.flock(file, 2); os.write(1, b'ready\\n')"
HOLD_FIFO = "os.mkfifo('fifo'); os.open('fifo', os.O_RDWR); os.write(1, b'ready\\n')"


# Outside the job's own folder, and with nothing in them to tell them apart.
FILES = """
os.mkdir(away := os.getcwd() + "-away")
for n in range(60):
    for name in (f"f{n}", f"{away}/f{n}"): open(name, "w").write("x" * 500)
os.write(1, b"ready\\n")
"""
ANSWER = """
server = listen(UNIX)
worker = threading.Thread(target={}, daemon=True); worker.start()
while True: server.accept()[0].send(b"busy" if worker.is_alive() else b"done")
"""
ASK = "while connect(UNIX).recv(9) != b'done': time.sleep(0.4)"
CONNECT_OFTEN = """
import random
server = listen(INET)
if not os.fork():
    for _ in range(600): connect(INET).close(); time.sleep(random.uniform(0, 0.2))
    os._exit(0)
while True: server.accept()[0].close()
"""


def python(source):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]


def shell(source, program="bash"):
    return [program, "-c", source]


def for_a_while(step):
    return shell(f"while [ $SECONDS -le {WORK} ]; do {step}; sleep 0.5; done")


def each_file(step, pattern="f*"):
    source = f"for name, _ in zip(glob.glob({pattern!r}.format(os.getcwd())), rounds(0.4)): {step}"
    return python(f"import glob\n{source}"), FILES


def perl(step):
    return ["perl", "-e", f"for (1..{2 * WORK}) {{ {step}; select undef, undef, undef, 0.5 }}"]


# The job, and what runs outside it.
HEALTHY = {
    "busy daemon, Unix": (python("connect(UNIX).recv(1)"), "p = listen(UNIX).accept(); spin()"),
    "busy daemon, TCP": (python("connect(INET).recv(1)"), "p = listen(INET).accept(); spin()"),
    "daemon too busy to accept, Unix": (
        python("connect(UNIX).recv(1)"),
        "server = listen(UNIX); spin(); server.accept()",
    ),
    "daemon too busy to accept, TCP": (
        python("select.select([connect(INET)], [], [])"),
        "server = listen(INET); spin(); server.accept()",
    ),
    "daemon's busy child": (
        python("connect(UNIX).recv(1)"),
        f"peer = listen(UNIX).accept()[0]\n{SPIN_IN_CHILD}",
    ),
    "daemon's daemon": (python("connect(UNIX).recv(1)"), SPIN_IN_ANOTHER_DAEMON),
    "a daemon that calls on another later": (
        python("connect(UNIX).recv(1)"),
        SPIN_IN_ANOTHER_DAEMON.replace("peer = listen(UNIX).accept()[0]\n", "").replace(
            "onward = ", f"peer = listen(UNIX).accept()[0]\n{SPIN_BRIEFLY}\nonward = "
        ),
    ),
    "a lock's busy holder": (shell("flock lock true"), f"{HOLD_LOCK}; spin()"),
    "a FIFO's busy writer": (
        shell("cat fifo"),
        f"{HOLD_FIFO}; open('fifo', 'wb', 0).write(bytes(1 << 16) + b'!'); spin()",
    ),
    "recv, Unix": (
        python("client = connect(UNIX)\nwhile client.recv(1 << 16): pass"),
        f"peer = listen(UNIX).accept()[0]\n{SEND}",
    ),
    "recv with a timeout, TCP": (
        python("client = connect(INET); client.settimeout(30)\nwhile client.recv(1 << 16): pass"),
        f"peer = listen(INET).accept()[0]\n{SEND}",
    ),
    "recv, UDP": (
        python("client = connect(INET, DGRAM); client.send(b'?')\nwhile client.recv(9999): pass"),
        """
        peer = listen(INET, DGRAM); address = peer.recvfrom(1)[1]
        for _ in rounds(0.25): peer.sendto(bytes(4000), address)
        peer.sendto(b"", address)
        """,
    ),
    "send, UDP": (
        python(f"peer = connect(INET, DGRAM)\n{SEND}"),
        "s = listen(INET, DGRAM); input()",
    ),
    "a short connection each second": (
        python("for _ in rounds(1): connect(INET).close()"),
        "server = listen(INET)\nwhile True: server.accept()[0].close()",
    ),
    "Python's default buffering": (python("for _ in rounds(1): print('step')"), None),
    "computes": (python("spin()"), None),
    "computes where others leave it next to no CPU": (
        python(f"""
            {ONE_CORE}; os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            while not os.path.exists("done"): pass
        """),
        f"""
        {ONE_CORE}; os.write(1, b"ready\\n"); end = time.monotonic() + {WORK}
        while time.monotonic() < end: pass
        open("done", "w")
        """,
    ),
    "computes in rare bursts": (python("for _ in rounds(1): burn(0.04)"), None),
    "appends to a file": (for_a_while("printf '%099d' 0 >>log"), None),
    "copies files": (for_a_while("cp /etc/passwd copy"), None),
    "checks large files": (for_a_while("grep -q nowhere-in-it /bin/bash"), None),
    "reads a file slowly": (
        python("file = open('/bin/bash', 'rb', 0)\nfor _ in rounds(0.3): file.read(100)"),
        None,
    ),
    "reads a pipe slowly": (python("for _ in rounds(0.3): os.read(0, 100)"), None),
    "reads a device slowly": (
        python("file = open('/dev/urandom', 'rb', 0)\nfor _ in rounds(0.3): file.read(100)"),
        None,
    ),
    "reads one file after another": (
        python("for n, _ in enumerate(rounds(0.3)): open('/bin/bash', 'rb', 0).read(100 + n)"),
        None,
    ),
    "a shell deletes": (for_a_while("rm f$((n++))"), FILES),
    "a shell deletes elsewhere": (for_a_while("rm $PWD-away/f$((n++))"), FILES),
    "a shell makes folders": (for_a_while("mkdir -p a/b/$((n++))"), None),
    "deletes": each_file("os.unlink(name)"),
    "changes modes elsewhere": each_file("os.chmod(name, 0o600)", "{}-away/f*"),
    "reads files of one size": each_file("open(name).read()"),
    "reads files of one size elsewhere": each_file("open(name).read()", "{}-away/f*"),
    "Perl renames": (perl('rename "f$_", "g$_"'), FILES),
    "Perl's buffering": (perl('print "step $_\\n"'), None),
    "Perl's buffered dots": (perl('print "."'), None),
    "buffers a file, beside a thread": (
        python("""
            threading.Thread(target=time.sleep, args=[60], daemon=True).start()
            log = open("/dev/null", "w")
            for n, _ in enumerate(rounds(0.5)): print(f"finished part {n}", file=log)
        """),
        None,
    ),
    "follows a busy writer's file": (
        python("log = open('log')\nwhile not log.read(): time.sleep(0.3)"),
        "log = open('log', 'wb', 0); os.write(1, b'ready\\n'); spin(); log.write(b'done')",
    ),
    "polls a spool in which its result grows": (
        shell("until [ -e spool/result ]; do sleep 0.5; done"),
        """
        os.mkdir("spool"); part = open("spool/tmp.4711", "wb", 0); os.write(1, b"ready\\n")
        for _ in rounds(0.2): part.write(b"more")
        os.rename(part.name, "spool/result")
        """,
    ),
    "polls a busy writer's FIFO": (
        python("select.select([os.open('fifo', os.O_RDONLY)], [], [])"),
        f"{HOLD_FIFO}; spin(); open('fifo', 'wb', 0).write(b'!')",
    ),
    "updates a mapped file in place": (
        python("""
            import mmap
            file = open("grid", "w+b", 0); file.truncate(8); grid = mmap.mmap(file.fileno(), 0)
            for _ in rounds(0.4): grid[0] += 1
        """),
        None,
    ),
    "commits a row each second": (
        python("""
            import sqlite3
            base = sqlite3.connect("rows", isolation_level=None); base.execute("create table t(n)")
            for _ in rounds(1): base.execute("insert into t values (1)")
        """),
        None,
    ),
    "a FIFO's trickle": (
        ["awk", "{ sum += $2 }", "fifo"],
        """
        os.mkfifo("fifo"); os.write(1, b"ready\\n"); fifo = open("fifo", "wb", 0)
        for n, _ in enumerate(rounds(0.5)): fifo.write(b"sample %d\\n" % n)
        """,
    ),
    "collects in memory": (python("samples = [time.time() for _ in rounds(0.3)]"), None),
    "asks a busy daemon now and then": (python(ASK), ANSWER.format("spin")),
    "a short connection each second, among strangers": (
        python("for _ in rounds(1): connect(INET).close()"),
        CONNECT_OFTEN,
    ),
}
HUNG = {
    "asks an idle daemon now and then": (python(ASK), ANSWER.format("input")),
    "poll among strangers' connections": (
        python("for _ in range(200): os.path.exists('ready'); time.sleep(0.3)"),
        CONNECT_OFTEN,
    ),
    "poll beside a neighbour's log": (
        shell("until [ -e ready -o $SECONDS = 60 ]; do sleep 0.5; done"),
        """
        log = open("neighbour.o17", "wb", 0); os.write(1, b"ready\\n")
        while log.write(b"more"): time.sleep(0.1)
        """,
    ),
    "follows an idle writer's file": (
        python("log = open('log')\nfor _ in range(200): log.read(); time.sleep(0.3)"),
        "log = open('log', 'wb', 0); os.write(1, b'ready\\n'); input()",
    ),
    "rereads a status": (
        python("""
            import json, pathlib
            pathlib.Path("status").write_text('{"state": "pending"}')
            for _ in range(240): json.loads(pathlib.Path("status").read_text()); time.sleep(0.25)
        """),
        None,
    ),
    "timed waits": (
        python("event = threading.Event()\nfor _ in range(200): event.wait(0.3)"),
        None,
    ),
    "asyncio's timers": (
        python("""
            import asyncio
            async def main():
                for _ in range(120): await asyncio.sleep(0.5)
            asyncio.run(main())
        """),
        None,
    ),
    "Perl poll": (["perl", "-e", "-e 'ready' or select $a, $a, $a, 0.3 for 1..200"], None),
    "idle daemon, Unix": (python("connect(UNIX).recv(1)"), "p = listen(UNIX).accept(); input()"),
    "idle daemon, TCP": (python("connect(INET).recv(1)"), "p = listen(INET).accept(); input()"),
    "a lock's idle holder": (shell("flock lock true"), f"{HOLD_LOCK}; input()"),
    "a FIFO's idle writer": (shell("cat fifo"), f"{HOLD_FIFO}; input()"),
    "deadlock beside a busy daemon": (
        python("client = connect(UNIX); threading.Event().wait(60)"),
        "peer = listen(UNIX).accept()\nfor _ in range(12): spin()",
    ),
    "timeouts on a mute socket": (
        python("client = connect(UNIX)\nfor _ in range(600): select.select([client], [], [], 0.1)"),
        "peer = listen(UNIX).accept(); input()",
    ),
    "empty sends, TCP": (
        python("client = connect(INET)\nfor _ in range(300): client.send(b''); time.sleep(0.2)"),
        "peer = listen(INET).accept(); input()",
    ),
    "a port that never opens": (
        python("for _ in range(120): socket.socket().connect_ex(('127.0.0.1', 1)); time.sleep(.5)"),
        None,
    ),
    "shell poll": (shell("until [ -e ready -o $SECONDS = 60 ]; do sleep 0.5; done"), None),
    "quick shell poll": (
        shell("for n in $(seq 600); do [ -e ready ] || sleep 0.1; done", "sh"),
        None,
    ),
    "grep poll": (shell("for n in {1..60}; do grep -q ready /etc/passwd; sleep 1; done"), None),
    "Python poll": (
        python("for _ in range(200): open('/etc/passwd').read(); time.sleep(0.3)"),
        None,
    ),
}
# Each case has a network of its own, since brief connections are counted for a whole network.
APART = """
import subprocess, sys
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
daemon = sys.argv[1] and subprocess.Popen(
    [sys.executable, "-c", sys.argv[1]], stdin=-1, stdout=-1, stderr=subprocess.DEVNULL
)
if daemon: daemon.stdout.readline()
status = subprocess.run(sys.argv[2:], input=bytes(9999)).returncode
if daemon: daemon.kill()
sys.exit(status)
"""


def run_apart(folder, job, daemon, prefix=()):
    folder.mkdir()
    daemon = PRELUDE + "os.umask(0)\n" + textwrap.dedent(daemon) if daemon else ""
    run = [*prefix, *NOSTRAY_RUN, f"--idle={IDLE}", "--grace=0", *job]
    return subprocess.run(
        ["unshare", "--net", sys.executable, "-c", APART, daemon, *run],
        cwd=folder,
        env=BUFFERED,
        capture_output=True,
        text=True,
        timeout=90,
    )


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """The cases mostly wait, so they run side by side."""
    require(IS_ROOT, "needs root, to make network namespaces")
    folder = tmp_path_factory.mktemp("quiet")
    with ThreadPoolExecutor(16) as pool:
        yield {
            name: pool.submit(run_apart, folder / str(number), *case)
            for number, (name, case) in enumerate((HEALTHY | HUNG).items())
        }


@pytest.mark.parametrize("name", HEALTHY)
def test_a_quiet_job_that_works_is_left_alone(outcomes, name):
    done = outcomes[name].result()
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


@pytest.mark.parametrize("name", HUNG)
def test_its_twin_that_gets_nowhere_is_idle(outcomes, name):
    done = outcomes[name].result()
    assert done.returncode == 124
    assert "hung: no output, and next to no CPU or I/O" in done.stderr


def test_an_ordinary_user_sees_the_same_though_the_daemons_are_roots(public_tmp, two_users):
    user = two_users[0]
    prefix = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    names = ["busy daemon, Unix", "a lock's busy holder", "a FIFO's busy writer"]
    names += ["asks a busy daemon now and then", "Perl's buffered dots", "reads files of one size"]
    names += ["shell poll", "timed waits"]

    def status(name):
        folder = public_tmp / str(names.index(name))
        return run_apart(folder, *(HEALTHY | HUNG)[name], prefix=prefix).returncode

    with ThreadPoolExecutor(len(names)) as pool:
        statuses = dict(zip(names, pool.map(status, names), strict=True))
    assert statuses == {name: 0 if name in HEALTHY else 124 for name in names}


def test_the_work_of_whoever_feeds_its_input_is_progress():
    with subprocess.Popen(python("spin()"), stdout=-1) as producer:
        command = [*NOSTRAY_RUN, f"--idle={IDLE}", "cat"]
        assert subprocess.run(command, stdin=producer.stdout, timeout=60).returncode == 0


def test_waiting_for_a_job_is_work(cluster):
    held = cluster.run(
        "qsub", "-terse", "-b", "y", "-o", "/dev/null", "-j", "y", "sleep", "5"
    ).stdout
    job = ["-b", "y", "-o", "/dev/null", "-j", "y", "sleep", "4"]
    commands = [
        ["nostray", "wait", held.strip()],
        ["qsub", "-sync", "y", *job],
        ["qrsh", "sleep 4"],
    ]
    with ThreadPoolExecutor() as pool:
        ends = pool.map(lambda words: cluster.run("nostray", "run", "--idle=1.5", *words), commands)
    assert [(done.returncode, done.stderr) for done in ends] == [(0, "")] * 3


def test_a_cluster_judges_by_what_the_owner_can_see(cluster, two_users):
    (closed := cluster.work / "closed").mkdir(0o700)
    scripts = [
        f"cd; for n in $(seq {2 * WORK}); do mkdir $n; sleep 0.5; done",
        f"exec bash -c 'until [ $SECONDS = 80 ]; do sleep 0.5; done' - {closed}",
    ]
    works, polls = [cluster.submit(it, "-l", f"idle={IDLE}", user=two_users[0]) for it in scripts]
    wait_until(lambda: (closed / "busy").touch() or not cluster.rows(polls), "its end", 60)
    assert [cluster.result(job).reason for job in (works, polls)] == ["exit", "hung"]


@pytest.mark.parametrize("rule", ["--idle=1.5", "--silence=1.5", "--timeout=3"])
def test_time_frozen_does_not_count(rule):
    root = open_container(root_of("cgroup2"))
    outer = root.child(f"frozen-{random_name()}")
    outer.create()
    enter = f'echo $$ >{outer.folder}/cgroup.procs && exec "$@"'
    command = ["sh", "-c", enter, "sh", *NOSTRAY_RUN, rule, "sh", "-c", "echo up; head -1"]
    try:
        with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
            assert process.stdout.readline() == "up\n"
            wait_until(outer.freeze, "the freeze")
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(3.2)
            outer.thaw()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.4)
            assert (process.communicate("on\n", 30)[0], process.returncode) == ("on\n", 0)
    finally:
        outer.kill()
        wait_until(outer.remove, "the cgroup's removal")


def test_a_locked_pipe_does_not_hold_up_the_time_limit():
    job = python("""
        reader, writer = os.pipe()
        server = socket.create_server(("127.0.0.1", 0))
        mute = socket.create_connection(server.getsockname())
        if not os.fork():
            import ctypes, signal
            signal.alarm(40)
            ctypes.CDLL(None).splice(mute.fileno(), None, writer, None, 1, 0)
        os.dup2(reader, 0)
        for _ in range(400): open("/etc/passwd").read(); time.sleep(0.1)
    """)
    command = [*NOSTRAY_RUN, "--idle=5", "--timeout=3", "--grace=0", *job]
    assert subprocess.run(command, capture_output=True, timeout=30).returncode == 124


def test_new_output_starts_the_linger_again():
    suites = "echo 3 passed; for n in {1..12}; do sleep 0.2; printf .; done; echo 9 passed"
    command = [*NOSTRAY_RUN, "--done-when=[0-9]+ passed", "--linger=1.5", *shell(suites)]
    assert subprocess.run(command, capture_output=True, timeout=60).returncode == 0


def test_pythons_output_is_not_lost_to_a_time_limit():
    job = python("print('step'); open('/dev/stdin').read()")
    command = [*NOSTRAY_RUN, "--timeout=60", *job]
    with subprocess.Popen(command, stdin=-1, stdout=-1, env=BUFFERED) as process:
        assert process.stdout.readline() == b"step\n"
