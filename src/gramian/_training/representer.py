"""Minimises a mean loss plus a penalty on ‖f‖, on validated arrays."""

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramian._gram.cross import StoredCross, StreamedCross
from gramian._gram.gram import CrossGram, Gram, StoredGram
from gramian._gram.memory import Memory, machine_memory
from gramian._gram.tiled import telling_sample, tiled_gram
from gramian._gram.workers import Workers
from gramian._solvers import regulariser
from gramian._solvers.certificate import Certificate, side_by_side
from gramian._solvers.limits import Limits, Stop
from gramian._solvers.nystrom import Basis
from gramian._solvers.ridge import own_threads, require_memory
from gramian._solvers.risk import Fit, Risk, solve_piecewise
from gramian._solvers.smooth import solve_smooth
from gramian._solvers.smooth_system import Systems
from gramian._solvers.triangular import bands
from gramian._training.settings import Settings
from gramian._training.svm import FLOAT32_SPECTRUM, MAX_ROWS_TO_POLISH, OVERFLOW, SAMPLE_ROWS
from gramian._types import Floats, Indices, Matrix
from gramian.kernels import FromFunction, Kernel, Linear
from gramian.losses import _Loss, _PiecewiseQuadratic

# The Nyström features are computed this many rows at a time.
FEATURE_ROWS = 4096
# A small problem's search over lam ends within this share of the best objective.
POLISHED_SEARCH = 1e-11


@dataclass(frozen=True)
class Objective:
    """Mean loss + lam·‖f‖², or mean loss + regulariser(‖f‖)."""

    loss: _Loss
    lam: float
    regulariser: regulariser.Regulariser | None
    fit_intercept: bool


@dataclass(frozen=True, eq=False)
class Representation:
    """Arrays have one row, or one entry, for each output."""

    #: One column for each centre.
    coefficients: Floats
    intercepts: Floats
    #: The dual's variables, one column for each training row. With all rows as centres, they are
    #: the coefficients.
    alpha: Floats
    #: The lam whose solution this is. Under a regulariser it is found, and may be infinite.
    lams: Floats
    history: tuple[Certificate, ...]
    stop: Stop
    indefinite: bool
    #: Whether predictions need float64 kernel values.
    exact: bool


def train(
    X: Matrix,
    targets: Floats,
    weights: Floats,
    kernel: Kernel | None,
    objective: Objective,
    settings: Settings,
    *,
    centres: Indices | None = None,
    guess: Floats | None = None,
) -> Representation:
    """Fit one function to each row of `targets`, on the data's rows of positive weight.

    Parameters
    ----------
    X : finite points, or their kernel matrix if `kernel` is None.
    centres : the rows that f may be built from, if not all.
    guess : an `alpha` to start from.
    """
    deadline = time.monotonic() + (math.inf if settings.max_time is None else settings.max_time)
    kept, workers = np.flatnonzero(weights > 0), Workers(settings.n_jobs)
    shares = weights[kept] / weights.max()
    shares /= shares.sum()
    risks = [Risk(objective.loss, y[kept], shares, objective.fit_intercept) for y in targets]
    steps = Limits.max_steps if settings.max_iter < 0 else settings.max_iter
    limits = Limits(steps, deadline, polish=len(kept) <= MAX_ROWS_TO_POLISH)
    alpha = np.zeros(targets.shape)
    with own_threads():
        if centres is not None:
            basis = Basis(_cross(X, kernel, centres, workers))
            X, kernel = _features(basis, kept), Linear()
        elif kernel is not None and len(kept) < len(weights):
            X = X[kept]
        gram = _gram(X, kernel, kept, workers, settings)
        solver = _Solver(gram, objective, settings, _is_indefinite(kernel, gram))
        fits = solver.solve(risks, limits, (alpha if guess is None else guess)[:, kept])
        alpha[:, kept] = [fit.alpha for fit in fits]
        coefficients = alpha if centres is None else basis.coefficients(X.T @ alpha[:, kept].T).T
    intercepts = np.array([fit.intercept for fit in fits])
    if not (np.isfinite(coefficients).all() and np.isfinite(intercepts).all()):
        raise ValueError(OVERFLOW)

    history = side_by_side([fit.history for fit in fits])
    if indefinite := solver.indefinite or any(fit.indefinite for fit in fits):
        history = tuple(replace(certificate, dual=None) for certificate in history)
    if settings.progress:
        settings.progress(1, history[-1].violation)
    lams, stop = np.array([fit.lam for fit in fits]), max(fit.stop for fit in fits)
    exact = centres is not None or any(fit.needs_float64 for fit in fits)
    return Representation(coefficients, intercepts, alpha, lams, history, stop, indefinite, exact)


