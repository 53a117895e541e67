"""From a table to training data: its rows, its target, its columns, and how its rows depend.

Rows depend on one another through an identifier, by being copies, or by an order in time. A model
that is scored on rows which depend on its training rows looks better than it is on new ones
(Roberts et al., Ecography 40, 2017).
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from gramian._auto.thresholds import ThresholdGoal
from gramian._tables import kinds, notation, roles
from gramian._tables.columns import ParsedColumns
from gramian._tables.schema import LEFT_OUT, Declarations, infer_schema
from gramian._tables.table import Table
from gramian._types import Floats, Indices

# Whole numbers are taken for classes if they are this few, and repeat this often on average.
# Arrays can only number their classes. A column with the name of an age or a count seldom does.
MAX_ARRAY_CLASSES, MAX_AMOUNT_CLASSES, MIN_ROWS_PER_CLASS = 100, 5, 5
# Beyond this, float64 does not hold every whole number.
MAX_WHOLE = 2**53

# Fewer values than this are categories that new rows will have too, unless they number subjects.
MIN_IDENTIFIERS, MIN_SUBJECTS = 20, 5
PEOPLE = "client|customer|employee|individual|participant|patient|person|speaker|subject|user"
#: Alone, these may also name a kind or a count.
THINGS = "account|animal|case|device|household|machine|member|player|respondent|session|student"
NUMBERED = "(id|no|nr|nbr|num|number|code|key|ref)"
SUBJECT = re.compile(rf"({PEOPLE})(name)?|.*({PEOPLE}|{THINGS}){NUMBERED}|subj|[psu]id|mrn")
KEY = re.compile(rf"{THINGS}|(full|sur)?name|.*email|(batch|invoice|order|sample|serial){NUMBERED}")
FRACTION = re.compile(r"-?\d*[.,]\d+")
#: A serial number behind a prefix, a hash or UUID, or an email address.
CODE = re.compile(r"([^\W\d]+[ #-]?)\d+|(?=.*[a-f])[\da-f-]{16,}|\S+@\S+")

# Rows recur by chance where each would have this many equals if the columns were independent.
MIN_CHANCE_EQUALS = 2
# More equal rows than this are copies only if they have one target, and are this rare.
MAX_REPLICATES, MAX_COPIES_SHARE = 5, 0.05
SAMPLED_PAIRS = 2000

# A table is in time order if this share of its steps go one way. The rest start another series.
MIN_ORDERED_SHARE, MIN_ORDERED_ROWS, MIN_MOMENTS = 0.8, 12, 4
TIME = re.compile(r"(fiscal|unix)?(year|yr|period|epoch|time(step|s|ms)?|t)|.*(date|timestamp)")
#: These may also start again within one series, so only a perfect order counts.
CYCLE = re.compile(r"quarter|month|week|day")
BIRTH = re.compile(r"birth|born|dob$")


class TargetKind(StrEnum):
    CLASSES = "classes"
    REGRESSION = "regression"
    ONE_CLASS = "one-class"

    @classmethod
    def of(cls, estimator: BaseEstimator) -> "TargetKind":
        if is_classifier(estimator):
            return cls.CLASSES
        return cls.REGRESSION if is_regressor(estimator) else cls.ONE_CLASS


@dataclass(frozen=True)
class Dependence:
    """What makes rows depend on one another, and so must be respected by the folds."""

    #: By column, a number for each row. Rows that share one stay on one side of a fold.
    groups: Mapping[str, Indices] = field(default_factory=dict)
    #: The same for copies of a row.
    copies: Indices | None = None
    #: The column by which each fold is predicted from earlier rows, and its values.
    time: tuple[str, Floats] | None = None
    #: Whether the user named the groups or the time, which then never give way.
    is_required: bool = False


@dataclass(frozen=True)
class RawData:
    kind: TargetKind
    #: Before any fitted preprocessing: a matrix, `ParsedColumns`, or a `Table` to score.
    inputs: Any
    #: For one class, 1 marks a normal row and -1 an outlier.
    y: NDArray[Any] | None = None
    weights: Floats | None = None
    dependence: Dependence = field(default_factory=Dependence)
    #: The place, among two classes, of the one that metrics and thresholds are about.
    positive: int = 1
    #: What the threshold on its probability is chosen for, if there is to be one.
    goal: ThresholdGoal | None = None

    @classmethod
    def of_table(
        cls,
        table: Table,
        kind: TargetKind,
        target: str | None,
        weight: str | None,
        classes: NDArray[Any] | None = None,
    ) -> Self:
        """Every row must have its target. Labels are spelt and typed as any known `classes` are."""
        y: NDArray[Any] | None = None
        if target and kind is TargetKind.REGRESSION:
            y = roles.read_numbers(table, target)
        elif target:
            y = _table_labels(table, target, classes)
        return cls(kind, table, y, roles.read_weights(table, weight) if weight else None)

    def __len__(self) -> int:
        return int(self.inputs.shape[0]) if self.is_matrix else len(self.inputs)

    @property
    def is_matrix(self) -> bool:
        return not isinstance(self.inputs, ParsedColumns | Table)

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def classes(self) -> NDArray[Any]:
        return np.unique(np.asarray(self.y if self.kind is TargetKind.CLASSES else []))

    def take(self, rows: Indices) -> Self:
        """These rows, without their dependence."""
        y, weights = (None if column is None else column[rows] for column in (self.y, self.weights))
        return replace(
            self, inputs=self.inputs[rows], y=y, weights=weights, dependence=Dependence()
        )


def array_kind(
    y: NDArray[Any], allowed: Sequence[TargetKind], max_classes: int = MAX_ARRAY_CLASSES
) -> TargetKind:
    """`allowed` is what the user's model can do, its usual kind first, or else empty."""
    if y.dtype.kind in "bU":
        return TargetKind.CLASSES if not allowed or TargetKind.CLASSES in allowed else allowed[0]
    if allowed:
        return allowed[0]
    labels, most = as_labels(y), min(max_classes, max(2, len(y) / MIN_ROWS_PER_CLASS))
    few = labels.dtype.kind != "f" and len(np.unique(labels)) <= most
    return TargetKind.CLASSES if few else TargetKind.REGRESSION


