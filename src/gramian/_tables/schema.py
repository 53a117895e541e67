"""What to make of each column of a training table, and a report of it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from gramian._tables import kinds, notation, outliers, parsing
from gramian._tables.columns import (
    RULES,
    Cells,
    Column,
    ColumnReport,
    ParsedColumns,
    TermCounts,
    new_column,
)
from gramian._tables.features import CYCLES, MIN_ROWS_WITH_TERM, periods_of
from gramian._tables.kinds import FIRST_COMPACT_DATE
from gramian._tables.parsing import Parsed, as_lines, plain_numbers
from gramian._tables.table import Table
from gramian._tables.wording import counted, listed, notice, quoted
from gramian._types import Floats

LEFT_OUT = "left out"
# Cells that seldom repeat are free text from this many words on. Names and addresses have fewer.
MIN_WORDS_OF_TEXT = 6
MAX_REASONS = 8
# How far beyond the training range, as a share of it, new values are still usual.
USUAL_MARGIN, USUAL_DATE_MARGIN = 0.05, 2
# And how far beyond the other values outliers are clipped to. Later dates need more.
CLIP_MARGIN, CLIP_DATE_MARGIN = 0.1, 0.5
USES = ("ignored", "number", "category", "text", "sequence")
ROW_NUMBER_NOTICE = (
    "it numbers the rows, so it says nothing of new ones and may give the target away. To use it "
    "all the same, name it in --numeric."
)
IDENTIFIER_NOTICE = (
    "most rows have a value of their own, as with an identifier. To use it, name it in --text, in "
    "--categorical or, for a sequence, in the spectrum kernel's .on()."
)
OTHER_USES = ", or name the column in --categorical or --ignore"

MARKER = re.compile(r"\n(NA|NaN)(?=\n)")
BLOCK_CELLS = 2**18
#: A point that is no thousands mark, as in 1.5 and 0.125.
POINTED = re.compile(r"\n-?(0\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))\n")


@dataclass(frozen=True)
class Declarations:
    """What the user says of a table's columns. The first four are no features."""

    target: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    #: Those that the kernel names, each with the lengths of the substrings that it counts there.
    in_kernel: Mapping[str, Collection[int]] = field(default_factory=dict)
    ignore: Collection[str] = ()
    numeric: Collection[str] = ()
    categorical: Collection[str] = ()
    text: Collection[str] = ()

    @property
    def features(self) -> set[str]:
        return {*self.numeric, *self.categorical, *self.text, *self.in_kernel}

    @property
    def screens_target(self) -> bool:
        """Whether outliers and codes for a missing value are sought among the targets."""
        return self.target not in (*self.numeric, *self.categorical)

    def spelt_as_in(self, table: Table) -> "Declarations":
        roles = self.target, self.weight, self.group, self.time
        target, weight, group, time = (None if n is None else table.find(n) for n in roles)
        if target and target in (weight, group, time):
            raise ValueError(
                f"{target!r} is the target, so it cannot be --weight, --group or --time."
            )
        lengths: dict[str, set[int]] = {}
        for name, own in self.in_kernel.items():
            lengths.setdefault(table.find(name), set()).update(own)
        lists = self.ignore, self.numeric, self.categorical, self.text
        spelt = (list(map(table.find, names)) for names in lists)
        return Declarations(target, weight, group, time, lengths, *spelt)

    def uses(self) -> dict[str, str]:
        """Each column's one role or kind."""
        # Whoever says what the time column is, or ignores it, decides its features.
        time = None if self.time in (*self.features, *self.ignore) else self.time
        roles = {time: "time", self.group: "group", self.weight: "weight", self.target: "target"}
        uses = {name: role for name, role in roles.items() if name}
        sequences = [name for name, lengths in self.in_kernel.items() if lengths]
        lists = self.ignore, self.numeric, self.categorical, self.text, sequences
        for use, names in zip(USES, lists, strict=True):
            for name in names:
                first = uses.setdefault(name, use)
                # A role already keeps a column from the features, and a target has a kind too.
                allowed = ("ignored", "category", "number" * (first == "target"))
                if first != use and (first in USES or use not in allowed):
                    raise ValueError(f"Column {quoted(name)} cannot be both {first} and {use}.")
        return uses


@dataclass(frozen=True)
class _Decision:
    report: ColumnReport
    parts: tuple[tuple[Column, Cells], ...] = ()
    #: The notice, if the column identifies its rows.
    identifies: str = ""
    #: Whether it may as well be the x of a curve, since its name is not that of a key.
    may_be_axis: bool = False


