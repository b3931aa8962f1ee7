"""Bugs put in on purpose, to show that the simulation's checks can fail."""

from nostray.common.protocol.master_execd import Kill, Phase, Report, Roster, RunStatus
from nostray.common.protocol.tasks import NO_WARNING, Usage
from nostray.execd.core import events, stages
from nostray.execd.core.model import PROLOG
from nostray.execd.core.state_machine import ExecdCore
from nostray.master.service import Master


class IgnoresUnknownKills(ExecdCore):
    """Grid Engine's IZ1681: with no record of a run, it cannot kill it."""

    def handle(self, event, now):
        return (
            [] if isinstance(event, Kill) and self._unknown(event) else super().handle(event, now)
        )

    def _on_kill(self, kill):
        if not self._unknown(kill):
            super()._on_kill(kill)

    def _unknown(self, kill):
        return kill.run not in self.runs or self.runs[kill.run].dispatch is None


class TrustsOldRosters(ExecdCore):
    """Lets a list condemn runs that were dispatched after it was made."""

    def handle(self, event, now):
        if isinstance(event, Roster) and event.as_of:
            event = event.replace(as_of=max(event.as_of, self.mark))
        return super().handle(event, now)


class ForgetsItsMark(ExecdCore):
    """Remembers nothing of the runs that it has dropped."""

    def handle(self, event, now):
        mark, self.mark = self.mark, 0
        instructions = super().handle(event, now)
        self.mark = max(mark, self.mark)
        return instructions


class RenewsLeasesItself(ExecdCore):
    def _set_lease(self, run, until):
        super()._set_lease(run, until and until + 1000)


class SkipsTheRemoval(ExecdCore):
    """Takes a kill that was sent for a container that is gone."""

    def handle(self, event, now):
        instructions = super().handle(event, now)
        for order in list(instructions):
            if isinstance(order, events.Remove) and order.task is None:
                instructions.remove(order)
                instructions += super().handle(events.Removed(order.run, None, Usage()), now)
        return instructions


class BlamesTheHostForAVerdict(ExecdCore):
    def handle(self, event, now):
        instructions = super().handle(event, now)
        if any(run.verdict_of(PROLOG) for run in self.runs.values()):
            instructions += super().handle(events.HealthChecked("the prolog failed"), now)
        return instructions


class TakesARepeatedStopForNow(ExecdCore):
    def handle(self, event, now):
        if isinstance(event, Kill) and event.run in self.runs and self.runs[event.run].kill:
            event = event.replace(signal=NO_WARNING)
        return super().handle(event, now)


class RunsALateProlog(ExecdCore):
    def reconfigure(self, host):
        super().reconfigure(host)
        for run in self.runs.values():
            run.stage = stages.PROLOG if run.stage == stages.READY else run.stage


class TakesEndingForGone(Master):
    def receive(self, route, host, records, now):
        def hasten(record):
            ending = isinstance(record, RunStatus) and record.phase == Phase.ENDING
            return record.replace(phase=Phase.GONE) if ending else record

        super().receive(route, host, [hasten(record) for record in records], now)


class AnswersBeforeItCommits(Master):
    def end_turn(self, now):
        commit, self.store.commit = self.store.commit, lambda: None
        try:
            return super().end_turn(now)
        finally:
            self.store.commit = commit

    def tick(self, now):
        if not self.core.state.stalled:
            self.store.commit()
        super().tick(now)


class MissesARestore(Master):
    def receive(self, route, host, records, now):
        state = self.core.state
        for record in records:
            if isinstance(record, Report) and host in state.hosts:
                known = state.hosts[host]
                known.highest_sent = max(known.highest_sent, record.mark)
        super().receive(route, host, records, now)


PLANTED = {
    "iz1681": {"execd_core": IgnoresUnknownKills},
    "old-roster": {"execd_core": TrustsOldRosters},
    "no-mark": {"execd_core": ForgetsItsMark},
    "endless-lease": {"execd_core": RenewsLeasesItself},
    "no-removal": {"execd_core": SkipsTheRemoval},
    "sick-of-a-job": {"execd_core": BlamesTheHostForAVerdict},
    "no-deadline": {"execd_core": TakesARepeatedStopForNow},
    "late-prolog": {"execd_core": RunsALateProlog},
    "early-unlisting": {"master_service": TakesEndingForGone},
    "late-commit": {"master_service": AnswersBeforeItCommits},
    "missed-restore": {"master_service": MissesARestore},
}
