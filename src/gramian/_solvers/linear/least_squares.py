"""Weighted least squares with an intercept, centered and scaled into the form ½‖y − Aw‖²."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._native import native
from gramian._runtime.caching import cached_property
from gramian._solvers.certificate import Certificate
from gramian._types import Floats, Indices, Matrix

# A Gram matrix with a unit diagonal and no eigenvalue under this loses at most 4 of 16 digits.
WELL_CONDITIONED = 1e-4
# Under this, a sum of squares may have lost its digits to underflow.
MIN_SUM_OF_SQUARES = 1e-290


@dataclass(frozen=True)
class Design:
    """The design matrix A = columnsᵀ − intercept_column·shiftsᵀ. Sparse data is centered lazily."""

    #: One row for each feature, in C order or CSR.
    columns: Matrix
    #: √weights as a unit vector. Zeros without an intercept, or if the columns are centered.
    intercept_column: Floats
    shifts: Floats
    squared_norms: Floats

    def __len__(self) -> int:
        return len(self.shifts)

    def __getitem__(self, features: Indices) -> "Design":
        if len(features) == len(self):
            return self
        norms = self.squared_norms[features]
        return Design(self.columns[features], self.intercept_column, self.shifts[features], norms)

    def predictions(self, coefficients: Floats) -> Floats:
        """Aw."""
        shift = self.shifts @ coefficients
        return np.asarray(self._rows @ coefficients - shift * self.intercept_column)

    def correlations(self, residual: Floats) -> Floats:
        """Aᵀr."""
        total = self.intercept_column @ residual
        return np.asarray(self.columns @ residual - total * self.shifts)

    def gram(self) -> Floats:
        """AᵀA."""
        if isinstance(self.columns, np.ndarray):
            return np.asarray(self.columns @ self._rows)
        products = (self.columns @ self.columns.T).toarray()
        return np.asarray(products - np.outer(self.shifts, self.shifts))

    def descend(
        self, iterates: Floats, residual: Floats, order: Indices, alpha: float, positive: bool
    ) -> None:
        """Fill each row of `iterates` by a Lasso sweep from the row above; update `residual`."""
        layout = *self._storage, self.shifts, self.squared_norms
        native.descend(*layout, order, alpha, positive, iterates, residual)
        residual -= (self.intercept_column @ residual) * self.intercept_column

    @cached_property
    def _rows(self) -> Matrix:
        return self.columns.T  # type: ignore[return-value]

    @cached_property
    def _storage(self) -> tuple[Floats, NDArray[np.int32], Indices]:
        if isinstance(self.columns, np.ndarray):
            return self.columns.ravel(), np.empty(0, np.int32), np.empty(0, np.int64)
        rows = self.columns.indices.astype(np.int32, copy=False)
        return self.columns.data, rows, self.columns.indptr.astype(np.int64)


@dataclass(frozen=True)
class LeastSquares:
    design: Design
    #: One row for each target.
    targets: Floats
    feature_means: Floats
    target_means: Floats

    def intercepts(self, coefficients: Floats) -> Floats:
        return self.target_means - coefficients @ self.feature_means

    def compressed(self) -> "LeastSquares":
        """The same objective from the factor R of [A y] = QR. Sparse data stays as it is."""
        columns, count = self.design.columns, len(self.design)
        if not isinstance(columns, np.ndarray) or columns.shape[1] <= count + len(self.targets):
            return self
        factor = _gram_factor(np.vstack([columns, self.targets]))
        zeros = np.zeros(len(factor))
        design = replace(self.design, columns=factor[:count], intercept_column=zeros)
        return replace(self, design=design, targets=factor[count:])


@dataclass(frozen=True)
class LinearSolution:
    coefficients: Floats
    history: tuple[Certificate, ...]


def least_squares(X: Matrix, Y: Floats, weights: Floats, intercept: bool) -> LeastSquares:
    """The problem of minimizing ½ Σ weightᵢ (yᵢ − xᵢᵀw − b)² for each column y of Y."""
    if not weights.all():
        kept = np.flatnonzero(weights)
        X, Y, weights = X[kept], Y[kept], weights[kept]
    prepare = _dense if isinstance(X, np.ndarray) else _sparse
    with np.errstate(over="ignore", invalid="ignore"):
        design, feature_means = prepare(X, weights, intercept)
        targets, target_means = _dense(Y, weights, intercept)
    _require_range(design, "X")
    _require_range(targets, "y")
    return LeastSquares(design, np.asarray(targets.columns), feature_means, target_means)


def _dense(X: Matrix, weights: Floats, intercept: bool) -> tuple[Design, Floats]:
    columns = np.array(X.T, np.float64, order="C")
    means = np.zeros(len(columns))
    if intercept:
        # Taking away the first row leaves a constant column exactly zero, which its mean may not.
        first = columns[:, 0].copy()
        columns -= first[:, None]
        means = columns @ (weights / weights.sum())
        columns -= means[:, None]
        means += first
    columns *= np.sqrt(weights)
    norms = np.vecdot(columns, columns)
    return Design(columns, np.zeros(len(weights)), np.zeros(len(columns)), norms), means


def _sparse(X: Matrix, weights: Floats, intercept: bool) -> tuple[Design, Floats]:
    from scipy.sparse import csr_array

    columns: csr_array[Any] = csr_array(X.T).astype(np.float64)
    columns.sum_duplicates()
    values, starts = columns.data, columns.indptr.astype(np.int64)
    first, norms = np.zeros((2, X.shape[1]))
    # Only a full column can have a mean so far beyond its spread that centering it late loses all.
    for j in np.flatnonzero(intercept & (np.diff(starts) == len(weights))):
        first[j] = values[starts[j]]
        values[starts[j] : starts[j + 1]] -= first[j]
    values *= np.sqrt(weights)[columns.indices]
    intercept_column = intercept * np.sqrt(weights / weights.sum())
    shifts = columns @ intercept_column
    native.squared_norms(values, starts, norms)
    design = Design(columns, intercept_column, shifts, np.maximum(norms - shifts**2, 0))
    return design, first + shifts / np.sqrt(weights.sum())


def _require_range(design: Design, name: str) -> None:
    with np.errstate(over="ignore"):
        squares = design.squared_norms + design.shifts**2
    small = np.flatnonzero(squares < MIN_SUM_OF_SQUARES)
    lost = ~np.isfinite(squares)
    lost[small] = np.sum(design.columns[small] != 0, axis=1) > 0
    if lost.any():
        raise ValueError(
            f"The squares of column {lost.argmax()} of {name} (counted from 0) are beyond the "
            "range of float64. Scale that column."
        )


def _gram_factor(columns: Floats) -> Floats:
    """L with LLᵀ = columns @ columnsᵀ: by Cholesky if well conditioned, and otherwise by QR."""
    gram = columns @ columns.T
    scales = np.sqrt(gram.diagonal())
    if scales.all() and np.linalg.eigvalsh(gram / scales / scales[:, None])[0] > WELL_CONDITIONED:
        return np.ascontiguousarray(np.linalg.cholesky(gram), np.float64)
    return np.asfortranarray(np.linalg.qr(columns.T, mode="r"), np.float64).T
