"""Job scripts that several modules use."""

import os
import shlex
import signal
from pathlib import Path

HOSTS = "$(cut -d' ' -f1 \"$PE_HOSTFILE\")"


def line(argv):
    return shlex.join(map(str, argv))


def on_every_host(command):
    return f"for host in {HOSTS}; do qrsh -inherit -nostdin $host {shlex.quote(command)} & done\n"


def until_exists(path):
    """A shell line that waits for a file, and gives up by itself."""
    return f"for _ in $(seq 2400); do [ -e {path} ] && break; sleep 0.05; done\n"


def kill_by_pidfd(pid, number=signal.SIGKILL):
    pidfd = os.pidfd_open(pid)
    signal.pidfd_send_signal(pidfd, number)
    os.close(pidfd)


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


def title_of(pid):
    return Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode().strip()
