import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.datasets import load_wine
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as theirs
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from gramian import SVC
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.gp import learn as module
from gramian._solvers.gp import likelihood
from gramian.kernels import (
    FromFunction,
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    Sigmoid,
    Spectrum,
    learn,
    parameter,
)
from tests.awkward import Formula
from tests.kernels.test_contract import Rough

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
Y = scale(np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 3 + 0.2 * rng.normal(size=120))


def exact(kernel, targets):
    covariance = module.Learner.of(kernel, X).covariance
    return likelihood.MarginalLikelihood(covariance, X, targets, np.zeros(len(X)), ThreadPool(1))


def test_the_likelihood_and_its_gradient_are_scikit_learns():
    targets, theta = np.column_stack([Y, X[:, 2]]), np.log([1, 2, 3, 0.7, 0.2])
    kernel = theirs.Matern([1, 1, 1], nu=2.5) * theirs.ConstantKernel() + theirs.WhiteKernel()
    peer = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(X, targets)
    found = exact(Matern([1, 1, 1], 2.5), targets)(theta)
    for ours, wanted in zip(found, peer.log_marginal_likelihood(theta, True), strict=True):
        np.testing.assert_allclose(ours, wanted, 1e-10)


def test_a_batch_is_conditioned_on_its_first_rows():
    whole, theta = exact(Gaussian(), np.column_stack([Y, X[:, 2]])), np.log([0.5, 1, 0.1])

    def of(count, given):
        batches = [likelihood.Batch(np.arange(count), given, 1.0)]
        return np.r_[*likelihood.replace(whole, batches=batches)(theta)]

    K = Gaussian(0.5)(X[:80]) + 0.1 * np.eye(80)
    assert of(80, 0)[0] == pytest.approx(
        stats.multivariate_normal(cov=K).logpdf(whole.Y[:80].T).sum()
    )
    np.testing.assert_allclose(of(120, 80), of(120, 0) - of(80, 0), 1e-9)


def test_the_learned_widths_and_weight_are_scikit_learns():
    kernel = theirs.ConstantKernel() * theirs.RBF([1, 1]) + theirs.WhiteKernel()
    peer = GaussianProcessRegressor(kernel).fit(X[:, :2], Y).kernel_.k1
    given = 1.0 * Gaussian(sigma=[1, 1])
    learned = learn(given, X[:, :2], 50 * Y + 7)
    np.testing.assert_allclose(learned.kernel.sigma, peer.k2.length_scale, 0.01)
    assert learned.scale == pytest.approx(peer.k1.constant_value, 0.05)
    assert given == 1.0 * Gaussian(sigma=[1, 1])


@pytest.mark.parametrize(
    "kernel", [Gaussian([1, 1, 1]), Laplacian([1, 1, 1]), Rough([1, 1, 1])], ids=repr
)
def test_the_features_units_do_not_matter_and_a_useless_one_is_turned_off(kernel):
    units = np.array([1e-6, 1, 1e8])
    plain, scaled = learn(kernel, X, Y), learn(kernel, X * units + units, Y)
    np.testing.assert_allclose(scaled(X * units), plain(X), atol=0.03)
    assert plain([[0, 0, 0]], [[0, 0, 1]]) > 0.98


def test_a_formula_that_leaves_its_valid_range_is_told_to_bound_it():
    class Unbounded(Rough):
        power: float = parameter(1.5)

    with pytest.raises(ValueError, match="valid range, by parameter"):
        learn(Unbounded([1, 1, 1]), X, Y)


def test_a_part_that_dwarfs_the_others_gets_a_small_weight():
    learned = learn(Gaussian([1, 1, 1]) + 1.0 * Linear(), 1e9 * X, Y)
    assert learned.k1.gamma[0] == pytest.approx(
        learn(Gaussian([1, 1, 1]), 1e9 * X, Y).gamma[0], 0.3, 0
    )


