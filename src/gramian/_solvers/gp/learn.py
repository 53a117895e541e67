"""Learns the parameters of one of Gramian's kernels, beside an amplitude and a noise."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gramian._engine.binding import Binder, bind
from gramian._engine.expr import Points, Symbols, value_of
from gramian._engine.layout import Sides
from gramian._gram.cpu.tiled import tiled_gram
from gramian._gram.memory import Memory
from gramian._runtime.limits import Limits
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.gp.likelihood import FormulaCovariance, MarginalLikelihood, Maximum, maximize
from gramian._types import Floats, Matrix
from gramian.kernels import Gaussian, Kernel
from gramian.kernels._combined import Encoded, On, Product, Scaled, Shifted, Sum
from gramian.kernels._kernel import role_of
from gramian.kernels._mercer import is_not_psd
from gramian.kernels._parameters import Parameter

# `learn` has the exact likelihood of up to this many rows, and otherwise this many batches.
MAX_EXACT_ROWS, BATCHES = 1500, 8
# Starting points are compared on the first number of rows. A first search is on the second.
ROWS_TO_START, ROWS_TO_WARM_UP = 200, 500
# The noise starts at this fraction of the targets' variance, and stays above the second.
FIRST_NOISE, LEAST_NOISE = 0.1, 1e-8
# A parameter stays within this factor of its start. A weight or inverse width has its square.
MAX_FACTOR = 1e5
# A width is tried at these multiples of the spread of the points that it applies to.
FIRST_WIDTHS = 1, 1 / 4, 1 / 16, 4
# A search ends once a step gains less than this, in nats for each target value.
TOLERANCE = 1e-6
# Whole numbers of up to this many distinct values are taken as classes.
MAX_CLASSES = 20


def learn(
    kernel: Kernel,
    X: Any,
    y: Any,
    *,
    n_jobs: int | None = None,
    max_time: float | None = None,
    random_state: int = 0,
) -> Kernel:
    """A copy of the kernel with the widths and weights that suit `y`, for any estimator.

    They maximize the marginal likelihood of a Gaussian process on the standardized targets, whose
    amplitude and noise are learned too. Past 1,500 rows the likelihood is estimated from eight
    neighborhoods of 1,000, so the time hardly grows any further.

    Parameters
    ----------
    kernel : Kernel
        Each positive parameter is learned, unless its role is "fixed". An array is learned entry by
        entry, and `1.0 * k` gives a part a weight. Parts written in plain Python stay as they are.
    X : array, sparse matrix, data frame or sequence of strings
    y : array of shape (n_samples,) or (n_samples, n_targets)
        Words, Booleans, and integers with up to 20 distinct values are classes, each of which
        becomes a target of zeros and ones.
    n_jobs : int, default=None
        Threads. None is every usable core. The result does not depend on it.
    max_time : float, default=None
        Seconds, after which the best kernel so far is returned.
    random_state : int, default=0
        Seeds the samples of rows.

    Returns
    -------
    Kernel

    Examples
    --------
    >>> from gramian.kernels import Gaussian, learn
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> used, unused = learn(Gaussian([1, 1]), X, np.sin(2 * X[:, 0])).gamma
    >>> bool(used > 1000 * unused)
    True
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"learn takes an object from gramian.kernels, not {kernel!r}.")
    deadline = Limits.from_now(-1, max_time).deadline
    resolved, points, _ = kernel._with_points(X, None)
    Y = _standardized_targets(y, points.shape[0])
    learner, random = Learner.of(resolved, points), np.random.default_rng(random_state)
    covariance, pool = learner.covariance, ThreadPool(n_jobs)
    likelihood = MarginalLikelihood(covariance, points, Y, np.zeros(len(Y)), pool)
    start, bounds = learner.start(likelihood, random, deadline)
    if len(Y) > MAX_EXACT_ROWS:
        program = bind(covariance.expr, covariance.values_at(start), points, points)
        gram = tiled_gram(program, pool, Memory(None), float64=True)
        likelihood = likelihood.in_batches(gram, BATCHES, random)
    best = refined(likelihood, start, bounds, deadline)
    learner.require_psd(best.theta, points)
    return learner.written_to(kernel, best.theta, keeps_amplitude=False)


def refined(
    likelihood: MarginalLikelihood, start: Floats, bounds: Floats, deadline: float
) -> Maximum:
    """`maximize`, in steps that suit any number of rows."""
    unit = likelihood.Y.size
    return maximize(likelihood, start, bounds, deadline, unit, ftol=TOLERANCE, maxiter=200)


def covariance_of(kernel: Kernel, width: int, noise: float) -> FormulaCovariance:
    """k + noise. θ has k's positive parameters in order, and then the noise unless it is zero."""
    expr, symbols = kernel._trace(width)
    free = [*_learned(symbols), len(symbols.values)]
    return FormulaCovariance(expr, symbols.values, free, symbols.declare(noise))


