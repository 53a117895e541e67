"""Solves variants of one QP side by side: its folds, or the rows left out one at a time.

The variants differ only in their bounds, and nearly the same variables matter to all of them. So
in each round one pass over K updates all their scores, and each NumPy call is paid once. Where K is
stored, it serves them all. Arrays have a row for each variant.
"""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from gramian._solvers.limits import Limits, Stop
from gramian._solvers.optimality import BOUND_SLACK
from gramian._solvers.qp import QP
from gramian._solvers.smo import Finding, run_smo
from gramian._solvers.solve import Solution, solve
from gramian._training.kernel_values import KernelValues, Unshareable
from gramian._types import Floats, Indices, Mask, Values

# A working set holds the free variables and this share more, for the violators this many times
# their number, and this many others that are near to violating. But its newcomers have a limit.
ROOM, GROWTH, EXTRA, MOST_NEWCOMERS = 0.05, 1.5, 64, 768
# The variants share one working set if it has up to this many times the variables of their own,
# and this many more. Measured: the blocks saved then outweigh SMO's longer steps.
POOLED_GROWTH, POOLED_EXTRA = 1.1, 500
# After a change of bounds, this share of the support vectors is expected to change sides.
RESTLESS_SHARE = 0.3
# A solution scales with its bounds if over this share of its support vectors are on them.
BOUNDED_SHARE = 0.3
# A round cuts the violation to this share, or goes all the way if that is this near the tolerance.
REDUCTION, NEARLY_THERE, BEYOND = 0.05, 10, 0.9
# SMO's steps in a round, for each variable.
PATIENCE = 30
# With more free variables, more rounds, or more rounds that exhaust SMO's patience, the full
# solver is faster: it has Newton steps, neighbourhoods and nested subproblems.
MOST_FREE, MAX_ROUNDS, MAX_STALLS = 3500, 100, 30
# float32 serves while rounding × ‖β‖, which overstates its error about sevenfold, is under this
# many times the tolerance.
MAX_NOISE = 20
# The work of SMO for each pair of variables, in `Workers`' units.
WORK_PER_PAIR = 40


@dataclass(frozen=True)
class _Standing:
    """What the scores say about each variant's point."""

    score: Floats
    #: The score where its variable can rise, and where it can fall. Elsewhere, infinite.
    rising: Floats
    falling: Floats
    free: Mask
    most_free: int
    violation: Floats
    #: A column: the score that the free variables share, which is the model's intercept.
    level: Floats

    @classmethod
    def of(cls, score: Floats, can_rise: Mask, can_fall: Mask) -> Self:
        rising, falling = np.where(can_rise, score, -np.inf), np.where(can_fall, score, np.inf)
        top, bottom, free = rising.max(axis=1), falling.min(axis=1), can_rise & can_fall
        count = np.count_nonzero(free, axis=1)
        level = np.divide(
            score.sum(axis=1, where=free), count, out=(top + bottom) / 2, where=count > 0
        )
        return cls(score, rising, falling, free, int(count.max()), top - bottom, level[:, None])

    def urges(self) -> Floats:
        """Positive for a violator or a free variable, and otherwise minus its distance from one."""
        urges = np.maximum(self.rising - self.level, self.level - self.falling)
        urges[self.free] = np.inf
        return urges


