"""The subcommands that start, signal and steer runs."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from durableflows.management import arguments
from durableflows.management.output import block, report
from durableflows.models import AuditEntry
from durableflows.operations import showing
from durableflows.operations.actions import perform
from durableflows.operations.search import find_handle, load_run, parse_tags
from durableflows.statuses import RunStatus

_REASON: dict[str, dict[str, Any]] = {"--reason": {"help": "Shown on the run, and kept in the audit log."}}
_NAME = {"type": str.strip, "help": "As the workflow calls it."}
_JSON = {"nargs": "?", "help": arguments.JSON_HELP}
# Each is passed to the action under its own name.
_PARAMETERS: dict[str, dict[str, dict[str, Any]]] = {
    "start": {
        "workflow": {"help": "Its name, such as shop.process_order."},
        "arguments": _JSON,
        "--key": {"type": str.strip, "help": "Names the run. A repeated start returns the same run."},
        "--if-exists": {"metavar": "reuse|reuse_open", "help": "What to do if the key names a run already."},
        "--queue": {"type": str.strip, "help": "In place of the declared queue."},
        "--priority": {"type": int, "help": "From -100 to 100. Higher goes first."},
        "--run-after": {"type": arguments.future_moment, "help": "A time, or a duration such as 2h."},
        "--timeout": {"type": arguments.duration, "help": "Cancel the run after this long, such as 15m."},
        "--concurrency-key": {
            "type": str.strip,
            "help": "Whose turn and limit it counts against, as a tenant.",
        },
    },
    "signal": {"name": _NAME, "payload": _JSON, "--dedupe": {"help": "Drop a repeat that has this id."}},
    "query": {"name": _NAME, "arguments": _JSON},
    "ask": {
        "name": _NAME,
        "payload": _JSON,
        "--timeout": {"type": arguments.duration, "default": 30, "help": "How long to wait. Default: 30s."},
    },
    "cancel": _REASON,
    "terminate": _REASON,
    "pause": _REASON,
    "fork": {
        "from_step": {"help": "A position or a step's name."},
        "--key": {"type": str.strip, "help": "Names the new run."},
    },
}


def add_arguments(action: str, parser: ArgumentParser) -> None:
    if action != "start":
        parser.add_argument("run", help="A run's key or id.")
    for name, settings in _PARAMETERS.get(action, {}).items():
        parser.add_argument(name, **settings)
    if action == "start":
        parser.add_argument(
            "--tag", action="append", default=[], metavar="NAME=VALUE", help="May be repeated."
        )
        parser.add_argument(
            "--wait",
            type=arguments.duration,
            help="Wait this long for the result; exit with 1 if there is none.",
        )


def handle(action: str, command: BaseCommand, *, database: str, json: bool, **options: Any) -> None:
    names = (name.removeprefix("--").replace("-", "_") for name in _PARAMETERS.get(action, {}))
    given = {name: options[name] for name in names}
    given |= {name: arguments.read_json(given[name]) for name in ("arguments", "payload") if name in given}
    if action == "start":
        given |= {"database": database, "tags": parse_tags(options["tag"]) or None}
    target = None if action == "start" else find_handle(database, options["run"])
    outcome = perform(action, target, who=arguments.operator(), via=AuditEntry.Via.COMMAND, **given)

    if outcome.answer is not None:
        answer = showing.describe_value(outcome.answer, as_text=not json)
        report(command, json, {"answer": answer}, lambda: block(answer))
        return
    data: dict[str, Any] = {
        "id": str(outcome.handle.id),
        "key": outcome.handle.key,
        "changed": outcome.changed,
    }
    if action == "delete":
        report(command, json, data, lambda: [f"Run {data['id']} is deleted."])
        return

    waits = options.get("wait") is not None
    run = load_run(outcome.handle, options.get("wait") or 0)
    (line,) = showing.describe_runs(database, [run])
    data |= {"status": run.status, "reason": line["reason"]}
    lines = [
        f"{_what_happened(action, outcome.changed)} Run {run.pk} is {run.status}. {line['reason']}".strip()
    ]
    error = showing.describe_error(run.error)
    if waits:
        result = showing.describe_value(run.result, as_text=not json)
        data |= {"result": result, "error": error}
        lines += block(result) if result and not json else []
    report(command, json, data, lambda: lines)
    if waits and run.status != RunStatus.SUCCEEDED:
        raise CommandError(f"{error['type']}: {error['message']}" if error else "The run has not ended yet.")


def _what_happened(action: str, changed: bool) -> str:
    if not changed:
        return (
            "The key names this run already." if action == "start" else "The run has had this signal before."
        )
    return {"start": "Started.", "fork": "Forked.", "retry": "Retried."}.get(action, f"Sent the {action}.")
