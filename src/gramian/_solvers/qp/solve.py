"""Solves one QP or many: search in any precision, then prove in float64."""

import contextlib
import functools
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramian._engine.layout import distinct
from gramian._gram.blocks import Piece, WholeMatrix
from gramian._gram.gram import Gram
from gramian._runtime.limits import Limits, Stop
from gramian._runtime.thread_pool import DeadlineExceeded
from gramian._solvers.certificate import Certificate
from gramian._solvers.qp.blocks import SolverStats, Status, solve_blocks
from gramian._solvers.qp.decomposition import WHOLE_BLOCK, Decomposition
from gramian._solvers.qp.kkt import NEGLIGIBLE, Assessment, Proof, assess
from gramian._solvers.qp.state import State
from gramian._types import Floats, Indices

# Each search aims at this share of the tolerance, which leaves room for the gradient's error. It
# starts from the gradient that the last proof corrected, and errs by how far it moves from there.
FLOAT32_TARGETS, FLOAT64_TARGETS = (0.85, 0.6, 0.6, 0.6), (0.98, 0.6, 0.1)
# A proof that finds this many times the tolerance shows that float32 cannot resolve the problem.
MAX_FLOAT32_VIOLATION = 300
# Smaller problems spend their time in SMO and in the proof, where float32 gains nothing.
MIN_SIZE_FOR_FLOAT32 = 250
# Up to this many small problems have a history, of up to this many entries.
MAX_PROBLEMS_WITH_HISTORY, HISTORY = 50, 16
# Without bounds, coefficients whose rounding is this share of the linear term have run away.
RUNAWAY = 1e-4
# Where time runs out before the gradient is known, this many of its entries give the intercept.
SAMPLE_ROWS = 64
NOTHING = np.empty(0)


class QPSolution(NamedTuple):
    state: State
    assessment: Assessment
    #: For each problem.
    steps: Indices
    stops: Indices
    #: Whether K showed negative curvature, so that the dual bounds nothing.
    indefinite: bool
    #: Certificates from the start to just before the end.
    history: tuple[Certificate, ...]

    @property
    def stop(self) -> Stop:
        return Stop(max(self.stops.tolist())) if np.count_nonzero(self.stops) else Stop.CONVERGED

    @property
    def certificates(self) -> tuple[Certificate, ...]:
        """The history, and the certificate of the solution."""
        return *self.history, self.assessment.certificate(not self.stop, sum(self.steps.tolist()))


def solve(
    gram: Gram,
    start: State,
    beta: Floats,
    tol: Floats,
    limits: Limits,
    *,
    pieces: Sequence[Piece] | None = None,
    earlier: QPSolution | None = None,
    objective: bool = True,
) -> QPSolution:
    """Solve `start.qp` from the feasible point `beta`, to a proved violation of at most `tol`.

    Parameters
    ----------
    start : a point whose gradient is known, from which that of `beta` is reached.
    pieces : the problems whose block of K is at hand. The others are decomposed.
    earlier : a solve that this one continues, with its steps and its history.
    objective : whether a history, and tight bounds on the objective, are wanted.
    """
    qp = start.qp
    if pieces is None:
        pieces = [WholeMatrix(gram).piece(qp.problems)] * (len(qp) <= WHOLE_BLOCK)
    solver = _Solver(gram, start, beta, tol, limits, pieces, earlier, objective)
    try:
        if not gram.is_float64 and len(qp) >= MIN_SIZE_FOR_FLOAT32 * qp.problems:
            solver.search_and_prove(gram, FLOAT32_TARGETS)
            solver.forget_float32()
        if len(solver.pending):
            solver.search_and_prove(gram.to_float64(), FLOAT64_TARGETS)
        if objective:
            solver.proof.settle_objective()
        assessment = solver.proof.assessment
    except DeadlineExceeded:
        assessment = assess(solver.state)
    stats = solver.stats
    indefinite = bool(earlier and earlier.indefinite) or (
        not stats.is_regular() and bool(stats.found(Status.NEGATIVE_CURVATURE).any())
    )
    stops, history = solver.stops(assessment), tuple(solver.history)
    return QPSolution(solver.state, assessment, stats.steps, stops, indefinite, history)


