from tests.operations.conftest import outage  # noqa: F401
