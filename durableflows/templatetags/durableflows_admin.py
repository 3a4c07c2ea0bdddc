"""Formatting for the admin's pages. Django imports this in every project, so it must not import the admin."""

from datetime import datetime, timedelta
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html

register = template.Library()

_STATUSES_BY_TONE = {
    "good": ("succeeded", "delivered", "active", "live"),
    "bad": ("failed", "terminated", "held", "no worker"),
    "warn": ("blocked", "retrying", "timed_out", "unhandled", "turned away", "stopping"),
    "busy": ("running", "delivering"),
    "wait": ("waiting", "unread"),
}
_TONES = {status: name for name, statuses in _STATUSES_BY_TONE.items() for status in statuses}
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


@register.simple_tag(takes_context=True)
def page_url(context: template.Context, name: str, /, *args: Any, **query: Any) -> str:
    return str(context["page"].url(name, *args, **query))


@register.filter
def tone(status: str) -> str:
    return f"df-tone-{_TONES.get(status, 'idle')}"


@register.filter
def badge(status: str) -> str:
    label = status.replace("_", " ").capitalize()
    return format_html('<span class="df-badge {}">{}</span>', tone(status), label)


@register.filter
def duration(length: timedelta | float | None) -> str:
    if length is None:
        return ""
    seconds = max(length.total_seconds() if isinstance(length, timedelta) else length, 0)
    if seconds < 1:
        return f"{int(seconds * 1000) or '<1'} ms"
    if seconds < 10:
        return f"{seconds:.1f} s"
    left = int(seconds)
    parts: list[str] = []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(parts[:2]).strip()


def _local(when: datetime | str) -> datetime:
    parsed = datetime.fromisoformat(when) if isinstance(when, str) else when
    zone = timezone.get_current_timezone()
    return parsed.astimezone(zone) if timezone.is_aware(parsed) else parsed.replace(tzinfo=zone)


@register.filter
def clock(when: datetime | str) -> str:
    return f"{_local(when):%Y-%m-%d %H:%M}"


@register.filter
def moment(when: datetime | str | None, precision: str = "seconds") -> str:
    if not when:
        return ""
    local = _local(when)
    text = local.replace(tzinfo=None).isoformat(" ", precision)
    return format_html('<time datetime="{}" title="{}">{}</time>', local.isoformat(), local.tzname(), text)


@register.filter
def grouped(number: int) -> str:
    return f"{number:,}"
