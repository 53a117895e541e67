"""LIBSVM text, with a label and index:value pairs on each line, and svm-scale's range file."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from gramian._formats.streams import HEAD_BYTES, name_of, read_bytes
from gramian._native import _text
from gramian._types import Floats, Indices, Matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_INDEX = 2**31 - 1
# Filling this many cells (8 MB) takes far less time than importing SciPy.
SMALL_CELLS = 2**20
# Formatting makes a Python object of every number, so it takes about this many at a time.
BLOCK_ENTRIES = 2**16

# Enough of a word to find it.
QUOTED_BYTES = 40

Interval = tuple[float, float]


@dataclass(frozen=True)
class Rows:
    """CSR arrays with indices as written, and the numbers that precede each row's pairs."""

    #: One label for each row of a data file; k - 1 coefficients for each row of a model.
    leading: Floats
    indptr: Indices
    indices: NDArray[np.integer[Any]]
    values: Floats

    @classmethod
    def of(cls, leading: Floats, X: Matrix, base: int) -> Self:
        """The values of X that are not zero, with index `base` for its first column."""
        if X.shape[1] - 1 + base > MAX_INDEX:
            raise ValueError(f"LIBSVM's format holds {MAX_INDEX} features, not {X.shape[1]}.")
        if isinstance(X, np.ndarray):
            rows, columns = np.nonzero(X)
            indptr = rows.searchsorted(np.arange(len(X) + 1))
            return cls(leading, indptr, columns + base, X[rows, columns])
        X = X.copy()
        X.sum_duplicates()
        X.eliminate_zeros()
        return cls(leading, X.indptr.astype(np.int64), X.indices.astype(np.int64) + base, X.data)

    def __len__(self) -> int:
        return len(self.leading)

    @property
    def labels(self) -> Floats:
        return self.leading[:, 0]

    @property
    def base(self) -> int:
        """The index of the first column, as far as these rows show: 0 if they use it, else 1."""
        return int(self.indices.min(initial=1))

    @property
    def max_index(self) -> int:
        return int(self.indices.max(initial=0))

    def owners(self) -> Indices:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def matrix(self, base: int, width: int = 0) -> Matrix:
        """The same as `sparse`, but an ndarray where that is small or mostly non-zero."""
        columns, full_width = self._columns(base, width)
        if len(self) * full_width > max(SMALL_CELLS, 2 * len(self.values)):
            return self.sparse(base, width)
        dense = np.zeros((len(self), full_width))
        dense[self.owners(), columns] = self.values
        return dense

    def sparse(self, base: int, width: int = 0) -> "csr_array[np.float64]":
        """The matrix with index `base` in its first column, and at least `width` columns.

        For test data, pass the base and the width of the training data. Features that training
        never saw then come after those columns, and index 0 under a base of 1 comes last of all.
        """
        from scipy.sparse import csr_array

        columns, width = self._columns(base, width)
        # scikit-learn's own SVMs take only 32-bit indices.
        integer = np.int32 if max(width, len(columns)) < 2**31 else np.int64
        arrays: Any = self.values.copy(), columns.astype(integer), self.indptr.astype(integer)
        matrix: csr_array[np.float64] = csr_array(arrays, shape=(len(self), width))
        matrix.sort_indices()
        return matrix

    def blocks(self, added_per_row: int = 0) -> Iterator["Rows"]:
        """Runs of rows that are small enough to format, even once more pairs have been added."""
        entries = self.indptr[:-1] + np.arange(len(self)) * (added_per_row + 1)
        starts = np.flatnonzero(np.diff(entries // BLOCK_ENTRIES, prepend=-1))
        for start, stop in pairwise([*starts, len(self)]):
            indptr = self.indptr[start : stop + 1]
            span = slice(indptr[0], indptr[-1])
            yield Rows(
                self.leading[start:stop], indptr - indptr[0], self.indices[span], self.values[span]
            )

    def _columns(self, base: int, width: int) -> tuple[NDArray[np.integer[Any]], int]:
        columns = self.indices - base
        width = max(width, int(columns.max(initial=-1)) + 1)
        if base > self.base:
            return np.where(columns < 0, np.int64(width), columns), width + 1
        return columns, width


class MalformedLine(ValueError):
    """Text that is not in LIBSVM's format. `line` counts from 1."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message, line)
        self.line = line

    def __str__(self) -> str:
        return str(self.args[0])


def read_rows(source: str | os.PathLike[str], *, unknown_labels: bool = False) -> Rows:
    """The rows of a data file, which may be compressed, or of standard input for "-"."""
    return parse_data(read_bytes(source), name_of(source), unknown_labels=unknown_labels)


def parse_data(text: bytes, name: str, *, unknown_labels: bool = False) -> Rows:
    """The rows of a data file's content, which must have some."""
    try:
        rows = parse_rows(text, name, unknown_labels=unknown_labels)
    except MalformedLine as error:
        raise MalformedLine(f"{error}{_other_kind(text[:HEAD_BYTES])}", error.line) from None
    if not rows:
        raise ValueError(f"{name} has no rows of data.")
    return rows


def parse_rows(
    text: bytes, name: str, leading: int = 1, first_line: int = 1, *, unknown_labels: bool = False
) -> Rows:
    """Zero or more rows, each led by `leading` numbers, from line `first_line` of a file."""
    try:
        numbers, indptr, indices, values = _text.parse(undo_utf16(text), leading, unknown_labels)
    except ValueError as error:
        offset, word, cause = error.args
        line = first_line + offset
        quoted = word[:QUOTED_BYTES].decode(errors="replace") + "…" * (len(word) > QUOTED_BYTES)
        raise MalformedLine(f"{name}, line {line}: {quoted!r} {cause}.", line) from None
    return Rows(numbers.reshape(len(indptr) - 1, leading), indptr, indices, values)


def undo_utf16(text: bytes) -> bytes:
    """PowerShell saves a program's redirected output in UTF-16."""
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return text.decode("utf-16", errors="replace").encode()
    return text


def format_rows(rows: Rows, leading: str, value: str) -> str:
    """The rows as text, given %-formats for their numbers. A space follows each, as in LIBSVM."""
    per_row = rows.leading.shape[1]
    start, pair = f"{leading} " * per_row, f"%d:{value} "
    template = "".join(f"{start}{pair * count}\n" for count in np.diff(rows.indptr).tolist())
    pairs = np.column_stack([rows.indices, rows.values]).ravel()
    numbers = np.insert(pairs, np.repeat(2 * rows.indptr[:-1], per_row), rows.leading.ravel())
    return template % tuple(numbers.tolist())


def _other_kind(head: bytes) -> str:
    """A sentence on what a file that fails to parse seems to be instead, if anything."""
    head = undo_utf16(head)
    if b"\0" in head:
        return " The file is binary, not LIBSVM text."
    has_pairs = re.search(rb"\s\d+:[^\s,;:]*(\s|$)", head)
    if not has_pairs and re.search(rb"[^\s#][,;|\t ]+\S", head):
        return " The file looks like a table, not LIBSVM text (label index:value ...)."
    return ""


@dataclass(frozen=True)
class Ranges:
    """svm-scale's range file: for each feature, the interval that is mapped to the `limits`."""

    limits: Interval
    #: Ascending. `low` and `high` hold the extremes of each.
    indices: Indices
    low: Floats
    high: Floats
    #: The limits and the extremes of the labels, if they are scaled too.
    labels: tuple[Interval, Interval] | None = None


def format_ranges(ranges: Ranges) -> str:
    """The file's text. As in LIBSVM, it leaves out index 0 and constant features."""
    interval = "{:.17g} {:.17g}\n".format
    lines = ["y\n", *(interval(*ends) for ends in ranges.labels)] if ranges.labels else []
    lines += ["x\n", interval(*ranges.limits)]
    for index, low, high in zip(ranges.indices, ranges.low, ranges.high, strict=True):
        if index > 0 and low != high:
            lines.append(f"{index} {interval(low, high)}")
    return "".join(lines)


def parse_ranges(content: bytes, name: str) -> Ranges:
    text = undo_utf16(content).decode("utf-8-sig", errors="replace")
    sections = re.fullmatch(r"\s*(?:y(?P<y>[^x]*))?x(?P<x>.*)", text, re.DOTALL)
    if not sections:
        raise ValueError(f"{name} is not a range file, which starts with a line 'x' or 'y'.")
    labels = None
    if sections["y"] is not None:
        y = _numbers(sections["y"], name)
        if len(y) != 4:
            raise ValueError(f"{name} needs two limits and two extremes after 'y'.")
        labels = (y[0], y[1]), (y[2], y[3])
    x = _numbers(sections["x"], name)
    if len(x) % 3 != 2:
        raise ValueError(f"{name} needs two limits after 'x', and then lines of 'index min max'.")
    indices, low, high = x[2:].reshape(-1, 3).T
    wrong = (np.diff(indices, prepend=-1) <= 0) | (indices % 1 != 0) | (indices > MAX_INDEX)
    if wrong.any():
        raise ValueError(f"{name}: index {indices[wrong][0]:.17g} is invalid or out of order.")
    return Ranges((x[0], x[1]), indices.astype(np.int64), low, high, labels)


def _numbers(text: str, name: str) -> Floats:
    try:
        numbers = np.array([float(word) for word in text.split()])
    except ValueError as error:
        raise ValueError(f"{name}: {error}.") from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} holds a NaN or infinite number.")
    return numbers
