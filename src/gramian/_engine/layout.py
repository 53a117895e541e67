"""How points are stored for the native loops: dense or compressed, shifted or as given."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gramian._engine.bytes import byte_table
from gramian._native import native
from gramian._native.loops import PackedRows
from gramian._runtime.memory import fresh
from gramian._types import Floats, Indices, Matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A sparse row loads a vector for each product where a dense micro-tile loads one for six, so it
# wins only when most values are zero.
MAX_SPARSE_DENSITY = 0.25
# Narrower rows are all overhead when compressed, and so are small tables.
MIN_SPARSE_WIDTH = 16
SMALL_TABLE = (1000, 64)
# Rows that are sparse only after a shift must repay a conversion, in each prediction too.
MAX_SHIFTED_DENSITY, MIN_SHIFTED_TABLE = 0.17, (500, 96)
# Counting shared features takes 128 bytes for each feature, which should stay in cache.
MAX_INDICATORS = 4096
SAMPLE_ROWS = 63
# One row with over this many times the usual squared norm could hide the offset of all others.
OUTLYING = 10
CHUNK_VALUES = 1 << 18
FLOAT32_ROUNDOFF, FLOAT64_ROUNDOFF = 2.0**-24, 2.0**-53
_NO_FEATURES, _NO_STARTS = np.empty(0, np.int32), np.empty(0, np.int64)

Step = Callable[[Matrix], Matrix]


@dataclass(eq=False)
class Sides:
    """The two arguments of a kernel, at some stage of preparation. In training they are one.

    Every choice depends on the right side alone, so a row's values don't depend on its batch. Nor
    do they depend on the container that the data came in.
    """

    left: Matrix
    right: Matrix
    #: What was done to the kernel's input, in order. Further left rows take the same steps.
    steps: tuple[Step, ...] = ()
    #: How many roundings of float64 those steps may have cost a point, relative to its length.
    roundings: int = 0

    def after(self, step: Step, roundings: int = 0) -> tuple[Matrix, Matrix, tuple[Step, ...], int]:
        """The fields after one more step, which must treat each row on its own."""
        right = step(self.right)
        left = right if self.left is self.right else step(self.left)
        return left, right, (*self.steps, step), self.roundings + roundings

    def prepared(self, X: Matrix) -> Matrix:
        """Further rows of the kernel's input, as `left` would hold them."""
        for step in self.steps:
            X = step(X)
        return X


