"""Kernel values for many variants of a problem at once, from memory or from tiles."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gramian._gram.gram import Gram, StoredGram, stored_product
from gramian._gram.memory import Memory
from gramian._gram.tiled import MIN_COST_TO_CACHE, tiled_gram
from gramian._gram.workers import Workers
from gramian._types import Floats, Indices, Values
from gramian.kernels._program import Program

# Up to this many rows, computing K once is cheaper than computing each round's block of it.
MAX_ROWS_TO_STORE_CHEAP = 2500


class Unshareable(Exception):
    """These problems are better solved, or can only be solved, one fit at a time."""


@dataclass(frozen=True, eq=False)
class KernelValues:
    """K among the `members`, which are rows of a bound kernel or of a matrix."""

    source: Program | Floats
    gram: Gram
    members: Indices
    #: The bytes that kernel values may take.
    room: float
    deadline: float

    @classmethod
    def of(
        cls, source: Program | Floats, workers: Workers, room: float, deadline: float, exact: bool
    ) -> Self:
        gram: Gram
        if isinstance(source, Program):
            # The blocks here leave half the room, which the full solver's cache may take.
            gram = tiled_gram(source, workers, Memory(room / 2 / 2**20), exact)
        else:
            gram = StoredGram(source, workers)
        if not np.abs(gram.diagonal()).max() < np.sqrt(np.finfo(float).max):
            raise Unshareable
        return cls(source, gram, np.arange(len(gram)), room, deadline)

    def subset(self, rows: Indices) -> Self:
        return replace(self, gram=self.gram.subset(rows), members=self.members[rows])

    def exact(self) -> Self:
        return replace(self, gram=self.gram.exact())

    def holds(self, rows: int) -> bool:
        """Whether there is room for a block of this size, and for SMO's copy of it."""
        return 2 * rows**2 * np.dtype(self._dtype).itemsize <= self.room

    def block(self, rows: Indices) -> tuple[Values, Indices]:
        """A square block that covers these members, and where they lie in it."""
        if self._whole is not None:
            return self._whole, rows
        used = np.zeros(len(self.members), bool)
        used[rows] = True
        if not self.holds(np.count_nonzero(used)):
            raise Unshareable
        return self.gram.block(np.flatnonzero(used), self.deadline), (np.cumsum(used) - 1)[rows]

    def product(self, weights: Floats) -> Floats:
        """weights @ K, with a row for each variant."""
        if self._whole is None:
            return self.product_at(self.members, weights)
        sums = np.empty_like(weights)
        for own, total in zip(weights, sums, strict=True):
            rows = np.flatnonzero(own)
            total[:] = stored_product(self._whole, rows, own[rows], self.gram.workers)
        return sums

    def product_at(self, rows: Indices, weights: Floats) -> Floats:
        """weights @ K[members, rows], for any rows of the source."""
        used = np.flatnonzero(weights.any(axis=0))
        columns, weights = self.members[used], np.ascontiguousarray(weights[:, used])
        if not isinstance(self.source, Program):
            return np.asarray(np.einsum("vc,rc->vr", weights, self.source[np.ix_(rows, columns)]))
        tiles, sums = self.source.tiles(self._dtype), np.zeros((len(rows), len(weights)))

        def add(part: slice) -> None:
            tiles.add_product(rows[part], columns, weights, sums[part])

        work = len(rows) * len(columns) * (self.source.cost + 2 * len(weights))
        if work:
            self.gram.workers.split(add, len(rows), work, self.deadline)
        return sums.T

    @property
    def _dtype(self) -> type[np.float32 | np.float64]:
        return np.float64 if self.gram.is_exact else np.float32

    @cached_property
    def _whole(self) -> Values | None:
        size = len(self.members)
        is_dear = not isinstance(self.source, Program) or self.source.cost >= MIN_COST_TO_CACHE
        if self.holds(size) and (is_dear or size <= MAX_ROWS_TO_STORE_CHEAP):
            return self.gram.block(np.arange(size), self.deadline)
        if is_dear:
            # A single fit's cache of rows beats computing them in every round.
            raise Unshareable
        return None
