import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import laplacian_kernel, linear_kernel, rbf_kernel

from gramian import SVC
from gramian.kernels import Gaussian, Laplacian, Linear


@pytest.fixture(autouse=True)
def with_bytes(loops, monkeypatch):
    """Each variant, made to take bytes even where they are not faster."""
    if loops.__name__.endswith("avx512") and not loops.FAST_BYTES:
        pytest.skip("this processor lacks VNNI")
    monkeypatch.setattr(loops, "FAST_BYTES", True)


def pixels(width=131):
    rng = np.random.default_rng(width)
    return rng.integers(0, 256, (1100, width)) * (rng.random((1100, width)) < 0.2)


def float32_block(kernel, X):
    tiles, out = kernel._bind(X, X).tiles(np.float32), np.empty((50, 150), np.float32)
    tiles.store(np.arange(50), np.arange(950, 1100), out)
    return out, tiles.right[0].unit


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [128, 131, 600])
def test_products_of_bytes_are_exact(width, storage):
    X = pixels(width)
    X[[0, 960]], X[[1, 961]] = 0, 255
    block, unit = float32_block(Linear(), storage(X.astype(np.uint8)))
    assert unit == 1
    np.testing.assert_array_equal(block, (X[:50] @ X[950:].T).astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_unit_is_found_from_the_data(dtype):
    X = (pixels() / 255).astype(dtype)
    block, unit = float32_block(Gaussian(0.1), X)
    assert unit == pytest.approx(1 / 255)
    np.testing.assert_allclose(block, rbf_kernel(X[:50], X[950:], gamma=0.1), rtol=1e-5)


@pytest.mark.parametrize("stray", [-1, 0.5, 256, 1e-30, 1e30])
def test_one_value_that_is_no_byte_keeps_floats(stray):
    X = pixels().astype(float)
    X[1, 7] = stray
    block, unit = float32_block(Linear(), X)
    assert unit == 0
    np.testing.assert_allclose(block, linear_kernel(X[:50], X[950:]), rtol=1e-6)


def test_other_metrics_keep_floats():
    X = pixels() / 255
    block, unit = float32_block(Laplacian(0.1), X)
    assert unit == 0
    np.testing.assert_allclose(block, laplacian_kernel(X[:50], X[950:], 0.1), rtol=1e-5)


def test_a_fit_on_bytes_equals_the_float64_fit():
    X = pixels() / 255
    y = X[:, :60].sum(axis=1) > X[:, 60:120].sum(axis=1)
    fast, exact = (SVC(precision=precision).fit(X, y) for precision in ("auto", "double"))
    new = X[:50] + 0.001
    np.testing.assert_allclose(fast.decision_function(new), exact.decision_function(new), atol=2e-3)


@pytest.mark.parametrize(("dtype", "uses_bytes"), [(np.float64, True), (np.float32, False)])
def test_a_proof_uses_bytes_only_where_they_are_true_to_float64(dtype, uses_bytes):
    X, rows, out = (pixels() / 255).astype(dtype), np.arange(0, 1100, 7), np.empty((158, 158))
    tiles, down, across = Gaussian(0.1)._bind(X, X).float64_part(rows, rows)
    tiles.store(down, across, out)
    assert bool(tiles.right[0].unit) is uses_bytes
    points = X[rows].astype(np.longdouble)
    truth = np.exp(-0.1 * np.square(points[:, None] - points).sum(axis=2))
    relative, absolute = tiles.value_errors(down, across, np.empty(0))
    assert (abs(out - truth) <= relative[:, None] * truth + absolute[:, None]).all()
    assert (relative + absolute).max() < 1e-12
