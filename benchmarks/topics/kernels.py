"""Kernels that scikit-learn's SVC takes only as a callable, and the prediction of one row."""

import time
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel

from benchmarks import trial
from benchmarks.comparison import Comparison
from benchmarks.workloads import WORKLOADS, Split
from gramian import SVC
from gramian.kernels import Gaussian, Kernel, Laplacian, Polynomial

ROWS = 20_000
SECONDS_ALLOWED = 600
# Workloads for one-row prediction, with the rows to train on: from few support vectors to many.
ONE_ROW = {"digits": 1_400, "cod-rna": 2_000, "ijcnn1": 20_000, "a9a": 5_000}


def measure(data: Path) -> list[Comparison]:
    ijcnn1, cod_rna = (first_rows(name, data, ROWS) for name in ("ijcnn1", "cod-rna"))
    mixed, laplacian = Gaussian(2) + 0.5 * Polynomial(), partial(laplacian_kernel, gamma=0.5)
    return [
        *beside_a_callable("Gaussian + 0.5 * Polynomial", "ijcnn1", ijcnn1, mixed, mixed_in_numpy),
        cost_per_value(mixed, Gaussian(2), ijcnn1),
        *beside_a_callable("Laplacian", "cod-rna", cod_rna, Laplacian(0.5), laplacian),
        *(one_row(name, first_rows(name, data, rows)) for name, rows in ONE_ROW.items()),
    ]


def first_rows(name: str, data: Path, rows: int) -> Split:
    split = WORKLOADS[name].data(data)
    return Split(split.X[:rows], split.y[:rows], split.X_test[:1000], split.y_test[:1000])


def mixed_in_numpy(X: Any, Y: Any) -> Any:
    """In strips, so that the peer holds no more than the one matrix that it must."""
    K = np.empty((len(X), len(Y)))
    for start in range(0, len(X), 256):
        rows = X[start : start + 256]
        K[start : start + 256] = rbf_kernel(rows, Y, gamma=2)
        K[start : start + 256] += 0.5 * polynomial_kernel(rows, Y, degree=2, gamma=1, coef0=1)
    return K


def beside_a_callable(
    title: str, name: str, split: Split, kernel: Kernel, function: Any
) -> list[Comparison]:
    params = {"C": WORKLOADS[name].params["C"]}
    ours, theirs = (
        trial.run(solver, "SVC", params | {"kernel": given}, split, SECONDS_ALLOWED)
        for solver, given in (("gramian", kernel), ("scikit-learn", function))
    )
    note = f"{np.mean(ours.predictions == theirs.predictions):.1%} of predictions agree"
    work, peer = f"`{title}` on {len(split.y):,} rows of {name}", "scikit-learn with a callable"
    return [
        Comparison(work, peer, ours.fit_seconds, theirs.fit_seconds, note=note),
        Comparison(f"{work}: peak memory", peer, ours.peak_mb, theirs.peak_mb, "MB"),
    ]


def cost_per_value(kernel: Kernel, plain: Kernel, split: Split) -> Comparison:
    """The fused pass that updates a solver's scores, in float32 on one thread."""
    rows, columns = np.arange(len(split.y)), np.arange(1024)

    def nanoseconds(kernel: Kernel) -> float:
        tiles = kernel._bind(split.X, split.X).tiles(np.float32)
        weights, sums = np.ones((1, len(columns))), np.zeros((len(rows), 1))
        times = timeit.repeat(lambda: tiles.add_product(rows, columns, weights, sums), number=1)
        return 1e9 * min(times) / len(rows) / len(columns)

    work = "One value of `Gaussian + 0.5 * Polynomial` on ijcnn1"
    return Comparison(
        work, "two of the Gaussian", nanoseconds(kernel), 2 * nanoseconds(plain), "ns"
    )


def one_row(name: str, split: Split) -> Comparison:
    if not isinstance(split.X, np.ndarray):
        split = replace(split, X=split.X.toarray(), X_test=split.X_test.toarray())
    models = [kind(**WORKLOADS[name].params).fit(split.X, split.y) for kind in (SVC, svm.SVC)]
    ours, theirs = (median_microseconds(model, split.X_test) for model in models)
    note = f"{len(models[0].support_):,} support vectors of {split.X.shape[1]} features"
    return Comparison(
        f"Predicting one array row of {name}", "scikit-learn", ours, theirs, "µs", note
    )


def median_microseconds(model: Any, X: Any) -> float:
    times = []
    for row in X[:, None]:
        start = time.perf_counter()
        model.predict(row)
        times.append(time.perf_counter() - start)
    return 1e6 * float(np.median(times))
