"""Which seconds count against a time limit, on a clock that the test moves."""

from types import SimpleNamespace

from nostray.common.protocol.tasks import Watch
from nostray.shepherd.watch import watchdog


class Loop:
    def __init__(self):
        self.now, self.timers = 0.0, {}

    def after(self, delay, callback):
        self.timers[callback] = self.now + delay

    def cancel(self, *callbacks):
        for callback in callbacks:
            self.timers.pop(callback, None)

    def run_until(self, end):
        while self.timers and min(self.timers.values()) <= end:
            callback = min(self.timers, key=self.timers.get)
            self.now = self.timers.pop(callback)
            callback()
        self.now = end


def test_only_the_pauses_that_count_bring_the_limit_nearer(monkeypatch):
    loop, reached = Loop(), []
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=lambda: loop.now))
    monkeypatch.setattr(watchdog, "_busy_time", lambda: 0.0)
    dog = watchdog.Watchdog(
        loop, None, Watch(timeout=100), None, lambda *_: reached.append(loop.now)
    )
    dog.resume()
    loop.run_until(10)
    dog.count_pauses(True)
    dog.pause()
    loop.run_until(40)
    dog.count_pauses(False)
    loop.run_until(1040)
    dog.resume()
    loop.run_until(2000)
    assert reached == [1100]
