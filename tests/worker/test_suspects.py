"""Runs that must go on alone do not wait for the supervisor's next tick."""

import os
import signal

from durableflows import step
from durableflows.models import Work, Worker
from durableflows.worker import supervisor
from tests.support.probes import gate, open_gate, reached, traces, until

if os.environ.get("DURABLEFLOWS_TEST_MODULES") == __name__:
    supervisor.TICK = 600


@step
def held():
    gate("held")


def test_each_suspect_of_a_killed_worker_gets_its_process_at_once(workers):
    handles = held.start_many([()] * 3)
    killed = workers.start(LEASE=3000)
    reached("held", 3)
    Work.objects.update(crashes=1)
    killed.signal_all(signal.SIGSTOP)
    killed.kill()
    workers.start(LEASE=3000)
    reached("held", 6)
    assert len(set(traces("held")[3:])) == 3
    open_gate("held")
    until(lambda: all(handle.status() == "succeeded" for handle in handles))
    until(lambda: Worker.objects.count() == 1)
