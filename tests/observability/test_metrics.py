import pytest
from django.contrib.auth.models import Permission, User
from prometheus_client.parser import text_string_to_metric_families

from durableflows.contrib.metrics import MetricsView
from tests.operations.flows import approval, buggy, pay


def test_a_scrape_reads_the_tables(flows, client):
    pay.start_many([(1,)] * 3)
    buggy.start()
    flows.drain()
    awkward = 'a "queue"\n\\'
    approval.using(queue=awkward).start_many([()] * 2)
    text = client.get("/metrics", headers={"Authorization": "Bearer scrape-me"}).content.decode()
    values = {
        (
            sample.name.removeprefix("durableflows_"),
            *(v for k, v in sample.labels.items() if k != "database"),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert (values["queue_backlog", awkward], values["queue_backlog", "default"]) == (2, 0)
    assert (values[("blocked_runs",)], values[("workers",)], values["problems", "no_worker"]) == (1, 0, 1)
    assert values["runs_ended_per_second", "succeeded"] == pytest.approx(3 / 300)


def test_only_the_token_or_the_permission_opens_it(db, client, rf):
    for header in ("", "Bearer", "Bearer wrong", "Basic scrape-me", "Bearer é"):
        assert client.get("/metrics", headers={"Authorization": header}).status_code == 403
    for token in (None, "", " "):
        assert (
            MetricsView.as_view(token=token)(rf.get("/", headers={"Authorization": "Bearer "})).status_code
            == 403
        )

    user = User.objects.create(username="staff", is_staff=True)
    client.force_login(user)
    assert client.get("/metrics").status_code == 403
    user.user_permissions.add(Permission.objects.get(codename="view_workflowrun"))
    assert client.get("/metrics").status_code == 200
    assert client.get("/metrics?database=nowhere").status_code == 400
