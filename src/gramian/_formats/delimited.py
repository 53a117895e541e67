"""CSV, TSV, ARFF and columns aligned with spaces, despite comments, notes and stray quotes.

The standard library splits the records, since it knows each one's line and length. Polars' reader
would fill a short row with missing values in silence.
"""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import median_high
from typing import Any, TextIO, TypeVar

import clevercsv
import numpy as np
from numpy.typing import NDArray

from gramian._formats.header import (
    HEAD_ROWS,
    SEPARATORS,
    Header,
    find_header,
    separators_beside_names,
)
from gramian._formats.streams import as_text, joined
from gramian._tables.notation import kind_of
from gramian._tables.table import (
    MAX_CELL_CHARACTERS,
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_LINE_CHARACTERS,
    MAX_TABLE_BYTES,
    TEXT,
    Table,
    batch_rows,
    check_cells,
)
from gramian._tables.wording import counted, notice, quoted

# CleverCSV's time grows fast with its sample.
SAMPLE_CHARACTERS, SAMPLE_LINE_CHARACTERS = 2**12, 2**9
# A backslash before the quote that closes a cell rather ends a path.
ESCAPED_QUOTE = re.compile(rf'\\"[^{SEPARATORS}\r\n]')
# A comma that is not within a number of its own.
NO_DECIMAL = r"(?<!\S)(?!-?\d+,\d+(?!\S))\S*,"
_QUOTED = r'"(?:[^"\\]|\\.|"")*+"(?!\S)'
#: The cells of aligned columns: one word each, or words with single spaces between them.
WORDS, PHRASES = re.compile(rf"{_QUOTED}|\S+"), re.compile(rf"{_QUOTED}|\S+(?: [^\s\"]\S*)*")

#: The lines of some rows, and their cells.
Batch = tuple[NDArray[Any], NDArray[Any]]

