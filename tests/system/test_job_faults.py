"""Whatever a job asks for or does, its hosts stay in service."""

import pytest

from tests.cluster import Cluster
from tests.support import wait_until

LARGE_ENVIRONMENT = {f"LARGE{number}": "x" * 100_000 for number in range(3)}


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "hooks"])
def cluster(request, tmp_path_factory):
    verdicts = tmp_path_factory.mktemp("verdicts")
    hooks = [
        f"execd.{hook}='exit $(cat {verdicts}/$JOB_NAME.{hook} 2>/dev/null || echo 0)'"
        for hook in ("prolog", "epilog")
    ]
    with Cluster(hosts=2, settings=hooks if request.param else []) as running:
        running.verdicts = verdicts
        yield running


@pytest.fixture(autouse=True)
def no_host_goes_sick(cluster):
    before = {host: len(cluster.log(host)) for host in cluster.hosts}
    yield
    for host, start in before.items():
        assert "out of service" not in cluster.log(host)[start:]


def first_result(cluster, job):
    """Of a job that may have gone to Eqw, and is then deleted."""
    wait_until(lambda: cluster.state(job) in (None, "Eqw"), "the job to end or fail")
    cluster.run("qdel", job, check=False)
    return cluster.wait_until_gone(job)[0].result


@pytest.mark.parametrize(
    "options",
    [
        "-l silence=1h -j n -o /dev/null -e /dev/full",
        "-V -l s_vmem=4",
        "-V -l h_data=4",
        "-l h_vmem=1",
        "-l h_rss=4K",
        "-l h_stack=1",
    ],
)
def test_a_job_that_cannot_start_or_write_fails_alone(cluster, options):
    job = cluster.submit("echo text >&2", *options.split(), env=LARGE_ENVIRONMENT)
    assert first_result(cluster, job).shell_status != 0


@pytest.mark.parametrize("limit", ["max_procs=1", "cpus=0.000001", "cpus=1000000", "h_fsize=0"])
def test_an_extreme_limit_is_the_jobs_affair(cluster, limit):
    job = cluster.submit("exit 3", "-l", limit)
    wait_until(lambda: cluster.state(job) != "qw", "the job to start")
    cluster.run("qdel", job, check=False)
    assert len(cluster.wait_until_gone(job)) == 1


def test_a_command_too_long_for_a_hooks_environment(cluster):
    job = cluster.submit(None, "-N", "long", "-b", "y", "x" * 131_071)
    assert first_result(cluster, job).shell_status != 0


def test_a_job_cannot_write_to_the_spool_nor_another_user_read_its_script(cluster, two_users):
    script = """
        chmod u+w $0; echo more >>$0; rm -f $0; echo more >>$PE_HOSTFILE
        touch $SGE_JOB_SPOOL_DIR/new
        find $SGE_JOB_SPOOL_DIR/{,script,pe_hostfile} -prune '(' -writable -o -user $USER ')' >found
        test -x $0 && tail -c 10 $0 >read; echo path $0; exec sleep 100 # as it was"""
    job = cluster.submit(script, "-pe", "mpi", "2", user=two_users[0])
    cluster.wait_for_output(job, "path /")
    path = cluster.output(job).split()[-1]
    assert (cluster.work / "found").read_text() == ""
    assert (cluster.work / "read").read_text() == " as it was"
    assert "Permission denied" in cluster.run("cat", path, user=two_users[1], check=False).stderr
    cluster.run("nostray", "kill", job)


@pytest.mark.parametrize("cluster", [True], ids=["hooks"], indirect=True)
@pytest.mark.parametrize("hook", ["prolog", "epilog"])
class TestVerdicts:
    def test_100_puts_the_job_in_error(self, cluster, hook):
        (cluster.verdicts / f"barred{hook}.{hook}").write_text("100")
        job = cluster.submit("echo ran", "-N", f"barred{hook}", "-pe", "mpi", "2")
        wait_until(lambda: cluster.state(job) == "Eqw", "the error")
        assert f"the {hook}" in cluster.run("qstat", "-j", job).stdout
        assert cluster.output(job) == ("ran\n" if hook == "epilog" else "")
        assert first_result(cluster, job).shell_status != 0

    def test_99_queues_it_again(self, cluster, hook):
        verdict = cluster.verdicts / f"later{hook}.{hook}"
        verdict.write_text("99")
        job = cluster.submit("true", "-N", f"later{hook}")
        wait_until(lambda: cluster.log("master").count(f"dispatched job={job} ") >= 3, "3 tries")
        verdict.unlink()
        assert cluster.wait_until_gone(job)[-1].result.exit_code == 0


@pytest.mark.parametrize("cluster", [True], ids=["hooks"], indirect=True)
def test_qrsh_reports_a_prologs_100(cluster):
    (cluster.verdicts / "barred.prolog").write_text("100")
    done = cluster.run("qrsh", "-N", "barred", "true", check=False)
    assert done.returncode
    assert "the prolog" in done.stderr
