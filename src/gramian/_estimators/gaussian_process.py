"""Gaussian process regression."""

import copy
import warnings
from collections.abc import Collection, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin, clone
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.utils import check_random_state

from gramian._estimators.convergence import warn_unconverged
from gramian._estimators.kernel_axes import kernel_model_axes, regularization_axes
from gramian._estimators.kernel_model import KernelModel
from gramian._estimators.tunable import SearchSpace, scale_or_one, target_columns
from gramian._runtime.limits import Stop
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.gp.posterior import NEIGHBORS
from gramian._solvers.linalg.cholesky import chunks
from gramian._training.gaussian_process import (
    GaussianProcessResult,
    HyperparameterSearch,
    prior_of,
    train_gaussian_process,
)
from gramian._training.settings import Settings, TrainingData
from gramian._types import Floats
from gramian._validation import inputs
from gramian._validation.named_kernels import own_kernel
from gramian._validation.parameters import (
    COUNT,
    FLAG,
    NON_NEGATIVE,
    NONE,
    WHOLE,
    Rule,
    check_parameters,
    keep,
    one_of,
)
from gramian.kernels import Kernel
from gramian.kernels._kernel import has_parameters

# A kernel in Python is asked for about this many values at a time.
VALUES_AT_ONCE = 1 << 21


def _are_variances(value: Any) -> bool:
    array = np.asarray(value)
    is_numbers = array.ndim <= 1 and array.dtype.kind in "iuf"
    return is_numbers and bool(((array >= 0) & (array < np.inf)).all())


