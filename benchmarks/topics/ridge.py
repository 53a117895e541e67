"""Kernel ridge beside scikit-learn's: exact, and on centres."""

from pathlib import Path

import numpy as np
from sklearn import kernel_approximation, kernel_ridge, linear_model, pipeline, preprocessing

from benchmarks import isolated
from benchmarks.comparison import Comparison
from benchmarks.workloads import Split, shuffled
from gramian import KernelRidge

EXACT = {"kernel": "rbf", "gamma": 0.2}
NYSTROM_ALPHA, NYSTROM_GAMMA = 0.01, 8
MB_PER_GB = 1e9 / 2**20


def measure(data: Path) -> list[Comparison]:
    comparisons = []
    for name in ("kin40k", "protein"):
        for alpha in (0.01, 1):
            comparisons += exact(name, standardised(data, name, 15_000), alpha)
    whole = isolated.fit(KernelRidge(0.01, **EXACT), standardised(data, "kin40k", 40_000))
    return [
        *comparisons,
        under("Exact ridge on all 40,000 rows of kin40k, `alpha=0.01`", whole, gigabytes=2),
        *on_centres(covtype(data, 50_000), centres=3_000),
    ]


def standardised(data: Path, name: str, rows: int) -> Split:
    """The test rows serve only to compare predictions, so the whole set may overlap them."""
    arrays = np.load(data / f"{name}.npz")
    X, y = (preprocessing.scale(arrays[key].astype(float)) for key in "Xy")
    return Split(X[:rows], y[:rows], X[-5_000:], y[-5_000:])


def covtype(data: Path, rows: int) -> Split:
    """Class 2 against the rest as ±1, with the same 20,000 test rows at every size."""
    arrays = np.load(data / "covtype.npz")
    X = preprocessing.minmax_scale(arrays["X"].astype(float))
    split = shuffled(X, np.where(arrays["y"] == 2, 1.0, -1.0), 500_000, 20_000)
    return Split(split.X[:rows], split.y[:rows], split.X_test, split.y_test)


def exact(name: str, split: Split, alpha: float) -> list[Comparison]:
    ours, theirs = (
        isolated.fit(kind(alpha, **EXACT), split)
        for kind in (KernelRidge, kernel_ridge.KernelRidge)
    )
    apart = np.abs(ours.predictions - theirs.predictions).max() / split.y.std()
    work = f"Exact ridge on {len(split.y):,} rows of {name}, `alpha={alpha}`"
    note = f"{ours.certificate.steps} steps; predictions within {apart:.1e} of the target's spread"
    return beside(work, "scikit-learn", ours, theirs, note)


def nystrom(centres: int) -> KernelRidge:
    return KernelRidge(
        NYSTROM_ALPHA,
        kernel="rbf",
        gamma=NYSTROM_GAMMA,
        fit_intercept=True,
        n_centers=centres,
        random_state=0,
    )


def on_centres(split: Split, centres: int) -> list[Comparison]:
    """The same seed gives both sides the same centres."""
    peer = pipeline.make_pipeline(
        kernel_approximation.Nystroem(gamma=NYSTROM_GAMMA, n_components=centres, random_state=0),
        linear_model.Ridge(NYSTROM_ALPHA, copy_X=False),
    )
    ours, theirs = isolated.fit(nystrom(centres), split), isolated.fit(peer, split)
    work = f"Nyström on {len(split.y):,} rows of covtype, {centres:,} centres"
    note = f"test accuracy {accuracy(ours, split):.2%} and {accuracy(theirs, split):.2%}"
    return beside(work, "scikit-learn's `Nystroem` and `Ridge`", ours, theirs, note)


def accuracy(fit: isolated.Fit, split: Split) -> float:
    return float(np.mean(np.sign(fit.predictions) == split.y_test))


def beside(
    work: str, peer: str, ours: isolated.Fit, theirs: isolated.Fit, note: str
) -> list[Comparison]:
    return [
        Comparison(work, peer, ours.seconds, theirs.seconds, note=note),
        Comparison(f"{work}: peak memory", peer, ours.peak_mb, theirs.peak_mb, "MB"),
    ]


def under(work: str, fit: isolated.Fit, gigabytes: float, *notes: str) -> Comparison:
    """The peak of the whole process, with its data, beside a limit."""
    note = "; ".join([f"{fit.seconds:.3g} s", *notes, str(fit.certificate)])
    limit = gigabytes * MB_PER_GB
    return Comparison(f"{work}: peak memory", "the limit", fit.total_mb, limit, "MB", note)
