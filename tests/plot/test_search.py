import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from gramian import SVC, KernelSearchCV, plot


class Sum(BaseEstimator):
    """Its score is a + b + c, and it fails where a is 0."""

    def __init__(self, a=1, b=0, c=0, label=None):
        self.a, self.b, self.c, self.label = a, b, c, label

    def fit(self, X, y=None):
        return self

    def score(self, X, y=None):
        return self.a + self.b + self.c if self.a else np.nan


def searched(grid, **options):
    return GridSearchCV(Sum(), grid, cv=2, **options).fit(np.zeros((4, 1)))


def legend(ax):
    return ax.get_legend_handles_labels()[1]


def test_one_varied_parameter_is_a_curve_in_order(ax):
    assert plot.search(searched({"a": [100, 1, 10], "b": [5]}), ax=ax) is ax
    assert_array_equal(ax.lines[0].get_data(), [[1, 10, 100], [6, 15, 105]])
    assert (ax.get_xlabel(), ax.get_xscale(), legend(ax)[-1]) == ("a", "log", "best: 105")


def test_a_heat_map_shows_the_best_over_further_parameters(ax):
    plot.search(searched({"a": [3, 1, 2], "b": [100, 200], "c": [10, 20, 30]}), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "c")
    assert_array_equal(ax.collections[0].get_array(), np.add.outer([10, 20, 30], [201, 202, 203]))
    assert ax.figure.axes[1].get_ylabel().endswith("best over b")


def test_the_axes_can_be_chosen(ax):
    search = searched({"a": [1, 2], "b": [10, 20]})
    plot.search(search, parameters=["b", "a"], ax=ax)
    assert_array_equal(ax.collections[0].get_array(), [[11, 21], [12, 22]])
    with pytest.raises(ValueError, match=r"one or two of \['a', 'b'\], not \['C'\]"):
        plot.search(search, parameters="C", ax=ax)


def test_values_of_any_kind_are_labels_and_untried_cells_stay_empty(ax):
    grids = [{"a": [1, np.inf], "label": [r"$\bad$", {"x": 1}]}, {"a": [2]}]
    with pytest.warns((UserWarning, RuntimeWarning)):
        search = searched(grids)
    plot.search(search, ax=ax)
    assert [text.get_text() for text in ax.get_yticklabels()] == [r"\$\bad\$", "{'x': 1}", "unset"]
    assert_array_equal(ax.collections[0].get_array().compressed(), [1, 1, 2])


@pytest.mark.parametrize("grid", [{"a": [0, 1]}, [{"a": [0], "b": [1]}, {"a": [1, 2], "b": [2]}]])
def test_failed_candidates_are_marked(grid, ax):
    with pytest.warns(UserWarning, match="non-finite"):
        search = searched(grid)
    assert "failed" in legend(plot.search(search, ax=ax))


@pytest.mark.parametrize("grid", [{}, {"a": [1]}, {"label": ["x", "y"]}])
def test_a_search_with_nothing_to_choose_is_drawn(grid, ax):
    assert legend(plot.search(searched(grid), ax=ax))[-1] == "best: 1.000"


def test_of_several_metrics_the_one_that_chose_is_drawn(ax):
    scoring = {"minus": lambda model, _: -model.a, "plus": lambda model, _: model.a}
    plot.search(searched({"a": [1, 2]}, scoring=scoring, refit="plus"), ax=ax)
    assert (ax.get_ylabel(), legend(ax)[-1]) == ("cross-validated plus", "best: 2.000")


def test_a_score_on_fewer_rows_is_a_smaller_dot_and_hides_no_other(ax):
    search = searched([{"a": [1], "b": [1], "c": [0, 1]}, {"a": [2, 9], "b": [2], "c": [0]}])
    search.cv_results_["n_resources"] = np.array([4, 1, 1, 4])
    dots = plot.search(search, ax=ax).collections[0]
    assert_array_equal(dots.get_array(), [2, 4, 11])
    assert dots.get_sizes()[1] < dots.get_sizes()[0] == dots.get_sizes()[2]


def test_the_automatic_search_shows_its_best(ax):
    search = KernelSearchCV(SVC(), cv=3).fit(*load_iris(return_X_y=True))
    plot.search(search, ax=ax)
    assert {ax.get_xlabel(), ax.get_ylabel()} == {"C", "gamma"}
    assert_allclose(ax.collections[0].get_array().max(), search.best_score_)


def test_only_a_fitted_search_is_drawn(ax):
    with pytest.raises(NotFittedError):
        plot.search(GridSearchCV(Sum(), {}), ax=ax)
    with pytest.raises(TypeError, match="KernelSearchCV"):
        plot.search(SVC().fit([[0], [1]], [0, 1]), ax=ax)
