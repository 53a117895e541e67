"""Kernel ridge regression."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics.pairwise import pairwise_kernels

from gramian._estimators.kernel_axes import kernel_model_axes
from gramian._estimators.kernel_model import ScoreMixin
from gramian._estimators.representer_model import RepresenterModel
from gramian._estimators.ridge_path import fold_path, leave_one_out_path
from gramian._estimators.tunable import PathData, Predictions, SearchSpace
from gramian._expansion import Expansion
from gramian._gram.centers import Pairwise
from gramian._gram.memory import cache_bytes
from gramian._gram.sources import Rows, gathered, local, outputs_of
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.linalg.cholesky import chunks
from gramian._solvers.ridge.problem import RidgeProblem
from gramian._training.result import RepresenterResult
from gramian._training.ridge import scattered, train_ridge
from gramian._training.settings import Settings, TrainingData
from gramian._training.variants import NoFastPath
from gramian._types import Floats, Indices, Matrix
from gramian._validation import inputs
from gramian._validation.named_kernels import (
    NAMED_KERNELS,
    is_plain_callable,
    is_precomputed,
    ridge_kernel,
)
from gramian._validation.parameters import (
    CALLABLE,
    NON_NEGATIVE,
    NONE,
    Rule,
    check_parameters,
    keep,
    one_of,
)
from gramian.kernels import Kernel
from gramian.kernels._mercer import require_symmetric_function

# A function of two rows is called about this many times between two looks at the clock.
CALLS_AT_ONCE = 4096


class KernelRidge(
    ScoreMixin, MultiOutputMixin, RegressorMixin, RepresenterModel[RepresenterResult]
):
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
    degree : float, default=3
        Of the "poly" kernel.
    coef0 : float, default=1
        Of "poly" and "sigmoid".
    kernel_params : dict, default=None
        Keyword arguments for a plain callable.
    fit_intercept : bool, default=False
        Whether to add a constant that is not penalised. Without it, a model with a Gaussian
        kernel predicts 0 far from the data.
    solver : {"auto", "cholesky", "cg"}, default="auto"
        "cholesky" factorises one matrix of n × n float64 values; an indefinite or singular system
        takes five times as long, and twice the memory. "cg" runs preconditioned conjugate
        gradients to `tol`, and never holds the matrix. "auto" factorises where that is quicker, or
        the iteration proves slow, and the matrix fits in `cache_size`. It also iterates past
        `tol`, towards the digits of a factorisation, while that takes a fraction of a second.
    n_centers : int, default=None
        A number asks for the Nyström approximation: f is built on that many rows, drawn at random,
        and fitted to all rows by conjugate gradients. It takes 16 · n_centers² bytes.
    tol : float, default=1e-4
        The largest violation that a converged fit may keep, relative to max |y − mean(y)|. The
        iteration also brings the duality gap under `tol` times the objective.
    max_iter : int, default=-1
        The most steps of conjugate gradients, or -1 for no limit.
    max_time : float, default=None
        Seconds, after which the fit returns the model that it has, with a `ConvergenceWarning`.
    n_jobs : int, default=None
        Threads. None is every usable core, and -1 every core.
    cache_size : float, default=None
        An upper limit in MB on the exact model's preconditioner and kept kernel values. None takes
        what pays, up to a quarter of the machine's or container's memory.
    precision : {"auto", "double"}, default="auto"
        "double" forbids kernel values rounded to float32. The last residual is always float64.
    warm_start : bool, default=False
        Whether conjugate gradients start from the last fit. Its rows must come first.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    random_state : int, RandomState or None, default=None
        Draws the centers and the preconditioner's pivots. None is 0, so that a fit repeats.

    Attributes
    ----------
    certificate_ : Certificate
        `primal`, `dual`, `gap` and `converged`, summed over the targets. Its `violation` is the
        largest residual of the linear system, in the target's units. With `n_centers` it is a
        bound on the root mean square distance from the optimum's predictions.
    history_ : tuple of Certificate
        The certificates recorded during the fit.
    intercept_ : float or array of shape (n_targets,)
        Zero without `fit_intercept`.
    coef_ : array of shape (n_features,) or (n_targets, n_features)
        The weights of the features, for a linear kernel. Read-only.
    n_iter_ : int
        The steps of conjugate gradients. A factorisation counts as one.
    dual_coef_, X_fit_
        As in scikit-learn. With `n_centers` they have a row for each center, unless the kernel is
        precomputed: then the other rows stay, with coefficients of zero. In a saved or pickled
        model, rows of `X_fit_` without a coefficient are zeros, and a precomputed one is empty.

    Examples
    --------
    >>> from gramian import KernelRidge
    >>> model = KernelRidge(alpha=2, fit_intercept=True).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(6).tolist(), model.certificate_.converged
    ([5.0], True)
    """

    _rules: ClassVar = {
        "alpha": Rule(
            f"{NON_NEGATIVE.description}, or one for each target",
            lambda value: np.ndim(value) <= 1 and all(map(NON_NEGATIVE.allows, np.ravel(value))),
        ),
        "kernel": one_of(*NAMED_KERNELS, "precomputed") | CALLABLE,
        "gamma": NON_NEGATIVE | NONE,
        "degree": NON_NEGATIVE,
        "kernel_params": Rule("a dict", lambda value: isinstance(value, dict)) | NONE,
        "solver": one_of("auto", "cholesky", "cg"),
    }

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        solver: str = "auto",
        n_centers: int | None = None,
        tol: float = 1e-4,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        cache_size: float | None = None,
        precision: str = "auto",
        warm_start: bool = False,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def predict(self, X: Any) -> NDArray[np.floating[Any]]:
        """The fitted function at each row, with a column for each target if `y` had columns."""
        result = self._result
        rows = given = inputs.checked_rows(self, X, fitting=False)
        if self._fit_function is not None:
            given = self._pairwise(local(rows), result.full.centers[result.used])
        elif result.expansion.kernel is None and len(result.support) < rows.shape[1]:
            given = local(rows)[:, result.support]
        values = outputs_of(result.expansion, given, self.n_jobs)
        if rows.dtype == result.dtype == np.float32:
            values = values.astype(np.float32)
        return values[:, 0] if result.flat else values

    def _solve(
        self,
        data: TrainingData,
        kernel: Kernel | None,
        settings: Settings,
        warm_start: RepresenterResult | None,
    ) -> RepresenterResult:
        if self.n_centers is not None and self.solver == "cholesky":
            raise ValueError("n_centers is solved by conjugate gradients. Leave solver='auto'.")
        X, ridge, (drawn, seed) = data.points, self._problem(data), self._draw_centers(data.weights)
        points = gathered(X) if drawn is None else None
        start = self._warm_coefficients(warm_start, ridge, drawn)
        function = self._or_function(kernel)
        found = train_ridge(X, function, ridge, settings, drawn, start, self.solver, seed)
        coefficients, centers = found.coefficients, found.centers
        if centers is not None and is_precomputed(self):
            # As in scikit-learn, there is a coefficient for each column of K.
            centers, firsts = np.unique(centers, return_index=True)
            points, coefficients = local(X), scattered(coefficients[firsts], centers, X.shape[0])
        elif centers is not None:
            points = X[centers]
        assert points is not None
        if settings.progress and not found.stop:
            settings.progress(1, found.history[-1].violation / ridge.scales.max())
        return RepresenterResult.of(
            Expansion(kernel, points, np.ascontiguousarray(coefficients.T), found.intercepts),
            weights=None if found.weights is None else found.weights.T.copy(),
            centers=centers,
            flat=data.target.ndim == 1,
            dtype=np.float32 if X.dtype == data.target.dtype == np.float32 else np.float64,
            history=found.history,
            stop=found.stop,
        )

    def _training_points(self, X: Any) -> Rows:
        return inputs.checked_rows(self, X, fitting=True)

    def _training_data(self, points: Rows, y: Any, weights: Floats) -> TrainingData:
        return TrainingData(points, inputs.checked_targets(self, y, len(weights)), weights)

    def _training_kernel(self, data: TrainingData) -> Kernel | None:
        self.__dict__.pop("_fit_function", None)
        if is_plain_callable(self):
            self._fit_function = partial(self.kernel, **(self.kernel_params or {}))
            # A call for each pair is slow, and `_pairwise` would only mirror one triangle.
            require_symmetric_function(self._pairwise, local(data.points), pairs=1000)
        elif not is_precomputed(self):
            return ridge_kernel(self, data.points.shape[1])
        return None

    def _problem(self, data: TrainingData) -> RidgeProblem:
        targets = data.target.reshape(len(data.target), -1).astype(float, copy=False)
        alphas, count = np.ravel(self.alpha).astype(float), targets.shape[1]
        if len(alphas) not in (1, count):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {count} column(s).")
        return RidgeProblem(targets, data.weights, np.resize(alphas, count), self.fit_intercept)

    def _warm_coefficients(
        self, last: RepresenterResult | None, ridge: RidgeProblem, drawn: Indices | None
    ) -> Floats | None:
        """The last fit's, for each center. The solver drops them if they are worse than zero."""
        if last is None or len(last.full.intercepts) != len(ridge.alphas):
            return None
        known, rows = last.full.coefficients.T, len(ridge.weights)
        padded = np.pad(known, ((0, max(0, rows - len(known))), (0, 0)))
        if drawn is None:
            return padded[:rows]
        return padded[drawn] if is_precomputed(self) else padded[: len(drawn)]

    def _or_function(self, kernel: Kernel | None) -> Kernel | Pairwise | None:
        return kernel if self._fit_function is None else self._pairwise

    def _pairwise(self, left: Matrix, right: Matrix, deadline: float = math.inf) -> Floats:
        """K(left, right), from the user's function of two rows."""
        is_square, left, right = left is right, left.astype(float), right.astype(float)
        values, pool = np.zeros((left.shape[0], right.shape[0])), ThreadPool(1)
        if not values.size:
            return values
        for rows in chunks(len(values), 1 if is_square else CALLS_AT_ONCE // right.shape[0] + 1):
            pool.check(deadline)
            columns = slice(rows.start if is_square else 0, None)
            values[rows, columns] = pairwise_kernels(left[rows], right[columns], self._fit_function)
            if is_square:
                values[columns, rows] = values[rows, columns].T
        return inputs.checked_block(values, (left.shape[0], right.shape[0]))

    def _search_space(self, X: Any, y: Any, weights: Floats, fixed: Collection[str]) -> SearchSpace:
        axes = kernel_model_axes(self, X, y, weights, fixed)
        # A factorization's time grows with the cube of its rows, so subsets pay sooner.
        is_exact = self._has_closed_form()
        return SearchSpace(axes, {}, 250, has_closed_form=True) if is_exact else SearchSpace(axes)

    def _fit_path(self, data: PathData, values: Sequence[Any]) -> Iterator[Predictions]:
        if not self._has_closed_form():
            raise NoFastPath
        for self.alpha in values:
            check_parameters(self, **self._rules)
        path = leave_one_out_path if data.splits is None else fold_path
        yield from path(self, data, values)

    def _check_leave_one_out(self, rows: int) -> None:
        if self._has_closed_form():
            check_parameters(self, **self._rules)
            if 8 * rows**2 > cache_bytes(self.cache_size):
                raise MemoryError(
                    f"Leave-one-out for ridge holds the kernel matrix of {rows:,} rows, which "
                    f"needs cache_size={math.ceil(8 * rows**2 / 2**20)} (MB) or more. Raise "
                    "cache_size if the machine has that memory, or use folds."
                )

    def _has_closed_form(self) -> bool:
        return (self.n_centers, self.max_iter, self.max_time) == (None, -1, None)
