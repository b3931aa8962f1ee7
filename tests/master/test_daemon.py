"""The real daemon over loopback, with the test as its hosts."""

import signal
import socket
import subprocess
import time
import urllib.request

import msgpack
import pytest
import zmq

from nostray.common.daemon.keys import ensure_key_pair
from nostray.common.protocol.master_execd import (
    Dispatch,
    HostFacts,
    Refusal,
    Reply,
    Report,
    Request,
    Roster,
)
from nostray.common.protocol.user_master import DescribeCluster, ListJobs, Submit
from nostray.common.records import decode, encode
from nostray.master.db.store import ensure_database
from tests.master.harness import ALICE, spec_with
from tests.support import COMMANDS, wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Daemon:
    def __init__(self, folder):
        self.folder = folder
        self.address = f"tcp://127.0.0.1:{free_port()}"
        self.config = folder / "master.toml"
        self.command = [COMMANDS / "nostray", "master", "--config", self.config]
        self.context = zmq.Context()
        self.process = None
        (folder / "hosts").mkdir()
        self.cluster = ensure_database(folder / "master.db")
        self.key = ensure_key_pair(folder / "master.key").public
        self.configure()

    def configure(self, extra=""):
        self.config.write_text(
            f'listen = "{self.address}"\ndatabase = "{self.folder}/master.db"\n'
            f'key_file = "{self.folder}/master.key"\nhosts_dir = "{self.folder}/hosts"\n'
            f'pid_file = "{self.folder}/master.pid"\n{extra}\n'
        )

    def start(self):
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(self.command, stderr=log)
        self.await_log("master started")

    def await_log(self, text):
        wait_until(lambda: text in (self.folder / "log").read_text(), f"{text!r} in the log")

    def stop(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return self.process.wait(30)

    def refusal(self):
        done = subprocess.run(self.command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 1
        assert "Traceback" not in done.stderr
        return done.stderr


class Peer:
    def __init__(self, daemon, name, slots=1, admitted=True):
        self.daemon, self.name, self.slots = daemon, name, slots
        keys = ensure_key_pair(daemon.folder / f"{name}.key")
        if admitted:
            (daemon.folder / "hosts" / f"{name}.pub").write_text(keys.public)
        self.socket = daemon.context.socket(zmq.DEALER)
        self.socket.curve_serverkey = daemon.key.encode()
        self.socket.curve_publickey = keys.public.encode()
        self.socket.curve_secretkey = keys.secret.encode()
        self.socket.rcvtimeo = 30_000
        self.socket.connect(daemon.address)
        self.inbox = []

    def send(self, record):
        self.socket.send(msgpack.packb([encode(record)]))

    def expect(self, kind):
        while True:
            self.inbox = self.inbox or [decode(it) for it in msgpack.unpackb(self.socket.recv())]
            if isinstance(record := self.inbox.pop(0), kind):
                return record

    def report(self):
        self.send(
            Report(
                cluster=self.daemon.cluster,
                host=self.name,
                boot_id="b",
                spool_id="s",
                generation=1,
                sent_at=time.monotonic(),
                interval=60.0,
                mark=0,
                facts=HostFacts(slots=self.slots, address=""),
            )
        )
        return self

    def ask(self, request):
        self.send(Request(id=1, user=ALICE, body=encode(request)))
        return decode(self.expect(Reply).body)


@pytest.fixture
def daemon(tmp_path):
    daemon = Daemon(tmp_path)
    yield daemon
    daemon.context.destroy(linger=0)
    if daemon.process:
        daemon.stop()


def test_an_acknowledged_job_survives_sigkill_and_sigterm_stops_cleanly(daemon):
    daemon.start()
    assert int((daemon.folder / "master.pid").read_text()) == daemon.process.pid
    daemon.await_log(f"cluster={daemon.cluster}")
    assert Peer(daemon, "login", slots=0).report().ask(Submit(token="t", spec=spec_with())).job == 1
    daemon.stop()
    daemon.start()
    assert Peer(daemon, "node1").report().expect(Dispatch).run == "1.0.1"
    assert "another master" in daemon.refusal()
    assert daemon.stop(signal.SIGTERM) == 0


def test_keys_are_added_and_revoked_while_it_runs(daemon):
    daemon.start()
    Peer(daemon, "node1", admitted=False).report().socket.close(linger=5000)
    daemon.await_log("refused an unknown key")
    peer = Peer(daemon, "node1").report()
    assert peer.expect(Roster).cluster == daemon.cluster
    (daemon.folder / "hosts" / "node1.pub").unlink()
    peer.send(Request(id=1, user=ALICE, body=encode(ListJobs())))
    assert "revoked" in peer.expect(Refusal | Reply).text


def test_junk_is_dropped_and_a_newer_format_is_refused(daemon):
    daemon.start()
    peer = Peer(daemon, "node1")
    peer.socket.send(b"\xc1 junk")
    peer.socket.send(msgpack.packb([msgpack.packb([2, "Report", {}])]))
    assert "upgrade the master" in peer.expect(Refusal).text
    assert peer.report().expect(Roster)


def test_sighup_reloads_and_a_bad_file_keeps_the_old_settings(daemon):
    daemon.start()
    peer = Peer(daemon, "node1").report()
    for projects, logged in (('["a"]', "reloaded"), ("7", "kept the old configuration")):
        daemon.configure(f"projects = {projects}")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.await_log(logged)
        assert peer.ask(DescribeCluster()).projects == ["a"]


@pytest.mark.parametrize(
    ("extra", "text"),
    [
        ("lease = 0", "master.toml:6: lease: it must be above zero"),
        ('[queues.q]\nparallel_environments = ["x"]', ":7: queues.q.parallel_environments: there"),
        ('[queues.q]\ndefault_resources = {h_rt = "1h"}', "write 01:00:00"),
        ('[parallel_environments.p]\nallocation_rule = "$fill"', '"$fill_up"'),
        ("[resources.gpu]", "built in"),
    ],
)
def test_a_bad_setting_is_named(daemon, extra, text):
    daemon.configure(extra)
    assert text in daemon.refusal()


def test_metrics_are_served_when_asked_for(daemon):
    port = free_port()
    daemon.configure(f'metrics = "tcp://127.0.0.1:{port}"')
    daemon.start()
    Peer(daemon, "node1").report().ask(Submit(token="t", spec=spec_with()))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=30) as page:
            return page.read().decode()

    wait_until(lambda: "nostray_master_jobs_submitted_total 1.0" in scrape(), "the counter")
    assert 'nostray_master_hosts{state="up"} 1.0' in scrape()
