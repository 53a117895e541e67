"""Blocks of K for pairs of bands of rows, which share the work within each band."""

import numpy as np

from gramian._gram.gram import Gram
from gramian._types import Indices, Values


class Bands:
    """Each band's own block is half of every pair that it is in, so it is kept if `room` allows."""

    def __init__(self, gram: Gram, rows: list[Indices], room: float) -> None:
        self.gram, self._rows = gram, rows
        self._band, self._place = np.zeros((2, len(gram)), np.int64)
        for number, own in enumerate(rows):
            self._band[own], self._place[own] = number, np.arange(len(own))
        # Each value may be wanted in both precisions.
        self._keeps = 12 * sum(len(own) ** 2 for own in rows) <= room
        self._corners: dict[tuple[int, bool], Values] = {}

    def block(self, one: int, other: int, exact: bool) -> Values:
        """K on the rows of band `one` and then, unless it is the same, of band `other`."""
        gram = self.gram.exact() if exact else self.gram
        if one == other:
            return self._corner(gram, one)
        rows = np.concatenate([self._rows[one], self._rows[other]])
        return gram.joined(rows, self._corner(gram, one), self._corner(gram, other))

    def places(self, rows: Indices, one: int) -> Indices:
        """Where these rows of K lie in a block that starts with band `one`."""
        return np.asarray(self._place[rows] + (self._band[rows] != one) * len(self._rows[one]))

    def _corner(self, gram: Gram, band: int) -> Values:
        if (corner := self._corners.get((band, gram.is_exact))) is None:
            corner = gram.block(self._rows[band])
            if not gram.is_exact:
                # The diagonal has the largest terms, and so most of a tile's rounding.
                np.fill_diagonal(corner, gram.diagonal()[self._rows[band]])
            if self._keeps:
                self._corners[band, gram.is_exact] = corner
        return corner
