"""Where the header is among the first rows of a file, if there is one."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

from gramian._tables.limits import check_width
from gramian._tables.notation import FIGURE_GAPS, fold, is_figure, name_key
from gramian._tables.table import unnamed
from gramian._tables.wording import counted, notice, quoted

Row = Sequence[str]

# The header is looked for in this many rows that are not empty, and judged by this many columns.
HEAD_ROWS, HEAD_COLUMNS = 60, 40
HEAD_LINE_CHARACTERS = 2**14
SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Header:
    #: One for each column, and "" where the file gives none.
    written: tuple[str, ...]
    #: How many of the rows precede the data.
    rows: int

    @property
    def names(self) -> list[str]:
        return [name or unnamed(at) for at, name in enumerate(self.written)]

    @property
    def exists(self) -> bool:
        return any(self.written)


def find_header(rows: Sequence[Row], known: Collection[str], name: str) -> Header:
    """`rows` start the file, and none is empty. `known` are names that the header may have."""
    if not rows:
        raise ValueError(f"{name} has no rows of data.")
    check_width(max(map(len, rows)), name)
    shape = _Shape([row[:HEAD_COLUMNS] for row in rows])
    at = _with_known_names(rows, known, shape)
    if at is None:
        at = shape.header()
    above = shape.first_data() if at is None else at
    if above:
        start = next(cell for cell in rows[0] if cell.strip())
        notice(f"{name}: skipped {counted(above, 'line')} above the table, from {quoted(start)}.")
    if at is None:
        width = len(rows[above])
        notice(f"{name} has no header, so its columns are column1 to {unnamed(width - 1)}.")
        return Header(("",) * width, above)
    # NumPy writes the header as a comment.
    first, *others = rows[at]
    return Header(tuple(cell.strip() for cell in (first.removeprefix("# "), *others)), at + 1)


def separators_beside_names(lines: Sequence[str], known: Collection[str]) -> str | None:
    """Those in the line that has the most known names, or None if no line has one."""
    keys = _keys(known)
    best, most = None, (0, 0)
    for line in lines[:HEAD_ROWS] if keys else ():
        cells = re.split(f"[{SEPARATORS}]", line[:HEAD_LINE_CHARACTERS].replace('"', ""))
        found = len(keys.intersection(map(name_key, cells))), len(cells)
        if found[0] and found > most:
            best, most = "".join(mark for mark in SEPARATORS if mark in line), found
        if found[0] == len(keys) and len(cells) > 1:
            break
    return best


def check_names(names: Sequence[str], name: str) -> None:
    check_width(len(names), name)
    if len(set(names)) < len(names):
        [(twice, count)] = Counter(names).most_common(1)
        raise ValueError(f"{name} has {count} columns named {quoted(twice)}. Rename or delete one.")


def _keys(known: Collection[str]) -> set[str]:
    """A number may as well be a column's position, and would be found among the data."""
    return {name_key(name) for name in known if not is_figure(name)} - {""}


def _with_known_names(rows: Sequence[Row], known: Collection[str], shape: "_Shape") -> int | None:
    keys = _keys(known)
    best, most = None, (0, 0)
    for at, row in enumerate(rows if keys else ()):
        if not shape.is_wide(at) or shape.has_figures(at):
            continue
        found = len(keys.intersection(map(name_key, row))), shape.filled[at]
        if found[0] and found > most:
            best, most = at, found
        if found[0] == len(keys):
            break
    return best


class _Shape:
    """What the rows of data look like, as the later half of the head shows it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = [[fold(cell) for cell in row] for row in rows]
        self.filled = [sum(map(bool, row)) for row in self._rows]
        body = self._rows[len(rows) // 2 :]
        self._length = median_high(map(len, body))
        self._usual = median_high(self.filled[len(rows) // 2 :])
        self._figure_columns = [
            at
            for at in range(self._length)
            if _mostly_figures([row[at] for row in body if at < len(row)])
        ]

    def is_wide(self, at: int) -> bool:
        return 2 * self.filled[at] > self._usual or self.filled[at] >= self._usual - 1 > 1

    def has_figures(self, at: int) -> bool:
        """Whether the row has numbers and dates, and no words, where the data has them."""
        row = self._rows[at]
        cells = [row[c] for c in self._figure_columns if c < len(row) and row[c] not in FIGURE_GAPS]
        return bool(cells) and all(map(is_figure, cells)) and not self._counts_up(at)

    def first_data(self) -> int:
        return next(filter(self._is_data, range(len(self._rows))), 0)

    def header(self) -> int | None:
        end = next(filter(self._is_data, range(len(self._rows))), len(self._rows))
        above = [at for at in range(end) if self.is_wide(at) or self._names_all_but_index(at)]
        # A row of data with more cells than the header is a fault, and must not displace it.
        return max(above, key=lambda at: min(self.filled[at], self._length), default=None)

    def _names_all_but_index(self, at: int) -> bool:
        return self.filled[at] == self._length - 1 and not self._rows[at][0]

    def _is_data(self, at: int) -> bool:
        row = self._rows[at]
        if len(row) < self._length:
            return False
        if self._figure_columns:
            return self.has_figures(at)
        # Categories recur down their column, and a name does not.
        below = [other for other in self._rows[at + 1 :] if len(other) >= self._length]
        recurring = sum(
            any(other[c] == row[c] != "" for other in below) for c in range(self._length)
        )
        return 2 * recurring >= self._length

    def _counts_up(self, at: int) -> bool:
        """Years, wavelengths or 0, 1, 2 as names, where the rows below do not count up too."""
        return _evenly_spaced(self._rows[at]) and not any(map(_evenly_spaced, self._rows[at + 1 :]))


def _mostly_figures(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell not in FIGURE_GAPS]
    return 2 * sum(map(is_figure, present)) > len(present)


def _evenly_spaced(row: Row) -> bool:
    figures = [cell for cell in row if is_figure(cell)]
    if not all(cell.isdecimal() and len(cell) < 10 for cell in figures):
        return False
    numbers = list(map(int, figures))
    steps = {after - before for before, after in pairwise(numbers)}
    if len(steps) != 1 or min(steps) <= 0:
        return False
    return len(numbers) > 3 or (steps == {1} and (numbers[0] == 0 or 1900 <= numbers[0] < 2100))
