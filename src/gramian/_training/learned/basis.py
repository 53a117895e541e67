"""The basis functions that a learned kernel sees a table through.

A number becomes ramps between its quantiles, any positive sum of which is a monotone warp, and one
linear term. A common category or word stays an indicator. The rare ones stay sparse.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from gramian._engine.layout import as_dense
from gramian._runtime.caching import cached_property, fields_only
from gramian._types import Floats, Indices, Mask, Matrix

# A number has up to this many ramps, and all together about the second many.
MAX_RAMPS, TOTAL_RAMPS = 16, 1024
# A warped number starts with this range, and so with a standard deviation near one.
HEIGHT = 3.0
# Of a column's categories or words, this many of the commonest are coordinates of the kernel.
MAX_INDICATORS = 32
# A linear term goes on for this many training ranges beyond each end.
LINEAR_REACH = 1.0
# Quantiles and means come from this many rows.
MAX_ROWS = 20_000
# A ramp counts as no more than e to this power wider or narrower than its neighbors.
MAX_LOG_WIDTH = 5
# Rows are taken in chunks with about this many values of basis functions.
CHUNK_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class BasisInputs:
    """The features that the basis functions read, and the rare categories and words."""

    dense: Floats
    rare: "csr_array[Any]"

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Indices | slice) -> Self:
        dense = self.dense[rows]
        return type(self)(dense, self.rare[rows] if self.rare.shape[1] else self.rare)


@dataclass(frozen=True, eq=False)
class RampBasis:
    """Function p is (clip(dense[sources[p]], lows[p], highs[p]) − means[p]) / divisors[p].

    The ramps and indicators come first, by source. The linear terms follow.
    """

    #: The encoded features that make up `BasisInputs.dense`, and `BasisInputs.rare`.
    dense: Indices
    rare: Indices
    sources: Indices
    lows: Floats
    highs: Floats
    means: Floats
    divisors: Floats
    #: The sources that are numbers, each of which has a linear term.
    numbers: Indices
    #: Features of one group share their width and their weight: a number, or a column's terms.
    #: Only learning needs these.
    dense_groups: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    rare_groups: Indices = field(default_factory=lambda: np.empty(0, np.int64))

    __getstate__ = fields_only

    @classmethod
    def fit(cls, X: Matrix, columns: Indices, is_number: Mask) -> Self:
        """`columns` has each feature's column. Those that are not numbers lie in [0, 1]."""
        filled = np.bincount(X.nonzero()[1], minlength=X.shape[1])
        order = np.lexsort((-filled, columns))
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - columns[order].searchsorted(columns[order])
        is_dense = is_number | (ranks < MAX_INDICATORS)
        dense, rare = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
        values = np.asarray(as_dense(X[:, dense]), float)
        count = int(np.clip(TOTAL_RAMPS // max(1, is_number.sum()), 2, MAX_RAMPS))
        knots = list(map(_knots, values.T, np.where(is_number[dense], count, 1)))
        sizes = np.array([len(own) - 1 for own in knots])
        lows, highs = (np.concatenate([own[ends] for own in knots]) for ends in _ENDS)
        heights = np.where(is_number[dense], HEIGHT / sizes, 1).repeat(sizes)
        divisors = (highs - lows) / heights

        numbers = np.flatnonzero(is_number[dense])
        least, most = values.min(axis=0)[numbers], values.max(axis=0)[numbers]
        ranges = most - least
        # Tiny numbers have no squares, until they are divided by their range.
        deviations = ranges * (values[:, numbers] / np.where(ranges, ranges, 1)).std(axis=0)
        lows = np.r_[lows, least - LINEAR_REACH * ranges]
        highs = np.r_[highs, most + LINEAR_REACH * ranges]
        divisors = np.r_[divisors, deviations]
        divisors[divisors == 0] = 1
        sources = np.r_[np.arange(len(dense)).repeat(sizes), numbers]
        sample = values[:: 1 + len(values) // MAX_ROWS]
        terms = zip(sources, lows, highs, strict=True)
        means = np.clip([sample[:, at].clip(*ends).mean() for at, *ends in terms], lows, highs)

        owners = np.where(is_number, -1 - np.arange(len(columns)), columns)
        groups = (np.unique(owners[own], return_inverse=True)[1] for own in (dense, rare))
        return cls(dense, rare, sources, lows, highs, means, divisors, numbers, *groups)

    def rows(self, X: Matrix) -> BasisInputs:
        rare = csr_array(X[:, self.rare]) if len(self.rare) else _NO_FEATURES
        return BasisInputs(np.asarray(as_dense(X[:, self.dense]), float), rare)

    def __call__(self, rows: BasisInputs) -> Floats:
        values = rows.dense.take(self.sources, axis=1)
        np.maximum(values, self.lows, out=values)
        np.minimum(values, self.highs, out=values)
        values -= self.means
        values /= self.divisors
        return values

    @property
    def ramps(self) -> slice:
        """The functions that are not linear terms."""
        return slice(len(self.sources) - len(self.numbers))

    @cached_property
    def starts(self) -> Indices:
        """Each source's first ramp."""
        return np.flatnonzero(np.diff(self.sources[self.ramps], prepend=-1))

    @cached_property
    def log_widths(self) -> Floats:
        """Of each ramp, less the mean for its source."""
        logs, owners = np.log(self.divisors[self.ramps]), self.sources[self.ramps]
        logs -= (np.bincount(owners, logs) / np.bincount(owners))[owners]
        return np.asarray(logs.clip(-MAX_LOG_WIDTH, MAX_LOG_WIDTH))

    def chunks(self, rows: int) -> list[slice]:
        """One or more, which cover this many rows."""
        size = 1 + CHUNK_VALUES // len(self.sources)
        return [slice(start, start + size) for start in range(0, rows or 1, size)]

    def excess(self, rows: BasisInputs) -> Floats:
        """How far each row lies outside the training range of any number, in such ranges."""
        linear = slice(self.ramps.stop, None)
        lows, highs = self.lows[linear], self.highs[linear]
        ranges = (highs - lows) / (1 + 2 * LINEAR_REACH)
        with np.errstate(all="ignore"):
            beyond = np.abs(rows.dense[:, self.numbers] - (lows + highs) / 2) / ranges - 0.5
        return np.asarray(beyond[:, ranges > 0].max(axis=1, initial=0))


_ENDS = slice(-1), slice(1, None)
_NO_FEATURES: "csr_array[Any]" = csr_array((0, 0))


def _knots(values: Floats, ramps: int) -> Floats:
    """Two or more, ascending. Only a constant has equal ones."""
    if len(knots := np.unique(values)) > ramps + 1:
        knots = np.unique(np.quantile(values, np.linspace(0, 1, ramps + 1)))
    return knots if len(knots) > 1 else knots.repeat(2)
