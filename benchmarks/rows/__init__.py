"""The rows of the report, in the order in which they run. Each one's docstring describes it."""

from collections.abc import Callable

from benchmarks.lab import Lab
from benchmarks.results import Sheet
from benchmarks.rows import cliffs, database_cost, footprint, growth, operating, speed, starting

Row = Callable[[Lab, Sheet], None]

_ORDER: tuple[Row, ...] = (
    speed.orders,
    speed.steps,
    speed.latency,
    starting.starts,
    starting.concurrent_starts,
    speed.tasks,
    speed.outbox,
    footprint.io_steps,
    footprint.idle,
    database_cost.database_cost,
    growth.long_run,
    growth.waits,
    growth.values,
    growth.fan_out,
    operating.replay,
    cliffs.unknown,
    cliffs.held,
    cliffs.stale_plans,
    cliffs.old_snapshot,
    cliffs.sleepers,
    operating.pages,
    cliffs.ended,
)
ROWS = {row.__name__.replace("_", "-"): row for row in _ORDER}
