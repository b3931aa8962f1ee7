"""Plays many histories, or replays one. This is `scripts/simulate`."""

import argparse
import functools
import gc
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from typing import NamedTuple

from .faults import KINDS
from .history import World
from .planted import PLANTED

_FAILURES_SHOWN = 30
_PROGRESS_EVERY = 2000
_OBJECTS_BEFORE_COLLECTING = 10_000


class HistoryResult(NamedTuple):
    seed: int
    failure: str
    counts: Counter


def play(seed, planted=None, trace=None, faults=()):
    world = World(seed, trace=trace, faults=faults, **PLANTED.get(planted, {}))
    failure = ""
    try:
        world.play()
    except Exception as error:
        failure = f"{type(error).__name__}: {error}".removeprefix("ViolationError: ")
        if trace and not hasattr(error, "guarantee"):
            raise
    world.time.counts["steps"] = world.time.steps
    return HistoryResult(seed, failure, world.time.counts)


def main():
    options = _parse()
    if options.replay is not None:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        failure = play(options.replay, options.plant, print, options.fault).failure
        print(failure or "every guarantee held")
        return bool(failure)
    began, counts, failures = time.monotonic(), Counter(), 0
    seeds = range(options.first, options.first + options.histories)
    with multiprocessing.Pool(options.jobs, _prepare_worker) as pool:
        one = functools.partial(play, planted=options.plant, faults=options.fault)
        for outcome in pool.imap(one, seeds, 20):
            counts.update(outcome.counts)
            failures += bool(outcome.failure)
            if outcome.failure and failures <= _FAILURES_SHOWN:
                print(f"seed {outcome.seed}: {outcome.failure}", flush=True)
            if (done := outcome.seed - options.first + 1) % _PROGRESS_EVERY == 0:
                print(f"{done:,} histories, {failures:,} failed", file=sys.stderr, flush=True)
    for kind, count in sorted(counts.items()):
        print(f"{count:12,} {kind}")
    print(f"{failures:,} of {len(seeds):,} histories failed, in {time.monotonic() - began:.0f} s")
    if failures:
        print("to see one step by step, add --replay SEED")
    return bool(failures)


def _prepare_worker():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A world is garbage only when its history is over, so most of the collector's passes are idle.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)


def _parse():
    parser = argparse.ArgumentParser(
        prog="scripts/simulate",
        description="Run the real master and execd cores through seeded histories of faults.",
    )
    add = parser.add_argument
    add("histories", type=_positive, nargs="?", default=100_000, help="default: 100000")
    add("--first", type=int, default=0, metavar="SEED", help="default: 0")
    add("--jobs", type=_positive, default=len(os.sched_getaffinity(0)), help="default: the cores")
    add("--replay", type=int, metavar="SEED", help="print every step of one history")
    add("--plant", choices=PLANTED, help="put a known bug in, to see that it is found")
    add("--fault", action="append", choices=KINDS, default=[], help="only this kind; repeatable")
    return parser.parse_args()


def _positive(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, found {text!r}")
    return int(text)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
