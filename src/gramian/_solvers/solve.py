"""Solves one QP so that its certificate is true: float32 where it is safe, float64 where not."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from gramian._gram.gram import Gram
from gramian._gram.tiled import telling_sample
from gramian._gram.workers import Overdue
from gramian._solvers.certificate import Certificate
from gramian._solvers.continuation import through_smaller_boxes
from gramian._solvers.limits import Limits, Stop
from gramian._solvers.optimality import assess, blur
from gramian._solvers.qp import EPSILON, QP
from gramian._solvers.rounds import descend
from gramian._solvers.smo import RUNAWAY, Finding, Tally, polish
from gramian._solvers.state import State
from gramian._types import Floats, Indices

# float32 rounds aim this far under the tolerance, to leave room for their error. Once that has
# called for exact scores, a few more steps are cheaper than needing those again.
FLOAT32_TARGET, LATER_TARGET = 0.85, 0.6
SAMPLE_ROWS, FURTHEST_MOVED = 64, 12
# The worst error of all rows is taken to be at most this many times the sample's.
SAFETY = 2.5
# The same where the error is local: most of the sample then shows a negligible share of the worst.
LOCAL_SAFETY, NEGLIGIBLE = 6, 0.005
# Each float32 pass corrects the last, and errs in proportion to how far it moves. More than this
# many, or an error this many times the tolerance, show that float32 cannot resolve the problem.
MAX_FLOAT32_PASSES = 4
MAX_FLOAT32_ERROR = 300
# Going over to float64 computes all scores again. For this many rows that costs as much as one
# stalled block, so a larger problem bears with stalls until they have cost as much.
ROWS_PER_STALL = 8000
# The share of the objective that may stay in doubt. The certificate's bounds make room for it.
MAX_BLUR = 9e-6
# float64 scores drift too. They are computed afresh where rounding is above this share of `tol`.
DRIFT_SHARE = 0.01


@dataclass(frozen=True)
class Solution:
    beta: Floats
    score: Floats
    #: For each problem.
    steps: Indices
    stops: Indices
    #: Whether K showed negative curvature, so that the dual bounds nothing.
    indefinite: bool = False
    #: What float32 kernel values change in a score; infinite if they were not, or not fully, used.
    float32_error: float = 0.0
    #: A bound on the error that is left in each score. Infinite if there was no time to find them.
    doubt: Floats | float = 0.0
    #: Certificates from the start to just before the end.
    history: tuple[Certificate, ...] = ()

    @property
    def is_scored(self) -> bool:
        return bool(np.isfinite(self.doubt).all())

    @classmethod
    def at_zero(cls, qp: QP) -> "Solution":
        nothing = np.zeros(qp.problems, np.int64)
        return cls(np.zeros(len(qp)), -qp.linear, nothing, nothing)


def solve(
    gram: Gram, qp: QP, tol: float, limits: Limits, start: Solution, beta: Floats
) -> Solution:
    """Solve from the feasible point `beta`, whose scores are reached from those of `start`."""
    if not start.is_scored:
        start = Solution.at_zero(qp)
    state = State(qp, start.beta.copy(), start.score.copy())
    tally = Tally(int(start.steps[0]), stalls_left=(len(gram) // ROWS_PER_STALL) ** 2)
    run = _Run(state, tol, limits, tally, start)
    with contextlib.suppress(Overdue), gram.cached() as cached:
        try:
            if not np.array_equal(beta, start.beta):
                state.move(np.arange(len(qp)), beta, cached, limits.last_moment)
        except Overdue:
            return _unscored(gram, State(qp, beta.copy(), state.score), start.steps)
        if gram.is_exact or not run.in_float32(cached):
            run.in_float64(cached.exact())
    return Solution(
        state.beta,
        state.score,
        np.array([tally.steps]),
        np.array([run.verdict(gram)]),
        start.indefinite or Finding.NEGATIVE_CURVATURE in tally.findings,
        run.float32_error,
        run.doubt,
        start.history + tuple(run.history),
    )


def sampled_error(
    gram: Gram, state: State, variables: Indices, since: Floats | float, deadline: float
) -> float:
    """A bound on the error that these variables' scores have gathered since β was `since`.

    It comes from a sample in float64. Under a narrow kernel only the neighbours of the variables
    that moved furthest may err, so those, and the most fragile of them, put the bound to the test.
    """
    rows, fragility = state.qp.rows, gram.fragility()[state.qp.rows]
    sample = variables[telling_sample(fragility[variables], SAMPLE_ROWS)]
    moved = np.abs(np.bincount(rows, state.beta - since))[rows]
    both = np.r_[sample, _largest(moved), _largest(moved * fragility)]
    errors = np.abs(state.exact_scores(both, gram, deadline) - state.score[both])
    bound, worst = SAFETY * errors[: len(sample)].max(initial=0), errors.max(initial=0)
    is_local = worst > bound or 2 * np.count_nonzero(errors < NEGLIGIBLE * worst) > len(errors)
    return float(LOCAL_SAFETY * worst if is_local else bound)


def _largest(values: Floats) -> Indices:
    places = np.flatnonzero(values)
    count = min(FURTHEST_MOVED, len(places))
    return places[np.argpartition(values[places], -count)[-count:]] if count else places


def _unscored(gram: Gram, state: State, steps: Indices) -> Solution:
    """A start that there was no time to score. A sample of each group stands in for its level."""
    free = state.free()
    for group in state.groups():
        variables = np.arange(group.start, group.stop)
        variables = variables[free[group]] if free[group].any() else variables
        sample = variables[:: len(variables) // SAMPLE_ROWS + 1]
        state.score[group] = state.fresh_scores(sample, gram).mean()
    stops = np.array([Stop.MAX_TIME])
    return Solution(state.beta, state.score, steps, stops, float32_error=math.inf, doubt=math.inf)


class _Run:
    def __init__(
        self, state: State, tol: float, limits: Limits, tally: Tally, start: Solution
    ) -> None:
        self._state, self._tol, self._limits, self._tally = state, tol, limits, tally
        self._origin, self.float32_error = start.beta, start.float32_error
        self.doubt = np.broadcast_to(start.doubt, len(state.qp)).copy()
        self.history: list[Certificate] = []
        self._rounds = self._next_record = 0
        self._certified = False

    def in_float32(self, gram: Gram) -> bool:
        """Descend and correct the scores that matter, in turns. Say whether that was enough."""
        state, tol, deadline = self._state, self._tol, self._limits.last_moment
        since = self._origin
        for target in [FLOAT32_TARGET] + [LATER_TARGET] * (MAX_FLOAT32_PASSES - 1):
            descend(gram, state, target * tol, self._limits, self._tally, self._observe)
            is_spent = self._is_spent()
            if not is_spent and self._tally.findings & (Finding.NEEDS_FLOAT64 | Finding.UNBOUNDED):
                break
            error = sampled_error(gram, state, np.flatnonzero(state.movable(tol)), since, deadline)
            self.float32_error, since = max(self.float32_error, error), state.beta.copy()
            if is_spent:
                self.doubt += error
                return True
            if not error < MAX_FLOAT32_ERROR * tol:
                break
            self.doubt += error
            if len(near := self._in_need_of_exact_scores()):
                state.score[near], self.doubt[near] = state.exact_scores(near, gram, deadline), 0
            if state.violation(self.doubt) <= tol:
                self._certified = True
                return True
        self._tally.findings &= ~(Finding.NEEDS_FLOAT64 | Finding.UNBOUNDED)
        self._rescore(gram)
        return False

    def in_float64(self, exact: Gram) -> None:
        state, everything = self._state, np.arange(len(exact))
        if self.doubt.any():
            self._rescore(exact)
        self.float32_error = math.inf
        with exact.cached() as gram:
            self._descend_exactly(gram)
            if self._noise(gram) > DRIFT_SHARE * self._tol and not self._is_spent():
                self._rescore(gram)
                self._descend_exactly(gram)
            if self._limits.polish and state.violation() <= self._tol:
                polish(gram.block(everything), state, self._limits, gram.workers)
        self._certified = max(state.violation(), self._noise(exact)) <= self._tol

    def verdict(self, gram: Gram) -> Stop:
        qp = self._state.qp
        if self._certified:
            return Stop.CONVERGED
        if self._tally.steps >= self._limits.max_steps:
            return Stop.MAX_ITER
        if self._limits.is_late():
            return Stop.MAX_TIME
        lost = self._noise(gram) > RUNAWAY * np.abs(qp.linear).max()
        found = Finding.UNBOUNDED in self._tally.findings
        return Stop.UNBOUNDED if found or (qp.is_unlimited and lost) else Stop.ROUNDING

    def _in_need_of_exact_scores(self) -> Indices:
        """The variables whose doubt could hide a violation, or blurs the objective."""
        state, doubt = self._state, self.doubt
        needy = np.zeros(len(doubt), bool)
        if state.violation(doubt) > self._tol:
            needy |= state.movable(self._tol + 3 * doubt.max())
        objective = (state.beta * (state.score - state.qp.linear)).sum() / 2
        if blur(state.qp, state.beta, doubt)[0] > MAX_BLUR * abs(objective):
            needy |= state.beta != 0
        return np.flatnonzero(needy)

    def _descend_exactly(self, gram: Gram) -> None:
        state, limits, tally = self._state, self._limits, self._tally
        descend(gram, state, self._tol, limits, tally, self._observe)
        if Finding.CRAWLS in tally.findings:
            tally.findings &= ~Finding.CRAWLS
            if state.violation() > self._tol:
                through_smaller_boxes(gram, state, limits, tally)
                descend(gram, state, self._tol, limits, tally, self._observe)

    def _is_spent(self) -> bool:
        return self._limits.are_spent(self._tally.steps)

    def _noise(self, gram: Gram) -> float:
        return self._state.noise(EPSILON, gram.diagonal())

    def _rescore(self, gram: Gram) -> None:
        everything = np.arange(len(self._state.qp))
        self._state.score = self._state.exact_scores(everything, gram, self._limits.last_moment)
        self.doubt[:] = 0

    def _observe(self, violation: float) -> None:
        """Report each round, and certify ever fewer, so that a long fit has a short history."""
        self._limits.watch(violation)
        if self._rounds >= self._next_record:
            self._next_record = 1 + self._rounds * 4 // 3
            now = assess(self._state.qp, self._state.beta, self._state.score, self.doubt)
            self.history.append(now.certificate(False, self._tally.steps))
        self._rounds += 1
