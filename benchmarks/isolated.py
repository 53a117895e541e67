"""One fit of any estimator in a process of its own, for its time and its peak memory."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.trial import _memory_mb
from benchmarks.workloads import Split


@dataclass(frozen=True)
class Fit:
    seconds: float
    #: Above what the process held before the fit, the data among it.
    peak_mb: float
    #: Of the whole process.
    total_mb: float
    predictions: np.ndarray
    #: None for a peer.
    certificate: Any


def fit(model: Any, data: Split) -> Fit:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, model, data).result()


def _measure(model: Any, data: Split) -> Fit:
    Path("/proc/self/clear_refs").write_text("5")  # Linux: forget the peak so far
    resting, start = _memory_mb("VmRSS"), time.perf_counter()
    model.fit(data.X, data.y)
    seconds, peak = time.perf_counter() - start, _memory_mb("VmHWM")
    predictions = model.predict(data.X_test)
    return Fit(seconds, peak - resting, peak, predictions, getattr(model, "certificate_", None))
