import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from gramian._tables.scaling import Scaling

REFERENCES = {"standard": StandardScaler, "range": MinMaxScaler}


@pytest.mark.parametrize("method", REFERENCES)
@pytest.mark.parametrize("storage", [np.asarray, csr_array])
def test_full_data_is_scaled_as_in_scikit_learn(method, storage):
    X, new = np.random.default_rng(0).normal(5, 3, (2, 30, 5))
    X[:, 0], X[:, 1], X[::3, 2], new[::2] = 0.1, 0, 0, 0
    scaled = Scaling.fit(storage(X), method)(storage(new))
    expected = REFERENCES[method]().fit(X).transform(new)
    assert_allclose(csr_array(scaled).toarray(), expected, atol=1e-12)


@pytest.mark.parametrize("method", REFERENCES)
@pytest.mark.parametrize("storage", [np.asarray, csr_array])
def test_sparse_data_keeps_its_zeros_and_shifts_its_full_features(method, storage):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 12)) * (rng.random((40, 12)) < 0.2)
    X[:, 0] = rng.normal(2000, 1, 40)
    scaling, reference = Scaling.fit(storage(X), method), REFERENCES[method]().fit(X)
    expected = reference.transform(X)
    expected[:, 1:] -= reference.transform(np.zeros((1, 12)))[:, 1:]
    assert_allclose(scaling(X), expected, atol=1e-10)
    assert_array_equal(scaling(csr_array(X)).toarray(), scaling(X))
    assert scaling(csr_array(X)).nnz <= np.count_nonzero(X)


def test_small_integers_do_not_wrap_around():
    X = np.array([[-100], [100]], np.int8)
    assert Scaling.fit(X, "range")(X).tolist() == [[0], [1]]


def test_billions_of_columns_cost_nothing_and_unseen_features_pass_through():
    def rows(values, columns):
        return csr_array((values, columns, np.arange(len(values) + 1)), (len(values), 2 * 10**9))

    scaling = Scaling.fit(rows([2.0, 4.0, 8.0], [0, 7, 2 * 10**9 - 1]), "range")
    assert scaling(rows([2.0, 2.0, 2.0], [7, 8, 2 * 10**9 - 1])).data.tolist() == [0.5, 2, 0.25]


def test_values_too_large_to_scale_are_named():
    with pytest.raises(ValueError, match=r"Column 1 .* too large"):
        Scaling.fit(np.array([[1, 1e300], [2, -1e300]]), "standard")
