"""Solves many small QPs on stored blocks, with no Python between one problem and the next."""

from dataclasses import dataclass, replace

import numpy as np

from gramian._gram.bands import Bands
from gramian._solvers.limits import Limits, Stop
from gramian._solvers.optimality import violations
from gramian._solvers.qp import EPSILON, QP
from gramian._solvers.smo import PATIENCE, Finding, run_smo
from gramian._solvers.solve import DRIFT_SHARE, FLOAT32_TARGET, Solution, sampled_error, solve
from gramian._solvers.state import State
from gramian._types import Floats

# Problems with fewer variables than this spend their time in SMO, where float32 gains nothing.
MIN_SIZE_FOR_FLOAT32 = 64
# The work of SMO for each pair of variables, and for each variable, in `Workers`' units.
WORK_PER_PAIR, WORK_PER_VARIABLE = 20, 5000


@dataclass(frozen=True)
class Piece:
    """Consecutive problems whose rows all lie in the bands `one` and `other`."""

    problems: slice
    one: int
    other: int


class Batch:
    def __init__(self, bands: Bands, pieces: list[Piece]) -> None:
        self._bands, self._pieces, self._gram = bands, pieces, bands.gram

    def solve(self, qp: QP, tol: Floats, limits: Limits, start: Solution, beta: Floats) -> Solution:
        """As `solve.solve`, with a tolerance for each problem."""
        if limits.is_late() and np.array_equal(beta, start.beta):
            return replace(start, stops=np.full(qp.problems, Stop.MAX_TIME))
        if not self._gram.is_exact and len(qp) >= MIN_SIZE_FOR_FLOAT32 * qp.problems:
            rough = self._run(qp, FLOAT32_TARGET * tol, limits, start, beta, exact=False)
            violation = violations(qp, rough.beta, rough.score)
            if limits.is_late():
                return replace(rough, stops=np.where(violation > tol, Stop.MAX_TIME, rough.stops))
            error = max(self._error(qp, rough), float(np.max(start.doubt)))
            if (violation + 2 * error <= tol).all():
                return replace(rough, float32_error=error, doubt=error)
            start, beta = rough, rough.beta
        # From zero, so that the scores owe nothing to float32.
        blank = replace(Solution.at_zero(qp), steps=start.steps, float32_error=np.inf)
        return self._finish_singly(qp, tol, limits, self._run(qp, tol, limits, blank, beta, True))

    def _run(
        self, qp: QP, tol: Floats, limits: Limits, start: Solution, beta: Floats, exact: bool
    ) -> Solution:
        beta, score, steps = beta.copy(), start.score.copy(), start.steps.copy()
        sizes, workers = np.diff(qp.starts), self._gram.workers
        allowed = np.minimum(PATIENCE * sizes, limits.max_steps - steps)
        work = np.cumsum(np.r_[0, sizes * (WORK_PER_PAIR * sizes + WORK_PER_VARIABLE)])
        findings = np.zeros(qp.problems, np.uint8)

        def run_piece(piece: Piece) -> None:
            first, last = piece.problems.start, piece.problems.stop
            own = qp.variables_of(piece.problems)
            if limits.is_late() and np.array_equal(beta[own], start.beta[own]):
                return
            block = self._bands.block(piece.one, piece.other, exact)

            def run(part: slice) -> None:
                own = qp.variables_of(some := slice(first + part.start, first + part.stop))
                local = replace(qp.part(some), rows=self._bands.places(qp.rows[own], piece.one))
                point = start.beta[own], beta[own], score[own]
                most = allowed[some] * (not limits.is_late())
                taken, findings[some] = run_smo(block, local, *point, tol[some], most)
                steps[some] += taken

            workers.split(run, last - first, work[last] - work[first])

        workers.map(run_piece, self._pieces)
        indefinite = start.indefinite or bool((findings & Finding.NEGATIVE_CURVATURE).any())
        stops = np.full(qp.problems, Stop.CONVERGED)
        return replace(
            start, beta=beta, score=score, steps=steps, stops=stops, indefinite=indefinite
        )

    def _error(self, qp: QP, solution: Solution) -> float:
        """float32's error in the problems where it should be worst."""
        size = qp.sum_by_problem(solution.beta**2)
        at_risk = qp.sum_by_problem(solution.beta**2 * self._gram.fragility()[qp.rows])
        errors = []
        for problem in {int(size.argmax()), int(at_risk.argmax())}:
            own = qp.variables_of(one := slice(problem, problem + 1))
            state = State(qp.part(one), solution.beta[own], solution.score[own])
            errors.append(sampled_error(self._gram, state, np.flatnonzero(state.beta), 0, np.inf))
        return max(errors)

    def _finish_singly(self, qp: QP, tol: Floats, limits: Limits, rough: Solution) -> Solution:
        """Hand the problems that plain SMO has not clearly solved to the full solver."""
        beta, score, steps, stops = rough.beta, rough.score, rough.steps, rough.stops
        lengths = np.sqrt(np.abs(self._gram.diagonal()))
        noise = EPSILON * lengths.max() * qp.sum_by_problem(np.abs(beta) * lengths[qp.rows])
        unsolved = ~(violations(qp, beta, score) <= tol)
        reasons = np.where(steps >= limits.max_steps, Stop.MAX_ITER, Stop.MAX_TIME)
        stops[unsolved] = reasons[unsolved]
        indefinite = rough.indefinite
        for problem in np.flatnonzero(unsolved | (noise > DRIFT_SHARE * tol) | limits.polish):
            if limits.is_late() or stops[problem] == Stop.MAX_ITER:
                continue
            own = qp.variables_of(one := slice(problem, problem + 1))
            alone, rows = qp.part(one).on_own_rows()
            start = Solution(beta[own], score[own], steps[one], stops[one])
            gram = self._gram.exact().subset(rows)
            done = solve(gram, alone, tol[problem], limits, start, start.beta)
            beta[own], score[own] = done.beta, done.score
            steps[one], stops[one] = done.steps, done.stops
            indefinite |= done.indefinite
        return replace(rough, indefinite=indefinite)
