import ctypes
import random
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from nostray.common.errors import UserError
from nostray.common.protocol.master_execd import Dispatch
from nostray.common.protocol.user_master import (
    Action,
    DescribeJobs,
    Effect,
    Failure,
    ListJobs,
    ReadAccounting,
)
from nostray.master.model.matching.patterns import (
    check_patterns,
    job_id,
    matches,
    matches_any,
    name_glob,
)
from tests.master.harness import Site, parallel, settings_with
from tests.support import IS_ROOT, require

WITH_SGE = Path(__file__).parents[4] / "scripts" / "with-sge"
WORDS = r"lx* *64 lx-amd64 a ?x* [a-m]x* [^l]* [[:alpha:]]* []l]* \l* LX* lx\-amd64".split()  # noqa: SIM905
MALFORMED = ["(a", "a)", "a|", "|a", "a||b", "a&&b", "()", "!", "a!b", "a(b)", "(a)b"]
MALFORMED += ["!node[1-3", "a*\\", "[[:word:]]", "(" * 40 + "a" + ")" * 40]


def expression(chance, depth=3):
    if not depth or chance.random() < 0.2:
        return chance.choice(WORDS)
    shape = chance.choice(["!{}", "({})", "!({})", "{}&{}", "{}|{}", "{}&{}", "{}|{}"])
    return shape.format(expression(chance, depth - 1), expression(chance, depth - 1))


def verdict(pattern):
    try:
        check_patterns([pattern])
    except ValueError:
        return "refused"
    return "yes" if matches(pattern, "lx-amd64") else "no"


def test_expressions_mean_what_they_mean_in_grid_engine():
    require(Path("/usr/lib/gridengine/sge_execd").exists(), "needs Debian's Grid Engine")
    require(IS_ROOT, "needs root, to start Grid Engine")
    chance = random.Random(1)
    patterns = [*WORDS, *MALFORMED[:11], *(expression(chance) for _ in range(150))]
    script = """for pattern; do
        case $(qselect -l "arch=$pattern" 2>&1) in
            all.q*) echo yes;; *"Parse error"*) echo refused;; *) echo no;;
        esac
    done"""
    command = [WITH_SGE, "sh", "-c", script, "sh", *patterns]
    theirs = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    assert {it: verdict(it) for it in patterns} == dict(zip(patterns, theirs, strict=True))
    assert min(theirs.count("yes"), theirs.count("no")) > 40


def test_globs_agree_with_the_c_library_and_with_the_database():
    chance, database, fnmatch = random.Random(2), sqlite3.connect(""), ctypes.CDLL(None).fnmatch
    pieces = [*"ab*?[[]]^!-\\", "[:alpha:]", "[:punct:]"]
    matched = 0
    for _ in range(6000):
        word = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        if (glob := name_glob(word)) is None:
            continue
        has_operator = "!" in word.replace("[!", "")
        for size in (1, 1, 1, 2, 2, 3):
            name = "".join(chance.choices("ab[]^!-_,", k=size))
            expected = fnmatch(word.encode(), name.encode(), 0) == 0
            assert matches(word, name) == (expected or word == name) or has_operator
            assert database.execute("SELECT ? GLOB ?", (name, glob)).fetchone() == (expected,), word
            matched += expected
    assert matched > 500


@pytest.mark.parametrize(
    ("fields", "hosts"),
    [
        ({"resources": {"hostname": "!node1&!zzz"}}, {"node2", "node3"}),
        ({"resources": {"h": "!(node1|node3)"}}, {"node2"}),
        ({"resources": {"h": "node1|node2&node3"}}, {"node1"}),
        ({"resources": {"h": "node[^1]&node[!2]"}}, {"node3"}),
        ({"queues": ["(all.q|x)@NODE*&!node2"]}, {"node1", "node3"}),
        ({"queues": ["!x@NODE1", "all.q@*3"]}, {"node1", "node3"}),
    ],
)
def test_a_job_runs_only_where_its_pattern_allows(fields, hosts):
    site = Site(hosts=3)
    site.submit_many(6, **fields)
    assert {host.name for host in site.hosts if host.take(Dispatch)} == hosts


