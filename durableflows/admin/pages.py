"""What every page shares: its database, the reader's permissions, links, and the admin around it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.apps import apps
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db import connections, router
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse

from durableflows.client.context import database_for
from durableflows.models import WorkflowRun

View = Callable[..., HttpResponse]
_TABS = (
    ("Overview", "workflowrun_overview"),
    ("Runs", "workflowrun_changelist"),
    ("Queues", "queue_changelist"),
    ("Schedules", "schedule_changelist"),
    ("Outbox", "outboxmessage_changelist"),
    ("Audit log", "auditentry_changelist"),
)


class Button(NamedTuple):
    label: str
    url: str
    primary: bool = False
    danger: bool = False


class Missing(Exception):
    """What a page is about does not exist. The arguments are a title and an explanation."""


def databases() -> list[str]:
    """Going by the settings and routers alone: one shard that is down must not stall the others' pages."""
    return [
        alias
        for alias in connections
        if connections[alias].vendor == "postgresql"
        and not connections[alias].settings_dict["TEST"]["MIRROR"]
        and router.allow_migrate_model(alias, WorkflowRun)
    ]


class Page:
    def __init__(self, request: HttpRequest, site: admin.AdminSite, database: str | None) -> None:
        self.request = request
        self.site = site
        self.databases = databases()
        home = database_for(None)
        if self.databases and home not in self.databases:  # only the shards hold runs
            home = self.databases[0]
        self.database = database or home
        self.scope = {} if self.database == home else {"database": self.database}

    def may(self, codename: str) -> bool:
        """Takes a permission of this app, with or without the app's label."""
        codename = codename.rpartition(".")[2]
        verb, _, name = codename.partition("_")
        model = apps.get_model("durableflows", name)
        if not self.site.is_registered(model):
            return False
        if verb == "view":
            return self.site.get_model_admin(model).has_view_permission(self.request)
        return self.request.user.has_perm(f"durableflows.{codename}")

    def require(self, codename: str) -> None:
        if not self.may(codename):
            raise PermissionDenied

    def url(self, name: str, /, *args: Any, **query: Any) -> str:
        address = reverse(f"admin:durableflows_{name}", args=args, current_app=self.site.name)
        given = {key: value for key, value in (self.scope | query).items() if value not in (None, "")}
        return f"{address}?{urlencode(given, doseq=True)}" if given else address

    def here(self, **changes: Any) -> str:
        """This page's address with other parameters. None takes one out."""
        query = dict(self.request.GET.lists()) | changes
        return "?" + urlencode({key: value for key, value in query.items() if value is not None}, doseq=True)

    @property
    def unfiltered(self) -> str:
        return "?" + urlencode(self.scope)

    @cached_property
    def sees_runs(self) -> bool:
        return self.may("view_workflowrun")

    @cached_property
    def tabs(self) -> list[tuple[str, str]]:
        return [(label, self.url(name)) for label, name in _TABS if self.may(f"view_{name.split('_')[0]}")]

    def render(
        self,
        template: str,
        title: str,
        *,
        tab: str = "",
        trail: Sequence[tuple[str, str]] = (),
        **context: Any,
    ) -> HttpResponse:
        """`trail` holds the breadcrumbs between the tab and this page."""
        home = dict(_TABS).get(tab, "workflowrun_changelist")
        crumbs = [(tab, self.url(home)), *trail] if tab and tab != title else trail
        if "X-Refresh" in self.request.headers:
            context["messages"] = ()  # showing them would take them from the page that they are meant for
        self.request.current_app = self.site.name
        shared = {
            "page": self,
            "title": title,
            "tab": tab,
            "crumbs": crumbs,
            "opts": WorkflowRun._meta,
            "switches": [(alias, self.url(home, database=alias)) for alias in self.databases] if tab else (),
        }
        context = self.site.each_context(self.request) | shared | context
        return TemplateResponse(self.request, f"durableflows/{template}.html", context)


class Pages(admin.ModelAdmin):
    """Puts a model in the admin with these routes only, so that Django's own forms cannot write its rows."""

    tab: str
    routes: Sequence[tuple[str, View, str]]  # the path, a function that takes a Page, and the URL's name

    def get_urls(self) -> list[URLPattern]:
        return [
            path(
                route,
                self.admin_site.admin_view(self._serving(view)),
                name=f"durableflows_{self.opts.model_name}_{name}",
            )
            for route, view, name in self.routes
        ]

    def _serving(self, view: View) -> View:
        def serve(request: HttpRequest, **arguments: Any) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            page = Page(request, self.admin_site, request.GET.get("database"))
            try:
                if page.scope:
                    _require_tables(page)
                return view(page, **arguments)
            except Missing as missing:
                title, text = missing.args
                response = page.render("notice", title, tab=self.tab, text=text)
                response.status_code = 404
                return response

        return serve

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission


def _require_tables(page: Page) -> None:
    if page.database not in page.databases:
        raise Http404("No database of this name holds runs.")
    if WorkflowRun._meta.db_table not in connections[page.database].introspection.table_names():
        raise Missing(
            "This database holds no runs",
            f"To keep runs there, run manage.py migrate durableflows --database {page.database}.",
        )
