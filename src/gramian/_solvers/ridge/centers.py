"""Chooses Nyström centers on which float64 can prove a fit optimal.

A nearly dependent center adds a direction to the span that float64 cannot resolve. At unit norm
that direction can be large at rows far from the centers, so the optimum over the span can lie far
below any computable fit. Such a center is replaced by a row that is far from the span. That ends in
one of two cases, each with its own dual bound: the centers are independent, or every row is near
their span and the exact model's bound serves.
"""

import contextlib
import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np

from gramian._gram.centers import CenterSource
from gramian._gram.gram import EPSILON
from gramian._runtime.limits import Limits
from gramian._runtime.memory import require_memory
from gramian._runtime.thread_pool import DeadlineExceeded, ThreadPool
from gramian._solvers.linalg.cholesky import SIDE, Cholesky, cholesky_or_none, chunks
from gramian._solvers.linalg.rounding import ROUNDINGS, spectrum_error
from gramian._solvers.ridge.problem import require_finite
from gramian._types import Floats, Indices

# Distances below are squared, and relative to k(x, x). Centers count as independent if their matrix
# has no eigenvalue under this many times its rounding.
MARGIN = 1000
# That takes pivots of about this many times its rounding. A row that is nearer than this to the
# centers' span counts as represented by them.
MIN_PIVOT = 1e5
# The kernel's values may have this many times float64's rounding error. The last allows for
# float32.
ROUNDING_FACTORS = (1, 1e2, 1e4, 1e6, 1e8, 1e9)
# A center with a pivot above this is never replaced.
MAX_PIVOT_TO_REPLACE = 1e-5
# After so many rounds, the centers that are still dependent are replaced by copies of others.
ROUNDS = 4
# The rounds may take this fraction of the time that is left.
TIME_FRACTION = 0.3
# Replacements are first sought in a sample of this many rows, plus this many for each.
SAMPLE_ROWS, SAMPLE_ROWS_EACH = 1024, 4
# Pivots are chosen this many at a time, and none is under this fraction of the largest.
PIVOTS_AT_ONCE, PIVOT_THRESHOLD = 256, 0.1
INDEFINITE = (
    "The kernel is indefinite on the centers, so the Nyström method has no minimum to find. "
    "Use a Mercer kernel, or n_centers=None."
)


@dataclass(frozen=True)
class CenterChoice:
    #: The model's centers, in rising order.
    centers: Indices
    #: Those that the fit uses. The others have coefficients of zero.
    used: Indices
    #: Of K among the used centers. Unless they are independent, `rounding` is added to it.
    factor: Cholesky
    #: A bound on the error of that matrix's eigenvalues, relative to its diagonal.
    rounding: float
    #: Unless they are independent, a bound on each row's squared distance from their span.
    residuals: Floats | None = None


def draw_centers(weights: Floats, count: int, random: np.random.RandomState) -> Indices:
    """Rows of positive weight, drawn as scikit-learn's `Nystroem` draws them."""
    rows = np.flatnonzero(weights)
    count = min(count, len(rows))
    require_memory(
        2 * 8 * count**2,
        f"The Nyström method with {count:,} centers",
        "Lower n_centers: the memory grows with its square.",
    )
    return np.sort(rows[random.permutation(len(rows))[:count]])


