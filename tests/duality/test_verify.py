import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gramian
from gramian import (
    SVC,
    SVR,
    KernelClassifier,
    KernelRegressor,
    KernelRidge,
    Lasso,
    NuSVC,
    NuSVR,
    OneClassSVM,
    kernels,
)
from gramian._auto.model import TableModel
from gramian._native import native
from gramian._tables.scaling import Scaling
from gramian.duality import verify
from gramian.duality._audit import Products
from tests import awkward

KERNEL_MODELS = [
    SVC(gamma=0.5),
    SVC(C=np.inf, gamma=5),
    SVC(class_weight="balanced", probability=True, random_state=0),
    SVC(kernel="linear", class_weight={0: 3}),
    NuSVC(nu=0.4),
    SVR(),
    NuSVR(),
    NuSVR(nu=1, C=30),
    OneClassSVM(nu=0.2),
    KernelRidge(kernel="rbf"),
    KernelRidge(kernel="poly", fit_intercept=True, solver="cg"),
    KernelRidge(kernel="rbf", fit_intercept=True, n_centers=20),
    KernelRegressor(loss="quantile"),
    KernelRegressor(n_centers=20),
    KernelClassifier(),
    KernelClassifier(loss="hinge", n_centers=20),
]
MODELS = [*KERNEL_MODELS, Lasso(0.02), Lasso(radius=0.5, positive=True), Lasso(0)]
every_model = pytest.mark.parametrize("model", MODELS, ids=repr)
every_kernel_model = pytest.mark.parametrize("model", KERNEL_MODELS, ids=repr)


def data(model, rows=70, classes=3):
    random = np.random.default_rng(rows)
    X = random.normal(size=(rows, 4))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + random.normal(size=rows) / 2
    if is_classifier(model):
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    return X, y, random.uniform(0.5, 2, rows) * (np.arange(rows) % 9 > 0)


def fitted(model, **shape):
    X, y, weights = data(model, **shape)
    return clone(model).fit(X, y, weights), X, y, weights


@every_model
@pytest.mark.parametrize(("rows", "classes"), [(70, 4), (1300, 2)])
def test_an_honest_model_holds_and_gets_its_own_certificate_back(model, rows, classes):
    model, *given = fitted(model, rows=rows, classes=classes)
    result, claim = verify(model, *given), model.certificate_
    assert (result.converged, result.faults) == (True, ())
    assert result.primal == pytest.approx(claim.primal, rel=1e-7 if rows < 1000 else 1e-3)
    assert (result.dual or 0) == pytest.approx(claim.dual or 0, rel=1e-6 if rows < 1000 else 1e-3)
    assert repr(result).startswith(("optimal: primal", "stationary: primal"))


@every_model
def test_altered_public_coefficients_and_intercepts_are_caught(model):
    model, *given = fitted(model)
    for name in ("coef_" if isinstance(model, Lasso) else "dual_coef_", "intercept_"):
        altered = copy.deepcopy(model)
        setattr(altered, name, getattr(model, name) * 1.01 + 0.01)
        result = verify(altered, *given)
        assert result.faults
        assert not result.converged
        assert repr(result).startswith("not converged")


@every_kernel_model
@pytest.mark.parametrize("part", ["coefficients", "intercepts", "centers"])
def test_a_model_that_was_altered_through_and_through_is_caught(model, part):
    """As a model file that was rewritten, checksum and all, would load."""
    model, *given = fitted(model)
    result = model._result
    expansion = getattr(result, "full", result.expansion)
    values = getattr(expansion, part)
    altered = replace(expansion, **{part: values + 0.05 if part == "intercepts" else values * 0.97})
    if hasattr(result, "full"):
        model._set_fitted(result.with_function(altered, weights=None))
    else:
        model._set_fitted(replace(result, expansion=altered))
    assert verify(model, *given).faults


