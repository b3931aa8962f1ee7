"""Wheels and interpreters that are slow to make, so that each is made once and kept."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import COMMANDS, require

CHECKOUT = Path(__file__).resolve().parents[2]
RELEASE = "fbb8deb"  # 0.1.0

_SOURCES = (
    *("LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.cfg", "setup.py"),
    *("bin", "cli", "common", "execd", "libdrmaa", "master", "shepherd", "systemd"),
)
# As for scripts/environment: outside any home folder, since other users run what is here.
_CACHE = Path(
    os.environ.get("NOSTRAY_ENVIRONMENTS", f"/var/tmp/nostray-environments-{os.geteuid()}"), "cache"
)


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{done.args}:\n{done.stdout}{done.stderr}"
    return done.stdout


def git(*words):
    require((CHECKOUT / ".git").exists(), "needs a git checkout")
    return run("git", *words, cwd=CHECKOUT)


def pip_of(python):
    """Ours, for an interpreter that has none. It may be too old to run under a newer one."""
    return python if Path(python).with_name("pip").exists() else sys.executable, "-m", "pip"


def pip(python, *words):
    run(*pip_of(python), "-q", "--python", python, *words, umask=0o022)


def uv_pip(python, command, *words):
    """For what is not about pip itself, since this is many times quicker."""
    run(COMMANDS / "uv", "pip", command, "--python", python, *words, umask=0o022)


def make_venv(folder, python=sys.executable):
    """Returns its interpreter."""
    run(python, "-m", "venv", "--without-pip", folder, umask=0o022)
    return folder / "bin/python"


def checkout_wheel():
    """Of the files as they are now. Through the sdist, which shows that it holds all that a
    build needs."""
    listed = git("ls-files", "--cached", "--others", "--exclude-standard", *_SOURCES).splitlines()
    names = sorted(name for name in listed if (CHECKOUT / name).exists())
    stamp = _digest(*(name.encode() + (CHECKOUT / name).read_bytes() for name in names))

    def copy_to(source):
        for name in names:
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, source / name)

    return _wheel(f"wheel-{_digest(bytes(CHECKOUT))}", stamp, copy_to)


def released_wheel():
    found = subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=CHECKOUT, capture_output=True)
    require(found.returncode == 0, f"needs a clone with the commit {RELEASE}")

    def copy_to(source):
        git("archive", f"--output={source}/release.tar", RELEASE, *_SOURCES)
        run("tar", "-xf", "release.tar", cwd=source)

    return _wheel(f"wheel-{RELEASE}", RELEASE, copy_to)


def conda_environment(name, *packages):
    """Returns the folder of its commands."""
    require(shutil.which("micromamba"), f"needs micromamba, for conda-forge's {packages[0]}")

    def create(folder):
        channel = ("--override-channels", "--channel=conda-forge")
        run("micromamba", "create", "-qy", "-p", folder / "env", *channel, *packages, umask=0o022)

    return _cached(f"conda-{name}", " ".join(packages), create) / "env/bin"


def conda_python(version):
    return conda_environment(f"python-{version}", f"python={version}", "pip") / "python"


def pypi_environment(name, *requirements):
    """Returns the folder of its commands."""

    def create(folder):
        uv_pip(make_venv(folder), "install", *requirements)

    return _cached(f"pypi-{name}", " ".join([sys.version, *requirements]), create) / "bin"


def wheelhouse(python, *requirements):
    """A folder with the wheels that `requirements` need, for installs that reach no index."""
    stamp = _digest((CHECKOUT / "setup.cfg").read_bytes(), *map(os.fsencode, requirements))

    def download(folder):
        pip(python, "wheel", "--wheel-dir", folder, *requirements)
        for ours in folder.glob("nostray-*.whl"):
            ours.unlink()

    return _cached(f"wheelhouse-{_digest(os.fsencode(python), bytes(CHECKOUT))}", stamp, download)


def _wheel(name, stamp, copy_to):
    def build(folder):
        with tempfile.TemporaryDirectory() as source:
            copy_to(Path(source))
            command = (sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)
            run(*command, cwd="/", umask=0o022)

    return next(_cached(name, stamp, build).glob("*.whl"))


def _cached(name, stamp, make):
    folder = _CACHE / name
    run("mkdir", "-p", _CACHE, umask=0o022)
    with (_CACHE / f"{name}.lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.seek(0)
        if lock.read() != stamp or not folder.exists():
            lock.truncate(0)
            shutil.rmtree(folder, ignore_errors=True)
            run("mkdir", folder, umask=0o022)
            make(folder)
            lock.write(stamp)
    return folder


def _digest(*parts):
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
