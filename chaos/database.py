"""The soak's own access to a database that it keeps breaking."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from django.db import InterfaceError, OperationalError, connection

T = TypeVar("T")
LONGEST_OUTAGE = 60

# With these, a worker that has lost a run can still commit an atomic step's writes.
WITHOUT_FENCE = """
CREATE OR REPLACE FUNCTION durableflows_checkpoint(change jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(durableflows_record(change), '{}');
END $$;
CREATE OR REPLACE FUNCTION durableflows_end_transactions(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT '0'::jsonb
$$;
"""


def patiently(action: Callable[[], T]) -> T:
    deadline = time.monotonic() + LONGEST_OUTAGE
    while True:
        try:
            return action()
        except (OperationalError, InterfaceError):
            connection.close()
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def column(statement: str, *parameters: Any) -> list[Any]:
    def query() -> list[Any]:
        with connection.cursor() as cursor:
            cursor.execute(statement, parameters or None)
            return [row[0] for row in cursor] if cursor.description else []

    return patiently(query)


def wait_until(condition: Callable[[], object], timeout: float, pause: float = 0.02) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True
