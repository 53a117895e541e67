"""One fit of any estimator in a process of its own, for its time and its peak memory."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.comparison import Comparison
from benchmarks.trial import _memory_mb
from benchmarks.workloads import Split

MB_PER_GB = 1e9 / 2**20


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


def beside(work: str, peer: str, ours: Fit, theirs: Fit, note: str) -> list[Comparison]:
    return [
        Comparison(work, peer, ours.seconds, theirs.seconds, note=note),
        Comparison(f"{work}: peak memory", peer, ours.peak_mb, theirs.peak_mb, "MB"),
    ]


def under(work: str, fit: Fit, gigabytes: float, *notes: str) -> Comparison:
    """The peak of the whole process, with its data, beside a limit."""
    note = "; ".join([*notes, f"{fit.certificate.steps} steps", str(fit.certificate)])
    limit = gigabytes * MB_PER_GB
    return Comparison(f"{work}: peak memory", "the limit", fit.total_mb, limit, "MB", note)
