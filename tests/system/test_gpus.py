"""Stand-in GPUs, from discovery to accounting."""

import json
import shutil
import signal
import socket
import tempfile
import urllib.request
from pathlib import Path

import pytest

from tests.cluster import Cluster
from tests.common.gpus.stand_in import StandInGpus, make_device_files
from tests.support import IS_ROOT, require, wait_until
from tests.system.jobs import until_exists


@pytest.fixture(scope="module")
def gpus():
    require(IS_ROOT, "needs root")
    folder = Path(tempfile.mkdtemp(prefix="nostray-test-", dir="/var/tmp"))  # /tmp may be nodev
    folder.chmod(0o755)
    made = StandInGpus(folder)
    made.opens = make_device_files(folder)
    yield made
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def site(gpus):
    """As on a host made by `setup`, the configuration names no GPU."""
    (gpus.folder / "prolog").write_text(
        f'(echo "[$CUDA_VISIBLE_DEVICES]"; {gpus.opens}) >{gpus.folder}/prolog.$JOB_ID'
    )
    with Cluster(hosts=2, settings=[f'execd.prolog="sh {gpus.folder}/prolog"']) as cluster:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            cluster.metrics = f"127.0.0.1:{probe.getsockname()[1]}"
        for host in cluster.hosts:
            file = cluster.dir / f"{host}.toml"
            metrics = f'metrics = "tcp://{cluster.metrics}"' * (host == "node1")
            file.write_text(file.read_text().replace("gpus = []", metrics))
            cluster.kill(host)
            cluster.revive(host, env=gpus.env)
            wait_until(lambda host=host: cluster.host_state(host).facts.gpus == 3, "its GPUs")
        yield cluster


@pytest.fixture(autouse=True)
def at_rest(gpus):
    yield
    gpus.hang.unlink(missing_ok=True)
    gpus.set_use(0, 0, 0)


def on_node1(site, script, wanted, *options, **how):
    return site.submit(script, "-l", f"h=node1,{wanted}", *options, **how)


def test_a_job_opens_only_its_own_gpus_and_numbers_them_from_0(site, gpus):
    show = f'echo "[$CUDA_VISIBLE_DEVICES$ROCR_VISIBLE_DEVICES]"; {gpus.opens}\n'
    first = on_node1(site, show + "sleep 100", "gpu=1")
    site.wait_for_output(first, "opens 0\n")
    (site.work / "show").write_text(show)
    masks = {"ROCR_VISIBLE_DEVICES": "5", "CUDA_VISIBLE_DEVICES": "5"}
    script = show + "qrsh -inherit -V node1 sh $PWD/show"
    second = on_node1(site, script, "gpu=2", "-V", "-pe", "smp", "1", env=masks)
    without = on_node1(site, show, "gpu=0")
    site.result(second)
    site.result(without)
    site.run("qdel", first)
    site.result(first)
    assert site.output(first) == "[0]\nopens 0\n"
    assert site.output(second) == "[0,1]\nopens 12\n" * 2
    assert site.output(without) == "[]\nopens \n"
    assert (gpus.folder / f"prolog.{second}").read_text() == "[1,2]\nopens 012\n"


def test_a_reload_from_numbers_to_uuids_gives_no_gpu_out_twice(site, gpus):
    holder = site.submit(f"{gpus.opens}; sleep 100", "-l", "h=node2,gpu=1")
    site.wait_for_output(holder, "opens 0\n")
    file = site.dir / "node2.toml"
    original = file.read_text()

    def reload(text, count):
        file.write_text(text)
        site.signal("node2", signal.SIGHUP)
        wait_until(lambda: site.host_state("node2").facts.gpus == count, "the reload")

    reload(f'gpus = ["GPU-0-abcd", "GPU-2"]\n{original}', 2)
    second = site.submit(f"echo $CUDA_VISIBLE_DEVICES; {gpus.opens}", "-l", "h=node2,gpu=1")
    site.result(second)
    site.run("qdel", holder)
    site.result(holder)
    reload(original, 3)
    assert site.output(second) == "0\nopens 2\n"


