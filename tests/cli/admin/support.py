"""Jobs for the admin commands to look at."""

import json
import shlex

from tests.escapes import Witness
from tests.support import wait_until


def ask(cluster, *words, status=0, **how):
    """Runs `nostray WORDS --json`, checks its exit status, and returns what it printed."""
    answer = cluster.run("nostray", *words, "--json", check=False, **how)
    assert answer.returncode == status, answer
    return json.loads(answer.stdout)


def refusal(cluster, *words, status=1, **how):
    answer = cluster.run("nostray", *words, check=False, **how)
    assert answer.returncode == status, answer
    return answer.stderr


def start_escaper(cluster, escape="setsid", *options, host="node1", **how):
    """A job on one host, with a process that has left its session. Returns its id and witness."""
    witness = Witness(cluster.work)
    job = cluster.submit(shlex.join(witness.command(escape)), "-l", f"h={host}", *options, **how)
    witness.wait_until_escaped()
    return job, witness


def start_parallel(cluster, **how):
    """A job with one slave task on each host."""
    witness = Witness(cluster.work)
    command = shlex.join(witness.command("setsid"))
    tasks = "".join(f"qrsh -inherit {host} {command} &\n" for host in cluster.hosts)
    job = cluster.submit(f"{tasks}wait\n", "-pe", "mpi", len(cluster.hosts), **how)
    witness.wait_until_escaped(len(cluster.hosts))
    return job, witness


def processes(views):
    return [
        process
        for view in views
        for run in view["runs"]
        for task in run["tasks"]
        for process in task["processes"]
    ]


def wait_for_host(cluster, host, state):
    wait_until(lambda: cluster.host_state(host).state == state, f"{host} to be {state}")
