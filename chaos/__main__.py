"""Runs the orders demo under faults, on a PostgreSQL of its own, and checks the books."""

import argparse
import os
import secrets
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import django

from chaos.fleet import write_release
from chaos.report import Figures, Options, as_markdown
from orders_demo.postgres import Postgres, free_port
from orders_demo.processes import exit_on_stop_signals

FULL = {"runs": 100_000, "faults": 500}
SHORT = {"runs": 3000, "faults": 20}
WITHOUT_FENCE = {"runs": 500, "faults": 30}  # it stops at the first doubled write


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def read_options() -> Options:
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    parser.add_argument("--short", action="store_true", help="{runs:,} runs, {faults} faults".format(**SHORT))
    parser.add_argument(
        "--without-fence", action="store_true", help="take the fence out, and succeed if the checker objects"
    )
    parser.add_argument("--runs", type=positive, help="at least this many. Default: {runs:,}".format(**FULL))
    parser.add_argument("--faults", type=positive, help="Default: {faults}".format(**FULL))
    parser.add_argument("--seed", type=int, default=1, help="Default: 1")
    parser.add_argument("--lease", type=positive, default=3, metavar="SECONDS", help="Default: 3")
    parser.add_argument("--time-limit", type=positive, default=1800, metavar="SECONDS", help="Default: 1800")
    given = vars(parser.parse_args())
    size = SHORT if given.pop("short") else FULL
    size = WITHOUT_FENCE if given["without_fence"] else size
    given.update({name: given[name] or default for name, default in size.items()})
    return Options(**given)


def soak(options: Options, folder: Path) -> Figures:
    with ExitStack() as stack:
        server = stack.enter_context(Postgres(port=free_port()))
        stack.callback(shutil.copy, server.log, folder)
        os.environ.update(
            DJANGO_SETTINGS_MODULE="chaos.settings",
            DATABASE_URL=server.url,
            SECRET_KEY=secrets.token_hex(),
            CHAOS_LEASE=str(options.lease),
        )
        sys.path.append(str(write_release(folder, 0)))
        django.setup()
        from chaos.soak import Soak  # it imports models

        return Soak(options, server, folder, stack).run()


def main() -> str | None:
    """Returns what went wrong."""
    options = read_options()
    exit_on_stop_signals()
    folder = Path(tempfile.mkdtemp(prefix="durableflows-chaos-"))
    print(f"Soaking. The logs are in {folder}, and stay there if it fails.", file=sys.stderr)
    figures = soak(options, folder)
    print(as_markdown(figures), flush=True)

    from chaos.checker import NOTHING_DOUBLED

    broken = {check.claim for check in figures.checks if check.offenders}
    if options.without_fence:
        if NOTHING_DOUBLED not in broken:
            return "The fence was out, and yet the checker found no doubled write."
        print("\nWithout the fence, the checker finds doubled writes, as it should.")
    elif broken:
        return "A promise was broken."
    elif not figures.is_complete:
        return f"The time limit of {options.time_limit} s came before the runs and faults were done."
    shutil.rmtree(folder)
    return None


if __name__ == "__main__":
    sys.exit(main())
