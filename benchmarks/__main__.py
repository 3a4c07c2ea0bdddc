"""Measures each row against its target. Needs DATABASE_URL, of a superuser on a server on this machine.

Exits with 1 if a measurement failed. A missed target is only reported.
"""

import argparse
import math
import os
import shutil
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

import psycopg

from benchmarks import report
from benchmarks.databases import Server, require_durability
from benchmarks.jobs import BenchmarkError
from benchmarks.lab import Lab, Options
from benchmarks.peers import ENGINES, OURS
from benchmarks.results import Sheet
from benchmarks.rows import ROWS
from orders_demo.processes import exit_on_stop_signals


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def counts(text: str) -> list[int]:
    return sorted({count(word) for word in text.split(",")})


def factor(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be more than 0")
    return float(text)


def engines(text: str) -> list[str]:
    names = {word.strip().lower() for word in text.split(",")}
    if unknown := names - set(ENGINES):
        raise argparse.ArgumentTypeError(f"no engine {min(unknown)!r}. Choose from: {', '.join(ENGINES)}")
    if "temporal" in names and not shutil.which("temporal"):
        raise argparse.ArgumentTypeError("temporal needs the `temporal` program on PATH")
    return [engine for engine in ENGINES if engine in names or engine == OURS]


def parse() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: every row")
    parser.add_argument("--list", action="store_true", help="name the rows")
    parser.add_argument("--engines", type=engines, help=f"comma-separated, of: {', '.join(ENGINES)}")
    parser.add_argument("--threads", type=counts, default="1,4,16", help="the counts to try; default: 1,4,16")
    parser.add_argument("--rounds", type=count, default=3, help="default: 3")
    parser.add_argument("--scale", type=factor, default=1.0, help="multiplies every size; default: 1")
    parser.add_argument("--output", type=Path, help="default: a new folder in benchmarks/results")
    given = parser.parse_intermixed_args()
    if given.list:
        print("\n".join(f"{name:18} {row.__doc__}" for name, row in ROWS.items()))
        parser.exit()
    if unknown := [name for name in given.rows if name not in ROWS]:
        parser.error(f"no row {unknown[0]!r}. Choose from: {', '.join(ROWS)}")
    if not os.environ.get("DATABASE_URL"):
        parser.error("DATABASE_URL is not set. `make bench` starts a server and sets it.")
    if not given.engines:
        given.engines = [engine for engine in ENGINES if engine != "temporal" or shutil.which("temporal")]
        if "temporal" not in given.engines:
            print("Temporal is left out, since no `temporal` program is on PATH.")
    output = given.output or Path(__file__).with_name("results") / time.strftime("%Y%m%d-%H%M%S")
    options = Options(given.engines, given.threads, given.rounds, given.scale, output.absolute())
    return given.rows or list(ROWS), options


def measure(lab: Lab, sheet: Sheet) -> None:
    print(f"{sheet.row}: {ROWS[sheet.row].__doc__}", flush=True)
    began = time.monotonic()
    try:
        ROWS[sheet.row](lab, sheet)
    except Exception:
        sheet.errors.append(f"the whole row: {traceback.format_exc()}")
        traceback.print_exc()
    finally:
        sheet.seconds = round(time.monotonic() - began, 1)
    print(f"{report.table([sheet])}\n({sheet.seconds:g} s)\n", flush=True)


def main() -> int:
    rows, options = parse()
    exit_on_stop_signals()
    server = Server(os.environ["DATABASE_URL"])
    with server.connect() as connection:
        require_durability(connection)
    about = report.describe(server, options)
    options.output.mkdir(parents=True, exist_ok=True)
    sheets: list[Sheet] = []
    with ExitStack() as stack:
        stack.callback(server.close)
        lab = Lab(server, options, stack)
        try:
            for row in rows:
                sheets.append(Sheet(row))
                measure(lab, sheets[-1])
                report.save(options.output, about, sheets)
        finally:
            report.save(options.output, about, sheets)
            print(*(f"{name}: {text}" for name, text in about.items()), sep="\n")
            print(f"\n{report.table(sheets)}\n\n{report.LEGEND}\nSaved in {options.output}", flush=True)
    return int(any(sheet.errors for sheet in sheets))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, psycopg.OperationalError) as error:
        sys.exit(str(error))
