"""`nostray up --allocation`, as an ordinary user."""

import os
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from nostray.cli.up.children import ENDING_SIGNALS
from nostray.common.containment.discovery import is_inside_job
from tests.deploy.peer import Peer
from tests.escapes import Witness
from tests.shepherd.host import stop
from tests.support import COMMANDS, require, wait_until
from tests.system.jobs import title_of, until_exists

UP = f"{COMMANDS}/nostray up --allocation"
# Short of KillWait and of the guard's timeout, both 30 s: neither may be what ends the jobs.
BEFORE_LAST_RESORTS = 25


@pytest.fixture(scope="module")
def slurm(two_users):
    require(os.path.exists("/usr/sbin/slurmd"), "needs Debian's slurmctld, slurmd and munge")
    # Following only process groups, Slurm leaves the killing of escapes to us.
    with Peer("with-slurm", two_users[0], GPUS="2", PROCTRACK="pgid") as peer:
        (peer.work / "tmp").mkdir()
        (peer.work / "tmp").chmod(0o1777)
        yield peer


@contextmanager
def state_shown_on_failure(slurm):
    try:
        yield
    except AssertionError:
        processes = "ps -eww --forest -o pid,pgid,stat,wchan:20,pending,blocked,args"
        logs = "tail -n 20 slurm-*.out tmp/*/*.log $PEER_DIR/slurm*.log"
        print(slurm.run(f"date; {processes}; squeue; {logs}", root=True, check=False).stdout)
        raise


def children_named(parent, title):
    return [child for child in parent.children() if title_of(child.pid).startswith(title)]


def escapes_on_both_hosts(witness, hosts=("n1", "n2")):
    escape = " ".join(witness.command("setsid"))
    return "".join(f"qsub -cwd -b y -j y -o /dev/null -l h={host} {escape}\n" for host in hosts)


def test_a_pipeline_has_the_allocations_hosts_slots_and_gpus(slurm):
    slurm.write(
        "pipeline",
        """#!/bin/sh -e
qrsh -cwd -pe mpi 5 'cut -d" " -f1,2 $PE_HOSTFILE | sort; for n in n1 n2; do
    qrsh -inherit $n hostname; done'
qrsh -cwd -l h=n2,gpu=1 'echo $CUDA_VISIBLE_DEVICES'
qrsh -cwd -l gpu=2 true || echo refused
srun --overlap --nodelist=n2 --nodes=1 --ntasks=1 hostname
exit 9
""",
    )
    allocate = "salloc --nodes=2 --ntasks=5 --gres=gpu:1"
    done = slurm.run(f"TMPDIR=$PWD/tmp {allocate} {UP} -- ./pipeline", check=False)
    assert done.stdout.split("\n") == ["n1 4", "n2 1", "n1", "n2", "0", "refused", "n2", ""], done
    assert done.returncode == 9
    slurm.wait_until_user_has_nothing()
    assert not list((slurm.work / "tmp").iterdir())


@pytest.mark.parametrize(
    ("asked", "granted"),
    [
        ("--ntasks=3 --gpus-per-task=1", ["n1 0,1", "n2 0"]),
        ("--gpus=3", ["n1 0,1", "n2 0"]),
        ("--gpus=4", ["n1 0,1", "n2 0,1"]),
        ("--gpus-per-node=2", ["n1 0,1", "n2 0,1"]),
    ],
)
def test_each_host_offers_all_its_gpus_however_they_were_asked_for(slurm, asked, granted):
    lines = [
        f"qrsh -cwd -l h={host},gpu={len(gpus.split(','))} 'echo $HOSTNAME $CUDA_VISIBLE_DEVICES'"
        for host, gpus in map(str.split, granted)
    ]
    slurm.write("pipeline", "\n".join(["#!/bin/sh -e", *lines]))
    done = slurm.run(f"salloc --nodes=2 {asked} {UP} -- ./pipeline")
    assert done.stdout.splitlines() == granted
    assert f"{sum(each.count(',') + 1 for each in granted)} GPUs between them" in done.stderr