def infer_schema(table: Table, declared: Declarations | None = None) -> ParsedColumns:
    """Decide what each column is, and parse it. One that the kernel names is never left out."""
    declared = (declared or Declarations()).spelt_as_in(table)
    uses, target, lengths = declared.uses(), declared.target, declared.in_kernel
    by_class = target is not None and _is_sorted_by_class(table.written(target))
    plain = {c[0]: c for c in _plain_columns(table, [n for n in table.names if n not in uses])}

    def decide(name: str) -> _Decision:
        if name in uses:
            return _as_declared(table, name, uses[name], sorted(lengths.get(name, ())))
        if name in plain:
            return _plain(table, *plain[name])
        return _inferred(table, name, kept=name in lengths, by_class=by_class)

    decisions = list(_without_identifiers(list(map(decide, table.names)), lengths))
    reports = tuple(decision.report for decision in decisions)
    if not (parts := [part for decision in decisions for part in decision.parts]):
        reasons = [f"{quoted(r.name)} {r.detail or 'is the ' + r.kind}" for r in reports]
        shown = "; ".join(reasons[:MAX_REASONS])
        raise ValueError(f"{table.name} has no column to learn from: {shown}.")
    columns, cells = zip(*parts, strict=True)
    return ParsedColumns(columns, cells, reports, target, table.missing, declared.screens_target)


def _is_sorted_by_class(labels: list[str]) -> bool:
    runs = 1 + sum(map(str.__ne__, labels, labels[1:]))
    return runs == len(set(labels)) <= len(labels) / outliers.MIN_DISTINCT


def _without_identifiers(decisions: list[_Decision], kept: Collection[str]) -> Iterator[_Decision]:
    usable = [d for d in decisions if d.parts and (d.may_be_axis or not d.identifies)]
    for decision in decisions:
        name = decision.report.name
        # With nothing else to learn from, whole numbers in steps are the x of a curve.
        is_axis = decision.may_be_axis and len(usable) == 1
        if decision.identifies and name not in kept and not is_axis:
            notice(f"Column {quoted(name)} is left out: {decision.identifies}")
            yield _left_out(name, "identifies its rows")
        else:
            yield decision


def _left_out(name: str, reason: str) -> _Decision:
    return _Decision(ColumnReport(name, LEFT_OUT, reason))


def _as_declared(table: Table, name: str, use: str, lengths: list[int]) -> _Decision:
    match use:
        case "ignored":
            return _left_out(name, "is ignored")
        case "number":
            return _numeric(table, kinds.as_numbers(table, name), declared_numeric=True)
        case "category":
            column = kinds.as_categories(table, name, declared=True)
            return _categories(column, parsing.categories(table, column))
        case "text":
            return _terms(table, [new_column(name, "text")], "word", " by TF-IDF")
        case "sequence":
            columns = [new_column(name, "sequence", length=length) for length in lengths]
            how = f" of length {' and '.join(map(str, lengths))}"
            return _terms(table, columns, "substring", how)
        case "time" if (found := kinds.as_numbers_or_dates(table, name)) is not None:
            # Later rows lie beyond the trend, but go through the same cycles.
            [(column, days)] = _numeric(table, kinds.as_compact_dates(table, found) or found).parts
            cycles = _cycles(np.asarray(days), column)
            parts = ((replace(column, trend=False, usual=()), days),) * bool(cycles)
            return _Decision(ColumnReport(name, use, ", ".join(cycles)), parts)
    return _Decision(ColumnReport(name, use))


def _inferred(table: Table, name: str, *, kept: bool, by_class: bool) -> _Decision:
    if name in table.index and not kept:
        return _left_out(name, "is the index that pandas stored")
    if kinds.is_named_postal(name) or not (found := kinds.as_numbers_or_dates(table, name)):
        return _words(table, name, kept)
    decision = _numeric(table, found)
    if not kept and len(found.distinct) < 2:
        # One number among missing values marks some rows, as a tick would.
        return _words(table, name, kept)
    if found.column.kind != "number" or (found.distinct % 1).any():
        return decision
    if compact := kinds.as_compact_dates(table, found):
        return _numeric(table, compact)
    title = "" if name == table.names[0] and table.is_unnamed(name) else name
    if kinds.is_row_number(title, found.present, found.distinct, by_class=by_class):
        may_be_axis = not kinds.is_named_key(title)
        return replace(
            decision, identifies=table.advice(ROW_NUMBER_NOTICE), may_be_axis=may_be_axis
        )
    # The size of a store_id means nothing, nor that of a code with leading zeros, unlike 0830.
    padded = table.holds_text(name) and kinds.LEADING_ZERO.search(as_lines(table.text(name)))
    is_code = kinds.is_named_id(name) or (padded and not kinds.is_named_time(name))
    return _words(table, name, kept) if is_code else decision


