"""A point of a single QP with its scores, which every step keeps in agreement."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gramian._gram.gram import Gram
from gramian._native import native
from gramian._solvers.qp import EPSILON, QP
from gramian._types import Floats, Indices, Mask


@dataclass
class State:
    qp: QP
    beta: Floats
    score: Floats

    def groups(self) -> list[slice]:
        return list(itertools.starmap(slice, itertools.pairwise(self.qp.edges.tolist())))

    def extremes(self, group: slice, doubt: Floats | None = None) -> tuple[float, float]:
        """The highest score that can rise and the lowest that can fall, at worst within `doubt`."""
        score, bounds = self.score[group], self._bounds(group)
        if doubt is None:
            return native.extremes(score, *bounds)
        top = native.extremes(score + doubt[group], *bounds)[0]
        return top, native.extremes(score - doubt[group], *bounds)[1]

    def violation(self, doubt: Floats | None = None) -> float:
        ends = [self.extremes(group, doubt) for group in self.groups()]
        if self.qp.fixed_sums:
            return max(0, *(top - bottom for top, bottom in ends))
        return max(0, ends[0][0], -ends[0][1])

    def free(self) -> Mask:
        return (self.qp.lower < self.beta) & (self.beta < self.qp.upper)

    def movable(self, margin: Floats | float = 0) -> Mask:
        """The variables that are in a violating pair, or within `margin` of being so."""
        top, bottom = np.zeros((2, len(self.qp)))
        for group in self.groups() if self.qp.fixed_sums else ():
            top[group], bottom[group] = self.extremes(group)
        rises = (self.beta < self.qp.upper) & (self.score + margin >= bottom)
        return rises | (self.beta > self.qp.lower) & (self.score - margin <= top)

    def urges(self) -> Floats:
        """How far each score is from its group's level, in a direction that the variable can go.

        Positive for a violator, at least zero for a free variable, and otherwise negative.
        """
        urges, fixed = np.empty(len(self.qp)), self.qp.fixed_sums > 0
        for group in self.groups():
            native.urges(self.score[group], *self._bounds(group), urges[group], fixed)
        return urges

    def choose_violators(self, count: int, chosen: Mask) -> None:
        """Add up to `count` variables to `chosen`: the worst on each side of each group."""
        each = max(1, count // (2 * self.qp.groups))
        for group in self.groups():
            native.choose_violators(self.score[group], *self._bounds(group), each, chosen[group])

    def restricted_to(self, variables: Indices) -> tuple["State", Indices]:
        """These variables as a problem of their own, and the rows of K that it needs."""
        qp, rows = self.qp.restricted_to(variables).on_own_rows()
        return State(qp, self.beta[variables], self.score[variables]), rows

    def in_block(self, variables: Indices) -> tuple["State", Indices]:
        """As `restricted_to`, with a row for each variable, even where two share one."""
        qp = self.qp.restricted_to(variables)
        in_order = replace(qp, rows=np.arange(len(qp)))
        return State(in_order, self.beta[variables], self.score[variables]), qp.rows

    def move(self, variables: Indices, to: Floats, gram: Gram, deadline: float = math.inf) -> None:
        """Set these variables, and update all scores. If time runs out, nothing has changed."""
        change = to - self.beta[variables]
        fitted = gram.product(*self._by_row(variables, change), deadline)
        self.score -= self.qp.spread_by_row(fitted)
        self.score[variables] -= self.qp.ridge[variables] * change
        self.beta[variables] = to

    def adopt(self, variables: Indices, part: "State", gram: Gram, deadline: float) -> None:
        """As `move`, to a solved part whose own scores need no computing."""
        others = np.ones(len(self.qp), bool)
        others[variables] = False
        needed = others
        if not (len(gram) == len(self.qp) and self.qp.is_in_row_order):
            needed = np.zeros(len(gram), bool)
            needed[self.qp.rows[others]] = True
        fitted, change = np.zeros(len(gram)), part.beta - self.beta[variables]
        rows = np.flatnonzero(needed)
        fitted[rows] = gram.product_on(rows, *self._by_row(variables, change), deadline)
        self.score -= self.qp.spread_by_row(fitted)
        self.beta[variables], self.score[variables] = part.beta, part.score

    def exact_scores(self, variables: Indices, gram: Gram, deadline: float = math.inf) -> Floats:
        """These variables' scores, from scratch and in float64."""
        return self._scores(variables, partial(gram.exact_product, deadline=deadline))

    def fresh_scores(self, variables: Indices, gram: Gram) -> Floats:
        """These variables' scores, from scratch and in the Gram's own precision."""
        return self._scores(variables, gram.product_on)

    def noise(self, rounding: float, diagonal: Floats, since: Floats | float = 0) -> float:
        """How much of the violation may be rounding that has gathered since β was `since`."""
        moved = np.flatnonzero(self.beta != since)
        if not len(moved):
            return 0.0
        lengths = np.sqrt(np.abs(diagonal[self.qp.rows[moved]]))
        terms = (self.beta - since)[moved] * lengths
        from_kernel = rounding * lengths.max() * math.sqrt(np.einsum("i,i", terms, terms))
        return float(2 * (from_kernel + EPSILON * np.abs(self.qp.linear[moved]).max()))

    def _scores(
        self, variables: Indices, product: Callable[[Indices, Indices, Floats], Floats]
    ) -> Floats:
        support = self._by_row(np.flatnonzero(self.beta), self.beta[self.beta != 0])
        rows, places = np.unique(self.qp.rows[variables], return_inverse=True)
        fitted = product(rows, *support)[places]
        return -(self.qp.linear + self.qp.ridge * self.beta)[variables] - fitted

    def _bounds(self, group: slice) -> tuple[Floats, Floats, Floats]:
        return self.beta[group], self.qp.lower[group], self.qp.upper[group]

    def _by_row(self, variables: Indices, weights: Floats) -> tuple[Indices, Floats]:
        """The rows of K that these variables weigh, each once, with its non-zero total."""
        rows = self.qp.rows[variables]
        if not (rows[1:] > rows[:-1]).all():
            weights = np.bincount(rows, weights).astype(float, copy=False)
            rows = np.arange(len(weights))
        kept = np.flatnonzero(weights != 0)
        return rows[kept], weights[kept]
