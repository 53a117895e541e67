"""Excel workbooks."""

import io
import re
import zipfile
from collections.abc import Collection

import fastexcel
import numpy as np
import polars as pl

from gramian._formats.chunks import check_size
from gramian._formats.npz import ZIP_FAULTS
from gramian._tables.header import HEAD_ROWS, check_names, find_header
from gramian._tables.limits import MAX_TABLE_BYTES, check_cells
from gramian._tables.notation import name_key
from gramian._tables.table import WORKBOOK, Table
from gramian._tables.wording import listed, notice, quoted

EXTENT = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]{1,3})([0-9]{1,7})"')
EXTENT_BYTES = 2**12


def read_workbook(content: bytes, name: str, known: Collection[str]) -> Table:
    """The sheet with the most of the known names, and among those the largest."""
    try:
        _check_sizes(content, name)
        book = fastexcel.read_excel(content)
        sheets = {
            title: _cells(book, title)
            for title in book.sheet_names
            if book.load_sheet(title, n_rows=0).visible == "visible"
        }
    except (fastexcel.FastExcelError, *ZIP_FAULTS) as error:
        cause = str(error).partition("\n")[0] or "it ends too early"
        raise ValueError(f"{name} is not a workbook that can be read: {cause}.") from None
    sheets = {title: cells for title, cells in sheets.items() if cells.width}
    if not sheets:
        raise ValueError(f"{name} has no rows of data.")
    keys = set(map(name_key, known))
    title = max(sheets, key=lambda title: _promise(sheets[title], keys))
    if others := [other for other in sheets if other != title]:
        notice(f"{name}: reading the sheet {quoted(title)}, and not {listed(others)}.")
    return _table(sheets[title], name, known)


def _check_sizes(content: bytes, name: str) -> None:
    """A sheet is unpacked as one rectangle, so a single far cell could fill the memory."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(sum(part.file_size for part in archive.infolist()), name, MAX_TABLE_BYTES)
        for path in archive.namelist():
            with archive.open(path) as part:
                extent = EXTENT.search(part.read(EXTENT_BYTES))
            if extent:
                width = sum((c - ord("@")) * 26**at for at, c in enumerate(extent[1][::-1]))
                check_cells(int(extent[2]), width, name)


def _cells(book: fastexcel.ExcelReader, title: str) -> pl.DataFrame:
    """Every cell as text, from the sheet's first row."""
    text, numbers = (
        book.load_sheet(title, header_row=None, skip_rows=0, dtypes=kind).to_polars()
        for kind in ("string", "float")
    )
    columns = []
    for shown, exact in zip(text, numbers, strict=True):
        # fastexcel's text keeps nine decimals of a number, and has a time for every date.
        rounded = (shown.cast(float, strict=False) != exact).fill_null(False)
        whole = exact.cast(str).zip_with(rounded, shown)
        columns.append(whole.str.strip_suffix(" 00:00:00").fill_null(""))
    return pl.DataFrame(columns)


def _promise(cells: pl.DataFrame, keys: set[str]) -> tuple[int, int]:
    top = {name_key(cell) for row in cells.head(HEAD_ROWS).rows() for cell in row}
    return len(keys & top), cells.height * cells.width


def _table(cells: pl.DataFrame, name: str, known: Collection[str]) -> Table:
    filled = cells.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
    cells, lines = cells.filter(filled), np.flatnonzero(filled.to_numpy()) + 1
    header = find_header(cells.head(HEAD_ROWS).rows(), known, name)
    check_names(header.names, name)
    cells.columns = header.names
    return Table(name, cells[header.rows :], lines[header.rows :], WORKBOOK, header.exists)
