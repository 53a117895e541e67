"""A Gram that keeps the rows it has computed, dropping the least recently used."""

import math
from typing import TYPE_CHECKING

import numpy as np

from gramian._gram.gram import BoundedProduct, Gram, stored_product
from gramian._native import native
from gramian._native.loops import NativeGram, ValueErrors
from gramian._types import Floats, Indices, Values

if TYPE_CHECKING:
    from gramian._gram.cpu.tiled import TiledGram

# Solvers hold a smaller matrix whole.
MAX_UNCACHED_ROWS = 1600
# Below this cost, computing a row again is faster than keeping it. Wider vectors speed up the
# arithmetic, but not the memory.
MIN_COST_TO_CACHE = 8 * native.LANES
# A small problem's few rows are read many times, and so pay sooner, but only after so many rounds.
MIN_COST_TO_CACHE_SMALL, MAX_SMALL_ROWS, UNCACHED_ROUNDS = 3.5 * native.LANES, 8000, 16
# Above this cost, picking a block's values out of cached rows is faster than computing them.
MIN_COST_TO_GATHER = 100 * native.LANES
# Above this cost, computing rows again for a subproblem is slower than reading whole ones.
MIN_COST_TO_REUSE = 100
NOWHERE = -1


def pays_to_cache(rows: int, cost: float) -> bool:
    least_cost = MIN_COST_TO_CACHE_SMALL if rows <= MAX_SMALL_ROWS else MIN_COST_TO_CACHE
    return rows > MAX_UNCACHED_ROWS and cost >= least_cost


class CachedGram(Gram):
    def __init__(self, source: "TiledGram", store: Values) -> None:
        self._source, self._store = source, store
        self.pool, self.is_float64 = source.pool, source.is_float64
        self.rounding = source.rounding
        self._errors = source.value_errors(np.arange(len(source)))
        self._slot_of_row = np.full(len(source), NOWHERE)
        self._row_in_slot = np.full(len(store), NOWHERE)
        self._last_use = np.zeros(len(store), np.int64)
        self._clock = self._filled = 0
        self._overflowed = False

    def __len__(self) -> int:
        return len(self._source)

    @property
    def cost(self) -> float:
        return self._source.cost

    def native(self, rounds: int = 0) -> NativeGram | None:
        is_early = rounds < UNCACHED_ROUNDS and not self._filled
        return self._source.native() if is_early and self.cost < MIN_COST_TO_CACHE else None

    def diagonal(self) -> Floats:
        return self._source.diagonal()

    def value_errors(self, rows: Indices) -> ValueErrors:
        return self._errors.of(rows)

    def subset(self, rows: Indices) -> Gram:
        return self._source.subset(rows)

    def to_float64(self) -> Gram:
        return self if self.is_float64 else self._source.to_float64()

    def reuses_rows(self) -> bool:
        return self._source.cost >= MIN_COST_TO_REUSE and not self._overflowed

    def float64_product(
        self, rows: Indices, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        return self._source.float64_product(rows, columns, weights, deadline)

    def product_on(
        self, rows: Indices, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        slots = self._slot_of_row[columns]
        kept = slots != NOWHERE
        stored = self._store, self._errors, slots[kept], weights[kept]
        result = stored_product(*stored, self.pool).of(rows)
        if not kept.all():
            result.add(self._source.product_on(rows, columns[~kept], weights[~kept], deadline))
        return result

    def block(self, rows: Indices, deadline: float = math.inf) -> Values:
        slots = self._slot_of_row[rows]
        known, new = np.flatnonzero(slots != NOWHERE), np.flatnonzero(slots == NOWHERE)
        if self._source.cost < MIN_COST_TO_GATHER or not len(known):
            return self._source.block(rows, deadline)
        block = np.empty((len(rows), len(rows)), self._store.dtype)
        block[known] = gathered = self._store.ravel().take(slots[known, None] * len(self) + rows)
        rest = np.empty((len(new), len(rows)), self._store.dtype)
        rest[:, known] = gathered[:, new].T
        rest[:, new] = self._source.block(rows[new], deadline)
        block[new] = rest
        return block

    def product(
        self, columns: Indices, weights: Floats, deadline: float = math.inf
    ) -> BoundedProduct:
        self._keep(columns, deadline)
        return self.product_on(np.arange(len(self)), columns, weights, deadline)

    def _keep(self, rows: Indices, deadline: float) -> None:
        """Have as many of these rows in the store as it can hold."""
        self._clock += 1
        slots = self._slot_of_row[rows]
        self._last_use[slots[slots != NOWHERE]] = self._clock
        missing = rows[slots == NOWHERE]
        if self._filled + len(missing) <= len(self._store):
            slots = np.arange(self._filled, self._filled + len(missing))
        else:
            self._overflowed = True
            slots = np.argsort(self._last_use, kind="stable")[: len(missing)]
            slots = slots[self._last_use[slots] < self._clock]
            missing, evicted = missing[: len(slots)], self._row_in_slot[slots]
            self._slot_of_row[evicted[evicted != NOWHERE]] = NOWHERE
            self._row_in_slot[slots] = NOWHERE
        if len(missing):
            self._source.write_rows(missing, self._store, slots, deadline)
        self._slot_of_row[missing], self._row_in_slot[slots] = slots, missing
        self._last_use[slots] = self._clock
        self._filled = min(len(self._store), self._filled + len(missing))
