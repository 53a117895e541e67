"""The geometries that a kernel's formula is written in, bound to two sets of points."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gramian._types import Floats, Matrix
from gramian.kernels._layout import Layout
from gramian.kernels._terms import Op, Term

# Up to this many features, true differences cost no more than expanding the square.
MAX_WIDTH_FOR_DIFFERENCES = 12
# Expanding ‖x − z‖² loses ‖x‖² times the rounding. Past this many length scales from the origin,
# that would leave float64 under eleven digits of a kernel value.
MAX_SCALES_TO_EXPAND = 300
# The most features of sparse data that are made dense for the sake of their differences.
MAX_FEATURES_TO_SPLIT = 256


class Points:
    """The left and right arguments of a kernel. Each geometry is a `Term` over all their pairs."""

    def __init__(self, left: Matrix, right: Matrix) -> None:
        self.left, self.right = left, right

    def map(self, function: Callable[[Matrix], Matrix]) -> "Points":
        """The same points after a function that treats each row on its own."""
        right = function(self.right)
        return Points(right if self.left is self.right else function(self.left), right)

    def dot(self) -> Term:
        return Term(Op.DOT, layout=self.layout)

    def l1_distance(self) -> Term:
        return Term(Op.ABSOLUTE_DIFFERENCES, layout=self._centred)

    def chi_squared(self) -> Term:
        self._require_non_negative("The χ² kernel")
        return Term(Op.CHI_SQUARED, layout=self.layout)

    def minimum(self) -> Term:
        self._require_non_negative("The intersection kernel")
        return Term(Op.MINIMUM, layout=self.layout)

    def squared_distance(self, length_scale: float) -> Term:
        """‖x − z‖², accurate for distances near `length_scale`."""
        layout = self._centred
        if layout.is_dense and layout.values_per_row() <= MAX_WIDTH_FOR_DIFFERENCES:
            return _differences(layout)
        far = np.flatnonzero(self._ranges > MAX_SCALES_TO_EXPAND * length_scale)
        if not len(far):
            return _expanded(layout)
        if layout.is_dense:
            return _differences(layout)
        farthest = far[np.argsort(-self._ranges[far])[:MAX_FEATURES_TO_SPLIT]]
        dense, rest = layout.split(farthest)
        return _differences(dense.centred()) + _expanded(rest)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.left, self.right)

    @cached_property
    def _centred(self) -> Layout:
        return self.layout.centred()

    @cached_property
    def _ranges(self) -> Floats:
        return self._centred.feature_ranges()

    def _require_non_negative(self, who: str) -> None:
        for side in (self.left, self.right):
            if side.size and side.min() < 0:
                row, column = (int(index[0]) for index in (side < 0).nonzero())
                raise ValueError(
                    f"{who} needs non-negative data, but row {row}, column {column} is "
                    f"{side[row, column]:g}. Scale the features to [0, 1], or use another kernel."
                )


def _differences(layout: Layout) -> Term:
    return Term(Op.SQUARED_DIFFERENCES, layout=layout)


def _expanded(layout: Layout) -> Term:
    return Term(Op.EXPANDED_DISTANCE, (Term(Op.DOT, layout=layout),), layout=layout)
