"""Random histories: whatever happens, the database and memory agree, and every job ends once."""

import random
from collections import Counter

import pytest

from nostray.common.protocol.master_execd import Dispatch, Kill, Phase, Roster, Want
from nostray.common.protocol.user_master import ReadAccounting, Selector, SetHostState
from nostray.master.core.requests import bulk_control
from nostray.master.core.state_machine import Core
from tests.master.harness import BOSS, Site, parallel, tasks

ACTIONS = ("delete", "hold", "release", "suspend", "resume", "clear-error")


def obey(host):
    """The least that an execd does with its inbox."""
    while host.inbox:
        message = host.inbox.pop(0)
        if isinstance(message, Roster):
            host.inbox[:0] = [*message.wanted, *message.kills]
            host.mark = max(host.mark, message.as_of)
        elif isinstance(message, Dispatch) and message.run.number > host.mark:
            host.say(message.run, Phase.RUNNING if message.start else Phase.READY)
        elif isinstance(message, Kill):
            reason = message.reason if message.run in host.runs else ""
            host.say(message.run, Phase.GONE, reason=reason)
        elif isinstance(message, Want) and message.start and message.run in host.runs:
            run = host.site.state.runs.get(message.run)
            if run and run.head == host.name:
                host.say(message.run, Phase.RUNNING)


def finish_one(host, exit_code):
    running = [run for run, status in host.runs.items() if status.phase == Phase.RUNNING]
    if running:
        host.finish(running[0], exit_code=exit_code)


def submit(site, dice):
    earlier = [str(dice.randint(1, site.state.cluster.last_job + 1))]
    choices = {
        "array": tasks(1, 4),
        "parallel": parallel("mpi", dice.randint(1, 4)),
        "hold": True,
        "after_jobs": earlier,
        "priority": -dice.randint(0, 2),
        "rerunnable": True,
        "resources": {"h_vmem": f"{dice.randint(1, 3)}M"},
    }
    spec = {name: value for name, value in choices.items() if dice.random() < 0.3}
    site.submit(**spec)


def step(site, dice):
    host = dice.choice(site.hosts)
    job = str(dice.randint(1, site.state.cluster.last_job + 1))
    selector = Selector(job=job, tasks=dice.choice([None, tasks(dice.randint(1, 4))]))
    moves = [
        (4, lambda: submit(site, dice)),
        (8, lambda: obey(host)),
        (6, lambda: finish_one(host, dice.choice([0, 0, 0, 1, 99, 100]))),
        (3, lambda: site.control(dice.choice(ACTIONS), selector, force=dice.random() < 0.3)),
        (1, lambda: site.control(dice.choice(ACTIONS[1:]), users=["alice"])),
        (1, host.inbox.clear),
        (2, host.report),
        (1, site.restart),
        (0.3, lambda: (host.reboot(), site.restart())),
        (0.3, lambda: site.ask(SetHostState(hosts=[host.name], state="lost"), BOSS)),
        (1, lambda: site.wait(1)),
    ]
    dice.choices([move for _, move in moves], [weight for weight, _ in moves])[0]()


def summary(state):
    return (
        [
            (j.id, j.unfinished, j.waiting, j.held, j.failed, j.unmet_dependencies)
            for j in state.jobs.values()
        ],
        [(run.id, run) for run in state.runs.values()],
        {name: (host.record, host.highest_sent) for name, host in state.hosts.items()},
        state.cluster,
    )


@pytest.mark.parametrize("seed", range(25))
def test_a_random_history(seed, monkeypatch):
    monkeypatch.setattr(bulk_control, "_JOBS_PER_SLICE", 3)
    dice = random.Random(seed)
    site = Site(hosts=3, reschedule=True, lease=2)
    for _ in range(150):
        step(site, dice)
        assert summary(Core(site.settings, site.store.load(), site.now).state) == summary(
            site.state
        )
    for _ in range(300):
        if not site.state.jobs:
            break
        for action in ("release", "clear-error"):
            site.control(action, users=["alice"])
        site.wait(1)
        for host in site.hosts:
            obey(host)
            finish_one(host, 0)
    assert site.states() == []
    records = site.pages(ReadAccounting(), "records")
    assert len({record.run for record in records}) == len(records)
    # A run that lost a host is run again, whatever its master task went on to return.
    exits = [it for it in records if it.result.reason != "host-lost"]
    successes = Counter(it.run.label for it in exits if it.result.exit_code in (0, 1))
    assert set(successes.values()) <= {1}
