"""qstat, qhost, qconf, qquota and qacct, where nostray goes beyond Grid Engine.

What both do alike is in listings.sh.
"""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from nostray.cli.main import COMMANDS
from tests.cluster import Cluster
from tests.support import require, wait_until

SETTINGS = (
    'master.queues."all.q".parallel_environments=["mpi", "smp"]',
    'master.queues."lab.q"={hosts=["node2"], users=["%root"], max_resources={h_rt="48:00:00"}}',
    'master.host_groups.second=["node2"]',
    'master.quotas=[{name="ram", max={memory="1G"}}]',
    'master.resources.tier={kind="text"}',
    'execd.resources={tier="fast"}',
)


@pytest.fixture(scope="module")
def cluster():
    with Cluster(hosts=2, settings=SETTINGS) as running:
        yield running


def words(grid, *command):
    return grid.run(*command).stdout.split()


def running(grid, *options):
    job = grid.submit("sleep 300", *options)
    wait_until(lambda: grid.state(job) == "r", "the job to start")
    return job


def consumable_memory(cluster):
    rows = [line.split() for line in cluster.run("qconf", "-sc").stdout.splitlines()[2:]]
    return [(row[0], row[5]) for row in rows if row[2] == "MEMORY" and row[5] != "NO"]


def test_exactly_one_name_for_memory_is_consumable(cluster):
    assert consumable_memory(cluster) == [("mem_free", "JOB")]
    with Cluster(hosts=1, settings=['master.resources.mem={kind="memory"}']) as site:
        assert consumable_memory(site) == [("mem", "YES")]


def test_a_resource_is_requestable_exactly_if_qsub_takes_it(cluster):
    samples = {"MEMORY": "1G", "TIME": "60", "BOOL": "false", "INT": "1", "DOUBLE": "1"}
    rows = [line.split() for line in cluster.run("qconf", "-sc").stdout.splitlines()[2:]]
    texts = {"on_hang": "warn", "done_when": "x", "mem_total": "1M"}
    values = {row[0]: texts.get(row[0]) or samples.get(row[2], "*") for row in rows}
    for column in (0, 1):
        taken = ",".join(f"{row[column]}={values[row[0]]}" for row in rows if row[4] == "YES")
        cluster.run("qdel", cluster.submit("true", "-h", "-l", taken))
    for name in {name for row in rows if row[4] == "NO" for name in row[:2]}:
        refusal = cluster.run("qsub", "-l", f"{name}=1", "-b", "y", "true", check=False).stderr
        assert f'"{name}" is only shown, and cannot be requested' in refusal
    assert "only shown" in cluster.run("qhost", "-l", "load_avg=1", check=False).stderr


def test_queues_are_picked_by_group_limit_and_host_value(cluster):
    everywhere = ["all.q@node1", "all.q@node2"]
    assert words(cluster, "qselect", "-U", "root") == [*everywhere, "lab.q@node2"]
    assert words(cluster, "qselect", "-U", "nobody") == everywhere
    assert words(cluster, "qselect", "-l", "h_rt=49:00:00,tier=f*") == everywhere
    assert cluster.run("qselect", "-l", "tier=slow", check=False).returncode == 1
    assert "h_rt                  48:00:00\n" in cluster.run("qconf", "-sq", "lab.q").stdout
    assert words(cluster, "qconf", "-su", "queue_lab.q")[-1] == "@root"


def test_grid_engines_shortcuts_are_taken(cluster):
    assert words(cluster, "qselect", "-l", "q=lab.q,mt=1M") == ["lab.q@node2"]
    for request in ("p=100000", "mt=1000T"):
        answer = cluster.run("qsub", "-w", "e", "-l", request, "-b", "y", "true", check=False)
        assert "no suitable queues" in answer.stderr


def test_accounting_is_selected_by_host_group(grid):
    jobs = [grid.submit("true", "-A", "grouped", "-l", f"h=node{n}") for n in (1, 2)]
    for job in jobs:
        grid.wait_until_gone(job)
    for option, pattern, host in (
        ("-h", "@second", "node2"),
        ("-h", "!@second", "node1"),
        ("-q", "*@@second", "node2"),
        ("-q", "*@!@second", "node1"),
    ):
        lines = grid.run("qacct", "-dump", "-A", "grouped", option, pattern).stdout.splitlines()
        assert [line.split(":")[1] for line in lines if line[0] != "#"] == [host]


