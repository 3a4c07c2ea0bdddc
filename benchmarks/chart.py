"""Bars of durableflows beside its peers, as SVG."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from benchmarks.measuring import RATE, best_of
from benchmarks.peers import OURS
from benchmarks.results import Sheet, number
from benchmarks.rows.growth import BRANCHES
from benchmarks.rows.speed import LATENCY
from benchmarks.rows.starting import STARTS


class Panel(NamedTuple):
    title: str
    unit: str
    ours: str = OURS  # the contender that stands for durableflows
    lowest: bool = False


PANELS = {
    "orders": Panel("Three ORM steps", RATE),
    "steps": Panel("Ten plain steps and a write", RATE),
    "latency": Panel("Start to first write", LATENCY, lowest=True),
    "starts": Panel("Starts from one connection", STARTS),
    "tasks": Panel("One-step tasks", RATE),
    "fan-out": Panel("Parallel steps of one run", BRANCHES, ours="10,000"),
}
OTHERS = {
    "bare": "ORM writes alone",
    "absurd": "Absurd",
    "dbos": "DBOS",
    "temporal": "Temporal",
    "procrastinate": "Procrastinate",
    "django-tasks-db": "django-tasks-db",
}
MARGIN, PANEL_WIDTH, NAME_WIDTH, BAR_WIDTH, LINE = 20, 420, 125, 220, 24
# It brings its own background, so it is legible even where the page's theme is not the system's.
STYLE = """
svg { font: 13px system-ui, sans-serif; fill: #1f2328 }
.card { fill: #fff; stroke: #d0d7de } .note { fill: #59636e; font-size: 12px } .strong { font-weight: 600 }
.ours { fill: #0969da } .other { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  svg { fill: #e6edf3 } .card { fill: #0d1117; stroke: #3d444d } .note { fill: #9198a1 }
  .ours { fill: #4493f8 } .other { fill: #656c76 }
}
"""


def _bars(sheet: Sheet, panel: Panel) -> list[tuple[str, float]]:
    bars = []
    for contender, name in {panel.ours: OURS, **OTHERS}.items():
        if value := sheet.median(best_of(sheet, [contender], panel.unit, lowest=panel.lowest), panel.unit):
            bars.append((name, value))
    return sorted(bars, key=lambda bar: bar[1], reverse=not panel.lowest)


def _panel(panel: Panel, bars: Sequence[tuple[str, float]], left: int, top: int) -> Iterator[str]:
    note = f"{panel.unit}, {'lower' if panel.lowest else 'higher'} is better"
    yield f'<text x="{left}" y="{top + 14}"><tspan class="strong">{panel.title}</tspan>'
    yield f'<tspan class="note" dx="6">{note}</tspan></text>'
    longest, start = max(value for _, value in bars), left + NAME_WIDTH
    for line, (name, value) in enumerate(bars, 1):
        y, width = top + line * LINE, BAR_WIDTH * value / longest
        fill, weight = ("ours", "strong") if name == OURS else ("other", "plain")
        yield f'<text class="{weight}" x="{start - 8}" y="{y + 14}" text-anchor="end">{name}</text>'
        yield f'<rect class="{fill}" x="{start}" y="{y + 1}" width="{width:.1f}" height="17" rx="2"/>'
        yield f'<text class="{weight}" x="{start + width + 6:.1f}" y="{y + 14}">{number(value)}</text>'


def draw(sheets: Sequence[Sheet], notes: Sequence[str]) -> str:
    panels = [
        (panel, bars)
        for sheet in sheets
        if (panel := PANELS.get(sheet.row)) and (bars := _bars(sheet, panel))
    ]
    shapes: list[str] = []
    top = MARGIN
    for pair in (panels[index : index + 2] for index in range(0, len(panels), 2)):
        for column, (panel, bars) in enumerate(pair):
            shapes += _panel(panel, bars, MARGIN + column * PANEL_WIDTH, top)
        top += (max(len(bars) for _, bars in pair) + 2) * LINE
    for note in notes:
        shapes.append(f'<text class="note" x="{MARGIN}" y="{top}">{escape(note)}</text>')
        top += 18
    width = 2 * (MARGIN + PANEL_WIDTH)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {top}" width="{width}" role="img">',
            f"<title>durableflows beside its peers</title><style>{STYLE}</style>",
            f'<rect class="card" x="0.5" y="0.5" width="{width - 1}" height="{top - 1}" rx="8"/>',
            *shapes,
            "</svg>\n",
        ]
    )
