"""Newton's method for a linear SVM, within the method of multipliers where the loss has kinks.

A squared loss is piecewise quadratic and differentiable, so Newton's method with the generalized
Hessian and an exact line search ends after a few steps (Keerthi & DeCoste, JMLR 6, 2005).

Any other loss is smoothed by adding −½·rho·‖u − center‖² to its dual. Once the smooth problem is
solved, the center moves to u. That is the proximal point method on the dual, or the augmented
Lagrangian method on the primal (Rockafellar, Mathematics of Operations Research 1, 1976), and it
converges to the solution of the original problem for any rho. It also serves a squared loss whose
C is so large that it is nearly a constraint.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gramian._engine.layout import as_dense
from gramian._gram.gram import EPSILON
from gramian._solvers.linalg.cholesky import cholesky_or_none
from gramian._solvers.linear.svm_problem import BiasedRows, LinearSVMProblem, MarginLoss, PrimalDual
from gramian._types import Floats, Indices, Mask

# The center moves once Newton's decrement is this fraction of the proximal term.
INNER_TOL_RATIO = 0.1
# rho then falls by the first factor, or by the second if the smooth problem took many steps.
FAST_FALL, SLOW_FALL, MANY_STEPS = 0.2, 0.6, 7
# After this many steps on one smooth problem, rho rises by this factor to make it easier.
MAX_STEPS, RISE = 25, 30
# If that is the first problem, rho rises to at least this fraction of the mean cost·‖x‖².
EASY_RHO = 1e-4
# u is a residual divided by rho, so a smaller rho would leave it mostly rounding.
MIN_RHO = 1e-9
# A line search ends where this fraction of the slope is left.
SLOPE_TOL, MAX_LINE_STEPS = 0.01, 60
# The order of the largest matrix that is factorized.
MAX_ORDER = 4096
# Up to this order the Hessian itself is factorized, even where fewer rows make it up.
SMALL_ORDER = 512
# Nanoseconds for n³ of a Cholesky factorization, for a value of X, and for a step of Python.
CHOLESKY_NS, VALUE_NS, PYTHON_NS = 0.02, 1.0, 5e4
CG_TOL, MIN_CG_STEPS, MAX_CG_STEPS = 0.05, 30, 1000


class AugmentedLagrangian:
    """A squared loss starts with rho = 0, where this is Newton's method alone."""

    def __init__(
        self, problem: LinearSVMProblem, start: PrimalDual, tol: float, deadline: float
    ) -> None:
        self._problem, self._loss, self._tol = problem, problem.loss, tol
        self._system = LinearNewtonSystem(problem, deadline)
        self._point, self._center, self._rho = start, start.u, 0.0
        self._least_rho = 0.0 if self._loss.squared else MIN_RHO * self._loss.scale
        if not self._loss.squared:
            # A row's violation is rho times its step in u. The first steps are as large as u.
            violation = min(problem.loss_terms(start.f, start.u)[2], self._loss.scale)
            self._rho = max(violation / float(np.abs(start.u).max() or 1), self._least_rho)

    def __iter__(self) -> Iterator[tuple[PrimalDual, bool]]:
        """The iterates, and whether each is the last of its smooth problem."""
        problem, predicted = self._problem, None
        easy_rho = EASY_RHO * float(np.mean(self._loss.cost * problem.rows.squared_norms))
        while True:
            self._step(np.zeros(self._point.w.shape))
            if predicted is not None and self._decrement(predicted) > 0:
                self._step(predicted)
                yield self._point, False
            for steps in range(1, MAX_STEPS + 1):
                decrement = self._step(self._direction(steps))
                is_last = not self._rho or problem.meets_row_conditions(self._point, self._tol)
                is_solved = decrement <= self._negligible(is_last)
                yield self._point, is_solved or steps == MAX_STEPS
                if is_solved:
                    break
            predicted, higher = None, RISE * (self._loss.ridge + self._rho)
            if not is_solved:
                self._rho = max(higher, easy_rho)
            elif is_last:
                # Only w = v is still wanting, and the rounding in u falls as rho rises.
                self._center, self._rho = self._point.u, higher
            else:
                predicted = self._move_center(FAST_FALL if steps < MANY_STEPS else SLOW_FALL)
            easy_rho = 0

    def _direction(self, attempt: int) -> Floats:
        point, ridge = self._point, self._loss.ridge + self._rho
        return self._system.solve(point.v - point.w, self._loss.curved(point.u), ridge, attempt)

    def _decrement(self, direction: Floats) -> float:
        """Minus the slope along a direction. The smooth problem's gradient is w − v."""
        return float(np.vdot(self._point.v - self._point.w, direction))

    def _negligible(self, is_last: bool) -> float:
        """The decrement at which the smooth problem counts as solved."""
        w, u, cost = self._point.w, self._point.u, self._loss.cost
        rounding = EPSILON * (np.vdot(w, w) + self._loss.scale * (cost @ np.abs(u)).sum())
        proximal = 0 if is_last else self._rho * (cost @ (u - self._center) ** 2).sum()
        return float(max(INNER_TOL_RATIO * proximal, rounding))

    def _step(self, direction: Floats) -> float:
        """Go to the minimum along a direction, and bring u up to date. Returns the decrement."""
        problem, point, decrement = self._problem, self._point, self._decrement(direction)
        df = problem.rows.multiply(direction) if direction.any() else np.zeros(point.f.shape)
        along, square = float(np.vdot(point.w, direction)), float(np.vdot(direction, direction))
        u = np.empty(df.shape)

        def derivatives(length: float) -> tuple[float, float]:
            slope, curvature = problem.prox(point.f, df, length, self._center, self._rho, u)
            return slope + along + length * square, curvature + square

        length = _line_minimum(derivatives, -decrement)
        v = point.v + problem.rows.combine(self._loss.cost[:, None] * (u - point.u))
        self._point = PrimalDual(point.w + length * direction, point.f + length * df, u, v)
        return decrement

    def _move_center(self, fall: float) -> Floats:
        """Returns a first direction for the next problem.

        The new center throws many rows out of their curved piece, to which most will return. This
        is Newton's direction if they all stayed there.
        """
        point, loss, rho = self._point, self._loss, max(fall * self._rho, self._least_rho)
        curved, ridge = loss.curved(point.u), loss.ridge + rho
        change = loss.on_face(point.u - self._center, curved) * (self._rho / ridge)
        self._center, self._rho = point.u, rho
        v = point.v + self._problem.rows.combine(loss.cost[:, None] * change)
        return self._system.solve(v - point.w, curved, ridge, 1)


