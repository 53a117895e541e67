"""Kernel matrices that are computed in tiles as they are needed, and never held whole."""

import contextlib
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from gramian._engine.program import Program
from gramian._engine.tiles import STRIP, Tiles
from gramian._gram.cpu.cache import MAX_UNCACHED_ROWS, CachedGram, pays_to_cache
from gramian._gram.cpu.float64_product import float64_product
from gramian._gram.cpu.kd_leaves import leaves_by_precision
from gramian._gram.cpu.symmetric import SymmetricProduct
from gramian._gram.gram import EPSILON, READ_COST, BoundedProduct, Gram, Matvec, Offsets, StoredGram
from gramian._gram.memory import Memory, empty_block
from gramian._native import native
from gramian._native.loops import NativeGram, RowBounds, ValueErrors
from gramian._runtime.caching import cached_property, copy_without_caches
from gramian._runtime.thread_pool import MOST_WORK_PER_TASK, ThreadPool
from gramian._types import Floats, Indices, Matrix, Values

# Up to this many rows, float64 costs next to nothing.
MAX_ROWS_ALWAYS_FLOAT64 = 1000
# With fewer rows than this for each feature, most are support vectors. The proof would then compute
# most of a stored K again.
MAX_ROWS_PER_FEATURE = 1
# float32 values that may have larger relative errors are of no use even for a first search.
MAX_VALUE_ERROR, MAX_MEAN_ERROR = 3e-2, 1e-3
# The usual error of a value is about this share of the bound on it.
USUAL_SHARE = 0.1
# Squares of kernel values must stay well inside float32's range.
FLOAT32_RANGE = (1e-12, 1e12)
# Few, wide rows are multiplied this many features at a time, in this many groups of such runs.
MAX_WIDE_ROWS, WIDE_DEPTH, WIDE_GROUPS = 1000, 1024, 8


