"""The endpoints. Each reads its input, calls one operation and shapes the answer."""

from typing import Any

from django.urls import reverse
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from durableflows import codec
from durableflows.api import requests, responses
from durableflows.api.base import Endpoint
from durableflows.api.schema import IDEMPOTENCY_KEY, documented
from durableflows.client.handles import Handle
from durableflows.exceptions import InvalidValue, UnknownQuery, UnknownWorkflow, WaitTimeout
from durableflows.models import AuditEntry
from durableflows.operations import showing
from durableflows.operations.actions import (
    ACTIONS,
    EXPORT_PERMISSION,
    VIEW_PERMISSION,
    Outcome,
    perform,
    startable,
)
from durableflows.operations.audit import record_export
from durableflows.operations.exports import export_history
from durableflows.operations.health import health
from durableflows.operations.search import find_runs, load_run, parse_tags
from durableflows.options import checked_key

_VIA = AuditEntry.Via.API
_DONE = (responses.DONE, "Done.")
_CREATED = (responses.DONE, "The new run.")
_ANSWER = (responses.ANSWER, "The handler's answer.")


def _page(request: Request, results: list[Any], cursor: object) -> Response:
    following = (
        None if cursor is None else replace_query_param(request.build_absolute_uri(), "cursor", str(cursor))
    )
    return Response({"results": results, "next": following})


def _idempotency_key(request: Request) -> str | None:
    header = request.headers.get(IDEMPOTENCY_KEY.name, "").strip().strip('"')
    return checked_key(header, IDEMPOTENCY_KEY.name) if header else None


def _done(request: Request, outcome: Outcome, *, creates: bool = False) -> Response:
    """Tells nothing of the run's values, since the caller may not have the permission to view."""
    handle = outcome.handle
    response = Response({"id": str(handle.id), "key": handle.key, "changed": outcome.changed})
    if creates and outcome.changed:
        namespace = request.resolver_match.namespace if request.resolver_match else "durableflows"
        location = reverse(f"{namespace}:run", args=[handle.id])
        if request.query_params.get("database"):
            location = replace_query_param(location, "database", handle.database)
        response.status_code, response["Location"] = 201, location
    return response


class RunsView(Endpoint):
    permissions = {"GET": VIEW_PERMISSION, "POST": ACTIONS["start"].permission}

    @documented(
        "list", "List runs.", {200: (responses.RUNS, "Newest first.")}, query=requests.RunFilter, of_run=False
    )
    def get(self, request: Request) -> Response:
        filters, database = self.read(requests.RunFilter, request.query_params), self.database()
        limit, cursor = filters.pop("limit"), filters.pop("cursor", None)
        text, tags = filters.pop("search", None), parse_tags(filters.pop("tag", ()))
        matching = find_runs(database, text=text, tags=tags, **filters)
        runs = list((matching if cursor is None else matching.filter(pk__lt=cursor))[: limit + 1])
        last = runs[limit - 1].pk if len(runs) > limit else None
        return _page(request, showing.describe_runs(database, runs[:limit]), last)

    @documented(
        "start",
        "Start a run.",
        {201: _CREATED, 200: (responses.DONE, "The key names this run already.")},
        body=requests.Start,
        headers=(IDEMPOTENCY_KEY,),
        of_run=False,
        acts=True,
    )
    def post(self, request: Request) -> Response:
        given = self.read(requests.Start, request.data)
        if key := _idempotency_key(request):
            if given.get("if_exists") == "reuse_open":
                raise InvalidValue(
                    "A repeated reuse_open can start a second run, so it takes no Idempotency-Key.",
                    "if_exists",
                )
            given["key"] = given.get("key") or key
        try:
            outcome = perform("start", None, who=request.user, via=_VIA, database=self.database(), **given)
        except UnknownWorkflow as error:
            raise InvalidValue(str(error), "workflow") from None
        return _done(request, outcome, creates=True)


class RunView(Endpoint):
    permissions = {"GET": VIEW_PERMISSION, "DELETE": ACTIONS["delete"].permission}

    @documented("show", "Show a run.", {200: (responses.RUN, "The run, with secrets hidden.")})
    def get(self, request: Request, run: str) -> Response:
        return Response(showing.describe_run(load_run(self.handle(run))))

    @documented("delete", "Erase an ended run, with its children.", {204: (None, "Erased.")}, acts=True)
    def delete(self, request: Request, run: str) -> Response:
        perform("delete", self.handle(run), who=request.user, via=_VIA)
        return Response(status=204)


