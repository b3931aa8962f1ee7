import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def public_tmp():
    """A folder that every user can read, which pytest's own is not."""
    folder = Path(tempfile.mkdtemp(prefix="nostray-test-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)
