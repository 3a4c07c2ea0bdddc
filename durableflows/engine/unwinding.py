"""Leaving a workflow function that has nothing more to do for now."""

import dis
import sys
from types import FrameType
from typing import Any, NoReturn


class Unwind(BaseException):
    """Not an Exception, so that `except Exception` in a workflow lets it pass."""


def _raise_unwind(frame: FrameType, event: str, arg: Any) -> Any:
    # Raising amid the instructions that enter or leave a handler would corrupt the thread's exception state.
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    if event == "line" and instruction.startswith(("LOAD_", "JUMP_", "NOP", "FOR_ITER", "PUSH_NULL")):
        raise Unwind
    return _raise_unwind


def break_out_of_loop() -> NoReturn:
    """Leaves a loop that swallows every Unwind, by raising another from inside its `except` clause."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "durableflows.engine.executor":
        if not frame.f_globals.get("__name__", "").startswith("durableflows."):
            frame.f_trace = _raise_unwind
        frame = frame.f_back
    sys.settrace(lambda frame, event, arg: None)
    raise Unwind