# The first line with which a file tells Excel its separator.
HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
# NumPy writes the header as a comment. But "# of rooms" is a name.
COMMENTED_HEADER = r"^ *(#+|//) +(?!of )"
ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""")
# Python's strings are quicker to use. Past this many batches, NumPy's save most of the memory.
SMALL_BATCHES = 8

#: The line on which a row starts, and its cells.
NumberedRow = tuple[int, list[str]]
Item = TypeVar("Item")

#: A line that may be a comment, and one that is unless it looks like a row.
MARKED, COMMENT = re.compile(r" *(#|%|//)"), re.compile(r" *(#+|%+|//)(\s|$)|##")
# A quoted cell may have this many lines that all happen to have the width of a row.
MAX_LINES_LIKE_ROWS = 4
MAX_NOTES = 20


@dataclass(frozen=True)
class Dialect:
    #: A space stands for any run of spaces and tabs between the cells that `aligned` finds.
    separator: str
    quote: str = '"'
    escape: str | None = None
    aligned: re.Pattern[str] | None = None

    def records(
        self, lines: Iterable[str], *, strict: bool = False, quoted: bool = True
    ) -> Iterator[list[str]]:
        """Unless the cells may be `quoted`, a quote is any character."""
        if pattern := self.aligned:
            lines = ("\t".join(pattern.findall(line)) for line in lines)
        return csv.reader(
            lines,
            delimiter="\t" if self.aligned else self.separator,
            quotechar=self.quote,
            escapechar=self.escape,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )

    def split(self, line: str, *, quoted: bool = True) -> list[str]:
        """A line of bare cells needs no reader, which takes twice as long."""
        is_bare = self.quote not in line and " " not in line and len(line) <= MAX_CELL_CHARACTERS
        if is_bare and not (self.aligned or self.escape):
            return line.rstrip("\r\n").split(self.separator)
        return next(self.records([line], quoted=quoted), [])


class _Lines(Iterator[str]):
    """Lines that can be put back, and the `number` of the next."""

    def __init__(self, lines: Iterator[str], number: int = 1) -> None:
        self._lines, self._returned, self.number = lines, list[str](), number

    def __next__(self) -> str:
        line = self._returned.pop() if self._returned else next(self._lines)
        self.number += 1
        return line

    def put_back(self, lines: list[str]) -> None:
        self._returned += reversed(lines)
        self.number -= len(lines)


def _find_dialect(lines: list[str], known: Collection[str], separator: str | None) -> Dialect:
    """`lines` start the file, and are neither empty nor comments."""
    lines = lines or [""]
    # Lists within the cells, such as Action|Comedy, look like columns in all but the header.
    offered = separator or separators_beside_names(lines, known)
    offered = SEPARATORS if offered is None else offered or "\t"
    sample = "\n".join(line.strip(" \r\n")[:SAMPLE_LINE_CHARACTERS] for line in lines)
    sample = sample[:SAMPLE_CHARACTERS]
    found = clevercsv.Detector().detect(sample, delimiters=offered) if sample else None
    # Quotes may first turn up after the sample.
    quote = "'" if found and found.quotechar == "'" and '"' not in sample else '"'
    escape = "\\" if found and found.escapechar == "\\" and ESCAPED_QUOTE.search(sample) else None
    separator = found.delimiter if found else ""
    # Offered the space, CleverCSV would also split names and sentences at it.
    decimal = separator == "," and "," not in lines[0] and not re.search(NO_DECIMAL, sample)
    if ((separator or "") in "\t" or decimal) and (
        aligned := _alignment(lines[len(lines) // 2 :], lines[0])
    ):
        return Dialect(" ", '"', "\\" if '\\"' in sample else None, aligned)
    return Dialect(separator or max(offered, key=lines[0].count), quote, escape)


def _alignment(body: list[str], first: str) -> re.Pattern[str] | None:
    """What divides every line alike, unless tabs do so and leave one number in a cell."""
    if any(mark in first for mark in ",;|" if all(mark in line for line in body)):
        return None
    tabs = {line.count("\t") for line in body}
    for pattern in WORDS, PHRASES:
        rows = [pattern.findall(line) for line in body]
        if len(set(map(len, rows))) > 1 or len(rows[0]) < 2 or not any(map(kind_of, rows[0])):
            continue
        cells = (cell.split() for cell in body[0].split("\t") if not kind_of(cell))
        crowded = any(sum(map(bool, map(kind_of, words))) > 1 for words in cells)
        named = "\t" not in first or len(pattern.findall(first)) == len(rows[0])
        if (named and (len(tabs) > 1 or crowded)) or (tabs == {0} and " " in first.strip()):
            return pattern
    return None


def delimited_batches(
    utf8: Iterator[bytes], name: str, known: Collection[str], *, whole: bool
) -> Iterator[Table]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    lines = _bounded_lines(as_text(iter([_within_limits(utf8, name)]) if whole else utf8), name)
    start, dialect = _start(lines, known)
    ahead, lines = itertools.tee(itertools.chain(start, lines))
    header, names, first = _header(ahead, start, dialect, known, name)
    del ahead
    body = _Lines(itertools.islice(lines, first - 1, None), first)
    batches = _row_batches(body, dialect, header, name)
    conventions: dict[tuple[str, str], str] = {}
    for numbers, cells in _stacked(list(batches)) if whole else batches:
        columns = dict(zip(names, cells.T, strict=True))
        yield Table(name, columns, numbers, dialect.separator, header.exists, conventions)


def _stacked(batches: list[Batch]) -> list[Batch]:
    if len(batches) < 2:
        return batches
    numbers, cells = zip(*batches, strict=True)
    return [(np.hstack(numbers), np.vstack(cells, dtype=cells[-1].dtype, casting="unsafe"))]


def _within_limits(chunks: Iterator[bytes], name: str) -> bytes:
    """Unpacking and counting find too large a table long before parsing would."""
    content = joined(chunks, name, MAX_TABLE_BYTES)
    if len(content) > MAX_CELLS:
        rows = max(content.count(b"\n"), 1)
        check_cells(rows, 1 + max(map(content.count, b",;\t|")) // rows, name)
    return content


def _bounded_lines(text: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            limit = f"the limit of {MAX_LINE_CHARACTERS:,} characters"
            raise ValueError(f"{name}, line {number} is longer than {limit}.")
        yield line


def _start(lines: Iterator[str], known: Collection[str]) -> tuple[list[str], Dialect]:
    """The first lines, with what they declare made into a dialect and a header."""
    start, plain, attributes = [], list[str](), []
    for line in itertools.islice(lines, 2 * MAX_COLUMNS):
        start.append(line)
        if attribute := ATTRIBUTE.match(line):
            attributes.append("".join(attribute.groups("")).replace("'", "\\'"))
        elif attributes and line.strip().lower() == "@data":
            names = ",".join(f"'{attribute}'" for attribute in attributes)
            return [*["\n"] * (len(start) - 1), f"{names}\n"], Dialect(",", "'", "\\")
        elif line.strip() and not MARKED.match(line):
            plain.append(line)
            if len(plain) == HEAD_ROWS:
                break
    if hint := HINT.fullmatch(start[0]) if start else None:
        start[0], plain = "\n", plain[1:]
    # The header may be the last of the comments.
    named = [line for line in start[:HEAD_ROWS] if line.strip() and not COMMENT.match(line)]
    return start, _find_dialect(plain if len(plain) > 1 else named, known, hint and hint[1])


def _header(
    lines: Iterator[str], start: list[str], dialect: Dialect, known: Collection[str], name: str
) -> tuple[Header, list[str], int]:
    """The header, the columns' names, and the line at which the data starts."""
    marked = {at for at, line in enumerate(start, 1) if MARKED.match(line)}
    # A quote in a comment must not take the next lines with it.
    unmarked = ("\n" if at in marked else line for at, line in enumerate(lines, 1))
    head = list(itertools.islice(_records(_Lines(unmarked), dialect, name), HEAD_ROWS))
    top, widths = head[0][0] if head else 2, [len(cells) for _, cells in head[len(head) // 2 :]]
    marker = r"^\s*(#+|%+|//)" if dialect.aligned else COMMENTED_HEADER
    texts = ((at, re.sub(marker * (at < top), "", start[at - 1])) for at in sorted(marked))
    others = [(at, dialect.split(text)) for at, text in texts if text.strip()]
    others = [
        (at, cells) for at, cells in others if len(cells) == median_high(widths or [len(cells)])
    ]
    comments = [record for record in others if record[0] < top][-HEAD_ROWS:]
    # Rows such as #ff0000,255,0,0 may be all that follows the header.
    later = [record for record in others if record[0] >= top and len(head) < 3]
    head = comments + sorted(head + later)[:HEAD_ROWS]
    header = find_header(rows := [cells for _, cells in head], known, name, len(comments))
    if dialect.separator != "," and _has_row_names(header, rows[header.rows :]):
        header = replace(header, written=("", *header.written))
    number, last = head[header.rows - 1]
    skips = header.exists or header.rows > len(comments)
    first = number + 1 + "".join(last).count("\n") if skips else 1
    return header, header.accepted(rows, name), first


def _has_row_names(header: Header, body: list[list[str]]) -> bool:
    """R writes no name above them."""
    longer = all(len(cells) == len(header.written) + 1 for cells in body)
    distinct = len({cells[0] for cells in body}) == len(body) > 1
    return longer and distinct and any(cells[-1].strip() for cells in body)


def _row_batches(lines: _Lines, dialect: Dialect, header: Header, name: str) -> Iterator[Batch]:
    """Lines are split a batch at a time, and one by one only where some need a judgement."""
    size = batch_rows(len(header.written))
    for batch in itertools.count():
        block = _next_batch(lines, size, len)
        if rows := _plain_rows(block, dialect, header):
            numbers = np.arange(lines.number - len(rows), lines.number)
        else:
            lines.put_back(block)
            records = _with_table_width(_records(lines, dialect, name, header), header, name)
            if not (found := _next_batch(records, size, lambda row: len("".join(row[1])))):
                return
            numbers, rows = np.array([at for at, _ in found]), [cells for _, cells in found]
        yield numbers, np.array(rows, object if batch < SMALL_BATCHES else TEXT)


def _next_batch(items: Iterator[Item], size: int, length: Callable[[Item], int]) -> list[Item]:
    """Fewer than `size` if they are long."""
    batch, characters = [], 0
    for item in itertools.islice(items, size):
        batch.append(item)
        if (characters := characters + length(item)) > MAX_LINE_CHARACTERS:
            break
    return batch


def _plain_rows(lines: list[str], dialect: Dialect, header: Header) -> list[list[str]]:
    """The rows, if each line is one of the table's width, and not empty, a comment or a header."""
    width = len(header.written)
    try:
        # The first row of another width saves splitting the others.
        records = dialect.records(lines, strict=True)
        rows = list(itertools.takewhile(lambda cells: len(cells) == width, records))
    except csv.Error:
        return []
    if len(rows) < len(lines) or any(map(MARKED.match, lines)) or list(header.written) in rows:
        return []
    return rows if all(map(str.strip, map("".join, rows))) else []


def _records(
    lines: _Lines, dialect: Dialect, name: str, header: Header | None = None
) -> Iterator[NumberedRow]:
    """Each row that is neither empty nor a comment, once the `header` is known."""

    def following(taken: list[str]) -> Iterator[str]:
        yield taken[0]
        for line in itertools.islice(lines, MAX_CELL_CHARACTERS - 1):
            taken.append(line)
            yield line

    try:
        for line in lines:
            number, taken = lines.number - 1, [line]
            cells = dialect.split(line)
            if header and MARKED.match(line) and _is_comment(line, cells, header):
                continue
            if dialect.quote in line and not dialect.aligned:
                try:
                    cells, closed = next(dialect.records(following(taken), strict=True)), True
                except csv.Error:
                    closed = not dialect.split(line.rstrip("\r\n") + "\n")[-1].endswith("\n")
                if not closed or (header and _swallows_rows(taken, dialect, header)):
                    cells = dialect.split(line, quoted=False)
                    if header and len(cells) != len(header.written):
                        raise csv.Error
                    lines.put_back(taken[1:])
            if any(map(str.strip, cells)):
                if header and dialect.separator == "\t" and len(cells) != len(header.written):
                    cells = _realigned(line, cells, dialect, header)
                yield number, cells
    except csv.Error as error:
        cause = "a quote opens a cell and does not close it. Within quotes, a quote is doubled"
        if "field limit" in str(error):
            cause = f"a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters"
        raise ValueError(f"{name}, line {number}: {cause}.") from None


def _with_table_width(
    records: Iterator[NumberedRow], header: Header, name: str
) -> Iterator[NumberedRow]:
    """Separators at the end of a line may come and go. A cell may not."""
    titles, width = list(header.written), len(header.written)
    for number, cells in records:
        lacking = len(cells) < width and (any(titles[len(cells) :]) or not header.exists)
        if lacking and _start_notes(cells, records, header):
            notice(f"{name}, line {number}: skipped the notes from {quoted(cells[0])} on.")
            return
        if lacking or any(map(str.strip, cells[width:])):
            advice = "Give a missing value its" if lacking else "Quote a cell with a"
            raise ValueError(
                f"{name}, line {number} has {counted(len(cells), 'cell')}, but the table has "
                f"{counted(width, 'column')}. {advice} separator, or delete the line."
            )
        cells = cells if len(cells) == width else cells[:width] + [""] * (width - len(cells))
        if cells == titles and width > 1 and not all(map(kind_of, filter(None, titles))):
            raise ValueError(f"{name}, line {number} repeats the header. Delete the line.")
        yield number, cells


def _is_comment(line: str, cells: list[str], header: Header) -> bool:
    """#N/A, #ff0000 and "# 1 fan" start rows. #1.5 starts one that was commented out."""
    if COMMENT.match(line) or len(cells) == 1:
        return not header.fits(cells)
    return 0 in header.numeric and not replace(header, numeric=(0,)).fits(cells)


def _swallows_rows(taken: list[str], dialect: Dialect, header: Header) -> bool:
    """Whether the lines between two quotes are rows, so that the quotes are unrelated."""
    is_decisive = header.numeric or dialect.separator == "\t" or len(taken) > MAX_LINES_LIKE_ROWS
    rows = (dialect.split(line, quoted=False) for line in taken if line.strip())
    return min(len(taken), len(header.written)) > 1 and all([is_decisive, *map(header.fits, rows)])


def _realigned(line: str, cells: list[str], dialect: Dialect, header: Header) -> list[str]:
    """A row of tabs with two stray quotes, a doubled tab, or spaces in the place of one."""
    if len(cells) > len(header.written) and not any(map(str.strip, cells[len(header.written) :])):
        return cells
    spaced = Dialect(" ", aligned=WORDS).split(line) if header.numeric else cells
    others = dialect.split(line, quoted=False), list(filter(None, cells)), spaced
    return next(filter(header.fits, others), cells)


def _start_notes(cells: list[str], later: Iterator[NumberedRow], header: Header) -> bool:
    """Whether the file ends in a few lines of prose, such as its source."""
    rest = [row for _, row in itertools.islice(later, MAX_NOTES)]
    is_prose = re.search(r"\w:? \w", " ".join(cells)) and not kind_of(cells[0])
    padded = [*cells, *[""] * (len(header.written) - len(cells))]
    is_note = is_prose and (":" in cells[0] or len(cells) == 1 or not header.fits(padded))
    return bool(is_note) and len(rest) < MAX_NOTES and not any(map(header.fits, rest))
