"""No task goes round for ever, or at full speed."""

import itertools

import pytest

from nostray.common.protocol.master_execd import Phase
from nostray.common.protocol.tasks import TaskResult
from tests.master.harness import Site, parallel, tasks


def next_run(site):
    (host,) = site.hosts
    for _ in range(700):
        if runs := host.admit():
            return runs[0]
        site.wait(0.5)
    return None


def send_back(host, run, **fields):
    host.say(run, Phase.GONE, reason="launch-failed", detail="no mount", sent_back=True, **fields)


def test_exit_99_pauses_longer_each_time_and_ends_in_eqw(monkeypatch):
    monkeypatch.setattr("nostray.master.core.retries._MOST_TRIES", 13)
    site = Site()
    job, starts = site.submit(), []
    while run := next_run(site):
        starts.append(site.now.monotonic)
        site.hosts[0].finish(run, exit_code=99)
    pauses = [later - earlier for earlier, later in itertools.pairwise(starts)]
    assert pauses == [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert site.states() == [(job, "Eqw")]
    assert "13 times in a row; the last time, the job exited" in site.detail(job).errors[0].text

    site.control("clear-error", job)
    site.hosts[0].finish(*site.hosts[0].admit(), exit_code=99)
    assert site.hosts[0].admit()


def test_a_job_that_works_between_its_exits_is_not_held_up():
    site = Site()
    (host,) = site.hosts
    site.submit()
    for _ in range(4):
        (run,) = host.admit()
        site.wait(60)
        host.finish(run, exit_code=99)
    assert host.admit()


def test_one_task_pauses_and_its_array_goes_on():
    site = Site(facts={"slots": 1})
    (host,) = site.hosts
    site.submit(array=tasks(1, 3))
    started = []
    while runs := host.admit():
        started.append(runs[0].array_index)
        host.finish(runs[0], exit_code=99 if started[-1] == 1 else 0)
    assert started == [1, 1, 2, 3]
    assert next_run(site).array_index == 1


@pytest.mark.parametrize("ends", [{}, {"session": "s"}, {"interactive": True}])
def test_a_task_that_hosts_keep_sending_back_fails_with_the_cause(ends):
    site = Site()
    job, tries = site.submit(**ends), 0
    while run := next_run(site):
        tries += 1
        send_back(site.hosts[0], run)
    (result,) = site.results()
    assert (tries, result.reason) == (5, "launch-failed")
    assert result.detail == "hosts sent it back 5 times; the last time, on node1: no mount"
    assert site.states() == ([] if ends else [(job, "Eqw")])


def test_a_prologs_100_on_any_host_is_an_error_of_the_job_alone():
    site = Site(hosts=2)
    job = site.submit(parallel=parallel("mpi", 2))
    (run,) = site.state.runs
    head, other = site.hosts
    send_back(other, run, verdict=100)
    head.say(run, Phase.GONE, reason="job-gone")
    assert (site.states(), site.detail(job).errors[0].text) == ([(job, "Eqw")], "no mount")
    other.inbox.clear()
    site.submit(parallel=parallel("mpi", 2))
    assert other.admit()


def test_a_prologs_99_is_not_counted_against_the_hosts():
    site = Site()
    job = site.submit()
    for _ in range(8):
        send_back(site.hosts[0], next_run(site), verdict=99)
    assert (site.states(), site.results()) == ([(job, "qw")], [])


@pytest.mark.parametrize(("verdict", "state"), [(99, "Rr"), (100, "Eqw")])
def test_an_epilogs_verdict_counts_as_the_exit_code(verdict, state):
    site = Site()
    job = site.submit()
    (run,) = site.hosts[0].admit()
    result = TaskResult(reason="exit", exit_code=0)
    site.hosts[0].say(run, Phase.GONE, reason="exit", result=result, verdict=verdict)
    assert site.states() == [(job, state)]
    assert site.results()[0].exit_code == verdict
    assert "after the job exited with 0" in site.results()[0].detail