def _column_kind(table: Table, target: str, allowed: Sequence[TargetKind]) -> TargetKind:
    """The same for a table's target."""
    if len(allowed) == 1:
        return allowed[0]
    if not roles.holds_numbers(table, target):
        return TargetKind.CLASSES
    most = MAX_AMOUNT_CLASSES if kinds.is_named_amount(target) else roles.MAX_NUMBERED_CLASSES
    return array_kind(roles.read_numbers(table, target), allowed, most)


def array_target(y: NDArray[Any], kind: TargetKind, name: str) -> NDArray[Any]:
    if kind is TargetKind.REGRESSION:
        if y.dtype.kind == "U":
            raise ValueError(f"{name} has targets such as '{y[0]}', but regression needs numbers.")
        return y.astype(float)
    labels = as_labels(y)
    if labels.dtype.kind == "f":
        row = ((labels % 1 != 0) | (np.abs(labels) > np.float64(MAX_WHOLE))).argmax()
        raise ValueError(
            f"{name}, row {row} (counted from 0): {labels[row]} is not a class. Classes are names "
            "or whole numbers. For regression, give --model svr."
        )
    return labels


def as_labels(y: NDArray[Any]) -> NDArray[Any]:
    """Whole numbers as integers, so that the label 1 does not come back as 1.0."""
    whole = y.dtype.kind == "f" and (y % 1 == 0).all() and float(np.abs(y).max()) <= MAX_WHOLE
    return y.astype(np.int64) if whole else y


def check_classes(labels: NDArray[Any], name: str, *, guessed: bool) -> None:
    """Names, dates or identifiers are no classes to guess at: each pair would be an SVM."""
    if (count := len(np.unique(labels))) == 1:
        raise ValueError(
            f"{name} has only one class: every row is labelled {labels[0].item()!r}. To learn what "
            "such rows look like, use --model one-class."
        )
    if guessed and count > max(MAX_ARRAY_CLASSES, len(labels) / 2):
        raise ValueError(
            f"The target of {name} has {count:,} different values in {len(labels):,} rows, such as "
            f"{labels[0].item()!r}, and they are not numbers. If they are classes all the same, "
            "give --model svc."
        )


def check_comparable(labels: NDArray[Any], known: NDArray[Any], name: str) -> None:
    if (labels.dtype.kind == "U") != (known.dtype.kind == "U"):
        raise ValueError(
            f"{name} and the training data differ in their targets: one has names, the other "
            "numbers."
        )


