import pytest

from nostray.common.protocol.user_master import Action, Control, Controlled
from tests.support import wait_until


@pytest.fixture
def grid(cluster):
    """The module's cluster, emptied of jobs after each test."""
    yield cluster
    cluster.ask(Control(action=Action.DELETE, users=["*"]), Controlled)
    wait_until(lambda: not cluster.rows(), "the test's jobs to end")
