"""Walks the graph of who waits for whom, to its cycles and to the ends of its chains."""

from collections import deque
from collections.abc import Container
from dataclasses import replace

from .model import PEER_WITHIN, CodeOrigin, Kind, Process, Thread, Wait

_IN_MEMORY = (Kind.MUTEX, Kind.THREAD, Kind.INTERPRETER_LOCK, Kind.RESULT)
LOCKS = (*_IN_MEMORY, Kind.FILE_LOCK)
_THROUGH_DESCRIPTORS = (Kind.PIPE, Kind.FIFO, Kind.SOCKET, Kind.FILE_LOCK)
_OUR_CLIENT = "/cli/gridengine/stream/relay.py"


def complete(tree: list[Process]) -> None:
    """Adds the edges that take more than one process's evidence."""
    for process in tree:
        if any(frame.file.endswith(_OUR_CLIENT) for frame in process.main.frames):
            process.main.frames = []
            process.main.wait = Wait(Kind.REMOTE, "waiting for a task on another host")
        for thread in process.threads:
            if (
                thread.wait.seen_as and thread.origin == CodeOrigin.OWN
            ):  # it is no shell or launcher
                thread.wait = thread.wait.seen_as
            elif thread.wait.kind == Kind.RESULT:
                _link_to_workers(thread)
            elif thread.wait.kind == Kind.SOME_THREAD:
                _link_to_other_threads(thread)
            elif thread.wait.kind == Kind.SOCKET and thread.wait.text.endswith(PEER_WITHIN):
                _link_to_server(thread)
        _link_to_odd_peer(process.living_threads, Kind.CONDITION)
    mains = [process.main for process in tree if not process.ending]
    _link_to_odd_peer(mains, Kind.SEMAPHORE)
    _link_to_first_in_line([each for main in mains for each in main.process.living_threads])


def _link_to_other_threads(thread: Thread) -> None:
    own = [each for each in thread.process.living_threads if each.origin == CodeOrigin.OWN]
    others = [each for each in own if each.wait.kind != Kind.SOME_THREAD]
    thread.wait.on = [each for each in others if not each.is_daemon] or others
    thread.wait.link = "among" if thread.wait.on[1:] else "which can only be"


def _link_to_server(thread: Thread) -> None:
    """As when a test starts the server that it calls, which then needs a lock that the test has."""
    blocked = [
        each
        for each in thread.process.living_threads
        if each.wait.kind == Kind.MUTEX and each.wait.on == [thread] and not each.is_main
    ]
    if len(blocked) == 1:
        thread.wait.link, thread.wait.on = "and is likely served by", blocked


def _link_to_odd_peer(threads: list[Thread], kind: Kind) -> None:
    """Threads that run the same function, and all but one of which wait at one place."""
    peers: dict[tuple[str, str], list[Thread]] = {}
    for thread in threads:
        if own := [frame for frame in thread.frames if frame.origin == CodeOrigin.OWN]:
            peers.setdefault((own[-1].function, own[-1].file), []).append(thread)
    for odd, *others in map(alike, peers.values()):
        crowd = others[0] if len(odd) == len(others) == 1 else []
        if crowd[1:] and crowd[0].wait.kind == kind and awaited_from(odd).keys().isdisjoint(crowd):
            for each in crowd:
                link = f"with {len(crowd) - 1} of its peers, but not"
                each.wait = replace(each.wait, link=link, on=odd)


def _link_to_first_in_line(threads: list[Thread]) -> None:
    """Processes take turns at a queue's pipe: one has the lock, and the rest wait in that call.

    A library's thread that does this for its process has no place, and is known by its name.
    """

    def role(thread: Thread) -> str:
        return thread.place or thread.name * (thread.name != thread.process.name)

    at_pipe = {role(each): each for each in threads if each.wait.kind == Kind.PIPE and role(each)}
    for thread in threads:
        if thread.wait.kind == Kind.SEMAPHORE and (first := at_pipe.get(role(thread))):
            thread.wait.link, thread.wait.on = "behind", [first]


def _link_to_workers(thread: Thread) -> None:
    family = [thread.process]
    for process in family:
        family += process.living_children
    nearby = [*thread.process.threads, *(process.main for process in family[1:])]
    wait = thread.wait
    workers = [each for each in nearby if each.pool == wait.pool != ""]
    busy = [each for each in workers if each.wait.kind != Kind.WORK]
    starved = thread in busy and all(each.wait.kind == Kind.RESULT for each in busy)
    if wait.is_unstarted and not starved:
        workers = [each for each in workers if each.process is not thread.process]
        busy = [each for each in busy if each in workers]
    if starved:
        wait.link, wait.on = (
            "from its own pool, all of whose workers wait for results, such as",
            busy,
        )
    elif busy:
        wait.link, wait.on = f"from its pool's busy worker{'s, such as' if busy[1:] else ','}", busy
    elif workers:
        apart = any(each.process is not thread.process for each in workers)
        wait.text = "waiting for a result from a pool whose workers are all idle"
        wait.text += ": none has the task, as when a worker has died with it" * apart


