"""The mathematics of features, kernels and sparsity, through the public interface."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import minmax_scale

from gramian import SVC, BestSubset, KernelRidge, Lasso
from gramian.features import PolynomialMap, TaylorMap, count_monomials
from gramian.kernels import FromFunction, Gaussian, Linear, Polynomial, Sigmoid, check_mercer

PLANE = np.random.default_rng(0).uniform(-3, 3, (150, 2)) + np.array([-1.25, 1.25])
WINE, CULTIVARS = load_wine(return_X_y=True)
WINE = minmax_scale(WINE, (-0.5, 0.5))
PATIENTS, PROGRESSION = load_diabetes(return_X_y=True)


def plain_weights(X, target):
    """The w that gives the target from the monomials of degree up to 2, without their weights."""
    phi = PolynomialMap(2).fit(X)
    fit = LinearRegression(fit_intercept=False).fit(phi.transform(X), target)
    return fit.coef_ * phi.transform(np.ones_like(X[:1]))[0]


def test_a_parabola_and_a_circle_are_linear_in_their_features():
    x1, x2 = PLANE.T
    assert_allclose(plain_weights(x1[:, None], x1**2 - 0.1), [-0.1, 0, 1], atol=1e-12)
    circle = (x1 + 1.25) ** 2 + (x2 - 1.25) ** 2 - 5
    assert_allclose(plain_weights(PLANE, circle), [-1.875, 2.5, -2.5, 1, 0, 1], atol=1e-12)
    features, line = PolynomialMap(2).fit_transform(PLANE), SVC(kernel="linear", C=10)
    assert line.fit(PLANE, circle < 0).score(PLANE, circle < 0) < 0.7
    assert line.fit(features, circle < 0).score(features, circle < 0) == 1


def test_the_kernel_reaches_features_that_no_memory_holds():
    assert (count_monomials(2, 2), count_monomials(40, 8)) == (6, 377_348_994)
    X = np.random.default_rng(0).normal(size=(10_000, 40))
    with pytest.raises(ValueError, match="377,348,994"):
        PolynomialMap(8).fit_transform(X)
    assert_allclose(Polynomial(8)(X[:9]), (1 + X[:9] @ X[:9].T) ** 8)


def test_the_quadratic_map_has_the_textbooks_weights():
    root = math.sqrt(2)
    expected = [[1, root * 2, root * 3, 4, root * 6, 9]]
    assert_allclose(PolynomialMap(2).fit_transform([[2, 3]]), expected)


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_a_linear_model_on_the_map_is_the_kernel_model(degree):
    features, kernel = PolynomialMap(degree).fit_transform(WINE), Polynomial(degree)
    assert_allclose(features @ features.T, (1 + WINE @ WINE.T) ** degree, atol=1e-12)
    explicit = Ridge(fit_intercept=False).fit(features, CULTIVARS).predict(features)
    assert_allclose(KernelRidge(kernel=kernel).fit(WINE, CULTIVARS).predict(WINE), explicit)
    linear = SVC(kernel="linear", tol=1e-8).fit(features, CULTIVARS == 1)
    implicit = SVC(kernel=kernel, tol=1e-8).fit(WINE, CULTIVARS == 1)
    assert_allclose(implicit.decision_function(WINE), linear.decision_function(features), atol=1e-6)


def test_the_gaussian_has_one_formula_in_sigma_and_gamma():
    expected = np.exp(-cdist(WINE, WINE, "sqeuclidean") / (2 * 0.5**2))
    assert_allclose([Gaussian(sigma=0.5)(WINE), Gaussian(gamma=2)(WINE)], [expected] * 2)


def test_the_gaussians_features_in_one_dimension_are_the_textbooks():
    x = np.linspace(-2, 2, 9)[:, None]
    terms = [np.exp(-(x**2)) * math.sqrt(2**k / math.factorial(k)) * x**k for k in range(8)]
    assert_allclose(TaylorMap(7, gamma=1).fit_transform(x), np.hstack(terms))


@pytest.mark.parametrize(("features", "gamma"), [(1, 1), (2, 3), (4, 0.5)])
def test_truncated_maps_converge_to_the_gaussian(features, gamma):
    X = WINE[:40, :features]
    maps = [TaylorMap(degree, gamma).fit_transform(X) for degree in (0, 2, 4, 8, 18)]
    errors = [np.abs(phi @ phi.T - Gaussian(gamma)(X)).max() for phi in maps]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-10


@pytest.mark.parametrize("X", [PLANE, WINE], ids=["plane", "wine"])
@pytest.mark.parametrize("classes", [2, 5])
def test_a_narrow_gaussian_fits_any_labels(X, classes):
    y = np.random.default_rng(classes).integers(classes, size=len(X))
    assert SVC(kernel=Gaussian(sigma=0.05), C=1e6).fit(X, y).score(X, y) == 1


def test_mercers_check_allows_rounding():
    verdict = check_mercer(Gaussian(sigma=5), PLANE)
    assert verdict.valid
    assert -1e-12 < verdict.min_eigenvalue < 0


def test_a_sample_can_refute_a_kernel_but_not_prove_one():
    assert check_mercer(Sigmoid(), np.eye(3)).valid
    verdict = check_mercer(Sigmoid(), WINE)
    assert not verdict.valid
    assert verdict.witness @ np.tanh(WINE @ WINE.T) @ verdict.witness < 0
    assert not check_mercer(np.array([[1, 0.5], [0, 1]])).valid


def test_sums_multiples_products_and_rank_ones_are_kernels():
    def f(X):
        return np.sin(5 * X[:, 0])

    k1, k2, rank_one = Gaussian(), Linear(), np.outer(f(WINE), f(WINE))
    for kernel, expected in (
        (k1 + k2, k1(WINE) + k2(WINE)),
        (3 * k1, 3 * k1(WINE)),
        (k1 * k2, k1(WINE) * k2(WINE)),
        (k1.weighted(f), k1(WINE) * rank_one),
        (FromFunction(lambda X, Z: np.outer(f(X), f(Z))), rank_one),
    ):
        assert_allclose(kernel(WINE), expected, atol=1e-12)
        assert check_mercer(kernel, WINE).valid
    with pytest.raises(ValueError, match="negative"):
        -1 * k1


def test_on_mnist_a_gaussian_has_under_half_the_errors_of_a_line(shared):
    with np.load(shared / "data/mnist.npz") as data:
        X, y = data["X"][:2000] / 255, np.eye(10)[data["y"][:2000]]
        X_test, digits = data["X_test"][:1000] / 255, data["y_test"][:1000]
    outputs = KernelRidge(0.01, kernel=Gaussian(0.02)).fit(X, y).predict(X_test)
    alpha = np.linalg.solve(rbf_kernel(X, gamma=0.02) + 0.01 * np.eye(len(X)), y)
    assert_allclose(outputs, rbf_kernel(X_test, X, gamma=0.02) @ alpha, atol=1e-3)
    linear = Ridge().fit(X, y).predict(X_test)
    assert (outputs.argmax(axis=1) != digits).sum() < (linear.argmax(axis=1) != digits).sum() / 2


def test_the_two_forms_of_subset_selection_differ():
    """On the diabetes data the best four features lie above the convex hull of the errors."""
    X, y = PATIENTS, PROGRESSION
    losses = [BestSubset(k).fit(X, y).certificate_.primal for k in range(11)]
    assert losses[4] > (losses[3] + losses[5]) / 2
    for lam in np.geomspace(1e2, 1e6, 30):
        size = np.count_nonzero(BestSubset(lam=lam).fit(X, y).coef_)
        assert size == np.argmin(losses + lam * np.arange(11)) != 4


@pytest.mark.parametrize("lam", [1, 30, 300, 900])
def test_the_lassos_alpha_is_lambda_over_n_and_its_two_forms_agree(lam):
    X, y = PATIENTS, PROGRESSION
    model = Lasso(lam / len(y), tol=1e-12).fit(X, y)
    pulls, used = X.T @ (y - model.predict(X)), model.coef_ != 0
    assert_allclose(pulls[used], lam * np.sign(model.coef_[used]), atol=1e-6)
    assert (np.abs(pulls[~used]) <= lam).all()
    constrained = Lasso(radius=np.abs(model.coef_).sum(), tol=1e-12).fit(X, y)
    assert_allclose(constrained.coef_, model.coef_, atol=1e-4)
    assert_array_equal(constrained.coef_ != 0, used)
