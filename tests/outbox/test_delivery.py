"""Publishing and delivering, in the test's own thread."""

from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils import timezone

from durableflows import (
    InvalidValue,
    Refused,
    Retry,
    RunEnded,
    RunNotFound,
    apublish,
    atomic_step,
    get_handle,
    held_deliveries,
    outbox_handler,
    publish,
    retry_delivery,
    skip_delivery,
    sleep,
    step,
    unhandled_messages,
    workflow,
)
from durableflows.models import OutboxMessage, WorkflowRun
from durableflows.models.outbox import OutboxSubscription
from durableflows.outbox.holds import deliveries_of
from durableflows.store import dispatch, outbox
from durableflows.store.sessions import DjangoSession
from durableflows.testing import Flows
from tests.app.models import Account

got, audited, broken = [], [], set()
TENANT = ContextVar("tenant", default=None)


@pytest.fixture(autouse=True)
def _forget():
    for seen in (got, audited, broken):
        seen.clear()


@pytest.fixture
def late_handler():
    """Declares a handler midway through a test, as a deploy would."""
    yield lambda *topics, **options: outbox_handler(*topics, name="late", **options)(_late)
    outbox.subscribe("late", (), "default")


def _late(message):
    got.append(message)


@outbox_handler("parcel.*", "parcel.sent", retry=Retry(attempts=2))
def receive(message):
    if isinstance(message.payload, str) and message.payload in broken:
        audited.append(message)
        raise ConnectionError("down")
    got.append(message)
    return object()


@outbox_handler("parcel.lost", "100%_sure")
async def audit(message):
    audited.append(message)


@outbox_handler("tenant.seen")
def note_tenant(message):
    got.append(TENANT.get())


class Tenants:
    def capture(self):
        return {"tenant": TENANT.get()}

    @contextmanager
    def around(self, context, info):
        token = TENANT.set(context.get("tenant"))
        yield
        TENANT.reset(token)


@atomic_step
def publish_then_fail():
    publish("parcel.sent", "never")
    raise ValueError("rolled back")


@step
def publish_in_step():
    publish("parcel.sent", "step", key="w")


@workflow
def announce(account):
    message = publish("parcel.sent", {"account": account}, key="w")
    sleep(60)
    with suppress(ValueError):
        publish_then_fail()
    publish_in_step()
    sleep(60)
    return message


def payloads(messages=got):
    return [message.payload for message in messages]


def test_each_matching_handler_gets_the_message_once(flows):
    payload = {"total": Decimal("1.50"), "text": 'a"\\\0é', 3: (None, b"\xff"), "$model": 1}
    sent = publish("parcel.lost", payload, key='k"\\ é')
    publish("parcel.sent")
    flows.drain()
    assert [(m.id, m.topic, m.key, m.payload, m.attempt) for m in audited] == [
        (sent, "parcel.lost", 'k"\\ é', payload, 1)
    ]
    assert sorted(m.topic for m in got) == ["parcel.lost", "parcel.sent"]
    runs = deliveries_of("default", OutboxMessage.objects.all())[sent]
    assert [(run.status, run.options["message"]) for run in runs] == [("succeeded", str(sent))] * 2


def test_only_the_star_is_a_wildcard(flows):
    for topic in ("100%_sure", "100 x_sure", "100%xsure", "parcelx", "a.parcel.sent"):
        publish(topic)
    flows.drain()
    assert [m.topic for m in got + audited] == ["100%_sure"]
    assert unhandled_messages().count() == 4


def test_a_rolled_back_savepoint_takes_its_message_along(flows):
    publish("parcel.sent", 1, key=7)
    with suppress(KeyError), transaction.atomic():
        publish("parcel.sent", 2, key=7)
        raise KeyError
    async_to_sync(apublish)("parcel.sent", 3, key=7)
    flows.drain()
    assert payloads() == [1, 3]


@pytest.mark.parametrize(("mend", "expected"), [(retry_delivery, ["a1", "a2"]), (skip_delivery, ["a2"])])
def test_a_delivery_out_of_attempts_holds_only_its_own_key(flows, mend, expected):
    broken.add("a1")
    sent = [publish("parcel.sent", name, key=name[0]) for name in ("a1", "a2", "b1")]
    flows.advance(3600)
    assert payloads() == ["b1"]
    assert [(m.id, m.attempt) for m in audited] == [(sent[0], 1), (sent[0], 2)]
    (held,) = held_deliveries()
    assert "down" in held.reason

    broken.clear()
    mend(get_handle(held.pk))
    flows.drain()
    assert payloads() == ["b1", *expected]
    assert not held_deliveries()
    with pytest.raises(RunEnded):
        mend(get_handle(held.pk))


def test_a_held_key_flows_for_other_handlers(flows):
    broken.add("x")
    publish("parcel.sent", "x", key="a")
    publish("parcel.lost", "y", key="a")
    flows.advance(3600)
    assert (payloads(), payloads(audited).count("y")) == ([], 1)


def test_skipping_a_later_delivery_keeps_the_order(flows):
    broken.add("1")
    sent = [publish("parcel.sent", name, key="a") for name in "123"]
    flows.advance(3600)
    first, second, _ = (get_handle(deliveries_of(None, OutboxMessage.objects.all())[pk][0].pk) for pk in sent)
    with pytest.raises(Refused):
        retry_delivery(second)
    skip_delivery(second)
    flows.drain()
    assert got == []
    broken.clear()
    retry_delivery(first)
    flows.drain()
    assert payloads() == ["1", "3"]