def test_a_pattern_that_excludes_every_queue_is_refused():
    assert "unknown queue" in Site().try_submit(queues=["!(all.q)"]).text


@pytest.mark.parametrize("pattern", MALFORMED)
def test_a_malformed_pattern_is_refused_everywhere(pattern):
    site = Site(resources={"model": {"kind": "text"}})
    for answer in (
        *(site.try_submit(resources={name: pattern}) for name in ("h", "arch", "model")),
        site.try_submit(soft_resources={"h": pattern}),
        site.try_submit(queues=[pattern]),
        site.try_submit(queues=[f"all.q@{pattern}"]),
        site.try_submit(parallel=parallel(pattern, 1)),
        site.ask(ListJobs(users=[pattern])),
        site.ask(ListJobs(queues=[pattern])),
        site.control(Action.DELETE, users=[pattern]),
        site.control(Action.DELETE, hosts=[pattern]),
    ):
        assert "is not a valid pattern" in answer.text
    for queue in ({"hosts": [pattern]}, {"default_resources": {"arch": pattern}}):
        with pytest.raises((UserError, ValueError), match="is not a valid pattern"):
            settings_with(queues={"all.q": queue})
    assert not matches(pattern, "a")  # as stored by an earlier release


def test_job_names_mean_the_same_to_every_request():
    site = Site(facts={"slots": 9})
    names = {site.submit(name=name): name for name in ("s1", "s2", "s[1]", "s|t", "t1")}
    cases = {
        "s[12]": ["s1", "s2"],
        "s[1]": ["s1", "s[1]"],
        "s[!1]*": ["s2", "s[1]", "s|t"],
        "[^s]*": ["t1"],
        r"s\[*": ["s[1]"],
        "s|t": ["s|t"],
    }
    deleted = {"s[12]": [None], "s[1]": ["s[1]"]}
    for word, expected in cases.items():
        outcomes = site.control(Action.DELETE, word, dry_run=True).outcomes
        assert [names.get(job_id(it.job)) for it in outcomes] == deleted.get(word, expected)
        assert [it.spec.name for it in site.ask(DescribeJobs(jobs=[word])).jobs] == expected
    assert site.detail(site.submit(name="last", after_jobs=["s[12]"])).waits_for == [1, 2]
    assert site.effects(Action.DELETE, "all") == [Effect.NOT_FOUND]
    assert isinstance(site.try_submit(after_jobs=["s[1*"]), Failure)
    for run in site.hosts[0].admit():
        site.hosts[0].finish(run)
    for word, expected in cases.items():
        assert [it.name for it in site.pages(ReadAccounting(job=word), "records")] == expected


def test_too_much_pattern_is_refused_but_plain_names_are_not():
    site, long = Site(), "|".join(["a*"] * 300)
    for answer in (
        site.ask(ListJobs(users=[long] * 100)),
        site.ask(ListJobs(queues=[long] * 100)),
        site.ask(ListJobs(users=[long * 2])),
        site.try_submit(queues=[f"*@{long}"] * 100),
        site.control(Action.DELETE, users=[long] * 100),
        site.control(Action.DELETE, *["*a" * 300] * 100),
    ):
        assert "4096 together" in answer.text
    site.submit(queues=["all.q@node1"] * 256)
    assert len(site.ask(ListJobs(users=["alice", *["x" * 100] * 99])).rows) == 1


@pytest.mark.parametrize("pattern", ["*a" * 500 + "b", "|".join(["*a*b"] * 200), "*?" * 500 + "b"])
def test_steps_grow_with_the_text_and_not_with_the_pattern(pattern):
    text, steps = "a" * 500, 0

    def count(*_):
        nonlocal steps
        steps += 1
        return count

    assert not matches_any([pattern] * 4, text)
    before = sys.gettrace()
    sys.settrace(count)
    try:
        matches_any([pattern] * 4, text)
    finally:
        sys.settrace(before)
    assert len(text) < steps < 10 * len(text)
