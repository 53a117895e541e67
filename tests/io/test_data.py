import re

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from gramian.io import read_libsvm, write_libsvm


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz"])
def test_every_float64_survives_a_round_trip(path, suffix):
    X = np.random.default_rng(0).integers(2**64, size=(200, 9), dtype=np.uint64).view(np.float64)
    X[~np.isfinite(X)] = X[::3, ::2] = X[5] = 0
    X[1, :6] = 5e-324, np.finfo(float).max, 1e22, 10, 0.1, 100.05
    write_libsvm(path := path.with_suffix(suffix), X[:, 1:], X[:, 0])
    readers = [read_libsvm] if suffix == ".xz" else [read_libsvm, load_svmlight_file]
    for read in readers:
        back, y = read(path)
        np.testing.assert_array_equal(np.column_stack([y, back.toarray()]), X)


def test_untidy_sparse_input_is_written_tidily_and_left_unchanged(path):
    X = sparse.csr_matrix(([1.0, 0, 2, 4], [2, 1, 0, 2], [0, 4, 4]), shape=(2, 3))
    write_libsvm(path, X, [True, False])
    assert path.read_text() == "1 1:2 3:5\n0\n"
    assert (X.indices.tolist(), X.data.tolist()) == ([2, 1, 0, 2], [1, 0, 2, 4])


def test_n_features_widens_but_never_drops(path):
    path.write_text("1 3:1\n")
    X, _ = read_libsvm(path, 4)
    assert isinstance(X, sparse.csr_array)
    assert X.toarray().tolist() == [[0, 0, 1, 0]]
    with pytest.raises(ValueError, match="uses index 3, so n_features must be at least 3, not 2"):
        read_libsvm(path, 2)


def test_the_base_is_never_guessed(path):
    path.write_text("1 1:5\n")
    assert read_libsvm(path, zero_based=True)[0].toarray().tolist() == [[0, 5]]
    path.write_text("1 0:5\n")
    with pytest.raises(ValueError, match="zero_based=True"):
        read_libsvm(path)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1, 2]], [1, 2], "shapes are (1, 2) and (2,)"),
        ([[1, np.nan]], [1], "X, row 0, column 1 (counted from 0): the value is NaN"),
        (sparse.coo_array([[0, 1], [np.inf, 0]]), [1, 2], "X, row 1, column 0"),
        (sparse.csr_array([[1j]]), [1], "X holds values of type complex128"),
        (sparse.csr_array((1, 2**31)), [1], "holds 2147483647 features"),
        ([[1]], ["spam"], "y holds values of type <U4"),
    ],
)
def test_what_could_not_be_read_back_is_not_written(path, X, y, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        write_libsvm(path, X, y)
    assert not path.exists()