class _Solver:
    def __init__(
        self, gram: Gram, objective: Objective, settings: Settings, indefinite: bool
    ) -> None:
        self._gram, self._objective, self._settings = gram, objective, settings
        self.indefinite = indefinite

    def solve(self, risks: list[Risk], limits: Limits, guesses: Floats) -> list[Fit]:
        """Newton's method takes all outputs together. Otherwise each has its share of the time."""
        objective = self._objective
        if objective.regulariser is None and not isinstance(objective.loss, _PiecewiseQuadratic):
            limits = self._watched(limits, 0, 1)
            return solve_smooth(self._systems, risks, objective.lam, self._tol, limits, guesses)
        fits = []
        for done, (risk, guess) in enumerate(zip(risks, guesses, strict=True)):
            own = self._watched(limits, done, len(risks)).with_time_share(1 / (len(risks) - done))
            fits.append(self._minimise(risk, own, guess))
        return fits

    def _minimise(self, risk: Risk, limits: Limits, guess: Floats) -> Fit:
        def at(lam: float, guess: Floats) -> Fit:
            if isinstance(risk.loss, _PiecewiseQuadratic):
                return solve_piecewise(self._gram, risk, lam, self._tol, limits, guess)
            return solve_smooth(self._systems, [risk], lam, self._tol, limits, guess[None])[0]

        if (penalty := self._objective.regulariser) is None:
            return at(self._objective.lam, guess)
        if self.indefinite:
            raise ValueError(
                "regularizer takes the norm of f, which an indefinite kernel does not define. Use "
                "a Mercer kernel, or lam."
            )
        tol = min(self._tol**2, POLISHED_SEARCH if limits.polish else 1)
        return regulariser.minimise(at, risk, penalty, self._gram.diagonal().mean(), tol, limits)

    def _watched(self, limits: Limits, done: int, outputs: int) -> Limits:
        """An output is as far along as its violation has come from 1 to `tol`, in logarithms."""
        if (progress := self._settings.progress) is None:
            return limits
        furthest = 0.0

        def watch(violation: float) -> None:
            nonlocal furthest
            share = math.log(max(violation, self._tol)) / math.log(min(self._tol, 0.5))
            furthest = min(0.99, max(furthest, share))
            progress((done + furthest) / outputs, violation)

        return replace(limits, watch=watch)

    @property
    def _tol(self) -> float:
        return self._settings.tol

    @cached_property
    def _systems(self) -> Systems:
        limit = self._settings.cache_size
        room = machine_memory() / 4 if limit is None else limit * 2**20
        return Systems(self._gram, self.indefinite, room)


def _gram(
    X: Matrix, kernel: Kernel | None, kept: Indices, workers: Workers, settings: Settings
) -> Gram:
    if kernel is None:
        return StoredGram(np.asarray(X), workers, kept)
    exact = settings.precision == "double"
    gram = tiled_gram(kernel._bind(X, X), workers, Memory(settings.cache_size), exact)
    # The solvers square kernel values.
    if not np.abs(gram.diagonal()).max() < math.sqrt(np.finfo(float).max):
        raise ValueError(OVERFLOW)
    return gram


def _is_indefinite(kernel: Kernel | None, gram: Gram) -> bool:
    """What is known beforehand. A user's matrix or function is judged by a sample of rows."""
    if kernel is not None and not isinstance(kernel, FromFunction):
        return kernel._is_indefinite()
    spectrum = np.linalg.eigvalsh(gram.block(telling_sample(gram.diagonal(), SAMPLE_ROWS)))
    return bool(spectrum[0] < -FLOAT32_SPECTRUM * spectrum[-1])


def _cross(X: Matrix, kernel: Kernel | None, centres: Indices, workers: Workers) -> CrossGram:
    if kernel is None:
        return StoredCross(np.asarray(X[:, centres], float), centres, workers)
    return StreamedCross(kernel, X, centres, workers, exact=True)


def _features(basis: Basis, rows: Indices) -> Floats:
    """The rows' coordinates in the centres' span. Their linear kernel is the restricted one."""
    shape = len(rows), len(basis.cross.centres)
    require_memory(
        # The features, and their working copy in float32.
        12 * math.prod(shape),
        "A fit of {:,} rows on {:,} centres".format(*shape),
        "Lower n_centers, or use KernelRidge, which holds nothing of that size.",
    )
    features = np.empty(shape)
    for part in bands(len(rows), FEATURE_ROWS):
        features[part] = basis.whiten(basis.cross.block(rows[part]).T).T
    return features
