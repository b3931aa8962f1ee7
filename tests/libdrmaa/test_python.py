"""drmaa-python, unmodified."""

import multiprocessing
import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from nostray.common.protocol.user_master import DescribeJobs, JobDetails
from tests.libdrmaa.support import library_in
from tests.support import wait_until


def template(session, *words, **attributes):
    made = session.createJobTemplate()
    defaults = {"workingDirectory": ".", "outputPath": ":$JOB_ID.out", "joinFiles": True}
    for name, value in {
        "remoteCommand": words[0],
        "args": words[1:],
        **defaults,
        **attributes,
    }.items():
        setattr(made, name, value)
    return made


def run(session, *words, **attributes):
    return session.runJob(template(session, *words, **attributes))


def spec_of(cluster, job):
    return cluster.ask(DescribeJobs(jobs=[job]), JobDetails).jobs[0].spec


def helpers(cluster):
    program = str(library_in(cluster.env["SGE_ROOT"]).with_name("nostray-drmaa"))
    return [it for it in psutil.process_iter(["cmdline"]) if program in (it.info["cmdline"] or [])]


def test_what_has_no_effect_is_warned_of_once(session, capfd):
    for _ in range(2):
        job = template(session, "true", nativeSpecification="-h -js 5", softRunDurationLimit=b"9")
        assert len(session.runBulkJobs(job, 1, 2, 1)) == 2
    said = [line.partition(" has no effect")[0] for line in capfd.readouterr().err.splitlines()]
    assert said == ["libdrmaa: warning: -js", "libdrmaa: warning: drmaa_duration_slimit"]


def test_the_attributes_for_mail_are_obeyed(cluster, session):
    job = run(session, "true", nativeSpecification="-h -m e", email=["a@b"], blockEmail=True)
    spec = spec_of(cluster, job)
    assert (spec.mail_to, spec.mail_events) == (["a@b"], "")


def test_arguments_and_variables_arrive_intact(cluster, session):
    script = cluster.work / "intact.sh"
    script.write_text('#!/bin/bash\n#$ -bogus\nprintf "[%s]" "$@" "$A" "$JOB_NAME" "$PWD"\n')
    script.chmod(0o755)
    attributes = {"jobEnvironment": {"A": "x,'y'=\n"}, "jobName": "named"}
    before = int(time.time())
    job = run(session, str(script), "a b", "", "$HOME", nativeSpecification="-N not", **attributes)
    info = session.wait(job)
    assert (info.jobId, info.hasExited, info.exitStatus) == (job, True, 0)
    assert cluster.output(job) == f"[a b][][$HOME][x,'y'=\n][named][{cluster.work}]"
    times = [float(info.resourceUsage[f"{name}_time"]) for name in ("submission", "start", "end")]
    assert before <= times[0] <= times[1] <= times[2] <= time.time()
    assert {"cpu", "maxvmem", "ru_wallclock", "ru_maxrss"} <= info.resourceUsage.keys()


@pytest.mark.parametrize(
    ("words", "attributes", "state", "expected"),
    [
        (["sh", "-c", "exit 3"], {}, "done", (True, 3, "", False)),
        (["sh", "-c", "kill -TERM $$"], {}, "done", (False, 143, "SIGTERM", False)),
        (["sleep", "30"], {"hardWallclockTimeLimit": b"1"}, "done", (False, 137, "SIGKILL", False)),
        (["sh", "-c", "exit 100"], {}, "failed", (False, 100, "", True)),
        (["/no/such/program"], {}, "failed", (False, 127, "", True)),
        (["true"], {"outputPath": ":/no/such/file"}, "failed", (False, 1, "", True)),
    ],
)
def test_endings(cluster, session, words, attributes, state, expected):
    job = run(session, *words, **attributes)
    wait_until(lambda: session.jobStatus(job) == state, state)
    info = session.wait(job, session.TIMEOUT_NO_WAIT)
    assert (info.hasExited, info.exitStatus, info.terminatedSignal, info.wasAborted) == expected
    assert session.jobStatus(job) == state
    assert not cluster.rows()


