"""Strings as sparse rows of character codes, and the counts of their substrings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gramian._types import Indices
from gramian.kernels._layout import RowMap, places_in

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ENCODING = "utf-32-le", "surrogatepass"


def character_codes(columns: Sequence[Sequence[str]]) -> "csr_array[Any]":
    """Character i of a row's string t is at i · len(columns) + t, as its code point plus one."""
    from scipy.sparse import csr_array

    codes, rows, places = [], [], []
    for at, texts in enumerate(columns):
        owners, offsets = _ragged(np.fromiter(map(len, texts), np.int64, len(texts)))
        codes.append(np.frombuffer("".join(texts).encode(*ENCODING), "<u4") + 1.0)
        rows.append(owners)
        places.append(offsets * len(columns) + at)
    cells = np.concatenate(rows), np.concatenate(places)
    shape = len(columns[0]), max(len(columns), cells[1].max(initial=0) + 1)
    return csr_array((np.concatenate(codes), cells), shape)


def decoded(codes: Any) -> NDArray[Any]:
    """The strings of one column's codes."""
    text = (codes.data - 1).astype("<u4").tobytes().decode(*ENCODING)
    edges = zip(codes.indptr[:-1], codes.indptr[1:], strict=True)
    return np.array([text[start:stop] for start, stop in edges], object)


def substring_counter(known: Any, length: int) -> RowMap:
    """Maps one column's codes to the counts of each substring that occurs in `known`.

    A last feature holds the norm of the other substrings' counts, which k(x, x) needs.
    """
    from scipy.sparse import csr_array, hstack

    vocabulary = np.unique(_substrings(known, length)[1])

    def count(codes: Any) -> Any:
        rows, substrings = _substrings(codes, length)
        places, height = places_in(vocabulary, substrings), codes.shape[0]
        new = places == len(vocabulary)

        def tally(chosen: Any, features: Indices, width: int) -> Any:
            return csr_array((np.ones(len(features)), (rows[chosen], features)), (height, width))

        others, numbers = np.unique(substrings[new], return_inverse=True)
        norms = np.sqrt(tally(new, numbers, len(others)).power(2).sum(axis=1))
        counts = tally(~new, places[~new], len(vocabulary))
        return hstack([counts, csr_array(norms[:, None])], format="csr")

    return count


def _substrings(codes: Any, length: int) -> tuple[Indices, NDArray[Any]]:
    """Each substring's row, and its characters as one value that can be sorted."""
    rows, offsets = _ragged(np.maximum(np.diff(codes.indptr) - length + 1, 0))
    starts, characters = codes.indptr[rows] + offsets, codes.data.astype(np.uint32)
    # A code has 21 bits, so up to three fit one integer, which sorts far faster than bytes.
    words = np.zeros((len(rows), -(-length // 3)), np.uint64)
    for at in range(length):
        words[:, at // 3] |= characters[starts + at].astype(np.uint64) << np.uint64(21 * (at % 3))
    return rows, (words if length <= 3 else words.view(f"V{8 * words.shape[1]}")).ravel()


def _ragged(lengths: Indices) -> tuple[Indices, Indices]:
    """For rows of these lengths laid end to end, each entry's row and its place in that row."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
