from contextlib import closing

import pytest

from .harness import Cluster
from .sandbox.layout import VIRTUAL
from .sandbox.vm import guests
from .sandbox.vm.disk import KERNELS, USUAL_KERNEL
from .stores import Stores

collect_ignore = [] if VIRTUAL else ["vm"]


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("vm")
    if VIRTUAL and marker and marker.args:
        metafunc.parametrize("kernel", KERNELS if marker.args == ("all",) else marker.args)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Each change of kernel is a boot."""
    items.sort(key=lambda item: list(KERNELS).index(
        item.callspec.params.get("kernel", USUAL_KERNEL) if hasattr(item, "callspec")
        else USUAL_KERNEL))


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and "slow" not in item.config.option.markexpr \
            and not VIRTUAL:
        pytest.skip("too slow for CI: ./dev cluster test -m slow")


@pytest.fixture
def kernel():
    """What the virtual cluster's nodes run, unless the marker `vm` names kernels."""
    return USUAL_KERNEL


@pytest.fixture
def cluster(request, kernel):
    """The sandbox (harness.py). Any test that drains a node fails."""
    guests.use_kernel(kernel)
    with closing(Cluster(request.node.name)) as made:
        yield made
        try:
            made.assert_in_service()
        finally:
            made.reset()


@pytest.fixture(params=["bob"] if VIRTUAL else ["bob", "alice"])
def user(request):
    """Runs a test for the user without subordinate ids, and for the one with them."""
    return request.param


@pytest.fixture
def stores(cluster):
    """An empty store and home for bob, and commands on them (stores.py)."""
    return Stores(cluster)
