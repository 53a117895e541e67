"""When a solve must end, and the reasons for which one does."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

# After the deadline, a step that is already solved has this many seconds to reach the gradient.
GRACE = 0.2
_shared_deadline = ContextVar("shared_deadline", default=math.inf)


@contextlib.contextmanager
def deadline_for_fits(deadline: float) -> Iterator[None]:
    """One deadline for all fits that this thread starts, such as a meta-estimator's many."""
    token = _shared_deadline.set(min(deadline, _shared_deadline.get()))
    try:
        yield
    finally:
        _shared_deadline.reset(token)


class Stop(IntEnum):
    """Why a solve ended, in increasing order of severity."""

    CONVERGED = 0
    MAX_ITER = 1
    MAX_TIME = 2
    ROUNDING = 3
    UNBOUNDED = 4
    NO_MARGIN = 5
    NO_REGION = 6
    STALLED = 7
    SINGULAR = 8
    INDEFINITE = 9


@dataclass(frozen=True)
class Limits:
    max_steps: int = 2**62
    #: A reading of `time.monotonic()`.
    deadline: float = math.inf
    shrinking: bool = True
    #: Whether to go on past the tolerance, to the optimum within rounding.
    polish: bool = False
    #: Is called with the violation after each round, or each few short ones.
    callback: Callable[[float], None] = lambda violation: None

    @classmethod
    def from_now(cls, max_iter: int, max_time: float | None) -> Self:
        """From an estimator's parameters, in which -1 and None mean no limit."""
        seconds = math.inf if max_time is None else max_time
        deadline = min(time.monotonic() + seconds, _shared_deadline.get())
        return cls(cls.max_steps if max_iter < 0 else max_iter, deadline)

    @property
    def last_moment(self) -> float:
        return self.deadline + GRACE

    def is_late(self) -> bool:
        return time.monotonic() >= self.deadline

    def are_spent(self, steps: int) -> bool:
        return steps >= self.max_steps or self.is_late()

    def with_time_share(self, share: float) -> Self:
        """The same limits, with only this share of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=min(self.deadline, now + share * (self.deadline - now)))