class Lockstep:
    """Minimises ½βᵀKβ + linearᵀβ with Σβ = 0 and β between zero and each variant's `reach`.

    There are one or two variables for each row of K. Each solve starts from the last.
    """

    def __init__(self, kernel: KernelValues, linear: Floats, variants: int) -> None:
        self.kernel, self._linear = kernel, linear
        self._rows = np.resize(np.arange(len(kernel.members)), len(linear))
        self.beta, self._reach = np.zeros((2, variants, len(linear)))
        self._fitted = np.zeros((variants, len(kernel.members)))
        self._last: _Standing | None = None

    @property
    def coefficients(self) -> Floats:
        return self._by_row(self.beta)

    @property
    def intercepts(self) -> Floats:
        """A column."""
        return self._solved.level

    @property
    def values(self) -> Floats:
        """Each variant's model at the members, including those that it leaves out."""
        return self._fitted + self.intercepts

    @property
    def has_free(self) -> Mask:
        """Without a free variable, the intercept depends on rows that have no coefficient."""
        return np.asarray(self._solved.free.any(axis=1))

    def headroom(self, directions: Floats) -> Floats:
        """For each variable of a single variant, how far the other free ones can go its way."""
        beta, reach = (array[0] * self._solved.free[0] for array in (self.beta, self._reach))
        up, down = np.maximum(reach, 0) - beta, beta - np.minimum(reach, 0)
        return np.asarray(np.where(directions > 0, up.sum() - up, down.sum() - down))

    def branch(self, variants: int) -> Self:
        """Copies of a single solved variant."""
        twin = copy.copy(self)
        twin.beta, twin._reach, twin._fitted = (
            np.repeat(array, variants, axis=0) for array in (self.beta, self._reach, self._fitted)
        )
        return twin

    def scale(self, reach: Floats, factor: float) -> None:
        """Take up bounds that are `factor` ≥ 1 times the present ones.

        Bounded variables tend to follow their bounds, and free ones to stay. The solution does as
        the greater part of it would, which takes no kernel values.
        """
        at_bound = (self.beta == self._reach) & (self.beta != 0)
        if np.count_nonzero(at_bound) > BOUNDED_SHARE * np.count_nonzero(self.beta):
            self.beta = np.where(at_bound, reach, self.beta * factor)
            self._fitted *= factor
        else:
            self._last = None
        self._reach = reach

    def reshape(self, reach: Floats) -> None:
        """Take up any other bounds. Variables near the margin are the first to restore the sum."""
        order = np.argsort(-self._solved.urges()[0], kind="stable")
        order = order[self.beta[0, order] != 0]
        if len(order):
            origin, old, new = self.beta[:, order], self._reach[:, order], reach[:, order]
            guess = np.where(origin == old, new, origin)
            beta = _side_by_side(origin, new, order).feasible(guess.ravel())
            self._move(np.broadcast_to(order, new.shape), beta.reshape(new.shape))
        self._reach = reach

    def solve(self, tol: float, limits: Limits) -> Mask:
        """Which variants converged. Raises `Overdue` at the deadline."""
        slack = BOUND_SLACK * np.abs(self._reach)
        floor, ceiling = np.minimum(self._reach, 0) + slack, np.maximum(self._reach, 0) - slack
        steps, stalls = np.zeros(len(self.beta), np.int64), 0
        for number in range(MAX_ROUNDS):
            now = self._standing(floor, ceiling, tol)
            pending = (now.violation > tol) & (steps < limits.max_steps)
            if not pending.any():
                self._last = now
                return now.violation <= tol
            if now.most_free > MOST_FREE or stalls >= MAX_STALLS:
                break
            chosen = self._expected() if number == 0 and self._last else self._violators(now)
            chosen = _pooled(chosen)
            target = REDUCTION * np.minimum(now.violation, np.ptp(self._linear))
            target[target < NEARLY_THERE * tol] = BEYOND * tol
            allowed = PATIENCE * chosen.shape[1]
            taken = self._round(chosen, now.score, target, allowed * pending)
            steps, stalls = steps + taken, stalls + (taken.max() >= allowed)
        converged = [self._finish(variant, tol, limits) for variant in range(len(self.beta))]
        self._last = self._standing(floor, ceiling, np.inf)
        return np.array(converged)

    @property
    def _solved(self) -> _Standing:
        assert self._last is not None
        return self._last

    def _standing(self, floor: Floats, ceiling: Floats, tol: float) -> _Standing:
        gram = self.kernel.gram
        gram.workers.check(self.kernel.deadline)
        if not gram.is_exact:
            length = np.sqrt(np.einsum("vi,vi->v", self.beta, self.beta).max())
            if gram.rounding * length * np.abs(gram.diagonal()).max() > MAX_NOISE * tol:
                self.kernel = self.kernel.exact()
                self._fitted = self.kernel.product(self.coefficients)
        score = -self._linear.reshape(-1, self._fitted.shape[1]) - self._fitted[:, None]
        if not np.isfinite(self._fitted.sum()):
            raise Unshareable
        return _Standing.of(score.reshape(self.beta.shape), self.beta < ceiling, self.beta > floor)

    def _expected(self) -> Indices:
        """The variables nearest the last solution's margin, which new bounds will move first."""
        restless = RESTLESS_SHARE * np.count_nonzero(self.beta) / len(self.beta)
        size = (1 + ROOM) * self._solved.most_free + EXTRA + min(restless, 2 * MOST_NEWCOMERS)
        chosen = _largest(self._solved.urges(), int(size))
        return np.broadcast_to(chosen, (len(self.beta), chosen.shape[1]))

    def _violators(self, now: _Standing) -> Indices:
        urges, free = now.urges(), now.most_free
        urgent = np.count_nonzero(urges > 0, axis=1).max()
        size = int((1 + ROOM) * free + min(GROWTH * (urgent - free) + EXTRA, MOST_NEWCOMERS))
        if size < urgent:
            # A step needs one variable that rises and one that falls, so each side gets its half.
            urges = np.where(now.free, 2.0, 0.0)
            for side in (now.rising, -now.falling):
                worst = _largest(np.where(now.free, -np.inf, side), (size - free) // 2)
                np.put_along_axis(urges, worst, 1, axis=1)
        return _largest(urges, size)

    def _round(self, chosen: Indices, score: Floats, tol: Floats, max_steps: Indices) -> Indices:
        """Solve for the chosen variables, and return each variant's steps."""
        kernel, rows = self.kernel, self._rows[chosen]
        origin, reach, score = (
            np.take_along_axis(array, chosen, axis=1) for array in (self.beta, self._reach, score)
        )
        beta, (steps, findings) = origin.copy(), np.zeros((2, len(chosen)), np.int64)

        def run(block: Values, some: slice, places: Indices) -> None:
            qp = _side_by_side(origin[some], reach[some], places)
            point = origin[some].ravel(), beta[some].ravel(), score[some].ravel()
            steps[some], findings[some] = run_smo(block, qp, *point, tol[some], max_steps[some])

        def run_on_own_block(variant: int) -> None:
            with kernel.block(rows[variant]) as block:
                run(block, slice(variant, variant + 1), np.arange(len(block)))

        workers, work = kernel.gram.workers, WORK_PER_PAIR * chosen.size * chosen.shape[1]
        if (whole := kernel.whole) is not None:
            workers.split(lambda s: run(whole, s, rows[s]), len(chosen), work, kernel.deadline)
        elif (chosen == chosen[0]).all():
            with kernel.block(rows[0]) as block:
                places = np.arange(len(block))
                workers.split(lambda s: run(block, s, places), len(chosen), work, kernel.deadline)
        else:
            workers.map(run_on_own_block, np.flatnonzero(max_steps).tolist(), kernel.deadline)
        if (findings & Finding.NEGATIVE_CURVATURE).any():
            # Which local optimum is reached depends on the start.
            raise Unshareable
        self._move(chosen, beta)
        return steps

    def _move(self, variables: Indices, to: Floats) -> None:
        before = self.beta.copy()
        np.put_along_axis(self.beta, variables, to, axis=1)
        self._fitted += self.kernel.product(self._by_row(self.beta - before))

    def _finish(self, variant: int, tol: float, limits: Limits) -> bool:
        beta, gram = self.beta[variant], self.kernel.gram
        qp = _side_by_side(self._linear[None], self._reach[None, variant], self._rows)
        done = solve(gram, qp, tol, limits, Solution.at_zero(qp), beta)
        gram.workers.check(self.kernel.deadline)
        self.beta[variant] = done.beta
        self._fitted[variant] = (-self._linear - done.score)[: len(gram)]
        return bool(done.stops[0] == Stop.CONVERGED)

    def _by_row(self, beta: Floats) -> Floats:
        return np.asarray(beta.reshape(len(beta), -1, self._fitted.shape[1]).sum(axis=1))


def _largest(values: Floats, count: int) -> Indices:
    """In each row, the places of its `count` largest values, in rising order."""
    count = min(count, values.shape[1])
    return np.sort(np.argpartition(values, -count, axis=1)[:, -count:], axis=1)


def _pooled(chosen: Indices) -> Indices:
    """One working set for all variants, and so one block of K, unless it is much larger."""
    union = np.flatnonzero(np.bincount(chosen.ravel()))
    if len(union) > POOLED_GROWTH * chosen.shape[1] + POOLED_EXTRA:
        return chosen
    return np.broadcast_to(union, (len(chosen), len(union)))


def _side_by_side(linear: Floats, reach: Floats, rows: Indices) -> QP:
    variants, size = reach.shape
    lower, upper = np.minimum(reach, 0).ravel(), np.maximum(reach, 0).ravel()
    rows, edges = np.broadcast_to(rows, reach.shape).flatten(), size * np.arange(variants + 1)
    sums = np.zeros((variants, 1))
    return QP(linear.ravel(), lower, upper, np.zeros(reach.size), rows, edges, sums)
