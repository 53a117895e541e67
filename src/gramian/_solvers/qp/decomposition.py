"""The decomposition method, for one QP of any size (Osuna, Freund & Girosi, NNSP 1997).

Each round chooses a working set, solves for it on its block of K, and updates the whole gradient.

Shrinking is a recursion: the variables that can still move are solved as a problem of their own,
in which a step updates only their gradient. The rest is updated once, at the end, and any variables
that then violate join the next subproblem.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gramian._engine.layout import distinct
from gramian._gram.blocks import Block
from gramian._gram.gram import Gram
from gramian._gram.memory import empty_block
from gramian._native import native
from gramian._native.loops import Budget, WorkingSet
from gramian._runtime.limits import Limits
from gramian._runtime.thread_pool import MOST_WORK_PER_TASK
from gramian._solvers.qp.blocks import SolverStats, Status, solve_blocks
from gramian._solvers.qp.state import State
from gramian._types import Indices

# A problem of up to this many variables is solved as one block.
WHOLE_BLOCK = 1600
# A native call takes up to this many rounds, and does about this much work. Where a single round
# could do more, Python takes it in steps, so that Ctrl-C and deadlines stay prompt.
ROUNDS_AT_ONCE, WORK_AT_ONCE = 16, 4 * MOST_WORK_PER_TASK

# A problem of up to this many variables gains less by shrinking than the extra rounds cost.
MAX_UNSHRUNK = 6000
# From nothing, a rough fit to this share of the rows shows which of the others will matter.
SAMPLE_SHARE, SAMPLE_REDUCTION = 0.25, 0.2
# A subproblem holds the free and the violating variables, and those nearest to violating: this
# many times as many in all, and this many more.
GROWTH, EXTRA = 1.7, 500
# Further ones fill it up to this share of the variables, or to this many times that number.
LEAST_SHARE, MOST_SPARE = 0.2, 6
# It is not worth making above this share.
MOST_SHARE = 0.6
# While the other variables may still respond, a subproblem only reduces its violation this much.
REDUCTION = 0.05
# One that would stop within this factor of the tolerance goes all the way instead, and a little
# beyond, so that the others' response does not call for another.
NEARLY_THERE, BEYOND = 10, 0.9
# A subproblem leaves the rest of the time for carrying its result to the other rows.
SUBPROBLEM_TIME_SHARE = 0.7

# Estimating the rounding, and checking that the objective still falls, each take a few passes.
ROUNDS_BETWEEN_ESTIMATES, ROUNDS_BETWEEN_CHECKS = 4, 64
# Errors of float32 values mostly cancel. Sums show about this share of the usual one.
FLOAT32_IN_SUMS = 0.15
# Going over to float64 computes the whole gradient again. For this many rows that costs as much as
# one stalled block, so a larger problem bears with stalls until they have cost as much.
ROWS_PER_STALL = 8000
# A solve that has taken this many Newton steps is slow, and smaller boxes may be the faster way.
SLOW_NEWTON_STEPS = 24
# The box grows this much from stage to stage. A power of two keeps variables exactly on bounds.
BOX_FACTOR = 32.0
# A stage is solved to this share of the spread of the linear term.
STAGE_TOL = 1e-3

Callback = Callable[[float], None]


class Decomposition:
    """One problem's search. `DeadlineExceeded` may end a round, and leaves the state valid."""

    def __init__(self, gram: Gram, stats: SolverStats) -> None:
        self._gram, self._stats = gram, stats
        self._stalls_left = (len(gram) // ROWS_PER_STALL) ** 2
        self._newton_limit: float = SLOW_NEWTON_STEPS

    def run(self, state: State, tol: float, limits: Limits, callback: Callback) -> None:
        """Go on until the violation is under `tol` or lost in rounding, or a limit is met."""
        self._decompose(self._gram, state, tol, limits, callback)
        if self._stats.newton_steps[0] >= self._newton_limit:
            self._newton_limit = math.inf
            if state.max_violation() > tol:
                self._through_smaller_boxes(state, replace(limits, polish=False))
                self._decompose(self._gram, state, tol, limits, callback)

    def _decompose(
        self, gram: Gram, state: State, tol: float, limits: Limits, callback: Callback | None = None
    ) -> None:
        working_set = native.new_working_set(state.arrays, len(gram))
        shrinking, stopping = _Shrinking(state, gram, limits), _Stopping(state, gram, tol)
        whole = None
        for violation in stopping:
            if callback:
                callback(violation)
            if self._must_stop(limits):
                return
            if len(state.qp) <= WHOLE_BLOCK:
                whole = whole or Block.of(gram, np.arange(len(gram)), limits.last_moment)
                before, target = state.beta.copy(), np.array([stopping.tol])
                solve_blocks(whole, state, before, target, limits, self._stats, gram.pool)
                stopping.rounds += not np.array_equal(before, state.beta)
                continue
            subproblem = shrinking.choose(violation, stopping.tol)
            if subproblem and self._solve_apart(gram, state, *subproblem, limits):
                working_set.restart()
                stopping.rounds += 1
                continue
            # At first each round is reported, so that a short fit has a history too.
            most = min(1 + stopping.rounds // 2, ROUNDS_AT_ONCE) if callback else ROUNDS_AT_ONCE
            seconds = limits.deadline - time.monotonic()
            budget = Budget(most, WORK_AT_ONCE / gram.cost, shrinking.max_active, seconds)
            stopping.rounds += self._take_rounds(gram, working_set, stopping, budget, limits)

    def _take_rounds(
        self, gram: Gram, chosen: WorkingSet, stopping: "_Stopping", budget: Budget, limits: Limits
    ) -> int:
        """Returns how many moved a variable."""
        deadline, stats, tol = limits.last_moment, self._stats.table[0], stopping.tol
        work = len(gram) * native.MAX_WORKING_SET * gram.cost
        if work <= WORK_AT_ONCE and (native_gram := gram.native(stopping.rounds)):
            gram.pool.check()
            block, team = empty_block(native.MAX_WORKING_SET + 1, gram.dtype), gram.pool.team(work)
            return chosen.run(native_gram, block, tol, limits.max_steps, budget, stats, team)
        similarity = None
        if (row := chosen.begin()) >= 0:
            similarity = gram.product(np.array([row]), np.ones(1), deadline).values
        rows = chosen.choose(similarity)
        if step := chosen.solve(gram.block(rows, deadline), tol, limits.max_steps, stats):
            chosen.apply(*gram.product(*step, deadline))
        return step is not None

    def _solve_apart(
        self, gram: Gram, state: State, variables: Indices, tol: float, limits: Limits
    ) -> bool:
        """Returns whether a variable moved."""
        part = state.restricted_to(variables)
        rows, places = distinct(part.qp.rows)
        with gram.subset(rows).cached() as subset:
            own_limits = limits.with_time_share(SUBPROBLEM_TIME_SHARE)
            self._decompose(subset, part.with_rows(places), tol, own_limits)
        if np.array_equal(part.beta, state.beta[variables]):
            return False
        state.take_over(variables, part, gram, limits.last_moment)
        return True

    def _must_stop(self, limits: Limits) -> bool:
        steps, newton_steps, status = self._stats.table[0].tolist()
        if status & int(Status.STALLED):
            if not self._stalls_left:
                return True
            self._stalls_left -= 1
            self._stats.forget(Status.STALLED)
        is_stuck = status & int(Status.UNBOUNDED) or newton_steps >= self._newton_limit
        return bool(is_stuck or limits.are_spent(steps))

    def _through_smaller_boxes(self, state: State, limits: Limits) -> None:
        """Continuation: move to the scaled solution of the box one stage smaller.

        Where K has low rank, few variables are free at a time, and each has far to go between its
        bounds. A smaller box puts nearly the same variables on their bounds in a few short steps.
        """
        gram, spread = self._gram, float(np.ptp(state.qp.linear))
        stiffness = (state.qp.upper - state.qp.lower).max() * np.abs(gram.diagonal()).mean()
        if not 0 < BOX_FACTOR * spread < stiffness < math.inf:
            return
        stages = int(math.log(stiffness / spread, BOX_FACTOR))
        stage = _scaled(state, BOX_FACTOR**-stages)
        for _ in range(stages):
            self._decompose(gram, stage, STAGE_TOL * spread, limits)
            if limits.are_spent(self._stats.steps[0]):
                return
            stage = _scaled(stage, BOX_FACTOR)
        # Scaling has magnified the gradient's rounding too.
        stage.recompute(np.arange(len(state.qp)), gram, limits.last_moment)
        state.beta[:], state.error[:] = stage.beta, stage.error
        state.neg_gradient[:] = stage.neg_gradient


class _Shrinking:
    """Chooses the variables that are worth solving for as a problem of their own."""

    def __init__(self, state: State, gram: Gram, limits: Limits) -> None:
        self._state, self._gram = state, gram
        self._is_wanted = limits.shrinking and len(state.qp) > MAX_UNSHRUNK
        self._may_sample, self._is_settling = self._is_wanted and not state.beta.any(), False

    @property
    def max_active(self) -> int:
        """The most free or violating variables with which shrinking pays, or −1."""
        if not self._is_wanted or self._gram.reuses_rows():
            return -1
        return int((MOST_SHARE * len(self._state.qp) - EXTRA) / GROWTH)

    def choose(self, violation: float, tol: float) -> tuple[Indices, float] | None:
        """The variables, and the violation to solve them to."""
        state, max_active = self._state, self.max_active
        if max_active < 0:
            return None
        if self._may_sample:
            self._may_sample, reduction = False, SAMPLE_REDUCTION
            draws = np.random.default_rng(0).random(len(self._gram))
            chosen = draws[state.qp.rows] < SAMPLE_SHARE
        elif (active := native.count_active(state.arrays)) <= max_active:
            needed = int(GROWTH * active) + EXTRA
            count = max(needed, min(int(LEAST_SHARE * len(state.qp)), MOST_SPARE * needed))
            # After one subproblem, and with room to spare, the next is likely to be the last.
            reduction = 0 if self._is_settling and count > needed else REDUCTION
            self._is_settling, violations = True, state.kkt_violations()
            least = np.partition(violations, -count)[-count]
            chosen = violations > least
            chosen[np.flatnonzero(violations == least)[: count - np.count_nonzero(chosen)]] = True
        else:
            return None
        target = reduction * violation
        return np.flatnonzero(chosen), BEYOND * tol if target < NEARLY_THERE * tol else target


class _Stopping:
    """Yields the violation for as long as it is above `tol`, and rounds still make progress."""

    def __init__(self, state: State, gram: Gram, tol: float) -> None:
        self._state, self._gram = state, gram
        #: The tolerance, or the violation that rounding alone could cause if that is larger.
        self.tol = tol
        #: The caller counts here each round that moves a variable.
        self.rounds = 0

    def __iter__(self) -> Iterator[float]:
        state, gram, wanted = self._state, self._gram, self.tol
        last_beta, last_slopes = state.beta.copy(), state.neg_gradient.copy()
        # A float64 gradient is as good as β allows. A float32 one is as good as it was on entry.
        since = None if gram.is_float64 else last_beta
        roundoff = gram.rounding / 2 * (1 if gram.is_float64 else FLOAT32_IN_SUMS)
        estimated = checked = 0
        while (violation := state.max_violation()) > self.tol:
            before = self.rounds
            yield violation
            if self.rounds == before:
                return
            if self.rounds >= estimated + ROUNDS_BETWEEN_ESTIMATES:
                floor = native.rounding_floor(state.arrays, gram.diagonal(), roundoff, since)
                self.tol, estimated = max(wanted, floor), self.rounds
            if self.rounds >= checked + ROUNDS_BETWEEN_CHECKS:
                # f(last) − f(β) = Δβᵀ(−∇f(last) − ∇f(β)) / 2, as for any quadratic.
                slopes = last_slopes + state.neg_gradient
                if not ((state.beta - last_beta) * slopes).sum() > 0:
                    return
                last_beta, last_slopes = state.beta.copy(), state.neg_gradient.copy()
                checked = self.rounds


def _scaled(state: State, by: float) -> State:
    qp = state.qp
    return state.scaled(
        by, replace(qp, lower=by * qp.lower, upper=by * qp.upper, sums=by * qp.sums)
    )
