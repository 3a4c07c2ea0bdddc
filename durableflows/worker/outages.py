"""Riding out a database that does not answer."""

import logging
import math
import random
import time
from collections.abc import Callable
from typing import TypeVar

import psycopg

from durableflows.store import wire

log = logging.getLogger("durableflows")
T = TypeVar("T")


class Outage:
    """Logs an outage once, at each end, and paces the tries between."""

    _refused_at = -math.inf

    def __init__(self, service: str) -> None:
        self._service = service
        self._failures = 0

    def failed(self, error: BaseException) -> float:
        """Returns how long to pause."""
        if not self._failures:
            cause = str(error).strip().partition("\n")[0]
            log.warning("The %s cannot use the database, and keeps trying: %s", self._service, cause)
        self._failures += 1
        if wire.is_refused_connection(error):
            Outage._refused_at = time.monotonic()
        return min(0.02 * 2.0 ** min(self._failures - 1, 6), 1) * random.uniform(0.7, 1)

    @classmethod
    def refused_lately(cls) -> bool:
        """Whether some part of this process is trying to connect, perhaps to a server that is full."""
        return time.monotonic() - cls._refused_at < 2

    def wait_out(self, call: Callable[[], T], on_failure: Callable[[], None] = lambda: None) -> T:
        """Calls until the database answers. An error that will not pass by itself is raised."""
        while True:
            try:
                answer = call()
            except psycopg.Error as error:
                if not wire.is_transient(error):
                    raise
                pause = self.failed(error)
                on_failure()
                time.sleep(pause)
            else:
                self.over()
                return answer

    def over(self) -> bool:
        """Whether there was one."""
        failures, self._failures = self._failures, 0
        if failures:
            log.info("The %s has the database again.", self._service)
        return failures > 0
