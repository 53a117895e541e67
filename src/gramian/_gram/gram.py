"""What a solver may ask of a kernel matrix, and the simplest answer: one that is stored whole."""

import contextlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from gramian._native import native
from gramian._native.loops import NativeGram, ValueErrors
from gramian._runtime.thread_pool import ThreadPool
from gramian._types import Floats, Indices, Values

EPSILON = float(np.finfo(float).eps)
#: Where each run of rows starts and the last ends, and the same for the runs of columns.
Offsets = tuple[Indices, Indices]


class Matvec(Protocol):
    def __call__(self, vectors: Floats, deadline: float = math.inf) -> Floats:
        """K @ vectors, which are the columns of a matrix."""


class BoundedProduct(NamedTuple):
    """K @ weights as it was computed, and a worst-case bound on each entry's error."""

    values: Floats
    errors: Floats

    @classmethod
    def zeros(cls, count: int) -> "BoundedProduct":
        return cls(np.zeros(count), np.zeros(count))

    def of(self, rows: Indices | slice) -> "BoundedProduct":
        return BoundedProduct(self.values[rows], self.errors[rows])

    def add(self, other: "BoundedProduct", rows: Indices | slice = slice(None)) -> None:
        """Add `other` to these distinct rows."""
        self.values[rows] += other.values
        self.errors[rows] += other.errors + EPSILON * np.abs(self.values[rows])


class Gram(ABC):
    """The symmetric matrix K of a kernel on some rows.

    Methods that take a `deadline` raise `DeadlineExceeded` once `time.monotonic()` has passed it.
    """

    pool: ThreadPool
    #: Whether kernel values are float64.
    is_float64 = True
    #: The usual relative error of a kernel value. It guides a search, and proves nothing.
    rounding = EPSILON

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def diagonal(self) -> Floats: ...

    @abstractmethod
    def block(self, rows: Indices, deadline: float = math.inf) -> Values:
        """K[rows, rows], in an array of the caller's own."""

    @abstractmethod
    def value_errors(self, rows: Indices) -> ValueErrors:
        """Worst-case bounds on the errors of `block(rows)`."""

    @abstractmethod
    def product(
        self, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        """K[:, columns] @ weights, for distinct columns."""

    @abstractmethod
    def float64_product(
        self, rows: Indices, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        """K[rows, columns] @ weights, from float64 kernel values."""

    @abstractmethod
    def subset(self, rows: Indices) -> "Gram":
        """The matrix of these rows alone."""

    @property
    def dtype(self) -> type[np.float32 | np.float64]:
        return np.float64 if self.is_float64 else np.float32

    @property
    def cost(self) -> float:
        """The work for one value, in features of a dense float32 dot product."""
        return READ_COST

    def native(self, rounds: int = 0) -> NativeGram | None:
        """The same matrix for native code, if that is the faster way after so many rounds."""
        return None

    def matvec(self, max_bytes: float = 0) -> Matvec:
        """Products with all of K, which may keep `max_bytes` bytes of it from one to the next."""
        rows = np.arange(len(self))

        def times(vectors: Floats, deadline: float = math.inf) -> Floats:
            return np.column_stack([self.product(rows, v.copy(), deadline)[0] for v in vectors.T])

        return times

    def write_rows(self, rows: Indices, out: Values, slots: Indices, deadline: float) -> None:
        """out[slots] = K[rows]."""
        for row, slot in zip(rows, slots, strict=True):
            out[slot] = self.product(np.array([row]), np.ones(1), deadline).values

    def product_on(
        self, rows: Indices, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        """K[rows, columns] @ weights, for columns that are unlikely to be wanted again."""
        return self.product(columns, weights, deadline).of(rows)

    def float64_products(
        self, rows: Indices, columns: Indices, weights: Floats, offsets: Offsets, deadline: float
    ) -> BoundedProduct:
        """As `float64_product`, for each run of rows with its own run of columns."""
        result = BoundedProduct.zeros(len(rows))
        for down, across in zip(*map(itertools.pairwise, offsets), strict=True):
            own, others = slice(*down), slice(*across)
            if own.start < own.stop:
                part = self.float64_product(rows[own], columns[others], weights[others], deadline)
                result.add(part, own)
        return result

    def float64_matmul(self, columns: Indices, weights: Floats, deadline: float) -> BoundedProduct:
        """K[:, columns] @ weights.T, from float64 values. A row's bound holds for all its sums."""
        rows = np.arange(len(self))
        parts = [self.float64_product(rows, columns, own, deadline) for own in weights]
        values, errors = zip(*parts, strict=True)
        return BoundedProduct(np.column_stack(values), np.max(errors, axis=0))

    def joined(self, rows: Indices, first: Values, second: Values) -> Values:
        """K[rows, rows], given the two blocks on its diagonal."""
        return self.block(rows)

    def to_float64(self) -> "Gram":
        """The same matrix with float64 values."""
        return self

    def stored(self, deadline: float = math.inf) -> "Gram":
        """The same matrix with float64 values, computed once and held whole."""
        gram, rows = self.to_float64(), np.arange(len(self))
        matrix = np.asarray(gram.block(rows, deadline), float)
        return StoredGram(matrix, self.pool, errors=gram.value_errors(rows))

    def features(self) -> Floats | None:
        """A dense X with K = XXᵀ, if the kernel is linear."""
        return None

    def sample_rows(self, count: int) -> Indices:
        """The rows with the largest diagonal, and three times as many spread over the rest."""
        if len(self) <= count:
            return np.arange(len(self))
        largest, spread = count // 4, count - count // 4
        rows = np.argpartition(self.diagonal(), -largest)[-largest:]
        return np.union1d(rows, np.arange(spread) * len(self) // spread)

    def reuses_rows(self) -> bool:
        """Whether a product is so cheap, for columns seen before, that subsets would not pay."""
        return False

    @contextlib.contextmanager
    def cached(self) -> Iterator["Gram"]:
        """The same matrix, keeping what it computes where that pays."""
        yield self


class CrossGram(ABC):
    """The n × m matrix K of a kernel between all rows and a few of them, the centers."""

    pool: ThreadPool
    #: The rows that are centers.
    centers: Indices
    #: Whether kernel values are float64.
    is_float64 = True

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def block(self, rows: Indices, deadline: float = math.inf) -> Values:
        """K[rows], which the caller may change."""

    @abstractmethod
    def times(self, coefficients: Floats, deadline: float = math.inf) -> Floats:
        """K @ coefficients."""

    @abstractmethod
    def transposed_times(self, vectors: Floats, deadline: float = math.inf) -> Floats:
        """Kᵀ @ vectors."""

    def normal_times(
        self, weights: Floats, coefficients: Floats, levels: Floats, deadline: float = math.inf
    ) -> Floats:
        """Kᵀ @ diag(weights) @ (K @ coefficients − levels)."""
        values = self.times(coefficients, deadline) - levels
        return self.transposed_times(weights[:, None] * values, deadline)

    def residuals(
        self, weights: Floats, targets: Floats, coefficients: Floats
    ) -> tuple[Floats, Floats]:
        """E = targets − K @ coefficients, and Kᵀ @ diag(weights) @ E."""
        errors = targets - self.times(coefficients)
        return errors, self.transposed_times(weights[:, None] * errors)

    def to_float64(self) -> "CrossGram":
        """The same matrix with float64 values."""
        return self


class StoredGram(Gram):
    """Some rows of a float64 matrix in memory: a precomputed kernel, or a callable's result."""

    def __init__(
        self,
        matrix: Floats,
        pool: ThreadPool,
        ids: Indices | None = None,
        errors: ValueErrors | None = None,
    ) -> None:
        """Without `errors`, the values are exact."""
        self._matrix, self.pool = np.ascontiguousarray(matrix, float), pool
        self._errors = errors or ValueErrors(*np.zeros((2, len(matrix))))
        self._ids = np.arange(len(matrix)) if ids is None else ids

    def __len__(self) -> int:
        return len(self._ids)

    def diagonal(self) -> Floats:
        return self._matrix.diagonal()[self._ids]

    def block(self, rows: Indices, deadline: float = math.inf) -> Values:
        return self._matrix[np.ix_(self._ids[rows], self._ids[rows])]

    def value_errors(self, rows: Indices) -> ValueErrors:
        return self._errors.of(self._ids[rows])

    def product(
        self, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        rows = self._ids[columns]
        return stored_product(self._matrix, self._errors, rows, weights, self.pool).of(self._ids)

    def float64_product(
        self, rows: Indices, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        return self.product(columns, weights).of(rows)

    def matvec(self, max_bytes: float = 0) -> Matvec:
        count = len(self._matrix)
        is_whole = np.array_equal(self._ids, np.arange(count))

        def times(vectors: Floats, deadline: float = math.inf) -> Floats:
            padded, sums = vectors, np.empty((count, vectors.shape[1]))
            if not is_whole:
                padded = np.zeros(sums.shape)
                padded[self._ids] = vectors
            # BLAS packs all the vectors again for each band.
            step = max(STORED_BAND, 2 * vectors.shape[1])
            bands = [slice(start, start + step) for start in range(0, count, step)]
            self.pool.map(
                lambda band: np.matmul(self._matrix[band], padded, sums[band]), bands, deadline
            )
            return sums if is_whole else np.asarray(sums[self._ids])

        return times

    def write_rows(self, rows: Indices, out: Values, slots: Indices, deadline: float) -> None:
        self.pool.check(deadline)
        out[slots] = self._matrix[np.ix_(self._ids[rows], self._ids)]

    def subset(self, rows: Indices) -> Gram:
        return StoredGram(self._matrix, self.pool, self._ids[rows], self._errors)

    def stored(self, deadline: float = math.inf) -> Gram:
        return self

    def reuses_rows(self) -> bool:
        return True


# Reading a stored value costs about as much as this many features of a dot product.
READ_COST = 12
# A task multiplies this many stored rows.
STORED_BAND = 256


def stored_product(
    stored: Values, errors: ValueErrors, rows: Indices, weights: Floats, pool: ThreadPool
) -> BoundedProduct:
    """weights @ stored[rows], without a copy of the rows. `errors` are those of its columns."""
    result = BoundedProduct(np.empty(count := stored.shape[1]), np.empty(count))

    for part, team in pool.in_parts(count, READ_COST * count * len(rows)):
        block = stored[:, part], *errors.of(part)
        native.stored_product(*block, rows, weights, *result.of(part), team)
    return result
