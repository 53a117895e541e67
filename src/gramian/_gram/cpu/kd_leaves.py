"""Sorts points into leaves, so that a product can leave out the leaves that are too far apart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gramian._engine.layout import as_dense
from gramian._engine.program import Program
from gramian._types import Floats, Indices

# Each leaf packs its own columns, which smaller leaves would not repay. All pairs of leaves are
# compared, so there are never more than the second number.
LEAF_ROWS, MAX_LEAVES = 1024, 2048
SAMPLE_ROWS = 128
# Fewer points gain nothing, and in more dimensions boxes are seldom apart.
MIN_ROWS, MAX_WIDTH = 10_000, 100
# Leaves are used only where they leave at most this share of K to compute.
MOST_NEAR_SHARE = 0.5


@dataclass(frozen=True)
class KDLeaves:
    """The leaves of a k-d tree, for the kernel exp(−gamma·‖x − z‖²)."""

    #: Each point's leaf.
    of: NDArray[np.uint16]
    #: For each two leaves, a bound on the kernel values between them. It is zero where they are
    #: near, which means that a value can exceed the rounding of 1.
    far: NDArray[np.float32]
    #: The share of K that lies between near leaves.
    share: float

    def skipped(self, right: Indices, weights: Floats) -> Floats:
        """For each leaf, a bound on the terms that a product leaves out of its rows' sums."""
        totals = np.bincount(self.of[right], np.abs(weights), len(self.far))
        used = np.flatnonzero(totals)
        return np.asarray(np.einsum("c,cr->r", totals[used], self.far[used]), float)

    def pieces(self, left: Indices, right: Indices) -> Iterator[tuple[Indices, Indices]]:
        """For each leaf, the places of the left points in it and of the right points near it."""
        order, leaves = np.argsort(self.of[left], kind="stable"), self.of[right]
        counts = np.bincount(self.of[left])
        for leaf, own in enumerate(np.split(order, counts.cumsum()[:-1])):
            if len(own):
                yield own, np.flatnonzero(self.far[leaf].take(leaves) == 0)


def leaves_by_precision(program: Program) -> dict[DTypeLike, KDLeaves]:
    """The leaves of a program's points, for each precision in which they pay."""
    if not (program.gamma and _may_pay(program)):
        return {}
    parts = [np.asarray(as_dense(layout.right)) for layout in program.layouts]
    X = np.hstack(parts) if len(parts) > 1 else parts[0]
    leaves = _leaves(X, max(LEAF_ROWS, 4 * len(X) // MAX_LEAVES))
    leaf_of = np.empty(len(X), np.uint16)
    for leaf, own in enumerate(leaves):
        leaf_of[own] = leaf
    gaps, shares = _squared_gaps(X, leaves), np.bincount(leaf_of) / len(X)
    found: dict[DTypeLike, KDLeaves] = {}
    for dtype in (np.float32, np.float64):
        near = program.gamma * gaps <= -math.log(np.finfo(dtype).eps)
        if (share := float((shares[:, None] * near * shares).sum())) <= MOST_NEAR_SHARE:
            # Rounded up, and kept within the range of float32.
            far = ~near * np.exp(0.001 - np.minimum(program.gamma * gaps, 80))
            found[dtype] = KDLeaves(leaf_of, far.astype(np.float32), share)
    return found


def _may_pay(program: Program) -> bool:
    count, width = program.shape[0], sum(layout.right.shape[1] for layout in program.layouts)
    if count < MIN_ROWS or width > MAX_WIDTH:
        return False
    places, sample = np.arange(SAMPLE_ROWS), np.empty((SAMPLE_ROWS, SAMPLE_ROWS))
    rows = places * count // SAMPLE_ROWS
    program.float64_tiles(rows, rows).store(places, places, sample)
    return bool(np.mean(sample > np.finfo(np.float32).eps) < MOST_NEAR_SHARE)


def _leaves(X: NDArray[Any], most_rows: int) -> list[Indices]:
    """Cuts at the mean of the feature that varies most, since a median would cut clusters."""
    leaves: list[Indices] = []
    waiting = [np.arange(len(X))]
    while waiting:
        rows = waiting.pop(0)
        if len(rows) > most_rows and len(leaves) + len(waiting) + 2 <= MAX_LEAVES:
            sample = X[rows[:: len(rows) // SAMPLE_ROWS]]
            feature = sample.var(axis=0).argmax()
            below = X[rows, feature] < sample[:, feature].mean()
            if 0 < np.count_nonzero(below) < len(rows):
                waiting += [rows[below], rows[~below]]
                continue
        leaves.append(rows)
    return leaves


def _squared_gaps(X: NDArray[Any], leaves: list[Indices]) -> Floats:
    """Between the bounding boxes of each two leaves."""
    lows, highs = np.empty((2, len(leaves), X.shape[1]))
    for leaf, own in enumerate(map(X.__getitem__, leaves)):
        lows[leaf], highs[leaf] = own.min(axis=0), own.max(axis=0)
    boxes = zip(lows, highs, strict=True)
    gaps = (np.maximum(lows - high, low - highs).clip(min=0) for low, high in boxes)
    return np.array([np.vecdot(gap, gap) for gap in gaps])