def test_use_is_shown_and_accounted_across_a_restart(site, gpus):
    gpus.set_use(80, 10, 10)
    job = on_node1(site, until_exists("enough"), "gpu=1")

    def seconds_sampled():
        hosts = json.loads(site.run("nostray", "ps", "--json").stdout)["hosts"]
        totals = [run["gpu_usage"] for host in hosts for run in host["runs"]]
        return sum(total["time"] for total in totals if total)

    before = wait_until(lambda: (seconds := seconds_sampled()) > 2 and seconds, "samples", 90)
    assert "GPU 0: 80% busy, 2.0G of 16.0G, 150 W" in site.run("nostray", "ps").stdout
    report = site.run("nostray", "inspect", job).stdout
    assert ("Stand-in; GPU-0-abcd" in report, "only GPU 0" in report) == (True, True)
    top = [line.split() for line in site.run("nostray", "top").stdout.splitlines()]
    assert next(row for row in top if row[:1] == [str(job)])[-4:-1] == ["80", "2.0G", "150"]
    wait_until(
        lambda: "1/3 80 2.0G 150" in " ".join(site.run("nostray", "hosts").stdout.split()), "hosts"
    )
    gauge = f'gpu_use_ratio{{gpu="0",job_id="{job}.1",uuid="GPU-0-abcd"}} 0.8'
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    wait_until(lambda: gauge in opener.open(f"http://{site.metrics}").read().decode(), "metrics")
    site.signal("node1", signal.SIGTERM)
    site.revive("node1", env=gpus.env)
    (site.work / "enough").touch()
    usage = site.result(job).usage.gpus
    assert usage.time >= before
    assert (usage.busy_time, usage.energy) == pytest.approx((0.8 * usage.time, 150 * usage.time))
    assert "gpu_maxmem   2.000GB" in site.run("qacct", "-j", job).stdout
    assert "80% busy over" in site.run("nostray", "inspect", job).stdout


def test_gpu_idle_ends_the_job_whose_own_gpus_rest(site, gpus):
    gpus.set_use(50, 0, 0)
    working = on_node1(site, "echo up; exec sleep 100", "gpu=1,gpu_idle=1s,idle=1s")
    site.wait_for_output(working, "up")
    without = on_node1(site, "sleep 100", "gpu=0,idle=1s")
    resting = on_node1(site, "while echo busy; do sleep 0.1; done", "gpu=1,gpu_idle=2s")
    result = site.result(resting, timeout=90)
    assert (result.reason, site.result(without).reason) == ("hung", "hung")
    assert result.detail == "its GPUs did no work for 2s (2.0G of GPU memory in use, 150 W)"
    assert result.autopsy
    assert f"nostray: job {resting} is warned: its GPUs did no work for 1s" in site.output(resting)
    assert site.state(working) == "r"
    gpus.set_use(0, 0, 0)
    assert site.result(working).reason == "hung"
    assert "is warned" not in site.output(working)  # `idle` would take it for progress


@pytest.mark.parametrize("terminal", ["y", "n"])
def test_an_interactive_job_is_warned_where_its_owner_looks(site, terminal):
    wanted = "gpu=1,gpu_idle=2s,silence=60s"
    done = site.run("qrsh", "-pty", terminal, "-l", wanted, "sleep 100", check=False)
    warned, quiet = (done.stdout, done.stderr)[:: 1 if terminal == "y" else -1]
    assert "is warned: its GPUs did no work for 1s" in warned
    assert ("is warned" in quiet, "hung: its GPUs" in done.stderr) == (False, True)


def test_a_parallel_job_lives_while_any_of_its_gpus_works(site, gpus):
    gpus.set_use(0, 50, 0)
    holder = site.submit("echo up; sleep 100", "-l", "h=node2,gpu=1")
    site.wait_for_output(holder, "up")  # so the job gets GPU 0 on node1, and GPU 1 on node2
    script = "for host in node1 node2; do qrsh -inherit $host sleep 100 & done; wait"
    job = site.submit(script, "-pe", "mpi", "7", "-l", "gpu=1,gpu_idle=1s")
    wait_until(lambda: "did no work" in site.run("nostray", "inspect", job).stdout, "a warning", 90)
    shown = site.run("qstat", "-j", job).stdout
    assert "its GPUs did no work" in shown.partition("hang warning:")[2]
    site.wait_for_output(job, "it ends at 1s unless it uses a GPU on any host\n")
    site.run("nostray", "exec", job, "--", "sleep", "2")
    assert site.state(job) == "r"
    gpus.set_use(0, 0, 0)
    result = site.result(job)
    site.run("qdel", holder)
    site.result(holder)
    assert (result.reason, "GPUs" in result.detail) == ("hung", True)


def test_gpu_idle_without_a_gpu_is_warned_of_and_ends_nothing(site):
    done = site.run("qsub", "-sync", "y", "-cwd", "-l", "gpu_idle=0.1s", "-b", "y", "sleep 1")
    assert "gpu_idle has no effect without gpu" in done.stderr


def test_a_driver_that_hangs_holds_up_nothing_and_proves_no_idleness(site, gpus):
    gpus.hang.touch()
    result = site.result(on_node1(site, "sleep 2", "gpu=1,gpu_idle=0.5s"))
    assert (result.reason, result.exit_code) == ("exit", 0)
