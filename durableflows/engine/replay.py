"""Replays that write nothing: for queries, and for trying new code on open runs."""

from collections.abc import Callable, Sequence
from typing import Any

from durableflows import codec
from durableflows.engine.execution import Execution
from durableflows.engine.executor import execute
from durableflows.engine.host import Host
from durableflows.engine.mail import call_handler
from durableflows.exceptions import ReplayError, UnknownQuery
from durableflows.models import WorkflowRun
from durableflows.registry import lookup
from durableflows.store.records import Claim
from durableflows.text import suggestion


class ReadOnlyHost(Host):
    read_only = True


def unowned_claim(run: WorkflowRun) -> Claim:
    parent = str(run.parent_id) if run.parent_id else None
    return Claim(
        str(run.pk), run.workflow, run.key, run.queue, run.priority, run.input, run.input_is_plain,
        run.options, run.context, run.tags, parent, run.history_start, run.revision, unstarted=False,
    )  # fmt: skip


def replay(host: ReadOnlyHost, claim: Claim) -> BaseException | None:
    """What would block the run under this code, if anything."""
    execution = Execution(host, claim, lookup(claim.workflow))
    execute(execution)
    return execution.problem


def query(run: WorkflowRun, database: str, name: str, arguments: Callable[[Any], Sequence[Any]]) -> str:
    """The encoded answer of a query handler, at the end of the history. `arguments` gets the handler."""
    execution = Execution(ReadOnlyHost(database), unowned_claim(run), lookup(run.workflow))
    answers: list[str | Exception] = []

    def answer() -> None:
        handler = execution.handlers.get(("query", name))
        try:
            if handler is None:
                known = [known for kind, known in execution.handlers if kind == "query"]
                raise UnknownQuery(f"Run {run} has no query {name!r}. {suggestion(name, known)}")
            answers.append(codec.encode(call_handler(execution, handler, *arguments(handler)), "answer"))
        except Exception as error:
            answers.append(error)

    execution.at_end_of_history = answer
    execute(execution)
    if not answers:
        raise ReplayError(f"Run {run} cannot answer a query: {execution.problem}") from execution.problem
    if isinstance(answers[0], Exception):
        raise answers[0]
    return answers[0]
