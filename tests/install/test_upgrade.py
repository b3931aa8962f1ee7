"""The manual's upgrade, from the last release to this checkout, under jobs of every kind.

pip replaces the files beneath the running daemons, $SGE_ROOT is rewritten as setup does, and the
daemons are restarted one at a time.
"""

import json
import re
import signal
import subprocess
import sys

import psutil
import pytest

from nostray.common import VERSION
from tests.cluster import Cluster
from tests.install import builds
from tests.libdrmaa.support import library_in
from tests.support import wait_until
from tests.system.jobs import HOSTS, kill_by_pidfd

SETTINGS = 'execd.report_interval="1s"', 'execd.sick_retry="1s"'
WRITE_SGE_ROOT = (
    "import pathlib, sys; from nostray.cli.sge_root import write_sge_root; "
    "write_sge_root(pathlib.Path(sys.argv[1]))"
)
# Between pip and its restart, the old execd cannot start a launcher, a scanner or a remover.
HELPER_HAS_MOVED = re.compile(r"Traceback.*\n.*\n.*No module named 'nostray\..*")
TWO_SESSIONS = """
import drmaa
for first in (True, False):
    with drmaa.Session() as session:
        if first:
            input("in session\\n")
        job = session.createJobTemplate()
        job.remoteCommand, job.args = "/bin/sh", ["-c", "exit 5"]
        job.outputPath = job.errorPath = ":/dev/null"
        print(session.wait(session.runJob(job), 50).exitStatus)
"""
ACCOUNTED = (
    *("qname", "hostname", "owner", "jobname", "jobnumber", "taskid", "slots", "exit_status"),
    *("qsub_time", "start_time", "end_time"),
)


def until(gate):
    """Gives up by itself. The gate's folder goes with the cluster."""
    return f"for _ in $(seq 1500); do [ -e {gate} ] && break; sleep 0.2; done\n"


@pytest.fixture
def released(public_tmp):
    """The interpreter of an environment that holds the last release."""
    python = builds.make_venv(public_tmp / "nostray")
    builds.uv_pip(python, "install", "--compile-bytecode", builds.released_wheel())
    return python


class Installation:
    def __init__(self, cluster, python, user):
        self.cluster, self.python, self.user = cluster, python, user

    def install_checkout(self):
        builds.pip(self.python, "install", "--upgrade", builds.checkout_wheel())

    def rewrite_sge_root(self):
        builds.run(self.python, "-Ic", WRITE_SGE_ROOT, self.cluster.env["SGE_ROOT"], umask=0o022)

    def restart(self, daemon, meanwhile=lambda: None):
        self.cluster.signal(daemon, signal.SIGTERM)
        log = self.cluster.dir / f"{daemon}.log"
        log.write_text(HELPER_HAS_MOVED.sub("a helper has moved", log.read_text()))
        meanwhile()
        self.cluster.revive(daemon)

    def submit(self, script, *options):
        return self.cluster.submit(script, *options, user=self.user)

    def start(self, script, *options):
        job = self.submit(f"echo started\n{script}", *options)
        self.cluster.wait_for_output(job, "started")
        return job

    def open_gate(self, name):
        (self.cluster.work / name).touch()

    def is_whole(self):
        return all(self.cluster.host_state(host).state == "up" for host in self.cluster.hosts)

    def states(self):
        lines = self.cluster.run("qstat", "-u", "*").stdout.splitlines()[2:]
        return sorted((int(line.split()[0]), line.split()[4]) for line in lines)

    def accounting(self, job):
        """What qacct says of each of the job's runs."""
        self.cluster.wait_until_gone(job, 60)
        records = self.cluster.run("qacct", "-j", job).stdout.split("=" * 62)[1:]
        pairs = [[line.partition(" ") for line in record.splitlines()] for record in records]
        return [{key: rest.strip() for key, _, rest in each if key in ACCOUNTED} for each in pairs]

    def statuses(self, job):
        return [int(record["exit_status"].split()[0]) for record in self.accounting(job)]


