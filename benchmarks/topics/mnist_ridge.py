"""Exact ridge on all of MNIST, whose kernel matrix would take 29 GB."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import isolated, workloads
from benchmarks.comparison import Comparison
from gramian import KernelRidge

# The default is a quarter of the machine's memory, which would make the peak depend on the machine.
CACHE_MB = 4_500


def measure(data: Path) -> list[Comparison]:
    """The published figure is for plain least squares, so alpha is under every eigenvalue."""
    split, model = (
        workloads.mnist(data),
        KernelRidge(1e-4, kernel="rbf", gamma=0.02, cache_size=CACHE_MB),
    )
    fit = isolated.fit(model, replace(split, y=np.eye(10)[split.y]))
    error = np.mean(fit.predictions.argmax(axis=1) != split.y_test)
    work = f"Exact ridge on {len(split.y):,} rows of MNIST, one-hot, `cache_size={CACHE_MB}`"
    return [isolated.under(work, fit, 6, f"test error {error:.2%} (published: 1.23%)")]
