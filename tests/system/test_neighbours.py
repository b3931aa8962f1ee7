"""A job takes no more CPU or memory than its share, and has its own shared memory."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from nostray.common.containment.sharing import unreclaimable_memory
from nostray.common.linux import namespaces
from tests.cluster import Cluster
from tests.support import COMMANDS, IS_ROOT, require, wait_until
from tests.system.jobs import until_exists

# Perl starts in a megabyte or two, and `x=` takes no second copy.
HOLD = 'perl -e \'$|=1; $m="m"; $m x= {}<<20; print "holds\\n"; sleep 100\''
GROW = "perl -e 'for (1..900) { push @m, \"m\" x (1<<20); select $a,$a,$a,0.002 }'"
SWARM = f"for n in $(seq 60); do {HOLD.format(8)} >/dev/null & sleep 0.05; done; wait"
FILL_SHM = "for n in $(seq 150); do head -c 4M /dev/zero >/dev/shm/$n; sleep 0.01; done; sleep 100"


@pytest.fixture(scope="module")
def site():
    require(IS_ROOT, "needs root")
    with Cluster(hosts=2, slots=6, settings=['execd.memory="400M"']) as cluster:
        enforced = cluster.paths_by_host["node1"].container.enforces()
        require({"cpus", "memory"} <= set(enforced), "needs the cpu and memory controllers")
        yield cluster


def on_node1(site, script, *options):
    return site.submit(script, "-l", "h=node1", *options)


def delete(site, *jobs):
    site.run("qdel", *jobs)
    assert {site.result(job).reason for job in jobs} == {"deleted"}


def test_a_busy_core_is_shared_by_slots_and_not_by_processes(site):
    core = min(os.sched_getaffinity(0))
    spin = f"setsid taskset -c {core} timeout 100 sh -c 'while :; do :; done' &"
    jobs = [
        on_node1(site, f"{spin * count} echo up; sleep 100", "-pe", "smp", slots)
        for count, slots in ((8, 1), (1, 1), (1, 3))
    ]
    for job in jobs:
        site.wait_for_output(job, "up")
    host = site.paths_by_host["node1"].container
    runs = sorted(host.children(), key=lambda run: int(run.split(".")[0]))

    def times():
        return [(usage := host.child(run).usage()).user_time + usage.system_time for run in runs]

    before = times()
    wait_until(lambda: sum(times()) - sum(before) > 2, "two seconds of CPU", timeout=150)
    greedy, modest, wide = (now - then for now, then in zip(times(), before, strict=True))
    delete(site, *jobs)
    assert modest / greedy == pytest.approx(1, rel=0.25)
    assert wide / greedy == pytest.approx(3, rel=0.25)


@pytest.mark.parametrize("hog", [GROW, SWARM, FILL_SHM], ids=["one", "swarm", "shm"])
def test_the_job_beyond_its_share_ends_and_not_the_larger_one_within_its_request(site, hog):
    large = on_node1(site, HOLD.format(220), "-l", "mem_free=240M")
    small = on_node1(site, HOLD.format(20))
    for job in (large, small):
        site.wait_for_output(job, "holds")
    result = site.result(on_node1(site, hog), timeout=120)
    delete(site, large, small)
    assert result.reason == "out-of-memory"
    assert "ran out of the 400.0M" in result.detail
    assert "the furthest beyond its share by slots of 66.7M" in result.detail


def container_of(site, job):
    host = site.paths_by_host["node1"].container
    (run,) = [name for name in host.children() if name.startswith(f"{job}.")]
    return host.child(run)


@contextmanager
def execd_away(site, how):
    if how == "dead":
        site.kill("node1")
    else:
        site.signal("node1", signal.SIGSTOP)
    try:
        yield
    finally:
        if how == "dead":
            site.revive("node1")
        else:
            site.signal("node1", signal.SIGCONT)


HOGS = {
    "one": GROW,
    "swarm": SWARM,
    "burst": f"for n in $(seq 60); do {HOLD.format(8)} >/dev/null & done; wait",
    "shm": FILL_SHM,
    "segments": "perl -e 'for (1..99) { shmwrite shmget(0, 4<<20, 0600), 1, 0, 4<<20; "
    "select $a,$a,$a,0.01 } sleep 100'",
    "pipes": "for n in $(seq 40); do perl -e 'for (1..200) { pipe my $r, my $w; "
    'syswrite $w, "m" x 65536; push @p, $r } sleep 100\' & sleep 0.05; done; wait',
}


@pytest.mark.parametrize(("hog", "how"), [("swarm", "dead"), *((name, "stopped") for name in HOGS)])
def test_without_execd_a_job_within_its_request_outlives_one_beyond_its_own(site, hog, how):
    """The first is one large process, and takes the rest of its request once the other is gone."""
    name = f"{hog}-{how}"
    script = f"{HOLD.format(210)} &\n{until_exists(f'more-{name}')}{HOLD.format(60)}"
    large = on_node1(site, script, "-l", "mem_free=290M")
    site.wait_for_output(large, "holds")
    script = f"echo up\n{until_exists(f'grow-{name}')}{HOGS[hog]}"
    greedy = on_node1(site, script, "-l", "mem_free=100M")
    site.wait_for_output(greedy, "up")
    run = container_of(site, greedy)
    with execd_away(site, how):
        (site.work / f"grow-{name}").touch()
        wait_until(lambda: not run.pids(), "the greedy job to die", timeout=60)
        wait_until(lambda: unreclaimable_memory(run) < 8 << 20, "its memory to be free")
        (site.work / f"more-{name}").touch()
        site.wait_for_output(large, "holds", 2)
    result = site.result(greedy)
    delete(site, large)
    assert (result.reason, "ran out of the 400.0M" in result.detail) == ("out-of-memory", True)


BURST = (
    "perl -e '$|=1; pipe R, W; for (1..40) {{ next if fork; close W; <R>; $m=1; $m x= 8<<20; "
    'sleep 100; exit }} print "up\\n"; select $a,$a,$a,0.02 until -e "{}"; close W; sleep 100\''
)


def test_a_burst_that_nothing_of_ours_sees_ends_only_its_own_job(site):
    large = on_node1(site, HOLD.format(220), "-l", "mem_free=240M")
    site.wait_for_output(large, "holds")
    greedy = on_node1(site, f"echo $PPID; {BURST.format('burst')}", "-l", "mem_free=160M")
    site.wait_for_output(greedy, "up")
    shepherd, cgroup = (
        int(site.output(greedy).split()[0]),
        container_of(site, greedy).memory_cgroup(),
    )
    wait_until(cgroup.limit, "its fence")
    with execd_away(site, "stopped"):
        os.kill(shepherd, signal.SIGSTOP)
        try:
            (site.work / "burst").touch()
            wait_until(cgroup.kills, "the kernel to act")
        finally:
            os.kill(shepherd, signal.SIGCONT)
    result = site.result(greedy)
    delete(site, large)
    assert (result.reason, "its request of 160.0M" in result.detail) == ("out-of-memory", True)


def test_a_job_that_both_execd_and_the_kernel_strike_is_told_why_once(site):
    large = on_node1(site, HOLD.format(220), "-l", "mem_free=240M")
    site.wait_for_output(large, "holds")
    greedy = on_node1(site, f"echo $PPID; {BURST.format('twice')}")
    site.wait_for_output(greedy, "up")
    shepherd, run = int(site.output(greedy).split()[0]), container_of(site, greedy)
    os.kill(shepherd, signal.SIGSTOP)
    try:
        with execd_away(site, "stopped"):
            (site.work / "twice").touch()
            wait_until(run.memory_cgroup().kills, "the kernel to act")
    finally:
        os.kill(shepherd, signal.SIGCONT)
    result = site.result(greedy)
    delete(site, large)
    assert result.detail.count("ran out of the 400.0M") == 1


def test_a_job_may_use_what_its_neighbour_asked_for_and_left_but_not_pass_its_limit(site):
    idle = on_node1(site, HOLD.format(10), "-l", "mem_free=300M")
    site.wait_for_output(idle, "holds")
    take = "perl -e '$m=1; $m x= 280<<20; sleep 1'"
    free = site.result(on_node1(site, take, "-l", "mem_free=20M"))
    limited = site.result(on_node1(site, take, "-l", "mem_free=20M,h_rss=90M"))
    delete(site, idle)
    assert (free.reason, free.exit_code) == ("exit", 0)
    assert (limited.reason, "limit 90.0M" in limited.detail) == ("out-of-memory", True)


def test_without_execd_only_the_job_furthest_beyond_its_share_ends(site):
    large = on_node1(site, HOLD.format(180), "-l", "mem_free=160M")
    site.wait_for_output(large, "holds")
    greedy = on_node1(site, f"echo up\n{until_exists('furthest')}{SWARM}")
    site.wait_for_output(greedy, "up")
    with execd_away(site, "stopped"):
        (site.work / "furthest").touch()
        wait_until(lambda: not container_of(site, greedy).pids(), "it to die", timeout=60)
    delete(site, large)
    assert "the furthest beyond its share by slots" in site.result(greedy).detail


def test_the_kernel_is_told_when_a_job_passes_its_request_and_when_it_is_within_again(site):
    script = f"echo $$\n{until_exists('pass')}{HOLD.format(120)} &\n"
    job = on_node1(site, f"{script}{until_exists('back')}kill $!; sleep 100", "-l", "mem_free=100M")
    site.wait_for_output(job, "\n")
    score = Path(f"/proc/{int(site.output(job))}/oom_score_adj")
    assert int(score.read_text()) <= 750
    (site.work / "pass").touch()
    wait_until(lambda: int(score.read_text()) == 1000, "its score to rise")
    (site.work / "back").touch()
    wait_until(lambda: int(score.read_text()) <= 750, "its score to fall")
    delete(site, job)


def test_a_job_alone_may_use_more_than_its_share_and_any_cache(site):
    script = "head -c 450M /dev/zero >$TMPDIR/big; perl -e '$m=\"m\"; $m x= 300<<20'"
    result = site.result(on_node1(site, script), timeout=120)
    assert (result.reason, result.exit_code) == ("exit", 0)


MAKE = "echo $JOB_ID >/dev/shm/mark; ipcmk -M 12345 >/dev/null"
SHOW = "cat /dev/shm/* 2>/dev/null; ipcs -m | grep -c 12345"


def test_shared_memory_is_one_jobs_on_each_host_and_outlasts_its_tasks_and_execd(site):
    script = (
        f"{MAKE}; qrsh -inherit $(awk 'NR == 2 {{ print $1 }}' $PE_HOSTFILE) '{MAKE}'\n"
        f"echo made\n{until_exists('look')}"
        f"for host in node1 node2; do qrsh -inherit $host '{SHOW}'; done"
    )
    job = site.submit(script, "-pe", "mpi", "12")
    site.wait_for_output(job, "made")
    assert subprocess.getoutput(SHOW.partition("; ")[2]) == "0"
    owned = list(Path("/dev/shm").rglob("mark"))
    assert owned == []  # logind's RemoveIPC would delete it there
    for host in site.hosts:
        site.restart(host)
    (site.work / "look").touch()
    site.result(job)
    assert site.output(job) == f"made\n{job}\n1\n{job}\n1\n"
    for paths in site.paths_by_host.values():
        assert os.listdir(paths.boundary.shm.root) == []


def test_a_killed_job_leaves_no_shared_memory_and_shows_none_to_its_neighbours(site):
    killed = on_node1(site, f"{MAKE}; readlink /proc/self/ns/ipc; sleep 100")
    site.wait_for_output(killed, "ipc")
    # Most of these take the quick start, from a shepherd that has been in another's namespaces.
    array = on_node1(site, f"{SHOW}; {MAKE}", "-t", "1-6", "-tc", "1")
    site.wait_until_gone(array)
    assert site.output(array) == "0\n" * 6
    delete(site, killed)
    assert os.listdir(site.paths_by_host["node1"].boundary.shm.root) == []


def test_a_starting_execd_removes_only_mounts_that_are_empty_and_abandoned(site):
    abandoned, with_job = (f"/run/nostray-test-{os.getpid()}-{n}.shm" for n in (1, 2))
    living = site.paths_by_host["node2"].boundary.shm.root
    try:
        for root in (abandoned, with_job):
            os.mkdir(root)
            namespaces.mount_tmpfs(root, "mode=700")
        os.mkdir(f"{with_job}/1.0.1")
        for root in (with_job, living, abandoned):
            os.utime(root, (0, 0))
        site.restart("node1")
        assert list(map(os.path.ismount, (abandoned, with_job, living))) == [False, True, True]
    finally:
        for root in filter(os.path.ismount, (abandoned, with_job)):
            namespaces.unmount(root)
            os.rmdir(root)


def test_doctor_says_what_the_boundary_lacks(site, two_users):
    assert "its own /dev/shm" in site.run("nostray", "doctor", check=False).stdout
    user = two_users[0]
    said = subprocess.run(
        [COMMANDS / "nostray", "up", "--", COMMANDS / "nostray", "doctor"],
        user=user.pw_uid,
        group=user.pw_gid,
        cwd="/",
        env={"PATH": os.defpath},
        capture_output=True,
        text=True,
    ).stdout
    for lack in ("/dev/shm and System V IPC: run execd as root", "not shared by slots", "a total"):
        assert lack in said


def test_a_task_starts_in_a_fenced_job_after_a_prolog():
    require(IS_ROOT, "needs root")
    with Cluster(settings=['execd.memory="400M"', 'execd.prolog="true"']) as site:
        require("memory" in site.paths_by_host["node1"].container.enforces(), "needs a controller")
        site.wait_for_output(on_node1(site, HOLD.format(200)), "holds")
        job = on_node1(site, "echo up; sleep 100", "-l", "mem_free=20M")
        site.wait_for_output(job, "up")
        cgroup = container_of(site, job).memory_cgroup()
        wait_until(lambda: 0 < (cgroup.limit() or 0) < 200 << 20, "its fence")
        assert site.run("nostray", "exec", job, "--", "echo", "in").stdout == "in\n"


@pytest.mark.parametrize("asked", ["mem_free=20M", "h_rt=200"])
def test_a_running_job_has_the_memory_that_a_restart_added(asked):
    require(IS_ROOT, "needs root")
    with Cluster(hosts=1, slots=6, settings=['execd.memory="200M"']) as site:
        host = site.paths_by_host["node1"].container
        require("memory" in host.enforces(), "needs a controller")
        site.wait_for_output(on_node1(site, HOLD.format(20)), "holds")
        script = f"echo up\n{until_exists('grow')}{HOLD.format(220)} &\n{until_exists('more')}"
        job = on_node1(site, script + SWARM, "-l", asked)
        site.wait_for_output(job, "up")
        file = site.dir / "node1.toml"
        file.write_text(file.read_text().replace('"200M"', '"400M"'))
        site.restart("node1")
        wait_until(lambda: host.memory_cgroup().limit() == 400 << 20, "the new total")
        cgroup = container_of(site, job).memory_cgroup()
        if "mem_free" in asked:
            wait_until(lambda: (cgroup.limit() or 0) > 300 << 20, "its fence to follow")
        (site.work / "grow").touch()
        site.wait_for_output(job, "holds")
        with execd_away(site, "stopped"):
            (site.work / "more").touch()
            wait_until(lambda: not container_of(site, job).pids(), "it to run out", timeout=60)
        assert "ran out of the 400.0M" in site.result(job).detail
