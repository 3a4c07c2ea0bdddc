"""The results as a table for the terminal, as Markdown and as JSON."""

import json
import os
import platform
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import chart, peers
from benchmarks.databases import Server
from benchmarks.lab import PROCESSES, Options
from benchmarks.results import Check, Sheet, number

Line = tuple[str, ...]
HEADINGS = ("Row", "Work", "Measured", "Target", "Verdict", "From")
LEGEND = "Figures are medians of the rounds. name@4 is that contender with 4 threads in each worker process."


def _processor() -> str:
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def describe(server: Server, options: Options) -> dict[str, str]:
    with server.connect() as connection:
        postgres, buffers = connection.execute(
            "SELECT current_setting('server_version'), current_setting('shared_buffers')"
        ).fetchall()[0]
    memory = psutil.virtual_memory().total / 2**30
    own = (f"{package} {version(package)}" for package in ("durableflows", "Django", "psycopg"))
    about = {
        "Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Hardware": f"{os.cpu_count()} cores of {_processor()}, {memory:.0f} GB, {platform.system()}",
        "Database": f"PostgreSQL {postgres}, shared_buffers {buffers}, fsync and synchronous_commit on",
        "Software": ", ".join([f"Python {platform.python_version()}", *own]),
        "Peers": ", ".join(pin.replace("==", " ") for pin in peers.pins()),
        "Method": f"rounds: {options.rounds}; scale: {options.scale:g}; worker processes: {PROCESSES}; "
        f"threads tried: {', '.join(map(str, options.threads))}; engines: {', '.join(options.engines)}",
    }
    if "temporal" in options.engines and shutil.which("temporal"):
        about["Temporal"] = subprocess.check_output(["temporal", "--version"], text=True).strip()
    if options.scale != 1:
        about["Caution"] = "Every size was scaled, so the verdicts say nothing about the targets."
    return about


def _amount(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    return f"{number(value)}{'' if unit[0] in 'x%' else ' '}{unit}"


def _measured(check: Check) -> str:
    """With more digits where rounding would make it look like the target."""
    shown = _amount(check.measured, check.unit)
    if check.measured is not None and number(check.measured) == number(check.target):
        return shown.replace(number(check.measured), f"{check.measured:,g}", 1)
    return shown


def _verdicts(sheets: Sequence[Sheet]) -> list[Line]:
    lines: list[Line] = []
    for sheet in sheets:
        for check in sheet.checks:
            measured, target = _measured(check), _amount(check.target, check.unit)
            lines.append(
                (sheet.row, check.what, measured, f"{check.bound} {target}", check.verdict, check.basis)
            )
        for error in sheet.errors:
            where, cause = error.partition(": ")[0], error.strip().splitlines()[-1]
            lines.append((sheet.row, where, "-", "-", "ERROR", cause[:200]))
    return lines


def _figures(sheets: Sequence[Sheet]) -> list[Line]:
    return [
        (sheet.row, name, _amount(sheet.median(name, unit), unit), "; ".join(map(number, samples)))
        for sheet in sheets
        for name, units in sheet.samples.items()
        for unit, samples in units.items()
    ]


def table(sheets: Sequence[Sheet]) -> str:
    lines = [HEADINGS, *_verdicts(sheets)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _markdown_table(headings: Line, lines: Sequence[Line]) -> str:
    rule = ("---",) * len(headings)
    return "\n".join(
        f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |" for line in (headings, rule, *lines)
    )


def markdown(about: Mapping[str, str], sheets: Sequence[Sheet]) -> str:
    parts = (
        "# Benchmark results",
        "\n".join(f"- {name}: {text}" for name, text in about.items()),
        "![durableflows beside its peers](chart.svg)",
        _markdown_table(HEADINGS, _verdicts(sheets)),
        LEGEND,
        "## Every figure",
        _markdown_table(("Row", "Contender", "Median", "Rounds"), _figures(sheets)),
    )
    return "\n\n".join(parts) + "\n"


def save(folder: Path, about: Mapping[str, str], sheets: Sequence[Sheet]) -> None:
    rows = [
        asdict(sheet) | {"checks": [asdict(check) | {"verdict": check.verdict} for check in sheet.checks]}
        for sheet in sheets
    ]
    (folder / "results.json").write_text(json.dumps({"about": about, "rows": rows}, indent=1) + "\n")
    (folder / "results.md").write_text(markdown(about, sheets))
    (folder / "chart.svg").write_text(chart.draw(sheets, [about["Hardware"], about["Database"]]))
