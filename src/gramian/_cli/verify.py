"""`gramian verify`."""

from pathlib import Path
from typing import Any

import numpy as np

from gramian import duality
from gramian._auto.data import RawData, TargetKind, array_target
from gramian._auto.model import TableModel
from gramian._cli import inputs, summary
from gramian._formats.sources import ReadOptions, read_source
from gramian._formats.streams import name_of
from gramian._tables import roles
from gramian._tables.table import Table

PLACES = ("outside", "on", "inside")


def holds(path: Path, source: str, reading: ReadOptions) -> bool:
    """Print the certificate as the data gives it, and say whether it proves the model."""
    model = inputs.load_model(path)
    rows = _training_data(model, source, reading)
    try:
        found = duality.verify(model, rows.inputs, rows.y, rows.weights)
    except TypeError as unsupported:
        raise ValueError(f"{path} cannot be checked: {unsupported}") from None
    lines: dict[str, Any] = {"stored": model.certificate_, "recomputed": found}
    if found.status is not None and found.status.ndim == 1:
        counts = (f"{np.count_nonzero(found.status == place):,} {place}" for place in PLACES)
        lines["rows"] = f"{', '.join(counts)} the margin"
    if found.loo_bound is not None:
        lines["leave-one-out error"] = f"at most {found.loo_bound:.2%}"
    reason = " ".join(found.faults) or "The fit stopped short of its tolerance."
    lines["verdict"] = (
        "The model holds." if found.converged else f"The model does not hold. {reason}"
    )
    print(summary.as_text(lines), flush=True)
    return bool(found.converged)


def _training_data(model: TableModel, source: str, reading: ReadOptions) -> RawData:
    """The rows that the model learnt from, if this is its training data."""
    target, weight, kind = model._target, model._weight, TargetKind.of(model)
    known = *model._columns, *filter(None, (target, weight))
    data = read_source(source, known, inputs.reading_for(model, reading))
    data = inputs.model_input(model, data, source)
    if isinstance(data, Table):
        encoding, classes = model._encoding, getattr(model, "classes_", np.empty(0))
        assert encoding is not None
        table = encoding.as_in_training(data)
        table = roles.training_rows(table, target, classes, screen=encoding.screened)
        return RawData.of_table(table, kind, target, weight, classes)
    if kind is TargetKind.ONE_CLASS:
        return RawData(kind, data.X)
    if data.y is None:
        raise ValueError(
            f"{name_of(source)} has no targets that the model knows of. Give the data that it was "
            "trained on, in the same format."
        )
    return RawData(kind, data.X, array_target(data.y, kind, name_of(source)))
