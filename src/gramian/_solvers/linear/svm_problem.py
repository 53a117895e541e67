"""The problem of a linear SVM, and what a point proves about it.

The primal is P(w) = ½‖w‖² + Σ costᵢ·lossᵢ(w·xᵢ). Its Fenchel dual has a variable uᵢ for each row:
D(u) = −½‖v‖² − Σ costᵢ·lossᵢ*(−uᵢ), with v = Σ costᵢ uᵢ xᵢ. With the penalty ‖w‖₁, the first term
of D becomes the constraint ‖v‖∞ ≤ 1. native/linear_svm.hpp has the losses and their conjugates.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gramian._engine.layout import as_compressed, is_mostly_zero
from gramian._gram.gram import EPSILON
from gramian._native import native
from gramian._native.loops import LossArrays, Team
from gramian._runtime.caching import cached_property
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.certificate import Certificate
from gramian._types import Floats, Indices, Mask, Matrix

# Reading a value from memory, and one row's loss, in `ThreadPool`'s units of work.
WORK_PER_VALUE, WORK_PER_LOSS = 10, 50
# A sum over rows is cut into blocks by the data alone, so that threads don't change its bits.
VALUES_PER_BLOCK, MAX_BLOCKS = 1 << 16, 256
MAX_GRAM_BLOCKS, MAX_GRAM_VALUES = 16, 1 << 22
# Nanoseconds for each entry of a row's outer product: by BLAS, and by scattered additions.
DENSE_OUTER_NS, SPARSE_OUTER_NS = 0.03, 0.35
# A task of about this many nanoseconds keeps Ctrl-C prompt, and its rows in the cache.
GRAM_TASK_NS, MIN_GRAM_ROWS = 2e5, 512


class BiasedRows:
    """The rows of X in float64, each followed by the constant feature `bias`."""

    def __init__(self, X: Matrix, bias: float, pool: ThreadPool) -> None:
        self.count, self.columns, self.bias, self.pool = X.shape[0], X.shape[1] + 1, bias, pool
        self.X: Matrix
        if isinstance(X, np.ndarray) and not is_mostly_zero(X):
            self.X = np.ascontiguousarray(X, np.float64)
            arrays = self.X.ravel(), np.empty(0, np.int32), np.empty(0, np.int64)
            self.longest_row, squares = self.columns, math.inf
        else:
            self.X = stored = as_compressed(X)
            starts = stored.indptr.astype(np.int64)
            features = np.ascontiguousarray(stored.indices, np.int32)
            arrays = np.ascontiguousarray(stored.data), features, starts
            lengths = np.diff(starts) + 1.0
            self.longest_row, squares = int(lengths.max()), lengths @ lengths / self.count
        self.native = native.new_biased_rows(*arrays, self.count, X.shape[1], bias)
        self.values_per_row = len(arrays[0]) / self.count + 1
        dense_ns = DENSE_OUTER_NS * self.columns**2 + self.columns
        #: What a row adds to the time of `gram`.
        self.outer_ns = min(dense_ns, SPARSE_OUTER_NS * squares)
        self._has_sparse_gram = self.outer_ns < dense_ns
        self.all = np.arange(self.count)
        self.squared_norms = np.empty(self.count)
        largest = np.zeros((self.blocks(self.count), self.columns))
        native.measure_rows(self.native, self.squared_norms, largest, self._team(self.count))
        #: The largest magnitude in each column.
        self.largest: Floats = largest.max(axis=0)

    def blocks(self, rows: int) -> int:
        values = rows * self.values_per_row
        return min(MAX_BLOCKS, 1 + int(values / (VALUES_PER_BLOCK + 4 * self.columns)))

    def multiply(self, w: Floats, rows: Indices | None = None, where: Mask | None = None) -> Floats:
        """Xwᵀ, with a column for each row of w. Entries outside `where` are zero."""
        rows = self.all if rows is None else rows
        out = (np.empty if where is None else np.zeros)((len(rows), len(w)))
        wanted = np.empty(0, bool) if where is None else where.ravel()
        team = self._team(out.size)
        native.multiply_rows(self.native, rows, w.ravel(), wanted, out.ravel(), team)
        return out

    def combine(self, weights: Floats, rows: Indices | None = None) -> Floats:
        """weightsᵀX. A weight of zero costs nothing."""
        rows = self.all if rows is None else rows
        sums = np.zeros((self.blocks(len(rows)), weights.shape[1] * self.columns))
        native.combine_rows(self.native, rows, weights.ravel(), sums, self._team(weights.size))
        return np.asarray(sums.sum(axis=0)).reshape(-1, self.columns)

    def gram(self, rows: Indices, weights: Floats, deadline: float) -> Floats:
        """Σ weightᵢ xᵢxᵢᵀ over these rows, for weights that are not negative."""
        step = max(MIN_GRAM_ROWS, int(GRAM_TASK_NS / self.outer_ns))
        blocks = max(1, min(MAX_GRAM_BLOCKS, MAX_GRAM_VALUES // self.columns**2))

        def add_up(first: int) -> Floats:
            total = np.zeros((self.columns, self.columns))
            for start in range(first, len(rows), blocks * step):
                self.pool.check(deadline)
                some, own = rows[start : start + step], weights[start : start + step]
                if self._has_sparse_gram:
                    native.add_outer_rows(self.native, some, own, total)
                else:
                    block = np.empty((len(some), self.columns))
                    native.gather_rows(self.native, some, np.sqrt(own), block)
                    total += block.T @ block
            return total

        total, *others = self.pool.map(add_up, range(0, max(1, len(rows)), step)[:blocks])
        for other in others:
            total += other
        return total + np.tril(total, -1).T if self._has_sparse_gram else total

    def _team(self, rows: int) -> Team:
        return self.pool.team(WORK_PER_VALUE * rows * self.values_per_row)


@dataclass(frozen=True)
class MarginLoss:
    """max(0, |y − f| − ε) or its square, or with several outputs Crammer and Singer's hinge."""

    #: y, which is ±1 for a one-sided loss, and the number of the class for several outputs.
    target: Floats
    cost: Floats
    epsilon: float = 0.0
    squared: bool = False
    #: Whether only y·f < 1 counts, as in the hinge.
    one_sided: bool = False
    outputs: int = 1

    @property
    def arrays(self) -> LossArrays:
        return self.target, self.cost, self.epsilon, self.squared, self.one_sided, self.outputs

    @property
    def ridge(self) -> float:
        """The second derivative of the loss's conjugate."""
        return 0.5 if self.squared else 0.0

    @cached_property
    def scale(self) -> float:
        """The unit of f: the margin of a classifier, and the mean of |y| in regression."""
        if self.one_sided or self.outputs > 1:
            return 1.0
        return float(self.cost @ np.abs(self.target) / self.cost.sum()) or 1.0

    @cached_property
    def indicators(self) -> Mask:
        """[m = y], for each row and class m."""
        return np.asarray(self.target[:, None] == np.arange(self.outputs))

    def curved(self, u: Floats) -> Mask:
        """Which entries of u change with f. Their rows make up the generalized Hessian."""
        if self.outputs > 1:
            free = u < self.indicators
            return np.asarray(free & (free.sum(axis=1, keepdims=True) > 1))
        inside = u != 0 if self.one_sided or self.epsilon else np.ones(u.shape, bool)
        return np.asarray(inside if self.squared else inside & (np.abs(u) < 1))

    @staticmethod
    def on_face(change: Floats, curved: Mask) -> Floats:
        """The projection of a change of u on those that move its curved entries alone."""
        change = change * curved
        if change.shape[1] > 1:
            counts = np.maximum(curved.sum(axis=1, keepdims=True), 1)
            change -= curved * (change.sum(axis=1, keepdims=True) / counts)
        return change

    def off_slope(self, f: Floats, u: Floats, error: float) -> Indices:
        """The rows whose u is not minus the slope of the loss at all points within `error` of f."""
        if self.outputs > 1:
            near = (scores := f + ~self.indicators) >= scores.max(axis=1, keepdims=True) - error
            return np.flatnonzero((u != self.indicators - near.astype(float)).any(axis=1))
        y, found = self.target, np.zeros(len(f), bool)
        for residual in (y - f[:, 0] - error, y - f[:, 0] + error):
            outside = (y * residual > 0) if self.one_sided else np.abs(residual) > self.epsilon
            found |= (u[:, 0] != np.sign(residual) * outside) | (self.squared & outside)
        return np.flatnonzero(found)


