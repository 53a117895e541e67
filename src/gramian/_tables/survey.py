"""What to make of each column of a training table, and an account of it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from gramian._tables import figures, identifiers, kinds, notation
from gramian._tables.columns import Cells, Column, Tally, Values, categories, parse
from gramian._tables.features import CYCLES, periods_of
from gramian._tables.table import Table
from gramian._tables.wording import counted, listed, notice, quoted
from gramian._types import Floats

LEFT_OUT = "left out"
# Cells that seldom repeat are free text from this many words on. Names and addresses have fewer.
MIN_WORDS_OF_TEXT = 6
MAX_REASONS = 8
FEATURE_USES = ("number", "category", "text", "sequence")
NUMBERS_ROWS = (
    "it numbers the rows, so it says nothing of new ones and may give the target away. To use it "
    "all the same, name it in --numeric."
)
NAMES_ROWS = (
    "most rows have a value of their own, as with an identifier. To use it, name it in --text, in "
    "--categorical or, for a sequence, in the spectrum kernel's .on()."
)
STRAY_ADVICE = "Correct or empty the cell, or name the column in --categorical or --ignore."


@dataclass(frozen=True)
class Remark:
    name: str
    #: A kind of column, a role, or "left out".
    kind: str
    detail: str = ""


@dataclass(frozen=True)
class Survey:
    values: Values
    #: One for each column of the table, in order.
    account: tuple[Remark, ...]


@dataclass(frozen=True)
class _Finding:
    remark: Remark
    parts: tuple[tuple[Column, Cells], ...] = ()
    #: The notice, if the column identifies its rows.
    identifies: str = ""
    #: Whether it may as well be the x of a curve, since its name is not that of a key.
    may_be_axis: bool = False


def survey(
    table: Table,
    roles: Mapping[str, str] | None = None,
    *,
    ignore: Iterable[str] = (),
    numeric: Iterable[str] = (),
    categorical: Iterable[str] = (),
    text: Iterable[str] = (),
    in_kernel: Mapping[str, Collection[int]] | None = None,
) -> Survey:
    """`roles` names the target and other columns that are no features.

    `in_kernel` has the columns that the kernel names, which are never left out, each with the
    lengths of the substrings to count in it, if any.
    """
    roles, in_kernel = roles or {}, in_kernel or {}
    uses = _uses(
        table,
        [
            *roles.items(),
            *((name, "ignored") for name in ignore),
            *((name, "number") for name in numeric),
            *((name, "category") for name in categorical),
            *((name, "text") for name in text),
            *((name, "sequence") for name in in_kernel if in_kernel[name]),
        ],
    )
    lengths: dict[str, set[int]] = {}
    for name, own in in_kernel.items():
        lengths.setdefault(table.find(name), set()).update(own)
    kept = set(lengths)
    findings = [
        _as_told(table, name, uses[name], sorted(lengths.get(name, ())))
        if name in uses
        else _judged(table, name, name in kept)
        for name in table.names
    ]
    findings = list(_without_identifiers(findings, kept))
    parts = [part for found in findings for part in found.parts]
    if not parts:
        reasons = "; ".join(
            f"{quoted(found.remark.name)} {found.remark.detail or 'is the ' + found.remark.kind}"
            for found in findings[:MAX_REASONS]
        )
        raise ValueError(f"{table.name} has no column to learn from: {reasons}.")
    columns, cells = zip(*parts, strict=True)
    target = next((name for name, use in uses.items() if use == "target"), None)
    values = Values(columns, cells, len(table), table.names, target)
    return Survey(values, tuple(found.remark for found in findings))


def _uses(table: Table, pairs: list[tuple[str, str]]) -> dict[str, str]:
    uses: dict[str, str] = {}
    for typed, use in pairs:
        name = table.find(typed)
        first = uses.setdefault(name, use)
        # A role already keeps a column from the features, and --categorical may describe a target.
        agree = first not in FEATURE_USES and use in ("ignored", "category") and first != "ignored"
        if first != use and not agree:
            raise ValueError(f"Column {quoted(name)} cannot be both {first} and {use}.")
    return uses


def _without_identifiers(findings: list[_Finding], kept: set[str]) -> Iterator[_Finding]:
    usable = [f for f in findings if f.parts and (f.may_be_axis or not f.identifies)]
    for found in findings:
        name = found.remark.name
        # With nothing else to learn from, whole numbers in steps are the x of a curve.
        is_axis = found.may_be_axis and len(usable) == 1
        if found.identifies and name not in kept and not is_axis:
            notice(f"Column {quoted(name)} is left out: {found.identifies}")
            yield _Finding(Remark(name, LEFT_OUT, "identifies its rows"))
        else:
            yield found


def _as_told(table: Table, name: str, use: str, lengths: list[int]) -> _Finding:
    match use:
        case "ignored":
            return _Finding(Remark(name, LEFT_OUT, "is ignored"))
        case "number":
            return _numbers(*kinds.as_numbers(table, name))
        case "category":
            return _categories(name, categories(table, name))
        case "text":
            return _terms(table, [Column(name, "text")], "word", " by TF-IDF")
        case "sequence":
            columns = [Column(name, "sequence", length=length) for length in lengths]
            how = f" of length {' and '.join(map(str, lengths))}"
            return _terms(table, columns, "substring", how)
    return _Finding(Remark(name, use))


def _judged(table: Table, name: str, kept: bool) -> _Finding:
    if (parsed := kinds.as_figures(table, name)) is None:
        return _words(table, name, kept)
    column, found = parsed
    values = figures.checked(table, name, found, column.kind, STRAY_ADVICE)
    present = values[~np.isnan(values)]
    if not kept and (not len(present) or present.min() == present.max()):
        # One number among gaps marks some rows, as a tick would.
        return _words(table, name, kept)
    if column.kind == "date":
        cycles = "".join(f", {CYCLES[period]}" for period in periods_of(values))
        detail = _joined(f"trend{cycles}", column.convention, _gaps(values))
        return _Finding(Remark(name, "date", detail), ((column, values),))
    title = "" if table.is_unnamed(name) else name
    if identifiers.numbers_rows(title, values):
        may_be_axis = not identifiers.is_named_key(title)
        return replace(_numbers(column, values), identifies=NUMBERS_ROWS, may_be_axis=may_be_axis)
    return (
        _words(table, name, kept) if _are_codes(table, name, present) else _numbers(column, values)
    )


def _numbers(column: Column, values: Floats) -> _Finding:
    comma = "decimal comma" * (column.convention == notation.COMMA)
    detail = _joined(column.unit and f"in {column.unit}", comma, _gaps(values))
    return _Finding(Remark(column.name, "number", detail), ((column, values),))


def _are_codes(table: Table, name: str, values: Floats) -> bool:
    """Whole numbers such as store_id or a postcode with leading zeros, whose size means nothing."""
    if (values % 1).any():
        return False
    return identifiers.is_named_id(name) or table.text(name).str.contains(r"^0[0-9]{3,}$").any()


def _words(table: Table, name: str, kept: bool) -> _Finding:
    cells = categories(table, name)
    keys = set(cells.terms) - {""}
    if not kept and len(cells.terms) < 2:
        if not keys:
            notice(f"Column {quoted(name)} is left out: it has no values.")
        return _Finding(Remark(name, LEFT_OUT, "never varies" if keys else "has no values"))
    if _are_truths(keys):
        column = Column(name, "boolean")
        truths = parse(table, column)
        return _Finding(Remark(name, "boolean", _gaps(np.asarray(truths))), ((column, truths),))
    counts = cells.rows_with_each()[[bool(key) for key in cells.terms]]
    if not identifiers.names_rows(counts):
        kinds.tell_of_mixture(table, name)
        return _categories(name, cells)
    if np.mean([key.count(" ") + 1 for key in keys]) >= MIN_WORDS_OF_TEXT:
        return _as_told(table, name, "text", [])
    return replace(_categories(name, cells), identifies=NAMES_ROWS)


def _are_truths(keys: set[str]) -> bool:
    """Three letters such as f, n and y are codes, of which two would be merged."""
    letters = [key for key in keys if len(key) == 1 and key.isalpha()]
    return set(map(notation.BOOLEANS.get, keys)) == {0, 1} and len(letters) <= 2


def _categories(name: str, cells: Tally) -> _Finding:
    counts = dict(zip(cells.terms, cells.rows_with_each().tolist(), strict=True))
    gaps = counts.pop("", 0)
    commonest = sorted(counts, key=lambda key: (-counts[key], key))
    detail = _joined(
        listed(cells.spellings[key] for key in commonest),
        f"{counted(gaps, 'gap')} as one more" * (gaps > 0),
    )
    return _Finding(Remark(name, "category", detail), ((Column(name, "category"), cells),))


def _terms(table: Table, columns: list[Column], noun: str, how: str) -> _Finding:
    parts = tuple((column, parse(table, column)) for column in columns)
    name, kind = columns[0].name, columns[0].kind
    count = sum(len(cells.terms) for _, cells in parts if isinstance(cells, Tally))
    if not count:
        raise ValueError(
            f"{table.name}, column {quoted(name)} has no {noun}s{how * (kind != 'text')}."
        )
    return _Finding(Remark(name, kind, counted(count, noun) + how), parts)


def _gaps(values: Floats) -> str:
    gaps = int(np.isnan(values).sum())
    return f"{counted(gaps, 'gap')} filled with the median" if gaps else ""


def _joined(*details: str) -> str:
    return "; ".join(filter(None, details))
