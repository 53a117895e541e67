"""What a column is, and its cells parsed accordingly. Nothing here is fitted to the rows."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gramian._tables import figures, notation
from gramian._tables.table import FRAME, Table
from gramian._types import Floats
from gramian.kernels._strings import count_substrings

Kind = Literal["number", "boolean", "category", "date", "text", "sequence"]

WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    #: The training file's decimal mark or order of day and month, if it showed one.
    convention: str = ""
    #: The training file's dialect. Its convention says nothing of a file in another.
    dialect: str = FRAME
    #: What may stand beside a number, such as € or %.
    unit: str = ""
    #: Of a sequence's substrings.
    length: int = 0


@dataclass(frozen=True, eq=False)
class Tally:
    """How often each row has each term: a category, a word or a substring."""

    counts: "csr_array[np.float64]"
    terms: list[str]
    #: How the table first wrote each category.
    spellings: dict[str, str]

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return replace(self, counts=self.counts[rows])

    def rows_with_each(self) -> NDArray[np.intp]:
        return np.bincount(self.counts.indices, minlength=len(self.terms))


#: Numbers, Booleans and dates are floats, with NaN for a gap.
Cells = Floats | Tally


@dataclass(frozen=True, eq=False)
class Values:
    """The parsed cells of the columns that become features."""

    columns: tuple[Column, ...]
    cells: tuple[Cells, ...]
    rows: int
    #: Every column of the training table, and its target. They name a file without a header.
    header: tuple[str, ...] = ()
    target: str | None = None

    def __len__(self) -> int:
        return self.rows

    def take(self, rows: NDArray[Any]) -> Self:
        positions = np.arange(self.rows)[rows]
        cells = tuple(column[positions] for column in self.cells)
        return replace(self, cells=cells, rows=len(positions))

    @property
    def is_sparse(self) -> bool:
        """Whether the numbers are mostly zero."""
        numbers = [
            cells
            for column, cells in zip(self.columns, self.cells, strict=True)
            if column.kind == "number" and isinstance(cells, np.ndarray)
        ]
        return bool(2 * sum(map(np.count_nonzero, numbers)) < self.rows * len(numbers))


def parse(table: Table, column: Column) -> Cells:
    name = column.name
    trained = column.convention if table.dialect in (column.dialect, FRAME) else ""
    match column.kind:
        case "number":
            found = figures.numbers(table, name, column.unit, trained)
            return figures.checked(table, name, found, "number")
        case "date":
            return figures.checked(table, name, figures.dates(table, name, trained), "date")
        case "boolean":
            texts, codes = table.distinct(name)
            truths = [notation.BOOLEANS.get(notation.key(text), np.nan) for text in texts]
            return np.array(truths, float)[codes]
        case "category":
            return categories(table, name)
        case "text":
            return _words(table, name)
        case "sequence":
            texts = list(map(_content, table.written(name)))
            return Tally(*count_substrings(texts, column.length), {})


def categories(table: Table, name: str) -> Tally:
    texts, codes = table.distinct(name)
    keys = list(map(notation.key, texts))
    spellings = {key: text.strip() for key, text in zip(keys[::-1], texts[::-1], strict=True)}
    positions = {key: at for at, key in enumerate(spellings)}
    columns = np.array([positions[key] for key in keys], np.int64)[codes]
    parts = np.ones(len(codes)), columns, np.arange(len(codes) + 1)
    return Tally(csr_array(parts, shape=(len(codes), len(positions))), list(positions), spellings)


def _words(table: Table, name: str) -> Tally:
    positions: dict[str, int] = {}
    columns: list[int] = []
    counts: list[int] = []
    ends = [0]
    for text in table.written(name):
        found = Counter(WORD.findall(_content(text)))
        columns += [positions.setdefault(term, len(positions)) for term in found]
        counts += found.values()
        ends.append(len(columns))
    parts = np.array(counts, float), np.array(columns, np.int64), np.array(ends)
    return Tally(csr_array(parts, shape=(len(table), len(positions))), list(positions), {})


def _content(text: str) -> str:
    folded = notation.fold(text)
    return "" if folded in notation.GAPS else folded
