"""From a formula and two sets of points to a program: how each metric is best computed on them."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gramian._engine.callback import Callback
from gramian._engine.expr import Expr, Function, Metric, Operation, Points, value_of
from gramian._engine.layout import Layout, Sides, as_compressed, as_dense
from gramian._engine.program import Program
from gramian._engine.terms import Op, Term
from gramian._types import Floats, Matrix

Source = TypeVar("Source")
Made = TypeVar("Made")

# Up to this many features, true differences cost no more than expanding the square.
MAX_WIDTH_FOR_DIFFERENCES = 12
# Expanding ‖x − z‖² loses ‖x‖² times the rounding. Past this many length scales from the origin,
# that could leave float32 under two digits of a kernel value, and float64 under eleven.
MAX_SCALES_TO_EXPAND = 50
# The most features of sparse data that are made dense for the sake of their differences.
MAX_FEATURES_TO_SPLIT = 256
# Sparse data up to this wide is made dense where nothing but true differences will do.
MAX_WIDTH_TO_FILL = 512
# An expanded squared distance under this share of the squared norms has lost too many digits.
CLOSE = 1e-4
_ROOTS = Op.SQRT, Op.REAL_POWER
_NEVER_NEGATIVE = *_ROOTS, Op.EXP, Op.MATERN


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def bind(expr: Expr, values: Sequence[Any], left: Matrix, right: Matrix) -> Program:
    """The formula with these values of its parameters, for each left point with each right one."""
    try:
        return Binder(values, Sides(left, right), {}).program(expr)
    except (OverflowError, ZeroDivisionError):
        raise out_of_range() from None


class Binder:
    """Lists a formula's terms. Equal ones are computed once, wherever they appear.

    A method that has a metric's name adds the terms for it, and returns the place of the last.
    """

    def __init__(self, values: Sequence[Any], sides: Sides, shared: dict[Any, Any]) -> None:
        """`shared` keeps the mapped points and the layouts, also for other programs on `sides`."""
        self.values, self.input, self._shared = values, sides, shared
        self.terms: list[Term] = []
        self._places: dict[Hashable, int] = {}

    def program(self, expr: Expr) -> Program:
        self.place(expr)
        return Program(self.terms)

    def place(self, expr: Expr) -> int:
        """Of the term that has the value of `expr`."""
        if (place := self._places.get(expr)) is None:
            if isinstance(expr, Operation):
                place = self.operation(expr)
            elif isinstance(expr, Metric):
                place = self.metric(expr)
            else:
                assert isinstance(expr, Function)
                place = self._callback(self.sides(expr.points), expr.function)
            self._places[expr] = place
        return place

    def operation(self, expr: Operation) -> int:
        a, b = self.coefficients(expr)
        if expr.op in _ROOTS and self._may_be_negative(expr.operands[0]):
            power = a if expr.op is Op.REAL_POWER else 0.5
            checked = partial(_checked_power, expr.operands[0], self.values, power)
            return self._callback(self.input, checked)
        return self._add(Term(expr.op, tuple(map(self.place, expr.operands)), a, b))

    def coefficients(self, expr: Operation) -> tuple[float, float]:
        a, b = value_of(expr.a, self.values), value_of(expr.b, self.values)
        if not (isinstance(a + b, float) and math.isfinite(a + b)) and expr.op is not Op.DIVIDE:
            raise out_of_range()
        return float(a), float(b)

    def metric(self, expr: Metric) -> int:
        place: int = getattr(self, expr.name)(self.sides(expr.points), expr.scale(self.values))
        return place

    def sides(self, points: Points) -> Sides:
        """The points after their maps. Equal maps are applied once."""
        if points.source is None or points.step is None:
            return self.input
        source, argument = self.sides(points.source), value_of(points.argument, self.values)
        if (key := (source, points.step, self.identity(points, argument))) not in self._shared:
            if isinstance(argument, Expr):
                inner = Binder(self.values, self.input, self._shared)
                argument = inner.program(argument).diagonal_for
            step = points.step(argument, source.right)
            self._shared[key] = Sides(*source.after(step, step.roundings))
        sides: Sides = self._shared[key]
        return sides

    def identity(self, points: Points, argument: Any) -> Hashable:
        """Equal for maps of one class that do the same."""
        if isinstance(argument, np.ndarray):
            return argument.tobytes()
        return argument if isinstance(argument, str | float | int | None) else id(argument)

    def dot(self, sides: Sides, scale: float) -> int:
        return self._read(Op.DOT, self._once(Layout.of, sides))

    def l1_distance(self, sides: Sides, scale: float) -> int:
        return self._read(Op.ABSOLUTE_DIFFERENCES, self._centered(sides))

    def chi_squared(self, sides: Sides, scale: float) -> int:
        return self._read(Op.CHI_SQUARED, self._once(Layout.of, sides))

    def minimum(self, sides: Sides, scale: float) -> int:
        return self._read(Op.MINIMUM, self._once(Layout.of, sides))

    def tanimoto(self, sides: Sides, scale: float) -> int:
        return self._read(Op.TANIMOTO, self._once(Layout.of, sides), 0.0, self.dot(sides, 0))

    def distance(self, sides: Sides, scale: float) -> int:
        """From true differences, since a square root magnifies what expanded norms lose."""
        if (layout := self._centered(sides)).is_dense:
            squares = self._read(Op.SQUARED_DIFFERENCES, layout, scale)
        elif sides.right.shape[1] <= MAX_WIDTH_TO_FILL:
            squares = self._read(Op.SQUARED_DIFFERENCES, self._once(Layout.filled, sides), scale)
        else:
            rows = Sides(*sides.after(as_compressed))
            longest = int(np.diff(as_compressed(rows.right).indptr).max(initial=0))
            squares = self._callback(rows, _sparse_squared_distances, 2 * (longest + 2) / CLOSE)
        return self._add(Term(Op.SQRT, (squares,)))

    def differences(self, sides: Sides, scale: float) -> int:
        """‖x − z‖² for a function that is flat at zero, so that sparse rows may be expanded."""
        if (layout := self._centered(sides)).is_dense:
            return self._read(Op.SQUARED_DIFFERENCES, layout, scale)
        return self.squared_distance(sides, scale)

    def squared_distance(self, sides: Sides, scale: float) -> int:
        """As ‖x‖² + ‖z‖² − 2xᵀz, for the features where that is accurate near `scale`."""
        layout, width = self._centered(sides), sides.right.shape[1]
        if width <= MAX_WIDTH_FOR_DIFFERENCES:
            return self._read(Op.SQUARED_DIFFERENCES, layout, scale)
        layout = self._once(Layout.sparse_after_shift, layout)
        limit, far = MAX_SCALES_TO_EXPAND * scale, np.empty(0, np.int64)
        ranges = partial(self._once, Layout.feature_ranges, layout)
        if layout.is_dense:
            if layout.reach() * math.sqrt(width) > limit and np.linalg.norm(ranges()) > limit:
                return self._read(Op.SQUARED_DIFFERENCES, layout, scale)
        elif layout.reach() > limit:
            far = np.flatnonzero(ranges() > limit)
            far = far[np.argsort(-ranges()[far])[:MAX_FEATURES_TO_SPLIT]]
        # Apart from the numbers, indicators are faster, and their expansion is exact.
        apart = layout.numbers_among_indicators()
        if not len(apart) and not len(far):
            return self._expanded(layout, scale)
        dense, rest = layout.split(np.union1d(far, apart))
        near = self._read(Op.SQUARED_DIFFERENCES, dense.centered(), scale)
        return self._add(Term(Op.ADD, (near, self._expanded(rest, scale)), 1.0, 1.0))

    def _expanded(self, layout: Layout, scale: float) -> int:
        return self._read(Op.EXPANDED_DISTANCE, layout, scale, self._read(Op.DOT, layout))

    def _centered(self, sides: Sides) -> Layout:
        if sides.right.shape[1] <= MAX_WIDTH_FOR_DIFFERENCES:
            return self._once(Layout.filled, sides)
        layout = self._once(Layout.of, sides)
        return self._once(Layout.centered, layout)

    def _callback(self, sides: Sides, function: Callable[..., Any], roundings: float = 0.0) -> int:
        """Python gets both sides in the right one's storage."""
        step = _dense_floats if isinstance(sides.right, np.ndarray) else as_compressed
        source = Callback(*sides.after(step), function=function)
        return self._add(Term(Op.CALLBACK, (), roundings, 0.0, source))

    def _read(self, op: Op, layout: Layout, scale: float = 0.0, *operands: int) -> int:
        """The scale changes no value, so terms that differ in it alone are one."""
        scale = float(scale) if scale < math.inf else 0.0
        return self._add(Term(op, operands, scale, 0.0, layout), (op, layout))

    def _add(self, term: Term, key: Hashable = None) -> int:
        place = self._places.setdefault(key or term, len(self.terms))
        if place == len(self.terms):
            self.terms.append(term)
        return place

    def _once(self, make: Callable[[Source], Made], source: Source) -> Made:
        if (made := self._shared.get(key := (make, source))) is None:
            made = self._shared[key] = make(source)
        return made

    def _may_be_negative(self, expr: Expr) -> bool:
        """False only where the form of `expr` and the signs of its coefficients rule it out."""
        if not isinstance(expr, Operation):
            return not isinstance(expr, Metric) or expr.name in ("dot", "tanimoto")
        a, b = self.coefficients(expr)
        if expr.op in _NEVER_NEGATIVE or (expr.op is Op.POWER and a % 2 == 0):
            return False
        return expr.op is Op.SIN or min(a, b) < 0 or any(map(self._may_be_negative, expr.operands))


