"""Connections that lose an answer, or die without a word."""

import pytest

from chaos.proxy import Link
from tests.deployments.site import LEASE
from tests.support.probes import open_gate, reached, traces, until

COMMITS = {
    "claim": rb'durableflows_claim\(.*"tour"',
    "atomic step": rb"durableflows_checkpoint_success\(.*COMMIT",
    "atomic step with other entries": rb"durableflows_checkpoint\(.*COMMIT",
    "plain step": rb'durableflows_write\(.*\.count"',
    "child start": rb'durableflows_write\(.*"start"',
    "signal consumed": rb'"consumed"',
    "suspension": rb'durableflows_write\(.*"release"',
    "ending": rb'durableflows_write\(.*"ending"',
    "routing": rb"durableflows_route\(",
}


def test_a_commit_whose_answer_is_lost_has_one_effect(site, proxy):
    site.worker()
    for name, commit in COMMITS.items():
        lost = proxy.on(commit, Link.lose_answer)
        site.start_tours(name)
        site.check_tours(name)
        assert lost.is_set(), name
        assert len(traces(f"counted {name}")) == 1, name
    assert site.sql("SELECT count(*) FROM durableflows_workflowrun") == [3 * len(COMMITS)]


def test_a_signal_is_read_once_when_the_commit_that_delivers_it_and_claims_its_run_goes_unanswered(
    site, proxy
):
    worker, keys = site.worker(), []

    def lose_one_answer():
        """The trap may catch a look that finds nothing, and is then set again."""
        keys.append(f"tour-{len(keys)}")
        site.sql(
            "SELECT enqueue_workflow('tour', jsonb_build_array(%s::text), key => %s)", keys[-1], keys[-1]
        )
        until(lambda: site.sql("SELECT 1 FROM durableflows_workflowrun WHERE reason LIKE '%%number%%'"))
        lost = proxy.on(rb"durableflows_claim_at_once", Link.lose_answer)
        site.sql("SELECT signal_workflow(%s::text, 'number', '3')", keys[-1])
        assert lost.wait(30)
        site.check_tours(*keys)
        return "Handed back 1 runs" in worker.output

    until(lose_one_answer, timeout=60)


def test_a_half_open_listener_is_replaced_while_polling_carries_on(site, proxy):
    site.worker()
    listeners = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query = 'SELECT 1'"
    until(lambda: site.sql(listeners))
    silenced = proxy.on(rb"SELECT 1\0", Link.go_silent)
    replaced = proxy.on(rb"LISTEN durableflows", lambda link: None)
    assert silenced.wait(30)
    site.tour(1)
    assert replaced.wait(30)


@pytest.mark.deployment
@pytest.mark.parametrize(
    "request_sent",
    [
        pytest.param(rb"durableflows_write\(", id="writer"),
        pytest.param(rb"durableflows_claim\(", id="fetcher"),
        pytest.param(rb"durableflows_history\(", id="reader"),
        pytest.param(rb"durableflows_look_around\(", id="supervisor"),
        pytest.param(rb"BEGIN;", id="begin"),
        pytest.param(rb"durableflows_checkpoint_success\(", id="commit"),
        pytest.param(rb"durableflows_checkpoint\(", id="commit with other entries"),
    ],
)
def test_a_half_open_connection_is_replaced(site, proxy, request_sent):
    silenced = proxy.on(request_sent, Link.go_silent)
    site.worker()
    site.tour(3)
    assert silenced.is_set()
    assert "lease lapse" not in site.started[0].output


@pytest.mark.deployment
def test_a_connection_that_goes_half_open_at_a_tagged_begin_is_replaced(site, proxy):
    silenced = proxy.on(rb"SET LOCAL application_name", Link.go_silent)
    site.start("isolated", "once")
    site.worker()
    site.settle()
    assert silenced.is_set()
    assert site.sql("SELECT run FROM app_row") == ["once"]


def test_a_step_whose_connection_dies_silently_is_freed_at_both_ends(site, proxy):
    """Each deposit holds a lock that its next attempt needs. The slow query is not to be taken for dead."""
    faults = {"atomic": Link.go_silent, "plain": Link.go_silent, "stranded": Link.strand}
    site.start("slow_query", LEASE * 2)
    worker = site.worker()
    sprung = []
    for name, fault in faults.items():
        site.start_deposit(name)
        reached(name)
        sprung.append(proxy.on(rb"SELECT [^\0]*'%b'" % name.encode(), fault))
        open_gate(name)
    site.settle()
    assert all(trap.is_set() for trap in sprung)
    assert site.balances() == [1, 1, 1]
    assert len(traces("slow query")) == 1
    assert "freed its" not in worker.output


@pytest.mark.deployment
def test_every_connection_goes_half_open_at_once(site, proxy):
    site.start_deposit("atomic")
    site.worker()
    reached("atomic")
    proxy.silence_all()
    open_gate("atomic")
    site.tour()
    assert site.balances() == [1]
