"""Each mistake gets a message that names the cause and the remedy, and costs no job."""

import signal
import subprocess
import sys
from contextlib import closing

import pytest

from nostray.cli.client import Client, RequestError, connect
from nostray.common.ids import random_name
from nostray.common.protocol.jobs import JobSpec
from nostray.common.protocol.user_master import ListJobs, Submit, Submitted
from tests.cluster import Cluster
from tests.support import COMMANDS, wait_until


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-b", "y", "-shell", "n", "{missing}/program"], "{missing}/program"),
        (["-S", "{missing}/program"], "{missing}/program"),
        (["-wd", "{missing}"], "can't chdir to {missing}"),
        (["-o", "{missing}/out"], "{missing}/out"),
    ],
)
def test_a_job_that_cannot_start_waits_until_the_path_is_mended(
    cluster, public_tmp, options, cause
):
    missing = public_tmp / "missing"
    job = cluster.submit("true", *(word.format(missing=missing) for word in options))
    wait_until(lambda: cluster.state(job) == "Eqw", "the error")
    details = cluster.run("qstat", "-j", job).stdout
    assert cause.format(missing=missing) in details
    assert "No such file or directory" in details
    assert "qmod -cj" in details

    missing.mkdir()
    (missing / "program").symlink_to("/bin/true")
    cluster.run("qmod", "-cj", job)
    assert cluster.wait_until_gone(job)[-1].result.exit_code == 0


def test_qrsh_names_a_missing_program_or_directory(cluster):
    program = cluster.run("qrsh", "-noshell", "/no/such", check=False)
    assert (program.returncode, "/no/such" in program.stderr) == (127, True)
    directory = cluster.run("qrsh", "-wd", "/no/such", "true", check=False)
    assert directory.returncode != 0
    assert "can't chdir to /no/such" in directory.stderr
    wait_until(lambda: not cluster.rows(), "both jobs to end")


def test_an_unknown_host_is_refused(cluster):
    done = cluster.run("qsub", "-l", "h=nowhere", "-b", "y", "true", check=False)
    assert done.returncode == 1
    assert "nowhere" in done.stderr
    assert "qhost" in done.stderr


def test_an_unreachable_master_is_named_and_the_job_is_not_half_submitted():
    with Cluster(hosts=1) as cluster:
        held = cluster.submit("true", "-h")
        cluster.kill("master")
        wait_until(lambda: "no master" in cluster.log("node1"), "execd to notice")
        done = cluster.run("qsub", "-b", "y", "true", check=False)
        assert done.returncode == 1
        assert f"qmaster at {cluster.settings('node1').master}" in done.stderr
        assert "start the master" in done.stderr
        assert "Nothing was changed" in done.stderr
        cluster.revive("master")
        assert [row.job for row in cluster.rows()] == [held]


def test_a_submission_that_meets_a_restart_of_execd_makes_one_job():
    with Cluster(hosts=1) as cluster:
        cluster.signal("master", signal.SIGSTOP)
        client = cluster.start("qsub", "-h", "-b", "y", "true")
        status = ["nostray", "status", "--local", "--json"]
        wait_until(
            lambda: '"requests_at_master": 1' in cluster.run(*status, check=False).stdout,
            "the request",
        )
        cluster.restart("node1")
        cluster.signal("master", signal.SIGCONT)
        assert client.wait(30) == 0
        assert len(cluster.rows()) == 1


def test_commands_outside_any_cluster_say_how_to_get_one(tmp_path):
    environment = {"NOSTRAY_SOCKET": str(tmp_path / "none.sock")}
    done = subprocess.run([COMMANDS / "qstat"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "none.sock" in done.stderr
    assert "nostray up" in done.stderr


@pytest.mark.parametrize(
    ("daemon", "role", "old", "new", "message"),
    [
        ("node1", "execd", "slots = 4", 'slots = "many"', "slots: expected a whole number"),
        ("master", "master", '"$round_robin"', '"$rr"', "allocation_rule"),
    ],
)
def test_a_bad_configuration_stops_a_start_and_never_a_running_daemon(
    daemon, role, old, new, message
):
    with Cluster(hosts=1) as cluster:
        config = cluster.dir / f"{daemon}.toml"
        good = config.read_text()
        config.write_text(good.replace(old, new))
        number = next(n for n, text in enumerate(good.splitlines(), 1) if old in text)
        done = cluster.run("nostray", role, "--config", config, check=False)
        assert done.returncode == 1
        assert f"{config}:{number}: " in done.stderr
        assert message in done.stderr
        cluster.signal(daemon, signal.SIGHUP)
        wait_until(lambda: message in cluster.log(daemon), "the reload to be refused")
        assert cluster.run("qrsh", "-pe", "mpi", "4", "echo $NSLOTS").stdout == "4\n"


def test_the_largest_environment_that_execve_takes_reaches_the_job(cluster):
    variables = {f"LARGE{n}": "x" * 100_000 for n in range(19)}
    job = cluster.submit("env | grep ^LARGE | wc -c", "-V", env=variables)
    assert cluster.result(job).exit_code == 0
    assert int(cluster.output(job)) > 1_900_000


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda: ListJobs(cursor="x" * (40 << 20)), "bytes at most"),
        (lambda: ListJobs(jobs=[1] * 8_000_000), "cannot read the request"),
        (lambda: ListJobs(more=[[]] * 1_000_000, users=["a"] * 1_000_000), "split it"),
    ],
)
def test_execd_itself_refuses_a_request_past_the_limits(cluster, request_, message):
    with closing(connect(str(cluster.dir / "node1.sock"), 3)) as channel:
        channel.send(request_())
        assert message in channel.receive()[0].text
    cluster.run("qstat")


def test_one_connection_leaves_one_disconnect_action_at_most(cluster):
    spec = JobSpec(name="1 bad name", words=[b"true"], interactive=True)
    with closing(Client(str(cluster.dir / "node1.sock"))) as client:
        for _ in range(5):
            with pytest.raises(RequestError):
                client.ask(Submit(token=random_name(), spec=spec, tethered=True), Submitted)
        assert len(list(cluster.dir.glob("node1/wills/*"))) == 1


def test_a_stepped_range_that_would_shred_an_array_is_refused(cluster):
    job = cluster.submit("true", "-h", "-t", "1-1000000")
    done = cluster.run("qdel", f"{job}.1-1000000:2", check=False)
    assert "leave out the step" in done.stdout + done.stderr
    cluster.run("qdel", f"{job}.1-40000:2")
    assert cluster.rows(job)[0].tasks[0].first == 2
    cluster.run("qdel", job)


def test_a_job_name_that_execds_locale_cannot_spell():
    with Cluster(hosts=1) as cluster:
        cluster.kill("node1")
        ascii_only = [sys.executable, "-IXutf8=0", COMMANDS / "nostray-main"]
        cluster.revive("node1", *ascii_only, env={"LC_ALL": "C"})
        job = cluster.submit("echo $JOB_NAME", "-N", "名前")
        assert cluster.result(job).exit_code == 0
        assert cluster.output(job) == "名前\n"
