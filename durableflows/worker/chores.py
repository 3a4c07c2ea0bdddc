"""Periodic work on Django's connection, in a thread of its own. Every process does it; none is a leader."""

from collections.abc import Callable


class Chores:
    def __init__(self, database: str, on_started: Callable[[], None]) -> None:
        self._database = database
        self._on_started = on_started  # tells this process's fetcher that runs have been started

    def catch_up(self) -> None:
        """Does what is due, once. For --burst."""

    def run(self, is_stopping: Callable[[], bool]) -> None:
        """Returns when the worker stops, and outlasts any database trouble."""
