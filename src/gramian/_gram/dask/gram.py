"""K for rows on a cluster, which either stay on their workers or are copied to all."""

import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from gramian._engine.terms import Op
from gramian._engine.tiles import STRIP, Tiles
from gramian._gram.cpu.symmetric import SymmetricProduct
from gramian._gram.cpu.tiled import (
    MAX_ROWS_ALWAYS_FLOAT64,
    TiledGram,
    float32_rounding,
    tiled_gram,
    tiled_product,
)
from gramian._gram.dask.actors import Deadline
from gramian._gram.dask.rows import Own, Partition, Shard, ShardedRows, stacked
from gramian._gram.gram import EPSILON, BoundedProduct, Gram, Matvec
from gramian._gram.memory import Memory
from gramian._native.loops import ValueErrors
from gramian._runtime.caching import cached_property, copy_without_caches
from gramian._runtime.thread_pool import ThreadPool, blas_threads
from gramian._types import Floats, Indices, Matrix, Values
from gramian.kernels import Kernel, Linear

# The most rows that travel at once. A problem of this size is solved here, as one working set:
# its rounds are quicker than a trip to the workers.
MAX_BROADCAST_ROWS = 4096
# Kept squares of K take at most this share of a worker's memory limit.
MEMORY_SHARE = 0.25
# Features that a sparse shard lacks share one number. These metrics allow that only on the left.
ONE_SIDED = {Op.ABSOLUTE_DIFFERENCES, Op.CHI_SQUARED}


