"""One thread, or several alike, in words."""

from .model import Kind, Process, Thread

_MOST_NAMED = 3


def of_group(group: list[Thread], brief: bool = False) -> str:
    first = group[0]
    text = sentence(first, brief=brief)
    noun = "processes" if all(each is each.process.main for each in group) else f"{first.noun}s"
    return text + (f" ({len(group)} {noun} are at this point)" if group[1:] else "")


def sentence(thread: Thread, awaited: list[Thread] | None = None, brief: bool = False) -> str:
    """`brief` leaves out the process, which has just been named."""
    who, wait = _name(thread, thread.process if brief else None), thread.wait
    place = f", in {thread.place}," if thread.place else ""
    return f"{who}{place} is {activity(thread, awaited or wait.on)}"


def activity(thread: Thread, awaited: list[Thread]) -> str:
    wait = thread.wait
    if not awaited:
        timed = thread.ends_soon and wait.kind == Kind.CONDITION
        return wait.text + ", with a short timeout" * timed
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
