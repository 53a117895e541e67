"""A program's values in plain float64 NumPy, which owe nothing to the native tiles."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from gramian._engine.callback import Callback
from gramian._engine.layout import as_dense
from gramian._engine.program import Program
from gramian._engine.terms import ELEMENTWISE, Op, Term
from gramian._types import Floats, Indices, Matrix

# A squared distance under this share of the squared norms loses digits when it is expanded.
CLOSE = 1 / 16
# Sparse rows are made dense for this many features at a time.
FEATURES_AT_ONCE = 384


@np.errstate(all="ignore")
def evaluate(program: Program, rows: Indices, columns: Indices) -> Floats:
    """K[rows, columns]."""
    return np.asarray(_value(program.terms, len(program.terms) - 1, rows, columns, {}), float)


def _value(
    terms: list[Term], place: int, rows: Indices, columns: Indices, known: dict[int, Any]
) -> Any:
    if place not in known:
        op, operands, a, b, source = terms[place]
        if isinstance(source, Callback):
            known[place] = source.block(rows, columns, np.float64)
        elif source:
            x, z = source.left[rows].astype(float), source.right[columns].astype(float)
            known[place] = _METRICS[op](x, z)
        else:
            values = (_value(terms, at, rows, columns, known) for at in operands)
            known[place] = ELEMENTWISE[op](np, a, b, *values)
    return known[place]


def _squares(x: Any) -> Floats:
    return np.ravel((x * x).sum(axis=1))


def _squared_distances(x: Any, z: Any) -> Floats:
    """By a matrix product where that keeps all but a digit, and otherwise by differences."""
    norms = _squares(x)[:, None] + _squares(z)
    squares: Floats = norms - 2 * as_dense(x @ z.T)
    rows, columns = np.nonzero(~(squares >= CLOSE * norms))
    if len(rows) > 4 * len(squares):
        return _METRICS[Op.SQUARED_DIFFERENCES](x, z)
    if len(rows):
        squares[rows, columns] = _squares(x[rows] - z[columns])
    return squares


def _by_feature(function: Callable[[Floats, Floats], Floats]) -> Callable[[Matrix, Matrix], Floats]:
    """Takes a sum over the features a run at a time, so that sparse rows stay small."""

    def total(x: Any, z: Any) -> Floats:
        if isinstance(x, np.ndarray):
            return function(x, z)
        used, sums = np.union1d(x.indices, z.indices), np.zeros((x.shape[0], z.shape[0]))
        for run in np.array_split(used, 1 + len(used) // FEATURES_AT_ONCE):
            sums += function(x[:, run].toarray(), z[:, run].toarray())
        return sums

    return total


def _summed(term: Callable[[Floats, Floats], Floats], x: Floats, z: Floats) -> Floats:
    sums = np.zeros((len(x), len(z)))
    for left, right in zip(x.T[:, :, None], z.T, strict=True):
        sums += term(left, right)
    return sums


def _chi_squared(x: Floats, z: Floats) -> Floats:
    return np.square(x - z) / np.maximum(x + z, np.finfo(float).tiny)


def _tanimoto(x: Any, z: Any) -> Floats:
    dots = _METRICS[Op.DOT](x, z)
    union = _squares(x)[:, None] + _squares(z) - dots
    return np.where(union == 0, 1, dots / union)


_METRICS: dict[Op, Callable[[Any, Any], Floats]] = {
    Op.DOT: lambda x, z: np.asarray(as_dense(x @ z.T)),
    Op.SQUARED_DIFFERENCES: _by_feature(lambda x, z: cdist(x, z, "sqeuclidean")),
    Op.ABSOLUTE_DIFFERENCES: _by_feature(lambda x, z: cdist(x, z, "cityblock")),
    Op.CHI_SQUARED: _by_feature(partial(_summed, _chi_squared)),
    Op.MINIMUM: _by_feature(partial(_summed, np.minimum)),
    Op.TANIMOTO: _tanimoto,
    Op.EXPANDED_DISTANCE: _squared_distances,
}
