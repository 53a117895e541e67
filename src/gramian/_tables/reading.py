"""A data source of any kind, told by its content: a table, or points with their targets."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from gramian._formats.compression import joined, name_of, peek, read_chunks
from gramian._formats.data import libsvm_batches, parse_arrays
from gramian._formats.dataset import Dataset
from gramian._formats.idx import is_idx
from gramian._formats.npz import is_npz
from gramian._tables.decoding import as_text, as_utf8
from gramian._tables.header import separators_beside_names
from gramian._tables.limits import MAX_CELLS, MAX_TABLE_BYTES, check_cells
from gramian._tables.table import Table, unnamed

Source = str | os.PathLike[str]

PARQUET, OLD_EXCEL = b"PAR1", b"\xd0\xcf\x11\xe0"
WORKBOOK_PART = re.compile(rb"xl/workbook\.|\[Content_Types\]\.xml")
# A label, and a pair that another follows or that ends the line. A date and its time are neither.
LIBSVM_LINE = re.compile(
    r"(?!\d+[-/.]\d+[-/.])([^\s,;|\"]+|[\d,]+)\s+(qid:\S*\s+)?[-+]?\d+:[^\s:;]*(\s+[^\s:]*:|\s*#|$)"
)
LONE_LABEL = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?(\s+qid:\S*)?\s*(#.*)?")
TELLING_LINES, TELLING_CHARACTERS = 100, 200


def read_source(
    source: Source, known: Collection[str] = (), base: int | None = None, width: int = 0
) -> Table | Dataset:
    """All of a file, or of standard input for "-".

    `known` are names that a table's header may have. `base` and `width` are those of `read_data`.
    """
    first, *others = _read(source, known, base, width, whole=True)
    if isinstance(first, Dataset):
        return first
    return _joined(first, [other for other in others if isinstance(other, Table)])


def stream_source(
    source: Source, known: Collection[str] = (), base: int | None = None, width: int = 0
) -> Iterator[Table | Dataset]:
    """The same in batches of bounded size, as far as the format allows."""
    return _read(source, known, base, width, whole=False)


def _read(
    source: Source, known: Collection[str], base: int | None, width: int, *, whole: bool
) -> Iterator[Table | Dataset]:
    empty = True
    for batch in _batches(source, known, base, width, whole=whole):
        if isinstance(batch, Dataset) or len(batch):
            empty = False
            yield batch
    if empty:
        raise ValueError(f"{name_of(source)} has a header, but no rows of data.")


def _batches(
    source: Source, known: Collection[str], base: int | None, width: int, *, whole: bool
) -> Iterator[Table | Dataset]:
    """Polars is slow to import, so each reader of tables is imported once it is needed."""
    name = name_of(source)
    head, chunks = peek(read_chunks(source))
    if (
        head.startswith(PARQUET)
        and not head[: 2 * TELLING_CHARACTERS].decode("latin1").isprintable()
    ):
        from gramian._tables.parquet import parquet_batches

        file = Path(source) if _lies_unpacked(source) else joined(chunks, name, MAX_TABLE_BYTES)
        yield from parquet_batches(file, name, whole=whole)
    elif head.startswith(OLD_EXCEL):
        raise ValueError(f"{name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    elif is_npz(head) or is_idx(head):
        content = joined(chunks, name)
        # An archive lists its parts at its end.
        if is_npz(head) and WORKBOOK_PART.search(content[-len(head) :]):
            from gramian._tables.workbook import read_workbook

            yield read_workbook(content, name, known)
        else:
            yield parse_arrays(content, name, base, width)
    else:
        head, chunks = peek(as_utf8(chunks, name))
        if _is_table(head.decode("utf-8-sig", "replace"), known):
            from gramian._tables.delimited import delimited_batches

            if whole:
                chunks = iter([_within_limits(chunks, name)])
            yield from delimited_batches(as_text(chunks), name, known)
        elif whole or base is None:
            yield parse_arrays(joined(chunks, name), name, base, width)
        else:
            yield from libsvm_batches(as_text(chunks), name, base, width)


def _within_limits(chunks: Iterator[bytes], name: str) -> bytes:
    """Unpacking and counting find too large a table long before parsing would."""
    content = joined(chunks, name, MAX_TABLE_BYTES)
    if len(content) > MAX_CELLS:
        rows = max(content.count(b"\n"), 1)
        check_cells(rows, 1 + max(map(content.count, b",;\t|")) // rows, name)
    return content


def _lies_unpacked(source: Source) -> bool:
    if source == "-" or not Path(source).is_file():
        return False
    with Path(source).open("rb") as file:
        return file.read(len(PARQUET)) == PARQUET


def _is_table(head: str, known: Collection[str]) -> bool:
    """Whether the text is other than LIBSVM's. A few faulty lines must not decide that."""
    lines = [line.strip()[:TELLING_CHARACTERS] for line in head.splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")][:TELLING_LINES]
    telling = [line for line in lines if not LONE_LABEL.fullmatch(line)]
    if not telling:
        return bool(known and lines)
    if separators_beside_names(telling[:1], known) is not None:
        return True
    return 2 * sum(bool(LIBSVM_LINE.match(line)) for line in telling) < len(telling)


def _joined(first: Table, others: list[Table]) -> Table:
    """Without the empty columns that a margin or a last separator makes."""
    cells = first.cells
    for other in others:
        cells = cells.vstack(other.cells)
    lines = np.concatenate([table.lines for table in (first, *others)])
    table = replace(first, cells=cells.rechunk(), lines=lines)
    margins = {
        name
        for at, name in enumerate(table.names)
        if table.has_header and name == unnamed(at) and (table.text(name) == "").all()
    }
    return replace(table, cells=table.cells[[name for name in table.names if name not in margins]])
