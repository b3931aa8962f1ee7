"""An installed cluster under real systemd. Every test leaves it running, with no job."""

import json
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from nostray.common.protocol.tasks import Reason
from tests.escapes import Witness
from tests.support import paths_beneath, wait_until
from tests.vm.installed import (
    CGROUPS,
    EXECD,
    HOLDER,
    MASTER,
    NOSTRAY,
    TIMEOUT,
    Job,
    cgroups_of,
    journal,
    parent_of,
    run,
    shown,
    wait_for_host,
)

IS_HYBRID = os.environ["NOSTRAY_TEST_VM"] == "hybrid"
LIMIT = 48 << 20
OVERRUN = "exec dd if=/dev/zero of=/dev/null bs=96M count=1"
pytestmark = pytest.mark.usefixtures("running")
on_one_boot = pytest.mark.skipif(IS_HYBRID, reason="does not depend on the cgroup layout")


@contextmanager
def prepended(path, text):
    before = path.read_text()
    path.write_text(text + before)
    try:
        yield
    finally:
        path.write_text(before)


def placement(job):
    """Where the job and its shepherd are, and the limits that its run's cgroups hold."""
    paths = cgroups_of(job.pid)
    if IS_HYBRID:
        memory = CGROUPS / f"memory{paths['memory']}/memory.limit_in_bytes"
        cores = CGROUPS / f"cpuset{paths['cpuset']}/cpuset.cpus"
    else:
        folder = (CGROUPS / paths[""].lstrip("/")).parent
        memory, cores = folder / "memory.max", folder / "cpuset.cpus"
    return {
        "job": paths,
        "shepherd": cgroups_of(parent_of(job.pid)),
        "memory": int(memory.read_text()),
        "cores": cores.read_text().split(),
        "affinity": sorted(os.sched_getaffinity(job.pid)),
    }


def kill_main_process(unit):
    run("systemctl", "kill", "--kill-whom=main", "--signal=SIGKILL", unit)


def kill_execd():
    before = shown(EXECD, "MainPID")
    kill_main_process(EXECD)

    def is_back():
        return shown(EXECD, "MainPID") != before and shown(EXECD, "SubState") == "running"

    wait_until(is_back, "systemd to restart execd", TIMEOUT)


