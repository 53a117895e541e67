"""What a second thread yields, what stays serial, and what threads cost on a busy machine."""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import gramian
from benchmarks.comparison import Comparison, best_time, in_turns
from benchmarks.workloads import GROUPS, Split, Workload

# Shorter fits are not expected to gain much from a second thread.
LONG_FIT = 1.0
ON_A_BUSY_MACHINE = ("ijcnn1", "digits")


def measure(data: Path) -> list[Comparison]:
    comparisons = []
    for name, work in GROUPS["workloads"].items():
        split = work.data(data)
        if best_time(_fit(work, split, n_jobs=1), seconds=0, repeats=1) > LONG_FIT:
            both, alone = in_turns(_fit(work, split, 2), _fit(work, split, 1))
            # Amdahl's law, solved for the serial share (Karp & Flatt, CACM 33, 1990).
            note = f"{max(0, 2 * both / alone - 1):.0%} is serial"
            comparisons.append(Comparison(f"{name}, two threads", "one", both, alone, note=note))
        if name in ON_A_BUSY_MACHINE:
            with _busy_cores():
                times = in_turns(_fit(work, split, None), _fit(work, split, 1), turns=5)
            comparisons.append(
                Comparison(f"{name}, while all cores are busy", "one thread", *times)
            )
    return comparisons


def _fit(work: Workload, split: Split, n_jobs: int | None) -> Callable[[], object]:
    model = getattr(gramian, work.estimator)(**work.params, n_jobs=n_jobs)
    return lambda: model.fit(split.X, split.y)


@contextlib.contextmanager
def _busy_cores() -> Iterator[None]:
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        pool.map_async(sum, [range(10**12)] * cores, chunksize=1)
        time.sleep(2)
        yield
