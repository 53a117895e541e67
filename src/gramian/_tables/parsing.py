"""A column's cells, read as its `Column` says. Every kind of file and frame comes this way."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from gramian._engine.strings import count_substrings
from gramian._native import _text
from gramian._runtime.caching import cached_property
from gramian._tables import notation
from gramian._tables.columns import Cells, Column, TermCounts
from gramian._tables.notation import COMMA, DAY_FIRST, MONTH_FIRST, POINT
from gramian._tables.table import FRAME, WORKBOOK, Table, factorize
from gramian._tables.wording import counted, quoted
from gramian._types import Floats

# The first release's rules put a workbook's times and durations on 31 December 1899.
EXCEL_DAY_ZERO = -25_568
TWO_PARTS, THREE_PARTS = re.compile(r"\n *\d+:\d\d *\n"), re.compile(r"\n *\d+:\d\d:")


@dataclass(frozen=True)
class Parsed:
    #: With the convention that these cells were read by.
    column: Column
    #: NaN for a missing value, and infinite for a cell that could not be parsed.
    values: Floats

    @cached_property
    def present(self) -> Floats:
        return self.values[np.isfinite(self.values)]

    @cached_property
    def distinct(self) -> Floats:
        return np.unique(self.present)


def parse(table: Table, column: Column) -> Cells:
    match column.kind:
        case "boolean":
            keys, codes = table.distinct(column.name, column.key)
            return np.array([notation.BOOLEANS.get(key, np.nan) for key in keys])[codes]
        case "category":
            return categories(table, column)
        case "text":
            return _words(table, column)
        case "sequence":
            texts = list(map(_content, table.text(column.name)))
            return TermCounts(*count_substrings(texts, column.length), {})
    return cleaned(checked(table, read(table, column)), column)


def read(table: Table, column: Column) -> Parsed:
    """Numbers, or dates, times and durations in days."""
    if column.kind == "number" and not table.holds_text(column.name):
        values, convention = table.cells[table.find(column.name)].astype(float), ""
    else:
        values, convention = (_numbers if column.kind == "number" else _days)(table, column)
    if codes := declared_codes(table, column):
        values[np.isin(values, codes)] = np.nan
    if column.unit == "%":
        _require_percent_signs(table, column, values)
    same = convention == column.convention
    return Parsed(column if same else replace(column, convention=convention), values)


def declared_codes(table: Table, column: Column) -> list[float]:
    """The values of the words in `--missing`, so that -999 also covers -999.000."""
    values = map(notation.date if column.kind == "date" else notation.number, table.missing)
    return [value for value in values if value is not None]


def checked(table: Table, parsed: Parsed, advice: str = "") -> Floats:
    """The values, if every cell was parsed."""
    if not (count := int(np.count_nonzero(unparsed := np.isinf(parsed.values)))):
        return parsed.values
    column, row = parsed.column, int(unparsed.argmax())
    cell = table.text(column.name)[row].strip()
    cause = f"{quoted(cell)} is not a {column.kind}"
    if notation.unit(cell):
        cause += " in the column's unit"
    elif notation.kind_of(cell) and column.convention:
        cause += " as the column's other cells write it"
    if count > 1:
        cause += f" (and {counted(count - 1, 'later cell')} likewise)"
    advice = table.advice(f"Correct it, or name it in --missing{advice}.")
    raise table.error(row, column.name, f"{cause}. {advice}")


def cleaned(values: Floats, column: Column) -> Floats:
    if column.codes:
        values = np.where(np.isin(values, column.codes), np.nan, values)
    return values.clip(column.bounds[0], column.bounds[1]) if column.bounds else values


def categories(table: Table, column: Column) -> TermCounts:
    texts, codes = table.distinct(column.name)
    keys, places = factorize(map(column.key, texts))
    spellings: dict[str, list[str]] = {key: [] for key in keys}
    for at in np.argsort(-np.bincount(codes), kind="stable").tolist():
        spellings[keys[places[at]]].append(texts[at])
    parts = np.ones(len(codes)), places[codes], np.arange(len(codes) + 1)
    return TermCounts(csr_array(parts, shape=(len(codes), len(keys))), keys, spellings)


def _numbers(table: Table, column: Column) -> tuple[Floats, str]:
    mark = resolve_convention(table, column, text := as_lines(cells := table.text(column.name)))
    if column.unit == notation.DAYS:
        # Beside 1:02:03, 59:10 is minutes and seconds.
        mixed = TWO_PARTS.search(text) and THREE_PARTS.search(text)
        if mixed or column.convention == notation.MINUTES_FIRST:
            mark = notation.MINUTES_FIRST
    read = partial(_number, mark=mark, unit=column.unit, typed=table.dialect == WORKBOOK)
    # Most cells are plain, and only the others need Python.
    values = np.full(len(cells), np.inf) if mark == notation.COMMA else plain_numbers(text)
    if len(others := np.flatnonzero(values == np.inf)):
        values[others] = _read_each([cells[at] for at in others.tolist()], read)
    return values, mark


def plain_numbers(lines: str) -> Floats:
    """Of cells `as_lines`: NaN for an empty one, and infinity for all but a bare number."""
    return _text.numbers(lines[1:].encode(errors="replace"))


def _number(cell: str, mark: str, unit: str, typed: bool) -> float | None:
    if ":" in cell:
        return notation.duration(cell, mark) if unit == notation.DAYS or "day" in cell else None
    if mark != notation.COMMA:
        return notation.number(cell, notation.POINT, unit)
    # A workbook's cell that holds the number 1.234 has the same text as 1234 with a thousands mark.
    ambiguous = typed and re.fullmatch(r"-?\d+\.\d+", cell)
    return None if ambiguous else notation.number(cell, mark, unit)


def _days(table: Table, column: Column) -> tuple[Floats, str]:
    cells = table.text(column.name)
    if column.kind == "time":
        return _read_each(cells, notation.duration), ""
    order = resolve_convention(table, column, as_lines(cells))

    def read(cell: str) -> float | None:
        if not cell.strip("0. "):
            return math.nan
        if column.rules == 1 and (days := notation.duration(cell)) is not None:
            return EXCEL_DAY_ZERO + days
        return notation.date(cell, order, column.century, utc=column.rules == 1)

    return _read_each(cells, read), order


def _read_each(cells: list[str], read: Callable[[str], float | None]) -> Floats:
    known = {cell: read(cell) for cell in set(cells)}
    for cell in [cell for cell, value in known.items() if value is None]:
        known[cell] = math.nan if notation.is_missing(cell) else math.inf
    return np.array([known[cell] for cell in cells], float)


def _require_percent_signs(table: Table, column: Column, values: Floats) -> None:
    """Beside 12%, 0.15 is a share. But 15 has more likely lost its sign."""
    if table.dialect == WORKBOOK or (table.dialect == FRAME and column.rules == 1):
        return
    cells, large = table.text(column.name), np.isfinite(values) & (np.abs(values) > 1)
    for row in np.flatnonzero(large & ~np.isin(values, column.codes)).tolist():
        if notation.unit(cells[row]) != "%":
            cause = f"{quoted(cells[row])} may be {values[row]:g}% or {100 * values.item(row):g}%."
            advice = "The column is in percent, so add the sign, or name the cell in --missing."
            raise table.error(row, column.name, f"{cause} {table.advice(advice)}")


def _words(table: Table, column: Column) -> TermCounts:
    split = notation.words if column.rules > 1 else re.compile(r"\w+").findall
    rows = [Counter(split(_content(text))) for text in table.text(column.name)]
    terms, places = factorize(term for row in rows for term in row)
    counts = np.array([count for row in rows for count in row.values()], float)
    parts = counts, places, np.cumsum([0, *map(len, rows)])
    return TermCounts(csr_array(parts, shape=(len(rows), len(terms))), terms, {})


def _content(text: str) -> str:
    folded = notation.fold(text)
    return "" if folded in notation.MISSING else folded


@dataclass(frozen=True)
class _Ambiguity:
    name: str
    #: The cells that each convention can read, as patterns for a line.
    readable: dict[str, str]
    #: What a cell has if its value depends on the convention.
    depends: str
    #: The convention for a cell that nothing else decides.
    assume: Callable[[Table, str, str], str]
    #: Quick to search for, and found in all cells that prove the second convention.
    hint: re.Pattern[str]

    def proved(self, text: str) -> str:
        """The convention that more lines prove, if any does."""
        (first, one), (second, other) = self.readable.items()
        if not self.hint.search(text):
            return first if re.search(f"\n(?!{other}){one}", text) else ""
        votes = [len(re.findall(f"\n(?!{b}){a}", text)) for a, b in ((one, other), (other, one))]
        return second if votes[1] > votes[0] else first if votes[0] else ""

    def ambiguous(self, text: str) -> str:
        """The first line whose value depends on the choice."""
        both = "".join(f"(?={pattern})" for pattern in (self.depends, *self.readable.values()))
        return found["cell"] if (found := re.search(f"\n{both}(?P<cell>.*)", text)) else ""


def resolve_convention(table: Table, column: Column, text: str) -> str:
    """The column's convention, or "" if no cell needs one. `text` has a cell after each LF."""
    name, ambiguity = table.find(column.name), _ORDER if column.kind == "date" else _MARK
    if resolved := table.conventions.get((name, ambiguity.name)):
        return resolved
    if ambiguity is _MARK and POINT not in text and COMMA not in text:
        return ""
    if not (resolved := ambiguity.proved(text)) and (cell := ambiguity.ambiguous(text)):
        trained = column.convention * (table.dialect in (column.dialect, FRAME))
        resolved = _of_the_file(table, ambiguity) or trained or ambiguity.assume(table, name, cell)
    table.conventions[name, ambiguity.name] = resolved
    return resolved