class HistoryView(Endpoint):
    @documented(
        "history",
        "Read a run's history.",
        {200: (responses.HISTORY, "In order.")},
        query=requests.HistoryFilter,
    )
    def get(self, request: Request, run: str) -> Response:
        given = self.read(requests.HistoryFilter, request.query_params)
        page = showing.describe_history(
            load_run(self.handle(run)), start=given.get("cursor"), limit=given["limit"]
        )
        return _page(request, page["entries"], page["next"])


class ResultView(Endpoint):
    @documented(
        "result",
        "Read a run's result or error.",
        {200: (responses.RESULT, "The run has ended."), 202: (responses.RESULT, "The run is still open.")},
        query=requests.ResultFilter,
    )
    def get(self, request: Request, run: str) -> Response:
        given = self.read(requests.ResultFilter, request.query_params)
        if given["exact"] and not request.user.has_perm(EXPORT_PERMISSION):
            raise PermissionDenied(f"An exact result needs the permission {EXPORT_PERMISSION}.")
        row = load_run(self.handle(run), given["wait"])
        if given["exact"] and row.result:
            record_export(row, who=request.user, via=_VIA)
        result = row.result and codec.stored_to_plain(row.result, redact=not given["exact"])
        body = {"status": row.status, "result": result, "error": showing.describe_error(row.error)}
        return Response(body, 200 if row.ended_at else 202)


class ExportView(Endpoint):
    permissions = {"GET": EXPORT_PERMISSION}

    @documented(
        "export", "Export a history for replay.", {200: (responses.DOCUMENT, "Exact: nothing is hidden.")}
    )
    def get(self, request: Request, run: str) -> Response:
        row = load_run(self.handle(run))
        record_export(row, who=request.user, via=_VIA)
        return Response(export_history(row))


def _act(view: Endpoint, action: str, handle: Handle[Any]) -> Response:
    request = view.request
    given = view.read(requests.BODIES[action], request.data)
    if key := _idempotency_key(request):
        if action == "ask":
            raise InvalidValue("An ask cannot be deduplicated. Send a signal instead.", IDEMPOTENCY_KEY.name)
        if field := _IDEMPOTENT_BY.get(action):
            given[field] = given.get(field) or key
    try:
        outcome = perform(action, handle, who=request.user, via=_VIA, **given)
    except UnknownQuery as error:
        raise InvalidValue(str(error), "name") from None
    except WaitTimeout as error:
        return Response({"detail": str(error)}, 202)
    if outcome.answer is not None:
        return Response({"answer": showing.describe_value(outcome.answer)})
    return _done(request, outcome, creates=action == "fork")


_IDEMPOTENT_BY = {"signal": "dedupe", "fork": "key"}
_ANSWERS: dict[str, Any] = {
    "query": {200: _ANSWER},
    "ask": {200: _ANSWER, 202: (responses.NO_ANSWER_YET, "Sent, and not answered in time.")},
    "fork": {201: _CREATED},
}


def action_view(action: str) -> Any:
    class ActionView(Endpoint):
        permissions = {"POST": ACTIONS[action].permission}

        @documented(
            action,
            ACTIONS[action].summary,
            _ANSWERS.get(action, {200: _DONE}),
            body=requests.BODIES[action],
            headers=(IDEMPOTENCY_KEY,) if action in _IDEMPOTENT_BY else (),
            acts=True,
        )
        def post(self, request: Request, run: str) -> Response:
            return _act(self, action, self.handle(run))

    return ActionView.as_view()


class WorkflowsView(Endpoint):
    @documented(
        "known",
        "List the workflows that can be started.",
        {200: (responses.WORKFLOWS, "By name.")},
        of_run=False,
    )
    def get(self, request: Request) -> Response:
        results = [
            {
                "name": name,
                "queue": definition.queue,
                "parameters": [
                    {"name": each.name, "required": each.default is each.empty}
                    for each in definition.signature.parameters.values()
                    if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
                ],
            }
            for name, definition in startable().items()
        ]
        return Response({"results": results})


class StatusView(Endpoint):
    @documented(
        "status", "Show workers, queues and problems.", {200: (responses.HEALTH, "See `ok`.")}, of_run=False
    )
    def get(self, request: Request) -> Response:
        return Response(showing.describe_health(health(self.database())))
