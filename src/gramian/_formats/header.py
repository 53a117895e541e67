"""Where the header is among the first rows of a file, if there is one."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from statistics import median_high

from gramian._tables.notation import fold, is_missing, kind_of, name_key
from gramian._tables.table import check_width, unnamed
from gramian._tables.wording import counted, notice, quoted

Row = Sequence[str]

# The header is looked for in this many rows that are not empty, and judged by this many columns.
HEAD_ROWS, HEAD_COLUMNS = 60, 40
HEAD_LINE_CHARACTERS = 2**14
SEPARATORS = ",;\t|"
# Units, types and roles may each have a row below the names.
MAX_SUBHEADERS = 3
# As Orange, statistics packages and the USGS write types and roles, and as a ruled line is drawn.
TYPE = re.compile(
    r"[cdst]|continuous|discrete|string|class|meta|ignore|int(eger)?|float|double|real|numeric"
    r"|nominal|categorical|factor|text|date|time|\d+[sdn]|<[a-z]+>|[-=+:]{3,}"
)


@dataclass(frozen=True)
class Header:
    #: One for each column, and "" where the file gives none.
    written: tuple[str, ...]
    #: How many of the rows precede the header, and how many the data.
    above: int
    rows: int
    #: The first columns that hold numbers or dates.
    numeric: tuple[int, ...]

    @property
    def exists(self) -> bool:
        return any(self.written)

    def fits(self, row: Row) -> bool:
        """Whether the row has the table's width, and no word in a column of numbers or dates."""
        cells = (row[at] for at in self.numeric if at < len(row))
        return len(row) == len(self.written) and all(is_missing(c) or kind_of(c) for c in cells)

    def accepted(self, rows: Sequence[Row], name: str) -> list[str]:
        """The columns' names, which must differ. Notices tell what is not read."""
        check_width(len(names := [n or unnamed(at) for at, n in enumerate(self.written)]), name)
        if len(set(names)) < len(names):
            [(twice, count)] = Counter(names).most_common(1)
            raise ValueError(
                f"{name} has {count} columns named {quoted(twice)}. Rename or delete one."
            )
        skipped = rows[: self.above], rows[self.above + 1 : self.rows]
        for part, where in zip(skipped, ("above the table", "of units or types"), strict=True):
            if start := next((cell for row in part for cell in row if cell.strip()), ""):
                notice(
                    f"{name}: skipped {counted(len(part), 'line')} {where}, from {quoted(start)}."
                )
        if not self.exists:
            notice(f"{name} has no header, so its columns are column1 to {names[-1]}.")
        return names


def find_header(
    rows: Sequence[Row], known: Collection[str], name: str, comments: int = 0
) -> Header:
    """`rows` start the file, and the first few may be `comments`. `known` are likely names."""
    if not rows:
        raise ValueError(f"{name} has no rows of data.")
    check_width(max(map(len, rows)), name)
    shape = _DataPattern([row[:HEAD_COLUMNS] for row in rows])
    at = _with_known_names(rows, known, shape)
    if at is None and (at := shape.header(comments)) is None:
        above = shape.first_data(comments)
        return Header(("",) * len(rows[above]), above, above, shape.numeric)
    below = range(at + 1, min(at + 1 + MAX_SUBHEADERS, len(rows) - 1))
    end = max(takewhile(shape.is_subheader, below), default=at) + 1
    return Header(tuple(map(str.strip, rows[at])), at, end, shape.numeric)


def count_known(rows: Sequence[Row], known: Collection[str], name: str) -> tuple[int, ...]:
    """How many of the names a sheet's header has: as it is found without their help, and with."""
    headers = (find_header(rows, hints, name).written for hints in ((), known))
    return tuple(len(_keys(known).intersection(map(name_key, names))) for names in headers)[::-1]


def separators_beside_names(lines: Sequence[str], known: Collection[str]) -> str | None:
    """Those in the line that has the most known names, or None if no line has one."""
    keys = _keys(known)
    best, most = None, (0, 0)
    for line in lines[:HEAD_ROWS] if keys else ():
        cells = re.split(f"[{SEPARATORS}]", line[:HEAD_LINE_CHARACTERS].replace('"', ""))
        found = len(keys.intersection(map(name_key, cells))), len(cells)
        if found[0] and found > most:
            best, most = "".join(mark for mark in SEPARATORS if mark in line), found
        if len(cells) > 1 and (found[0] == len(keys) or len(line) > HEAD_LINE_CHARACTERS):
            break
    return best


def _keys(known: Collection[str]) -> set[str]:
    """A number may as well be a column's position, and would be found among the data."""
    return {name_key(name) for name in known if name[:1].isalpha() or not kind_of(name)} - {""}


