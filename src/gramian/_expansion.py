"""f(x) = Σ coefficient · k(centre, x) + intercept. Every kernel model predicts through it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gramian._gram.workers import MOST_WORK_PER_TASK, Workers
from gramian._native.loops import Crew
from gramian._types import Floats, Indices, Matrix
from gramian.kernels import Kernel, Linear
from gramian.kernels._layout import Layout, Sides
from gramian.kernels._program import Program
from gramian.kernels._tiles import STRIP, Tiles

# Rows are predicted in chunks whose working copy and partial sums hold about this many values.
CHUNK_VALUES = 1 << 23
# Smaller chunks stay in cache and give each thread its own, but each packs the centres again.
CACHED_VALUES, MIN_CHUNK_ROWS = 1 << 19, 512
# Classes are small if all kernel values of a row take under this much work for each sum by class
# and slot. Their centres cost little to pack.
SMALL_CLASS_WORK, MIN_ROWS_OF_SMALL_CLASSES = 20, 8


@dataclass(frozen=True, eq=False)
class Expansion:
    """A row's values depend neither on its batch nor on the number of threads."""

    #: None where the input holds kernel values, with one column for each centre.
    kernel: Kernel | None
    centres: Matrix
    #: One column for each centre. One row for each output, unless there are `class_sizes`.
    coefficients: Floats
    intercepts: Floats
    #: Whether kernel values must be float64.
    exact: bool = True
    #: For one output for each pair of classes (0, 1), (0, 2), …: how many of the centres, in
    #: order, belong to each class. As in LIBSVM, the pair i < j weighs class i's centres by row
    #: j − 1 of the coefficients, and class j's by row i.
    class_sizes: Indices | None = None

    def __call__(
        self,
        X: Matrix,
        n_jobs: int | None = None,
        then: Callable[[Floats], NDArray[Any]] = lambda values: values,
    ) -> NDArray[Any]:
        """The outputs for each row. `then` reduces them a chunk at a time, to save memory."""
        if (count := X.shape[0]) == 1:
            return then(self._finite_values(X, None, 0))
        workers = Workers(n_jobs)
        stored = X.size / max(1, count) * (1 if isinstance(X, np.ndarray) else 4)
        width = max(1, stored + 3 * len(self.intercepts))
        least = MIN_ROWS_OF_SMALL_CLASSES if self._has_small_classes else MIN_CHUNK_ROWS
        step = max(1, int(min(CHUNK_VALUES / width, max(CACHED_VALUES / width, least))))
        if step >= count:
            return then(self._finite_values(X, workers, 0))

        def chunk(start: int) -> NDArray[Any]:
            return then(self._finite_values(X[start : start + step], workers, start))

        # The first chunk binds the centres, which the others then share.
        return np.concatenate([chunk(0), *workers.map(chunk, range(step, count, step))])

    def __getstate__(self) -> dict[str, Any]:
        """What is derived for speed is left out of pickles and copies."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def features(self) -> int:
        """The columns of the input. The centres have more where some of those hold strings."""
        return self.kernel._features(self.centres) if self.kernel else self.coefficients.shape[1]

    @cached_property
    def weights(self) -> Matrix:
        """w = Σ coefficient · centre for each output, which is all that a linear kernel needs."""
        if isinstance(centres := self.centres, np.ndarray):
            # Unlike BLAS, einsum gives the same bits for any number of threads.
            sums = [np.einsum("tc,cf->ft", table, centres[own]) for own, table in self._classes]
            return np.ascontiguousarray(self._by_output(np.array(sums)).T)
        from scipy.sparse import csr_array

        shape = len(self.intercepts), self.coefficients.shape[1]
        slots, columns = np.nonzero(self.coefficients)
        outputs = slots
        if self.class_sizes is not None:
            owners = np.repeat(np.arange(len(self.class_sizes)), self.class_sizes)[columns]
            outputs = pair_index(owners, slots + (slots >= owners), len(self.class_sizes))
        by_output = csr_array((self.coefficients[slots, columns], (outputs, columns)), shape=shape)
        # A sparse product allocates for every feature, even those that no centre has.
        used, features = np.unique(centres.indices, return_inverse=True)
        parts = centres.data, features, centres.indptr
        w = by_output @ csr_array(parts, shape=(shape[1], len(used)))
        w.sort_indices()
        return csr_array((w.data, used[w.indices], w.indptr), (shape[0], centres.shape[1]))

    @cached_property
    def _program(self) -> Program:
        """The kernel, bound once to the centres or, if it is linear, to the weights."""
        assert self.kernel is not None
        right = self.weights if type(self.kernel) is Linear else self.centres
        return self.kernel._bind(right[:1], right)

    @cached_property
    def _by_class(self) -> tuple[Indices, Floats, Indices]:
        """The centres' numbers, their coefficients, and where each class starts and one ends."""
        table = np.ascontiguousarray(self.coefficients, float)
        sizes = [table.shape[1]] if self.class_sizes is None else self.class_sizes
        return np.arange(table.shape[1]), table, np.cumsum([0, *sizes], dtype=np.int64)

    @cached_property
    def _classes(self) -> list[tuple[Indices, Floats]]:
        """Each class's centres, and their coefficients."""
        centres, table, edges = self._by_class
        return [(centres[a:b], table[:, a:b]) for a, b in itertools.pairwise(edges)]

    @cached_property
    def _has_small_classes(self) -> bool:
        if self.class_sizes is None or self.kernel is None or type(self.kernel) is Linear:
            return False
        slots, centres = self.coefficients.shape
        return bool(centres * self._program.cost < SMALL_CLASS_WORK * slots**2)

    @cached_property
    def _halves(self) -> tuple[Indices, Indices]:
        """For each pair, where its two classes' sums stand among those by class and slot."""
        (first, second), slots = np.triu_indices(len(self._classes), 1), len(self.coefficients)
        return first * slots + second - 1, second * slots + first

    @cached_property
    def _sparse_weights(self) -> tuple[Layout, Any]:
        layout: Any = Layout.compressed(Sides(self.weights, self.weights))
        return layout, layout.right.T.tocsr()

    def _finite_values(self, X: Matrix, workers: Workers | None, start: int) -> Floats:
        values = self._values(X, workers, np.float64 if self.exact else np.float32)
        if np.count_nonzero(np.isfinite(values)) == values.size:
            return values
        # A row far larger than any seen in training can overflow float32 alone.
        failed = np.flatnonzero(~np.isfinite(values).all(axis=1))
        values[failed] = self._values(X[failed], workers, np.float64)
        if not (finite := np.isfinite(values).all(axis=1)).all():
            raise ValueError(
                f"The kernel overflows at row {start + finite.argmin()}, whose values are far "
                "larger than the training data's. Scale it as the training data was scaled."
            )
        return values

    def _values(self, X: Matrix, workers: Workers | None, dtype: DTypeLike) -> Floats:
        if self.kernel and self.kernel._features(X) != self.features:
            raise ValueError(f"X has {X.shape[1]} features, but the model has {self.features}.")
        if type(self.kernel) is Linear:
            return self._through_weights(X, workers) + self.intercepts
        sums = np.zeros((len(self._classes), X.shape[0], len(self.coefficients)))
        if self.kernel is None:
            for (own, table), total in zip(self._classes, sums, strict=True):
                total[:] = Linear()(X[:, own], table)
        elif self.coefficients.size:
            self._add_products(self._program.tiles_for(X, dtype), sums, workers)
        return self._by_output(sums) + self.intercepts

    def _add_products(self, tiles: Tiles, sums: Floats, workers: Workers | None) -> None:
        classes, count, slots = sums.shape
        rows, (centres, table, edges) = np.arange(count), self._by_class
        work = count * (self._program.cost + 2 * slots)
        if not tiles.given and (count == 1 or self._has_small_classes):
            # One native call takes all classes, each with the rows repeated.
            pieces = np.arange(classes + 1) * count, edges
            repeated = rows[None].repeat(classes, axis=0).ravel()
            tiles.add_product_in_pieces(repeated, centres, table, sums.reshape(-1, slots), pieces)
            return
        # Long work is cut between centres, since each cut between rows packs them all again.
        step = STRIP * max(1, int(MOST_WORK_PER_TASK / STRIP / max(1, work)))
        runs = [
            (total, slice(first, min(first + step, end)))
            for total, (begin, end) in zip(sums, itertools.pairwise(edges), strict=True)
            for first in range(begin, end, step)
        ]

        def add(part: slice, crew: Crew | None) -> None:
            for total, own in runs[part]:
                tiles.add_product(rows, centres[own], table[:, own], total, crew)

        _share(workers, add, len(runs), work * len(centres))

    def _by_output(self, sums: Floats) -> Floats:
        """From sums by class, row and slot of the coefficients, to sums by row and output."""
        if self.class_sizes is None:
            return np.asarray(sums[0])
        classes, rows, slots = sums.shape
        by_row, (first, second) = sums.swapaxes(0, 1).reshape(rows, classes * slots), self._halves
        return np.asarray(by_row.take(first, axis=1) + by_row.take(second, axis=1))

    def _through_weights(self, X: Matrix, workers: Workers | None) -> Floats:
        if not (isinstance(self.weights, np.ndarray) and isinstance(X, np.ndarray)):
            layout, transposed = self._sparse_weights
            return np.asarray((layout.prepared(X) @ transposed).toarray())
        tiles = self._program.tiles_for(X, np.float64)
        values = np.empty((len(X), len(self.weights)))
        rows, outputs = map(np.arange, values.shape)

        def store(part: slice, crew: Crew | None) -> None:
            tiles.store(rows[part], outputs, values[part], crew=crew)

        _share(workers, store, len(X), values.size * self._program.cost)
        return values


def _share(
    workers: Workers | None, task: Callable[[slice, Crew | None], None], count: int, work: float
) -> None:
    """As `Workers.share`. A single row has no threads, since it would only pay for them."""
    if workers is None:
        task(slice(None), None)
    else:
        workers.share(task, count, work)


def pair_index(one: Indices, other: Indices, classes: int) -> Indices:
    """Where the pair of these two classes stands among (0, 1), (0, 2), …, (1, 2), …"""
    first, second = np.minimum(one, other), np.maximum(one, other)
    return np.asarray(first * (2 * classes - first - 3) // 2 + second - 1)
