"""Which page is at which address. Each needs its model's view permission, and an action its own as well."""

from django.contrib import admin

from durableflows.admin import audit, outbox, overview, run_actions, run_list, run_page, schedules
from durableflows.admin.pages import Pages
from durableflows.models import AuditEntry, OutboxMessage, Queue, Schedule, WorkflowRun


class RunPages(Pages):
    tab = "Runs"
    routes = (
        ("", run_list.run_list, "changelist"),
        ("overview/", overview.overview, "overview"),
        ("start/", run_actions.start, "start"),
        ("actions/<str:action>/", run_actions.act, "act"),
        ("<str:object_id>/", run_page.run_page, "change"),
        ("<str:object_id>/download/", run_page.download, "download"),
        ("<str:object_id>/export/", run_page.export, "export"),
        ("<str:object_id>/values/<str:part>/", run_page.run_value, "value"),
        ("<str:object_id>/history/<int:position>/attempts/", run_page.attempts, "attempts"),
        ("<str:object_id>/history/<int:position>/<str:part>/", run_page.entry_value, "entry_value"),
    )


class QueuePages(Pages):
    tab = "Queues"
    routes = (
        ("", overview.queue_list, "changelist"),
        ("actions/<str:action>/", overview.queue_action, "act"),
    )


class SchedulePages(Pages):
    tab = "Schedules"
    routes = (
        ("", schedules.schedule_list, "changelist"),
        ("<int:object_id>/<str:action>/", schedules.schedule_action, "act"),
    )


class OutboxPages(Pages):
    tab = "Outbox"
    routes = (
        ("", outbox.message_list, "changelist"),
        ("deliveries/<str:delivery>/<str:action>/", outbox.delivery_action, "act"),
        ("<str:object_id>/", outbox.message_page, "change"),
        ("<str:object_id>/payload/", outbox.message_payload, "payload"),
    )


class AuditPages(Pages):
    tab = "Audit log"
    routes = (("", audit.audit_log, "changelist"),)


def register(site: admin.AdminSite) -> None:
    """Adds the pages to an admin site. The default site has them already."""
    site.register(WorkflowRun, RunPages)
    site.register(Queue, QueuePages)
    site.register(Schedule, SchedulePages)
    site.register(OutboxMessage, OutboxPages)
    site.register(AuditEntry, AuditPages)
