"""Simulated time, and the daemons' event loops within it."""

import heapq
import itertools
from collections import Counter, deque


class Timeline:
    def __init__(self, trace=None):
        """`trace` takes a line for each thing that happens."""
        self.now = 0.0
        self.steps = 0
        self.counts = Counter()
        self.is_traced = trace is not None
        self._trace = trace
        self._queue = []
        self._order = itertools.count()

    def after(self, delay, action, *arguments):
        time = self.now + delay if delay > 0 else self.now
        heapq.heappush(self._queue, (time, next(self._order), action, arguments))

    def at(self, time, action, *arguments):
        heapq.heappush(self._queue, (time, next(self._order), action, arguments))

    def run_for(self, seconds):
        end, queue = self.now + seconds, self._queue
        while queue and queue[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(queue)
            self.steps += 1
            action(*arguments)
        self.now = end

    def note(self, who, *what):
        if self._trace:
            self._trace(f"{self.now:8.3f} {who:<7} {' '.join(map(str, what))}")

    def count(self, who, kind, *details):
        self.counts[kind] += 1
        self.note(who, f"** {kind}", *details)


class Crash(BaseException):
    """A SIGKILL, which no handler in the product can catch."""


class Daemon:
    """One life of a master or an execd: it handles what has arrived, and then ends its turn."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.alive = True
        self.stopped = False
        self.running_since = world.time.now
        self._inbox = deque()
        self._turn_due = False
        self._fuse = 0
        self._then = None

    def post(self, action, *arguments):
        if self.alive:
            self._inbox.append((action, arguments))
            self._schedule_turn()

    def later(self, delay, action, *arguments):
        self.world.time.after(delay, self.arrive, action, *arguments)

    def arrive(self, action, *arguments):
        """Like `post`, but from the timeline itself, so the turn may begin at once."""
        if self._turn_due or not self.alive or self.world.random.random() < 0.2:
            self.post(action, *arguments)
        else:
            self._inbox.append((action, arguments))
            self._turn()

    def crash_after(self, steps, then):
        self._fuse, self._then = steps, then

    def step(self):
        """A point between two effects, at which the daemon may die."""
        if self._fuse:
            self._fuse -= 1
            if not self._fuse:
                raise Crash

    def defuse(self):
        self._fuse = 0

    def resume(self):
        if self.stopped:
            self.stopped, self.running_since = False, self.world.time.now
            self._schedule_turn()

    def die(self):
        self.alive = False

    def end_turn(self):
        raise NotImplementedError

    def _schedule_turn(self):
        if not self._turn_due:
            self._turn_due = True
            self.world.time.after(self.world.moment(), self._turn)

    def _turn(self):
        self._turn_due = False
        if self.stopped or not self.alive:
            return
        try:
            while self._inbox:
                action, arguments = self._inbox.popleft()
                action(*arguments)
            self.end_turn()
        except Crash:
            self._then()