def _table_labels(table: Table, target: str, classes: NDArray[Any] | None) -> NDArray[Any]:
    labels = roles.read_labels(table, target, () if classes is None else classes)
    if classes is None:
        # Parquet's numbers have a type, but no spelling to keep.
        is_float = table.cells[target].dtype.kind == "f"
        if is_float and (numbers := as_labels(labels.astype(float))).dtype.kind == "i":
            return numbers
        return _typed(labels)
    if classes.dtype.kind != "U":
        check_comparable(labels := _typed(labels), classes, table.name)
    return labels


def _typed(labels: NDArray[np.str_]) -> NDArray[Any]:
    """Integers and Booleans as such, if they would be written the same way again."""
    if np.isin(labels, ["True", "False"]).all():
        return np.asarray(labels == "True")
    try:
        numbers = labels.astype(np.int64)
    except (OverflowError, ValueError):
        return labels
    return numbers if (numbers.astype(str) == labels).all() else labels


def prepare(
    table: Table, declared: Declarations, allowed: Sequence[TargetKind], *, shuffle: bool = False
) -> RawData:
    """`allowed` is as for `array_kind`. With `shuffle`, no identifier or time order is sought."""
    declared, kind = declared.spelt_as_in(table), TargetKind.ONE_CLASS
    target = None if kind in allowed else declared.target
    table = roles.training_rows(table, target, screen=declared.screens_target)
    if target and len(allowed) != 1 and not declared.screens_target:
        kind = TargetKind.REGRESSION if target in declared.numeric else TargetKind.CLASSES
    elif target:
        kind = _column_kind(table, target, allowed)
    parsed, dependence = parsed_columns(table, declared, seeks=bool(target) and not shuffle)
    data = RawData.of_table(table, kind, target, declared.weight)
    return replace(data, inputs=parsed, dependence=dependence)


def parsed_columns(
    table: Table, declared: Declarations, *, seeks: bool
) -> tuple[ParsedColumns, Dependence]:
    """Unless a group or a time is declared, `seeks` looks for them among the columns."""
    group, time = declared.group, declared.time
    groups = {group: roles.read_groups(table, group)} if group else {}
    if seeks := seeks and not (group or time):
        taken = {*declared.features, declared.target, declared.weight}
        groups = find_identifiers(table, [name for name in table.names if name not in taken])
        # The size of a subject's number means nothing, and may give its class away.
        repeated = {name for name in groups if 2 * len(set(groups[name])) <= len(table)}
        repeated -= {*declared.ignore, *table.index}
        declared = replace(declared, categorical=(*declared.categorical, *repeated))
    parsed = infer_schema(table, declared)
    times = (time, roles.read_times(table, time)) if time else None
    order = find_time(table, parsed) if seeks else times
    return parsed, Dependence(groups, None, order, bool(group or time))


def find_identifiers(table: Table, names: Iterable[str]) -> dict[str, Indices]:
    """Those of the columns whose values name a subject or a thing that has several rows."""
    found, first = {}, table.take(np.arange(1))
    for name in names:
        key = _key(name)
        is_named = SUBJECT.fullmatch(key) or KEY.fullmatch(key) or kinds.is_named_id(name)
        try:
            if not (is_named or CODE.fullmatch(notation.fold(first.written(name)[0]))):
                continue
            texts, codes = table.distinct(name)
        except ValueError:
            # A column that cannot be read is refused later, unless it is ignored.
            continue
        keys = np.array(list(map(notation.key, texts)), object)
        values, numbers = np.unique(keys, return_inverse=True)
        values = values[values != ""]
        prefixes = {(code[1] or "") if (code := CODE.fullmatch(v)) else None for v in values}
        are_codes = len(prefixes) == 1 and None not in prefixes
        are_numbered = are_codes or all(map(str.isdecimal, values))
        least = MIN_SUBJECTS if SUBJECT.fullmatch(key) and are_numbered else MIN_IDENTIFIERS
        # A row without a value shares it with none.
        groups = np.where(keys[codes] == "", len(keys) + np.arange(len(codes)), numbers[codes])
        identifies = are_codes or (is_named and not any(map(FRACTION.fullmatch, values)))
        if identifies and len(values) >= least and np.bincount(groups).max() > 1:
            found[name] = groups
    # Subjects come first, since not all of several identifiers may be kept together.
    return dict(sorted(found.items(), key=lambda f: not SUBJECT.fullmatch(_key(f[0]))))