@dataclass(eq=False)
class Layout(Sides):
    """The two sides of K in one storage."""

    origin: Floats | None = None
    #: The points as bytes, if they are such. Only in training: further rows might not be.
    bytes: PackedRows | None = None
    #: Whether the features that the right side lacks share the last number. A left row may then
    #: have it several times, and any change of storage would add up those values.
    is_renumbered: bool = False
    #: Whether the origin is yet to be moved for float32. A small fit never asks for that.
    centers_later: bool = False

    @classmethod
    def of(cls, sides: Sides) -> Self:
        X = sides.right
        found = byte_table(X, lambda: as_dense(_sample(X))) if sides.left is X else None
        if is_mostly_zero(X) and not (found and isinstance(X, np.ndarray)):
            return replace(cls.compressed(sides), bytes=found)
        return cls(*sides.after(as_dense), bytes=found)

    @classmethod
    def filled(cls, sides: Sides) -> Self:
        """Dense, for differences."""
        return cls(*sides.after(as_dense), centers_later=True)

    @classmethod
    def compressed(cls, sides: Sides) -> Self:
        """CSR, with the features renumbered where they outnumber the values in them."""
        layout = cls(*sides.after(as_compressed))
        right: Any = layout.right
        if right.shape[1] <= right.nnz:
            return layout
        used = np.unique(right.indices)

        def renumbered(X: Any) -> Any:
            features = places_in(used, X.indices)
            return type(X)((X.data, features, X.indptr), (X.shape[0], len(used) + 1))

        return cls(*layout.after(renumbered), is_renumbered=True)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.right, np.ndarray)

    @property
    def is_read_in_place(self) -> bool:
        """Whether the float64 table of the training points is the array that holds them."""
        X = self.right
        is_plain = isinstance(X, np.ndarray) and X.dtype == float and X.flags.c_contiguous
        return is_plain and self.left is X and self.origin is None

    def values_per_row(self) -> float:
        return float(self.right.size / max(1, self.right.shape[0]))

    def centered(self) -> Self:
        """Move the origin into the data, where that shortens the points by much."""
        if not isinstance(self.right, np.ndarray) or not len(self.right) or self.bytes:
            return self
        sample = np.asarray(_sample(self.right), float)
        norms = np.vecdot(sample, sample)
        usual = norms <= OUTLYING * np.sort(norms)[len(norms) // 2]
        # The mean's squared norm against half the mean squared norm.
        total, norms = np.add.reduce(sample[usual]), norms[usual]
        if total @ total <= len(norms) * np.add.reduce(norms) / 2:
            return self
        return replace(self, origin=_medians(sample))

    def sparse_after_shift(self) -> Self:
        """Compressed, if most values are their feature's median, as standardised codes are."""
        X, (rows, width) = self.right, MIN_SHIFTED_TABLE
        is_plain = self.is_dense and not (self.bytes or self.roundings)
        if not (is_plain and X.shape[0] >= rows and X.shape[1] >= width):
            return self
        sample = np.asarray(_sample(X), float)
        # Neighbours that differ show most dense data without a sort.
        if np.count_nonzero(sample[1:] != sample[:-1]) > 2 * MAX_SHIFTED_DENSITY * sample.size:
            return self
        medians = _medians(sample)
        if np.count_nonzero(sample != medians) > MAX_SHIFTED_DENSITY * sample.size:
            return self
        return self.compressed(
            Sides(*self.after(functools.partial(as_compressed, origin=medians), 1))
        )

    def reach(self) -> float:
        """A bound on all of `feature_ranges`, which is far quicker to find."""
        if self.bytes:
            return 255 * self.bytes.unit
        values = self.right if isinstance(self.right, np.ndarray) else self.right.data
        shift = 0.0 if self.origin is None else float(np.abs(self.origin).max())
        return max(float(values.max(initial=0)), -float(values.min(initial=0))) + shift

    def feature_ranges(self) -> Floats:
        """Each feature's largest distance from the origin."""
        if isinstance(self.right, np.ndarray):
            ends = [self.right.min(axis=0), self.right.max(axis=0)] if len(self.right) else [[0]]
            shift = 0.0 if self.origin is None else self.origin
            return np.asarray(np.abs(np.array(ends, float) - shift).max(axis=0))
        ranges = np.zeros(self.right.shape[1])
        np.maximum.at(ranges, self.right.indices, np.abs(self.right.data))
        return ranges

    def numbers_among_indicators(self) -> Indices:
        """The features that are not 0 or 1, if a sample is a few numbers beside one-hot codes."""
        none, width = np.empty(0, np.int64), self.right.shape[1]
        if self.bytes or not MIN_SPARSE_WIDTH < width <= MAX_INDICATORS:
            return none
        sample = np.asarray(as_dense(_sample(self.right)))
        if np.count_nonzero(sample) > (1 + MAX_SPARSE_DENSITY) / 2 * sample.size:
            return none
        is_number = np.any((sample != 0) & (sample != 1), axis=0)
        numbers, codes = sample[:, is_number], sample[:, ~is_number]
        pays = (
            codes.shape[1] >= max(MIN_SPARSE_WIDTH, numbers.shape[1])
            and np.count_nonzero(codes) <= MAX_SPARSE_DENSITY * codes.size
            and np.count_nonzero(numbers) >= numbers.size / 2
        )
        return np.flatnonzero(is_number) if pays else none

    def split(self, features: Indices) -> tuple[Self, Self]:
        """These features in dense storage, and the others in whichever suits them."""
        others = np.setdiff1d(np.arange(self.right.shape[1]), features)
        dense = type(self)(*self.after(lambda X: as_dense(X[:, features])))
        rest = self.after(lambda X: X[:, others])
        if self.is_renumbered:
            return dense, type(self)(*rest, is_renumbered=True)
        return dense, self.of(Sides(*rest))

    def table(self, points: Matrix, dtype: DTypeLike) -> PackedRows:
        """Rows of either side as the loops read them. Nothing is copied that needn't be."""
        count, width = points.shape
        if isinstance(points, np.ndarray):
            if self.origin is not None:
                points = np.subtract(points, self.origin, fresh(points.shape, dtype))
            elif points.dtype != dtype or not points.flags.c_contiguous:
                np.copyto(converted := fresh(points.shape, dtype), points, "unsafe")
                points = converted
            values = points.ravel()
            features, starts = _NO_FEATURES, _NO_STARTS
            edges = np.arange(count + 1) * width
        else:
            values = np.ascontiguousarray(points.data, dtype)
            features = np.ascontiguousarray(points.indices, np.int32)
            edges = starts = np.ascontiguousarray(points.indptr, np.int64)
        norms = np.empty(count)
        native.squared_norms(values, edges, norms)
        norms = norms.astype(dtype, copy=False)
        errors = self.input_errors(FLOAT32_ROUNDOFF * (values.itemsize == 4))
        return PackedRows(
            values, features, starts, norms, width, 0.0, are_indicators(points), *errors
        )

    def input_errors(self, storage: float) -> tuple[float, float]:
        """A table's `input_error` and `offset_error`, given the relative error of its storage."""
        steps = self.roundings * FLOAT64_ROUNDOFF
        if self.origin is None:
            return storage + steps, 0.0
        return storage + steps + FLOAT64_ROUNDOFF, steps * float(np.linalg.norm(self.origin))


def are_indicators(X: Matrix) -> bool:
    """Whether X is compressed rows of ones, whose shared features can be counted in bytes."""
    if isinstance(X, np.ndarray) or X.shape[0] < 2 or X.shape[1] > MAX_INDICATORS:
        return False
    return bool((X.data == 1).all() and np.diff(X.indptr).max() < 256)


def is_mostly_zero(X: Matrix) -> bool:
    rows, width = X.shape
    if width < MIN_SPARSE_WIDTH or (rows <= SMALL_TABLE[0] and width <= SMALL_TABLE[1]):
        return False
    sample = _sample(X)
    filled = np.count_nonzero((sample if isinstance(sample, np.ndarray) else sample.data) != 0)
    return bool(filled <= MAX_SPARSE_DENSITY * sample.shape[0] * width)


def row_chunks(X: Matrix) -> Iterator[slice]:
    """Runs of rows that are small enough to convert or copy without regard for memory."""
    count = X.shape[0]
    step = max(1, CHUNK_VALUES * count // max(1, int(X.size)))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def places_in(known: NDArray[Any], values: NDArray[Any]) -> Indices:
    """Where each value stands in the sorted `known`, or `len(known)` if it is not there."""
    places = known.searchsorted(values)
    if len(known):
        places[known.take(places, mode="clip") != values] = len(known)
    return places


def distinct(rows: Indices) -> tuple[Indices, Indices]:
    """As `np.unique(rows, return_inverse=True)`, but seldom by a sort."""
    if (rows[1:] > rows[:-1]).all():
        return rows, np.arange(len(rows))
    if rows.max() > 8 * len(rows):
        return np.unique(rows, return_inverse=True)
    is_used = np.bincount(rows) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[rows]


def _medians(sample: Floats) -> Floats:
    """Each is one of the values, so subtracting it from its neighbours is exact."""
    return np.asarray(np.sort(sample, axis=0)[len(sample) // 2])


def _sample(X: Matrix) -> Matrix:
    return X if X.shape[0] <= SAMPLE_ROWS else X[_sample_rows(X.shape[0])]


@functools.lru_cache(64)
def _sample_rows(count: int) -> Indices:
    return np.linspace(0, count - 1, SAMPLE_ROWS).astype(int)


def as_dense(X: Matrix) -> Matrix:
    return X if isinstance(X, np.ndarray) else X.toarray()


def as_compressed(X: Matrix, origin: Floats | None = None) -> "csr_array[Any]":
    """An `origin` is subtracted from dense rows first."""
    from scipy.sparse import csr_array

    if not isinstance(X, np.ndarray):
        stored: csr_array[Any] = csr_array(X).astype(float, copy=False)
        if not (stored.has_canonical_format and stored.data.all()):
            stored = stored.copy()
            stored.sum_duplicates()
            stored.eliminate_zeros()
        return stored

    # SciPy's own conversion goes through coordinates, and takes five times as long.
    zero = 0 if origin is None else origin
    counts = [np.count_nonzero(X[rows] != zero, axis=1) for rows in row_chunks(X)]
    starts = np.cumsum(np.concatenate([[0], *counts]))
    values, features = np.empty(starts[-1]), np.empty(starts[-1], np.int32)
    for rows in row_chunks(X):
        part = slice(starts[rows.start], starts[rows.stop])
        shifted = X[rows] if origin is None else X[rows] - origin
        native.compress(np.ascontiguousarray(shifted, float), values[part], features[part])
    narrowest = np.int32 if starts[-1] < 2**31 else np.int64
    return csr_array((values, features, starts.astype(narrowest)), shape=X.shape)
