"""What execd takes from the master in one turn, and what it holds back."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from nostray.common.protocol.master_execd import HostFacts, Kill, Phase, Report, Resync, Roster
from nostray.common.protocol.qrsh import ClientGone
from nostray.execd.core.master_session import MasterSession
from nostray.execd.core.model import MASTER_TASK, slave_name
from nostray.execd.core.status_delay import StatusDelay
from nostray.execd.qrsh.client_relay import ClientRelay
from tests.execd.harness import ALICE, Harness, dispatch, peer

REPORT = Report(
    cluster="ours",
    host="here",
    boot_id="boot",
    spool_id="spool",
    generation=1,
    sent_at=0.0,
    interval=5.0,
    mark=0,
    facts=HostFacts(slots=1, address=""),
)


def open_session(obeyed):
    session = MasterSession("ours", "there", float, Mock(), lambda: REPORT, obeyed.append)
    session.connected()
    session.receive([Roster(cluster="ours", as_of=0, new_session=True)])
    session.read_some()
    obeyed.clear()
    return session


def test_many_dispatches_take_several_turns_and_nothing_overtakes_them():
    session = open_session(obeyed := [])
    orders = [dispatch(number + 1) for number in range(session.dispatches_per_turn + 1)]
    orders.append(Roster(cluster="ours", as_of=len(orders)))
    session.receive(orders)
    assert (session.read_some(), obeyed) == (True, orders[:-2])
    assert (session.read_some(), obeyed) == (False, orders)


def test_an_unread_roster_does_not_vouch_for_the_next_connection():
    session = open_session(obeyed := [])
    session.receive([Roster(cluster="ours", as_of=0)])
    session.connected()
    session.receive([dispatch(1)])
    session.read_some()
    assert (session.registered, obeyed) == (False, [])


def test_reports_name_the_spool_that_the_master_last_knew():
    session = open_session([])
    assert session.take_outbox(connected=True)[0].replaces == ""
    for resync in (Resync(known_spool="former"), Resync()):
        session.receive([resync])
        session.read_some()
        assert [report.replaces for report in session.take_outbox(connected=True)] == ["former"]


@pytest.mark.parametrize(("removed", "told"), [(True, Phase.GONE), (False, Phase.ENDING)])
def test_an_ending_on_one_host_is_told_only_if_the_removal_is_slow(removed, told):
    host, order, timers, sent = Harness(), dispatch(1), [], []
    delay = StatusDelay(lambda _, callback: timers.append(callback), sent.append)
    host.admit(order)
    host.finish(order.run, MASTER_TASK)
    run = host.core.runs[order.run]
    delay.tell(run, run.reported)
    assert sent == []
    if removed:
        host.removed(order.run)
        delay.tell(run, run.reported)
    timers.pop()()
    assert [status.phase for status in sent] == [told]


def test_an_ending_that_other_hosts_wait_for_is_told_at_once():
    host, order, sent = Harness(), dispatch(1, hosts=("here", "there")), []
    host.admit(order)
    host(Kill(run=order.run, reason="deleted"))
    run = host.core.runs[order.run]
    StatusDelay(Mock(), sent.append).tell(run, run.reported)
    assert (run.stage, [status.phase for status in sent]) == ("removing", [Phase.ENDING])


@pytest.mark.parametrize(
    ("ending", "registered", "at_first"), [(True, True, 0), (True, False, 1), (False, True, 1)]
)
def test_a_farewell_waits_one_round_only_if_the_master_will_kill(ending, registered, at_first):
    host, order, send = Harness(), dispatch(1, hosts=("here", "there")), Mock()
    host.admit(order)
    if ending:
        host(Kill(run=order.run, reason="deleted"))
    relay = ClientRelay(host, SimpleNamespace(registered=registered), Mock(), send)
    gone = ClientGone(run=order.run, task=slave_name("1"), uid=ALICE.uid)
    will = SimpleNamespace(gone=gone, peer=peer("there"))
    relay.execute(will)
    assert send.call_count == at_first
    relay.execute(will)
    assert send.call_count == at_first + 1
