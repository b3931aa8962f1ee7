import pytest

from nostray.common.containment import choose_root
from nostray.common.errors import UserError
from tests.cluster import Cluster
from tests.support import require


@pytest.fixture(scope="module", params=["cgroup2", "cgroup1", "subreaper"])
def backend(request):
    try:
        choose_root(request.param)
    except UserError as error:
        require(False, f"needs the {request.param} back end: {error}")
    return request.param


@pytest.fixture(scope="module")
def any_cluster(backend):
    """The `cluster` fixture, once for each back end."""
    with Cluster(backend=backend) as running:
        yield running
