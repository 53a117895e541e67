import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from gramian import SVC
from gramian.kernels import Gaussian, Laplacian, Linear

pytestmark = pytest.mark.usefixtures("loops")
either_storage = pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])


def fingerprints(rows, width=400):
    X = (np.random.default_rng(rows).random((rows, width)) < 0.05).astype(float)
    X[1], X[2] = 0, np.arange(width) < 255
    return X


def table(rows):
    """Two one-hot codes with three numbers between them."""
    rng = np.random.default_rng(rows)
    first, second = np.eye(12)[rng.choice(12, (2, rows))]
    return np.c_[first, 50 + rng.normal(size=(rows, 3)), second]


def values(kernel, X, Z, dtype):
    program = kernel._bind(X, Z)
    out, tiles = np.empty(program.shape, dtype), program.tiles(dtype)
    tiles.store(*map(np.arange, program.shape), out)
    return out, all(side.indicators for side in tiles.left + tiles.right)


@either_storage
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [5, 128, 301])
def test_shared_features_are_counted_exactly(storage, dtype, columns):
    X, Z = fingerprints(50), fingerprints(columns)
    found, counted = values(Linear(), storage(X), storage(Z), dtype)
    assert counted
    np.testing.assert_array_equal(found, X @ Z.T)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("row", [np.arange(400) < 256, 0.5 * (np.arange(400) < 4)])
def test_a_row_that_a_byte_cannot_count_keeps_floats(side, row):
    sides = fingerprints(50), fingerprints(140)
    sides[side][3] = row
    found, counted = values(Linear(), *sides, np.float32)
    assert not counted
    np.testing.assert_array_equal(found, sides[0] @ sides[1].T)


def test_other_metrics_of_indicators_are_not_counts():
    X, Z = fingerprints(50), fingerprints(140)
    found, _ = values(Laplacian(0.1), X, Z, np.float64)
    np.testing.assert_allclose(found, np.exp(-0.1 * cdist(X, Z, "cityblock")), rtol=1e-12)


@either_storage
@pytest.mark.parametrize("centers", [200, 1200])
def test_numbers_beside_one_hot_codes_keep_their_digits(storage, centers):
    X, Z = table(60), table(centers)
    X[0, 0], Z[1, -1] = 0.3, 7
    X, Z = (side.astype(np.float32).astype(float) for side in (X, Z))
    found, _ = values(Gaussian(0.5), storage(X), storage(Z), np.float32)
    np.testing.assert_allclose(found, np.exp(-0.5 * cdist(X, Z, "sqeuclidean")), atol=5e-7)


@either_storage
def test_a_fit_on_numbers_and_codes_equals_the_fit_on_their_matrix(storage):
    X, new = table(1300), table(40)
    y = X[:, :6].sum(axis=1) + X[:, 12] > 50.5
    K, K_new = (np.exp(-0.5 * cdist(rows, X, "sqeuclidean")) for rows in (X, new))
    found = SVC(gamma=0.5).fit(storage(X), y).decision_function(storage(new))
    wanted = SVC(kernel="precomputed", tol=1e-8).fit(K, y).decision_function(K_new)
    np.testing.assert_allclose(found, wanted, atol=2e-3)


@either_storage
@pytest.mark.parametrize("centers", [3, 40])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_codes_that_no_center_has_stay_apart_from_each_other(storage, centers, offset):
    rng = np.random.default_rng(0)
    points = (rng.random((10 + centers, 2000)) < 0.004).astype(float)
    points[:, :2] = offset + rng.normal(size=(len(points), 2))
    X, Z = points[:10], points[10:]
    found = Gaussian(0.1)(storage(X), storage(Z))
    np.testing.assert_allclose(found, np.exp(-0.1 * cdist(X, Z, "sqeuclidean")), rtol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_standardised_codes_are_compressed_and_keep_their_distances(dtype):
    rng = np.random.default_rng(0)
    codes = np.hstack([np.eye(40)[rng.integers(0, 40, 700)] for _ in range(3)])
    X = np.c_[rng.normal(5, 1, (700, 4)), (codes - codes.mean(axis=0)) / codes.std(axis=0)]
    X, new = X.astype(dtype), rng.normal(size=(5, 124)) + X[:5]
    program = Gaussian(0.01)._bind(X, X)
    assert not program.layouts[0].is_dense
    for rows in (X[:50], new, sparse.csr_array(new)):
        dense = rows.toarray() if sparse.issparse(rows) else rows
        truth = np.exp(-0.01 * np.square(dense[:, None].astype(np.longdouble) - X).sum(axis=2))
        for precision in (np.float32, np.float64):
            tiles, out = program.tiles_for(rows, precision), np.empty(truth.shape, precision)
            down, across = map(np.arange, truth.shape)
            tiles.store(down, across, out)
            relative, absolute = tiles.value_errors(down, across, np.empty(0))
            assert (abs(out - truth) <= relative[:, None] * truth + absolute[:, None]).all()
            assert (relative + absolute).max() < 5000 * np.finfo(precision).eps
