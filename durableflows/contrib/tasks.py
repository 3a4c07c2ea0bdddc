"""A django.tasks backend. A task is a run of one step, enqueued in the caller's transaction."""

import inspect
import os
import socket
import sys
from collections.abc import Mapping, Sequence
from functools import wraps
from importlib import import_module
from typing import Any
from uuid import UUID

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.utils.module_loading import autodiscover_modules

from durableflows import codec, registry, retry
from durableflows.client.context import database_for, outside_workflows
from durableflows.contrib import tasks_results as results
from durableflows.contrib.tasks_api import BaseTaskBackend, InvalidTask, base, exceptions, signals
from durableflows.contrib.tasks_results import Status, amend
from durableflows.engine import middleware
from durableflows.engine.scope import ATTEMPT
from durableflows.exceptions import InvalidValue
from durableflows.models import WorkflowRun
from durableflows.options import Options, timestamp
from durableflows.statuses import RunKind
from durableflows.store import starts
from durableflows.store.sessions import DjangoSession
from durableflows.text import suggestion

OPTIONS = ("DATABASE", "MODULES")

_tasks: dict[str, Any] = {}  # each task as it was declared, by its module path


class DurableFlowsBackend(BaseTaskBackend):  # type: ignore[misc]
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: Any) -> None:
        """Django calls this as each task is defined, which is how this process comes to know it."""
        super().validate_task(task)
        try:
            _register(task, type(self))
        except InvalidValue as error:
            raise InvalidTask(str(error)) from None

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        outside_workflows("A task's enqueue()")
        self.validate_task(task)
        args, kwargs = results.as_json([args, kwargs])
        step = registry.lookup(task.module_path)
        given = {"queue": task.queue_name, "priority": int(task.priority), "run_after": task.run_after}
        step = step.with_options(step.options.updated(given))
        request = starts.start_request(step, [[codec.encode_call(args, kwargs)]], middleware.capture())
        kept = {} if task.run_after is None else {"run_after": timestamp(task.run_after)}
        request["options"] = {"task": {"backend": self.alias, **kept}}
        (run,), _ = starts.start(DjangoSession(self._database()), request)
        result = results.ready_result(task, run, args, kwargs)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            run = WorkflowRun.objects.using(self._database()).get(pk=UUID(str(result_id).strip()))
        except (ValueError, WorkflowRun.DoesNotExist):
            raise exceptions.TaskResultDoesNotExist(result_id) from None
        if run.workflow not in registry.definitions():
            self.discover()
        if run.workflow not in _tasks:
            raise exceptions.TaskResultDoesNotExist(
                f"Run {run.pk} is of {run.workflow}, which is not a task that this process knows."
            )
        return results.stored_result(_tasks[run.workflow], run)

    def discover(self) -> None:
        """Imports each app's `tasks` module, and those of the MODULES option."""
        autodiscover_modules("tasks")
        extra = self.options.get("MODULES", ())
        for name in extra:
            import_module(name)
        # A task that is declared for another backend may still be sent here by using(backend=...).
        homes = tuple(
            f"{name}." for name in (*extra, *(f"{app.name}.tasks" for app in apps.get_app_configs()))
        )
        for name, module in list(sys.modules.items()):
            for value in list(vars(module).values()) if f"{name}.".startswith(homes) and module else ():
                if issubclass(type(value), base.Task):
                    _register(value, type(self))

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        return [
            checks.Error(problem, obj=f"TASKS[{self.alias!r}]['OPTIONS']", id="durableflows.E021")
            for problem in self._problems()
        ]

    def _problems(self) -> list[str]:
        problems = [
            f"There is no option {option!r}. {suggestion(option, OPTIONS)}"
            for option in self.options
            if option not in OPTIONS
        ]
        if (alias := self.options.get("DATABASE")) is not None and alias not in list(settings.DATABASES):
            problems.append(f"DATABASE must be an alias in DATABASES; got {alias!r}.")
        modules = self.options.get("MODULES", ())
        if not isinstance(modules, list | tuple) or not all(isinstance(name, str) for name in modules):
            return [*problems, f"MODULES must be a list of dotted paths; got {modules!r}."]
        try:
            self.discover()
        except ImportError as error:
            problems.append(f"A module of tasks cannot be imported: {error}")
        return problems

    def _database(self) -> str:
        return database_for(self.options.get("DATABASE"))


def _register(task: Any, sender: type) -> None:
    known = _tasks.get(task.module_path)
    if known is not None and known.func is task.func:
        return

    @wraps(task.func, updated=())
    def perform(*args: Any, **kwargs: Any) -> Any:
        return _perform(task, sender, args, kwargs)

    if task.takes_context:
        signature = inspect.signature(task.func)
        perform.__signature__ = signature.replace(  # type: ignore[attr-defined]
            parameters=list(signature.parameters.values())[1:]
        )
    # The framework has no retries, so a task that raises is not run again.
    options = Options().updated({"queue": task.queue_name, "retry": retry.ONCE})
    registry.register(registry.Definition(perform, task.module_path, RunKind.STEP, options))
    _tasks[task.module_path] = task


def _perform(task: Any, sender: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    attempt = ATTEMPT.get()
    assert attempt is not None and attempt.execution is not None
    claim = attempt.execution.claim
    enqueued = results.as_enqueued(task, claim.queue, claim.priority, claim.options)
    began = results.local(claim.now())
    result = amend(
        results.ready_result(enqueued, claim.run, args, kwargs),
        status=Status.RUNNING,
        started_at=began,
        last_attempted_at=began,
        worker_ids=[results.SOME_WORKER] * attempt.entry.attempts + [f"{socket.gethostname()}:{os.getpid()}"],
    )
    signals.task_started.send_robust(sender, task_result=result)
    context = [base.TaskContext(task_result=result)] if task.takes_context else []
    try:
        value = results.as_json(task.call(*context, *args, **kwargs))
    except BaseException as error:
        result.errors.append(results.task_error(codec.encode_error(error, task.func)))
        amend(result, status=Status.FAILED, finished_at=results.local(claim.now()))
        signals.task_finished.send_robust(sender, task_result=result)  # here, so that receivers see exc_info
        raise
    amend(result, status=Status.SUCCESSFUL, finished_at=results.local(claim.now()), _return_value=value)
    signals.task_finished.send_robust(sender, task_result=result)
    return value
