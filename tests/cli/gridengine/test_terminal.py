"""qrsh as a person uses it: typed into an interactive shell on a terminal."""

import os
import select
import signal
import termios

import pytest

from tests.support import wait_until


class Terminal:
    def __init__(self, grid):
        self.keyboard, self.inner = os.openpty()
        self.resize(30, 100)
        self.screen = ""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.inner)
        self.shell = grid.start(
            *("setsid", "--ctty", "env", "--default-signal", "bash", "--norc", "--noediting", "-i"),
            env={"TERM": "vt220", "PS1": "local> "},
            **streams,
        )
        self.expect("local> ")

    def close(self):
        os.close(self.keyboard)
        os.close(self.inner)
        self.shell.wait(30)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.keyboard, (rows, columns))

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def expect(self, text):
        while text not in self.screen:
            assert select.select([self.keyboard], [], [], 30)[0], f"no {text!r} in {self.screen!r}"
            self.screen += os.read(self.keyboard, 4096).decode(errors="replace")
        self.screen = self.screen.partition(text)[2]

    @property
    def is_raw(self):
        return not termios.tcgetattr(self.inner)[3] & termios.ICANON


@pytest.fixture
def terminal(grid):
    opened = Terminal(grid)
    yield opened
    opened.close()


def test_a_login_shell_with_window_size_and_ctrl_c(terminal):
    terminal.type("qrsh -l h=node2\n")
    wait_until(lambda: terminal.is_raw, "qrsh to take the keyboard")
    terminal.type("echo $HOSTNAME $TERM $(stty size)\n")
    terminal.expect("node2 vt220 30 100")
    terminal.resize(40, 120)
    terminal.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.05; done; echo $((6 * 7))x\n")
    terminal.expect("42x")
    terminal.type("sh -c 'echo $((7 * 7))x; exec sleep 60'\n")
    terminal.expect("49x")
    terminal.type("\x03")
    terminal.expect("^C")
    terminal.type("exit $(($? - 100))\n")
    terminal.expect("local> ")
    assert not terminal.is_raw
    terminal.type("echo status $?\n")
    terminal.expect("status 30")


def test_ctrl_c_without_a_remote_terminal_ends_the_job(grid, terminal):
    terminal.type("qrsh 'echo $((6 * 7))x; sleep 60'\n")
    terminal.expect("42x")
    assert not terminal.is_raw
    terminal.type("\x03")
    terminal.expect("local> ")
    wait_until(lambda: not grid.rows(), "the job to end")


def test_a_terminated_qrsh_restores_the_terminal(terminal):
    # Under a script, since an interactive shell would itself repair the terminal.
    terminal.type(
        "sh -c 'qrsh -pty y sleep 60 </dev/tty & echo $! >pid; wait; echo $((6*7))x; read x'\n"
    )
    wait_until(lambda: terminal.is_raw, "qrsh to take the keyboard")
    with open(f"/proc/{terminal.shell.pid}/cwd/pid") as file:
        os.kill(int(file.read()), signal.SIGTERM)
    terminal.expect("42x")
    assert not terminal.is_raw


def test_in_the_background_qrsh_leaves_the_keyboard_alone(terminal):
    terminal.type("qrsh 'echo $((6 * 7))x; read word; echo got $word' &\n")
    terminal.expect("42x")
    # The second line waits in the terminal, where a reader in the background would be stopped.
    terminal.type("sleep 0.5\njobs\n")
    terminal.expect("Running")
    terminal.type("fg\nhello\n")
    terminal.expect("got hello")
