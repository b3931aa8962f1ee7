"""Reads the likely cause off the graph: a cycle, or where the main process's waiting ends."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from ...common.jobs.autopsy import compare, odd_first
from ...common.protocol.autopsy import Standstill
from . import graph
from .model import Kind, Origin, Process, Thread

_MOST_NAMED = 3
_MOST_STEPS = 4
_LONGEST_CYCLE = 8
_ABNORMAL = (Kind.STOPPED, Kind.KERNEL, Kind.OUTPUT)
# These are what a healthy bystander does. They are the cause only if nothing else is awaited.
_PASSIVE = (Kind.WORK, Kind.CONNECTION, Kind.SIGNAL, Kind.REMOTE)
# These wait for somebody, though the evidence does not say for whom.
_OWNERLESS = (Kind.CONDITION, Kind.SEMAPHORE, Kind.MUTEX, Kind.RESULT)


@dataclass
class Cause:
    text: str  # or why there is none
    culprits: list[Thread] = field(default_factory=list)
    involved: list[Thread] = field(default_factory=list)
    is_deadlock: bool = False
    standstills: list[Standstill] = field(default_factory=list)


def find_cause(tree: list[Process], first_pid: int, parallel: bool = False) -> Cause:
    graph.complete(tree)
    living = {process.pid: process for process in tree if not process.ending}
    tops = [process for process in living.values() if process.parent not in living]
    roots = [living[first_pid]] if first_pid in living else tops
    if not roots:
        return Cause("its processes have all ended")
    awaited = graph.awaited_from([process.main for process in roots])
    if cycle := graph.deadlock(tree, awaited):
        return _of_cycle(cycle, "a deadlock", awaited)
    if cause := _of_ranks(living, parallel):
        return cause
    if groups := _telling_ends(awaited):
        return _of_ends(groups, awaited)
    cycle = graph.cycle_in({thread: thread.wait.on for thread in awaited})
    if cycle and not any(thread.woke for thread in awaited):
        others = [
            each for thread in cycle for each in graph.could_step_in(thread) if each not in cycle
        ]
        cause = _of_cycle(cycle, "they wait for each other" if others else "a deadlock", awaited)
        if others:
            cause.text += f". Only another thread could end that: {_of_group(others[:1])}"
        cause.is_deadlock = not others
        return cause
    return Cause("the processes pass data to each other, and none of them is at rest")


def _of_cycle(cycle: list[Thread], heading: str, awaited: dict[Thread, Thread | None]) -> Cause:
    steps = [
        _sentence(thread, following, brief=bool(at) and thread.process is cycle[at - 1].process)
        for at, (thread, following) in enumerate(zip(cycle, [*cycle[1:], cycle[0]], strict=True))
    ]
    if len(steps) > _LONGEST_CYCLE:
        steps[_LONGEST_CYCLE - 1 : -1] = [f"so on through {len(steps) - _LONGEST_CYCLE} more"]
    chain = graph.chain_to(cycle[0], awaited) if cycle[0] in awaited else []
    text = f"{heading}: {'; '.join(steps)}"
    return Cause(text, cycle, chain, is_deadlock=True)


def _telling_ends(awaited: dict[Thread, Thread | None]) -> list[list[Thread]]:
    ends = graph.ends_of(awaited)
    abnormal = [each for each in ends if each.wait.kind in _ABNORMAL]
    active = [each for each in ends if each.wait.kind not in _PASSIVE]
    groups = graph.alike(abnormal or active or ends)

    def oddity(group: list[Thread]) -> tuple[int, bool, int]:
        length = len(graph.chain_to(group[0], awaited))
        return len(group), group[0].wait.kind in _OWNERLESS, -length

    return sorted(groups, key=oddity)


def _of_ends(groups: list[list[Thread]], awaited: dict[Thread, Thread | None]) -> Cause:
    first, *others = groups
    chain = graph.chain_to(first[0], awaited)
    standstills = [
        Standstill(what=_whereabouts(group[0]), count=len(group))
        for group in groups[:_MOST_NAMED]
        if group[0].wait.kind != Kind.REMOTE
    ]
    if len(others) >= _MOST_NAMED and len(groups[-1]) == len(first):
        why = f"the job waits for {len(groups)} different things, and none stands out"
        return Cause(why, standstills=standstills)
    if _is_opaque(first[0]):
        return Cause(f"nothing shows what {first[0].label} is waiting for", involved=chain)
    text, wakers = _of_group(first), _who_could_wake(first)
    text += wakers.text
    steps = [
        _sentence(waiter, following)
        for following, waiter in pairwise(chain)
        if waiter.origin == Origin.OWN
        or not (waiter.wait.kind == Kind.CHILD or _is_main_function(following))
    ]
    if steps:
        text += f". That holds up the rest: {'; '.join(steps[:_MOST_STEPS])}"
    if others:
        text += f". Meanwhile {'; '.join(map(_of_group, others[: _MOST_NAMED - 1]))}"
    return Cause(
        text, [*first, *wakers.culprits], [*wakers.involved, *chain], standstills=standstills
    )


def _is_opaque(thread: Thread) -> bool:
    """Without its stack, that a main thread waits for one of the others is no cause."""
    for_others = thread.wait.kind in (Kind.CONDITION, Kind.SOME_THREAD)
    in_company = thread is thread.process.main and len(thread.process.living_threads) > 1
    return not thread.place and (thread.wait.kind == Kind.UNKNOWN or (for_others and in_company))


def _who_could_wake(group: list[Thread]) -> Cause:
    """A condition has no owner. All that can be said is who else is there."""
    thread, process = group[0], group[0].process
    ended = [f"its child {each.label} {each.ending}" for each in process.children if each.ending]
    remark = f"; {ended[0]}" if ended and thread.wait.kind in _OWNERLESS else ""
    if thread.wait.kind not in (Kind.CONDITION, Kind.MUTEX) or "whose holder" in thread.wait.text:
        return Cause(remark)
    others = [each for each in process.living_threads if each not in group]
    own = [each for each in others if each.origin == Origin.OWN]
    wakers = [each for each in own if thread not in graph.awaited_from([each])]
    if own and not wakers and thread.wait.kind == Kind.MUTEX:
        return Cause(", and every thread that could release it is waiting for this one")
    if not others and process.forked and thread.wait.kind == Kind.MUTEX:
        return Cause(", and has no other thread to release it: a fork copies locks that are held")
    if not others:
        return Cause(f", and has no other thread to wake it{remark}")
    if not wakers:
        sure = thread.origin == Origin.OWN and all(each.origin != Origin.LIBRARY for each in others)
        return Cause(
            f", and no other {thread.noun} of the program is left to wake it" * sure + remark
        )
    if thread is not process.main and not _is_main_function(thread):  # leave out the heartbeats
        wakers = [each for each in wakers if each.wait.kind not in (Kind.SLEEP, *_PASSIVE)]
    if not (groups := graph.alike([each for each in wakers if each.place != thread.place])):
        return Cause(remark)
    if len(groups) >= _MOST_NAMED:
        return Cause(f", and any of {len(wakers)} other threads might wake it", involved=wakers)
    text = "; ".join(_of_group(each, brief=True) for each in groups)
    # Of two that each wait to be woken, and have nobody else, either may be at fault.
    equals = wakers if len(own) == 1 and own[0].wait.kind in _OWNERLESS else []
    return Cause(f"{remark}. Of those that could wake it, {text}", equals, wakers)


def _is_main_function(thread: Thread) -> bool:
    """The JVM and Go run it on another thread than the process's first."""
    return thread.name == "main" or any(each.function == "main.main" for each in thread.frames)


