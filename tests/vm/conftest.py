"""These tests set up the machine that they run on, so only scripts/test-vm's guest has them."""

import json
import os
import subprocess

import pytest

from tests.vm.installed import CGROUPS, EXECD, HOLDER, MASTER, NOSTRAY, journal, run, wait_for_host

collect_ignore_glob = [] if os.environ.get("NOSTRAY_TEST_VM") else ["test_*.py"]


@pytest.fixture(scope="session")
def installed():
    """The manual's steps. The one machine is set up as the master, and then anew as a node."""
    assert (CGROUPS / "unified").is_dir() == (os.environ["NOSTRAY_TEST_VM"] == "hybrid")
    run("useradd", "--create-home", "--shell", "/bin/bash", "alice")
    try:
        join = json.loads(run(NOSTRAY, "setup", "master", "--json").stdout)["join"]
        wait_for_host("vm")
        run("systemctl", "stop", HOLDER)
        run("rm", "-r", "/etc/nostray/execd.toml", "/etc/nostray/execd.key", "/var/spool/nostray")
        printed = run(NOSTRAY, "setup", "node", "--host=n1", "--slots=4", "--profile", join).stdout
        run("bash", "-lc", printed.splitlines()[-1])
        wait_for_host("n1")
        yield
    finally:
        print(logged := journal(EXECD, HOLDER, MASTER))
    assert "Traceback" not in logged


@pytest.fixture
def running(installed):
    """Or a test that fails with a unit stopped would fail all that follow."""
    run("systemctl", "start", MASTER, EXECD)


def pytest_runtest_logreport(report):
    """At once, since a guest that runs out of time never reaches the summary."""
    if report.failed and os.environ.get("NOSTRAY_TEST_VM"):
        log = subprocess.getoutput(
            "journalctl --output=short-monotonic -n 40 --unit='nostray-*' --unit=ssh"
        )
        print(f"\n{report.longreprtext}\n{log}", flush=True)
