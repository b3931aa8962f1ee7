"""Every program in `hangs/` gets the cause that it is labelled with."""

import ctypes.util
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.shepherd.autopsy import corpus
from tests.support import require


@pytest.fixture(scope="module")
def reports(request, tmp_path_factory):
    """The programs mostly wait, so they run side by side."""
    items = [item for item in request.session.items if item.module is request.module]
    names = [item.callspec.params["name"] for item in items]
    with ThreadPoolExecutor(4) as pool:
        yield {
            name: pool.submit(corpus.examine, name, tmp_path_factory.mktemp("hang"))
            for name in names
        }
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("name", corpus.PROGRAMS)
def test_the_likely_cause_is_right(reports, name):
    for tool in corpus.tools_for(name):
        require(shutil.which(tool), f"needs {tool}")
    require(not corpus.tools_for(name) or ctypes.util.find_library("dw"), "needs libdw")
    report = reports[name].result()
    assert corpus.judge(name, report) == (corpus.RIGHT, []), report["autopsy"]
