"""What the scale benchmarks share: a cluster, the master's figures, and a row of the table."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import NamedTuple

from nostray.common.protocol.user_master import DescribeMaster, MasterStatus
from tests.cluster import Cluster

MIB = 1 << 20


class Row(NamedTuple):
    case: str
    measured: str
    target: str = ""
    met: bool | None = None  # None where there is no target

    def __str__(self) -> str:
        verdict = {True: "yes", False: "NO", None: ""}[self.met]
        return f"| {self.case} | {self.measured} | {self.target} | {verdict} |"


@contextlib.contextmanager
def one_host(slots: int) -> Iterator[Cluster]:
    """The daemons' logs are shown only after a failure."""
    logs = io.StringIO()
    try:
        with contextlib.redirect_stdout(logs), Cluster(hosts=1, slots=slots) as cluster:
            yield cluster
    except Exception:
        print(logs.getvalue(), file=sys.stderr)
        raise


def master_status(cluster: Cluster) -> MasterStatus:
    return cluster.ask(DescribeMaster(), MasterStatus)
