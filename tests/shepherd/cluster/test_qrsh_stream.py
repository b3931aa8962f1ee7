"""A task whose streams go to a qrsh client."""

import hashlib
import os
import select
import tempfile
import time

from nostray.common.jobs.stream_window import StreamEnd
from nostray.common.protocol.execd_shepherd import OutputFile, Stop
from nostray.common.protocol.jobs import Terminal
from nostray.common.protocol.qrsh import STDERR, STDIN, STDOUT, Exit, StreamData
from nostray.common.protocol.tasks import Watch
from nostray.common.records import decode, encode
from tests.shepherd.host import TIMEOUT, shell

SEPARATE = OutputFile(path=b"")


class Client:
    def __init__(self, host, argv, stdin=b"", **fields):
        self.task = host.start(argv, relay=True, **{"stderr": SEPARATE} | fields)
        self.task.on_stream_data = self._receive
        self.paths = {
            stream: tempfile.mktemp(dir=host.folder) for stream in (STDIN, STDOUT, STDERR)
        }
        with open(self.paths[STDIN], "wb") as file:
            file.write(stdin)
        fds = {stream: os.open(path, os.O_RDWR | os.O_CREAT) for stream, path in self.paths.items()}
        self.end = StreamEnd({STDIN: fds.pop(STDIN)}, fds)
        self.result = None
        self.sync()

    def sync(self, terminal=None):
        self._send(self.end.sync().replace(terminal=terminal))

    def _send(self, message):
        self.task.send(StreamData(payload=encode(message)))

    def _receive(self, data):
        message = decode(data.payload)
        if isinstance(message, Exit):
            assert self.task.result == message.result, "execd must hear of the end first"
            self.result = message.result
        self.end.handle(message)

    def pump(self, until):
        deadline = time.monotonic() + TIMEOUT
        self.task.channel.socket.setblocking(False)
        while not until():
            assert time.monotonic() < deadline
            readable = [fd for fd, event in self.end.interests().items() if event == select.POLLIN]
            for fd in readable:
                self.end.handle_ready(fd)
            for message in self.end.outgoing():
                self._send(message)
            self.task.channel.flush()
            self.task.turn(0 if readable or self.task.channel.unsent_bytes else 0.05)

    def finish(self):
        self.pump(lambda: self.result and all(sink.finished for sink in self.end.sinks.values()))
        return self

    def read(self, stream):
        with open(self.paths[stream], "rb") as file:
            return file.read()


def test_streams_and_status_arrive_apart(host):
    client = Client(host, shell("cat >/dev/stdout; echo oops >&2; exit 3"), b"hello").finish()
    assert (client.read(STDOUT), client.read(STDERR)) == (b"hello", b"oops\n")
    assert client.result.exit_code == 3


def test_a_finished_shepherd_stays_until_it_is_stopped(any_host):
    client = Client(any_host, ["true"]).finish()
    client.result = None
    assert client.task.connect()
    client.sync()
    client.finish()
    client.task.send(Stop(reason="job-gone"))
    client.task.wait_until_closed()
    assert client.task.stored_result.reason == "exit"


def test_no_byte_is_lost_when_connections_break(any_host):
    data = os.urandom(6 << 20)
    client = Client(any_host, ["cat"], data)
    for megabytes in (1, 2, 4):
        client.pump(lambda size=megabytes << 20: client.end.sinks[STDOUT].received >= size)
        assert client.task.connect()
        client.sync()
    digest = hashlib.sha256(client.finish().read(STDOUT)).digest()
    assert digest == hashlib.sha256(data).digest()


def test_without_stdin_the_task_reads_the_end_at_once(any_host):
    client = Client(any_host, shell("cat; echo a; echo b >&2"), relay_stdin=False, stderr=None)
    assert (client.finish().read(STDOUT), client.read(STDERR)) == (b"a\nb\n", b"")


def test_a_missing_program_is_reported_to_the_client(host):
    result = Client(host, ["no-such-program"]).finish().result
    assert (result.reason, result.exit_code) == ("launch-failed", 127)
    assert "no-such-program" in result.detail


def test_a_terminal_controls_the_task_and_follows_the_window(any_host):
    line = (
        "trap 'stty size; exit' WINCH; stty size </dev/tty; for i in {1..999}; do sleep .05; done"
    )
    client = Client(any_host, shell(line), terminal=Terminal(rows=24, columns=80))
    client.pump(lambda: b"24 80" in client.read(STDOUT))
    client.sync(Terminal(rows=50, columns=132))
    assert client.finish().read(STDOUT) == b"24 80\r\n50 132\r\n"


def test_relayed_output_can_be_watched(any_host):
    watch = Watch(done_when=b"^all done$", linger=0.1)
    client = Client(any_host, shell("echo all done >&2; sleep 99"), watch=watch).finish()
    assert (client.result.reason, client.read(STDERR)) == ("hung", b"all done\n")
    assert "| all done" in client.result.autopsy