@dataclass(frozen=True)
class PrimalDual:
    """A primal point w with f = Xwᵀ, and a feasible dual point u with v = (cost·u)ᵀX."""

    w: Floats
    f: Floats
    u: Floats
    v: Floats


@dataclass(frozen=True)
class LinearSVMProblem:
    rows: BiasedRows
    loss: MarginLoss
    #: Whether the penalty is ‖w‖₁, which needs a squared loss.
    l1: bool = False

    def zeros(self) -> tuple[Floats, Floats]:
        """w and u."""
        outputs = self.loss.outputs
        return np.zeros((outputs, self.rows.columns)), np.zeros((self.rows.count, outputs))

    def at(self, w: Floats, u: Floats | None = None, f: Floats | None = None) -> PrimalDual:
        """Computes what is not given. A squared loss can take the u that is best for w."""
        if f is None:
            f = self.rows.multiply(w) if w.any() else self.zeros()[1]
        if u is None:
            self.prox(f, f, 0, f, 0, u := np.empty(f.shape))
        return PrimalDual(w, f, u, self.rows.combine(self.loss.cost[:, None] * u))

    def prox(
        self, f: Floats, df: Floats, length: float, center: Floats, rho: float, u: Floats
    ) -> tuple[float, float]:
        """Write to u the maximiser of −u·f − loss*(−u) − ½·rho·‖u − center‖², at f + length·df.

        Returns the first two derivatives in `length` of the maxima, summed with their costs.
        """
        arguments = f.ravel(), df.ravel(), float(length), center.ravel(), float(rho), u.ravel()
        team = self.rows.pool.team(WORK_PER_LOSS * f.size)
        return native.prox_along(self.loss.arrays, *arguments, team)

    def loss_terms(self, f: Floats, u: Floats, error: float = 0) -> tuple[float, float, float]:
        """Σ cost·loss within `error` of f, −Σ cost·loss*(−u), and the largest row's violation."""
        arguments = self.loss.arrays, f.ravel(), u.ravel(), float(error)
        return native.assess_loss(*arguments, self.rows.pool.team(WORK_PER_LOSS * f.size))

    def meets_row_conditions(self, point: PrimalDual, tol: float) -> bool:
        """Whether the point would meet `tol` if w were v."""
        losses, conjugates, violation = self.loss_terms(point.f, point.u)
        gap = losses - conjugates + np.vdot(point.w, point.v)
        primal = np.vdot(point.w, point.w) / 2 + losses
        return bool(violation <= tol * self.loss.scale and gap <= tol * primal / 2)

    def error_of_f(self, w: Floats) -> float:
        """γₙ·Σ|wⱼxⱼ| bounds a dot product's error (Higham 2002, §3.1). y − f adds a rounding."""
        rows, longest = self.rows, math.sqrt(self.rows.squared_norms.max())
        size = min((np.abs(w) @ rows.largest).max(), longest * np.linalg.norm(w))
        return EPSILON * float((rows.longest_row + 4) * size + 2 * np.abs(self.loss.target).max())

    def estimate(self, point: PrimalDual, steps: int) -> Certificate:
        """The objectives and the violation, without regard for rounding."""
        return self._certificate(point, 0, np.zeros(1), 0, steps)

    def prove(self, point: PrimalDual, steps: int) -> Certificate:
        """dual ≤ optimum ≤ P(w) ≤ primal, under the worst rounding. The point comes from `at`."""
        rows, loss = self.rows, self.loss
        mass = float((loss.cost @ np.abs(point.u)).sum())
        blocks = rows.blocks(rows.count)
        error_of_v = EPSILON * (rows.count / blocks + blocks + loss.outputs) * mass * rows.largest
        # The terms are summed in blocks of 4,096 rows, and the penalty over the columns.
        rounding = EPSILON * (min(rows.count, 4096) + rows.count / 4096 + point.w.size + 8)
        found = self._certificate(point, self.error_of_f(point.w), error_of_v, rounding, steps)
        assert found.dual is not None
        largest = np.abs(loss.target).max() if loss.outputs == 1 else 1
        dual = found.dual - rounding * mass * float(largest) * (not self.l1 or bool(found.dual))
        return replace(found, dual=dual)

    def _certificate(
        self, point: PrimalDual, error_of_f: float, error_of_v: Floats, rounding: float, steps: int
    ) -> Certificate:
        w, u, v = point.w, point.u, np.abs(point.v) + error_of_v
        if self.l1:
            losses, conjugates, _ = self.loss_terms(point.f, u / max(1, v.max()), error_of_f)
            primal, dual = np.abs(w).sum() + losses, conjugates
            violation = np.where(w, np.abs(point.v - np.sign(w)), np.abs(point.v) - 1).max()
        else:
            losses, conjugates, of_rows = self.loss_terms(point.f, u, error_of_f)
            primal, square = np.vdot(w, w) / 2 + losses, (1 + rounding) * np.vdot(v, v)
            # D(t·u) ≥ t·conjugates − ½t²‖v‖² for t in [0, 1], which helps an unfinished fit.
            t = 1 if conjugates >= square else max(conjugates, 0) / (square or 1)
            dual = t * conjugates - t * t * square / 2
            stationarity = np.linalg.norm(w - point.v) / (math.sqrt(2 * primal) or 1)
            violation = max(of_rows / self.loss.scale, stationarity)
        primal *= 1 + rounding
        return Certificate(float(primal), float(dual), max(0.0, float(violation)), False, steps)


def kkt_error(certificate: Certificate) -> float:
    """What must fall under `tol`: the violation, and the gap as a fraction of the primal."""
    return max(certificate.violation, (certificate.gap or 0) / (certificate.primal or 1))
