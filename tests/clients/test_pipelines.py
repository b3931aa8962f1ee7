"""Clients that need an environment of their own. Each, unmodified, runs a small workflow."""

import contextlib
import json
import os
import random
import shutil
import socket
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.clients.environments import PIPELINES, TIMEOUT
from tests.support import IS_ROOT, require, wait_until

# The first run also installs the client.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_aiida(user_of):
    user = user_of("aiida")
    other = user.cluster.submit("sleep 900", "-N", "other")
    wait_until(lambda: user.cluster.state(other) == "r", "another job to start")
    printed = user.run_pipeline("with_aiida.py")
    assert (printed["sum"], printed["qacct"], printed["left"]) == ("13", "0", "other:RUNNING")
    user.run("qdel", other)
    assert [record.result.exit_code for record in user.finished_jobs()] == [0, None]


@pytest.mark.parametrize(("plugin", "jobs"), [("SGE", 4), ("SGEGraph", 2)])
def test_nipype(user_of, plugin, jobs):
    user = user_of("nipype")
    user.run_pipeline("with_nipype.py", plugin, NIPYPE_NO_ET="1", NO_ET="1")
    assert user.statuses() == [0] * jobs
    assert (user.work / "total").read_text() == "13\n"


def test_pysqa(user_of):
    user = user_of("pysqa")
    printed = user.run_pipeline("with_pysqa.py")
    assert (printed["names"], printed["state"]) == ("runs waits", "pending")
    assert "gets a reservation without asking" in printed["reserved"]  # it returns our warning
    assert printed["deleted"].endswith("has deleted job 2")
    assert user.statuses() == [0]
    assert (user.work / "time.out").read_text() == "13\n"


def test_qbatch(user_of):
    require(shutil.which("parallel"), "needs GNU parallel")
    user = user_of("qbatch")
    (user.work / "squares").write_text("expr 2 '*' 2 >2.square\nexpr 3 '*' 3 >3.square\n")
    (user.work / "add").write_text("expr $(cat 2.square) + $(cat 3.square) >total\n")
    user.run("qbatch", "--system=sge", "--walltime=0:10:00", "squares")
    user.run("qbatch", "--system=sge", "--depend=squ*", "--ppj=2", "add")
    assert user.statuses() == [0] * 3
    assert (user.work / "total").read_text() == "13\n"


def test_toil(user_of):
    user = user_of("toil")
    options = "--batchSystem=grid_engine --defaultMemory=1G --defaultDisk=1M --retryCount=0"
    printed = user.run_pipeline(
        "with_toil.py", "store", *options.split(), "--statePollingWait=1", TOIL_HISTORY="False"
    )
    assert printed["sum"] == "13"
    assert user.statuses() == [0] * 4


def test_cromwell(user_of):
    user = user_of("cromwell")
    user.run(
        *("cromwell", f"-Dconfig.file={PIPELINES / 'cromwell.conf'}", "-XX:TieredStopAtLevel=1"),
        *("run", PIPELINES / "squares.wdl", "--metadata-output", "metadata.json"),
    )
    metadata = json.loads((user.work / "metadata.json").read_text())
    assert metadata["outputs"] == {"squares.results": [4, 9]}
    assert sorted(call["jobId"] for call in metadata["calls"]["squares.square"]) == ["1", "2"]
    assert user.statuses() == [0, 0]


def test_reframe(user_of):
    user = user_of("reframe")
    check = shutil.copy(PIPELINES / "with_reframe.py", user.work)
    output = user.run(
        "reframe", "-C", check, "-c", check, "--run", "--nocolor", TMPDIR=str(user.work)
    )
    assert "[  PASSED  ] Ran 1/1 test case(s)" in output
    assert user.statuses() == [0]


def test_clustermq(user_of):
    user = user_of("r")
    assert user.run_pipeline("with_clustermq.R")["sum"] == "13"
    assert sorted(record.run.array_index for record in user.finished_jobs()) == [1, 2]


def test_batchtools(user_of):
    user = user_of("r")
    printed = user.run_pipeline("with_batchtools.R")
    assert (printed["sum"], printed["running"], printed["killed"]) == ("13", "3", "TRUE")
    assert sorted(user.statuses())[:2] == [0, 0]
    assert user.cluster.result(3).reason == "deleted"


def test_ruffus(user_of):
    user = user_of("ruffus")
    user.run_pipeline("with_ruffus.py")
    assert (user.work / "total").read_text() == "13\n"
    assert user.statuses() == [0] * 3


