"""qsub and the commands that follow a batch job, where nostray goes beyond Grid Engine.

What both do alike is in scenarios.sh.
"""

import itertools
import os
import re
import signal
import sys
import time
from subprocess import PIPE
from xml.etree import ElementTree

import pytest

from tests.support import wait_until

QUIET = ("-o", "/dev/null", "-j", "y")
SLOW_IMPORTS = {
    *("argparse", "dataclasses", "enum", "json", "pathlib", "psutil", "re", "rich", "shlex"),
    *("signal", "socket", "subprocess", "tomllib", "typing", "zmq"),
}


def wait_for_state(grid, job, state):
    wait_until(lambda: grid.state(job) == state, f"job {job} to be in state {state}")


def accounted(grid, job):
    lines = grid.run("qacct", "-j", job).stdout.splitlines()[1:]
    return {line[:13].strip(): line[13:] for line in lines}


def waiting_qsub(grid, *words):
    qsub = grid.start(
        "qsub", "-sync", "y", "-terse", *QUIET, *words, stdout=PIPE, stderr=PIPE, text=True
    )
    return qsub, int(qsub.stdout.readline())


def test_the_first_line_chooses_the_interpreter_even_from_windows(grid):
    script = f"\ufeff#!{sys.executable}\r\n#$ -cwd -j y -o first-line\r\nprint(6 * 7)\r\n"
    grid.run("qsub", "-sync", "y", input=script.encode(), text=False)
    assert (grid.work / "first-line").read_text() == "42\n"


def test_the_environment_arrives_byte_for_byte(grid):
    odd = {"ODD": "a,b\n\udcff'c", "BASH_FUNC_greet%%": "() {  echo hello\n}", "LANG": "C"}
    stale = {"JOB_ID": "9999", "PE_HOSTFILE": "/stale"}
    script = 'printf %s "$ODD" >odd; greet; echo $JOB_ID ${PE_HOSTFILE-none} ${LC_CTYPE-none}'
    job = grid.submit(script, "-V", env=odd | stale)
    grid.wait_until_gone(job)
    assert (grid.work / "odd").read_bytes() == os.fsencode(odd["ODD"])
    assert grid.output(job) == f"hello\n{job} none none\n"


def test_a_job_can_submit_and_wait_for_another(grid):
    job = grid.submit("qsub -sync y -terse -o /dev/null -j y -b y exit 7 >/dev/null; echo $?")
    grid.wait_until_gone(job)
    assert grid.output(job).endswith("exited with exit code 7.\n7\n")


def test_a_time_with_a_unit_is_refused_with_the_right_spelling(grid):
    answer = grid.run("qsub", "-l", "h_rt=30m", "-b", "y", "true", check=False)
    assert (answer.returncode, answer.stdout) == (1, "")
    assert "00:30:00" in answer.stderr


def test_a_request_that_can_never_be_met_says_so(grid):
    answer = grid.run("qsub", "-terse", "-pe", "smp", "99", "-b", "y", "true")
    assert answer.stderr.startswith("warning: ")
    details = grid.run("qstat", "-j", answer.stdout.strip()).stdout
    assert "scheduling info:            job can never run" in details


def test_a_start_time_is_kept(grid):
    start = int(time.time()) + 2
    job = grid.submit("true", "-a", time.strftime("%Y%m%d%H%M.%S", time.localtime(start)))
    assert grid.result(job).started_at >= start


@pytest.mark.parametrize(("options", "state"), [(["-h"], "hqw"), ([], "r")])
def test_sync_fails_for_a_deleted_job(grid, options, state):
    qsub, job = waiting_qsub(grid, *options, "-b", "y", "sleep", "60")
    wait_for_state(grid, job, state)
    grid.run("qdel", job)
    assert qsub.communicate(timeout=30)[1] == f"Unable to run job {job}\n"
    assert qsub.returncode == 1


def test_interrupting_sync_deletes_the_job(grid):
    qsub, job = waiting_qsub(grid, "-b", "y", "sleep", "60")
    qsub.send_signal(signal.SIGTERM)
    assert qsub.communicate(timeout=30)[1] == "Interrupted!\n"
    assert qsub.returncode == 1
    grid.wait_until_gone(job)


