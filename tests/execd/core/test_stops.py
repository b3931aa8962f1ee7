"""A stop's signal and deadline: repeated, hurried, remembered, and for one task."""

import pytest

from nostray.common.ids import Name
from nostray.common.jobs.stopping import KILL_NOW, SIGKILL, SIGTERM, SIGUSR2, decide_stop
from nostray.common.protocol.execd_shepherd import Stop
from nostray.common.protocol.master_execd import Kill
from nostray.common.protocol.tasks import NO_WARNING, Watch
from nostray.execd.core import events
from nostray.execd.core.model import MASTER_TASK, Allocation, slave_name
from tests.execd.harness import Harness, dispatch, of_kind, told

NOTIFY = Watch(notify=True, notify_delay=60)
DELETE = Stop(reason="deleted")


@pytest.mark.parametrize(
    ("order", "watch", "how", "decided"),
    [
        (DELETE, Watch(), {}, (SIGKILL, 100)),
        (DELETE, NOTIFY, {}, (SIGUSR2, 160)),
        (DELETE, NOTIFY, {"earlier": 130}, (SIGUSR2, 130)),
        (DELETE.replace(signal=SIGTERM, grace=5), NOTIFY, {"earlier": 130}, (SIGTERM, 105)),
        (DELETE.replace(signal=NO_WARNING, grace=5), NOTIFY, {}, (NO_WARNING, 100)),
        (KILL_NOW, NOTIFY, {}, (SIGKILL, 100)),
        (Stop(reason="time-limit"), NOTIFY, {"examined": True}, (SIGUSR2, 160)),
        (Stop(reason="time-limit"), NOTIFY, {}, (SIGKILL, 100)),
        (Stop(reason="hung"), NOTIFY, {}, (SIGKILL, 130)),
        (Stop(reason="hung"), NOTIFY, {"examined": True}, (SIGKILL, 100)),
        (Stop(reason="hung"), Watch(), {"examined": True, "usual_grace": 5}, (SIGTERM, 105)),
        (Stop(reason="shepherd-lost"), Watch(), {"usual_grace": 5}, (SIGKILL, 100)),
    ],
)
def test_the_rule(order, watch, how, decided):
    assert decide_stop(order, watch, 100, **how) == decided


def warned_job():
    host, order = Harness(), dispatch(1, watch=NOTIFY)
    host.admit(order)
    first = host(Kill(run=order.run, reason="deleted"))
    assert told(first) == [("master", Stop(reason="deleted", signal=SIGUSR2, grace=60))]
    host.now += 20
    return host, order, *of_kind(events.RecordEnding, first)


def test_a_repeated_deletion_changes_nothing():
    host, _, record = warned_job()
    assert host(record.kill) == []


def test_the_next_execd_keeps_the_deadline_and_sends_no_stop_that_means_now():
    before, order, record = warned_job()
    host = Harness()
    host.now = before.now
    found = events.Found(order.run, Allocation(dispatch=order), record.kill)
    found.deadline, found.shepherds = record.deadline, {MASTER_TASK}
    adopted = host(found)
    assert told(adopted) == [("master", Stop(reason="deleted", signal=SIGUSR2, grace=40))]
    assert not of_kind(events.KillContainer, adopted)
    host.now += 40.5
    assert of_kind(events.KillContainer, host(events.Wake(order.run)))


def test_a_shorter_grace_is_stored_and_no_warning_kills_at_once():
    host, order, record = warned_job()
    [hurried] = of_kind(events.RecordEnding, host(record.kill.replace(signal=SIGTERM, grace=5)))
    assert hurried.deadline == host.now + 5
    cut = host(record.kill.replace(signal=NO_WARNING))
    assert of_kind(events.KillContainer, cut) == [events.KillContainer(order.run)]


@pytest.mark.parametrize("restart", [False, True])
def test_the_kill_of_one_task_is_recorded_and_enforced_and_spares_the_rest(restart):
    host, order = Harness(), dispatch(1, ("head", "here"), slave_slots=2)
    host.admit(order)
    for token in "ab":
        host.request_slave(order.run, token)
    victim, stop = slave_name("a"), DELETE.replace(signal=SIGTERM, grace=5)
    asked = host(events.KillTask(order.run, victim, stop))
    [record] = of_kind(events.RecordTaskStop, asked)
    assert told(asked) == [(victim, stop)]
    assert host(events.KillTask(order.run, victim, stop)) == []
    if restart:
        host, found = Harness(), events.Found(order.run, Allocation(dispatch=order))
        found.shepherds = {victim, slave_name("b")}
        found.task_stops = {victim: (record.stop, record.deadline)}
        asked = host(found)
    host.now = min(wake.time for wake in of_kind(events.WakeAt, asked))
    forced = host(events.Wake(order.run))
    assert (host.now, told(forced)) == (105.5, [(victim, KILL_NOW)])
    assert of_kind(events.KillContainer, forced) == [events.KillContainer(order.run, victim)]
    assert host.status(order.run).phase == "ready"


@pytest.mark.parametrize("task", ["master", "slave-unknown"])
def test_only_a_living_slave_task_can_be_killed_alone(task):
    host, order = Harness(), dispatch(1)
    host.admit(order)
    assert host(events.KillTask(order.run, Name(task), DELETE)) == []
