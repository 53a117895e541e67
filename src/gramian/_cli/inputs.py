"""What the commands read: training data, a test set, a saved model, and data for that model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._auto.data import (
    RawData,
    TargetKind,
    array_kind,
    array_target,
    check_comparable,
    prepare,
)
from gramian._auto.model import TableModel
from gramian._auto.spec import AUTO, FAMILIES
from gramian._auto.unwrap import unwrap
from gramian._cli.options import TrainOptions, read_options, split_names
from gramian._cli.terminal import log
from gramian._formats.arrays import Dataset
from gramian._formats.sources import ReadOptions, read_source
from gramian._formats.streams import name_of
from gramian._storage.files import load
from gramian._tables import roles
from gramian._tables.parsing import parse
from gramian._tables.schema import Declarations
from gramian._tables.table import Table
from gramian._tables.wording import listed, notice

MAX_NAMES_SHOWN = 30
#: The flags that name one column of a table, and those that name several.
ROLES, KINDS = ("target", "weight", "group", "time"), ("ignore", "numeric", "categorical", "text")


def read_training(
    options: TrainOptions, in_kernel: Mapping[str, Collection[int]]
) -> tuple[Table | Dataset, RawData]:
    """The file's content, and its rows to learn from."""
    flags = {flag: [v] for flag in ROLES if (v := getattr(options, flag)) is not None}
    flags |= {flag: v for flag in KINDS if (v := getattr(options, flag))}
    known = [name for typed in flags.values() for name in split_names(typed)]
    source, name = read_source(options.data, known, _reading(options)), name_of(options.data)
    allowed = [family.kind for family in FAMILIES if family.name == options.model != AUTO]
    if isinstance(source, Table):
        declared = _declarations(options, source, in_kernel)
        return source, prepare(source, declared, allowed, shuffle=options.shuffle)
    if options.model == AUTO:
        raise ValueError(f"--model auto learns from a table's columns, but {name} is not a table.")
    if flags:
        raise ValueError(
            f"--{next(iter(flags))} names a column of a table, but {name} is not a table."
        )
    if TargetKind.ONE_CLASS in allowed:
        return source, RawData(TargetKind.ONE_CLASS, source.X)
    if source.y is None:
        raise ValueError(f"{name} has no targets. Only --model one-class trains without them.")
    kind = array_kind(source.y, allowed)
    return source, RawData(kind, source.X, array_target(source.y, kind, name))


def read_test(options: TrainOptions, training: Table | Dataset, data: RawData) -> RawData | None:
    """The rows of `--test`, or else of the test set that came with the training data."""
    if isinstance(training, Table):
        return None if options.test is None else _test_table(options, training, data)
    test, name = training.test, f"The test set of {name_of(options.data)}"
    if options.test is not None:
        reading = replace(_reading(options), base=training.base, width=training.X.shape[1])
        found, name = read_source(options.test, (), reading), name_of(options.test)
        if isinstance(found, Table):
            raise ValueError(f"{name} is a table, but the training data is not.")
        test = _checked_width(found, name, reading.base, reading.width)
    if test is None:
        return None
    if data.kind is TargetKind.ONE_CLASS:
        marks = None if test.y is None else _normal_or_not(test.y, training.y)
        return RawData(data.kind, test.X, marks)
    if test.y is not None:
        check_comparable(test.y, np.asarray(training.y), name)
        return RawData(data.kind, test.X, array_target(test.y, data.kind, name))
    if options.test is not None:
        raise ValueError(f"{name} has no targets to score against. Use gramian predict.")
    notice(f"{name} has no targets, so it is not scored.")
    return None


def load_model(path: Path) -> TableModel:
    """Also of what `gramian.save` wrote: an estimator, or a search that holds one."""
    inner = unwrap(load(path))
    return inner.table_model or TableModel(inner.estimator)


def reading_for(model: TableModel, reading: ReadOptions) -> ReadOptions:
    return replace(reading, base=model._base, width=model.n_features_in_)


def model_input(model: TableModel, data: Table | Dataset, source: str) -> Table | Dataset:
    """The data in the form that the model was trained on."""
    if model._encoding is not None:
        return _checked_table(data, source)
    if isinstance(data, Table):
        names = model._columns or data.names
        if not model._columns and data.has_header:
            notice(f"The model knows no names, so the columns of {data.name} are taken in order.")
        data = Dataset(np.column_stack([roles.read_numbers(data, name) for name in names]), None)
    return _checked_width(data, name_of(source), model._base, model.n_features_in_)