def test_control_follows_a_job_through_its_states(drmaa, session):
    job = run(session, "sleep", "60", jobSubmissionState="drmaa_hold")
    follower = run(session, "true", nativeSpecification=f"-hold_jid {job}")
    later = run(session, "true", startTime="2099/01/01 00:00")
    states = [session.jobStatus(each) for each in (job, follower, later)]
    assert states == ["user_on_hold", "system_on_hold", "queued_active"]
    session.control(later, "hold")
    assert session.jobStatus(later) == "user_on_hold"
    session.control(job, "release")
    wait_until(lambda: session.jobStatus(job) == "running", "the job to run")
    with pytest.raises(drmaa.errors.ResumeInconsistentStateException):
        session.control(job, "resume")
    session.control(job, "suspend")
    assert session.jobStatus(job) == "user_suspended"
    session.control(job, "resume")
    assert session.jobStatus(job) == "running"
    session.control(job, "terminate")
    assert session.wait(job).wasAborted
    assert session.wait(follower).hasExited
    with pytest.raises(drmaa.InvalidJobException):
        session.jobStatus("999999")


def test_bulk_jobs_fill_their_placeholders(cluster, session):
    for task in (1, 3):
        (cluster.work / f"task{task}").mkdir()
        (cluster.work / f"task{task}" / "in").write_text(f"input {task}")
    paths = {
        "workingDirectory": "$drmaa_hd_ph$/task$drmaa_incr_ph$",
        "inputPath": ":$drmaa_wd_ph$/in",
        "outputPath": "somehost:$drmaa_wd_ph$/../out.$drmaa_incr_ph$",
    }
    made = template(session, "cat", jobSubmissionState="drmaa_hold", **paths)
    first, deleted, last = session.runBulkJobs(made, 1, 3, 1)
    session.control(deleted, "terminate")
    session.control(first, "release")
    session.synchronize([first, deleted], 30)
    assert list(map(session.jobStatus, (first, deleted, last))) == [
        "done",
        "failed",
        "user_on_hold",
    ]
    session.control(last, "release")
    session.wait(last)
    assert [(cluster.work / f"out.{task}").read_text() for task in (1, 3)] == ["input 1", "input 3"]


def test_a_submission_sees_the_host_as_it_is_now(cluster, session, monkeypatch, public_tmp):
    (public_tmp / ".sge_request").write_text("-A from-here")
    (public_tmp / "job.sh").write_text("#$ -N embedded\n")
    made = template(session, "job.sh", nativeSpecification="-h -b n -V")
    monkeypatch.chdir(public_tmp)
    for value in ("first", "second"):
        monkeypatch.setenv("LOGNAME", value)
        spec = spec_of(cluster, session.runJob(made))
        assert spec.environment[b"LOGNAME"] == spec.origin[b"SGE_O_LOGNAME"] == value.encode()
    assert spec.directory == spec.origin[b"SGE_O_WORKDIR"] == bytes(public_tmp)
    assert (spec.account, spec.name) == ("from-here", "embedded")


def test_job_categories_come_from_qtask_files(cluster, drmaa, session):
    (cluster.work / ".qtask").write_text("big -A user -p -1\nfixed -A user\n")
    (cluster.dir / "sge/default/common/qtask").write_text("big -A cell\n!fixed -A cell\n")
    for category, account in (("big", "user"), ("fixed", "cell")):
        job = run(session, "true", jobCategory=category, nativeSpecification="-h -p -2")
        assert (spec_of(cluster, job).account, spec_of(cluster, job).priority) == (account, -2)
    with pytest.raises(drmaa.DeniedByDrmException, match="unknown job category"):
        run(session, "true", jobCategory="other")


@pytest.mark.parametrize(
    ("native", "reason"),
    [
        ("-bogus", "invalid option"),
        ("-l bogus=1", "unknown resource"),
        ("-pe smp 999", "no suitable queues"),
        ("-N 'open", "never closed"),
        ("-j y stray", "not an option"),
        ("-t 1-5", "drmaa_run_bulk_jobs"),
        ("-help", "command line"),
        ("-b n", "error opening"),
    ],
)
def test_refusals_say_why(drmaa, session, native, reason):
    with pytest.raises(drmaa.DeniedByDrmException, match=reason):
        run(session, "true", nativeSpecification=native)


def test_a_native_specification_has_no_comments(cluster, session):
    spec = spec_of(cluster, run(session, "sleep", "60", nativeSpecification="-N lane#2 -l h_rt=99"))
    assert (spec.name, spec.resources) == ("lane#2", {"h_rt": "99"})


def test_a_limit_that_the_binding_garbles_is_not_dropped_silently(drmaa, session):
    with pytest.raises(drmaa.errors.InvalidAttributeFormatException, match="h_rt"):
        template(session, "true", hardWallclockTimeLimit=60)


def test_controlling_a_session_leaves_other_jobs_alone(cluster, drmaa, session):
    other = str(cluster.submit("true", "-h"))
    run(session, "true", nativeSpecification="-h")
    session.control(session.JOB_IDS_SESSION_ALL, "terminate")
    assert [row.job for row in cluster.rows()] == [int(other)]
    assert session.jobStatus(other) == "user_on_hold"
    with pytest.raises(drmaa.InvalidJobException):
        session.wait(other)
    session.control(other, "terminate")


