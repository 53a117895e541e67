"""Checks the data that estimators are given, with errors that name the place."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from gramian._types import Floats, Matrix


def checked_points(estimator: Any, X: Any, *, fitting: bool) -> Matrix:
    """X as a finite array or CSR matrix. Its dtype and order stay, since a copy would be wasted."""
    points: Matrix = validate_data(
        estimator, X, reset=fitting, accept_sparse="csr", ensure_all_finite=False
    )
    if not isinstance(points, np.ndarray) and not points.has_canonical_format:
        # Entries that name the same cell mean their sum.
        points = points.copy()
        points.sum_duplicates()
    require_finite(points, "X")
    return points


def checked_target(estimator: Any, y: Any, rows: int, *, numeric: bool) -> NDArray[Any]:
    require_target(estimator, y)
    target: NDArray[Any] = column_or_1d(y, warn=True, dtype=np.float64 if numeric else None)
    require_length(target, "y", rows)
    require_finite(target, "y")
    return target


def checked_weights(sample_weight: Any, rows: int) -> Floats:
    """One weight for each row. Zero, as any negative weight becomes, removes its row."""
    if sample_weight is None:
        return np.ones(rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, ensure_all_finite=False)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must have one dimension, not shape {weights.shape}.")
    require_length(weights, "sample_weight", rows)
    require_finite(weights, "sample_weight")
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return np.asarray(np.maximum(weights, 0))


def require_target(estimator: Any, y: Any) -> None:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def require_square(matrix: Matrix) -> None:
    rows, columns = matrix.shape
    if rows != columns:
        raise ValueError(
            f"Precomputed matrix must be a square matrix. Input is a {rows}x{columns} matrix."
        )


def require_length(values: NDArray[Any], name: str, rows: int) -> None:
    if len(values) != rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {rows} rows, "
            f"but {name} has {len(values)}."
        )


def require_finite(array: Matrix, name: str) -> None:
    values = array if isinstance(array, np.ndarray) else array.data
    if values.dtype.kind == "O":
        bad = (values != values) | np.equal(values, None)  # type: ignore[call-overload]
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            if values.dtype.kind != "f" or np.isfinite(values.sum()):
                return
        bad = ~np.isfinite(values)
    if not bad.any():
        return
    first = int(bad.argmax())
    if isinstance(array, np.ndarray):
        place = np.unravel_index(first, array.shape)
    else:
        place = (array.indptr.searchsorted(first, "right") - 1, array.indices[first])
    where = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), place, strict=False))
    what = "infinity" if values.flat[first] in (np.inf, -np.inf) else "NaN"
    raise ValueError(
        f"Input {name} contains {what} at {where} (counted from 0). Replace such values, for "
        "example with sklearn.impute.SimpleImputer, or leave their rows out."
    )


def checked_block(block: Any, shape: tuple[int, int]) -> Floats:
    """What a user's kernel function returned, as a finite matrix."""
    values = np.asarray(block.toarray() if hasattr(block, "toarray") else block, np.float64)
    if values.shape != shape:
        raise ValueError(
            f"The kernel function returned shape {values.shape}, but for {shape[0]} and "
            f"{shape[1]} rows it must return shape {shape}."
        )
    require_finite(values, "from the kernel function")
    return values


@contextlib.contextmanager
def unchanged_on_failure(estimator: Any) -> Iterator[None]:
    """A fit that fails or is interrupted leaves the estimator as it was."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise
