"""Exports, and `manage.py workflows replay`."""

import codecs
import io
import json
import tracemalloc
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from durableflows import (
    InvalidValue,
    continue_as_new,
    first,
    gather,
    now,
    on_signal,
    patched,
    registry,
    sleep,
    step,
    wait_for_signal,
    workflow,
)
from durableflows.management import replay as replay_command
from durableflows.models import WorkflowRun
from durableflows.operations import replaying
from durableflows.operations.exports import export_history, read_export
from durableflows.store import replaying as store
from tests.app.models import Row


@step
def reserve(value):
    Row.objects.create(run="reserve")
    return value


@step
def charge(value):
    return value


@workflow
def checkout(number):
    reserve(number)
    wait_for_signal("pay")
    charge(number)


@workflow
def everything(second_round, amount):
    if not second_round:
        continue_as_new(True, amount)
    notes = []
    on_signal("note", notes.append)
    gather([charge.start(amount), charge.start(b"\0" * 5000)])
    first([charge.start(float("inf"))])
    wait_for_signal("pay")
    charge((notes, now()))
    sleep(3600)


@workflow
def long_history(length, last):
    for _ in range(length):
        now()
    charge(last)
    wait_for_signal("pay")


def replay(*arguments):
    """Gives what it printed, and its complaint if it failed."""
    output = io.StringIO()
    try:
        call_command("workflows", "replay", *map(str, arguments), stdout=output)
    except CommandError as error:
        assert error.returncode == 1
        return output.getvalue(), str(error)
    return output.getvalue(), None


@pytest.fixture
def deploy(monkeypatch):
    return lambda function, changed=checkout: monkeypatch.setattr(changed, "function", function)


@pytest.fixture
def open_runs(flows):
    handles = [checkout.using(key=f"order-{number}").start(number) for number in range(6)]
    handles[5].signal("pay")
    flows.drain()
    return handles[:5]


@pytest.fixture
def export(flows):
    handle = everything.start(False, Decimal("1.10"))
    handle.signal("note", "é\ud800")
    handle.signal("pay")
    flows.drain()
    assert handle.reason().startswith("Sleeping")
    return export_history(WorkflowRun.objects.get(pk=handle.id))


def test_code_that_fits_passes_and_nothing_is_run_or_written(open_runs, deploy):
    def with_a_patch(number):
        if patched("early-charge"):
            charge(number)
        reserve(number)
        wait_for_signal("pay")

    deploy(with_a_patch)
    checkout.start(7)
    before = list(WorkflowRun.objects.order_by("pk").values())
    with CaptureQueriesContext(connection) as queries:
        assert replay() == ("Replayed 6 runs. None would block.\n", None)
    assert sum("durableflows_" in query["sql"] for query in queries) <= 7  # none for each run
    assert list(WorkflowRun.objects.order_by("pk").values()) == before
    assert Row.objects.count() == 6


def test_runs_are_grouped_by_cause(open_runs, deploy):
    def changed(number):
        if number == 0:
            {}[number]
        (charge if number > 1 else reserve)(number + 1)

    deploy(changed)
    output, complaint = replay("--json")
    report = json.loads(output)
    assert complaint == "This code would block 5 of 5 runs."
    assert [(cause["runs"], cause["cause"]) for cause in report["causes"]] == [
        (3, f"Recorded: step {reserve.name}. Found: step {charge.name}"),
        (1, f"KeyError at {__file__}:{changed.__code__.co_firstlineno + 2}"),
        (1, f"The arguments of step {reserve.name} have changed"),
    ]
    assert report["causes"][1]["examples"] == [{"id": str(open_runs[0].id), "key": "order-0"}]
    assert f"{checkout.name}, 3 runs: Recorded" in replay()[0]
    assert {handle.status() for handle in open_runs} == {"waiting"}


