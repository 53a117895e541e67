"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from gramian._tables.limits import batch_rows, check_cells, check_width
from gramian._tables.table import FRAME, Table

# Each slice decodes its row groups anew, so a slice is many batches.
BATCHES_PER_SLICE = 8


def parquet_batches(source: Path | bytes, name: str, *, whole: bool) -> Iterator[Table]:
    conventions: dict[tuple[str, str], str] = {}
    try:
        file = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        width, rows = len(file.collect_schema()), file.select(pl.len()).collect().item()
        check_width(width, name)
        if whole:
            check_cells(rows, width, name)
        size = max(rows, 1) if whole else batch_rows(width)
        for start in range(0, rows, size * BATCHES_PER_SLICE):
            part = file.slice(start, min(rows, size * BATCHES_PER_SLICE)).collect()
            for at in range(0, part.height, size):
                cells = part.slice(at, size)
                lines = start + at + np.arange(cells.height)
                yield Table(name, cells, lines, FRAME, conventions=conventions)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"{name} is a truncated or damaged Parquet file: {cause}.") from None
