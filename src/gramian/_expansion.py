"""f(x) = Σ coefficient · k(centre, x) + intercept. Every fitted kernel model predicts through it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gramian._gram.workers import Workers
from gramian._types import Floats, Indices, Matrix
from gramian.kernels import Kernel, Linear
from gramian.kernels._layout import Layout

# Rows are predicted in chunks whose working copy and partial sums hold about this many values.
CHUNK_VALUES = 1 << 23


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
        workers, count = Workers(n_jobs), X.shape[0]
        stored = X.size / max(1, count) if isinstance(X, np.ndarray) else 4 * X.size / max(1, count)
        step = max(1, int(CHUNK_VALUES // (stored + 3 * len(self.intercepts))))
        chunks = []
        for start in range(0, max(1, count), step):
            chunk = X if step >= count else X[start : start + step]
            values = self._values(chunk, workers, np.float64 if self.exact else np.float32)
            if not np.isfinite(values).all():
                # A row far larger than any seen in training can overflow float32 alone.
                failed = np.flatnonzero(~np.isfinite(values).all(axis=1))
                values[failed] = self._values(chunk[failed], workers, np.float64)
            if not (finite := np.isfinite(values).all(axis=1)).all():
                raise ValueError(
                    f"The kernel overflows at row {start + finite.argmin()}, whose values are far "
                    "larger than the training data's. Scale it as the training data was scaled."
                )
            chunks.append(then(values))
        return np.concatenate(chunks)

    @cached_property
    def weights(self) -> Matrix:
        """w = Σ coefficient · centre for each output, which is all that a linear kernel needs."""
        from scipy.sparse import csr_array

        shape = len(self.intercepts), self.coefficients.shape[1]
        slots, centres = np.nonzero(self.coefficients)
        outputs = slots
        if self.class_sizes is not None:
            owners = np.repeat(np.arange(len(self.class_sizes)), self.class_sizes)[centres]
            outputs = pair_index(owners, slots + (slots >= owners), len(self.class_sizes))
        by_output = csr_array((self.coefficients[slots, centres], (outputs, centres)), shape=shape)
        if isinstance(self.centres, np.ndarray):
            return np.asarray(by_output @ self.centres)
        # A sparse product allocates for every feature, even those that no centre has.
        used, features = np.unique(self.centres.indices, return_inverse=True)
        parts = self.centres.data, features, self.centres.indptr
        w = by_output @ csr_array(parts, shape=(shape[1], len(used)))
        w.sort_indices()
        return csr_array((w.data, used[w.indices], w.indptr), (shape[0], self.centres.shape[1]))

    def _values(self, X: Matrix, workers: Workers, dtype: DTypeLike) -> Floats:
        if type(self.kernel) is Linear:
            return self._through_weights(X) + self.intercepts
        sizes = [self.coefficients.shape[1]] if self.class_sizes is None else self.class_sizes
        classes = list(itertools.starmap(slice, itertools.pairwise(np.cumsum([0, *sizes]))))
        sums = np.zeros((len(classes), X.shape[0], len(self.coefficients)))
        if self.kernel is None:
            for own, total in zip(classes, sums, strict=True):
                total[:] = Linear()(X[:, own], self.coefficients[:, own])
        elif self.coefficients.size:
            program = self.kernel._bind(X, self.centres)
            tiles, (rows, centres) = program.tiles(dtype), map(np.arange, program.shape)
            coefficients = np.ascontiguousarray(self.coefficients, float)

            def add(part: slice) -> None:
                for own, total in zip(classes, sums, strict=True):
                    tiles.add_product(rows[part], centres[own], coefficients[:, own], total[part])

            work = len(rows) * len(centres) * (program.cost + 2 * len(coefficients))
            workers.split(add, len(rows), work)
        if self.class_sizes is None:
            return np.asarray(sums[0] + self.intercepts)
        first, second = np.triu_indices(len(classes), 1)
        return np.asarray((sums[first, :, second - 1] + sums[second, :, first]).T + self.intercepts)

    def _through_weights(self, X: Matrix) -> Floats:
        if isinstance(self.weights, np.ndarray) and isinstance(X, np.ndarray):
            return Linear()(X, self.weights)
        layout = Layout.compressed(X, self.weights)
        return np.asarray((layout.left @ layout.right.T).toarray())  # type: ignore[union-attr]


def pair_index(one: Indices, other: Indices, classes: int) -> Indices:
    """Where the pair of these two classes stands among (0, 1), (0, 2), …, (1, 2), …"""
    first, second = np.minimum(one, other), np.maximum(one, other)
    return first * (2 * classes - first - 3) // 2 + second - 1
