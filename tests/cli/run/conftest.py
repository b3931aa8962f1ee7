import pytest

from tests.cli.run.runner import Runner
from tests.shepherd.host import BACKENDS


@pytest.fixture(params=BACKENDS)
def runner(request, public_tmp):
    """Runs the test under each back end."""
    with Runner(request.param, public_tmp) as made:
        yield made


@pytest.fixture
def any_runner(public_tmp):
    with Runner("auto", public_tmp) as made:
        yield made
