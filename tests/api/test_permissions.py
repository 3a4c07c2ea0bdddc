import os
import subprocess
import sys

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from durableflows.api.urls import urlpatterns
from durableflows.models import AuditEntry, InboxItem
from tests.operations.flows import approval, pay

# method, path, body, permission, status when permitted
ENDPOINTS = [
    ("GET", "runs/", "", "view", 200),
    ("POST", "runs/", '{"workflow": "ops.approval"}', "start", 201),
    ("GET", "runs/open/", "", "view", 200),
    ("DELETE", "runs/failed/", "", "delete", 204),
    ("GET", "runs/open/history/", "", "view", 200),
    ("GET", "runs/failed/result/", "", "view", 200),
    ("GET", "runs/open/export/", "", "export", 200),
    ("POST", "runs/open/signal/", '{"name": "approve"}', "signal", 200),
    ("POST", "runs/open/query/", '{"name": "share"}', "query", 200),
    ("POST", "runs/open/ask/", '{"name": "add", "payload": 1}', "signal", 200),
    ("POST", "runs/open/cancel/", "", "cancel", 200),
    ("POST", "runs/open/terminate/", "", "terminate", 200),
    ("POST", "runs/open/pause/", "", "pause", 200),
    ("POST", "runs/open/resume/", "", "resume", 200),
    ("POST", "runs/failed/retry/", "", "retry", 200),
    ("POST", "runs/failed/fork/", '{"from_step": 0}', "fork", 201),
    ("GET", "workflows/", "", "view", 200),
    ("GET", "status/", "", "view", 200),
    ("GET", "schema/", "", "view", 200),
]


def client_of(name, permissions=(), **flags):
    user = User.objects.create(username=name, **flags)
    user.user_permissions.set(permissions)
    client = Client()
    client.force_login(user)
    return client


def test_the_matrix_has_every_endpoint():
    covered = {path.replace("open", "<str:run>").replace("failed", "<str:run>") for _, path, *_ in ENDPOINTS}
    assert covered == {str(each.pattern) for each in urlpatterns}


@pytest.mark.parametrize(("method", "path", "body", "permission", "status"), ENDPOINTS)
def test_only_its_own_permission_opens_an_endpoint(flows, outage, method, path, body, permission, status):
    approval.using(key="open").start()
    pay.using(key="failed").start(1)
    flows.advance(60)
    ours = Permission.objects.filter(content_type__app_label="durableflows")
    needed = ours.filter(codename=f"{permission}_workflowrun")
    refused = [
        Client(),
        client_of("plain"),
        client_of("staff", is_staff=True),
        client_of("all-but-that", ours.exclude(pk__in=needed), is_staff=True),
        client_of("inactive", needed, is_active=False),
    ]
    if permission != "view":
        refused.append(client_of("view-only", ours.filter(codename="view_workflowrun")))

    def request(client, path=path, method=method):
        return client.generic(method, f"/api/workflows/{path}", body, "application/json").status_code

    for client in refused:
        assert request(client) == 403
        assert request(client, path.replace("open", "no-such-run")) == 403  # keys cannot be probed
        assert request(client, method="OPTIONS") in (403, 405)
        assert method != "GET" or request(client, method="HEAD") == 403
    assert not AuditEntry.objects.exists()
    assert not InboxItem.objects.exists()
    assert request(client_of("permitted", needed)) == status
    assert [entry.who for entry in AuditEntry.objects.all()] == (
        [] if permission == "view" else ["permitted"]
    )


def test_a_session_needs_its_csrf_token(admin_user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    response = client.post("/api/workflows/runs/", {"workflow": "ops.approval"}, "application/json")
    assert response.status_code == 403
    assert "CSRF" in response.json()["detail"]


# DRF reads its defaults on import, so this takes a process of its own.
OPEN_PROJECT = """
import django
from django.conf import settings
settings.REST_FRAMEWORK = {
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.AllowAny"],
    "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.BasicAuthentication"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.BrowsableAPIRenderer"],
    "DEFAULT_VERSIONING_CLASS": "rest_framework.versioning.NamespaceVersioning",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "UNAUTHENTICATED_USER": None,
}
django.setup()
from django.test import Client
response = Client(SERVER_NAME="localhost").get("/api/workflows/runs/")
print(response.status_code, response["Content-Type"], response["WWW-Authenticate"])
"""


def test_it_stays_closed_in_a_project_whose_defaults_are_open():
    environment = os.environ | {"DJANGO_SETTINGS_MODULE": "tests.settings"}
    done = subprocess.run(
        [sys.executable, "-c", OPEN_PROJECT], env=environment, capture_output=True, text=True
    )
    assert done.stdout.startswith("401 application/json Basic"), done.stderr
