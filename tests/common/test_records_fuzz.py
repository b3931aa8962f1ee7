"""Whatever bytes arrive, a decoder gives a well-typed record or a FormatError."""

import importlib
import pkgutil
import random
import socket

import msgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nostray.common import protocol
from nostray.common.channel import Channel
from nostray.common.daemon import zmq_link
from nostray.common.ids import Name, RunId
from nostray.common.protocol.master_execd import Forget, Kill, Resync
from nostray.common.protocol.qrsh import StreamData
from nostray.common.records import (
    FORMAT_VERSION,
    MAX_MESSAGE_BYTES,
    FormatError,
    NewerFormatError,
    Record,
    decode,
    encode,
    field_types,
)

MODULES = [
    importlib.import_module(module.name)
    for module in pkgutil.iter_modules(protocol.__path__, f"{protocol.__name__}.")
]
KINDS = [
    kind
    for module in MODULES
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Record) and kind.__module__ == module.__name__
]
SCALARS = {
    bool: st.booleans(),
    int: st.integers(-(2**63), 2**63 - 1),
    float: st.floats(allow_nan=False, allow_infinity=False),
    str: st.text(max_size=8),
    bytes: st.binary(max_size=8),
    Name: st.from_regex(r"[a-z0-9][a-z0-9._-]{0,8}", fullmatch=True).map(Name),
    RunId: st.builds(RunId.of, *[st.integers(0, 10**12)] * 3),
}
ODDITIES = [
    *(None, True, -1, 2**64 - 1, -(2**63), 0.5, float("nan"), float("inf")),
    *("", "../x", "1.0.1/..", "²", "\0", b"", b"\xff", [], [None], [[]], {}, {None: None}, {1: []}),
    *(msgpack.ExtType(1, b"x"), msgpack.Timestamp(1)),
]
quick = settings(deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])


def values_of(kind):
    parts = [values_of(part) for part in getattr(kind, "__args__", ()) if part is not type(None)]
    origin = getattr(kind, "__origin__", None)
    if origin is list:
        return st.lists(*parts, max_size=2)
    if origin is dict:
        return st.dictionaries(*parts, max_size=2)
    if parts:
        return st.none() | parts[0]
    if not issubclass(kind, Record):
        return SCALARS[kind]
    fields = {name: values_of(each) for name, each in field_types(kind).items()}
    optional = {name: fields.pop(name) for name in list(fields) if hasattr(kind, name)}
    return st.fixed_dictionaries(fields, optional=optional).map(lambda given: kind(**given))


RECORDS = st.one_of([values_of(kind) for kind in KINDS])


def conforms(value, kind):
    parts, origin = getattr(kind, "__args__", ()), getattr(kind, "__origin__", None)
    if origin is list:
        return type(value) is list and all(conforms(item, parts[0]) for item in value)
    if origin is dict:
        return type(value) is dict and all(
            conforms(key, parts[0]) and conforms(item, parts[1]) for key, item in value.items()
        )
    if parts:
        return value is None or conforms(value, parts[0])
    if type(value) is kind and isinstance(value, Record):
        return all(conforms(getattr(value, name), it) for name, it in field_types(kind).items())
    return type(value) is kind


def check_decoding(data):
    """Returns whether it was accepted."""
    try:
        record = decode(data)
    except FormatError as error:
        problem = str(error)
    else:
        assert conforms(record, type(record))
        assert decode(encode(record)) == record
        return True
    assert 0 < len(problem) < 1000
    return False