@pytest.mark.parametrize(
    "asked", ["--mem=1000M", "--ntasks=2 --mem-per-cpu=500M", "--gres=gpu:2 --mem-per-gpu=500M"]
)
def test_a_host_offers_only_the_memory_that_was_allocated(slurm, asked):
    asking = "for size in 600M 1100M; do qrsh -cwd -l mem_free=$size true; echo $size $?; done"
    done = slurm.run(f"salloc --nodes=1 {asked} {UP} -- sh -c '{asking}'")
    assert done.stdout == "600M 0\n1100M 1\n", done.stderr


def test_the_users_settings_for_sinfo_change_no_host(slurm):
    """sinfo prints that line under SLURM_CLUSTERS, which a cluster with no database refuses."""
    slurm.write("sinfo", '#!/bin/sh\necho CLUSTER: peer\nexec /usr/bin/sinfo "$@"')
    done = slurm.run(f"salloc --nodes=2 env PATH=$PWD:$PATH SINFO_PARTITION=none {UP} -- true")
    assert "2 allocated hosts" in done.stderr


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"SGE_HGR_gpu": "1 3 3"}, "and 2 GPUs"),
        ({"SGE_HGR_gpu": "Tesla V100 a", "CUDA_VISIBLE_DEVICES": "2"}, "and 1 GPUs"),
        ({"SGE_HGR_gpu": "1.000000"}, "SGE_HGR_gpu='1.000000' names no device"),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, "and 0 GPUs"),
    ],
)
def test_only_ids_that_name_a_device_are_offered(variables, said):
    job = {"JOB_ID": "1", "SGE_ROOT": "/", "NSLOTS": "1", "HOSTNAME": "localhost"}
    command = [*UP.split(), "--", "true"]
    done = subprocess.run(command, env=job | variables, capture_output=True, text=True, check=True)
    assert said in done.stderr


@pytest.mark.parametrize(
    ("cgroup", "inside"),
    [
        ("/slurm/uid_1000/job_12/step_0", True),
        ("/system.slice/slurmstepd.scope/job_12/step_batch/user/task_0", True),
        ("/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0", True),
        ("/system.slice/n1_slurmstepd.scope/sEKNKTV3WPV500/step_extern/user", True),
        ("/system.slice/slurmstepd.scope/system", False),
        ("/user.slice/step_1", False),
    ],
)
def test_a_slurm_job_is_known_by_its_cgroup(cgroup, inside):
    assert is_inside_job(cgroup) == inside


@pytest.mark.parametrize("ending", ["scancel", "scancel --full --signal=KILL", "up killed"])
def test_everything_ends_with_the_allocation(slurm, public_tmp, ending):
    witness = Witness(public_tmp)
    slurm.write("pipeline", f"#!/bin/sh\necho $PPID >up.pid\n{escapes_on_both_hosts(witness)}cat")
    # The batch script outlasts `up`, so that Slurm has no cause to end anything when `up` dies.
    slurm.write("batch", f"#!/bin/sh\nsleep 100 | {UP} -- ./pipeline")
    job = int(slurm.run("TMPDIR=$PWD/tmp sbatch --parsable --nodes=2 batch").stdout)
    witness.wait_until_escaped(2)
    slurm.run("kill -KILL $(cat up.pid)" if ending == "up killed" else f"{ending} {job}")
    with state_shown_on_failure(slurm):
        wait_until(lambda: not witness.has_survivors(), "the jobs to end", BEFORE_LAST_RESORTS)
    slurm.run(f"scancel {job}")
    slurm.wait_until_user_has_nothing()
    assert not list((slurm.work / "tmp").iterdir())


def test_a_host_that_cannot_start_is_named(slurm):
    done = slurm.run(f"salloc --nodes=2 {UP} --set execd.slots=-1 -- true", check=False)
    assert done.returncode == 125
    assert "slots: expected 0 or more" in done.stderr
    slurm.wait_until_user_has_nothing()


