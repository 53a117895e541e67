"""The columns that are no features: the target, the weights, the groups and the times."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._tables import figures, kinds, notation, totals
from gramian._tables.limits import MAX_CLASSES, MAX_LABEL_CHARACTERS
from gramian._tables.table import Table
from gramian._tables.wording import counted, notice, quoted
from gramian._types import Floats, Indices, Mask


def examples(table: Table, target: str | None) -> Table:
    """The rows to learn from: those with a target, and no totals. Notices tell of the others."""
    table = _without_totals(table, None)
    if target is None:
        return table
    name = table.find(target)
    parsed = kinds.as_figures(table, name)
    gaps = np.isnan(parsed[1].values) & ~parsed[1].strays if parsed else _gaps(table, name)
    if gaps.all():
        raise ValueError(f"{table.name} has no value in the target column {quoted(name)}.")
    if gaps.any():
        notice(
            f"Left out {counted(int(gaps.sum()), 'row')} of {len(table):,} without a value for "
            f"{quoted(name)}. The first is at {table.place(int(gaps.argmax()))}."
        )
        table = table.take(~gaps)
    return _without_totals(table, parsed[1].values[~gaps] if parsed else None)


def holds_numbers(table: Table, name: str) -> bool:
    """Whether the column is one of numbers, apart from any strays."""
    parsed = kinds.as_figures(table, table.find(name))
    return parsed is not None and parsed[0].kind == "number"


def read_numbers(table: Table, name: str) -> Floats:
    return _complete(table, name, kinds.as_numbers(table, table.find(name))[1])


def read_weights(table: Table, name: str) -> Floats:
    weights = read_numbers(table, name)
    if (negative := weights < 0).any():
        row = int(negative.argmax())
        raise table.fault(row, name, f"a weight cannot be negative, as {weights[row]:g} is.")
    if not weights.any():
        raise ValueError(f"{table.name}, column {quoted(name)}: every weight is zero.")
    return weights


def read_times(table: Table, name: str) -> Floats:
    """Dates or numbers, as values that sort in order of time."""
    parsed = kinds.as_figures(table, table.find(name))
    found = parsed[1] if parsed else figures.dates(table, name)
    return _complete(table, name, figures.checked(table, name, found, "date or number"))


def read_groups(table: Table, name: str) -> Indices:
    """A number for each group, which does not depend on the order of the rows."""
    _refuse_gaps(table, name, _gaps(table, name))
    texts, codes = table.distinct(name)
    keys = np.array(list(map(notation.key, texts)), object)
    groups: Indices = np.unique(keys, return_inverse=True)[1]
    return groups[codes]


def read_labels(table: Table, name: str, classes: Iterable[Any] = ()) -> NDArray[np.str_]:
    """Each class in its commonest spelling, or in that of a model's `classes`."""
    _refuse_gaps(table, name, _gaps(table, name))
    texts, codes = table.distinct(name)
    keys = list(map(notation.key, texts))
    if (count := len(set(keys))) > MAX_CLASSES:
        raise ValueError(
            f"{table.name}, column {quoted(name)} has {count:,} classes, and the limit is "
            f"{MAX_CLASSES:,}. To predict a quantity, use --model svr."
        )
    lengths = np.array(list(map(len, texts)))[codes]
    if lengths.max() > MAX_LABEL_CHARACTERS:
        cause = f"the class is longer than the limit of {MAX_LABEL_CHARACTERS:,} characters."
        raise table.fault(int(lengths.argmax()), name, cause)
    spellings = {notation.key(str(label)): str(label) for label in classes}
    given, merged = set(spellings), []
    for at in np.argsort(-np.bincount(codes), kind="stable").tolist():
        text = texts[at].strip()
        if spellings.setdefault(keys[at], text) != text and keys[at] not in given:
            merged.append(f"{quoted(text)} as {quoted(spellings[keys[at]])}")
    if merged:
        more = f", and {len(merged) - 1:,} more likewise" * (len(merged) > 1)
        notice(f"Column {quoted(name)} spells a class in several ways: reading {merged[0]}{more}.")
    labels: NDArray[np.str_] = np.array([spellings[key] for key in keys], str)[codes]
    return labels


def _without_totals(table: Table, targets: Floats | None) -> Table:
    start = None if targets is None else totals.place_of_sum(targets)
    if start is None and totals.says_total(table, len(table) - 1):
        start = len(table) - 1
    if start is None:
        return table
    below = len(table) - 1 - start
    along = f" with the {counted(below, 'row')} below it" if below else ""
    notice(f"{table.place(start)} holds totals, and is left out{along}.")
    return table.take(np.arange(start))


def _gaps(table: Table, name: str) -> Mask:
    texts, codes = table.distinct(name)
    gaps: Mask = np.array([not notation.key(text) for text in texts], bool)[codes]
    return gaps


def _complete(table: Table, name: str, values: Floats) -> Floats:
    _refuse_gaps(table, name, np.isnan(values))
    return values


def _refuse_gaps(table: Table, name: str, gaps: Mask) -> None:
    if gaps.any():
        raise table.fault(int(gaps.argmax()), name, "the value is missing. Every row needs one.")
