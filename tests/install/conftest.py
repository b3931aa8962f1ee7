import os
import shutil
import subprocess

import pytest

from tests.install import builds
from tests.support import require

DEBIAN_PYTHON = "/usr/bin/python3"


class Account:
    """An ordinary user with an empty home, who reaches no package index."""

    def __init__(self, user, home):
        self.user, self.home = user, home
        home.mkdir()
        os.chown(home, user.pw_uid, user.pw_gid)
        self.env = {"HOME": str(home), "PATH": f"{home}/.local/bin:/usr/bin:/bin"}

    def run(self, *words, env=None, status=0, **options):
        done = subprocess.run(
            list(map(str, words)),
            user=self.user.pw_uid,
            group=self.user.pw_gid,
            extra_groups=[],
            cwd=self.home,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **options,
        )
        said = f"{done.args}:\n{done.stdout}{done.stderr}"
        assert done.returncode == status, said
        assert "Traceback" not in said
        return done

    def copy_of(self, file):
        """The checkout may be closed to other users."""
        return shutil.copy(file, self.home)


@pytest.fixture
def account(two_users, public_tmp):
    return Account(two_users[0], public_tmp / "home")


@pytest.fixture(params=["debian", "conda"])
def python(request):
    if request.param == "conda":
        return builds.conda_python("3.14")
    require(os.path.exists(DEBIAN_PYTHON), f"needs {DEBIAN_PYTHON}")
    return DEBIAN_PYTHON
