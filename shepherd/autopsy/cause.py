"""Reads the likely cause off the graph: a cycle, or where the main process's waiting ends."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from ...common.jobs.autopsy import compare, odd_first
from ...common.protocol.autopsy import Standstill
from . import graph
from .model import CodeOrigin, Kind, Process, Thread
from .sentences import of_group, sentence
from .suspects import (
    Suspect,
    Suspicion,
    is_for_a_thread,
    is_opaque,
    link_to_serving_threads,
    suspects_for,
    suspicion_of,
)

_MOST_NAMED = 3
_MOST_STEPS = 4
_LONGEST_CYCLE = 8
_MOST_SUSPECTS = 4
_MOST_RIVALS = 4
_CROWD = 3  # times as many as the first group


@dataclass
class LikelyCause:
    text: str  # or why there is none
    culprits: list[Thread] = field(default_factory=list)
    involved: list[Thread] = field(default_factory=list)
    is_deadlock: bool = False
    standstills: list[Standstill] = field(default_factory=list)


def find_cause(tree: list[Process], first_pid: int, parallel: bool = False) -> LikelyCause:
    graph.complete(tree)
    link_to_serving_threads([thread for process in tree for thread in process.threads])
    living = {process.pid: process for process in tree if not process.ending}
    tops = [process for process in living.values() if process.parent not in living]
    roots = [living[first_pid]] if first_pid in living else tops
    if not roots:
        return LikelyCause("its processes have all ended")
    awaited = graph.awaited_from([process.main for process in roots])
    if cycle := graph.deadlock(tree, awaited):
        return _of_cycle(cycle, "a deadlock", awaited)
    if cause := _of_ranks(living, parallel):
        return cause
    closer = graph.awaited_from([process.main for process in roots], with_heirs=False)
    ends = graph.ends_of(awaited)
    if cause := _of_mutual_waiting(graph.without_way_to(ends, awaited), awaited):
        return cause
    if not ends:
        return LikelyCause("the processes pass data to each other, and none of them is at rest")
    reached = closer if graph.ends_of(closer) else awaited
    groups = _telling_ends(reached)
    if cause := _of_mutual_waiting(_cycle_beside(awaited), awaited):
        others = [group for group in groups if suspicion_of(group[0]) < Suspicion.BACKGROUND]
        if others := others[:_MOST_NAMED]:
            cause.text += (
                f". The job may also be waiting for another: {'; '.join(map(of_group, others))}"
            )
            cause.involved += [each for group in others for each in group]
            cause.culprits += [it[0] for it in others if suspicion_of(it[0]) <= Suspicion.BLOCKED]
        return cause
    return _of_ends(groups, reached)


def _cycle_beside(awaited: dict[Thread, Thread | None]) -> list[Thread]:
    """A child that is stuck on its parent, which waits for it or for another: that is not known."""
    stuck = [it for it in awaited if it.wait.to_send or it.wait.kind == Kind.FILE_LOCK]
    for thread, *_ in graph.alike(stuck):
        cycle = graph.cycle_through(thread)
        if cycle and all(it.wait.kind == Kind.CHILD or not it.wait.on[1:] for it in cycle):
            return cycle
    return []


def _of_mutual_waiting(
    threads: list[Thread], awaited: dict[Thread, Thread | None]
) -> LikelyCause | None:
    """A cycle in which some step could have led elsewhere."""
    closed = [each for each in threads if not each.wait.open_ended]
    at_rest = [each for each in closed if not (each.woke and each.wait.channels)]
    if not (cycle := graph.cycle_in({thread: thread.wait.on for thread in at_rest})):
        return None
    able = [each for thread in cycle for each in graph.could_step_in(thread) if each not in cycle]
    able = [each for each in able if not (each.wait.on and set(each.wait.on) <= set(cycle))]
    others = [each for each in able if each.woke or suspicion_of(each) < Suspicion.BACKGROUND]
    heading = "a deadlock, unless another thread steps in" if others else "a deadlock"
    cause = _of_cycle(cycle, heading, awaited)
    if others:
        groups = sorted(graph.alike(list(dict.fromkeys(others))), key=_gravity)[:_MOST_NAMED]
        cause.text += f". Of those that might step in, {'; '.join(map(of_group, groups))}"
        cause.involved += others
    cause.is_deadlock = not others
    return cause


def _of_cycle(
    cycle: list[Thread], heading: str, awaited: dict[Thread, Thread | None]
) -> LikelyCause:
    steps = [
        sentence(thread, [following], brief=bool(at) and thread.process is cycle[at - 1].process)
        for at, (thread, following) in enumerate(zip(cycle, [*cycle[1:], cycle[0]], strict=True))
    ]
    if len(steps) > _LONGEST_CYCLE:
        steps[_LONGEST_CYCLE - 1 : -1] = [f"so on through {len(steps) - _LONGEST_CYCLE} more"]
    chain = graph.chain_to(cycle[0], awaited) if cycle[0] in awaited else []
    text = f"{heading}: {'; '.join(steps)}{_failed_child(cycle)}"
    return LikelyCause(text, cycle, chain, is_deadlock=True)


def _gravity(group: list[Thread]) -> tuple[Suspicion, int]:
    return suspicion_of(group[0]), len(group)


def _telling_ends(awaited: dict[Thread, Thread | None]) -> list[list[Thread]]:
    """Of those that are equally grave, the rarest comes first, and then the furthest."""
    groups = graph.alike(graph.ends_of(awaited))
    groups.sort(key=lambda group: (*_gravity(group), -len(graph.chain_to(group[0], awaited))))
    return groups


def _of_ends(groups: list[list[Thread]], awaited: dict[Thread, Thread | None]) -> LikelyCause:
    """Ends that the evidence cannot tell apart are all named as the cause."""
    first, gravest = groups[0], suspicion_of(groups[0][0])
    least = gravest if gravest in (Suspicion.ABNORMAL, Suspicion.BACKGROUND) else Suspicion.IDLE
    telling = [group for group in groups if suspicion_of(group[0]) <= least]
    rivals = [group for group in telling if len(group) < _CROWD * len(first)]
    standstills = [
        Standstill(what=_whereabouts(group[0]), count=len(group))
        for group in telling[:_MOST_NAMED]
        if group[0].wait.kind != Kind.REMOTE
    ]
    if len(rivals) > _MOST_RIVALS:
        rivals = [group for group in rivals if suspicion_of(group[0]) == gravest]
    if len(rivals) > _MOST_RIVALS:
        why = f"the job waits for {len(rivals)} different things, and none stands out"
        return LikelyCause(why, standstills=standstills)
    chains = [graph.chain_to(group[0], awaited) for group in rivals]
    involved = [each for chain in chains for each in chain]
    if all(is_opaque(group[0]) for group in rivals) and not any(it.place for it in involved):
        return LikelyCause(f"nothing shows what {first[0].label} is waiting for", involved=involved)
    rest = [group for group in groups if group not in rivals][: _MOST_NAMED - 1]
    cause = LikelyCause("", involved=involved, standstills=standstills)
    named = {*involved, *(each for group in rivals + rest for each in group)}
    parts, followers = [], dict[Thread, list[Thread]]()
    for group, chain in zip(rivals, chains, strict=True):
        part, steps = _of_end(group, named, cause), list(pairwise(chain))
        idle = suspicion_of(group[0]) == Suspicion.BACKGROUND or is_opaque(group[0])
        # An idle server is no more at fault than its caller.
        if steps and ((idle and chain[1].wait.channels) or chain[1].wait.open_ended):
            part = f"{sentence(chain[1], chain[:1])}, and {part}"
            cause.culprits.append(steps.pop(0)[1])
        parts.append(part)
        for following, waiter in steps:
            if _is_worth_telling(waiter, following, alone=group[0] is following and not rivals[1:]):
                followers.setdefault(waiter, []).append(following)
    if rivals[1:]:
        numbered = " ".join(f"({number}) {part}." for number, part in enumerate(parts, 1))
        opening = f"the job waits for {len(rivals)} things, and any of them may be at fault"
        parts = [f"{opening}. {numbered[:-1]}"]
    if told := [
        sentence(waiter, [*dict.fromkeys(on)], not rivals[1:] and waiter.process is on[0].process)
        for waiter, on in followers.items()
    ]:
        parts.append(f"That holds up the rest: {'; '.join(told[:_MOST_STEPS])}")
    if rest:
        parts.append(f"Meanwhile {'; '.join(map(of_group, rest))}")
    cause.text, cause.culprits = ". ".join(parts), list(dict.fromkeys(cause.culprits))
    return cause


def _is_worth_telling(waiter: Thread, following: Thread, alone: bool) -> bool:
    """That a shell or a launcher waits for its child is not, unless there is little else to say."""
    if waiter.origin == CodeOrigin.OWN or (alone and not following.place):
        return True
    runs_main_function = following.is_main and following is not following.process.main
    return waiter.wait.kind != Kind.CHILD and not runs_main_function


def _of_end(group: list[Thread], named: set[Thread], cause: LikelyCause) -> str:
    """Adds it and its likeliest suspects to the cause, and all that it mentions to `named`."""
    thread = group[0]
    others = [it for each in thread.process.tree for it in each.threads if it not in named]
    if place := thread.place:
        group = group + [
            each for each in others if each.wait.kind == thread.wait.kind and each.place == place
        ]
    named.update(group)
    cause.culprits += group
    suspects = suspects_for(thread, named)
    for_a_thread = is_for_a_thread(thread)
    text = of_group(group)
    if for_a_thread and not suspects:
        text += _why_nobody_can(group)
    elif for_a_thread and thread.wait.kind == Kind.MUTEX:
        text += ", whose holder is not recorded, and may be itself"
    if for_a_thread or thread.wait.kind in (Kind.SEMAPHORE, Kind.RESULT, Kind.SLEEP):
        text += _failed_child([thread])
    likely = [each for each in suspects if each.suspicion <= Suspicion.WAITING]
    idle = [each for each in suspects if each.suspicion == Suspicion.IDLE]
    if for_a_thread and not likely + idle:
        idle = [each for each in suspects if each.threads[0].origin == CodeOrigin.OWN]
    elif not for_a_thread and thread.wait.kind not in (Kind.SLEEP, Kind.SEMAPHORE):
        family = (thread.process, *thread.process.children)
        idle = [each for each in idle if each.threads[0].process in family]
    for each in likely[:_MOST_SUSPECTS]:
        cause.culprits += [*each.threads, each.end] * (each.suspicion == likely[0].suspicion)
    if for_a_thread and not likely:  # then it falls to the one that waits for it
        cause.culprits += [it for it in cause.involved if _joins(it, thread)]
    for each in likely[:_MOST_SUSPECTS] + idle[:_MOST_SUSPECTS]:
        named.update([*each.threads, each.end])
        cause.involved += [*each.threads, each.end]
    opening = (
        "Of those that could end that wait," if for_a_thread else "It may be waiting for another:"
    )
    text += _listing(opening, likely, thread.process)
    return text + _listing("Idle or periodic, and so perhaps harmless:", idle, thread.process)


def _joins(waiter: Thread, thread: Thread) -> bool:
    return waiter.process is thread.process and thread in waiter.wait.on and bool(waiter.place)


def _listing(opening: str, suspects: list[Suspect], known: Process) -> str:
    clauses = [_of_suspect(each, known) for each in suspects[:_MOST_SUSPECTS]]
    if more := sum(len(each.threads) for each in suspects[_MOST_SUSPECTS:]):
        clauses.append(f"and {more} more are among the stacks")
    return f". {opening} {'; '.join(clauses)}" if clauses else ""


def _of_suspect(suspect: Suspect, known: Process) -> str:
    first, end = suspect.threads[0], suspect.end
    if end is not first and first.origin != CodeOrigin.OWN:
        return sentence(end)
    text = of_group(suspect.threads, brief=first.process is known)
    return text if end is first else f"{text}, and {sentence(end, brief=end.process is known)}"


def _why_nobody_can(group: list[Thread]) -> str:
    thread, process = group[0], group[0].process
    others = [each for each in process.living_threads if each not in group]
    own = [each for each in others if each.origin == CodeOrigin.OWN]
    if thread.wait.kind not in (Kind.CONDITION, Kind.MUTEX):
        return ""
    if not others and process.forked and thread.wait.kind == Kind.MUTEX:
        return ", and has no other thread to release it: a fork copies locks that are held"
    if not others:
        return ", and has no other thread to wake it"
    if not all(thread in graph.awaited_from([each]) for each in own):
        return ""
    if own and (thread.wait.kind == Kind.MUTEX or thread.origin == CodeOrigin.OWN):
        return f", and every {thread.noun} that could end that wait is waiting for this one"
    sure = thread.origin == CodeOrigin.OWN and all(
        each.origin != CodeOrigin.LIBRARY for each in others
    )
    return f", and no other {thread.noun} of the program is left to wake it" * sure


def _failed_child(threads: list[Thread]) -> str:
    """One that has not been reaped. What it should have done may be what they wait for."""
    ended = [child for each in threads for child in each.process.children if child.ending]
    failed = [child for child in ended if not child.ending.endswith(" with 0")]
    if len(threads) > 1:
        return "".join(f". Before that, {child.label} {child.ending}" for child in failed[:1])
    told = failed if threads[0].wait.kind == Kind.SLEEP else failed or ended
    return "".join(f"; its child {each.label} {each.ending}" for each in told[:1])


def _of_ranks(living: dict[int, Process], parallel: bool) -> LikelyCause | None:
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
        return LikelyCause(
            "every rank is spinning, and no stack shows where", standstills=standstills
        )
    if text := compare(standstills):
        return LikelyCause(text, odd, standstills=standstills)
    return LikelyCause("the ranks are in many places, and none stands out", standstills=standstills)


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
    return {CodeOrigin.LIBRARY, CodeOrigin.OWN} <= {frame.origin for frame in thread.frames}