def as_lines(cells: list[str]) -> str:
    """Each cell between two line feeds."""
    text = "\n".join(["", *cells, ""])
    if text.count("\n") > len(cells) + 1:
        return as_lines([cell.replace("\n", " ") for cell in cells])
    return text


def _of_the_file(table: Table, ambiguity: _Ambiguity) -> str:
    """What the columns agree on. Those of a frame or workbook need not have one origin."""
    if table.dialect in (FRAME, WORKBOOK):
        return ""
    if ("", ambiguity.name) not in table.conventions:
        proofs = {ambiguity.proved(as_lines(table.text(name))) for name in table.names} - {""}
        table.conventions["", ambiguity.name] = proofs.pop() if len(proofs) == 1 else ""
    return table.conventions["", ambiguity.name]


def _usual_mark(table: Table, name: str, cell: str) -> str:
    text = as_lines(table.text(name))
    # What writes the last zero of 1.250 as a decimal would not write 950 without any.
    grouped = re.search(r"\.[0-9]{2}0 *\n", text) and re.search(r"\n *[1-9][0-9]* *\n", text)
    # Where commas separate the cells they are not decimal, and semicolons hint that they are.
    is_unsure = table.dialect == ";" or (grouped and table.dialect not in (FRAME, WORKBOOK))
    if table.dialect == COMMA or (POINT in cell and not is_unsure):
        return POINT
    small, large = sorted(
        (notation.number(cell, m, notation.unit(cell)) or 0 for m in ".,"), key=abs
    )
    advice = "Save the numbers without thousands marks, and with other than three decimals"
    raise _ambiguity_error(table, name, cell, f"be {small:g} or {large:g}", advice)


