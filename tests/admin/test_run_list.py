from datetime import timedelta

import pytest
from django.utils import timezone

from durableflows.admin import paging
from tests.admin import workflows
from tests.admin.support import follow, links_of, text_of, url


def listed(client, **query):
    return [row["key"] for row in client.get(url("workflowrun_changelist", **query)).context["runs"]]


def test_search_forgives_case_and_spaces(admin_client, failed, waiting):
    for text in (" ORDER-4711 ", "4711", str(failed.id).upper(), "region = eu", "eu"):
        assert listed(admin_client, q=text) == ["Order-4711"], text


def test_filters(admin_client, failed, waiting):
    workflows.echo.using(key="elsewhere", queue="slow").start(1)
    today = timezone.localtime().date()
    assert listed(admin_client, status="failed") == ["Order-4711"]
    assert listed(admin_client, status="open") == ["elsewhere", "order-4712"]
    assert listed(admin_client, workflow="desk.approval") == ["order-4712"]
    assert listed(admin_client, queue="slow") == ["elsewhere"]
    assert len(listed(admin_client, since=today - timedelta(1), until=today + timedelta(1))) == 3
    assert len(listed(admin_client, since="0001-01-01", until="9999-12-31")) == 3
    assert listed(admin_client, until=today - timedelta(2)) == []
    assert listed(admin_client, since=today + timedelta(2)) == []


def test_each_row_says_why_the_run_is_where_it_is(admin_client, failed, waiting):
    workflows.echo.start(1)
    text = text_of(admin_client.get(url("workflowrun_changelist")))
    assert "Failed CarrierDown: the label service is unavailable" in text
    assert "Waiting Waiting for signal 'approve'" in text
    assert "Queued No worker is running" in text


def test_paging_visits_each_run_once_in_both_directions(admin_client, flows, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    for number in range(5):
        workflows.echo.using(key=str(number)).start(1)
    workflows.approval.start()
    response, seen = admin_client.get(url("workflowrun_changelist", workflow="desk.echo")), []
    for label in ("Older", "Older", "Newer", "Newer"):
        response = follow(admin_client, response, label)
        seen.append("".join(row["key"] for row in response.context["runs"]))
    assert seen == ["21", "0", "21", "43"]
    assert "Newer" not in links_of(response)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, "No runs yet"),
        ({"q": "nothing"}, "No run matches"),
        ({"q": "a\0b"}, "Search: Null characters are not allowed"),
        ({"since": "yesterday"}, "Started from: Enter a valid date"),
        ({"status": "lost"}, "Status: Select a valid choice"),
        ({"parent": "7"}, "Parent: Enter a valid UUID"),
        ({"after": "junk", "before": "\0"}, "No runs yet"),
    ],
)
def test_an_empty_list_explains_itself(admin_client, query, expected):
    assert expected in text_of(admin_client.get(url("workflowrun_changelist", **query)))
