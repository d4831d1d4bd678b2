from contextlib import closing

import pytest

from .harness import Cluster
from .stores import Stores


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and "slow" not in item.config.option.markexpr:
        pytest.skip("too slow for CI: ./dev cluster test -m slow")


@pytest.fixture
def cluster(request):
    """The sandbox (harness.py). Any test that drains a node fails."""
    with closing(Cluster(request.node.name)) as made:
        yield made
        try:
            made.assert_in_service()
        finally:
            made.reset()


@pytest.fixture(params=["bob", "alice"])
def user(request):
    """Runs a test for the user without subordinate ids, and for the one with them."""
    return request.param


@pytest.fixture
def stores(cluster):
    """An empty store and home for bob, and commands on them (stores.py)."""
    return Stores(cluster)
