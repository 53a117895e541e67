"""Variants of one QP, which differ only in their rows' costs, and are solved together.

Folds are such variants, and so are fits without one row: a row that is held out has the cost zero.
They have nearly the same support vectors, so each round of the decomposition method takes one
working set and one block of K for all of them, and one product K[:, moved] @ ΔB for all their
gradients. That product is in float64. It thus proves the solutions too, and gives the values at the
held-out rows.
"""

from dataclasses import replace

import numpy as np

from gramian._gram.blocks import Block
from gramian._gram.gram import EPSILON, Gram
from gramian._runtime.limits import Limits
from gramian._solvers.qp.blocks import SolverStats, Status, solve_blocks
from gramian._solvers.qp.kkt import Assessment, assess
from gramian._solvers.qp.problem import QP
from gramian._solvers.qp.solve import solve
from gramian._solvers.qp.state import State
from gramian._types import Floats, Indices

# On a larger block SMO waits for memory, and each problem's own small working sets are faster.
MAX_SHARED_SET = 2800
# A working set has the free and the violating variables, and those nearest to violating: this many
# times as many in all, and this many more.
GROWTH, EXTRA = 1.5, 100
# When C grows, it has all support vectors, or this many for each variable that last moved but at
# least so many. Other variables join them in this proportion.
SUPPORT_PER_MOVE, MIN_SUPPORT, OTHERS_PER_SUPPORT = 3, 1000, 0.3
# A first round may take this many steps for each of its variables, and each later round this many
# times more. Converging further is wasted while variables outside the set have yet to respond.
FIRST_STEPS, STEPS_GROWTH = 2, 4
# The first start is solved to this many times the tolerance, and blocks to this share of it.
ROUGH, TARGET = 50, 0.8
# Problems that need more rounds, or more of `solve_blocks`' bounded efforts, are solved one by one.
MAX_ROUNDS, MAX_EFFORTS = 12, 3
# So are those in which more variables than this move, since a working set has too few to spare.
MAX_MOVED = 2200


class NoFastPath(Exception):
    """These problems are better solved, or can only be solved, one fit at a time."""