def test_a_period_is_refined():
    t = np.linspace(0, 30, 150)[:, None]
    y = np.sin(2 * np.pi * t[:, 0] / 3) + 0.1 * np.cos(1e3 * t[:, 0] ** 2)
    assert learn(Periodic(period=3.05), t, y).period == pytest.approx(3, 0.003)


def test_learned_widths_make_a_classifier_of_raw_features():
    A, B, a, b = train_test_split(*load_wine(return_X_y=True), random_state=0)
    assert SVC(kernel=learn(Gaussian(np.ones(13)), A, a), C=10).fit(A, a).score(B, b) > 0.95


def test_names_strings_zeros_and_fixed_parameters_stay():
    frame = pd.DataFrame(X, columns=list("abc")).assign(s=[f"{v:.2f}" for v in X[:, 2]])
    kernel = Gaussian([1, 0]).on(["a", "c"]) + Polynomial(2).on("b") + 1.0 * Spectrum(2).on("s")
    learned = learn(kernel, frame, Y)
    assert learned.get_params().keys() == kernel.get_params().keys()
    assert (learned.k1.k1.columns, learned.k1.k2.kernel.degree) == (["a", "c"], 2)
    assert learned.k1.k1.kernel.gamma[1] == 0
    assert learned.k2.scale < 0.01


def test_a_python_part_gets_a_weight_and_sparse_rows_serve():
    ours = learn(Gaussian() + 1.0 * FromFunction(lambda A, B: A @ B.T), X, Y + X[:, 2])
    native = learn(Gaussian() + 1.0 * Linear(), sparse.csr_array(X), Y + X[:, 2])
    np.testing.assert_allclose(ours(X), native(X), atol=1e-4)


def test_batches_find_the_widths_of_a_drawn_function_on_any_number_of_threads(monkeypatch):
    draw, wanted = np.random.default_rng(1), [2, 0.3]
    rows = draw.uniform(0, 10, (600, 2))
    y = np.linalg.cholesky(Gaussian(wanted)(rows) + 0.01 * np.eye(600)) @ draw.normal(size=600)
    monkeypatch.setattr(module, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(likelihood, "BATCH_ROWS", 200)
    monkeypatch.setattr(likelihood, "BATCH_TARGETS", 50)
    one, three = (learn(Gaussian([1, 1]), rows, y, n_jobs=n).gamma for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, wanted, 0.25)


@pytest.mark.parametrize(
    ("rows", "y", "options"),
    [
        (np.repeat(X[:30], 3, axis=0), np.repeat(X[:30, 0], 3), {}),
        (np.c_[X[:, :2], np.ones(120)], Y > 0, {}),
        (np.ones((9, 3)), np.arange(9.0), {}),
        (X[:2], ["a", "b"], {}),
        (X, 1e300 * Y, {"max_time": 0}),
    ],
    ids=["repeats without noise", "constant column", "equal rows", "two rows", "no time"],
)
def test_awkward_data_gives_a_sound_kernel(rows, y, options):
    K = learn(Gaussian([1, 1, 1]) + 1.0 * Matern(nu=0.5), rows, y, **options)(rows)
    assert np.isfinite(K).all()
    assert np.linalg.eigvalsh(K)[0] > -1e-9 * K.max()


@pytest.mark.parametrize(
    ("kernel", "y", "message"),
    [
        ("rbf", Y, "takes an object from gramian.kernels"),
        (Sigmoid(), Y, "not positive semidefinite"),
        (Formula(lambda squares, dots: squares), Y, "not positive semidefinite"),
        (Gaussian([1, 2]), Y, "there are 3 features"),
        (Gaussian(), Y[1:], "each of X's 120 rows"),
        (Gaussian(), None, "each of X's 120 rows"),
        (Gaussian(), np.full(120, 0.1), "y is constant"),
        (Gaussian(), np.r_[np.nan, Y[1:]], "NaN"),
        (Gaussian(), [None, *"ab" * 59, "a"], "missing value"),
        (Gaussian(), [["a", "b"]] * 120, "must be numbers"),
    ],
)
def test_bad_input_is_refused_with_the_cause(kernel, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        learn(kernel, X, y)
