"""Goroutines. One that waits is on no thread, so its stack is found through the runtime's list."""

import os
from dataclasses import replace

from ..evidence.channels import Channels
from ..evidence.locks import wait_named_by
from ..model import CodeOrigin, Frame, Kind, Process, Thread, Wait
from .native import Image

_MOST_GOROUTINES = 2000
_SAVED_STACK_POINTER = 56  # g.sched.sp, which g.sched.pc follows
_BUILD_INFO = b"\xff Go buildinf:"


def is_go(process: Process) -> bool:
    """The linker puts this mark at the start of the program's data."""
    own = [each for each in process.mappings[:6] if each.identity == process.mappings[0].identity]
    return any(_BUILD_INFO in process.memory.read(each.start, 1 << 12) for each in own)


def add_goroutines(process: Process, image: Image, channels: Channels) -> bool:
    """Returns whether it found them, which takes the program's symbols."""
    address = image.address_of(b"runtime.allgs")
    array, count = (address and process.memory.words(address, 2)) or (0, 0)
    goroutines = []
    for number, each in enumerate(process.memory.words(array, min(count, _MOST_GOROUTINES)), 1):
        stack_pointer, counter = process.memory.words(each + _SAVED_STACK_POINTER, 2) or (0, 0)
        addresses = image.unwind_from(counter, stack_pointer) if stack_pointer else []
        frames = _with_origins([frame for at in addresses for frame in image.frames_at(at)])
        if frames and frames[0].function == "runtime.gopark":
            goroutine = Thread(process, number, noun="goroutine", frames=frames)
            goroutine.wait = _wait_of(goroutine, each, stack_pointer, channels)
            goroutine.ends_soon = goroutine.wait.kind == Kind.SLEEP
            goroutines.append(goroutine)
    for thread in process.threads:
        thread.frames = _with_origins(thread.frames)
    on_threads = [thread for thread in process.threads if thread.origin == CodeOrigin.OWN]
    first = next(filter(_is_main, [*on_threads, *goroutines]), None)
    process.threads += goroutines
    if first and first is not (main := process.main):
        if (
            main.origin == CodeOrigin.OWN
        ):  # the first thread is in a system call, for some goroutine
            process.threads.append(replace(main, id=0, noun="goroutine", inner_id=0))
            main.frames = []
        process.main.wait = Wait(Kind.THREAD, "waiting for", "its main function, in", [first])
    return bool(goroutines)


def _is_main(thread: Thread) -> bool:
    return any(frame.function == "main.main" for frame in thread.frames)


def _with_origins(frames: list[Frame]) -> list[Frame]:
    """The standard library lies beside the runtime."""
    runtime = next((each.file for each in frames if each.function.startswith("runtime.")), "")
    library = os.path.dirname(os.path.dirname(runtime))
    if len(library) < 2:
        return frames
    return [
        frame._replace(origin=CodeOrigin.RUNTIME) if frame.file.startswith(f"{library}/") else frame
        for frame in frames
    ]


def _wait_of(goroutine: Thread, address: int, stack_pointer: int, channels: Channels) -> Wait:
    names, process = " ".join(frame.function for frame in goroutine.frames), goroutine.process
    if "time.Sleep" in names:
        return Wait(Kind.SLEEP, "sleeping")
    if "runtime.block " in names:  # it will never run again, so it is as passive as an idle worker
        return Wait(Kind.WORK, "parked for good, in an empty select")
    if "netpollblock" in names:
        # Its stack points to the poller's record: a link, the descriptor, and who waits on it.
        for each in process.memory.words(stack_pointer, 32):
            record = process.memory.words(each, 8)
            if address in record[2:] and (
                wait := channels.wait_on(process, record[1], writing="waitWrite" in names)
            ):
                return wait
        return Wait(Kind.EVENTS, "waiting for a socket or a pipe")
    return wait_named_by(goroutine) or Wait(Kind.CONDITION, "waiting to be woken")
