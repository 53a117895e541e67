"""Cuts rows into the leaves of a tree, each of which gets a model of its own.

Each cut is at the median of the first principal component. A leaf's model also learns from the
rows nearest to it, so that it is as good at its border as inside (Bottou & Vapnik, Neural
Computation 4, 1992).
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gramian._types import Floats, Indices

# A direction comes from this many steps of the power method, on this many rows.
POWER_STEPS, SAMPLE_ROWS = 4, 2000


@dataclass(frozen=True, eq=False)
class RegionTree:
    """A complete binary tree. From node i, a point goes to 2i + 1 + (normalᵢ·point > offsetᵢ)."""

    normals: Floats
    offsets: Floats

    @classmethod
    def fit(cls, points: Floats, leaf_rows: float, random: np.random.Generator) -> Self:
        nodes = 2 ** max(0, math.ceil(math.log2(len(points) / leaf_rows))) - 1
        normals, offsets = np.zeros((nodes, points.shape[1])), np.zeros(nodes)
        members = [np.arange(len(points))]
        for node in range(nodes):
            if len(own := members[node]):
                normals[node] = _first_component(
                    points[own[:: 1 + len(own) // SAMPLE_ROWS]], random
                )
                offsets[node] = _middle(points[own] @ normals[node])
            is_above = points[own] @ normals[node] > offsets[node]
            members += own[~is_above], own[is_above]
        return cls(normals, offsets)

    def __len__(self) -> int:
        return len(self.offsets) + 1

    @property
    def depth(self) -> int:
        return len(self.offsets).bit_length()

    def leaves(self, points: Floats) -> Indices:
        nodes = np.zeros(len(points), np.int64)
        for _ in range(self.depth):
            heights = np.einsum("ri,ri->r", points, self.normals[nodes])
            nodes = 2 * nodes + 1 + (heights > self.offsets[nodes])
        return nodes - len(self.offsets)

    def neighborhoods(self, points: Floats, size: int) -> list[Indices]:
        """For each leaf the `size` rows that lie least far on the wrong side of any of its cuts."""

        def below(node: int, rows: Indices, distances: Floats, count: int) -> list[Indices]:
            # A node passes on only the rows that its leaves can need.
            kept = np.sort(np.argsort(distances, kind="stable")[: count * size])
            if count == 1:
                return [rows[kept]]
            rows, distances = rows[kept], distances[kept]
            heights = points[rows] @ self.normals[node] - self.offsets[node]
            first = below(2 * node + 1, rows, np.maximum(distances, heights), count // 2)
            return first + below(2 * node + 2, rows, np.maximum(distances, -heights), count // 2)

        return below(0, np.arange(len(points)), np.full(len(points), -np.inf), len(self))


def _first_component(points: Floats, random: np.random.Generator) -> Floats:
    centered, direction = points - points.mean(axis=0), random.normal(size=points.shape[1])
    for _ in range(POWER_STEPS):
        direction = centered @ direction @ centered
        direction /= np.linalg.norm(direction) or 1
    return np.asarray(direction)


def _middle(heights: Floats) -> float:
    """Near the median, but halfway between two heights, so that rounding moves no row across."""
    ordered = np.sort(heights)
    if not len(gaps := np.flatnonzero(np.diff(ordered) > 1e-9)):
        return float(ordered[-1] + 1)
    at = gaps[np.abs(gaps + 1 - len(ordered) / 2).argmin()]
    return float(ordered[at : at + 2].mean())
