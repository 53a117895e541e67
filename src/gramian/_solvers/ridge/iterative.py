"""Kernel ridge by preconditioned CG on (K + alpha·W⁻¹)c = y − b, without storing K.

An intercept adds the constraint Σc = 0. Every search direction is then projected on it (Gould,
Hribar & Nocedal, SIAM J. Sci. Comput. 23, 2001).
"""

import math
from dataclasses import replace

import numpy as np

from gramian._gram.gram import Gram
from gramian._runtime.limits import Limits, Stop
from gramian._runtime.memory import require_memory
from gramian._solvers.linalg.cg import Iterate, SPDSystem, solve_system
from gramian._solvers.linalg.cholesky import chunks
from gramian._solvers.linalg.pivoted_cholesky import PIVOTS_AT_ONCE, LowRankPreconditioner
from gramian._solvers.ridge.problem import (
    POLISH_TOL,
    RidgeCertifier,
    RidgeProblem,
    RidgeSolution,
    require_finite,
)
from gramian._types import Floats

# The preconditioner may take this fraction of the memory limit. Cached kernel values get the rest.
MEMORY_FRACTION = 0.7
# Its factor may take this fraction of the time that is left, and the rest of it twice that.
TIME_FRACTION = 0.2
# The iteration holds about this many arrays shaped as the targets.
VECTORS = 16


def solve_iteratively(
    gram: Gram,
    ridge: RidgeProblem,
    tol: float,
    limits: Limits,
    max_bytes: float,
    warm_start: Floats | None,
    seed: int = 0,
    polish: int = 0,
) -> RidgeSolution:
    """For targets of one alpha, with up to `polish` steps past the tolerance.

    `max_bytes` limits the preconditioner and the cached kernel values.
    """
    require_memory(
        8 * VECTORS * ridge.targets.size,
        "Iterating on {:,} rows and {:,} targets".format(*ridge.targets.shape),
        "Fit fewer targets at a time.",
    )
    require_finite(gram.diagonal())
    system = _KernelSystem(gram, ridge, tol, polish, max_bytes, seed)
    system.prepare(limits)
    fallback = system.fit_on_pivots() if limits.deadline < math.inf else None
    warm_start = None if warm_start is None else ridge.zero_sum(warm_start)
    end, history, stop = solve_system(system, warm_start, tol, limits)
    if stop is Stop.MAX_TIME and fallback and fallback.certificate.primal < history[-1].primal:
        end = fallback
        history = (*history[:-1], replace(fallback.certificate, steps=history[-1].steps))
    solution = RidgeSolution(end.solution, end.intercepts, history, stop)
    indefinite = system.is_indefinite or stop is Stop.INDEFINITE
    return solution.without_bounds() if indefinite else solution


