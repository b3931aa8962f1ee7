"""The autopsy as data and as CI systems show it, whatever text the job has chosen."""

import os
import re
import sys
from xml.etree import ElementTree

import pytest

HOSTILE = '::error::x ##[error]y %0A ]]></failure><a b="&"> \33[0Ksection_end:1:x\r \1 \udcff'
JOB = f"""
import sys, threading
text = {HOSTILE!r}
def wait(): print(text + "\\n" + text + "\\n5 passed", end="", flush=True); threading.Event().wait()
wait.__code__ = wait.__code__.replace(co_qualname="::warning::" + text)
sys.stdout.reconfigure(errors="surrogateescape")
threading.Thread(target=wait, name="\\n::notice::" + text[:-1]).start()
"""
OUTSIDE_CI = {k: v for k, v in os.environ.items() if k not in ("GITHUB_ACTIONS", "GITLAB_CI")}


def hang(runner, *options, **variables):
    """Returns what nostray itself printed."""
    (runner.folder / "job.py").write_text(JOB)
    rules = ["--done-when=5 passed", "--linger=0.3", "--grace=0", *options]
    command = [sys.executable, "job.py", os.fsdecode(b"##[group]<\xff")]
    process = runner.start(*rules, *command, env=OUTSIDE_CI | variables, text=False)
    errors = process.communicate(timeout=60)[1].decode()
    assert process.returncode == 124
    return errors


def test_github_gets_one_annotation_and_one_group(any_runner):
    errors = hang(any_runner, GITHUB_ACTIONS="true")
    commands = re.findall(r"^\s*::(\w+)", errors, re.MULTILINE)
    assert commands == ["error", "group", "endgroup"]
    assert "##[" not in errors
    (annotation,) = [line for line in errors.splitlines() if line.startswith("::error title=")]
    assert "Likely cause: thread" in annotation
    assert set(re.findall("%..", annotation)) == {"%25"}


def test_a_warning_is_no_error_on_github(any_runner):
    options = ("--silence=0.2", "--on-hang=warn", "head", "-1")
    process = any_runner.start(*options, stdin=-1, env=OUTSIDE_CI | {"GITHUB_ACTIONS": "true"})
    assert process.stderr.readline() == "\n"
    assert process.stderr.readline().startswith("::warning title=nostray run::Autopsy: no output")


def test_gitlab_gets_one_folded_section_under_the_cause(any_runner):
    errors = hang(any_runner, GITLAB_CI="true")
    start, end = re.findall(r"\x1b\[0Ksection_(\w+):\d+:(\w+)(\S*)\r\x1b\[0K(.*)", errors)
    assert (start[:3], end[:2]) == (("start", end[1], "[collapsed=true]"), ("end", start[1]))
    assert "Likely cause: thread" in start[3]
    assert (errors.count("\33"), errors.count("\r")) == (4, 2)


def test_junit_has_one_failed_case_with_the_cause(any_runner):
    hang(any_runner, "--junit=out.xml")
    suite = ElementTree.parse(any_runner.folder / "out.xml").getroot()
    assert [each.tag for each in suite.iter()] == ["testsuite", "testcase", "failure"]
    failure = suite.find("testcase/failure")
    assert (suite.get("failures"), failure.get("type")) == ("1", "hung")
    assert "Likely cause: thread" in failure.get("message")
    assert failure.text == any_runner.report["autopsy"]
    assert '</failure><a b="&">' in failure.text


@pytest.mark.parametrize(("command", "failures"), [("true", 0), ("false", 1), ("/no/such", 1)])
def test_junit_fails_when_the_run_does(any_runner, command, failures):
    any_runner.run("--junit=out.xml", command)
    suite = ElementTree.parse(any_runner.folder / "out.xml").getroot()
    assert (suite.get("failures"), len(suite.findall("*/failure"))) == (str(failures), failures)
    assert any_runner.report["autopsy_data"] is None


def test_a_bad_junit_path_costs_no_run(any_runner):
    done = any_runner.run("--junit=/no/such/out.xml", "touch", "ran")
    assert (done.returncode, (any_runner.folder / "ran").exists()) == (125, False)
    assert "give another path to --junit" in done.stderr


def test_the_report_has_the_cause_the_graph_and_the_stacks(any_runner):
    hang(any_runner)
    data = any_runner.report["autopsy_data"]
    main, waiter = data["graph"]
    assert (main["wait"], main["on"], waiter["wait"]) == ("thread", [waiter["thread"]], "condition")
    assert data["cause"]["threads"] == data["stacks"][0]["threads"] == [waiter["thread"]]
    (own,) = [frame for frame in data["stacks"][0]["frames"] if frame["origin"] == "own"]
    assert (own["file"], own["line"]) == (str(any_runner.folder / "job.py"), 4)
