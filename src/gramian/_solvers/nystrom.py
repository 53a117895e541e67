"""Kernel ridge on m centres, by conjugate gradients with Falkon's preconditioner (arXiv 1705.10958).

With LLᵀ the kernel among the centres, the features Φ = KL⁻ᵀ make this a linear ridge regression,
(ΦᵀWΦ + alpha) β = ΦᵀWy, whose coefficients on the centres are L⁻ᵀβ. The preconditioner takes ΦᵀWΦ
from a sample of rows. Falkon's sample is the centres; three times as many other rows beside them
save half to three quarters of the passes.
"""

import math

import numpy as np

from gramian._gram.gram import CrossGram
from gramian._gram.workers import Overdue
from gramian._solvers.certificate import Certificate
from gramian._solvers.conjugate import Iterate, Outcome, System, solve_system
from gramian._solvers.limits import Limits
from gramian._solvers.qp import EPSILON
from gramian._solvers.ridge import (
    Ridge,
    RidgeSolution,
    for_each_alpha,
    own_threads,
    require_finite,
    require_memory,
)
from gramian._solvers.triangular import SIDE, Cholesky, add_outer, bands
from gramian._types import Floats, Indices

# Shares of the diagonal that are added to the centres' matrix until it factorises. The first lets
# centres repeat, and the last allows for values that were rounded to float32.
JITTERS = (1e-12, 1e-9, 1e-5)
ROWS_PER_CENTRE, LEAST_SAMPLE = 4, 4096
SAMPLE_ROWS_AT_ONCE = 4 * SIDE
# float32 serves while its errors, in the preconditioner's norm, square to less than this.
MAX_ROUNDING, ROWS_TO_MEASURE = 1e-2, 128
INDEFINITE = (
    "The kernel is indefinite on the centres, so the Nyström method has no minimum to find. "
    "Use a Mercer kernel, or n_centers=None."
)
NO_LIMITS = Limits()


def choose_centres(weights: Floats, count: int, random: np.random.RandomState) -> Indices:
    """Rows of positive weight, drawn as scikit-learn's `Nystroem` draws them."""
    rows = np.flatnonzero(weights)
    count = min(count, len(rows))
    require_memory(
        2 * 8 * count**2,
        f"The Nyström method with {count:,} centres",
        "Lower n_centers: the memory grows with its square.",
    )
    return np.sort(rows[random.permutation(len(rows))[:count]])


class Basis:
    """Coordinates β for the functions that the centres span, in which ‖f‖ = ‖β‖."""

    def __init__(self, cross: CrossGram, deadline: float = math.inf) -> None:
        self.cross = cross
        with own_threads():
            self._factor = _factorised(cross.exact(), deadline)
        #: L⁻¹, which turns Kᵀ into Φᵀ.
        self.whiten = self._factor.forward
        #: From β to the centres' coefficients, and back.
        self.coefficients, self.coordinates = self._factor.backward, self._factor.transposed_times


def _factorised(cross: CrossGram, deadline: float) -> Cholesky:
    for jitter in JITTERS:
        matrix = np.asarray(cross.block(cross.centres, deadline).T, float)
        require_finite(diagonal := matrix.diagonal())
        floor = EPSILON * np.abs(diagonal).max() or 1.0
        matrix[np.diag_indices_from(matrix)] += jitter * np.abs(diagonal) + floor
        try:
            return Cholesky(matrix, cross.workers, deadline)
        except np.linalg.LinAlgError:
            del matrix, diagonal
    raise ValueError(INDEFINITE)


def solve_nystrom(
    basis: Basis | CrossGram,
    ridge: Ridge,
    tol: float,
    *,
    limits: Limits = NO_LIMITS,
    guess: Floats | None = None,
    seed: int = 0,
) -> RidgeSolution:
    """Weights may be zero. A deadline that passes before the first step leaves f = 0."""

    def solve(part: Ridge, guess: Floats | None) -> RidgeSolution:
        nonlocal basis
        try:
            basis = basis if isinstance(basis, Basis) else Basis(basis, limits.deadline)
            system = _Restricted(basis, part, tol, seed, limits.deadline)
        except Overdue:
            return _constant(
                part, len((basis.cross if isinstance(basis, Basis) else basis).centres)
            )
        system.prepare(limits, exact=False)
        guess = None if guess is None else basis.coordinates(guess)
        beta, history, outcome = solve_system(system, guess, tol, limits)
        return RidgeSolution(basis.coefficients(beta), system.intercepts(beta), history, outcome)

    with own_threads():
        return for_each_alpha(ridge, guess, solve)


def _constant(ridge: Ridge, centres: int) -> RidgeSolution:
    """f = 0. No model is further from it than the targets are, nor has an objective under zero."""
    squares = ridge.weights @ ridge.centred(ridge.targets) ** 2
    violation = math.sqrt(squares.max() / ridge.weights.sum())
    history = (Certificate(float(squares.sum()), 0.0, violation, False, 0),)
    zero = np.zeros((centres, len(squares)))
    return RidgeSolution(zero, ridge.best_intercepts(ridge.targets), history, Outcome.MAX_TIME)


