"""The order in which runs go, in the test's own thread."""

import pytest

from durableflows import pause_queue, resume_queue, sleep, step, workflow
from durableflows.models import Admission
from durableflows.store import dispatch
from durableflows.store.sessions import DjangoSession

ran = []
session = DjangoSession("default")


@pytest.fixture(autouse=True)
def _forget():
    ran.clear()


@step
def note(label):
    ran.append(label)


@workflow
def nap(label):
    note(f"{label} before")
    sleep(60)
    note(f"{label} after")


def claim_all():
    """Claims as a worker with many threads would, and runs nothing."""
    while dispatch.make_due(session, seen := dispatch.survey(session), print):
        pass
    groups = dispatch.claim_groups(seen.lanes)
    return [
        claim for group in groups for claim in dispatch.claim(session, None, dict.fromkeys(group, 0), 100)
    ]


def test_higher_priority_goes_first_then_the_oldest(flows):
    for label, priority in enumerate([0, -5, 10, 0, 100]):
        note.using(priority=priority).start(label)
    flows.drain()
    assert ran == [4, 2, 0, 3, 1]


@pytest.mark.parametrize("per_key", [1, None])
def test_priority_passes_a_keys_backlog(flows, settings, per_key):
    settings.DURABLEFLOWS = {"QUEUES": {"default": {"concurrency_per_key": per_key}}}
    note.using(concurrency_key="a").start_many([(n,) for n in range(30)])
    note.using(concurrency_key="a", priority=1).start("urgent")
    flows.drain()
    assert ran == ["urgent", *range(30)]


def test_each_key_has_its_own_limit(db, settings):
    settings.DURABLEFLOWS = {"QUEUES": {"default": {"concurrency_per_key": 2}}}
    for key in ("a", "b", None):
        note.using(concurrency_key=key).start_many([(key,)] * 5)
    assert len(claim_all()) == 2 + 2 + 5
    assert claim_all() == []


def test_a_waiting_run_does_not_hold_its_slot(flows, settings):
    settings.DURABLEFLOWS = {"QUEUES": {"default": {"concurrency": 1, "concurrency_per_key": 1}}}
    nap.using(concurrency_key="a").start_many([(1,), (2,)])
    flows.advance(100)
    assert ran == ["1 before", "2 before", "1 after", "2 after"]


@pytest.mark.parametrize("steer", ["cancel", "terminate", "pause"])
def test_steering_an_admitted_run_frees_its_slot(flows, settings, steer):
    settings.DURABLEFLOWS = {"QUEUES": {"default": {"concurrency_per_key": 1}}}
    first, _ = note.using(concurrency_key="a").start_many([(1,), (2,)])
    dispatch.make_due(session, dispatch.survey(session), print)
    getattr(first, steer)()
    flows.drain()
    assert ran == [2]


def test_a_run_that_is_handed_back_stays_ahead_of_its_keys_backlog(flows, settings):
    settings.DURABLEFLOWS = {"QUEUES": {"default": {"concurrency_per_key": 1}}}
    note.using(concurrency_key="a").start_many([(1,), (2,), (3,)])
    (claim,) = claim_all()
    session.call("write", [claim.handed_back(untouched=True)])
    flows.drain()
    assert ran == [1, 2, 3]


def test_one_keys_backlog_does_not_starve_another(flows):
    note.using(concurrency_key="big").start_many([("big",)] * 60)
    note.using(concurrency_key="small").start("small")
    flows.drain()
    assert len(ran) == 61
    assert ran.index("small") <= 16


def test_a_key_is_admitted_behind_many_single_starts_of_another(db, settings):
    settings.DURABLEFLOWS = {"QUEUES": {"default": {"concurrency_per_key": 1}}}
    note.using(concurrency_key="big").start_many([("big",)] * 2)
    Admission.objects.bulk_create(Admission(queue="default", concurrency_key="big") for _ in range(4500))
    note.using(concurrency_key="small").start("small")
    assert len(claim_all()) == 2


def test_a_rate_spaces_runs_and_saves_up_no_burst(flows, settings):
    settings.DURABLEFLOWS = {"QUEUES": {"slow": {"rate": "1/m"}}}
    note.using(queue="slow").start(0)
    flows.advance(3600)
    note.using(queue="slow").start_many([(1,), (2,), (3,)])
    note.start("free")
    flows.drain()
    assert ran == [0, 1, "free"]
    flows.advance(30)
    assert len(ran) == 3
    flows.advance(31)
    assert ran[3:] == [2]


def test_debounce_runs_once_with_the_last_arguments(flows):
    debounced = note.using(key="reindex", debounce=60)
    for label in range(3):
        debounced.start(label)
        flows.advance(40)
    assert ran == []
    flows.advance(21)
    debounced.start("again")
    flows.advance(61)
    assert ran == [2, "again"]


def test_a_paused_queue_keeps_its_runs_until_resumed(flows):
    note.using(queue="mail").start("mail")
    surveyed_before = dict.fromkeys(dispatch.survey(session).lanes, 0)
    pause_queue("mail")
    assert dispatch.claim(session, None, surveyed_before, 10) == []
    note.start("other")
    flows.drain()
    assert ran == ["other"]
    resume_queue("mail")
    flows.drain()
    assert ran == ["other", "mail"]