def find_columns(table: Table, lists: Sequence[str]) -> list[str]:
    """Those that flags such as `--keep id,name` name. A name with a comma needs its own flag."""
    names = (n for text in lists for n in ([text] if table.has(text) else split_names([text])))
    return list(dict.fromkeys(map(table.find, names)))


def _reading(options: TrainOptions) -> ReadOptions:
    return read_options(options.encoding, options.sheet, options.missing)


def _declarations(
    options: TrainOptions, table: Table, in_kernel: Mapping[str, Collection[int]]
) -> Declarations:
    target, is_one_class = options.target, options.model == "one-class"
    if is_one_class and options.test and not table.has(target or ""):
        # Only the test file may have labels.
        target = None
    if target is None and not is_one_class:
        names = ", ".join(map(repr, table.names[-MAX_NAMES_SHOWN:]))
        raise ValueError(
            f"Name the column to predict with --target. {table.name} has "
            f"{'…, ' * (len(table.names) > MAX_NAMES_SHOWN)}{names}."
        )
    kinds = {flag: find_columns(table, getattr(options, flag) or ()) for flag in KINDS}
    return Declarations(target, options.weight, options.group, options.time, in_kernel, **kinds)


def _test_table(options: TrainOptions, training: Table, data: RawData) -> RawData:
    # The flags were given for the training file, so this one need not have their sheet.
    reading, source = replace(_reading(options), needs_sheet=False), str(options.test)
    known = [*training.names, *filter(None, [options.target])]
    table = _checked_table(read_source(source, known, reading), source)
    test = _test_rows(
        options, training, table.with_header(training.names, data.inputs.target), data
    )
    # An error in a cell must not wait for the end of training.
    test.inputs.require(dict.fromkeys(column.name for column in data.inputs.columns))
    for column in data.inputs.columns:
        parse(test.inputs, column)
    return test


def _test_rows(options: TrainOptions, training: Table, test: Table, data: RawData) -> RawData:
    """For one class, only the test table need have the target."""
    own = data.inputs.target
    target, weight = own or options.target, options.weight and training.find(options.weight)
    weight = weight if weight and test.has(weight) else None
    if data.kind is not TargetKind.ONE_CLASS:
        test = roles.training_rows(test, target, data.classes, screen=data.inputs.screened)
        return RawData.of_table(test, data.kind, target, weight, data.classes)
    if not target or (own and not test.has(own)):
        return RawData.of_table(roles.training_rows(test, None), data.kind, None, weight)
    usual = (
        roles.read_labels(roles.training_rows(training, own, screen=False), own) if own else None
    )
    test = roles.training_rows(test, target, screen=False)
    labels = roles.read_labels(test, target, () if usual is None else np.unique(usual))
    rows = RawData.of_table(test, data.kind, None, weight)
    return replace(rows, y=_normal_or_not(labels, usual))


def _normal_or_not(labels: NDArray[Any], training: NDArray[Any] | None) -> NDArray[Any]:
    """1 for the labels that are usual in training, and -1 for the others.

    If the test set has none of those, its own 1 beside -1 is normal, or else its commonest label.
    """
    normal: Any = []
    if training is not None and (training.dtype.kind == "U") == (labels.dtype.kind == "U"):
        values, counts = np.unique(training, return_counts=True)
        normal = np.intersect1d(values[2 * counts >= counts.max()], labels)
    if not len(normal):
        values, counts = np.unique(labels, return_counts=True)
        signs = [str(value).removesuffix(".0").lstrip("+") for value in values]
        normal = [values[signs.index("1") if sorted(signs) == ["-1", "1"] else counts.argmax()]]
    log(f"Taking the test rows labelled {listed(map(str, normal))} for the normal ones.")
    return np.where(np.isin(labels, normal), 1, -1)


def _checked_table(data: Table | Dataset, source: str) -> Table:
    if not isinstance(data, Table):
        raise ValueError(f"{name_of(source)} is not a table, but the training data is.")
    return data


def _checked_width(data: Dataset, name: str, base: int | None, width: int) -> Dataset:
    """Only LIBSVM text, which omits zeros, may add features."""
    found, open_ended = data.X.shape[1], base is not None and data.base is not None
    if found != width and not open_ended:
        raise ValueError(f"{name} has {found} features, but the training data has {width}.")
    return data
