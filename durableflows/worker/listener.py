"""Passes on the database's hints that something is due. Polling is the guarantee; this is the speed."""

import time
from collections.abc import Callable

import psycopg

from durableflows.store.sessions import ServiceSession
from durableflows.worker.outages import Outage, log


def listen(session: ServiceSession, quiet_for: float, on_hint: Callable[[], None]) -> None:
    outage = Outage("listener")
    while True:
        try:
            if not session.listen():
                log.info("The database is behind a pooler, so this worker finds new runs by polling.")
                session.close()
                return
            outage.over()
            on_hint()  # for those that were missed
            while True:
                if session.wait_for_hint(quiet_for):
                    on_hint()
        except psycopg.Error as error:
            session.close()
            time.sleep(outage.failed(error))