class _Restricted(System):
    """An intercept is eliminated by centring the targets and the features."""

    def __init__(self, basis: Basis, ridge: Ridge, tol: float, seed: int, deadline: float) -> None:
        self._basis, self._ridge, self._tol = basis, ridge, tol
        self._alpha, self._mass = float(ridge.alphas[0]), float(ridge.weights.sum())
        targets = ridge.centred(ridge.targets)
        self._squares = float((ridge.weights @ targets**2).sum())
        level = np.full(len(targets), ridge.fit_intercept / self._mass)
        weighted = ridge.weights[:, None] * np.column_stack([targets, level])
        require_finite(sums := basis.cross.exact().transposed_times(weighted, deadline))
        self.right, self._mean = np.hsplit(basis.whiten(sums), [-1])
        self._sample, factors = _sample(basis.cross, ridge.weights, np.random.default_rng(seed))
        self._core = self._sampled_system(factors, deadline)

    def prepare(self, limits: Limits, exact: bool) -> None:
        cross = self._basis.cross
        self.is_exact = exact or cross.is_exact or not self._rounding() < MAX_ROUNDING
        self._cross = cross.exact() if self.is_exact else cross

    def times(self, vectors: Floats, deadline: float) -> Floats:
        return self._times(self._cross, vectors, deadline)

    def precondition(self, residual: Floats) -> Floats:
        return self._core.solve(residual)

    def residual(self, solution: Floats) -> Floats:
        return self.right - self._times(self._basis.cross.exact(), solution, math.inf)

    def assess(self, solution: Floats, residual: Floats, steps: int) -> Iterate:
        """The violation is the residual in the preconditioner's norm.

        That is about the root mean square distance of the fitted values from the optimum's.
        """
        primal = max(0.0, self._squares - float((solution * (self.right + residual)).sum()))
        dual = (
            max(0.0, primal - float(np.square(residual).sum()) / self._alpha)
            if self._alpha
            else 0.0
        )
        distances = np.linalg.norm(self._core.forward(residual), axis=0) / math.sqrt(self._mass)
        share = float((distances / self._ridge.spreads).max())
        certificate = Certificate(primal, dual, float(distances.max()), share <= self._tol, steps)
        return Iterate(solution, residual, certificate, share)

    def intercepts(self, solution: Floats) -> Floats:
        return self._ridge.best_intercepts(self._ridge.targets) - self._mean[:, 0] @ solution

    def _times(self, cross: CrossGram, beta: Floats, deadline: float) -> Floats:
        sums = cross.normal_times(self._ridge.weights, self._basis.coefficients(beta), deadline)
        centring = self._mass * self._mean @ (self._mean.T @ beta)
        return self._basis.whiten(sums) - centring + self._alpha * beta

    def _sampled_system(self, factors: Floats, deadline: float) -> Cholesky:
        cross, size = self._basis.cross.exact(), len(self.right)
        matrix = np.zeros((size, size))
        for part in bands(len(factors), SAMPLE_ROWS_AT_ONCE):
            features = self._basis.whiten(cross.block(self._sample[part], deadline).T, deadline)
            features -= self._mean
            features *= np.sqrt(factors[part])
            add_outer(matrix, features, cross.workers, deadline)
        require_finite(trace := matrix.trace() + self._mass * np.square(self._mean).sum())
        matrix[np.diag_indices(size)] += max(self._alpha, JITTERS[0] * trace) or 1.0
        return Cholesky(matrix, cross.workers, deadline)

    def _rounding(self) -> float:
        """What float32 does to the preconditioned system, scaled up from a few rows."""
        cross, rows = self._basis.cross, self._sample[:: len(self._sample) // ROWS_TO_MEASURE + 1]
        errors = self._basis.whiten((cross.block(rows) - cross.exact().block(rows)).T)
        return self._mass / len(rows) * float(np.square(self._core.forward(errors)).sum())


def _sample(
    cross: CrossGram, weights: Floats, random: np.random.Generator
) -> tuple[Indices, Floats]:
    """The centres and rows drawn by weight, and the weight that each stands for."""
    wanted, counted = max(ROWS_PER_CENTRE * len(cross.centres), LEAST_SAMPLE), weights > 0
    if counted.sum() <= wanted:
        return np.flatnonzero(counted), weights[counted]
    chances = np.minimum(1, wanted * weights / weights.sum())
    drawn = random.random(len(weights)) < chances * (1 - len(cross.centres) / wanted)
    drawn[cross.centres] = True
    rows = np.flatnonzero(drawn & counted)
    return rows, weights[rows] / chances[rows]
