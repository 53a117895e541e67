"""What all audits share: their findings, their checks of the data, and products with K."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator

from gramian._engine.arrays import evaluate
from gramian._engine.layout import as_dense
from gramian._runtime.thread_pool import ThreadPool
from gramian._types import Floats, Indices, Matrix
from gramian._validation import inputs
from gramian.kernels import Kernel

EPSILON = float(np.finfo(float).eps)
# Two float64 computations of one sum differ by under this fraction of its terms' total size.
ROUNDING = 1e-12
# A coefficient or a sum that is within this fraction of its bound is on it.
NEARLY = 1e-9
# Rounding excuses a violation that exceeds its limit by up to this fraction. Past that, nothing
# shows that the limit is met.
EXCUSED = 0.1
# Where the gap decides, one that exceeds `tol` by this fraction of the objective proves nothing.
LARGE_GAP = 5e-3
# K is computed in squares of this side, which stay in the processor's cache.
SIDE = 384

#: Gives K[rows, columns] for the training rows.
BlockOf = Callable[[Indices, Indices], Floats]


@dataclass(frozen=True)
class Objectives:
    """Of one problem: a pair of classes, a class against the rest, or a target."""

    primal: float
    dual: float | None
    violation: float
    #: What `tol` limits, divided by that limit, and a bound on the rounding of that ratio.
    ratio: float
    ratio_error: float = 0.0
    #: Whether the coefficients meet the dual's constraints.
    feasible: bool = True
    #: How much of `primal` may be rounding.
    rounding_floor: float = 0.0

    @property
    def is_within_tolerance(self) -> bool:
        return bool(self.ratio <= 1 + min(self.ratio_error, EXCUSED))

    @property
    def is_refuted(self) -> bool:
        """Whether no rounding could explain the violation."""
        return not self.ratio <= 1 + self.ratio_error


@dataclass
class Audit:
    problems: list[Objectives] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    #: One row for each row of the data, and one column for each problem that it is in.
    alpha: Floats | None = None
    slack: Floats | None = None
    status: NDArray[np.str_] | None = None
    loo_bound: float | None = None
    #: Whether the problems are all that the model's own certificate covers.
    complete: bool = True
    #: Whether the gap is too large to call the model optimal, although nothing refutes that.
    is_unproved: bool = False
    #: Whether the fit computed its objective from the model itself, with no kernel to round.
    knows_its_objective: bool = False

    def trusted(self, model: BaseEstimator, name: str, used: NDArray[Any]) -> Floats:
        """What the public attribute `name` holds. The model predicts with the copy `used`."""
        shown = getattr(model, name)
        shown = np.asarray(shown.toarray() if hasattr(shown, "toarray") else shown)
        if shown.size == used.size and np.array_equal(shown.flat, used.astype(shown.dtype).flat):
            return used
        self.faults.append(f"{name} was changed after the fit.")
        usable = shown.size == used.size and np.isfinite(shown).all()
        return shown.astype(float).reshape(used.shape) if usable else used

    def match_centers(
        self, name: str, copies: tuple[Any, Any], points: Any, rows: Indices, is_used: Any = None
    ) -> None:
        """Note a fault unless the public and the private centers are these rows of the data.

        A center that is not used may have been left out when the model was stored.
        """
        shape = len(rows), points.shape[1]
        used = np.arange(len(rows)) if is_used is None else np.flatnonzero(is_used)
        for centers in copies:
            if np.shape(centers) != shape:
                self.faults.append(f"{name} has shape {np.shape(centers)}, not {shape}.")
                return
            own: Any = centers if issparse(centers) else np.asarray(centers)
            if len(differing := differing_rows(own[used], points[rows[used]])):
                self.faults.append(
                    f"{name} differs from X in {len(differing):,} row(s), first at row "
                    f"{rows[used][differing].min()}: the model was altered, or trained on other "
                    "data."
                )
                return


class Products:
    """Products with K in plain float64 NumPy, which owe nothing to the native tiles."""

    def __init__(
        self, block: BlockOf, count: int, n_jobs: int | None, diagonal_side: int = 32
    ) -> None:
        """The diagonal is read from squares of `diagonal_side`."""
        self._diagonal_side = diagonal_side
        self.block, self._count, self._pool = block, count, ThreadPool(n_jobs)
        #: The largest Σ|k·coefficient| so far, which sets the scale of the rounding.
        self.magnitude = 0.0

    @classmethod
    def of(cls, kernel: Kernel | None, points: Any, n_jobs: int | None) -> "Products":
        """Without a kernel, `points` is the matrix itself."""
        program = None if kernel is None else kernel._bind(points, points)

        def block(rows: Indices, columns: Indices) -> Floats:
            if program is None:
                return dense(points[rows[:, None], columns])
            return evaluate(program, rows, columns)

        return cls(block, points.shape[0], n_jobs)

    def __call__(
        self, columns: Indices, coefficients: Floats, rows: Indices | None = None
    ) -> Floats:
        """coefficients @ K[columns, rows]: one row for each row of coefficients."""
        wanted = np.arange(self._count) if rows is None else rows
        used = coefficients.any(axis=0)
        columns, coefficients = columns[used], coefficients[:, used]
        sums, sizes = np.zeros((len(coefficients), len(wanted))), np.zeros(len(wanted))

        def add(own: Indices) -> None:
            for some in runs(np.arange(len(columns))):
                with np.errstate(all="ignore"):
                    block = self.block(wanted[own], columns[some])
                    sums[:, own] += coefficients[:, some] @ block.T
                    sizes[own] += np.abs(block) @ np.abs(coefficients[:, some]).max(axis=0)

        self._pool.map(add, runs(np.arange(len(wanted))))
        self.magnitude = max(self.magnitude, sizes.max(initial=0))
        return sums

    def diagonal(self, rows: Indices) -> Floats:
        squares = (self.block(own, own) for own in runs(rows, self._diagonal_side))
        return np.concatenate([np.empty(0), *(square.diagonal().copy() for square in squares)])


def runs(rows: Indices, length: int = SIDE) -> list[Indices]:
    return [rows[start : start + length] for start in range(0, len(rows), length)]


def dense(X: Matrix) -> Floats:
    return np.asarray(as_dense(X), float)


def checked_columns(model: BaseEstimator, y: Any, rows: int, outputs: int) -> Floats:
    targets = inputs.checked_targets(model, y, rows).reshape(rows, -1).astype(float)
    if targets.shape[1] != outputs:
        raise ValueError(f"y has {targets.shape[1]} column(s), but the model has {outputs}.")
    return targets


def require_rows(points: Any, rows: int) -> None:
    if points.shape[0] != rows:
        raise ValueError(
            f"X has {points.shape[0]:,} rows, but the model was trained on {rows:,}. A certificate "
            "concerns the training data: give all of its rows, in their order."
        )


def class_numbers(model: BaseEstimator, y: NDArray[Any], weights: Floats) -> tuple[Indices, Floats]:
    """Each row's place in `classes_`, and weights that leave out the classes that the fit did."""
    names, numbers = np.unique(y, return_inverse=True)
    places = {name: place for place, name in enumerate(model.classes_.tolist())}
    labels = np.array([places.get(name, -1) for name in names.tolist()])[numbers]
    given = getattr(model, "class_weight", None)
    for name in np.unique(y[(labels < 0) & (weights > 0)]).tolist():
        if not (isinstance(given, dict) and given.get(name) == 0):
            raise ValueError(f"y holds {name!r}, but the model's classes are {list(places)}.")
    return np.maximum(labels, 0), weights * (labels >= 0)


def differing_rows(ours: Matrix, theirs: Matrix) -> Indices:
    """Scaling the same data again may round it differently, and that is no difference."""
    convert: Any = csr_array if issparse(ours) or issparse(theirs) else np.asarray
    one, other = convert(ours, dtype=float), convert(theirs, dtype=float)
    distances, sizes = (np.ravel(abs(part).sum(axis=1)) for part in (one - other, other))
    return np.flatnonzero(~(distances <= ROUNDING * sizes))
