"""Cuts a fit into jobs: one for each large pair of classes, and one for each batch of small ones."""

import itertools
from dataclasses import dataclass

import numpy as np

from gramian._expansion import pair_index
from gramian._solvers.working_set import WHOLE_BLOCK
from gramian._types import Indices

# Small classes are gathered into bands of up to this many rows. A batch covers two bands.
BAND_ROWS = 768


@dataclass(frozen=True)
class Job:
    """Problems that share one Gram. The arrays with an entry for each member run side by side."""

    #: The rows of the data that the Gram covers.
    rows: Indices
    #: For each member of a problem, its row of that Gram…
    members: Indices
    #: …and its row in the table of coefficients.
    slots: Indices
    #: Cuts the members into sides: each problem's first class, then its second.
    edges: Indices
    #: Each problem's place among the outputs.
    outputs: Indices
    is_batch: bool = False

    @classmethod
    def single(cls, count: int) -> "Job":
        """The one problem of a fit without classes."""
        rows = np.arange(count)
        return cls(rows, rows, np.zeros_like(rows), np.array([0, count, count]), rows[:1])


def pair_jobs(labels: Indices) -> list[Job]:
    """Jobs that cover every pair of the classes 0, 1, …, largest first so that threads end together."""
    sizes = np.bincount(labels)
    rows_of = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    jobs = []
    for one, other in itertools.combinations_with_replacement(_bands(sizes), 2):
        classes = np.union1d(one, other)
        first, second = (side.ravel() for side in np.meshgrid(one, other, indexing="ij"))
        if one is other:
            first, second = first[first < second], second[first < second]
        if len(first):
            pairs = np.sort(np.c_[first, second], axis=1)
            jobs.append(_job(np.concatenate([rows_of[c] for c in classes]), classes, pairs, sizes))
    return sorted(jobs, key=lambda job: -len(job.rows))


def _bands(sizes: Indices) -> list[Indices]:
    bands: list[list[int]] = [[]]
    filled = 0
    for label in np.argsort(sizes, kind="stable"):
        if bands[-1] and filled + sizes[label] > BAND_ROWS:
            bands.append([])
            filled = 0
        bands[-1].append(label)
        filled += sizes[label]
    return [np.array(band) for band in bands]


def _job(rows: Indices, classes: Indices, pairs: Indices, sizes: Indices) -> Job:
    offsets = np.zeros_like(sizes)
    offsets[classes] = np.cumsum(sizes[classes]) - sizes[classes]
    lengths = sizes[pairs.ravel()]
    edges = np.r_[0, np.cumsum(lengths)]
    members = np.arange(edges[-1]) + np.repeat(offsets[pairs.ravel()] - edges[:-1], lengths)
    slots = np.repeat((pairs[:, ::-1] - [1, 0]).ravel(), lengths)
    outputs = pair_index(pairs[:, 0], pairs[:, 1], len(sizes))
    # Two classes alone take the full solver, whose rounds give the history its course.
    is_batch = len(sizes) > 2 and (len(pairs) > 1 or len(rows) <= max(WHOLE_BLOCK, 2 * BAND_ROWS))
    return Job(rows, members, slots, edges, outputs, is_batch)