def test_what_a_job_holds_shows_in_resources_and_quotas(grid):
    running(grid, "-q", "all.q@node1", "-pe", "smp", "3", "-l", "mem_free=100M")
    assert words(grid, "qstat", "-F", "slots,tier", "-q", "all.q@node1", "-u", "x")[-2:] == [
        "hf:tier=fast",
        "qc:slots=1",
    ]
    assert [it for it in words(grid, "qhost", "-l", "slots=2") if "node" in it] == ["node2"]
    assert "all.q@node1" in words(grid, "qselect", "-l", "slots=2")
    assert "memory=100.000M/1.000G" in words(grid, "qquota", "-l", "h_vmem")
    assert words(grid, "qquota", "-l", "slots") == []


def test_a_drained_host_is_explained(grid):
    grid.run("nostray", "drain", "node2", "--reason", "new <disk>")
    try:
        assert words(grid, "qselect", "-qs", "d") == ["all.q@node2", "lab.q@node2"]
        assert "\thost node2 is drained: new <disk>" in grid.run("qstat", "-explain", "d").stdout
        document = ElementTree.fromstring(grid.run("qstat", "-explain", "d", "-xml").stdout)
        assert "new <disk>" in document.findtext(".//load_alarm_reason")
        job = grid.submit("true", "-q", "lab.q")
        answer = grid.run("qstat", "-j").stdout
        assert 'queue instance "lab.q@node2" dropped because it is disabled' in answer
        assert f"\n\t{job}\n" in answer
        document = ElementTree.fromstring(grid.run("qstat", "-j", "-xml").stdout)
        assert document.findtext(".//ULNG_value") == str(job)
    finally:
        grid.run("nostray", "resume", "node2")


def test_details_of_one_task_and_options_that_do_not_apply(grid):
    job = grid.submit("sleep 300", "-t", "1-2")

    def usage(word):
        lines = grid.run("qstat", "-j", word).stdout.splitlines()
        return [line.split()[1] for line in lines if line.startswith("usage")]

    wait_until(lambda: usage(job) == ["1:", "2:"], "both tasks to report")
    wait_until(lambda: usage(f"{job}.2") == ["2:"], "one task to be shown")
    assert grid.run("qstat", "-r", "-xml", "-j", job).stderr == ""
    assert grid.run("qstat", "-j", job, "-s", "p").stderr == "warning: -s has no effect with -j\n"


def test_a_task_in_error_is_in_the_xml(grid):
    job = grid.submit("true", "-wd", "/absent")
    wait_until(lambda: grid.state(job) == "Eqw", "the job to fail")
    task = ElementTree.fromstring(grid.run("qstat", "-j", job, "-xml").stdout).find(
        ".//JB_ja_tasks"
    )
    assert "/absent" in task.findtext(".//JAT_message_list//QIM_message")
    assert task.find(".//JAT_start_time") is None


@pytest.fixture(scope="module")
def worked(cluster, tmp_path_factory):
    """A job that holds 64 MiB for three seconds, and writes 8 MiB. With its live usage."""
    program = (
        "import os, time; held = b'x' * (64 << 20); file = open('written', 'wb');"
        "file.write(held[: 8 << 20]); file.flush(); os.fsync(file.fileno()); time.sleep(3)\n"
        "while not os.path.exists('enough'): time.sleep(0.1)"
    )
    job = cluster.submit(f'{sys.executable} -c "{program}"', "-A", "a:b", "-l", "h_rt=0:2:0")

    def live():
        document = ElementTree.fromstring(cluster.run("qstat", "-j", job, "-xml").stdout)
        usage = {it[0].text: float(it[1].text) for it in document.iter("scaled")}
        return usage if usage.get("mem", 0) > 0.05 else None

    usage = wait_until(live, "the job to have used memory", timeout=90)
    (cluster.work / "enough").touch()
    cluster.wait_until_gone(job)
    return job, usage


def test_memory_and_io_are_summed(cluster, worked):
    job, live = worked
    wall, _, _, _, memory, io, _ = map(float, words(cluster, "qacct", "-A", "a:b")[-7:])
    assert 0.1 < memory < (wall + 1) / 8
    (record,) = cluster.records(job)
    usage = record.result.usage
    assert io == pytest.approx((usage.read_bytes + usage.written_bytes) / 2**30, abs=0.001)
    if usage.written_bytes:  # a folder in memory has no such count
        assert min(io, live["io"]) >= 0.007


