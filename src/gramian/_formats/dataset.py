"""Points with their targets, whichever file they came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._types import Matrix

REAL_KINDS = "biuf"


@dataclass(frozen=True)
class Dataset:
    X: Matrix
    y: NDArray[Any] | None
    test: "Dataset | None" = None
    #: The LIBSVM index of X's first column. None where the source was not LIBSVM text.
    base: int | None = None


def checked_dataset(X: NDArray[Any], y: NDArray[Any] | None, X_name: str, y_name: str) -> Dataset:
    """Arrays from a file as a data set. Images become rows, and targets may be class names."""
    if X.ndim < 2:
        raise ValueError(f"{X_name} has shape {X.shape}, but needs both rows and columns.")
    if X.size == 0:
        raise ValueError(f"{X_name} has no {'columns' if len(X) else 'rows'}.")
    X = X.reshape(len(X), -1)
    check_numbers(X, X_name)
    if y is None:
        return Dataset(X, None)
    if y.shape not in ((len(X),), (len(X), 1)):
        raise ValueError(
            f"{y_name} has shape {y.shape}, but needs one value for each of {len(X)} rows."
        )
    if y.dtype.kind == "S":
        y = np.strings.decode(y, errors="backslashreplace")
    if y.dtype.kind != "U":
        check_numbers(y.ravel(), y_name)
    return Dataset(X, y.ravel())


def check_numbers(array: NDArray[Any], name: str) -> None:
    """Refuse a vector or a matrix that holds anything but finite real numbers."""
    if array.dtype.kind not in REAL_KINDS:
        raise ValueError(f"{name} holds values of type {array.dtype}, not real numbers.")
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        place = np.unravel_index(finite.argmin(), array.shape)
        raise not_finite(name, float(array[place]), *place)


def not_finite(name: str, value: float, *place: int | np.integer[Any]) -> ValueError:
    where = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), place, strict=False))
    kind = "NaN" if np.isnan(value) else "infinite"
    return ValueError(f"{name}, {where} (counted from 0): the value is {kind}.")
