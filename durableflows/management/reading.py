"""`workflows show`."""

from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.core.management.base import BaseCommand

from durableflows.management import arguments
from durableflows.management.output import block, report, short_time, table
from durableflows.models import AuditEntry
from durableflows.operations import showing
from durableflows.operations.audit import record_export
from durableflows.operations.exports import export_history
from durableflows.operations.search import find_handle, load_run
from durableflows.store.records import Json


def show_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run's key or id.")
    parser.add_argument(
        "--from", dest="start", type=int, metavar="POSITION", help="Where to start the history."
    )
    parser.add_argument(
        "--limit", type=arguments.count, default=100, help="History entries to show. Default: 100."
    )
    parser.add_argument(
        "--export", action="store_true", help="Print the exact history, secrets too, for replay."
    )


def show(command: BaseCommand, *, database: str, json: bool, **options: Any) -> None:
    run = load_run(find_handle(database, options["run"]))
    if options["export"]:
        record_export(run, who=arguments.operator(), via=AuditEntry.Via.COMMAND)
        report(command, True, export_history(run), list)
        return
    page = showing.describe_history(run, start=options["start"], limit=options["limit"], as_text=not json)
    shown = showing.describe_run(run, as_text=not json) | {"history": page["entries"], "next": page["next"]}
    report(command, json, shown, lambda: _run_lines(shown))


def _run_lines(run: Json) -> Iterator[str]:
    facts = run | {"tags": ", ".join(f"{name}={value}" for name, value in run["tags"].items())}
    for name in ("id", "key", "workflow", "status", "reason", "queue", "tags", "parent", "forked_from"):
        if facts[name]:
            yield f"{name.replace('_', ' ').capitalize():12}{facts[name]}"
    for label, when in (("Created", run["created_at"]), ("Ended", run["ended_at"])):
        if when:
            yield f"{label:12}{short_time(when)} UTC"
    yield from _value("Input", run["input"], "")
    yield from _value("Result", run["result"], "")
    if error := run["error"]:
        yield from _value("Error", error["traceback"] or _summary(error), "")

    if run["history"]:
        rows = (
            (
                each["position"],
                each["kind"],
                each["name"],
                each["status"],
                short_time(each["started_at"]),
                _took(each),
            )
            for each in run["history"]
        )
        heading, *lines = table(("#", "KIND", "NAME", "STATUS", "STARTED (UTC)", "TOOK"), rows)
        yield from ("", heading)
        for line, entry in zip(lines, run["history"], strict=True):
            yield line
            yield from _entry_lines(entry)
    if run["next"] is not None:
        yield f"The history goes on. See the rest with --from {run['next']}."
    for signal in run["signals"]:
        if signal["error"]:
            yield f"The {signal['kind']} {signal['name']} was turned away: {_summary(signal['error'])}"
        elif signal["position"] is None:
            yield f"The {signal['kind']} {signal['name']} is unread since {short_time(signal['sent_at'])} UTC."


def _entry_lines(entry: Json) -> Iterator[str]:
    for name in ("arguments", "result", "heartbeat", "child"):
        if entry[name] != "None":
            yield from _value(name, entry[name], "     ")
    for attempt in entry["failed_attempts"]:
        yield from _value(f"attempt {attempt['number']}", _summary(attempt["error"]), "     ")
    if entry["error"] and not entry["failed_attempts"]:
        yield from _value("error", _summary(entry["error"]), "     ")


def _took(entry: Json) -> str | None:
    return None if entry["seconds"] is None else f"{entry['seconds']:,.3f} s"


def _summary(error: Json) -> str:
    return f"{error['type']}: {error['message']}"


def _value(label: str, text: str | None, indent: str) -> Iterator[str]:
    if text:
        first, *rest = block(text, " " * (len(indent) + 12))
        yield from (f"{indent}{label:11} {first.lstrip()}", *rest)
