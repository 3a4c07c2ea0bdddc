from durableflows import create_schedule, held_deliveries, pause_queue
from durableflows.models import OutboxMessage, Schedule
from tests.admin import workflows
from tests.admin.support import act, run_url, url

MARKUP = "\"'><x-y on=1>&amp;"


def test_markup_stays_text_on_every_page(admin_client, admin_user, flows):
    admin_user.username = MARKUP
    admin_user.save()
    options = {"key": MARKUP, "tags": {MARKUP: MARKUP}, "queue": MARKUP, "concurrency_key": MARKUP}
    handle = workflows.everything.using(**options).start(MARKUP)
    flows.advance(2)
    responses = [admin_client.get(run_url(handle)), admin_client.get(url("workflowrun_changelist"))]
    responses += [
        act(admin_client, "query", handle, name=MARKUP),
        act(admin_client, "signal", handle, name=MARKUP),
    ]
    flows.drain()
    assert handle.status() == "failed"
    pause_queue(MARKUP)
    schedule = create_schedule(MARKUP, workflows.echo, "@daily", args=(1,)).describe()
    Schedule.objects.update(error=MARKUP)
    addresses = [
        run_url(handle),
        run_url(held_deliveries().get()),
        url("workflowrun_attempts", handle.id, handle.history()[-1].position),
        url("workflowrun_changelist"),
        url("workflowrun_changelist", q=MARKUP, workflow=MARKUP, queue=MARKUP, status=MARKUP, subject=MARKUP),
        url("workflowrun_overview"),
        url("workflowrun_act", "fork", run=handle.id, from_step=MARKUP),
        url("queue_changelist"),
        url("queue_act", "resume", queue=MARKUP),
        url("schedule_changelist"),
        url("schedule_act", schedule.pk, "pause"),
        url("outboxmessage_changelist"),
        url("outboxmessage_change", OutboxMessage.objects.get().pk),
        url("auditentry_changelist"),
    ]
    for response in [*responses, *map(admin_client.get, addresses)]:
        page = response.content.decode()
        assert "<x-y" not in page, response.request
        assert "&lt;x-y on=1&gt;&amp;amp;" in page.partition('id="content-start"')[2], response.request
