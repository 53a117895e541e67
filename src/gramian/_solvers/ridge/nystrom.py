"""Nyström kernel ridge on m centers, by Falkon (Rudi, Carratino & Rosasco, NeurIPS 2017).

In a `NystromBasis` this is linear ridge regression: Hβ = ΦᵀWy with H = ΦᵀWΦ + alpha·I. CG is
preconditioned by H on a sample of rows. Falkon's sample is the centers; a few times as many other
rows beside them save half to three quarters of the passes. The certificate does not depend on the
sample.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gramian._gram.centers import CenterSource
from gramian._gram.gram import EPSILON, CrossGram
from gramian._runtime.limits import Limits
from gramian._runtime.thread_pool import DeadlineExceeded
from gramian._solvers.certificate import Certificate
from gramian._solvers.linalg.cg import Iterate, SPDSystem, solve_system
from gramian._solvers.linalg.cholesky import SIDE, Cholesky, add_outer, cholesky_or_none, chunks
from gramian._solvers.linalg.rounding import (
    ROUNDING_GAP,
    proves_optimal,
    spectrum_error,
    squares_error,
)
from gramian._solvers.ridge.basis import NystromBasis, basis_of
from gramian._solvers.ridge.problem import (
    OVERFLOW,
    RidgeProblem,
    RidgeSolution,
    for_each_alpha,
    out_of_time,
    require_finite,
)
from gramian._types import Floats, Indices

# The preconditioner's diagonal is raised by this many times its rounding, so that it factorizes.
SHIFT = 32
# A sample of k·m rows costs k·m³, and the passes about n·m/k^0.7. Measured, their sum is least
# near k^1.7 = this · n/m².
SAMPLE_BALANCE = 4000
ROWS_PER_CENTER, MIN_SAMPLE = (1.5, 8), 4096
SAMPLE_ROWS_AT_ONCE = 8 * SIDE
# Up to this many kernel values in a pass, float64 costs next to nothing.
MAX_VALUES_ALWAYS_FLOAT64 = 1e7
# Limits on ‖E‖² in the preconditioner's norm, where E is float32's error in Φ: for building the
# preconditioner, and for the passes, whose errors each cost a restart.
MAX_ROUNDING, MAX_ROUNDING_IN_PASSES, ROWS_TO_MEASURE = 0.1, 1e-4, 128
# float32 is not even tried where the features have a larger relative error.
MAX_FEATURE_ERROR = 1e-3


def solve_nystrom(
    source: CenterSource,
    drawn: Indices,
    ridge: RidgeProblem,
    tol: float,
    limits: Limits,
    warm_start: Floats | None,
    seed: int,
) -> RidgeSolution:
    """Weights may be zero. A deadline that passes before the first step leaves f = 0."""

    def solve(part: RidgeProblem, warm_start: Floats | None) -> RidgeSolution:
        try:
            system = _NystromSystem(basis, part, tol, seed, limits.deadline)
        except DeadlineExceeded:
            solution = out_of_time(part, len(drawn))
            beta, duals = np.zeros((len(basis.cross.centers), len(part.alphas))), None
        else:
            warm_start = None if warm_start is None else basis.coordinates(warm_start)
            end, history, stop = solve_system(system, warm_start, tol, limits)
            solution = RidgeSolution(end.solution, end.intercepts, history, stop)
            # c = w·errors/alpha. At the optimum, f is the projection of Σ c·k(x, ·) on the span.
            alpha, beta = part.alphas[0], end.solution
            duals = part.weights[:, None] * end.errors / alpha if alpha else None
        require_finite(coefficients := basis.coefficients(beta, duals, is_free=None))
        solution = replace(solution, coefficients=coefficients, centers=basis.centers)
        return replace(solution, weights=basis.weights(beta), duals=duals)

    try:
        basis = basis_of(source, drawn, np.flatnonzero(ridge.weights), limits.deadline)
    except DeadlineExceeded:
        return replace(out_of_time(ridge, len(drawn)), centers=drawn)
    return for_each_alpha(ridge, tol, warm_start, solve)


@dataclass(frozen=True)
class _NystromIterate(Iterate):
    #: y − f − b at each row, and each target's objective.
    errors: Floats
    objectives: Floats


class _NystromSystem(SPDSystem[_NystromIterate]):
    """Hβ = ΦᵀWy. An intercept is eliminated by centering y and Φ.

    For the residual r, the objective's excess over its optimum is rᵀH⁻¹r, which is at least
    Σ w (f − f*)². The violation is √(a bound on the excess / Σw), and so bounds the root mean
    square distance from the optimum's fitted values.
    """

    def __init__(
        self, basis: NystromBasis, ridge: RidgeProblem, tol: float, seed: int, deadline: float
    ) -> None:
        self._basis, self._ridge, self._tol, self._deadline = basis, ridge, tol, deadline
        self._alpha, self._total_weight = float(ridge.alphas[0]), float(ridge.weights.sum())
        self._targets = targets = ridge.centered_targets
        offset = np.full(len(targets), ridge.fit_intercept / self._total_weight)
        weighted = ridge.weights[:, None] * np.column_stack([targets, offset])
        rhs, self._mean = np.hsplit(basis.transposed_times(weighted, deadline), [-1])
        self._matrix = NormalMatrix(basis, ridge.weights, self._alpha, self._mean, seed, deadline)
        self.is_float64 = not self._matrix.allows_float32
        self._subsampling = self._matrix.subsampling
        #: An objective under this is the rounding of the targets' squares.
        self._negligible = EPSILON * (ridge.weights @ targets**2)
        self.start = self._certified(np.zeros(rhs.shape), targets, rhs, steps=0)

    def to_float64(self, limits: Limits) -> None:
        self.is_float64 = True

    def matvec(self, vectors: Floats, deadline: float) -> Floats:
        return self._matrix.times(vectors, deadline, float64=self.is_float64)

    def precondition(self, residual: Floats) -> Floats:
        return self._matrix.preconditioner.solve(residual)

    def check(self, solution: Floats, steps: int) -> _NystromIterate:
        basis, cross = self._basis, self._basis.cross.to_float64()
        targets = self._targets + self._mean.T @ solution
        errors, sums = cross.residuals(self._ridge.weights, targets, basis.unwhiten(solution))
        residual = self._centered(basis.whiten(sums), errors) - self._alpha * solution
        return self._certified(solution, errors, residual, steps)

    def estimate(
        self, start: _NystromIterate, step: Floats, residual: Floats, steps: int
    ) -> Iterate:
        objectives = start.objectives - (step * (start.residual + residual)).sum(axis=0)
        objectives = np.maximum(objectives, math.sqrt(EPSILON) * start.objectives)
        bound = self._excess_bound(residual)
        excess = np.minimum(bound, self._subsampling * self._excess_estimate(residual))
        dual = np.maximum(objectives - bound, 0).sum() if self._basis.is_complete else 0
        violation = math.sqrt(excess.max() / self._total_weight)
        certificate = Certificate(float(objectives.sum()), float(dual), violation, False, steps)
        error = self._error(excess, objectives)
        return Iterate(start.solution + step, residual, certificate, error, start.intercepts)

    def _certified(
        self, beta: Floats, errors: Floats, residual: Floats, steps: int
    ) -> _NystromIterate:
        """Any u with Σ wu = 0 gives the dual bound 2uᵀWy − uᵀWu − ‖ΦᵀWu‖²/alpha.

        With u = errors − s, the gap is sᵀWs + ‖r − ΦᵀWs‖²/alpha, plus `missing_norm`. s = 0
        is tried first, and then the change that a preconditioned step makes on the sampled rows.
        """
        ridge, basis, alpha, weights = self._ridge, self._basis, self._alpha, self._ridge.weights
        intercepts = ridge.optimal_intercepts(ridge.targets) + ridge.optimal_intercepts(errors)
        errors, penalties = ridge.centered(errors), alpha * np.square(beta).sum(axis=0)
        objectives = weights @ errors**2 + penalties
        rounding = squares_error(weights, errors, basis.value_errors(beta))
        norm_rounding = np.maximum(alpha * basis.squared_norms(beta) - penalties, 0)
        primals = objectives + rounding + norm_rounding

        u, corrected = errors, residual
        excess = np.minimum(self._excess_bound(residual), objectives)
        error, estimate = self._error(excess, objectives), self._excess_estimate(residual)
        if not alpha:
            error = self._error(excess := self._subsampling * estimate, objectives)
        elif error > self._tol and self._error(estimate, objectives) > self._tol:
            # No bound would meet the tolerance yet, and the estimate shows progress better.
            error = self._error(np.minimum(excess, self._subsampling * estimate), objectives)
        elif error > self._tol:
            s, sums = self._matrix.on_sample(self._matrix.preconditioner.solve(residual))
            u, corrected = ridge.centered(errors - s), residual - self._centered(sums, s)
            excess = weights @ ridge.centered(s) ** 2 + self._excess_bound(corrected)
            self._subsampling = max(self._subsampling, np.nanmax(excess / estimate, initial=0))
            error = self._error(excess, objectives)
        duals = np.zeros(len(objectives))
        if alpha:
            sufficient = alpha * ROUNDING_GAP / 4 * objectives
            sufficient += 0 if error <= self._tol else math.inf
            vectors, projected = weights[:, None] * u, alpha * beta + corrected
            missing_norm = basis.missing_norm(vectors, projected, sufficient, self._deadline)
            duals = np.maximum(objectives - excess - missing_norm / alpha - rounding, 0)
        primal, dual = float(primals.sum()), float(duals.sum())
        # Without a penalty there is no dual, and the gradient must serve.
        is_proved = proves_optimal(primal, dual, self._tol) if alpha else basis.is_complete
        is_proved |= bool((primals <= self._negligible).all())
        violation = math.sqrt(excess.max() / self._total_weight)
        certificate = Certificate(primal, dual, violation, error <= self._tol and is_proved, steps)
        intercepts -= self._mean[:, 0] @ beta
        return _NystromIterate(beta, residual, certificate, error, intercepts, errors, objectives)

    def _error(self, excess: Floats, objectives: Floats) -> float:
        """At most `tol` where both the violation and the relative gap are."""
        distances = np.sqrt(excess / self._total_weight) / self._ridge.scales
        gaps = excess / (objectives + np.finfo(float).tiny) * bool(self._alpha)
        gaps *= objectives > self._negligible
        return float(np.maximum(distances, np.sqrt(self._tol * gaps)).max())

    def _excess_bound(self, residual: Floats) -> Floats:
        """‖r‖²/alpha, which bounds rᵀH⁻¹r since H ⪰ alpha·I."""
        squares = np.square(residual).sum(axis=0)
        return np.asarray(squares / self._alpha if self._alpha else squares + math.inf)

    def _excess_estimate(self, residual: Floats) -> Floats:
        """rᵀM⁻¹r, for the preconditioner M."""
        return np.asarray(np.square(self._matrix.preconditioner.forward(residual)).sum(axis=0))

    def _centered(self, sums: Floats, vectors: Floats) -> Floats:
        """ΦᵀW @ vectors for centered features, given that for plain ones."""
        return np.asarray(sums - self._mean * (self._ridge.weights @ vectors))


class NormalMatrix:
    """H = ΦᵀWΦ + alpha·I, with `mean` subtracted from each row of Φ, and its preconditioner."""

    def __init__(
        self,
        basis: NystromBasis,
        weights: Floats,
        alpha: float,
        mean: Floats,
        seed: int,
        deadline: float,
    ) -> None:
        self._basis, self.weights, self.alpha, self._mean = basis, weights, alpha, mean
        self._total_weight = float(weights.sum())
        self._sample, self._sample_weights = _sample(basis.cross, weights, seed)
        preconditioner, rounding = self._float32_preconditioner(deadline)
        preconditioner = preconditioner or self._factorized(basis.cross.to_float64(), deadline)
        if preconditioner is None:
            raise ValueError(OVERFLOW)
        self.preconditioner: Cholesky = preconditioner
        self.allows_float32 = rounding < MAX_ROUNDING_IN_PASSES
        #: Whether the sample is every row of positive weight, so that the preconditioner is exact.
        self.is_exact = np.array_equal(self._sample_weights, weights[weights > 0])
        self._inverse_probabilities = self._sample_weights / weights[self._sample]
        #: The weighted mean of the sampled rows' inverse probabilities.
        self.subsampling = float(
            self._inverse_probabilities @ self._sample_weights / (self._sample_weights.sum() or 1)
        )

    def times(self, beta: Floats, deadline: float, *, float64: bool) -> Floats:
        cross = self._basis.cross.to_float64() if float64 else self._basis.cross
        # Centered values sum to zero, so the features that they meet need no centering.
        offsets = self._mean.T @ beta
        sums = cross.normal_times(self.weights, self._basis.unwhiten(beta), offsets, deadline)
        return np.asarray(self._basis.whiten(sums) + self.alpha * beta)

    def on_sample(self, beta: Floats) -> tuple[Floats, Floats]:
        """A vector s on the sampled rows for which ΦᵀWs is about ΦᵀWΦβ, and ΦᵀWs in float64."""
        coefficients, offset = self._basis.unwhiten(beta), self._mean.T @ beta
        s, sums = np.zeros((len(self.weights), beta.shape[1])), np.zeros(beta.shape)
        for part in chunks(len(self._sample), SAMPLE_ROWS_AT_ONCE // 2):
            block = self._basis.cross.to_float64().block(rows := self._sample[part])
            s[rows] = self._inverse_probabilities[part, None] * (block @ coefficients - offset)
            sums += block.T @ (self.weights[rows, None] * s[rows])
            del block
        return s, self._basis.whiten(sums)

    def _factorized(self, cross: CrossGram, deadline: float) -> Cholesky | None:
        """The Cholesky factor of H as the sample estimates it."""
        size = len(self._mean)
        matrix = np.zeros((size, size))
        for part in chunks(len(self._sample), SAMPLE_ROWS_AT_ONCE):
            features = self._basis.whiten(cross.block(self._sample[part], deadline).T, deadline)
            features -= self._mean.astype(features.dtype)
            features *= np.sqrt(self._sample_weights[part]).astype(features.dtype)
            add_outer(matrix, features, cross.pool, deadline)
            del features
        # Each feature is shifted by its own size: one may dwarf the others.
        centering = EPSILON * self._total_weight * np.square(self._mean[:, 0])
        shifts = self.alpha + SHIFT * (spectrum_error(size) * matrix.diagonal() + centering)
        matrix[np.diag_indices(size)] += np.where(shifts > 0, shifts, 1)
        return cholesky_or_none(matrix, cross.pool, deadline)

    def _float32_preconditioner(self, deadline: float) -> tuple[Cholesky | None, float]:
        """The preconditioner if float32 serves for it, and ‖E‖², estimated from a few rows."""
        cross, rows = self._basis.cross, self._sample[:: len(self._sample) // ROWS_TO_MEASURE + 1]
        if cross.is_float64 or len(cross) * len(cross.centers) <= MAX_VALUES_ALWAYS_FLOAT64:
            return None, math.inf
        features = self._basis.whiten(cross.to_float64().block(rows).T, deadline)
        errors = self._basis.whiten(cross.block(rows).T, deadline) - features
        if not np.linalg.norm(errors) < MAX_FEATURE_ERROR * np.linalg.norm(features):
            return None, math.inf
        if (preconditioner := self._factorized(cross, deadline)) is None:
            return None, math.inf
        rounding = self._total_weight / len(rows) * np.square(preconditioner.forward(errors)).sum()
        return preconditioner if rounding < MAX_ROUNDING else None, rounding


def _sample(cross: CrossGram, weights: Floats, seed: int) -> tuple[Indices, Floats]:
    """The centers and a Poisson sample of rows by weight, with their Horvitz–Thompson weights."""
    counted, centers = weights > 0, len(cross.centers)
    multiple = np.clip((SAMPLE_BALANCE * len(cross) / centers**2) ** (1 / 1.7), *ROWS_PER_CENTER)
    if counted.sum() <= (wanted := max(multiple * centers, MIN_SAMPLE)):
        return np.flatnonzero(counted), weights[counted]
    probabilities = np.minimum(1, (wanted - centers) * weights / weights.sum())
    drawn = np.random.default_rng(seed).random(len(weights)) < probabilities
    drawn[cross.centers] = True
    rows = np.flatnonzero(drawn & counted)
    # A row may also be in the sample as a center.
    return rows, weights[rows] / (1 - (1 - probabilities[rows]) * (1 - centers / counted.sum()))