def _of_ranks(living: dict[int, Process], parallel: bool) -> Cause | None:
    """Ranks wait for each other through shared memory or a fabric, so places are compared."""
    leaders: dict[int, list[Thread]] = {}
    for process in living.values():
        parent = living.get(process.parent)
        if process.rank is not None and not (parent and parent.rank == process.rank):
            leaders.setdefault(process.rank, []).append(process.main)
    if len(leaders) < (1 if parallel else 2):
        return None
    places: dict[str, dict[int, Thread]] = {}
    for rank, threads in sorted(leaders.items()):
        end = threads[0]
        if not end.place.startswith("MPI_"):
            own = {
                it: by for it, by in graph.awaited_from(threads).items() if _within(it, by, rank)
            }
            end = next((group[0] for group in _telling_ends(own)), end)
        places.setdefault(_whereabouts(end), {})[rank] = end
    standstills = odd_first(
        [Standstill(what=what, count=len(at), ranks=list(at)) for what, at in places.items()]
    )
    odd = list(places[standstills[0].what].values())
    if len(standstills) == 1 and not odd[0].place and odd[0].wait.kind == Kind.RUNNING:
        return Cause("every rank is spinning, and no stack shows where", standstills=standstills)
    if text := compare(standstills):
        return Cause(text, odd, standstills=standstills)
    return Cause("the ranks are in many places, and none stands out", standstills=standstills)


def _within(thread: Thread, waiter: Thread | None, rank: int) -> bool:
    return all(each.process.rank == rank for each in (thread, waiter or thread))


def _whereabouts(thread: Thread) -> str:
    """The same words for the same standstill, on any host."""
    polls = thread.wait.kind in (Kind.RUNNING, Kind.SLEEP)  # by turns, in a library's call
    if thread.place.startswith("MPI_") or (polls and _is_in_library(thread)):
        return f"in {thread.place}"
    doing = re.sub(r"(process |thread |:)\d{3,}", r"\1N", thread.wait.text).removesuffix(",")
    return f"in {thread.place or thread.process.name}, {doing}"


def _is_in_library(thread: Thread) -> bool:
    return {Origin.LIBRARY, Origin.OWN} <= {frame.origin for frame in thread.frames}


def _of_group(group: list[Thread], brief: bool = False) -> str:
    first = group[0]
    text = _sentence(first, brief=brief)
    noun = "processes" if first is first.process.main else f"{first.noun}s"
    return text + (f" ({len(group)} {noun} are at this point)" if group[1:] else "")


def _sentence(thread: Thread, awaited: Thread | None = None, brief: bool = False) -> str:
    """`brief` leaves out the process, which has just been named."""
    who, wait = _name(thread, thread.process if brief else None), thread.wait
    place = f", in {thread.place}," if thread.place else ""
    return f"{who}{place} is {activity(thread, [awaited] if awaited else wait.on)}"


def activity(thread: Thread, awaited: list[Thread]) -> str:
    wait = thread.wait
    if not awaited:
        return wait.text
    names = [_name(each, thread.process) if each is not thread else "itself" for each in awaited]
    names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"] if names[_MOST_NAMED:] else []
    whom = ", ".join(names)
    if len(awaited) == 1 and awaited[0].process.orphan and awaited[0].process is not thread.process:
        whom += ", whose parent has exited"
    return " ".join(filter(None, (wait.text, wait.link, whom)))


def _name(thread: Thread, known: Process | None) -> str:
    if thread.process is not known:
        return thread.label
    return "the main thread" if thread is known.main else thread.short_label
