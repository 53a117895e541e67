"""How the rows to predict differ from those of training. A stream is reported once, at its end."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from gramian._tables import notation, parsing
from gramian._tables.columns import Cells, Column, TermCounts
from gramian._tables.features import Category, Feature, Text
from gramian._tables.outliers import OUTLIER_DISTANCE
from gramian._tables.table import Table
from gramian._tables.wording import counted, listed, notice, quoted
from gramian._types import Floats

# The notice names a few unseen categories, and a stream must not gather them without end.
MAX_UNSEEN_KEPT = 1000
# Fewer rows say nothing about their column, unless they are outliers.
MIN_ROWS = 3
# This many rows hardly lie within this share of the usual range, unless their unit has changed.
MIN_ROWS_TO_SHRINK, SHRUNK_SHARE = 20, 0.005


class Drift:
    def __init__(self) -> None:
        self._counts: defaultdict[Column, Counter[str]] = defaultdict(Counter)
        self._unseen: defaultdict[Column, set[str]] = defaultdict(set)
        self._ranges: dict[Column, tuple[float, float]] = {}
        self._advice = ""

    def add(self, table: Table, feature: Feature, cells: Cells) -> None:
        if (column := feature.column).kind == "sequence":
            return
        counts = self._counts[column]
        counts["rows"] += len(table)
        self._advice = table.advice("If that marks a missing value, name it in --missing.")
        if column.kind == "boolean":
            cells = parsing.categories(table, replace(column, kind="category"))
        if not isinstance(cells, TermCounts):
            self._add_values(column, cells[~np.isnan(cells)], counts)
        elif isinstance(feature, Text):
            counts["present"] += int(np.count_nonzero(np.diff(feature(cells).indptr)))
        else:
            known = feature.positions if isinstance(feature, Category) else notation.BOOLEANS
            for key, rows in zip(cells.terms, cells.rows_with_each().tolist(), strict=True):
                counts["present"] += rows * bool(key)
                if key and key not in known:
                    counts["unseen"] += rows
                    if len(self._unseen[column]) < MAX_UNSEEN_KEPT:
                        self._unseen[column].add(cells.spellings[key][0].strip())

    def warn(self) -> None:
        for column, counts in self._counts.items():
            if message := self._message(column, counts):
                notice(f"Column {quoted(column.name)} {message}")

    def _add_values(self, column: Column, values: Floats, counts: Counter[str]) -> None:
        counts["present"] += len(values)
        if not (column.usual and len(values)):
            return
        (low, high), (least, most) = column.usual, self._ranges.get(column, (np.inf, -np.inf))
        self._ranges[column] = least, most = min(least, values.min()), max(most, values.max())
        if low <= least and most <= high:
            return
        with np.errstate(over="ignore"):
            beyond = np.maximum(low - values, values - high)
        counts["outside"] += int(np.sum(beyond > 0))
        counts["outlying"] += int(np.sum(beyond > OUTLIER_DISTANCE * (high - low)))

    def _message(self, column: Column, counts: Counter[str]) -> str:
        rows, present = counts["rows"], counts["present"]
        if counts["unseen"]:
            return (
                "has a category that training never saw, or saw only once, in "
                f"{counted(counts['unseen'], 'row')}: {listed(sorted(self._unseen[column]))}. "
                "The prediction there rests on the other columns."
            )
        if column.filled and rows >= MIN_ROWS and 20 * present < rows:
            what = "no word that training saw" if column.kind == "text" else "no value"
            return f"has {what} in {rows - present:,} of {rows:,} rows, unlike the training column."
        if column not in self._ranges:
            return ""
        (low, high), (least, most) = column.usual, self._ranges[column]
        shrunk = present >= MIN_ROWS_TO_SHRINK and 0 < most - least < SHRUNK_SHARE * (high - low)
        shifted = counts["outside"] >= max(MIN_ROWS, present / 2)
        ranges = f": it runs from {least:.3g} to {most:.3g}, against about {low:g} to {high:g}"
        ranges *= column.kind == "number"
        if shifted or (shrunk and column.kind == "number" and high - low < np.inf):
            return f"is nothing like the training column{ranges}. Check its unit."
        outlying = (
            f"is far outside its training range in {counted(counts['outlying'], 'row')}{ranges}."
        )
        return f"{outlying} {self._advice}" * bool(counts["outlying"])
