"""A spreadsheet's row of sums, which would be learnt as one enormous example."""

import math

import numpy as np

from gramian._tables import notation
from gramian._tables.table import Table
from gramian._types import Floats

LABELS = frozenset({"total", "totals", "grand total", "sum"})
# An average and a count may follow the sum.
FOOTER_ROWS = 3
# A few small counts may add up to the next by chance.
MIN_TERMS = 10
# The terms may have been rounded after they were added.
SUM_TOLERANCE = 1e-4


def says_total(table: Table, row: int) -> bool:
    """Whether the row starts with such a word, and no other row has it as a category."""
    cells = zip(table.names, table.cells.row(row), strict=True)
    name, word = next(((name, cell) for name, cell in cells if cell not in ("", None)), ("", None))
    if not isinstance(word, str) or notation.fold(word).rstrip(":") not in LABELS:
        return False
    return len(table) > 1 and (table.text(name) == word).sum() == 1


def place_of_sum(values: Floats) -> int | None:
    """Which of the last values is the sum of all before it, and far larger than any of them."""
    for at in range(max(0, len(values) - FOOTER_ROWS), len(values)):
        terms, value = values[:at], float(values[at])
        with np.errstate(all="ignore"):
            adds_up = math.isclose(terms.sum(), value, rel_tol=SUM_TOLERANCE)
        if adds_up and np.count_nonzero(terms) >= MIN_TERMS and abs(value) / 2 > abs(terms).max():
            return at
    return None