def _with_known_names(
    rows: Sequence[Row], known: Collection[str], shape: "_DataPattern"
) -> int | None:
    keys = _keys(known)
    best, most = None, (0, 0)
    for at, row in enumerate(rows if keys else ()):
        if not shape.is_wide(at) or shape.has_numbers(at):
            continue
        found = len(keys.intersection(map(name_key, row))), shape.filled[at]
        if found[0] and found > most:
            best, most = at, found
        if found[0] == len(keys):
            break
    return best


class _DataPattern:
    """What the rows of data look like, as the later half of the head shows it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = [[fold(cell) for cell in row] for row in rows]
        self.filled = [sum(map(bool, row)) for row in self._rows]
        body = self._rows[len(rows) // 2 :]
        self._length = median_high(map(len, body))
        self._usual = median_high(self.filled[len(rows) // 2 :])
        columns = ([row[at] for row in body if at < len(row)] for at in range(self._length))
        self.numeric = tuple(at for at, cells in enumerate(columns) if _balance(cells) > 0)

    def is_wide(self, at: int) -> bool:
        return 2 * self.filled[at] > self._usual or self.filled[at] >= self._usual - 1 > 1

    def has_numbers(self, at: int) -> bool:
        """Whether the row has numbers and dates, and no words, where the data has them."""
        cells = self._where_numbers_belong(at)
        return bool(cells) and all(map(kind_of, cells)) and not self._counts_up(at)

    def is_subheader(self, at: int) -> bool:
        """Whether the row has types, or words in the place of numbers, that no later row has."""
        row, words = self._rows[at], self._where_numbers_belong(at)
        typed = all(TYPE.fullmatch(cell) for cell in row if cell)
        # A typo such as 4O starts with a digit.
        units = _balance(words) < 0 and not all(word[0].isdigit() for word in words)
        recurring = self._recurring(at, at + MAX_SUBHEADERS)
        # A dash says that a column has no unit, unless the file marks its missing values so.
        dashes = self.filled[at] > 1 and not "".join(row).strip("-–—") and not recurring
        return (typed or units or dashes) and all(
            is_missing(cell) or kind_of(cell) for cell in recurring
        )

    def first_data(self, start: int) -> int:
        return next(filter(self._is_data, range(start, len(self._rows))), start % len(self._rows))

    def header(self, comments: int) -> int | None:
        rows = range(comments, len(self._rows))
        end = next(filter(self._is_data, rows), len(self._rows))
        # Of the comments, only the last may be the header.
        comment = [at for at in range(comments) if not self.has_numbers(at)][-1:]
        above = [*range(comments, end), *comment]
        above = [at for at in above if self.is_wide(at) or self._names_all_but_index(at)]
        return max(above, key=self._fit, default=None)

    def _fit(self, at: int) -> tuple[int, bool]:
        """A title, or a malformed row, with more cells than the header must not displace it."""
        return min(self.filled[at], self._length), len(self._rows[at]) == self._length

    def _where_numbers_belong(self, at: int) -> list[str]:
        row = self._rows[at]
        return [row[c] for c in self.numeric if c < len(row) and not is_missing(row[c])]

    def _names_all_but_index(self, at: int) -> bool:
        return self.filled[at] == self._length - 1 and not self._rows[at][0]

    def _is_data(self, at: int) -> bool:
        if len(self._rows[at]) < self._length:
            return False
        if self.numeric:
            return self.has_numbers(at)
        # Categories recur down their column, and a name does not.
        return 2 * len(self._recurring(at, at + 1)) >= self._length

    def _recurring(self, at: int, start: int) -> list[str]:
        """The row's cells that their columns have again, from the row `start` on."""
        cells, below = enumerate(self._rows[at]), self._rows[start:] or self._rows[-1:]
        return [cell for c, cell in cells if cell and any(r[c : c + 1] == [cell] for r in below)]

    def _counts_up(self, at: int) -> bool:
        """Years, wavelengths or 0, 1, 2 as names, where the rows below do not count up too."""
        return _evenly_spaced(self._rows[at]) and not any(map(_evenly_spaced, self._rows[at + 1 :]))


def _balance(cells: list[str]) -> int:
    """By how many the numbers and dates outnumber the words."""
    return sum(1 if kind_of(cell) else -1 for cell in cells if not is_missing(cell))


def _evenly_spaced(row: Row) -> bool:
    cells = list(filter(kind_of, row))
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    numbers = list(map(int, cells))
    steps = {after - before for before, after in pairwise(numbers)}
    if len(steps) != 1 or min(steps) <= 0:
        return False
    return len(numbers) > 3 or (steps == {1} and (numbers[0] == 0 or 1900 <= numbers[0] < 2100))
