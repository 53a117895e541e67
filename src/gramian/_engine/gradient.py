"""The gradient of Σ Wᵢⱼ k(xᵢ, xⱼ) by a formula's parameters, and by the points.

One native pass over the tiles (native/gradient.hpp) gives the derivatives by each operation's
coefficients and by the mapped points. The chain rule takes them on from there.
"""

import functools
import math
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramian._engine.binding import Binder
from gramian._engine.expr import Constant, Expr, Function, Metric, Operation, Points
from gramian._engine.layout import Layout, Sides, as_dense
from gramian._engine.terms import Term
from gramian._engine.tiles import STRIP
from gramian._runtime.thread_pool import ThreadPool
from gramian._types import Floats, Matrix

# The strips of columns are dealt into this many groups, each with sums of its own. So no bit
# depends on how threads share them.
GROUPS = 16
# Of a complex step, relative to the parameter. Its square is far below rounding.
STEP = 1e-20


class Gradient(NamedTuple):
    #: For each parameter, an array in the shape of its value.
    by_value: list[Floats]
    #: In the shape of the points, if it was asked for.
    by_input: Floats | None


def gradient(
    expr: Expr,
    values: Sequence[Any],
    X: Matrix,
    weights: Floats,
    pool: ThreadPool,
    by_input: bool = False,
    deadline: float = math.inf,
) -> Gradient:
    """W is symmetric, and `weights` holds its lower triangle.

    Callbacks count as constants. Where a distance has no derivative, at equal points, zero serves.
    """
    with np.errstate(all="ignore"):
        binder = _Differentiator(values, X, by_input)
        program = binder.program(expr)
        tiles, instructions = program.tiles(np.float64), program.instructions(keep_all=True)
    ids = np.arange(count := X.shape[0])
    starts = range(0, count, STRIP)
    shapes = [own.right.shape if own in binder.moving else (0, 0) for own in program.layouts]

    def sums_of(group: int) -> list[Floats]:
        by_coefficient, by_point = np.zeros(2 * len(instructions)), list(map(np.zeros, shapes))
        for start in starts[group::GROUPS]:
            pool.check(deadline)
            pairs = ids[start:], ids[start : start + STRIP]
            tiles.add_gradient(instructions, *pairs, weights, by_coefficient, by_point)
        return [by_coefficient, *by_point]

    groups = pool.map(sums_of, range(min(GROUPS, len(starts))))
    by_coefficient, *by_point = (
        functools.reduce(operator.iadd, own) for own in zip(*groups, strict=True)
    )
    with np.errstate(all="ignore"):
        by_term = by_coefficient.reshape(-1, 2)
        for operation, place in binder.operations:
            binder.chain(operation.a, by_term[place, 0])
            binder.chain(operation.b, by_term[place, 1])
        found = zip(program.layouts, by_point, strict=True)
        adjoints = {binder.moving[layout]: own for layout, own in found if own.size}
        binder.pull_back(adjoints, pool)
    return Gradient(binder.by_value, adjoints.get(binder.input))


def derivatives(number: Any, values: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """By each parameter p that a `Number` depends on, with p's place.

    ∂f/∂p is Im f(p + ih)/h, to rounding (Squire & Trapp, SIAM Review 40, 1998).
    """
    for place in number.parameters if isinstance(number, Constant) else ():
        moved = list(values)
        step = STEP * (abs(moved[place]) + (moved[place] == 0))
        moved[place] = moved[place] + 1j * step
        yield place, number.of(moved).imag / step


class _Differentiator(Binder):
    """Keeps apart the terms whose numbers are only equal, and stores moving points densely."""

    def __init__(self, values: Sequence[Any], X: Matrix, by_input: bool) -> None:
        super().__init__(values, Sides(X, X), {})
        self._by_input = by_input
        self.by_value = [np.zeros(np.shape(value)) for value in values]
        self.operations: list[tuple[Operation, int]] = []
        #: The layouts whose points need a gradient, each with the points that it stores.
        self.moving: dict[Layout, Sides] = {}
        #: The mapped points that need a gradient, each after its source.
        self._mapped: dict[Sides, Points] = {}

    def place(self, expr: Expr) -> int:
        if self._by_input and isinstance(expr, Function):
            raise ValueError("A kernel written in Python has no gradient by the points.")
        return super().place(expr)

    def operation(self, expr: Operation) -> int:
        term = Term(expr.op, tuple(map(self.place, expr.operands)), *self.coefficients(expr))
        self.operations.append((expr, place := self._add(term, key=expr)))
        return place

    def metric(self, expr: Metric) -> int:
        if not self._moves(expr.points):
            return super().metric(expr)
        sides = self.sides(expr.points)
        self.moving[layout := self._once(Layout.filled, sides)] = sides
        # The other metrics take the layout that they find here.
        self._shared[Layout.of, sides] = self._shared[Layout.centered, layout] = layout
        self._shared[Layout.sparse_after_shift, layout] = layout
        if expr.name == "squared_distance":
            return self.differences(sides, 0.0)
        return super().metric(expr)

    def sides(self, points: Points) -> Sides:
        sides = super().sides(points)
        if points.source and self._moves(points):
            self._mapped.setdefault(sides, points)
        return sides

    def identity(self, points: Points, argument: Any) -> Hashable:
        if isinstance(points.argument, Constant):
            return id(points.argument)
        return super().identity(points, argument)

    def chain(self, number: Any, adjoint: Any) -> None:
        """Add adjoint · ∂number/∂p to each parameter's gradient."""
        for place, slope in derivatives(number, self.values):
            total = self.by_value[place]
            total += adjoint * slope if total.ndim else np.sum(adjoint * slope)

    def pull_back(self, adjoints: dict[Sides, Floats], pool: ThreadPool) -> None:
        """Take the gradients by mapped points back through their maps, the last first."""
        for sides, points in reversed(self._mapped.items()):
            assert points.source is not None
            source, adjoint = super().sides(points.source), adjoints.pop(sides)
            if isinstance(points.argument, Expr):
                # The normalizer f = k(x, x)^−½ has the slope −f³/2.
                by_diagonal = (-adjoint * np.asarray(sides.right) ** 3 / 2)[:, 0]
                by_rows = self._through_diagonal(points.argument, by_diagonal, pool)
            else:
                step: Any = sides.steps[-1]
                by_rows, by_argument = step.pullback(as_dense(source.right), adjoint)
                self.chain(points.argument, by_argument)
            if self._moves(points.source):
                adjoints[source] = adjoints.get(source, 0) + by_rows

    def _through_diagonal(self, expr: Expr, weights: Floats, pool: ThreadPool) -> Any:
        """Add the gradient of Σ weightᵢ · k(xᵢ, xᵢ), and return that by the points."""
        parts = []
        for rows in (slice(start, start + STRIP) for start in range(0, len(weights), STRIP)):
            X, W = self.input.right[rows], np.diag(weights[rows])
            parts.append(part := gradient(expr, self.values, X, W, pool, self._by_input))
            for total, own in zip(self.by_value, part.by_value, strict=True):
                total += own
        return self._by_input and np.vstack([np.asarray(part.by_input) for part in parts])

    def _moves(self, points: Points) -> bool:
        if points.source is None:
            return self._by_input
        varies = isinstance(points.argument, Constant) and bool(points.argument.parameters)
        return varies or isinstance(points.argument, Expr) or self._moves(points.source)
