import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gramian import SVR, BestSubset, Lasso, plot

# The columns are orthogonal, so the Lasso takes alpha from each of the slopes 3 and 1.
X, Y = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]), [6, 8, 12, 14]


def curves(ax):
    return {line.get_label(): line.get_data() for line in ax.get_legend_handles_labels()[0]}


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_the_penalised_path_is_soft_thresholding(storage, ax):
    model = Lasso(0.5)
    lines = curves(plot.path(model, storage(X), Y, ax=ax))
    for (alphas, values), slope in zip(lines.values(), (3, 1), strict=True):
        assert_allclose(values, np.maximum(slope - alphas, 0), atol=1e-3)
    assert (alphas[0], ax.lines[-1].get_xdata()[0]) == (3, 0.5)
    assert vars(model) == vars(Lasso(0.5))


def test_the_constrained_path_runs_along_the_norm(ax):
    lines = curves(plot.path(Lasso(radius=2), X, Y, feature_names=["a", "b"], ax=ax))
    norms, second = lines["b"]
    assert_allclose(second, np.maximum(norms / 2 - 1, 0), atol=1e-3)


@pytest.mark.parametrize("model", [BestSubset(2), BestSubset(lam=0.1)], ids=repr)
def test_best_subsets_are_drawn_for_each_size(model, ax):
    assert_allclose(curves(plot.path(model, X, Y, ax=ax))["x1"], [[0, 1, 2], [0, 0, 1]])


def test_only_the_ten_largest_are_named(ax):
    wide = np.random.default_rng(0).normal(size=(60, 14))
    plot.path(Lasso(), wide, wide @ np.arange(1, 15), ax=ax)
    assert list(curves(ax)) == [f"x{column}" for column in range(13, 3, -1)]


def test_what_has_no_path_is_named(ax):
    with pytest.raises(TypeError, match="Lasso or BestSubset"):
        plot.path(SVR(), X, Y, ax=ax)
    with pytest.raises(ValueError, match="one target"):
        plot.path(Lasso(), X, X, ax=ax)
    with pytest.raises(ValueError, match="2 features, but there are 1 names"):
        plot.path(Lasso(), X, Y, feature_names=["a"], ax=ax)
