"""The fitted way from a table's rows to a matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array, csr_array, hstack

from gramian._runtime.caching import cached_property, fields_only
from gramian._tables.columns import Cells, ParsedColumns
from gramian._tables.drift import Drift
from gramian._tables.features import CLASSES, MIN_ROWS_WITH_TERM, Feature
from gramian._tables.parsing import parse
from gramian._tables.plain_rows import PlainRows
from gramian._tables.scaling import Method, Scaling
from gramian._tables.table import Table, as_table, rows_of
from gramian._tables.wording import quoted
from gramian._types import Matrix

# Indicators are stored sparse once there are this many features, and this many for each column.
MIN_SPARSE_WIDTH, MIN_SPARSE_FEATURES_PER_COLUMN = 256, 8
# Beyond this, a sum of squares may overflow.
MAX_MAGNITUDE = 1e140


@dataclass(frozen=True, eq=False)
class Encoding:
    #: In the order of the matrix.
    features: tuple[Feature, ...]
    sparse: bool
    #: Every column of the training table, and its target. They name a file without a header.
    header: tuple[str, ...] = ()
    target: str | None = None
    #: The words that `--missing` named in training.
    missing: tuple[str, ...] = ()
    #: Whether rows were left out for a target that is an outlier, or a code for a missing value.
    screened: bool = False

    __getstate__ = fields_only

    @classmethod
    def fit(
        cls,
        values: ParsedColumns,
        scale: Method | None,
        layout: Self | None = None,
        *,
        flags_missing: bool = False,
    ) -> Self:
        """Fitted to these rows alone. A `layout` fitted to more rows lends only its positions.

        With `flags_missing`, a number or date that some rows lack gets an indicator of that.
        """
        likes = layout.features if layout else (None,) * len(values.columns)
        features = [
            CLASSES[column.kind].fit(column, cells, like)
            for column, cells, like in zip(values.columns, values.cells, likes, strict=True)
        ]
        for at, cells in enumerate(values.cells if flags_missing else ()):
            if isinstance(cells, np.ndarray) and np.isnan(cells).sum() >= MIN_ROWS_WITH_TERM:
                features[at] = replace(features[at], flagged=True)
        if scale:
            features = _scaled(features, values.cells, scale)
        width = sum(feature.width for feature in features)
        sparse = width >= max(MIN_SPARSE_WIDTH, MIN_SPARSE_FEATURES_PER_COLUMN * len(features))
        header = tuple(report.name for report in values.reports)
        return cls(tuple(features), sparse, header, values.target, values.missing, values.screened)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns that a table must have."""
        return tuple(self.spans)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each column's features lie in the matrix."""
        spans: dict[str, slice] = {}
        end = 0
        for feature in self.features:
            name = feature.column.name
            start = spans[name].start if name in spans else end
            end += feature.width
            spans[name] = slice(start, end)
        return spans

    @cached_property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def feature_names(self) -> list[str]:
        return [name for feature in self.features for name in feature.names()]

    def __call__(self, data: Any, drift: Drift | None = None) -> Matrix:
        """The matrix of a table, a data frame, a list of dicts or a dict."""
        if isinstance(data, Mapping):
            data = rows_of(data)
        if (plain := self._plain_rows(data)) is not None:
            return csr_array(plain) if self.sparse else plain
        if not isinstance(data, Table):
            data = as_table(data, self.spans)
        table = self.as_in_training(data)
        table.require(self.names)
        columns = tuple(feature.column for feature in self.features)
        values = ParsedColumns(columns, tuple(parse(table, column) for column in columns))
        X, gathered = self._finite(values, table), drift or Drift()
        for feature, cells in zip(self.features, values.cells, strict=True):
            gathered.add(table, feature, cells)
        if drift is None:
            gathered.warn()
        return X

    def as_in_training(self, table: Table) -> Table:
        """With the training table's words for missing values, and its header if this has none."""
        table = replace(table, missing=(*self.missing, *table.missing))
        return table.with_header(self.header, self.target)

    def matrix(self, values: ParsedColumns) -> Matrix:
        pairs: Any = zip(self.features, values.cells, strict=True)
        blocks = [feature(cells) for feature, cells in pairs]
        if self.sparse:
            return csr_array(hstack([csr_array(block) for block in blocks], format="csr"))
        return np.hstack([b if isinstance(b, np.ndarray) else b.toarray() for b in blocks])

    @cached_property
    def _plain_rows(self) -> PlainRows:
        return PlainRows(self.features)

    def _finite(self, values: ParsedColumns, table: Table) -> Matrix:
        with np.errstate(over="ignore"):
            X = self.matrix(values)
        if np.isfinite(X if isinstance(X, np.ndarray) else X.data).all():
            return X
        entries = coo_array(X)
        at = np.isinf(entries.data).argmax()
        name = next(name for name, span in self.spans.items() if entries.col[at] < span.stop)
        raise table.error(entries.row[at], name, "the number is too large to scale.")


def _scaled(features: list[Any], cells: tuple[Cells, ...], method: Method) -> list[Any]:
    """Numbers and dates get their scales together, since mostly-zero data must keep its zeros."""
    kinds = "number", "date", "time"
    chosen = [at for at, f in enumerate(features) if f.column.kind in kinds and f.column.trend]
    if not chosen:
        return features
    block = np.column_stack([features[at](cells[at])[:, 0] for at in chosen])
    if (huge := np.abs(block).max(axis=0) > MAX_MAGNITUDE).any():
        name = features[chosen[huge.argmax()]].column.name
        raise ValueError(f"Column {quoted(name)} has numbers too large to scale.")
    scaling, scaled = Scaling.fit(block, method), list(features)
    for at, shift, divisor in zip(chosen, scaling.shifts, scaling.divisors, strict=True):
        scaled[at] = replace(features[at], shift=float(shift), divisor=float(divisor))
    return scaled
