"""Completion, as bash and zsh call it."""

import shlex
import shutil

import pytest

from tests.support import require

IN_BASH = """
source <(nostray completion bash)
COMP_WORDS=(nostray {words}) && COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
_nostray nostray && echo "${{COMPREPLY[@]}}"
"""
# compadd works only at a prompt.
IN_ZSH = """
source <(nostray completion zsh) && [[ $_comps[nostray] == _nostray ]] || exit
compadd() {{ echo ${{(P)2}} }}
words=(nostray {words}) && CURRENT=$#words && _nostray
"""


def offered(cluster, line, shell="bash"):
    words = " ".join(map(shlex.quote, line.split(" ")))
    script = {"bash": IN_BASH, "zsh": IN_ZSH}[shell].format(words=words)
    return cluster.run(shell, "-c", script).stdout.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("re", ["replay", "restore", "resume"]),
        ("run --id", ["--idle"]),
        ("kill --dr", ["--dry-run"]),
        ("setup ", ["master", "node"]),
        ("setup node --sl", ["--slots"]),
        ("hosts adm", ["admit"]),
        ("hosts lost --f", ["--force"]),
        ("drain ", ["node1", "node2", "node3"]),
        ("ps --host node2", ["node2"]),
        ("ps --config ", []),
        ("run -- make --id", []),
        ("run --idle 5m make --id", []),
        ("run --on-hang warn --verbose --id", ["--idle"]),
        ("run --he", ["--help"]),
        ("drain --reason disk node1 node2", ["node2"]),
        ("completion ", ["bash", "zsh"]),
        ("nonsense --", []),
    ],
)
def test_commands_options_and_hosts_are_offered(cluster, line, expected):
    assert offered(cluster, line) == expected


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_the_callers_jobs_are_offered(cluster, shell):
    require(shutil.which(shell), f"needs {shell}")
    job = cluster.submit("true", "-h")
    try:
        assert offered(cluster, "logs ", shell) == [str(job)]
        assert offered(cluster, "kill 99 ", shell) == [str(job)]
        assert offered(cluster, f"exec {job} ", shell) == []
    finally:
        cluster.run("qdel", job)
