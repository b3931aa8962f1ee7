"""`nostray up` returns its command's status, and leaves nothing, however it ends."""

import fcntl
import glob
import os
import shutil
import signal
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nostray.cli.up import mount_notes
from nostray.cli.up.children import ENDING_SIGNALS
from nostray.cli.up.mount_notes import remove_abandoned_mounts
from nostray.cli.up.places import ScratchPath
from nostray.common.config import load_settings
from nostray.common.linux import namespaces
from nostray.execd.config import ExecdSettings
from nostray.execd.host.paths import HostPaths
from tests.cluster import Cluster
from tests.escapes import Witness
from tests.shepherd.host import stop
from tests.support import COMMANDS, IS_ROOT, require, wait_until
from tests.system.jobs import line, until_exists


def up(*words, **options):
    command = [COMMANDS / "nostray", "up", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def remains_of(folder):
    hosts = [HostPaths(load_settings(ExecdSettings, path)) for path in folder.glob("node*.toml")]
    daemons = [
        process.pid
        for process in psutil.process_iter(["open_files"])
        if any(file.path.startswith(f"{folder}/") for file in process.info["open_files"] or [])
    ]
    return daemons + [
        host_paths
        for host_paths in hosts
        if host_paths.container.exists() or host_paths.sockets.find() or in_run(host_paths)
    ]


def in_run(host_paths):
    """The mount point of its shared memory, and the note of that."""
    return glob.glob(f"{host_paths.boundary.shm.root.removesuffix('.shm')}.*")


def guard_of(folder):
    return psutil.Process(int((folder / "master.pid").read_text())).parent()


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("script", "status"), [("echo out; exit 7", 7), ("echo out; kill $$", 143)]
)
def test_the_status_and_stdout_are_the_commands(script, status):
    done = up("--", "sh", "-c", script)
    assert (done.returncode, done.stdout) == (status, "out\n")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--", "no-such-program"], 127, "cannot run 'no-such-program'"),
        (["--hosts", "0"], 2, "--hosts must be from 1"),
        (["--dir", "/proc/nowhere"], 125, "give another --dir"),
        (["--set", "slots=3"], 2, "expected master.KEY=VALUE"),
        (["--set", "execd.slot=3"], 125, "did you mean slots?"),
    ],
)
def test_bad_arguments(words, status, message):
    done = up(*words, stdin=subprocess.DEVNULL)
    assert done.returncode == status
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("ending", ["exit", "dead execd", "restarted execd", "SIGTERM", "SIGKILL"])
def test_nothing_is_left(public_tmp, backend, ending):
    folder, witness = public_tmp / ("a long name with blanks " * 5), Witness(public_tmp)
    kill = 'kill -9 $(cat "$NOSTRAY_DIR/node1.pid")\n'
    last_act = {
        "dead execd": kill,
        "restarted execd": kill + 'nostray execd --config "$NOSTRAY_DIR/node1.toml" 2>/dev/null &',
    }
    script = (
        f"qsub -o /dev/null -j y -b y {line(witness.command('fork-chain'))}\n"
        f"{until_exists(public_tmp / 'gate')}{last_act.get(ending, 'true')}"
    )
    command = [
        COMMANDS / "nostray",
        "up",
        "--backend",
        backend,
        "--dir",
        folder,
        "sh",
        "-c",
        script,
    ]
    with subprocess.Popen(command, start_new_session=True) as process:
        witness.wait_until_escaped()
        assert remains_of(folder)
        if ending == "SIGKILL":
            guard = guard_of(folder)
            os.killpg(process.pid, signal.SIGKILL)
            wait_until(lambda: has_ended(guard), "the guard to clean up")
        elif ending == "SIGTERM":
            process.terminate()
        else:
            (public_tmp / "gate").touch()
    assert process.returncode == {"SIGKILL": -9, "SIGTERM": 143}.get(ending, 0)
    assert not witness.has_survivors()
    assert remains_of(folder) == []


def test_a_guard_that_is_ended_in_several_ways_at_once_still_clears_up(public_tmp, backend):
    folder, witness = public_tmp / "cluster", Witness(public_tmp)
    script = f"qsub -o /dev/null -j y -b y {line(witness.command('setsid'))}; cat"
    command = [COMMANDS / "nostray", "up", "--backend", backend, "--dir", folder, "sh", "-c"]
    with subprocess.Popen([*command, script], stdin=subprocess.PIPE) as process:
        witness.wait_until_escaped()
        guard = guard_of(folder)
        stop(guard.pid)
        for number in (*ENDING_SIGNALS, signal.SIGCONT):
            guard.send_signal(number)
        wait_until(lambda: has_ended(guard), "the guard to clean up")
        assert not witness.has_survivors()
        assert remains_of(folder) == []
        assert process.poll() is None