def _line_minimum(derivatives: Callable[[float], tuple[float, float]], first_slope: float) -> float:
    """A zero of a rising, piecewise linear slope, by Newton's method within a bracket.

    The last call of `derivatives` is for the length that is returned.
    """
    low, high, length = 0.0, math.inf, 1.0
    for _ in range(MAX_LINE_STEPS):
        slope, curvature = derivatives(found := length)
        if abs(slope) <= SLOPE_TOL * abs(first_slope) or not curvature > 0:
            break
        low, high = (length, high) if slope < 0 else (low, length)
        if high - low <= 1e-9 * low:
            break
        length -= slope / curvature
        if not low < length < high:
            length = (low + high) / 2 if high < math.inf else 2 * low
    return found


class RunningGram:
    """Σ weightᵢ xᵢxᵢᵀ for weights that change, mostly at a few rows, from one call to the next."""

    def __init__(self, rows: BiasedRows, deadline: float) -> None:
        self._rows, self._deadline = rows, deadline
        self._weights, self._total = np.zeros(rows.count), np.empty((0, 0))

    def at(self, weights: Floats) -> Floats:
        changed, used = np.flatnonzero(weights != self._weights), np.flatnonzero(weights)
        if 2 * len(changed) >= len(used):
            self._total = self._rows.gram(used, weights[used], self._deadline)
        else:
            change = weights[changed] - self._weights[changed]
            for sign in (1, -1):
                if (own := sign * change > 0).any():
                    part = self._rows.gram(changed[own], sign * change[own], self._deadline)
                    self._total += sign * part
        self._weights = weights
        return self._total


