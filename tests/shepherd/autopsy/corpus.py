"""Builds and runs the programs in `hangs/`, and judges the likely cause that each is given.

In a program, CAUSE marks the line where a guilty thread must be, and ALSO another line that the
paragraph must name. No thread at a line marked INNOCENT may be blamed. NAMES lists the paragraph's
other phrases, and FLAGS the compiler's. The labels are model-labelled. For the score:
    python -m tests.shepherd.autopsy.corpus [-v] [--from FOLDER] [NAME...]
A program of another folder that has no NAMES is `unjudged`: read its paragraph against its label.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nostray.common.linux import procfs
from tests.support import COMMANDS, wait_until

HANGS = Path(__file__).parent / "hangs"
PROGRAMS = sorted(it.name for it in HANGS.glob("[!.]*.*") if "NAMES:" in it.read_text())
RIGHT, WRONG, NONE, UNJUDGED = "right", "wrong", "none", "unjudged"

_COMPILERS = {
    ".c": ["gcc", "-g", "-pthread"],
    ".cpp": ["g++", "-g", "-pthread"],
    ".f90": ["gfortran", "-g"],
    ".rs": ["rustc", "-g"],
    ".go": ["go", "build"],
}
_INTERPRETERS = {
    ".sh": ["bash"],
    ".js": ["node"],
    ".pl": ["perl"],
    ".rb": ["ruby"],
    ".mk": ["make", "-j4", "-f"],
    ".java": ["java", "-Xshare:auto"],
}
_MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "3"]
_ENVIRONMENT = dict(os.environ)  # programs start in threads, while pytest changes a variable
_AT_REST_FOR = 0.8  # longer than any program sleeps on its way
_SPINNING_AFTER = 1.0


def tools_for(name):
    suffix, source = Path(name).suffix, (HANGS / name).read_text()
    tools = [*_COMPILERS.get(suffix, [])[:1], *_INTERPRETERS.get(suffix, [])[:1]]
    tools += ["mpicc.openmpi"] if name.startswith("mpi_") else []
    return tools + (["g++"] if re.search(r"lib\w+\.so", source) else [])


def prepare(name, folder, python=sys.executable, programs=HANGS):
    """Returns the command that hangs, to be run in `folder`."""
    shutil.copytree(programs, folder, dirs_exist_ok=True)
    path = folder / name
    source = path.read_text()

    def build(*words):
        subprocess.run(words, cwd=folder, check=True, capture_output=True)

    for library in re.findall(r"lib(\w+)\.so(?!\.)", source):
        build(*_COMPILERS[".cpp"], "-shared", "-fPIC", f"-olib{library}.so", f"{library}_lib.cpp")
    flags = " ".join(re.findall("FLAGS: (.*)", source)).split()
    if name.startswith("mpi_"):
        compiler = "mpif90.openmpi" if path.suffix == ".f90" else "mpicc.openmpi"
        build(compiler, "-g", *flags, "-o", path.stem, name)
        return [*_MPIRUN, f"./{path.stem}"]
    if path.suffix in _COMPILERS:
        build(*_COMPILERS[path.suffix], *flags, "-o", path.stem, name)
        return [f"./{path.stem}"]
    if path.suffix == ".java":
        build("javac", "-J-XX:TieredStopAtLevel=1", name)
        return ["java", path.stem]
    return [*_INTERPRETERS.get(path.suffix, [python]), name]


def wait_until_hung(pid):
    """Until its descendants rest or spin. Counted in CPU time, so that load changes nothing."""

    def look():
        threads = [each for it in procfs.descendants(pid) for each in procfs.threads_of(it)]
        lasting = {each.pid for each in threads if each.name != b"sleep"}
        return lasting, sum(it.cpu_time for it in threads), any(it.state in "RD" for it in threads)

    (members, used, _), looks = look(), []

    def is_hung():
        nonlocal members, used, looks
        time.sleep(0.05)
        now, total, running = look()
        assert procfs.start_time(pid), "the program did not hang"
        if now != members:
            members, used, looks = now, total, []
        looks.append((time.monotonic(), running))
        recent = [running for at, running in looks if at > looks[-1][0] - _AT_REST_FOR]
        rests = len(recent) < len(looks) and sum(recent) <= len(recent) / 3
        return members and (rests or total - used > _SPINNING_AFTER)

    wait_until(is_hung, "the program to hang", timeout=150)


def examine(name, folder, python=sys.executable, programs=HANGS):
    """The report of `nostray run`, which is told that the program is done once it hangs."""
    command = prepare(name, folder, python, programs)
    options = ["--done-when=\t$", "--linger=0", "--grace=0", "--timeout=170", "--report=report"]
    with subprocess.Popen(
        [COMMANDS / "nostray", "run", *options, *command],
        cwd=folder,
        env={**_ENVIRONMENT, "PYTHON": python},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            wait_until_hung(process.pid)
            first = next(it for it in procfs.descendants(process.pid) if not _is_ours(it))
            thread = procfs.threads_of(first)[-1].pid
            Path(f"/proc/{first}/task/{thread}/fd/2").write_text("\t")
            process.wait(60)
            Path(f"/tmp/.java_pid{first}").unlink(missing_ok=True)
        finally:
            process.kill()
    return json.loads((folder / "report").read_text())


def _is_ours(pid):
    return procfs.stat_of(pid).name.startswith(b"nostray")


def judge(name, report, programs=HANGS):
    """The verdict, and what is missing. A cause that lacks anything counts as wrong."""
    data, lines = report["autopsy_data"], (programs / name).read_text().splitlines()
    if not data or not data["cause"]:
        return NONE, []
    if "NAMES: " not in lines[-1]:
        return UNJUDGED, []

    def marked(word):
        return [f"{name}:{number}" for number, line in enumerate(lines, 1) if word in line]

    phrases = lines[-1].partition("NAMES: ")[2].removesuffix(" */").split(" | ")
    phrases += [f"{place})" for place in marked("CAUSE") + marked("ALSO")]
    missing = [phrase for phrase in phrases if phrase not in data["cause"]["text"]]
    blamed = {
        f"{Path(frame['file']).name}:{frame['line']}"
        for stack in data["stacks"]
        for frame in stack["frames"]
        if set(stack["threads"]) & set(data["cause"]["threads"])
    }
    missing += [f"the blame for {place}" for place in marked("CAUSE") if place not in blamed]
    missing += [f"the acquittal of {place}" for place in marked("INNOCENT") if place in blamed]
    return WRONG if missing else RIGHT, missing


def programs_in(folder):
    """Without the libraries that they load."""
    suffixes = {".py", *_COMPILERS, *_INTERPRETERS}
    found = [it for it in folder.iterdir() if it.suffix in suffixes]
    return sorted(it.name for it in found if not it.stem.endswith("_lib"))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("-v", action="store_true", help="print each whole autopsy")
    parser.add_argument("--from", dest="programs", type=Path, default=HANGS, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME")
    options = parser.parse_args()
    programs, python = options.programs, os.environ.get("PYTHON", sys.executable)

    def score(name):
        try:
            with tempfile.TemporaryDirectory() as folder:
                report = examine(name, Path(folder), python, programs)
        except (AssertionError, OSError, StopIteration, subprocess.SubprocessError) as error:
            return "failed", f"failed {name}\n  {error!r} {getattr(error, 'stderr', '')}"
        verdict, missing = judge(name, report, programs)
        lines = report["autopsy"].split("\n")[1 : None if options.v else 2]
        return verdict, "\n  ".join([f"{verdict:5} {name} {missing or ''}", *lines])

    verdicts = Counter()
    with ThreadPoolExecutor(3) as pool:
        for verdict, text in pool.map(score, options.names or programs_in(programs)):
            print(text, flush=True)
            verdicts[verdict] += 1
    print(dict(verdicts))


if __name__ == "__main__":
    main()
