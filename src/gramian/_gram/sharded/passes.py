"""Products with all of K, which the workers share square by square.

Every row meets every other, so each worker keeps a copy of them all. That is no more than the model
of an exact fit holds, and it leaves only the vectors to travel in a pass.
"""

import math
import time

import numpy as np

from gramian._gram.gram import Multiplier
from gramian._gram.memory import machine_memory
from gramian._gram.sharded.residents import Recipe, Residents
from gramian._gram.sharded.rows import ShardedRows
from gramian._gram.sharded.shard import stacked
from gramian._gram.symmetric import SymmetricProduct
from gramian._gram.workers import Workers, blas_threads
from gramian._types import Floats, Indices, Matrix
from gramian.kernels import Kernel

# Kept squares take at most this share of a worker's memory limit.
MEMORY_SHARE = 0.25


def shared_multiplier(
    kernel: Kernel, rows: ShardedRows, ids: Indices, exact: bool, room: float
) -> Multiplier:
    """K @ vectors for the rows `ids`. All workers together keep up to `room` bytes of K."""
    count = len(rows.homes)
    recipes = [
        Recipe(home, _Copy, (rows.parts, kernel, threads, number, count, exact, room / count))
        for number, (home, threads) in enumerate(rows.homes.items())
    ]
    copies = Residents(rows.cluster, recipes)
    chosen = None if np.array_equal(ids, np.arange(rows.shape[0])) else ids

    def times(vectors: Floats, deadline: float = math.inf) -> Floats:
        seconds = deadline - time.monotonic()
        return np.asarray(sum(copies.ask_all(_Copy.times, chosen, vectors, seconds)))

    return times


class _Copy:
    """All the rows, for the worker of this `number` among `count`."""

    def __init__(
        self,
        parts: list[Matrix],
        kernel: Kernel,
        threads: int,
        number: int,
        count: int,
        exact: bool,
        room: float,
    ) -> None:
        from distributed import get_worker

        limit = get_worker().memory_manager.memory_limit or machine_memory()
        self._parts, self._kernel, self._workers = parts, kernel, Workers(threads)
        self._share, self._room = slice(number, None, count), min(room, MEMORY_SHARE * limit)
        self._dtype: type[np.float32 | np.float64] = np.float64 if exact else np.float32
        self._times: Multiplier | None = None

    def times(self, ids: Indices | None, vectors: Floats, seconds: float) -> Floats:
        """This worker's terms of the product. The `ids` are the same in every call."""
        deadline = time.monotonic() + seconds
        with blas_threads(1):
            self._times = self._times or self._multiplier(ids)
            return self._times(vectors, deadline)

    def _multiplier(self, ids: Indices | None) -> Multiplier:
        points = stacked(self._parts) if ids is None else stacked(self._parts)[ids]
        program = self._kernel._bind(points, points)
        if not program.is_linear:
            tiles, every = program.tiles(self._dtype), np.arange(points.shape[0])
            how = self._dtype, program.cost * np.dtype(self._dtype).itemsize / 4, self._workers
            return SymmetricProduct(tiles, every, *how, self._room, self._share)
        # A linear kernel is a sum over its features, so the workers share those.
        features = program.layouts[0].right[:, self._share].astype(float)

        def times(vectors: Floats, deadline: float = math.inf) -> Floats:
            self._workers.check(deadline)
            return np.asarray(features @ (features.T @ vectors))

        return times