def test_calls_ride_out_the_death_of_both_daemons(cluster, session):
    held = run(session, "sh", "-c", "exit 5", nativeSpecification="-h")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(session.wait, held, 90)
        for daemon in ("master", "node1"):
            cluster.kill(daemon)
        submitting = threads.submit(run, session, "sh", "-c", "exit 6")
        for daemon in ("node1", "master"):
            cluster.revive(daemon)
        session.control(held, "release")
        assert waiting.result().exitStatus == 5
        assert submitting.result() == str(int(held) + 1)
    assert session.wait(submitting.result()).exitStatus == 6


def test_a_rejoined_session_misses_no_ending(cluster, drmaa, session):
    early, late = (run(session, "sh", "-c", f"exit {n}", nativeSpecification="-h") for n in (1, 2))
    other = cluster.submit("true", "-h")
    contact = session.contact
    (helper,) = helpers(cluster)
    helper.kill()
    with pytest.raises(drmaa.DrmCommunicationException, match=contact):
        session.wait(early)
    session.exit()
    cluster.run("qrls", early)
    cluster.wait_until_gone(int(early))
    session.initialize(contact)
    assert session.wait(session.JOB_IDS_SESSION_ANY, session.TIMEOUT_NO_WAIT).exitStatus == 1
    session.control(session.JOB_IDS_SESSION_ALL, "release")
    assert session.wait(session.JOB_IDS_SESSION_ANY).jobId == late
    with pytest.raises(drmaa.InvalidJobException):
        session.wait(session.JOB_IDS_SESSION_ANY, 30)
    cluster.run("qdel", other)


def test_the_helper_dies_with_its_host_though_a_fork_lives_on(cluster, drmaa):
    program = (
        "import drmaa, os, sys; drmaa.Session().initialize(); "
        "os.fork() and print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as host:
        assert host.stdout.readline()
        assert len(helpers(cluster)) == 1
        host.send_signal(signal.SIGKILL)
        wait_until(lambda: not helpers(cluster), "the helper to exit")


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fork_during_a_call_ties_up_nothing_in_the_helper(cluster, session):
    session.wait(run(session, "true"))  # so that the helper has made all its connections
    held = run(session, "true", nativeSpecification="-h")
    (helper,) = helpers(cluster)
    at_rest = helper.num_fds()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(session.wait, held, 30)
        wait_until(
            lambda: session.jobStatus(held) and helper.num_fds() > at_rest, "a second socket"
        )
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        child.start()
        try:
            session.control(held, "release")
            waiting.result()
            wait_until(lambda: helper.num_fds() == at_rest, "the helper to close a socket")
        finally:
            child.kill()
            child.join()


def test_jobs_belong_to_the_hosts_user(cluster, drmaa, two_users):
    roots = cluster.submit("true", "-h")
    program = f"""if True:
        import drmaa, pytest
        with drmaa.Session() as session:
            job = drmaa.JobTemplate(remoteCommand="id", args=["-un"], workingDirectory=".")
            job.outputPath = ":whose"
            session.wait(session.runJob(job))
            pytest.raises(drmaa.AuthorizationException, session.control, "{roots}", "terminate")
    """
    library = {"DRMAA_LIBRARY_PATH": os.environ["DRMAA_LIBRARY_PATH"]}
    cluster.run(sys.executable, "-c", program, user=two_users[0], env=library)
    assert pwd.getpwnam((cluster.work / "whose").read_text().strip()) == two_users[0]
    cluster.run("qdel", roots)


def test_a_session_that_cannot_start_says_why(cluster, drmaa, monkeypatch, tmp_path):
    def complaint():
        host = [sys.executable, "-c", "import drmaa; drmaa.Session().initialize()"]
        return subprocess.run(host, capture_output=True, text=True).stderr

    monkeypatch.setenv("NOSTRAY_SOCKET", str(tmp_path / "absent"))
    assert "code 2: unable to send message to qmaster: no execd answers" in complaint()
    monkeypatch.setenv(
        "DRMAA_LIBRARY_PATH", shutil.copy(os.environ["DRMAA_LIBRARY_PATH"], tmp_path)
    )
    assert f"code 10: cannot start {tmp_path}/nostray-drmaa: No such file" in complaint()
    (tmp_path / "nostray-drmaa").write_text(f"#!{sys.executable}\nimport uninstalled\n")
    (tmp_path / "nostray-drmaa").chmod(0o755)
    assert "uninstalled" in complaint()