@dataclass(frozen=True)
class Learner:
    """amplitude · k + noise. θ has k's positive parameters in order, and then those two."""

    kernel: Kernel
    covariance: FormulaCovariance
    #: For each value: its kernel, its name there, and the points that the kernel reads.
    owners: list[tuple[Kernel, str, Points]]

    @classmethod
    def of(cls, resolved: Kernel, points: Matrix) -> Self:
        expr, symbols = (kernel := resolved._copy())._trace(points.shape[1])
        if kernel._is_indefinite() or (symbols.unproven and is_not_psd(kernel, points)):
            raise ValueError(f"{kernel!r} is not positive semidefinite, so it has no likelihood.")
        owners, free = list(symbols.owners), _learned(symbols)
        amplitude, noise = (symbols.declare(1.0) for _ in range(2))
        free += [len(owners), len(owners) + 1]
        return cls(kernel, FormulaCovariance(expr * amplitude, symbols.values, free, noise), owners)

    def start(
        self, likelihood: MarginalLikelihood, random: np.random.Generator, deadline: float
    ) -> tuple[Floats, Floats]:
        """A good θ to search from, and its bounds.

        Where a kernel is far too narrow or too wide, its gradient is zero. So each width is first
        compared with some that suit the data, and the best are refined on a sample.
        """
        sample, given = likelihood.on_sample(ROWS_TO_START, random), self.covariance.values
        found = {at: self._alternatives(at, sample.X) for at in self.covariance.free[:-2]}
        options = {at: own for at, own in found.items() if own}
        best = self._scored(list(given), sample)
        # The parameters move together, and then one at a time.
        moves = [
            dict(zip(options, own, strict=True)) for own in zip(*options.values(), strict=True)
        ]
        if len(options) > 1:
            moves += [{at: value} for at, own in options.items() for value in (given[at], *own)]
        for move in moves:
            with contextlib.suppress(ValueError):
                values = [move.get(at, value) for at, value in enumerate(best[1])]
                best = max(best, self._scored(values, sample), key=lambda scored: scored[0])
            if Limits(deadline=deadline).is_late():
                break
        theta, bounds = self._theta(best[1]), self._bounds(best[1])
        if len(likelihood.Y) > 2 * ROWS_TO_WARM_UP:
            sample = likelihood.on_sample(ROWS_TO_WARM_UP, random)
            theta = refined(sample, theta, bounds, deadline).theta
        return theta, bounds

    def require_psd(self, theta: Floats, points: Matrix) -> None:
        """A user's formula may be a kernel for only some values, and noise can hide that."""
        is_unproven = any(part._is_unproven() for part in self.kernel._walk())
        if is_unproven and is_not_psd(found := self.written_to(self.kernel, theta, False), points):
            raise ValueError(
                f"The likelihood is highest at {found!r}, which is not positive semidefinite. Keep "
                "the parameters within their valid range, by parameter(least=..., most=...)."
            )

    def noise(self, theta: Floats) -> float:
        return float(value_of(self.covariance.noise, self.covariance.values_at(theta)))

    def written_to(self, kernel: Kernel, theta: Floats, keeps_amplitude: bool) -> Kernel:
        """A copy of `kernel`, which is this one before or after its columns were resolved.

        The amplitude goes into its weights if it has them. Otherwise it is a factor, or dropped.
        """
        *values, amplitude, _ = self.covariance.values_at(theta)
        own = self.kernel
        own = own.kernel if isinstance(own, Encoded) and not isinstance(kernel, Encoded) else own
        copy = kernel._copy()
        parts = zip(own._walk(), copy._walk(), kernel._walk(), strict=True)
        twins = {id(part): others for part, *others in parts}
        for place in self.covariance.free[:-2]:
            owner, name, _ = self.owners[place]
            part, original = twins[id(owner)]
            # A bound has been through a logarithm and back.
            setattr(part, name, _within(owner._parameters[name], values[place]))
            # A copy of a Gaussian states its gamma.
            if type(original) is Gaussian and original.sigma is not None:
                part.set_params(sigma=(2 * values[place]) ** -0.5)
        if (weights := _weights(copy)) is None:
            return _scaled(copy, amplitude) if keeps_amplitude else copy
        for part, name in weights:
            setattr(part, name, getattr(part, name) * amplitude)
        return copy

    def _bounds(self, start: list[Any]) -> Floats:
        lower, upper = list(start), list(start)
        for place in self.covariance.free[:-2]:
            owner, name, _ = self.owners[place]
            declared = owner._parameters[name]
            factor = MAX_FACTOR ** (2 if declared.role in ("inverse_width", "weight") else 1)
            lower[place] = _within(declared, start[place] / factor)
            upper[place] = _within(declared, start[place] * factor)
        lower[-2:] = start[-2] / MAX_FACTOR**2, start[-1] * LEAST_NOISE / FIRST_NOISE
        upper[-2:] = start[-2] * MAX_FACTOR**2, start[-1] * MAX_FACTOR
        return np.column_stack([self._theta(lower), self._theta(upper)])

    def _theta(self, values: list[Any]) -> Floats:
        return replace(self.covariance, values=values).theta

    def _scored(self, values: list[Any], sample: MarginalLikelihood) -> tuple[float, list[Any]]:
        """The likelihood of these values, with an amplitude and a noise that suit the targets."""
        variance = float(np.square(sample.Y).mean()) or 1.0
        program = bind(self.covariance.expr, [*values[:-2], 1.0, 1.0], sample.X, sample.X)
        size = float(program.diagonal(np.float64).mean())
        values = [*values[:-2], variance / float(_or_one(size))]
        values.append(FIRST_NOISE * variance)
        return sample(self._theta(values), False)[0], values

    def _alternatives(self, place: int, X: Matrix) -> list[Any]:
        """Widths by the spread of their points, or a weight that brings its part to size one."""
        (owner, name, x), given = self.owners[place], self.covariance.values[place]
        declared, multiples = owner._parameters[name], np.tile(FIRST_WIDTHS, 2)
        if isinstance(owner, Scaled):
            expr = owner.kernel._expr(x := replace(x, symbols=Symbols()))
            size = bind(expr, x.symbols.values, X, X).diagonal(np.float64).mean()
            return [float(1 / _or_one(size))] * len(multiples)
        if not declared.role.endswith("width"):
            return []
        variances = _variances(Binder([], Sides(X, X), {}).sides(x).right)
        spread = np.sqrt(_or_one(len(variances) * variances if np.ndim(given) else variances.sum()))
        # An inverse width may multiply a distance or its square.
        powers = np.repeat((1, 1) if declared.role == "width" else (-2, -1), len(FIRST_WIDTHS))
        widths = ((f * spread) ** power for f, power in zip(multiples, powers, strict=True))
        return [_within(declared, (given > 0) * own) for own in widths]


