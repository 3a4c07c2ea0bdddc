"""Run a command with DATABASE_URL set: to an embedded PostgreSQL, unless it is set already."""

import argparse
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

from orders_demo.environment import read_dotenv
from orders_demo.postgres.server import Postgres, PostgresError
from orders_demo.postgres.shared import demo_database, erase_demo_database


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


class Command:
    """Passes stop signals on to the command, so that the server outlives it and is always stopped."""

    def __init__(self, arguments: list[str]) -> None:
        self.arguments = arguments
        self.process: subprocess.Popen[bytes] | None = None
        self.early_signal = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._pass_on)

    def run(self) -> int:
        if self.early_signal:
            return 128 + self.early_signal
        self.process = subprocess.Popen(self.arguments)
        if self.early_signal:
            self.process.send_signal(self.early_signal)
        status = self.process.wait()
        return status if status >= 0 else 128 - status

    def _pass_on(self, number: int, _: object) -> None:
        if self.process is None:
            self.early_signal = number
        elif not (number == signal.SIGINT and _in_foreground()):  # the terminal has sent Ctrl-C to both
            self.process.send_signal(number)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m orders_demo.postgres", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="use the demo's database, not a throwaway one")
    parser.add_argument("--erase", action="store_true", help="delete the demo's database")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    read_dotenv()
    if options.erase:
        erase_demo_database()
        return 0
    if not options.command:
        parser.error("name a command to run, such as: pytest")
    command = Command(options.command)
    with ExitStack() as stack:
        if not os.environ.get("DATABASE_URL"):
            server = stack.enter_context(demo_database() if options.keep else Postgres())
            os.environ["DATABASE_URL"] = server.url
        return command.run()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (PostgresError, OSError) as error:
        sys.exit(str(error))
