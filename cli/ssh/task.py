"""Runs the command of an ssh command line as a task of the caller's job."""

import os

from ...common.ids import Name
from ...common.protocol.qrsh import StartTask
from ..gridengine.stream.console import Console
from .arguments import SshArguments

OWNERS_LOGIN_SHELL = [b'exec "${SHELL:-/bin/sh}" -l']


def describe_task(ssh: SshArguments, job: tuple[int, int], name: Name) -> tuple[StartTask, Console]:
    stdin = "n" not in ssh.flags and "f" not in ssh.flags
    # As in ssh, one -t is not enough when the input is no terminal.
    asked = ssh.flags.count("t") + (not ssh.words and "t" not in ssh.flags)
    wants_terminal = asked > 1 or (asked == 1 and stdin and os.isatty(0))
    console = Console(stdin=stdin, pty=wants_terminal and "T" not in ssh.flags)
    terminal = console.window()
    request = StartTask(
        job=job[0],
        array_task=job[1],
        host=ssh.host,
        task=name,
        words=[os.fsencode(word) for word in ssh.words] or OWNERS_LOGIN_SHELL,
        environment={b"TERM": os.environb.get(b"TERM", b"dumb")} if terminal else {},
        stdin=stdin,
        terminal=terminal,
    )
    return request, console