def test_one_support_vector_that_was_changed_is_named():
    model, X, y, weights = fitted(SVC())
    rows = model.support_vectors_.copy()
    rows[3, 1] += 1e-6
    model.support_vectors_ = rows
    assert f"first at row {model.support_[3]}" in verify(model, X, y, weights).faults[0]


@pytest.mark.parametrize("altered", [np.zeros(3), np.nan])
def test_coefficients_that_are_no_longer_usable_are_a_fault(altered):
    model, *given = fitted(SVR())
    model.dual_coef_ = altered if np.ndim(altered) else model.dual_coef_ * altered
    assert verify(model, *given).faults == ("dual_coef_ was changed after the fit.",)


@every_model
def test_other_data_is_caught(model):
    model, X, y, weights = fitted(model)
    assert verify(model, X[::-1], y, weights).faults
    assert verify(model, X, y).faults
    assert isinstance(model, OneClassSVM) or verify(model, X, np.roll(y, 1), weights).faults


def test_one_wrong_label_on_a_row_that_is_no_support_vector_is_caught():
    model, X, y, weights = fitted(SVC(), rows=1300, classes=2)
    y[np.setdiff1d(np.flatnonzero(weights), model.support_)[0]] ^= 1
    assert verify(model, X, y, weights).violation > 1.9


@pytest.mark.parametrize("model", [SVC(), NuSVC(), SVR(), NuSVR(), OneClassSVM()], ids=repr)
def test_an_unfinished_fit_has_no_faults_but_does_not_hold(model):
    with pytest.warns(ConvergenceWarning):
        model, *given = fitted(clone(model).set_params(max_iter=10), classes=2)
    result = verify(model, *given)
    assert (result.converged, result.faults) == (False, ())
    assert result.gap > 0


def test_each_column_of_many_classes_is_a_pair_fitted_alone():
    model, X, y, weights = fitted(SVC(gamma=0.5), classes=4)
    result = verify(model, X, y, weights)
    for first, second in (0, 1), (1, 3), (0, 2):
        rows = np.flatnonzero((y == first) | (y == second))
        given = X[rows], y[rows], weights[rows]
        alone = verify(clone(model).fit(*given), *given)
        columns = np.where(y[rows] == first, second - 1, first)
        np.testing.assert_allclose(result.alpha[rows, columns], alone.alpha, atol=1e-7)
        np.testing.assert_allclose(result.slack[rows, columns], alone.slack, atol=1e-7)
        np.testing.assert_array_equal(result.status[rows, columns], alone.status)


@pytest.mark.parametrize("kind", [SVR, NuSVR])
def test_a_regressions_rows_have_slack_only_at_the_bound(kind):
    X, y, _ = data(kind())
    result = verify(kind(C=2).fit(X, y), X, y)
    assert set(result.status) == {"outside", "on", "inside"}
    np.testing.assert_array_equal(result.status == "outside", result.alpha == 0)
    np.testing.assert_array_equal(result.status == "inside", result.slack > 1e-9)
    np.testing.assert_allclose(abs(result.alpha[result.status == "inside"]), 2)


@pytest.mark.parametrize("kind", [SVC, NuSVR, OneClassSVM, KernelRidge])
def test_precomputed_callable_sparse_and_float32_input(kind):
    X, y, weights = data(kind())
    function = (lambda x, z: np.exp(-np.sum((x - z) ** 2))) if kind is KernelRidge else rbf_kernel
    wide = sparse.random_array((len(X), 200), density=0.1, rng=0, format="csr")
    for kernel, given in [
        ("precomputed", rbf_kernel(X)),
        (function, X),
        ("rbf", wide),
        ("rbf", X.astype(np.float32)),
    ]:
        target = y.astype(given.dtype)
        model = kind(kernel=kernel).fit(given, target, weights)
        assert verify(model, given, target, weights).converged
        assert verify(model, given / 2, target, weights).faults


