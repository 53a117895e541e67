"""What a column's cells are, judged by all of them."""

from collections import Counter

import numpy as np

from gramian._tables import figures, notation
from gramian._tables.columns import Column, Kind
from gramian._tables.figures import Figures
from gramian._tables.table import Table
from gramian._tables.wording import notice, quoted
from gramian._types import Floats

# This many cells, spread over the column, tell whether it is worth parsing as numbers or dates.
SAMPLE_CELLS = 100
# Words are faults in a column of figures if they are this small a share of it,
MAX_STRAY_SHARE = 0.1
# or if they are this few different words, among more different figures than codes would be.
MAX_STRAY_WORDS, MAX_CODES = 3, 10
# From this share of figures on, taking a column for categories is worth a notice.
MIN_MIXED_SHARE = 0.2


def as_figures(table: Table, name: str) -> tuple[Column, Figures] | None:
    """The column as numbers or dates, perhaps with strays, or None if it holds words."""
    if table.cells[name].dtype.is_numeric():
        return Column(name, "number"), figures.numbers(table, name)
    text = table.text(name)
    different = text.unique(maintain_order=True)
    sample = different.gather_every(len(different) // SAMPLE_CELLS + 1)
    kind: Kind = "number"
    unit = ""
    if sample.cast(float, strict=False).null_count():
        cells = [cell for cell in sample if notation.is_figure(cell)]
        if not cells:
            return None
        dated = sum(_is_date(cell) for cell in cells)
        kind, unit = ("date", "") if 2 * dated > len(cells) else ("number", _unit(cells))
    found = figures.dates(table, name) if kind == "date" else figures.numbers(table, name, unit)
    if found.strays.any() and not _are_faults(found, text.filter(found.strays).n_unique(), unit):
        return None
    return Column(name, kind, found.convention, table.dialect, unit), found


def as_numbers(table: Table, name: str) -> tuple[Column, Floats]:
    """A column that has to be one of numbers, with NaN for a gap."""
    parsed = as_figures(table, name)
    if parsed is None or parsed[0].kind != "number":
        found = figures.numbers(table, name)
        parsed = Column(name, "number", found.convention, table.dialect), found
    return parsed[0], figures.checked(table, name, parsed[1], "number")


def tell_of_mixture(table: Table, name: str) -> None:
    """A column that is taken for categories although many of its cells are numbers."""
    texts, codes = table.distinct(name)
    values = [notation.number(text) for text in texts]
    numbers = ~np.isnan(np.array(values, float))[codes]
    words = np.array([value is None for value in values])[codes]
    if words.any() and numbers.sum() >= MIN_MIXED_SHARE * (numbers.sum() + words.sum()):
        row = int(words.argmax())
        notice(
            f"{table.place(row)}, column {quoted(name)}: {quoted(texts[codes[row]])} is not a "
            f"number, like {words.sum():,} cells in all, so the column is taken for categories."
        )


def _is_date(cell: str) -> bool:
    orders = notation.DAY_FIRST, notation.MONTH_FIRST
    return any(notation.date(cell, order) is not None for order in orders)


def _unit(cells: list[str]) -> str:
    """The commonest unit. A currency counts even if most cells leave it out."""
    units = [unit for unit, _ in Counter(map(notation.unit, cells)).most_common()]
    return units[0] or next((unit for unit in units if unit in notation.CURRENCIES), "")


def _are_faults(found: Figures, different_words: int, unit: str) -> bool:
    present = found.values[~np.isnan(found.values)]
    strays = int(found.strays.sum())
    if strays <= MAX_STRAY_SHARE * (len(present) + strays):
        return True
    # "1 year", "2 years" and "10+ years" are categories.
    if unit.isalpha():
        return False
    if strays <= MAX_STRAY_WORDS and strays < len(present):
        return True
    return different_words <= MAX_STRAY_WORDS and len(np.unique(present)) > MAX_CODES