class CenterSelector:
    """Puts other `candidates` in place of the `drawn` rows that are dependent."""

    def __init__(
        self, source: CenterSource, drawn: Indices, candidates: Indices, deadline: float
    ) -> None:
        self._source, self._deadline, self._random = source, deadline, np.random.default_rng(0)
        self._drawn, self._candidates = drawn, candidates
        require_finite(diagonal := np.abs(source.diagonal(deadline)))
        self.diagonal = diagonal

    def choice(self) -> CenterChoice:
        self._distinct = rows = self._source.distinct(self._drawn)
        self._rounding = spectrum_error(len(rows))
        if choice := self._independent(rows):
            return choice
        # A Mercer kernel's matrix has negative eigenvalues only as large as its errors.
        self._rounding, deadline = self._jittered(rows)[1], self._deadline
        self._deadline = Limits(deadline=deadline).with_time_share(TIME_FRACTION).deadline
        with contextlib.suppress(DeadlineExceeded):
            return self._replaced()
        # The rest of the time goes to a fit on the drawn rows, of whose span nothing is known.
        self._deadline = deadline
        return self._dependent(rows, rows, self.diagonal)

    def _replaced(self) -> CenterChoice:
        rows, size = self._distinct, len(self._distinct)
        min_pivot, pool = MIN_PIVOT * self._rounding, self._source.pool
        may_replace = min_pivot <= MAX_PIVOT_TO_REPLACE
        for replaced in itertools.count():
            order, pivots = _pivoted(self._matrix(rows), self._rounding, pool, self._deadline)
            rows, running_min = rows[order], np.minimum.accumulate(pivots)
            independent = np.count_nonzero(running_min > min_pivot)
            while may_replace and (independent == size or replaced == ROUNDS):
                if choice := self._independent(np.sort(rows[: max(1, independent)])):
                    return choice
                min_pivot *= 10
                independent = np.count_nonzero(running_min > min_pivot)
            used, wanted = np.sort(rows[: len(pivots)]), (size - independent) * may_replace
            residuals, new = self._unrepresented(used, rows, int(wanted), min_pivot)
            if not len(new):
                break
            rows = np.sort(np.r_[rows[: size - len(new)], new])
        return self._dependent(rows, used, residuals)

    def _dependent(self, rows: Indices, used: Indices, residuals: Floats | None) -> CenterChoice:
        factor, _ = self._jittered(used)
        return CenterChoice(self._padded(rows), used, factor, self._rounding, residuals)

    def _padded(self, rows: Indices) -> Indices:
        """These rows repeated to the number drawn, or the drawn rows if none was replaced."""
        if np.array_equal(np.sort(rows), self._distinct):
            return self._drawn
        return np.sort(np.resize(rows, len(self._drawn)))

    def _independent(self, rows: Indices) -> CenterChoice | None:
        """If K − δ·diag K has a Cholesky factor, K on a unit diagonal has no eigenvalue under δ."""
        shift = -min(MARGIN * self._rounding, 0.5)
        if self._factor(rows, shift) and (factor := self._factor(rows, 0)):
            return CenterChoice(self._padded(rows), rows, factor, self._rounding)
        return None

    def _jittered(self, rows: Indices) -> tuple[Cholesky, float]:
        """The factor with the least jitter that gives one, and that jitter."""
        for multiple in ROUNDING_FACTORS:
            if factor := self._factor(rows, jitter := multiple * self._rounding):
                return factor, jitter
        raise ValueError(INDEFINITE)

    def _unrepresented(
        self, used: Indices, taken: Indices, wanted: int, min_pivot: float
    ) -> tuple[Floats | None, Indices]:
        """All rows' squared distances from the span, if needed, and up to `wanted` far rows."""
        factor, source, residuals = self._jittered(used)[0], self._source, None
        rows, size = self._candidates, SAMPLE_ROWS + SAMPLE_ROWS_EACH * wanted
        if wanted and len(rows) > 2 * size:
            rows = np.sort(self._random.choice(rows, size, replace=False))
            left = self.diagonal[rows]
            for part in chunks(size, 4 * SIDE):
                block = source.block(rows[part], used, self._deadline)
                left[part] -= np.square(factor.forward(block.T, self._deadline)).sum(axis=0)
        if rows is self._candidates or (left > min_pivot * self.diagonal[rows]).sum() < wanted:
            whitener, rows = factor.inverse(self._deadline), self._candidates
            residuals = self.diagonal - source.squared_projections(used, whitener, self._deadline)
            residuals = np.maximum(residuals, 0) + ROUNDINGS * EPSILON * self.diagonal
            left = residuals[rows]
        is_far = (left > min_pivot * self.diagonal[rows]) & ~np.isin(rows, taken)
        scores = left[is_far] / self.diagonal[rows[is_far]]
        # Efraimidis & Spirakis's weighted draw without replacement.
        keys = self._random.exponential(size=len(scores)) / scores
        return residuals, rows[is_far][np.argsort(keys)[:wanted]]

    def _factor(self, rows: Indices, shift: float) -> Cholesky | None:
        matrix = self._matrix(rows)
        matrix[np.diag_indices_from(matrix)] *= 1 + shift
        return cholesky_or_none(matrix, self._source.pool, self._deadline)

    def _matrix(self, rows: Indices) -> Floats:
        """K among these rows. One whose function is zero has 1 on the diagonal, and no effect."""
        matrix = self._source.block(rows, rows, self._deadline).T
        require_finite(diagonal := matrix.diagonal())
        for place in np.flatnonzero(diagonal == 0):
            if matrix[place].any():
                raise ValueError(INDEFINITE)
            matrix[place, place] = 1
        return matrix


def _pivoted(
    matrix: Floats, min_pivot: float, pool: ThreadPool, deadline: float
) -> tuple[Indices, Floats]:
    """Blocked Cholesky with threshold pivoting, on a unit diagonal: the order, and the pivots.

    It stops where no pivot is above `min_pivot`.
    """
    from scipy.linalg import lapack, solve_triangular

    size, norms = len(matrix), np.sqrt(matrix.diagonal())
    matrix /= norms
    matrix /= norms[:, None]
    order, residual, factor, done = np.arange(size), np.ones(size), np.empty((size, size)), 0

    def eliminate(new: slice, corner: Floats, part: slice) -> None:
        columns = slice(new.start + part.start, new.start + part.stop)
        rest = matrix[np.ix_(order[new], order[columns])]
        rest -= factor[: new.start, new].T @ factor[: new.start, columns]
        factor[new, columns] = own = solve_triangular(corner, rest, lower=True, check_finite=False)
        residual[columns] -= np.square(own).sum(axis=0)

    while done < size and (largest := residual[done:].max()) > min_pivot:
        places = done + np.argsort(-residual[done:], kind="stable")[:PIVOTS_AT_ONCE]
        known = factor[:done, places]
        block = matrix[np.ix_(order[places], order[places])] - known.T @ known
        threshold = max(min_pivot, PIVOT_THRESHOLD * largest)
        corner, ranks, count, _ = lapack.dpstrf(block, threshold, True)
        if not (count and block.diagonal().max() > min_pivot):
            break
        # The new pivots change places with the columns that stand first among the rest.
        chosen, front = places[ranks[:count] - 1], np.arange(done, done + count)
        sources = np.r_[chosen, np.setdiff1d(front, chosen)]
        targets = np.r_[front, np.setdiff1d(chosen, front)]
        for array in order, residual, factor[:done]:
            array[..., targets] = array[..., sources]

        step = partial(eliminate, slice(done, done + count), corner[:count, :count])
        pool.map(step, chunks(size - done, 2 * SIDE), deadline)
        done += count
    return order, np.square(factor.diagonal()[:done])