@np.errstate(all="ignore")
def _variances(X: Any) -> Any:
    X = X.astype(float)
    if isinstance(X, np.ndarray):
        return X.var(axis=0)
    return (X * X).mean(axis=0) - X.mean(axis=0) ** 2


def _or_one(size: Any) -> Any:
    return np.where((size > 1e-200) & (size < 1e200), size, 1)


def _within(declared: Parameter, value: Any) -> Any:
    """Zeros stay."""
    value = (value > 0) * np.clip(value, declared.least, declared.most)
    return value if value.ndim else float(value)


def _learned(symbols: Symbols) -> list[int]:
    """The places of the values that are not fixed, and are positive but for zeros in an array."""
    declared = enumerate(zip(symbols.values, symbols.owners, strict=True))
    return [
        place
        for place, (value, (owner, name, _)) in declared
        if role_of(owner, name) != "fixed" and np.any(value) and np.min(value) >= 0
    ]


def _weights(kernel: Kernel) -> list[tuple[Kernel, str]] | None:
    """Parameters that scale the kernel if they are all scaled, or None if there are none such."""
    match kernel:
        case Scaled():
            return [(kernel, "scale")]
        case On() | Encoded():
            return _weights(kernel.kernel)
        case Product():
            return _weights(kernel.k1) or _weights(kernel.k2)
        case Shifted() if inner := _weights(kernel.kernel):
            return [*inner, (kernel, "shift")]
        case Sum() if (first := _weights(kernel.k1)) and (second := _weights(kernel.k2)):
            return first + second
    return None


def _scaled(kernel: Kernel, factor: float) -> Kernel:
    if isinstance(kernel, Encoded):
        return replace(kernel, kernel=factor * kernel.kernel)
    return factor * kernel


def _standardized_targets(y: Any, rows: int) -> Floats:
    """A column for each target or class. Classes share a scale, so that rare ones count little."""
    if (y := np.asarray(y)).ndim not in (1, 2) or len(y) != rows or not y.size:
        raise ValueError(f"y needs a value or a row for each of X's {rows} rows, not {y.shape}.")
    if y.dtype == object:
        if any(value is None or (value != value) is not False for value in y.ravel().tolist()):
            raise ValueError("y contains a missing value. Leave out such rows.")
        y = np.array(y.tolist())
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError("y contains NaN or infinity. Leave out such rows.")
    classes, is_number = np.unique(y), y.dtype.kind in "biuf"
    if y.size == rows and (not is_number or (y.dtype.kind != "f" and len(classes) <= MAX_CLASSES)):
        Y = np.equal.outer(classes.searchsorted(y.ravel()), np.arange(len(classes))).astype(float)
        Y = Y[:, 1:] if len(classes) == 2 else Y
        scale = np.full(Y.shape[1], np.sqrt(Y.var(axis=0).mean()))
    elif is_number:
        Y = y.reshape(rows, -1) / np.abs(y.reshape(rows, -1), dtype=float).max(axis=0).clip(1e-300)
        scale = Y.std(axis=0)
    else:
        raise ValueError("Several targets must be numbers.")
    if not (varies := np.ptp(Y, axis=0) > 0).any():
        raise ValueError("y is constant, so there is nothing to learn from.")
    return np.asarray((Y - Y.mean(axis=0))[:, varies] / scale[varies])