def upgrade():
    (wheel,) = Path("/payload").glob("nostray-*.whl")
    run(sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", wheel)
    unit = Path("/etc/systemd/system", EXECD)
    unit.write_text(unit.read_text().replace("release ", "release before ", 1))
    changes = json.loads(run(NOSTRAY, "setup", "node", "--json").stdout)["changes"]
    assert changes[-1] == f"run systemctl restart {EXECD}"


def test_jobs_keep_their_limits_and_statuses_through_every_upset():
    # The guest has two cores to bind jobs to.
    bindings = ["-binding linear:1", "-binding linear:1", ""]
    exits, overruns, ends_unseen = jobs = [Job(f"-l h_rss={LIMIT}", each) for each in bindings]
    before = [placement(job) for job in jobs]
    assert before[0]["memory"] == LIMIT
    assert before[0]["cores"] == [str(core) for core in before[0]["affinity"]]
    for paths in (before[0]["job"], before[0]["shepherd"]):
        assert HOLDER in paths[""]
        assert not [path for path in paths.values() if EXECD in path]

    upsets = [
        lambda: run("systemctl", "restart", EXECD),
        kill_execd,
        lambda: run("systemctl", "daemon-reload"),
        lambda: run("systemctl", "daemon-reexec"),
        lambda: run("systemctl", "set-property", "--runtime", HOLDER, "CPUWeight=200"),
        lambda: kill_main_process(HOLDER),
        lambda: run("systemctl", "restart", MASTER),
        upgrade,
    ]
    for number, upset in enumerate(upsets):
        upset()
        assert [placement(job) for job in jobs] == before, f"after upset {number}"

    run("systemctl", "stop", EXECD)
    ends_unseen.finish("exit 7")
    ends_unseen.wait_until_dead()
    run("systemctl", "start", EXECD)
    overruns.finish(OVERRUN)
    assert overruns.result().reason == Reason.OUT_OF_MEMORY
    exits.finish("exit 42")
    assert (exits.result().exit_code, ends_unseen.result().exit_code) == (42, 7)


def test_stopping_the_holder_leaves_nothing_and_tells_the_master(public_tmp):
    witness = Witness(public_tmp)
    escape = " ".join(witness.command("setsid", stay=False))
    polite = Job(f"-l h_rss={LIMIT}", script=f"{escape}\ntrap 'echo saved; exit' TERM")
    suspended = Job("-binding linear:1")
    suspended.as_owner(f"qmod -sj {suspended.id}")
    assert witness.has_survivors()

    run("systemctl", "stop", HOLDER)
    assert shown(EXECD, "ActiveState") == "inactive"
    assert not witness.has_survivors()
    assert not run("pgrep", "--list-full", "--uid=alice", check=False).stdout
    assert run("pgrep", "--full", "^nostray-").stdout.split() == [shown(MASTER, "MainPID")]
    assert [it for it in paths_beneath(CGROUPS, "nostray-*") if Path(it).name != MASTER] == []
    assert not list(Path("/tmp").glob("nostray-*-n1"))
    # A run's record is dropped only when the master has stored its end.
    assert not list(Path("/var/spool/nostray/runs").iterdir())
    assert "saved" in polite.output

    run("systemctl", "start", EXECD)
    assert {polite.result().reason, suspended.result().reason} == {Reason.HOST_LOST}
    wait_for_host("n1")


@on_one_boot
def test_the_holder_stops_without_a_master_which_hears_of_it_later():
    job = Job()
    run("systemctl", "stop", MASTER)
    run("systemctl", "stop", HOLDER)
    assert shown(HOLDER, "Result") == "success"
    assert not Path(f"/proc/{job.pid}").exists()
    run("systemctl", "start", MASTER, EXECD)
    assert job.result().reason == Reason.HOST_LOST
    wait_for_host("n1")


def mounts_of(process):
    """What is mounted, where, and how."""
    return {tuple(line.split()[3:6]) for line in (process / "mountinfo").read_text().splitlines()}


@on_one_boot
def test_a_job_inherits_nothing_from_the_unit_and_only_the_unit_ends_jobs():
    job = Job()
    process = Path(f"/proc/{job.pid}")
    status = dict(line.split(":\t") for line in (process / "status").read_text().splitlines())
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("0", "0")
    assert not int(status["SigIgn"], 16) & 1 << signal.SIGPIPE - 1
    assert (process / "oom_score_adj").read_text() == "1000\n"  # it asked for no memory
    own, hosts = (mounts_of(it) for it in (process, Path("/proc/1")))
    assert {place for _, place, _ in own - hosts} == {"/dev/shm"}
    assert {place for _, place, _ in hosts - own if ".shm" not in place} <= {"/dev/shm"}
    for variable in (b"NOTIFY_SOCKET", b"WATCHDOG", b"JOURNAL_STREAM", b"INVOCATION_ID"):
        assert variable not in (process / "environ").read_bytes()
    assert "systemctl stop" in run(NOSTRAY, "service", "end-jobs", check=False).stderr
    job.finish("echo -500 >/proc/self/oom_score_adj; exit")
    assert job.result().exit_code == 1


@on_one_boot
def test_the_daemons_report_to_systemd():
    assert Path("/proc", shown(MASTER, "MainPID")).owner() == "nostray"
    wait_until(lambda: "connected" in shown(EXECD, "StatusText"), "a status line", TIMEOUT)
    for unit in (MASTER, EXECD):
        assert shown(unit, "StatusText")
        fed = shown(unit, "WatchdogTimestampMonotonic")
        wait_until(
            lambda unit=unit, fed=fed: shown(unit, "WatchdogTimestampMonotonic") != fed,
            "a heartbeat",
            TIMEOUT,
        )


@on_one_boot
@pytest.mark.parametrize(("unit", "name"), [(EXECD, "execd"), (MASTER, "master")])
def test_a_reload_fails_on_a_bad_file_and_the_daemon_runs_on(unit, name):
    pid = shown(unit, "MainPID")
    with prepended(Path(f"/etc/nostray/{name}.toml"), "slotz = 1\n"):
        assert run("systemctl", "reload", unit, check=False).returncode
    assert f"{name}.toml:1: slotz: unknown setting" in journal(unit)
    run("systemctl", "reload", unit)
    wait_until(lambda: "reloaded the configuration" in journal(unit), "the reload", TIMEOUT)
    assert shown(unit, "MainPID") == pid


@on_one_boot
def test_setup_again_changes_nothing():
    assert json.loads(run(NOSTRAY, "setup", "master", "--json").stdout)["changes"] == []


@on_one_boot
def test_missing_delegation_is_reported_at_the_start(tmp_path):
    run("systemd-run", "--unit=plain", "--service-type=exec", "sleep", "300")
    text = Path("/etc/nostray/execd.toml").read_text().replace(HOLDER, "plain.service")
    (tmp_path / "execd.toml").write_text(f'spool = "{tmp_path}/spool"\n{text}')
    refused = run(NOSTRAY, "execd", "--config", tmp_path / "execd.toml", check=False)
    run("systemctl", "stop", "plain")
    assert "plain.service lacks Delegate=yes" in refused.stderr


@on_one_boot
def test_a_scope_gives_a_private_cluster_its_limits():
    job = f"qrsh -cwd -l h_rss={LIMIT} '{OVERRUN}'"
    done = run(NOSTRAY, "up", "--scope", "--", "sh", "-c", job, check=False)
    assert "not enforced" not in done.stderr
    assert (done.returncode, Reason.OUT_OF_MEMORY in done.stderr) == (137, True), done.stderr
    wait_until(lambda: not paths_beneath(CGROUPS, "nostray-*.scope"), "the scope to go")
