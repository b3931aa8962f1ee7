"""C programs linked with -ldrmaa: against the installed library, and under sanitizers."""

import functools
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nostray.cli.sge_root import write_drmaa
from tests.libdrmaa.support import CHECKOUT, cc, library_in, link_program
from tests.support import IS_ROOT, require

SOURCE = Path(__file__).with_name("scenarios.c")
SCENARIOS = [
    "templates",
    "jobs",
    "threads",
    "host_is_undisturbed",
    "host_forks_reaps_and_closes",
    "host_forks_behind_libc",
    "host_reuses_the_kept_descriptor",
]

HELPER_WITH_TWO_THREADS_FOR_CALLS = """
import threading
from nostray.cli.drmaa.helper import main

def start_unless_at_the_limit(thread, start=threading.Thread.start):
    if "serve" in thread.name and any("serve" in it.name for it in threading.enumerate()):
        raise RuntimeError("can't start new thread")
    start(thread)

threading.Thread.start = start_unless_at_the_limit
main()
"""


@pytest.fixture(scope="module")
def build(cluster):
    @functools.cache
    def program(sanitizers=""):
        if not sanitizers:
            return link_program(SOURCE, cluster.env["SGE_ROOT"], cluster.root / "scenarios")
        root = cluster.root / sanitizers.replace(",", "-")
        root.mkdir()
        flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
        sources = sorted(CHECKOUT.glob("libdrmaa/*.c"))
        cc(
            *flags,
            "-shared",
            "-fPIC",
            "-Wl,-soname,libdrmaa.so.1.0",
            *sources,
            "-o",
            root / "built",
        )
        write_drmaa(root, root / "built")
        return link_program(SOURCE, root, root / "scenarios", *flags)

    return program


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("sanitizers", ["", "address,undefined"])
def test_scenario(cluster, build, sanitizers, scenario):
    assert cluster.run(build(sanitizers), scenario).stderr == ""
    assert not cluster.rows()


def test_threads_do_not_race(cluster, build):
    # This sanitizer needs its fixed addresses to be free, which a recent kernel does not promise.
    assert cluster.run("setarch", "-R", build("thread"), "threads").stderr == ""


def test_calls_take_turns_when_the_helper_is_out_of_threads(cluster):
    root = cluster.root / "two-threads"
    root.mkdir()
    write_drmaa(root, library_in(cluster.env["SGE_ROOT"]))
    helper = library_in(root).with_name("nostray-drmaa")
    helper.unlink()
    helper.write_text(f"#!{sys.executable}\n{HELPER_WITH_TWO_THREADS_FOR_CALLS}")
    helper.chmod(0o755)
    assert cluster.run(link_program(SOURCE, root, root / "scenarios"), "threads").stderr == ""


def test_a_host_that_drops_root_cannot_go_on_as_root(cluster, build):
    require(IS_ROOT, "needs root, to change user")
    assert cluster.run(build(), "host_changes_user").stderr == ""


def test_the_library_exports_the_header_and_nothing_else(cluster):
    library = library_in(cluster.env["SGE_ROOT"])
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    header = (library.parents[2] / "include" / "drmaa.h").read_text()
    declared = set(re.findall(r"(drmaa_\w+)\(", header))
    assert len(declared) == 36
    assert set(re.findall(r" [A-Z] ([a-z]\w+)", symbols)) == declared
