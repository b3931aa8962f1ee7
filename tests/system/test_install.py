"""A wheel and a git URL both install, and run outside the checkout under any PYTHONPATH."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import COMMANDS, require

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGES = ("common", "shepherd", "execd", "master", "cli")


def pip(python, *words):
    subprocess.run([sys.executable, "-m", "pip", "-q", "--python", python, *words], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, which shows that it holds all that a build needs."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(["git", "clone", "-q", git_checkout(), folder / "clone"], check=True)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder / "clone"]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL, cwd=folder)
    return next(folder.glob("*.whl"))


def git_checkout():
    require((CHECKOUT / ".git").exists(), "needs a git checkout")
    return CHECKOUT


@pytest.fixture
def poisoned(tmp_path):
    """Variables under which a plain interpreter cannot even start."""
    folder = tmp_path / "poison"
    folder.mkdir()
    for module in ("encodings", "sitecustomize", "msgpack", "nostray", "zmq", "common"):
        (folder / f"{module}.py").write_text("raise SystemExit('poisoned')")
    return {"PATH": "/usr/bin:/bin", "PYTHONPATH": str(folder), "PYTHONHOME": str(folder)}


def test_the_wheel_holds_every_module_under_one_name(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"nostray"}
    patterns = [f"{package}/*.py" for package in PACKAGES]
    tracked = subprocess.check_output(["git", "ls-files", *patterns], cwd=CHECKOUT, text=True)
    assert {f"nostray/{name}" for name in tracked.split()} <= set(names)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_cluster_runs_a_parallel_job(request, public_tmp, poisoned, source):
    environment = public_tmp / "an environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    target = (
        request.getfixturevalue("wheel") if source == "wheel" else f"git+file://{git_checkout()}"
    )
    pip(environment / "bin/python", "install", "--no-compile", target)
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