def _no_usual_order(table: Table, name: str, cell: str) -> str:
    advice = "Write the dates like 2024-01-31"
    raise _ambiguity_error(table, name, cell, "have the day or the month first", advice)


def _ambiguity_error(table: Table, name: str, cell: str, readings: str, advice: str) -> ValueError:
    row = as_lines(table.text(name)).split("\n").index(cell, 1) - 1
    cause = f"{quoted(cell.strip())} may {readings}, and no other cell tells which."
    advice = table.advice(f"{advice}, or name the column in --ignore.")
    return table.error(row, name, f"{cause} {advice}")


_NUMBER = r"(?:[+\-−($€£¥₹]|[^\S\n])*+{}[^0-9.,\n]*+\n"
_MARK = _Ambiguity(
    "mark",
    {mark: _NUMBER.format(notation.digits_pattern(mark)) for mark in (POINT, COMMA)},
    "[^.,\n]*+[.,]",
    _usual_mark,
    re.compile(r",|\.[0-9]{3}[. '’\u00a0\u202f\u2009]"),
)
_DATE, _DAY, _MONTH = " *{}[-/]{}[-/][0-9][0-9]", "[0-9][0-9]?", "(?:0?[0-9]|1[0-2])"
_ORDER = _Ambiguity(
    "order",
    {DAY_FIRST: _DATE.format(_DAY, _MONTH), MONTH_FIRST: _DATE.format(_MONTH, _DAY)},
    r"(?! *0?([0-9]+)[-/]0?\1[-/])",
    _no_usual_order,
    re.compile("[-/]"),
)
