"""qalter, qlogin and the cluster's defaults, with real daemons."""

import signal

from tests.cluster import Cluster
from tests.support import wait_until


def test_a_new_time_limit_reaches_the_shepherd_across_restarts(grid):
    job = grid.submit("echo up; sleep 100", "-l", "h_rt=1000,h=node2")
    grid.wait_for_output(job, "up")
    grid.kill("node2")
    grid.run("qalter", "-l", "h_rt=1", str(job))
    grid.restart("master")
    grid.revive("node2")
    result = grid.result(job)
    assert (result.reason, result.detail) == ("time-limit", "the time limit of 1s was reached")


def test_a_longer_limit_saves_a_job_that_has_had_its_warning(grid):
    script = "trap 'echo warned' USR1; while :; do sleep 0.1; done"
    job = grid.submit(script, "-l", "s_rt=2,h_rt=1000")
    grid.wait_for_output(job, "warned")
    grid.run("qalter", "-l", "s_rt=3", str(job))
    grid.wait_for_output(job, "warned", 2)
    assert grid.state(job) == "r"


def test_a_longer_limit_outlasts_the_first(grid):
    job = grid.submit("echo up; sleep 8", "-l", "h_rt=7")
    grid.wait_for_output(job, "up")
    grid.run("qalter", "-l", "h_rt=INFINITY", str(job))
    assert grid.result(job).exit_code == 0


def test_qlogin_runs_a_shell_with_our_commands_first(grid, two_users):
    typed = 'echo "$JOB_NAME ${PATH%%:*}"; exit 3\n'
    words = ("qlogin", "-now", "n", "-S", "/bin/bash")
    done = grid.run(*words, input=typed, check=False, user=two_users[0])
    assert done.stdout.splitlines()[-1] == f"QLOGIN {grid.settings('node1').commands}"
    assert (done.returncode, "successfully scheduled" in done.stderr) == (3, True)


def test_a_queue_is_suspended_and_resumed_with_its_jobs(grid, two_users):
    there, elsewhere = (grid.submit("sleep 100", "-l", f"h=node{n}") for n in (2, 1))
    wait_until(lambda: grid.state(there) == grid.state(elsewhere) == "r", "the jobs to start")
    assert grid.run("qmod", "-sq", "all.q", user=two_users[0], check=False).returncode == 1
    try:
        grid.run("qmod", "-sq", "all.q@node2")
        wait_until(lambda: grid.state(there) == "s", "the suspension")
        assert grid.state(elsewhere) == "r"
        assert grid.run("qselect", "-qs", "d").stdout == "all.q@node2\n"
    finally:
        grid.run("qmod", "-usq", "all.q@node2")
    wait_until(lambda: grid.state(there) == "r", "the job to go on")
    assert grid.run("qselect", "-qs", "d", check=False).stdout == ""


def test_a_queues_jobs_are_run_again(grid):
    script = 'echo "run $RESTARTED"; sleep 100'
    there, elsewhere = (grid.submit(script, "-r", "y", "-l", f"h=node{n}") for n in (2, 1))
    for job in (there, elsewhere):
        grid.wait_for_output(job, "run 0")
    grid.run("qmod", "-rq", "all.q@node2")
    grid.wait_for_output(there, "run 1")
    assert (grid.state(elsewhere), grid.records(elsewhere)) == ("r", [])


def test_clearing_a_queue_says_that_it_does_nothing(grid):
    assert "-cq has no effect" in grid.run("qmod", "-cq", "all.q").stderr


def test_a_mistyped_queue_is_an_error(grid):
    for option, queue in (("-rq", "al.q"), ("-cq", "all.q@node9")):
        done = grid.run("qmod", option, queue, check=False)
        assert (done.returncode, done.stdout) == (1, f'invalid queue or job "{queue}"\n')


def test_the_clusters_defaults_reach_every_host_and_follow_a_reload():
    with Cluster(hosts=2, settings=['master.default_request="-A site -N plain"']) as cluster:

        def shown(*options):
            return cluster.run("qsub", "-verify", *options, "-b", "y", "true", host="node2").stdout

        wait_until(lambda: "site" in shown(), "the defaults")
        assert "plain" not in shown("-N", "mine")
        config = cluster.dir / "master.toml"
        good = config.read_text()
        config.write_text(good.replace("-N plain", "-bogus"))
        cluster.signal("master", signal.SIGHUP)
        wait_until(lambda: "kept the old configuration" in cluster.log("master"), "the refusal")
        assert "-bogus" in cluster.log("master")
        assert "plain" in shown()
        config.write_text(good.replace("-A site -N plain", ""))
        cluster.signal("master", signal.SIGHUP)
        wait_until(lambda: "site" not in shown(), "the defaults to go")