def test_grid_engine_reads_the_accounting_file_as_we_do(cluster, worked):
    theirs = Path("/usr/lib/gridengine/qacct")
    require(theirs.exists() and os.geteuid() == 0, "needs root and Debian's Grid Engine")
    job, _ = worked
    file = cluster.work / "accounting"
    file.write_text(cluster.run("qacct", "-dump").stdout)
    assert {line.count(":") for line in file.read_text().splitlines()[4:]} == {44}

    def fields(text):
        lines = [line.split() for line in text.splitlines()]
        # Grid Engine shows the kilobytes of ru_maxrss as bytes; the other two are rounded twice.
        return [it for it in lines if it[0] not in ("ru_maxrss", "mem", "io", "reason")]

    with_sge = Path(__file__).parents[3] / "scripts" / "with-sge"
    command = [with_sge, "qacct", "-f", file, "-j", str(job)]
    answer = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ours = cluster.run("qacct", "-f", file, "-j", job).stdout
    assert fields(answer) == fields(ours)
    assert ["category", "-l", "h_rt=120"] in fields(ours)
    assert words(cluster, "qacct", "-f", file, "-o")[-1] == words(cluster, "qacct", "-o")[-1]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("a:b\n", "accounting:1: the line has 2 fields"),
        ("#\n" + "nan:" * 44 + "0\n", "accounting:2: jobnumber is not a number"),
        ("x" * (2 << 20), "longer than"),
    ],
    ids=["short", "nan", "long"],
)
def test_a_bad_accounting_file_is_refused(cluster, tmp_path, content, problem):
    (tmp_path / "accounting").write_text(content)
    answer = cluster.run("qacct", "-f", tmp_path / "accounting", check=False)
    assert (answer.returncode, answer.stdout) == (1, "")
    assert problem in answer.stderr


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("qconf -mq all.q", "[queues.NAME]"),
        ("qconf -Ap file", "[parallel_environments.NAME]"),
        ("qconf -sql -mc", "[resources.NAME]"),
        ("qconf -aattr hostgroup hostlist a @b", "[host_groups]"),
        ("qconf -mattr exechost complex_values a=1 b", "execd.toml"),
        ("qconf -Mrqs file", "[[quotas]]"),
        ("qconf -au ann lab", "edit users"),
        ("qconf -am ann", "edit managers"),
        ("qconf -km", "systemctl stop"),
        ("qconf -sq (", '"("'),
        ("qconf -sobjl x y z", "takes queue"),
        ("qstat -l h_rt=soon", "h_rt"),
        ("qstat -qs x", "unknown queue state: x"),
        ("qstat -s hx", '"-s x"'),
        ("qstat -pe (", '"("'),
        ("qselect -l =", "NAME=VALUE"),
        ("qquota -h (", '"("'),
        ("qacct -slots many", "whole number"),
        ("qacct -q (", '"("'),
        ("qacct -f /absent", "No such file"),
    ],
)
def test_refusals_name_the_cause_or_the_setting(cluster, line, text):
    answer = cluster.run(*line.split(), check=False)
    assert (answer.returncode, answer.stdout) == (1, "")
    assert text in answer.stderr
    assert "Traceback" not in answer.stderr


def test_a_command_that_we_lack_says_so(cluster):
    for name in ["qmake", *(name for name, module in COMMANDS.items() if not module)]:
        path = {"PATH": cluster.env["PATH"].split(":")[0]}
        answer = cluster.run(name, "-help", check=False, env=path)
        assert answer.returncode == 127
        assert answer.stderr.startswith(f"{name}: nostray does not have this Grid Engine command; ")


def test_qts_qmake_is_found_and_grid_engines_is_not(cluster, tmp_path):
    folders = [tmp_path / "sge" / "bin" / "lx-amd64", tmp_path / "qt"]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "qmake").write_text(f'#!/bin/sh\necho {folder.name} "$1"\n')
        (folder / "qmake").chmod(0o755)
    path = ":".join([cluster.env["PATH"].split(":")[0], *map(str, folders)])
    assert cluster.run("qmake", "a  b", env={"PATH": path}).stdout == "qt a  b\n"