class LinearNewtonSystem:
    """Solves (I + Σ costᵢ/rho · Jᵢ ⊗ xᵢxᵢᵀ) p = right, over the rows where u changes with f.

    Jᵢ is 1 for a single output. For several it is I − 11ᵀ/s on the row's s free classes.

    Conjugate gradients get the time that a factorization would take. Once that was too little,
    all later systems are factorized.
    """

    def __init__(self, problem: LinearSVMProblem, deadline: float) -> None:
        self._rows, self._cost, self._deadline = problem.rows, problem.loss.cost, deadline
        self._gram = RunningGram(problem.rows, deadline)
        self._prefers_direct = False

    def solve(self, right: Floats, curved: Mask, rho: float, attempt: int) -> Floats:
        """Conjugate gradients get more exact with each `attempt` at one smooth problem."""
        rows, order = self._rows, right.size
        if order <= SMALL_ORDER:
            return self._by_hessian(right, curved, rho)
        if not len(active := np.flatnonzero(curved.any(axis=1) & (self._cost > 0))):
            return right
        if is_wide := len(right) == 1 and 2 * len(active) < order:
            order = len(active)
        step_ns = VALUE_NS * (2 * np.count_nonzero(curved) * rows.values_per_row + 6 * right.size)
        direct_ns = CHOLESKY_NS * order**3 + len(active) * rows.outer_ns * (not is_wide)
        steps = MAX_CG_STEPS if order > MAX_ORDER else int(direct_ns / (step_ns + PYTHON_NS))
        if order > MAX_ORDER or (steps >= MIN_CG_STEPS and not self._prefers_direct):
            tol = CG_TOL / attempt**2
            found, is_solved = self._by_cg(right, active, curved[active], rho, tol, steps)
            if is_solved or order > MAX_ORDER:
                return found
            self._prefers_direct = True
        if is_wide:
            return self._by_rows(right, active, rho)
        return self._by_hessian(right, curved, rho)

    def _by_hessian(self, right: Floats, curved: Mask, rho: float) -> Floats:
        outputs, columns = right.shape
        if outputs == 1:
            hessian = self._gram.at(self._cost * curved[:, 0]) / rho
        else:
            # J is the sum of (eₘ − eₗ)(eₘ − eₗ)ᵀ/s over the pairs of free classes.
            blocks = np.zeros((outputs, columns, outputs, columns))
            weights = self._cost / np.maximum(curved.sum(axis=1), 1)
            free_rows = [np.flatnonzero(column) for column in curved.T]
            for m, n in itertools.combinations(range(outputs), 2):
                self._rows.pool.check(self._deadline)
                both = free_rows[m][curved[free_rows[m], n]]
                gram = self._rows.gram(both, weights[both], self._deadline) / rho
                blocks[m, :, n] = blocks[n, :, m] = -gram
                blocks[m, :, m] += gram
                blocks[n, :, n] += gram
            hessian = blocks.reshape(right.size, right.size)
        return self._shifted_solve(hessian, right.ravel()).reshape(right.shape)

    def _by_rows(self, right: Floats, active: Indices, rho: float) -> Floats:
        """(I + ZᵀZ)⁻¹ = I − Zᵀ(I + ZZᵀ)⁻¹Z, for fewer rows than columns (Woodbury's identity)."""
        rows, scales = self._rows, np.sqrt(self._cost[active] / rho)
        chosen: Any = rows.X[active]
        kernel = np.asarray(as_dense(chosen @ chosen.T)) + rows.bias**2
        image = scales * rows.multiply(right, active)[:, 0]
        solved = self._shifted_solve(kernel * scales * scales[:, None], image)
        return right - rows.combine((scales * solved)[:, None], active)

    def _by_cg(
        self, right: Floats, active: Indices, free: Mask, rho: float, tol: float, steps: int
    ) -> tuple[Floats, bool]:
        from scipy.sparse.linalg import LinearOperator, cg

        rows, weights = self._rows, (self._cost[active] / rho)[:, None]

        def times(flat: Floats) -> Floats:
            rows.pool.check(self._deadline)
            image = MarginLoss.on_face(rows.multiply(flat.reshape(right.shape), active, free), free)
            return flat + rows.combine(weights * image, active).ravel()

        hessian = LinearOperator((right.size, right.size), times, dtype=np.float64)
        found, unsolved = cg(hessian, right.ravel(), rtol=tol, maxiter=steps)
        return found.reshape(right.shape), not unsolved

    def _shifted_solve(self, matrix: Floats, right: Floats) -> Floats:
        """(I + matrix)⁻¹ right. Where rounding hides the I, the diagonal grows until it doesn't."""
        diagonal, jitter = np.abs(matrix.diagonal()) + 1, 0.0
        while True:
            np.fill_diagonal(shifted := matrix.copy(), (1 + jitter) * diagonal)
            if factor := cholesky_or_none(shifted, self._rows.pool, self._deadline):
                return np.asarray(factor.solve(right[:, None])[:, 0])
            if jitter > 1:
                return np.asarray(right / diagonal)
            jitter = max(100 * jitter, len(matrix) * EPSILON)
