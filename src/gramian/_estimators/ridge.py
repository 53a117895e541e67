"""Kernel ridge regression."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from gramian._estimators import inputs
from gramian._estimators.named_kernels import (
    NAMED_KERNELS,
    is_plain_callable,
    is_precomputed,
    ridge_kernel,
)
from gramian._estimators.parameters import (
    CALLABLE,
    FLAG,
    NON_NEGATIVE,
    NONE,
    Rule,
    check_parameters,
    number,
    one_of,
)
from gramian._expansion import Expansion
from gramian._gram.gram import Gram, StoredGram
from gramian._gram.memory import Memory
from gramian._gram.tiled import tiled_gram
from gramian._gram.workers import Workers
from gramian._solvers.certificate import Certificate
from gramian._solvers.ridge import Ridge, require_room, solve_ridge
from gramian._types import Floats, Indices, Matrix
from gramian.kernels import Kernel

RULES = {
    "alpha": Rule(
        f"{NON_NEGATIVE.description}, or one for each target",
        lambda value: np.ndim(value) <= 1 and all(map(NON_NEGATIVE.allows, np.ravel(value))),
    ),
    "kernel": one_of(*NAMED_KERNELS, "precomputed") | CALLABLE,
    "gamma": NON_NEGATIVE | NONE,
    "degree": number("a whole number of at least 0", lambda value: value >= 0 == value % 1),
    "kernel_params": Rule("a dict", lambda value: isinstance(value, dict)) | NONE,
    "fit_intercept": FLAG,
    "solver": one_of("auto", "cholesky"),
}
SINGULAR = (
    "K + alpha·I is singular to working precision, so the model is a least-squares solution "
    "({}). Raise alpha, or scale the features."
)


class KernelRidge(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Kernel ridge regression: minimises Σ weight · (y − f(x))² + alpha ‖f‖².

    Parameters
    ----------
    alpha : float or array of shape (n_targets,), default=1
        The strength of the penalty.
    kernel : str, Kernel or callable, default="linear"
        "linear", "rbf", "poly" or "polynomial", "sigmoid", "cosine", "laplacian", "chi2",
        "additive_chi2", "precomputed", or an object from `gramian.kernels`. A plain callable gets
        two rows at a time.
    gamma : float, default=None
        Of the named kernels that have one. None is 1 / n_features, and 1 for "chi2".
    degree : int, default=3
        Of the "poly" kernel.
    coef0 : float, default=1
        Of "poly" and "sigmoid".
    kernel_params : dict, default=None
        Keyword arguments for a plain callable.
    fit_intercept : bool, default=False
        Whether to add a constant that is not penalised. Without it, a model with a Gaussian
        kernel predicts 0 far from the data.
    solver : {"auto", "cholesky"}, default="auto"
        Both factorise one matrix of n × n float64 values. An indefinite or singular system takes
        an eigendecomposition, and twice the memory.
    tol : float, default=1e-4
        The largest residual that a converged fit may keep, as a share of the largest target.
    n_jobs : int, default=None
        Threads. None is every usable core, and -1 every core.

    Attributes
    ----------
    certificate_ : Certificate
        `primal`, `dual`, `gap` and `converged`, summed over the targets. Its `violation` is the
        largest residual of the linear system, in the target's units.
    history_ : tuple of Certificate
        The certificate's course during the fit.
    intercept_ : float or array of shape (n_targets,)
        Zero without `fit_intercept`.
    dual_coef_, X_fit_
        As in scikit-learn.

    Examples
    --------
    >>> from gramian import KernelRidge
    >>> model = KernelRidge(alpha=2, fit_intercept=True).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(6).tolist(), model.certificate_.converged
    ([5.0], True)
    """

    #: A plain callable as it was at the fit, which later changes of parameters cannot reach.
    _fit_function: Callable[..., float] | None = None

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        solver: str = "auto",
        tol: float = 1e-4,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha, self.kernel, self.kernel_params = alpha, kernel, kernel_params
        self.gamma, self.degree, self.coef0 = gamma, degree, coef0
        self.fit_intercept, self.solver, self.tol, self.n_jobs = fit_intercept, solver, tol, n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise, tags.input_tags.sparse = is_precomputed(self), True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to one target or several. A weight of k counts as k copies of its row."""
        check_parameters(self, **RULES)
        with inputs.unchanged_on_failure(self):
            points = inputs.checked_points(self, X, fitting=True)
            target = self._checked_target(y, points.shape[0])
            weights = inputs.checked_weights(sample_weight, len(target))
            kept = np.flatnonzero(weights)
            columns = target.reshape(len(target), -1).astype(float)
            ridge = Ridge(
                columns[kept], weights[kept], self._alphas(columns.shape[1]), self.fit_intercept
            )
            self._fit_function = None
            if is_plain_callable(self):
                self._fit_function = partial(self.kernel, **(self.kernel_params or {}))
            stored = is_precomputed(self) or is_plain_callable(self)
            kernel = None if stored else ridge_kernel(self, points.shape[1])
            indefinite = kernel is not None and kernel._is_indefinite()
            solution = solve_ridge(self._gram(kernel, points, kept), ridge, self.tol, indefinite)
            coefficients = np.zeros(columns.shape[::-1])
            coefficients[:, kept] = solution.coefficients.T
            self._adopt(
                Expansion(kernel, points, coefficients, solution.intercepts),
                solution.history,
                flat=target.ndim == 1,
                single=points.dtype == target.dtype == np.float32,
            )
        if not self.certificate_.converged:
            warnings.warn(SINGULAR.format(self.certificate_), ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> NDArray[np.floating[Any]]:
        """The fitted function at each row, with a column for each target if `y` had columns."""
        check_is_fitted(self)
        points = inputs.checked_points(self, X, fitting=False)
        given = points if self._expansion.kernel else self._matrix(points, self.X_fit_)
        values = self._expansion(given, self.n_jobs)
        if points.dtype == self.dual_coef_.dtype == np.float32:
            values = values.astype(np.float32)
        return values.reshape(len(values), *self.dual_coef_.shape[1:])

    def _adopt(
        self, expansion: Expansion, history: tuple[Certificate, ...], *, flat: bool, single: bool
    ) -> None:
        """Become the fitted estimator of this expansion, whose centres are all the training rows.

        `flat` says that y had one dimension, and `single` that it and X were float32.
        """
        self._expansion, self.X_fit_ = expansion, expansion.centres
        self.history_, self.certificate_ = history, history[-1]
        outputs, dtype = (0 if flat else slice(None)), (np.float32 if single else np.float64)
        self.dual_coef_ = expansion.coefficients[outputs].T.astype(dtype)
        self.intercept_ = expansion.intercepts.astype(dtype)[outputs]

    def _checked_target(self, y: Any, rows: int) -> NDArray[Any]:
        inputs.require_target(self, y)
        target: NDArray[Any] = check_array(
            y, ensure_2d=False, dtype=[np.float64, np.float32], ensure_all_finite=False
        )
        inputs.require_length(target, "y", rows)
        inputs.require_finite(target, "y")
        return target

    def _alphas(self, targets: int) -> Floats:
        alphas = np.ravel(self.alpha).astype(float)
        if len(alphas) not in (1, targets):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {targets} column(s).")
        return np.broadcast_to(alphas, targets)

    def _gram(self, kernel: Kernel | None, points: Matrix, kept: Indices) -> Gram:
        require_room(len(kept), matrices=1 if kernel else 2)
        workers = Workers(self.n_jobs)
        if is_precomputed(self):
            inputs.require_square(points)
            return StoredGram(self._matrix(points, points), workers, kept)
        points = points if len(kept) == points.shape[0] else points[kept]
        if kernel is None:
            return StoredGram(self._matrix(points, points), workers)
        return tiled_gram(kernel._bind(points, points), workers, Memory(None), exact=True)

    def _matrix(self, left: Matrix, right: Matrix) -> Floats:
        """The kernel values that the user gives, directly or through a function of two rows."""
        if self._fit_function is None:
            return np.asarray(left if isinstance(left, np.ndarray) else left.toarray(), float)
        others = None if left is right else right.astype(float)
        values = pairwise_kernels(left.astype(float), others, metric=self._fit_function)
        return inputs.checked_block(values, (left.shape[0], right.shape[0]))