def find_time(table: Table, parsed: ParsedColumns) -> tuple[str, Floats] | None:
    """The first of the dates, or numbers named like a time, that the rows are sorted by."""
    columns: list[Any] = list(zip(parsed.columns, parsed.cells, strict=True))
    for unused in (report.name for report in parsed.reports if report.kind == LEFT_OUT):
        with suppress(ValueError):
            if found := kinds.as_numbers_or_dates(table, unused):
                columns.append((found.column, found.values))
    for column, cells in columns:
        key = _key(column.name)
        is_named = column.kind == "number" and (TIME.fullmatch(key) or CYCLE.fullmatch(key))
        if not (is_named or column.kind == "date") or BIRTH.search(key):
            continue
        present = np.flatnonzero(np.isfinite(cells))
        if len(present) < MIN_ORDERED_ROWS or len(np.unique(cells[present])) < MIN_MOMENTS:
            continue
        steps = np.diff(cells[present])
        rising = np.mean(steps[steps != 0] > 0)
        least = 1 if is_named and CYCLE.fullmatch(key) else MIN_ORDERED_SHARE
        if max(rising, 1 - rising) >= least:
            # A row without a time lies between its neighbours.
            return column.name, np.interp(np.arange(len(cells)), present, cells[present])
    return None


def find_copies(data: RawData) -> Indices | None:
    """A number for each row, shared by rows with equal inputs unless chance explains that."""
    X, count = _comparable(data), len(data)
    rows: Iterable[Any] = ((row + 0.0).tobytes() for row in X)
    if not isinstance(X, np.ndarray):
        spans = map(slice, X.indptr[:-1], X.indptr[1:])
        rows = ((X.indices[span].tobytes(), X.data[span].tobytes()) for span in spans)
    first: dict[int, int] = {}
    originals = np.array([first.setdefault(hash(row), at) for at, row in enumerate(rows)])
    if len(first) == count:
        return None
    # The probability that two rows agree is, for independent columns, the product over them.
    one, step = np.random.default_rng(0).integers([[0], [1]], count, (2, SAMPLED_PAIRS))
    differing = csr_array(X[one] != X[(one + step) % count]).indices
    agreeing = 1 - np.unique(differing, return_counts=True)[1] / SAMPLED_PAIRS
    if count * agreeing.prod() >= MIN_CHANCE_EQUALS:
        return None
    y, sizes = np.asarray(data.y), np.bincount(originals)[originals]
    has_one_target = np.bincount(originals, y != y[originals])[originals] == 0
    copied = (sizes <= MAX_REPLICATES) | (has_one_target & (sizes <= MAX_COPIES_SHARE * count))
    return np.where(copied, originals, np.arange(count))


def in_own_order(data: RawData) -> RawData:
    """The rows sorted by their cells, so that it no longer matters where a repetition stood."""
    labels = np.unique(np.asarray(data.y), return_inverse=True)[1]
    return data.take(np.lexsort((labels, *_comparable(data).T)))


def merged_copies(data: RawData, copies: Indices | None) -> tuple[RawData, Indices]:
    """Copies with one target become one row that has their total weight. Also where each went."""
    if copies is None:
        return data, np.arange(len(data))
    keys = copies * len(data) + np.unique(np.asarray(data.y), return_inverse=True)[1]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    weights = np.bincount(places, data.weights).astype(float)
    return replace(data.take(firsts), weights=weights), places


def _key(name: str) -> str:
    """Customer No., customer_no and Customer # are the same."""
    return re.sub(r"[\W_]", "", notation.fold(name).replace("#", "no"))


def _comparable(data: RawData) -> Any:
    """A matrix with a column for each input, whose values are equal where the cells are."""
    if data.is_matrix:
        return data.inputs if isinstance(data.inputs, np.ndarray) else data.inputs.sorted_indices()
    random = np.random.default_rng(0).random
    columns = [
        cells if isinstance(cells, np.ndarray) else cells.counts @ random(len(cells.terms))
        for cells in data.inputs.cells
    ]
    return np.nan_to_num(np.column_stack(columns), nan=np.inf)
