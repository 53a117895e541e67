"""A kernel's matrices, for rows on this machine or on a cluster."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from gramian._engine.layout import as_dense
from gramian._gram.centers import CenterSource, KernelSource, Pairwise, StoredSource
from gramian._gram.cpu.tiled import inner_products, is_few_and_wide, tiled_gram
from gramian._gram.dask.cross import ShardedSource
from gramian._gram.dask.gram import GatheredGram, ShardedGram
from gramian._gram.dask.rows import ShardedRows
from gramian._gram.gram import READ_COST, Gram, StoredGram
from gramian._gram.memory import Memory
from gramian._runtime.memory import fresh, require_memory
from gramian._runtime.thread_pool import LEAST_WORK_TO_SHARE, ThreadPool
from gramian._types import Floats, Indices, Matrix
from gramian.kernels import Kernel, Linear

Result = TypeVar("Result")
Rows: TypeAlias = "Matrix | ShardedRows"


def gram_of(
    kernel: Kernel, X: Rows, kept: Indices, pool: ThreadPool, memory: Memory, float64: bool
) -> Gram:
    """K among the `kept` rows: in float32 unless `float64` forbids it or the data do."""
    if isinstance(X, ShardedRows):
        return ShardedGram(kernel, X, kept, pool, memory, float64)
    points = X if len(kept) == X.shape[0] else X[kept]
    return tiled_gram(kernel._bind(points, points), pool, memory, float64)


def gathered_gram_of(
    kernel: Kernel | Pairwise | None,
    X: Rows,
    kept: Indices,
    pool: ThreadPool,
    memory: Memory,
    float64: bool,
    deadline: float = math.inf,
) -> Gram:
    """As `gram_of`, where all rows come to this machine. A cluster shares the passes over K.

    Without a kernel, X is K. That and a `Pairwise` function's matrix are stored.
    """
    if type(kernel) is Linear and isinstance(X, np.ndarray) and is_few_and_wide(X):
        return inner_products(X if len(kept) == len(X) else X[kept], pool, deadline)
    if isinstance(kernel, Kernel):
        # A linear kernel's pass reads X twice, and computes no kernel values.
        if isinstance(X, ShardedRows) and type(kernel) is not Linear:
            return GatheredGram(kernel, X, kept, pool, memory, float64)
        return gram_of(kernel, gathered(X), kept, pool, memory, float64)
    if kernel is not None or not isinstance(X, np.ndarray):
        require_matrix_memory(len(kept))
    if kernel is None:
        return StoredGram(np.asarray(as_dense(local(X))), pool, kept)
    points = local(X) if len(kept) == X.shape[0] else X[kept]
    return StoredGram(kernel(points, points, deadline), pool)


def center_source_of(
    kernel: Kernel | Pairwise | None, X: Rows, centers: int, pool: ThreadPool, float64: bool
) -> CenterSource:
    """The rows as candidates for so many Nyström centers. Without a kernel, X is K."""
    if isinstance(kernel, Kernel):
        source = ShardedSource if isinstance(X, ShardedRows) else KernelSource
        return source(kernel, X, pool, float64)
    require_memory(
        8 * X.shape[0] * centers,
        f"Holding the kernel's values for {X.shape[0]:,} rows and {centers:,} centers",
        "With a named kernel or a kernel object they are never held.",
    )
    return StoredSource(local(X), pool, kernel)


def is_local(X: Rows) -> "TypeGuard[Matrix]":
    """Whether the rows lie on this machine."""
    return not isinstance(X, ShardedRows)


def gathered(X: Rows) -> Matrix:
    """All rows on this machine, where they are the centers of an exact model."""
    return X.gathered_if_they_fit() if isinstance(X, ShardedRows) else X


def require_matrix_memory(rows: int, matrices: int = 1) -> None:
    # Reading the limits would be a noticeable part of a small fit.
    if rows <= 1000:
        return
    require_memory(
        8 * matrices * rows**2,
        f"Holding the kernel matrix of {rows:,} rows",
        "With a named kernel or a kernel object, solver='cg' and n_centers never hold it.",
    )


def centers_of(X: Rows, rows: Indices, pool: ThreadPool) -> Matrix:
    """A float64 copy of these rows on this machine."""
    if not (isinstance(X, np.ndarray) and X.dtype == float and X.flags.c_contiguous):
        return X[rows].astype(float, copy=False)
    if READ_COST * len(rows) * X.shape[1] < LEAST_WORK_TO_SHARE:
        return X.take(rows, axis=0)
    copy = fresh((len(rows), X.shape[1]), float)
    # Any other mode would gather into a buffer first.
    pool.split(
        lambda part: X.take(rows[part], 0, copy[part], "clip"), len(rows), READ_COST * copy.size
    )
    return copy


def map_rows(function: Callable[[Matrix, Floats], Result], X: Rows, values: Floats) -> list[Result]:
    """`function` on each part of X where it lies, with the `values` of that part's rows."""
    return X.each(function, values) if isinstance(X, ShardedRows) else [function(X, values)]


def outputs_of(
    model: Callable[..., NDArray[Any]], X: Rows, n_jobs: int | None, *options: Any
) -> NDArray[Any]:
    """`model(X, n_jobs, *options)`. It goes to the rows, and only its outputs come back."""
    return X.outputs(model, *options) if isinstance(X, ShardedRows) else model(X, n_jobs, *options)


def sharded(X: Any) -> ShardedRows:
    """The rows of a Dask array, or of an xarray that wraps one, which stay on its cluster."""
    X = X.data if hasattr(X, "dims") else X
    if hasattr(X, "columns") or getattr(X, "ndim", 0) != 2 or X.dtype.kind not in "biuf":
        raise ValueError(
            f"On a cluster X must be a Dask array of numbers with two dimensions, not {X!r}. "
            "A data frame becomes one with `to_dask_array()`."
        )
    return ShardedRows.of(X)


def local(X: Rows) -> Matrix:
    """X where the kernel is precomputed or a plain function, neither of which takes a cluster."""
    assert not isinstance(X, ShardedRows)
    return X
