"""Solves a linear SVM: by dual coordinate descent while that pays, and then by Newton's method."""

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np

from gramian._native import native
from gramian._runtime.limits import Limits, Stop
from gramian._runtime.thread_pool import DeadlineExceeded
from gramian._solvers.certificate import Certificate
from gramian._solvers.linear import svm_newton
from gramian._solvers.linear.svm_l1 import proximal_newton
from gramian._solvers.linear.svm_problem import LinearSVMProblem, PrimalDual, kkt_error
from gramian._types import Indices

# The search aims at this fraction of the tolerance.
TOL_MARGIN = 0.5
# A problem of up to this many values is solved to this tolerance, which costs it a millisecond.
# A weight then equals repeated rows, and sparse equals dense, to rounding.
MAX_VALUES_TO_POLISH, POLISH_TOL = 20_000, 1e-11
# Coordinate descent gets this fraction of the time that Newton's method is expected to take.
DESCENT_FRACTION, MIN_PASSES, MAX_PASSES = 0.25, 4, 200
NEWTON_STEPS_IF_SQUARED, NEWTON_STEPS = 8, 40
# Nanoseconds for a row and for a value in coordinate descent, and between two looks at the clock.
ROW_NS, VALUE_NS, CALL_NS = 30, 2, 3e7
# After this many solved subproblems without progress, only rounding is left.
STALL_LIMIT = 8
# A proof is void if rounding can move the dual by this fraction of the primal.
MAX_DUAL_ERROR = 0.01
# A row this close to a kink of its loss, as a fraction of the unit of f, keeps its dual variable.
KINK_WIDTH = 1e-9
# Progress is a gain of these fractions in the primal, the dual, or `kkt_error`.
MIN_PROGRESS = np.array([1e-14, 1e-14, 0.1])


@dataclass(frozen=True)
class LinearSVMSolution:
    point: PrimalDual
    #: The rows whose u is needed for the proof. At the others it is minus the slope of the loss.
    stored_rows: Indices
    #: Ends with the proved certificate of the point.
    history: tuple[Certificate, ...]
    stop: Stop


