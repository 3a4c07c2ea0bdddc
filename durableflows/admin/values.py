"""Values and errors are cut to fit a page, and link to the whole as plain text."""

from collections.abc import Callable

from django.http import HttpResponse

from durableflows.admin.run_rows import short_type
from durableflows.operations import showing
from durableflows.store.records import Json

LONGEST_SHOWN = 3000


def value_box(label: str, text: str, whole: Callable[[], str] | None = None) -> Json:
    """`whole` gives the address of the uncut value."""
    if text == showing.TOO_LARGE:
        text, cut = "", True
    elif cut := whole is not None and len(text) > LONGEST_SHOWN:
        text = text[:LONGEST_SHOWN] + "…"
    return {"label": label, "text": text, "cut": cut, "whole": whole() if cut and whole else None}


def error_box(error: Json | None, whole: Callable[[], str] | None = None) -> Json | None:
    if error is None:
        return None
    cut = error["message"] == showing.TOO_LARGE
    return error | {"name": short_type(error), "cut": cut, "whole": whole() if cut and whole else None}


def plain_text(value: str | Json) -> HttpResponse:
    if isinstance(value, dict):
        value = f"{value['type']}: {value['message']}\n\n{value['traceback']}"
    return HttpResponse(
        value.encode(errors="backslashreplace"),
        content_type="text/plain; charset=utf-8",
        headers={"X-Content-Type-Options": "nosniff"},
    )
