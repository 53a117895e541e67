"""Two one-thread Dask workers beside one, and the same fit without a cluster."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn.base import clone

from benchmarks.comparison import Comparison
from benchmarks.workloads import Split, clouds, large_covtype
from gramian import SVC, KernelRidge

CHUNK_ROWS = 10_000


def measure(data: Path) -> list[Comparison]:
    """With AVX2, two workers take about a quarter of a minute for each fit."""
    nystrom = KernelRidge(0.01, kernel="rbf", gamma=8, fit_intercept=True, n_centers=2_400)
    exact = KernelRidge(1, kernel="rbf", gamma=2, solver="cg")
    embeddings = clouds(16_000, 768, 2, 0.06)(data)
    return [
        compare("Nyström with 2,400 centers", nystrom, "covtype", large_covtype(data, 150_000)),
        compare("Exact ridge", exact, "covtype", large_covtype(data, 48_000)),
        compare("`SVC`", SVC(C=10, gamma=1 / 768), "768 synthetic features", embeddings),
    ]


def compare(name: str, model: Any, data: str, split: Split) -> Comparison:
    """An SVM's solver optimises the dual. Its primal is only as close as the gap that `tol` leaves.

    The client may use every core, beside one worker as beside two.
    """
    local_seconds, local = timed(model, split.X, split.y)
    seconds, objectives = {}, {}
    for workers in (1, 2):
        with on_cluster(split.X, workers) as X:
            seconds[workers], objectives[workers] = timed(model, X, split.y)
    dual, primal = np.abs(np.array(list(objectives.values())) / local - 1).max(axis=0)
    work = f"{name} on {len(split.y):,} rows of {data}, two Dask workers"
    note = (
        f"dual within {dual:.1e} and primal within {primal:.1e} of the local fit's, "
        f"which takes {local_seconds:.3g} s"
    )
    return Comparison(work, "one worker", seconds[2], seconds[1], note=note)


def timed(model: Any, X: Any, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The seconds of a fit, and its dual and primal objectives."""
    start = time.perf_counter()
    certificate = clone(model).fit(X, y).certificate_
    if not certificate.converged:
        raise RuntimeError(f"{model} did not converge: {certificate}")
    return time.perf_counter() - start, np.array([certificate.dual, certificate.primal])


@contextlib.contextmanager
def on_cluster(X: np.ndarray, workers: int) -> Iterator[da.Array]:
    """X in the memory of worker processes on loopback, which have imported Gramian."""
    # Dask sets OMP_NUM_THREADS=1 in this process too, which would slow every later measurement.
    with mock.patch.dict(os.environ):
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
    with cluster, Client(cluster, direct_to_workers=True) as client:
        client.run(load_gramian)
        parts = [X[start : start + CHUNK_ROWS] for start in range(0, len(X), CHUNK_ROWS)]
        chunks = zip(client.scatter(parts), parts, strict=True)
        array = da.concatenate(
            [da.from_delayed(future, part.shape, part.dtype) for future, part in chunks]
        ).persist()
        wait(array)
        yield array


def load_gramian() -> None:
    """A worker has to import this module to run it, and with it the estimators."""
