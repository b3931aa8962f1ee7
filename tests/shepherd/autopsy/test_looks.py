"""A thread that wakes often, on a busy host, is not taken to be spinning, and still has a stack."""

import itertools
import subprocess
from types import SimpleNamespace

import pytest

from nostray.shepherd.autopsy.evidence import processes, stack_copies
from nostray.shepherd.autopsy.model import SystemCall


@pytest.fixture
def tree():
    with subprocess.Popen(["sleep", "100"]) as child:
        yield processes.list_processes([child.pid], child.pid, reaper=1)
        child.kill()


def watch(tree, monkeypatch, *, asleep_at_look, cpu_per_look):
    """Returns the state that the thread is given."""
    looks, used = itertools.count(1), itertools.count(0, cpu_per_look)

    def look_at(thread, _):
        thread.state = "S" if next(looks) == asleep_at_look else "R"
        return thread.state == "S"

    monkeypatch.setattr(processes, "_LONGEST_FOR_PROOF", 100)
    monkeypatch.setattr(processes, "_look_at", look_at)
    monkeypatch.setattr(processes, "_cpu_time", lambda _: next(used))
    processes.watch(tree, reader=None)
    return tree[0].main.state


def test_a_thread_that_only_waits_for_a_core_is_followed_until_it_sleeps(tree, monkeypatch):
    assert watch(tree, monkeypatch, asleep_at_look=20, cpu_per_look=0) == "S"


def test_a_thread_that_uses_the_cpu_is_spinning(tree, monkeypatch):
    assert watch(tree, monkeypatch, asleep_at_look=20, cpu_per_look=0.01) == "R"


def test_a_thread_that_eludes_every_look_is_read_where_it_last_slept(tree):
    thread = tree[0].main
    thread.call = SystemCall("nanosleep", [], stack_pointer=0x7000, program_counter=0x400)
    answers = itertools.cycle([b"35 0 0 0 0 0 0 0x9000 0x500", b"running"])
    copy = stack_copies.copy_stack(thread, SimpleNamespace(read=lambda *_: next(answers)), False)
    assert (copy.start, copy.program_counter) == (0x7000, 0x400)


def test_a_copy_is_not_kept_if_the_thread_woke_and_came_back_to_its_call(tree, monkeypatch):
    thread, switches, stacks = tree[0].main, iter([1, 2, 2, 2]), iter([b"run over", b"whole"])
    thread.process.memory = SimpleNamespace(read=lambda *_: next(stacks))
    monkeypatch.setattr(stack_copies, "switches_of", lambda _: next(switches))
    reader = SimpleNamespace(read=lambda *_: b"35 0 0 0 0 0 0 0x7000 0x400")
    assert stack_copies.copy_stack(thread, reader, False).data == b"whole"
