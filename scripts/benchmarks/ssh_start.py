"""How long `ssh HOST true` takes inside a job: ours, the real one, and a login into the job."""

import argparse
import json
import pwd
import shlex
import statistics
import sys
from contextlib import redirect_stdout

from tests.cluster import Cluster
from tests.sshd import ROOT, Sshd

TIMER = """
import json, subprocess, sys, time
commands, samples = json.loads(sys.argv[1]), {}
for _ in range(int(sys.argv[2]) + 1):
    for name, words in commands.items():
        began = time.perf_counter()
        subprocess.run([*words, "true"], check=True, stdin=subprocess.DEVNULL)
        samples.setdefault(name, []).append(time.perf_counter() - began)
print(json.dumps(samples))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30, help="of each, interleaved")
    parser.add_argument("--user", help="the job's owner, who is not root; adds the login's row")
    options = parser.parse_args()
    user = pwd.getpwnam(options.user) if options.user else ROOT
    with (
        redirect_stdout(None),  # the cluster prints its logs
        Cluster(hosts=2, slots=1) as cluster,
        Sshd(cluster, "node1", {ROOT, user}, "off") as plain,
        Sshd(cluster, "node2", {ROOT, user}) as adopting,
    ):
        commands = {
            "the job's ssh": ["ssh", "node2"],
            "the real ssh": plain.client(user, "-q", runs_as=user.pw_uid),
        }
        if options.user:
            commands["the real ssh, with --pam"] = adopting.client(user, "-q", runs_as=user.pw_uid)
        timer = [sys.executable, "-c", TIMER, json.dumps(commands), str(options.samples)]
        job = cluster.submit(shlex.join(timer), "-pe", "mpi", "2", user=user)
        cluster.result(job, 600)
        samples = json.loads(cluster.output(job))
    for name, seconds in samples.items():
        print(f"{name:28}{statistics.median(seconds[1:]) * 1000:5.0f} ms")


if __name__ == "__main__":
    main()
