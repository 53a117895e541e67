import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from gramian import SVC, SVR, KernelClassifier, KernelRidge, OneClassSVM, plot
from gramian.kernels import ChiSquared, Gaussian

X, Y = make_blobs(60, centers=3, cluster_std=1.2, random_state=0)


def drawn(ax, label):
    (dots,) = (each for each in ax.collections if each.get_label() == label)
    return np.asarray(dots.get_offsets())


def contour(ax, level):
    lines = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    return np.vstack([each.get_paths()[0].vertices for each in lines if each.levels[0] == level])


@pytest.mark.parametrize(
    "model",
    [SVC(), svm.SVC(), KernelClassifier(loss="hinge"), make_pipeline(StandardScaler(), SVC())],
    ids=["gramian", "scikit-learn", "hinge", "pipeline"],
)
def test_lines_lie_where_the_decision_is_zero_and_one(model, ax):
    assert plot.boundary(model.fit(X, Y > 0), X, Y > 0, ax=ax) is ax
    assert_allclose(model.decision_function(contour(ax, 0)), 0, atol=0.01)
    margins = model.decision_function(contour(ax, 1))
    assert_allclose(np.abs(margins), 1, atol=0.01)
    assert margins.min() < 0 < margins.max()
    assert_array_equal(drawn(ax, "True"), X[Y > 0])


def test_many_classes_have_margins_against_their_closest_rival(ax):
    model = SVC(kernel="linear").fit(X, Y)
    plot.boundary(model, X, Y, ax=ax)
    assert model.decision_function_shape == "ovr"
    assert_array_equal(drawn(ax, "support vectors"), X[model.support_])
    contests = model.set_params(decision_function_shape="ovo").decision_function(contour(ax, 1))
    assert np.abs(np.abs(contests) - 1).min(axis=1).max() < 0.02


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_search_over_a_pipeline_is_drawn_in_the_tables_own_units(frame, ax):
    table = frame({"price in $ or $": 100 * X[:, 0], r"$\nope$": X[:, 1]})
    labels = np.array(["_hidden", r"$\bad$", "c"])[Y]
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1]}, cv=2)
    plot.boundary(search.fit(table, labels), table, labels, ax=ax)
    support = search.best_estimator_[-1].support_
    assert_array_equal(drawn(ax, "support vectors"), table.to_numpy()[support])
    assert ax.get_xlabel() == r"price in \$ or \$"
    assert len(ax.get_legend().get_texts()) == 5


def test_other_rows_are_not_mistaken_for_support_vectors(ax):
    model = make_pipeline(StandardScaler(), SVC()).fit(X, Y)
    plot.boundary(model, np.vstack([X[:-1] + 0.01, X[model[-1].support_[0]]]), ax=ax)
    assert_array_equal(drawn(ax, "support vectors"), X[model[-1].support_[:1]])


def test_a_kernel_on_named_columns_is_drawn(ax):
    table = pd.DataFrame(X, columns=["a", "b"])
    model = SVC(kernel=Gaussian().on("b")).fit(table, Y > 0)
    plot.boundary(model, table, ax=ax)
    line = pd.DataFrame(contour(ax, 0), columns=["a", "b"])
    assert_allclose(model.decision_function(line), 0, atol=0.01)


def test_a_one_class_model_shows_its_frontier(ax):
    model = OneClassSVM(nu=0.2).fit(sparse.csr_array(X))
    plot.boundary(model, sparse.csr_array(X), ax=ax)
    assert_allclose(model.decision_function(contour(ax, 0)), 0, atol=0.01)
    assert_array_equal(drawn(ax, "outside"), X[model.predict(X) < 0])


def test_a_regressor_shows_its_curve_and_tube(ax):
    x, y = X.T
    model = SVR(epsilon=0.7).fit(x[:, None], y)
    plot.boundary(model, x[:, None], y, ax=ax)
    along, heights = ax.lines[0].get_data()
    assert_allclose(heights, model.predict(along[:, None]))
    (tube,) = (each.get_paths()[0].vertices for each in ax.collections if "ε" in each.get_label())
    assert_allclose(np.abs(tube[:, 1] - model.predict(tube[:, :1])), 0.7)
    assert_array_equal(drawn(ax, "support vectors"), X[model.support_])


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (KernelRidge(kernel="rbf"), {"data", "model"}),
        (SVR(epsilon=9), {"data", "model", "ε-tube"}),
        (KernelClassifier(), {"0", "1", "2"}),
        (DecisionTreeClassifier(), {"0", "1", "2"}),
    ],
    ids=["ridge", "flat", "logistic", "tree"],
)
def test_a_model_without_margins_or_support_vectors_shows_none(model, labels, width, ax):
    plot.boundary(model.fit(X[:, :width], Y), X[:, :width], Y, ax=ax)
    expected = set() if "model" in labels and width == 2 else labels
    assert set(ax.get_legend_handles_labels()[1]) == expected


def test_what_cannot_be_drawn_is_named(ax):
    model, wide = SVC().fit(X, Y), np.hstack([X, X])
    with pytest.raises(ValueError, match="X has 4"):
        plot.boundary(SVC().fit(wide, Y), wide, ax=ax)
    with pytest.raises(ValueError, match=r"label 3, but the model's classes are \[0, 1, 2\]"):
        plot.boundary(model, X, Y + 1, ax=ax)
    with pytest.raises(ValueError, match="60 rows, but y has 5"):
        plot.boundary(model, X, Y[:5], ax=ax)
    with pytest.raises(ValueError, match="one target"):
        plot.boundary(KernelRidge().fit(X, X), X, ax=ax)
    with pytest.raises(NotFittedError):
        plot.boundary(SVC(), X, ax=ax)


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"pip install 'gramian\[plot\]'"):
        plot.boundary(SVC().fit(X, Y), X)


def test_a_model_of_positive_features_is_not_asked_about_negative_ones(ax):
    shares = X - X.min(axis=0)
    plot.boundary(SVC(kernel=ChiSquared()).fit(shares, Y), shares, Y, ax=ax)
    assert (ax.get_xlim()[0], ax.get_ylim()[0]) == (0, 0)


def test_a_plain_kernel_function_has_its_support_vectors_ringed(ax):
    model = SVC(kernel=np.inner).fit(X, Y)
    assert_array_equal(drawn(plot.boundary(model, X, ax=ax), "support vectors"), X[model.support_])
