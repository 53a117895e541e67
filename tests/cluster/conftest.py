import os
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import sparse

#: Loopback only, and no dashboard.
PRIVATE = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


@pytest.fixture(scope="package")
def start_cluster():
    # Dask sets OMP_NUM_THREADS=1 in this process too, which would leave later tests one thread.
    with mock.patch.dict(os.environ):
        yield lambda workers, **options: LocalCluster(n_workers=workers, **PRIVATE, **options)


@pytest.fixture(scope="module")
def client(start_cluster):
    """Of two worker processes."""
    with (
        # A killed worker that is slow to restart would otherwise be given up for good.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        start_cluster(2) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def chunked():
    """Makes a Dask array whose chunks are uneven, with an empty one among them."""

    def chunked(X):
        count = X.shape[0]
        sizes = (count // 7, 0, count // 2, count - count // 7 - count // 2)
        return da.from_array(X, (sizes, *X.shape[1:]), asarray=not sparse.issparse(X))

    return chunked


@pytest.fixture(scope="package")
def waves():
    """More rows than may travel at once, away from the origin, and a smooth target."""
    random = np.random.default_rng(0)
    X = random.normal(size=(4500, 14)) * np.geomspace(1, 0.02, 14)
    return X + 5, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.05 * random.normal(size=len(X))
