import pytest

from tests.clients.environments import User
from tests.cluster import Cluster


@pytest.fixture
def user_of():
    """Gives a client's user a cluster with default settings, in which no other job has run."""
    with Cluster(hosts=1) as cluster:
        yield lambda client: User(cluster, client)
