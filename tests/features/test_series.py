import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import PolynomialFeatures

from gramian.features import PolynomialMap, TaylorMap, count_monomials


def points(rows, features, seed=0):
    random = np.random.default_rng(seed)
    return random.uniform(-1, 1, (rows, features)) * (random.random((rows, features)) < 0.6)


@pytest.mark.parametrize("features", [1, 2, 5])
@pytest.mark.parametrize("degree", [0, 1, 2, 5])
def test_columns_are_scikit_learns_monomials_times_multinomial_roots(features, degree):
    X = pd.DataFrame(points(9, features), columns=list("abcde")[:features])
    ours, theirs = PolynomialMap(degree).fit(X), PolynomialFeatures(degree).fit(X)
    ways = [
        math.factorial(degree) / math.prod(map(math.factorial, [*powers, degree - sum(powers)]))
        for powers in theirs.powers_.tolist()
    ]
    assert_allclose(ours.transform(X), theirs.transform(X) * np.sqrt(ways))
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@pytest.mark.parametrize("storage", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("phi", [PolynomialMap(4), TaylorMap(3, 0.7), TaylorMap(0)], ids=repr)
def test_sparse_rows_give_the_same_map_and_stay_sparse(phi, storage):
    X = np.vstack([points(12, 6), np.zeros(6)])
    mapped = phi.fit_transform(storage(X))
    assert_allclose(mapped.toarray(), phi.fit_transform(X))
    assert mapped.nnz == np.count_nonzero(phi.transform(X))


def test_a_wide_sparse_map_costs_only_its_entries():
    X = sparse.random_array((20, 10**6), density=1e-5, rng=0, format="csr")
    mapped = PolynomialMap(3).fit_transform(X)
    assert mapped.shape == (20, count_monomials(10**6, 3))
    assert_allclose(mapped.power(2).sum(axis=1), (1 + X.power(2).sum(axis=1)) ** 3)
    with pytest.raises(ValueError, match="more than a sparse matrix can index"):
        PolynomialMap(4).fit(X)


def test_a_long_taylor_series_is_exact_where_powers_and_factorials_overflow():
    X = np.array([[14.0], [14.5], [-3]])
    mapped = TaylorMap(700, gamma=1).fit_transform(X)
    assert_allclose(mapped @ mapped.T, rbf_kernel(X, gamma=1), atol=1e-12)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("cls", [PolynomialMap, TaylorMap])
def test_a_map_too_large_for_memory_is_refused_with_its_count(cls, storage):
    phi = cls(8)
    with pytest.raises(ValueError, match="377,348,994 features"):
        phi.fit(storage(np.ones((10_000, 40))))
    assert not hasattr(phi, "n_features_in_")


def test_too_many_rows_are_refused_at_transform():
    phi = PolynomialMap(1000).fit(np.ones((1, 2)))
    with pytest.raises(ValueError, match=r"501,501 features\. For 1,000,000 rows"):
        phi.transform(np.ones((10**6, 2)))


def test_a_count_too_long_to_print_is_rounded():
    with pytest.raises(ValueError, match=r"about 10\^\d{4} features"):
        PolynomialMap(1000).fit(np.ones((1, 10**5)))


def test_overflow_is_an_error():
    with pytest.raises(ValueError, match="overflows"):
        PolynomialMap(40).fit_transform([[1e10]])


@pytest.mark.parametrize("bad", [(-1, 2), (2, 1.5)])
def test_only_whole_numbers_are_counted(bad):
    with pytest.raises(ValueError, match="whole number"):
        count_monomials(*bad)
