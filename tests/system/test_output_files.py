"""What a job's output files say, and whose output a rule for hangs judges."""

import sys

import pytest

from tests.support import IS_ROOT, require

TICK = "while [ ! -e {} ]; do echo tick; sleep 0.05; done"


def submit(cluster, script, *options, **how):
    done = cluster.run("qsub", "-terse", "-cwd", "-S", "/bin/bash", *options, input=script, **how)
    return int(done.stdout.split(".")[0])


def reasons(cluster, job):
    return {it.run.array_index: it.result.reason for it in cluster.wait_until_gone(job)}


def test_done_when_judges_only_its_own_task(cluster):
    script = """
        if [ $SGE_TASK_ID = 2 ]; then
            touch watching; until grep -q 'ended as hung' done.log; do sleep 0.05; done
            sleep 1; echo late
        else
            until [ -e watching ]; do sleep 0.05; done; echo finished; sleep 99
        fi
    """
    rule = "done_when=finished,linger=0.3"
    job = submit(cluster, script, "-t", "1-2", "-o", "done.log", "-j", "y", "-l", rule)
    assert reasons(cluster, job) == {1: "hung", 2: "exit"}
    first, _, last = (cluster.work / "done.log").read_text().splitlines()
    assert (first, last) == ("finished", "late")


def test_silence_is_noticed_while_a_neighbour_writes(cluster):
    writer = submit(cluster, TICK.format("enough"), "-o", "all.log")
    silent = submit(cluster, "sleep 99", "-o", "all.log", "-e", "all.log", "-l", "silence=1")
    assert reasons(cluster, silent) == {0: "hung"}
    (cluster.work / "enough").touch()
    assert reasons(cluster, writer) == {0: "exit"}


@pytest.mark.parametrize("error_file", ["out", "err"])
def test_watched_output_is_whole_in_order_and_the_owners(cluster, two_users, error_file):
    out, err = (cluster.work / f"{name}-{error_file}" for name in ("out", error_file))
    script = "cat; seq 100000; echo warning >/dev/stderr; echo last"
    options = ["-sync", "y", "-o", out, "-e", err, "-l", "silence=99"]
    submit_as = {"input": script, "user": two_users[0]}
    cluster.run("qsub", "-cwd", *options, **submit_as)
    numbers = [str(number) for number in range(1, 100001)]
    assert out.read_text().split() == [*numbers, *["warning"] * (out == err), "last"]
    assert "warning\n" in err.read_text()
    assert out.stat().st_uid == two_users[0].pw_uid


@pytest.mark.parametrize("options", [["-o", "/dev/full"], ["-o", "big", "-l", "h_fsize=1K"]])
def test_watched_output_that_cannot_be_written_is_no_success(cluster, options):
    result = cluster.result(submit(cluster, "seq 1000", *options, "-l", "silence=99"))
    assert (result.exit_code, "could not be written" in result.detail) == (1, True)


@pytest.mark.parametrize(
    ("limit", "reason"),
    [("h_rt=2", "time-limit"), ("silence=2", "hung"), ("h_rss=64M", "out-of-memory")],
)
def test_the_error_file_ends_with_the_reason(cluster, limit, reason):
    require(IS_ROOT or "rss" not in limit, "needs root, for cgroups")
    overrun = f"{sys.executable} -ISc 'b\"x\" * (300 << 20)'" if "rss" in limit else "sleep 99"
    job = submit(cluster, f"printf 50%% >&2; exec {overrun}", "-N", "why", "-l", limit)
    result = cluster.result(job)
    own, last = (cluster.work / f"why.e{job}").read_text().splitlines()
    assert own == "50%"
    assert last.startswith(f"nostray: job {job} ended as {reason}: {result.detail}")
    assert (cluster.work / f"why.o{job}").read_text() == ""


def test_that_line_is_written_with_the_owners_rights_only(cluster, two_users):
    roots = cluster.work / "roots"
    roots.write_text("kept\n")
    job = submit(
        cluster,
        "ln -sf roots swapped; sleep 99",
        "-e",
        "swapped",
        "-l",
        "h_rt=2",
        user=two_users[0],
    )
    assert reasons(cluster, job) == {0: "time-limit"}
    assert (cluster.work / "swapped").read_text() == "kept\n"


@pytest.mark.parametrize("script", ["exit 3", "kill $$", "qdel $JOB_ID >/dev/null; sleep 99"])
def test_other_endings_add_nothing(cluster, script):
    job = cluster.submit(script)
    cluster.result(job)
    assert cluster.output(job) == ""
