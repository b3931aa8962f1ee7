import os
import pwd
import re
import socket
import subprocess

import pytest

from nostray.cli.gridengine.shared.command import UsageError
from nostray.cli.ssh import targets
from nostray.cli.ssh.arguments import SshArguments
from tests.support import COMMANDS

ME = pwd.getpwuid(os.getuid()).pw_name
ADDRESSES = {
    "node2": "10.0.0.2",
    "node2.lab.example": "10.0.0.2",
    "node2.other.example": "10.9.9.9",
    "node3.lab.example": "10.0.0.3",
}


@pytest.mark.parametrize(
    ("line", "user", "flags", "words"),
    [
        ("-x node2 orted -mca a b", "", "x", ["orted", "-mca", "a", "b"]),
        ("-o BatchMode=yes -p22 me@node2 -n ls -l", "me", "n", ["ls", "-l"]),
        ("node2 -nql me -- -odd", "me", "nq", ["-odd"]),
        ("-oUser=me node2", "me", "", []),
        ("-o StdinNull=yes -o RequestTTY=force node2 cat", "", "ntt", ["cat"]),
    ],
)
def test_ssh_arguments(line, user, flags, words):
    ssh = SshArguments(line.split())
    assert (ssh.host, ssh.user, ssh.flags, ssh.words) == ("node2", user, flags, words)


@pytest.mark.parametrize("line", ["", "-o", "-L 80:a:80 node2 true", "-N node2", "-V"])
def test_ssh_arguments_that_cannot_be_honoured(line):
    with pytest.raises(UsageError) as raised:
        SshArguments(line.split())
    assert raised.value.status == 255


@pytest.mark.parametrize(
    ("options", "warned"),
    [
        ("-x -i key -o BatchMode=yes -o ForwardX11=no -o Tunnel=no", []),
        ("-X -o SetEnv=A=1 -o LocalForward=80", ["-o localforward", "-o setenv", "-X"]),
    ],
)
def test_rsh_warns_of_what_it_cannot_give(options, warned):
    words = [COMMANDS / "nostray-rsh", *options.split(), "node2", "true"]
    said = subprocess.run(words, env={}, capture_output=True, text=True).stderr
    assert re.findall("warning: (.*) has no effect", said) == warned


@pytest.fixture
def job_host(tmp_path, monkeypatch):
    """In a job on three hosts, with a name service that knows ADDRESSES."""

    def forward(name, _port):
        if (name := name.decode()) not in {*ADDRESSES, *ADDRESSES.values()}:
            raise socket.gaierror
        return [(0, 0, 0, "", (ADDRESSES.get(name, name), 0))]

    def backward(address):
        if not (names := [name for name in ADDRESSES if ADDRESSES[name] == address]):
            raise socket.herror
        return names[-1], [], [address]

    monkeypatch.setattr(targets._socket, "getaddrinfo", forward)
    monkeypatch.setattr(targets._socket, "gethostbyaddr", backward)
    hosts = ("node1", "node2", "node3.lab.example")
    (tmp_path / "pe_hostfile").write_text("".join(f"{host} 1 q UNDEFINED\n" for host in hosts))
    monkeypatch.setenv("SGE_JOB_SPOOL_DIR", str(tmp_path))
    monkeypatch.setenv("HOSTNAME", "node1")
    return lambda line: targets.job_host(SshArguments([*line.split(), "true"]))


@pytest.mark.parametrize(
    ("line", "host"),
    [
        ("node1", "node1"),
        ("NODE2", "node2"),
        ("node2.lab.example", "node2"),
        ("10.0.0.2", "node2"),
        ("node3", "node3.lab.example"),
        ("localhost", "localhost"),
        (f"-p 22 -F /dev/null -o StrictHostKeyChecking=no {ME}@node2", "node2"),
    ],
)
def test_these_name_a_host_of_the_job(job_host, line, host):
    assert job_host(line) == host


@pytest.mark.parametrize(
    "line",
    [
        *("node4", "node2.other.example", "node2.unknown.example", "10.9.9.9", "10.1.1.1"),
        *("git@node2", "-p 2222 node2", "-o Port=2222 localhost", "-J gate node2"),
        *("-F my.conf node2", "-o HostName=far node2", "-o LocalForward=80 node2"),
    ],
)
def test_these_are_for_the_real_ssh(job_host, line):
    assert job_host(line) is None