class TiledGram(Gram):
    """K for the rows `ids` of a program's points."""

    def __init__(
        self,
        program: Program,
        pool: ThreadPool,
        memory: Memory,
        float64: bool,
        min_rows: int = MAX_ROWS_ALWAYS_FLOAT64,
    ) -> None:
        self._program, self.pool, self._memory = program, pool, memory
        self._ids = np.arange(program.shape[0])
        is_wide = len(self) <= min(MAX_UNCACHED_ROWS, MAX_ROWS_PER_FEATURE * program.cost)
        self.is_float64 = float64 or len(self) <= min_rows or (is_wide and not program.is_linear)
        self._leaves_in = leaves_by_precision(program)
        if not self.is_float64:
            self._diagonal = program.diagonal(np.float32)
            self._float32_errors = program.value_errors(self._ids, np.float32)
            self.rounding = float32_rounding(self._diagonal, self._float32_errors)
            self.is_float64 = math.isinf(self.rounding)
        if self.is_float64:
            self._diagonal, self.rounding = program.diagonal(np.float64), Gram.rounding

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def cost(self) -> float:
        return self._program.cost * (2 if self.is_float64 else 1)

    def native(self, rounds: int = 0) -> NativeGram | None:
        return None if self._program.callbacks or self._program.is_linear else self._native

    def diagonal(self) -> Floats:
        return self._diagonal[self._ids]

    def value_errors(self, rows: Indices) -> ValueErrors:
        if known := self._known_errors:
            return known.of(self._ids[rows])
        return self._program.value_errors(self._ids[rows], self.dtype)

    def block(self, rows: Indices, deadline: float = math.inf) -> Values:
        block = empty_block(len(rows), self.dtype)
        self._fill(block, self._ids[rows], 0, deadline)
        return block

    def joined(self, rows: Indices, first: Values, second: Values) -> Values:
        block, split = empty_block(len(rows), self.dtype), len(first)
        block[:split, :split], block[split:, split:] = first, second
        self._fill(block, self._ids[rows], split, math.inf)
        return block

    def product(
        self, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        return self.product_on(np.arange(len(self)), columns, weights, deadline)

    def product_on(
        self, rows: Indices, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        left, right, leaves = self._ids[rows], self._ids[columns], self._leaves_in.get(self.dtype)
        if not leaves:
            tiles, known = self._program.tiles(self.dtype), self._known_errors
            return tiled_product(tiles, left, right, weights, known, self.cost, self.pool, deadline)
        result = BoundedProduct.zeros(len(self))
        work = len(left) * len(right) * self.cost * leaves.share
        by_leaf = rows[np.argsort(leaves.of[left], kind="stable")]
        for part, team in self.pool.in_parts(len(left), work, deadline):
            native.multiply(self._native, by_leaf[part], right, weights, *result, team)
        return result.of(rows)

    def float64_product(
        self, rows: Indices, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        left, right, leaves = self._ids[rows], self._ids[columns], self._leaves_in.get(np.float64)
        # Where float32 serves, no row is so unlike the others that a looser bound would matter.
        return float64_product(
            self._program, left, right, weights, leaves, not self.is_float64, self.pool, deadline
        )

    def float64_products(
        self, rows: Indices, columns: Indices, weights: Floats, offsets: Offsets, deadline: float
    ) -> BoundedProduct:
        work = float(np.diff(offsets[0]) @ np.diff(offsets[1])) * 2 * self._program.cost
        count = len(offsets[0]) - 1
        if count == 1 or self._program.callbacks or work > count * MOST_WORK_PER_TASK:
            return super().float64_products(rows, columns, weights, offsets, deadline)
        tiles, down, across = self._program.float64_part(self._ids[rows], self._ids[columns])
        sums, errors = result = BoundedProduct.zeros(len(rows))

        for part, team in self.pool.in_parts(count, work, deadline):
            own = offsets[0][part.start : part.stop + 1], offsets[1][part.start : part.stop + 1]
            tiles.add_product_in_pieces(
                down, across, weights[None], sums[:, None], RowBounds(errors), own, team
            )
        return result

    def float64_matmul(self, columns: Indices, weights: Floats, deadline: float) -> BoundedProduct:
        tiles, right = self._program.tiles(np.float64), self._ids[columns]
        sums, errors = result = BoundedProduct(
            np.zeros((len(self), len(weights))), np.zeros(len(self))
        )
        work = len(self) * len(columns) * 2 * (self._program.cost + len(weights))
        for part, team in self.pool.in_parts(len(self), work, deadline):
            bounds = RowBounds(errors[part])
            tiles.add_product(self._ids[part], right, weights, sums[part], bounds, team)
        return result

    def matvec(self, max_bytes: float = 0) -> Matvec:
        tiles = self._program.tiles(self.dtype)
        return SymmetricProduct(tiles, self._ids, self.dtype, self.cost, self.pool, max_bytes)

    def write_rows(self, rows: Indices, out: Values, slots: Indices, deadline: float) -> None:
        """out[slots] = K[rows]."""
        tiles, ids = self._program.tiles(self.dtype), self._ids[rows]

        for part, team in self.pool.in_parts(len(self), len(self) * len(ids) * self.cost, deadline):
            tiles.store(self._ids[part], ids, None, out[:, part], slots, team)

    def subset(self, rows: Indices) -> Self:
        return copy_without_caches(self, _ids=self._ids[rows])

    def to_float64(self) -> Self:
        if self.is_float64:
            return self
        return copy_without_caches(self, is_float64=True, rounding=Gram.rounding)

    @contextlib.contextmanager
    def cached(self) -> Iterator[Gram]:
        if self._leaves_in or not pays_to_cache(len(self), self.cost):
            yield self
            return
        row_bytes = len(self) * np.dtype(self.dtype).itemsize
        with self._memory.lease(len(self) * row_bytes) as buffer:
            slots = len(buffer) // row_bytes
            store: Values = np.ndarray((slots, len(self)), self.dtype, buffer)
            yield CachedGram(self, store)

    @property
    def _known_errors(self) -> ValueErrors | None:
        """Of all points. In float64 there may be huge ones, and each product has its own bounds."""
        return None if self.is_float64 else self._float32_errors

    @cached_property
    def _native(self) -> NativeGram:
        tiles, leaves = self._program.tiles(self.dtype), self._leaves_in.get(self.dtype)
        near = (leaves.of, leaves.far) if leaves else None
        return native.new_gram(tiles.instructions, tiles.right, self._ids, self._known_errors, near)

    def _fill(self, block: Values, ids: Indices, split: int, deadline: float) -> None:
        """Compute the upper triangle, or the part above and right of `split`, and mirror it."""
        tiles, height = self._program.tiles(self.dtype), split or len(ids)

        work = (len(ids) - split) * height * self.cost / (1 if split else 2)
        count = math.ceil((len(ids) - split) / STRIP)
        for strips, team in self.pool.in_parts(count, work, deadline):
            columns = slice(
                split + STRIP * strips.start, min(split + STRIP * strips.stop, len(ids))
            )
            tiles.store_square(ids, block, columns, height, team)


class LinearGram(TiledGram):
    """A linear kernel's product goes through w = Σ weight · x, in float64."""

    def product(
        self, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        return self.float64_product(np.arange(len(self)), columns, weights, deadline)

    def float64_product(
        self, rows: Indices, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        offsets = np.array([0, len(rows)]), np.array([0, len(columns)])
        return self.float64_products(rows, columns, weights, offsets, deadline)

    product_on, float64_matmul = float64_product, Gram.float64_matmul

    def float64_products(
        self, rows: Indices, columns: Indices, weights: Floats, offsets: Offsets, deadline: float
    ) -> BoundedProduct:
        result, points = BoundedProduct.zeros(len(rows)), self._program.tiles(np.float64).right
        request = points, self._ids[rows], self._ids[columns], weights

        for _, team in self.pool.in_parts(1, READ_COST * len(rows) * self._program.cost, deadline):
            native.linear_product(*request, *result, *offsets, team)
        return result

    def matvec(self, max_bytes: float = 0) -> Matvec:
        def times(vectors: Floats, deadline: float = math.inf) -> Floats:
            self.pool.check(deadline)
            return np.asarray(self._points @ (self._points.T @ vectors))

        return times

    def features(self) -> Floats | None:
        return np.asarray(self._points) if self._program.layouts[0].is_dense else None

    @contextlib.contextmanager
    def cached(self) -> Iterator[Gram]:
        yield self

    @cached_property
    def _points(self) -> Matrix:
        X = self._program.layouts[0].right
        if not np.array_equal(self._ids, np.arange(X.shape[0])):
            X = X[self._ids]
        return np.ascontiguousarray(X, float) if isinstance(X, np.ndarray) else X


def tiled_gram(program: Program, pool: ThreadPool, memory: Memory, float64: bool) -> TiledGram:
    """The Gram of a bound kernel: in float32 unless `float64` forbids it or the data do."""
    return (LinearGram if program.is_linear else TiledGram)(program, pool, memory, float64)


def is_few_and_wide(X: Matrix) -> bool:
    """Whether packing these rows into tiles would take longer than their inner products."""
    return bool(X.shape[0] <= MAX_WIDE_ROWS and X.shape[1] >= 2 * WIDE_DEPTH)


def inner_products(X: Floats, pool: ThreadPool, deadline: float) -> Gram:
    """XXᵀ by BLAS, which the caller keeps to one thread. The pool shares out the features.

    A value's terms pass through at most WIDE_DEPTH additions in BLAS, and one for each further
    run, so its error is at most that many roundings of ‖x‖‖z‖.
    """

    def partial_sum(starts: range) -> Floats:
        total = np.zeros((len(X), len(X)))
        with np.errstate(all="ignore"):
            for start in starts:
                pool.check(deadline)
                run = np.asarray(X[:, start : start + WIDE_DEPTH], float)
                total += run @ run.T
        return total

    runs = range(0, X.shape[1], WIDE_DEPTH)
    groups = [runs[first::WIDE_GROUPS] for first in range(min(WIDE_GROUPS, len(runs)))]
    matrix = np.sum(pool.map(partial_sum, groups), axis=0)
    norms, roundings = np.sqrt(matrix.diagonal()), WIDE_DEPTH + len(runs) + WIDE_GROUPS
    absolute = roundings * EPSILON / 2 * norms * norms.max() + np.finfo(float).tiny
    return StoredGram(matrix, pool, errors=ValueErrors(np.zeros(len(X)), absolute))


def tiled_product(
    tiles: Tiles,
    rows: Indices,
    columns: Indices,
    weights: Floats,
    known: ValueErrors | None,
    cost: float,
    pool: ThreadPool,
    deadline: float,
) -> BoundedProduct:
    """K[rows, columns] @ weights, on all threads. `cost` is that of one value."""
    sums, errors = result = BoundedProduct.zeros(len(rows))

    for part, team in pool.in_parts(len(rows), len(rows) * len(columns) * cost, deadline):
        tiles.add_product(
            rows[part],
            columns,
            weights[None],
            sums[part, None],
            RowBounds(errors[part], known),
            team,
        )
    return result


def float32_rounding(diagonal: Floats, errors: ValueErrors) -> float:
    """The usual relative error of float32 values with these bounds, or infinity if too large."""
    if not FLOAT32_RANGE[0] < (scale := np.abs(diagonal).max()) < FLOAT32_RANGE[1]:
        return math.inf
    bounds = errors.relative + errors.absolute / scale
    if not (bounds.max() < MAX_VALUE_ERROR and bounds.mean() < MAX_MEAN_ERROR):
        return math.inf
    return max(USUAL_SHARE * float(bounds.mean()), float(np.finfo(np.float32).eps))