def test_cgatcore(user_of):
    user = user_of("cgatcore")
    # Its forked workers would use their parent's DRMAA session, which hangs under Grid Engine.
    user.run_pipeline("with_cgatcore.py", "make", "add", "--multiprocess=1")
    assert (user.work / "total").read_text() == "13\n"
    assert user.statuses() == [0] * 3


def test_gridmap(user_of):
    user = user_of("gridmap")
    settings = {"SEND_ERROR_MAIL": "False", "CREATE_PLOTS": "False", "CHECK_FREQUENCY": "1"}
    assert user.run_pipeline("with_gridmap.py", **settings)["sum"] == "13"
    assert len(user.finished_jobs()) == 2


def test_fsl_sub(user_of):
    user = user_of("fsl_sub")
    # It writes its own configuration, from qconf and qhost, but guesses the name of the PE.
    configuration = user.run("fsl_sub_config", "sge").replace("_pe: openmp", "_pe: smp")
    (user.work / ".fsl_sub.yml").write_text(configuration)
    (user.work / "square").write_text(
        "until [ -e finish ]; do sleep 0.1; done; echo $(($1 * $1)) >$1.square\n"
    )
    (user.work / "tasks").write_text("sh square 2\nsh square 3\n")
    (user.work / "add").write_text("echo $(($(cat 2.square) + $(cat 3.square))) $NSLOTS >total\n")

    array = int(user.run("fsl_sub", "--jobtime=10", "--array_task=tasks"))
    last = int(user.run("fsl_sub", f"--jobhold={array}", "--parallelenv=smp,2", "sh", "add"))
    wait_until(lambda: user.cluster.state(array) == "r", "the array to start")
    assert "Running" in user.run("fsl_sub_report", array)
    assert "Held" in user.run("fsl_sub_report", last)
    (user.work / "finish").touch()
    assert user.statuses() == [0] * 3
    assert (user.work / "total").read_text() == "13 2\n"
    assert "Finished" in user.run("fsl_sub_report", last)


def test_canu_assembles_a_genome_with_no_grid_options(user_of):
    user = user_of("canu")
    genome = "".join(random.Random(1).choices("ACGT", k=20_000))
    reads = [f">{start}\n{genome[start : start + 3000]}\n" for start in range(0, 17_001, 100)]
    (user.work / "reads.fasta").write_text("".join(reads))
    # Its default of four threads would not fit a small machine.
    options = "-assemble -p tiny -d out genomeSize=20k corThreads=1 -pacbio-corrected reads.fasta"
    user.run("canu", *options.split())
    records = user.finished_jobs()
    assert {record.result.shell_status for record in records} == {0}
    assert {record.parallel_environment for record in records} == {"smp"}
    contig = "".join((user.work / "out/tiny.contigs.fasta").read_text().splitlines()[1:])
    other_strand = contig[::-1].translate(str.maketrans("ACGT", "TGCA"))
    assert len(contig) > 18_000
    assert contig in genome or other_strand in genome


def test_batchspawner_starts_and_stops_a_notebook_server(user_of):
    require(IS_ROOT, "needs root, to give the hub an address for node1")
    user = user_of("batchspawner")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
    token = os.urandom(16).hex()
    (user.work / "hosts").write_text("127.0.0.1 localhost node1\n")
    hub = user.cluster.start(
        *("unshare", "--mount", "sh", "-c", 'mount --bind hosts /etc/hosts && exec "$@"', "sh"),
        *("jupyterhub", "--config", PIPELINES / "jupyterhub_config.py"),
        env=user.env | {"HUB_URL": url, "HUB_TOKEN": token},
    )

    def ask(method, path):
        request = Request(f"{url}/hub/api/{path}", None, {"Authorization": f"token {token}"})
        request.method = method
        with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT) as answer:
            return json.loads(answer.read() or "{}")

    def hub_answers():
        assert hub.poll() is None
        with contextlib.suppress(OSError):
            return ask("GET", "info")

    wait_until(hub_answers, "the hub to start", TIMEOUT)
    ask("POST", "users/root")
    ask("POST", "users/root/server")
    # The hub says so once it has had an answer from the server, on the host that qstat named.
    wait_until(lambda: ask("GET", "users/root")["servers"][""]["ready"], "the server", TIMEOUT)
    assert [(row.name, row.state) for row in user.cluster.rows()] == [("spawner-jupyterhub", "r")]
    ask("DELETE", "users/root/server")
    assert [record.result.reason for record in user.finished_jobs()] == ["deleted"]
    wait_until(lambda: not ask("GET", "users/root")["servers"], "the hub to see the end", TIMEOUT)
