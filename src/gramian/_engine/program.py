"""A kernel bound to data: the instructions for the native module, and the tables they read."""

import copy
import functools
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from gramian._engine.bytes import MAX_FLOAT64_ERROR, in_float32
from gramian._engine.callback import Callback
from gramian._engine.layout import Layout, are_indicators, distinct
from gramian._engine.terms import ELEMENTWISE, Op, Term
from gramian._engine.tiles import STRIP, Tiles
from gramian._native.loops import Instruction, PackedRows, ValueErrors
from gramian._runtime.caching import cached, cached_property
from gramian._runtime.thread_pool import MOST_WORK_PER_TASK
from gramian._types import Floats, Indices, Matrix

# What an operation costs, in features of a dense dot product.
_COST = {Op.EXP: 10, Op.SQRT: 8, Op.DIVIDE: 6, Op.TANIMOTO: 8, Op.MATERN: 22, Op.CALLBACK: 300}
_COST |= {Op.REAL_POWER: 30, Op.SIN: 14}
_COST_PER_FEATURE = {Op.DOT: 1, Op.CHI_SQUARED: 6}
_COST_PER_INDICATOR = 0.5
_FROM_DOT_PRODUCTS = {Op.DOT, Op.EXPANDED_DISTANCE, Op.TANIMOTO}


class Program:
    """Terms that are ready to run on any part of K. The last has the kernel's values."""

    def __init__(self, terms: list[Term]) -> None:
        self.terms = terms
        self.layouts: list[Layout] = []
        self.callbacks: list[Callback] = []
        for *_, source in terms:
            if isinstance(source, Callback):
                self.callbacks.append(source)
            elif source and source not in self.layouts:
                self.layouts.append(source)
        sides = (self.layouts or self.callbacks)[0]
        self.shape = sides.left.shape[0], sides.right.shape[0]
        self.is_linear = terms[-1].op is Op.DOT
        self._tiles: dict[DTypeLike, Tiles] = {}
        self._stored: dict[DTypeLike, list[Layout]] = {}

    @property
    def gamma(self) -> float:
        """γ if the kernel is exp(−γ‖x − z‖²) on its layouts side by side, and otherwise zero."""
        op, operands, a, *_ = self.terms[-1]
        return max(0, -a) if op is Op.EXP and self._is_squared_distance(operands[0]) else 0

    @cached_property
    def cost(self) -> float:
        """The work for one kernel value, in features of a dense dot product."""
        return sum(map(_cost, self.terms))

    def matrix(self) -> Floats:
        """All of K in float64, by calls that are short enough for Ctrl-C to be heard."""
        rows, columns = map(np.arange, self.shape)
        values = np.empty(self.shape)
        step = STRIP * max(1, int(MOST_WORK_PER_TASK / STRIP / max(1, len(rows) * self.cost)))
        for part in (slice(first, first + step) for first in range(0, len(columns), step)):
            self.tiles(np.float64).store(rows, columns[part], values[:, part])
        return values

    def tiles(self, dtype: DTypeLike) -> Tiles:
        """Tiles over all the points. The working copy is made on first use."""
        return self._tiles.get(dtype) or cached(self._tiles, dtype, lambda: self._new_tiles(dtype))

    @np.errstate(over="ignore", invalid="ignore")
    def tiles_for(self, X: Matrix, dtype: DTypeLike) -> Tiles:
        """Tiles with `X` in place of the left points. The right ones are prepared only once."""
        # Steps may remember their result for an object, and callers may refill theirs.
        X, own = X.view() if isinstance(X, np.ndarray) else copy.copy(X), self.tiles(dtype)
        left = [layout.table(layout.prepared(X), dtype) for layout in self._layouts_in(dtype)]
        callbacks = [replace(part, left=part.prepared(X)) for part in self.callbacks]
        return Tiles(own.instructions, left, own.right, callbacks, dtype)

    def float64_tiles(self, rows: Indices, columns: Indices) -> Tiles:
        """Float64 tiles over these points alone, which spares a copy of all of them."""
        layouts = self._layouts_in(np.float64)
        left = [layout.table(layout.left[rows], np.float64) for layout in layouts]
        right = [layout.table(layout.right[columns], np.float64) for layout in layouts]
        callbacks = [replace(c, left=c.left[rows], right=c.right[columns]) for c in self.callbacks]
        return Tiles(self.instructions(), left, right, callbacks, np.float64)

    def float64_part(self, rows: Indices, columns: Indices) -> tuple[Tiles, Indices, Indices]:
        """Float64 tiles that copy no points but these, and the points' numbers in them."""
        layouts = self._layouts_in(np.float64)
        words = self._bytes_of(layouts[0]) if len(layouts) == 1 else None
        if words and words.input_error <= MAX_FLOAT64_ERROR:
            tiles = Tiles(self.instructions(), [words], [words], self.callbacks, np.float64)
            return tiles, rows, columns
        if np.float64 in self._tiles or all(layout.is_read_in_place for layout in layouts):
            return self.tiles(np.float64), rows, columns
        (down, row_places), (across, column_places) = distinct(rows), distinct(columns)
        return self.float64_tiles(down, across), row_places, column_places

    def instructions(self, keep_all: bool = False) -> list[Instruction]:
        """Unless it is to `keep_all` values, a register is reused after its last reader."""
        registers = _registers(tuple([term.operands for term in self.terms]), keep_all)
        return [
            Instruction(int(op), self._number(source), *own, a, b)
            for (op, _, a, b, source), own in zip(self.terms, registers, strict=True)
        ]

    def value_errors(self, rows: Indices, dtype: DTypeLike) -> ValueErrors:
        """Bounds on the errors of K among these right points."""
        tiles = self.tiles(dtype)
        return replace(tiles, left=tiles.right).value_errors(rows, rows, self.callback_sizes)

    @property
    def callback_sizes(self) -> Floats:
        """The largest k(z, z) of each callback, which no value of a Mercer kernel exceeds."""
        diagonals = self._callback_diagonals if self.callbacks else []
        return np.array([np.abs(diagonal).max(initial=0) for diagonal in diagonals])

    def diagonal(self, dtype: DTypeLike) -> Floats:
        """k(z, z) for each right point, from its working copy in `dtype`."""
        callbacks = self._callback_diagonals if self.callbacks else []
        return self._diagonal(self.tiles(dtype).right, callbacks)

    def diagonal_for(self, X: Matrix) -> Floats:
        """k(x, x) in float64, for each row of further points."""
        tables = [layout.table(layout.prepared(X), np.float64) for layout in self.layouts]
        callbacks = [part.diagonal(part.prepared(X), np.float64) for part in self.callbacks]
        return self._diagonal(tables, callbacks)

    @cached_property
    def _callback_diagonals(self) -> list[Floats]:
        return [part.diagonal(part.right, np.float64) for part in self.callbacks]

    def _number(self, source: Layout | Callback | None) -> int:
        if isinstance(source, Callback):
            return self.callbacks.index(source)
        return self.layouts.index(source) if source else 0

    def _ops_on(self, layout: Layout) -> set[Op]:
        return {term.op for term in self.terms if term.source is layout}

    def _bytes_of(self, layout: Layout) -> PackedRows | None:
        if not (layout.bytes and self._ops_on(layout) <= _FROM_DOT_PRODUCTS):
            return None
        relative, offset = layout.input_errors(layout.bytes.input_error)
        return layout.bytes._replace(input_error=relative, offset_error=offset)

    def _layouts_in(self, dtype: DTypeLike) -> list[Layout]:
        if dtype not in self._stored:
            self._stored[dtype] = [self._stored_as(layout, dtype) for layout in self.layouts]
        return self._stored[dtype]

    def _stored_as(self, layout: Layout, dtype: DTypeLike) -> Layout:
        if dtype == np.float32:
            return layout.centered() if layout.centers_later else layout
        # A shift rounds the points. In float64 only an expanded distance gains more by it.
        stays = layout.origin is None or Op.EXPANDED_DISTANCE in self._ops_on(layout)
        return layout if stays else replace(layout, origin=None)

    @np.errstate(over="ignore", invalid="ignore")
    def _new_tiles(self, dtype: DTypeLike) -> Tiles:
        left, right = [], []
        for own in self._layouts_in(dtype):
            words = self._bytes_of(own) if dtype == np.float32 else None
            right.append(in_float32(words) if words else own.table(own.right, dtype))
            left.append(right[-1] if own.left is own.right else own.table(own.left, dtype))
        return Tiles(self.instructions(), left, right, self.callbacks, dtype)

    @np.errstate(all="ignore")
    def _diagonal(self, tables: list[PackedRows], callbacks: list[Floats]) -> Floats:
        values: list[Floats] = []
        for op, operands, a, b, source in self.terms:
            if source is None:
                values.append(ELEMENTWISE[op](np, a, b, *[values[at] for at in operands]))
            elif op is Op.CALLBACK:
                values.append(callbacks[self._number(source)])
            else:
                values.append(_metric_on_diagonal(op, tables[self._number(source)]))
        return values[-1]

    def _is_squared_distance(self, place: int) -> bool:
        op, operands, a, b, _ = self.terms[place]
        if op is Op.ADD and a == b == 1:
            return all(map(self._is_squared_distance, operands))
        return op in (Op.SQUARED_DIFFERENCES, Op.EXPANDED_DISTANCE)