def _plain(
    table: Table, name: str, values: Floats, mark: str, low: float, high: float, count: int
) -> _Decision:
    usual, filled = outliers.widened(low, high, USUAL_MARGIN), 2 * count > len(values)
    column = Column(name, "number", mark, table.dialect, rules=RULES, usual=usual, filled=filled)
    report = ColumnReport(name, "number", _filling(len(values) - count))
    return _Decision(report, ((column, values),))


def _numeric(table: Table, found: Parsed, *, declared_numeric: bool = False) -> _Decision:
    """A column that is `declared_numeric` is searched for neither codes nor outliers."""
    column, values = found.column, parsing.checked(table, found, OTHER_USES)
    screens, is_date = column.kind == "number" and not declared_numeric, column.kind == "date"
    if codes := outliers.missing_codes(found.present, found.distinct) if screens else ():
        found = Parsed(column, values := np.where(np.isin(values, codes), np.nan, values))
    present, absent = found.present, len(table) - len(found.present)
    margin_share = CLIP_DATE_MARGIN if is_date else CLIP_MARGIN
    bounds = (
        outliers.bounds(found.distinct, margin_share)
        if len(present) and (screens or is_date)
        else ()
    )
    declared = parsing.declared_codes(table, column)
    column = replace(column, codes=(*declared, *codes), bounds=bounds, filled=absent < len(present))
    if len(inliers := parsing.cleaned(present, column)):
        margin = USUAL_DATE_MARGIN if is_date else USUAL_MARGIN
        column = replace(
            column, usual=outliers.widened(inliers.min().item(), inliers.max().item(), margin)
        )
    detail = _joined(
        ", ".join(["trend", *_cycles(inliers, column)]) * is_date,
        column.unit and f"in {column.unit}",
        {".": "", ",": "decimal comma"}.get(column.convention, column.convention),
        codes and f"{' and '.join(f'{code:.7g}' for code in codes)} taken for missing",
        _filling(absent),
        (outlying := int(np.sum(inliers != present)))
        and f"{counted(outlying, 'outlying value')} clipped",
    )
    parts = ((column, parsing.cleaned(values, column)),)
    return _Decision(ColumnReport(column.name, column.kind, detail), parts)


def _cycles(days: Floats, column: Column) -> list[str]:
    periods = periods_of(days, column) if column.kind == "date" else ()
    return [CYCLES[period] for period in periods if period in CYCLES]


