"""The objectives in the course of a fit, and a sparse model's coefficients along its path."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from gramian._estimators.lasso import Lasso
from gramian._estimators.subset import BestSubset
from gramian._types import Floats
from gramian.plot import _style
from gramian.plot._model import PlottedModel
from gramian.plot._style import BLUE, COLORS, GRAY, INK, ORANGE, Axes

# An early primal value can be so large that it would flatten all the rest. The picture ends at
# this many times the last one.
HEADROOM = 10
# Rounds grow as a fit goes on. Steps that span this factor get a logarithmic axis.
WIDE = 50
PENALTIES = 100
# The least penalty as a share of the largest. Wide data is interpolated sooner, and slowly.
EPS_IF_TALL, EPS_IF_WIDE = 1e-3, 1e-2
# At a looser tolerance one solution serves several penalties, and the curves become stairs.
TOL = 1e-8


def convergence(model: BaseEstimator, *, ax: "Axes | None" = None) -> Axes:
    """Draw the primal and dual objectives closing on the optimum during a fit.

    A logarithmic axis on the right shows their gap or, where that is unknown or infinite, the KKT
    violation. A factorisation is one step.

    Parameters
    ----------
    model : fitted estimator, pipeline or search, or a model from the command line
    ax : matplotlib.axes.Axes, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from gramian import SVC, plot
    >>> ax = plot.convergence(SVC().fit([[0], [1], [2]], [0, 1, 0]))
    >>> ax.get_legend_handles_labels()[1]
    ['primal', 'dual', 'gap']
    """
    estimator = PlottedModel.of(model).estimator
    if not (history := getattr(estimator, "history_", None)):
        raise ValueError(f"{estimator!r} has no history_: only a fit by Gramian leaves one.")
    steps, primal, dual, violation = np.array(
        [(entry.steps, entry.primal, entry.dual, entry.violation) for entry in history], float
    ).T
    ax, has_dual = _style.axes(ax), np.isfinite(dual[-1])
    ax.plot(steps, primal, ".-", color=ORANGE, label="primal", markersize=9)
    if has_dual:
        ax.plot(steps, dual, ".-", color=BLUE, label="dual")
        ax.fill_between(steps, dual, primal, color=GRAY, alpha=0.15, linewidth=0)
    if 0 < HEADROOM * primal[-1] < primal.max(where=np.isfinite(primal), initial=0):
        ax.set_ylim(np.nanmin([0, *dual]) - 0.1 * primal[-1], HEADROOM * primal[-1])
    ax.set(xlabel="steps", ylabel="objective")
    if WIDE * (first := steps[steps > 0].min(initial=np.inf)) < steps[-1]:
        ax.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(first)), linscale=0.5)
    else:
        ax.locator_params("x", integer=True, nbins=6, min_n_ticks=1)

    # Under a hard margin the primal is infinite until the rows are separated.
    has_gap = np.isfinite(primal - dual)[1:].all() and has_dual
    name, distance = ("gap", primal - dual) if has_gap else ("violation", violation)
    ax.plot([], [], ".:", color=GRAY, label=name)
    if (distance > 0).any():
        right = ax.twinx()
        # Zero has no place on this axis, and is drawn at the level of rounding.
        floor = np.finfo(float).eps * distance[np.isfinite(distance)].max(initial=0)
        right.semilogy(steps, np.maximum(distance, floor), ".:", color=GRAY)
        right.set_ylabel(name)
    _style.legend_below(ax)
    return ax


def path(
    model: BaseEstimator, X: Any, y: Any, *, feature_names: Any = None, ax: "Axes | None" = None
) -> Axes:
    """Draw each coefficient of a sparse model, from the empty model to a full one.

    A dashed line marks the model's own setting, and the ten largest coefficients are named.

    Parameters
    ----------
    model : Lasso or BestSubset
        It need not be fitted, and is not changed. The horizontal axis is the Lasso's `alpha`, or
        ‖β‖₁ if it has a `radius`. `BestSubset` is fitted for each size up to its own.
    X : array, sparse matrix or data frame
    y : array of shape (n_rows,)
    feature_names : sequence of str, default=None
        None takes a data frame's columns.
    ax : matplotlib.axes.Axes, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from gramian import Lasso, plot
    >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [-4, -2, 2, 4]
    >>> plot.path(Lasso(), X, y, feature_names=["a", "b"]).get_legend_handles_labels()[1]
    ['a', 'b']
    """
    if not isinstance(model, Lasso | BestSubset):
        raise TypeError(f"path draws Gramian's Lasso or BestSubset, not {model!r}.")
    model = clone(model).fit(X, y)
    if model.coef_.ndim > 1:
        raise ValueError("A path can show one target, but y has several.")
    names = feature_names
    if names is None:
        names = getattr(model, "feature_names_in_", None)
    if names is not None and len(names) != len(model.coef_):
        raise ValueError(f"X has {len(model.coef_)} features, but there are {len(names)} names.")

    ax = _style.axes(ax)
    if isinstance(model, BestSubset):
        own = int(np.count_nonzero(model.coef_))
        places = np.arange(own + 1.0)
        coefficients = _refitted(model.set_params(lam=None), "k", range(own + 1), X, y)
        ax.set(xlabel="k", xticks=places[:: 1 + own // 12])
    else:
        alpha, radius, places = model.alpha, model.radius, _penalties(model, X, y)
        model.set_params(radius=None, warm_start=True, tol=min(model.tol, TOL), max_iter=None)
        own, coefficients = alpha, _refitted(model, "alpha", places, X, y)
        if radius is None:
            ax.set(xlabel="alpha", xscale="log", xlim=places[[0, -1]])
        else:
            own, places = radius, abs(coefficients).sum(axis=0)
            ax.set(xlabel="‖β‖₁", xmargin=0)
    _lines(ax, places, coefficients, names, marker="o" if isinstance(model, BestSubset) else "")
    if places.min() <= own <= places.max():
        ax.axvline(own, color=INK, linestyle="--", linewidth=0.8)
    ax.set_ylabel("coefficient")
    return ax


def _penalties(model: Lasso, X: Any, y: Any) -> Floats:
    """From the least that zeroes everything to past the model's own."""
    data, _ = model._least_squares(X, y, None)
    largest = float(model._alphas(data, 1, 1)[0]) or 1.0
    least = largest * (EPS_IF_TALL if len(y) > len(data.design) else EPS_IF_WIDE)
    if model.radius is None and model.alpha:
        least = min(least, model.alpha / 2)
    return np.geomspace(largest, least, PENALTIES)


def _refitted(model: BaseEstimator, name: str, values: Any, X: Any, y: Any) -> Any:
    """A sparse column of coefficients for each value of the parameter."""
    fits = (model.set_params(**{name: value}).fit(X, y) for value in values)
    return sparse.vstack([sparse.csr_array(fit.coef_[None]) for fit in fits]).T.tocsr()


def _lines(ax: Axes, places: Floats, coefficients: Any, names: Any, marker: str) -> None:
    used = np.flatnonzero(np.diff(coefficients.indptr))
    curves = coefficients[used].toarray()
    order = np.argsort(-np.abs(curves).max(axis=1), kind="stable")
    named, others = order[: len(COLORS)], order[len(COLORS) :]
    ax.axhline(0, color=GRAY, linewidth=0.6)
    if len(others):
        ax.plot(places, curves[others].T, color=GRAY, linewidth=0.5)
    # The legend lists them as their ends lie, from the top down.
    for shade, at in zip(COLORS, named[np.argsort(-curves[named, -1])], strict=False):
        label = f"x{used[at]}" if names is None else _style.plain(list(names)[used[at]])
        ax.plot(places, curves[at], color=shade, marker=marker, label=label)
    if len(named):
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small", frameon=False)