KERNELS = [
    kernels.Cosine(),
    kernels.Sigmoid(0.1),
    kernels.Laplacian(0.3) * kernels.Periodic(2, 3) + 1.0,
    kernels.Matern(nu=0.5) + kernels.Matern(2, 2.5).on([0, 3]),
    kernels.ChiSquared() + 0.5 * kernels.Intersection(),
    kernels.Tanimoto() ** 2,
    kernels.Polynomial(3).normalized().exp(),
    kernels.Gaussian(np.linspace(0.1, 1, 80)).weighted(lambda X: 1 + np.ravel(X.sum(axis=1))),
    kernels.FromFunction(rbf_kernel),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: repr(kernel)[:20])
@pytest.mark.parametrize("density", [0.1, 1])
def test_every_kernel_is_recomputed_without_the_native_module(kernel, density, monkeypatch):
    X = sparse.random_array((60, 80), density=density, rng=0, format="csr")
    X, y = (X / 4).toarray() if density == 1 else X, np.arange(60) % 2
    model = SVC(kernel=kernel).fit(X, y)
    for name in ("store", "product", "stored_product"):
        monkeypatch.setattr(native, name, None)
    assert verify(model, X, y).primal == pytest.approx(model.certificate_.primal, rel=1e-9)


@pytest.mark.parametrize("kind", [SVC, KernelClassifier, KernelRidge])
def test_named_columns_and_strings(kind, tmp_path):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abc"), 3 + row % 5)) for row in range(40)]
    X, y = pd.DataFrame({"word": words, "x": random.normal(size=40)}), np.arange(40) % 2
    model = kind(kernel=kernels.Spectrum(2).on("word") + kernels.Gaussian().on("x")).fit(X, y)
    gramian.save(model, tmp_path / "model")
    assert verify(gramian.load(tmp_path / "model"), X, y).converged
    assert verify(model, X.assign(word=[word + "ab" for word in words]), y).faults


def test_a_class_without_weight_is_left_out():
    X, y, _ = data(SVC())
    for model, weights in (SVC(class_weight={1: 0}), None), (SVC(), y != 1):
        assert verify(model.fit(X, y, weights), X, y, weights).converged


def test_many_targets_are_summed():
    X, y, _ = data(SVR())
    Y = np.column_stack([y, y**2])
    for model in KernelRidge([1, 0.1], kernel="rbf"), KernelRidge(n_centers=9), Lasso(0.1):
        result = verify(model.fit(X, Y), X, Y)
        assert result.converged
        assert result.primal == pytest.approx(model.certificate_.primal)


def test_searches_and_pipelines_lead_to_their_last_step():
    X, y, _ = data(SVC())
    pipeline = make_pipeline(StandardScaler(), SVC(gamma=0.5))
    search = GridSearchCV(pipeline, {"svc__C": [1, 2]}, cv=2).fit(X, y)
    result = verify(search, X, y)
    assert (result.converged, result.loo_bound) == (True, None)
    assert result.primal == pytest.approx(search.best_estimator_[-1].certificate_.primal)


def test_a_command_line_model_is_verified_on_raw_rows():
    X, y, _ = data(SVR())
    halved = Scaling("standard", np.arange(4), np.zeros(4), np.full(4, 2.0))
    centered = Scaling("standard", np.arange(1), np.full(1, 5.0), np.full(1, 3.0))
    model = TableModel(SVR().fit(X / 2, (y - 5) / 3), halved, centered)
    assert verify(model, X, y).converged
    assert verify(model, X, y + 1).faults


def test_what_cannot_be_verified_is_refused_by_name():
    model, X, y, _ = fitted(SVC())
    with pytest.raises(ValueError, match="X has 10 rows, but the model was trained on 70"):
        verify(model, X[:10], y[:10])
    with pytest.raises(ValueError, match="y holds 3, but the model's classes are"):
        verify(model, X, y + 1)
    with pytest.raises(ValueError, match="requires y"):
        verify(model, X)
    with pytest.raises(NotFittedError):
        verify(SVC(), X, y)
    with pytest.raises(TypeError, match="not LinearSVC"):
        verify(svm.LinearSVC(), X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(4))
