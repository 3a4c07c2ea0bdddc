"""What a row found, and the arithmetic that turns samples into verdicts."""

import operator
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Bound = Literal["at least", "more than", "at most", "under"]
COMPARISONS = {
    "at least": operator.ge,
    "more than": operator.gt,
    "at most": operator.le,
    "under": operator.lt,
}
WARM_UP_SHARE = 0.1


def number(value: float) -> str:
    """Three significant digits, or all of the whole ones."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def steady_rate(finish_times: Iterable[float]) -> float:
    """Finishes a second, once the first tenth has warmed the workers."""
    times = sorted(finish_times)
    steady = times[int(len(times) * WARM_UP_SHARE) :]
    return (len(steady) - 1) / (steady[-1] - steady[0])


@dataclass(frozen=True)
class Check:
    what: str
    measured: float | None  # None: something that it needs failed or was left out
    bound: Bound
    target: float
    unit: str
    basis: str = ""

    @property
    def verdict(self) -> str:
        if self.measured is None:
            return "not measured"
        return "met" if COMPARISONS[self.bound](self.measured, self.target) else "MISSED"


@dataclass
class Sheet:
    """One row's samples, by contender and then by unit, and its checks."""

    row: str
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    trials: dict[str, dict[int, float]] = field(default_factory=dict)  # by engine and thread count
    checks: list[Check] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    seconds: float = 0

    def record(self, contender: str, figures: Mapping[str, float]) -> None:
        for unit, value in figures.items():
            self.samples.setdefault(contender, {}).setdefault(unit, []).append(value)

    def median(self, contender: str | None, unit: str) -> float | None:
        samples = self.samples.get(contender or "", {}).get(unit)
        return statistics.median(samples) if samples else None

    def best(self, contenders: Sequence[str], unit: str, *, lowest: bool = False) -> str | None:
        medians = {name: value for name in contenders if (value := self.median(name, unit)) is not None}
        return (min if lowest else max)(medians, key=medians.__getitem__, default=None)

    def limit(self, what: str, contender: str, unit: str, bound: Bound, target: float) -> None:
        self.checks.append(Check(what, self.median(contender, unit), bound, target, unit))

    def compare(
        self, what: str, ours: str | None, theirs: str | None, unit: str, bound: Bound, target: float
    ) -> None:
        """Checks the ratio of two contenders' medians."""
        top, bottom = self.median(ours, unit), self.median(theirs, unit)
        if top is None or not bottom:
            self.checks.append(Check(what, None, bound, target, "x"))
        else:
            basis = f"{ours} {number(top)}, {theirs} {number(bottom)} {unit}"
            self.checks.append(Check(what, top / bottom, bound, target, "x", basis))
