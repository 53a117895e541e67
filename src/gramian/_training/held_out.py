"""A C-SVC's or an ε-SVR's values at rows that it was not trained on, along a path of values of C.

Folds, and rows left out one at a time, are many problems on one K. Each starts from a solution
that is near it: its own for the last C, or that of all rows. Large ones are solved together, as
`Variants`, for as long as that pays, and `qp.solve` does the rest.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramian._gram.blocks import WholeMatrix
from gramian._gram.gram import Gram
from gramian._gram.memory import block_bytes
from gramian._runtime.caching import cached_property
from gramian._runtime.limits import Limits
from gramian._solvers.qp import formulations
from gramian._solvers.qp.blocks import SolverStats, Status
from gramian._solvers.qp.kkt import Assessment, assess
from gramian._solvers.qp.problem import QP
from gramian._solvers.qp.solve import QPSolution, solve
from gramian._solvers.qp.state import State
from gramian._training.variants import MAX_SHARED_SET, NoFastPath, Variants
from gramian._types import Floats, Indices, Mask

# Rows are left out side by side in batches of about this many variables, which stay in cache.
BATCH_VARIABLES = 1 << 16
# Up to this many variables, solving on all of K beats the decomposition's working sets.
MAX_STORED_VARIABLES = 3500
# Smaller problems are solved sooner on all of K, without rounds.
MIN_ROWS_FOR_ROUNDS = 1000
# A value from the gradient may err by this share of the tolerance.
MAX_VALUE_ERROR = 1e-3
# A solution scales with C if over this share of its support vectors are on their bounds.
BOUNDED_SHARE = 0.3


class HeldOutValues(NamedTuple):
    """Of one fold. Leaving out each row counts as one."""

    #: By row and output, in LIBSVM's signs.
    values: Floats
    converged: bool


class _Solved(NamedTuple):
    state: State
    #: For each problem.
    intercepts: Floats
    converged: Mask


@dataclass(frozen=True)
class CrossValidation:
    gram: Gram
    #: Classes numbered 0, 1, …, or with an `epsilon`, targets.
    y: NDArray[Any]
    epsilon: float | None
    tol: float
    limits: Limits
    #: What kernel values may take.
    max_bytes: float

    def folds(
        self, weights: Floats, wanted: Sequence[Indices], path: Sequence[float]
    ) -> Iterator[list[HeldOutValues]]:
        """For each C, each fold's values at its `wanted` rows. Its `weights` hold every class."""
        outputs, count = self._outputs(weights.sum(axis=0) > 0), len(weights)
        for _, solution in self._path(outputs, weights, path):
            columns = self._values(outputs, solution, wanted)
            converged = solution.converged.reshape(-1, count)
            yield [
                HeldOutValues(np.column_stack(columns[fold::count]), bool(converged[:, fold].all()))
                for fold in range(count)
            ]

    def leave_one_out(
        self, weights: Floats, path: Sequence[float], balanced: bool, signs_only: bool
    ) -> Iterator[HeldOutValues]:
        """For each C, each row's values under a fit on all other rows, which hold every class.

        With `balanced`, each fit gives its classes the same total weight. With `signs_only`, a
        value whose sign is certain need not be right in size.
        """
        costs = self._balanced(weights) if balanced else weights
        outputs, everywhere = self._outputs(weights > 0), np.arange(len(weights))
        shares = self._shares_rounds(outputs)
        for C, (gram, whole) in zip(path, self._path(outputs, costs[None], path), strict=True):
            # Every refit starts from this gradient, so it is made precise once.
            whole.state.recompute(np.arange(len(whole.state.qp)), gram, self.limits.deadline)
            columns, converged = (
                self._values(outputs, whole, [everywhere]),
                bool(whole.converged.all()),
            )
            for number, (output, values) in enumerate(zip(outputs, columns, strict=True)):
                state = whole.state.part(slice(number, number + 1))
                rows = np.flatnonzero(weights)
                if not balanced:
                    rows = self._unsettled(state, values, signs_only)
                step = 1 + BATCH_VARIABLES // max(len(weights), len(state.qp))
                for some in (rows[at : at + step] for at in range(0, len(rows), step)):
                    left = np.tile(C * weights, (len(some), 1))
                    left[np.arange(len(some)), some] = 0
                    left = np.array([self._balanced(own) for own in left]) if balanced else left
                    solution = self._solve_variants(gram, output, state, left, shares)
                    values[some] = np.concatenate(self._values([output], solution, some[:, None]))
                    converged &= bool(solution.converged.all())
            yield HeldOutValues(np.column_stack(columns), converged)

    def _outputs(self, trained: Mask) -> list[Variants]:
        """A problem for each pair of classes, or the one of a regression."""
        if self.epsilon is not None:
            rows = np.flatnonzero(trained)
            tube = formulations.epsilon_tube(self.y[rows], np.ones(len(rows)), self.epsilon)
            units = [replace(tube, rows=rows[tube.rows])]
        else:
            classes = [np.flatnonzero(trained & (self.y == c)) for c in range(self.y.max() + 1)]
            units = []
            for first, second in itertools.combinations(classes, 2):
                rows = np.concatenate([first, second])
                sides = np.array([0, len(first), len(rows)])
                units.append(formulations.soft_margin(rows, sides, np.ones(len(rows))))
        return [Variants(self.gram, qp, self.tol, self.limits) for qp in units]

    def _shares_rounds(self, outputs: list[Variants]) -> bool:
        """Not several pairs of classes on a stored K, which share more by that."""
        size = min(max(len(output.unit) for output in outputs), MAX_SHARED_SET)
        if block_bytes(size, np.float64) > self.max_bytes or (self._matrix and len(outputs) > 1):
            return False
        return max(len(output.rows) for output in outputs) > MIN_ROWS_FOR_ROUNDS

    def _path(
        self, outputs: list[Variants], weights: Floats, path: Sequence[float]
    ) -> Iterator[tuple[Gram, _Solved]]:
        """Each C's solution, by output and then by fold, with the Gram whose cache all share."""
        unit, folds = QP.joined([output.for_costs(weights) for output in outputs]), len(weights)
        state, shares = State.at_zero(unit), folds > 1 and self._shares_rounds(outputs)
        with contextlib.nullcontext(self.gram) if self._matrix else self.gram.cached() as gram:
            for step, (last, C) in enumerate(itertools.pairwise([path[0], *path])):
                qp = replace(unit, lower=C * unit.lower, upper=C * unit.upper)
                start, stats = _in_larger_box(state, qp, C / last), _no_steps(qp)
                for number, output in enumerate(outputs if shares else ()):
                    own = slice(number * folds, (number + 1) * folds)
                    if step:
                        part, chosen = start.part(own), output.near_margin(state.part(own))
                        output.improve(part, part.beta, chosen, stats.part(own))
                    else:
                        output.from_zero(start.part(own), C * weights, stats.part(own))
                if not (shares := shares and all(output.pays for output in outputs)):
                    # A problem on its own would only be slowed by its held-out rows.
                    trained = np.flatnonzero(unit.lower < unit.upper)
                    unit, start = unit.restricted_to(trained), start.restricted_to(trained)
                state = (solution := self._finish(gram, start, start.beta, stats)).state
                yield gram, solution

    def _solve_variants(
        self, gram: Gram, output: Variants, solved: State, costs: Floats, shares: bool
    ) -> _Solved:
        """A solved problem with other costs for its rows, once for each row of `costs`."""
        qp, beta = output.for_costs(costs), output.seeded(solved, costs)
        point = solved.beta, solved.neg_gradient, solved.error
        start, stats = State(qp, *(np.tile(own, len(costs)) for own in point)), _no_steps(qp)
        if not (shares and output.pays):
            return self._finish(gram, start, beta, stats)
        found = output.improve(start, beta, output.active(solved), stats)
        return self._finish(gram, start, start.beta, stats, found)

    def _finish(
        self,
        gram: Gram,
        start: State,
        beta: Floats,
        stats: SolverStats,
        found: Assessment | None = None,
    ) -> _Solved:
        """Take `start` from `beta` to the optimum, unless shared rounds have done so already.

        Raises `DeadlineExceeded` at the deadline.
        """
        count, found = start.qp.problems, found or assess(start)
        indefinite = bool(stats.found(Status.NEGATIVE_CURVATURE).any())

        def solve_part(own: slice) -> QPSolution:
            state, variables = start.part(own), start.qp.variables_of(own)
            tol = np.full(state.qp.problems, self.tol)
            pieces = [self._matrix.piece(len(tol))] if self._matrix else []
            earlier = QPSolution(state, found, stats.steps[own], stats.steps[own], indefinite, ())
            options: dict[str, Any] = {"pieces": pieces, "earlier": earlier, "objective": False}
            solution = solve(gram, state, beta[variables], tol, self.limits, **options)
            state.beta[:], state.error[:] = solution.state.beta, solution.state.error
            state.neg_gradient[:] = solution.state.neg_gradient
            return solution

        assessments = [found]
        if beta is not start.beta or self.limits.polish or not found.max_violation <= self.tol:
            # Problems that share no kernel values can each take a thread.
            size = 1 if gram is self.gram and not self._matrix else count
            parts = [slice(at, at + size) for at in range(0, count, size)]
            solutions = gram.pool.map(solve_part, parts)
            assessments = [solution.assessment for solution in solutions]
            indefinite = any(solution.indefinite for solution in solutions)
        gram.pool.check(self.limits.deadline)
        violations = np.concatenate([own.violation for own in assessments])
        if indefinite or not np.isfinite(violations).all():
            # Which local optimum is reached depends on the start.
            raise NoFastPath
        intercepts = np.concatenate([own.multipliers[:, 0] for own in assessments])
        return _Solved(start, intercepts, violations <= self.tol)

    def _values(
        self, outputs: list[Variants], solution: _Solved, wanted: Sequence[Indices] | Indices
    ) -> list[Floats]:
        """Each problem's model at the rows that are wanted of its fold.

        A variable's gradient has its value, if that is precise enough. The rest are computed.
        """
        state, qp, rows = solution.state, solution.state.qp, np.concatenate(wanted)
        places = np.concatenate([output.variable_of[rows] for output in outputs])
        rows, sizes = np.tile(rows, len(outputs)), [len(own) for own in wanted] * len(outputs)
        offsets, values = np.cumsum([0, *sizes]), np.empty(len(rows))
        is_unknown = places < 0
        if len(qp) < len(wanted) * sum(len(output.unit) for output in outputs):
            # The held-out rows' variables have been dropped.
            is_unknown[:] = True
        else:
            variables = places + qp.starts[:-1].repeat(sizes)
            values = -(qp.linear[variables] + state.neg_gradient[variables])
            is_unknown |= ~(state.error[variables] <= MAX_VALUE_ERROR * self.tol)
        if len(unknown := np.flatnonzero(is_unknown)):
            support = np.flatnonzero(state.beta)
            runs = unknown.searchsorted(offsets), support.searchsorted(qp.starts)
            request = rows[unknown], qp.rows[support], state.beta[support], runs
            values[unknown] = self.gram.float64_products(*request, self.limits.deadline).values
        values += solution.intercepts.repeat(sizes)
        return np.split(values, offsets[1:-1])

    def _unsettled(self, state: State, values: Floats, signs_only: bool) -> Indices:
        """The rows that need a refit, since leaving them out may alter what is asked of them."""
        qp, sizes, free = state.qp, np.abs(state.beta), state.free()
        if not free.any():
            # The intercept then depends on rows that have no coefficient.
            return np.unique(qp.rows)
        if self.epsilon is not None or not signs_only:
            return np.unique(qp.rows[sizes > 0])
        # Leaving a row out never raises its margin, and by Joachims' bound lowers it by at most
        # α·‖φ(x) − φ(z)‖² for the farthest z, which is at most α·4·max k(x, x). That holds while
        # the free variables can take up α with room to spare. Otherwise the intercept may jump.
        signs = -qp.linear
        up, down = free * (qp.upper - state.beta), free * (state.beta - qp.lower)
        room = np.where(signs > 0, up.sum() - up, down.sum() - down)
        margins, fall = signs * values[qp.rows], sizes * 4 * self.gram.diagonal().max()
        fall[2 * sizes > room] = np.inf
        return qp.rows.compress((sizes > 0) & (margins > -self.tol) & (margins - fall < self.tol))

    def _balanced(self, weights: Floats) -> Floats:
        totals = np.bincount(self.y, weights)
        return np.asarray(weights * (totals.mean() / totals)[self.y])

    @cached_property
    def _matrix(self) -> WholeMatrix | None:
        """K, where holding it pays."""
        variables = len(self.gram) * (1 if self.epsilon is None else 2)
        fits = block_bytes(len(self.gram), np.float64) <= self.max_bytes
        return WholeMatrix(self.gram) if fits and variables <= MAX_STORED_VARIABLES else None


def _in_larger_box(solved: State, qp: QP, factor: float) -> State:
    """Bounded variables tend to follow C, and free ones to stay. A start does as most would."""
    is_support = solved.beta != 0
    is_bounded = is_support & ~solved.free()
    bounded, support = (qp.sum_by_problem(own.astype(float)) for own in (is_bounded, is_support))
    follows = qp.spread_by_problem(bounded > BOUNDED_SHARE * support)
    start = solved.scaled(np.where(follows, factor, 1), qp)
    # Scaling may miss a bound by a rounding, which the gradient's error allows for.
    np.copyto(start.beta, qp.lower + qp.upper, where=follows & is_bounded)
    np.clip(start.beta, qp.lower, qp.upper, out=start.beta)
    return start


def _no_steps(qp: QP) -> SolverStats:
    return SolverStats(np.zeros((qp.problems, 3), np.int64))
