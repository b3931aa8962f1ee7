"""Whose code a Python frame is, and which objects that code works with."""

import re

from .....common.text import printable
from ...model import FOR_AN_ITEM, CodeOrigin, Frame
from .cpython import Interpreter, PythonFrame

_STANDARD = re.compile(r"/lib(?:64)?/python\d\.\d+t?/(?!.*-packages/)(.*)\.py$|^<frozen (.*)>")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/bin/py\.?test$")
_GENERATED = "<string>"
_MOST_FRAMES_SEARCHED = 8
_MOST_VALUES_SEARCHED = 200

# By the method that waits: in words, and the methods that end the wait.
_BY_METHOD = {
    "get": (FOR_AN_ITEM, {"put", "put_nowait"}),
    "put": ("for room in a full queue", {"get", "get_nowait"}),
    "join": ("for a queue's items to be marked done", {"task_done"}),
    "acquire": ("on a semaphore", {"release"}),
    "wait": ("on an event or a condition", {"set", "notify", "notify_all"}),
    "wait_for": ("on a condition", {"notify", "notify_all"}),
    "result": ("for a future's value", {"set_result"}),
}


def frame_of(function: str, file: str, line: int) -> Frame:
    origin = CodeOrigin.LIBRARY if _LIBRARY.search(file) else CodeOrigin.OWN
    if standard := _STANDARD.search(file):
        origin, package = CodeOrigin.RUNTIME, (standard[1] or standard[2]).partition("/")[0]
        package = "futures" if package == "concurrent" else package
        function = function if "." in function else f"{package}.{function}"
    return Frame(printable(function), printable(file), line, origin)


def frames_of(stack: list[PythonFrame]) -> list[Frame]:
    """Methods that a library made with `exec` are not the user's, though `python -c` code is."""
    frames = [frame_of(each.function, each.file, each.line) for each in stack]
    if any(each.origin == CodeOrigin.OWN and each.file != _GENERATED for each in frames):
        return [
            it._replace(origin=CodeOrigin.RUNTIME) if it.file == _GENERATED else it for it in frames
        ]
    return frames


def is_standard(file: str) -> bool:
    return bool(_STANDARD.search(file))


def standard_name(frame: PythonFrame) -> str:
    """As in `threading:join`; empty outside the standard library."""
    found = _STANDARD.search(frame.file)
    return f"{found[1] or found[2]}:{frame.function.rpartition('.')[2]}" if found else ""


def inner_names(stack: list[PythonFrame]) -> list[str]:
    """Of the standard library's frames that the program has called into."""
    names = [*map(standard_name, stack), ""]
    return names[: names.index("")]


def attributes_in(python: Interpreter, stack: list[PythonFrame], pattern: str) -> dict[str, int]:
    """Those of `self`, in the innermost such method."""
    for frame in stack:
        if re.fullmatch(pattern, standard_name(frame)):
            return python.attributes(python.first_argument(frame))
    return {}


def awaited_object(python: Interpreter, stack: list[PythonFrame]) -> tuple[int, str, set[str]]:
    """The queue, event or the like; the wait in words; and the methods that would end it."""
    for frame in reversed(stack[: len(inner_names(stack))]):
        module, _, method = standard_name(frame).partition(":")
        if method in _BY_METHOD and re.search(r"threading|queues?$|locks|_base$", module):
            awaited = python.first_argument(frame)
            if python.type_of(awaited) == b"Barrier":
                return awaited, "at a barrier", set()
            return awaited, *_BY_METHOD[method]
    return 0, "to be woken", set()


def would_call(
    python: Interpreter, stack: list[PythonFrame], target: int, methods: set[str]
) -> bool:
    """Whether a function on the stack names one of the methods, and has the object at hand."""
    own = [frame for frame in stack if not standard_name(frame) and frame.function != "<module>"]
    for frame in own[:_MOST_FRAMES_SEARCHED]:
        names = python.names_in(frame.code)
        if names.isdisjoint(methods):
            continue
        values = [python.content_of(each) for each in python.slots(frame)]
        values += [value for name, value in python.globals_of(frame).items() if name in names]
        for at, value in enumerate(values):
            if value == target:
                return True
            if at < _MOST_VALUES_SEARCHED and python.type_of(value):
                values += [it for name, it in python.attributes(value).items() if name in names]
    return False