class _Solver:
    #: Of the present point, after the first search.
    proof: Proof

    def __init__(
        self,
        gram: Gram,
        start: State,
        beta: Floats,
        tol: Floats,
        limits: Limits,
        pieces: Sequence[Piece],
        earlier: QPSolution | None,
        objective: bool,
    ) -> None:
        qp = start.qp
        self._gram, self._tol, self._limits, self._pieces = gram, tol, limits, pieces
        self._objective, self._least_tol = objective, min(tol.tolist())
        #: Where the next search starts, if not at the state's point.
        self._start: Floats | None = beta
        self.state = start.copy_for(qp)
        self.stats = SolverStats(np.zeros((qp.problems, 3), np.int64))
        if earlier:
            self.stats.steps[:] = earlier.steps
        self.history = list(earlier.history if earlier else ())
        self._rounds = self._next_record = 0
        #: Each problem's tolerance, or infinity where no search can bring it further. Empty once
        #: that holds for all.
        self.pending = tol

    def forget_float32(self) -> None:
        """Clear what float32 has left in the problems that go on in float64."""
        if len(self.pending):
            state = self.state
            self.stats.forget(Status.STALLED | Status.UNBOUNDED)
            is_rough = state.error > NEGLIGIBLE * state.qp.spread_by_problem(self.pending)
            state.recompute(np.flatnonzero(is_rough), self._gram, self._limits.last_moment)

    def stops(self, assessment: Assessment) -> Indices:
        stops, qp = np.zeros(len(self._tol), np.int64), self.state.qp
        if assessment.max_violation <= self._least_tol:
            return stops
        failed = ~(assessment.violation <= self._tol)
        stops[failed] = Stop.MAX_TIME if self._limits.is_late() else Stop.ROUNDING
        if not self._limits.is_late():
            lost = self.state.error > RUNAWAY * np.abs(qp.linear).max()
            ran_away = np.logical_or.reduceat(lost & qp.is_unlimited, qp.starts[:-1])
            stops[failed & (ran_away | self.stats.found(Status.UNBOUNDED))] = Stop.UNBOUNDED
        stops[failed & (self.stats.steps >= self._limits.max_steps)] = Stop.MAX_ITER
        return stops

    def search_and_prove(self, gram: Gram, targets: Sequence[float]) -> None:
        """In turns, until all is proved or this Gram's precision is of no more use."""
        limits, stats, tol, state = self._limits, self.stats, self._tol, self.state
        for target in targets:
            self._search(gram, target * self.pending)
            self.proof = proof = Proof(state, gram, limits.last_moment)
            if proof.assessment.max_violation <= self._least_tol:
                self.pending = NOTHING
                return
            may_go_on = (stats.steps < limits.max_steps) & (not limits.is_late())
            is_stuck = may_go_on & stats.found(Status.STALLED | Status.UNBOUNDED)
            proof.settle_violation(tol if gram.is_float64 else np.where(is_stuck, np.inf, tol))
            violation = proof.assessment.violation
            if not (is_pending := may_go_on & (violation > tol)).any():
                self.pending = NOTHING
                return
            self.pending = np.where(is_pending, tol, np.inf)
            if proof.assessment.max_violation == np.inf:
                # The sums may have kept the rounding of a start that was far larger.
                self._start = state.qp.feasible(state.beta)
            is_stuck |= (violation > MAX_FLOAT32_VIOLATION * tol) & (not gram.is_float64)
            if not (is_pending & ~is_stuck).any():
                return

    def _search(self, gram: Gram, targets: Floats) -> None:
        """Improve each problem that has a finite target."""
        problems, stats = self.state.qp.problems, self.stats
        if self._pieces:
            is_recorded = self._objective and not self.history
            length = HISTORY * (is_recorded and problems <= MAX_PROBLEMS_WITH_HISTORY)
            records = np.zeros((problems, length, 4))
            if self._start is not None and time.monotonic() > self._limits.last_moment:
                _move_without_gradient(self._start, self.state, gram)
            solve_piece = functools.partial(self._solve_piece, gram, targets, records)
            gram.pool.map(solve_piece, self._pieces)
            self._start = None
            self.history += _certificates(records) if length else ()
            if stats.is_regular():
                return
        left = np.isfinite(targets) & (stats.found(Status.UNFINISHED) | (not self._pieces))
        if gram.is_float64:
            # There, SMO stalls only among more free variables than a Newton step takes.
            stats.forget(Status.STALLED)
        for problem in np.flatnonzero(left & ~stats.found(Status.STALLED)).tolist():
            self._decompose(gram, problem, targets[problem])
        self._start = None

    def _solve_piece(self, gram: Gram, targets: Floats, records: Floats, piece: Piece) -> None:
        own, limits = piece.problems, self._limits
        state, targets = self.state.part(own), targets[own]
        if min(targets.tolist()) == np.inf:
            return
        origin = state.beta.copy()
        if self._start is not None:
            start = self._start[self.state.qp.variables_of(own)]
            if limits.is_late() and np.array_equal(origin, start):
                return
        elif limits.is_late():
            return
        block, places = piece.load(state.qp.rows, gram.is_float64)
        if self._start is not None:
            state.beta[:] = start
        state, stats = state.with_rows(places), self.stats.part(own)
        solve_blocks(block, state, origin, targets, limits, stats, gram.pool, records[own].ravel())

    def _decompose(self, gram: Gram, problem: int, tol: float) -> None:
        one = slice(problem, problem + 1)
        state, limits = self.state.part(one), self._limits
        rows, places = distinct(state.qp.rows)
        if len(rows) < len(gram) and not (gram.reuses_rows() and len(rows) > WHOLE_BLOCK):
            gram, state = gram.subset(rows), state.with_rows(places)
        with contextlib.suppress(DeadlineExceeded), gram.cached() as cached:
            if self._start is not None:
                _move_to(self._start[self.state.qp.variables_of(one)], state, cached, limits)
            Decomposition(cached, self.stats.part(one)).run(state, tol, limits, self._record)

    def _record(self, violation: float) -> None:
        """Report each round, and certify ever fewer, so that a long fit has a short history."""
        self._limits.callback(violation)
        if self._objective and self.state.qp.problems == 1 and self._rounds >= self._next_record:
            self._next_record = 1 + self._rounds * 4 // 3
            self.history.append(assess(self.state).certificate(False, int(self.stats.steps[0])))
        self._rounds += 1


