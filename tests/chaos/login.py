"""login.py SOCKET SPOOL COMMAND...   Does what sshd and PAM do for a login, but for root.

The chaos run's jobs are root's, whose real logins are left alone.
"""

import os
import pwd
import sys
from pathlib import Path

from nostray.cli.ssh.login_variables import path_beside
from nostray.cli.ssh.pam import REFUSE, Login
from nostray.common.errors import UserError


def passes(step, socket, spool):
    if (helper := os.fork()) == 0:
        login = Login(pwd.getpwuid(0), REFUSE, socket, spool)
        login.is_manager = False
        try:
            sys.exit(step(login))
        except (UserError, OSError, IndexError, ValueError):
            sys.exit(1)
    return os.waitpid(helper, 0)[1] == 0


def main(socket, spool, *command):
    if passes(Login.choose, socket, spool):
        lines = Path(path_beside(socket)).read_text().splitlines()
        os.environ.update(line.split("=", 1) for line in lines)
    if not passes(Login.adopt, socket, spool):
        sys.exit(1)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
