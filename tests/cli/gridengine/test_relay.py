"""The qrsh client against a scripted execd, for orders of events that a cluster rarely gives."""

import socket
import subprocess
import sys

import pytest

from nostray.common.channel import Channel, bind_to_path
from nostray.common.protocol.qrsh import (
    STDERR,
    STDIN,
    STDOUT,
    Chunk,
    Exit,
    StartTask,
    StreamData,
    Sync,
    TaskOver,
)
from nostray.common.protocol.tasks import Reason, TaskResult
from nostray.common.records import decode, encode
from tests.support import COMMANDS

SUCCESS = TaskResult(reason=Reason.EXIT, exit_code=0)


class ScriptedExecd:
    def __init__(self, folder):
        self.path = str(folder / "execd.sock")
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.settimeout(30)
        bind_to_path(self.listener, self.path)
        self.listener.listen()
        self.channel = self.qrsh = None

    def start(self, *program):
        self.qrsh = subprocess.Popen(
            [*(program or [COMMANDS / "qrsh"]), "-inherit", "node2", "cat"],
            env={"NOSTRAY_SOCKET": self.path, "JOB_ID": "7", "SGE_TASK_ID": "undefined"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )
        self.accept()

    def accept(self):
        if self.channel:
            self.channel.close()
        connection = self.listener.accept()[0]
        connection.settimeout(30)
        self.channel, self.received = Channel(connection), []

    def receive(self):
        while not self.received:
            self.received = self.channel.receive()
        message = self.received.pop(0)
        return decode(message.payload) if isinstance(message, StreamData) else message

    def next_chunk(self):
        while not isinstance(message := self.receive(), Chunk):
            pass
        return message

    def from_shepherd(self, *messages):
        for message in messages:
            self.channel.send(StreamData(payload=encode(message)))

    def outcome(self):
        out, err = self.qrsh.communicate(timeout=30)
        return self.qrsh.returncode, out.decode(), err.decode()


@pytest.fixture
def execd(tmp_path):
    scripted = ScriptedExecd(tmp_path)
    yield scripted
    scripted.qrsh.kill()
    scripted.qrsh.wait()
    scripted.channel.close()
    scripted.listener.close()


def holding(count):
    return Sync(received={STDIN: count}, acks=[])


def test_the_same_task_is_asked_for_until_its_shepherd_answers(execd):
    execd.start()
    execd.qrsh.stdin.write(b"early")
    execd.qrsh.stdin.flush()
    messages = [execd.receive() for _ in range(4)]
    assert [type(message) for message in messages] == [StartTask, Sync, StartTask, Sync]
    assert messages[2] == messages[0].replace(repeated=True)
    assert not messages[0].resume
    assert not messages[0].repeated


def test_after_a_reconnection_only_what_was_lost_is_sent_again(execd):
    execd.start()
    first = execd.receive()
    execd.from_shepherd(holding(0), Chunk(stream=STDOUT, offset=0, data=b"AB"))
    execd.qrsh.stdin.write(b"abcdef")
    execd.qrsh.stdin.flush()
    assert execd.next_chunk().data == b"abcdef"
    execd.accept()
    assert execd.receive() == first.replace(resume=True, repeated=True)
    assert execd.receive().received[STDOUT] == 2
    execd.from_shepherd(holding(4))
    assert execd.next_chunk() == Chunk(stream=STDIN, offset=4, data=b"ef")
    execd.from_shepherd(
        Exit(result=SUCCESS),  # which may overtake the last output
        Chunk(stream=STDOUT, offset=1, data=b"BC"),
        Chunk(stream=STDOUT, offset=3, data=b""),
        Chunk(stream=STDERR, offset=0, data=b""),
    )
    assert execd.outcome() == (0, "ABC", "")


@pytest.mark.parametrize(
    ("result", "status"), [(None, 137), (SUCCESS, 137), (SUCCESS.replace(exit_code=3), 3)]
)
def test_output_that_was_cut_short_is_never_a_success(execd, result, status):
    execd.start()
    execd.from_shepherd(holding(0), Chunk(stream=STDOUT, offset=0, data=b"half"))
    execd.channel.send(TaskOver(text="its shepherd died", result=result))
    assert execd.outcome() == (status, "half", "qrsh: its shepherd died\n")


def test_a_host_that_never_answers_is_given_up(execd):
    program = (
        "import sys; import nostray.cli.gridengine.stream.relay as relay\n"
        "from nostray.cli.gridengine import qrsh\n"
        "relay.START_SECONDS = 0.2; sys.exit(qrsh.main(sys.argv[1:]))"
    )
    execd.start(sys.executable, "-I", "-c", program)
    status, _, complaint = execd.outcome()
    assert status == 1
    assert 'executing task of job 7 failed: no answer from host "node2"' in complaint
