"""Checks the data that estimators are given, with errors that name the place."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from narwhals.dependencies import is_polars_dataframe
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import BaseEstimator
from sklearn.utils import multiclass, validation

from gramian._engine.callback import checked_result
from gramian._gram.dask.cluster import released_on_failure
from gramian._gram.sources import Rows, sharded
from gramian._runtime.caching import process_lock
from gramian._types import Floats, Indices, Matrix
from gramian._validation.named_kernels import is_plain_callable, is_precomputed, kernel_object
from gramian.kernels._columns import Schema, as_rows
from gramian.kernels._mercer import (
    is_not_psd,
    require_symmetric_function,
    require_symmetric_matrix,
)

FEW_VALUES = 1 << 14
# Of a Dask array: they show the estimator its features, and a kernel in Python whether it is valid.
FIRST_ROWS = 100


def sklearn_lock() -> contextlib.AbstractContextManager[Any]:
    """scikit-learn's checks use `catch_warnings`, so two at once can leave a filter behind."""
    return process_lock("sklearn")


def _one_at_a_time(check: Callable[..., Any]) -> Callable[..., Any]:
    def locked(*arguments: Any, **options: Any) -> Any:
        with sklearn_lock():
            return check(*arguments, **options)

    return locked


check_array = _one_at_a_time(validation.check_array)
column_or_1d = _one_at_a_time(validation.column_or_1d)
validate_data = _one_at_a_time(validation.validate_data)
check_classification_targets = _one_at_a_time(multiclass.check_classification_targets)


def checked_points(estimator: BaseEstimator, X: Any, *, fitting: bool) -> Matrix:
    """X as a finite array or CSR matrix. Its dtype and order stay, since a copy would be wasted.

    Fitting leaves on the estimator what `own_kernel` needs to know of the data: `_schema` for a
    kernel that picks columns or reads strings, and `_kernel_not_psd` for one that a user wrote.
    It refuses such a kernel, or a precomputed one, that is not symmetric.
    """
    require_local(X, type(estimator).__name__)
    state = vars(estimator)
    if fitting:
        state.pop("_schema", None)
        state.pop("_kernel_not_psd", None)
    kernel = kernel_object(estimator) if fitting else None
    points: Matrix
    if "_schema" in state or (kernel and kernel._picks_columns()):
        points = _read_columns(estimator, X, fitting)
    elif _is_plain(X, 2) and fitting:
        points, estimator.n_features_in_ = X, X.shape[1]
        state.pop("feature_names_in_", None)
    elif _is_plain(X, 2) and _is_as_fitted(state, X):
        points = X
    else:
        points = validated(estimator, X, fitting, accept_sparse="csr")
    if not isinstance(points, np.ndarray) and not points.has_canonical_format:
        # Entries that name the same cell mean their sum.
        points = points.copy()
        points.sum_duplicates()
    require_finite(points, "X")
    if kernel and any(part._is_unproven() for part in kernel._walk()):
        resolved = kernel._resolved(state["_schema"]) if "_schema" in state else kernel
        require_symmetric_function(resolved._matrix, points)
        estimator._kernel_not_psd = is_not_psd(resolved, points)
    elif fitting and is_precomputed(estimator):
        require_square(points)
        require_symmetric_matrix(points, "precomputed kernel")
    return points


def checked_rows(estimator: BaseEstimator, X: Any, *, fitting: bool) -> Rows:
    """As `checked_points`, but a Dask array stays on its cluster, and is checked there."""
    if not is_dask(X):
        return checked_points(estimator, X, fitting=fitting)
    if is_precomputed(estimator) or is_plain_callable(estimator):
        raise ValueError(
            "A precomputed kernel or a plain function is held as one matrix, so it cannot take a "
            "Dask array. Use a named kernel or an object from gramian.kernels, such as "
            "FromFunction(function), or pass X.compute()."
        )
    with released_on_failure():
        rows = sharded(X)
        first = rows[np.arange(min(FIRST_ROWS if fitting else 1, rows.shape[0]))]
        checked_points(estimator, first, fitting=fitting)
        if hasattr(estimator, "_schema"):
            rows = rows.transformed(estimator._schema.read)
        rows.ask(lambda shard: require_finite(shard.points, "X", first_row=shard.first))
    return rows