def test_further_signals_do_not_cut_that_deletion_short(grid):
    qsub, job = waiting_qsub(grid, "-b", "y", "sleep", "60")
    signals = itertools.cycle([signal.SIGTERM, signal.SIGINT])
    wait_until(lambda: qsub.send_signal(next(signals)) or qsub.poll(), "qsub to exit")
    assert (qsub.communicate(timeout=30)[1], qsub.returncode) == ("Interrupted!\n", 1)
    grid.wait_until_gone(job)


def test_options_with_no_effect_are_warned_of_before_the_id(grid):
    done = grid.run("sh", "-c", "qsub -terse -h -shell n 2>&1", input="true")
    *warnings, job = done.stdout.splitlines()
    assert [line.split()[:2] for line in warnings] == [["warning:", "-shell"]]
    assert grid.state(int(job)) == "hqw"
    script = "qrsh -inherit -o nowhere -l h_rt=9 $HOSTNAME true"
    job = grid.submit(script, "-pe", "mpi", "2")
    assert grid.result(job).exit_code == 0
    assert [line.split()[1] for line in grid.output(job).splitlines()] == ["-o", "-l"]


def test_sync_tells_of_the_error_state_and_waits_on(grid):
    qsub, job = waiting_qsub(grid, "-wd", "later", "-b", "y", "true")
    complaint = qsub.stderr.readline()
    assert f"Job {job} is in error state (Eqw)" in complaint
    assert f"can't chdir to {grid.work}/later" in complaint
    (grid.work / "later").mkdir()
    grid.run("qmod", "-cj", job)
    qsub.communicate(timeout=30)
    assert qsub.returncode == 0


def test_sync_outlasts_both_daemons(grid):
    wait = "until [ -e go ]; do sleep 0.05; done; exit 9"
    qsub, job = waiting_qsub(grid, "-cwd", "-l", "h_rt=120", "-b", "y", wait)
    wait_for_state(grid, job, "r")
    grid.restart("node1")
    grid.restart("master")
    (grid.work / "go").touch()
    assert qsub.communicate(timeout=60)[1] == f"Job {job} exited with exit code 9.\n"
    assert qsub.returncode == 9
    wait_until(lambda: all(grid.host_state(h).state == "up" for h in grid.hosts), "the hosts")


def test_a_hang_is_explained_by_sync_and_qacct(grid):
    qsub, job = waiting_qsub(grid, "-l", "silence=0.3s", "-b", "y", "sleep", "60")
    assert f"Job {job} ended as hung" in qsub.communicate(timeout=30)[1]
    assert qsub.returncode == 1
    assert accounted(grid, job)["reason"] == "hung"


def test_qacct_names_what_was_left_behind(grid):
    job = grid.submit("setsid sleep 61 & until grep -q ^sleep /proc/$!/cmdline; do :; done")
    grid.wait_until_gone(job)
    record = accounted(grid, job)
    assert (record["failed"], record["exit_status"], record["reason"]) == ("0", "0", "exit")
    assert record["leftover"].endswith(" sleep 61")


def test_what_users_wrote_stays_text(grid):
    name, value = "a<b>&\"'c", "\x1b]0;x\x07\n</a>\udcff"
    job = grid.submit("true", "-h", "-N", name, "-v", "ODD", env={"ODD": value})
    listing = ElementTree.fromstring(grid.run("qstat", "-xml", "-r").stdout)
    assert listing.findtext("job_info/job_list/JB_name") == name
    details = ElementTree.fromstring(grid.run("qstat", "-xml", "-j", job).stdout)
    assert details.findtext(".//VA_value") == r"\x1b]0;x\x07\n</a>\xff"
    assert grid.run("qstat", "-j", job).stdout.replace("\n", "").isprintable()


