"""Columns that name their rows instead of describing them.

In a file sorted by class such a column gives the label away, and tells nothing of new rows.
"""

import re

import numpy as np
from numpy.typing import NDArray

from gramian._types import Floats

# With fewer rows, anything may be distinct by chance.
MIN_ROWS = 10
# Measurements drawn from a range of r whole numbers would repeat about n² / 2r times in n rows.
# Where this many repeats are due and none occurs, the numbers were handed out.
REPEATS_DUE = 10
# Rows that were pasted twice do not make their number a measurement.
MIN_DISTINCT_SHARE = 0.95

_ID = re.compile(r"(^|[\W_])(?i:id|uuid|guid)$|[a-z](Id|ID)$|^(?i:id)[\W_]")
_COUNTER = re.compile(
    r"(?i)(^|[\W_])(index|idx|key|no|nr|row|serial|ref|code|number)\.?$|^(#|unnamed: 0)$"
)
_AXIS = re.compile(
    r"(?i)(^|[\W_])(year|yr|quarter|month|week|day|date|hour|minute|second|time|timestamp|period"
    r"|age|dose|depth|distance|frequency|wavelength|temperature)s?($|[\W_])|^[txyz]$"
)


def is_named_axis(name: str) -> bool:
    """Whether the name is of something that people measure in steps, and sort by."""
    return bool(_AXIS.search(name)) and not is_named_key(name)


def is_named_key(name: str) -> bool:
    """`name` is "" if the header gives none, as pandas and R do above row numbers."""
    return not name or is_named_id(name) or bool(_COUNTER.search(name))


def is_named_id(name: str) -> bool:
    return bool(_ID.search(name))


def numbers_rows(name: str, values: Floats) -> bool:
    """Whether the numbers are a row number or a key."""
    values = values[~np.isnan(values)]
    rows = len(values)
    if rows < MIN_ROWS or (values % 1).any() or is_named_axis(name):
        return False
    named = is_named_key(name)
    # A row number starts again where two files were joined.
    if named and np.mean(np.diff(values) == 1) >= MIN_DISTINCT_SHARE:
        return True
    distinct = len(np.unique(values))
    if distinct < MIN_DISTINCT_SHARE * rows:
        return False
    span = float(values.max()) - float(values.min()) + 1
    due = rows**2 / (2 * span)
    handed_out = span == distinct or due >= REPEATS_DUE * (1 + rows - distinct)
    ascending = rows >= 2 * MIN_ROWS and (values[1:] > values[:-1]).all()
    return bool(handed_out or ascending or named)


def names_rows(rows_with_each: NDArray[np.intp]) -> bool:
    """Whether most rows have a category of their own."""
    rows = rows_with_each.sum()
    return bool(rows >= MIN_ROWS and 2 * np.count_nonzero(rows_with_each == 1) > rows)
