"""A qrsh stream arrives whole and in order, whatever the execds between do to its messages."""

import os
import random
import select
from contextlib import suppress
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from nostray.common.jobs import stream_window
from nostray.common.jobs.stream_window import StreamEnd
from nostray.common.protocol.qrsh import STDERR, STDIN, STDOUT, Chunk

WINDOW, CHUNK = 8192, 1024
CHANCES = st.sampled_from((0, 0.1, 0.6))
small_windows = mock.patch.multiple(stream_window, WINDOW_BYTES=WINDOW, _CHUNK_BYTES=CHUNK)
quick = settings(deadline=None, database=None)


class Flow:
    """The program that writes one stream, and the one that reads it."""

    def __init__(self, data):
        self.data, self.written, self.read = data, 0, b""
        self.broken_pipe = False
        self.source, self.writer = os.pipe2(os.O_NONBLOCK)
        self.reader, self.sink = os.pipe2(os.O_NONBLOCK)

    def write(self, most):
        if self.writer is None:
            return
        try:
            self.written += os.write(self.writer, self.data[self.written : self.written + most])
        except BlockingIOError:
            return
        except BrokenPipeError:
            self.broken_pipe = True
        if self.broken_pipe or self.written == len(self.data):
            self.writer = os.close(self.writer)

    def take(self, most):
        if self.reader is not None:
            with suppress(BlockingIOError):
                data = os.read(self.reader, most)
                self.read += data
                if not data:
                    self.hang_up()

    def hang_up(self):
        self.reader = os.close(self.reader)


class Session:
    def __init__(self, seed, sizes, loss=0, repetition=0, reordering=0):
        self.random = random.Random(seed)
        self.loss, self.repetition, self.reordering = loss, repetition, reordering
        self.flows = stdin, stdout, stderr = [Flow(self.random.randbytes(size)) for size in sizes]
        self.client = StreamEnd({STDIN: stdin.source}, {STDOUT: stdout.sink, STDERR: stderr.sink})
        self.task = StreamEnd({STDOUT: stdout.source, STDERR: stderr.source}, {STDIN: stdin.sink})
        self.in_flight = []
        self.reading = True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for end in (self.client, self.task):
            for part in [*end.sources.values(), *end.sinks.values()]:
                part.close()
        for fd in (fd for flow in self.flows for fd in (flow.writer, flow.reader) if fd):
            os.close(fd)

    def step(self):
        for flow in self.flows:
            flow.write(self.random.randint(1, 5000))
            if self.reading:
                flow.take(self.random.randint(1, 5000))
            assert flow.data.startswith(flow.read)
        for end, other in ((self.client, self.task), (self.task, self.client)):
            poll = select.poll()
            for fd, events in end.interests().items():
                poll.register(fd, events)
            for fd, _ in poll.poll(0):
                end.handle_ready(fd)
            self.send(other, end.outgoing() + [end.sync()] * (self.random.random() < 0.1))
            assert all(len(it.unacknowledged) < WINDOW + CHUNK for it in end.sources.values())
            assert all(len(it.unwritten) <= WINDOW + 2 * CHUNK for it in end.sinks.values())
        arrived, self.in_flight = self.in_flight, []
        for end, message in arrived:
            if self.random.random() < self.reordering:
                self.in_flight.insert(self.random.randint(0, len(self.in_flight)), (end, message))
            else:
                end.handle(message)

    def send(self, end, messages):
        for message in messages:
            copies = (self.random.random() >= self.loss) + (self.random.random() < self.repetition)
            self.in_flight += [(end, message)] * copies

    def run_until(self, condition):
        """A while on the bad network, and then on a good one."""
        for step in range(5000):
            if condition():
                return
            if step == 200:
                self.loss = self.repetition = self.reordering = 0
            self.step()
        raise AssertionError("the streams have stalled")


@small_windows
@quick
@given(st.integers(), st.tuples(*[st.integers(0, 100_000)] * 3), CHANCES, CHANCES, CHANCES)
def test_every_byte_arrives_once_and_then_the_end(seed, sizes, loss, repetition, reordering):
    with Session(seed, sizes, loss, repetition, reordering) as session:
        session.run_until(lambda: all(flow.reader is None for flow in session.flows))
        assert [flow.read for flow in session.flows] == [flow.data for flow in session.flows]


@small_windows
@settings(quick, max_examples=20)
@given(st.integers(), CHANCES, CHANCES, CHANCES)
def test_a_reader_that_hangs_up_breaks_only_its_own_pipe(seed, loss, repetition, reordering):
    with Session(seed, (20_000, 400_000, 20_000), loss, repetition, reordering) as session:
        stdin, stdout, stderr = session.flows
        session.run_until(lambda: stdout.read)
        stdout.hang_up()
        session.run_until(lambda: stdout.broken_pipe and stdin.reader is stderr.reader is None)
        assert (stdin.read, stderr.read) == (stdin.data, stderr.data)


@small_windows
def test_a_slow_reader_holds_the_writer_back():
    with Session(0, (0, 500_000, 0)) as session:
        stdout, session.reading = session.flows[STDOUT], False
        for _ in range(1000):
            session.step()
        assert stdout.written < len(stdout.data)
        session.reading = True
        session.run_until(lambda: stdout.reader is None)
        assert stdout.read == stdout.data


@small_windows
def test_a_sender_that_ignores_its_window_cannot_fill_memory():
    with Session(0, (0, 0, 0)) as session:
        for offset in range(0, 1_000_000, CHUNK):
            session.client.handle(Chunk(stream=STDOUT, offset=offset, data=bytes(CHUNK)))
        assert len(session.client.sinks[STDOUT].unwritten) <= WINDOW + 2 * CHUNK


def test_a_bulk_source_sends_larger_chunks_yet_no_more_than_any_sink_holds(tmp_path):
    (file := tmp_path / "bulk").write_bytes(bytes(4 * stream_window.WINDOW_BYTES))
    source, sizes = stream_window.Source(STDOUT, os.open(file, os.O_RDONLY)), []
    while source.wants_to_read:
        source.read()
        sizes += [len(chunk.data) for chunk in source.unsent_chunks()]
    source.close()
    assert sizes[:2] == [1 << 16, 1 << 18]
    assert sum(sizes) <= stream_window.WINDOW_BYTES + (1 << 16)
