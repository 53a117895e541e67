"""The kernel between rows that stay on the workers and the centers, of which each has a copy."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gramian._gram.centers import KernelSource
from gramian._gram.cpu.cross import StreamedCross
from gramian._gram.dask.actors import Deadline
from gramian._gram.dask.rows import Own, Shard, ShardedRows
from gramian._gram.gram import CrossGram
from gramian._runtime.thread_pool import ThreadPool, blas_threads
from gramian._types import Floats, Indices, Matrix, Values
from gramian.kernels import Kernel


class ShardedSource(KernelSource):
    """Rows on a cluster, as candidates for centers."""

    def __init__(self, kernel: Kernel, points: Any, pool: ThreadPool, float64: bool) -> None:
        super().__init__(kernel, points, pool, float64)
        # A pass over all of K would send every row to every worker.
        self.max_rows_for_a_pass = 0

    def _against(self, rows: Indices, points: "Matrix | None", float64: bool) -> CrossGram:
        return ShardedCross(self._kernel, self.points, rows, self.pool, float64, points)

    def _by_row(self, function: Callable[..., Floats], deadline: float, *given: Any) -> Floats:
        parts = self.points.ask(_on_shard, function, Deadline(deadline), self._kernel, *given)
        return np.concatenate(parts)


def _on_shard(shard: Shard, function: Callable[..., Floats], *given: Any) -> Floats:
    with blas_threads(1):
        return function(shard.points, shard.pool, *given)


class ShardedCross(CrossGram):
    """`pool` are the threads of this machine."""

    def __init__(
        self,
        kernel: Kernel,
        rows: ShardedRows,
        centers: Indices,
        pool: ThreadPool,
        float64: bool,
        center_points: "Matrix | None" = None,
    ) -> None:
        """`center_points` are for centers that are not among the rows."""
        self._rows, self.centers, self.pool, self.is_float64 = rows, centers, pool, float64
        points, places = rows[centers], np.arange(len(centers))
        self._among_centers = StreamedCross(kernel, points, places, pool, float64, center_points)
        shared = rows.gathered_on_a_worker(centers) if center_points is None else center_points
        self._streams = rows.actors(_streamed, kernel, shared)

    def __len__(self) -> int:
        return self._rows.shape[0]

    def block(self, rows: Indices, deadline: float = math.inf) -> Values:
        if np.array_equal(rows, self.centers):
            return self._among_centers.block(self._among_centers.centers, deadline)
        partition = self._rows.partition(rows)
        requests = partition.requests(self.is_float64, Deadline(deadline))
        return partition.merged(self._streams.ask(_block, requests))

    def times(self, coefficients: Floats, deadline: float = math.inf) -> Floats:
        return np.concatenate(self._ask("times", (), (coefficients,), deadline))

    def transposed_times(self, vectors: Floats, deadline: float = math.inf) -> Floats:
        return np.asarray(sum(self._ask("transposed_times", (vectors,), (), deadline)))

    def normal_times(
        self, weights: Floats, coefficients: Floats, levels: Floats, deadline: float = math.inf
    ) -> Floats:
        given = coefficients, levels
        if weights.min() == weights.max():
            # Equal weights stay here, and so nothing of length n travels in a pass.
            sums = self._ask("normal_times", (), (None, *given), deadline)
            return np.asarray(weights[0] * sum(sums))
        return np.asarray(sum(self._ask("normal_times", (weights,), given, deadline)))

    def to_float64(self) -> Self:
        twin = copy.copy(self)
        twin.is_float64, twin._among_centers = True, self._among_centers.to_float64()
        return twin

    def _ask(
        self, name: str, by_row: tuple[NDArray[Any], ...], common: tuple[Any, ...], deadline: float
    ) -> list[Floats]:
        requests = self._rows.dealt(by_row, name, self.is_float64, Deadline(deadline), common)
        return self._streams.ask(_product, requests)


def _streamed(shard: Shard, kernel: Kernel, centers: Matrix) -> StreamedCross:
    """One shard's rows of the matrix."""
    nowhere = np.arange(centers.shape[0])
    return StreamedCross(kernel, shard.points, nowhere, shard.pool, False, centers)


def _block(cross: StreamedCross, own: Own, float64: bool, deadline: float) -> Values:
    return (cross.to_float64() if float64 else cross).block(np.arange(len(cross))[own], deadline)


def _product(
    cross: StreamedCross, name: str, float64: bool, deadline: float, common: Any, *by_row: Floats
) -> Floats:
    """The method of this name. None stands for weights of 1."""
    method = getattr(cross.to_float64() if float64 else cross, name)
    given = [np.ones(len(cross)) if one is None else one for one in (*by_row, *common)]
    with blas_threads(1):
        return np.asarray(method(*given, deadline))