def validated(estimator: BaseEstimator, X: Any, fitting: bool, **options: Any) -> Matrix:
    """X after scikit-learn's checks, but for that of finite values."""
    options["ensure_all_finite"] = False
    kinds = {kind.to_python() for kind in X.dtypes} if is_polars_dataframe(X) else None
    if kinds and kinds <= {bool, int, float}:
        # Polars converts a whole frame on its thread pool, for which a forked child waits for good.
        validate_data(estimator, X, reset=fitting, skip_check_array=True)
        columns = np.array([column.to_numpy() for column in X.iter_columns()])
        points = check_array(columns.T, input_name="X", estimator=estimator, **options)
    else:
        points = validate_data(estimator, X, reset=fitting, **options)
    return cast(Matrix, points)


def row_count(X: Any) -> int:
    """Of anything that a kernel function may take, such as a list of lists of unequal length."""
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def is_dask(X: Any) -> bool:
    """An xarray has the method even when it is in memory, and then has no graph."""
    return hasattr(X, "__dask_graph__") and X.__dask_graph__() is not None


def require_local(X: Any, who: str) -> None:
    """Converting a Dask collection would gather all of it on this machine, without a word."""
    if is_dask(X):
        raise TypeError(
            f"{who} cannot run on a Dask array. Pass X.compute() if it fits on this machine. "
            "The SVMs, KernelRidge and models with n_centers can fit and predict on a cluster."
        )


def _is_plain(X: Any, dimensions: int, kinds: str = "f") -> bool:
    """Whether scikit-learn's checks would return X as it is.

    They take longer than predicting a row, and their first call longer than a small fit.
    """
    if type(X) is np.ndarray:
        return X.ndim == dimensions and X.dtype.kind in kinds and X.size > 0
    is_csr = type(X) in (csr_array, csr_matrix)
    return is_csr and X.ndim == dimensions == 2 and X.dtype.kind in kinds and min(X.shape) > 0


def _is_as_fitted(state: dict[str, Any], X: Matrix) -> bool:
    return X.shape[1] == state.get("n_features_in_") and "feature_names_in_" not in state


def _read_columns(estimator: BaseEstimator, X: Any, fitting: bool) -> Matrix:
    table = X if hasattr(X, "columns") else as_rows(X)
    validate_data(estimator, table, reset=fitting, skip_check_array=True)
    if not table.shape[0]:
        raise ValueError(f"Found array with 0 sample(s) (shape={table.shape}), but X needs a row.")
    if fitting:
        estimator._schema = Schema.of(estimator.kernel, table)
    points: Matrix = estimator._schema.read(table)
    return points


def checked_target(estimator: BaseEstimator, y: Any, rows: int, *, numeric: bool) -> NDArray[Any]:
    require_target(estimator, y)
    target: NDArray[Any]
    if _is_plain(y, 1, "biuf" if numeric else "biufU"):
        target = np.ascontiguousarray(y, np.float64 if numeric else None)
    else:
        target = column_or_1d(y, warn=True, dtype=np.float64 if numeric else None)
    require_length(target, "y", rows)
    require_finite(target, "y")
    return target


def checked_targets(estimator: BaseEstimator, y: Any, rows: int) -> NDArray[Any]:
    """One numeric target, or a column for each of several. float32 is kept."""
    require_target(estimator, y)
    targets: NDArray[Any] = y
    if not (type(y) is np.ndarray and y.dtype == float and y.ndim in (1, 2) and y.size):
        dtypes = [np.float64, np.float32]
        targets = check_array(y, ensure_2d=False, dtype=dtypes, ensure_all_finite=False)
    require_length(targets, "y", rows)
    require_finite(targets, "y")
    return targets


