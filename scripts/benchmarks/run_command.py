"""What `nostray run` costs: at the start, on watched output, while it waits, and at a hang."""

import argparse
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

NOSTRAY_RUN = [str(Path(sys.executable).with_name("nostray")), "run"]
MEGABYTE = 1_000_000
WRITER = """
import os, sys
block = (b"x" * 79 + sys.argv[1].encode()) * 1000
for _ in range(int(sys.argv[2]) // len(block)):
    os.write(1, block)
"""
FORKER = """
import os, threading, time
for _ in range(499):
    if not os.fork():
        threading.Thread(target=time.sleep, args=(99,)).start()
        threading.Event().wait(99)
        os._exit(0)
print(os.getpid(), flush=True)
os.read(0, 1)
"""
CROWDS = {
    "500 Python processes of two threads": [sys.executable, "-c", FORKER],
    "500 native processes": ["sh", "-c", "for n in $(seq 499); do sleep 99 & done; echo $$; cat"],
}
WATCHES = {
    "no watch": [],
    "--silence": ["--silence=1m"],
    "literal pattern": ["--done-when=tests passed"],
    "regular expression": [r"--done-when=\d+ passed"],
}


def seconds_for(command):
    began = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - began


def start_up(pairs):
    bare, ours = [sys.executable, "-I", "-c", "pass"], [*NOSTRAY_RUN, "true"]
    samples = [(seconds_for(bare), seconds_for(ours)) for _ in range(pairs + 1)][1:]
    low, middle, high = statistics.quantiles([(b - a) * 1000 for a, b in samples], n=4)
    interpreter = statistics.median(a for a, _ in samples) * 1000
    return f"{middle:.1f} ms (quartiles {low:.1f} to {high:.1f}; interpreter {interpreter:.1f} ms)"


def supervisors(process):
    family = psutil.Process(process.pid).children(recursive=True)
    return [each for each in family if each.name().startswith("nostray-")]


def pass_output(watch, line_end, size):
    """Megabytes a second, and how many bytes the supervisors grew by on the way."""
    writer = [sys.executable, "-IS", "-c", WRITER, line_end, str(size)]
    buffer = bytearray(1 << 18)
    with subprocess.Popen(
        [*NOSTRAY_RUN, *watch, *writer], stdout=subprocess.PIPE, bufsize=0
    ) as run:

        def read_until(total, wanted):
            while total < wanted and (count := run.stdout.readinto(buffer)):
                total += count
            return total

        first = read_until(0, size // 20)
        watchers = supervisors(run)
        before = sum(each.memory_info().rss for each in watchers)
        began = time.perf_counter()
        last = read_until(first, size - size // 20)
        rate = (last - first) / MEGABYTE / (time.perf_counter() - began)
        growth = sum(each.memory_info().rss for each in watchers) - before
        read_until(last, size + 1)
    return rate, growth


def output(watch, line_end, size):
    rates, growths = zip(*(pass_output(watch, line_end, size) for _ in range(3)), strict=True)
    return f"{statistics.median(rates):.0f} MB/s, memory grew {max(growths) // 1024} KiB"


def wakeups(seconds):
    command = [*NOSTRAY_RUN, "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        time.sleep(0.5)
        ours = [psutil.Process(run.pid), *supervisors(run)]
        before = sum(sum(each.num_ctx_switches()) for each in ours)
        time.sleep(seconds)
        return f"{sum(sum(each.num_ctx_switches()) for each in ours) - before} in {seconds} s"


def autopsy(command):
    """Of a tree that has come to rest, with the start of `nostray autopsy` itself."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*NOSTRAY_RUN, *command], **options) as run:
        first = run.stdout.readline().strip()
        time.sleep(2)
        began = time.perf_counter()
        text = subprocess.check_output([NOSTRAY_RUN[0], "autopsy", "--pid", first], text=True)
        seconds = time.perf_counter() - began
    assert not re.search("in time|no time|too long", text), text
    return f"{seconds:.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=60, help="interleaved start-up samples")
    parser.add_argument("--megabytes", type=int, default=400, help="output for each sample")
    options = parser.parse_args()

    def row(name, value):
        print(f"{name:48}{value}", flush=True)

    row("`nostray run true` over a bare interpreter", start_up(options.pairs))
    for name, watch in WATCHES.items():
        for shape, line_end in (("80-byte lines", "\n"), ("no newline", "x")):
            row(f"output, {name}, {shape}", output(watch, line_end, options.megabytes * MEGABYTE))
    row("wake-ups while an unwatched command sleeps", wakeups(5))
    for name, command in CROWDS.items():
        row(f"autopsy of {name}", autopsy(command))


if __name__ == "__main__":
    main()
