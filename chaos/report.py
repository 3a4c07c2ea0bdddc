"""What a soak was asked for and what it found, as Markdown."""

import os
import platform
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import django

if TYPE_CHECKING:
    from orders_demo.shop.reconciliation import Check

MEMORY_ROWS = 5


@dataclass(frozen=True)
class Options:
    seed: int
    runs: int
    faults: int
    lease: float
    time_limit: float
    without_fence: bool


@dataclass
class Figures:
    options: Options
    postgres: str
    seconds: float = 0
    runs: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    delays: dict[str, list[float]] = field(default_factory=dict)
    # Runs so far, process id and resident bytes.
    memory: list[tuple[int, int, int]] = field(default_factory=list)
    checks: list["Check"] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return self.runs.total() >= self.options.runs and self.faults.total() >= self.options.faults


def _table(*rows: Iterable[object]) -> str:
    lines = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _memory(samples: list[tuple[int, int, int]]) -> str:
    places = sorted({len(samples) * part // MEMORY_ROWS - 1 for part in range(1, MEMORY_ROWS + 1)} - {-1})
    processes = len({pid for _, pid, _ in samples})
    return _table(
        ("Runs so far", *(samples[place][0] for place in places)),
        (
            "Resident MB of the spared worker"
            + (f" ({processes} processes in turn)" if processes > 1 else ""),
            *(f"{samples[place][2] / 1e6:.1f}" for place in places),
        ),
    )


def as_markdown(figures: Figures) -> str:
    options = figures.options
    delays = (
        (name, len(seconds), f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}")
        for name, seconds in sorted(figures.delays.items())
    )
    parts = [
        (
            f"{figures.runs.total():,} runs through {figures.faults.total():,} faults in {figures.seconds:.0f} s. "
            f"Seed {options.seed}, lease {options.lease:g} s, {os.cpu_count()} cores, Python "
            f"{platform.python_version()}, Django {django.get_version()}, PostgreSQL {figures.postgres}."
        ),
        _table(("Runs", "Count"), *figures.runs.most_common()),
        _table(("Fault", "Count"), *figures.faults.most_common()),
        _table(("Until the last of its runs was claimed again", "Samples", "Median s", "Longest s"), *delays),
        _memory(figures.memory),
        _table(
            ("Check", "Examined", "Wrong"),
            *((check.claim, check.examined, len(check.offenders)) for check in figures.checks),
        ),
        *(
            f"Wrong: {each.claim}: {', '.join(each.offenders[:5])}"
            for each in figures.checks
            if each.offenders
        ),
    ]
    return "\n\n".join(parts)
