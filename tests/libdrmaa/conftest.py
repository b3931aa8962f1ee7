import contextlib
import importlib.util

import pytest

from tests.libdrmaa.support import library_in
from tests.support import require


@pytest.fixture
def drmaa(cluster, monkeypatch):
    """drmaa-python, with this process as a host program in the cluster.

    The package loads its library once, so only one module may use this.
    """
    require(importlib.util.find_spec("drmaa"), "needs the drmaa package")
    library = library_in(cluster.env["SGE_ROOT"])
    monkeypatch.delenv("NOSTRAY_SOCKET", raising=False)
    for name, value in {**cluster.env, "DRMAA_LIBRARY_PATH": str(library)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(cluster.work)
    module = importlib.import_module("drmaa")
    yield module
    with contextlib.suppress(module.NoActiveSessionException):
        module.Session.exit()


@pytest.fixture
def session(drmaa):
    session = drmaa.Session()
    session.initialize()
    yield session
    session.control(session.JOB_IDS_SESSION_ALL, "terminate")
    session.synchronize([session.JOB_IDS_SESSION_ALL], 30)
