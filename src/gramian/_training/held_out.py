"""A C-SVC's or an ε-SVR's values at rows that it was not trained on, for a chain of values of C."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._solvers.limits import Limits
from gramian._training.kernel_values import KernelValues
from gramian._training.lockstep import Lockstep
from gramian._types import Floats, Indices, Mask

# Rows are left out side by side in batches of about this many variables, which stay in cache.
BATCH_VARIABLES = 1 << 16


@dataclass(frozen=True)
class HeldOut:
    #: By fold, row and output, in LIBSVM's signs. Leaving out one row at a time is one fold.
    values: Floats
    #: For each fold.
    converged: Mask


@dataclass(frozen=True)
class _Problem:
    """One output's QP: a pair of classes, or the regression."""

    members: Indices
    linear: Floats
    #: Each variable's direction, ±1.
    signs: Floats

    def reach(self, costs: Floats) -> Floats:
        return np.tile(costs[:, self.members], len(self.signs) // len(self.members)) * self.signs


@dataclass(frozen=True)
class Trainer:
    kernel: KernelValues
    #: Classes numbered 0, 1, …, or with an `epsilon`, targets.
    y: NDArray[Any]
    epsilon: float | None
    tol: float
    limits: Limits

    def folds(self, weights: Floats, strengths: Sequence[float]) -> Iterator[HeldOut]:
        """For each C, the models of all folds. Each has a row of `weights`, with every class."""
        problems = list(self._problems(weights.sum(axis=0) > 0))
        chains = [self._chain(problem, weights, strengths) for problem in problems]
        for _ in strengths:
            solved = [next(chain) for chain in chains]
            values = [self._everywhere(lockstep) for lockstep, _ in solved]
            yield HeldOut(np.stack(values, -1), np.all([done for _, done in solved], axis=0))

    def each_row(
        self, weights: Floats, strengths: Sequence[float], balanced: bool, signs_only: bool
    ) -> Iterator[HeldOut]:
        """For each C, each row's values under a fit on all other rows, which hold every class.

        With `balanced`, each fit gives its classes the same total weight. With `signs_only`, a
        value whose sign is certain need not be right in size.
        """
        problems = list(self._problems(weights > 0))
        whole = self._balanced(weights[None]) if balanced else weights[None]
        chains = [self._chain(problem, whole, strengths) for problem in problems]
        for C in strengths:
            columns, converged = [], True
            for problem, chain in zip(problems, chains, strict=True):
                lockstep, done = next(chain)
                values = self._everywhere(lockstep)[0]
                rows = np.flatnonzero(weights)
                if not balanced:
                    rows = problem.members[self._unsettled(problem, lockstep, signs_only)]
                step = 1 + BATCH_VARIABLES // max(len(weights), len(problem.linear))
                for start in range(0, len(rows), step):
                    some = rows[start : start + step]
                    left = weights * (np.arange(len(weights)) != some[:, None])
                    branch = lockstep.branch(len(some))
                    branch.reshape(problem.reach(C * (self._balanced(left) if balanced else left)))
                    done = done & branch.solve(self.tol, self.limits).all()
                    values[some] = self._everywhere(branch, some).diagonal()
                columns.append(values)
                converged &= bool(done.all())
            yield HeldOut(np.stack(columns, -1)[None], np.array([converged]))

    def _problems(self, trained: Mask) -> Iterator[_Problem]:
        if self.epsilon is not None:
            y = self.y[trained]
            linear = np.r_[self.epsilon - y, -self.epsilon - y]
            yield _Problem(np.flatnonzero(trained), linear, np.repeat([1.0, -1.0], len(y)))
            return
        for first, second in itertools.combinations(range(self.y.max() + 1), 2):
            members = np.flatnonzero(trained & ((self.y == first) | (self.y == second)))
            signs = np.where(self.y[members] == first, 1.0, -1.0)
            yield _Problem(members, -signs, signs)

    def _chain(
        self, problem: _Problem, weights: Floats, strengths: Sequence[float]
    ) -> Iterator[tuple[Lockstep, Mask]]:
        """Each C starts from the last one's solution, scaled."""
        kernel = self.kernel.subset(problem.members)
        if self.epsilon is None:
            # All pairs keep their blocks at once, and each row is in this many of them.
            share = len(problem.members) / (self.y.max() * len(self.y))
            kernel = replace(kernel, room=kernel.room * share)
        lockstep, reach = Lockstep(kernel, problem.linear, len(weights)), problem.reach(weights)
        del kernel  # A change to float64 must be able to free the float32 block.
        for last, C in itertools.pairwise([strengths[0], *strengths]):
            lockstep.scale(C * reach, C / last)
            yield lockstep, lockstep.solve(self.tol, self.limits)

    def _everywhere(self, lockstep: Lockstep, rows: Indices | None = None) -> Floats:
        """Each variant's values at these rows, or at all. The members' are in the scores."""
        rows = np.arange(len(self.y)) if rows is None else rows
        members = lockstep.kernel.members
        places = np.minimum(np.searchsorted(members, rows), len(members) - 1)
        values = lockstep.values[:, places]
        if (others := members[places] != rows).any():
            sums = lockstep.kernel.product_at(rows[others], lockstep.coefficients)
            values[:, others] = sums + lockstep.intercepts
        return values

    def _unsettled(self, problem: _Problem, whole: Lockstep, signs_only: bool) -> Mask:
        """The members that need a refit, since leaving them out may alter what is asked of them."""
        sizes = np.abs(whole.coefficients[0])
        if not whole.has_free[0]:
            return np.ones(len(sizes), bool)
        if self.epsilon is not None or not signs_only:
            return np.asarray(sizes > 0)
        # Leaving a row out never raises its margin, and by Joachims' bound lowers it by at most
        # α·‖φ(x) − φ(z)‖² for the farthest z, which is at most α·4·max k(x, x). That holds while
        # the free variables can take up α with room to spare. Otherwise the intercept may jump.
        margins = problem.signs * whole.values[0]
        fall = sizes * 4 * whole.kernel.gram.diagonal().max()
        fall[2 * sizes > whole.headroom(problem.signs)] = np.inf
        return np.asarray((sizes > 0) & (margins > -self.tol) & (margins - fall < self.tol))

    def _balanced(self, weights: Floats) -> Floats:
        totals = np.array([np.bincount(self.y, row) for row in weights])
        return np.asarray(weights * (totals.mean(axis=1, keepdims=True) / totals)[:, self.y])
