"""What is not a cluster's neither suffers from it nor stands in its way."""

import signal
import subprocess

import pytest

from tests.escapes import Witness
from tests.support import COMMANDS, require, wait_until

UP = f"{COMMANDS}/nostray up"


def test_up_spares_the_children_that_it_had_before_exec(public_tmp):
    before, own = Witness(public_tmp), Witness(public_tmp)
    escape = " ".join(own.command("setsid", stay=False))
    line = f"{' '.join(before.command('background'))} & exec {UP} -- sh -c '{escape}; exit 4'"
    assert subprocess.run(["bash", "-c", line]).returncode == 4
    before.wait_until_escaped()
    assert (before.has_survivors(), own.has_survivors()) == (True, False)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_to_such_an_up_ends_its_cluster(tmp_path, number, status):
    line = f"sleep 5 & exec {UP} --dir {tmp_path} -- sh -c 'echo; exec cat'"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash", "-c", line], **pipes) as up:
        up.stdout.readline()
        up.send_signal(number)
        assert up.wait(60) == status
        wait_until(lambda: not list(tmp_path.glob("*.pid")), "the daemons to end")


def test_another_user_cannot_take_the_lock_on_a_hosts_cgroup(cluster, two_users):
    folder = cluster.paths_by_host["node1"].container.folder
    require(folder, "needs a cgroup")
    done = cluster.run("flock", "--nonblock", folder, "true", user=two_users[0], check=False)
    assert "Permission denied" in done.stderr
