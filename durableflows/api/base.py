"""What every endpoint shares. Of the project's DRF defaults, only authentication and throttling apply."""

from collections.abc import Callable, Mapping
from typing import IO, Any

from django.conf import settings
from django.db import transaction
from django.utils.cache import add_never_cache_headers
from drf_spectacular.openapi import AutoSchema
from rest_framework.exceptions import MethodNotAllowed
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.permissions import BasePermission
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import Serializer
from rest_framework.views import APIView

from durableflows import codec
from durableflows.api.errors import error_response
from durableflows.client.handles import Handle, get_handle
from durableflows.codec.refusals import too_large
from durableflows.conf import config
from durableflows.exceptions import InvalidValue
from durableflows.operations.actions import VIEW_PERMISSION
from durableflows.operations.databases import chosen_database


class PlainJsonParser(BaseParser):
    """Keeps each number's digits, for a Decimal further on."""

    media_type = "application/json"

    def parse(
        self,
        stream: IO[bytes],
        media_type: str | None = None,
        parser_context: Mapping[str, Any] | None = None,
    ) -> Any:
        limit = config().MAX_VALUE_BYTES
        try:
            if parser_context and int(parser_context["request"].META.get("CONTENT_LENGTH") or 0) > limit:
                raise too_large().error("The body")
            return codec.parse_plain(stream.read(limit + 1))
        except InvalidValue as error:
            error.field = ""  # it is the body as a whole
            raise


class AsciiJsonRenderer(JSONRenderer):
    ensure_ascii = True  # a refusal may quote a lone surrogate, which has no UTF-8


class HasRunPermission(BasePermission):
    def has_permission(self, request: Request, view: Any) -> bool:
        if not (request.user and request.user.is_authenticated):
            return False
        method = "GET" if request.method == "HEAD" else request.method
        if method not in view.permissions:
            raise MethodNotAllowed(request.method or "")
        self.message = f"This needs the permission {view.permissions[method]}."
        return request.user.has_perm(view.permissions[method])


class Endpoint(APIView):
    permissions: Mapping[str, str] = {"GET": VIEW_PERMISSION}  # by method
    permission_classes = (HasRunPermission,)
    parser_classes = (PlainJsonParser,)
    renderer_classes = (AsciiJsonRenderer,)
    content_negotiation_class = DefaultContentNegotiation
    metadata_class = None
    versioning_class = None
    schema = AutoSchema()
    http_method_names = ["get", "head", "post", "delete"]

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        """Each action has its own transaction, and a worker must see an ask while its request waits."""
        view = super().as_view(**initkwargs)
        for alias in settings.DATABASES:
            view = transaction.non_atomic_requests(alias)(view)
        return view

    def get_exception_handler(self) -> Callable[..., Response | None]:
        return error_response

    def finalize_response(self, request: Request, response: Response, *args: Any, **kwargs: Any) -> Response:
        add_never_cache_headers(response)  # a site-wide cache does not know who may see this
        return super().finalize_response(request, response, *args, **kwargs)

    def database(self) -> str:
        return chosen_database(self.request.query_params.get("database") or None)

    def handle(self, run: str) -> Handle[Any]:
        return get_handle(run, database=self.database())

    def read(self, shape: type[Serializer[Any]], data: Any) -> dict[str, Any]:
        serializer = shape(data={} if data is None else data)
        serializer.is_valid(raise_exception=True)
        given = dict(serializer.validated_data)
        given.pop("database", None)
        return given
