"""The clock of `--max-time`, which tuning, the fit and cross-validation share."""

import math
from time import monotonic


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self._end = monotonic() + (math.inf if seconds is None else seconds)

    @property
    def passed(self) -> bool:
        return monotonic() >= self._end

    def left(self, share: float = 1) -> float | None:
        """This share of the seconds left, as an estimator's `max_time`."""
        if math.isinf(self._end):
            return None
        return round(share * max(0, self._end - monotonic()), 2)
