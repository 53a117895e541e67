"""f(x) = Σ coefficient · k(centre, x) + intercept. Every kernel model predicts through it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gramian._gram.workers import Workers
from gramian._native.loops import Crew
from gramian._types import Floats, Indices, Matrix
from gramian.kernels import Kernel, Linear
from gramian.kernels._layout import Layout, Sides
from gramian.kernels._program import Program

# Rows are predicted in chunks whose working copy and partial sums hold about this many values.
CHUNK_VALUES = 1 << 23
# Smaller chunks stay in cache and give each thread its own, but each packs the centres again.
CACHED_VALUES, MIN_CHUNK_ROWS = 1 << 19, 512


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
        step = max(1, int(min(CHUNK_VALUES / width, max(CACHED_VALUES / width, MIN_CHUNK_ROWS))))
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
    def _classes(self) -> list[tuple[Indices, Floats]]:
        """Each class's centres, and their coefficients."""
        table = np.ascontiguousarray(self.coefficients, float)
        sizes = [table.shape[1]] if self.class_sizes is None else self.class_sizes
        edges = itertools.pairwise(np.cumsum([0, *sizes]))
        return [(np.arange(start, stop), table[:, start:stop]) for start, stop in edges]

    @cached_property
    def _one_row_by_class(self) -> tuple[Indices, Indices, Floats, tuple[Indices, Indices]]:
        """A single row, repeated to meet each class's centres in one native call."""
        table, count = np.ascontiguousarray(self.coefficients, float), len(self._classes)
        edges = np.arange(count + 1), np.cumsum([0, *(len(own) for own, _ in self._classes)])
        return np.zeros(count, np.int64), np.arange(table.shape[1]), table, edges

    @cached_property
    def _pairs(self) -> tuple[Indices, ...]:
        return np.triu_indices(len(self._classes), 1)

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
            tiles, rows = self._program.tiles_for(X, dtype), np.arange(X.shape[0])

            def add(part: slice, crew: Crew | None) -> None:
                for at, (own, table) in enumerate(self._classes):
                    tiles.add_product(rows[part], own, table, sums[at, part], crew)

            if len(rows) == 1 and not tiles.given:
                repeated, centres, weights, edges = self._one_row_by_class
                tiles.add_product_in_pieces(repeated, centres, weights, sums[:, 0], edges)
            else:
                cost = self._program.cost + 2 * len(self.coefficients)
                _share(workers, add, len(rows), self.coefficients.shape[1] * cost)
        return self._by_output(sums) + self.intercepts

    def _by_output(self, sums: Floats) -> Floats:
        """From sums by class, row and slot of the coefficients, to sums by row and output."""
        if self.class_sizes is None:
            return np.asarray(sums[0])
        first, second = self._pairs
        by_slot = np.ascontiguousarray(sums.swapaxes(1, 2))
        return np.asarray((by_slot[first, second - 1] + by_slot[second, first]).T)

    def _through_weights(self, X: Matrix, workers: Workers | None) -> Floats:
        if not (isinstance(self.weights, np.ndarray) and isinstance(X, np.ndarray)):
            layout, transposed = self._sparse_weights
            return np.asarray((layout.prepared(X) @ transposed).toarray())
        tiles = self._program.tiles_for(X, np.float64)
        values = np.empty((len(X), len(self.weights)))
        rows, outputs = map(np.arange, values.shape)

        def store(part: slice, crew: Crew | None) -> None:
            tiles.store(rows[part], outputs, values[part], crew=crew)

        _share(workers, store, len(X), len(outputs) * self._program.cost)
        return values


def _share(
    workers: Workers | None, task: Callable[[slice, Crew | None], None], rows: int, cost: float
) -> None:
    """Share the rows among threads. A single row has none, since it would only pay for them."""
    if workers is None:
        task(slice(None), None)
    else:
        workers.share(task, rows, rows * cost)


def pair_index(one: Indices, other: Indices, classes: int) -> Indices:
    """Where the pair of these two classes stands among (0, 1), (0, 2), …, (1, 2), …"""
    first, second = np.minimum(one, other), np.maximum(one, other)
    return np.asarray(first * (2 * classes - first - 3) // 2 + second - 1)
