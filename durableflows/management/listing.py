"""`workflows list`."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from durableflows.management import arguments
from durableflows.management.output import report, short_time, table
from durableflows.operations import showing
from durableflows.operations.search import find_handle, find_runs, parse_tags
from durableflows.statuses import RunStatus


def list_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("search", nargs="?", help="An id, a key or its ending, a tag's value, or name=value.")
    parser.add_argument(
        "--status", action="append", type=arguments.word, choices=RunStatus.values, help="May be repeated."
    )
    parser.add_argument("--workflow", type=str.strip, help="Only runs of this workflow.")
    parser.add_argument("--queue", type=str.strip, help="Only runs on this queue.")
    parser.add_argument("--tag", action="append", default=[], metavar="NAME=VALUE", help="May be repeated.")
    parser.add_argument("--parent", metavar="RUN", help="Only the children of this run.")
    parser.add_argument(
        "--since", type=arguments.past_moment, help="Created since this time, or an age such as 2h."
    )
    parser.add_argument("--until", type=arguments.past_moment, help="Created before this time or age.")
    parser.add_argument("--limit", type=arguments.count, default=50, help="Runs to show. Default: 50.")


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
