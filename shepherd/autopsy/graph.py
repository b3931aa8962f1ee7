"""Walks the graph of who waits for whom, to its cycles and to the ends of its chains."""

from collections import deque

from .model import PEER_WITHIN, Kind, Origin, Process, Thread, Wait

_IN_MEMORY = (Kind.MUTEX, Kind.THREAD, Kind.INTERPRETER_LOCK, Kind.RESULT)
_LOCKS = (*_IN_MEMORY, Kind.FILE_LOCK)
_THROUGH_DESCRIPTORS = (Kind.PIPE, Kind.FIFO, Kind.SOCKET, Kind.FILE_LOCK)
_ON_SEMAPHORES = (Kind.SEMAPHORE, Kind.WORK)
_OUR_CLIENT = "/cli/gridengine/stream/relay.py"


def complete(tree: list[Process]) -> None:
    """Adds the edges that take more than one process's evidence."""
    for process in tree:
        if any(frame.file.endswith(_OUR_CLIENT) for frame in process.main.frames):
            process.main.frames = []
            process.main.wait = Wait(Kind.REMOTE, "waiting for a task on another host")
        for thread in process.threads:
            if thread.wait.kind == Kind.RESULT:
                _link_to_workers(thread)
            elif thread.wait.kind == Kind.SOME_THREAD:
                _link_to_other_threads(thread)
            elif thread.wait.kind == Kind.SOCKET and thread.wait.text.endswith(PEER_WITHIN):
                _link_to_server(thread)
        _link_to_odd_peer(process)
    _link_to_sharers(tree)


def _link_to_other_threads(thread: Thread) -> None:
    own = [each for each in thread.process.living_threads if each.origin == Origin.OWN]
    others = [each for each in own if each.wait.kind != Kind.SOME_THREAD]
    thread.wait.on = [each for each in others if not each.is_daemon] or others
    thread.wait.link = "among" if thread.wait.on[1:] else "which can only be"


def _link_to_server(thread: Thread) -> None:
    """As when a test starts the server that it calls. Which thread has the call is not recorded."""
    idle = (Kind.CONNECTION, Kind.WORK)
    like_a_heartbeat = (Kind.SLEEP, Kind.SIGNAL, Kind.CONDITION)
    others = [each for each in thread.process.living_threads if each is not thread]
    own = [each for each in others if each.origin == Origin.OWN and each.wait.kind not in idle]
    if (
        len(own) == 1
        and own[0] is not thread.process.main
        and own[0].wait.kind not in like_a_heartbeat
    ):
        thread.wait.link, thread.wait.on = "and is likely served by", own


def _link_to_odd_peer(process: Process) -> None:
    """Threads that run the same function, and all but one of which wait at one condition."""
    peers: dict[tuple[str, str], list[Thread]] = {}
    for thread in process.living_threads:
        if own := [frame for frame in thread.frames if frame.origin == Origin.OWN]:
            peers.setdefault((own[-1].function, own[-1].file), []).append(thread)
    for threads in peers.values():
        odd, *others = alike(threads)
        if (
            len(odd) == len(others) == 1 < len(others[0])
            and others[0][0].wait.kind == Kind.CONDITION
        ):
            for each in others[0]:
                link = f"with {len(others[0]) - 1} of its peers, but not"
                each.wait = Wait(Kind.CONDITION, each.wait.text, link, odd)


def _link_to_sharers(tree: list[Process]) -> None:
    """Only a process that maps a semaphore can release it, and not while it waits for one."""
    waiters: dict[frozenset[str], list[Thread]] = {}
    for thread in (thread for process in tree for thread in process.threads):
        if thread.wait.kind == Kind.SEMAPHORE and thread.wait.channels:
            thread.wait.on = []
            waiters.setdefault(thread.wait.channels, []).append(thread)
    if not waiters:
        return
    free = {
        process.main: {mapping.identity for mapping in process.mappings}
        for process in tree
        if all(each.wait.kind not in _ON_SEMAPHORES for each in awaited_from([process.main]))
    }
    for files, threads in waiters.items():
        sharers = [main for main, mapped in free.items() if files <= mapped]
        for thread in threads:
            thread.wait.link, thread.wait.on = "and that could be released by", sharers


def _link_to_workers(thread: Thread) -> None:
    family = [thread.process]
    for process in family:
        family += process.living_children
    nearby = [*thread.process.threads, *(process.main for process in family[1:])]
    workers = [each for each in nearby if each.is_pool_worker]
    busy = [each for each in workers if each.wait.kind != Kind.WORK]
    if busy:
        link = f"from its pool's busy worker{'s, such as' if busy[1:] else ','}"
        thread.wait = Wait(Kind.RESULT, "waiting for a result", link, busy)
    elif workers:
        text = "waiting for a result from a pool whose workers are all idle"
        apart = any(each.process is not thread.process for each in workers)
        lost = ": none has the task, as when a worker has died with it" if apart else ""
        thread.wait = Wait(Kind.RESULT, text + lost)


def awaited_from(roots: list[Thread]) -> dict[Thread, Thread | None]:
    """Each thread that they wait for, however indirectly, with the nearest that waits for it."""
    found: dict[Thread, Thread | None] = dict.fromkeys(roots)
    queue = deque(roots)
    while queue:
        waiter = queue.popleft()
        for each in waiter.wait.on:
            if each not in found:
                found[each] = waiter
                queue.append(each)
    return found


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
    of_locks = {each: each.wait.on for each in everyone if each.wait.kind in _LOCKS}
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
        if each.origin == Origin.OWN
        or each.wait.channels & wait.channels
        or (each.woke and (each.origin == Origin.LIBRARY or not each.frames))
    ]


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
    return ends or [each for each in awaited if each.wait.open_ended]


def alike(threads: list[Thread]) -> list[list[Thread]]:
    """Grouped by where they are and what they wait for, the smallest group first."""
    groups: dict[tuple[str, Kind], list[Thread]] = {}
    for thread in threads:
        groups.setdefault((thread.place or thread.process.name, thread.wait.kind), []).append(
            thread
        )
    return sorted(groups.values(), key=len)
