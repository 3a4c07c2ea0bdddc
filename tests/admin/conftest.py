import pytest

from tests.admin import workflows


@pytest.fixture
def failed(flows):
    handle = workflows.order.using(key="Order-4711", tags={"region": "EU"}).start()
    flows.advance(1)
    return handle


@pytest.fixture
def waiting(flows):
    handle = workflows.approval.using(key="order-4712").start()
    flows.drain()
    return handle
