"""How memory grows with the rows, and how promptly a fit gives way to a deadline or to Ctrl-C."""

import contextlib
import signal
import threading
import time
import warnings
from dataclasses import replace
from pathlib import Path

from benchmarks import trial
from benchmarks.comparison import Comparison
from benchmarks.workloads import WORKLOADS, Split
from gramian import SVC

ALLOWED_DELAY = 0.5
MOMENTS = (0.3, 1.0, 2.5)


def measure(data: Path) -> list[Comparison]:
    # A shell starts a job in the background with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    comparisons = []
    for name in ("covtype", "mnist"):
        split, params = WORKLOADS[name].data(data), WORKLOADS[name].params
        rows = len(split.y) // (2 if name == "mnist" else 1)
        few, many = (_peak_mb(split, params, count) for count in (rows // 10, rows))
        work = f"Peak memory on {rows:,} rows of {name}, `cache_size=200`"
        comparisons.append(Comparison(work, "ten times that on a tenth", many, 10 * few, "MB"))
        for what, delay in (("`max_time`", _deadline_delay), ("Ctrl-C", _interrupt_delay)):
            worst = max(delay(SVC(**params), split, moment) for moment in MOMENTS)
            work = f"Longest delay after {what}, on {name}"
            comparisons.append(Comparison(work, "the limit", max(worst, 1e-3), ALLOWED_DELAY))
    return comparisons


def _peak_mb(split: Split, params: dict[str, float], rows: int) -> float:
    part = replace(split, X=split.X[:rows], y=split.y[:rows], X_test=split.X_test[:10])
    return trial.run("gramian", "SVC", params | {"cache_size": 200}, part, limit=600).peak_mb


def _deadline_delay(model: SVC, split: Split, moment: float) -> float:
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model.set_params(max_time=moment).fit(split.X, split.y)
    return time.perf_counter() - start - moment


def _interrupt_delay(model: SVC, split: Split, moment: float) -> float:
    start, timer = time.perf_counter(), threading.Timer(moment, _press_ctrl_c)
    with contextlib.suppress(KeyboardInterrupt):
        timer.start()
        model.fit(split.X, split.y)
        timer.cancel()
    return time.perf_counter() - start - moment


def _press_ctrl_c() -> None:
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
