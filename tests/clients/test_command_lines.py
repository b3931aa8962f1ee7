"""The command lines of tools that the quick tests do not install, read back as each reads them."""

import re
import shlex
import time
from datetime import datetime
from xml.etree import ElementTree

import pytest

from tests.cluster import Cluster
from tests.support import wait_until


@pytest.fixture(scope="module")
def site():
    settings = ['master.queues."all.q".notify_delay=0.5', 'execd.gpus=["0"]']
    with Cluster(hosts=1, settings=settings) as running:
        yield running


def shell(site, line, **options):
    return site.run("bash", "-c", line, **options)


def test_nextflow(site):
    folder = site.work / "task dir"
    folder.mkdir()
    (folder / ".command.run").write_text(
        f"""#!/bin/bash
#$ -N nf-ALIGN_(1)
#$ -o "{folder}/.command.log"
#$ -j y
#$ -terse
#$ -notify
#$ -q all.q
#$ -l slots=2
#$ -l h_rt=00:10:00
#$ -l h_rss=200M,mem_free=200M
trap 'echo 140 >"{folder}/.exitcode"; exit 140' TERM INT USR2
echo $NSLOTS slots
sleep 60 & wait
"""
    )
    job = shell(site, "qsub -terse .command.run 2>&1", cwd=folder).stdout.splitlines()[-1]
    log = folder / ".command.log"
    wait_until(lambda: log.exists() and log.read_text() == "2 slots\n", "the task to start")
    rows = [line.split() for line in shell(site, "qstat -q all.q 2>&1").stdout.splitlines()[2:]]
    assert {row[0]: row[4] for row in rows} == {job: "r"}
    site.run("qdel", job)
    site.wait_until_gone(int(job))
    assert (folder / ".exitcode").read_text() == "140\n"


def test_cromwell(site):
    (site.work / "script").write_text("until [ -e finish ]; do sleep 0.05; done; echo $NSLOTS")
    line = (
        f"qsub -terse -V -b y -N cromwell_1a2b_hello -wd {site.work} -o stdout.qsub "
        "-e stderr.qsub -pe smp 2 -l mem_free=0.1g -q all.q /usr/bin/env bash script"
    )
    job = int(re.search(r"(\d+)", shell(site, line).stdout)[1])
    assert site.run("qstat", "-j", job, check=False).returncode == 0
    (site.work / "finish").touch()
    wait_until(lambda: site.run("qstat", "-j", job, check=False).returncode, "the job to end")
    assert (site.work / "stdout.qsub").read_text() == "2\n"


def test_toil(site):
    value = "it's a, b"
    answer = site.run(
        *("qsub", "-V", "-b", "y", "-terse", "-j", "y", "-cwd", "-N", "toil_job_1", "-h"),
        *("-v", f"ODD={shlex.quote(value)},PLAIN=1", "-hard", "-l", "vf=204800K,h_vmem=204800K"),
        *("-pe", "smp", "1", "-o", "toil.$JOB_ID.out", "-e", "toil.$JOB_ID.err"),
        *("printenv", "ODD", "PLAIN", "ABSENT"),
    )
    job = int(answer.stdout.split("\n")[0])
    fields = site.run("qstat").stdout.splitlines()[2].split()
    submitted = time.mktime(time.strptime(" ".join(fields[5:7]), "%m/%d/%Y %H:%M:%S"))
    assert submitted == int(site.rows(job)[0].submitted_at)
    site.run("qrls", job)
    complaint = wait_until(lambda: site.run("qstat", "-j", job, check=False).stderr, "the end")
    assert "Following jobs do not exist" in complaint
    record = dict(line.split()[:2] for line in site.run("qacct", "-j", job).stdout.splitlines()[1:])
    assert (record["failed"], record["exit_status"]) == ("0", "1")
    assert (site.work / f"toil.{job}.out").read_text() == f"{value}\n1\n"


