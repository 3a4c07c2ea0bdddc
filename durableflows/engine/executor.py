"""Runs a claimed run's function until it waits, blocks or ends."""

from contextlib import suppress
from typing import Any, NoReturn

from durableflows import codec
from durableflows.engine import guard
from durableflows.engine.execution import FAILED_AT, Execution
from durableflows.engine.host import Host
from durableflows.engine.scope import ATTEMPT, EXECUTION
from durableflows.engine.steps import call_step
from durableflows.engine.unwinding import Unwind
from durableflows.exceptions import Cancelled, InvalidValue, UndecodableValue
from durableflows.registry import lookup
from durableflows.statuses import EntryStatus, RunKind, RunStatus
from durableflows.store import starts
from durableflows.store.records import ERASED_INPUT, Claim, Entry, Json


def advance(host: Host, claim: Claim) -> None:
    execution = Execution(host, claim, lookup(claim.workflow))
    execute(execution)
    host.finish(execution.claim, execution.last_change)


def execute(execution: Execution) -> None:
    """Leaves what is to be written in `execution.last_change`."""
    guard.route_step_reads()
    entered, hidden = EXECUTION.set(execution), ATTEMPT.set(None)
    try:
        with suppress(Unwind):
            try:
                is_workflow = execution.definition.kind == RunKind.WORKFLOW
                outcome = {"result": _call_workflow(execution)} if is_workflow else _call_step(execution)
            except (Exception, SystemExit) as error:
                _raised(execution, error)
            else:
                _end(execution, "the workflow returned", status=RunStatus.SUCCEEDED, **outcome)
    finally:
        ATTEMPT.reset(hidden)
        EXECUTION.reset(entered)


def _input(execution: Execution) -> str:
    """The run's arguments as the codec's text. Plain JSON is converted again on each replay."""
    claim, definition = execution.claim, execution.definition
    if not claim.input_is_plain:
        return claim.input
    try:
        args, kwargs = codec.convert_call(definition.function, codec.parse_plain(claim.input))
        text = codec.encode_call(args, kwargs)
    except InvalidValue as error:
        if execution.history.peek() is not None:  # it fitted once, so the code has changed
            execution.block(error)
        _end(execution, "", status=RunStatus.FAILED, error=codec.encode_error(error))
    if execution.history.peek() is None and not execution.host.read_only:
        if rows := starts.subjects_in(text):
            execution.effects["subjects"] = rows
        timeout = definition.options.timeout if definition.kind == RunKind.WORKFLOW else None
        if timeout and (claim.options or {}).get("declared_timeout"):
            execution.effects["timeout"] = timeout
        execution.flush()
    return text


def _call_workflow(execution: Execution) -> str:
    try:
        args, kwargs = codec.decode_call(_input(execution))
    except UndecodableValue as error:
        execution.block(error)
    result = execution.definition.function(*args, **kwargs)
    return "" if execution.unwinding else codec.encode(result, "result")


def _call_step(execution: Execution) -> Json:
    step = execution.definition
    if overrides := (execution.claim.options or {}).get("overrides"):
        step = step.with_options(step.options.with_attempt_overrides(overrides))
    entry = call_step(execution, step, _input(execution))
    if entry.status != EntryStatus.SUCCEEDED:
        _step_failed(execution, entry)
    if step.kind == RunKind.STEP and not step.options.record_args:  # until now, a retry could need them
        return {"result": entry.outcome, "input": ERASED_INPUT}
    return {"result": entry.outcome}


def _step_failed(execution: Execution, entry: Entry) -> NoReturn:
    if execution.definition.kind == RunKind.DELIVERY:
        # It stays open, and so holds back the later messages of its key.
        execution.require_live()
        execution.block_on(entry.outcome, "No attempt is left", "Retry or skip the delivery.")
    _end(execution, "", status=RunStatus.FAILED, error=entry.outcome, failed_position=entry.position)


def _raised(execution: Execution, error: BaseException) -> NoReturn:
    if execution.unwinding:
        raise Unwind
    if not execution.is_failure(error):
        execution.block(error)
    position = vars(error).pop(FAILED_AT, None)
    cancelled = isinstance(error, Cancelled) and position is None
    if position is None and (cause := error.__cause__ or error.__context__) is not None:
        position = vars(cause).get(FAILED_AT)
    _end(
        execution,
        f"the workflow raised {type(error).__name__}",
        status=RunStatus.CANCELLED if cancelled else RunStatus.FAILED,
        error=codec.encode_error(error),
        failed_position=position,
    )


def _end(execution: Execution, how: str, **ending: Any) -> NoReturn:
    if execution.unwinding:
        raise Unwind
    if left := execution.next_recorded("", ""):
        execution.mismatch(left, how)
    execution.require_live()
    change = execution.change(ending=ending)
    if names := [name for entry in execution.unwritten.values() for name in entry.found_no]:
        change["unless_sent"] = {"signal": names, "skip": execution.letters_taken}
    execution.leave(change)
