"""Solves many small QPs on one stored block, with no Python between one and the next."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gramian._gram.gram import Gram
from gramian._solvers.limits import Limits, Stop
from gramian._solvers.optimality import assess
from gramian._solvers.qp import EPSILON, QP
from gramian._solvers.smo import PATIENCE, Finding, run_smo
from gramian._solvers.solve import DRIFT_SHARE, FLOAT32_TARGET, Solution, sampled_error, solve
from gramian._solvers.state import State
from gramian._types import Floats, Indices, Values

# Problems with fewer variables than this spend their time in SMO, where float32 gains nothing.
MIN_SIZE_FOR_FLOAT32 = 64
# The work of SMO for each pair of variables, and for each variable, in `Workers`' units.
WORK_PER_PAIR, WORK_PER_VARIABLE = 20, 5000


class Batch:
    """Solves QPs on the rows of one small Gram, whose block it computes once."""

    def __init__(self, gram: Gram) -> None:
        self._gram = gram

    def solve(self, qp: QP, tol: Floats, limits: Limits, start: Solution, beta: Floats) -> Solution:
        """As `solve.solve`, with a tolerance for each problem."""
        if limits.is_late() and np.array_equal(beta, start.beta):
            return replace(start, stops=np.full(qp.problems, Stop.MAX_TIME))
        if not self._gram.is_exact and len(qp) >= MIN_SIZE_FOR_FLOAT32 * qp.problems:
            rough = self._run(self._float32_block, qp, FLOAT32_TARGET * tol, limits, start, beta)
            error = max(self._error(qp, rough), start.inherited_error)
            if (assess(qp, rough.beta, rough.score).violation + 2 * error <= tol).all():
                return replace(rough, float32_error=error)
            start, beta = rough, rough.beta
        # From zero, so that the scores owe nothing to float32.
        blank = replace(start, beta=np.zeros(len(qp)), score=-qp.linear, float32_error=np.inf)
        solution = self._run(self._float64_block, qp, tol, limits, blank, beta)
        return self._finish_singly(qp, tol, limits, solution)

    @cached_property
    def _float32_block(self) -> Values:
        return self._gram.block(np.arange(len(self._gram)))

    @cached_property
    def _float64_block(self) -> Values:
        return self._gram.exact().block(np.arange(len(self._gram)))

    def _run(
        self, block: Values, qp: QP, tol: Floats, limits: Limits, start: Solution, beta: Floats
    ) -> Solution:
        beta, score, steps = beta.copy(), start.score.copy(), start.steps.copy()
        sizes = np.diff(qp.starts)
        allowed = np.minimum(PATIENCE * sizes, limits.max_steps - steps)
        findings = np.zeros(qp.problems, np.uint8)

        def run(part: slice) -> None:
            own = qp.variables_of(part)
            point = start.beta[own], beta[own], score[own]
            most = allowed[part] * (not limits.is_late())
            taken, findings[part] = run_smo(block, qp.part(part), *point, tol[part], most)
            steps[part] += taken

        work = (sizes * (WORK_PER_PAIR * sizes + WORK_PER_VARIABLE)).sum()
        self._gram.workers.split(run, qp.problems, work)
        indefinite = start.indefinite or bool((findings & Finding.NEGATIVE_CURVATURE).any())
        stops = np.full(qp.problems, Stop.CONVERGED)
        return Solution(beta, score, steps, stops, indefinite, start.float32_error, start.history)

    def _error(self, qp: QP, solution: Solution) -> float:
        """float32's error in the problems where it should be worst."""
        size = qp.sum_by_problem(solution.beta**2)
        at_risk = qp.sum_by_problem(solution.beta**2 * self._gram.fragility()[qp.rows])
        errors = []
        for problem in {int(size.argmax()), int(at_risk.argmax())}:
            own = qp.variables_of(one := slice(problem, problem + 1))
            state = State(qp.part(one), solution.beta[own], solution.score[own])
            errors.append(sampled_error(self._gram, state, np.flatnonzero(state.beta), np.inf))
        return max(errors)

    def _finish_singly(self, qp: QP, tol: Floats, limits: Limits, solution: Solution) -> Solution:
        """Hand the problems that plain SMO has not clearly solved to the full solver."""
        lengths = np.sqrt(np.abs(self._gram.diagonal()))
        noise = (
            EPSILON * lengths.max() * qp.sum_by_problem(np.abs(solution.beta) * lengths[qp.rows])
        )
        violation = assess(qp, solution.beta, solution.score).violation
        unsettled = np.flatnonzero(
            ~(violation <= tol) | (noise > DRIFT_SHARE * tol) | limits.polish
        )
        solution.stops[unsettled] = Stop.MAX_TIME
        spent = solution.steps >= limits.max_steps
        solution.stops[spent & (violation > tol)] = Stop.MAX_ITER
        for problem in unsettled[solution.stops[unsettled] == Stop.MAX_TIME]:
            if limits.is_late():
                break
            own = qp.variables_of(one := slice(problem, problem + 1))
            alone, rows = qp.part(one).on_own_rows()
            point: tuple[Floats, Floats, Indices, Indices] = (
                solution.beta[own],
                solution.score[own],
                solution.steps[one],
                solution.stops[one],
            )
            gram = self._gram.exact().subset(rows)
            done = solve(gram, alone, tol[problem], limits, Solution(*point), point[0])
            solution.beta[own], solution.score[own] = done.beta, done.score
            solution.steps[one], solution.stops[one] = done.steps, done.stops
            solution = replace(solution, indefinite=solution.indefinite or done.indefinite)
        return solution
