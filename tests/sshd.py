"""A real sshd on loopback, with our PAM steps, in a mount namespace of its own."""

import os
import pwd
import shutil
import socket
import subprocess
from contextlib import closing
from pathlib import Path

from nostray.cli.setup.changes import Machine
from nostray.cli.setup.pam import plan_pam, write_pam
from tests.support import IS_ROOT, require, wait_until

SSH, SSHD = "/usr/bin/ssh", "/usr/sbin/sshd"
ROOT = pwd.getpwuid(0)
_STACK = """\
auth required pam_permit.so
account required pam_permit.so
session required pam_permit.so
session required pam_env.so user_readenv=1
"""
_START = """
mount --bind "$1/etc/pam.d" /etc/pam.d
mount --bind "$1/etc/profile.d" /etc/profile.d
[ ! -d /etc/csh/cshrc.d ] || mount --bind "$1/etc/csh/cshrc.d" /etc/csh/cshrc.d
mount -t tmpfs none /run && mkdir -m 755 /run/sshd
mount -t tmpfs none /var/log
exec timeout 900 "$2" -D -e -f "$1/config"
"""


class Sshd:
    """For one host of a cluster. Only `users` may log in, each with the same key."""

    def __init__(self, cluster, host, users, policy="allow"):
        require(IS_ROOT and os.access(SSHD, os.X_OK), "needs root and openssh-server")
        self._cluster, self._host = cluster, host
        self.folder = cluster.root / f"sshd-{host}"
        for name in ("pam.d", "profile.d", "csh/cshrc.d"):
            (self.folder / "etc" / name).mkdir(parents=True)
        (self.folder / "etc" / "pam.d" / "sshd").write_text(_STACK)
        self.set_policy(policy)
        key = self.folder / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        for user in users:
            shutil.chown(shutil.copy(key, f"{key}-{user.pw_uid}"), user.pw_uid)
        with closing(socket.create_server(("127.0.0.1", 0))) as free:
            self.port = free.getsockname()[1]
        (self.folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\n"
            f"AllowUsers {' '.join(user.pw_name for user in users)}\n"
            "AuthenticationMethods publickey\n"
            "UsePAM yes\nStrictModes no\nPidFile none\nMaxStartups 100\nPrintLastLog no\n"
        )
        log = cluster.dir / f"sshd-{host}.log"
        with log.open("w") as file:
            command = ("unshare", "--mount", "sh", "-ec", _START, "sh", self.folder, SSHD)
            self._process = cluster.start(*command, stderr=file)
        wait_until(lambda: "listening" in log.read_text(), "sshd to start")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def set_policy(self, policy):
        machine = Machine(self.folder, False, Path("/nowhere"), lambda _: None)
        write_pam(machine, plan_pam(machine, self._cluster.settings(self._host), policy))

    def client(self, user, *options, runs_as=0):
        """The real ssh's command line, up to the command."""
        return [
            *(SSH, "-F", "/dev/null", "-p", str(self.port), "-i", f"{self.folder}/key-{runs_as}"),
            *("-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"),
            *("-o", "BatchMode=yes", "-o", "KexAlgorithms=curve25519-sha256"),
            *options,
            f"{user.pw_name}@127.0.0.1",
        ]

    def run(self, user, command, *options, **how):
        return self._cluster.run(*self.client(user, *options), command, **how)
