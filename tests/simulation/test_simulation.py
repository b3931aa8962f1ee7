"""The guarantees hold in seeded histories, and the checks notice when they do not."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from nostray.common.protocol.jobs import JobSpec
from nostray.common.records import Record, field_types
from tests.simulation.campaign import play
from tests.simulation.planted import PLANTED

HISTORIES = 500
CAUGHT_BY = {
    "iz1681": "convergence: task slave-",
    "old-roster": "never the wrong process",
    "no-mark": "no late task",
    "endless-lease": "never twice",
    "no-removal": "a kill needs no record",
    "sick-of-a-job": "no user can hurt another",
    "no-deadline": "a warned job has its delay",
    "late-prolog": "no late task: task prolog",
    "early-unlisting": "listed until gone",
    "late-commit": "never twice",
    "missed-restore": "never the wrong process",
}
# With the seeds' own faults, these show in one history of some hundreds.
PROVOKED_BY = {
    "iz1681": ["damage_record", "crash_execd"],
    "endless-lease": ["declare_lost"],
}
MUST_OCCUR = {
    *("execd killed", "master killed", "launcher killed", "shepherd killed", "reboot"),
    *("message lost", "message repeated", "message delayed", "partition", "host declared lost"),
    *("spool full", "spool lost", "run record damaged", "empty database", "database restored"),
    *("delete", "delete force", "suspend", "reload", "kill task", "runs rescheduled"),
    *("exec tasks started", "login tasks started", "ssh left a command running"),
    *("altered", "ended: rescheduled"),
    *("prolog exits 99", "prolog exits 100", "master exits 99"),
    *("ended: exit", "ended: deleted", "ended: shepherd-lost", "ended: lease-expired"),
}


def test_the_guarantees_hold():
    counts = Counter()
    for seed in range(HISTORIES):
        outcome = play(seed)
        assert not outcome.failure, f"see it with scripts/simulate --replay {seed}"
        counts += outcome.counts
    assert not MUST_OCCUR - counts.keys()


def test_only_whole_records_are_made(monkeypatch):
    """mypy checks each constructor, but not `replace`. To check as they run would slow a launch."""
    faults = set()

    def checked(make):
        def call(self, **fields):
            made = make(self, **fields)
            known, given = field_types(type(self)), vars(made or self)
            missing = {name for name in known if not hasattr(made or self, name)}
            faults.update((type(self), name) for name in missing | (given.keys() - known.keys()))
            return made

        return call

    monkeypatch.setattr(Record, "__init__", checked(Record.__init__))
    monkeypatch.setattr(Record, "replace", checked(Record.replace))
    assert not any(play(seed).failure for seed in range(20))
    assert not faults - {(JobSpec, "checksum")}  # which the database adds to what it stores


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_found(bug):
    faults = PROVOKED_BY.get(bug, ())
    outcomes = (play(seed, bug, faults=faults) for seed in range(5000))
    found = next((it for it in outcomes if it.failure.startswith(CAUGHT_BY[bug])), None)
    assert found
    assert not play(found.seed, faults=faults).failure


def test_a_history_replays_from_its_seed_in_another_process():
    program = "from tests.simulation.campaign import play\nfor n in range(15): play(n, None, print)"
    traces = [
        subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
        ).splitlines()
        for hash_seed in ("1", "2")
    ]
    assert len(traces[0]) > 1000
    assert next((pair for pair in zip(*traces, strict=True) if pair[0] != pair[1]), None) is None
