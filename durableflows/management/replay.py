"""`manage.py workflows replay`: would this code block any open run?"""

import json
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from durableflows.client.context import database_for
from durableflows.exceptions import InvalidValue, UnknownWorkflow
from durableflows.operations import replaying
from durableflows.operations.exports import read_export
from durableflows.registry import lookup
from durableflows.text import printable

SECONDS_BETWEEN_PROGRESS_LINES = 2


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="Exported histories, or folders of them, to replay instead of the open runs.",
    )
    parser.add_argument(
        "--workflow",
        action="append",
        default=[],
        metavar="NAME",
        help="Replay only the open runs of this workflow. May be repeated.",
    )


def handle(command: BaseCommand, **options: Any) -> None:
    try:
        total, outcomes = _chosen(
            database_for(options.get("database")), options["files"], options["workflow"]
        )
        report, shown_at = replaying.Report(), time.monotonic()
        for outcome in outcomes:
            report.add(outcome)
            if options.get("verbosity", 1) and time.monotonic() - shown_at >= SECONDS_BETWEEN_PROGRESS_LINES:
                shown_at = time.monotonic()
                progress = f"Replayed {report.replayed:,} of {total:,}; {report.would_block:,} would block."
                command.stderr.write(progress, style_func=str)
    except (InvalidValue, UnknownWorkflow) as error:
        raise CommandError(str(error)) from None

    if options.get("json"):
        counts = {"replayed": report.replayed, "would_block": report.would_block}
        command.stdout.write(json.dumps(counts | {"causes": list(map(asdict, report.causes))}, indent=2))
    else:
        for cause in report.causes:
            command.stdout.write(_described(cause))
        if not report.would_block:
            command.stdout.write(f"Replayed {_runs(report.replayed)}. None would block.")
    if report.would_block:
        raise CommandError(f"This code would block {report.would_block:,} of {_runs(report.replayed)}.")


def _chosen(
    database: str, paths: list[Path], workflows: list[str]
) -> tuple[int, Iterator[replaying.Replayed]]:
    if paths:
        if workflows:
            raise CommandError("--workflow chooses among open runs. Leave it out when replaying files.")
        files = [file for path in paths for file in _files_in(Path(path))]
        return len(files), (replaying.replay_export(read_export(file), database) for file in files)
    for name in workflows:
        if not replaying.count_open_runs(database, [name]):
            lookup(name)  # a misspelt name must not pass for "nothing would block"
    return replaying.count_open_runs(database, workflows), replaying.replay_open_runs(database, workflows)


def _files_in(path: Path) -> list[Path]:
    files = sorted(path.rglob("*.json")) if path.is_dir() else [path]
    if not files:
        raise CommandError(f"The folder {path} holds no .json file.")
    return files


def _runs(count: int) -> str:
    return f"{count:,} run" + ("" if count == 1 else "s")


def _described(cause: replaying.Cause) -> str:
    already = f" ({cause.already_blocked:,} blocked already)" if cause.already_blocked else ""
    examples = ", ".join(
        run["id"] + (f" (key {run['key']!r})" if run["key"] else "") for run in cause.examples
    )
    lines = (
        f"{cause.workflow}, {_runs(cause.runs)}{already}: {cause.cause}",
        cause.message,
        f"Examples: {examples}",
    )
    return "\n  ".join(map(printable, lines)) + "\n\n"
