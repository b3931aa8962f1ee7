import pytest

from tests.shepherd.host import BACKENDS, ShepherdHost, root_of


@pytest.fixture(params=BACKENDS)
def host(request, public_tmp):
    """Runs the test under each back end."""
    with ShepherdHost(root_of(request.param), public_tmp) as made:
        yield made


@pytest.fixture
def any_host(public_tmp):
    """For what does not depend on the back end."""
    with ShepherdHost(root_of("auto"), public_tmp) as made:
        yield made
