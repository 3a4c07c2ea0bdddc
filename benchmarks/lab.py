"""What a row has at hand: the options, fresh databases, and processes that run on them."""

import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.databases import Server, require_durability
from benchmarks.jobs import BenchmarkError, Job, Launcher, wait_until
from benchmarks.peers import OURS, python_for, temporal_server

PROCESSES = 2
DEFAULT_THREADS = 16


@dataclass(frozen=True)
class Options:
    engines: Sequence[str]
    threads: Sequence[int]
    rounds: int
    scale: float
    output: Path


@dataclass
class Site:
    """One database, with an engine's tables and the ledger in it."""

    engine: str
    name: str
    connection: psycopg.Connection[Any]
    launcher: Launcher
    environment: dict[str, str]
    settings: Mapping[str, Any] = field(default_factory=dict)  # DURABLEFLOWS

    def value(self, query: str, *parameters: object) -> Any:
        return self.connection.execute(query, parameters or None).fetchall()[0][0]

    def job(self, function: str, **arguments: Any) -> AbstractContextManager[Job]:
        """Begins a function of `benchmarks.project` in a new process."""
        request = {"database": self.name, "environment": self.environment, "settings": self.settings}
        return self.launcher.job({**request, "function": function, "arguments": arguments})

    def call(self, function: str, **arguments: Any) -> Any:
        with self.job(function, **arguments) as job:
            return job.result()

    def start(self, workflow: str, calls: Sequence[Sequence[Any]], **options: Any) -> tuple[float, float]:
        began, ended = self.call("own_calls.start", workflow=workflow, calls=calls, options=options)
        return began, ended

    def count_runs(self, condition: str = "true") -> int:
        return int(self.value(f"SELECT count(*) FROM durableflows_workflowrun WHERE {condition}"))

    def expect_runs(self, expected: int, condition: str = "true") -> None:
        if (found := self.count_runs(condition)) != expected:
            raise BenchmarkError(f"Expected {expected} runs where {condition}, and found {found}.")

    @contextmanager
    def workers(self, threads: int = DEFAULT_THREADS, processes: int = PROCESSES) -> Iterator[list[Job]]:
        with ExitStack() as stack:
            jobs = [
                stack.enter_context(self.job("calls.work", threads=threads, index=index, processes=processes))
                for index in range(processes)
            ]

            def all_enlisted() -> bool:
                for job in jobs:
                    job.raise_if_failed()
                return bool(self.value("SELECT count(*) FROM durableflows_worker") >= processes)

            if self.engine == OURS:
                wait_until(all_enlisted, "the workers to start")
            yield jobs
            if self.engine == OURS:  # its database may be used again, so it must hold no lease
                for job in jobs:
                    os.kill(job.pid, signal.SIGTERM)
                for job in jobs:
                    job.result()


Seed = Callable[["Lab", Site], None]


class Lab:
    def __init__(self, server: Server, options: Options, stack: ExitStack) -> None:
        self.server, self.options, self._stack = server, options, stack
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self._launchers: dict[str, Launcher] = {}
        self._templates: dict[str, str] = {}
        self._seeded: dict[Seed, str] = {}

    def scaled(self, full: float, least: int = 1) -> int:
        return max(round(full * self.options.scale), least)

    def chosen(self, *engines: str) -> list[str]:
        return [engine for engine in engines if engine in self.options.engines]

    def fresh(self, engine: str = OURS, seed: Seed | None = None) -> AbstractContextManager[Site]:
        """A new copy of the engine's empty database, or of a seeded one."""
        return self._copy(engine, self._seeded_name(seed) if seed else self._template(engine))

    def reused(self, seed: Seed) -> AbstractContextManager[Site]:
        """The seeded database itself, for one that is too big to copy."""
        return self._open(OURS, self._seeded_name(seed))

    @contextmanager
    def _copy(self, engine: str, template: str) -> Iterator[Site]:
        name = self.server.create(template)
        try:
            with self._open(engine, name) as site, ExitStack() as stack:
                if engine == "temporal":
                    log = self.options.output / "temporal-server.log"
                    site.environment["TEMPORAL_ADDRESS"] = stack.enter_context(temporal_server(log))
                yield site
        finally:
            self.server.drop(name)

    @contextmanager
    def _open(self, engine: str, name: str) -> Iterator[Site]:
        with self.server.connect(name) as connection:
            require_durability(connection)
            environment = {"DATABASE_URL": self.server.url_of(name)}
            yield Site(engine, name, connection, self._launcher(engine), environment)

    def _launcher(self, engine: str) -> Launcher:
        if engine not in self._launchers:
            environment = {"BENCHMARK_ENGINE": engine, "TMPDIR": str(self.scratch)}
            log = self.options.output / f"{engine}.log"
            self._launchers[engine] = Launcher(python_for(engine), environment, log)
            self._stack.callback(self._launchers[engine].close)
        return self._launchers[engine]

    def _template(self, engine: str) -> str:
        if engine not in self._templates:
            with self._open(engine, self.server.create()) as site:
                site.call("calls.migrate")
            self._templates[engine] = site.name
        return self._templates[engine]

    def _seeded_name(self, seed: Seed) -> str:
        if seed not in self._seeded:
            with self._open(OURS, self.server.create(self._template(OURS))) as site:
                seed(self, site)
                # Now, so that neither happens in the middle of a measurement.
                site.connection.execute("VACUUM ANALYZE")
                site.connection.execute("CHECKPOINT")
            self._seeded[seed] = site.name
        return self._seeded[seed]
