"""The OpenAPI schema of these endpoints alone, wherever they are mounted."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from durableflows.api import requests, responses
from durableflows.api.base import Endpoint

Method = TypeVar("Method", bound=Callable[..., Response])

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", str, "header", description="Stands for `key` or `dedupe`, where the body has none."
)
_RUN = OpenApiParameter("run", str, "path", description="The run's id or key.")
_REFUSALS = {
    400: "Bad input. `field` names it.",
    401: "Not authenticated.",
    403: "Not permitted.",
    404: "No run has this id or key.",
}
_REFUSALS_OF_ACTIONS = {
    409: "The state of the run or its key does not allow this.",
    413: "The body is past MAX_VALUE_BYTES or MAX_VALUE_DEPTH.",
    415: "The body is not application/json.",
    422: "The workflow's validator or handler raised an error.",
}


def documented(
    name: str,
    summary: str,
    answers: Mapping[int, tuple[responses.Schema | None, str]],
    *,
    query: type[requests.Strict] = requests.InDatabase,
    body: type[requests.Strict] | None = None,
    headers: tuple[OpenApiParameter, ...] = (),
    of_run: bool = True,
    acts: bool = False,
) -> Callable[[Method], Method]:
    refusals = _REFUSALS | (_REFUSALS_OF_ACTIONS if acts else {})
    extend = extend_schema(
        operation_id=f"workflows_{name}",
        summary=summary,
        description=summary,
        tags=["workflows"],
        parameters=[query, *headers, *([_RUN] if of_run else [])],
        request=None if body is requests.Strict else body,
        responses={status: OpenApiResponse(*answer) for status, answer in answers.items()}
        | {status: OpenApiResponse(responses.ERROR, why) for status, why in refusals.items()},
    )

    def decorate(method: Any) -> Any:
        method.kwargs = {"schema": AutoSchema}  # what is extended, or it would be the project's default class
        return extend(method)

    return decorate


class SchemaView(Endpoint):
    @documented("schema", "This schema.", {200: (responses.DOCUMENT, "OpenAPI 3.")}, of_run=False)
    def get(self, request: Request) -> Response:
        schema = SchemaGenerator(urlconf="durableflows.api.urls").get_schema(public=True)  # type: ignore[no-untyped-call]
        schema["info"] = {"title": "durableflows", "version": "1"}
        schema["servers"] = [{"url": request.path.removesuffix("/schema/") or "/"}]
        return Response(schema)
