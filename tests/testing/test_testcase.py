"""The kit in Django's own TestCase."""

import asyncio

import pytest
from django.db import IntegrityError, close_old_connections, connection, transaction
from django.test import TestCase
from django.utils import timezone

from durableflows import UsageError, atomic_step, sleep, step, testing, wait_for_signal, workflow
from tests.app.models import Row, Transfer


@step
def tidy_connections():
    close_old_connections()
    connection.close()
    return Row.objects.count()


@step
async def count_rows():
    await asyncio.sleep(0)
    await Row.objects.acreate(run="async")
    return await Row.objects.acount()


@atomic_step
def write_on_the_shard():
    Row.objects.using("shard").create(run="shard")


@atomic_step
def insert_twice():
    try:
        with transaction.atomic():
            Row.objects.create(run="fixture")
    except IntegrityError:
        return "refused at once"


@workflow
def naps_then_tidies():
    sleep(3600)
    return tidy_connections()


@workflow
def counts_when_told():
    wait_for_signal("go")
    sleep(60)
    return count_rows()


class KitInTestCase(TestCase):
    databases = {"default", "shard"}

    @classmethod
    def setUpTestData(cls):
        Row.objects.create(run="fixture")

    def test_the_connection_survives_a_drain(self):
        driver = connection.connection
        with testing.Flows() as flows:
            assert flows.run(naps_then_tidies) == 1
        assert connection.connection is driver
        assert connection.in_atomic_block
        assert Row.objects.count() == 1

    def test_leaving_puts_the_clock_and_mocks_back(self):
        with testing.Flows() as flows:
            flows.mock(tidy_connections, return_value="mocked")
            variant = tidy_connections.using(timeout=5)
            assert flows.run(naps_then_tidies) == "mocked"
        with testing.Flows() as flows:
            assert abs((flows.now() - timezone.now()).total_seconds()) < 600
            assert flows.run(naps_then_tidies) == flows.run(variant) == 1

    def test_a_failure_carries_the_histories(self):
        with pytest.raises(AssertionError) as failure, testing.Flows() as flows:
            handle = counts_when_told.using(key="seven").start()
            flows.drain()
            self.assertEqual(handle.status(), "succeeded")
        assert "run seven, waiting: Waiting for signal 'go'" in failure.value.__notes__[0]
        assert "0 signal go waiting" in failure.value.__notes__[0]

    def test_a_broken_transaction_does_not_hide_the_failure(self):
        with pytest.raises(IntegrityError) as failure, transaction.atomic(), testing.Flows() as flows:
            flows.advance(5)
            Row.objects.create(run=None)
        assert "cannot be read" in failure.value.__notes__[0]

    def test_the_tests_own_broken_constraint_is_not_blamed_on_a_step(self):
        dangling = Transfer.objects.create(account_id=404)
        with testing.Flows() as flows, pytest.raises(IntegrityError):
            flows.run(naps_then_tidies)
        dangling.delete()

    def test_the_tests_own_hooks_are_left_to_django(self):
        ran = []
        with testing.Flows() as flows, self.captureOnCommitCallbacks() as hooks:
            transaction.on_commit(lambda: ran.append(1))
            flows.run(naps_then_tidies)
        assert (ran, len(hooks)) == ([], 1)

    def test_a_deferrable_constraint_that_starts_immediate_stays_so(self):
        with connection.cursor() as cursor:
            cursor.execute('ALTER TABLE app_row ADD CONSTRAINT "One run" UNIQUE (run) DEFERRABLE')
        with testing.Flows() as flows:
            assert flows.run(insert_twice) == "refused at once"

    def test_another_database(self):
        with testing.Flows("shard") as flows:
            flows.run(write_on_the_shard.using(database="shard"))
            with pytest.raises(UsageError, match=r"Use Flows\('default'\)"):
                flows.run(naps_then_tidies)
        assert Row.objects.using("shard").count() == 1

    def test_it_must_be_entered(self):
        with pytest.raises(UsageError, match="with testing.Flows"):
            testing.Flows().drain()

    async def test_async(self):
        async with testing.Flows() as flows:
            handle = await counts_when_told.astart()
            await flows.adrain()
            await handle.asignal("go")
            await flows.aadvance(60)
            assert await handle.aresult() == 2
            assert await flows.arun(count_rows) == 3
