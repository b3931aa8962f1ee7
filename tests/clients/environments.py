"""Each client in an environment of its own, since their dependencies clash.

An environment is made when a test first needs it, and kept outside the checkout.
"""

import getpass
import shutil
from pathlib import Path

from tests.install import builds
from tests.libdrmaa.support import library_in
from tests.support import require, wait_until

PIPELINES = Path(__file__).with_name("pipelines")
TIMEOUT = 600

FROM_PYPI = {
    "aiida": ["aiida-core==2.9.4"],
    "batchspawner": ["batchspawner==1.3.0", "jupyterhub", "jupyter-server"],
    "cgatcore": [
        *("cgatcore==0.6.22", "setuptools<81"),
        # It declares none of these.
        *("apsw", "drmaa", "gevent", "pandas", "pyyaml", "ruffus", "six", "sqlalchemy"),
    ],
    "fsl_sub": ["fsl-sub==2.8.3", "fsl-sub-plugin-sge==1.5.5", "setuptools<81"],
    "gridmap": ["gridmap==0.15.0"],
    "nipype": ["nipype==1.11.0"],
    "pysqa": ["pysqa[sge]==1.1.1"],
    "qbatch": ["qbatch==2.3.2"],
    "reframe": ["reframe-hpc==4.10.4"],
    "ruffus": ["ruffus==3.0.0", "drmaa==0.7.9", "gevent"],
    "toil": ["toil==8.2.0"],
}
FROM_CONDA_FORGE = {
    "cromwell": ["cromwell=89"],
    "r": ["r-clustermq=0.9.8", "r-batchtools=0.9.18"],
}
FROM_DEBIAN = ["canu"]


def commands_of(client):
    """The folder that its users would have on PATH."""
    if client in FROM_DEBIAN:
        require(shutil.which(client), f"needs Debian's package {client}")
        return Path(shutil.which(client)).parent
    if client in FROM_PYPI:
        return builds.pypi_environment(client, *FROM_PYPI[client])
    return builds.conda_environment(client, *FROM_CONDA_FORGE[client])


class User:
    """Somebody at a cluster's prompt, with a client's environment activated."""

    def __init__(self, cluster, client):
        self.cluster = cluster
        self.work = cluster.work
        ours = cluster.settings("node1").commands
        self.env = {
            "PATH": f"{ours}:{commands_of(client)}:{cluster.env['PATH']}",
            **dict.fromkeys(("USER", "LOGNAME"), getpass.getuser()),
            "DRMAA_LIBRARY_PATH": str(library_in(cluster.env["SGE_ROOT"])),
        }

    def run(self, *words, **variables):
        return self.cluster.run(*words, env=self.env | variables, timeout=TIMEOUT).stdout

    def run_pipeline(self, name, *arguments, **variables):
        """Returns the lines that it printed, by first word."""
        program = "Rscript" if name.endswith(".R") else "python"
        output = self.run(
            program, shutil.copy(PIPELINES / name, self.work), *arguments, **variables
        )
        return dict(line.strip().partition(" ")[::2] for line in output.splitlines())

    def finished_jobs(self):
        """Waits until the queue is empty. Returns the record of each run, none of which may have
        left anything behind."""
        wait_until(lambda: not self.cluster.rows(), "the client's jobs to end", TIMEOUT)
        records = self.cluster.records("")
        for record in records:
            assert self.cluster.leftovers(record.run.job) == []
        return records

    def statuses(self):
        return [record.result.shell_status for record in self.finished_jobs()]
