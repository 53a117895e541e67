import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn import svm
from sklearn.exceptions import NotFittedError

from gramian import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from gramian.io import read_libsvm_model, write_libsvm_model
from gramian.kernels import Gaussian, Laplacian

X = np.random.default_rng(0).normal(size=(40, 3))
y = np.array([8, -3, 5])[X.argmax(axis=1)]
LINE = "svm_type nu_svr\nkernel_type {}\nnr_class 2\ntotal_sv 1\nrho 0\nSV\n2 {}\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("storage", [np.asarray, csr_array])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", Gaussian(gamma=0.3)])
@pytest.mark.parametrize("estimator", [SVC, NuSVC, OneClassSVM, SVR, NuSVR])
def test_an_estimator_comes_back_with_the_same_values(path, estimator, kernel, storage):
    model = estimator(kernel=kernel, precision="double")
    # A linear one-class model needs rows that do not surround the origin.
    model.fit(storage(X + (estimator is OneClassSVM)), y)
    write_libsvm_model(path, model)
    read = pickle.loads(pickle.dumps(read_libsvm_model(path)))
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    assert type(read) is estimator
    assert getattr(read, method)(X + 1) == pytest.approx(getattr(model, method)(X + 1), abs=1e-9)
    assert (read.support_vectors_ != csr_array(model.support_vectors_)).nnz == 0
    assert (read.dual_coef_ != csr_array(model.dual_coef_)).nnz == 0


def test_a_file_gives_no_certificate_but_a_new_fit_does(path):
    write_libsvm_model(path, SVC().fit(X, y))
    model = read_libsvm_model(path)
    assert (model.certificate_, model.history_, model.n_iter_.tolist()) == (None, (), [0, 0, 0])
    assert model.set_params(warm_start=True).fit(X, y).certificate_.converged


@pytest.mark.parametrize("storage", [np.array, csr_array])
def test_features_that_either_side_lacks_are_zero(path, storage):
    path.write_text(LINE.format("rbf\ngamma 1", "1:1 2:1"))
    model = read_libsvm_model(path)
    for row, distance in (([1], 1), ([1, 1], 0), ([1, 1, 0, 2], 4)):
        assert model.predict(storage([row])) == pytest.approx([2 * np.exp(-distance)])


def test_index_zero_is_never_guessed(path):
    path.write_text(LINE.format("linear", "0:1 1:10"))
    with pytest.raises(ValueError, match="zero_based=True"):
        read_libsvm_model(path)
    assert read_libsvm_model(path, zero_based=True).predict([[3, 1]]).tolist() == [26]


def test_a_precomputed_model_needs_the_columns_of_its_training_rows(path):
    path.write_text(LINE.format("precomputed", "0:2"))
    assert read_libsvm_model(path).predict([[3, 5, 7]]).tolist() == [10]
    with pytest.raises(ValueError, match="2 training rows, not 1"):
        read_libsvm_model(path).predict([[3]])


def test_a_model_of_one_class_is_refused(path):
    path.write_text(
        "svm_type c_svc\nkernel_type linear\nnr_class 1\ntotal_sv 0\nrho\nlabel 3\nnr_sv 0\nSV\n"
    )
    with pytest.raises(ValueError, match="always predicts 3"):
        read_libsvm_model(path)


@pytest.mark.parametrize(
    ("model", "labels", "cause"),
    [
        (svm.SVC(), y, "sklearn's SVC"),
        (SVC(kernel=Laplacian()), y, "kernel Laplacian"),
        (SVC(kernel=lambda a, b: a @ b.T), y, "kernel <function"),
        (SVC(break_ties=True), y, "break_ties"),
        (SVC(), y.astype(str), "classes"),
        (SVC(), y * 2**31, "classes"),
    ],
)
def test_what_the_format_cannot_hold_is_refused_by_name(path, model, labels, cause):
    path.write_text("earlier")
    with pytest.raises(ValueError, match=f"cannot hold.*{cause}"):
        write_libsvm_model(path, model.fit(X, labels))
    assert path.read_text() == "earlier"


def test_an_unfitted_estimator_is_refused(path):
    with pytest.raises(NotFittedError):
        write_libsvm_model(path, SVC())