def numbered_classes(target: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    """The distinct labels of a checked target, and each row's place among them."""
    if target.dtype.kind not in "biufU":
        check_classification_targets(target)
    ordered = np.sort(target)
    classes = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    labels = classes.searchsorted(target)
    # scikit-learn refuses fractions, and warns where most labels are distinct.
    fractional = classes.dtype.kind == "f" and ((classes % 1 != 0) | (abs(classes) > 2**53)).any()
    if target.dtype.kind in "biufU" and (fractional or len(classes) > len(target) // 2):
        check_classification_targets(target)
    return classes, labels


def class_weights(class_weight: Any, classes: NDArray[Any], totals: Floats) -> Floats:
    """What `class_weight` gives each class. `totals` are the sums of their rows' weights."""
    if class_weight == "balanced":
        share = totals.sum() / np.count_nonzero(totals)
        return np.asarray(share / np.where(totals > 0, totals, np.inf))
    given, names = class_weight or {}, classes.tolist()
    # A fold may lack a class, so a stray key is a mistake only beside a class without one.
    if (strays := set(given) - set(names)) and set(names) - set(given):
        raise ValueError(f"class_weight names {list(strays)}, but the classes are {names}.")
    weights = np.array([given.get(name, 1) for name in names], float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, but it is {given}.")
    return weights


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


def require_target(estimator: BaseEstimator, y: Any) -> None:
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


def require_finite(
    array: Matrix,
    name: str,
    first_row: int = 0,
    advice: str = "Replace such values, for example with sklearn.impute.SimpleImputer",
) -> None:
    values = array if isinstance(array, np.ndarray) else array.data
    if values.dtype.kind == "O":
        bad = np.vectorize(_is_missing, [bool])(values)
    elif values.dtype.kind != "f" or _all_finite(values):
        return
    else:
        bad = ~np.isfinite(values)
    if not bad.any():
        return
    first = int(bad.argmax())
    if isinstance(array, np.ndarray):
        place = np.unravel_index(first, array.shape)
    else:
        place = (array.indptr.searchsorted(first, "right") - 1, array.indices[first])
    place = (first_row + place[0], *place[1:])
    where = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), place, strict=False))
    what = "infinity" if values.dtype.kind == "f" and np.isinf(values.flat[first]) else "NaN"
    raise ValueError(
        f"Input {name} contains {what} at {where} (counted from 0). {advice}, or leave their "
        "rows out."
    )


def _all_finite(values: NDArray[Any]) -> bool:
    """A sum needs no memory, but takes longer to set up than a few values take to check."""
    if values.size <= FEW_VALUES:
        return int(np.count_nonzero(np.isfinite(values))) == values.size
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(values.sum()))


def _is_missing(value: Any) -> bool:
    """None, or a value that does not equal itself: NaN says False, and pandas's NA says NA."""
    return value is None or not isinstance(same := value == value, bool | np.bool_) or not same


def checked_block(block: Any, shape: tuple[int, int]) -> Floats:
    """What a user's kernel function returned, as a finite matrix."""
    if isinstance(block, np.ndarray) and block.shape == shape:
        # The whole matrix is at hand, so the error can name the rows.
        require_finite(block, "from the kernel function")
    return checked_result(block, shape, "kernel function")


def checked_gram(block: Any, rows: int) -> Floats:
    """What a user's kernel function returned for the training rows with themselves."""
    values = checked_block(block, (rows, rows))
    # Its own dtype says how much of a difference is rounding.
    require_symmetric_matrix(block if type(block) is np.ndarray else values, "kernel function")
    return values


@contextlib.contextmanager
def unchanged_on_failure(estimator: BaseEstimator) -> Iterator[None]:
    """A fit that fails or is interrupted leaves the estimator as it was."""
    before = dict(vars(estimator))
    try:
        with released_on_failure():
            yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise
