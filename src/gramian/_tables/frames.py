"""Data frames and lists of dicts, as tables."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from gramian._tables.notation import name_key
from gramian._tables.table import FRAME, Table
from gramian._tables.wording import nearest, quoted

NUMBERS = (int, float, np.integer, np.floating)


def as_table(data: Any, wanted: Collection[str]) -> Table:
    """Only the `wanted` columns are converted. The others keep their names, for messages."""
    keys = set(map(name_key, wanted))
    if isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        name, count, columns = "X", len(data), _columns_of_rows(data, wanted)
    else:
        frame = nw.from_native(data, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            raise TypeError(
                "This model was trained on a table and finds its columns by name, so it takes a "
                f"data frame or a list of dicts, not {type(data).__name__}."
            )
        name, count = "X", len(frame)
        columns = {
            str(title): _column_of_frame(frame.get_column(title))
            if name_key(str(title)) in keys
            else pl.Series([None] * count)
            for title in frame.columns
        }
    return Table(name, pl.DataFrame(columns), np.arange(count), FRAME)


def _column_of_frame(column: "nw.Series[Any]") -> pl.Series:
    if isinstance(native := column.to_native(), pl.Series) and native.dtype != pl.Object:
        return native
    values = column.to_numpy()
    if values.dtype.kind in "iuf":
        return pl.Series(values)
    return _column(column.to_list())


def _columns_of_rows(
    rows: Sequence[Mapping[Any, Any]], wanted: Collection[str]
) -> dict[str, pl.Series]:
    """Rows may spell a name differently."""
    titles = dict.fromkeys(title for row in rows for title in row) or dict.fromkeys(wanted)
    spelling = {name_key(name): name for name in wanted}
    alike: dict[str, list[Any]] = {}
    for title in titles:
        name = title if title in wanted else spelling.get(name_key(str(title)), str(title))
        alike.setdefault(name, []).append(title)
    return {
        name: _column([_cell(row, at, name, spellings) for at, row in enumerate(rows)])
        if name in wanted
        else pl.Series([None] * len(rows))
        for name, spellings in alike.items()
    }


def _cell(row: Mapping[Any, Any], at: int, name: str, spellings: list[Any]) -> Any:
    if name in row:
        return row[name]
    given = [row[title] for title in spellings if title in row]
    if len(given) == 1:
        return given[0]
    place = f"X, row {at} (counted from 0)"
    if given:
        raise ValueError(f"{place} has several columns like {quoted(name)}. Spell it exactly.")
    advice = nearest(name, map(str, row)) or "Give None for a missing value."
    raise ValueError(f"{place} has no column {quoted(name)}. {advice}")


def _column(cells: list[Any]) -> pl.Series:
    present = [cell for cell in cells if cell is not None]
    # As text, whole numbers keep all their digits, and True stays apart from 1.
    if any(isinstance(cell, float | np.floating) for cell in present) and all(
        isinstance(cell, NUMBERS) and not isinstance(cell, bool) for cell in present
    ):
        return pl.Series(np.array(cells, float))
    return pl.Series(list(map(_text, cells)), dtype=pl.String)


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    text = "" if cell is None else str(cell)
    # Among texts, the number 1.234 must not pass for one with a thousands mark.
    looks_grouped = isinstance(cell, float | np.floating | Decimal) and text[-4:-3] == "."
    return text + "0" * looks_grouped
