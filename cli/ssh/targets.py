"""Decides whether an ssh command line only asks to run a command on one of the job's hosts.

In any doubt it does not: a command must never run on another host than the one that was meant.
"""

import _socket
import os

from ...common.linux.files import read_file
from ...common.protocol.qrsh import THIS_HOST
from .arguments import SshArguments

_LOOPBACK = (THIS_HOST, "127.0.0.1", "::1")
# These may lead to another machine of that name.
_ELSEWHERE = ("F", "J", "hostname", "proxyjump", "proxycommand")


def job_host(ssh: SshArguments) -> str | None:
    """The target's name in the job, or None if this is for the real ssh."""
    values = ssh.values
    if ssh.given() or ssh.given(_ELSEWHERE):
        return None
    if values.get("p", values.get("port", "22")) != "22" or not is_caller(ssh.user):
        return None
    # Not $PE_HOSTFILE, which a slave task lacks, and which scripts point at files of their own.
    hostfile = read_file(os.environ.get("SGE_JOB_SPOOL_DIR", os.devnull) + "/pe_hostfile")
    hosts = [line.partition(" ")[0] for line in os.fsdecode(hostfile).splitlines()]
    here = (*_LOOPBACK, os.environ.get("HOSTNAME", THIS_HOST), os.uname().nodename)
    known = {name.lower(): THIS_HOST for name in here} | {host.lower(): host for host in hosts}
    target = ssh.host.lower()
    return known.get(target) or known.get(_other_name(target, list(known)))


def is_caller(user: str) -> bool:
    if not user:
        return True
    import pwd

    try:
        return pwd.getpwnam(user).pw_uid == os.getuid()
    except (KeyError, ValueError):
        return False


def _other_name(target: str, names: list[str]) -> str:
    """The one of `names` that `target` is the address of, or a longer or shorter form of."""
    spelled = target
    if ":" in target or target.replace(".", "").isdigit():
        try:
            spelled = _socket.gethostbyaddr(target)[0].lower()
        except (OSError, ValueError):
            return ""
    short = spelled.partition(".")[0]
    similar = [name for name in names if name.partition(".")[0] == short]
    if "." not in target and len(similar) == 1 and spelled == target:
        return similar[0]
    # login.example.org need not be our host "login".
    return next((name for name in similar if _addresses(name) & _addresses(target)), "")


def _addresses(name: str) -> set[object]:
    try:
        return {entry[4][0] for entry in _socket.getaddrinfo(os.fsencode(name), None)}
    except OSError:
        return set()
