"""The log marginal likelihood of a Gaussian process, its gradient, and its maximization.

For T targets, log p(Y) = −½ tr YᵀK⁻¹Y − ½T log det K − ½nT log 2π. Its gradient is Σ Wᵢⱼ ∂Kᵢⱼ/∂θ,
with W = ½(AAᵀ − TK⁻¹) and A = K⁻¹Y (Rasmussen & Williams, Gaussian Processes for Machine Learning,
2006, equations 5.8 and 5.9).
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gramian._engine.binding import bind
from gramian._engine.expr import Expr, value_of
from gramian._engine.gradient import derivatives, gradient
from gramian._engine.tiles import STRIP
from gramian._gram.gram import Gram
from gramian._gram.memory import empty_block
from gramian._runtime.limits import Stop
from gramian._runtime.thread_pool import DeadlineExceeded, ThreadPool, blas_threads
from gramian._runtime.threads import interruptibly
from gramian._solvers.linalg import lapack
from gramian._types import Floats, Indices, Matrix

# A larger matrix is factored by all threads, and its last bits then depend on their number.
MAX_ROWS_FOR_ONE_THREAD = 1500
# A batch has this many rows, of which the last are predicted from the others.
BATCH_ROWS, BATCH_TARGETS = 1000, 250
# Beside a factorization, a long memory costs L-BFGS-B nothing. It saves an eighth of the steps.
CORRECTIONS = 60

#: From the lower triangle of W to Σ Wᵢⱼ ∂Kᵢⱼ/∂θ.
Pullback = Callable[[Floats], Floats]


class Covariance(Protocol):
    """K(θ) of the targets. θ holds the logarithms of the parameters that are learned."""

    def matrix(self, theta: Floats, X: Any, pool: ThreadPool) -> tuple[Floats, Pullback]: ...


@dataclass(frozen=True)
class FormulaCovariance:
    """A kernel's formula, plus white noise."""

    expr: Expr
    values: Sequence[Any]
    #: The places of the values that are learned. Their entries of zero stay so.
    free: Sequence[int]
    #: The variance of the noise: a number, or a `Constant` of the values.
    noise: Any = 0.0

    @property
    def theta(self) -> Floats:
        return np.log(self._packed(self.values))

    def values_at(self, theta: Floats) -> list[Any]:
        values, start = list(self.values), 0
        for place in self.free:
            value = np.array(values[place], float)
            stop = start + int(np.count_nonzero(value))
            value[value != 0], start = np.exp(theta[start:stop]), stop
            values[place] = value if value.ndim else float(value)
        return values

    def matrix(self, theta: Floats, X: Matrix, pool: ThreadPool) -> tuple[Floats, Pullback]:
        program, ids = bind(self.expr, values := self.values_at(theta), X, X), np.arange(X.shape[0])
        K: Any = empty_block(len(ids), np.float64)
        tiles, work = program.tiles(np.float64), len(ids) ** 2 * program.cost
        for strips, team in pool.in_parts(math.ceil(len(ids) / STRIP), work):
            columns = slice(STRIP * strips.start, min(STRIP * strips.stop, len(ids)))
            tiles.store_square(ids, K, columns, len(ids), team)
        K[ids, ids] += value_of(self.noise, values)
        return K, lambda weights: self.gradient(theta, X, weights, pool)[0]

    def gradient(
        self, theta: Floats, X: Matrix, weights: Floats, pool: ThreadPool, by_input: bool = False
    ) -> tuple[Floats, Floats | None]:
        """Of Σ Wᵢⱼ Kᵢⱼ, by θ and perhaps by X, given the lower triangle of W."""
        found = gradient(self.expr, values := self.values_at(theta), X, weights, pool, by_input)
        for place, slope in derivatives(self.noise, values):
            found.by_value[place] += slope * weights.trace()
        return self._packed(found.by_value) * np.exp(theta), found.by_input

    def _packed(self, arrays: Sequence[Any]) -> Floats:
        parts = (np.extract(self.values[place], arrays[place]) for place in self.free)
        return np.concatenate([np.empty(0), *parts])


def log_likelihood(K: Floats, Y: Floats, with_weights: bool, given: int = 0) -> float:
    """log p(Y), conditional on its first `given` rows. −∞ unless K is positive definite.

    K's lower triangle becomes that of its Cholesky factor or, `with_weights`, of W.
    """
    if not lapack.factor(K):
        return -math.inf
    (count, targets), whitened = Y.shape, lapack.solved(K, Y)
    value = log_density(K.diagonal()[given:], whitened[given:])
    if with_weights:
        A = lapack.solved(K, whitened, transposed=True)
        if given:
            # Less the same terms for the given rows alone, whose factor is the corner of this one.
            whitened[given:] = 0
            A_given = lapack.solved(K, whitened, transposed=True)
            columns = lapack.solved(K, np.eye(count, count - given, -given), transposed=True)
            lapack.add_outer(K, 1, columns, keep=0)
            lapack.add_outer(K, 1 / targets, A_given)
        else:
            lapack.invert(K)
        lapack.add_outer(K, 0.5, A, keep=-targets / 2)
    return value


@np.errstate(over="ignore", invalid="ignore")
def log_density(diagonal: Floats, whitened: Floats) -> float:
    """log p(Y), from the diagonal of K's Cholesky factor L, and from L⁻¹Y."""
    log_root = np.log(diagonal).sum() + len(diagonal) / 2 * math.log(2 * math.pi)
    value = float(-np.square(whitened).sum() / 2 - whitened.shape[1] * log_root)
    return -math.inf if math.isnan(value) else value