def test_kaldi(site):
    (site.work / "train.sh").write_text(
        "#!/bin/bash\necho task $SGE_TASK_ID $CUDA_VISIBLE_DEVICES\n"
    )
    shell(
        site,
        "qsub -v PATH -cwd -S /bin/bash -j y -l arch=*64* -o train.log -l mem_free=1M,ram_free=1M "
        "-l gpu=1 -q '*.q' -pe smp 2 -tc 1 -t 1:2 train.sh >>train.log 2>&1",
    )
    log = site.work / "train.log"
    job = re.search(r"Your job\S* (\d+)[. ].+ has been submitted", log.read_text())[1]
    complaint = wait_until(lambda: site.run("qstat", "-j", job, check=False).stderr, "the end")
    assert not re.search("qmaster|gdi request", complaint)
    assert site.run("qstat", "-j", job, check=False).returncode == 1
    assert [line for line in log.read_text().splitlines() if line.startswith("task")] == [
        "task 1 0",
        "task 2 0",
    ]


def submit_as_open_ondemand(site, *options):
    answer = site.run(
        *("qsub", "-r", "yes", "-v", "A=b", "-wd", site.work, "-N", "sys-dashboard-jupyter"),
        *("-o", site.work / "output.log", "-q", "all.q", "-l", "h_rt=00:10:00", *options),
        input="#!/bin/bash\nsleep 60\n",
    )
    return re.search(r"Your job(?:-array)? (\d+)", answer.stdout)[1]


def ask_as_open_ondemand(site, *options):
    return ElementTree.fromstring(site.run("qstat", "-r", "-xml", *options).stdout)


def test_open_ondemand_follows_a_job(site):
    job = submit_as_open_ondemand(site, "-h", "-pe", "smp", "2")
    held = ask_as_open_ondemand(site, "-j", job)
    expected = {
        "JB_job_number": job,
        "JB_job_name": "sys-dashboard-jupyter",
        "JB_owner": site.rows(int(job))[0].owner,
        "JB_submission_time": str(int(site.rows(int(job))[0].submitted_at)),
        "QR_name": "all.q",
        "*[CE_name='h_rt']/CE_stringval": "600",
        "JB_pe_range//RN_min": "2",
        "JB_stdout_path_list//PN_path": str(site.work / "output.log"),
        "JB_ja_tasks": None,  # even an empty one would mean "running"
    }
    assert {path: held.findtext(f".//{path}") for path in expected} == expected
    (listed,) = ask_as_open_ondemand(site, "-u", "*").iter("job_list")
    expected = {
        "JB_job_number": job,
        "JB_name": "sys-dashboard-jupyter",
        "state": "hqw",
        "slots": "2",
        "hard_req_queue": "all.q",
        "hard_request[@name='h_rt']": "600",
    }
    assert {path: listed.findtext(path) for path in expected} == expected

    site.run("qrls", job)
    wait_until(lambda: site.state(int(job)) == "r", "the job to start")
    started = ask_as_open_ondemand(site, "-j", job).findtext(".//JB_ja_tasks//JAT_start_time")
    (listed,) = ask_as_open_ondemand(site, "-u", "*").iter("job_list")
    assert listed.findtext("state") == "r"
    in_listing = datetime.fromisoformat(listed.findtext("JAT_start_time"))
    assert int(in_listing.timestamp()) == int(started)

    site.run("qdel", job)
    site.wait_until_gone(int(job))
    # It raises an error unless this exits with 0.
    gone = site.run("qstat", "-r", "-xml", "-j", job).stdout
    assert "unknown_jobs" in gone
    assert "JB_job_number" not in gone


def test_open_ondemand_reads_the_tasks_of_an_array(site):
    job = submit_as_open_ondemand(site, "-t", "1-7:2", "-tc", "1")
    wait_until(lambda: site.state(int(job)) == "r", "the first task")
    details = ask_as_open_ondemand(site, "-j", job)
    assert [end.text for end in details.find(".//task_id_range")] == ["1", "7", "2"]
    assert [task.text for task in details.iter("JAT_task_number")] == ["1"]
    listing = ask_as_open_ondemand(site, "-u", "*")
    assert [tasks.text for tasks in listing.iter("tasks")] == ["1", "3-7:2"]
    site.run("qdel", job)
    site.wait_until_gone(int(job))
