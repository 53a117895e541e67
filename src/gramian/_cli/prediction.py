"""`gramian predict`."""

import io
import itertools
import re
import sys
from pathlib import Path
from typing import Any, TextIO

from numpy.typing import NDArray

from gramian._cli import files
from gramian._cli.models import as_labels
from gramian._cli.terminal import printable, tell
from gramian._formats.atomic import write_atomically
from gramian._storage.predictor import Predictor
from gramian._types import Matrix

Columns = dict[str, NDArray[Any]]

# A spreadsheet evaluates a cell that starts like this, unless it is a plain number.
FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^$')


def predict(model: Path, source: str, output: Path | None, *, proba: bool, scores: bool) -> None:
    files.check_output(output, model, source)
    predictor = files.load_predictor(model)
    if proba and not hasattr(predictor, "predict_proba"):
        raise ValueError(f"--proba needs a classifier trained with --probability; {model} is not.")
    if scores and not hasattr(predictor, "decision_function"):
        raise ValueError(f"--scores does not apply to a regression, which {model} is.")
    data = files.read_like_training(source, predictor._base, predictor.n_features_in_)
    if data.test:
        tell(f"Predicting the {data.X.shape[0]:,} rows of X. The test set beside them is left out.")
    predictor = files.fitted_to(predictor, data)
    columns = _probabilities(predictor, data.X) if proba else _predictions(predictor, data.X)
    if scores:
        columns |= _scores(predictor, data.X)
    if output is None:
        _write(columns, sys.stdout)
        return
    with write_atomically(output) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        _write(columns, text)
        text.detach()


def _predictions(predictor: Predictor, X: Matrix) -> Columns:
    values = predictor.predict(X)
    if values.ndim == 2:
        return {f"prediction_{target}": column for target, column in enumerate(values.T)}
    return {"prediction": as_labels(values) if hasattr(predictor, "classes_") else values}


def _probabilities(predictor: Predictor, X: Matrix) -> Columns:
    """The prediction is the likeliest class, which near a boundary may not be the votes' winner."""
    chances, classes = predictor.predict_proba(X), as_labels(predictor.classes_)
    named = {f"probability_{c}": column for c, column in zip(classes, chances.T, strict=True)}
    return {"prediction": classes[chances.argmax(axis=1)], **named}


def _scores(predictor: Predictor, X: Matrix) -> Columns:
    values = predictor.decision_function(X)
    if values.ndim == 1:
        return {"score": values}
    names = list(map(str, as_labels(predictor.classes_)))
    if predictor._estimator.decision_function_shape == "ovo":
        names = list(map("_".join, itertools.combinations(names, 2)))
    return {f"score_{name}": column for name, column in zip(names, values.T, strict=True)}


def _write(columns: Columns, file: TextIO) -> None:
    shown = printable if file.isatty() else str
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    for row in itertools.chain([columns], rows):
        file.write(shown(",".join(map(_cell, row))) + "\n")


def _cell(value: Any) -> str:
    """The csv module would not quote a semicolon, tab or CR, at which spreadsheets may split."""
    if not isinstance(value, str):
        return str(value)
    if FORMULA.match(value) and not NUMBER.fullmatch(value):
        value = f"'{value}"
    return '"{}"'.format(value.replace('"', '""')) if NEEDS_QUOTES.search(value) else value
