"""Changes to the data that must leave the model as it was."""

import numpy as np
import pytest
from scipy import sparse

from gramian import SVC, SVR, KernelRidge, NuSVC
from tests.estimators.reference import SVMS, dataset, outputs

every_estimator = pytest.mark.parametrize("kind", [*SVMS, KernelRidge])
classifiers = pytest.mark.parametrize("svm", [SVC, NuSVC])
# A small fit goes on to the exact optimum, and a large one stops at its tolerance.
small_and_large = pytest.mark.parametrize(("rows", "error"), [(80, 1e-7), (1300, 1e-2)])


def gaussian(kind, **settings):
    ovo = {"decision_function_shape": "ovo"} if kind in (SVC, NuSVC) else {}
    return kind(kernel="rbf", n_jobs=1, **ovo, **settings)


def assert_same(one, other, X, error, other_X=None):
    found = outputs(other, X if other_X is None else other_X)
    np.testing.assert_allclose(found, outputs(one, X), rtol=0, atol=error)


@every_estimator
@small_and_large
def test_row_order(kind, rows, error):
    X, y = dataset(kind, rows, features=5, classes=3)
    order = np.argsort(-y, kind="stable")
    assert_same(gaussian(kind).fit(X, y), gaussian(kind).fit(X[order], y[order]), X, error)


@every_estimator
@small_and_large
def test_whole_weights_equal_repeated_rows(kind, rows, error):
    X, y = dataset(kind, rows, features=5, classes=3)
    counts = np.random.default_rng(0).choice([0, 1, 1, 3], rows)
    repeated = gaussian(kind).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same(repeated, gaussian(kind).fit(X, y, counts), X, error)


@classifiers
@pytest.mark.parametrize("classes", [2, 4])
def test_class_weights_equal_repeated_rows(svm, classes):
    X, y = dataset(svm, 60, classes=classes)
    counts = np.where(y == 1, 3, 1)
    repeated = gaussian(svm, gamma=0.5).set_params(**{"nu": 0.4} if svm is NuSVC else {})
    weighted = svm(**repeated.get_params() | {"class_weight": {1: 3}}).fit(X, y)
    assert_same(repeated.fit(X.repeat(counts, axis=0), y.repeat(counts)), weighted, X, 1e-7)


@classifiers
def test_balanced_classes_count_rows_by_weight(svm):
    X, y = dataset(svm, 60, classes=3)
    counts = 1 + y * (np.arange(60) % 3)
    repeated = gaussian(svm, class_weight="balanced").fit(X.repeat(counts, 0), y.repeat(counts))
    assert_same(repeated, gaussian(svm, class_weight="balanced").fit(X, y, counts), X, 1e-7)
    np.testing.assert_allclose(repeated.class_weight_, counts.sum() / 3 / np.bincount(y, counts))


@classifiers
@pytest.mark.parametrize("names", [["z", "a", "m"], [7.0, -1.0, 2.0], [True, False]], ids=str)
def test_label_names(svm, names):
    X, y = dataset(svm, 90, classes=len(names))
    names = np.array(names)
    numbered, named = svm().fit(X, y), svm().fit(X, names[y])
    assert named.classes_.tolist() == sorted(names.tolist())
    np.testing.assert_array_equal(named.predict(X), names[numbered.predict(X)])


@classifiers
def test_a_positive_decision_means_the_larger_label_whichever_comes_first(svm):
    for y in ([5, 5, 2, 2], [2, 2, 5, 5]):
        model = svm().fit([[0], [1], [4], [5]], y)
        assert (model.decision_function([[0], [5]]) > 0).tolist() == [y[0] == 5, y[-1] == 5]


def with_long_indices(X):
    stored = sparse.csr_array(X)
    stored.indices, stored.indptr = stored.indices.astype(np.int64), stored.indptr.astype(np.int64)
    return stored


def with_split_entries(X):
    """Each value as two halves, with the features of a row in falling order."""
    flipped = sparse.csr_array(X[:, ::-1])
    features = (X.shape[1] - 1 - flipped.indices).repeat(2)
    return sparse.csr_array((flipped.data.repeat(2) / 2, features, 2 * flipped.indptr), X.shape)


def read_only(X):
    view = X.view()
    view.flags.writeable = False
    return view


