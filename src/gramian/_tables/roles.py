"""The rows to learn from, and the columns that are no features: target, weight, group and time."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._tables import kinds, notation, outliers, parsing
from gramian._tables.columns import Column, new_column
from gramian._tables.table import Table
from gramian._tables.wording import counted, notice, quoted
from gramian._types import Floats, Indices, Mask

# Each pair of classes is a problem of its own, so this many make half a million.
MAX_CLASSES = 1_000
# An array of labels gives every row the size of the longest.
MAX_LABEL_CHARACTERS = 1_000
#: Up to this many different whole numbers may be classes.
MAX_NUMBERED_CLASSES = 20

LABELS = frozenset({"total", "totals", "grand total", "sum"})
# An average and a count may follow the sum.
FOOTER_ROWS = 3
# A few small counts may add up to the next by chance.
MIN_TERMS = 10
# The terms may have been rounded after they were added.
SUM_TOLERANCE = 1e-4


def training_rows(
    table: Table, target: str | None, classes: Iterable[Any] = (), *, screen: bool = True
) -> Table:
    """The rows to learn from: those with a target, and no totals. Notices tell of the others.

    A model's `classes` are never missing values. Without `screen`, nor is any number or NA.
    """
    table = _without_totals(table, None)
    if target is None:
        return table
    name, classes = table.find(target), list(map(str, classes))
    if found := kinds.as_numbers_or_dates(table, name):
        missing = np.isnan(values := found.values)
    elif classes:
        missing = _missing(table, _of_classes(name, classes))
    else:
        missing = _missing(table, kinds.as_categories(table, name, declared=not screen))
    if missing.all():
        raise ValueError(f"{table.name} has no value in the target column {quoted(name)}.")
    advice = " If NA is a class, name the column in --categorical."
    advice *= not found and "NA" in np.array(table.written(name), object)[missing]
    table = _without(table, missing, f"without a value for {quoted(name)}", advice)
    table = _without_totals(table, values[~missing] if found else None)
    if not (found and found.column.kind == "number" and screen):
        return table
    values = values[~missing][: len(table)]
    unusable = _unusable_targets(values) & ~np.isin(table.written(name), classes)
    reason = f"whose {quoted(name)} is an outlier or a code for none, such as"
    advice = " To keep such rows, name the column in --numeric."
    return _without(table, unusable, f"{reason} '{values[unusable.argmax()]:g}'", advice)


def holds_numbers(table: Table, name: str) -> bool:
    """Whether the column is one of numbers, apart from any cells that could not be parsed."""
    found = kinds.as_numbers_or_dates(table, table.find(name))
    return found is not None and found.column.kind == "number"


def read_numbers(table: Table, name: str) -> Floats:
    if (parsed := kinds.as_numbers(table, table.find(name))).column.kind == "date":
        parsed = parsing.read(table, new_column(name, "number"))
    return _complete(table, name, parsing.checked(table, parsed))


def read_weights(table: Table, name: str) -> Floats:
    weights = read_numbers(table, name)
    if (negative := weights < 0).any():
        row = int(negative.argmax())
        raise table.error(row, name, f"a weight cannot be negative, as {weights[row]:g} is.")
    if not weights.any():
        raise ValueError(f"{table.name}, column {quoted(name)}: every weight is zero.")
    return weights


def read_times(table: Table, name: str) -> Floats:
    """Dates or numbers, as values that sort in order of time."""
    found = kinds.as_numbers_or_dates(table, table.find(name))
    # The first rules take dates in UTC, and it is instants that come in order.
    column = replace(found.column if found else new_column(name, "date"), rules=1)
    return _complete(table, name, parsing.checked(table, parsing.read(table, column)))


def read_groups(table: Table, name: str) -> Indices:
    """A number for each group, which does not depend on the order of the rows."""
    column = replace(kinds.as_categories(table, table.find(name)), cased=False)
    _refuse_missing(table, name, _missing(table, column))
    keys, codes = table.distinct(name, column.key)
    groups: Indices = np.unique(np.array(keys, object), return_inverse=True)[1]
    return groups[codes]


def read_labels(table: Table, name: str, classes: Iterable[Any] = ()) -> NDArray[np.str_]:
    """Each row's class, in its commonest spelling or in that of a model's `classes`."""
    classes = list(map(str, classes))
    texts, codes = table.distinct(name, str.strip)
    column = _of_classes(name, classes) if classes else kinds.as_categories(table, table.find(name))
    column = replace(column, literal=(*column.literal, "NA", "Na", "na"))
    _refuse_missing(table, name, _missing(table, column))
    keys = list(map(column.key, texts))
    if (count := len(set(keys))) > MAX_CLASSES:
        raise ValueError(
            f"{table.name}, column {quoted(name)} has {count:,} classes, and the limit is "
            f"{MAX_CLASSES:,}. For regression, use --model svr."
        )
    lengths = np.array(list(map(len, texts)))[codes]
    if lengths.max() > MAX_LABEL_CHARACTERS:
        cause = f"the class is longer than the limit of {MAX_LABEL_CHARACTERS:,} characters."
        raise table.error(int(lengths.argmax()), name, cause)
    spellings = {column.key(label): label for label in classes}
    given, merged = set(spellings), []
    for at in np.argsort(-np.bincount(codes), kind="stable").tolist():
        if spellings.setdefault(keys[at], texts[at]) != texts[at] and keys[at] not in given:
            merged.append(f"{quoted(texts[at])} as {quoted(spellings[keys[at]])}")
    if merged:
        more = f", and {len(merged) - 1:,} more likewise" * (len(merged) > 1)
        notice(f"Column {quoted(name)} spells a class in several ways: reading {merged[0]}{more}.")
    labels: NDArray[np.str_] = np.array([spellings[key] for key in keys], str)[codes]
    return labels


def _of_classes(name: str, classes: list[str]) -> Column:
    """The reading that gave a model these classes."""
    cased = len(set(map(notation.fold, classes))) < len(classes)
    return new_column(name, "category", cased=cased, literal=tuple(classes))


def _unusable_targets(values: Floats) -> Mask:
    if np.isinf(distinct := np.unique(values)).any():
        return np.zeros(len(values), bool)
    coded = np.isin(values, outliers.missing_codes(values, distinct))
    low, high = outliers.inlier_range(np.unique(values[~coded]), outliers.TARGET_OUTLIER_DISTANCE)
    outlying = ~coded & ((values < low) | (values > high))
    # What many rows have is no typo.
    unusable: Mask = coded | outlying & (
        outlying.sum() <= max(1, len(values) / outliers.OUTLIER_ONE_IN)
    )
    # Among few whole numbers, 99 and -1 may well be classes.
    are_classes = len(distinct) <= MAX_NUMBERED_CLASSES and not (distinct % 1).any()
    return unusable & ((values <= -99) | (values >= 999)) if are_classes else unusable


def _without(table: Table, rows: Mask, reason: str, advice: str) -> Table:
    if not rows.any():
        return table
    notice(
        f"Left out {counted(int(rows.sum()), 'row')} of {len(table):,} {reason}. The first is at "
        f"{table.place(int(rows.argmax()))}.{advice}"
    )
    return table.take(~rows)


def _missing(table: Table, column: Column) -> Mask:
    keys, codes = table.distinct(column.name, column.key)
    missing: Mask = np.array([not key for key in keys], bool)[codes]
    return missing


def _complete(table: Table, name: str, values: Floats) -> Floats:
    _refuse_missing(table, name, np.isnan(values))
    return values


def _refuse_missing(table: Table, name: str, missing: Mask) -> None:
    if missing.any():
        raise table.error(int(missing.argmax()), name, "the value is missing. Every row needs one.")


def _without_totals(table: Table, targets: Floats | None) -> Table:
    start = None if targets is None else _place_of_sum(targets)
    if start is None and ends_in_total(table):
        start = len(table) - 1
    if start is None:
        return table
    below = len(table) - 1 - start
    along = f" with the {counted(below, 'row')} below it" if below else ""
    notice(f"{table.place(start)} holds totals, and is left out{along}.")
    return table.take(np.arange(start))


def ends_in_total(table: Table) -> bool:
    """Whether the last row starts with such a word, and no other row has it as a category."""
    filled = (cells for cells in table.cells.values() if str(cells[-1]) not in ("", "nan"))
    if (cells := next(filled, None)) is None or len(table) < 2:
        return False
    is_label = notation.fold(str(cells[-1])).rstrip(":") in LABELS
    return is_label and cells.tolist().count(cells[-1]) == 1


def _place_of_sum(values: Floats) -> int | None:
    """Which of the last values is the sum of all before it, and far larger than any of them."""
    for at in range(max(0, len(values) - FOOTER_ROWS), len(values)):
        terms, value = values[:at], float(values[at])
        with np.errstate(all="ignore"):
            adds_up = math.isclose(terms.sum(), value, rel_tol=SUM_TOLERANCE)
        if adds_up and np.count_nonzero(terms) >= MIN_TERMS and abs(value) / 2 > abs(terms).max():
            return at
    return None
