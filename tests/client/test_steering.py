"""Cancel, terminate, pause, resume, delete and purge."""

import pytest

from durableflows import (
    Cancelled,
    InvalidValue,
    Refused,
    RunEnded,
    RunNotFound,
    continue_as_new,
    current_step,
    get_handle,
    purge,
    sleep,
    step,
    wait_for_signal,
)
from durableflows.models import FailedAttempt, InboxItem, Work, WorkflowRun, WorkflowStep
from tests.engine.kit import (
    decline,
    deploy,
    echo,
    failure,
    receiver,
    scripted,
    started,
    write,
    written,
)


@step
def steer_own_run(action):
    getattr(get_handle(current_step().run_id), action)()
    return action


@step
def always_down():
    raise ConnectionError


def with_clean_up(work):
    def body():
        try:
            work()
            write("next")
        except Cancelled as reason:
            sleep(10)
            write(f"clean-up: {reason}")
            raise

    return body


@pytest.mark.parametrize("work", [lambda: sleep(99), lambda: wait_for_signal("x"), always_down, receiver])
@pytest.mark.parametrize("started_first", [True, False])
def test_a_cancel_is_raised_once_and_clean_up_may_wait(flows, work, started_first):
    deploy(with_clean_up(work))
    handle = scripted.start()
    if started_first:
        flows.drain()
    assert handle.cancel("changed my mind") is True
    flows.drain()
    handle.cancel("again")
    flows.advance(10)
    assert (handle.status(), written()) == ("cancelled", ["clean-up: changed my mind"])
    assert (handle.cancel(), handle.terminate()) == (False, False)


@pytest.mark.parametrize(
    ("action", "status", "rows"),
    [
        ("cancel", "cancelled", ["clean-up: The run was cancelled."]),
        ("pause", "paused", []),
        ("terminate", "terminated", []),
    ],
)
def test_steering_during_a_step_stops_the_next_one(flows, action, status, rows):
    handle = started(flows, with_clean_up(lambda: steer_own_run(action)))
    flows.advance(10)
    assert (handle.status(), written()) == (status, rows)


def test_a_workflow_may_catch_a_cancel_and_be_cancelled_again_after_continuing(flows):
    def body(rounds):
        try:
            sleep(99)
        except Cancelled:
            return continue_as_new(rounds - 1) if rounds else "survived"

    handle = started(flows, body, 1)
    for status in ("waiting", "succeeded"):
        handle.cancel()
        flows.drain()
        assert handle.status() == status


def test_a_timeout_counts_from_the_due_time_and_is_a_cancel(flows):
    handle = started(flows, with_clean_up(lambda: sleep(999)), timeout=60, run_after=100)
    flows.advance(150)
    assert handle.status() == "waiting"
    flows.advance(30)
    assert written() == ["clean-up: The run passed its timeout of 60 s."]
    assert isinstance(failure(handle), Cancelled)


def test_a_paused_run_keeps_its_timers_and_signals_for_the_resume(flows):
    handle = started(flows, lambda: (sleep(10), wait_for_signal("go")))
    handle.pause("incident")
    handle.signal("go", 1)
    flows.advance(60)
    assert (handle.status(), handle.reason()) == ("paused", "incident")
    handle.resume()
    flows.drain()
    assert handle.result() == (None, 1)
    with pytest.raises(RunEnded):
        handle.pause()


def test_neither_a_resume_nor_a_signal_starts_a_run_early(flows):
    handle = receiver.using(run_after=60).start()
    for action in (handle.pause, handle.resume, lambda: handle.signal("go", 1)):
        action()
        flows.drain()
    assert handle.status() == "queued"
    flows.advance(61)
    assert handle.result() == 1


def test_steering_takes_effect_at_the_commit_with_no_worker(transactional_db):
    handle = receiver.start()
    for action, status in [("pause", "paused"), ("resume", "queued"), ("terminate", "terminated")]:
        getattr(handle, action)()
        assert handle.status() == status


def test_a_cancel_waits_for_a_blocked_run_to_be_mended(flows):
    handle = started(flows, lambda: 1 / 0)
    handle.cancel()
    flows.drain()
    assert handle.status() == "blocked"
    deploy(lambda: write("a"))
    handle.resume()
    flows.drain()
    assert (handle.status(), written()) == ("cancelled", [])


def test_delete_erases_children_continuations_and_signals_and_frees_the_key(flows):
    def body(again):
        echo.map([1, 2])
        wait_for_signal("go")
        return continue_as_new(False) if again else decline()

    handle = started(flows, body, True, key="k", timeout=600)
    with pytest.raises(Refused, match="is still waiting"):
        handle.delete()
    for _ in range(3):
        handle.signal("go")
    flows.drain()
    handle.delete()
    tables = (WorkflowRun, WorkflowStep, FailedAttempt, InboxItem, Work)
    assert [table.objects.count() for table in tables] == [0] * 5
    with pytest.raises(RunNotFound):
        handle.delete()
    assert receiver.using(key="k").start().created


def test_delete_waits_for_a_child_that_is_cleaning_up_and_leaves_a_detached_one(flows):
    def body(is_parent):
        if not is_parent:
            return with_clean_up(lambda: sleep(99))()
        scripted.start(False)
        return receiver.using(detached=True).start().id

    handle = started(flows, body, True)
    detached = get_handle(handle.result())
    with pytest.raises(Refused, match="child that is still open"):
        handle.delete()
    flows.advance(10)
    handle.delete()
    detached.signal("go", 1)
    flows.drain()
    assert (detached.result(), WorkflowRun.objects.get().pk) == (1, detached.id)


def test_purge_erases_ended_runs_with_all_the_tags(flows):
    started(flows, lambda: echo.map([1, 2]), tags={"customer": 7, "shop": "a"})
    kept = {
        echo.using(tags={"customer": 7}).start(1).id,
        receiver.using(tags={"customer": 7, "shop": "a"}).start().id,
    }
    flows.drain()
    assert purge(tags={"customer": 7, "shop": "a"}) == 3
    assert set(WorkflowRun.objects.values_list("pk", flat=True)) == kept
    with pytest.raises(InvalidValue, match="at least one tag"):
        purge(tags={})


def test_an_open_parent_outlives_the_deletion_of_its_child(flows):
    handle = started(
        flows, lambda: (gather_later := echo.start(1), wait_for_signal("go"), gather_later.result())[2]
    )
    get_handle(handle.history()[0].child_id).delete()
    handle.signal("go")
    flows.drain()
    assert handle.result() == 1
