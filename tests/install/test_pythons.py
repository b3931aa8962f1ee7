"""Each Python through each installer, as an ordinary user: a real job, and a real kill."""

import ast
import configparser
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.escapes import Witness
from tests.install import builds
from tests.support import COMMANDS, require

SYSTEM_MODULES = ("errno", "fcntl", "mmap", "os", "resource", "select", "signal", "socket", "time")
# Between them, these start the launcher, a scanner, a remover and each kind of command.
SESSION = """
qrsh -pe mpi 2 'touch $TMPDIR/file; qrsh -inherit node2 echo hello; qstat >/dev/null && exit 3'
echo "status $?"
job=$(qsub -terse -cwd -b y {escape})
for _ in $(seq 600); do [ "$(ls {folder} | grep -c escaped)" = 2 ] && break; sleep 0.1; done
nostray ps | grep -q setsid.py && echo listed
nostray doctor | grep -q '^ok *kernel' && echo examined
nostray kill $job >/dev/null && flock --nonblock {folder}/lock echo gone
"""


def install(account, python, installer):
    wheel = builds.checkout_wheel()
    wheels = builds.wheelhouse(python, wheel, "pip")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "UV_FIND_LINKS": str(wheels)}
    offline |= {"UV_OFFLINE": "1", "UV_PYTHON_DOWNLOADS": "never"}
    pip = (*builds.pip_of(python), "--python")
    if installer == "pip":
        venv = account.home / "an environment"
        account.run(python, "-m", "venv", "--without-pip", venv)
        account.env["PATH"] = f"{venv}/bin:/usr/bin:/bin"
        command = (*pip, venv / "bin/python", "install", "--no-compile")
    elif installer == "pip-user":
        command = (*pip, python, "install", "--no-compile", "--user", "--break-system-packages")
    elif installer == "pipx":
        command = (COMMANDS / "pipx", "install", "--python", python, "--pip-args=--no-compile")
    else:
        command = (COMMANDS / "uv", "tool", "install", "--no-index", "--python", python)
    account.run(*command, wheel, env=offline)


def run_a_job_and_kill_two(account, folder):
    witness = Witness(folder)
    escape = " ".join(witness.command("setsid"))
    escaped = f"until ls {witness.folder}/escaped-*; do sleep 0.05; done >/dev/null 2>&1"
    script = f"{escape} & {escaped}; echo ready; wait"
    hung = ("--done-when=ready", "--linger=0.1", "--timeout=60", "--", "sh", "-c", script)
    assert "Autopsy" in account.run("nostray", "run", *hung, status=124).stderr
    assert witness.escaped_pids()
    assert not witness.has_survivors()

    session = SESSION.format(escape=escape, folder=witness.folder)
    done = account.run("nostray", "up", "--hosts=2", "--dir=kept", "--", "sh", "-c", session)
    assert done.stdout.split("\n") == ["hello", "status 3", "listed", "examined", "gone", ""]
    for log in (account.home / "kept").glob("*.log"):
        assert not re.search("Traceback|Error| error ", log.read_text()), log.read_text()


@pytest.mark.parametrize("installer", ["pip", "pip-user", "pipx", "uv-tool"])
def test_a_job_runs_and_is_killed(account, public_tmp, python, installer):
    install(account, python, installer)
    run_a_job_and_kill_two(account, public_tmp)
    if installer == "pipx":
        example = account.copy_of(builds.CHECKOUT / "scripts/example.py")
        done = account.run("nostray", "up", "--hosts=3", "--", sys.executable, example)
        assert "Nothing is left" in done.stdout
        job = account.home / "job.sh"
        job.write_text("exit $NSLOTS\n")
        qsub = ("qsub", "-sync", "y", "-cwd", "-pe", "mpi", "6", job)
        account.run("nostray", "up", "--hosts=3", "--slots=2", "--", *qsub, status=6)


def test_the_lowest_versions_that_are_allowed(account, public_tmp):
    settings = configparser.ConfigParser()
    settings.read(builds.CHECKOUT / "setup.cfg")
    needed = settings["options"]["install_requires"].split()
    assert all(">=" in each for each in needed)
    python = builds.make_venv(public_tmp / "lowest")
    builds.uv_pip(python, "install", "--resolution=lowest-direct", builds.checkout_wheel(), *needed)
    account.env["PATH"] = f"{python.parent}:/usr/bin:/bin"
    run_a_job_and_kill_two(account, public_tmp)
    package = next(public_tmp.glob("lowest/lib/*/site-packages/nostray"))
    names = [path.relative_to(package.parent).with_suffix("") for path in package.rglob("*.py")]
    account.run(python, "-Ic", "\n".join(f"import {'.'.join(name.parts)}" for name in names))
    as_root = (python.with_name("nostray"), "up", "--", "nostray", "doctor")
    assert "the kernel gives process events" in builds.run(*as_root)


def test_a_python_that_needs_its_library_path(account, public_tmp):
    """Debian's, with a library renamed to one that only the path can find."""
    original = Path(sys.executable).resolve()
    found = re.search(r"libexpat\.so\.1 => (\S+)", builds.run("ldd", original))
    require(found, "needs Debian's Python")
    module = public_tmp / "module"
    for name in ("bin", "libraries"):
        (module / name).mkdir(parents=True)
    (module / "lib").symlink_to(f"{sys.base_prefix}/lib")
    shutil.copy(found[1], module / "libraries/libsites.so.1")
    base = module / "bin/python3"
    base.write_bytes(original.read_bytes().replace(b"libexpat.so.1\0", b"libsites.so.1\0"))
    base.chmod(0o755)
    account.run(base, "-V", status=127)

    loaded = {"LD_LIBRARY_PATH": str(module / "libraries")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(*next(iter(loaded.items())))
        python = builds.make_venv(public_tmp / "venv", base)
        builds.uv_pip(python, "install", builds.checkout_wheel())
        image = public_tmp / "image"
        builds.run(python.with_name("nostray"), "setup", "master", "--root", image)
    account.env |= {"PATH": f"{python.parent}:/usr/bin:/bin", **loaded}
    run_a_job_and_kill_two(account, public_tmp)

    # What the units run, with nothing of the caller's; and what a job passes on is its own.
    nostray = next(image.glob("var/lib/nostray/sge/bin/*/nostray"))
    own = {"LD_LIBRARY_PATH": "/own", "SHELLOPTS": "errexit"}
    show = ("up", "--", "qrsh", "-V", "-noshell", "printenv", *own)
    assert account.run(nostray, *show, env=own).stdout == "/own\nerrexit\n"


def test_every_system_name_that_we_use_is_in_condas_python():
    used = set()
    for package in ("cli", "common", "execd", "master", "shepherd"):
        for file in (builds.CHECKOUT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Attribute):
                    module = ast.unparse(node.value).removeprefix("syscalls.").removeprefix("_")
                    used.add((module, node.attr))
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    used.update((node.module, alias.name) for alias in node.names)
    ours = [
        each for each in used if each[0] in SYSTEM_MODULES and hasattr(__import__(each[0]), each[1])
    ]
    assert ("os", "fork") in ours
    program = f"print([(m, name) for m, name in {ours} if not hasattr(__import__(m), name)])"
    assert builds.run(builds.conda_python("3.14"), "-Ic", program) == "[]\n"
