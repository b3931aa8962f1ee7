"""What a node does around a job: hooks, scratch, GPUs, suspension, sickness."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from nostray.common.containment.discovery import own_cgroups
from tests.cluster import Cluster
from tests.escapes import Witness
from tests.support import IS_ROOT, require, wait_until
from tests.system.jobs import line, on_every_host, until_exists


def test_a_job_inherits_nothing_from_a_careless_execd():
    with Cluster(hosts=1) as cluster, open(os.devnull) as extra:

        def spoil():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM])
            for number in (signal.SIGPIPE, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
                signal.signal(number, signal.SIG_IGN)
            os.umask(0o077)

        cluster.kill("node1")
        cluster.revive(
            "node1", env={"DAEMONS_OWN": "x"}, preexec_fn=spoil, pass_fds=[extra.fileno()]
        )
        job = cluster.submit("", "-b", "y", "-shell", "n", "sleep", "100")
        host_paths = cluster.paths_by_host["node1"]
        task = wait_until(lambda: sleeper_of(host_paths, job), "the job's program")
        status = Path(f"/proc/{task.pid}/status").read_text()
        assert "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n" in status
        assert "Umask:\t0022" in status
        assert sorted(os.listdir(f"/proc/{task.pid}/fd")) == ["0", "1", "2"]
        assert os.getsid(task.pid) == os.getpgid(task.pid) == task.pid
        assert "DAEMONS_OWN" not in task.environ()
        assert task.rlimit(psutil.RLIMIT_NOFILE)[0] == 1024
        assert task.nice() == psutil.Process().nice()
        assert os.sched_getscheduler(task.pid) == os.sched_getscheduler(0)


def sleeper_of(host_paths, job):
    for process in psutil.process_iter(["name", "environ"]):
        scratch = (process.info["environ"] or {}).get("TMPDIR", "")
        if process.info["name"] == "sleep" and scratch.startswith(f"{host_paths.tmp.root}/{job}."):
            return process
    return None


def test_each_host_has_its_own_scratch_folder_and_removes_it(cluster):
    keep = cluster.work / "keep"
    keep.mkdir()
    (keep / "precious").touch()
    fill = f"echo $TMPDIR; cd $TMPDIR; ln -s {keep} link; mkdir -p a/b; touch a/b/c; chmod 0 a"
    job = cluster.submit(on_every_host(fill) + "wait", "-pe", "mpi", "3")
    assert cluster.result(job).exit_code == 0
    folders = set(cluster.output(job).split())
    assert len(folders) == 3
    assert not any(map(os.path.exists, folders))
    assert (keep / "precious").exists()


def test_output_through_a_process_substitution_is_not_cut_off(cluster):
    job = cluster.submit("seq 50000 > >(sleep 0.3; tee substituted.log >/dev/null)")
    cluster.result(job)
    assert (cluster.work / "substituted.log").read_text().split()[-1] == "50000"


def test_hooks_run_in_order_and_leave_nothing(public_tmp):
    trace, witness = public_tmp / "trace", Witness(public_tmp)
    escape = line(witness.command("setsid", stay=False))
    environment = "master.parallel_environments.mpi"
    settings = [
        f'execd.prolog="echo prolog $JOB_OWNER $FROM_USER >>{trace}; {escape}"',
        f'execd.epilog="echo epilog >>{trace}; {escape}"',
        f'{environment}.start_command="echo start $FROM_USER >>{trace}; {escape}"',
        f'{environment}.stop_command="echo stop >>{trace}; {escape}"',
    ]
    with Cluster(hosts=2, settings=settings) as cluster:
        job = cluster.submit(
            f"echo job >>{trace}; sleep 100", "-pe", "mpi", "2", "-v", "FROM_USER=x"
        )
        wait_until(lambda: trace.exists() and "job" in trace.read_text(), "the job to start")
        cluster.run("qdel", job)
        owner = cluster.wait_until_gone(job)[0].owner.name
        steps = trace.read_text().splitlines()
        assert steps[:4] == [f"prolog {owner}", f"prolog {owner}", "start x", "job"]
        assert sorted(steps[4:]) == ["epilog", "epilog", "stop"]
        assert steps[-1] == "epilog"
        assert len(witness.escaped_pids()) == 6
        assert not witness.has_survivors()


@pytest.mark.parametrize("failure", ["echo no licence; exit 3", "sleep 100"])
def test_a_failing_prolog_takes_the_host_out_and_harms_no_job(public_tmp, failure):
    mended = public_tmp / "mended"
    prolog = f"[ $HOSTNAME = node2 -o -e {mended} ] || {{ {failure}; }}"
    settings = [f'execd.prolog="{prolog}"', "execd.hook_timeout=1", "execd.sick_retry=2"]
    with Cluster(hosts=2, settings=settings) as cluster:
        anywhere = cluster.submit("echo $HOSTNAME $RESTARTED", "-t", "1-4")
        pinned = cluster.submit("true", "-l", "h=node1")
        wait_until(lambda: "prolog failed" in cluster.host_state("node1").why, "node1 to be sick")
        assert [each.result.exit_code for each in cluster.wait_until_gone(anywhere)] == [0] * 4
        assert cluster.output(anywhere) == "node2 0\n" * 4
        mended.touch()
        assert cluster.result(pinned).exit_code == 0


def test_a_failing_start_command_holds_the_job_in_error():
    with Cluster(
        hosts=1, settings=['master.parallel_environments.smp.start_command="exit 2"']
    ) as up:
        job = up.submit("echo ran", "-pe", "smp", "2")
        wait_until(lambda: up.state(job) == "Eqw", "the error")
        assert "start command failed" in up.run("qstat", "-j", job).stdout
        assert up.output(job) == ""


def test_a_full_spool_takes_the_host_out_and_kills_still_work():
    require(IS_ROOT, "needs root, to mount")
    with Cluster(hosts=2, settings=["execd.sick_retry=0.3"]) as cluster:
        cluster.kill("node2")
        spool = cluster.dir / "node2"
        mount = f'mount -t tmpfs -o size=256k none {spool} && exec "$@"'
        cluster.revive("node2", "unshare", "--mount", "sh", "-c", mount, "-")
        witness = Witness(cluster.work)
        running = cluster.submit(line(witness.command("setsid")), "-l", "h=node2")
        witness.wait_until_escaped()
        ending = cluster.submit(f"echo up; {until_exists('go')}exit 7", "-l", "h=node2")
        cluster.wait_for_output(ending, "up")
        filler = f"/proc/{cluster.pid('node2')}/root{spool}/filler"
        subprocess.run(["cp", "/dev/zero", filler], capture_output=True)

        # With execd away, only the file can hold the status.
        (stored,) = Path(filler).parent.glob(f"runs/{ending}.*/master.result")
        cluster.signal("node2", signal.SIGSTOP)
        (cluster.work / "go").touch()
        wait_until(lambda: b"exit_code\7" in stored.read_bytes(), "the result to be stored")
        cluster.signal("node2", signal.SIGCONT)
        assert cluster.result(ending).exit_code == 7
        wait_until(lambda: not stored.parent.exists(), "its record to go")
        subprocess.run(["cp", "/dev/zero", filler], capture_output=True)

        jobs = cluster.submit("echo $HOSTNAME $RESTARTED", "-t", "1-20")
        assert [each.result.exit_code for each in cluster.wait_until_gone(jobs)] == [0] * 20
        assert cluster.output(jobs) == "node1 0\n" * 20
        assert "No space left" in cluster.host_state("node2").why
        cluster.run("qdel", running)
        assert cluster.result(running).reason == "deleted"
        assert not witness.has_survivors()

        os.unlink(filler)
        assert cluster.result(cluster.submit("true", "-l", "h=node2")).exit_code == 0


def test_a_host_whose_cgroup_vanished_makes_it_again():
    require(IS_ROOT, "needs root, for cgroups")
    with Cluster(hosts=1, settings=["execd.sick_retry=0.3"]) as cluster:
        assert cluster.paths_by_host["node1"].container.remove()
        assert cluster.result(cluster.submit("true")).exit_code == 0
        assert "taking this host out of service" in cluster.log("node1")


def test_a_gpu_passes_to_the_next_job_only_when_its_holder_is_gone():
    with Cluster(
        hosts=1, settings=['execd.gpus=["4", "7"]', "execd.leftover_grace=0.5"]
    ) as cluster:
        witness = Witness(cluster.work)
        show = 'echo "[$CUDA_VISIBLE_DEVICES]"\n'
        other = cluster.submit(show + "sleep 100", "-l", "gpu=1")
        first = cluster.submit(
            show + line(witness.command("ignore-term", stay=False)), "-l", "gpu=1"
        )
        second = cluster.submit(show + f"flock -n {witness.lock} true", "-l", "gpu=1")
        without = cluster.submit(show, "-v", "CUDA_VISIBLE_DEVICES=4")
        assert cluster.result(second).exit_code == 0
        cluster.result(without)
        outputs = [cluster.output(job).strip() for job in (other, first, second, without)]
        assert outputs == ["[4]", "[7]", "[7]", "[]"]


def test_a_tree_that_sigkill_cannot_end_is_named_and_keeps_only_its_own_slot():
    freezer = own_freezer()
    with Cluster(hosts=1, slots=2, backend="cgroup2") as cluster:
        job = cluster.submit("echo $$; exec sleep 100")
        cluster.wait_for_output(job, "\n")
        pid = int(cluster.output(job))
        trap = freezer / f"nostray-test-{os.getpid()}"
        trap.mkdir()
        try:
            (trap / "cgroup.procs").write_text(str(pid))
            (trap / "freezer.state").write_text("FROZEN")
            wait_until(lambda: "FROZEN" in (trap / "freezer.state").read_text(), "the freeze")
            cluster.run("qdel", job)
            (note,) = wait_until(lambda: cluster.rows(job)[0].stuck, "the report")["node1"]
            assert (note.pid, note.state) == (pid, "D")
            wide = cluster.submit("true", "-pe", "smp", "2", "-p", "-100")
            assert cluster.result(cluster.submit("true")).exit_code == 0
            assert (cluster.state(job), cluster.state(wide)) == ("dr", "qw")
        finally:
            (trap / "freezer.state").write_text("THAWED")
            cluster.run("qdel", job, check=False)
            wait_until(lambda: not (trap / "cgroup.procs").read_text(), "the process to die")
            trap.rmdir()
        assert cluster.result(job).reason == "deleted"
        assert cluster.result(wide).exit_code == 0


def own_freezer():
    require(IS_ROOT and {"freezer", "unified"} <= own_cgroups().keys(), "needs a hybrid host")
    return Path(own_cgroups()["freezer"])


def test_a_private_dev_shm_is_the_jobs_own_and_goes_with_it(two_users):
    name = f"/dev/shm/nostray-test-{os.getpid()}"
    first, second = two_users
    with Cluster(hosts=1, settings=["execd.private_shm=true"]) as cluster:
        hold = f"umask 077; echo $JOB_ID >{name}; echo made\n{until_exists('gate')}"
        killed = cluster.submit(hold, user=first)
        shared = f"qrsh -inherit node1 cat {name}"
        kept = cluster.submit(hold + shared, "-pe", "smp", "1", user=first)
        for job in (killed, kept):
            cluster.wait_for_output(job, "made")
        cluster.run("nostray", "kill", killed)
        assert cluster.result(cluster.submit(f"echo mine >{name}", user=second)).exit_code == 0
        (cluster.work / "gate").touch()
        cluster.result(kept)
        assert cluster.output(kept) == f"made\n{kept}\n"
        assert not os.path.exists(name)
        assert cluster.paths_by_host["node1"].boundary.shm.runs() == []


def test_suspension_holds_every_host_and_outlasts_execd(backend):
    with Cluster(hosts=2, backend=backend) as cluster:
        job = cluster.submit(
            on_every_host("echo $$ >>pids; exec timeout 100 sh -c 'while :; do :; done'") + "wait",
            *("-pe", "mpi", "2"),
        )
        pids = cluster.work / "pids"
        wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 2, "both tasks")
        parents = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
        spinners = [wait_until(parent.children, "a spinner")[0] for parent in parents]
        for _ in range(2):
            cluster.run("qmod", "-sj", job)
            wait_until(lambda: all_still(spinners), "every host to stand still")
            assert cluster.state(job) == "s"
            cluster.restart("node2")
            assert all_still(spinners)
            before = cpu_times(spinners)
            cluster.run("qmod", "-usj", job)
            wait_until(
                lambda before=before: all(map(float.__gt__, cpu_times(spinners), before)),
                "resumption",
            )
        cluster.run("qmod", "-sj", job)
        cluster.run("nostray", "kill", job)
        assert not any(spinner.is_running() for spinner in spinners)


def cpu_times(processes):
    return [sum(process.cpu_times()[:2]) for process in processes]


def all_still(processes):
    return all(process.status() != psutil.STATUS_RUNNING for process in processes)


@pytest.mark.parametrize("limit", ["max_procs=1", "h_vmem=1M", "cpus=2000000000"])
def test_no_limit_of_a_job_can_make_a_host_sick(backend, limit):
    hook = "/bin/true; head -c 8M /dev/zero | sort >/dev/null"
    settings = [f'execd.prolog="{hook}"', f'execd.epilog="{hook}"']
    with Cluster(hosts=1, backend=backend, settings=settings) as cluster:
        job = cluster.submit(
            "head -c 8M /dev/zero | sort >/dev/null || exit 1", "-l", limit, "-S", "/bin/sh"
        )
        limited = backend != "subreaper" and not limit.startswith("cpus")
        assert (cluster.result(job).shell_status != 0) == limited
        assert "out of service" not in cluster.log("node1")


def test_a_scratch_root_that_somebody_else_made_is_moved_aside(public_tmp, two_users):
    with Cluster(hosts=1) as cluster:
        cluster.kill("node1")
        (public_tmp / "1.0.1").mkdir()
        root = Path(cluster.paths_by_host["node1"].tmp.root)
        root.rmdir()
        root.symlink_to(public_tmp)
        os.lchown(root, two_users[0].pw_uid, -1)
        cluster.revive("node1")
        assert cluster.result(cluster.submit("test -O $TMPDIR")).exit_code == 0
        assert [path.name for path in public_tmp.iterdir()] == ["1.0.1"]
