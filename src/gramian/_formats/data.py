"""A data file of any supported kind, told by its content."""

import io
import os
from collections.abc import Iterator

from gramian._formats.compression import name_of, read_bytes
from gramian._formats.dataset import Dataset
from gramian._formats.idx import is_idx, parse_idx
from gramian._formats.libsvm_text import parse_data, parse_rows
from gramian._formats.npz import is_npz, parse_npz

# About 100,000 values of LIBSVM text.
BATCH_CHARACTERS = 2**20
# A stream has no limit on its size, so only this stops one that never ends its line.
MAX_LINE_CHARACTERS = 250_000_000


def read_data(source: str | os.PathLike[str], base: int | None = None, width: int = 0) -> Dataset:
    """The data in a file, or on standard input for "-".

    `base` and `width` are those of the training data, when this is data to predict. They line up
    the columns of LIBSVM text, which does not state its own: see `Rows.sparse`.
    """
    return parse_arrays(read_bytes(source), name_of(source), base, width)


def parse_arrays(content: bytes, name: str, base: int | None, width: int) -> Dataset:
    if is_npz(content):
        return parse_npz(content, name)
    if is_idx(content):
        return parse_idx(content, name)
    rows = parse_data(content, name)
    if not (width or rows.values.size):
        raise ValueError(f"{name} has labels, but no index:value pairs.")
    base = rows.base if base is None else base
    return Dataset(rows.matrix(base, width), rows.labels, base=base)


def libsvm_batches(text: io.TextIOBase, name: str, base: int, width: int) -> Iterator[Dataset]:
    """LIBSVM text to predict, in bounded memory."""
    first_line, count = 1, 0
    while start := text.read(BATCH_CHARACTERS):
        batch = start + (end := text.readline(MAX_LINE_CHARACTERS))
        if len(end) == MAX_LINE_CHARACTERS:
            raise ValueError(f"{name} has a line of over {MAX_LINE_CHARACTERS:,} characters.")
        rows = parse_rows(batch.encode(), name, first_line=first_line)
        first_line += batch.count("\n") + batch.count("\r") - batch.count("\r\n")
        count += len(rows)
        if rows:
            yield Dataset(rows.matrix(base, width), rows.labels, base=base)
    if not count:
        raise ValueError(f"{name} has no rows of data.")
