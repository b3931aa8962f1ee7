"""The library is built where there is a compiler, and left out where there is none."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.libdrmaa.support import CHECKOUT
from tests.support import require


@pytest.mark.parametrize("compiler", ["cc", "no-such-compiler"])
def test_the_package_builds(tmp_path, compiler):
    require(shutil.which("cc"), "needs a C compiler")
    command = [sys.executable, "setup.py", "--quiet", "egg_info", f"--egg-base={tmp_path}"]
    command += ["build", f"--build-base={tmp_path}", f"--build-lib={tmp_path}/lib"]
    subprocess.run(command, cwd=CHECKOUT, env={**os.environ, "CC": compiler}, check=True)
    package = tmp_path / "lib" / "nostray"
    assert (package / "libdrmaa" / "libdrmaa.so").exists() == (compiler == "cc")
    assert (package / "libdrmaa" / "drmaa.h").exists()
    assert (package / "cli" / "drmaa" / "helper.py").exists()
