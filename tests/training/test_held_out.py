"""Folds and left-out rows in shared rounds, against LIBSVM's fits on each training set."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict

from gramian import SVC, SVR, KernelSearchCV, leave_one_out
from gramian._estimators.tunable import PathData
from gramian._runtime.thread_pool import ThreadPool
from gramian._training import held_out, variants
from gramian.kernels import FromFunction, Gaussian

TOL = 1e-5
#: Limits under which the rounds go to the end, need many working sets, and give up half way.
LIMITS = [{}, {"MAX_SHARED_SET": 150, "EXTRA": 5, "MIN_SUPPORT": 10}, {"MAX_MOVED": 40}]


@pytest.fixture(params=LIMITS, ids=["plain", "small sets", "given up"])
def rounds(request, monkeypatch):
    """Makes small problems take the way of large ones. Gives each shared solve's variants."""
    monkeypatch.setattr(held_out, "MIN_ROWS_FOR_ROUNDS", 0)
    monkeypatch.setattr(held_out, "MAX_STORED_VARIABLES", 0)
    monkeypatch.setattr("gramian._estimators.svm_path.MAX_ROWS_TO_POLISH", 0)
    for name, value in request.param.items():
        monkeypatch.setattr(variants, name, value)
    counts, improve = [], variants.Variants.improve

    def counted(self, state, *arguments):
        counts.append(state.qp.problems)
        return improve(self, state, *arguments)

    monkeypatch.setattr(variants.Variants, "improve", counted)
    return counts


def problem(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + random.normal(0, 0.4, rows)
    y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y) if classes else y
    return X, y, random.uniform(0.2, 2, rows)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_each_folds_values_are_those_of_its_own_fit(classes, kernel, rounds):
    X, y, weights = problem(240, classes)
    X, rows, path = Gaussian(0.5)(X) if kernel == "precomputed" else X, np.arange(240), [0.5, 2, 16]
    splits = [(rows[rows % 3 != fold], rows[fold::3]) for fold in range(3)]
    settings = {"kernel": kernel, "gamma": 0.5, "tol": TOL}
    settings |= {"decision_function_shape": "ovo"} if classes else {}
    ours, theirs = (SVC, svm.SVC) if classes else (SVR, svm.SVR)
    method = "decision_function" if classes else "predict"
    data = PathData(X, y, weights, splits, False, ThreadPool(2), np.inf, 2**30, np.inf)
    found = list(ours(**settings)._fit_path(data, path))
    assert len(found) == 9
    assert set(rounds) == {3}
    for fit in found:
        train, test = splits[fit.fold]
        columns = train if kernel == "precomputed" else slice(None)
        peer = theirs(C=path[fit.step], **settings)
        peer.fit(X[train][:, columns], y[train], sample_weight=weights[train])
        expected = getattr(peer, method)(X[test][:, columns])
        assert fit.converged
        assert np.allclose(fit.outputs[method], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("classes", "settings"), [(0, {}), (2, {}), (3, {}), (2, {"class_weight": "balanced"})]
)
def test_left_out_rows_get_the_values_of_their_own_fits(classes, settings, rounds):
    X, y, _ = problem(90, classes, seed=1)
    ours, theirs = (SVC, svm.SVC) if classes else (SVR, svm.SVR)
    method = "decision_function" if classes else "predict"
    settings = settings | {"C": 3, "gamma": 0.5, "tol": TOL}
    expected = cross_val_predict(theirs(**settings), X, y, cv=LeaveOneOut(), method=method)
    assert np.allclose(leave_one_out(ours(**settings), X, y, method=method), expected, atol=1e-3)
    assert rounds


def test_threads_change_no_bit(rounds):
    X, y, _ = problem(1300, 0)
    searches = (KernelSearchCV(SVR(gamma=1), {"C": [0.1, 1]}, n_jobs=n, cv=3) for n in (1, 2))
    one, two = (search.set_params(refit=False).fit(X, y).cv_results_ for search in searches)
    assert one["mean_test_score"].tolist() == two["mean_test_score"].tolist()


def test_a_costly_kernel_is_computed_once_for_all_fits():
    X, y, _ = problem(200, 2)
    values, rbf = [], Gaussian(0.5)

    def counted(left, right):
        values.append(len(left) * len(right))
        return rbf(left, right)

    grid = {"C": [0.5, 2, 8, 32]}
    ours = KernelSearchCV(SVC(kernel=FromFunction(counted)), grid, refit=False).fit(X, y)
    theirs = GridSearchCV(svm.SVC(gamma=0.5), grid).fit(X, y)
    assert np.allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)), atol=0.006)
    for_four = sum(values)
    ours.set_params(param_grid={"C": np.geomspace(0.1, 100, 12)}).fit(X, y)
    assert sum(values) == 2 * for_four
