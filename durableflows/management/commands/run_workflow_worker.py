import logging
import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import OperationalError, connections
from django.db.migrations.executor import MigrationExecutor

from durableflows.client.context import database_for
from durableflows.contrib.tasks_discovery import discover_tasks
from durableflows.exceptions import InvalidValue
from durableflows.management.arguments import count, duration
from durableflows.registry import definitions
from durableflows.worker.reloader import run_with_reloading
from durableflows.worker.setup import Setup, code_version
from durableflows.worker.supervisor import Supervisor

log = logging.getLogger("durableflows")


class Command(BaseCommand):
    help = "Runs workflows, steps, outbox deliveries and schedules until it is stopped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--queues", help="Comma-separated queues to take runs from. Default: every queue."
        )
        parser.add_argument(
            "--processes", type=count, default=1, help="Worker processes under one supervisor. Default: 1."
        )
        parser.add_argument(
            "--threads", type=count, default=16, help="Runs at once in each process. Default: 16."
        )
        parser.add_argument("--database", metavar="ALIAS", help="The database whose runs to serve.")
        parser.add_argument(
            "--shutdown-timeout",
            type=duration,
            default=30,
            metavar="SECONDS",
            help="How long running steps get to finish after SIGTERM. Default: 30.",
        )
        parser.add_argument("--burst", action="store_true", help="Exit once nothing is due or running.")
        parser.add_argument(
            "--reload", action="store_true", help="Restart when the code changes. For development."
        )

    def handle(self, *args: Any, **options: Any) -> None:
        self.configure_logging(options["verbosity"])
        if options["reload"]:
            run_with_reloading()
            return
        try:
            database = database_for(options["database"])
        except InvalidValue as error:
            raise CommandError(f"--{error}") from None
        self.require_migrations(database)
        discover_tasks()
        setup = Setup(
            database=database,
            queues=self.queues(options["queues"]),
            processes=options["processes"],
            threads=options["threads"],
            shutdown_timeout=options["shutdown_timeout"],
            burst=options["burst"],
            version=code_version(),
        )
        log.info(
            "Worker started on database %r: %s, %s x %s threads, %s workflows and steps, code version %s.",
            database,
            f"queues {', '.join(setup.queues)}" if setup.queues else "every queue",
            setup.processes,
            setup.threads,
            len(definitions()),
            setup.version,
        )
        Supervisor(setup).run()
        log.info("Worker stopped.")

    def queues(self, listed: str | None) -> tuple[str, ...] | None:
        if listed is None:
            return None
        names = tuple(dict.fromkeys(name.strip() for name in listed.split(",") if name.strip()))
        if not names:
            raise CommandError("--queues names no queue. Leave it out to take every queue.")
        return names

    def require_migrations(self, database: str) -> None:
        connection = connections[database]
        if connection.vendor != "postgresql":
            raise CommandError(
                f"durableflows needs PostgreSQL, and {database!r} is {connection.display_name}."
            )
        try:
            executor = MigrationExecutor(connection)
        except OperationalError as error:
            raise CommandError(f"Database {database!r} cannot be reached: {error}") from None
        if plan := executor.migration_plan(executor.loader.graph.leaf_nodes("durableflows")):
            missing = ", ".join(migration.name for migration, _ in plan)
            option = "" if database == "default" else f" --database {database}"
            raise CommandError(
                f"durableflows has unapplied migrations ({missing}). Run: manage.py migrate{option}"
            )

    def configure_logging(self, verbosity: int) -> None:
        """A project that has set up logging for this app, or for everything, keeps its own."""
        if not log.hasHandlers():
            handler = logging.StreamHandler(sys.stdout)
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s [%(process)d] %(message)s"))
            log.addHandler(handler)
            log.setLevel(log.level or logging.INFO)
        if verbosity != 1:
            log.setLevel(logging.WARNING if verbosity == 0 else logging.DEBUG)
