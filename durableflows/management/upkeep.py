"""`workflows status`, `alive` and `prune`."""

import socket
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from durableflows.conf import config
from durableflows.management import arguments
from durableflows.management.output import report, table
from durableflows.models import AuditEntry
from durableflows.operations import showing
from durableflows.operations.audit import record
from durableflows.operations.health import PROBLEM_CODES, Health, health, live_workers
from durableflows.store import pruning


def status_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ignore", action="append", default=[], choices=PROBLEM_CODES, help="Leave out this kind of problem."
    )


def status(command: BaseCommand, *, database: str, json: bool, ignore: list[str], **_: Any) -> None:
    state = health(database)
    state = replace(state, problems=[problem for problem in state.problems if problem.code not in ignore])
    report(command, json, showing.describe_health(state), lambda: _status_lines(state))
    if state.problems:
        raise CommandError(f"Not healthy: {', '.join(dict.fromkeys(each.code for each in state.problems))}.")


def _status_lines(state: Health) -> Iterator[str]:
    if state.workers:
        workers = (
            (each, each.threads, ",".join(each.queues or ["all"]), "stopping" if each.stopping else "live")
            for each in state.workers
        )
        yield from (*table(("WORKER", "THREADS", "QUEUES", "STATE"), workers), "")
    if state.queues:
        queues = (
            (
                each.name or "(not routed yet)",
                each.backlog,
                None if each.oldest_wait is None else f"{each.oldest_wait:,.0f} s",
                each.held,
                each.running,
                "paused" if each.paused else "served" if each.served else "no worker",
            )
            for each in state.queues
        )
        yield from (*table(("QUEUE", "BACKLOG", "OLDEST WAIT", "HELD", "RUNNING", "STATE"), queues), "")
    yield from [f"{problem.code}: {problem.message}" for problem in state.problems] or ["No problems."]


def alive_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--host", default=socket.gethostname(), help="The host to look for. Default: this one."
    )
    parser.add_argument(
        "--processes", type=arguments.count, default=1, help="How many there must be. Default: 1."
    )


def alive(command: BaseCommand, *, database: str, json: bool, host: str, processes: int, **_: Any) -> None:
    here = [showing.describe_worker(worker) for worker in live_workers(database) if worker.host == host]
    data = {"alive": len(here) >= processes, "workers": here}
    report(command, json, data, lambda: [f"Worker processes with a live lease on {host}: {len(here)}."])
    if not data["alive"]:
        raise CommandError(f"Expected at least {processes}.")


def prune_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--older-than", type=arguments.age, help="An age, such as 30d. Default: the RETENTION setting."
    )


def prune(command: BaseCommand, *, database: str, json: bool, older_than: float | None, **_: Any) -> None:
    age = config().RETENTION if older_than is None else older_than
    if age is None:
        raise CommandError("Say what to delete: give --older-than, or set DURABLEFLOWS['RETENTION'].")
    pruned = pruning.prune(database, age)
    summary = f"Deleted runs: {pruned.runs:,}. Deleted outbox messages: {pruned.messages:,}."
    if any(pruned):
        record(database, "prune", who=arguments.operator(), via=AuditEntry.Via.COMMAND, detail=summary)
    report(command, json, pruned._asdict(), lambda: [summary])
