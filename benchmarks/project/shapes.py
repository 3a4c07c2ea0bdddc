"""What a run does, in terms that the harness and every engine share."""

from typing import NamedTuple


class Shape(NamedTuple):
    empty_steps: int
    writes: int


SHAPES = {
    "orders": Shape(0, 3),
    "steps": Shape(10, 1),
    "single": Shape(0, 1),
    "task": Shape(0, 1),
    "outbox": Shape(0, 1),
}
OUTBOX_KEYS = 100