class ShardedGram(Gram):
    """K for the rows `ids`. `pool` and `memory` are those of this machine.

    A product sends its few columns to the many rows. The working set comes to this machine, so its
    block needs no worker, and its rows are at hand when they become the next product's columns.
    """

    def __init__(
        self,
        kernel: Kernel,
        rows: ShardedRows,
        ids: Indices,
        pool: ThreadPool,
        memory: Memory,
        float64: bool,
    ) -> None:
        self._kernel, self._rows, self._ids = kernel, rows, ids
        self.pool, self._memory = pool, memory
        self._shards, self._last_block = rows.actors(_BoundShard, kernel), threading.local()
        may_round = not float64 and len(self) > MAX_ROWS_ALWAYS_FLOAT64
        surveys = self._shards.ask(_BoundShard.survey, self._partition.requests(may_round))
        diagonals, roundings, costs = zip(*surveys, strict=True)
        self._diagonal = self._partition.merged(diagonals)
        self._cost: float = max(costs)
        if (rounding := max(roundings)) < math.inf:
            self.is_float64, self.rounding = False, rounding

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def cost(self) -> float:
        return self._cost * (2 if self.is_float64 else 1)

    def diagonal(self) -> Floats:
        return self._diagonal.copy()

    def value_errors(self, rows: Indices) -> ValueErrors:
        local, places = self._local(rows)
        return local.value_errors(places)

    def block(self, rows: Indices, deadline: float = math.inf) -> Values:
        local, places = self._local(rows)
        return local.block(places, deadline)

    def product(
        self, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        return self._sums_at_own_rows(self._partition, self._diagonal, columns, weights, deadline)

    def product_on(
        self, rows: Indices, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        """Whichever side has fewer rows travels."""
        if len(rows) > len(columns) or type(self._kernel) is Linear:
            partition = self._rows.partition(self._ids[rows])
            return self._sums_at_own_rows(
                partition, self._diagonal[rows], columns, weights, deadline
            )
        partition, total = self._rows.partition(self._ids[columns]), BoundedProduct.zeros(len(rows))
        for part, broadcast_rows in self._broadcast_runs(rows):
            common = broadcast_rows, self.dtype, self._deadline(deadline)
            requests = {
                number: (own, weights[partition.places[number]], *common)
                for number, own in partition.own.items()
            }
            for sums in self._shards.ask(_BoundShard.sums_at_broadcast_rows, requests):
                total.add(sums, part)
        return total

    def float64_product(
        self, rows: Indices, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        return self.to_float64().product_on(rows, columns, weights, deadline)

    def subset(self, rows: Indices) -> Gram:
        if not 0 < len(rows) <= MAX_BROADCAST_ROWS:
            return self._part(rows)
        points = self._points(self._ids[rows])
        program = self._kernel._bind(points, points)
        return tiled_gram(program, self.pool, self._memory, self.is_float64)

    def to_float64(self) -> Self:
        return copy_without_caches(self, is_float64=True, rounding=Gram.rounding)

    @cached_property
    def _partition(self) -> Partition:
        return self._rows.partition(self._ids)

    def _part(self, rows: Indices) -> Self:
        return copy_without_caches(self, _ids=self._ids[rows], _diagonal=self._diagonal[rows])

    def _deadline(self, deadline: float) -> Deadline:
        self.pool.check(deadline)
        return Deadline(deadline)

    def _points(self, ids: Indices) -> Matrix:
        """Only those that this thread's last block lacked are fetched."""
        if not hasattr(self._last_block, "rows"):
            return self._rows[ids]
        known, points = self._last_block.rows
        places = known.searchsorted(ids)
        if (missing := known.take(places, mode="clip") != ids).any():
            places[missing] = len(known) + np.arange(np.count_nonzero(missing))
            points = stacked([points, self._rows[ids[missing]]])
        chosen: Matrix = points[places]
        return chosen

    def _broadcast_runs(self, rows: Indices) -> Iterator[tuple[slice, Matrix]]:
        """Runs of these rows, each with its points."""
        for start in range(0, len(rows), MAX_BROADCAST_ROWS):
            part = slice(start, start + MAX_BROADCAST_ROWS)
            yield part, self._points(self._ids[rows[part]])

    def _local(self, rows: Indices) -> tuple[Gram, Indices]:
        """K among these rows, which come to this machine, and their places in it."""
        ids, places = np.unique(self._ids[rows], return_inverse=True)
        points = self._points(ids)
        self._last_block.rows = ids, points
        program = self._kernel._bind(points, points)
        return TiledGram(program, self.pool, self._memory, self.is_float64, min_rows=0), places

    def _sums_at_own_rows(
        self,
        partition: Partition,
        diagonal: Floats,
        columns: Indices,
        weights: Floats,
        deadline: float,
    ) -> BoundedProduct:
        """For the rows of `partition`, which have this `diagonal`."""
        total, dtype = BoundedProduct.zeros(len(diagonal)), self.dtype
        for part, broadcast_rows in self._broadcast_runs(columns) if len(diagonal) else ():
            shares = weights[part]
            if type(self._kernel) is Linear:
                # Only w = Σ weight · x travels. Its terms cancel, so it needs float64.
                length = np.abs(shares) @ np.sqrt(self._diagonal[columns[part]])
                total.errors[:] += len(shares) * EPSILON * length * np.sqrt(diagonal)
                broadcast_rows = _combined(shares, broadcast_rows)
                shares, dtype = np.ones(1), np.float64
            requests = partition.requests(broadcast_rows, shares, dtype, self._deadline(deadline))
            answers = self._shards.ask(_BoundShard.sums_at_own_rows, requests)
            total.add(BoundedProduct(*map(partition.merged, zip(*answers, strict=True))))
        return total


def _combined(weights: Floats, points: Matrix) -> Matrix:
    """weights @ points, as one row in the points' storage."""
    if isinstance(points, np.ndarray):
        return np.asarray(np.einsum("i,ij->j", weights, points)[None])
    from scipy.sparse import csr_array

    row: Matrix = csr_array(weights[None]) @ points
    return row


class _BoundShard:
    """A shard with the kernel bound to it.

    Each makes its own choices of origin and storage. Like a fitted model's centers, it is right for
    any other points, so shards need not agree.
    """

    def __init__(self, shard: Shard, kernel: Kernel) -> None:
        self._program = kernel._bind(shard.points[:1], shard.points)
        self._pool, self._places = shard.pool, np.arange(shard.points.shape[0])

    def survey(self, own: Own, may_round: bool) -> tuple[Floats, float, float]:
        """These rows' diagonal, their usual error in float32, and the cost of a value."""
        program, rows, rounding = self._program, self._places[own], math.inf
        diagonal = program.diagonal(np.float64)[rows]
        if may_round:
            rounding = float32_rounding(diagonal, program.value_errors(rows, np.float32))
        return diagonal, rounding, program.cost

    def sums_at_broadcast_rows(
        self, own: Own, weights: Floats, broadcast_rows: Matrix, dtype: DTypeLike, deadline: float
    ) -> BoundedProduct:
        """K(broadcast rows, own rows) @ weights."""
        tiles, rows = self._program.tiles_for(broadcast_rows, dtype), self._places[own]
        return self._product(tiles, np.arange(broadcast_rows.shape[0]), rows, weights, deadline)

    def sums_at_own_rows(
        self, own: Own, broadcast_rows: Matrix, weights: Floats, dtype: DTypeLike, deadline: float
    ) -> BoundedProduct:
        """K(own rows, broadcast rows) @ weights."""
        tiles, rows = self._program.tiles_for(broadcast_rows, dtype), self._places[own]
        broadcast, layouts = np.arange(broadcast_rows.shape[0]), self._program.layouts
        if all(layouts[step.table].is_dense for step in tiles.instructions if step.op in ONE_SIDED):
            return self._product(_reversed(tiles), rows, broadcast, weights, deadline)
        result = BoundedProduct.zeros(len(rows))
        relative, absolute = tiles.value_errors(broadcast, rows, self._program.callback_sizes)
        sizes = np.abs(weights) * (relative + len(broadcast) * EPSILON)

        def write(first: int) -> None:
            part = slice(first, first + STRIP)
            values = np.empty((len(broadcast), len(rows[part])), dtype)
            tiles.store(broadcast, rows[part], values)
            result.values[part] = np.einsum("g,gr->r", weights, values)
            result.errors[part] = np.einsum("g,gr->r", sizes, np.abs(values))

        self._pool.map(write, range(0, len(rows), STRIP), deadline)
        return BoundedProduct(result.values, result.errors + np.abs(weights) @ absolute)

    def _product(
        self, tiles: Tiles, rows: Indices, columns: Indices, weights: Floats, deadline: float
    ) -> BoundedProduct:
        cost = self._program.cost
        return tiled_product(tiles, rows, columns, weights, None, cost, self._pool, deadline)


def _reversed(tiles: Tiles) -> Tiles:
    """The native loops pack the right side, so they are fastest with the few rows there."""
    callbacks = [replace(part, left=part.right, right=part.left) for part in tiles.callbacks]
    return replace(tiles, left=tiles.right, right=tiles.left, callbacks=callbacks)


class GatheredGram(TiledGram):
    """K for the `kept` rows. The workers share products with all of it, square by square.

    Every row meets every other, so each worker keeps a copy of them all, as this machine does for
    the model of an exact fit. Only the vectors then travel in a pass. Blocks and rows of K are
    computed here: that beats sending them.
    """

    def __init__(
        self,
        kernel: Kernel,
        rows: ShardedRows,
        kept: Indices,
        pool: ThreadPool,
        memory: Memory,
        float64: bool,
    ) -> None:
        points = rows.gathered if len(kept) == rows.shape[0] else rows.gathered[kept]
        super().__init__(kernel._bind(points, points), pool, memory, float64)
        self._kernel, self._rows, self._kept = kernel, rows, kept

    def matvec(self, max_bytes: float = 0) -> Matvec:
        """All workers together keep up to `max_bytes` bytes of K."""
        rows, ids = self._rows, self._kept[self._ids]
        own = slice(None) if np.array_equal(ids, np.arange(rows.shape[0])) else ids
        matrix = rows.parts, own, self._kernel, self.dtype, self.cost
        shares = rows.actors(_share, *matrix, max_bytes)

        def times(vectors: Floats, deadline: float = math.inf) -> Floats:
            return np.asarray(sum(shares.ask_all(_times, vectors, Deadline(deadline))))

        return times


def _share(
    shard: Shard,
    parts: list[Matrix],
    own: Own,
    kernel: Kernel,
    dtype: type[np.float32 | np.float64],
    cost: float,
    max_bytes: float,
) -> SymmetricProduct:
    """A worker's squares of K."""
    points, squares = stacked(parts)[own], slice(shard.number, None, len(parts))
    tiles, ids = kernel._bind(points, points).tiles(dtype), np.arange(points.shape[0])
    max_bytes = min(max_bytes / len(parts), MEMORY_SHARE * shard.memory_limit())
    return SymmetricProduct(tiles, ids, dtype, cost, shard.pool, max_bytes, squares)


def _times(share: SymmetricProduct, vectors: Floats, deadline: float) -> Floats:
    with blas_threads(1):
        return share(vectors, deadline)
