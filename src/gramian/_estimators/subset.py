"""Exact best-subset regression."""

from collections.abc import Collection
from typing import Any, ClassVar, Self

import numpy as np

from gramian._estimators.convergence import warn_unconverged
from gramian._estimators.linear import LinearRegressor
from gramian._estimators.tunable import SearchAxis, SearchSpace, unknown_parameters
from gramian._runtime.limits import Limits
from gramian._runtime.thread_pool import blas_threads
from gramian._solvers.linear.least_squares import least_squares
from gramian._solvers.linear.subset import best_subset
from gramian._types import Floats
from gramian._validation import inputs
from gramian._validation.parameters import NON_NEGATIVE, NONE, WHOLE, check_parameters, keep


class BestSubset(LinearRegressor):
    """Least squares on the best subset of the features, proven best by branch and bound.

    The search can take time exponential in the number of features. Beyond about 50, set `max_time`.

    Parameters
    ----------
    k : int, default=None
        Minimise ½RSS with at most this many features. With neither `k` nor `lam`, it is a tenth of
        the features, and at least one.
    lam : float, default=None
        In place of `k`: minimise ½RSS + lam·‖β‖₀.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which counts as no feature.
    max_time : float, default=None
        Seconds, after which the fit returns its best subset so far with a `ConvergenceWarning`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        Zero outside the subset.
    intercept_ : float
    certificate_ : Certificate
        `primal` is the subset's objective, and no subset has one under `dual`.
    history_ : tuple of Certificate
        The certificates recorded during the fit. Their `steps` count the nodes searched.

    Examples
    --------
    >>> from gramian import BestSubset
    >>> X = [[1, 0, 2], [2, 1, 0], [3, 5, 1], [4, 2, 2], [5, 3, 7]]
    >>> model = BestSubset(k=2).fit(X, [1, 5, 6, 7, 4])
    >>> model.coef_.round(6).tolist(), model.certificate_.converged
    ([2.0, 0.0, -1.0], True)
    """

    _rules: ClassVar = {"k": WHOLE | NONE, "lam": NON_NEGATIVE | NONE}

    def __init__(
        self,
        k: int | None = None,
        *,
        lam: float | None = None,
        fit_intercept: bool = True,
        max_time: float | None = None,
    ) -> None:
        keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of k counts as k copies of its row."""
        check_parameters(self, **self._rules)
        if self.k is not None and self.lam is not None:
            raise ValueError(f"Give BestSubset k or lam, not both: k={self.k}, lam={self.lam}.")
        limits = Limits.from_now(-1, self.max_time)
        with inputs.unchanged_on_failure(self), blas_threads(1):
            points = self._points(X, fitting=True)
            rows, features = points.shape
            target = inputs.checked_target(self, y, rows, numeric=True)
            weights = inputs.checked_weights(sample_weight, rows)
            data = least_squares(points, target[:, None], weights, self.fit_intercept).compressed()
            columns, k = np.asarray(data.design.columns), self._max_features(features)
            solution = best_subset(columns, data.targets[0], k, float(self.lam or 0), limits)
            self.coef_ = solution.coefficients
            self.intercept_ = data.intercepts(self.coef_)[0]
            self.history_, self.certificate_ = solution.history, solution.history[-1]
        if not self.certificate_.converged:
            warn_unconverged(
                f"Solver terminated early (max_time={self.max_time}). The subset is the best found "
                f"so far, but it is not proven best; {self.certificate_}.",
                stacklevel=2,
            )
        return self

    def _search_space(self, X: Any, y: Any, weights: Floats, fixed: Collection[str]) -> SearchSpace:
        if self.lam is not None:
            raise unknown_parameters(self)
        most = max(1, min(self._points(X, fitting=True).shape[1], len(weights) - 2))
        sizes = dict(enumerate(range(1, most + 1)))
        return SearchSpace([SearchAxis("k", "regularization", sizes, (0, 2, 4))])

    def _max_features(self, features: int) -> int:
        if self.k is not None:
            return int(self.k)
        return features if self.lam is not None else max(1, features // 10)
