"""Where the graph gives no edge: who else might end a wait, and how much each looks at fault."""

import functools
import re
from enum import IntEnum
from typing import NamedTuple

from . import graph
from .model import (
    FOR_AN_ITEM,
    ON_A_CHANNEL,
    PEER_WITHIN,
    WATCHING_FILES,
    CodeOrigin,
    Kind,
    Process,
    Thread,
)
from .stacks.java import is_java

_MOST_FOLLOWED = 50  # unlike threads
_MOST_CLEARED = 20
_ABNORMAL = (Kind.STOPPED, Kind.KERNEL, Kind.OUTPUT)
_PASSIVE = (Kind.WORK, Kind.CONNECTION, Kind.SIGNAL, Kind.REMOTE)
_FOR_NOBODY_KNOWN = (Kind.CONDITION, Kind.SEMAPHORE, Kind.RESULT, Kind.SLEEP, Kind.UNKNOWN)
_THROUGH_DESCRIPTORS = (Kind.SOCKET, Kind.PIPE, Kind.FIFO, Kind.EVENTS)
_READING = (Kind.PIPE, Kind.INPUT, Kind.EVENTS)
_CHORES = re.compile(
    r"(?<![a-z])(heart ?beat|beat|pulse|keep ?alive|watch ?dog|tick(er)?|timer|monitor|metrics"
    r"|telemetry|stats|progress|log(s|ger|ging)?|janitor|housekeep\w+|signals?)(?![a-z])"
)


class Suspicion(IntEnum):
    """The gravest first. It orders threads that the graph leaves equal, and clears none."""

    ABNORMAL = 0
    BLOCKED = 1  # on something definite
    WAITING = 2  # for nobody known, and with no end in sight
    IDLE = 3  # or periodic: a heartbeat and a retry that never succeeds look the same
    BACKGROUND = 4


class Suspect(NamedTuple):
    suspicion: Suspicion
    threads: list[Thread]  # alike
    end: Thread  # of the first one's chain, or else that thread itself


def suspicion_of(thread: Thread) -> Suspicion:
    wait = thread.wait
    if wait.kind in _ABNORMAL:
        return Suspicion.ABNORMAL
    if wait.kind in _PASSIVE:
        return Suspicion.BACKGROUND
    vague = wait.kind in _FOR_NOBODY_KNOWN and not wait.on and not wait.to_send
    if (vague or (wait.kind in _READING and not wait.to_send)) and _is_named_for_a_chore(thread):
        return Suspicion.BACKGROUND
    if _awaits_more_work(thread):
        return Suspicion.IDLE
    if vague:
        return Suspicion.IDLE if thread.ends_soon or thread.woke else Suspicion.WAITING
    return Suspicion.BLOCKED


def _awaits_more_work(thread: Thread) -> bool:
    return thread.wait.text.endswith((FOR_AN_ITEM, ON_A_CHANNEL, WATCHING_FILES))


def _is_named_for_a_chore(thread: Thread) -> bool:
    if thread.is_main:
        return False
    own = [frame.function for frame in thread.frames if frame.origin == CodeOrigin.OWN]
    names = [thread.name * (thread.name != thread.process.name), *own[-1:]]
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", " ".join(names))
    return bool(_CHORES.search(words.lower()))


def is_opaque(thread: Thread) -> bool:
    """Without its stack, that a main thread waits for one of the others is no cause."""
    for_others = thread.wait.kind in (Kind.CONDITION, Kind.SOME_THREAD)
    in_company = thread is thread.process.main and len(thread.process.living_threads) > 1
    return not thread.place and (thread.wait.kind == Kind.UNKNOWN or (for_others and in_company))


def is_for_a_thread(thread: Thread) -> bool:
    """Whether only a thread of its own process can end its wait, though none is recorded."""
    wait = thread.wait
    if wait.on or wait.is_hopeless or is_opaque(thread):
        return False
    return wait.kind in (Kind.CONDITION, Kind.MUTEX, Kind.RESULT) or wait.text.endswith(PEER_WITHIN)


def _is_for_anyone(thread: Thread) -> bool:
    """A loop may be looking for what any process of the job has yet to do."""
    wait = thread.wait
    if wait.kind == Kind.SLEEP:
        return thread.ends_soon or thread.woke
    if wait.kind in _PASSIVE:
        return thread.is_main
    return wait.kind in (Kind.RUNNING, Kind.SEMAPHORE, Kind.FIFO) and not wait.on


def suspects_for(thread: Thread, named: set[Thread]) -> list[Suspect]:
    """Those that it may be waiting for, apart from the `named`, the likeliest first."""
    process = thread.process
    if is_for_a_thread(thread):
        nearby = process.living_threads
        if thread.call and thread.call.name != "futex" and not thread.wait.channels:  # for SIGCHLD
            nearby += [child.main for child in process.living_children]
    elif _is_for_anyone(thread) or is_opaque(thread):
        in_loops = {it for each in process.tree for it in _sleeps_of(each)}
        others = [each for each in process.tree if each is not process and each not in in_loops]
        if (
            thread.wait.kind == Kind.SEMAPHORE
        ):  # only a process that maps a semaphore can release it
            shared = thread.wait.channels
            others = [it for it in others if shared <= {each.identity for each in it.mappings}]
        nearby = [it for each in (process, *others) for it in each.living_threads]
    else:
        return []
    candidates = [each for each in nearby if each not in named and _may_matter(each, thread)]
    groups = graph.alike(_within_reach(thread, candidates))[:_MOST_FOLLOWED]
    found = [suspect for group in groups if (suspect := _follow(group, thread, named))]
    found.sort(key=lambda it: (it.end is it.threads[0], it.threads[0].origin != CodeOrigin.OWN))
    by_end = {each.end: each for each in reversed(found)}  # a chain says more than its end alone
    likely = frozenset(each for each in thread.wait.known_to if not _awaits_more_work(each))
    if any(likely.intersection(each.threads) for each in found):
        by_end = {end: _weighed(each, likely) for end, each in by_end.items()}
    return sorted(
        by_end.values(),
        key=lambda it: (it.suspicion, it.threads[0].process is not process, len(it.threads)),
    )