class _KernelSystem(SPDSystem[Iterate]):
    def __init__(
        self, gram: Gram, ridge: RidgeProblem, tol: float, polish: int, max_bytes: float, seed: int
    ) -> None:
        """For `polish` steps past the tolerance, the target is POLISH_TOL."""
        self._gram, self._ridge, self._certifier = gram, ridge, RidgeCertifier(gram)
        self._tol, self._max_bytes, self._seed = tol, max_bytes, seed
        self._polish, self._polish_until = polish, math.inf if polish else 0
        zero = np.zeros(ridge.targets.shape)
        self.start = self._certified(zero, *ridge.residuals(zero, zero), steps=0)

    def prepare(self, limits: Limits) -> None:
        """Build the preconditioner, in float64 if float32 proves too coarse for it."""
        gram, ridge, max_bytes = self._gram, self._ridge, MEMORY_FRACTION * self._max_bytes
        deadline = limits.with_time_share(TIME_FRACTION).deadline
        self._preconditioner = LowRankPreconditioner(
            gram, ridge.weights, ridge.alphas[0], max_bytes, self._seed, deadline
        )
        self.is_float64, self.is_indefinite = gram.is_float64, self._preconditioner.is_indefinite
        self._matvec = gram.matvec(max(0, self._max_bytes - self._preconditioner.nbytes))
        self._intercept_direction = self._preconditioner(np.ones((len(gram), 1)))
        if self._preconditioner.needs_float64 and not gram.is_float64:
            self.to_float64(limits)

    def to_float64(self, limits: Limits) -> None:
        # The float32 arrays must make room before their successors are built.
        del self._preconditioner, self._matvec
        self._gram = self._gram.to_float64()
        self.prepare(limits)

    def matvec(self, vectors: Floats, deadline: float) -> Floats:
        fitted = self._ridge.centered(self._matvec(vectors, deadline))
        return fitted + self._ridge.optimal_errors(vectors)

    def precondition(self, residual: Floats) -> Floats:
        return self._with_zero_sum(self._preconditioner(residual), self._intercept_direction)

    def check(self, solution: Floats, steps: int) -> Iterate:
        matvec = self._matvec if self.is_float64 else self._gram.to_float64().matvec()
        require_finite(fitted := matvec(solution))
        return self._certified(solution, *self._ridge.residuals(solution, fitted), steps)

    def estimate(self, start: Iterate, step: Floats, residual: Floats, steps: int) -> Iterate:
        return self._certified(start.solution + step, residual, start.intercepts, steps)

    def fit_on_pivots(self) -> Iterate | None:
        """A Nyström fit on the pivots, which predicts far better than early iterates do."""
        gram, pivots = self._gram.to_float64(), self._preconditioner.pivots
        if not len(pivots):
            return None
        targets = self.start.residual
        solved = self._preconditioner.fit_on_pivots(np.c_[targets, np.ones(len(gram))])
        solution, fitted = np.zeros(targets.shape), np.zeros(targets.shape)
        solution[pivots] = self._with_zero_sum(solved[:, :-1], solved[:, -1:])
        rows = np.empty((PIVOTS_AT_ONCE, len(gram)))
        for band in chunks(len(pivots), PIVOTS_AT_ONCE):
            slots = np.arange(band.stop - band.start)
            gram.write_rows(pivots[band], rows, slots, math.inf)
            fitted += rows[: len(slots)].T @ solution[pivots[band]]
        return self._certified(solution, *self._ridge.residuals(solution, fitted), steps=0)

    def _certified(
        self, coefficients: Floats, residuals: Floats, intercepts: Floats, steps: int
    ) -> Iterate:
        """Both the violation and the relative gap must meet `tol`.

        The gap matters under a tiny alpha, where it can dwarf the objective although r is small.
        """
        ridge, tol, sizes = self._ridge, self._tol, np.abs(residuals)
        bounds = self._certifier(ridge, coefficients, residuals)
        # Iterating cannot remove rounding, but that must not excuse coefficients that diverge.
        rounding = np.outer(self._certifier.error_norms, bounds.rounding)
        np.minimum(rounding, tol * ridge.scales, out=rounding)
        gap = ridge.weights @ np.maximum(sizes - rounding, 0) ** 2 * bool(ridge.alphas[0])
        gap_error = np.sqrt(tol * gap / (np.abs(bounds.objective) + np.finfo(float).tiny)).max()
        converged = bool(gap_error <= tol and (bounds.violation <= tol * ridge.scales).all())
        if converged:
            self._polish_until = min(self._polish_until, steps + self._polish)
        target = min(tol, POLISH_TOL) if steps < self._polish_until else tol
        sizes /= np.maximum(target * ridge.scales - rounding, rounding)
        error = float(np.maximum(gap_error, tol * sizes.max()))
        certificate = bounds.certificate(converged, steps)
        return Iterate(coefficients, residuals, certificate, error, intercepts)

    def _with_zero_sum(self, coefficients: Floats, direction: Floats) -> Floats:
        """Subtract the multiple of `direction`, the solution for y = 1, that leaves Σc = 0."""
        if not self._ridge.fit_intercept:
            return coefficients
        return np.asarray(coefficients - direction * (coefficients.sum(axis=0) / direction.sum()))
