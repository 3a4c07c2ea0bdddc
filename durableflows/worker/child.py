"""A forked worker process, as its supervisor sees it and as it begins and ends."""

import gc
import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import psycopg

from durableflows.worker.outages import log
from durableflows.worker.process import WorkerProcess, start_service
from durableflows.worker.setup import Setup

# By default each batch of claims sets off a collection. Full ones stay as frequent, so garbage does not linger.
GC_THRESHOLDS = (4000, 1, 6)


@dataclass
class Child:
    worker: str
    pid: int
    line: socket.socket  # each end learns of the other's death; a byte from the child asks for a successor
    presence: int | None
    alone: bool  # runs one suspect
    retiring: bool = False
    frozen_since: float | None = None

    def close(self) -> None:
        self.line.close()
        if self.presence is not None:
            os.close(self.presence)

    def signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)


def live(setup: Setup, worker: str, line: socket.socket, *, alone: bool) -> NoReturn:
    status = 70
    try:
        gc.freeze()  # the collector then skips all of Django, and its pages stay shared
        gc.set_threshold(*GC_THRESHOLDS)
        process = WorkerProcess(setup, worker)
        # The handler must take no lock that the interrupted main thread could be holding.
        signal.signal(signal.SIGTERM, lambda *_: start_service(process.stop))
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the supervisor too, which decides
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        start_service(lambda: _die_with_supervisor(process, line))
        if alone:
            process.run_one_suspect()
        else:
            process.run(ask_for_successor=lambda: line.sendall(b"!"))
        status = 0
    except BaseException:
        log.exception("The worker process failed.")
    finally:
        logging.shutdown()
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)  # hung steps cannot be joined, and the supervisor's exit hooks are not this one's


def _die_with_supervisor(process: WorkerProcess, line: socket.socket) -> None:
    """Nobody renews the lease any more. Ending it spares workers on other hosts the wait."""
    with suppress(OSError):
        line.recv(1)
    process.stopping = True
    with suppress(psycopg.Error):
        process.setup.session(process.tag, 2).call("renew", {"workers": [process.id], "lease": 0.1})
    os._exit(1)
