"""An execd and a master that are one release apart work together, either way round."""

import sys

import pytest

from tests.cluster import Cluster

# A later release, as the format allows one: a new field in every record, and a new record.
NEXT_RELEASE = """
import sys
from nostray.cli.main import main
from nostray.common import records
from nostray.common.daemon import zmq_link

class Novelty(records.Record):
    pass

def init(self, **fields):
    self.__dict__ = {**fields, "novelty": [1]} if "protocol" in type(self).__module__ else fields

records.Record.__init__ = init
pack = zmq_link._pack
zmq_link._pack = lambda batch: pack([Novelty(), *batch])
sys.exit(main("nostray", sys.argv[2:]))
"""


@pytest.mark.parametrize("upgraded", ["master", "node2"])
def test_jobs_carry_on_across_an_upgrade_of_one_daemon(upgraded):
    with Cluster(hosts=2) as cluster:
        running = cluster.submit("echo up; sleep 100", "-l", "h=node2")
        cluster.wait_for_output(running, "up")
        cluster.kill(upgraded)
        cluster.revive(upgraded, sys.executable, "-I", "-c", NEXT_RELEASE)
        script = "qrsh -inherit node1 qrsh -inherit node2 echo through"
        assert cluster.result(job := cluster.submit(script, "-pe", "mpi", "4")).exit_code == 0
        assert cluster.output(job) == "through\n"
        cluster.run("qdel", running)
        assert cluster.result(running).reason == "deleted"
        assert "Novelty" in cluster.log("node1")
