import pytest
from sklearn import svm
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline

from gramian import SVC, BestSubset, KernelRidge, Lasso, NuSVC, plot

X, Y = make_moons(80, noise=0.3, random_state=0)


@pytest.mark.parametrize("model", [SVC(), NuSVC(), KernelRidge(), Lasso(0.01), BestSubset(1)])
def test_both_bounds_are_drawn_and_end_in_view(model, ax):
    plot.convergence(make_pipeline(model).fit(X, Y), ax=ax)
    primal, dual = (line.get_ydata().tolist() for line in ax.lines[:2])
    assert primal == [entry.primal for entry in model.history_]
    assert dual == [entry.dual for entry in model.history_]
    assert ax.get_ylim()[0] < dual[-1] < ax.get_ylim()[1]


def test_without_a_dual_the_violation_is_drawn(ax):
    plot.convergence(SVC(kernel="sigmoid").fit(X, Y), ax=ax)
    assert ax.get_legend_handles_labels()[1] == ["primal", "violation"]


def test_a_model_without_a_history_is_named(ax):
    with pytest.raises(ValueError, match="has no history_"):
        plot.convergence(svm.SVC().fit(X, Y), ax=ax)