def _metric_on_diagonal(op: Op, table: PackedRows) -> Floats:
    if op is Op.TANIMOTO:
        return np.where(np.isfinite(table.squared_norms), 1, np.nan)
    if op is Op.MINIMUM:
        count = len(table.squared_norms)
        lengths = np.diff(table.starts) if len(table.starts) else table.width
        return np.bincount(np.repeat(np.arange(count), lengths), table.values, count).astype(float)
    # A distance is zero, or NaN where the norms overflow, as it would be in a tile.
    return np.asarray(table.squared_norms * float(op is Op.DOT), float)


@functools.lru_cache(256)
def _registers(operands: tuple[tuple[int, ...], ...], keep_all: bool) -> list[tuple[int, int, int]]:
    """Each term's target and its two sources. Few registers keep the tiles in use in cache."""
    last_reader = {operand: place for place, own in enumerate(operands) for operand in own}
    live: dict[int, int] = {}
    registers = []
    for place, own in enumerate(operands):
        sources = [live[operand] for operand in own] or [0]
        live = {held: name for held, name in live.items() if keep_all or last_reader[held] != place}
        live[place] = target = min(set(range(len(live) + 1)) - set(live.values()))
        registers.append((target, sources[0], sources[-1]))
    return registers


def _cost(term: Term) -> float:
    if term.operands or not isinstance(layout := term.source, Layout):
        return _COST.get(term.op, 2)
    per_value = _COST_PER_FEATURE.get(term.op, 1.5) * (1 if layout.is_dense else 1.5)
    if term.op is Op.DOT and are_indicators(layout.right):
        per_value = _COST_PER_INDICATOR
    return 2 + per_value * layout.values_per_row()
