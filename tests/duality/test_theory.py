"""Duality, KKT and leave-one-out for the SVM, on a small example and on real data."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from gramian import SVC, SVR, KernelClassifier, NuSVC
from gramian.duality import verify
from gramian.io import read_libsvm

C, GAMMA = 2, 0.1


@pytest.fixture(scope="module", params=["small", "cancer"])
def case(request):
    if request.param == "small":
        X = np.random.default_rng(0).normal(size=(30, 2)) * 2
        y = np.where(X[:, 0] + np.sin(7 * X[:, 1]) > 0.5, 1.0, -1.0)
    else:
        X, y = load_breast_cancer(return_X_y=True)
        X, y = scale(X)[::6, :8], 2.0 * y[::6] - 1
    model = SVC(C=C, gamma=GAMMA).fit(X, y)
    return model, X, y, rbf_kernel(X, gamma=GAMMA), verify(model, X, y)


def primal(K, y, beta, b):
    return beta @ K @ beta / 2 + C * np.maximum(1 - y * (K @ beta + b), 0).sum()


def dual(K, y, alpha):
    return alpha.sum() - (alpha * y) @ K @ (alpha * y) / 2


def test_the_certificate_holds_the_primal_and_the_dual_and_they_meet(case):
    model, X, y, K, result = case
    beta = result.alpha * y
    np.testing.assert_allclose(K @ beta + model.intercept_, model.decision_function(X), atol=1e-9)
    assert result.primal == pytest.approx(primal(K, y, beta, model.intercept_))
    assert result.dual == pytest.approx(dual(K, y, result.alpha))
    assert 0 <= result.gap < 1e-9


def test_the_dual_without_the_equality_is_the_svm_without_a_bias_and_is_higher(case):
    _, X, y, K, result = case
    lam = 1 / (2 * len(X) * C)
    model = KernelClassifier(loss="hinge", lam=lam, gamma=GAMMA, fit_intercept=False).fit(X, y)
    alpha = verify(model, X, y).alpha
    assert dual(K, y, alpha) == pytest.approx(primal(K, y, alpha * y, 0))
    assert dual(K, y, alpha) > result.dual + 1e-6
    assert abs(alpha @ y) > 1e-3


def test_every_feasible_alpha_is_below_the_optimum_and_every_model_above(case):
    model, _, y, K, result = case
    random = np.random.default_rng(0)
    for share in np.geomspace(1e-4, 1, 30):
        other = random.uniform(0, C, len(y))
        sums = other[y > 0].sum(), other[y < 0].sum()
        alpha = (1 - share) * result.alpha + share * other * min(sums) / np.where(y > 0, *sums)
        b = model.intercept_ + share * random.normal()
        assert dual(K, y, alpha) < result.dual <= result.primal < primal(K, y, alpha * y, b)


def test_the_bounds_close_during_a_fit(case):
    model, *_, result = case
    lower, upper = np.transpose([(entry.dual, entry.primal) for entry in model.history_])
    assert (np.diff(lower) >= -1e-12).all()
    assert lower.max() - 1e-9 <= result.primal <= upper.min() + 1e-9
    assert upper[0] - lower[0] > 1 > 1e-9 > upper[-1] - lower[-1]


def test_the_kkt_conditions_place_each_row(case):
    model, X, y, _, result = case
    alpha, slack, status = result.alpha, result.slack, result.status
    margins = y * model.decision_function(X)
    assert alpha.min() == 0
    assert alpha.max() == C
    np.testing.assert_allclose(alpha @ y, 0, atol=1e-12)
    np.testing.assert_allclose(slack, np.maximum(1 - margins, 0), atol=1e-9)
    np.testing.assert_allclose((C - alpha) * slack, 0, atol=1e-9)
    np.testing.assert_allclose(alpha * (1 - slack - margins), 0, atol=1e-9)
    np.testing.assert_array_equal(status == "outside", alpha == 0)
    np.testing.assert_array_equal(status == "inside", alpha == C)
    np.testing.assert_array_equal(status == "on", np.isclose(margins, 1))


def test_dropping_the_rows_without_alpha_leaves_w_and_b(case):
    model, X, y, _, result = case
    again = clone(model).fit(X[result.alpha > 0], y[result.alpha > 0])
    np.testing.assert_allclose(again.dual_coef_, model.dual_coef_, atol=1e-7)
    np.testing.assert_allclose(again.intercept_, model.intercept_, atol=1e-7)


def missed_when_left_out(model, X, y):
    fits = (clone(model).fit(np.delete(X, at, 0), np.delete(y, at)) for at in range(len(y)))
    return np.array([fit.predict(X[[at]])[0] != y[at] for at, fit in enumerate(fits)])


def test_only_support_vectors_can_be_missed_when_left_out(case):
    model, X, y, _, result = case
    missed = missed_when_left_out(model, X, y)
    assert not missed[result.alpha == 0].any()
    assert 0 < missed.mean() <= result.loo_bound == len(model.support_) / len(X)


def test_the_bound_holds_for_many_classes():
    X, y = (part[::3] for part in load_iris(return_X_y=True))
    model = SVC(kernel="linear").fit(X, y)
    assert missed_when_left_out(model, X, y).mean() <= verify(model, X, y).loo_bound < 0.5


@pytest.mark.parametrize(
    "model", [SVC(), SVC(gamma=1, class_weight="balanced"), NuSVC(gamma=1), SVR(gamma=1)], ids=repr
)
def test_there_is_no_bound_where_the_problem_depends_on_the_rows(model):
    X, y = load_iris(return_X_y=True)
    assert verify(model.fit(X, y), X, y).loo_bound is None


def test_heart_scale_has_libsvms_published_objective_and_support_vectors(shared):
    X, y = read_libsvm(shared / "data" / "heart_scale")[:2]
    result = verify(SVC(gamma="auto").fit(X, y), X, y)
    assert result.dual == pytest.approx(100.877288, abs=1e-5)
    assert (np.sum(result.status != "outside"), np.sum(result.status == "inside")) == (132, 107)
    assert result.loo_bound == 132 / 270
