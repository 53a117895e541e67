"""A column of text as numbers or dates.

1,234 and 01/02/2024 can each be read in two ways. The choice is that of the file's earlier batches,
else what the column's other cells prove, else what the file's other columns prove, else that of a
training file in the same dialect. Failing all that, the cell is refused.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gramian._tables import notation
from gramian._tables.notation import COMMA, DAY_FIRST, MONTH_FIRST, POINT
from gramian._tables.table import FRAME, WORKBOOK, Table
from gramian._tables.wording import counted, quoted
from gramian._types import Floats, Mask

SLASHED_DATE = r"^\s*([0-9]{1,2})[-/]([0-9]{1,2})[-/][0-9]{2}"


@dataclass(frozen=True)
class Figures:
    #: NaN for a gap or a stray.
    values: Floats
    #: The cells that are neither a figure nor a gap.
    strays: Mask
    #: The decimal mark, or the order of day and month. "" if no cell needed one.
    convention: str = ""


@dataclass(frozen=True)
class _Evidence:
    #: How many cells can be read in just one way, by that way.
    votes: dict[str, int]
    #: The first row whose value depends on the choice.
    doubtful: int | None = None

    @property
    def verdict(self) -> str:
        return max(self.votes, key=self.votes.__getitem__) if any(self.votes.values()) else ""


def numbers(table: Table, name: str, unit: str = "", trained: str = "") -> Figures:
    """`trained` is the decimal mark of a training file in the same dialect."""
    name = table.find(name)
    if (column := table.cells[name]).dtype.is_numeric():
        values = column.cast(float).to_numpy()
        infinite = np.isinf(values)
        return Figures(np.where(infinite, np.nan, values), infinite)
    text = table.text(name)
    mark = _settle(table, name, "mark", _marks, partial(_usual_mark, table, name, trained))
    values = text.cast(float, strict=False).to_numpy().copy()
    odd = ~np.isfinite(values)
    strays = np.zeros(len(table), bool)
    if mark == COMMA:
        pointed = text.str.contains(POINT, literal=True).to_numpy()
        if table.dialect == WORKBOOK:
            # A cell that holds the number 1.234 has the same text as 1234 with a thousands mark.
            strays = pointed & ~odd
            values[strays] = np.nan
        else:
            odd |= pointed
    if odd.any():
        read = partial(notation.number, decimal=mark or POINT, unit=unit)
        values[odd], strays[odd] = _read_each(text.filter(odd).to_list(), read)
    if unit == "%" and table.dialect not in (FRAME, WORKBOOK):
        _require_percent_signs(table, name, values)
    return Figures(values, strays, mark)


def dates(table: Table, name: str, trained: str = "") -> Figures:
    """Days since 1970. `trained` is the order of a training file in the same dialect."""
    name = table.find(name)
    order = _settle(table, name, "order", _orders, partial(_usual_order, table, name, trained))
    read = partial(notation.date, order=order or DAY_FIRST)
    return Figures(*_read_each(table.written(name), read), order)


def checked(table: Table, name: str, figures: Figures, noun: str, advice: str = "") -> Floats:
    """The values, unless a cell is a stray."""
    if not figures.strays.any():
        return figures.values
    row, others = int(figures.strays.argmax()), int(figures.strays.sum()) - 1
    cell = table.text(name)[row].strip()
    cause = f"{quoted(cell)} is not a {noun}"
    if notation.unit(cell):
        cause += " in the column's unit"
    elif notation.is_figure(cell) and figures.convention:
        cause += " as the column's other cells write it"
    if others:
        cause += f" (and {counted(others, 'later cell')} likewise)"
    raise table.fault(row, name, f"{cause}. {advice}".strip())


def _require_percent_signs(table: Table, name: str, values: Floats) -> None:
    """Beside 12%, 0.15 is a share. But 15 has more likely lost its sign."""
    text = table.text(name)
    if (bare := (np.abs(values) > 1) & ~text.str.contains("[%％]").to_numpy()).any():
        row = int(bare.argmax())
        cause = f"{quoted(text[row])} may be {values[row]:g}% or {100 * values[row]:g}%."
        raise table.fault(row, name, f"{cause} The column is in percent, so add the sign.")


def _read_each(cells: list[str], read: Callable[[str], float | None]) -> tuple[Floats, Mask]:
    known = {cell: math.inf if (value := read(cell)) is None else value for cell in set(cells)}
    values = np.array([known[cell] for cell in cells], float)
    strays = np.isinf(values)
    return np.where(strays, np.nan, values), strays


def _settle(
    table: Table,
    name: str,
    topic: str,
    weigh: Callable[[Table, str], _Evidence],
    assume: Callable[[int], str],
) -> str:
    if settled := table.conventions.get((name, topic)):
        return settled
    evidence = weigh(table, name)
    choice = evidence.verdict
    if not choice and evidence.doubtful is not None:
        choice = _of_the_file(table, topic, weigh) or assume(evidence.doubtful)
    table.conventions[name, topic] = choice
    return choice


def _of_the_file(table: Table, topic: str, weigh: Callable[[Table, str], _Evidence]) -> str:
    """What the columns agree on. Those of a frame or workbook need not have one origin."""
    if table.dialect in (FRAME, WORKBOOK):
        return ""
    if ("", topic) not in table.conventions:
        verdicts = {weigh(table, name).verdict for name in table.names} - {""}
        table.conventions["", topic] = verdicts.pop() if len(verdicts) == 1 else ""
    return table.conventions["", topic]


def _marks(table: Table, name: str) -> _Evidence:
    text = table.text(name)
    marked = text.str.contains("[.,]").to_numpy()
    if not marked.any():
        return _Evidence({})
    point, comma = (
        text.str.contains(rf"^[\s+\-−($€£¥₹]*{notation.digits_pattern(mark)}[^0-9.,]*$").to_numpy()
        for mark in (POINT, COMMA)
    )
    votes = {POINT: int((point & ~comma).sum()), COMMA: int((comma & ~point).sum())}
    doubtful = point & comma & marked
    return _Evidence(votes, int(doubtful.argmax()) if doubtful.any() else None)


def _usual_mark(table: Table, name: str, trained: str, row: int) -> str:
    if trained:
        return trained
    text = table.text(name).str.strip_chars()
    cell = text[row]
    # What writes the last zero of 1.250 as a decimal would not write 950 without any.
    grouped = text.str.contains(r"\.[0-9]{2}0$").any() and text.str.contains("^[1-9][0-9]*$").any()
    # Where commas separate the cells they are not decimal, and semicolons hint that they are.
    doubted = table.dialect == ";" or (grouped and table.dialect not in (FRAME, WORKBOOK))
    if table.dialect == COMMA or (POINT in cell and not doubted):
        return POINT
    small, large = sorted(
        (notation.number(cell, mark, notation.unit(cell)) or 0 for mark in ".,"), key=abs
    )
    raise table.fault(
        row,
        name,
        f"{quoted(cell)} may be {small:g} or {large:g}, and no other cell tells which. Save the "
        "numbers without thousands marks, and with other than three decimals.",
    )


def _orders(table: Table, name: str) -> _Evidence:
    text = table.text(name)
    first, second = (text.str.extract(SLASHED_DATE, at).cast(float).to_numpy() for at in (1, 2))
    votes = {
        DAY_FIRST: int(((first > 12) & (second <= 12)).sum()),
        MONTH_FIRST: int(((second > 12) & (first <= 12)).sum()),
    }
    doubtful = (first <= 12) & (second <= 12) & (first != second)
    return _Evidence(votes, int(doubtful.argmax()) if doubtful.any() else None)


def _usual_order(table: Table, name: str, trained: str, row: int) -> str:
    if trained:
        return trained
    cell = table.text(name)[row].strip()
    raise table.fault(
        row,
        name,
        f"{quoted(cell)} may have the day or the month first, and no other cell tells which. "
        "Write the dates like 2024-01-31.",
    )
