"""One module for each engine, at its fastest known settings.

Each has `starter()`, which gives a function of (shape, run), and `work(threads, index, processes)`.
It may have `setup()` for its schema, and `enqueue(shape, runs)` where it can start runs in bulk.
"""

from collections.abc import Callable

Starter = Callable[[str, int], object]
POLL_SECONDS = 0.01
