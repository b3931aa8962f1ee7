"""The supervisor's table of transitions."""

from nostray.shepherd.supervise import phases
from nostray.shepherd.supervise.phases import PHASES, TRANSITIONS


def test_every_event_has_an_entry_for_every_phase():
    names = {value for name, value in vars(phases).items() if name.isupper() and type(value) is str}
    assert names == {*PHASES, *TRANSITIONS}
    assert all(tuple(row) == PHASES for row in TRANSITIONS.values())


def test_every_phase_is_reached_and_none_is_returned_to():
    moves = {(old, new) for row in TRANSITIONS.values() for old, new in row.items() if new}
    assert {new for _, new in moves} == set(PHASES) - {phases.NEW}
    assert all(PHASES.index(old) <= PHASES.index(new) for old, new in moves)


def test_a_living_tree_can_always_be_killed_and_heeds_each_stop_in_one_way():
    for phase in set(PHASES) - {phases.NEW, phases.KILLING, phases.DONE}:
        assert TRANSITIONS[phases.KILL][phase] == phases.KILLING
        assert bool(TRANSITIONS[phases.STOP][phase]) != bool(TRANSITIONS[phases.HURRY][phase])
