"""Excel workbooks."""

import io
import re
import zipfile
from collections.abc import Collection
from typing import Any

import numpy as np
import python_calamine as calamine
from numpy.typing import NDArray

from gramian._formats.arrays import ZIP_ERRORS
from gramian._formats.header import HEAD_ROWS, count_known, find_header
from gramian._formats.streams import check_size
from gramian._tables.notation import fold
from gramian._tables.table import (
    MAX_TABLE_BYTES,
    MAX_WORKBOOK_CELLS,
    UNCALCULATED,
    WORKBOOK,
    Table,
    check_cells,
    text_of,
)
from gramian._tables.wording import listed, notice, quoted

FILLED_CELL = re.compile(
    rb"""[<:]c\s[^>]*?\br=["']([A-Z]{1,3})([0-9]{1,9})["'][^>]*+(?<!/)>(?!</)"""
)
SHARED_STRING = re.compile(rb"""t=["']s["'][^>]*+>\s*<(?:\w+:)?v>([0-9]{1,9})<""")
#: A formula's cell: its place, its other attributes, and its value.
FORMULA = re.compile(
    rb'<c (r="\w+")([^>]*+)><f\b(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v>([^<]*)</v>)?</c>'
)


def read_workbook(
    content: bytes, name: str, known: Collection[str], sheet: str | None, *, needs_sheet: bool
) -> Table:
    """The `sheet` of this name or number, or else the visible one with the most known names."""
    try:
        book = calamine.CalamineWorkbook.from_filelike(_prepared(content, name))
        visible = calamine.SheetVisibleEnum.Visible
        titles = [each.name for each in book.sheets_metadata if each.visible == visible]
        numbered = {str(at): title for at, title in enumerate(titles, 1)}
        if chosen := (numbered | {fold(t): t for t in book.sheet_names}).get(fold(sheet or "")):
            titles = [chosen]
        elif sheet is not None and needs_sheet:
            raise ValueError(
                f"{name} has no sheet {quoted(sheet)}. --sheet takes {listed(titles)}."
            )
        sheets = {t: _cells(book.get_sheet_by_name(t, load_merged_cells=True)) for t in titles}
    except (calamine.CalamineError, *ZIP_ERRORS) as error:
        cause = str(error).partition("\n")[0] or "it ends too early"
        raise ValueError(f"{name} is not a workbook that can be read: {cause}.") from None
    if not (sheets := {title: found for title, found in sheets.items() if len(found[0])}):
        raise ValueError(f"{name} has no rows of data.")
    heads = {title: cells[:HEAD_ROWS].tolist() for title, (cells, _) in sheets.items()}
    scores = {title: count_known(head, known, name) for title, head in heads.items()}
    title, *rivals = (title for title in sheets if scores[title] == max(scores.values()))
    if rivals:
        raise ValueError(
            f"{name} has the sheets {listed([title, *rivals])}. Name one with --sheet."
        )
    if others := [other for other in sheets if other != title]:
        notice(f"{name}: reading the sheet {quoted(title)}, and not {listed(others)}. See --sheet.")
    header, (cells, lines) = find_header(heads[title], known, name), sheets[title]
    columns = dict(zip(header.accepted(heads[title], name), cells[header.rows :].T, strict=True))
    return Table(name, columns, lines[header.rows :], WORKBOOK, header.exists)


def _prepared(content: bytes, name: str) -> io.BytesIO:
    """The workbook, with a mark for each formula that has no value, if it will fit in memory.

    A sheet is unpacked as one rectangle, with its shared strings copied twice into each cell.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(
            size := sum(part.file_size for part in archive.infolist()), name, MAX_TABLE_BYTES
        )
        parts = {path: archive.read(path) for path in archive.namelist()}
    shared = b"".join(xml for path, xml in parts.items() if "sharedstrings" in path.lower())
    lengths = dict(enumerate(map(len, re.split(rb"</(?:\w+:)?si>|<si/>", shared))))
    stale = re.search(rb'fullCalcOnLoad="(1|true)"', parts.get("xl/workbook.xml", b""))
    with zipfile.ZipFile(prepared := io.BytesIO(), "w") as archive:
        for path, xml in parts.items():
            if b"sheetData" in xml:
                _check_extent(xml, name)
                size += 2 * sum(lengths.get(int(at[1]), 0) for at in SHARED_STRING.finditer(xml))
                check_size(size, name, MAX_TABLE_BYTES)
                xml = _marked(xml, stale=bool(stale))
            archive.writestr(path, xml)
    prepared.seek(0)
    return prepared


def _check_extent(xml: bytes, name: str) -> None:
    """First by counting, which is quick, and then up to the place of the last value."""
    rows, columns = max(1, xml.count(b"</row>")), {b"A"}
    check_cells(rows, xml.count(b"</c>") // rows, name, MAX_WORKBOOK_CELLS)
    for cell in FILLED_CELL.finditer(xml):
        rows = max(rows, int(cell[2]))
        columns.add(cell[1])
    width = max(sum((c - ord("@")) * 26**at for at, c in enumerate(n[::-1])) for n in columns)
    check_cells(rows, width, name, MAX_WORKBOOK_CELLS)


def _marked(xml: bytes, *, stale: bool) -> bytes:
    """XlsxWriter saves 0 for every formula, and asks for them all to be calculated on loading."""
    zeros = stale and all(cell[3] in (None, b"", b"0") for cell in FORMULA.finditer(xml))

    def mark(cell: re.Match[bytes]) -> bytes:
        calculated = not zeros and (cell[3] or b'"str"' in cell[2])
        marked = b'<c %s t="str"><v>%s</v></c>' % (cell[1], UNCALCULATED.encode())
        return cell[0] if calculated else marked

    return FORMULA.sub(mark, xml) if b"<f" in xml else xml


def _cells(sheet: calamine.CalamineSheet) -> tuple[NDArray[Any], NDArray[Any]]:
    """The text of the rows that are not empty, and their numbers. Errors are empty cells."""
    rows: list[Any] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if top < len(rows) and left < len(first := rows[top]):
            # A title or a note that spans the table is no value of its columns.
            span = slice(left, 1 + (left if all(isinstance(c, str) for c in first) else right))
            for row in rows[top : bottom + 1]:
                row[span] = [first[left]] * len(row[span])
    texts = ((at, [*map(_text, r)]) for at, r in enumerate(rows, 1) if r.count("") < len(r))
    filled = {at: row for at, row in texts if any(map(str.strip, row))}
    return np.array(list(filled.values()), object), np.array(list(filled))


def _text(cell: Any) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else text_of(cell)
