"""A wheel and a git URL both install, and run outside the checkout under any PYTHONPATH."""

import subprocess
import sys
import zipfile

import pytest

from tests.install import builds
from tests.install.builds import CHECKOUT
from tests.support import COMMANDS

PACKAGES = ("common", "shepherd", "execd", "master", "cli")


@pytest.fixture
def poisoned(tmp_path):
    """Variables under which a plain interpreter cannot even start."""
    folder = tmp_path / "poison"
    folder.mkdir()
    for module in ("encodings", "sitecustomize", "msgpack", "nostray", "zmq", "common"):
        (folder / f"{module}.py").write_text("raise SystemExit('poisoned')")
    return {"PATH": "/usr/bin:/bin", "PYTHONPATH": str(folder), "PYTHONHOME": str(folder)}


def test_the_wheel_holds_every_module_under_one_name():
    names = zipfile.ZipFile(builds.checkout_wheel()).namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"nostray"}
    patterns = [f"{package}/*.py" for package in PACKAGES]
    tracked = builds.git("ls-files", *patterns)
    assert {f"nostray/{name}" for name in tracked.split()} <= set(names)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_cluster_runs_a_parallel_job(public_tmp, poisoned, source):
    environment = public_tmp / "an environment"
    wheel, python = builds.checkout_wheel(), builds.make_venv(environment)
    if source == "wheel":
        builds.uv_pip(python, "install", wheel)  # for this path, uv writes a shell trampoline
    else:
        builds.pip(python, "install", "--no-compile", f"git+file://{CHECKOUT}")
    link = public_tmp / "nostray"
    link.symlink_to(environment / "bin/nostray")

    script = "qrsh -inherit -V node2 'echo $PYTHONHOME'; qstat | wc -l"
    command = [link, "up", "--hosts", "2", "--", "qrsh", "-V", "-pe", "mpi", "2", script]
    done = subprocess.run(command, env=poisoned, cwd="/", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{poisoned['PYTHONHOME']}\n3\n"), done.stderr


def test_the_quickstart_example_finds_nothing_left(tmp_path):
    command = [
        COMMANDS / "nostray",
        "up",
        "--hosts=3",
        "--",
        sys.executable,
        CHECKOUT / "scripts/example.py",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("sleep 300") >= 6
    assert "Nothing is left" in done.stdout