def test_the_link_of_a_cluster_that_was_killed_inside_a_job_is_removed(public_tmp):
    job = public_tmp / "job.sh"
    inner = f"grep ^scratch $NOSTRAY_DIR/node1.toml >{public_tmp}/said; sleep 60"
    job.write_text(f"#!/bin/sh\n{COMMANDS}/nostray up -- sh -c '{inner}'\n")
    submit = f"qsub -o /dev/null -j y {job}"
    script = f"{submit}; until [ -s {public_tmp}/said ]; do sleep 0.1; done; nostray kill 1"
    assert up("sh", "-c", script).returncode == 0
    link = Path(tomllib.loads((public_tmp / "said").read_text())["scratch"])
    assert link.parent.parent == Path("/tmp")
    assert not os.path.lexists(link.parent)


def test_the_mount_point_of_a_cluster_that_was_killed_inside_a_job_is_removed(public_tmp):
    require(IS_ROOT, "needs root, to mount")
    job, copy = public_tmp / "job.sh", public_tmp / "node1.toml"
    inner = f"cp $NOSTRAY_DIR/node1.toml {copy}; ls /run >{public_tmp}/run; sleep 60"
    job.write_text(f"#!/bin/sh\n{COMMANDS}/nostray up -- sh -c '{inner}'\n")
    submit = f"qsub -o /dev/null -j y {job}"
    script = f"{submit}; until [ -s {public_tmp}/run ]; do sleep 0.1; done; nostray kill 1"
    assert up("sh", "-c", script).returncode == 0
    name = load_settings(ExecdSettings, copy).own_name
    assert f"{name}.shm" in (public_tmp / "run").read_text().split()
    assert glob.glob(f"/run/{name}*") == []


def test_a_mount_point_is_removed_though_execd_mounted_it_in_another_namespace():
    require(IS_ROOT, "needs root, to mount")
    with Cluster(hosts=1) as cluster:
        host_paths = cluster.paths_by_host["node1"]
        cluster.kill("node1")
        namespaces.unmount(host_paths.boundary.shm.root)
        cluster.revive("node1", "unshare", "--mount")
        assert in_run(host_paths)
    assert in_run(host_paths) == []


def test_mount_points_are_removed_only_when_both_up_and_its_folder_are_gone(public_tmp):
    require(IS_ROOT, "needs root, to mount")
    folder = public_tmp / "cluster"
    command = [COMMANDS / "nostray", "up", "--backend=subreaper", "--dir", folder]
    with subprocess.Popen([*command, "sh", "-c", "echo; cat"], stdin=-1, stdout=-1) as process:
        assert process.stdout.readline()
        host_paths = HostPaths(load_settings(ExecdSettings, folder / "node1.toml"))
        shm = Path(host_paths.boundary.shm.root)
        (shm / "1.0.1").mkdir()
        moved = folder.rename(public_tmp / "moved")
        remove_abandoned_mounts()
        moved.rename(folder)
        assert shm.is_mount()

        guard = guard_of(folder)
        everyone = [psutil.Process(process.pid), guard, *guard.children(recursive=True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for each in everyone:
                with suppress(psutil.NoSuchProcess):
                    each.send_signal(number)
        wait_until(lambda: all(map(has_ended, everyone)), "the cluster to die")
    remove_abandoned_mounts()
    assert shm.is_mount()
    shutil.rmtree(folder)
    assert up("true").returncode == 0
    assert in_run(host_paths) == []


def test_a_mount_point_is_left_while_its_execd_lives(public_tmp, monkeypatch):
    monkeypatch.setattr(mount_notes, "_RUN", public_tmp)
    (root := public_tmp / "nostray-a.shm").mkdir()
    (public_tmp / "nostray-a.up").write_text(f"{public_tmp}/out of sight\0{root}")
    execds = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(execds, fcntl.LOCK_SH)
        remove_abandoned_mounts()
        assert root.exists()
    finally:
        os.close(execds)
    remove_abandoned_mounts()
    assert not root.exists()


def test_a_link_that_is_held_or_leads_somewhere_is_left(public_tmp):
    held, unguarded = (ScratchPath(public_tmp / (name * 30)) for name in "ab")
    try:
        held.make()
        unguarded.path.parent.mkdir()
        unguarded.path.symlink_to(public_tmp)
        ScratchPath(Path("/unused")).remove()
        assert held.path.is_symlink()
        assert unguarded.path.is_symlink()
    finally:
        for each in (held, unguarded):
            shutil.rmtree(each.path.parent, ignore_errors=True)


def test_a_folder_keeps_its_jobs_and_added_settings_and_holds_one_cluster(public_tmp):
    first = up("--dir", public_tmp, "--set", 'execd.gpus=["3"]', "qsub", "-h", "-b", "y", "true")
    assert first.returncode == 0
    script = (
        "qstat; qrsh -l gpu=1 'echo gpu $CUDA_VISIBLE_DEVICES'; nostray up --dir $NOSTRAY_DIR true"
    )
    second = up("--dir", public_tmp, "sh", "-c", script)
    assert " hqw " in second.stdout
    assert "gpu 3" in second.stdout
    assert "a cluster is already up" in second.stderr
