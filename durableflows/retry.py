"""When a failed step is tried again."""

import random
from dataclasses import asdict, dataclass
from typing import Any

from durableflows.durations import Duration, seconds
from durableflows.exceptions import InvalidValue, NonRetryableError, RetryAfter


def _type_name(kind: type | str) -> str:
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__qualname__}"


@dataclass(frozen=True)
class Retry:
    """`attempts` counts the first one too; None means no end. `jitter` shortens a wait by up to that share."""

    attempts: int | None = 3
    initial: Duration = 1
    backoff: float = 2
    max_delay: Duration = 300
    jitter: float = 0.1
    never: tuple[type[BaseException] | str, ...] = ()

    def __post_init__(self) -> None:
        if self.attempts is not None and (type(self.attempts) is not int or self.attempts < 1):
            raise InvalidValue(f"attempts must be 1 or more, or None for no end; got {self.attempts!r}.")
        for option in ("initial", "max_delay"):
            if seconds(getattr(self, option), option) < 0:
                raise InvalidValue(f"{option} must not be negative; got {getattr(self, option)!r}.")
        if not isinstance(self.backoff, int | float) or not 1 <= self.backoff <= 1000:
            raise InvalidValue(f"backoff must be a number from 1 to 1000; got {self.backoff!r}.")
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise InvalidValue(f"jitter must be a share from 0 to 1; got {self.jitter!r}.")
        never = tuple(self.never) if isinstance(self.never, tuple | list | set) else (self.never,)
        if not all(isinstance(kind, type | str) for kind in never):
            raise InvalidValue(f"never must be exception classes; got {self.never!r}.")
        object.__setattr__(self, "never", never)

    def delay(self, failures: int) -> float:
        longest = seconds(self.max_delay, "max_delay")
        try:
            grown = seconds(self.initial, "initial") * float(self.backoff) ** (failures - 1)
        except OverflowError:
            grown = longest
        return float(min(grown, longest) * (1 - self.jitter * random.random()))

    def delay_after(self, error: BaseException, failures: int) -> float | None:
        """Seconds until the next attempt, or None if there is none."""
        if isinstance(error, NonRetryableError) or (self.attempts is not None and failures >= self.attempts):
            return None
        if {_type_name(kind) for kind in self.never} & {_type_name(kind) for kind in type(error).__mro__}:
            return None
        return max(error.delay, 0) if isinstance(error, RetryAfter) else self.delay(failures)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "initial": seconds(self.initial, "initial"),
            "max_delay": seconds(self.max_delay, "max_delay"),
            "never": [_type_name(kind) for kind in self.never],
        }


ONCE = Retry(attempts=1)
STEP_DEFAULT = Retry()
COMPENSATION_DEFAULT = Retry(attempts=80)  # about six hours
DATABASE_TROUBLE = Retry(attempts=40, initial=0.02, max_delay=10, jitter=0.5)  # about four minutes
