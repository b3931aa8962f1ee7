"""nostray-starter on Debian's Grid Engine, with the settings that it comes with."""

import os
import subprocess

import pytest

from tests.deploy.peer import Peer
from tests.escapes import Witness
from tests.support import COMMANDS, require, wait_until

ESCAPES = ("setsid", "double-fork", "ignore-term")
SHOW = """#!/bin/bash
printf '[%s]' "$@" "$(tr '\\0' '\\n' </proc/$$/cmdline | head -n 1)"
exit 3
"""
QUEUES = {"all.q": "posix_compliant", "unix.q": "unix_behavior", "stdin.q": "script_from_stdin"}


@pytest.fixture(scope="module")
def engine(two_users):
    """Each queue has a twin, such as bare.all.q, with no starter_method."""
    require(os.path.exists("/usr/lib/gridengine/sge_execd"), "needs Debian's gridengine-exec")
    with Peer("with-sge", two_users[0], ADDGRP_KILL="false") as peer:
        peer.write("show", SHOW)
        for name, mode in QUEUES.items():
            for twin, starter in ((f"bare.{name}", "NONE"), (name, COMMANDS / "nostray-starter")):
                changes = {"qname": twin, "shell_start_mode": mode, "starter_method": starter}
                edits = "".join(f"s|^{key} .*|{key} {value}|;" for key, value in changes.items())
                verb = "-Mq" if twin == "all.q" else "-Aq"
                peer.run(f"qconf -sq all.q | sed '{edits}' >queue; qconf {verb} queue", root=True)
        yield peer


def submit(engine, script, options="-q all.q"):
    engine.write("job", script)
    return int(engine.run(f"qsub -terse -cwd -V -j y -o job.out {options} job").stdout)


def escaping(witness, stay=True, names=ESCAPES):
    return "".join(f"{' '.join(witness.command(name, stay))} & " for name in names) + "wait"


def wait_until_unlisted(engine, job):
    wait_until(lambda: engine.run(f"qstat -j {job}", check=False).returncode, "the job to go")


def kill_sge_shepherds(engine, job):
    """Those of the job, among the children of this cell's sge_execd."""
    pids = engine.run(f"pgrep --full '^sge_shepherd-{job} '", root=True).stdout.split()
    engine.run(f"kill -KILL {' '.join(pids)}", root=True)


def test_without_the_starter_escapes_survive_qdel(engine, public_tmp):
    witnesses = {name: Witness(public_tmp) for name in ESCAPES}
    lines = [" ".join(witness.command(name)) for name, witness in witnesses.items()]
    job = submit(engine, " & ".join([*lines, "wait"]), "-q bare.all.q")
    for witness in witnesses.values():
        witness.wait_until_escaped()
    engine.run(f"qdel {job}")
    wait_until_unlisted(engine, job)
    assert [name for name, witness in witnesses.items() if witness.has_survivors()] == [*ESCAPES]
    for witness in witnesses.values():
        witness.release()
    engine.wait_until_user_has_nothing()


@pytest.mark.parametrize("ending", ["qdel", "exit", "shepherd killed"])
def test_nothing_survives_in_a_job_or_its_slave_task(engine, public_tmp, ending):
    witness = Witness(public_tmp)
    names = (*ESCAPES, "fork-chain")
    line = escaping(witness, ending != "exit", names)
    options = "-q all.q -pe mpi 2 -v 'NOSTRAY_RUN_OPTIONS=--grace 0.2'"
    job = submit(engine, f"qrsh -inherit -V peer '{line}' & {line}", options)
    witness.wait_until_escaped(2 * len(names))
    if ending == "qdel":
        engine.run(f"qdel {job}")
    elif ending == "shepherd killed":
        kill_sge_shepherds(engine, job)
    wait_until(lambda: not witness.has_survivors(), "the escapes to end")
    engine.wait_until_user_has_nothing()


def test_jobs_start_as_they_would_without_it(engine):
    words = """'a  b' '$JOB_NAME'"""
    batch = [
        ("all.q", "-S /bin/bash show"),
        ("all.q", "show"),
        ("all.q", "-b y ./show"),
        ("all.q", "-b y -shell n ./show"),
        ("unix.q", "show"),
        ("unix.q", "-b y ./show"),
        ("stdin.q", "-S /bin/bash show"),
    ]
    forms = [f"qsub -sync y -j y -o OUT -q TWIN{queue} {rest}" for queue, rest in batch]
    forms += [f"qrsh >OUT -now n -q TWINall.q {rest}" for rest in ("./show", "-noshell ./show")]
    lines = []
    for number, form in enumerate(forms):
        for twin in ("bare.", ""):
            out = f"{twin}{number}.out"
            command, rest = form.replace("OUT", out).replace("TWIN", twin).split(" ", 1)
            lines.append(f"({command} -cwd -N same {rest} {words}; echo $? >>{out}) &")
    engine.run("\n".join([*lines, "wait"]))

    def outputs(twin):
        return [(engine.work / f"{twin}{n}.out").read_text() for n in range(len(forms))]

    assert outputs("") == outputs("bare.")
    assert outputs("")[:3:2] == ["[a  b][$JOB_NAME][bash]3\n", "[a][b][same][/bin/bash]3\n"]


def test_a_job_can_ask_for_the_options_of_nostray_run(engine):
    options = "-sync y -q all.q -v 'NOSTRAY_RUN_OPTIONS=--silence 0.2'"
    done = engine.run(f"qsub -cwd -b y -j y -o hung.out {options} sleep 60", check=False)
    assert done.returncode == 124
    assert "sleep" in (engine.work / "hung.out").read_text()


def start(tmp_path, *words, **variables):
    script = tmp_path / "job_scripts" / "7"
    script.parent.mkdir()
    script.write_text("shopt -q login_shell && echo login")
    (tmp_path / "config").write_text(f"script_file={script}\nno_shell=0\n")
    environment = {
        "JOB_ID": "7",
        "SGE_JOB_SPOOL_DIR": str(tmp_path),
        "SGE_STARTER_SHELL_START_MODE": "posix_compliant",
        "SGE_STARTER_SHELL_PATH": "/bin/bash",
    }
    command = [COMMANDS / "nostray-starter", script, *words]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True)


def test_a_login_shell_is_one(tmp_path):
    assert start(tmp_path, SGE_STARTER_USE_LOGIN_SHELL="true").stdout.endswith("login\n")


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"NOSTRAY_RUN_OPTIONS": "--idle '5"}, "NOSTRAY_RUN_OPTIONS: No closing quotation"),
        ({"NOSTRAY_RUN_OPTIONS": "--idle 5 rm"}, "NOSTRAY_RUN_OPTIONS: 'rm' is not an option"),
        ({"SGE_JOB_SPOOL_DIR": "/nowhere"}, "cannot read /nowhere/config"),
    ],
)
def test_bad_input_is_explained(tmp_path, variables, words):
    done = start(tmp_path, **variables)
    assert done.returncode
    assert words in done.stderr


def test_a_job_can_be_an_allocation(engine):
    pipeline = "qrsh -cwd -pe smp 3 'echo $NSLOTS $QUEUE $HOSTNAME'"
    engine.write("pipeline", f"#!/bin/sh\n{pipeline} >pipeline.out")
    up = f"{COMMANDS}/nostray up --allocation -- ./pipeline"
    engine.run(f"qsub -sync y -cwd -j y -o up.out -q bare.all.q -pe mpi 3 -b y {up}")
    assert (engine.work / "pipeline.out").read_text() == "3 all.q peer\n"
    engine.wait_until_user_has_nothing()
