"""The search for a follower's next task is sliced, is not repeated, and misses nothing."""

import random

import pytest

from nostray.common.protocol.user_master import Action, Selector
from nostray.master.model.dependencies import task_waits
from nostray.master.model.tasksets import TaskSet
from tests.master.api.test_largest_requests import MOST_WORK, delete, turns_for
from tests.master.harness import Site, tasks

COUNT, ARRAYS = 40_000, 16


def some(job, *bounds):
    return Selector(job=str(job), tasks=tasks(*bounds))


def test_arrays_that_block_each_others_gaps_do_not_stall_the_master():
    site = Site()
    arrays = [site.submit(array=tasks(1, COUNT), hold=True) for _ in range(ARRAYS)]
    for offset, id in enumerate(arrays):
        # Descending, so that a round of the search passes only one task.
        kept = TaskSet.of(range(ARRAYS - 1 - offset, COUNT, ARRAYS))
        site.state.finish_tasks(site.state.jobs[id], TaskSet.span(0, COUNT) - kept)
    after = [str(id) for id in arrays]
    follower = site.submit(array=tasks(1, COUNT), after_tasks=after, hold=True)
    _, work = turns_for(site, delete(follower).replace(action=Action.RELEASE))
    assert max(work) < MOST_WORK < sum(work)
    assert not site.state.runs

    _, work = turns_for(site, delete(0).replace(selectors=[some(arrays[0], COUNT)]))
    assert sum(work) < MOST_WORK // 10
    assert [(run.job, run.array_index) for run in site.state.runs] == [(follower, COUNT)]


@pytest.mark.parametrize("seed", range(20))
def test_no_task_is_stranded(seed, monkeypatch):
    monkeypatch.setattr(task_waits, "SLICE", 10)
    monkeypatch.setattr(task_waits, "_MOST_EDGES", 4)
    dice, site = random.Random(seed), Site(facts={"slots": 200})
    host, state = site.hosts[0], site.state
    arrays = [site.submit(array=tasks(1, 200), hold=True) for _ in range(3)]
    follower = site.submit(array=tasks(1, 200), after_tasks=[str(id) for id in arrays])
    for _ in range(40):
        first = dice.randint(1, 200)
        bounds = first, dice.randint(first, 200), dice.randint(1, 3)
        site.control(Action.DELETE, some(dice.choice(arrays), *bounds))
        site.control(dice.choice([Action.HOLD, Action.RELEASE]), some(follower, *bounds))
        for run in host.admit()[:3]:
            host.finish(run, exit_code=dice.choice([0, 99, 100]))
        if dice.random() < 0.3:
            site.control(Action.CLEAR_ERROR, follower)
            site.wait(1)
        job = state.jobs[follower]
        others = [job.held, job.failed, job.paused, *state.blocked_tasks(job)]
        assert job.waiting.first_outside(others) is None
        for run in job.runs or ():
            assert not any(run.array_index - 1 in it for it in state.blocked_tasks(job))
    assert state.counters["runs_dispatched"]