def test_a_job_on_several_hosts_is_listed_on_each(grid):
    job = grid.submit("sleep 60", "-pe", "mpi", "5")
    wait_for_state(grid, job, "r")
    allocations = {f"all.q@{host}": slots for host, slots in grid.rows(job)[0].hosts.items()}
    assert len(allocations) == 3
    assert len(grid.run("qstat").stdout.splitlines()) == 3
    slaves = [row.split()[-2] for row in grid.run("qstat", "-t").stdout.splitlines()[3:]]
    assert {queue: slaves.count(queue) for queue in slaves} == allocations
    queues = ElementTree.fromstring(grid.run("qstat", "-f", "-xml").stdout).iter("Queue-List")
    assert {q.findtext("name"): int(q.findtext("job_list/slots")) for q in queues} == allocations
    hosts = ElementTree.fromstring(grid.run("qhost", "-xml", "-q", "-j").stdout)
    assert [host.get("name") for host in hosts.iterfind("host[job]")] == grid.hosts
    summary = grid.run("qstat", "-g", "c").stdout.splitlines()[2].split()
    assert summary[2:6] == ["5", "0", "7", "12"]


def test_usage_is_shown_but_a_silent_host_is_not_waited_for(grid):
    hold_memory = (
        "data = b'x' * (64 << 20); print('held', flush=True); __import__('time').sleep(60)"
    )
    job = grid.submit(f'{sys.executable} -c "{hold_memory}"', "-l", "h=node3")
    grid.wait_for_output(job, "held")
    line = r"^usage         1: +cpu=00:00:\d\d, .* vmem=(\d+)\.\d{3}M, maxvmem="
    usage = wait_until(lambda: re.search(line, grid.run("qstat", "-j", job).stdout, re.M), "usage")
    assert 64 <= int(usage[1]) < 128
    grid.signal("node3", signal.SIGSTOP)
    try:
        details = grid.run("qstat", "-j", job).stdout
    finally:
        grid.signal("node3", signal.SIGCONT)
    assert f"job_number:                 {job}\n" in details
    assert "\nusage " not in details


@pytest.mark.parametrize("words", [["-u", "*", ""], ["-u", "*", ","], ["-u", "", "all"]])
def test_an_unset_variable_does_not_widen_a_deletion(grid, words):
    job = grid.submit("true", "-h")
    refused = grid.run("qdel", *words, check=False)
    assert grid.state(job) == "hqw"
    assert refused.returncode == 1
    assert "is empty" in refused.stderr


def test_all_is_a_name_like_any_other(grid):
    job = grid.submit("true", "-h")
    for command in (["qdel"], ["qrls"], ["qmod", "-sj"], ["nostray", "kill"]):
        assert grid.run(*command, "all", check=False).returncode != 0
    assert grid.state(job) == "hqw"


def test_listings_take_the_same_patterns_as_submissions(grid):
    listed = grid.run("qstat", "-f", "-q", "!x@NODE*&!(node1|node3)").stdout
    assert [name for name in ("node1", "node2", "node3") if name in listed] == ["node2"]
    listed = grid.run("nostray", "hosts", "!(node1|node3)&node*").stdout
    assert [name for name in ("node1", "node2", "node3") if name in listed] == ["node2"]
    for command in (["qstat", "-q"], ["qstat", "-u"], ["nostray", "hosts"]):
        assert "is never closed" in grid.run(*command, "!(a", check=False).stderr


def test_users_see_and_control_their_own_jobs(grid, two_users):
    owner, other = two_users
    job = grid.submit("true", "-h", "-v", "SECRET=hunter2", user=owner)
    assert grid.run("qstat", user=other).stdout == ""
    assert owner.pw_name[:12] in grid.run("qstat", "-u", "*", user=other).stdout
    assert "hunter2" not in grid.run("qstat", "-j", job, user=other).stdout
    refused = grid.run("qdel", job, user=other, check=False)
    assert refused.returncode == 1
    assert "necessary privileges" in refused.stdout
    assert grid.state(job) == "hqw"


@pytest.mark.parametrize(
    "line", ["qsub -sync y -o /dev/null -j y -b y true", "qstat", "qdel 99999", "qrsh true"]
)
def test_quick_commands_import_nothing_slow(grid, line):
    grid.submit("true", "-h")
    program = (
        "import sys; before = set(sys.modules)\n"
        "from nostray.cli.main import main\n"
        "main(sys.argv[1], sys.argv[2:])\n"
        "print(*set(sys.modules) - before)"
    )
    answer = grid.run(sys.executable, "-I", "-c", program, *line.split())
    imported = set(answer.stdout.splitlines()[-1].split())
    assert (answer.stderr, "nostray.cli.client" in imported) == ("", True)
    assert not imported & SLOW_IMPORTS
