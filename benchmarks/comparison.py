"""One measurement of Gramian beside a peer."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    ours: float
    theirs: float
    unit: str = "s"
    note: str = ""


def best_time(work: Callable[[], object], seconds: float = 1, repeats: int = 2) -> float:
    """The best of as many runs as fit in `seconds`, and of at least `repeats`."""
    times: list[float] = []
    while len(times) < repeats or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def in_turns(*works: Callable[[], object], turns: int = 3) -> list[float]:
    """The best time of each. Taking turns evens out the machine's changes of speed."""
    times = [[best_time(work, seconds=0.3, repeats=1) for work in works] for _ in range(turns)]
    return [min(own) for own in zip(*times, strict=True)]
