"""inspect, top and wait."""

import os
import pty
import select
import subprocess

from tests.cli.admin.support import ask, refusal, start_escaper, start_parallel
from tests.support import wait_until


def test_a_running_job_has_limits_usage_over_time_and_a_timeline(cluster):
    job = cluster.submit("timeout 60 sh -c 'while :; do :; done'", "-l", "h_rt=3600")

    def samples():
        views = ask(cluster, "inspect", job)["hosts"]
        history = views[0]["runs"][0]["history"] if views else []
        return len(history) > 1 and history

    first, *_, last = wait_until(samples, "two samples")
    text = cluster.run("nostray", "inspect", job).stdout
    cluster.run("nostray", "kill", job)
    assert last["cpu_time"] > first["cpu_time"]
    assert last["memory"] > 0
    assert all(part in text for part in ("run time 1h", "█", "dispatched", "while :; do"))


def test_a_pid_leads_to_its_job_on_any_host_of_this_machine(cluster):
    job, witness = start_parallel(cluster)
    remarks = [cluster.run("nostray", "inspect", "--pid", pid) for pid in witness.escaped_pids()]
    assert sorted(it.stdout.split("\n")[0].split(" of ")[1] for it in remarks) == [
        f"job {job} on {host}" for host in cluster.hosts
    ]
    assert "nostray strays" in refusal(cluster, "inspect", "--pid", os.getpid())
    cluster.run("nostray", "kill", job)


def test_a_waiting_job_says_why(cluster):
    job = cluster.submit("true", "-h", "-N", "patient")
    assert f"qrls {job}" in cluster.run("nostray", "inspect", "patient").stdout
    cluster.run("nostray", "kill", job)
    assert "deleted before it ran" in refusal(cluster, "inspect", job)


def test_an_ended_jobs_autopsy_leftovers_and_environment_are_its_owners(cluster, two_users):
    owner, other = two_users
    overdue = cluster.submit("sleep 77", "-l", "h_rt=1", user=owner)
    untidy = cluster.submit("sleep 78 & until grep -q 78 /proc/$!/cmdline; do :; done", user=owner)
    running, _ = start_escaper(cluster, "setsid", "-v", "TOKEN=hush", user=owner)
    cluster.wait_until_gone(overdue)
    cluster.wait_until_gone(untidy)
    for job, secret, form in (
        (overdue, "sleep 77", []),
        (untidy, "sleep 78", []),
        (running, "hush", ["--json"]),
    ):
        assert secret in cluster.run("nostray", "inspect", job, *form, user=owner).stdout
        assert secret not in cluster.run("nostray", "inspect", job, "--json", user=other).stdout
    assert "time-limit" in cluster.run("nostray", "inspect", overdue, user=other).stdout
    cluster.run("nostray", "kill", running)


def test_wait_and_inspect_count_an_arrays_endings(cluster):
    job = cluster.submit("exit $((SGE_TASK_ID == 3))", "-t", "1-5")
    (tally,) = ask(cluster, "wait", job, status=1)["jobs"]
    assert tally["endings"] == {"exit 0": 4, "exit 1": 1}
    assert not cluster.rows(job)
    assert ask(cluster, "inspect", job)["endings"] == tally["endings"]
    assert f"{job}.3 ended: exit 1" in cluster.run("nostray", "inspect", job).stdout
    assert ask(cluster, "inspect", f"{job}.2")["endings"] == {"exit 0": 1}


def test_wait_times_out_and_outlasts_the_daemons(cluster):
    job = cluster.submit("true", "-h")
    assert not ask(cluster, "wait", job, "--timeout", "0.1", status=3)["finished"]
    waiter = cluster.start("nostray", "wait", job, stdout=subprocess.PIPE, text=True)
    wait_until(
        lambda: ask(cluster, "status")["master"]["sizes"]["waiting_requests"], "the wait to begin"
    )
    cluster.restart("master")
    cluster.restart("node1")
    cluster.run("qrls", job)
    assert waiter.communicate(timeout=60)[0] == f"job {job}: exit 0\n"
    assert waiter.returncode == 0
    assert "knows no job" in refusal(cluster, "wait", "99999")


def test_wait_may_begin_while_the_master_is_down(cluster):
    job = cluster.submit("true")
    cluster.kill("master")
    try:
        waiter = cluster.start("nostray", "wait", job)
        # Longer than execd takes to report the outage.
        assert not ask(cluster, "wait", job, "--timeout", "6", status=3)["finished"]
    finally:
        cluster.revive("master")
    assert waiter.wait(60) == 0
    nowhere = {"NOSTRAY_SOCKET": str(cluster.root / "absent.sock")}
    assert "no execd answers" in refusal(cluster, "wait", job, env=nowhere)


def test_top_marks_the_idle_job_and_puts_the_busy_one_first(cluster):
    idle = cluster.submit("sleep 100")
    busy = cluster.submit("timeout 60 sh -c 'while :; do :; done'")

    def states():
        jobs = ask(cluster, "top", "--idle", "1s", "--interval", "5")["jobs"]
        return [(int(job["job"]), job["state"]) for job in jobs]

    wait_until(lambda: states() == [(busy, "running"), (idle, "idle")], "the idle mark")
    cluster.run("nostray", "kill", idle, busy)


def test_top_is_live_on_a_terminal_until_q(cluster):
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    top = cluster.start("nostray", "top", "--interval", "0.2", stdin=theirs, stdout=theirs, env=env)
    shown = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65536))
        return text in shown

    wait_until(lambda: shows(b"0 running"), "the first view")
    job = cluster.submit("sleep 100", "-N", "newcomer")
    wait_until(lambda: shows(b"newcomer"), "a later view")
    os.write(ours, b"q")
    wait_until(lambda: shows(b"\x1b[?1049l"), "the screen to be given back")
    assert top.wait(30) == 0
    os.close(ours)
    os.close(theirs)
    cluster.run("nostray", "kill", job)
