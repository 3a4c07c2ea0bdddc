"""Pages of rows by key, which cost the same however deep they are, and need no count."""

from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from durableflows.admin.pages import Page
from durableflows.text import is_storable

PAGE_SIZE = 50


class Sheet(NamedTuple):
    rows: list[Any]
    links: list[tuple[str, str]]


def sheet_of(page: Page, rows: QuerySet[Any], order: str = "-id") -> Sheet:
    """`order` is a unique column, as order_by() takes it."""
    column, descending = order.removeprefix("-"), order.startswith("-")
    later, earlier = ("lt", "gt") if descending else ("gt", "lt")
    after, before = (_cursor(page, name, rows.model._meta.get_field(column)) for name in ("after", "before"))
    rows = rows.order_by(order)
    if before is not None:
        found = list(rows.filter(**{f"{column}__{earlier}": before}).reverse()[: PAGE_SIZE + 1])
        if len(found) > PAGE_SIZE:
            return _sheet(page, found[:PAGE_SIZE][::-1], column, descending, has_previous=True, has_next=True)
    elif after is not None:
        rows = rows.filter(**{f"{column}__{later}": after})
    found = list(rows[: PAGE_SIZE + 1])
    has_previous, has_next = before is None and after is not None, len(found) > PAGE_SIZE
    return _sheet(page, found[:PAGE_SIZE], column, descending, has_previous=has_previous, has_next=has_next)


def _cursor(page: Page, name: str, field: Any) -> Any:
    text = page.request.GET.get(name, "")
    try:
        return field.to_python(text) if is_storable(text) else None
    except ValidationError:
        return None


def _sheet(
    page: Page, rows: list[Any], column: str, descending: bool, *, has_previous: bool, has_next: bool
) -> Sheet:
    first, previous, following = ("Newest", "Newer", "Older") if descending else ("First", "Previous", "Next")
    links = []
    if has_previous:
        links.append((first, page.here(after=None, before=None)))
    if has_previous and rows:
        links.append((previous, page.here(after=None, before=getattr(rows[0], column))))
    if has_next:
        links.append((following, page.here(after=getattr(rows[-1], column), before=None)))
    return Sheet(rows, links)
