"""Drives execd's core with plain events."""

from nostray.common.ids import Name, RunId
from nostray.common.protocol.execd_shepherd import TaskState
from nostray.common.protocol.jobs import JobSpec, User
from nostray.common.protocol.master_execd import Dispatch, Grant, Peer
from nostray.common.protocol.qrsh import StartTask
from nostray.common.protocol.tasks import Reason, TaskResult, Usage
from nostray.execd.core import events
from nostray.execd.core.lifecycle import LocalHost
from nostray.execd.core.model import slave_name
from nostray.execd.core.state_machine import ExecdCore

ALICE = User(name="alice", uid=1000, gid=1000, group="alice")
SUCCESS = TaskResult(reason=Reason.EXIT, exit_code=0)
KILLED = TaskResult(reason=Reason.DELETED, signal=9)


def peer(host):
    return Peer(host=Name(host), address=f"tcp://{host}:1", key=f"key of {host}")


def dispatch(number, hosts=("here",), **fields):
    fields.setdefault("spec", JobSpec(name="job", words=[b"true"]))
    fields.setdefault("epoch", "boot/spool")
    if len(hosts) > 1:
        fields = {"parallel_environment": "mpi", "slave_slots": 1, **fields}
    return Dispatch(
        run=RunId.of(number, 0, number),
        owner=ALICE,
        queue=Name("all.q"),
        grants=[Grant(peer=peer(host), slots=1) for host in hosts],
        submitter=peer("login"),
        start=len(hosts) == 1,
        **fields,
    )


def of_kind(kind, instructions):
    return [each for each in instructions if isinstance(each, kind)]


def kinds(instructions):
    return [type(each) for each in instructions]


def launched(instructions):
    return [each.task for each in of_kind(events.LaunchTask, instructions)]


def told(instructions):
    return [(each.task, each.message) for each in of_kind(events.TellShepherd, instructions)]


class Harness:
    def __init__(self, mark=0, **host):
        described = {"name": "here", "cluster": "ours", "boot_id": "boot", "spool_id": "spool"}
        self.core = ExecdCore(LocalHost(**{**described, **host}), mark)
        self.now = 100.0

    def __call__(self, event):
        return self.core.handle(event, self.now)

    def admit(self, order):
        assert of_kind(events.Admit, self(order))
        return self(events.Admitted(order.run))

    def state(self, run, task, **fields):
        state = TaskState(shepherd_pid=1, owner_uid=ALICE.uid, **fields)
        return self(events.TaskChanged(run, Name(task), state))

    def finish(self, run, task, result=SUCCESS):
        return self(events.ShepherdClosed(run, Name(task), True, result))

    def removed(self, run, task=None):
        return self(events.Removed(run, task and Name(task), Usage()))

    def request_slave(self, run, token, **fields):
        request = StartTask(job=run.job, array_task=0, host="here", task=Name(token), words=[b"x"])
        return self(events.SlaveRequested(run, slave_name(token), request.replace(**fields)))

    def status(self, run):
        return next(status for status in self.core.statuses() if status.run == run)