class GaussianProcessRegressor(
    MultiOutputMixin, RegressorMixin, KernelModel[GaussianProcessResult]
):
    """Gaussian process regression: predictions with error bars, and a kernel fitted to the data.

    It is algorithm 2.1 of Rasmussen & Williams, Gaussian Processes for Machine Learning, 2006. The
    hyperparameters maximize the marginal likelihood.

    Parameters
    ----------
    kernel : kernel object, default=None
        From `sklearn.gaussian_process.kernels`, or from `gramian.kernels`. With one of Gramian's,
        an amplitude and a white noise are learned too. None is ``ConstantKernel() * RBF()``.
    alpha : float or array of shape (n_samples,), default=1e-10
        The variance of the noise in the training targets, or in each. Predictions don't include it.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        None keeps the kernel as it is. A function `optimizer(objective, theta, bounds)` returns the
        best theta and its objective. `objective(theta, eval_gradient=True)` is to be minimized.
    n_restarts_optimizer : int, default=0
        Further searches, from random starts.
    normalize_y : bool, default=False
        Whether to standardize each target for the fit. Predictions are in its own units.
    copy_X_train : bool, default=True
        Whether the model keeps a copy of X, rather than X itself.
    n_targets : int, default=None
        The targets of the prior, before any fit. If set, `y` must have as many.
    random_state : int, RandomState or None, default=None
        Draws the restarts. None is 0, so that a fit repeats.
    solver : {"auto", "cholesky", "cg"}, default="auto"
        "cholesky" is exact, and holds n × n float64 values. "cg" finds the mean by conjugate
        gradients, and estimates what `estimates_` lists. "auto" takes "cholesky" up to 10,000 rows,
        if 16n² bytes fit in `cache_size`, and otherwise warns and takes "cg".
    tol : float, default=1e-4
        The largest residual of the mean's linear system, relative to max |y − mean(y)|.
    max_iter : int, default=-1
        The most steps of conjugate gradients, or -1 for no limit.
    max_time : float, default=None
        Seconds, after which the fit goes on with the best kernel so far, with a
        `ConvergenceWarning`. A factorization is never cut short.
    n_jobs : int, default=None
        Threads. None is every usable core, and -1 every core.
    cache_size : float, default=None
        An upper limit in MB on the matrices, which replaces that of 10,000 rows. None takes what
        pays, up to a quarter of the machine's or container's memory.
    precision : {"auto", "double"}, default="auto"
        "double" forbids kernel values rounded to float32 in conjugate gradients.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.

    Attributes
    ----------
    kernel_ : kernel object
        With the hyperparameters that were found.
    noise_ : float
        The variance of the white noise that was learned beside one of Gramian's kernels, or zero.
    theta_ : array
        `kernel_.theta`. For one of Gramian's kernels, the logarithms of its positive parameters
        from left to right, each weight before its part, and then of `noise_`.
    log_marginal_likelihood_value_ : float
    estimates_ : dict
        What is not exact, and what it is instead. It is empty after a factorization.
    certificate_ : Certificate
        Of the mean, as in `KernelRidge`.
    history_ : tuple of Certificate
    n_iter_ : int
        The steps of conjugate gradients. A factorization counts as one.
    X_train_, y_train_, alpha_, L_
        As in scikit-learn. There is no `L_` without a factorization.

    Examples
    --------
    >>> from gramian import GaussianProcessRegressor
    >>> from gramian.kernels import Gaussian
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> model = GaussianProcessRegressor(Gaussian()).fit(X, np.sin(X[:, 0]))
    >>> mean, std = model.predict([[1.5], [30]], return_std=True)
    >>> mean[0].round(2).item(), bool(std[0] < 0.01 < 0.5 < std[1])
    (1.0, True)
    """

    _rules: ClassVar = {
        "kernel": Rule("a kernel object of scikit-learn or of Gramian", has_parameters) | NONE,
        "alpha": Rule(f"{NON_NEGATIVE.description}, or one for each row", _are_variances),
        "optimizer": one_of("fmin_l_bfgs_b", None) | Rule("a function", callable),
        "n_restarts_optimizer": WHOLE,
        "normalize_y": FLAG,
        "copy_X_train": FLAG,
        "n_targets": COUNT | NONE,
        "solver": one_of("auto", "cholesky", "cg"),
    }

    def __init__(
        self,
        kernel: Any = None,
        *,
        alpha: Any = 1e-10,
        optimizer: Any = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        normalize_y: bool = False,
        copy_X_train: bool = True,
        n_targets: int | None = None,
        random_state: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = -1,
        max_time: float | None = None,
        n_jobs: int | None = None,
        cache_size: float | None = None,
        precision: str = "auto",
        verbose: bool = False,
    ) -> None:
        keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.sparse = False, isinstance(self.kernel, Kernel)
        return tags

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """Fit the kernel's hyperparameters, and condition the process on the data."""
        super().fit(X, y)
        for message in self._search_warnings():
            warn_unconverged(message, stacklevel=2)
        if self.solver == "auto" and self.estimates_:
            warnings.warn(
                f"{len(self.alpha_):,} rows are too many to factor. The mean is exact to tol, but "
                f"these are estimates: {', '.join(self.estimates_)}. See estimates_. Set "
                "solver='cg' to accept that, or solver='cholesky' for exact values, which takes "
                f"{9 * len(self.alpha_) ** 2 / 1e9:.2g} GB.",
                stacklevel=2,
            )
        return self

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """The mean at each row, and perhaps its standard deviation or the rows' covariance.

        Those include the kernel's white noise. With several targets, each result has a last axis
        for them. Before any fit, they are the prior's.
        """
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        at = self._posterior_at if "_fitted" in vars(self) else self._prior_at
        mean, spread, scales = at(X, return_std, return_cov)
        if spread is None:
            return _squeezed(mean)
        spread = np.sqrt(spread)[:, None] * scales if return_std else spread[..., None] * scales**2
        return _squeezed(mean), _squeezed(spread)

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Floats:
        """Draws from the process, of shape (rows, n_samples) or (rows, targets, n_samples)."""
        random, (mean, covariance) = check_random_state(random_state), self.predict(X, False, True)
        count, draws = len(mean), []
        means, covariances = mean.reshape(count, -1).T, covariance.reshape(count, count, -1).T
        for own in zip(means, covariances, strict=True):
            # An eigenvalue may be a rounding below zero.
            draws.append(random.multivariate_normal(*own, n_samples, check_valid="ignore").T)
        return np.asarray(draws[0] if mean.ndim == 1 else np.stack(draws, axis=1))

    def log_marginal_likelihood(
        self, theta: Any = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """Of the training data at `theta`, by default the fit's, and perhaps its gradient.

        `theta` is laid out as `theta_` is. Without `clone_kernel`, one of scikit-learn's kernels in
        `kernel_` takes it on. Predictions stay those of the fit.
        """
        result = self._result
        if theta is None:
            if eval_gradient:
                raise ValueError("Gradient can only be evaluated for theta!=None")
            return np.float64(result.log_likelihood)
        own, theta = result.theta, np.asarray(theta, float)
        # To scikit-learn, a kernel of ours has an empty theta.
        theta = own if isinstance(result.kernel, Kernel) and not theta.size else theta
        if theta.shape != own.shape:
            raise ValueError(f"theta has shape {theta.shape}, but theta_ has {own.shape}.")
        if not (clone_kernel or isinstance(result.kernel, Kernel)):
            self.kernel_.theta = theta
        value, slopes = result.likelihood(ThreadPool(self.n_jobs))(theta, eval_gradient)
        return (np.float64(value), slopes) if eval_gradient else np.float64(value)

    @property
    def theta_(self) -> Floats:
        """The logarithms of the hyperparameters."""
        return self._result.theta

    @property
    def L_(self) -> Floats:
        """The lower Cholesky factor of the kernel matrix, with its noise."""
        if not (posterior := self._result.posterior).is_factored:
            raise AttributeError("L_ needs a factorization, but this fit used conjugate gradients.")
        return posterior.factor(ThreadPool(self.n_jobs))

    def _training_points(self, X: Any) -> Any:
        points = self._checked_points(X, self._given_kernel(), fitting=True)
        return points.copy() if self.copy_X_train else points

    def _training_data(self, points: Any, y: Any, weights: Floats) -> TrainingData:
        y = np.array(inputs.checked_targets(self, y, len(weights)), float)
        if self.n_targets not in (None, count := y.size // len(y)):
            raise ValueError(
                "The number of targets seen in `y` is different from the parameter `n_targets`. "
                f"Got {count} != {self.n_targets}."
            )
        return TrainingData(points, y, weights)

    def _training_kernel(self, data: TrainingData) -> Any:
        return own_kernel(self) if isinstance(self.kernel, Kernel) else clone(self._given_kernel())

    def _solve(
        self, data: TrainingData, kernel: Any, settings: Settings, warm_start: object
    ) -> GaussianProcessResult:
        if (count := np.size(self.alpha)) not in (1, rows := len(data.target)):
            raise ValueError(
                "alpha must be a scalar or an array with same number of entries as y. "
                f"({count} != {rows})"
            )
        noise, search = np.resize(np.asarray(self.alpha, float), rows), None
        if self.optimizer is not None:
            random = check_random_state(0 if self.random_state is None else self.random_state)
            optimizer = self.optimizer if callable(self.optimizer) else None
            search = HyperparameterSearch(optimizer, self.n_restarts_optimizer, random)
        return train_gaussian_process(
            kernel, data.points, data.target, noise, self.normalize_y, search, self.solver, settings
        )

    def _set_fitted(self, result: GaussianProcessResult) -> None:
        super()._set_fitted(result)
        own = 0 if result.flat else slice(None)
        self.kernel_, self.noise_ = copy.deepcopy(result.kernel), result.white
        self.X_train_, self.y_train_ = result.posterior.X, result.targets[:, own]
        self.alpha_, self.n_iter_ = result.coefficients[:, own], result.history[-1].steps
        # Programs that work with `alpha_` read these, although scikit-learn's are private too.
        self._y_train_mean, self._y_train_std = result.shifts[own], result.scales[own]
        self.log_marginal_likelihood_value_ = np.float64(result.log_likelihood)
        self.estimates_ = dict(_estimates(result))

    def _search_space(self, X: Any, y: Any, weights: Floats, fixed: Collection[str]) -> SearchSpace:
        """A fit finds the widths by itself, unless it has no optimizer."""
        if self.optimizer is None and self.kernel is not None:
            return SearchSpace(kernel_model_axes(self, X, y, weights, fixed))
        is_unit = self.normalize_y or self.optimizer is None
        variance = 1 if is_unit else scale_or_one(target_columns(self, y).var(axis=0).mean())
        return SearchSpace(list(regularization_axes(self, y, weights, variance)), min_rows=250)

    def _given_kernel(self) -> Any:
        return ConstantKernel() * RBF() if self.kernel is None else self.kernel

    def _checked_points(self, X: Any, kernel: Any, *, fitting: bool) -> Any:
        """Rows of float64, or for some of scikit-learn's kernels an array of any objects."""
        if isinstance(kernel, Kernel):
            return inputs.checked_points(self, X, fitting=fitting).astype(float, copy=False)
        inputs.require_local(X, type(self).__name__)
        if fitting:
            for name in ("_schema", "n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
        if not kernel.requires_vector_input:
            objects = inputs.check_array(X, dtype=None, ensure_2d=False, ensure_all_finite=False)
            if objects.ndim == 1 or objects.dtype.kind not in "biuf":
                return objects
        inputs.require_finite(points := inputs.validated(self, X, fitting, dtype="numeric"), "X")
        return points.astype(float, copy=False)

    def _posterior_at(self, X: Any, std: bool, cov: bool) -> tuple[Floats, Floats | None, Floats]:
        """The means, the variances or covariance for targets of unit scale, and those scales."""
        result, pool, spread = self._fitted, ThreadPool(self.n_jobs), None
        X, posterior = self._checked_points(X, result.kernel, fitting=False), result.posterior
        if result.expansion.kernel:
            mean = result.expansion(X, self.n_jobs)
        else:
            parts = chunks(len(X), 1 + VALUES_AT_ONCE // len(posterior.X))
            blocks = (posterior.prior(X[rows], posterior.X) for rows in parts)
            mean = np.vstack([result.expansion(block, self.n_jobs) for block in blocks])
        if std:
            spread = posterior.variance(X, pool, self.cache_size)
        elif cov:
            spread, stop = posterior.covariance(X, pool, self.cache_size)
            if stop:
                message = "Conjugate gradients did not converge, so the covariance is too large."
                warn_unconverged(f"{message} Raise alpha, or set solver='cholesky'.", stacklevel=3)
        return mean, spread, result.scales

    def _prior_at(self, X: Any, std: bool, cov: bool) -> tuple[Floats, Floats | None, Floats]:
        check_parameters(self, **self._rules)
        if isinstance(kernel := self._given_kernel(), Kernel):
            kernel, X, _ = kernel._with_points(X, None)
        else:
            X = self._checked_points(X, kernel, fitting=False)
        prior, scales = prior_of(kernel, X), np.ones(self.n_targets or 1)
        spread = prior.diagonal(X) if std else prior(X) if cov else None
        return np.zeros((X.shape[0], len(scales))), spread, scales

    def _search_warnings(self) -> Iterator[str]:
        """Those of bounds are in scikit-learn's words."""
        stop, kernel = self._fitted.search_stop, self.kernel_
        if stop is Stop.MAX_TIME:
            yield f"The search for hyperparameters terminated early (max_time={self.max_time})."
        elif stop:
            yield (
                "lbfgs failed to converge, so the hyperparameters are only the best that it met. "
                "Raise alpha, scale the data, or set n_restarts_optimizer."
            )
        if stop is None or isinstance(kernel, Kernel):
            return
        free = [own for own in kernel.hyperparameters if not own.fixed]
        entries = [(own, dimension) for own in free for dimension in range(own.n_elements)]
        is_close = np.isclose(kernel.bounds, kernel.theta[:, None])
        for (own, dimension), sides in zip(entries, is_close, strict=True):
            if sides.any():
                side, change = ("lower", "Decreasing") if sides[0] else ("upper", "Increasing")
                yield (
                    f"The optimal value found for dimension {dimension} of parameter {own.name} is "
                    f"close to the specified {side} bound {own.bounds[dimension][sides.argmax()]}. "
                    f"{change} the bound and calling fit again may find a better value."
                )


def _squeezed(values: Floats) -> Floats:
    """One target has no axis of its own."""
    return values[..., 0] if values.shape[-1] == 1 else values


def _estimates(result: GaussianProcessResult) -> Iterator[tuple[str, str]]:
    if not result.has_exact_likelihood:
        yield "log_marginal_likelihood", "from a sample of rows, each given its neighbors"
        if result.search_stop is not None:
            yield "kernel_", "at the maximum of that estimate, but for its overall scale"
    if not result.posterior.is_factored and len(result.targets) > NEIGHBORS:
        yield "std", "an upper bound, given each row's neighbors and some sums over all rows"
