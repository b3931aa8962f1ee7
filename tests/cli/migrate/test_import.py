"""A real Grid Engine cell is imported, and the same jobs are given to both."""

import os
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import tomlkit

from tests.cluster import Cluster
from tests.deploy.peer import Peer
from tests.support import COMMANDS, require, wait_until

SNAPSHOT = "qconf -sc -sconf; qconf -sq '*'; qconf -srqs; qconf -sul; qconf -suserl"
# Who submits, how, and the queue that runs the job, or None if it is refused.
SUBMISSIONS = [
    (0, "", "short.q"),
    (0, "-l h_rt=0:30:00", "short.q"),
    (0, "-l h_rt=2:00:00", "long.q"),
    (0, "-l h_rt=100:00:00", "gpu.q"),
    (0, "-l h_rt=60,h_vmem=3G", "long.q"),
    (0, "-q short.q -l h_rt=2:00:00", None),
    (0, "-q gpu.q -l gpu=1", "gpu.q"),
    (0, "-l gpu=3", None),
    (0, "-l matlab=2", "short.q"),
    (0, "-l matlab=3", None),
    (0, "-l nosuch=1", None),
    (0, "-pe smp 3", "short.q"),
    (0, "-pe mpi 2", "long.q"),
    (0, "-q gpu.q -pe smp 2", None),
    (0, "-pe smp 2 -l mem_free=3G,h=node1", None),
    (0, "-P deep", "short.q"),
    (1, "", "short.q"),
    (1, "-l h_rt=2:00:00", None),
    (1, "-q gpu.q", None),
    (1, "-P deep", None),
    (1, "-P open", "short.q"),
    (1, "-pe smp 2", "short.q"),
    (1, "-pe smp 3", None),
]


@pytest.fixture(scope="module")
def cell(two_users):
    require(os.path.exists("/usr/lib/gridengine/sge_qmaster"), "needs Debian's Grid Engine")
    with Peer("with-sge", two_users[0], PEER_HOST="node1") as peer:
        peer.write("cell.sh", Path(__file__).with_name("cell.sh").read_text())
        peer.run(f"bash cell.sh {two_users[0].pw_name} {two_users[1].pw_name}", root=True)
        yield peer


@pytest.fixture(scope="module")
def imported(cell):
    before = cell.run(SNAPSHOT, root=True).stdout
    done = cell.run("nostray import-gridengine", root=True)
    assert cell.run(SNAPSHOT, root=True).stdout == before
    return done


def test_the_cell_becomes_our_settings(imported, two_users):
    member, other = (user.pw_name for user in two_users)
    settings = tomllib.loads(imported.stdout)
    queues = settings["queues"]
    assert list(queues) == ["short.q", "long.q", "gpu.q"]
    assert queues["short.q"]["max_resources"] == {"h_rt": "1:00:00", "h_vmem": "1G"}
    assert [it["users"] for it in queues.values()] == [
        [f"%{other}", member],
        [f"!({other})"],
        [member],
    ]
    assert settings["host_groups"] == {"allhosts": ["node1", "@big"], "big": ["big1"]}
    assert settings["resources"] == {
        "bigmem": {"kind": "flag"},
        "matlab": {"kind": "count", "per": "job", "total": "2"},
        "mem_free": {"kind": "memory", "per": "slot"},
    }
    assert settings["required_resources"] == ["bigmem"]
    assert settings["projects"] == {"deep": {"users": [member], "weight": 3}, "open": {}}
    assert settings["user_weights"] == {member: 2}
    assert [(it["users"], it["max"]) for it in settings["quotas"]] == [
        ([member], {"slots": 3}),
        ([f"!({member})"], {"slots": 2, "matlab": 1}),
    ]


def test_each_host_has_its_settings(cell, imported):
    text = cell.run("nostray import-gridengine --host big1.lab.example", root=True).stdout
    settings = tomllib.loads(text)
    del settings["scratch"]
    assert settings == {"slots": 16, "memory": "512G", "resources": {"bigmem": "true"}}
    assert "# For execd.toml on big1:\n" + f"#   {text.splitlines()[0]}" in imported.stdout
    assert "counted 2 GPUs" in imported.stdout


@pytest.mark.parametrize(
    "words",
    [
        "queue long.q, subordinate_list short.q: there is no preemption",
        "resource due: there is no resource of type TIME",
        "resource matlab, its shortcut ml",
        "queue gpu.q, prolog /site/prolog $job_id: it would run as another user",
        "queue gpu.q, prolog [node1=NONE]",
        "the global configuration, shell_start_mode posix_compliant",
        "queue short.q, h_vmem as a limit alone: a job that names none reserves",
        "queue short.q, 4 slots on node1",
    ],
)
def test_what_is_left_behind_is_listed_with_its_reason(imported, words):
    assert f"not carried over: {words}" in imported.stderr


def test_both_accept_refuse_and_route_the_same_jobs(cell, imported, two_users):
    job = "-w e -terse -b y -cwd -j y -o queue-{} {} printenv QUEUE"

    def outcomes(submit, folder):
        found = []
        for number, (user, options, _) in enumerate(SUBMISSIONS):
            output = folder / f"queue-{number}"
            if accepted := submit(two_users[user], job.format(number, options)).returncode == 0:
                wait_until(lambda: output.exists() and output.read_text(), options)  # noqa: B023
                wait_until(lambda: not submit(None, "").stdout, "the job's end")
            found.append(output.read_text().strip() if accepted else None)
        return found

    def to_grid_engine(user, words):
        line = f"runuser -u {user.pw_name} -- qsub {words}" if user else "qstat -u '*'"
        return cell.run(line, root=True, check=False)

    host = tomllib.loads(cell.run("nostray import-gridengine --host node1", root=True).stdout)
    given = ['execd.gpus=["0", "1"]', f'execd.memory="{host["memory"]}"']
    with Cluster(hosts=1, slots=host["slots"], settings=given) as cluster:
        path = cluster.dir / "master.toml"
        own = tomllib.loads(path.read_text())
        settings = own | tomlkit.parse(imported.stdout).unwrap()
        files = {key: own[key] for key in ("database", "key_file", "hosts_dir")}
        path.write_text(tomlkit.dumps(settings | files))
        cluster.restart("master")

        def to_nostray(user, words):
            line = ["qsub", *shlex.split(words)] if user else ["qstat", "-u", "*"]
            return cluster.run(*line, user=user, check=False)

        ours = outcomes(to_nostray, cluster.work)
    found = zip(SUBMISSIONS, ours, outcomes(to_grid_engine, cell.work), strict=True)
    assert [each for each in found if not each[0][2] == each[1] == each[2]] == []


@pytest.mark.parametrize(("path", "words"), [(COMMANDS, "nostray's own"), ("/none", "no qconf")])
def test_it_needs_grid_engines_qconf(path, words):
    command = [COMMANDS / "nostray", "import-gridengine"]
    done = subprocess.run(command, env={"PATH": str(path)}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr
