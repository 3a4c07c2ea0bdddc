from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import OperationalError

from durableflows.client.context import database_for
from durableflows.exceptions import DurableFlowsError
from durableflows.management import acting, listing, reading, replay, upkeep
from durableflows.operations.actions import ACTIONS
from durableflows.operations.databases import chosen_database
from durableflows.text import printable


class Subcommand(NamedTuple):
    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    handle: Callable[..., None]


SUBCOMMANDS = {
    "list": Subcommand("Find runs, newest first.", listing.list_arguments, listing.list_runs),
    "show": Subcommand("Show a run and its history.", reading.show_arguments, reading.show),
    **{
        name: Subcommand(action.summary, partial(acting.add_arguments, name), partial(acting.handle, name))
        for name, action in ACTIONS.items()
    },
    "status": Subcommand(
        "Show workers and queues. Exits with 1 on a problem.", upkeep.status_arguments, upkeep.status
    ),
    "alive": Subcommand(
        "Exit with 1 unless a worker is alive on this host.", upkeep.alive_arguments, upkeep.alive
    ),
    "prune": Subcommand(
        "Delete old ended runs and delivered messages.", upkeep.prune_arguments, upkeep.prune
    ),
    "replay": Subcommand(
        "Check that this code would block no open run.", replay.add_arguments, replay.handle
    ),
}


def _add_shared_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print JSON.")
    parser.add_argument("--database", metavar="ALIAS", help="The database that holds the runs.")


class Command(BaseCommand):
    help = "Find, start, steer and look after workflow runs."
    requires_system_checks = ()  # a probe must be quick, and mending a run must not wait for a clean deploy

    def add_arguments(self, parser: CommandParser) -> None:
        _add_shared_arguments(parser)
        # The same options after the subcommand, where they must not undo those given before it.
        shared = CommandParser(add_help=False, argument_default=SUPPRESS)
        _add_shared_arguments(shared)
        shared.add_argument("-v", "--verbosity", type=int, help=SUPPRESS)
        shared.add_argument("--traceback", action="store_true", help=SUPPRESS)
        shared.add_argument("--settings", help=SUPPRESS)
        shared.add_argument("--pythonpath", help=SUPPRESS)
        choices = parser.add_subparsers(dest="subcommand", required=True, metavar="SUBCOMMAND")
        for name, each in SUBCOMMANDS.items():
            each.add_arguments(
                choices.add_parser(name, help=each.summary, description=each.summary, parents=[shared])
            )

    def handle(self, *args: Any, subcommand: str, database: str | None, **options: Any) -> None:
        try:
            alias = database_for(database)
            if not options.get("files"):  # exported histories replay with no database
                chosen_database(alias)
            SUBCOMMANDS[subcommand].handle(self, database=alias, **options)
        except OperationalError as error:
            raise CommandError(
                f"The database did not answer: {printable(' '.join(str(error).split()))}"
            ) from error
        except (DurableFlowsError, CommandError) as error:
            raise CommandError(printable(error), returncode=getattr(error, "returncode", 1)) from error
