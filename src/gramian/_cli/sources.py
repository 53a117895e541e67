"""The DATA argument of the commands: a table, or points with their targets."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from gramian._cli.examples import load_example
from gramian._formats.chunks import joined, name_of, peek
from gramian._formats.compression import read_chunks
from gramian._formats.dataset import Dataset
from gramian._formats.idx import is_idx, parse_idx
from gramian._formats.libsvm_data import libsvm_batches, parse_libsvm
from gramian._formats.npz import is_zip, parse_npz
from gramian._tables.decoding import as_text, as_utf8
from gramian._tables.limits import MAX_TABLE_BYTES
from gramian._tables.recognition import OLD_EXCEL, PARQUET, is_delimited, is_parquet, is_workbook
from gramian._tables.table import Table

EXAMPLE_PREFIX = "example:"


def read_source(
    source: str, known: Collection[str] = (), base: int | None = None, width: int = 0
) -> Table | Dataset:
    """All of a file, of an example, or of standard input for "-".

    `known` are names that a table's header may have. `base` and `width` are those of the training
    data. They line up the columns of LIBSVM text, which does not state its own.
    """
    batches = list(stream_source(source, known, base, width, whole=True))
    tables = [batch for batch in batches if isinstance(batch, Table)]
    return Table.joined(tables) if tables else batches[0]


def stream_source(
    source: str,
    known: Collection[str] = (),
    base: int | None = None,
    width: int = 0,
    *,
    whole: bool = False,
) -> Iterator[Table | Dataset]:
    """The same in batches of bounded size, unless the caller will hold the `whole` anyway."""
    empty = True
    for batch in _batches(source, known, base, width, whole=whole):
        if isinstance(batch, Dataset) or len(batch):
            empty = False
            yield batch
    if empty:
        raise ValueError(f"{name_of(source)} has a header, but no rows of data.")


def _batches(
    source: str, known: Collection[str], base: int | None, width: int, *, whole: bool
) -> Iterable[Table | Dataset]:
    """Polars is slow to import, so each reader of tables is imported once it is needed."""
    if source.startswith(EXAMPLE_PREFIX):
        return [load_example(source.removeprefix(EXAMPLE_PREFIX))]
    name = name_of(source)
    head, chunks = peek(read_chunks(source))
    if is_parquet(head):
        from gramian._tables.parquet import parquet_batches

        file = Path(source) if _lies_unpacked(source) else joined(chunks, name, MAX_TABLE_BYTES)
        return parquet_batches(file, name, whole=whole)
    if head.startswith(OLD_EXCEL):
        raise ValueError(f"{name} is an old or encrypted Excel file. Save it as xlsx or CSV.")
    if is_idx(head):
        return [parse_idx(joined(chunks, name), name)]
    if is_zip(head):
        if not is_workbook(archive := joined(chunks, name)):
            return [parse_npz(archive, name)]
        from gramian._tables.workbook import read_workbook

        return [read_workbook(archive, name, known)]
    head, chunks = peek(as_utf8(chunks, name))
    if is_delimited(head, known):
        from gramian._tables.delimited import delimited_batches

        return delimited_batches(chunks, name, known, whole=whole)
    if whole or base is None:
        return [parse_libsvm(joined(chunks, name), name, base, width)]
    return libsvm_batches(as_text(chunks), name, base, width)


def _lies_unpacked(source: str) -> bool:
    if source == "-" or not Path(source).is_file():
        return False
    with Path(source).open("rb") as file:
        return file.read(len(PARQUET)) == PARQUET
