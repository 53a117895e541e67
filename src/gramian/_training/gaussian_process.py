"""Fits a Gaussian process: its hyperparameters by the marginal likelihood, and then its mean."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gramian._engine.expr import Points, value_of
from gramian._expansion import Expansion
from gramian._gram.memory import cache_bytes
from gramian._runtime.limits import Limits, Stop
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.gp.learn import MAX_EXACT_ROWS, Learner, covariance_of, refined
from gramian._solvers.gp.likelihood import (
    Covariance,
    FormulaCovariance,
    MarginalLikelihood,
    Maximum,
    Pullback,
    log_density,
    maximize,
)
from gramian._solvers.gp.posterior import (
    NOT_POSITIVE_DEFINITE,
    Posterior,
    Prior,
    require_factor_memory,
)
from gramian._solvers.linalg import lapack
from gramian._solvers.ridge.problem import RidgeSolution
from gramian._training.result import FitResult
from gramian._training.settings import Settings
from gramian._types import Floats
from gramian.kernels import Kernel
from gramian.kernels._translated import NoFormula, Translated, Translation

# Unless `cache_size` says otherwise. On more rows, each step of the search takes ten seconds.
MAX_FACTORED_ROWS = 10_000
# Without a factor, the search starts on a sample of the rows, and goes on in so many batches.
SAMPLE_ROWS, BATCHES = 1000, 32
# Of `max_time`. The rest is for the mean.
SEARCH_FRACTION = 0.6
# A restart of one of our kernels is within this factor of the first start.
RESTART_FACTOR = 20
# The search for one of scikit-learn's kernels starts with its steps, and has a tighter tolerance.
FTOL = 1e-9
# These parameters of scikit-learn's kernels may scale them, which is tested on so many rows.
VARIANCES, SCALE_ROWS = ("constant_value", "noise_level"), 20
# The matrix counts as scaled if `alpha`, which stays, has under this fraction of YᵀA⁻¹Y.
MAX_FIXED_FRACTION = 0.01

Optimizer = Callable[..., tuple[Floats, float]]


@dataclass(frozen=True)
class HyperparameterSearch:
    #: A function as scikit-learn's `optimizer` is, or None for L-BFGS-B.
    optimizer: Optimizer | None
    restarts: int
    random: np.random.RandomState


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianProcessResult(FitResult):
    """`targets` are (y − shifts) / scales, and all but `expansion` is in their units."""

    #: One of scikit-learn's, or one of ours for the training points.
    kernel: Any
    #: The variance of the white noise that was learned beside a kernel of ours.
    white: float
    posterior: Posterior
    targets: Floats
    shifts: Floats
    scales: Floats
    #: A⁻¹ @ targets.
    coefficients: Floats
    log_likelihood: float
    #: Whether y had one dimension.
    flat: bool
    #: How the search for the hyperparameters ended, or None if there was none.
    search_stop: Stop | None = None

    @classmethod
    def of(cls, posterior: Posterior, coefficients: Floats, **fields: Any) -> Self:
        """From the fields other than `expansion` and `support`, which follow from them."""
        kernel, weights = posterior.prior.kernel, (coefficients * fields["scales"]).T.copy()
        centers = posterior.X if kernel else np.empty((0, 0))
        return cls(
            expansion=Expansion(kernel, centers, weights, fields["shifts"]),
            support=np.arange(len(coefficients)),
            posterior=posterior,
            coefficients=coefficients,
            **fields,
        )

    def likelihood(self, pool: ThreadPool) -> MarginalLikelihood:
        """As a function of θ, for which `theta` stands at the fit."""
        posterior = self.posterior
        if isinstance(self.kernel, Kernel):
            covariance: Covariance = covariance_of(self.kernel, posterior.X.shape[1], self.white)
        else:
            covariance = _sklearn_covariance(self.kernel, posterior.X)
        exact = MarginalLikelihood(covariance, posterior.X, self.targets, posterior.noise, pool)
        return exact if self.has_exact_likelihood else _in_batches(exact, posterior.prior)

    @property
    def theta(self) -> Floats:
        if isinstance(self.kernel, Kernel):
            return covariance_of(self.kernel, self.posterior.X.shape[1], self.white).theta
        return np.asarray(self.kernel.theta)

    @property
    def has_exact_likelihood(self) -> bool:
        return self.posterior.is_factored or len(self.targets) <= MAX_EXACT_ROWS

    def _obstacle(self) -> str:
        return (
            "the kernel matrix is singular or nearly so, as with close rows and little noise. "
            "Raise alpha, or add a WhiteKernel."
        )


def is_factored(rows: int, solver: str, cache_size: float | None) -> bool:
    """Half of the memory is left for the blocks of prediction."""
    fits = 16 * rows**2 <= cache_bytes(cache_size) and (cache_size or rows <= MAX_FACTORED_ROWS)
    return solver == "cholesky" or (solver == "auto" and bool(fits))


def prior_of(kernel: Any, X: Any, white: float = 0.0) -> Prior:
    if isinstance(kernel, Kernel):
        return Prior(kernel, white)
    kernel = copy.deepcopy(kernel)
    if (found := _translated(kernel, X)) is None:
        return Prior(function=kernel)
    return Prior(Translated(kernel), float(value_of(found.noise, found.values)))


def train_gaussian_process(
    kernel: Any,
    X: Any,
    y: Floats,
    noise: Floats,
    normalize: bool,
    search: HyperparameterSearch | None,
    solver: str,
    settings: Settings,
) -> GaussianProcessResult:
    limits = Limits.from_now(settings.max_iter, settings.max_time)
    pool = ThreadPool(settings.n_jobs)
    Y, factored = y.reshape(len(y), -1), is_factored(len(y), solver, settings.cache_size)
    if factored:
        require_factor_memory(len(Y))
    shifts, scales = _moments(Y) if normalize else (np.zeros(Y.shape[1]), np.ones(Y.shape[1]))
    Y, white, stop, best = (Y - shifts) / scales, 0.0, None, None
    is_exact, float64 = factored or len(Y) <= MAX_EXACT_ROWS, settings.precision == "double"
    if search and (isinstance(kernel, Kernel) or kernel.n_dims):
        deadline = limits.with_time_share(SEARCH_FRACTION).deadline
        space = _Hyperparameters(kernel, X, Y, noise, pool, deadline)
        best = space.maximum(search, is_exact)
        (kernel, white), stop = space.kernel_at(best.theta), best.stop
    if progress := settings.progress:
        limits = replace(limits, callback=lambda violation: progress(0, violation))

    def solved(start: Floats | None) -> tuple[Posterior, RidgeSolution]:
        posterior = Posterior(prior_of(kernel, X, white), X, noise, factored)
        try:
            options = settings.cache_size, float64, start
            return posterior, posterior.solve(Y, settings.tol, limits, pool, *options)
        except np.linalg.LinAlgError:
            raise np.linalg.LinAlgError(NOT_POSITIVE_DEFINITE.format(kernel)) from None

    posterior, found = solved(None)
    if best and not (is_exact or found.stop):
        theta, scale = space.rescaled(best.theta, found.coefficients)
        if scale != 1:
            kernel, white = space.kernel_at(theta)
            posterior, found = solved(found.coefficients / scale)
    if progress and not found.stop:
        progress(1, found.history[-1].violation / posterior.problem(Y).scales.max())
    result = GaussianProcessResult.of(
        posterior,
        np.ascontiguousarray(found.coefficients),
        kernel=kernel,
        white=white,
        targets=Y,
        shifts=shifts,
        scales=scales,
        log_likelihood=math.nan,
        flat=y.ndim == 1,
        search_stop=stop,
        history=found.history,
        stop=found.stop,
    )
    if factored:
        lower = posterior.factor(pool)
        value = log_density(lower.diagonal(), lapack.solved(lower, Y))
    else:
        value, _ = result.likelihood(pool)(result.theta, with_gradient=False)
    return replace(result, log_likelihood=value)


class _Hyperparameters:
    """θ of a kernel of either library, with its bounds and its likelihood."""

    def __init__(
        self, kernel: Any, X: Any, Y: Floats, noise: Floats, pool: ThreadPool, deadline: float
    ) -> None:
        self._kernel, self._deadline, self._samples = kernel, deadline, np.random.default_rng(0)
        self._learner = learner = Learner.of(kernel, X) if isinstance(kernel, Kernel) else None
        covariance = learner.covariance if learner else _sklearn_covariance(kernel, X)
        self._whole = MarginalLikelihood(covariance, X, Y, noise, pool)
        if learner:
            self._start, self._bounds = learner.start(self._whole, self._samples, deadline)
        else:
            self._start, self._bounds = kernel.theta, kernel.bounds

    def kernel_at(self, theta: Floats) -> tuple[Any, float]:
        """The kernel, and the white noise beside it."""
        if (learner := self._learner) is None:
            return self._kernel.clone_with_theta(theta), 0.0
        return learner.written_to(self._kernel, theta, keeps_amplitude=True), learner.noise(theta)

    def maximum(self, search: HyperparameterSearch, is_exact: bool) -> Maximum:
        """Unless it `is_exact`, the starts are compared on a sample, and the best is refined."""

        def maximized(likelihood: MarginalLikelihood, start: Floats) -> Maximum:
            if search.optimizer:
                return _by_optimizer(search.optimizer, likelihood, start, self._bounds)
            if self._learner or not is_exact:
                return refined(likelihood, start, self._bounds, self._deadline)
            return maximize(likelihood, start, self._bounds, self._deadline, ftol=FTOL)

        first = self._whole if is_exact else self._whole.on_sample(SAMPLE_ROWS, self._samples)
        maxima = [maximized(first, start) for start in [self._start, *self._restarts(search)]]
        best = max(maxima, key=lambda own: own.value)
        if not is_exact:
            best = maximized(_in_batches(self._whole, self._prior(best.theta)), best.theta)
        if self._learner:
            self._learner.require_psd(best.theta, self._whole.X)
        return best._replace(stop=Stop.MAX_TIME) if maxima[-1].stop is Stop.MAX_TIME else best

    def rescaled(self, theta: Floats, coefficients: Floats) -> tuple[Floats, float]:
        """θ for the multiple sA of the highest exact likelihood, and s, or 1 if θ cannot scale A.

        Given A⁻¹Y, that needs no determinant: s = tr(YᵀA⁻¹Y) / nT. Error bars depend on it most.
        """
        Y, rows = self._whole.Y, self._whole.X[:SCALE_ROWS]
        if self._learner:
            is_variance = np.arange(len(theta)) >= len(theta) - 2
        else:
            free = [own for own in self._kernel.hyperparameters if not own.fixed]
            names = [own.name for own in free for _ in range(own.n_elements)]
            is_variance = np.array([name.endswith(VARIANCES) for name in names])
        before, after = (self._prior(own)(rows) for own in (theta, theta + is_variance))
        total = float(np.vdot(Y, coefficients))
        fixed = float((self._whole.noise @ np.square(coefficients)).sum())
        if not (np.allclose(after, math.e * before, atol=0) and fixed < MAX_FIXED_FRACTION * total):
            return theta, 1.0
        scale = total / Y.size
        return np.clip(theta + is_variance * math.log(scale), *self._bounds.T), scale

    def _restarts(self, search: HyperparameterSearch) -> list[Floats]:
        ranges = self._bounds
        if self._learner:
            near = self._start[:, None] + np.array([-1, 1]) * math.log(RESTART_FACTOR)
            ranges = np.clip(near, ranges[:, :1], ranges[:, 1:])
        if search.restarts and not np.isfinite(ranges).all():
            raise ValueError(
                "Multiple optimizer restarts (n_restarts_optimizer>0) requires that all bounds are "
                "finite."
            )
        low, high = ranges.T
        return list(search.random.uniform(low, high, size=(search.restarts, len(ranges))))

    def _prior(self, theta: Floats) -> Prior:
        kernel, white = self.kernel_at(theta)
        return prior_of(kernel, self._whole.X, white)


def _by_optimizer(
    optimizer: Optimizer, likelihood: MarginalLikelihood, start: Floats, bounds: Floats
) -> Maximum:
    def objective(theta: Floats, eval_gradient: bool = True) -> Any:
        value, slopes = likelihood(np.asarray(theta, float), eval_gradient)
        return (-value, -slopes) if eval_gradient else -value

    theta, least = optimizer(objective, start, bounds=bounds)
    return Maximum(np.asarray(theta, float), -least, Stop.CONVERGED)


def _in_batches(likelihood: MarginalLikelihood, prior: Prior) -> MarginalLikelihood:
    gram = prior.gram(likelihood.X, likelihood.pool)
    return likelihood.in_batches(gram, BATCHES, np.random.default_rng(0))


@dataclass(frozen=True)
class _SklearnCovariance:
    """The `Covariance` of a kernel in scikit-learn's manner, which gives an n × n × p gradient."""

    kernel: Any

    def matrix(self, theta: Floats, X: Any, pool: ThreadPool) -> tuple[Floats, Pullback]:
        kernel = self.kernel.clone_with_theta(theta)

        def pullback(lower: Floats) -> Floats:
            weights = np.tril(lower) + np.tril(lower, -1).T
            return np.asarray(np.tensordot(weights, kernel(X, eval_gradient=True)[1]))

        return np.array(kernel(X), float, order="C"), pullback


def _sklearn_covariance(kernel: Any, X: Any) -> Covariance:
    if (found := _translated(kernel, X)) is None:
        return _SklearnCovariance(kernel)
    # Each entry of theta is free, even one that is now the logarithm of zero.
    values = [own + (at in found.free) * (own == 0) for at, own in enumerate(found.values)]
    return replace(found, values=values)


def _translated(kernel: Any, X: Any) -> FormulaCovariance | None:
    if X.ndim != 2 or X.dtype != float:
        return None
    try:
        found = Translation(kernel, x := Points(X.shape[1]))
    except NoFormula:
        return None
    return FormulaCovariance(found.expr, x.symbols.values, found.free, found.white)


def _moments(Y: Floats) -> tuple[Floats, Floats]:
    """Each target's mean and standard deviation, or 1 where that is only the mean's rounding."""
    with np.errstate(over="ignore", invalid="ignore"):
        means, deviations = Y.mean(axis=0), Y.std(axis=0)
    if not np.isfinite(deviations).all():
        raise ValueError("The variance of y overflows. Scale it.")
    return means, np.where(deviations > 10 * np.finfo(float).eps * np.abs(means), deviations, 1)
