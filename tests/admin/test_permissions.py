"""Every page and action, for each kind of user."""

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.db import transaction
from django.test import Client

from durableflows import create_schedule, held_deliveries, publish
from durableflows.admin.run_wording import WORDING
from durableflows.models import AuditEntry, OutboxMessage, Queue, Schedule, WorkflowRun
from tests.admin import workflows
from tests.admin.support import links_of, run_url, url, user_with

RUNS, OUTBOX = "view_workflowrun", "view_outboxmessage"


@pytest.fixture
def cases(flows, failed, waiting):
    """Each is an address, the permissions that it needs, and for an action what to post."""
    paused = workflows.approval.start()
    paused.pause()
    publish("desk.parcel", 1, key="held")
    flows.drain()
    message, held = OutboxMessage.objects.get().pk, held_deliveries().get().pk
    schedule = create_schedule("desk-digest", workflows.echo, "@daily", args=(1,)).describe().pk
    targets = {"retry": failed, "delete": failed, "fork": failed, "resume": paused}
    fields = {"name": "double", "arguments": "[1]", "from_step": "0"}
    dates = {"start": "2020-01-01T00:00", "end": "2020-01-01T00:00"}
    found = [
        *((url(f"workflowrun_{name}"), [RUNS], None) for name in ("changelist", "overview")),
        *((url(f"workflowrun_{name}", failed.id), [RUNS], None) for name in ("change", "download")),
        (url("workflowrun_value", failed.id, "input"), [RUNS], None),
        (url("workflowrun_attempts", failed.id, 1), [RUNS], None),
        (url("workflowrun_entry_value", failed.id, 1, "error"), [RUNS], None),
        (url("workflowrun_export", failed.id), [RUNS, "export_workflowrun"], None),
        (url("workflowrun_start"), [RUNS, "start_workflowrun"], {"workflow": "desk.order"}),
        (url("queue_changelist"), ["view_queue"], None),
        (url("schedule_changelist"), ["view_schedule"], None),
        (url("auditentry_changelist"), ["view_auditentry"], None),
        (url("outboxmessage_changelist"), [OUTBOX], None),
        *((url(f"outboxmessage_{name}", message), [OUTBOX], None) for name in ("change", "payload")),
        *(
            (url("outboxmessage_act", held, name), [OUTBOX, f"{name}_outboxmessage"], {})
            for name in ("retry", "skip")
        ),
        *((url("queue_act", name, queue="default"), ["change_queue"], {}) for name in ("pause", "resume")),
        *(
            (url("schedule_act", schedule, name), ["change_schedule"], dates)
            for name in ("pause", "resume", "run", "backfill")
        ),
        (url("schedule_act", schedule, "delete"), ["view_schedule", "delete_schedule"], {}),
    ]
    for name in WORDING:
        run = targets.get(name, waiting).id
        found.append(
            (url("workflowrun_act", name, run=run), [RUNS, f"{name}_workflowrun"], fields | {"run": run})
        )
    return found


def client_of(user):
    client = Client()
    if user:
        client.force_login(user)
    return client


def test_the_matrix(cases):
    every = set(
        Permission.objects.filter(content_type__app_label="durableflows").values_list("codename", flat=True)
    )
    viewing = {name for name in every if name.startswith("view_")}
    outsiders = [client_of(None), client_of(user_with(*every, is_staff=False))]
    staff, viewer, reached = client_of(user_with()), client_of(user_with(*viewing)), set()

    for address, needed, form in cases:
        # As in Django's own pages, whoever may change a model may view it.
        lacking = every - {needed[-1], needed[-1].replace("view_", "change_")}
        denied = [staff, client_of(user_with(*lacking)), *([] if set(needed) <= viewing else [viewer])]
        if len(needed) > 1:
            denied.append(client_of(user_with(needed[-1])))
        for client in outsiders:
            for response in (client.get(address), client.post(address, form)):
                assert response.url.startswith("/admin/login/"), address
        for client in denied:
            assert client.get(address).status_code == client.post(address, form).status_code == 403, address
        assert not AuditEntry.objects.exists(), address

        permitted = client_of(user_with(*needed))
        with transaction.atomic():
            response = permitted.get(address)
            assert response.status_code == 200, address
            reached.add(response.resolver_match.url_name)
            if form is not None:
                assert not AuditEntry.objects.exists(), f"a GET of {address} acted"
                assert permitted.post(address, form, follow=True).status_code == 200, address
                assert AuditEntry.objects.get().who == response.wsgi_request.user.username, address
            transaction.set_rollback(True)

    models = (WorkflowRun, Queue, Schedule, OutboxMessage, AuditEntry)
    assert reached == {route.name for model in models for route in admin.site.get_model_admin(model).urls}


def test_a_viewer_is_offered_no_link_that_is_refused(cases, failed, waiting):
    for permission in (RUNS, OUTBOX, "view_queue", "view_schedule", "view_auditentry"):
        client = client_of(user_with(permission))
        pages = [address for address, needed, _ in cases if needed == [permission]]
        pages += [run_url(waiting), run_url(held_deliveries().get())] if permission == RUNS else []
        links = {
            link for page in pages for link in links_of(client.get(page)).values() if "durableflows/" in link
        }
        for link in links - {link for link in links if "database=shard" in link}:
            assert client.get(link).status_code == 200, link


def test_djangos_own_forms_are_no_way_round(admin_client, cases, failed):
    AuditEntry.objects.create(who="someone", action="start")
    Queue.objects.create(name="default")
    for model in (WorkflowRun, Queue, Schedule, OutboxMessage, AuditEntry):
        before, base = (
            list(model.objects.order_by("pk").values()),
            url(f"{model._meta.model_name}_changelist"),
        )
        pk = model.objects.first().pk
        admin_client.post(base, {"action": "delete_selected", "_selected_action": pk, "post": "yes"})
        for path in (
            "add/",
            f"{pk}/change/",
            f"{pk}/history/",
            *([] if model is Schedule else [f"{pk}/delete/"]),
        ):
            assert admin_client.post(base + path, {"post": "yes"}).status_code == 404, path
        assert list(model.objects.order_by("pk").values()) == before
