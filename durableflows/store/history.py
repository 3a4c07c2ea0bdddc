"""Reading a run's history and unread signals, in pages of bounded size."""

from collections.abc import Iterable
from typing import NamedTuple

from durableflows.store.records import Entry, Letter
from durableflows.store.sessions import Session

LETTERS_PER_READ = 32


class Page(NamedTuple):
    entries: list[Entry]
    more: bool
    children_ended: int | None


def _page(session: Session, request: dict[str, object]) -> Page:
    answer = session.call("history", request)
    return Page([Entry(*row) for row in answer["entries"]], answer["more"], answer["children_ended"])


def entries_from(session: Session, run: str, position: int) -> Page:
    return _page(session, {"run": run, "from": position})


def closed_among(session: Session, run: str, positions: Iterable[int]) -> Page:
    return _page(session, {"run": run, "positions": list(positions)})


def unread(session: Session, run: str, signals: list[str], asks: list[str], skip: list[int]) -> list[Letter]:
    request = {"run": run, "signal": signals, "ask": asks, "skip": skip, "limit": LETTERS_PER_READ}
    return [Letter(*row) for row in session.call("unread", request)]