def test_rounding_at_huge_kernel_values_is_not_called_an_alteration(seed):
    random = np.random.default_rng(seed)
    X, y = 100 + random.normal(size=(3, 20)) / 100, [0, 1, 0]
    model = KernelClassifier("poly", "squared_hinge", 0.01, fit_intercept=False, n_centers=3)
    assert not verify(model.fit(X, y), X, y).faults
    assert model.n_iter_ < 100


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@every_model
@pytest.mark.parametrize("seed", range(6))
def test_no_sound_model_is_accused(model, seed):
    random = np.random.default_rng([seed, MODELS.index(model)])
    plain, X = awkward.awkward_rows(awkward.KINDS[seed], 40, random.integers(99))
    y, model = plain[:, 0] + random.normal(size=40) / 3, clone(model)
    y = y > np.median(y) if is_classifier(model) else y * 10.0 ** random.integers(-6, 7)
    weights = [None, random.choice([0, 100, 200], 40)][seed % 2]
    model.set_params(max_iter=int(random.choice([1, 5, 300, 300])))
    if isinstance(model, Lasso) and model.alpha:
        model.set_params(alpha=10 ** random.uniform(-10, 0))
    if random.random() < 0.3 and getattr(model, "C", 1) < np.inf:
        model.set_params(warm_start=True).fit(X[:35], y[:35])
    assert verify(model.fit(X, y, weights), X, y, weights).faults == ()


@pytest.mark.parametrize("nu", [0.1, 0.5, 1])
@pytest.mark.parametrize("scale", [1e-5, 1e-3, 1e-2])
def test_a_tube_narrower_than_the_tolerance_holds(nu, scale):
    X, y, _ = data(NuSVR(), rows=450)
    assert verify(NuSVR(nu=nu).fit(X, scale * y), X, scale * y).converged


@pytest.mark.parametrize("name", ["narrow", "tanimoto", "intersection"])
@pytest.mark.parametrize("kind", ["plain", "far clusters", "huge rows", "mostly zeros"])
def test_kernel_values_keep_their_digits(name, kind):
    X, rows = abs(awkward.awkward_rows(kind, 60, 0, width=20)[1]), np.arange(60)
    kernel, formula = awkward.KERNELS[name]
    found = Products.of(kernel, X, 1).block(rows, rows)
    np.testing.assert_allclose(found, formula(X, X).astype(float), rtol=1e-14, atol=1e-14)


def test_a_bound_is_not_taken_from_a_fit_on_dependent_centers(monkeypatch):
    monkeypatch.setattr("gramian._solvers.ridge.centers.MAX_PIVOT_TO_REPLACE", 0)
    X = np.random.default_rng(1).normal(size=(300, 1))
    y, exact = np.cos(5 * X[:, 0]), KernelRidge(1e-5, kernel="rbf", gamma=1)
    with pytest.warns(ConvergenceWarning, match="rounding"):
        model = clone(exact).set_params(n_centers=25).fit(X, y)
    least = exact.fit(X, y).certificate_.primal
    assert model.certificate_.dual <= least
    model.certificate_ = replace(model.certificate_, dual=model.certificate_.primal, converged=True)
    result = verify(model, X, y)
    assert result.dual <= least
    assert not result.converged


def test_a_kernel_function_may_take_rows_of_unequal_length():
    def shorter(X, Y):
        return np.minimum.outer([len(x) for x in X], [len(z) for z in Y])

    X = [[0] * length for length in (1, 2, 3, 4, 5, 6)]
    y = [0, 0, 1, 0, 1, 1]
    assert verify(SVC(kernel=shorter).fit(X, y), X, y).converged
