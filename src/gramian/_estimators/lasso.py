"""The Lasso, in scikit-learn's interface."""

import math
import sys
import time
from collections.abc import Collection
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state, metadata_routing

from gramian._estimators.convergence import warn_unconverged
from gramian._estimators.linear import LinearRegressor, as_sparse
from gramian._estimators.tunable import (
    MAX_STEPS,
    SearchAxis,
    SearchSpace,
    log_grid,
    scale_or_one,
    target_columns,
    unknown_parameters,
)
from gramian._runtime.limits import Limits
from gramian._runtime.thread_pool import blas_threads
from gramian._solvers.certificate import combined, side_by_side
from gramian._solvers.linear.lasso import (
    LassoProblem,
    certify_rounded,
    solve_constrained,
    solve_penalized,
)
from gramian._solvers.linear.least_squares import LeastSquares, LinearSolution, least_squares
from gramian._types import Floats
from gramian._validation import inputs
from gramian._validation.parameters import (
    COUNT,
    FLAG,
    NON_NEGATIVE,
    NONE,
    Rule,
    check_parameters,
    keep,
    one_of,
)


class Lasso(LinearRegressor):
    """Least squares with an ℓ1 penalty: minimises ‖y − Xβ − b‖²/2n + alpha·‖β‖₁.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty on each unit of ‖β‖₁.
    radius : float, default=None
        A number solves the constrained form, ‖y − Xβ − b‖²/2n with ‖β‖₁ ≤ radius. `alpha` and
        `warm_start` then have no effect.
    fit_intercept : bool, default=True
        Whether to fit b, which is not penalised.
    precompute : bool or ndarray, default=False
        Whether to reduce dense data to as many rows as it has columns first. A Gram matrix counts
        as True. It changes the speed, not the answer.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    max_iter : int, default=1000
        The most steps for each target. A step is five sweeps over a working set of features.
    tol : float, default=1e-4
        The duality gap to reach, relative to ‖y‖²/n, with y centered if there is an intercept.
    warm_start : bool, default=False
        Whether to start from the last fit.
    positive : bool, default=False
        Whether to forbid negative coefficients.
    random_state : int, RandomState or None, default=None
        Seeds `selection="random"`.
    selection : {"cyclic", "random"}, default="cyclic"
        The order in which a step visits the features.
    max_time : float, default=None
        Seconds, after which the fit returns the model that it has, with a `ConvergenceWarning`.

    Attributes
    ----------
    certificate_ : Certificate
        `primal`, `dual`, `gap`, `violation` and `converged`, summed over the targets.
    history_ : tuple of Certificate
        The certificates recorded during the fit.
    coef_, sparse_coef_, intercept_, dual_gap_, n_iter_
        As in scikit-learn.

    Examples
    --------
    >>> from gramian import Lasso
    >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [-4, -2, 2, 4]
    >>> Lasso(alpha=1.5).fit(X, y).coef_.round(6).tolist()
    [1.5, 0.0]
    >>> Lasso(radius=3).fit(X, y).coef_.round(6).tolist()
    [2.5, 0.5]
    """

    _rules: ClassVar = {
        "alpha": NON_NEGATIVE,
        "radius": NON_NEGATIVE | NONE,
        "tol": NON_NEGATIVE,
        "max_iter": COUNT | NONE,
        "precompute": FLAG | Rule("a Gram matrix", lambda value: np.ndim(value) == 2),
        "selection": one_of("cyclic", "random"),
        "copy_X": FLAG,
        "positive": FLAG,
    }
    __metadata_request__fit: ClassVar = {"check_input": metadata_routing.UNUSED}
    #: For pickles from before the parameter.
    max_time: float | None = None

    # A duality gap within tol leaves the predictions √tol from the optimum's.
    _warm_start_leaks = True

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        radius: float | None = None,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        max_time: float | None = None,
    ) -> None:
        keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse matrix with one row for each target."""
        return as_sparse(np.atleast_2d(self.coef_))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit the model. A weight of k counts as k copies of its row. Input is always checked."""
        deadline = self._checked_deadline()
        with inputs.unchanged_on_failure(self), blas_threads(1):
            data, dtype = self._least_squares(X, y, sample_weight)
            last = getattr(self, "coef_", None) if self.warm_start else None
            solutions = self._solve(data, self.alpha, _warm_starts(last, data), deadline)
            coefficients = np.array([solution.coefficients for solution in solutions], dtype)
            intercepts = (best := data.intercepts(coefficients.astype(float))).astype(dtype)
            if dtype != np.float64:
                problems = self._problems(data, self.alpha if self.radius is None else 0)
                parts = problems, solutions, coefficients.astype(float), intercepts - best
                solutions = list(map(certify_rounded, *parts))
            gaps, steps = _gaps(solutions).astype(dtype), _steps(solutions)
            pick = 0 if len(solutions) == 1 else slice(None)
            self.coef_ = coefficients[pick]
            self.dual_gap_, self.n_iter_ = gaps[pick], steps[pick]
            self.intercept_ = intercepts[0] if np.asarray(y).ndim == 1 else intercepts
            if not self.fit_intercept:
                self.intercept_ = 0.0
            self.history_ = side_by_side([solution.history for solution in solutions])
            self.certificate_ = self.history_[-1]
        self._warn_of_failures(solutions, deadline)
        return self

    @staticmethod
    def path(
        X: Any,
        y: Any,
        *,
        l1_ratio: float = 1.0,
        eps: float = 1e-3,
        n_alphas: int = 100,
        alphas: Any = None,
        precompute: Any = "auto",
        Xy: Any = None,
        coef_init: Any = None,
        verbose: bool = False,
        return_n_iter: bool = False,
        check_input: bool = True,
        sample_weight: Any = None,
        **params: Any,
    ) -> tuple[Any, ...]:
        """The Lasso without an intercept at falling penalties, each started from the last.

        The arguments are those of scikit-learn's `lasso_path`. `Xy`, `verbose` and `check_input`
        have no effect, and `params` are the constructor's, such as `tol` and `positive`.

        Returns
        -------
        alphas : ndarray of shape (n_alphas,)
        coefs : ndarray of shape (n_features, n_alphas), or (n_targets, n_features, n_alphas)
        dual_gaps : ndarray of shape (n_alphas,)
        n_iters : list of int, if `return_n_iter`

        Examples
        --------
        >>> from gramian import Lasso
        >>> X, y = [[-1, -1], [-1, 1], [1, -1], [1, 1]], [-4, -2, 2, 4]
        >>> alphas, coefs, gaps = Lasso.path(X, y, alphas=[3, 2, 0.5])
        >>> coefs.round(6).tolist()
        [[0.0, 1.0, 2.5], [0.0, 0.0, 0.5]]
        """
        if l1_ratio != 1:
            raise ValueError(
                f"Lasso.path has no ℓ2 penalty, so l1_ratio must be 1, not {l1_ratio}."
            )
        precompute = (isinstance(precompute, str) and precompute == "auto") or precompute
        model = Lasso(1.0, radius=None, fit_intercept=False, precompute=precompute, **params)
        stages: list[list[LinearSolution]] = []
        deadline = model._checked_deadline()
        with blas_threads(1):
            data, dtype = model._least_squares(X, y, sample_weight)
            penalties = model._alphas(data, n_alphas if alphas is None else alphas, eps)
            warm_starts = _warm_starts(coef_init, data)
            coefs = np.empty((*warm_starts.shape, len(penalties)), dtype)
            for at, alpha in enumerate(penalties):
                solutions = model._solve(data, alpha, warm_starts, deadline)
                coefs[..., at] = warm_starts = np.array([part.coefficients for part in solutions])
                stages.append(solutions)
        model._warn_of_failures([solution for stage in stages for solution in stage], deadline)
        gaps = np.array([_gaps(stage).sum() for stage in stages])
        result = penalties, coefs[0] if np.asarray(y).ndim == 1 else coefs, gaps
        return (*result, [sum(_steps(stage)) for stage in stages]) if return_n_iter else result

    def _search_space(self, X: Any, y: Any, weights: Floats, fixed: Collection[str]) -> SearchSpace:
        """Downwards from ‖Xᵀy‖∞ / n, the least alpha that leaves no feature."""
        if self.radius is not None:
            raise unknown_parameters(self)
        X, y = self._points(X, fitting=True), target_columns(self, y)
        largest = np.abs(X.T @ (y - self.fit_intercept * y.mean(axis=0))).max() / len(y)
        values = log_grid(scale_or_one(largest), -0.5, range(2 * MAX_STEPS), rounded=False)
        return SearchSpace([SearchAxis("alpha", "regularization", values, tuple(range(0, 15, 2)))])

    def _checked_deadline(self) -> float:
        """Check the parameters, and start the clock."""
        check_parameters(self, **self._rules)
        return Limits.from_now(-1, self.max_time).deadline

    def _least_squares(self, X: Any, y: Any, sample_weight: Any) -> tuple[LeastSquares, Any]:
        """The checked problem, and the dtype of its results."""
        points = self._points(X, fitting=True)
        rows = points.shape[0]
        targets = inputs.checked_targets(self, y, rows).reshape(rows, -1).astype(float, copy=False)
        weights = inputs.checked_weights(sample_weight, rows)
        weights = weights / weights.max()
        data = least_squares(points, targets, weights / weights.sum(), self.fit_intercept)
        return data.compressed() if np.any(self.precompute) else data, points.dtype

    def _problems(
        self, data: LeastSquares, alpha: float, deadline: float = math.inf
    ) -> list[LassoProblem]:
        order = np.arange
        if self.selection == "random":
            order = check_random_state(self.random_state).permutation
        settings = float(alpha), bool(self.positive), float(self.tol), order, deadline
        return [LassoProblem(data.design, target, *settings) for target in data.targets]

    def _solve(
        self, data: LeastSquares, alpha: float, warm_starts: Floats, deadline: float
    ) -> list[LinearSolution]:
        problems, max_steps = self._problems(data, alpha, deadline), self.max_iter or sys.maxsize
        if self.radius is not None:
            return [solve_constrained(part, float(self.radius), max_steps) for part in problems]
        pairs = zip(problems, warm_starts, strict=True)
        return [solve_penalized(part, start, max_steps) for part, start in pairs]

    def _alphas(self, data: LeastSquares, alphas: Any, eps: float) -> Floats:
        """Those given or, for a count, a log grid from alpha_max down to eps·alpha_max."""
        if isinstance(alphas, Integral):
            if alphas < 1 or not 0 < eps <= 1:
                raise ValueError(
                    f"A path needs at least 1 alpha and an eps in (0, 1], not {alphas} and {eps}."
                )
            largest = max(part.alpha_max() for part in self._problems(data, 0))
            return np.asarray(largest * np.geomspace(1, eps, int(alphas)))
        given = np.ravel(alphas).astype(np.float64)
        if not (len(given) and all(map(NON_NEGATIVE.allows, given))):
            raise ValueError(
                f"alphas must be finite numbers of at least 0. Got {alphas!r} instead."
            )
        return np.sort(given)[::-1]

    def _warn_of_failures(self, solutions: list[LinearSolution], deadline: float) -> None:
        ends = [solution.history[-1] for solution in solutions]
        if not (failed := [end for end in ends if not end.converged]):
            return
        if any(end.steps == self.max_iter for end in failed):
            cause = f"max_iter={self.max_iter} steps were too few. Raise it, or scale the features"
        elif time.monotonic() >= deadline:
            cause = f"the time ran out (max_time={self.max_time})"
        else:
            cause = (
                "rounding keeps the gap over tol. Raise tol or the penalty, or give X in float64"
            )
        state = f"The model is usable, but {combined(failed)}."
        warn_unconverged(f"Objective did not converge: {cause}. {state}", stacklevel=3)


def _warm_starts(coef: Any, data: LeastSquares) -> Floats:
    """One row for each target. Zeros, unless `coef` is finite and has that shape."""
    zeros = np.zeros((len(data.targets), len(data.design)))
    given = zeros if coef is None else np.array(coef, np.float64, ndmin=2)
    return given if given.shape == zeros.shape and np.isfinite(given).all() else zeros


def _gaps(solutions: list[LinearSolution]) -> Floats:
    """Where there is no dual, zero still bounds the objective from below."""
    ends = [solution.history[-1] for solution in solutions]
    return np.array([end.primal - (end.dual or 0) for end in ends])


def _steps(solutions: list[LinearSolution]) -> list[int]:
    return [solution.history[-1].steps for solution in solutions]