CONTAINERS = {
    **{t: lambda X, t=t: X.astype(t) for t in ("float16", "float32", ">f8", "uint8", "int64", "O")},
    "longdouble": lambda X: X.astype(np.longdouble),
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "read-only": read_only,
    "lists": np.ndarray.tolist,
    "csr_matrix": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
    "sparse uint8": lambda X: sparse.csr_array(X.astype(np.uint8)),
    "long indices": with_long_indices,
    "split entries": with_split_entries,
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("features", "density"), [(4, 0.8), (80, 0.1)])
def test_dtype_order_and_storage(container, features, density):
    X, y = dataset(SVC, 50, features, classes=3, density=density)
    X = np.abs(60 * X).round().clip(0, 255)
    given = CONTAINERS[container](X)
    models = [SVC(), SVR(kernel="poly"), SVC(kernel="linear", C=1e-3), KernelRidge()]
    for model in [*models, KernelRidge(kernel="cosine")]:
        wanted = outputs(model.fit(X, y), X)
        np.testing.assert_allclose(outputs(model.fit(given, y), given), wanted, atol=1e-7)
        np.testing.assert_allclose(outputs(model, X), wanted, atol=1e-7)


def test_boolean_features_count_as_numbers():
    X, y = dataset(SVC, 50, 80)
    for storage in (np.asarray, sparse.csr_array):
        for kernel in ("linear", "rbf"):
            numbers = SVC(kernel=kernel).fit(1.0 * (X > 1), y)
            booleans = SVC(kernel=kernel).fit(storage(X > 1), y)
            assert_same(numbers, booleans, 1.0 * (X > 1), 1e-7, storage(X > 1))


@every_estimator
@small_and_large
@pytest.mark.parametrize(("features", "shift"), [(2, 1.7e9), (30, 1.7e9), (30, 500)])
def test_shifts_under_a_gaussian_kernel(kind, rows, error, features, shift):
    X, y = dataset(kind, rows, features)
    X = (X * 256).round() / 256
    moved = (X + shift).astype(np.float32) if shift < 1000 else X + shift * np.eye(features)[0]
    here, there = (gaussian(kind, gamma=1 / features).fit(points, y) for points in (X, moved))
    assert_same(here, there, X, error, moved)


@pytest.mark.parametrize("kind", [SVC, SVR, KernelRidge])
@small_and_large
def test_a_timestamp_column_in_sparse_data(kind, rows, error):
    X, y = dataset(kind, rows, features=100, density=0.05)
    X = (X * 256).round() / 256
    moved = sparse.csr_array(X + 1.7e9 * np.eye(100)[7])
    here, there = (gaussian(kind, gamma=0.1).fit(points, y) for points in (X, moved))
    assert_same(here, there, X, error, moved)


@pytest.mark.parametrize("kind", [SVC, SVR, KernelRidge])
@small_and_large
def test_clusters_far_apart_keep_their_own_detail(kind, rows, error):
    X, y = dataset(kind, rows, features=20)
    X, side = (X * 256).round() / 256, np.arange(rows)[:, None] % 2
    near, far = X + 50 * side, X + 1e9 * side
    here, there = (gaussian(kind, gamma=0.05).fit(points, y) for points in (near, far))
    assert_same(here, there, near, error, far)


@every_estimator
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_feature_index_of_two_billion(kind, kernel):
    X, y = dataset(kind, 40, features=20, classes=3, density=0.4)
    narrow = sparse.csr_array(np.abs(X))
    features = (narrow.indices.astype(np.int64) + 1) * 10**8
    wide = sparse.csr_array((narrow.data, features, narrow.indptr), (40, 2 * 10**9 + 1))
    here, there = (kind(kernel=kernel, gamma=0.1).fit(points, y) for points in (narrow, wide))
    assert_same(here, there, narrow, 1e-7, wide)


@pytest.mark.parametrize("kind", [SVC, SVR, KernelRidge])
def test_rows_without_weight_may_hold_anything(kind):
    X, y = dataset(kind, 60, classes=3)
    weights, spoilt = np.r_[np.zeros(5), np.ones(55)], np.r_[1e30 * X[:5], X[5:]]
    without, masked = gaussian(kind).fit(X[5:], y[5:]), gaussian(kind).fit(spoilt, y, weights)
    assert_same(without, masked, X, 1e-9)
    if kind is not KernelRidge:
        np.testing.assert_array_equal(masked.support_, without.support_ + 5)
