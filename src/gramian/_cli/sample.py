"""Rows to train on or to score, whichever kind of file they came from."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from gramian._cli import targets
from gramian._cli.options import Task
from gramian._tables import roles
from gramian._tables.table import Table
from gramian._types import Floats, Indices


@dataclass(frozen=True)
class Sample:
    #: Before any fitted preprocessing: a matrix, a table, or a table's parsed `Values`.
    inputs: Any
    y: NDArray[Any] | None = None
    weights: Floats | None = None
    groups: Indices | None = None
    times: Floats | None = None

    def __len__(self) -> int:
        return int(self.inputs.shape[0]) if self.is_matrix else len(self.inputs)

    @property
    def is_matrix(self) -> bool:
        return isinstance(self.inputs, np.ndarray) or issparse(self.inputs)

    @property
    def total_weight(self) -> float:
        return len(self) if self.weights is None else float(self.weights.sum())

    def take(self, rows: Indices) -> Self:
        columns = self.y, self.weights, self.groups, self.times
        taken: list[Any] = [None if column is None else column[rows] for column in columns]
        return type(self)(self.inputs[rows] if self.is_matrix else self.inputs.take(rows), *taken)


def table_sample(
    table: Table,
    target: str | None,
    weight: str | None,
    task: Task,
    classes: NDArray[Any] | None = None,
) -> Sample:
    """Every row must have its target. `classes` are those of the training data."""
    y = targets.table_target(table, target, task, classes) if target else None
    return Sample(table, y, roles.read_weights(table, weight) if weight else None)
