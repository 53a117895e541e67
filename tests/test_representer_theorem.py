"""The representer theorem and its examples, through the public interface."""

import math

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from gramian import SVC, KernelClassifier, KernelRegressor, KernelRidge
from gramian.duality import verify
from gramian.kernels import Gaussian, Polynomial


def cancer(rows):
    X, y = load_breast_cancer(return_X_y=True)
    return scale(X)[:rows], 2.0 * y[:rows] - 1


def test_a_minimiser_over_all_weights_lies_in_the_span_of_the_rows():
    X, y = cancer(24)
    w = optimize.minimize(
        lambda w: -special.log_expit(y * (X @ w)).mean() + 0.05 * np.linalg.norm(w) ** 1.5,
        np.ones(30),
        method="BFGS",
        tol=1e-10,
    ).x
    model = KernelClassifier("linear", regularizer=lambda t: 0.05 * t**1.5, fit_intercept=False)
    np.testing.assert_allclose(model.fit(X, y).dual_coef_ @ X, w, atol=1e-4)


def test_a_hundred_rows_need_a_hundred_numbers_among_377_million_features():
    X, y = np.split(np.random.default_rng(0).normal(size=(100, 41)) / 8, [40], axis=1)
    model = KernelRegressor(Polynomial(degree=8), "huber", fit_intercept=False).fit(X, y[:, 0])
    alpha, K = model.dual_coef_, (1 + X @ X.T) ** 8
    objective = special.huber(1, y[:, 0] - K @ alpha).mean() + 1e-3 * alpha @ K @ alpha
    assert (alpha.shape, math.comb(48, 8)) == ((100,), 377_348_994)
    assert model.certificate_.dual == pytest.approx(objective, rel=1e-9)


def test_ridge_solves_one_linear_system_and_alpha_is_n_lam():
    X, y = load_diabetes(return_X_y=True)
    kernel, n, lam = Gaussian(gamma=5), len(X), 1e-3
    alpha = np.linalg.solve(rbf_kernel(X, gamma=5) + n * lam * np.eye(n), y)
    model = KernelRegressor(kernel, lam=lam, fit_intercept=False, tol=1e-9).fit(X, y)
    np.testing.assert_allclose(model.dual_coef_, alpha, atol=1e-6)
    np.testing.assert_allclose(KernelRidge(n * lam, kernel=kernel).fit(X, y).dual_coef_, alpha)


def test_a_gaussian_model_is_a_sum_of_bumps_that_decays_away_from_the_data():
    x = np.linspace(-2, 2, 10)
    model = KernelRegressor(Gaussian(sigma=1), lam=0.1, fit_intercept=False).fit(x[:, None], x**2)
    half = [1.8509, 0.5158, -0.0662, -0.1851, -0.1523]
    assert model.dual_coef_.round(4).tolist() == half + half[::-1]
    assert model.predict([[0], [2], [4], [40]]).round(4).tolist() == [0.1436, 2.1491, 0.2746, 0]


def test_the_svm_without_a_bias_has_a_box_of_c_over_2n_and_no_equality():
    (X, y), c = cancer(60), 30
    K, box = rbf_kernel(X, gamma=0.02), c / (2 * 60)
    Q = K * np.outer(y, y)
    dual = optimize.minimize(
        lambda a: (a @ Q @ a / 2 - a.sum(), Q @ a - 1),
        np.zeros(60),
        jac=True,
        bounds=[(0, box)] * 60,
        tol=1e-15,
    )
    model = KernelClassifier(Gaussian(0.02), "hinge", lam=1 / c, fit_intercept=False).fit(X, y)
    alpha = model.dual_coef_
    np.testing.assert_allclose(alpha * y, dual.x, atol=1e-5)
    primal = c * np.maximum(1 - y * (K @ alpha), 0).mean() + alpha @ K @ alpha
    assert primal == pytest.approx(-2 * dual.fun) == c * model.certificate_.primal
    assert abs(alpha).max() == pytest.approx(box)
    assert abs(alpha.sum()) > 0.1


def test_xor_is_four_equal_bumps():
    X, y = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]]), np.array([1, 1, -1, -1])
    np.testing.assert_allclose(Gaussian(sigma=1)(X) @ y, 0.747645 * y, atol=1e-6)
    result = verify(SVC(C=np.inf, kernel=Gaussian(sigma=1)).fit(X, y), X, y)
    np.testing.assert_allclose(result.alpha, 1.337533, atol=1e-6)
    assert set(result.status) == {"on"}
