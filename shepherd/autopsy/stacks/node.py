"""Node's event loop waits for other threads through an eventfd, which does not show for which."""

from ..evidence.waits import is_node
from ..model import CodeOrigin, Frame, Kind, Process, Thread, Wait

_OF_THE_RUNTIME = ("node::PlatformWorkerThread", "node::WorkerThreadsTask", "node::inspector::")
_IN_ATOMICS = Frame("Atomics.wait", "node", 0, CodeOrigin.LIBRARY)
_AT_REST = (Kind.CONDITION, Kind.SLEEP, Kind.UNKNOWN)


def link_to_threads(process: Process) -> None:
    """To its workers, and to the threads of libuv's pool that have a task."""
    if not is_node(process):
        return
    main, busy, idle = process.main, list[Thread](), list[Thread]()
    for thread in process.living_threads:
        if _is_in(thread, "v8::internal::FutexEmulation::Wait"):
            thread.frames = [_IN_ATOMICS, *thread.frames]
            thread.wait = Wait(Kind.CONDITION, "waiting to be notified")
        if thread is main or any(
            it.function.startswith(_OF_THE_RUNTIME) for it in thread.frames[-3:]
        ):
            continue
        if _is_in(thread, "node::worker::", "Builtins_"):
            thread.name = "worker"
        if thread.wait.kind not in _AT_REST or _IN_ATOMICS in thread.frames:
            busy.append(thread)
        elif thread.name == "worker":  # V8 sets timers of its own, so a timeout tells nothing
            thread.wait = Wait(Kind.WORK, "waiting for a message or a timer")
            idle.append(thread)
    wait, in_loop = main.wait, main.call is not None and main.call.name.startswith("epoll")
    if _IN_ATOMICS in main.frames and busy + idle:
        main.wait = Wait(Kind.THREAD, wait.text, "by", busy or idle, open_ended=True)
    elif in_loop and wait.kind == Kind.CONDITION and busy + idle:
        main.wait = Wait(Kind.THREAD, "kept alive", "by", busy or idle)
    elif in_loop and wait.on and busy:
        theirs = {each for thread in busy for each in thread.wait.on}
        on = busy + [each for each in wait.on if each not in theirs]
        main.wait = Wait(Kind.THREAD, "kept alive", "by", on, open_ended=True)
    elif in_loop and (on := busy or idle * (wait.kind == Kind.SLEEP)):
        main.wait = Wait(Kind.THREAD, f"{wait.text},", "or by", on, open_ended=True)


def _is_in(thread: Thread, *prefixes: str) -> bool:
    return any(frame.function.startswith(prefixes) for frame in thread.frames)