def _move_to(beta: Floats, state: State, gram: Gram, limits: Limits) -> None:
    if not len(moved := np.flatnonzero(beta != state.beta)):
        return
    try:
        state.move(moved, beta[moved], gram, limits.last_moment)
    except DeadlineExceeded:
        _move_without_gradient(beta, state, gram)


def _move_without_gradient(beta: Floats, state: State, gram: Gram) -> None:
    """Where time has run out, nothing is proved, and a sample gives each multiplier."""
    if np.array_equal(beta, state.beta):
        return
    state.beta[:], qp = beta, state.qp
    free, count = state.free(), max(1, SAMPLE_ROWS // qp.problems)
    usable = np.flatnonzero(free | (qp.spread_by_group(qp.sum_by_group(free.astype(float))) == 0))
    starts = usable.searchsorted(qp.offsets)[:, None]
    samples = usable[starts[:-1] + np.arange(count) * np.diff(starts, axis=0) // count]
    state.recompute(np.unique(samples), gram, np.inf)
    state.neg_gradient[:] = qp.spread_by_group(state.neg_gradient[samples].mean(axis=1))
    state.error[:] = np.inf
    raise DeadlineExceeded


def _certificates(records: Floats) -> list[Certificate]:
    """One history from those of several problems, without the repeats of its last entry."""
    primal, dual, _, steps = records.sum(axis=0).T.tolist()
    violation, count = records[:, :, 2].max(axis=0).tolist(), steps.index(steps[-1])
    entries = zip(primal[:count], dual, violation, steps, strict=False)
    return [Certificate(upper, lower, worst, False, int(n)) for upper, lower, worst, n in entries]
