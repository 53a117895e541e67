"""The files that the commands share: models, the data to apply them to, and outputs."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from gramian._cli import sources
from gramian._cli.terminal import warn
from gramian._formats.atomic import check_writable
from gramian._formats.compression import name_of
from gramian._formats.dataset import Dataset
from gramian._storage.files import load
from gramian._storage.predictor import Predictor
from gramian._tables.roles import read_numbers
from gramian._tables.table import Table


def load_predictor(path: Path) -> Predictor:
    """Also of what `gramian.save` wrote: an estimator, or a search that holds one."""
    model = load(path)
    if isinstance(model, Predictor):
        return model
    if not hasattr(model := getattr(model, "best_estimator_", model), "certificate_"):
        raise ValueError(f"{path} holds no fitted model. A search needs refit=True to keep one.")
    return Predictor(model)


def like_arrays(source: str, base: int | None, width: int) -> Dataset:
    """Data with the features of training data that was not a table."""
    data = sources.read(source, base, width)
    if isinstance(data, Table):
        raise ValueError(f"{data.name} is a table, but the training data is not.")
    return _checked_width(data, source, base, width)


def like_table(source: str, names: Sequence[str]) -> Table:
    return _checked_table(sources.read(source, known=names), source)


def model_input(predictor: Predictor, data: Table | Dataset, source: str) -> Table | Dataset:
    """The data in the form that the model was trained on."""
    if predictor._encoding is not None:
        return _checked_table(data, source)
    if isinstance(data, Table):
        names = predictor._columns or data.names
        if not predictor._columns and data.has_header:
            warn(f"The model knows no names, so the columns of {data.name} are taken in order.")
        data = Dataset(np.column_stack([read_numbers(data, name) for name in names]), None)
    return _checked_width(data, source, predictor._base, predictor.n_features_in_)


def _checked_table(data: Table | Dataset, source: str) -> Table:
    if not isinstance(data, Table):
        raise ValueError(f"{name_of(source)} is not a table, but the training data is.")
    return data


def _checked_width(data: Dataset, source: str, base: int | None, width: int) -> Dataset:
    """Only LIBSVM text, which omits zeros, may add features."""
    found, open_ended = data.X.shape[1], base is not None and data.base is not None
    if found != width and not open_ended:
        raise ValueError(
            f"{name_of(source)} has {found} features, but the training data has {width}."
        )
    return data


def check_outputs(outputs: Sequence[Path | None], *inputs: str | Path | None) -> None:
    """Find out before the work that a result could not be written, or would replace an input."""
    given = [output for output in outputs if output is not None]
    for output in given:
        if output == Path("-"):
            raise ValueError("This result cannot go to standard output. Name a file instead of -.")
        check_writable(output)
        for path in map(Path, filter(None, inputs)):
            if output.is_file() and path.is_file() and output.samefile(path):
                raise ValueError(f"{output} would overwrite an input. Choose another name.")
    for one, other in combinations(given, 2):
        if one.resolve() == other.resolve():
            raise ValueError(f"Two results would both be written to {one}. Choose another name.")