def _words(table: Table, name: str, kept: bool) -> _Decision:
    cells = parsing.categories(table, column := kinds.as_categories(table, name))
    keys = set(cells.terms) - {""}
    if not kept and len(cells.terms) < 2:
        if not keys:
            notice(f"Column {quoted(name)} is left out: it has no values.")
        return _left_out(name, "never varies" if keys else "has no values")
    counts = cells.rows_with_each()[[bool(key) for key in cells.terms]]
    column = replace(column, filled=bool(2 * counts.sum() > len(table)))
    if _are_booleans(keys):
        column, absent = replace(column, kind="boolean"), len(table) - int(counts.sum())
        parts = ((column, parsing.parse(table, column)),)
        return _Decision(ColumnReport(name, "boolean", _filling(absent)), parts)
    if not kinds.is_mostly_unique(counts):
        if not kinds.is_named_postal(name):
            kinds.warn_of_mixed_column(table, name)
        return _categories(column, cells)
    # A word of Chinese has about two characters.
    spaced = (notation.UNSPACED.sub(lambda run: " " * (len(run[0]) // 2), key) for key in keys)
    if np.mean([key.count(" ") + 1 for key in spaced]) >= MIN_WORDS_OF_TEXT:
        return _terms(table, [new_column(name, "text")], "word", " by TF-IDF")
    return replace(_categories(column, cells), identifies=table.advice(IDENTIFIER_NOTICE))


def _are_booleans(keys: set[str]) -> bool:
    """Three letters such as f, n and y are codes, of which two would be merged."""
    letters = [key for key in keys if len(key) == 1 and key.isalpha()]
    return set(map(notation.BOOLEANS.get, keys)) == {0, 1} and len(letters) <= 2


def _categories(column: Column, cells: TermCounts) -> _Decision:
    counts = dict(zip(cells.terms, cells.rows_with_each().tolist(), strict=True))
    absent = counts.pop("", 0)
    commonest = sorted(counts, key=lambda key: (-counts[key], key))
    kept = [key for key in commonest if counts[key] >= MIN_ROWS_WITH_TERM]
    if not kept:
        return _left_out(column.name, "has no category that two rows share")
    detail = _joined(
        listed(cells.spellings[key][0].strip() for key in kept),
        absent and f"{counted(absent, 'missing value')} as one more",
        (rare := len(counts) - len(kept)) and f"{rare:,} that only one row has left out",
    )
    return _Decision(ColumnReport(column.name, "category", detail), ((column, cells),))


def _terms(table: Table, columns: list[Column], noun: str, how: str) -> _Decision:
    filled = 2 * sum(map(bool, table.text(columns[0].name))) > len(table)
    parts = tuple((replace(c, filled=filled), parsing.parse(table, c)) for c in columns)
    name, kind = columns[0].name, columns[0].kind
    counts = np.hstack([c.rows_with_each() for _, c in parts if isinstance(c, TermCounts)])
    if not len(counts):
        raise ValueError(
            f"{table.name}, column {quoted(name)} has no {noun}s{how * (kind != 'text')}."
        )
    if not (count := int(np.sum(counts >= (MIN_ROWS_WITH_TERM if kind == "text" else 1)))):
        return _left_out(name, "has no word that two rows share")
    return _Decision(ColumnReport(name, kind, counted(count, noun) + how), parts)


def _filling(absent: int) -> str:
    return f"{counted(absent, 'missing value')} filled with the median" if absent else ""


def _joined(*details: object) -> str:
    return "; ".join(map(str, filter(None, details)))


def _plain_columns(
    table: Table, names: list[str]
) -> Iterator[tuple[str, Floats, str, float, float, int]]:
    """The name, values, decimal mark, extremes and count of each column of ordinary numbers.

    Those are ones that could hold no code, outlier, key or date. A wide table has thousands, so
    they are found a block at a time, and `_inferred` gets only the others.
    """
    step = max(1, BLOCK_CELLS // len(table))
    for start in range(0, len(names) * (len(table) > 1 and not table.missing), step):
        if not (found := list(_floats(table, names[start : start + step]))):
            continue
        ordered = np.sort([values for _, values, _ in found])
        counts = np.count_nonzero(ordered == ordered, axis=1)
        low, high = ordered[:, 0], ordered[np.arange(len(found)), counts - 1]
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(np.diff(ordered))
            ranks = np.cumsum(steps > 0, axis=1)
            last, trim = ranks[:, -1], 1 + ranks[:, -1:] // outliers.OUTLIER_ONE_IN
            core = np.sum(steps, axis=1, where=(ranks > trim) & (ranks <= last[:, None] - trim))
            core = np.maximum(core, np.min(steps, axis=1, where=steps > 0, initial=np.inf))
            second = np.min(ordered, axis=1, where=ordered > low[:, None], initial=np.inf)
            may_be_code = steps.max(axis=1) > outliers.CODE_DISTANCE * core
            may_be_code |= (low < 0) & (second >= 0)
            may_be_key = last + 1 >= kinds.MIN_DISTINCT_SHARE * counts
            may_be_key |= high >= FIRST_COMPACT_DATE
            may_be_key &= ~(ordered > np.floor(ordered)).any(axis=1)
            plain = (last > 0) & np.isfinite(high - low) & ~may_be_code & ~may_be_key
        for at in np.flatnonzero(plain).tolist():
            yield *found[at], low.item(at), high.item(at), counts.item(at)


def _floats(table: Table, names: Iterable[str]) -> Iterator[tuple[str, Floats, str]]:
    for name in names:
        if table.is_unnamed(name) or name in table.index or kinds.name_may_decide(name):
            continue
        if not table.holds_text(name):
            yield name, table.cells[name].astype(float), ""
            continue
        with suppress(ValueError):
            text = as_lines(table.written(name))
            mark = "." * ("." in text)
            # 1.234 may have a thousands mark, and 0123 may be a code.
            if POINTED.search(text) if mark else not kinds.LEADING_ZERO.search(text):
                yield name, plain_numbers(MARKER.sub("\n", text) if "N" in text else text), mark