def test_only_a_delivery_can_be_skipped(flows):
    with pytest.raises(RunNotFound):
        skip_delivery(publish_in_step.start())


def test_unhandled_messages_wait_in_order_for_a_handler(flows, late_handler):
    publish("invoice.made", 0, key="a")
    for _ in range(2100):  # more than a page
        publish("noise")
    publish("invoice.made", 1, key="a")
    flows.drain()
    assert unhandled_messages().count() == 2102
    assert not dispatch.survey(DjangoSession("default")).messages

    publish("invoice.paid", 2, key="a")
    late_handler("invoice.*")
    publish("invoice.paid", 3, key="a")
    flows.drain()
    assert payloads() == [0, 1, 2, 3]
    assert unhandled_messages().count() == 2100


def test_a_handler_known_only_to_the_publisher_gets_its_delivery(flows, late_handler):
    late_handler("parcel.sent")
    publish("parcel.sent")
    outbox.subscribe("late", (), "default")
    flows.drain()
    assert len(got) == 2


def test_a_removed_handler_is_forgotten(flows, late_handler):
    late_handler("invoice.*")
    flows.drain()
    outbox.subscribe("late", (), "default")
    OutboxSubscription.objects.update(seen_at=timezone.now() - timedelta(minutes=2))
    publish("invoice.made")
    publish("parcel.sent", 1)
    flows.drain()
    assert (payloads(), unhandled_messages().count()) == ([1], 1)


def test_a_key_stays_in_order_when_its_handler_changes_queue(flows, late_handler):
    late_handler("invoice.*", queue="old")
    publish("invoice.made", 1, key="a")
    session = DjangoSession("default")
    while dispatch.make_due(session, dispatch.survey(session), print):
        pass
    first = get_handle(WorkflowRun.objects.get().pk)
    first.pause()
    late_handler("invoice.*", queue="new")
    publish("invoice.made", 2, key="a")
    flows.drain()
    assert got == []
    first.resume()
    flows.drain()
    assert payloads() == [1, 2]
    assert list(WorkflowRun.objects.order_by("pk").values_list("queue", flat=True)) == ["old", "new"]


def test_a_workflow_publishes_once_and_is_named_as_the_publisher(flows):
    account = Account.objects.create(name="a")
    handle = announce.start(account)
    flows.advance(200)
    assert payloads() == [{"account": account}, "step"]
    assert (got[0].id, got[0].payload["account"].name) == (handle.result(), "a")
    published = OutboxMessage.objects.filter(run=handle.id).order_by("position")
    assert [message.position for message in published] == [0, 3]


def test_a_deleted_row_in_a_payload_holds_the_delivery(flows):
    account = Account.objects.create(name="a")
    publish("parcel.sent", account)
    subject = f"app.account:{account.pk}"
    account.delete()
    flows.drain()
    (held,) = held_deliveries()
    assert "does not exist" in held.reason
    assert held.subjects == [subject]


def test_middleware_context_reaches_the_handler(flows, settings):
    settings.DURABLEFLOWS = {"MIDDLEWARE": [f"{__name__}.Tenants"]}
    token = TENANT.set("acme")
    publish("tenant.seen")
    TENANT.reset(token)
    flows.drain()
    assert got == ["acme"]


@pytest.mark.django_db(databases=["default", "shard"])
def test_a_message_is_in_the_database_asked_for_or_that_of_its_rows():
    account = Account.objects.using("shard").create(name="a")
    publish("parcel.sent", 1, key="a", database="shard")
    publish("parcel.sent", account, key="a")
    with pytest.raises(InvalidValue, match="shard"):
        publish("parcel.sent", account, database="default")
    with Flows("shard") as flows:
        flows.drain()
    assert payloads() == [1, account]
    assert not OutboxMessage.objects.exists()


def test_pruning_takes_only_messages_whose_deliveries_have_all_ended(flows):
    broken.add("x")
    held, unhandled = publish("parcel.lost", "x"), publish("noise")
    publish("parcel.sent", 1)
    publish("parcel.sent", 2)
    flows.advance(100)
    assert outbox.prune_messages("default", timezone.now() - timedelta(hours=1), 10) == 0
    get_handle(WorkflowRun.objects.filter(status="succeeded").latest("pk").pk).delete()
    later = timezone.now() + timedelta(hours=1)
    assert [outbox.prune_messages("default", later, 1) for _ in range(3)] == [1, 1, 0]
    assert set(OutboxMessage.objects.values_list("pk", flat=True)) == {held, unhandled}

    OutboxMessage.objects.all().delete()
    broken.clear()
    retry_delivery(get_handle(held_deliveries().get().pk))
    flows.drain()
    assert payloads()[-1] == "x"


@pytest.mark.parametrize(
    ("topic", "payload", "key"),
    [
        ("", 1, None),
        ("a.*", 1, None),
        ("a ", 1, None),
        (7, 1, None),
        ("a", object(), None),
        ("a", 1, "k" * 256),
    ],
)
def test_a_refusal_leaves_the_transaction_usable(db, topic, payload, key):
    with pytest.raises(InvalidValue):
        publish(topic, payload, key=key)
    assert not OutboxMessage.objects.exists()


def test_a_wrong_declaration_is_refused():
    with pytest.raises(ImproperlyConfigured, match="which topics"):
        outbox_handler(_late)
    with pytest.raises(ImproperlyConfigured, match="one argument"):
        outbox_handler("a")(lambda: None)
    with pytest.raises(InvalidValue, match="only wildcard"):
        outbox_handler("a.?")
    with pytest.raises(InvalidValue, match="retry"):
        outbox_handler("a", retries=3)
