"""Typed records, and their checked msgpack form on the wire, in the spool and in the database.

This stands in for `dataclasses`, whose import alone costs a quick command its start-up budget.

A record travels as a map of the fields that were given. A reader skips fields that it does not
know and fills in defaults, which is what lets neighbouring releases talk. Class names, field
names and defaults are therefore part of the format: add fields with defaults, change none.
"""

import msgpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self, TypeVar, dataclass_transform

    R = TypeVar("R", bound="Record")
    Check = Callable[[Any], Any]
    # The types that pass as they are and the check for the rest, by field; the required fields.
    Layout = tuple[dict[str, type | None], dict[str, Check], frozenset[str]]
else:

    def dataclass_transform(**_options):
        return lambda cls: cls


FORMAT_VERSION = 1
MAX_MESSAGE_BYTES = 64 << 20
MAX_REQUEST_BYTES = MAX_MESSAGE_BYTES // 2  # leaves room for what the daemons add on the way
MAX_VALUES = 1_500_000  # a byte can unpack into an object, so bytes alone bound too little
MAX_REQUEST_COLLECTIONS = 50_000  # lists and tables, which cost many times a plain value

_LARGEST_INTEGER = (1 << 63) - 1  # what SQLite can hold
_NESTED = (list, dict)
_KEPT_BUFFER_BYTES = 1 << 16
_IDLE_PACKERS: "list[msgpack.Packer]" = []
_RECORD_TYPES: "dict[str, type[Record]]" = {}
_LAYOUTS: "dict[type[Record], Layout]" = {}


class FormatError(ValueError):
    """Bytes or values that are not the record that was expected. `path` leads to the field."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path: list[str] = []

    def __str__(self) -> str:
        return f"{'.'.join(self.path)}: {self.problem}" if self.path else self.problem


class NewerFormatError(FormatError):
    """Written by a later release, in a format that this one cannot read."""


class UnknownRecordError(FormatError):
    """A kind of record that this release does not have."""


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record:
    """Subclasses list their fields as annotations, and are never changed once made.

    A field is a bool, int, float, str, bytes, a subclass of str or float whose constructor
    validates, a Record, a list or dict of those, or one of them `| None`.
    """

    def __init_subclass__(cls) -> None:
        if _RECORD_TYPES.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"two records are named {cls.__name__}")

    def __init__(self, **fields: object) -> None:
        self.__dict__ = fields

    def replace(self, **changes: object) -> "Self":
        record = object.__new__(type(self))
        record.__dict__ = self.__dict__ | changes
        return record

    def fields(self) -> "dict[str, Any]":
        """Every field by name, defaults included."""
        return {name: getattr(self, name) for name in field_types(type(self))}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and (
            type(other) is type(self) and other.fields() == self.fields()
        )

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.__dict__.items())
        return f"{type(self).__name__}({given})"


def field_types(cls: "type[Record]") -> "dict[str, Any]":
    types: dict[str, Any] = {}
    for base in reversed(cls.__mro__[:-2]):
        types.update(base.__annotations__)
    return types


def pack(value: object) -> bytes:
    """As msgpack, with each record as a table."""
    # Making a packer costs more than most messages do. Taking it off a list suits threads.
    try:
        packer = _IDLE_PACKERS.pop()
    except IndexError:
        packer = msgpack.Packer(default=vars)
    packed: bytes = packer.pack(value)
    if len(packed) <= _KEPT_BUFFER_BYTES:
        _IDLE_PACKERS.append(packer)
    return packed


def encode(record: Record) -> bytes:
    return pack((FORMAT_VERSION, type(record).__name__, record))


def decode(data: bytes) -> Record:
    """Read a record of any imported type. Raises FormatError, and nothing else, on bad input."""
    return build(*peek(data))


def peek(data: bytes, most_collections: int = MAX_VALUES) -> "tuple[type[Record], object]":
    """The first half of `decode`: the record's type, and its fields, not yet checked."""
    if len(data) > MAX_MESSAGE_BYTES:
        raise FormatError(f"{len(data)} bytes is over the limit of {MAX_MESSAGE_BYTES}")
    try:
        version, name, fields = _unpack(data, most_collections)
    except FormatError:
        raise
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise FormatError(f"not a nostray record ({error or 'nested too deeply'})") from None
    if type(version) is not int or version < 1 or type(name) is not str:
        raise FormatError("not a nostray record (no format version or type)")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"format {version} is newer than format {FORMAT_VERSION}, the latest that this "
            "release reads; upgrade nostray here"
        )
    if name not in _RECORD_TYPES:
        raise UnknownRecordError(f"unknown record type {name[:40]!r}")
    return _RECORD_TYPES[name], fields


def _unpack(data: bytes, most_collections: int) -> "Any":
    if len(data) <= most_collections:
        return msgpack.unpackb(data, strict_map_key=False)
    values = collections = 0

    def count(collection: "Any") -> "Any":
        nonlocal values, collections
        values, collections = values + len(collection) + 1, collections + 1
        if values > MAX_VALUES:
            raise FormatError(f"more than {MAX_VALUES} values in one message; split it")
        if collections > most_collections:
            raise FormatError(f"more than {most_collections} lists and tables; split it")
        return collection

    return msgpack.unpackb(
        data,
        strict_map_key=False,
        list_hook=count,
        object_hook=count,
        max_array_len=MAX_VALUES,
        max_map_len=MAX_VALUES,
    )


