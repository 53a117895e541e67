"""Kernel ridge by direct methods, for one penalty or for many.

Let S = √W, and let P project out S1 if there is an intercept. The coefficients are c = Su, where
(PSKSP + alpha·I)u = PSy.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gramian._gram.gram import EPSILON, Gram
from gramian._gram.sources import require_matrix_memory
from gramian._runtime.limits import Stop
from gramian._runtime.thread_pool import DeadlineExceeded
from gramian._solvers.certificate import Certificate, combined
from gramian._solvers.linalg.cholesky import Cholesky, add_outer, cholesky_or_none, chunks
from gramian._solvers.linalg.lapack import single_threaded_blas
from gramian._solvers.linalg.shifted import Reduction, reduction
from gramian._solvers.ridge.problem import (
    POLISH_TOL,
    RidgeCertifier,
    RidgeProblem,
    RidgeSolution,
    out_of_time,
    require_finite,
)
from gramian._types import Floats, Indices

#: Multiplies by (PSKSP + alpha·I)⁻¹, or by a pseudoinverse. It leaves its argument as it was.
Inverse = Callable[[Floats], Floats]

# A valid kernel's matrix that was rounded to float32 can have eigenvalues this far below zero.
FLOAT32_SPECTRUM = 1e-6
# An alpha of this fraction of the trace is safely above rounding.
SAFE_ALPHA = 1e-12
# Eigenvalues under this many roundings of the largest are zero to working precision.
NULL_ROUNDINGS = 16
# Each application of the filter takes two or three digits off their part of a vector.
FILTER_STEPS = 8
# A task solves for up to this many targets, which keeps BLAS at full speed, and this many values.
TARGETS_AT_ONCE, VALUES_AT_ONCE = 640, 1 << 21
# The most steps of iterative refinement after Woodbury's identity, which is not backward stable.
REFINEMENTS = 3
# On a path, a penalty must leave the condition number under this, or rounding decides.
MAX_CONDITION = 1e12


class _RidgeMatrix:
    """The lower triangle of PSKSP in Fortran order, and what else a solution needs of K."""

    def __init__(self, gram: Gram, ridge: RidgeProblem, deadline: float) -> None:
        from scipy.linalg import blas

        rows, roots = np.arange(len(gram)), np.sqrt(ridge.weights)
        matrix, is_weighted = np.zeros((len(gram), len(gram)), order="F"), (roots != 1).any()
        for band in chunks(len(gram)):
            strip, own = matrix[band.start :, band].T, rows[: band.stop - band.start]
            gram.subset(rows[band.start :]).write_rows(own, strip, own, deadline)
            if is_weighted:
                strip *= roots[band, None]
                strip *= roots[band.start :]
        unit = roots / np.linalg.norm(roots)
        require_finite(image := blas.dsymv(1, matrix, unit, lower=1))
        if ridge.fit_intercept:
            # Project out S1, and give it an eigenvalue of ordinary size. PSy has no part along it.
            along = unit @ image + np.abs(matrix.diagonal()).mean()
            blas.dsyr2(-1, unit, image - along / 2 * unit, a=matrix, lower=1, overwrite_a=1)
        self._matrix, self._pool, self._deadline = matrix, gram.pool, deadline
        #: The diagonal of S, as a column.
        self.roots = roots[:, None]
        #: The unit vector that P projects out, or zero.
        self.unit = ridge.fit_intercept * unit[:, None]
        #: The weighted mean of each of K's columns, if there is an intercept.
        self.means = ridge.fit_intercept * image / roots / np.linalg.norm(roots)
        self.trace = float(matrix.trace())

    def factorized(self, alpha: float) -> Cholesky | None:
        """None unless PSKSP + alpha·I is positive definite. It overwrites the matrix."""
        matrix = self._pop_matrix()
        matrix.T.flat[:: len(matrix) + 1] += alpha
        return cholesky_or_none(matrix, self._pool, self._deadline)

    def reduced(self) -> Reduction:
        """It overwrites the matrix."""
        return reduction(self._pop_matrix(), self._pool, self._deadline)

    def _pop_matrix(self) -> Floats:
        matrix: Floats = vars(self).pop("_matrix")
        return matrix


def solve_directly(gram: Gram, ridge: RidgeProblem, tol: float, deadline: float) -> RidgeSolution:
    """By Cholesky, and by least squares if that fails. All targets must have one alpha.

    A factorization that the deadline cuts short leaves f = 0.
    """
    require_matrix_memory(len(gram))
    gram, alpha, found, indefinite = gram.to_float64(), float(ridge.alphas[0]), [], False
    with contextlib.suppress(DeadlineExceeded):
        matrix = _RidgeMatrix(gram, ridge, deadline)
        if factor := matrix.factorized(alpha):
            solution, squared_error = certified(gram, ridge, tol, factor.solve, deadline)
            if not solution.stop or alpha >= SAFE_ALPHA * matrix.trace:
                return solution
            found.append((solution, squared_error))
        del factor
        require_matrix_memory(len(gram), matrices=2)
        form = _RidgeMatrix(gram, ridge, deadline).reduced()
        indefinite = not form.is_definite(FLOAT32_SPECTRUM * form.norm or 1.0)
        # One pseudoinverse discards all eigenvalues near rounding, and one keeps all that it can.
        rounding = EPSILON * form.norm or 1.0
        for cutoff, steps in (NULL_ROUNDINGS * rounding, FILTER_STEPS), (rounding / 4, 0):
            inverse = _pseudoinverse(form, alpha, cutoff, steps)
            found.append(certified(gram, ridge, tol, inverse, deadline))
    if not found:
        return out_of_time(ridge, len(gram))
    best, _ = min(found, key=lambda candidate: (candidate[0].stop, candidate[1]))
    return best.without_bounds() if indefinite else best


def solve_by_woodbury(
    gram: Gram, X: Floats, ridge: RidgeProblem, tol: float, deadline: float
) -> RidgeSolution | None:
    """For K = XXᵀ with few features. None if alpha is too small for this method.

    With A = PSX, LLᵀ = AᵀA + alpha·I and Q = AL⁻ᵀ, the inverse is (I − QQᵀ)/alpha.
    """
    alpha, scaled = float(ridge.alphas[0]), np.sqrt(ridge.weights) * ridge.centered(X).T
    normal = np.diag(np.full(len(scaled), alpha))
    try:
        add_outer(normal, scaled, gram.pool, deadline)
        if not alpha > SAFE_ALPHA * normal.trace():
            return None
        Qt = Cholesky(normal, gram.pool, deadline).forward(scaled, deadline)
        del scaled

        def inverse(rhs: Floats) -> Floats:
            solved = Qt.T @ (Qt @ rhs)
            solved -= rhs
            solved /= -alpha
            return solved

        solution, _ = certified(gram.to_float64(), ridge, tol, inverse, deadline, REFINEMENTS)
    except DeadlineExceeded:
        return out_of_time(ridge, len(gram))
    except np.linalg.LinAlgError:
        return None
    return solution


def certified(
    gram: Gram,
    ridge: RidgeProblem,
    tol: float,
    inverse: Inverse,
    deadline: float,
    refinements: int = 0,
) -> tuple[RidgeSolution, float]:
    """The solution that `inverse` gives, and a bound on its Σ w·r²."""
    certifier, matvec, roots = RidgeCertifier(gram), gram.matvec(), np.sqrt(ridge.weights)[:, None]
    by_target, intercepts = np.empty(ridge.targets.shape[::-1]), np.empty(len(ridge.alphas))
    is_weighted = (roots != 1).any()

    def solved(errors: Floats) -> Floats:
        # A small alpha magnifies the rounding in Σc, which has to be zero.
        return ridge.zero_sum(roots * inverse(roots * errors) if is_weighted else inverse(errors))

    @np.errstate(all="ignore")
    def solve(columns: slice) -> tuple[Certificate, Certificate, float]:
        part = ridge.of_targets(columns)
        coefficients = solved(part.centered_targets)
        for step in range(refinements + 1):
            residuals, intercepts[columns] = part.residuals(coefficients, matvec(coefficients))
            bounds = certifier(part, coefficients, residuals)
            floor = 2 * bounds.rounding * certifier.error_norms.max()
            if step == refinements or (bounds.violation <= POLISH_TOL * part.scales + floor).all():
                break
            coefficients = ridge.zero_sum(coefficients + solved(residuals))
        by_target[columns] = coefficients.T
        end = bounds.certificate(bool((bounds.violation <= tol * part.scales).all()), steps=1)
        # The triangle inequality, in the norm that the weights give.
        norm = math.sqrt(ridge.weights @ certifier.error_norms**2)
        errors = np.sqrt(bounds.gap) + bounds.rounding * norm
        return part.certificate_at_zero(), end, float(errors @ errors)

    count, widest = len(ridge.alphas), min(TARGETS_AT_ONCE, 16 + VALUES_AT_ONCE // len(gram))
    runs = chunks(count, math.ceil(count / math.ceil(count / widest)))
    parts = gram.pool.map(solve, runs, deadline if runs[1:] else math.inf)
    starts, ends, squared_errors = zip(*parts, strict=True)
    history = combined(starts), replace(combined(ends), steps=1)
    stop = Stop.CONVERGED if history[1].converged else Stop.SINGULAR
    squared_error = float(np.nan_to_num(sum(squared_errors), nan=math.inf))
    return RidgeSolution(by_target.T, intercepts, history, stop), squared_error


def _pseudoinverse(form: Reduction, alpha: float, cutoff: float, steps: int) -> Inverse:
    """Of A = T + alpha·I, truncated at `cutoff`.

    The real part of (A + i·cutoff)⁻¹ is Tikhonov's inverse, A/(A² + cutoff²). Its imaginary part
    gives the filter A²/(A² + cutoff²), whose powers project on A's range.
    """
    solve = form.solver(complex(alpha, cutoff))

    def filtered(vectors: Floats) -> Floats:
        for _ in range(steps):
            vectors = vectors + cutoff * solve(vectors).imag
        return vectors

    def inverse(rhs: Floats) -> Floats:
        return form.apply_q(filtered(solve(filtered(form.apply_q(rhs, transposed=True))).real))

    return inverse


@dataclass(frozen=True)
class PathFit:
    coefficients: Floats
    intercepts: Floats
    #: Each row's error under a fit on the others, if it was asked for.
    errors_left_out: Floats

    def predict(self, block: Floats) -> Floats:
        """From K between new rows and the training rows."""
        with single_threaded_blas():
            return block @ self.coefficients + self.intercepts


class RidgePath:
    """Fits the targets of `ridge` for any penalties, with each one's leave-one-out errors.

    Let G = P(PSKSP + alpha·I)⁻¹P. The coefficients are SGSy, and row i's error under a fit on the
    others is (GSy)ᵢ / (SᵢᵢGᵢᵢ) (Rifkin & Lippert, MIT-CSAIL-TR-2007-025).
    """

    def __init__(self, gram: Gram, ridge: RidgeProblem, deadline: float) -> None:
        self._gram, self._ridge, self._deadline = gram, ridge, deadline
        self.is_reduced = False

    @single_threaded_blas()
    def reduce(self) -> None:
        """From now on one reduction serves all penalties, in place of a factorization for each."""
        self._matrix = _RidgeMatrix(self._gram, self._ridge, self._deadline)
        self._form, self.is_reduced = self._matrix.reduced(), True
        self._rotated = self._form.apply_q(self._rhs(slice(None)), transposed=True)

    @single_threaded_blas()
    def fit(self, alphas: Floats, *, leave_out: bool) -> PathFit | None:
        """For a penalty for each target. None where rounding would decide the answer."""
        targets = self._ridge.targets
        fit = PathFit(np.empty(targets.shape), np.empty(len(alphas)), np.empty(targets.shape))
        solve = partial(self._by_reduction, leave_out) if self.is_reduced else self._by_cholesky
        for alpha in np.unique(alphas):
            own = np.flatnonzero(alphas == alpha)
            if (found := solve(float(alpha), own)) is None:
                return None
            matrix, (solved, diagonal) = self._matrix, found
            fit.coefficients[:, own] = matrix.roots * solved[:, :-1]
            fit.intercepts[own] = self._ridge.optimal_intercepts(targets[:, own])
            fit.intercepts[own] -= matrix.means @ fit.coefficients[:, own]
            diagonal = diagonal[:, None] - matrix.unit * solved[:, -1:]
            fit.errors_left_out[:, own] = solved[:, :-1] / (matrix.roots * diagonal)
        return fit

    def _rhs(self, targets: Indices | slice) -> Floats:
        """PSy for these targets, and then the vector that P projects out."""
        scaled = self._matrix.roots * self._ridge.centered_targets[:, targets]
        return np.hstack([scaled, self._matrix.unit])

    def _by_cholesky(self, alpha: float, own: Indices) -> tuple[Floats, Floats] | None:
        """The inverse times `_rhs`, and its diagonal."""
        self._matrix = matrix = _RidgeMatrix(self._gram, self._ridge, self._deadline)
        if (factor := matrix.factorized(alpha)) is None:
            return None
        diagonal = factor.inverse_diagonal(self._deadline)
        # Together, the trace and the inverse's largest entry estimate the condition number.
        if alpha < SAFE_ALPHA * matrix.trace and EPSILON * matrix.trace * diagonal.max() > 1:
            return None
        return factor.solve(self._rhs(own)), diagonal

    def _by_reduction(
        self, leave_out: bool, alpha: float, own: Indices
    ) -> tuple[Floats, Floats] | None:
        form = self._form
        is_safe = alpha * MAX_CONDITION > 2 * form.norm and form.is_definite(alpha / 2)
        if not (is_safe or form.condition(alpha) < MAX_CONDITION):
            return None
        diagonal = form.inverse_diagonal(alpha) if leave_out else np.ones(len(self._gram))
        if diagonal is None:
            return None
        return form.apply_q(form.solver(alpha)(self._rotated[:, [*own, -1]])), diagonal
