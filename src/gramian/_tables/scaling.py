"""Shifting and dividing each feature, the same way for dense and sparse rows."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gramian._types import Floats, Indices, Matrix

Method = Literal["standard", "range"]


@dataclass(frozen=True, eq=False)
class Scaling:
    """(x − shift) / divisor for the listed features. The others stay as they are."""

    method: Method
    #: Ascending. A list, since sparse data may have billions of columns and use few of them.
    features: Indices
    shifts: Floats
    divisors: Floats

    @classmethod
    def fit(cls, X: Matrix, method: Method) -> Self:
        """To mean 0 and variance 1, or to [0, 1]. Rare features of sparse data keep their zeros."""
        with np.errstate(all="ignore"):
            seen = _dense_summary(X) if isinstance(X, np.ndarray) else _sparse_summary(X)
            standard = method == "standard"
            shifts = seen.mean if standard else seen.low
            spreads = seen.deviation if standard else seen.high - seen.low
        if not np.isfinite(spreads).all():
            column = seen.features[np.isfinite(spreads).argmin()]
            raise ValueError(f"Column {column} (counted from 0) has values too large to scale.")
        if is_sparse(X):
            shifts = np.where(2 * seen.filled < X.shape[0], 0, shifts)
        # A constant has a deviation of rounding alone.
        varies = (seen.low < seen.high) & (spreads > 0)
        return cls(method, seen.features, shifts, np.where(varies, spreads, 1))

    def __call__(self, X: Matrix) -> Matrix:
        """A scaled copy. Features past those of the training data are welcome."""
        return self._dense(X) if isinstance(X, np.ndarray) else self._sparse(X)

    def _dense(self, X: NDArray[Any]) -> Floats:
        shifts, divisors = np.zeros(X.shape[1]), np.ones(X.shape[1])
        shifts[self.features], divisors[self.features] = self.shifts, self.divisors
        scaled: Floats = np.subtract(X, shifts, dtype=float)
        scaled /= divisors
        return scaled

    def _sparse(self, X: "csr_array[Any]") -> "csr_array[Any]":
        rows, moved = X.shape[0], np.flatnonzero(self.shifts)
        values, columns = np.tile(self.shifts[moved], rows), np.tile(self.features[moved], rows)
        shifts = csr_array((values, columns, np.arange(rows + 1) * len(moved)), shape=X.shape)
        scaled = csr_array(X - shifts)
        at = self.features.searchsorted(scaled.indices)
        listed = np.append(self.features, -1)[at] == scaled.indices
        scaled.data[listed] /= self.divisors[at[listed]]
        return scaled


def is_sparse(X: Matrix) -> bool:
    """Whether most values are zero, however they are stored."""
    filled = np.count_nonzero(X if isinstance(X, np.ndarray) else X.data)
    return bool(2 * filled < X.shape[0] * X.shape[1])


@dataclass(frozen=True)
class _Summary:
    """One entry for each of `features`. Any other feature is zero throughout."""

    features: Indices
    filled: Indices
    low: Floats
    high: Floats
    mean: Floats
    deviation: Floats


def _dense_summary(X: NDArray[Any]) -> _Summary:
    return _Summary(
        np.arange(X.shape[1]),
        np.count_nonzero(X, axis=0),
        X.min(axis=0).astype(float),
        X.max(axis=0).astype(float),
        X.mean(axis=0, dtype=float),
        X.std(axis=0, dtype=float),
    )


def _sparse_summary(X: "csr_array[Any]") -> _Summary:
    rows, values = X.shape[0], X.data[X.data != 0].astype(float)
    features, at, filled = np.unique(
        X.indices[X.data != 0], return_inverse=True, return_counts=True
    )
    low = np.where(filled < rows, 0, np.inf)
    high = 0 - low
    np.minimum.at(low, at, values)
    np.maximum.at(high, at, values)
    mean = np.bincount(at, values) / rows
    squares = np.bincount(at, (values - mean[at]) ** 2) + (rows - filled) * mean**2
    return _Summary(features.astype(np.int64), filled, low, high, mean, np.sqrt(squares / rows))