class Batch(NamedTuple):
    rows: Indices
    #: The first so many rows are conditioned on.
    given: int
    #: Of its log-likelihood in the total.
    weight: float


@dataclass(frozen=True)
class MarginalLikelihood:
    """log p(Y) as a function of θ: exact, or estimated from `batches`."""

    covariance: Covariance
    X: Any
    Y: Floats
    #: A variance for each row, which is added to K's diagonal.
    noise: Floats
    pool: ThreadPool
    batches: Sequence[Batch] = ()

    def __call__(self, theta: Floats, with_gradient: bool = True) -> tuple[float, Floats]:
        """Where K is not positive definite, the value is −∞ and the gradient zero."""
        count = len(self.Y)
        batches = self.batches or [Batch(np.arange(count), 0, 1.0)]

        def term(batch: Batch) -> tuple[float, Floats]:
            rows, given, weight = batch
            X = self.X[rows] if self.batches else self.X
            K, pullback = self.covariance.matrix(theta, X, self.pool)
            K[np.diag_indices(len(rows))] += self.noise[rows]
            value = run(log_likelihood, K, self.Y[rows], with_gradient, given)
            slopes = pullback(K) if with_gradient and value > -math.inf else np.zeros(len(theta))
            return weight * value, weight * slopes

        with factoring(len(batches[0].rows), self.pool) as run:
            values, slopes = zip(*self.pool.map(term, batches), strict=True)
        value, total = float(sum(values)), np.sum(slopes, axis=0)
        is_finite = math.isfinite(value) and np.isfinite(total).all()
        return (value, total) if is_finite else (-math.inf, np.zeros(len(theta)))

    def on_sample(self, count: int, random: np.random.Generator) -> Self:
        """Exact, for up to `count` of the rows."""
        if count >= len(self.Y):
            return self
        rows = np.sort(random.choice(len(self.Y), count, replace=False))
        return replace(self, X=self.X[rows], Y=self.Y[rows], noise=self.noise[rows], batches=())

    def in_batches(self, gram: Gram, count: int, random: np.random.Generator) -> Self:
        """Estimated as in Vecchia's approximation (J. R. Stat. Soc. B 50, 1988), from a sample.

        In any order of the rows, log p(Y) = Σ log p(yᵢ | earlier rows). A batch takes some terms
        from one of `count` stages of a random order, and conditions them on the earlier rows that
        are near, by the kernel of `gram`. So both long and short distances count.
        """
        rows, diagonal, batches = len(self.Y), gram.diagonal(), []
        for stage in range(count):
            earlier = random.permutation(rows)[: math.ceil(rows * (stage + 0.5) / count)]
            similarity = np.empty((1, rows), gram.dtype)
            gram.write_rows(earlier[:1], similarity, np.zeros(1, np.int64), math.inf)
            distances = (diagonal - 2 * similarity[0])[earlier]
            near = earlier[np.argsort(distances, kind="stable")[:BATCH_ROWS]]
            # Half of the inner rows are predicted, so that they have neighbors on all sides.
            targets = math.ceil(len(near) * BATCH_TARGETS / BATCH_ROWS)
            random.shuffle(near[: 2 * targets])
            batches.append(Batch(near[::-1], len(near) - targets, rows / count / targets))
        return replace(self, batches=batches)


@contextlib.contextmanager
def factoring(rows: int, pool: ThreadPool) -> Iterator[Callable[..., Any]]:
    """Sets BLAS's threads for a matrix of this size, and gives the way to call LAPACK on it."""
    # SciPy's BLAS must be loaded before its threads can be limited.
    import scipy.linalg  # noqa: F401

    is_large = rows > MAX_ROWS_FOR_ONE_THREAD
    with blas_threads(pool.threads if is_large else 1):
        yield interruptibly if is_large else lambda function, *arguments: function(*arguments)


class Maximum(NamedTuple):
    theta: Floats
    value: float
    stop: Stop


def maximize(
    likelihood: MarginalLikelihood,
    start: Floats,
    bounds: Floats,
    deadline: float = math.inf,
    unit: float = 1.0,
    **options: float,
) -> Maximum:
    """By L-BFGS-B (Byrd, Lu, Nocedal & Zhu, SIAM J. Sci. Comput. 16, 1995), with SciPy's `options`.

    Its first step is the gradient of likelihood / `unit`.
    """
    from scipy.optimize import minimize

    best = Maximum(start, -math.inf, Stop.CONVERGED)

    def objective(theta: Floats) -> tuple[float, Floats]:
        nonlocal best
        likelihood.pool.check(deadline)
        try:
            value, slopes = likelihood(theta)
        except ValueError:
            # Only the start must be within the kernel's domain.
            if best.value == -math.inf:
                raise
            value, slopes = -math.inf, np.zeros(len(theta))
        if value > best.value:
            best = Maximum(theta.copy(), value, Stop.CONVERGED)
        # Infinity would end the search. From a finite value, the line search steps back.
        value = value if value > -math.inf else best.value - abs(best.value) - len(likelihood.Y)
        return -value / unit, -slopes / unit

    try:
        settings: Any = {"bounds": bounds, "options": {"maxcor": CORRECTIONS, **options}}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", **settings)
    except DeadlineExceeded:
        return best._replace(stop=Stop.MAX_TIME)
    return best._replace(stop=(Stop.CONVERGED, Stop.MAX_ITER, Stop.ROUNDING)[found.status])
