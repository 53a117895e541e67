"""Problems with no solution, many solutions, or a solution on the edge of what is allowed."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from gramian import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gramian.duality import verify
from tests.estimators.reference import assert_certified, audit, dataset, every_svm, optimum, outputs

STEPS = 1_000_000
small_and_large = pytest.mark.parametrize("rows", [40, 1300])


@small_and_large
@pytest.mark.parametrize("value", [0, 0.1, 1e9 / 3])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_constant_features_give_the_majority_and_the_median(rows, value, storage):
    X, ranks = storage(np.full((rows + 1, 17), value)), np.arange(rows + 1)
    np.testing.assert_allclose(SVC().fit(X, ranks % 3 > 0).decision_function(X), 1, atol=1e-3)
    np.testing.assert_allclose(SVR(epsilon=0).fit(X, ranks).predict(X), rows / 2, atol=1e-3)


@small_and_large
@pytest.mark.parametrize("classes", [2, 3])
def test_twins_with_opposite_labels_under_a_large_c(rows, classes):
    X, y = dataset(SVC, rows, features=5, classes=classes)
    X, y = np.r_[X, X[:9]], np.r_[y, (y[:9] + 1) % classes]
    assert_certified(SVC(C=1e4, gamma=1, max_iter=STEPS).fit(X, y), X, y)


@small_and_large
def test_twins_that_absorb_all_of_nu_leave_no_margin(rows):
    X, y = dataset(NuSVC, rows, features=5)
    X, y = np.r_[X, X[: rows // 2]], np.r_[y, 1 - y[: rows // 2]]
    with pytest.raises(ValueError, match=r"nu=0\.2 is too small"):
        NuSVC(nu=0.2, gamma=1, max_iter=STEPS).fit(X, y)


def test_one_pair_without_a_margin_is_a_tie_beside_sound_pairs():
    X = dataset(NuSVC, 20)[0]
    with pytest.warns(ConvergenceWarning, match="margin is zero"):
        model = NuSVC().fit(np.r_[X, X, X + 9], np.repeat([0, 1, 2], 20))
    assert (model.predict(X + 9) == 2).all()
    assert (model.set_params(decision_function_shape="ovo").decision_function(X)[:, 0] == 0).all()


@small_and_large
@pytest.mark.parametrize("classes", [2, 3])
def test_the_largest_feasible_nu_is_accepted_and_named_in_the_refusal(rows, classes):
    X, y = dataset(NuSVC, rows, classes=10)
    y = np.digitize(y, [1, 8][: classes - 1])
    limit = 2 * np.mean(y == 0) / np.mean(y < 2)
    model = NuSVC(nu=limit, gamma=0.5).fit(X, y)
    assert_certified(model, X, y)
    assert set(np.flatnonzero(y == 0)) <= set(model.support_)
    with pytest.raises(ValueError, match=f"infeasible: class 0 .* at most {limit:.6g},"):
        NuSVC(nu=limit + 1e-6).fit(X, y)


@pytest.mark.parametrize("svm", [NuSVC, NuSVR, OneClassSVM])
@small_and_large
def test_nu_of_one(svm, rows):
    X, y = dataset(svm, rows)
    model = svm(nu=1, gamma=0.5).fit(X, y)
    found = audit(model, X, y)
    assert found.primal == pytest.approx(found.dual, rel=1e-3)
    assert np.isfinite(outputs(model, X)).all()


@small_and_large
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_the_hard_margin_of_two_slabs(rows, storage):
    X, y = dataset(SVC, rows)
    X[:, 0] = (2 * y - 1) * (0.25 + np.abs(X[:, 0]))
    X[:2], y[:2] = [[-0.25, 0, 0], [0.25, 0, 0]], [0, 1]
    model = SVC(C=np.inf, kernel="linear", max_iter=STEPS).fit(storage(X), y)
    np.testing.assert_allclose(model.decision_function(X), 4 * X[:, 0], atol=0.02)
    assert model.certificate_.dual - 1e-5 <= 8 <= model.certificate_.primal + 1e-5 < 8.1


@pytest.mark.parametrize(("svm", "classes"), [(SVC, 2), (SVC, 4), (SVR, 2)])
@small_and_large
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_a_hard_margin_that_does_not_exist_is_reported(svm, classes, rows, kernel):
    X, y = dataset(svm, rows, features=2, classes=classes)
    with pytest.warns(ConvergenceWarning, match="unbounded"):
        model = svm(C=np.inf, kernel=kernel, degree=2, max_iter=STEPS // 5).fit(X, y[::-1])
    assert np.isfinite(outputs(model, X)).all()
    assert model.fit_status_ == 1


def test_a_hard_tube_interpolates():
    X, y = dataset(SVR, 30)
    model = SVR(C=np.inf, epsilon=0.05, gamma=1).fit(X, y)
    np.testing.assert_allclose(model.predict(X), optimum(model, X, y).values, atol=1e-5)


@small_and_large
@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_targets_inside_the_tube_need_no_support_vectors(rows, kernel):
    X, y = dataset(SVR, rows)
    X = X @ X.T if kernel == "precomputed" else X
    model = SVR(kernel=kernel, epsilon=np.ptp(y)).fit(X, y)
    assert model.dual_coef_.shape == (1, 0)
    np.testing.assert_allclose(model.predict(X), (y.min() + y.max()) / 2)


@pytest.mark.parametrize("svm", [SVR, NuSVR])
@pytest.mark.parametrize("rows", [1, 40, 1300])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_constant_target_is_predicted(svm, rows, storage):
    X = storage(np.random.default_rng(0).normal(size=(rows, 3)))
    np.testing.assert_allclose(svm().fit(X, np.full(rows, 7)).predict(X), 7, atol=2e-3)


@pytest.mark.parametrize("svm", [SVC, SVR, NuSVR, OneClassSVM])
@small_and_large
def test_a_sigmoid_kernel_reaches_a_stationary_point_and_claims_no_bound(svm, rows):
    X, y = dataset(svm, rows)
    model = svm(kernel="sigmoid", gamma=0.8, coef0=1, max_iter=STEPS).fit(X, y)
    assert audit(model, X, y).violation <= 1.1 * model.tol
    assert model.certificate_.dual is model.certificate_.gap is None


@every_svm
def test_an_indefinite_precomputed_matrix_claims_no_bound(svm):
    X, y = dataset(svm, 60, features=2)
    K = np.exp(-2 * np.sin(cdist(X, X)) ** 2) + 3 * (svm is NuSVC) * np.outer(y, y)
    model = svm(kernel="precomputed", max_iter=STEPS).fit(K, y)
    assert np.isfinite(outputs(model, K)).all()
    assert model.certificate_.dual is None


@pytest.mark.parametrize("classes", [3, 5])
def test_tied_votes_go_to_the_first_class_or_the_most_confident(classes):
    rng = np.random.default_rng(1)
    X, y, new = rng.normal(size=(30, 2)), np.arange(30)[::-1] % classes, rng.normal(size=(999, 2))
    model = SVC(gamma=1, C=10, decision_function_shape="ovo").fit(X, y)
    votes, confidence = np.zeros((2, 999, classes))
    pairs = itertools.combinations(range(classes), 2)
    for (i, j), values in zip(pairs, model.decision_function(new).T, strict=True):
        votes[np.arange(999), np.where(values > 0, i, j)] += 1
        confidence[:, [i, j]] += np.c_[values, -values]
    leading = votes == votes.max(axis=1, keepdims=True)
    first, surest = leading.argmax(axis=1), np.where(leading, confidence, -np.inf).argmax(axis=1)
    assert (first != surest).any()
    np.testing.assert_array_equal(model.predict(new), first)
    model.set_params(decision_function_shape="ovr", break_ties=True)
    np.testing.assert_array_equal(model.predict(new), surest)


@pytest.mark.parametrize("svm", [SVC, NuSVC])
@pytest.mark.parametrize("absent", range(4))
@pytest.mark.parametrize("by_class", [False, True])
def test_a_class_without_weight_is_as_if_not_given(svm, absent, by_class):
    X, y = dataset(svm, 80, classes=4)
    model = svm(gamma=0.5, class_weight={absent: 0} if by_class else None)
    model.fit(X, y, None if by_class else y != absent)
    without = svm(gamma=0.5).fit(X[y != absent], y[y != absent])
    np.testing.assert_array_equal(model.predict(X), without.predict(X))
    np.testing.assert_array_equal(X[model.support_], without.support_vectors_)


@small_and_large
@pytest.mark.parametrize("kernel", ["linear", "poly", "precomputed"])
def test_rows_that_surround_the_origin_leave_a_one_class_svm_no_region(rows, kernel):
    X = dataset(OneClassSVM, rows // 2)[0]
    X = np.r_[X, -X]
    with pytest.warns(ConvergenceWarning, match="w is zero"):
        model = OneClassSVM(kernel=kernel).fit(X @ X.T if kernel == "precomputed" else X)
    assert model.fit_status_ == 1


def test_a_one_class_svm_whose_scores_are_all_under_tol_still_has_its_region():
    """K is the identity, so every coefficient is ν, and so is every score."""
    model = OneClassSVM(nu=5e-4, gamma=50).fit(np.arange(2000.0)[:, None])
    np.testing.assert_allclose(model.dual_coef_, np.full((1, 2000), 5e-4), rtol=0.1)


def test_a_nu_svr_whose_two_pushes_cancel_is_not_taken_for_an_altered_model():
    rng = np.random.default_rng(0)
    for _ in range(8):
        X, y = 100 + rng.normal(size=(4, 1)) / 100, rng.normal(size=4)
        X, y, weights = np.r_[X, X], np.r_[y, y], rng.uniform(0.1, 3, 8)
        with pytest.warns(ConvergenceWarning, match="rounding"):
            model = NuSVR(kernel="poly", nu=0.3).fit(X, y, weights)
        assert not verify(model, X, y, weights).faults


def test_classes_without_a_margin_are_a_tie_unless_equal_rows_are_the_cause():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 2)), np.arange(200) % 2
    with pytest.warns(ConvergenceWarning, match="margin is zero"):
        model = NuSVC(kernel="linear", nu=0.2).fit(X, y)
    assert not model.decision_function(X).any()
    with pytest.raises(ValueError, match="equal to a row of another class"):
        NuSVC(nu=0.2).fit(X[np.arange(200) // 2], y)


def test_classes_whose_pairs_cannot_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr("gramian._training.pairs.machine_memory", lambda: 4e9)
    with pytest.raises(ValueError, match="20,000 classes in 40,000 rows are too many"):
        SVC().fit(np.arange(40_000.0)[:, None], np.arange(40_000) // 2)


@pytest.mark.parametrize("reads_all_rows", [False, True])
def test_a_plain_function_keeps_only_the_rows_that_it_needs(reads_all_rows):
    X, y = np.arange(40.0)[:, None], np.arange(40) > 19

    def kernel(A, B):
        return A @ B.T / (B.var() if reads_all_rows else 100)

    model = SVC(kernel=kernel, C=100).fit(X, y)
    assert len(model._fit_rows) == (40 if reads_all_rows else len(model.support_))
    wanted = SVC(kernel="precomputed", C=100).fit(kernel(X, X), y)
    np.testing.assert_allclose(model.decision_function(X), wanted.decision_function(kernel(X, X)))


def test_a_precomputed_kernel_that_overflows_is_refused_as_any_other():
    K = 8e307 * (np.eye(6) + 0.5)
    with pytest.raises(ValueError, match="the kernel overflows"):
        SVC(kernel="precomputed").fit(K, np.arange(6) % 2)
