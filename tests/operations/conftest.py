import pytest

from tests.operations.flows import broken


@pytest.fixture
def outage():
    """The gateway fails until the test clears this set."""
    broken.add("gateway")
    yield broken
    broken.clear()
