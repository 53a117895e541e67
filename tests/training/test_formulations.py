"""Each formulation against its primal, solved by Clarabel, and against scikit-learn."""

import itertools

import numpy as np
import pytest
from sklearn import svm as peers
from sklearn.base import is_regressor

from gramian import SVC, SVR, NuSVC, OneClassSVM
from tests.estimators.reference import (
    SVMS,
    assert_certified,
    dataset,
    every_svm,
    kernel_matrix,
    optimum,
    outputs,
)

KERNELS = [{"kernel": "rbf"}, {"kernel": "linear"}, {"kernel": "poly", "degree": 2, "coef0": 1}]


@every_svm
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel["kernel"])
@pytest.mark.parametrize("seed", range(4))
def test_a_small_fit_is_the_optimum_of_its_primal(svm, kernel, seed):
    rng = np.random.default_rng(seed)
    X, y = dataset(svm, rng.integers(20, 60), seed=seed)
    X += 2 * (svm is OneClassSVM)
    weights = rng.uniform(0.5, 2, len(y)) if seed % 2 else None
    drawn = {"C": 10 ** rng.uniform(-1, 2), "nu": rng.uniform(0.4, 0.7), "epsilon": seed / 10}
    strengths = {name: value for name, value in drawn.items() if name in svm().get_params()}
    model = svm(gamma=rng.uniform(0.1, 1), **kernel, **strengths).fit(X, y, weights)
    best = optimum(model, X, y, weights)
    assert_certified(model, X, y, weights)
    assert model.certificate_.dual == pytest.approx(best.objective, rel=1e-7)
    assert model.certificate_.primal == pytest.approx(best.objective, rel=1e-7)
    # The intercept need not be unique.
    assert np.ptp(outputs(model, X) - best.values) < 1e-4


@every_svm
def test_every_entry_of_the_history_encloses_the_optimum(svm):
    X, y = dataset(svm, 1500)
    model = svm(gamma=0.5, precision="double").fit(X, y)
    duals, steps = np.array([(entry.dual, entry.steps) for entry in model.history_]).T
    assert model.history_[-1] is model.certificate_
    assert len(steps) > 2
    assert (np.diff(steps) >= 0).all()
    assert duals.max() <= min(entry.primal for entry in model.history_)


@pytest.mark.parametrize(
    ("svm", "kernel"),
    [*itertools.product(SVMS, ["rbf", "poly"]), (SVC, "sigmoid"), (SVR, "sigmoid")],
)
def test_fits_agree_with_scikit_learn(svm, kernel):
    X, y = dataset(svm, 150, features=6, classes=4)
    settings = {"kernel": kernel, "tol": 1e-6, "coef0": 0.1 if kernel == "sigmoid" else 1.0}
    settings |= {"gamma": 0.02} if kernel == "sigmoid" else {}
    ours, theirs = (kind(**settings).fit(X, y) for kind in (svm, getattr(peers, svm.__name__)))
    np.testing.assert_allclose(outputs(ours, X + 0.1), outputs(theirs, X + 0.1), atol=2e-3)
    for name in ("support_", "n_support_", "dual_coef_", "intercept_", "support_vectors_"):
        found, wanted = getattr(ours, name), getattr(theirs, name)
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(found, wanted, rtol=0.01, atol=0.01)


@every_svm
@pytest.mark.parametrize("rows", [60, 1300])
def test_precomputed_and_callable_kernels_give_the_named_kernels_model(svm, rows):
    X, y = dataset(svm, rows, classes=3)
    weights, new = (np.arange(rows) % 7 > 0) * 1.0, X[:20] + 0.1
    named = svm(gamma=0.5, tol=1e-5).fit(X, y, weights)
    function = svm(kernel=lambda A, B: kernel_matrix(named, A, B), tol=1e-5).fit(X, y, weights)
    stored = svm(kernel="precomputed", tol=1e-5).fit(function.kernel(X, X), y, weights)
    np.testing.assert_allclose(outputs(function, new), outputs(named, new), atol=1e-3)
    np.testing.assert_allclose(outputs(stored, function.kernel(new, X)), outputs(function, new))


@every_svm
def test_linear_weights_reproduce_the_outputs(svm):
    X, y = dataset(svm, 60, classes=3)
    model = svm(kernel="linear").fit(X + 2, y)
    if svm in (SVC, NuSVC):
        model.set_params(decision_function_shape="ovo")
    values = np.squeeze(X @ model.coef_.T + model.intercept_)
    np.testing.assert_allclose(outputs(model, X), values, atol=1e-9)
    assert is_regressor(model) != hasattr(model, "decision_function")


def test_the_hard_margin_on_xor_has_its_closed_form():
    corners = [[1, 1], [-1, -1], [1, -1], [-1, 1]]
    model = SVC(C=np.inf, gamma=0.5).fit(corners, [1, 1, 0, 0])
    alpha = 1 / (1 - np.exp(-2)) ** 2
    np.testing.assert_allclose(model.dual_coef_, alpha * np.array([[-1, -1, 1, 1]]))
    assert model.certificate_.primal == pytest.approx(2 * alpha)