def test_every_job_lives_through_an_upgrade_of_one_daemon_at_a_time(released, two_users):
    with Cluster(hosts=2, slots=16, settings=SETTINGS, installed=released.parent) as cluster:
        site = Installation(cluster, released, two_users[0])
        assert cluster.run("nostray", "--version").stdout == "nostray 0.1.0\n"
        finished = {
            site.submit("true"): [0],
            site.submit("exit 3"): [3],
            site.submit("kill -TERM $$"): [143],
            site.submit("exit 5", "-t", "1-2"): [5, 5],
        }
        assert {job: site.statuses(job) for job in finished} == finished
        history = {job: site.accounting(job) for job in finished}
        living, named = _leave_jobs(site)
        waiter = cluster.start(
            *("qsub", "-sync", "y", "-cwd", "-b", "y", f"{until('end')}exit 6".replace("\n", ";")),
            user=site.user,
            stdout=subprocess.PIPE,
        )
        waited = int(waiter.stdout.readline().split()[2])
        wait_until(lambda: (waited, "r") in site.states(), "the awaited job to run")
        states = site.states()

        def check(stage, *ended):
            nonlocal states
            for gate in ended:
                assert site.statuses(named[gate]) == [7], stage
                states = [each for each in states if each[0] != named[gate]]
            wait_until(site.is_whole, "every host to be up")
            script = f"for host in {HOSTS}; do qrsh -inherit $host echo hello || exit; done"
            fresh = site.submit(script, "-pe", "mpi", "2")
            assert (site.statuses(fresh), cluster.output(fresh)) == ([0], "hello\n" * 2), stage
            site.open_gate(stage)
            cluster.wait_for_output(named["parallel"], f"new task after {stage}", 2)
            assert site.states() == states, stage

        def end_job(gate):
            site.open_gate(gate)
            sockets, run = cluster.paths_by_host[gate].sockets, f"{named[gate]}."
            wait_until(lambda: not any(each.run.startswith(run) for each in sockets.find()), gate)

        site.install_checkout()
        site.open_gate("littered")
        check("pip", "littered")
        site.rewrite_sge_root()
        site.restart("master")
        check("master")
        for host in cluster.hosts:
            site.restart(host, meanwhile=lambda: end_job(host))  # noqa: B023
            check(f"execd-{host}", host)

        assert {job: site.accounting(job) for job in finished} == history
        usage = json.loads(cluster.run("nostray", "usage", "--by", "job", "--json").stdout)
        runs = {str(row["job"]): row["runs"] for row in usage}
        assert all(runs.get(str(job), 0) == len(history[job]) for job in finished)
        assert "sleep" in cluster.run("nostray", "ps", named["doomed"]).stdout
        _end_jobs(site, living, named)
        assert (waiter.wait(60), site.statuses(waited)) == (6, [6])
        waiter.stdout.close()
        assert cluster.output(named["parallel"]).count("old task ends") == 2
        assert site.states() == []
        for job in (*living, *named.values()):
            wait_until(lambda: not cluster.leftovers(job), f"job {job} to leave nothing")  # noqa: B023
        for row in map(cluster.host_state, cluster.hosts):
            assert (row.state, row.facts.release) == ("up", VERSION)


def _leave_jobs(site):
    """Returns the statuses that the lasting jobs must end with, and some jobs by name."""
    cluster = site.cluster
    running = site.start(f"{until('end')}exit 4", "-l", "h=node1")
    overrun = f"{until('end')}exec {site.python} -ISc 'b\"x\" * (300 << 20)'"
    limited = site.start(overrun, "-l", "h=node2,h_vmem=64M")
    suspended = site.start(until("end"))
    cluster.run("qmod", "-sj", suspended, user=site.user)
    held = site.submit('[ "$KEPT" = "a b" ] && exit 8', "-h", "-v", "KEPT=a b")
    follower = site.submit("exit 9", "-hold_jid", running)
    array = site.start(f"{until('end')}exit $SGE_TASK_ID", "-t", "1-3", "-tc", "1")
    (cluster.work / "slave.sh").write_text(f"{until('end')}echo old task ends; exit 10")
    parallel = site.start(
        f"for host in {HOSTS}; do\n"
        f'qrsh -inherit -nostdin $host "echo old task; cd $PWD; . ./slave.sh" &\n'
        "slaves+=($!); done\n"
        "for stage in pip master execd-node1 execd-node2; do\n"
        f"{until('$stage')}"
        f"for host in {HOSTS}; do qrsh -inherit $host echo new task after $stage || exit; done\n"
        "done\n"
        "wait ${slaves[0]}; first=$?; wait ${slaves[1]}; exit $((first + $?))",
        *("-pe", "mpi", "4"),
    )
    cluster.wait_for_output(parallel, "old task", 2)
    doomed = site.start(
        "(trap '' TERM; setsid sh -c 'echo $$ >daemon; exec sleep 300' &); sleep 300"
    )
    named = {host: site.start(f"{until(host)}exit 7", "-l", f"h={host}") for host in cluster.hosts}
    named["littered"] = site.start(f"touch $TMPDIR/file\n{until('littered')}exit 7")
    named |= {"parallel": parallel, "held": held, "suspended": suspended, "doomed": doomed}
    wait_until(lambda: (suspended, "s") in site.states(), "the suspension")
    statuses = {running: [4], limited: [137], suspended: [0], held: [8], follower: [9]}
    return statuses | {array: [1, 2, 3], parallel: [20]}, named


def _end_jobs(site, living, named):
    cluster, doomed = site.cluster, named["doomed"]
    daemon = psutil.Process(int((cluster.work / "daemon").read_text()))
    cluster.run("qdel", doomed, user=site.user)
    assert cluster.result(doomed, 60).reason == "deleted"
    assert not daemon.is_running() or daemon.status() == psutil.STATUS_ZOMBIE
    cluster.run("qrls", named["held"], user=site.user)
    cluster.run("qmod", "-usj", named["suspended"], user=site.user)
    site.open_gate("end")
    assert {job: site.statuses(job) for job in living} == living


