"""`workflows list` and `workflows show`."""

import getpass
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.core.management.base import BaseCommand

from durableflows.management import arguments
from durableflows.management.output import block, report, short_time, table
from durableflows.models import AuditEntry
from durableflows.operations import showing
from durableflows.operations.actions import record_export
from durableflows.operations.exports import export_history
from durableflows.operations.search import find_handle, find_runs, load_run, parse_tags
from durableflows.statuses import RunStatus
from durableflows.store.records import Json


def operator() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "unknown"


def list_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("search", nargs="?", help="An id, a key or its ending, a tag's value, or name=value.")
    parser.add_argument("--status", action="append", type=arguments.word, choices=RunStatus.values)
    parser.add_argument("--workflow", type=str.strip)
    parser.add_argument("--queue", type=str.strip)
    parser.add_argument("--tag", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--parent", metavar="RUN", help="Only the children of this run.")
    parser.add_argument("--since", type=arguments.past_moment, help="Created since this time, or 2h ago.")
    parser.add_argument("--until", type=arguments.past_moment)
    parser.add_argument("--limit", type=arguments.count, default=50)


def list_runs(command: BaseCommand, *, database: str, limit: int, **options: Any) -> None:
    matching = find_runs(
        database,
        text=options["search"],
        tags=parse_tags(options["tag"]),
        parent=options["parent"] and find_handle(database, options["parent"]).id,
        **{name: options[name] for name in ("status", "workflow", "queue", "since", "until")},
    )
    runs = list(matching[: limit + 1])
    shown = showing.describe_runs(database, runs[:limit])
    rows = (
        (run["id"], run["key"], run["workflow"], run["status"], short_time(run["created_at"]), run["reason"])
        for run in shown
    )
    headings = ("ID", "KEY", "WORKFLOW", "STATUS", "CREATED (UTC)", "REASON")
    report(command, options["json"], shown, lambda: table(headings, rows) if shown else ["No run matches."])
    if len(runs) > limit:
        command.stderr.write(f"These are the newest {limit:,}. Raise --limit for more.", style_func=str)


def show_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A run's key or id.")
    parser.add_argument(
        "--from", dest="start", type=int, metavar="POSITION", help="Where to start the history."
    )
    parser.add_argument("--limit", type=arguments.count, default=100, help="History entries to show.")
    parser.add_argument(
        "--export", action="store_true", help="Print the exact history, secrets too, for replay."
    )


def show(command: BaseCommand, *, database: str, json: bool, **options: Any) -> None:
    run = load_run(find_handle(database, options["run"]))
    if options["export"]:
        record_export(run, who=operator(), via=AuditEntry.Via.COMMAND)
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
