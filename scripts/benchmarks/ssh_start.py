"""Inside a job, beside the real ssh: how long `ssh HOST true` takes, and a stream's rate."""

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
import json, os, subprocess, sys, time
commands, samples = json.loads(sys.argv[1]), {}
for _ in range(int(sys.argv[2]) + 1):
    for name, words in commands.items():
        words = [os.environ["OTHER"] if word == "OTHER" else word for word in words]
        began = time.perf_counter()
        subprocess.run(words, check=True, stdin=subprocess.DEVNULL)
        samples.setdefault(name, []).append(time.perf_counter() - began)
print(json.dumps(samples))
"""
# Pipes the output of the words after it into a reader, which checks that all of it came.
THROUGH_A_PIPE = '[ "$("$@" | wc -c)" = "$0" ]'
OTHER_HOST = "$(awk -v here=$HOSTNAME '$1 != here {print $1}' $PE_HOSTFILE)"
STREAMS = 3
MEGABYTE = 1_000_000


def median_seconds(cluster, user, commands, samples):
    timer = [sys.executable, "-c", TIMER, json.dumps(commands), str(samples)]
    script = f"export OTHER={OTHER_HOST}; {shlex.join(timer)}"
    job = cluster.submit(script, "-pe", "mpi", "2", user=user)
    cluster.result(job, 600)
    timed = json.loads(cluster.output(job))
    return {name: statistics.median(seconds[1:]) for name, seconds in timed.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30, help="of each, interleaved")
    parser.add_argument("--user", help="the job's owner, who is not root; adds the login's row")
    parser.add_argument("--megabytes", type=int, default=500, help="for each stream")
    options = parser.parse_args()
    user = pwd.getpwnam(options.user) if options.user else ROOT
    with (
        redirect_stdout(None),  # the cluster prints its logs
        Cluster(hosts=2, slots=1) as cluster,
        Sshd(cluster, "node1", {ROOT, user}, "off") as plain,
        Sshd(cluster, "node2", {ROOT, user}) as adopting,
    ):
        commands = {
            "the job's ssh": ["ssh", "OTHER"],
            "the real ssh": plain.client(user, "-q", runs_as=user.pw_uid),
        }
        if options.user:
            commands["the real ssh, with --pam"] = adopting.client(user, "-q", runs_as=user.pw_uid)
        starts = {name: [*words, "true"] for name, words in commands.items()}
        starts = median_seconds(cluster, user, starts, options.samples)
        size = str(options.megabytes * MEGABYTE)
        streams = {
            name: ["sh", "-c", THROUGH_A_PIPE, size, *words, "head", "-c", size, "/dev/zero"]
            for name, words in (
                ("qrsh from another host", ["qrsh", "-inherit", "OTHER"]),
                ("the real ssh", commands["the real ssh"]),
            )
        }
        streams = median_seconds(cluster, user, streams, STREAMS)
    print(f"`ssh HOST true` (median of {options.samples}; target: faster than the real ssh)")
    for name, seconds in starts.items():
        print(f"  {name:28}{seconds * 1000:5.0f} ms")
    print(
        f"{options.megabytes} MB into a pipe, start included (median of {STREAMS}; "
        "target: 300 MB/s, or 0.8 of the real ssh if that is less)"
    )
    for name, seconds in streams.items():
        print(f"  {name:28}{options.megabytes / seconds:5.0f} MB/s")


if __name__ == "__main__":
    main()
