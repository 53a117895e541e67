"""Monomials, built a degree at a time: each is an earlier one times one more variable."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from gramian._types import Indices


def count_monomials(n_features: int, degree: int) -> int:
    """The number of monomials of at most this degree, the constant included.

    Parameters
    ----------
    n_features : int
    degree : int

    Returns
    -------
    int
        The binomial coefficient C(n_features + degree, degree).

    Examples
    --------
    >>> from gramian.features import count_monomials
    >>> count_monomials(2, 2), count_monomials(40, 8)
    (6, 377348994)
    """
    for name, value in (("n_features", n_features), ("degree", degree)):
        if not isinstance(value, Integral) or value < 0:
            raise ValueError(f"{name} must be a whole number of at least 0, not {value!r}.")
    return math.comb(int(n_features) + int(degree), int(degree))


@dataclass(frozen=True)
class Level:
    """The monomials of one degree."""

    #: The monomial of the level before that each one extends.
    parents: Indices
    #: The stored entry that it multiplies by, and that entry's power in the result.
    entries: Indices
    powers: Indices
    rows: Indices
    #: Its place among all monomials, by degree and then as in a dictionary: 1, a, b, aa, ab, bb.
    columns: Indices


def levels(indptr: Indices, indices: Indices, features: int, degree: int) -> Iterator[Level]:
    """The monomials of degree 1, 2, … in the stored entries of each row of a sorted CSR matrix.

    The new variable never comes after the others, so each monomial arises once.
    """
    rows, entries = np.arange(len(indptr) - 1), indptr[1:] - 1
    powers = from_end = np.zeros(len(rows), np.int64)
    # For each stored entry, how many monomials of this degree use only later variables.
    variables, places = np.unique(indices, return_inverse=True)
    later, after = np.ones(len(variables), object), features - 1 - variables.astype(object)
    for m in range(1, degree + 1):
        later = later * (after + m - 1) // m
        choices = entries - indptr[rows] + 1
        parents = np.repeat(np.arange(len(rows)), choices)
        back = np.cumsum(choices)[parents] - 1 - np.arange(len(parents))
        rows, entries = rows[parents], entries[parents] - back
        powers = np.where(back, 1, powers[parents] + 1)
        from_end = from_end[parents] + later.astype(np.int64)[places[entries]]
        yield Level(parents, entries, powers, rows, count_monomials(features, m) - 1 - from_end)


def dense_levels(features: int, degree: int) -> Iterator[Level]:
    """Those of one row that holds every variable."""
    return levels(np.array([0, features]), np.arange(features), features, degree)
