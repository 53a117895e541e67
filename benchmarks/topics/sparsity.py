"""The Lasso beside scikit-learn and skglm at one duality gap, and a best subset."""

import importlib.util
import itertools
import math
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal, sparse
from sklearn import linear_model

import gramian
from benchmarks.comparison import Comparison
from gramian.io import read_libsvm

# The duality gap to reach, as a share of y's variance. It is scikit-learn's default.
GAP = 1e-4
# A fit is repeated while its runs together have taken less than this many seconds.
SECONDS_TO_REPEAT = 1.0


def measure(data: Path) -> list[Comparison]:
    X, labels = read_libsvm(data / "news20.xz")
    few, signal_of_8 = correlated(200, 40, 0.9, used=8)
    noise = np.random.default_rng(1).normal(size=len(few))
    return [
        *lasso("Lasso on news20", sparse.csc_matrix(X), np.where(labels == 1, 1.0, -1.0)),
        *lasso("Lasso on dense 1,000 × 10,000", *correlated(1000, 10_000, 0.7, used=200)),
        best_subset("8 matter", few, signal_of_8, k=8),
        best_subset("none matter", few, noise, k=8),
        best_subset("all matter equally", few, few.sum(axis=1) + noise, k=8),
    ]


def correlated(rows: int, features: int, rho: float, used: int) -> tuple[Any, Any]:
    """Columns i and j correlate by rho^|i − j|. The signal has 9 times the noise's variance."""
    random = np.random.default_rng(0)
    fresh = random.normal(size=(rows, features))
    fresh[:, 1:] *= math.sqrt(1 - rho**2)
    X = np.asfortranarray(signal.lfilter([1], [1, -rho], fresh))
    truth = X[:, random.choice(features, used, replace=False)] @ random.normal(size=used)
    return X, truth + truth.std() / 3 * random.normal(size=rows)


def lasso(work: str, X: Any, y: Any) -> list[Comparison]:
    """Every solver gets X by columns, and a hundredth of the least alpha that zeroes all."""
    alpha = np.abs(X.T @ (y - y.mean())).max() / len(y) / 100
    ours, gap = to_the_gap(lambda tol: gramian.Lasso(alpha, tol=tol), X, y)
    peers = {"scikit-learn": lambda tol: linear_model.Lasso(alpha, tol=tol, max_iter=100_000)}
    if importlib.util.find_spec("skglm"):
        import skglm

        # Its tolerance is on the gradient, whose scale is alpha. A first fit compiles it.
        peers["skglm"] = lambda tol: skglm.Lasso(alpha, tol=120 * tol * alpha)
        fitted(peers["skglm"](GAP), X[:, :20], y)
    comparisons = []
    for peer, make in peers.items():
        theirs, their_gap = to_the_gap(make, X, y)
        note = f"gaps {gap:.1e} and {their_gap:.1e}, of {GAP:g} allowed"
        comparisons.append(Comparison(work, peer, ours, theirs, note=note))
    return comparisons


def to_the_gap(make: Callable[[float], Any], X: Any, y: Any) -> tuple[float, float]:
    """The best time at the first tolerance, in halving steps, that meets GAP; and its gap."""
    for tol in GAP / 2.0 ** np.arange(20):
        times = [fitted(model := make(tol), X, y)]
        if (gap := relative_gap(model, X, y)) <= GAP:
            while sum(times) < SECONDS_TO_REPEAT:
                times.append(fitted(make(tol), X, y))
            return min(times), gap
    raise RuntimeError(f"{model} did not reach a gap of {GAP}.")


def fitted(model: Any, X: Any, y: Any) -> float:
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        model.fit(X, y)
        return time.perf_counter() - start


def relative_gap(model: Any, X: Any, y: Any) -> float:
    """From the coefficients alone: the dual point is their residual, scaled to be feasible."""
    residual = y - X @ model.coef_
    residual -= residual.mean()
    primal = np.mean(residual**2) / 2 + model.alpha * np.abs(model.coef_).sum()
    theta = residual * min(1, len(y) * model.alpha / np.abs(X.T @ residual).max())
    return float((primal - np.mean(theta * (y - theta / 2))) / y.var())


def best_subset(case: str, X: Any, y: Any, k: int) -> Comparison:
    """No peer is exact, so the other side is enumeration, estimated from a sample of subsets."""
    ours = fitted(model := gramian.BestSubset(k), X, y)
    X, y = X - X.mean(axis=0), y - y.mean()
    gram, pulls = X.T @ X, X.T @ y
    sample = np.array(list(itertools.islice(itertools.combinations(range(len(gram)), k), 20_000)))
    start = time.perf_counter()
    np.linalg.solve(gram[sample[:, :, None], sample[:, None]], pulls[sample, None])
    theirs = (time.perf_counter() - start) * math.comb(len(gram), k) / len(sample)
    work = f"Best {k} of {len(gram)} correlated features, where {case}"
    return Comparison(work, "enumeration (estimated)", ours, theirs, note=str(model.certificate_))
