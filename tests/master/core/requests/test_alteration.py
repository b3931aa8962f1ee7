"""qalter, qresub, `-w v` and `qmod -rj`, at the master."""

import pytest

from nostray.common.protocol.alteration import Alter, Altered, Resubmit, Verify
from nostray.common.protocol.execd_shepherd import TimeLimits
from nostray.common.protocol.jobs import JobSpec
from nostray.common.protocol.master_execd import Dispatch, Kill, Roster, Want
from nostray.common.protocol.user_master import Action, Effect, Problem, ReadAccounting
from tests.master.harness import ALICE, BOB, BOSS, Site, parallel, spec_with, tasks


def alter(site, job, user=ALICE, **changes):
    spec = JobSpec(**{"name": "", **changes})
    return site.ask(Alter(job=job, changes=spec, changed_fields=list(changes)), user)


def test_a_change_decides_where_the_job_runs_and_is_stored():
    site = Site(facts={"slots": 2})
    job = site.submit(parallel=parallel("smp", 8), resources={"h_vmem": "1M"})
    answer = alter(site, job, name="new", resources={"h_rt": "60"}, priority=-3)
    assert "no longer asks for h_vmem" in answer.warnings[-1]
    site.restart()
    assert [(it.name, it.priority, it.state) for it in site.rows()] == [("new", -3, "qw")]
    alter(site, job, parallel=parallel("smp", 2))
    (dispatch,) = site.hosts[0].take(Dispatch)
    assert (dispatch.watch.timeout, dispatch.limits.memory) == (60, None)


@pytest.mark.parametrize(
    ("user", "changes", "said"),
    [
        (BOB, {"name": "x"}, "not a manager"),
        (BOSS, {"environment": {b"LD_PRELOAD": b"x"}}, "only alice"),
        (ALICE, {"priority": 0}, "increase job priority"),
        (ALICE, {"name": "1st"}, "not a valid job name"),
        (ALICE, {"resources": {"x": "1"}}, "unknown resource"),
        (ALICE, {"resources": {"h_rt": "9999"}}, "no suitable queues"),
        (ALICE, {"script": b"x"}, "cannot be changed"),
        (ALICE, {"after_jobs": ["1"]}, "its own"),
        (ALICE, {"after_jobs": ["3"]}, "cycle"),
    ],
)
def test_a_refused_change_changes_nothing(user, changes, said):
    site = Site(queues={"all.q": {"max_resources": {"h_rt": 100}}})
    job = site.submit(hold=True, priority=-1)
    site.submit(after_jobs=[str(site.submit(after_jobs=[str(job)]))])
    before = site.detail(job)
    assert said in alter(site, job, user, **changes).text
    assert site.detail(job) == before


def test_a_job_may_wait_for_a_later_one_and_cease_to():
    site = Site()
    job, later = site.submit(hold=True), site.submit(hold=True)
    assert alter(site, job, after_jobs=[str(later)], not_before=4e9).waits_for == [later]
    site.control(Action.RELEASE, job)
    site.restart()
    alter(site, job, not_before=1.0)
    assert site.states() == [(job, "hqw"), (later, "hqw")]
    alter(site, job, after_jobs=[])
    assert site.states() == [(job, "r"), (later, "hqw")]


def test_a_job_may_cease_to_wait_for_a_name_that_many_have():
    site = Site()
    site.submit_many(20, name="step", hold=True)
    job, other = site.submit(after_jobs=["step"]), site.submit(after_jobs=["step"])
    alter(site, job, after_jobs=[])
    assert [it for it in site.states() if it[1] == "r"] == [(job, "r")]
    site.control(Action.DELETE, *range(1, 21))
    assert site.states() == [(job, "r"), (other, "r")]


def test_running_tasks_keep_what_they_were_given():
    site = Site(facts={"slots": 1})
    host = site.hosts[0]
    job = site.submit(array=tasks(1, 2), resources={"h_rt": "10"})
    (first,) = host.admit()
    assert "has started" in alter(site, job, stdout={"": b"x"}).text
    assert isinstance(alter(site, job, resources={"h_rt": "20"}), Altered)
    assert not host.take(Want)
    host.finish(first)
    host.finish(*host.admit())
    records = site.pages(ReadAccounting(job=str(job)), "records")
    assert [it.resources for it in records] == [{"h_rt": "10"}, {"h_rt": "20"}]


