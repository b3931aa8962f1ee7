"""The daemons' loop, with real descriptors and ZeroMQ sockets."""

import os

import pytest
import zmq

from nostray.common.daemon.loop import Loop
from nostray.execd.tasks.batching import BatchedDescriptors


@pytest.fixture
def loop():
    loop = Loop()
    loop.call_later(30, lambda: pytest.fail("the loop slept through its input"))
    return loop


@pytest.fixture
def pair():
    context = zmq.Context()
    near, far = context.socket(zmq.PAIR), context.socket(zmq.PAIR)
    near.bind("inproc://pair")
    far.connect("inproc://pair")
    yield near, far
    context.destroy(linger=0)


@pytest.fixture
def readable():
    made = []

    def make():
        made.append(os.eventfd(1))
        return made[-1]

    yield make
    for fd in made:
        os.close(fd)


def test_messages_are_not_left_behind_by_a_reader_that_takes_one_a_turn(loop, pair):
    near, far = pair
    received = []

    def read():
        received.append(near.recv(zmq.NOBLOCK))
        if len(received) == 3:
            loop.stop()

    loop.watch_socket(near, read)
    loop.call_later(0, lambda: [far.send(it) for it in (b"a", b"b", b"c")])
    loop.run(lambda: None)
    assert received == [b"a", b"b", b"c"]


def test_a_message_is_read_though_a_send_used_up_its_signal(loop, pair):
    near, far = pair

    def cross():
        far.send(b"in")
        near.send(b"out")
        near.get(zmq.EVENTS)  # a send does this only now and then
        loop.stir(near)

    loop.watch_socket(near, loop.stop)
    loop.call_later(0, cross)
    loop.run(lambda: None)
    assert near.recv(zmq.NOBLOCK) == b"in"


def test_a_message_does_not_queue_behind_hundreds_of_descriptors(loop, pair, readable):
    near, far = pair
    served = []

    def flood():
        for _ in range(300):
            loop.watch(readable(), lambda: served.append(None))
        far.send(b"kill")

    loop.watch_socket(near, loop.stop)
    loop.call_later(0, flood)
    loop.run(lambda: None)
    assert len(served) < 50


@pytest.mark.parametrize(("backlog", "rests"), [(0, False), (100, True)])
def test_shepherds_are_heard_in_batches_only_under_a_backlog(loop, readable, backlog, rests):
    batched = BatchedDescriptors(loop, lambda: backlog)
    first, second = readable(), readable()
    watched_after_first = []

    def hear_first():
        batched.unwatch(first)
        batched.watch(second, loop.stop)

    def end_of_turn():
        watched_after_first.append(loop.wait(0, 1))

    batched.watch(first, hear_first)
    loop.run(end_of_turn)  # it ends, so the second was heard in either case
    assert bool(watched_after_first[1]) != rests
