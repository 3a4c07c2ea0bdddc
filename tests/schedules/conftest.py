from datetime import UTC, datetime

import pytest
from django.db import connection

from durableflows.schedules.declaring import declarations


@pytest.fixture(autouse=True)
def own_declarations():
    """A test's @schedule must not tick in other tests, nor the demo's in these."""
    before = dict(declarations)
    declarations.clear()
    yield
    declarations.clear()
    declarations.update(before)


@pytest.fixture
def set_clock(db):
    """Jumps to a time in UTC, as if no worker had run meanwhile. Starts at 2030-01-01 00:30."""

    def jump(text):
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT set_config('durableflows.clock_offset', "
                "date_part('epoch', %s - clock_timestamp())::text, true)",
                [datetime.fromisoformat(text).replace(tzinfo=UTC)],
            )

    jump("2030-01-01 00:30")
    return jump
