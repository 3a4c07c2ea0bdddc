"""For a project's own ModelAdmin."""

from typing import Any

from django.http import HttpRequest
from django.template.response import TemplateResponse

from durableflows.admin.pages import Page
from durableflows.admin.run_list import about
from durableflows.admin.run_rows import rows_of
from durableflows.client.context import database_for
from durableflows.operations.search import find_runs
from durableflows.store.starts import subject

RUNS_SHOWN = 10


class WorkflowRunsMixin:
    """Lists, on an object's page, the runs that were started with it. Put it before ModelAdmin."""

    def render_change_form(
        self,
        request: HttpRequest,
        context: dict[str, Any],
        add: bool = False,
        change: bool = False,
        form_url: str = "",
        obj: Any = None,
    ) -> Any:
        model_admin: Any = super()
        response = model_admin.render_change_form(request, context, add, change, form_url, obj)
        if obj is None or add or not isinstance(response, TemplateResponse):
            return response
        page = Page(request, self.admin_site, database_for(None, obj))  # type: ignore[attr-defined]
        if page.sees_runs and page.database in page.databases:
            name = subject(obj._meta.model, obj.pk)
            runs = list(about(find_runs(page.database), name)[: RUNS_SHOWN + 1])
            # Extends whichever template the admin chose, so that a project's own is kept.
            response.context_data = (response.context_data or {}) | {
                "durableflows_base": response.resolve_template(response.template_name),
                "durableflows_runs": rows_of(page, runs[:RUNS_SHOWN]),
                "durableflows_more": len(runs) > RUNS_SHOWN
                and page.url("workflowrun_changelist", subject=name),
            }
            response.template_name = "durableflows/change_form.html"
        return response
