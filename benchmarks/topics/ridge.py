"""Kernel ridge beside scikit-learn's."""

from pathlib import Path

import numpy as np
from sklearn import kernel_ridge, preprocessing

from benchmarks import isolated
from benchmarks.comparison import Comparison
from benchmarks.isolated import beside, under
from benchmarks.workloads import Split
from gramian import KernelRidge

EXACT = {"kernel": "rbf", "gamma": 0.2}


def measure(data: Path) -> list[Comparison]:
    comparisons = [
        *exact("kin40k", standardised(data, "kin40k", 15_000), alpha=0.01),
        *exact("protein", standardised(data, "protein", 15_000), alpha=1),
    ]
    whole = isolated.fit(KernelRidge(0.01, **EXACT), standardised(data, "kin40k", 40_000))
    return [
        *comparisons,
        under("Exact ridge on all 40,000 rows of kin40k, `alpha=0.01`", whole, gigabytes=2),
    ]


def standardised(data: Path, name: str, rows: int) -> Split:
    """The test rows serve only to compare predictions, so the whole set may overlap them."""
    arrays = np.load(data / f"{name}.npz")
    X, y = (preprocessing.scale(arrays[key].astype(float)) for key in "Xy")
    return Split(X[:rows], y[:rows], X[-5_000:], y[-5_000:])


def exact(name: str, split: Split, alpha: float) -> list[Comparison]:
    ours, theirs = (
        isolated.fit(kind(alpha, **EXACT), split)
        for kind in (KernelRidge, kernel_ridge.KernelRidge)
    )
    apart = np.abs(ours.predictions - theirs.predictions).max() / split.y.std()
    work = f"Exact ridge on {len(split.y):,} rows of {name}, `alpha={alpha}`"
    note = f"{ours.certificate.steps} steps; predictions within {apart:.1e} of the target's spread"
    return beside(work, "scikit-learn", ours, theirs, note)
