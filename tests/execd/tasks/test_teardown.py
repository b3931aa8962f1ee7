"""Ending a host's runs with no execd, against a socket that stands in for a shepherd."""

import socket
from concurrent.futures import ThreadPoolExecutor

from nostray.cli.up.cluster_dir import LocalPlan, write_cluster
from nostray.common.channel import Channel
from nostray.common.containment import choose_root
from nostray.common.ids import Name, RunId
from nostray.common.protocol.execd_shepherd import Stop
from nostray.execd.host.paths import HostPaths
from nostray.execd.tasks.teardown import end_all_runs

TIMEOUT = 30


def test_a_shepherd_that_drops_the_connection_unread_is_told_again(tmp_path):
    """A shepherd keeps only its newest connection, so any other caller can displace ours."""
    (node,) = write_cluster(
        tmp_path, LocalPlan({"node1": 1}, choose_root("subreaper"), {}, {})
    ).nodes
    host_paths = HostPaths(node)
    _, bound = host_paths.sockets.bind(RunId("1.1.1"), Name("main"))
    listener = socket.socket(fileno=bound.detach())
    listener.settimeout(TIMEOUT)
    with ThreadPoolExecutor() as pool:
        emptied = pool.submit(end_all_runs, host_paths, "the test ended", TIMEOUT)
        with listener:
            listener.accept()[0].close()
            with listener.accept()[0] as connection:
                assert isinstance(Channel(connection).receive()[0], Stop)
        assert emptied.result()