class Variants:
    def __init__(self, gram: Gram, unit: QP, tol: float, limits: Limits) -> None:
        """`unit` is the problem for costs of one. It has one group, whose sum is zero."""
        self.rows = unit.rows[: np.count_nonzero(np.bincount(unit.rows))]
        self.unit, self._tol, self._limits = unit, tol, limits
        #: Each row's first variable, or −1.
        self.variable_of = np.full(len(gram), -1)
        self.variable_of[self.rows] = np.arange(len(self.rows))
        self._gram = self._block_gram = gram.subset(self.rows)
        #: False once shared rounds have ceased to pay. They do not for a larger C either.
        self.pays = True
        self._most_moved = len(unit)

    def for_costs(self, costs: Floats) -> QP:
        """One problem for each row of `costs`, which has a column for each row of K."""
        return _boxed(self.unit, self._bounds(costs))

    def seeded(self, solved: State, costs: Floats) -> Floats:
        """A feasible β for each variant, near one solution (DeCoste & Wagstaff, KDD 2000)."""
        # Only support vectors move, and those near the margin are the first to restore the sum.
        support = np.flatnonzero(solved.beta)
        order = support[np.argsort(-solved.kkt_violations()[support], kind="stable")]
        beta = np.zeros((len(costs), len(self.unit)))
        if len(order):
            bounds = self._bounds(costs, order)
            wanted = np.where(solved.free()[order], solved.beta[order], bounds)
            feasible = _boxed(self.unit.restricted_to(order), bounds).feasible(wanted.ravel())
            beta[:, order] = feasible.reshape(len(costs), -1)
        return beta.ravel()

    def from_zero(self, state: State, costs: Floats, stats: SolverStats) -> Assessment:
        """As `improve`, from a rough solution for the mean of the costs."""
        mean = self.for_costs(costs.mean(axis=0, keepdims=True))
        zero = State.at_zero(replace(mean, rows=self.variable_of[mean.rows]))
        tol = np.array([ROUGH * self._tol])
        rough = solve(self._gram, zero, zero.beta, tol, self._limits, objective=False)
        stats.table[:, 2] |= Status.NEGATIVE_CURVATURE * rough.indefinite
        count = np.count_nonzero(rough.state.beta) / 2
        chosen = _largest(rough.state.kkt_violations(), count + EXTRA)
        found = self.improve(state, self.seeded(rough.state, costs), chosen, stats)
        self._most_moved = len(self.unit)
        return found

    def near_margin(self, solved: State) -> Indices:
        """The variables that are likeliest to move when C grows."""
        violations = self._violations(solved)
        is_support = solved.beta.reshape(-1, len(self.unit)).any(axis=0)
        wanted = max(SUPPORT_PER_MOVE * self._most_moved, MIN_SUPPORT)
        room = (MAX_SHARED_SET - EXTRA) / (1 + OTHERS_PER_SUPPORT)
        count = min(wanted, room, int(np.count_nonzero(is_support)))
        is_chosen = np.zeros(len(violations), bool)
        is_chosen[_largest(np.where(is_support, violations, -np.inf), count)] = True
        violations[is_support] = -np.inf
        is_chosen[_largest(violations, OTHERS_PER_SUPPORT * count + EXTRA)] = True
        return np.flatnonzero(is_chosen)

    def active(self, state: State) -> Indices:
        """The variables that are free or violate their condition in any variant, and some more."""
        violations = self._violations(state)
        count = GROWTH * np.count_nonzero(violations > -self._tol) + EXTRA
        return _largest(violations, count)

    def improve(
        self, state: State, beta: Floats, chosen: Indices, stats: SolverStats
    ) -> Assessment:
        """Move `state` to `beta`, and on towards the optimum, first on the `chosen` variables.

        Afterwards each variant is within the tolerance or out of steps, unless `pays` is False.
        """
        count, tol, max_steps = state.qp.problems, self._tol, self._limits.max_steps
        beta, targets = beta.reshape(count, -1), np.full(count, TARGET * tol)
        shifted = np.flatnonzero((beta != state.beta.reshape(count, -1)).any(axis=0))
        if len(shifted) > min(len(chosen) / 2, MAX_SHARED_SET - len(chosen)):
            self._move(state, shifted, beta[:, shifted])
        elif len(shifted):
            chosen = np.union1d(chosen, shifted)
        self._most_moved = 0
        for number in range(1, MAX_ROUNDS + 1):
            steps = stats.steps.max() + FIRST_STEPS * STEPS_GROWTH ** (number - 1) * len(chosen)
            limits = replace(self._limits, max_steps=min(max_steps, int(steps)))
            to = beta.take(chosen, axis=1)
            is_easy = self._solve_block(state, chosen, to, targets, limits, stats)
            self._most_moved = max(self._most_moved, moved := self._move(state, chosen, to))
            self.pays = is_easy and moved <= MAX_MOVED and number < MAX_ROUNDS
            found = assess(state)
            is_done = (found.violation <= tol) | (stats.steps >= max_steps)
            if is_done.all() or not self.pays:
                break
            beta, chosen = state.beta.reshape(count, -1), self.active(state)
            targets = np.where(is_done, np.inf, TARGET * tol)
        return found

    def _solve_block(
        self,
        state: State,
        chosen: Indices,
        beta: Floats,
        targets: Floats,
        limits: Limits,
        stats: SolverStats,
    ) -> bool:
        """Improve `beta`, the chosen variables' values. False if SMO is too slow on this block."""
        gram, qp = self._block_gram, self.unit.restricted_to(chosen)
        arrays = state.qp.lower, state.qp.upper, state.beta, state.neg_gradient, state.error
        lower, upper, origin, *gradient = (a.reshape(len(beta), -1).take(chosen, 1) for a in arrays)
        block = Block.of(gram, self.variable_of[qp.rows], limits.deadline)
        qp = replace(qp, rows=np.arange(len(chosen))).repeated(lower, upper)
        part = State(qp, beta.ravel(), gradient[0].ravel(), gradient[1].ravel())
        for _ in range(MAX_EFFORTS):
            solve_blocks(block, part, origin.ravel(), targets, limits, stats, gram.pool)
            is_stalled = stats.found(Status.STALLED)
            if not (unfinished := stats.found(Status.UNFINISHED) & ~is_stalled).any():
                break
            origin, targets = part.beta.copy(), np.where(unfinished, targets, np.inf)
        stats.forget(Status.STALLED | Status.UNFINISHED)
        if is_stalled.any():
            self._block_gram = gram.to_float64()
        return not unfinished.any() and not (is_stalled.any() and gram.is_float64)

    def _move(self, state: State, variables: Indices, to: Floats) -> int:
        """Set these variables in each variant, and update the gradients. Returns how many moved."""
        beta = state.beta.reshape(len(to), -1)
        change = to - beta[:, variables]
        if not len(moved := np.flatnonzero(change.any(axis=0))):
            return 0
        columns = self.variable_of[self.unit.rows[variables[moved]]]
        sums, errors = self._gram.float64_matmul(
            columns, change.take(moved, axis=1), self._limits.deadline
        )
        beta[:, variables], by_row = to, (len(to), -1, len(self._gram))
        neg_gradient, error = state.neg_gradient.reshape(by_row), state.error.reshape(by_row)
        neg_gradient -= sums.T[:, None]
        if not (largest := max(neg_gradient.max(), -neg_gradient.min())) < np.inf:
            raise NoFastPath
        error += errors + EPSILON * largest
        return len(moved)

    def _bounds(self, costs: Floats, variables: Indices | slice = slice(None)) -> Floats:
        signs = self.unit.lower[variables] + self.unit.upper[variables]
        return signs * costs.take(self.unit.rows[variables], axis=1)

    def _violations(self, state: State) -> Floats:
        """Each variable's largest KKT violation in any variant."""
        return np.asarray(state.kkt_violations().reshape(-1, len(self.unit)).max(axis=0))


def _boxed(qp: QP, bounds: Floats) -> QP:
    return qp.repeated(np.minimum(bounds, 0), np.maximum(bounds, 0))


def _largest(values: Floats, count: float) -> Indices:
    """The rising places of the `count` largest values, or of as many as a working set holds."""
    rest = len(values) - int(min(count, MAX_SHARED_SET, len(values)))
    return np.sort(np.argpartition(values, max(0, rest - 1))[rest:])
