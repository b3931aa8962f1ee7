"""The slave tasks that take no slot: those of ssh, `nostray exec` and logins."""

from nostray.common.protocol.execd_shepherd import Detach, Stop
from nostray.execd.core import events
from tests.execd.harness import Harness, dispatch, launched, of_kind, told


def serial_job():
    host, order = Harness(), dispatch(1)
    host.admit(order)
    return host, order.run


def test_each_kind_has_a_bound_of_its_own():
    host, run = serial_job()
    started = [launched(host.request_slave(run, f"ssh-{number}")) for number in range(130)]
    assert all(started)
    (refused,) = of_kind(events.TellClient, host.request_slave(run, "ssh-more"))
    assert (refused.over.refused, "130 ssh tasks" in refused.over.text) == (True, True)
    assert launched(host.request_slave(run, "exec-a")) == ["slave-exec-a"]
    assert not launched(host.request_slave(run, "a"))


def test_a_client_that_leaves_ends_its_command_but_not_what_that_left_behind():
    host, run = serial_job()
    for token, exited, order in (
        ("ssh-a", False, Stop),
        ("ssh-b", True, Detach),
        ("exec-c", True, Stop),
    ):
        host.request_slave(run, token)
        host.state(run, f"slave-{token}", exited=exited)
        ((_, message),) = told(host(events.ClientLeft(run, f"slave-{token}")))
        assert isinstance(message, order)
