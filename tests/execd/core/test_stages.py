"""A run's table of transitions, and a prolog that is added while it lives."""

import pytest

from nostray.common.protocol.master_execd import Want
from nostray.execd.core import events, stages
from nostray.execd.core.model import Allocation, slave_name
from nostray.execd.core.stages import TRANSITIONS, TRIGGERS
from tests.execd.harness import SUCCESS, Harness, dispatch, launched, of_kind

ORDER = list(TRANSITIONS)


def test_every_stage_has_an_entry_for_every_trigger():
    names = {value for name, value in vars(stages).items() if name.isupper() and type(value) is str}
    assert names == {*TRANSITIONS, *TRIGGERS}
    assert all(tuple(row) == TRIGGERS for row in TRANSITIONS.values())


def test_every_stage_is_reached_and_left_and_none_is_returned_to():
    moves = {(old, new) for old, row in TRANSITIONS.items() for new in row.values() if new}
    assert ({old for old, _ in moves}, {new for _, new in moves}) == ({*ORDER[:-1]}, {*ORDER[1:]})
    assert all(ORDER.index(old) < ORDER.index(new) for old, new in moves)


def test_a_run_can_be_ended_at_every_stage_of_its_life():
    living = ORDER[: ORDER.index(stages.STOPPING)]
    assert [stage for stage, row in TRANSITIONS.items() if row[stages.END]] == living


@pytest.mark.parametrize("hosts", [("head", "here"), ("here", "other")])
@pytest.mark.parametrize("restart", [False, True])
def test_a_prolog_that_is_added_later_is_not_for_a_living_run(hosts, restart):
    host, order = Harness(), dispatch(1, hosts)
    [admit] = of_kind(events.Admit, host(order))
    host(events.Admitted(order.run))
    added = Harness(has_prolog=True)
    if restart:
        host = added
        assert launched(host(events.Found(order.run, admit.allocation))) == []
    else:
        host.core.reconfigure(added.core.host)
    assert launched(host(Want(run=order.run, revision=1, suspended=True))) == []
    assert host.status(order.run).phase == "ready"
    assert launched(host.admit(dispatch(2))) == ["prolog"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_prolog_that_is_removed_before_it_runs_and_put_back_is_not_for_that_run(restart):
    host, order, removed = Harness(has_prolog=True), dispatch(1, ("head", "here")), Harness()
    [admit] = of_kind(events.Admit, host(order))
    if restart:
        instructions = removed(events.Found(order.run, admit.allocation))
    else:
        host.core.reconfigure(removed.core.host)
        instructions = host(events.Admitted(order.run))
    [record] = of_kind(events.RestoreRecord, instructions)
    put_back = Harness(has_prolog=True)
    assert launched(put_back(events.Found(order.run, record.allocation))) == []
    assert put_back.status(order.run).phase == "ready"


@pytest.mark.parametrize(("ended", "due"), [({}, ["prolog"]), ({slave_name("a"): SUCCESS}, [])])
def test_a_run_that_is_found_gets_its_prolog_only_if_nothing_has_begun(ended, due):
    order = dispatch(1, ("head", "here"))
    found = events.Found(order.run, Allocation(dispatch=order), finished=ended)
    assert launched(Harness(has_prolog=True)(found)) == due
