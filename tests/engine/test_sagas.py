import pytest

from durableflows import Retry, Saga, current_step, sleep, step, wait_for_signal
from tests.engine.kit import (
    Declined,
    blocked_by,
    decline,
    failure,
    mend,
    started,
    until_mended,
    write,
    written,
)


@step
def stubborn(attempts):
    if current_step().attempt < attempts:
        raise ConnectionError


def booking(then, *undo):
    def body():
        with Saga() as saga:
            saga.on_failure(write, "undo first")
            saga.on_failure(*undo or (write, "undo second"))
            saga.on_failure(write, text="undo third")
            return then()

    return body


def test_a_failure_undoes_last_first_and_a_success_undoes_nothing(flows):
    assert (started(flows, booking(lambda: 1)).result(), written()) == (1, [])
    assert isinstance(failure(started(flows, booking(decline))), Declined)
    assert written() == ["undo third", "undo second", "undo first"]


@pytest.mark.parametrize("queue", [None, "elsewhere"])
@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_a_cancel_or_a_timeout_undoes(flows, how, queue):
    body = booking(lambda: wait_for_signal("never"), write.using(queue=queue), "undo second")
    handle = started(flows, body, timeout=60)
    handle.cancel() if how == "cancel" else flows.advance(61)
    flows.drain()
    assert (handle.status(), len(written())) == ("cancelled", 3)


@pytest.mark.parametrize("queue", [None, "elsewhere"])
def test_a_compensation_retries_for_long_and_a_cancel_does_not_stop_it(flows, queue):
    handle = started(flows, booking(decline, stubborn.using(queue=queue), 8))
    handle.cancel()
    flows.drain()
    assert written() == ["undo third"]
    flows.advance(3600)
    assert (handle.status(), written()) == ("failed", ["undo third", "undo first"])


@pytest.mark.parametrize("queue", [None, "elsewhere"])
def test_a_failed_compensation_lets_the_rest_run_and_blocks_until_retried(flows, queue):
    handle = started(flows, booking(decline, until_mended.using(queue=queue), "undo second"))
    for _ in range(2):
        assert "until_mended failed" in blocked_by(handle)
        assert written() == ["undo third", "undo first"]
        handle.retry()
        flows.drain()
    mend()
    handle.retry()
    flows.drain()
    assert failure(handle).code == "no funds"
    assert written() == ["undo third", "undo first", "undo second"]


def test_a_retried_compensation_gets_a_new_set_of_attempts_with_backoff(flows):
    handle = started(flows, booking(decline, stubborn.using(retry=Retry(2)), 3))
    flows.advance(5)
    handle.retry()
    flows.advance(5)
    assert "stubborn failed" in blocked_by(handle)
    assert len(handle.history()[2].attempt_errors) == 4


def test_compensating_by_hand_and_nested_sagas(flows):
    def body():
        with Saga() as outer:
            outer.on_failure(write, "outer")
            try:
                with Saga() as inner:
                    inner.on_failure(write, "inner")
                    decline()
            except Declined:
                sleep(1)
            outer.compensate()
            outer.on_failure(write, "again")
            decline()

    started(flows, body)
    flows.advance(1)
    assert written() == ["inner", "outer", "again"]
