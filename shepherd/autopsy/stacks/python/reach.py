"""Which objects a thread's code could get at, from what its frames hold and the names it uses."""

import re
import sys

from .cpython import Interpreter, PythonFrame
from .frames import is_standard, standard_name

_MOST_OBJECTS, _DEEPEST = 1500, 24
_READ_IN_FULL = 200  # members of one
_SUSPENDED = {b"generator", b"coroutine", b"async_generator"}
_PLAIN = (b"", b"str", b"int", b"float", b"bytes", b"bool", b"NoneType")
_IMPLICIT = re.compile(r"__(?!(post_)?init__|new__|dict__|weakref__)\w+__$")  # of operators
_BY_ANY_NAME = {"getattr", "globals", "vars", "eval", "exec", "__dict__"}


def objects_in_reach(python: Interpreter, stack: list[PythonFrame]) -> set[int] | None:
    """Too many rather than too few. None if that could be any."""
    own = [at for at, frame in enumerate(stack) if not standard_name(frame)]
    if not own or any(
        not standard_name(it).startswith("threading:") for it in stack[own[-1] + 1 :]
    ):
        return None  # a pool or a loop has further work for it
    found: set[int] = set()
    names: set[str] = set()
    namespaces = [python.globals_of(stack[at]) for at in own]
    fresh = {value for frame in stack[: own[-1] + 1] for value in python.slots(frame)}
    fresh.update(stack[at].code for at in own)
    for _ in range(_DEEPEST):
        found |= fresh
        if len(found) > _MOST_OBJECTS or not _SUSPENDED.isdisjoint(map(python.type_of, fresh)):
            return None
        held = [_held_by(python, value, names, namespaces) for value in fresh]
        if any(len(each) > _READ_IN_FULL for each in (*held, *namespaces)):
            return None
        named = {value for space in namespaces for name, value in space.items() if name in names}
        fresh = named.union(*held) - found
    return found if not fresh and names.isdisjoint(_BY_ANY_NAME) else None


def _held_by(
    python: Interpreter, value: int, names: set[str], namespaces: list[dict[str, int]]
) -> list[int]:
    """What takes a name to get at goes to `namespaces`, and the names that code uses to `names`."""
    kind = python.type_of(value)
    if kind in _PLAIN:
        return []
    if kind in (b"tuple", b"list", b"set", b"dict", b"collections.deque"):
        return python.members_of(value)
    if kind == b"code":
        names |= python.names_in(value)
        return python.constants_in(value)
    if kind == b"function":
        code, its_globals, *bound = python.parts_of_function(value)
        if is_standard(python.file_of(code)):
            return bound
        namespaces.append(python.entries_of(its_globals))
        return [code, *bound]
    if kind == b"module":
        module = python.entries_of(python.memory.word(value + 16))
        namespaces += [] if _is_standard(python, module, "__name__") else [module]
        return []
    if classes := python.namespaces_of_class(value):
        return [it for each in classes if not _is_standard(python, each) for it in each.values()]
    its_class = python.memory.word(value + 8)
    classes, attributes = python.namespaces_of_class(its_class)[:-1], python.attributes(value)
    fields = python.members_of(value) + ([] if attributes else python.fields_of(value))
    if any(_is_standard(python, each) for each in classes):  # whose code is not followed
        return [its_class, *attributes.values(), *fields]
    namespaces += [attributes, *classes]
    return fields + [it for each in classes for name, it in each.items() if _IMPLICIT.match(name)]


def _is_standard(python: Interpreter, namespace: dict[str, int], key: str = "__module__") -> bool:
    """A class that is written in C has no `__module__`."""
    module = python.text(namespace.get(key, 0)).partition(".")[0]
    return not module or module in sys.stdlib_module_names