def out_of_range() -> ValueError:
    return ValueError(
        "A number in the kernel's formula overflows or is undefined: one of its parameters is too "
        "small or too large."
    )


def _dense_floats(X: Matrix) -> Floats:
    return np.asarray(as_dense(X), float)


def _checked_power(base: Expr, values: Sequence[Any], power: float, X: Matrix, Z: Matrix) -> Floats:
    if (least := (block := bind(base, values, X, Z).matrix()).min(initial=0)) < 0:
        raise ValueError(
            f"The power {power:g} is a fraction and needs a base of at least 0, but some rows give "
            f"{least:.3g}. Use a whole power, or keep the base positive: for a polynomial kernel, "
            "raise coef0 or scale the features to [0, 1]."
        )
    return np.power(block, power, out=block)


def _sparse_squared_distances(X: Any, Z: Any) -> Floats:
    """Expanded for most pairs, and from differences for the close ones."""
    # A sparse product allocates for every feature, even those that no row has.
    used = np.union1d(X.indices, Z.indices)
    X, Z = (
        type(A)((A.data, used.searchsorted(A.indices), A.indptr), (A.shape[0], len(used)))
        for A in (X, Z)
    )
    norms = X.power(2).sum(axis=1)[:, None] + Z.power(2).sum(axis=1)
    squares: Floats = norms - 2 * (X @ Z.T).toarray()
    rows, columns = np.nonzero(squares < CLOSE * norms)
    squares[rows, columns] = (X[rows] - Z[columns]).power(2).sum(axis=1)
    return squares
