"""These tests set up the machine that they run on, so only scripts/test-vm's guest has them."""

import os
import subprocess

collect_ignore_glob = [] if os.environ.get("NOSTRAY_TEST_VM") else ["test_*.py"]


def pytest_runtest_logreport(report):
    """At once, since a guest that runs out of time never reaches the summary."""
    if report.failed and os.environ.get("NOSTRAY_TEST_VM"):
        log = subprocess.getoutput("journalctl --output=short-monotonic -n 40 --unit='nostray-*'")
        print(f"\n{report.longreprtext}\n{log}", flush=True)