def places_in(value):
    """Each container within a plain value, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value) * isinstance(value, list))
    for key in keys:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places_in(value[key])


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice((0, 1, 1, 1, 8))] = chance.randbytes(
            chance.choice((0, 1, 1, 4))
        )
    return bytes(data)


@settings(quick, max_examples=200)
@given(RECORDS)
def test_a_record_comes_back_as_it_was_sent(record):
    assert check_decoding(encode(record))
    assert decode(encode(record)) == record


@quick
@given(RECORDS, st.sampled_from(ODDITIES))
def test_a_field_from_a_later_release_is_skipped(record, value):
    assert decode(encode(record.replace(from_a_later_release=value))) == record


@settings(quick, max_examples=80)
@given(RECORDS)
def test_any_value_in_any_place_is_checked(record):
    plain = msgpack.unpackb(encode(record), strict_map_key=False)
    for holder, key in list(places_in(plain)):
        original = holder[key]
        for holder[key] in ODDITIES:
            check_decoding(msgpack.packb(plain))
        holder[key] = original


@quick
@given(RECORDS, st.integers())
def test_damaged_bytes_never_crash_a_decoder(record, seed):
    chance, data, batch = random.Random(seed), encode(record), next(zmq_link._pack([record] * 2))
    for _ in range(200):
        check_decoding(mutated(data, chance))
        try:
            records = zmq_link._unpack(mutated(batch, chance))
        except FormatError:
            continue
        assert all(conforms(each, type(each)) for each in records)


@quick
@given(RECORDS)
def test_no_part_of_a_record_passes_for_a_whole_one(record):
    data = encode(record)
    assert not any(check_decoding(data[:end]) for end in range(len(data)))
    assert not check_decoding(data + b"\0")


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"\x91" * 100_000, id="deep nesting"),
        pytest.param(b"\x93\x01" + b"\x91" * 1000 + b"\x00\x80", id="deep name"),
        pytest.param(b"\x93\x01\xa6Forget\x81\xa3run" + b"\x91" * 1000 + b"\x00", id="deep id"),
        pytest.param(b"\xdd\xff\xff\xff\xff", id="four billion items promised"),
        pytest.param(b"\xc6\xff\xff\xff\xff", id="four billion bytes promised"),
        pytest.param(b"\x93\x01\xa6Resync\x81\x90\x00", id="a list as a key"),
        pytest.param(b"\x93\x01\xa2\xff\xff\x80", id="bad UTF-8"),
        pytest.param(b"\x93\x01\xa6Resync\x81\xa1x\xd4\xff\x00", id="a bad timestamp"),
    ],
)
def test_bytes_that_would_exhaust_or_confuse_a_parser(data):
    assert not check_decoding(data)
    for frame in (data, msgpack.packb([data])):
        try:
            assert zmq_link._unpack(frame) == []
        except FormatError:
            continue


def test_a_newer_format_is_named_as_such():
    with pytest.raises(NewerFormatError, match="upgrade"):
        decode(msgpack.packb([FORMAT_VERSION + 1, "Resync", {}]))


@quick
@given(st.lists(st.binary(max_size=40), max_size=8), st.randoms(use_true_random=True))
def test_a_channel_finds_its_frames_however_the_bytes_are_cut(frames, chance):
    stream = b"".join(len(frame).to_bytes(4, "big") + frame for frame in frames) + b"\0\0\0\5half"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        channel, received = Channel(ours), []
        while stream:
            stream = stream[theirs.send(stream[: chance.randint(1, 60)]) :]
            received += channel.receive_encoded()
        theirs.close()
        assert received == frames
        assert channel.receive_encoded() is None


def test_a_channel_keeps_order_when_its_socket_is_full():
    records = [StreamData(payload=bytes([number]) * 100_000) for number in range(30)]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        sender, receiver, received = Channel(ours), Channel(theirs), []
        for record in records:
            sender.send(record)
        assert sender.unsent_bytes
        while len(received) < len(records):
            received += receiver.receive()
            sender.flush()
        assert received == records


def test_a_channel_refuses_a_huge_frame_by_its_header():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.send((MAX_MESSAGE_BYTES + 1).to_bytes(4, "big"))
        with pytest.raises(FormatError, match="over the limit"):
            Channel(ours).receive()


@settings(quick, max_examples=30)
@given(st.lists(st.sampled_from((0, 1000, 400_000, 1 << 20)), max_size=8))
def test_batches_keep_every_record_in_order(sizes):
    records = [StreamData(payload=bytes([number]) * size) for number, size in enumerate(sizes)]
    batches = list(zmq_link._pack(records))
    assert [record for batch in batches for record in zmq_link._unpack(batch)] == records
    assert all(len(batch) < 3 << 20 for batch in batches)


def test_a_batch_survives_a_record_from_a_later_release():
    known = [Kill(run=RunId("1.0.1"), reason="deleted"), Resync(), Forget(run=RunId("1.0.1"))]
    unknown = msgpack.packb([FORMAT_VERSION, "NotInventedYet", {}])
    assert zmq_link._unpack(msgpack.packb([unknown, *map(encode, known), unknown])) == known
