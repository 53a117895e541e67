"""CSV and TSV.

The standard library splits the records, since it knows each one's line and length. Polars' reader
would fill a short row with gaps in silence.
"""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TextIO

import clevercsv
import numpy as np
import polars as pl

from gramian._formats.chunks import joined
from gramian._tables.decoding import as_text
from gramian._tables.header import (
    HEAD_ROWS,
    SEPARATORS,
    Header,
    check_names,
    find_header,
    separators_beside_names,
)
from gramian._tables.limits import (
    MAX_CELL_CHARACTERS,
    MAX_CELLS,
    MAX_LINE_CHARACTERS,
    MAX_TABLE_BYTES,
    batch_rows,
    check_cells,
)
from gramian._tables.notation import is_figure
from gramian._tables.table import Table
from gramian._tables.wording import counted

Record = tuple[int, list[str]]

# CleverCSV's time grows fast with its sample.
SAMPLE_CHARACTERS, SAMPLE_LINE_CHARACTERS = 2**13, 2**11
# The first line with which a file tells Excel its separator.
HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
# A backslash before the quote that closes a cell rather ends a path.
ESCAPED_QUOTE = re.compile(rf'\\"[^{SEPARATORS}\r\n]')


def delimited_batches(
    utf8: Iterator[bytes], name: str, known: Collection[str], *, whole: bool
) -> Iterator[Table]:
    lines = _lines(as_text(iter([_within_limits(utf8, name)]) if whole else utf8), name)
    start = list(itertools.islice(lines, HEAD_ROWS))
    hint = HINT.fullmatch(start[0]) if start else None
    if hint:
        start[0] = "\n"
    # Lists within the cells, such as Action|Comedy, look like columns in all but the header.
    offered = hint[1] if hint else separators_beside_names(start, known)
    dialect = _dialect(start, SEPARATORS if offered is None else offered or "\t")
    separator = dialect["delimiter"]
    records = _records(itertools.chain(start, lines), dialect, name)
    head = list(itertools.islice(records, HEAD_ROWS))
    header = find_header([cells for _, cells in head], known, name)
    body = head[header.rows :]
    if separator != "," and _has_row_names(header, body):
        header = replace(header, written=("", *header.written))
    check_names(header.names, name)

    records = itertools.chain(body, records)
    conventions: dict[tuple[str, str], str] = {}
    schema = dict.fromkeys(header.names, pl.String)
    while batch := _batch(records, header, name):
        numbers, rows = zip(*batch, strict=True)
        cells = pl.DataFrame(dict(zip(schema, zip(*rows, strict=True), strict=True)), schema)
        yield Table(name, cells, np.array(numbers), separator, header.exists, conventions)


def _within_limits(chunks: Iterator[bytes], name: str) -> bytes:
    """Unpacking and counting find too large a table long before parsing would."""
    content = joined(chunks, name, MAX_TABLE_BYTES)
    if len(content) > MAX_CELLS:
        rows = max(content.count(b"\n"), 1)
        check_cells(rows, 1 + max(map(content.count, b",;\t|")) // rows, name)
    return content


def _lines(text: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise ValueError(
                f"{name}, line {number} is longer than the limit of {MAX_LINE_CHARACTERS:,} "
                "characters."
            )
        yield line


def _dialect(lines: list[str], separators: str) -> dict[str, Any]:
    """The arguments of `csv.reader`."""
    filled = [line.strip(" \r\n")[:SAMPLE_LINE_CHARACTERS] for line in lines if line.strip()]
    filled = [line for line in filled if not line.startswith("# ")] or filled
    sample = "\n".join(filled)[:SAMPLE_CHARACTERS]
    found = clevercsv.Detector().detect(sample, delimiters=separators) if sample else None
    separator, quote, escape = (
        (found.delimiter, found.quotechar, found.escapechar) if found else ("", "", "")
    )
    if not separator:
        # Offered the space, CleverCSV would also split names and sentences at it.
        widths = {len(line.split()) for line in filled[1:]}
        spaced = len(widths) == 1 and all(" " in line for line in filled)
        spaced = spaced and not any(mark in filled[0] for mark in SEPARATORS)
        separator = " " if spaced and re.search(r"\d", sample) else separators[0]
    return {
        "delimiter": separator,
        # Quotes may first turn up after the sample.
        "quotechar": "'" if quote == "'" and '"' not in sample else '"',
        "escapechar": "\\" if escape == "\\" and ESCAPED_QUOTE.search(sample) else None,
        "skipinitialspace": True,
    }


def _records(lines: Iterable[str], dialect: dict[str, Any], name: str) -> Iterator[Record]:
    """Each row that is not empty, with the line on which it starts."""
    if dialect["delimiter"] == " ":
        lines = (line.strip() + "\n" for line in lines)
    taken: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    csv.field_size_limit(MAX_CELL_CHARACTERS)
    number = 1
    try:
        for cells in csv.reader(remembered(), **dialect):
            if len(taken) > 1:
                # A stray quote would swallow the rows up to the next one.
                next(csv.reader(taken, **dialect, strict=True))
            if any(map(str.strip, cells)):
                yield number, cells
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        cause = "a quote opens a cell and does not close it. Within quotes, a quote is doubled"
        if "field limit" in str(error):
            cause = f"a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters"
            cause += ", or its quote is not closed" * (len(taken) > 1)
        raise ValueError(f"{name}, line {number}: {cause}.") from None


def _has_row_names(header: Header, body: list[Record]) -> bool:
    """R writes no name above them."""
    longer = all(len(cells) == len(header.written) + 1 for _, cells in body)
    distinct = len({cells[0] for _, cells in body}) == len(body) > 1
    return longer and distinct and any(cells[-1].strip() for _, cells in body)


def _batch(records: Iterator[Record], header: Header, name: str) -> list[Record]:
    titles, width = list(header.written), len(header.written)
    batch, characters = [], 0
    for number, cells in itertools.islice(records, batch_rows(width)):
        if len(cells) != width:
            cells = _fitted(cells, header, f"{name}, line {number}")
        if cells == titles and width > 1 and not all(map(is_figure, filter(None, titles))):
            raise ValueError(f"{name}, line {number} repeats the header. Delete the line.")
        batch.append((number, cells))
        characters += len("".join(cells))
        if characters > MAX_LINE_CHARACTERS:
            break
    return batch


def _fitted(cells: list[str], header: Header, place: str) -> list[str]:
    """Separators at the end of a line may come and go. A cell may not."""
    width = len(header.written)
    lacking = any(header.written[len(cells) :]) or (len(cells) < width and not header.exists)
    if not lacking and not any(map(str.strip, cells[width:])):
        return cells[:width] + [""] * (width - len(cells))
    advice = "Give a missing value its separator" if lacking else "Quote a cell with a separator"
    raise ValueError(
        f"{place} has {counted(len(cells), 'cell')}, but the table has "
        f"{counted(width, 'column')}. {advice}, or delete the line."
    )
