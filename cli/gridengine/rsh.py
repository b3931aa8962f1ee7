"""nostray-rsh: takes the arguments of ssh, and starts a slave task of the caller's job."""

import os
import pwd

from ...common.ids import random_name
from ...common.protocol.qrsh import StartTask
from .shared.command import HelpRequestedError, UsageError, command
from .stream.console import Console
from .stream.slave_task import own_job, run_slave_task

_USAGE = """[ssh options] [USER@]HOST [COMMAND...]
Stands in for ssh inside a parallel job, so that the command belongs to the job and ends with it.
Example: mpirun --mca plm_rsh_agent nostray-rsh ./program

  -n        give the command no input
  -t, -T    give it a terminal, or none
  -l USER   must be the job's owner
Options about connections and keys are accepted, and have no effect. Forwarding is refused."""
_FLAGS = frozenset("1246AaCgKknqTtvXxYy")
_WITH_VALUE = frozenset("BbcEeFIiJlmopS")
_SSH_FAILURE = 255


class SshArguments:
    """As with ssh, options may come before the host and after it."""

    def __init__(self, arguments: list[str]) -> None:
        self.flags = ""
        self.user = ""
        words = self._take_options(list(arguments))
        if not words:
            raise UsageError("name a host of the job; --help shows how", _SSH_FAILURE)
        user, _, self.host = words[0].rpartition("@")
        self.words = self._take_options(words[1:])
        self.user = user or self.user

    def _take_options(self, words: list[str]) -> list[str]:
        while words and words[0].startswith("-"):
            word = words.pop(0)
            if word == "--":
                break
            if word in ("-help", "--help"):
                raise HelpRequestedError
            self._take_letters(word[1:], words)
        return words

    def _take_letters(self, letters: str, following: list[str]) -> None:
        for at, letter in enumerate(letters):
            if letter in _FLAGS:
                self.flags += letter
                continue
            if letter not in _WITH_VALUE:
                raise UsageError(
                    f"-{letter} is not supported, since this only runs a command; leave it out",
                    _SSH_FAILURE,
                )
            if not letters[at + 1 :] and not following:
                raise UsageError(f"-{letter} needs a value", _SSH_FAILURE)
            value = letters[at + 1 :] or following.pop(0)
            if letter == "l":
                self.user = value
            return


@command("nostray-rsh", _USAGE)
def main(arguments: list[str]) -> int:
    ssh = SshArguments(arguments)
    job, array_task = own_job("nostray-rsh")
    if ssh.user and not _is_caller(ssh.user):
        raise UsageError(
            f"a task runs as the job's owner, not as {ssh.user}; leave the user out", _SSH_FAILURE
        )
    wants_terminal = "t" in ssh.flags or (not ssh.words and os.isatty(0))
    console = Console(stdin="n" not in ssh.flags, pty=wants_terminal and "T" not in ssh.flags)
    terminal = console.window()
    request = StartTask(
        job=job,
        array_task=array_task,
        host=ssh.host,
        task=random_name(),
        words=[os.fsencode(word) for word in ssh.words] or [b'exec "${SHELL:-/bin/sh}" -l'],
        environment={b"TERM": os.environb.get(b"TERM", b"dumb")} if terminal else {},
        stdin="n" not in ssh.flags,
        terminal=terminal,
    )
    return run_slave_task(request, console)


def _is_caller(user: str) -> bool:
    try:
        return pwd.getpwnam(user).pw_uid == os.getuid()
    except (KeyError, ValueError):
        return False
