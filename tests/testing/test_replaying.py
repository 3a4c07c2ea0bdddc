"""The kit replays between steps, at a cost that stays linear."""

import itertools
import json

import pytest

from durableflows import ReplayError, WaitTimeout, gather, sleep, step, wait_for_signal, workflow
from durableflows.models import WorkflowRun
from durableflows.operations.exports import export_history

ticket = itertools.count()
passed = []  # one item for each call that workflow code makes, live or replayed


@step
def echo(value):
    return value


@workflow
def unsteady(then):
    echo(next(ticket))
    if then == "step":
        echo(0)
    elif then == "wait":
        wait_for_signal("never")


@workflow
def unsteady_at_the_end():
    for number in range(60):
        echo(number)
    echo(next(ticket))


@workflow
def long(count, pause):
    for number in range(count):
        passed.append(echo(number))
        if pause:
            sleep(pause)
    return count


@workflow
def fans_out(count, limit):
    passed.append(None)
    return sum(echo.map(range(count), limit=limit))


@workflow
def two_long_ones():
    return gather([long.start(40, 3600), long.start(40, 5000)])


@pytest.fixture(autouse=True)
def _forget():
    passed.clear()


@pytest.mark.parametrize("then", ["step", "wait", "return"])
def test_nondeterminism_shows_in_an_ordinary_test(flows, then):
    with pytest.raises(WaitTimeout, match="blocked.*no longer fits the history at position 0"):
        flows.run(unsteady, then)


def test_a_long_history_is_replayed_whole_before_it_ends(flows):
    with pytest.raises(WaitTimeout, match="position 60"):
        flows.run(unsteady_at_the_end)


def test_a_short_history_is_replayed_after_every_step(flows):
    flows.run(long, 3, 0)
    assert passed == [0, 0, 1, 0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize(("count", "pause"), [(400, 0), (150, 3600)])
def test_replays_of_a_long_history_cost_a_multiple_of_its_length(flows, count, pause):
    assert flows.run(long, count, pause) == count
    assert len(passed) < 50 * 50 / 2 + 5 * count


def test_a_parent_is_not_replayed_for_each_child(flows):
    assert flows.run(fans_out, 120, 1) == sum(range(120))
    assert len(passed) < 60


def test_long_runs_take_turns_and_outlast_an_advance(flows):
    handle = two_long_ones.start()
    flows.advance(35 * 3600 + 1800)
    assert set(WorkflowRun.objects.values_list("status", flat=True)) == {"waiting"}
    assert max(passed) == 35
    flows.advance(40 * 5000)
    assert handle.result() == [40, 40]


def test_replay_takes_a_history_an_export_or_a_path(flows, tmp_path, monkeypatch):
    handle = long.start(2, 60)
    flows.drain()
    export, file = export_history(handle.history().run), tmp_path / "history.json"
    file.write_text(json.dumps(export))
    sources = (handle.history(), export, file, str(file))
    for source in sources:
        flows.replay(source)
    monkeypatch.setattr(long, "function", lambda count, pause: sleep(pause))
    for source in sources:
        with pytest.raises(ReplayError, match="Found: timer sleep"):
            flows.replay(source)
