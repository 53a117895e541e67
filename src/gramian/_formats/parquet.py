"""Parquet files."""

import json
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gramian._formats.streams import check_size
from gramian._tables.table import (
    FRAME,
    MAX_TABLE_BYTES,
    NESTED,
    TEXT,
    Table,
    batch_rows,
    check_cells,
    check_width,
    column_of_series,
)

# Arrow allows a time zone such as +05:30. Polars reads it, but only with its check of names off.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

# Slices start small and grow up to this size, so that a file is measured before it fills memory.
FIRST_ROWS, GROWTH, SLICE_BYTES = 64, 8, 2**25
# What a cell takes in memory beside its text, and a row while its target and weight are read.
CELL_BYTES, ROW_BYTES = 8, 128
PERIOD = re.compile(r"period\[([YAQ](?=-)|[^]]*).*")
WEEKS = "W-SUN", "W-MON", "W-TUE", "W-WED", "W-THU", "W-FRI", "W-SAT"
#: pandas stores a period as its number since 1970. These give its start, by its frequency.
PERIODS: dict[str, Callable[[int], object]] = {
    **dict.fromkeys("YA", lambda n: 1970 + n),
    "Q": lambda n: f"{1970 + n // 4}Q{n % 4 + 1}",
    "M": lambda n: np.datetime64(n, "M"),
    **{w: partial(lambda d, n: np.datetime64(7 * n - 10 + d, "D"), d) for d, w in enumerate(WEEKS)},
    "D": lambda n: np.datetime64(n, "D"),
    **dict.fromkeys("hH", lambda n: np.datetime64(60 * n, "m")),
    **dict.fromkeys(("min", "T"), lambda n: np.datetime64(n, "m")),
    **dict.fromkeys("sS", lambda n: np.datetime64(n, "s")),
}


def parquet_batches(source: Path | bytes, name: str, *, whole: bool) -> Iterator[Table]:
    conventions: dict[tuple[str, str], str] = {}
    try:
        file = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        schema, rows = file.collect_schema(), file.select(pl.len()).collect().item()
        check_width(len(schema), name)
        if whole:
            check_cells(rows, len(schema), name)
            check_size(rows * (len(schema) * CELL_BYTES + ROW_BYTES), name, MAX_TABLE_BYTES)
        pandas = json.loads(pl.read_parquet_metadata(source).get("pandas", "{}"))
        index = tuple(c for c in pandas.get("index_columns", ()) if isinstance(c, str))
        types = {c.get("field_name"): str(c.get("numpy_type")) for c in pandas.get("columns", ())}
        flat = [c for c, kind in schema.items() if not kind.is_nested() and kind != pl.Binary]
        if not flat:
            raise ValueError(f"{name} has no column with one number, date or text in each cell.")
        slices = _slices(file.select(flat), rows, name, whole)
        if whole and rows:
            slices = iter([(0, pl.concat(part for _, part in slices))])
        for start, part in slices:
            size = part.height if whole else batch_rows(len(schema))
            for at in range(0, part.height, size):
                lines = start + np.arange(at, min(at + size, part.height))
                cells = dict.fromkeys(schema, np.zeros(len(lines), NESTED))
                cells |= {c.name: _column(c, types.get(c.name, "")) for c in part.slice(at, size)}
                yield Table(name, cells, lines, FRAME, conventions=conventions, index=index)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, json.JSONDecodeError) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"{name} is a truncated or damaged Parquet file: {cause}.") from None


def _slices(file: pl.LazyFrame, rows: int, name: str, whole: bool) -> Iterator[tuple[int, Any]]:
    start, count, total = 0, FIRST_ROWS, 0
    while start < rows:
        part = file.slice(start, count).collect()
        size = part.height * part.width * CELL_BYTES + sum(
            int(column.cast(str).str.len_bytes().cast(int).sum())
            for column in part
            if column.dtype in (pl.String, pl.Categorical, pl.Enum)
        )
        check_size(total := total * whole + size, name, MAX_TABLE_BYTES)
        yield start, part
        start += count
        count = max(FIRST_ROWS, min(GROWTH * count, count * SLICE_BYTES // size))


def _column(series: pl.Series, pandas_type: str) -> NDArray[Any]:
    if not (period := PERIOD.fullmatch(pandas_type)):
        column = column_of_series(series)
        return column.astype(TEXT) if column.dtype == object else column
    if not (write := PERIODS.get(period[1])):
        return np.zeros(len(series), NESTED)
    return np.array(["" if n is None else str(write(n)) for n in series.to_list()], TEXT)