def test_only_a_manager_changes_a_running_jobs_time_limit():
    site = Site(queues={"all.q": {"max_resources": {"h_rt": 100}}})
    host = site.hosts[0]
    job = site.submit(resources={"h_rt": "10", "h_vmem": "1M"})
    host.admit()
    assert "has started" in alter(site, job, resources={"h_rt": "20", "h_vmem": "1M"}).text
    assert "has started" in alter(site, job, BOSS, resources={"h_rt": "20", "h_vmem": "2M"}).text
    assert alter(site, job, BOSS, resources={"h_rt": "500"}).warnings == []
    assert [it.time_limits for it in host.take(Want)] == [TimeLimits(timeout=500)]
    site.restart()
    host.report()
    assert host.take(Roster)[-1].wanted[0].time_limits == TimeLimits(timeout=500)
    assert site.detail(job).spec.resources == {"h_rt": "500", "h_vmem": "1M"}


def test_the_first_release_is_not_asked_for_what_it_cannot_do():
    site = Site(facts={"release": "0.1.0"})
    job = site.submit()
    assert not site.hosts[0].take(Dispatch)[0].login_shell
    assert "0.1.0" in alter(site, job, BOSS, resources={"h_rt": "500"}).text


def test_a_copy_is_made_once_and_only_for_the_owner():
    site = Site()
    job = site.submit(hold=True, environment={b"A": b"1"})
    request = Resubmit(token="once", job=job)
    assert site.ask(request, BOSS).problem == Problem.DENIED
    copy = site.ask(request).job
    site.control(Action.DELETE, job)
    assert site.ask(request).job == copy
    assert site.states() == [(copy, "r")]
    assert site.detail(copy).spec.environment == {b"A": b"1"}


def test_verifying_submits_nothing():
    site = Site()
    assert not site.ask(Verify(job=spec_with())).never
    assert site.ask(Verify(job=spec_with(parallel=parallel("smp", 999)))).never
    assert site.rows() == []


def test_a_rescheduled_job_runs_again_once_it_is_gone():
    site = Site()
    host, job = site.hosts[0], site.submit()
    (run,) = host.admit()
    assert site.effects(Action.RESCHEDULE, job) == [Effect.DENIED]
    assert site.effects(Action.RESCHEDULE, job, force=True) == [Effect.REGISTERED]
    assert host.take(Kill)
    assert not host.take(Dispatch)
    site.restart()
    host.finish(run, "deleted", signal=9)
    assert site.states() == [(job, "Rr")]
    (run,) = host.admit()
    site.control(Action.RESCHEDULE, job, force=True)
    site.control(Action.DELETE, job)
    host.finish(run, "deleted", signal=9)
    assert [it.reason for it in site.results(job)] == ["rescheduled", "deleted"]
    assert site.states() == []


@pytest.mark.parametrize(
    ("field", "value", "none"),
    [
        ("max_running", 1, None),
        ("not_before", 1.9e9, None),
        ("after_jobs", ["1"], []),
        ("after_tasks", ["1"], []),
    ],
)
def test_only_a_manager_undoes_a_managers_restraint(field, value, none):
    site = Site()
    site.submit(array=tasks(1, 4), hold=True)
    job = site.submit(array=tasks(1, 4), hold=True)
    assert isinstance(alter(site, job, BOSS, **{field: value}), Altered)
    assert isinstance(alter(site, job, name="other"), Altered)
    site.restart()
    assert "only a manager" in alter(site, job, **{field: none}).text
    assert getattr(site.state.jobs[job].rules, field)
    for user, setting in ((BOSS, none), (ALICE, value), (ALICE, none)):
        assert isinstance(alter(site, job, user, **{field: setting}), Altered)


@pytest.mark.parametrize("path", [b"/short", b"/long" * 400])
def test_each_task_is_accounted_with_the_resources_that_it_ran_under(path):
    site = Site(facts={"slots": 2})
    (host,) = site.hosts
    job = site.submit(array=tasks(1, 3), resources={"h_rt": "60"}, stdout={"": path}, account="a")
    first, second = host.admit()
    assert isinstance(alter(site, job, resources={"h_rt": "30"}), Altered)
    host.finish(first)
    for run in [*host.admit(), second]:
        host.finish(run)
    records = site.ask(ReadAccounting()).records
    assert [it.resources["h_rt"] for it in records] == ["60", "30", "60"]
    assert {(it.account, it.output.paths[0]) for it in records} == {("a", path)}