def decode_as(cls: "type[R]", data: bytes) -> "R":
    record = decode(data)
    if not isinstance(record, cls):
        raise FormatError(f"expected {cls.__name__}, found {type(record).__name__}")
    return record


def build(cls: "type[R]", fields: object) -> "R":
    """Make a record from plain values, checking each against its annotation."""
    plain, checks, required = _LAYOUTS.get(cls) or _lay_out(cls)
    if type(fields) is not dict:
        raise _mismatch("a table", fields)
    checked = fields.copy()
    for name, value in fields.items():
        kind = type(value)
        if kind is plain.get(name) and (kind is not int or value <= _LARGEST_INTEGER):
            continue
        if name not in checks:
            del checked[name]
        else:
            try:
                checked[name] = checks[name](value)
            except FormatError as error:
                error.path.insert(0, name)
                raise
    if not required <= checked.keys():
        raise FormatError(f"{min(required - checked.keys())} is missing")
    record = cls.__new__(cls)
    record.__dict__ = checked
    return record


def prepare_all() -> None:
    """Build every imported record's checks now, so that forked children share them."""
    for cls in _RECORD_TYPES.values():
        _lay_out(cls)


def _lay_out(cls: "type[Record]") -> "Layout":
    kinds = field_types(cls)
    layout = _LAYOUTS[cls] = (
        {name: _plain_type(kind) for name, kind in kinds.items()},
        {name: _check_for(kind) for name, kind in kinds.items()},
        frozenset(name for name in kinds if not hasattr(cls, name)),
    )
    return layout


def _plain_type(kind: "Any") -> "type | None":
    """The type whose values need no call to check them. Most values in a message are such."""
    if not hasattr(kind, "__origin__") and hasattr(kind, "__args__"):  # X | None
        kind = kind.__args__[0]
    return kind if kind in (bool, bytes, int, str) else None


def _check_for(kind: "Any") -> "Check":
    arguments: Any = getattr(kind, "__args__", ())
    origin = getattr(kind, "__origin__", None)
    if origin is list:
        return _list_check(arguments[0])
    if origin is dict:
        return _dict_check(*arguments)
    if arguments:
        present = _check_for(arguments[0])
        return lambda value: None if value is None else present(value)
    if issubclass(kind, Record):
        return lambda value: build(kind, value)
    return _SCALAR_CHECKS.get(kind) or _constructor_check(kind)


def _list_check(kind: "Any") -> "Check":
    item, types, is_plain = _check_for(kind), {kind}, kind in (bytes, str, int)

    def check(value: object) -> "list[Any]":
        if type(value) is not list:
            raise _mismatch("a list", value)
        if not value or (
            is_plain
            and types.issuperset(map(type, value))
            and (kind is not int or max(value) <= _LARGEST_INTEGER)
        ):
            return value
        return list(map(item, value))

    return check


def _dict_check(key_kind: "Any", item_kind: "Any") -> "Check":
    key, item = _check_for(key_kind), _check_for(item_kind)
    is_plain = key_kind in (bytes, str) and item_kind in (bytes, str, int)
    key_types, item_types = {key_kind}, {item_kind}

    def check(value: object) -> "dict[Any, Any]":
        if type(value) is not dict:
            raise _mismatch("a table", value)
        # An environment has hundreds of entries, so they are checked all at once.
        if not value or (
            is_plain
            and key_types.issuperset(map(type, value))
            and item_types.issuperset(map(type, value.values()))
            and (item_kind is not int or max(value.values()) <= _LARGEST_INTEGER)
        ):
            return value
        checked = {}
        for name, each in value.items():
            try:
                checked[key(name)] = item(each)
            except FormatError as error:
                error.path.insert(0, str(name)[:80])
                raise
        return checked

    return check


def _constructor_check(kind: "Check") -> "Check":
    def check(value: object) -> object:
        if isinstance(value, _NESTED):  # nested deeply, even its str() would overflow the stack
            raise _mismatch("text or a number", value)
        try:
            return kind(value)
        except (ValueError, TypeError) as error:
            raise FormatError(str(error)) from None

    return check


def _exact_check(kind: type, expected: str) -> "Check":
    def check(value: object) -> object:
        if type(value) is not kind:
            raise _mismatch(expected, value)
        return value

    return check


def _check_integer(value: object) -> int:
    if type(value) is not int or value > _LARGEST_INTEGER:
        raise _mismatch("a whole number", value)
    return value


def _check_number(value: object) -> float:
    if (type(value) is float or type(value) is int) and value - value == 0:  # not NaN or infinite
        return float(value)
    raise _mismatch("a number", value)


def _mismatch(expected: str, value: object) -> FormatError:
    found = type(value).__name__ if isinstance(value, _NESTED) else repr(value)[:60]
    return FormatError(f"expected {expected}, found {found}")


_SCALAR_CHECKS: "dict[type, Check]" = {
    bool: _exact_check(bool, "true or false"),
    bytes: _exact_check(bytes, "bytes"),
    str: _exact_check(str, "text"),
    int: _check_integer,
    float: _check_number,
}
