import os
import pty
import signal
import subprocess

import pytest

from tests.cli.admin.support import ask, processes, refusal, start_escaper, start_parallel
from tests.support import wait_until


def on_terminal(cluster, columns, *words):
    ours, theirs = pty.openpty()
    env = {"COLUMNS": str(columns), "TERM": "xterm"}
    child = cluster.start("nostray", *words, stdout=theirs, env=env)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        shown = b""
        try:
            while True:
                shown += screen.read(4096)
        except OSError:
            assert child.wait() == 0
    return shown.decode()


def test_it_shows_every_process_of_a_parallel_job_under_its_host_and_task(cluster):
    job, witness = start_parallel(cluster)
    views = ask(cluster, "ps", job)["hosts"]
    assert [view["host"] for view in views] == cluster.hosts
    for view in views:
        (run,) = view["runs"]
        (slave,) = [task for task in run["tasks"] if task["name"].startswith("slave-")]
        first, escaped = sorted(slave["processes"], key=lambda it: -it["age"])[-2:]
        assert {first["pid"], escaped["pid"]} & set(witness.escaped_pids())
        assert "setsid.py" in escaped["command"]
        assert run["memory"] > escaped["memory"] > 1 << 20
    assert [view["host"] for view in ask(cluster, "ps", "--host", "node2")["hosts"]] == ["node2"]
    assert not processes(ask(cluster, "ps", "--user", "somebody-else")["hosts"])
    text = cluster.run("nostray", "ps").stdout
    assert all(f" {pid} " in text for pid in witness.escaped_pids())
    cluster.run("nostray", "kill", job)


def test_only_a_terminal_gets_colour_and_cut_lines_and_never_a_jobs_escapes(cluster):
    job = cluster.submit("echo up; exec -a $'\\e[2Jevil\\n'$(printf %0200d 0) sleep 100")
    wait_until(lambda: "evil" in cluster.run("nostray", "ps").stdout, "the job to exec")
    piped = cluster.run("nostray", "ps", job).stdout
    assert "\x1b" not in piped
    assert f"\\x1b[2Jevil\\n{'0' * 200} 100" in piped
    shown = on_terminal(cluster, 80, "ps", job)
    assert "\x1b[1m" in shown
    assert "\x1b[2J" not in shown
    assert [len(line) for line in shown.splitlines() if "evil" in line] == [80]
    cluster.run("nostray", "kill", job)


def test_a_user_sees_anothers_programs_but_not_their_arguments(cluster, two_users):
    owner, other = two_users
    job, _ = start_escaper(cluster, user=owner)
    for where in ([], ["--local"]):
        own = processes(ask(cluster, "ps", job, *where, user=owner)["hosts"])
        foreign = processes(ask(cluster, "ps", job, *where, user=other)["hosts"])
        assert {it["pid"] for it in own} == {it["pid"] for it in foreign}
        assert any("witness-" in it["command"] for it in own)
        assert not any("/" in it["command"] for it in foreign)
    cluster.run("nostray", "kill", job)


def test_a_stopped_host_is_named_and_hides_no_other(cluster):
    job, witness = start_escaper(cluster)
    cluster.signal("node3", signal.SIGSTOP)
    try:
        answer = ask(cluster, "ps", "--timeout", "3s", status=3)
    finally:
        cluster.signal("node3", signal.SIGCONT)
    assert list(answer["unreachable"]) == ["node3"]
    assert set(witness.escaped_pids()) <= {it["pid"] for it in processes(answer["hosts"])}
    cluster.run("nostray", "kill", job)


def test_many_at_once_are_all_answered_and_leave_no_child(cluster):
    job, _ = start_escaper(cluster)
    command = ["nostray", "ps", "--local", "--timeout", "60"]
    lookers = [cluster.start(*command, stdout=subprocess.DEVNULL) for _ in range(5)]
    assert [looker.wait() for looker in lookers] == [0] * 5
    execd = cluster.pid("node1")
    with open(f"/proc/{execd}/task/{execd}/children") as children:

        def only_the_launcher():
            children.seek(0)
            return len(children.read().split()) == 1

        wait_until(only_the_launcher, "the scanners to be reaped")
    cluster.run("nostray", "kill", job)


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["ps", "99999"], 1, "no such job is running"),
        (["ps", "--host", "nowhere"], 1, "no host is named 'nowhere'"),
        (["ps", "--local", "--host", "node2"], 1, "only this host, node1"),
        (["ps", "7x"], 2, "write ID or ID.TASK"),
        (["ps", "--timeout", "soon"], 2, "not a duration"),
    ],
)
def test_bad_arguments_get_a_cause(cluster, words, status, text):
    assert text in refusal(cluster, *words, status=status)
