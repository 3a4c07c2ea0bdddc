"""Run by test_other_project.py, under this project's settings."""

from datetime import datetime, timedelta

from django.test import TestCase
from django.urls import reverse

from durableflows import create_schedule, publish
from durableflows.models import AuditEntry, WorkflowRun, WorkflowStep
from durableflows.testing import Flows
from tests.admin import workflows
from tests.admin.project.models import Parcel, Person
from tests.admin.support import follow, links_of, text_of


class Visit(TestCase):
    def setUp(self):
        self.person = Person.objects.create(email="on-call@example.com")
        self.client.force_login(self.person)
        self.flows = self.enterContext(Flows())

    def test_every_page_stays_on_its_site_and_shows_local_time(self):
        handle = workflows.order.using(key="order-1").start()
        publish("desk.parcel", 1, key="held")
        create_schedule("digest", workflows.echo, "@daily", args=(1,))
        self.flows.advance(1)
        WorkflowStep.objects.filter(run=handle.id, position=1).update(position=1234)
        WorkflowRun.objects.filter(pk=handle.id).update(failed_position=1234)
        started = WorkflowRun.objects.get(pk=handle.id).created_at
        assert abs(started - datetime.now()) < timedelta(minutes=5)

        runs = self.client.get("/office/durableflows/workflowrun/", {"since": started.date()})
        run = follow(self.client, runs, "order-1")
        assert f"Started {started:%Y-%m-%d %H:%M:%S}" in text_of(run)
        assert links_of(run)["step desk.ship"].endswith("#entry-1234")
        tabs = [follow(self.client, run, label) for label, _ in run.context["page"].tabs]
        for response in (run, *tabs):
            self.assertNotContains(response, 'href="/admin/')
        retry = {"run": handle.id}
        self.assertContains(self.client.post(links_of(run)["Retry"], retry, follow=True), "Retrying run")
        assert AuditEntry.objects.get().who == "on-call@example.com"

    def test_the_mixin_lists_an_objects_runs_to_those_who_may_view_runs(self):
        parcel, other = (Parcel.objects.create(code=code) for code in ("a/b_1", "other"))
        address = reverse("office:project_parcel_change", args=["a_2Fb_5F1"])
        assert "No run was started with this parcel" in text_of(self.client.get(address))
        workflows.echo.using(key="not-this").start(other)
        for number in range(11):
            workflows.echo.using(key=f"run-{number}").start(parcel)

        response = self.client.get(address)
        assert "The project's own block Workflow runs" in text_of(response)
        assert "not-this" not in text_of(response)
        assert len(follow(self.client, response, "Show all").context["runs"]) == 11
        assert links_of(follow(self.client, response, "run-10"))["project.parcel:a/b_1"] == address
        assert "Workflow runs" not in text_of(self.client.get(reverse("office:project_parcel_add")))
        Person.objects.update(sees_runs=False)
        assert "Workflow runs" not in text_of(self.client.get(address))
