"""A real Grid Engine or Slurm, in namespaces of its own, and a way to run shell lines there."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import COMMANDS, wait_until

_SCRIPTS = Path(__file__).parents[2] / "scripts"
# Output goes through files, which a process that was left running cannot hold open as a pipe.
_SERVER = """
import json, subprocess, sys, tempfile
print(flush=True)
for request in sys.stdin:
    line, options, variables = json.loads(request)
    with tempfile.TemporaryFile("a+") as out, tempfile.TemporaryFile("a+") as err:
        command = ["env", *variables, "timeout", "100", "bash", "-c", line]
        status = subprocess.call(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, **options
        )
        out.seek(0), err.seek(0)
        print(json.dumps([status, out.read(), err.read()]), flush=True)
"""


class Peer:
    """Lines run in `work`, as `user` unless root is asked for."""

    def __init__(self, script, user, **settings):
        self.user = user
        self.work = Path(tempfile.mkdtemp(prefix="nostray-test-"))
        self.work.chmod(0o1777)
        self._server = subprocess.Popen(
            [_SCRIPTS / script, sys.executable, "-I", "-c", _SERVER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={"PATH": f"/usr/sbin:/usr/bin:/sbin:/bin:{COMMANDS}", **settings},
        )
        assert self._server.stdout.readline(), f"{script} failed"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.communicate(timeout=60)
        shutil.rmtree(self.work)

    def run(self, line, root=False, check=True):
        options = {"cwd": os.fspath(self.work)}
        if not root:
            options |= {"user": self.user.pw_uid, "group": self.user.pw_gid, "extra_groups": []}
        request = [line, options, [f"HOME={self.user.pw_dir}"]]
        print(json.dumps(request), file=self._server.stdin, flush=True)
        done = subprocess.CompletedProcess(line, *json.loads(self._server.stdout.readline()))
        assert "Traceback" not in done.stdout + done.stderr, done
        assert not (check and done.returncode), done
        return done

    def write(self, name, text):
        (self.work / name).write_text(text)
        (self.work / name).chmod(0o755)

    def wait_until_user_has_nothing(self):
        listing = f"pgrep --list-full --uid={self.user.pw_uid}"
        wait_until(lambda: not self.run(listing, root=True, check=False).stdout, "no process")