def awaited_from(
    roots: list[Thread], stopping_at: Container[Thread] = (), with_heirs: bool = True
) -> dict[Thread, Thread | None]:
    """Each thread that they wait for, however indirectly, with the nearest that waits for it."""
    found: dict[Thread, Thread | None] = dict.fromkeys(roots)
    queue = deque(roots)
    while queue:
        waiter = queue.popleft()
        for each in waiter.wait.on if with_heirs else _without_heirs(waiter):
            if each not in found:
                found[each] = waiter
                queue.extend([] if each in stopping_at else [each])
    return found


def _without_heirs(waiter: Thread) -> list[Thread]:
    """A helper has its parent's descriptors, whether or not it has any use for them."""
    wait = waiter.wait
    if wait.kind not in _THROUGH_DESCRIPTORS:
        return wait.on
    holders = {each.process.pid for each in wait.on}
    return [each for each in wait.on if each.process.parent not in holders]


def chain_to(thread: Thread, waiters: dict[Thread, Thread | None]) -> list[Thread]:
    """From it back to the root."""
    chain = [thread]
    while waiter := waiters[chain[-1]]:
        chain.append(waiter)
    return chain


def deadlock(tree: list[Process], awaited: dict[Thread, Thread | None]) -> list[Thread]:
    """A cycle in which nobody else could end any wait.

    Helpers often wait on each other's pipes and do no harm, so a cycle that the job does not wait
    for counts only if it is made of locks.
    """
    everyone = [thread for process in tree for thread in process.threads]
    holders = {each: each.wait.on for each in awaited if _is_certain(each)}
    of_locks = {each: each.wait.on for each in everyone if each.wait.kind in LOCKS}
    return cycle_in(holders) or cycle_in({it: on for it, on in of_locks.items() if _is_certain(it)})


def _is_certain(thread: Thread) -> bool:
    wait = thread.wait
    if wait.open_ended or not (wait.needs_all or len(wait.on) == 1):
        return False
    if wait.kind in _THROUGH_DESCRIPTORS:
        return not thread.woke and not could_step_in(thread)
    return wait.kind in (*_IN_MEMORY, Kind.CHILD)


def could_step_in(thread: Thread) -> list[Thread]:
    """An edge leads to a process's main thread, but any of its threads could use a descriptor."""
    wait = thread.wait
    if not wait.channels and wait.kind != Kind.FILE_LOCK:
        return []
    return [
        each
        for holder in wait.on
        for each in holder.process.living_threads[1:]
        if each.origin == CodeOrigin.OWN
        or each.wait.channels & wait.channels
        or (each.woke and (each.origin == CodeOrigin.LIBRARY or not each.frames))
    ]


def cycle_through(thread: Thread) -> list[Thread]:
    """The shortest, starting with it."""
    waiters = awaited_from([thread])
    last = next((each for each in waiters if thread in each.wait.on), None)
    return chain_to(last, waiters)[::-1] if last else []


def cycle_in(edges: dict[Thread, list[Thread]]) -> list[Thread]:
    done: set[Thread] = set()
    for start in edges:
        path = {} if start in done else {start: iter(edges[start])}
        while path:
            last = next(reversed(path))
            following = next(path[last], None)
            if following is None:
                done.add(last)
                del path[last]
            elif following in path:
                return list(path)[list(path).index(following) :]
            elif following in edges and following not in done:
                path[following] = iter(edges[following])
    return []


def ends_of(awaited: dict[Thread, Thread | None]) -> list[Thread]:
    """Those who wait for nobody in the tree; or else for something outside it, among others."""
    ends = [each for each in awaited if not each.wait.on and each.wait.kind != Kind.ENDED]
    return ends + [each for each in without_way_to(ends, awaited) if each.wait.open_ended]


def without_way_to(ends: list[Thread], awaited: dict[Thread, Thread | None]) -> list[Thread]:
    """Those from whom no chain leads to any of them."""
    waiters: dict[Thread, list[Thread]] = {}
    for thread in awaited:
        for each in thread.wait.on:
            waiters.setdefault(each, []).append(thread)
    found, queue = set(ends), list(ends)
    for thread in queue:
        new = set(waiters.get(thread, ())) - found
        found |= new
        queue += new
    return [each for each in awaited if each not in found]


def alike(threads: list[Thread]) -> list[list[Thread]]:
    """Grouped by where they are and what they wait for, the smallest group first."""
    groups: dict[tuple[str, Kind], list[Thread]] = {}
    for thread in threads:
        groups.setdefault((thread.place or thread.process.name, thread.wait.kind), []).append(
            thread
        )
    return sorted(groups.values(), key=len)
