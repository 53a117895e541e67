"""A Gaussian process with known hyperparameters, conditioned on its training rows.

With A = K + noise, the mean at x is kᵀA⁻¹y, as in kernel ridge regression, and the variance is
k(x, x) − kᵀA⁻¹k (Rasmussen & Williams, Gaussian Processes for Machine Learning, 2006, section 2.2).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian._engine.callback import checked_result
from gramian._gram.cpu.tiled import tiled_gram
from gramian._gram.gram import EPSILON, Gram
from gramian._gram.memory import Memory, cache_bytes
from gramian._runtime.caching import cached, cached_property, fields_only
from gramian._runtime.limits import Limits, Stop
from gramian._runtime.memory import require_memory
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.gp.likelihood import factoring
from gramian._solvers.linalg import lapack
from gramian._solvers.linalg.cholesky import chunks
from gramian._solvers.linalg.lapack import single_threaded_blas
from gramian._solvers.linalg.pivoted_cholesky import pivoted_cholesky
from gramian._solvers.ridge.direct import certified
from gramian._solvers.ridge.iterative import solve_iteratively
from gramian._solvers.ridge.problem import RidgeProblem, RidgeSolution
from gramian._types import Floats
from gramian.kernels import FromFunction, Kernel

# Without a factor, a variance is conditional on this many neighbors and sums over all rows.
NEIGHBORS, SUMS = 768, 256
# Variances are found for up to this many rows, or kernel values, at a time.
ROWS_AT_ONCE, VALUES_AT_ONCE = 256, 1 << 21
# By default, the preconditioner and the kept kernel values take at most the larger of these.
USEFUL_BYTES, USEFUL_BYTES_PER_ROW = 1.5e9, 32_000
# A covariance is a small difference of large numbers, so its solves need more digits.
COVARIANCE_TOL = 1e-6
NOT_POSITIVE_DEFINITE = (
    "The kernel, {}, is not returning a positive definite matrix. Try gradually increasing the "
    "'alpha' parameter of your GaussianProcessRegressor estimator. The usual cause is rows that "
    "are equal or close, with too little noise to tell their targets apart."
)


@dataclass(frozen=True)
class Prior:
    """A covariance function, called as scikit-learn's are: k(X) has white noise, k(X, Z) has none.

    It is a `kernel` of ours plus `white`, or else a `function` that runs through its own methods.
    """

    kernel: Kernel | None = None
    white: float = 0.0
    function: Any = None

    def __call__(self, X: Any, Z: Any = None) -> Floats:
        if self.kernel is None:
            shape = len(X), len(X if Z is None else Z)
            return np.array(checked_result(self.function(X, Z), shape, "kernel"), order="C")
        values = self.kernel._matrix(X, X if Z is None else Z)
        if Z is None:
            values[np.diag_indices_from(values)] += self.white
        return values

    def diagonal(self, X: Any) -> Floats:
        if self.kernel is None:
            return np.array(checked_result(self.function.diag(X), (len(X),), "kernel's diag"))
        return self.kernel._bind(X, X).diagonal(np.float64) + self.white

    def white_at(self, X: Any) -> Floats:
        if self.kernel is not None:
            return np.full(X.shape[0], self.white)
        blocks = (X[rows] for rows in chunks(len(X), 64))
        return np.concatenate([(self(own) - self(own, own)).diagonal() for own in blocks]).clip(0)

    def gram(self, X: Any, pool: ThreadPool, float64: bool = True) -> Gram:
        """K, without the white noise."""
        kernel = self.kernel
        if kernel is None:
            # The rows may be objects of any kind, so the points are their numbers.
            rows, X = X, np.arange(len(X), dtype=float)[:, None]
            kernel = FromFunction(lambda *ids: self(*(rows[own[:, 0].astype(int)] for own in ids)))
        return tiled_gram(kernel._bind(X, X), pool, Memory(None), float64)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Its matrices are made on first use, and stay out of pickles."""

    prior: Prior
    X: Any
    #: A variance for each row, beside the prior's white noise.
    noise: Floats
    #: Whether A is factored. Otherwise it is never held.
    is_factored: bool

    __getstate__ = fields_only

    def problem(self, Y: Floats) -> RidgeProblem:
        """The ridge regression whose coefficients are A⁻¹Y."""
        noise = self._all_noise
        alpha = float(noise.max())
        weights = alpha / np.maximum(noise, EPSILON * alpha) if alpha else np.ones(len(noise))
        return RidgeProblem(Y, weights, np.full(Y.shape[1], alpha), fit_intercept=False)

    def solve(
        self,
        Y: Floats,
        tol: float,
        limits: Limits,
        pool: ThreadPool,
        cache_size: float | None,
        float64: bool = False,
        start: Floats | None = None,
    ) -> RidgeSolution:
        """A⁻¹Y. Raises `LinAlgError` if A is to be factored, and is not positive definite."""
        ridge, gram = self.problem(Y), self.prior.gram(self.X, pool, float64 or self.is_factored)
        if not self.is_factored:
            useful = math.inf if cache_size else max(USEFUL_BYTES, USEFUL_BYTES_PER_ROW * len(Y))
            max_bytes = min(cache_bytes(cache_size), useful)
            with single_threaded_blas():
                return solve_iteratively(gram, ridge, tol, limits, max_bytes, start).concluded(tol)
        lower, roots = self.factor(pool), np.sqrt(ridge.weights)[:, None]

        def inverse(rhs: Floats) -> Floats:
            return lapack.solved(lower, lapack.solved(lower, rhs / roots), transposed=True) / roots

        with single_threaded_blas():
            return certified(gram, ridge, tol, inverse, math.inf)[0].concluded(tol)

    def factor(self, pool: ThreadPool) -> Floats:
        """L with LLᵀ = A."""
        return cached(vars(self), "_factor", lambda: self._new_factor(pool))

    def variance(self, X: Any, pool: ThreadPool, cache_size: float | None) -> Floats:
        """At each row of X. Without a factor it is an upper bound."""
        # A large factorization takes all of BLAS's threads, so it must come first.
        lower = self.factor(pool) if self.is_factored else None

        def explained(rows: slice) -> Floats:
            k = self.prior(X[rows], self.X)
            if lower is not None:
                return np.asarray(np.square(lapack.solved(lower, k.T)).sum(axis=0))
            return np.array(pool.map(subspace.explained, list(k)))

        with single_threaded_blas():
            if lower is None:
                subspace = self._subspace_for(pool, cache_size)
            step = min(ROWS_AT_ONCE, 1 + VALUES_AT_ONCE // len(self.noise))
            parts = pool.map(explained, chunks(X.shape[0], step))
            return _finite(np.maximum(self.prior.diagonal(X) - np.concatenate(parts), 0))

    def covariance(self, X: Any, pool: ThreadPool, cache_size: float | None) -> tuple[Floats, Stop]:
        """Among the rows of X, and how the solver ended."""
        count, stop = X.shape[0], Stop.CONVERGED
        require_memory(
            8 * count * (3 * count + 4 * len(self.noise)),
            f"The covariance of {count:,} rows",
            "Ask for fewer rows at a time, or for return_std.",
        )
        k = self.prior(X, self.X).T
        if self.is_factored:
            lower = self.factor(pool)
            with factoring(max(k.shape), pool):
                whitened = lapack.solved(lower, k)
                explained = whitened.T @ whitened
        else:
            parts = (np.ascontiguousarray(k[:, own]) for own in chunks(count, ROWS_AT_ONCE))
            found = [self.solve(own, COVARIANCE_TOL, Limits(), pool, cache_size) for own in parts]
            S, stop = np.hstack([own.coefficients for own in found]), max(own.stop for own in found)
            # With any S, this leaves the covariance of f − Sᵀy, whose error is of second order.
            with single_threaded_blas():
                explained = S.T @ (2 * k - self.times(S, pool))
        covariance = self.prior(X) - (explained + explained.T) / 2
        np.fill_diagonal(covariance, covariance.diagonal().clip(0))
        return _finite(covariance), stop

    def times(self, vectors: Floats, pool: ThreadPool) -> Floats:
        """A @ vectors."""
        return self.prior.gram(self.X, pool).matvec()(vectors) + self._all_noise[:, None] * vectors

    @cached_property
    def _all_noise(self) -> Floats:
        return self.noise + self.prior.white_at(self.X)

    def _subspace_for(self, pool: ThreadPool, cache_size: float | None) -> "_Subspace":
        return cached(vars(self), "_subspace", lambda: _Subspace(self, pool, cache_size))

    def _new_factor(self, pool: ThreadPool) -> Floats:
        count = len(self.noise)
        require_factor_memory(count)
        if not np.isfinite(matrix := self.prior(self.X)).all():
            raise ValueError("The kernel overflows on this data. Scale the features.")
        matrix[np.diag_indices(count)] += self.noise
        with factoring(count, pool) as run:
            if not run(lapack.factor, matrix):
                raise np.linalg.LinAlgError
        for rows in chunks(count):
            matrix[rows, rows.start :] = np.tril(matrix[rows, rows.start :])
        return matrix


class _Subspace:
    """Bounds variances from above, by conditioning on Uᵀy for a tall U in place of all of y.

    That explains (Uᵀk)ᵀ(UᵀAU)⁻¹Uᵀk of the variance (Wenger et al., Posterior and Computational
    Uncertainty in Gaussian Processes, NeurIPS 2022). Some columns of U span K's leading directions,
    which serve a wide kernel. The others pick a row's neighbors, which serve a narrow one.
    """

    def __init__(self, posterior: Posterior, pool: ThreadPool, cache_size: float | None) -> None:
        gram, count = posterior.prior.gram(posterior.X, pool), len(posterior.noise)
        self._posterior, self._diagonal = posterior, gram.diagonal()
        rank = min(SUMS, int(cache_bytes(cache_size) / (40 * count))) * (count > NEIGHBORS)
        # U's columns G, made A-orthonormal, and AG.
        self._G = self._AG = np.empty((count, 0))
        if len(rows := pivoted_cholesky(gram, rank, np.random.default_rng(0)).factor):
            Q = np.linalg.qr(rows.T)[0]
            lower = _factor_with_jitter(Q.T @ (AQ := posterior.times(Q, pool)))
            self._G, self._AG = (lapack.solved(lower, own.T).T for own in (Q, AQ))

    def explained(self, k: Floats) -> float:
        """For the row that has these kernel values."""
        own, count = self._posterior, min(NEIGHBORS, len(k))
        near = np.sort(np.argpartition(self._diagonal - 2 * k, count - 1)[:count])
        A, by_sums, H = own.prior(own.X[near]), k @ self._G, self._AG[near]
        A[np.diag_indices(count)] += own.noise[near]
        size = float(A.diagonal().max())
        lapack.add_outer(A, -1, H)
        rest = lapack.solved(_factor_with_jitter(A, size), (k[near] - H @ by_sums)[:, None])
        return float(by_sums @ by_sums + np.square(rest).sum())


def require_factor_memory(rows: int) -> None:
    require_memory(9 * rows**2, f"Factoring {rows:,} rows", "solver='cg' holds no matrix.")


def _factor_with_jitter(matrix: Floats, size: float | None = None) -> Floats:
    """More noise explains less, so a bound stays one. Entries are rounded relative to `size`."""
    size = size or float(matrix.diagonal().max()) or 1.0
    for jitter in size * EPSILON * 100.0 ** np.arange(1, 9):
        shifted = matrix.copy()
        shifted[np.diag_indices_from(shifted)] += jitter
        if lapack.factor(shifted):
            return shifted
    raise ValueError("The kernel is not positive semidefinite, so there are no variances.")


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError("The kernel overflows on these rows. Scale them as the training data.")
    return values
