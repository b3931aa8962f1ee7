import json
import socket
import subprocess
from contextlib import closing

import pytest

from nostray.cli.admin.jobs.trace import Tracer
from nostray.cli.admin.process_events import LOST, ProcessEvents
from nostray.common.errors import UserError
from nostray.common.protocol.user_master import Selector
from tests.cli.admin.support import refusal, start_escaper


@pytest.fixture
def events():
    try:
        source = ProcessEvents()
    except UserError as error:
        pytest.skip(str(error))
    with closing(source):
        yield source


@pytest.mark.usefixtures("events")
def test_it_follows_one_job_into_slave_tasks_that_start_later(cluster):
    gate = cluster.work / "gate"
    script = f"""
        echo up; for _ in {{1..600}}; do [ -e {gate} ] && break; sleep 0.1; done
        sh -c 'exit 7'
        qrsh -inherit node3 'sleep 1; exit 9'
    """
    job = cluster.submit(script, "-pe", "mpi", "3")
    other = cluster.submit("for _ in {1..600}; do sh -c 'exit 8'; sleep 0.1; done")
    cluster.wait_for_output(job, "up")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    trace = cluster.start("nostray", "trace", "--json", job, text=True, **pipes)
    assert "following job" in trace.stderr.readline()
    gate.touch()
    lines = [json.loads(line) for line in trace.communicate(timeout=60)[0].splitlines()]
    cluster.run("nostray", "kill", other)
    assert trace.returncode == 0
    exits = {(line["host"], line.get("exit_code")) for line in lines}
    assert ("node3", 9) in exits
    assert {7, 8} & {code for _, code in exits} == {7}
    (seven,) = [line["pid"] for line in lines if line.get("exit_code") == 7]
    assert [line["event"] for line in lines if line["pid"] == seven] == ["fork", "exec", "exit"]


def test_an_overflow_is_told(events):
    with socket.fromfd(events.fileno(), socket.AF_NETLINK, socket.SOCK_DGRAM) as same:
        same.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    subprocess.run(["sh", "-c", "for i in $(seq 30); do /bin/true; done"], check=True)
    tracer = Tracer(Selector(job="1"))
    assert LOST in [line["event"] for line in tracer.follow(events.read())]
    assert tracer.lost_events


@pytest.mark.usefixtures("events")
def test_it_refuses_a_job_that_is_absent_or_anothers(cluster, two_users):
    assert "not running on this machine" in refusal(cluster, "trace", "99999")
    job, _ = start_escaper(cluster)
    complaint = refusal(cluster, "trace", job, user=two_users[0])
    assert "is not yours" in complaint or "need root" in complaint
    cluster.run("nostray", "kill", job)


def test_it_says_when_the_kernel_gives_no_events(cluster):
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace, in which there is no process connector")
    answer = cluster.run("unshare", "--net", "nostray", "trace", "1", check=False)
    assert answer.returncode == 1
    assert "process events are unavailable" in answer.stderr
