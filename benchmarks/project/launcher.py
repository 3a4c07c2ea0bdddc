"""Imports Django and one engine once, then forks a process for each job that the harness sends.

A job arrives as a socket, passed over standard input. The job's process writes its id there, reads one
request, and writes one answer. When standard input closes, every job is killed.
"""

import json
import os
import signal
import socket
import traceback
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import django
from django.conf import settings
from django.test.utils import override_settings


def perform(request: dict[str, Any]) -> Any:
    os.environ.update(request["environment"])
    settings.DATABASES["default"]["NAME"] = request["database"]
    override_settings(DURABLEFLOWS=request["settings"]).enable()
    module, _, function = request["function"].rpartition(".")
    return getattr(import_module(f"benchmarks.project.{module}"), function)(**request["arguments"])


def serve(line: socket.socket) -> NoReturn:
    try:
        os.setsid()
        stream = line.makefile("rw")
        print(os.getpid(), file=stream, flush=True)
        try:
            answer = {"result": perform(json.loads(stream.readline()))}
        except BaseException:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), file=stream, flush=True)
        line.recv(1)  # keeps this process id taken until the harness has killed the group
    finally:
        os._exit(0)


def main() -> None:
    django.setup()
    import_module("benchmarks.project.calls")
    harness = socket.socket(fileno=0)
    jobs: set[int] = set()
    try:
        while descriptors := socket.recv_fds(harness, 1, 1)[1]:
            jobs = {job for job in jobs if not os.waitpid(job, os.WNOHANG)[0]}
            with socket.socket(fileno=descriptors[0]) as line:
                if not (job := os.fork()):
                    serve(line)
            jobs.add(job)
    finally:
        for job in jobs:
            with suppress(ProcessLookupError):
                os.killpg(job, signal.SIGKILL)
            os.waitpid(job, 0)


if __name__ == "__main__":
    main()
