"""Every refusal has one shape: {"code", "detail", "field"}."""

from typing import Any

from rest_framework import exceptions
from rest_framework.response import Response
from rest_framework.settings import api_settings

from durableflows.exceptions import (
    DurableFlowsError,
    InvalidValue,
    KeyConflict,
    RunEnded,
    RunNotFound,
    ValueTooLarge,
)
from durableflows.operations.actions import HandlerFailed

_ANSWERS = (
    (ValueTooLarge, 413, "too_large"),
    (InvalidValue, 400, "invalid"),
    (RunNotFound, 404, "not_found"),
    (KeyConflict, 409, "key_conflict"),
    (RunEnded, 409, "run_ended"),
    (HandlerFailed, 422, "rejected"),
    (DurableFlowsError, 409, "refused"),
)


def error_response(error: Exception, context: Any) -> Response | None:
    headers, field = {}, None
    if isinstance(error, DurableFlowsError):
        status, code = next((status, code) for kind, status, code in _ANSWERS if isinstance(error, kind))
        detail, field = str(error), error.field if isinstance(error, InvalidValue) else None
    elif isinstance(error, exceptions.ValidationError):
        status, code = 400, "invalid"
        field, detail = _first_problem(error.detail)
    elif isinstance(error, exceptions.APIException):
        status, code, detail = error.status_code, error.default_code, str(error.detail)
        for header, attribute in (("WWW-Authenticate", "auth_header"), ("Retry-After", "wait")):
            if value := getattr(error, attribute, None):
                headers[header] = str(value)
    else:
        return None
    return Response({"code": code, "detail": detail, "field": field or None}, status, headers=headers)


def _first_problem(detail: Any) -> tuple[str, str]:
    path = []
    while isinstance(detail, dict | list):
        if isinstance(detail, list):
            detail = detail[0]
            continue
        name, detail = next(iter(detail.items()))
        if name != api_settings.NON_FIELD_ERRORS_KEY:
            path.append(str(name)[:255])
    field = ".".join(path)
    return field, f"{field}: {detail}" if field else str(detail)
