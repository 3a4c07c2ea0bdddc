"""Waiting outside a workflow. A poll is a generator of pauses, so that sync and async callers share it."""

import asyncio
import time
from collections.abc import Callable, Generator, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

from durableflows.durations import Duration, seconds

R = TypeVar("R")
Poll = Generator[float, None, R]

# Set by the test kit: runs all that is due. With it there is no worker, so waiting longer is futile.
DRAIN: ContextVar[Callable[[], object] | None] = ContextVar("durableflows.drain", default=None)


def pauses(timeout: Duration | None) -> Iterator[float]:
    """A tenth of the time waited so far, from 2 ms to 250 ms, until the timeout."""
    return _pauses(time.monotonic(), float("inf") if timeout is None else seconds(timeout, "timeout"))


def _pauses(began: float, limit: float) -> Iterator[float]:
    while (waited := time.monotonic() - began) < limit:
        yield min(max(waited / 10, 0.002), 0.25, limit - waited)


def _advance(poll: Poll[R]) -> tuple[float | None, Any]:
    try:
        return next(poll), None
    except StopIteration as done:
        return None, done.value


def finish(poll: Poll[R]) -> R:
    while (state := _advance(poll))[0] is not None:
        time.sleep(state[0])
    return state[1]  # type: ignore[no-any-return]


async def afinish(poll: Poll[R]) -> R:
    while (state := await sync_to_async(_advance)(poll))[0] is not None:  # noqa: ASYNC110
        await asyncio.sleep(state[0])
    return state[1]  # type: ignore[no-any-return]
