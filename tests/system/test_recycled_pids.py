"""While execd is down, the pids that it knew go to other processes."""

import ctypes
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager

from nostray.common.linux.procfs import stat_of
from nostray.common.linux.syscalls import CloneArguments
from tests.cluster import Cluster
from tests.support import IS_ROOT, require, wait_until
from tests.system.jobs import kill_by_pidfd, parent_of

CLONE3 = 435


@contextmanager
def stranger_at(pid):
    """A stopped `sleep`, so that SIGCONT would show as well as SIGKILL."""
    wanted = ctypes.c_int(pid)
    arguments = CloneArguments(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(wanted), 1)

    def clone():
        size = ctypes.c_long(ctypes.sizeof(arguments))
        if (child := ctypes.PyDLL(None).syscall(ctypes.c_long(CLONE3), arguments, size)) == 0:
            os.execv("/bin/sleep", ["sleep", "100"])
        return child == pid

    wait_until(clone, f"the pid {pid} to be free")
    try:
        os.kill(pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def test_a_restarted_execd_takes_no_stranger_for_a_job_a_shepherd_or_a_client(backend):
    require(IS_ROOT, "needs root, to choose a pid")
    with Cluster(hosts=1, backend=backend) as cluster, ExitStack() as strangers:
        job = cluster.submit("echo $$; exec sleep 100")
        cluster.wait_for_output(job, "\n")
        task = int(cluster.output(job))
        shepherd = parent_of(task)
        client = cluster.start("qrsh", "echo $JOB_ID; sleep 100", stdout=subprocess.PIPE)
        with client.stdout:
            clients_job = int(client.stdout.readline())
        pids = [cluster.pid("node1"), task, shepherd, client.pid]

        cluster.kill("node1")
        client.kill()
        client.wait()
        kill_by_pidfd(shepherd, signal.SIGSTOP)  # so that it leaves no result
        kill_by_pidfd(task)
        kill_by_pidfd(shepherd)
        for pid in pids:
            strangers.enter_context(stranger_at(pid))
        cluster.revive("node1")

        assert cluster.result(job).reason == "shepherd-lost"
        assert cluster.result(clients_job).reason == "deleted"
        assert [stat_of(pid).state for pid in pids] == ["T"] * len(pids)