def _within_reach(waiter: Thread, candidates: list[Thread]) -> list[Thread]:
    """Those whose code could get at what it waits on, or at what one of those waits on.

    A wait that times out may be a loop's pause, and an idle worker may be handed anything.
    """
    if len(candidates) > _MOST_CLEARED:
        return candidates
    tied = [waiter]
    for thread in tied:
        wait = thread.wait
        if wait.on:
            tied += [each for each in wait.on if each not in tied]
        elif wait.is_beyond and not (thread.ends_soon or thread.woke):
            tied += [it for it in candidates if it not in tied and not wait.is_beyond(it)]
        elif thread is waiter or is_for_a_thread(thread) or _is_for_anyone(thread):
            return candidates
    return [each for each in candidates if each in tied or _awaits_more_work(each)]


def _sleeps_of(shell: Process) -> list[Process]:
    """The loop that a `sleep` is part of stands for it."""
    wait = shell.main.wait
    return [it for it in shell.children if wait.kind == Kind.SLEEP and it.command in wait.text]


def _weighed(suspect: Suspect, likely: frozenset[Thread]) -> Suspect:
    if likely.intersection(suspect.threads):
        return suspect._replace(suspicion=min(suspect.suspicion, Suspicion.BLOCKED))
    return suspect._replace(suspicion=max(suspect.suspicion, Suspicion.IDLE))


def _may_matter(other: Thread, waiter: Thread) -> bool:
    """A runtime's own threads matter only as links to other processes."""
    if other.wait.kind == Kind.INTERPRETER_LOCK:
        return False
    if other.origin == CodeOrigin.OWN:
        return True
    if other is other.process.main:
        is_link = other.wait.kind == Kind.CHILD and other.process.parent != waiter.process.pid
        return other.process is not waiter.process and not is_link
    return bool(other.wait.on) or (bool(other.pool) and other.wait.kind != Kind.WORK)


def _follow(group: list[Thread], waiter: Thread, named: set[Thread]) -> Suspect | None:
    first = group[0]
    own = first.origin == CodeOrigin.OWN
    if not first.wait.on:
        suspicion = suspicion_of(first) if own else _suspicion_of_helper(first)
        # Beside a thread that computes, equal threads that wait for nobody are a pool at rest.
        if suspicion == Suspicion.WAITING and group[1:] and waiter.wait.kind == Kind.RUNNING:
            suspicion = Suspicion.IDLE
        # Python makes daemons of all kinds of threads. In Java, one that is parked is a helper.
        is_parked = first.wait.kind == Kind.CONDITION and first.is_daemon
        if suspicion == Suspicion.WAITING and is_parked and is_java(first.process):
            suspicion = Suspicion.IDLE
        return Suspect(suspicion, group, first)
    reached = graph.awaited_from([first], stopping_at=named)
    ends = [each for each in graph.ends_of(reached) if each not in named]
    if not ends:  # it waits for the waiter, in the end
        stuck = first.wait.kind in graph.LOCKS or first.wait.to_send
        if stuck or (own and first.process is waiter.process):
            last = next((it for it in reached if not named.isdisjoint(it.wait.on)), first)
            return Suspect(suspicion_of(first), group, first if last in named else last)
        return Suspect(Suspicion.WAITING, group, first) if own else None
    end = min(graph.alike(ends), key=lambda each: suspicion_of(each[0]))[0]
    if not own:
        return Suspect(_suspicion_of_helper(end), group, end)
    relays = first.wait.kind == Kind.PIPE and suspicion_of(end) > Suspicion.BLOCKED
    return Suspect(max(suspicion_of(first), Suspicion(Suspicion.BLOCKED + relays)), group, end)


def _suspicion_of_helper(thread: Thread) -> Suspicion:
    """That a program other than the user's sleeps says little, if nobody is seen to wait for it."""
    sleeps = thread.wait.kind == Kind.SLEEP and thread.origin != CodeOrigin.OWN
    return max(suspicion_of(thread), Suspicion.IDLE) if sleeps else suspicion_of(thread)


def link_to_serving_threads(threads: list[Thread]) -> None:
    """A descriptor leads to a process. If its main thread only stands by, another has the work."""
    serving = functools.cache(_serving_threads)
    for thread in threads:
        wait = thread.wait
        if wait.kind in _THROUGH_DESCRIPTORS and not wait.text.endswith(PEER_WITHIN):
            holders = dict.fromkeys(each.process for each in wait.on)
            wait.on = [it for holder in holders for it in serving(holder, wait.kind == Kind.SOCKET)]


def _serving_threads(holder: Process, by_socket: bool) -> list[Thread]:
    own = [each for each in holder.living_threads if each.origin == CodeOrigin.OWN]
    first = next((each for each in own if each.is_main), holder.main)
    if suspicion_of(first) == Suspicion.BACKGROUND:
        return [each for each in own if suspicion_of(each) < Suspicion.BACKGROUND] or [holder.main]
    if by_socket and first.wait.kind in (Kind.SLEEP, Kind.THREAD):
        stuck = [it for it in own if it is not first and suspicion_of(it) <= Suspicion.WAITING]
        return [holder.main, *(each for each in stuck if each is not holder.main)]
    return [holder.main]
