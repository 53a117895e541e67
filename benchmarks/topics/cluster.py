"""Two one-thread Dask workers beside one, and the same fit without a cluster."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn.base import clone

from benchmarks.comparison import Comparison
from benchmarks.workloads import Split, large_covtype
from gramian import SVC, KernelRidge

CHUNK_ROWS = 10_000
#: Each model with its rows of covtype. One worker takes over half a minute for them.
FITS = {
    "Nyström with 2,000 centres": (
        KernelRidge(0.01, kernel="rbf", gamma=8, fit_intercept=True, n_centers=2_000),
        500_000,
    ),
    "Exact ridge": (KernelRidge(1, kernel="rbf", gamma=2, solver="cg"), 100_000),
    "`SVC`": (SVC(C=1, gamma=2), 300_000),
}


def measure(data: Path) -> list[Comparison]:
    return [compare(name, model, large_covtype(data, rows)) for name, (model, rows) in FITS.items()]


def compare(name: str, model: Any, split: Split) -> Comparison:
    local_seconds, local = timed(model, split.X, split.y)
    seconds, apart = {}, 0.0
    for workers in (1, 2):
        with on_cluster(split.X, workers) as X:
            seconds[workers], objective = timed(model, X, split.y)
        apart = max(apart, abs(objective / local - 1))
    work = f"{name} on {len(split.y):,} rows of covtype, two Dask workers"
    note = f"objectives within {apart:.1e} of the local fit's, which takes {local_seconds:.3g} s"
    return Comparison(work, "one worker", seconds[2], seconds[1], note=note)


def timed(model: Any, X: Any, y: np.ndarray) -> tuple[float, float]:
    """The seconds of a fit, and its objective."""
    start = time.perf_counter()
    certificate = clone(model).fit(X, y).certificate_
    if not certificate.converged:
        raise RuntimeError(f"{model} did not converge: {certificate}")
    return time.perf_counter() - start, certificate.primal


@contextlib.contextmanager
def on_cluster(X: np.ndarray, workers: int) -> Iterator[da.Array]:
    """X in the memory of worker processes on loopback, which have imported Gramian."""
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, direct_to_workers=True) as client,
    ):
        client.run(exec, "import gramian; gramian.SVC, gramian.KernelRidge")
        parts = [X[start : start + CHUNK_ROWS] for start in range(0, len(X), CHUNK_ROWS)]
        chunks = zip(client.scatter(parts), parts, strict=True)
        array = da.concatenate(
            [da.from_delayed(future, part.shape, part.dtype) for future, part in chunks]
        ).persist()
        wait(array)
        yield array
