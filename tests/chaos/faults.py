"""Signals and partitions. Each fault undoes itself after a while, and they overlap."""

import os
import signal
from collections import Counter
from datetime import datetime

from . import processes

_WEIGHTS = {
    ("SIGKILL", "master"): 5,
    ("SIGSTOP", "master"): 5,
    ("SIGKILL", "execd"): 14,
    ("SIGSTOP", "execd"): 12,
    ("SIGKILL", "launcher"): 12,
    ("SIGSTOP", "launcher"): 10,
    ("SIGKILL", "shepherd"): 14,
    ("SIGSTOP", "shepherd"): 18,
    ("partition", "hosts"): 10,
}
_BEYOND_THE_HEARTBEAT = 11.0


class Faults:
    def __init__(self, site, timers, random):
        self.counts = Counter()
        self.in_effect = 0
        self.lost_shepherds = set()  # JOB.TASK
        self._site = site
        self._timers = timers
        self._random = random
        self._deck = []
        self._down = set()

    def strike(self):
        """False if the next fault has no living target yet."""
        if not self._deck:
            # Every kind comes first, so that a short run has them all too.
            rest = list(Counter(_WEIGHTS).elements())
            self._deck = [*self._random.sample(rest, len(rest)), *_WEIGHTS]
        what, whom = kind = self._deck.pop()
        if self._partition() if what == "partition" else self._signal(signal.Signals[what], whom):
            self.counts[f"{what} of {whom}"] += 1
            return True
        self._deck.append(kind)
        return False

    def _signal(self, number, role):
        targets = self._targets(role)
        if not targets:
            return False
        name, target = self._random.choice(targets)
        try:
            pidfd = os.pidfd_open(target.pid)
        except ProcessLookupError:
            return False
        # A shepherd goes on to another task; the verdict must know whose it was at its death.
        exact = (number, role) == (signal.SIGKILL, "shepherd")
        if (
            processes.freeze(pidfd, target.pid) if exact else processes.look_at(target.pid)
        ) != target:
            self._release(pidfd)
            return False
        if number == signal.SIGKILL:
            self._note_death(role, name, target.pid)
        processes.send(pidfd, number)
        self._log(number.name, name, target)
        self._undo_later(self._a_while(), self._release, pidfd)
        return True

    def _targets(self, role):
        pids = {name: pid for name, pid in self._site.pids.items() if name not in self._down}
        living = processes.living()
        if role == "shepherd":
            # Until it calls exec, a task's first process has the title of its shepherd.
            titled = {it.pid: it for it in living if it.title == "nostray-shepherd"}
            return [
                (it.command.split()[1], it) for it in titled.values() if it.parent not in titled
            ]
        if role == "launcher":  # a new shepherd has the same title, but another parent
            launchers = [it for it in living if it.title == "nostray-launcher"]
            return [("", it) for it in launchers if it.parent in pids.values()]
        names = {
            pid: name for name, pid in pids.items() if (name == "master") == (role == "master")
        }
        return [(names[it.pid], it) for it in living if it.pid in names]

    def _note_death(self, role, name, pid):
        if role == "shepherd":
            self.lost_shepherds.add(name)
        elif role != "launcher":
            self._site.expect_death(pid)
            self._down.add(name)
            self._undo_later(self._a_while() / 2, self._revive, name)

    def _release(self, pidfd):
        processes.send(pidfd, signal.SIGCONT)
        os.close(pidfd)

    def _revive(self, daemon):
        if daemon in self._site.pids:
            self._undo_later(0.01, self._revive, daemon)
        else:
            self._down.remove(daemon)
            self._site.start(daemon)

    def _partition(self):
        one, *others = self._random.sample(self._site.daemons, len(self._site.daemons))
        pairs = [(one, other) for other in others[: self._random.choice((1, len(others)))]]
        self._site.network.cut(pairs)
        seconds = _BEYOND_THE_HEARTBEAT if self._random.random() < 0.1 else self._a_while()
        self._log("partition", pairs, f"for {seconds:.1f} s")
        self._undo_later(seconds, self._site.network.mend, pairs)
        return True

    def _log(self, *words):
        with (self._site.folder / "faults.log").open("a") as log:
            print(datetime.now().isoformat(timespec="milliseconds"), *words, file=log)

    def _a_while(self):
        """Now and then long enough for the master to find a host silent."""
        return self._random.uniform(0, 5 if self._random.random() < 0.1 else 1)

    def _undo_later(self, delay, action, *arguments):
        def undo():
            self.in_effect -= 1
            action(*arguments)

        self.in_effect += 1
        self._timers.after(delay, undo)
