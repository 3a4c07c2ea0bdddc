import contextvars
from datetime import timedelta

import pytest
from django.utils import translation

from durableflows import (
    InvalidValue,
    Retry,
    RetryAfter,
    UsageError,
    WaitTimeout,
    atomic_step,
    continue_as_new,
    create_schedule,
    current_step,
    now,
    schedule,
    sleep,
    step,
    wait_for_signal,
    workflow,
)
from durableflows.models import WorkflowRun
from tests.app.models import Row

MONTH = timedelta(days=30)
tenant = contextvars.ContextVar("tenant", default=None)


@atomic_step
def bill(month):
    Row.objects.create(run="invoice", step=month)


@workflow
def subscription():
    moments = [now()]
    for month in range(12):
        sleep(MONTH)
        bill(month)
        moments.append(now())
    return moments


@step(retry=Retry(attempts=3, initial=3600, max_delay=7200, jitter=0))
def third_time_lucky():
    if current_step().attempt < 3:
        raise ConnectionError
    return "done"


@step(retry=Retry(attempts=None))
def never_works(delay):
    raise RetryAfter(delay)


@workflow(queue="metered")
def metered():
    bill(0)
    bill(1)


@workflow
def for_ever(pause):
    sleep(pause)
    continue_as_new(pause)


@workflow
def unanswered():
    wait_for_signal("approve")


@workflow(timeout=3600)
def buggy():
    return {}["typo"]


@workflow
def buggy_child():
    return {}["typo"]


@workflow
def parent_of_buggy():
    buggy_child()


@schedule("0 3 * * *")
@workflow
def kit_nightly(scheduled_at):
    bill(scheduled_at.hour)


@step
def swap_tenant():
    seen = tenant.get(), translation.get_language()
    tenant.set("leaked")
    return seen


def test_a_year_of_monthly_billing(flows):
    handle = subscription.start()
    flows.advance(6 * MONTH - timedelta(hours=1))
    assert Row.objects.count() == 5
    flows.advance(6 * MONTH + timedelta(hours=1))
    assert list(Row.objects.order_by("pk").values_list("step", flat=True)) == list(range(12))
    first, *later = handle.result()
    assert [(moment - first).days for moment in later] == list(range(30, 361, 30))


def test_advance_moves_the_clock_by_the_duration(flows):
    subscription.start()
    before = flows.now()
    flows.advance(timedelta(days=45))
    assert timedelta(days=45) <= flows.now() - before < timedelta(days=45, minutes=1)
    with pytest.raises(InvalidValue, match="cannot go back"):
        flows.advance(-1)


def test_advance_goes_through_retries(flows):
    handle = third_time_lucky.start()
    flows.advance(3600)
    assert handle.history()[0].attempts == 2
    flows.advance(7200)
    assert handle.result() == "done"


def test_advance_goes_through_rate_limits_and_replays_spend_none(flows, settings):
    settings.DURABLEFLOWS = {"QUEUES": {"metered": {"rate": "1/h"}}}
    handles = metered.start_many([()] * 5)
    flows.advance(timedelta(hours=2, minutes=30))
    assert [handle.status() for handle in handles] == ["succeeded"] * 3 + ["queued"] * 2
    flows.run(metered)
    assert Row.objects.count() == 12


def test_declared_schedules_fire_once_started(flows):
    flows.advance(timedelta(days=2))
    assert not WorkflowRun.objects.exists()
    assert "start_schedules()" in flows.histories()
    flows.start_schedules(kit_nightly)
    flows.advance(timedelta(days=3))
    assert list(Row.objects.values_list("step", flat=True)) == [3, 3, 3]
    with pytest.raises(UsageError, match="No @schedule is declared"):
        flows.start_schedules(subscription)


def test_a_schedule_that_the_test_creates_fires(flows):
    create_schedule("kit-hourly", metered, every=3600)
    flows.advance(timedelta(hours=2, minutes=30))
    assert Row.objects.count() == 4


def test_run_stops_at_a_wait_that_nothing_ends(flows):
    with pytest.raises(WaitTimeout, match="(?s)Waiting for signal 'approve'.*Nothing that is due"):
        flows.run(unanswered)


def test_run_stops_at_a_bug_instead_of_skipping_to_the_timeout(flows):
    with pytest.raises(WaitTimeout, match="blocked.*KeyError") as failure:
        flows.run(buggy)
    assert isinstance(failure.value.__cause__, KeyError)


def test_run_names_the_blocked_child_that_it_waits_for(flows):
    with pytest.raises(WaitTimeout, match="buggy_child .* is blocked: KeyError"):
        flows.run(parent_of_buggy)


@pytest.mark.parametrize(
    ("endless", "pause", "message"),
    [
        (for_ever, 3600, "more than 10 times"),
        (for_ever, 0, "continued as new"),
        (never_works, 3600, "next timer"),
        (never_works, 0, "retried a step"),
    ],
)
def test_nothing_loops_for_ever(flows, endless, pause, message):
    flows.max_wakeups = 10
    with pytest.raises(AssertionError, match=message):
        flows.run(endless, pause)


def test_a_schedule_does_not_keep_run_going_for_ever(flows):
    flows.max_wakeups = 5
    flows.start_schedules(kit_nightly)
    with pytest.raises(AssertionError, match="frequent schedule"):
        flows.run(unanswered)


def test_each_run_has_a_clean_context(flows, settings):
    entered = tenant.set("the test's")
    with translation.override("de"):
        assert flows.run(swap_tenant) == flows.run(swap_tenant) == (None, settings.LANGUAGE_CODE)
    assert tenant.get() == "the test's"
    tenant.reset(entered)
