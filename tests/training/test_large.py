"""Fits that go through float32, rounds, shrinking, the cache and batches, audited in float64."""

import numpy as np
import pytest
from scipy import sparse

from gramian import SVC, SVR, NuSVC, OneClassSVM
from tests.estimators.reference import (
    assert_certified,
    audit,
    dataset,
    every_svm,
    kernel_matrix,
    outputs,
)


@every_svm
def test_few_features(svm):
    X, y = dataset(svm, 3500, features=4)
    assert_certified(svm(gamma=0.5).fit(X, y), X, y)


@every_svm
@pytest.mark.parametrize("cache_size", [None, 0.5])
def test_many_features_with_weights(svm, cache_size):
    X, y = dataset(svm, 1700, features=70, seed=1)
    weights = np.random.default_rng(1).choice([0, 0.3, 1, 4], len(y))
    assert_certified(svm(gamma=0.01, cache_size=cache_size).fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("svm", [SVC, SVR])
@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "linear", "C": 0.1},
        {"kernel": "poly", "degree": 2, "coef0": 1},
        {"shrinking": False},
        {"precision": "double"},
        {"tol": 1e-8},
        {"cache_size": 1e-4},
    ],
    ids=str,
)
def test_sparse_rows_under_each_setting(svm, settings):
    X, y = dataset(svm, 1500, features=200, density=0.05, seed=2)
    assert_certified(svm(gamma=0.05, **settings).fit(sparse.csr_array(X), y), X, y)


@pytest.mark.parametrize("svm", [SVC, NuSVC])
@pytest.mark.parametrize(("rows", "classes"), [(3000, 3), (2000, 8), (1500, 30), (120, 40)])
def test_many_classes(svm, rows, classes):
    X, y = dataset(svm, rows, features=8, classes=classes, seed=3)
    assert_certified(svm(gamma=0.3).fit(X, y), X, y)


def test_one_large_class_among_small_ones():
    X, y = dataset(SVC, 2400, features=5, classes=24)
    y[(y > 3) & (y < 20)] = 10
    assert_certified(SVC(gamma=0.3).fit(X, y), X, y)


def test_rows_that_repeat():
    X, y = dataset(SVC, 4000, features=2)
    assert_certified(SVC(gamma=0.5, C=10).fit(X.round(), y), X.round(), y)


def test_a_c_too_large_for_float32():
    X, y = dataset(SVC, 1500, features=2)
    assert_certified(SVC(gamma=0.5, C=2**15).fit(X, y), X, y)


@pytest.mark.parametrize("tol", [1e-3, 3e-5])
def test_float32_bounds_enclose_the_optimum(tol):
    X, y = dataset(SVC, 2000, features=80, seed=10)
    model = SVC(kernel="poly", gamma=0.0125, coef0=1, degree=2, tol=tol).fit(X + 3, y)
    found = audit(model, X + 3, y)
    assert found.dual <= model.certificate_.primal
    assert model.certificate_.dual <= found.primal


@pytest.mark.parametrize(
    ("svm", "rows", "features", "classes"),
    [(SVC, 3000, 70, 2), (SVR, 2500, 4, 2), (SVC, 3000, 70, 3), (NuSVC, 2000, 10, 20)],
)
def test_the_same_bits_on_a_repeat_and_for_any_n_jobs(svm, rows, features, classes):
    X, y = dataset(svm, rows, features, classes)
    first, *others = (svm(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other.dual_coef_, first.dual_coef_)
        np.testing.assert_array_equal(outputs(other, X[:300]), outputs(first, X[:300]))
        assert other.certificate_ == first.certificate_


@pytest.mark.parametrize("svm", [SVC, OneClassSVM])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_float32_bounds_enclose_the_optimum_where_all_rows_end_on_a_bound(svm, kernel):
    X, y = dataset(svm, 1200, features=12)
    strength = {"C": 1e-3} if svm is SVC else {}
    model = svm(kernel=kernel, gamma=0.003, coef0=1, degree=2, **strength).fit(X + 5, y)
    found = audit(model, X + 5, y)
    assert found.dual <= model.certificate_.primal
    assert model.certificate_.dual <= found.primal


def test_a_narrow_nu_margin_does_not_magnify_float32_rounding_in_predictions():
    X, y = dataset(NuSVC, 1200, features=10)
    model = NuSVC(nu=0.2, gamma=0.02).fit(X, y)
    exact = kernel_matrix(model, X, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), exact, atol=model.tol / 2)


@pytest.mark.parametrize("seed", range(9, 12))
def test_a_few_distant_rows_are_not_left_to_float32(seed):
    """Expanding the square gets k(x, x) wrong by 0.004 for some of them, and right for the rest."""
    X, y = dataset(SVR, 1050, features=40, seed=seed)
    X[:40] += 30
    model = SVR(gamma=0.37, C=100, epsilon=0).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1.1 * model.tol)
