"""Unix groups are looked up outside the core, by a `getent` that the test supplies."""

import os
import signal

import pytest

from nostray.common.errors import UserError
from nostray.common.protocol.user_master import DescribeCluster, Submit
from nostray.master import unix_groups
from tests.master.harness import settings_with, spec_with
from tests.master.test_daemon import Peer, daemon  # noqa: F401


@pytest.fixture
def getent(tmp_path, monkeypatch):
    def write(script):
        (tmp_path / "getent").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "getent").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return write


def test_an_unknown_group_is_a_configuration_error(daemon):  # noqa: F811
    daemon.configure('[queues.q]\nusers = ["%root", "%no-such-group"]')
    assert 'queues.q.users: unknown Unix group "no-such-group"' in daemon.refusal()


def test_a_lookup_that_hangs_holds_up_the_reload_and_not_the_master(daemon, getent):  # noqa: F811
    daemon.configure('[queues.q]\nusers = ["%lab"]')
    getent("echo lab:x:7:bob")
    daemon.start()
    peer = Peer(daemon, "login", slots=0).report()
    assert "not among the users" in peer.ask(Submit(token="a", spec=spec_with())).text
    getent("exec sleep 60")
    daemon.process.send_signal(signal.SIGHUP)
    assert peer.ask(DescribeCluster()).queues
    getent("echo lab:x:7:bob,alice")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.await_log("reloaded the configuration")
    assert peer.ask(Submit(token="b", spec=spec_with())).job == 1


def test_a_lookup_is_given_up(getent, monkeypatch, tmp_path):
    getent("exec sleep 60")
    monkeypatch.setattr(unix_groups, "_TIMEOUT", 0.1)
    lookup = unix_groups.GroupLookup(settings_with(queues={"q": {"users": ["%lab"]}}), tmp_path)
    with pytest.raises(UserError, match="getent group NAME"):
        lookup.wait()
