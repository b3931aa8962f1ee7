"""A throw-away master, and stand-ins for hosts that speak the real protocol to it."""

import os
import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import tomlkit
import zmq

from ....common.bootstrap import FLAGS, in_place_of_site, own_interpreter
from ....common.daemon.keys import KeyPair, ensure_key_pair
from ....common.daemon.loop import Loop
from ....common.daemon.zmq_link import Dialer, new_context
from ....common.errors import UserError
from ....common.ids import Name, random_name
from ....common.linux.syscalls import die_with
from ....common.protocol.jobs import User
from ....common.protocol.master_execd import HostFacts, Reply, Report, Request, Roster
from ....common.protocol.user_master import (
    Advertise,
    DescribeMaster,
    Failure,
    HostRow,
    MasterStatus,
    OfflineHost,
)
from ....common.records import Record, decode, encode
from ....master.db.store import ensure_database
from ...interrupts import Interruptible
from ...up.children import ENDING_SIGNALS

_TIMEOUT_SECONDS = 120.0
_DESCRIPTORS_PER_HOST = 4
_NEVER_OVERDUE = 86400.0
_MANAGER = User(name="root", uid=0, gid=0, group="root")  # as claimed to our own master
_RUN_MASTER = "from nostray.cli.main import main; sys.exit(main('nostray', sys.argv[1:]))"

Measured = Callable[[int, MasterStatus], None]
Script = Iterator[Callable[[], object]]  # yields each condition that it waits for


def run_fake_hosts(rows: list[HostRow], rounds: int, every: int, measured: Measured) -> None:
    """Calls `measured` after the first round, the last, and each `every`th."""
    reporting = [row for row in rows if row.state != "offline"]
    if not reporting:  # advertisements have to come through some host
        info = HostFacts(slots=0, address="tcp://127.0.0.1:1")
        reporting = [HostRow(host=f"replay-{random_name()}", state="up", facts=info)]
    offline = [
        OfflineHost(host=Name(row.host), facts=row.facts, why=row.why)
        for row in rows
        if row.state == "offline"
    ]
    needed = _DESCRIPTORS_PER_HOST * len(reporting) + 100
    if needed > resource.getrlimit(resource.RLIMIT_NOFILE)[1] >= 0:  # `Loop` raises the soft limit
        raise UserError(f"this many hosts need {needed} descriptors; raise `ulimit -Hn`")
    interruptible = Interruptible(*ENDING_SIGNALS)  # so that the folder is removed
    with tempfile.TemporaryDirectory(prefix="nostray-replay-") as name:
        cluster = FakeCluster(Path(name))
        keys = [cluster.admit(row.host) for row in reporting]
        with cluster.running_master(), interruptible:
            hosts = [FakeHost(cluster, row, key) for row, key in zip(reporting, keys, strict=True)]
            cluster.perform(_script(hosts, offline, rounds, every, measured))


def _script(
    hosts: "list[FakeHost]", offline: list[OfflineHost], rounds: int, every: int, measured: Measured
) -> Script:
    yield lambda: all(host.link.up for host in hosts)
    first = hosts[0]
    for number in range(1, rounds + 1):
        for host in hosts:
            host.report()
        yield lambda: all(host.is_answered for host in hosts)
        if offline:
            first.ask(Advertise(hosts=offline))
            yield lambda: first.answer
        if number in (1, rounds) or number % every == 0:
            first.ask(DescribeMaster())
            yield lambda: first.answer
            assert isinstance(first.answer, MasterStatus)
            measured(number, first.answer)


class FakeCluster:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / "hosts").mkdir()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        self.master_key = ensure_key_pair(folder / "master.key").public
        self.id = Name(ensure_database(folder / "master.db"))
        self.loop = Loop()
        settings = {
            "listen": self.address,
            "database": str(folder / "master.db"),
            "key_file": str(folder / "master.key"),
            "hosts_dir": str(folder / "hosts"),
        }
        (folder / "master.toml").write_text(tomlkit.dumps(settings))

    def admit(self, host: str) -> KeyPair:
        keys = KeyPair(zmq.curve_keypair()[1].decode())
        (self._folder / "hosts" / f"{host}.pub").write_text(keys.public)
        return keys

    @contextmanager
    def running_master(self) -> Iterator[None]:
        parent, python = os.getpid(), own_interpreter()
        arguments = ["master", "--config", str(self._folder / "master.toml")]
        with (self._folder / "master.log").open("wb") as log:
            self._master = subprocess.Popen(
                [*python, FLAGS, "-c", f"{in_place_of_site(python)}; {_RUN_MASTER}", *arguments],
                env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: die_with(parent),
            )
        self.context = new_context()  # after the fork, since it starts threads
        try:
            yield
        finally:
            self._master.kill()
            self._master.wait()
            self.context.destroy(linger=0)

    def perform(self, script: Script) -> None:
        condition: Callable[[], object] | None = next(script)
        deadline = time.monotonic() + _TIMEOUT_SECONDS

        def advance() -> None:
            nonlocal condition, deadline
            while condition and condition():
                condition, deadline = next(script, None), time.monotonic() + _TIMEOUT_SECONDS
            if condition is None:
                self.loop.stop()

        def check() -> None:
            if self._master.poll() is not None or time.monotonic() > deadline:
                log = (self._folder / "master.log").read_text(errors="replace").strip()
                last_line = log.rpartition("\n")[2]
                raise UserError(f"the throw-away master stopped answering; it logged: {last_line}")

        self.loop.call_every(0.5, check)
        self.loop.run(advance)


class FakeHost:
    def __init__(self, cluster: FakeCluster, row: HostRow, keys: KeyPair) -> None:
        self._report = Report(
            cluster=cluster.id,
            host=Name(row.host),
            boot_id="replay",
            spool_id="replay",
            generation=1,
            sent_at=0.0,
            interval=_NEVER_OVERDUE,
            mark=0,
            facts=row.facts,  # type: ignore[arg-type]
            load=row.load,
            sick=row.why if row.state == "sick" else "",
        )
        self._rosters_due = 1  # the master greets a new connection with one
        self._requests = 0
        self.answer: Record | None = None
        self.link = Dialer(
            cluster.loop,
            cluster.context,
            cluster.address,
            keys,
            cluster.master_key,
            self._receive,
            lambda _: None,
        )

    @property
    def is_answered(self) -> bool:
        return self._rosters_due <= 0

    def report(self) -> None:
        self._rosters_due += 1
        self.link.send([self._report.replace(sent_at=time.monotonic())])

    def ask(self, request: Record) -> None:
        self._requests += 1
        self.answer = None
        self.link.send([Request(id=self._requests, user=_MANAGER, body=encode(request))])

    def _receive(self, records: list[Record]) -> None:
        for record in records:
            if isinstance(record, Roster):
                self._rosters_due -= 1
            elif isinstance(record, Reply):
                self.answer = decode(record.body)
                if isinstance(self.answer, Failure):
                    raise UserError(f"the throw-away master refused: {self.answer.text}")