def test_the_other_hosts_of_a_grid_engine_job_are_reached_by_qrsh(cluster, public_tmp):
    """nostray stands in for a Grid Engine of several hosts, whose names lead nowhere."""
    witness = Witness(public_tmp)
    (cluster.work / "pipeline").write_text(escapes_on_both_hosts(witness, cluster.hosts) + "cat")
    script = f"sleep 100 | {UP} --listen 127.0.0.1 -- sh pipeline"
    job = cluster.submit(script, "-pe", "mpi", 3)
    witness.wait_until_escaped(3)
    assert "3 allocated hosts with 3 slots" in cluster.output(job)
    cluster.run("qdel", job)
    cluster.wait_until_gone(job)
    assert not witness.has_survivors()


def test_a_remote_execd_that_is_ended_in_several_ways_at_once_ends_in_order(public_tmp):
    witness = Witness(public_tmp)
    escape = escapes_on_both_hosts(witness, ["here"])
    (public_tmp / "pipeline").write_text(f"{escape}cat")
    allocation = {"JOB_ID": "1", "SGE_ROOT": "/", "NSLOTS": "1", "HOSTNAME": "here"}
    with subprocess.Popen(
        [*UP.split(), "--listen", "127.0.0.1", "--dir", "kept", "sh", "pipeline"],
        cwd=public_tmp,
        env={"PATH": os.defpath, **allocation},
        stdin=subprocess.PIPE,
    ) as up:
        witness.wait_until_escaped()
        (remote_execd,) = children_named(psutil.Process(up.pid), "nostray-outpost")
        (guard,) = children_named(remote_execd, "nostray-warden")
        stop(remote_execd.pid)
        for number in (*ENDING_SIGNALS, signal.SIGCONT):
            remote_execd.send_signal(number)
        remote_execd.wait(30)
        assert not guard.is_running()
        assert not witness.has_survivors()
    logged = (public_tmp / "kept" / "outposts.log").read_text().splitlines()
    assert {line.partition(": ")[0] for line in logged} == {"here"}, logged


def test_an_execd_that_dies_in_an_allocation_comes_back_and_costs_no_job(public_tmp):
    (public_tmp / "job").write_text(f"touch started; {until_exists('go')}exit 7")
    allocation = {"JOB_ID": "1", "SGE_ROOT": "/", "NSLOTS": "1", "HOSTNAME": "here"}
    with subprocess.Popen(
        [*UP.split(), "--listen", "127.0.0.1", "--", "qsub", "-cwd", "-sync", "y", "job"],
        cwd=public_tmp,
        env={"PATH": os.defpath, **allocation},
    ) as up:
        try:
            wait_until((public_tmp / "started").exists, "the job to start")
            (remote_execd,) = children_named(psutil.Process(up.pid), "nostray-outpost")
            (guard,) = children_named(remote_execd, "nostray-warden")
            (execd,) = children_named(guard, "nostray-execd")
            execd.kill()
            (public_tmp / "go").touch()
            assert up.wait(60) == 7
        finally:
            up.terminate()


def test_a_schedulers_warning_is_for_the_command_alone(cluster):
    pipeline = "trap 'qrsh -cwd echo saved; exit 7' USR1; sleep 100 & echo ready; wait"
    (cluster.work / "warned").write_text(pipeline)
    script = f"trap : USR1; echo $$ >group; {UP} --listen 127.0.0.1 -- sh warned; echo status $?"
    job = cluster.submit(script)
    cluster.wait_for_output(job, "ready")
    os.killpg(int((cluster.work / "group").read_text()), signal.SIGUSR1)
    cluster.wait_until_gone(job)
    assert cluster.output(job).endswith("saved\nstatus 7\n")


@pytest.mark.parametrize(
    ("options", "variables", "words"),
    [
        ([], {}, "found no Slurm or Grid Engine job"),
        (["--hosts=2"], {}, "the allocation decides the hosts"),
        ([], {"SLURM_JOB_NODELIST": "n1", "PATH": "/nowhere"}, "cannot run sinfo"),
        ([], {"JOB_ID": "1", "SGE_ROOT": "/", "NSLOTS": "many"}, "expected HOST SLOTS"),
    ],
)
def test_a_missing_allocation_is_explained(options, variables, words):
    done = subprocess.run([*UP.split(), *options, "true"], env=variables, capture_output=True)
    assert done.returncode
    assert words in done.stderr.decode()
