import json
import sys

import numpy as np
import onnx
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gramian
from gramian import SVC, SVR, KernelRidge, KernelSearchCV, Lasso
from gramian._estimators.kernel_model import KernelModel
from gramian.io import read_libsvm_model, to_onnx, write_libsvm_model
from tests.io.onnx.runtime import assert_same, fails, run

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(90, 4)), rng.normal(size=(300, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=90)


def labels(count):
    """Noisy enough that some new rows get tied votes."""
    return Y.argsort().argsort() * count // len(Y)


KERNEL_REGRESSORS = [
    name
    for name in gramian.__all__
    if {KernelModel, RegressorMixin} <= set(getattr(getattr(gramian, name), "__mro__", ()))
]


@pytest.mark.parametrize("name", [*KERNEL_REGRESSORS, "OneClassSVM", "Lasso", "BestSubset"])
def test_regressors_and_the_one_class_svm_predict_the_same(name):
    settings = {
        "Lasso": {"alpha": 0.1},
        "BestSubset": {"k": 2},
        "GaussianProcessRegressor": {"optimizer": None},
    }.get(name, {})
    assert_same(getattr(gramian, name)(**settings).fit(X, Y), NEW)


@pytest.mark.parametrize("count", [2, 3, 7])
@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True),
        SVC(kernel="linear", break_ties=True),
        gramian.NuSVC(nu=0.4, decision_function_shape="ovo", probability=True),
        gramian.KernelClassifier(),
        gramian.KernelClassifier(loss="hinge"),
    ],
    ids=repr,
)
def test_classifiers_give_the_same_labels_scores_and_probabilities(model, count):
    assert_same(model.fit(X, labels(count)), NEW)


def test_tied_votes_go_where_the_model_sends_them():
    first, larger = (SVC(C=10, break_ties=way).fit(X, labels(7)) for way in (False, True))
    assert (first.predict(NEW) != larger.predict(NEW)).any()
    assert_same(first, NEW)
    assert_same(larger, NEW)


@pytest.mark.parametrize("model", [SVC(probability=True), gramian.KernelClassifier()], ids=repr)
def test_probabilities_survive_huge_decision_values(model):
    assert_same(model.set_params(kernel="poly").fit(X, labels(4)), 100 * NEW)


@pytest.mark.parametrize(
    "names", [["não", "sim"], np.array(["a", "b"], object), [False, True], [-1.0, 2.0], [7, 2**60]]
)
def test_labels_keep_their_values_and_are_listed_in_the_metadata(names):
    model = SVC().fit(X, np.asarray(names)[labels(2)])
    assert_same(model, NEW)
    assert json.loads(to_onnx(model).metadata_props[0].value) == list(names)


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize(
    "model", [KernelRidge(kernel="rbf", fit_intercept=True, n_centers=20), Lasso(0.01)], ids=repr
)
def test_targets_in_columns_keep_their_shape(model, targets):
    assert_same(model.fit(X, X[:, :targets] ** 2 + Y[:, None]), NEW)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_model_of_sparse_or_float32_rows_takes_dense_float64(kernel):
    assert_same(SVC(kernel=kernel).fit(sparse.csr_array(X * (X > 0)), labels(3)), NEW)
    assert_same(SVR(kernel=kernel).fit(X.astype(np.float32), Y), NEW)


def test_a_model_without_support_vectors_is_its_intercept():
    model = SVR(epsilon=100).fit(X, Y)
    assert not len(model.support_)
    assert_same(model, NEW)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_a_batch_may_have_one_row_or_none(kernel):
    model = SVC(kernel=gramian.kernels.Laplacian() if kernel == "laplacian" else kernel)
    assert_same(model.set_params(probability=True).fit(X, labels(3)), NEW[:1])
    assert run(model, NEW[:0])["probabilities"].shape == (0, 3)


def test_a_search_exports_its_best_model():
    search = KernelSearchCV(SVC(), {"C": [0.1, 10]}, cv=2).fit(X, labels(2))
    assert_same(search, NEW)
    with pytest.raises(ValueError, match="refit=True"):
        to_onnx(search.set_params(refit=False).fit(X, labels(2)))


def test_a_model_from_libsvm_exports(tmp_path):
    write_libsvm_model(tmp_path / "model", SVC(probability=True).fit(X, labels(3)))
    assert_same(read_libsvm_model(tmp_path / "model"), NEW)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_run_on_nan_or_infinity_fails_rather_than_vote(value):
    with fails("X holds NaN or infinity"):
        run(SVC().fit(X, labels(2)), np.array([[0, 0, 0, 0], [1, value, 0, 0]]))


def test_a_run_that_overflows_fails_rather_than_vote():
    with fails("The kernel overflows"):
        run(SVC(kernel="poly").fit(X, labels(2)), 1e200 * NEW)


def test_the_file_holds_the_graph_and_a_refusal_leaves_it_alone(tmp_path):
    graph = to_onnx(SVR().fit(X, Y), tmp_path / "model.onnx")
    with pytest.raises(NotFittedError):
        to_onnx(SVR(), tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx") == graph


class Flipped(SVR):
    def predict(self, X):
        return -super().predict(X)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (svm.SVR(), "sklearn's SVR"),
        (make_pipeline(StandardScaler(), SVR()), "sklearn's Pipeline"),
        (Flipped(), "Flipped"),
    ],
)
def test_other_models_are_refused_by_name(model, name):
    with pytest.raises(ValueError, match=name):
        to_onnx(model.fit(X, Y))


def test_dates_as_classes_are_refused():
    with pytest.raises(ValueError, match=r"classes such as .*1970"):
        to_onnx(SVC().fit(X, labels(2).astype("datetime64[ns]")))


@pytest.mark.parametrize("width", [10**7, 2 * 10**9])
def test_a_model_too_large_for_the_format_is_refused_before_it_is_made_dense(width):
    wide = sparse.csr_array((X[:, 0], np.arange(90), np.arange(91)), (90, width))
    with pytest.raises(ValueError, match="a file holds 2 GB"):
        to_onnx(SVR(gamma=1).fit(wide, Y))


def test_without_onnx_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r"gramian\[onnx\]"):
        to_onnx(SVR())
