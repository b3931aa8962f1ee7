"""Settings that the lab's cell lacks, from a qconf that gives fixed answers."""

import json

import pytest
import tomlkit

from nostray.cli.migrate import cell, command
from tests.cluster import Cluster

QUEUE = "hostlist n1\nseq_no 0\nslots 8\nshell /bin/sh\n"
LISTINGS = {
    "-sql": "all.q",
    "-sq all.q": QUEUE,
    "-sel": "n1",
    "-sul": "empty guests",
    "-su empty": "entries NONE",
    "-su guests": "entries bob",
}


@pytest.fixture
def imported(monkeypatch, capsys, tmp_path):
    def run(listings):
        answers = LISTINGS | listings
        monkeypatch.setenv("SGE_ROOT", str(tmp_path))
        monkeypatch.setenv("SGE_CELL", "default")
        monkeypatch.setattr(cell, "_find_qconf", str)
        monkeypatch.setattr(
            cell.Cell, "_show", lambda _, *words, **__: answers.get(" ".join(words), "")
        )
        assert command.main([]) == 0
        capsys.readouterr()
        command.main(["--json"])
        return json.loads(capsys.readouterr().out)

    return run


def quota_set(*rules):
    text = "enabled TRUE\n" + "".join(f"limit {rule}\n" for rule in rules)
    return {"-srqsl": "set", "-srqs set": text}


def test_the_limit_on_a_users_jobs(imported):
    assert imported({"-sconf": "max_u_jobs 50"})["master"]["max_jobs_per_user"] == 50


def test_the_cells_defaults_without_what_qsub_refuses(imported, tmp_path):
    file = tmp_path / "default/common/sge_request"
    file.parent.mkdir(parents=True)
    file.write_bytes(b"# ours\r\n-cwd\r\n\r\n-jsv /site/check\r\n-l h_rt=60\r\n")
    answer = imported({})
    assert answer["master"]["default_request"] == "-cwd\n-l h_rt=60"
    assert any(line.startswith(f"{file}, -jsv /site/check: ") for line in answer["left"])


@pytest.mark.parametrize("first", ["users @empty to slots=99", "pes * to slots=99"])
def test_a_rule_for_some_jobs_does_not_void_the_next(imported, first):
    quotas = imported(quota_set(first, "users {*} to slots=2"))["master"]["quotas"]
    assert (quotas[-1]["users"], quotas[-1]["max"]) == (["*"], {"slots": 2})


def test_a_hosts_slots_are_limited_after_a_rule_for_one_user(imported):
    answer = imported(quota_set("users bob to slots=1", "hosts {*} to slots=4"))
    assert answer["hosts"]["n1"]["slots"] == 4


def test_a_quota_for_jobs_with_no_project_is_listed(imported):
    left = imported(quota_set("users {*} projects !* to slots=2"))["left"]
    assert "quota set/1: a quota cannot be narrowed to jobs with no project" in left


def test_whom_a_project_bars_stays_out_of_its_queue(imported):
    listings = {"-sq all.q": QUEUE + "projects p", "-sprjl": "p", "-sprj p": "xacl guests"}
    assert imported(listings)["master"]["queues"]["all.q"]["users"] == ["!(bob)"]


def test_a_barred_group_with_no_known_member_is_listed(imported):
    listings = {"-sq all.q": QUEUE + "xuser_lists guests", "-su guests": "entries @no-such-group"}
    assert any("neither admits nor bars" in line for line in imported(listings)["left"])


def test_user_lists_of_a_queues_hosts_become_a_quota(imported):
    answer = imported({"-sq all.q": QUEUE + "xuser_lists NONE,[n1=guests]"})
    place = {"queues": ["all.q"], "hosts": ["n1"]}
    assert answer["master"]["quotas"] == [
        {"name": "access", "users": ["bob"], **place, "max": {"slots": 0}}
    ]


def test_a_host_stays_closed_to_those_outside_its_user_list(imported, two_users):
    listings = {
        "-sel": "node1 node2",
        "-se node2": "user_lists guests",
        "-su guests": f"entries {two_users[0].pw_name}",
    }
    quotas = tomlkit.array()
    quotas.extend(imported(listings)["master"]["quotas"])
    with Cluster(hosts=2, settings=[f"master.quotas={quotas.as_string()}"]) as cluster:
        refused = [
            (number, host)
            for number, user in enumerate(two_users)
            for host in ("node1", "node2")
            if cluster.run(
                "qsub", "-w", "v", "-l", f"h={host}", "-b", "y", "true", user=user, check=False
            ).returncode
        ]
    assert refused == [(1, "node2")]