class LinearSVMSolver:
    """Brings the KKT violation and the relative duality gap under `tol`.

    A step is one of Newton's, or as many coordinate steps as there are rows.
    """

    def __init__(self, problem: LinearSVMProblem, tol: float, *, descend: bool = True) -> None:
        self.problem, self._tol, rows = problem, tol, problem.rows
        is_small = rows.count * rows.columns <= MAX_VALUES_TO_POLISH
        self._target = min(TOL_MARGIN * tol, POLISH_TOL if is_small else math.inf)
        self._may_descend = descend and not problem.l1
        self._w, self._u = problem.zeros()
        self._steps = 0
        self._history: list[Certificate] = []
        self._fresh: PrimalDual | None = None

    def run(self, limits: Limits) -> LinearSVMSolution:
        """After a deadline, another call goes on from where this one ended."""
        with contextlib.suppress(DeadlineExceeded):
            if self._may_descend:
                self._descend(limits)
            if not (self._is_optimal() or limits.are_spent(self._steps)):
                self._may_descend = False
                self._newton(limits)
        point, found, stop = self._point(), self._history[-1], Stop.ROUNDING
        if limits.are_spent(self._steps):
            stop = Stop.MAX_ITER if self._steps >= limits.max_steps else Stop.MAX_TIME
        # Under a huge C, the last digit of f can be worth more than the gap that tol allows.
        if (found.violation if stop == Stop.ROUNDING else kkt_error(found)) <= self._tol:
            stop = Stop.CONVERGED
        point, stored_rows = self._with_few_duals(point, stop)
        proved = self.problem.prove(point, self._steps)
        if not stop and (found.dual or 0) - (proved.dual or 0) > MAX_DUAL_ERROR * found.primal:
            stop = Stop.ROUNDING
        proved = replace(proved, converged=not stop)
        return LinearSVMSolution(point, stored_rows, (*self._history[:-1], proved), stop)

    def _with_few_duals(self, point: PrimalDual, stop: Stop) -> tuple[PrimalDual, Indices]:
        """Most of u follows from f. Under a squared loss all does, unless that spoils the proof."""
        problem, loss = self.problem, self.problem.loss
        if loss.squared and (problem.l1 or np.count_nonzero(point.u) > point.w.size):
            implied = problem.at(point.w, f=point.f)
            error = 0 if stop or problem.l1 else kkt_error(problem.estimate(implied, 0))
            if error <= TOL_MARGIN * self._tol:
                return implied, np.empty(0, np.int64)
        error = KINK_WIDTH * loss.scale + 4 * problem.error_of_f(point.w)
        return point, loss.off_slope(point.f, point.u, error)

    def _descend(self, limits: Limits) -> None:
        """Dual coordinate descent (Hsieh et al., ICML 2008), which native/linear_svm.hpp runs."""
        rows, loss = self.problem.rows, self.problem.loss
        pass_ns = rows.count * loss.outputs * (ROW_NS + VALUE_NS * rows.values_per_row)
        if (worthwhile := int(DESCENT_FRACTION * self._newton_ns() / pass_ns)) < MIN_PASSES:
            return
        passes, target = min(worthwhile, MAX_PASSES, limits.max_steps), self._target * loss.scale
        arrays = rows.squared_norms, self._w.ravel(), self._u.ravel()
        descent = native.new_dual_descent(rows.native, loss.arrays, *arrays)
        visits = self._steps * rows.count
        while self._steps < passes and not limits.is_late():
            rows.pool.check()
            allowed = min(passes - self._steps, math.ceil(CALL_NS / pass_ns)) * rows.count
            visited, violation, is_met = descent.run(target, allowed)
            visits += visited
            self._steps, self._fresh = min(passes, math.ceil(visits / rows.count)), None
            limits.callback(violation / loss.scale)
            if is_met:
                if self._is_optimal() or not violation:
                    break
                wanted = TOL_MARGIN * self._target / kkt_error(self._history[-1])
                target = violation * min(0.5, wanted)

    def _newton(self, limits: Limits) -> None:
        problem, start = self.problem, self._point()
        if problem.l1:
            iterates = proximal_newton(problem, start, limits.deadline)
        else:
            method = svm_newton.AugmentedLagrangian(problem, start, self._target, limits.deadline)
            iterates = iter(method)
        best, best_found = start, self._history[-1]
        best_progress, stalled = np.full(3, np.inf), 0
        for point, is_solved in iterates:
            problem.rows.pool.check()
            self._steps += 1
            self._history.append(found := problem.estimate(point, self._steps))
            limits.callback(found.violation)
            is_lower = found.primal < (1 - self._tol) * best_found.primal
            if is_lower or kkt_error(found) < kkt_error(best_found):
                best, best_found = point, found
            self._w, self._u, self._fresh = point.w, point.u, None
            if kkt_error(found) <= self._target and self._is_optimal():
                return
            if is_solved:
                progress = np.array([found.primal, -(found.dual or 0), kkt_error(best_found)])
                improves = (progress + MIN_PROGRESS * np.abs(progress) < best_progress).any()
                stalled = 0 if improves else stalled + 1
                best_progress = np.minimum(best_progress, progress)
            if stalled >= STALL_LIMIT:
                self._w, self._u, self._fresh = best.w, best.u, None
                return
            if limits.are_spent(self._steps):
                return

    def _is_optimal(self) -> bool:
        self._point()
        return kkt_error(self._history[-1]) <= self._target

    def _point(self) -> PrimalDual:
        """The present point, without the rounding of its updates. It ends the history."""
        if self._fresh is None:
            u = None if self.problem.l1 else self._u.copy()
            self._fresh = self.problem.at(self._w.copy(), u)
            if self._history and self._history[-1].steps == self._steps:
                self._history.pop()
            self._history.append(self.problem.estimate(self._fresh, self._steps))
        return self._fresh

    def _newton_ns(self) -> float:
        """What Newton's method takes besides its passes over the rows."""
        rows, loss = self.problem.rows, self.problem.loss
        step_ns = svm_newton.CHOLESKY_NS * self._w.size**3 + 3 * svm_newton.PYTHON_NS
        steps = NEWTON_STEPS_IF_SQUARED if loss.squared else NEWTON_STEPS
        return float(loss.outputs**2 * rows.count * rows.outer_ns + steps * step_ns)