def test_a_job_waits_for_an_old_execd_that_can_no_longer_start_a_launcher(released, two_users):
    with Cluster(hosts=1, settings=SETTINGS, installed=released.parent) as cluster:
        site = Installation(cluster, released, two_users[0])
        running = site.start(f"{until('end')}exit 4")
        site.install_checkout()
        (launcher,) = psutil.Process(cluster.pid("node1")).children()
        kill_by_pidfd(launcher.pid)
        waiting = site.submit("echo once; exit 5")
        wait_until(lambda: cluster.host_state("node1").state == "sick", "the host to give up")
        site.rewrite_sge_root()
        site.restart("master")
        site.restart("node1")
        site.open_gate("end")
        assert (site.statuses(running), site.statuses(waiting)[-1]) == ([4], 5)
        assert cluster.output(waiting) == "once\n"


def test_jobs_end_and_are_killed_while_an_old_execd_has_no_scanner_or_remover(released, two_users):
    with Cluster(hosts=1, slots=8, settings=SETTINGS, installed=released.parent) as cluster:
        site = Installation(cluster, released, two_users[0])
        bystander = site.start(f"{until('end')}exit 4")
        littered = site.start(f"touch $TMPDIR/file\n{until('littered')}exit 7")
        deleted, killed, killed_here = (site.start(until("end")) for _ in range(3))
        saving = site.start(f"trap 'echo warned' TERM; echo trapped\n{until('saved')}exit 3")
        cluster.wait_for_output(saving, "trapped")
        site.install_checkout()

        for words in (["ps"], ["inspect", bystander], ["kill", bystander, "--task", "slave-1"]):
            done = cluster.run("nostray", *words, check=False)
            assert (done.returncode, "see execd's log" in done.stdout + done.stderr) == (3, True)
        assert "sleep" in cluster.run("nostray", "ps", "--local", bystander).stdout

        cluster.run("qdel", deleted)
        cluster.run("nostray", "kill", killed)
        cluster.run("nostray", "kill", "--local", killed_here)
        kill = cluster.start("nostray", "kill", "--local", "--grace", "60", saving)
        cluster.wait_for_output(saving, "warned")
        site.open_gate("littered")
        assert site.statuses(littered) == [7]
        assert [site.statuses(job) for job in (deleted, killed, killed_here)] == [[137]] * 3
        site.open_gate("saved")
        assert (kill.wait(60), site.statuses(saving)) == (0, [3])
        assert cluster.leftovers(littered)

        site.rewrite_sge_root()
        site.restart("master")
        site.restart("node1")
        wait_until(lambda: not cluster.leftovers(littered), "the scratch folder to be removed")
        assert (site.statuses(littered), site.states()) == ([7], [(bystander, "r")])
        site.open_gate("end")
        assert site.statuses(bystander) == [4]


def test_a_program_with_the_old_libdrmaa_keeps_its_session_and_can_open_another(released):
    with Cluster(hosts=1, settings=SETTINGS, installed=released.parent) as cluster:
        site = Installation(cluster, released, None)
        library = {"DRMAA_LIBRARY_PATH": str(library_in(cluster.env["SGE_ROOT"]))}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with cluster.start(sys.executable, "-c", TWO_SESSIONS, env=library, **pipes) as program:
            assert program.stdout.readline() == "in session\n"
            site.install_checkout()
            site.rewrite_sge_root()
            site.restart("master")
            site.restart("node1")
            assert program.communicate("\n", 60)[0] == "5\n5\n"


def test_an_old_shepherd_gives_a_notify_job_its_delay_under_a_new_execd(released, two_users):
    with Cluster(hosts=1, slots=2, settings=SETTINGS, installed=released.parent) as cluster:
        site = Installation(cluster, released, two_users[0])
        script = f"trap 'echo warned' USR2; echo trapped\n{until('end')}echo saved"
        saving, cut = jobs = [site.start(script, "-notify") for _ in range(2)]
        for job in jobs:
            cluster.wait_for_output(job, "trapped")
        cluster.run("qdel", saving)
        cluster.wait_for_output(saving, "warned")
        site.install_checkout()
        site.rewrite_sge_root()
        site.restart("master")
        site.restart("node1")
        cluster.run("qdel", cut)
        cluster.wait_for_output(cut, "warned")
        site.restart("node1")
        cluster.run("nostray", "kill", cut, "--grace", "0")
        site.open_gate("end")
        assert [cluster.result(job).signal for job in jobs] == [None, signal.SIGKILL]
        assert [cluster.output(job).count("warned") for job in jobs] == [1, 1]
        assert "saved" in cluster.output(saving)