@pytest.mark.django_db(transaction=True)
def test_a_query_in_workflow_code_is_a_cause_and_is_not_sent(open_runs, deploy):
    deploy(lambda number: Row.objects.all().delete())
    assert "5 runs: UsageError: Workflow code queried the database" in replay()[0]
    assert Row.objects.count() == 6


def test_an_unknown_workflow_is_a_cause(open_runs, monkeypatch):
    monkeypatch.delitem(registry.definitions(), checkout.name)
    output, complaint = replay("--workflow", checkout.name)
    assert "5 runs: This code has no workflow or step of this name" in output
    assert complaint


def test_runs_that_are_blocked_already_are_told_apart(flows, open_runs, deploy):
    deploy(lambda number: None)
    open_runs[0].signal("pay")
    flows.drain()
    assert "5 runs (1 blocked already)" in replay()[0]


def test_choosing_a_workflow(open_runs):
    assert replay("--workflow", everything.name)[0].startswith("Replayed 0 runs")
    assert "Did you mean" in replay("--workflow", checkout.name + "s")[1]


def test_progress_goes_to_stderr(open_runs, monkeypatch, capsys):
    monkeypatch.setattr(replay_command, "SECONDS_BETWEEN_PROGRESS_LINES", 0)
    assert json.loads(replay("--json")[0])["replayed"] == 5
    assert "Replayed 4 of 5; 0 would block." in capsys.readouterr().err


def test_memory_does_not_grow_with_the_runs(db, deploy, monkeypatch):
    def peak_with(more):
        checkout.start_many([(f"{number:01000}",) for number in range(more)])
        tracemalloc.start()
        report = replaying.Report()
        for outcome in replaying.replay_open_runs("default"):
            report.add(outcome)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return report.replayed, peak

    monkeypatch.setattr(store, "RUNS_PER_BATCH", 50)
    (few, small), (many, large) = peak_with(500), peak_with(2000)
    assert (few, many) == (500, 2500)
    assert large < 2 * small


def test_histories_longer_than_a_page_or_an_answer_are_read_whole(flows, deploy):
    handles = [long_history.start(5100, 1), *long_history.start_many([(0, "x" * 1_500_000)] * 4)]
    flows.drain()
    assert len(export_history(WorkflowRun.objects.get(pk=handles[0].id))["entries"]) == 5102
    original = long_history.function
    deploy(lambda length, last: original(length, 2), long_history)
    assert replay()[1] == "This code would block 5 of 5 runs."


def test_an_export_replays_with_no_database(export, tmp_path, django_db_blocker, deploy):
    (tmp_path / "a.json").write_bytes(
        codecs.BOM_UTF8 + json.dumps(export, indent=2).replace("\n", "\r\n").encode()
    )
    (tmp_path / "b.json").write_text(json.dumps(export), encoding="utf-16")  # as PowerShell's > saves it
    with django_db_blocker.block():
        assert replay(tmp_path) == ("Replayed 2 runs. None would block.\n", None)
        deploy(lambda *_: charge.start(Decimal("1.11")), everything)
        assert replay(tmp_path / "a.json")[1] == "This code would block 1 of 1 run."


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda export: export.pop("format"), "is not an exported history"),
        (lambda export: export.update(version=2), "has export version 2"),
        (lambda export: export["run"].pop("input"), "run has no 'input'"),
        (lambda export: export.update(entries=None), "entries.*must be of type list"),
        (lambda export: export["entries"][1].update(name=5), r"entries\[1\].name"),
        (lambda export: export["entries"].pop(1), "position 2 is missing"),
    ],
)
def test_a_damaged_export_is_refused(export, damage, message):
    damage(export)
    with pytest.raises(InvalidValue, match=message):
        read_export(export)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"", "not valid JSON"),
        (b"\xff\xff", "not valid JSON"),
        (b"[]", "not an exported"),
        (b"[" * 100_000, "not valid JSON"),
    ],
    ids=range(5),
)
def test_another_file_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    assert message in replay(tmp_path / "file")[1]
    assert "holds no .json file" in replay(tmp_path)[1]
