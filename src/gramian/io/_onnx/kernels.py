"""A kernel's formula in the graph: a rule for each metric and for each map of the rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gramian._engine import maps
from gramian._engine.binding import bind
from gramian._engine.expr import Expr, Metric, Operation, Points, value_of
from gramian._engine.terms import ELEMENTWISE, Op
from gramian._types import Floats
from gramian.io._onnx.graph import Value
from gramian.kernels import Kernel
from gramian.kernels._combined import Weighted

ADVICE = "Keep the model with gramian.save or joblib, or train it with numeric built-in kernels."
# Expanding ‖x − z‖² loses ‖x‖² times the rounding. Within this many length scales of the centers'
# middle, a kernel value keeps thirteen digits.
MAX_SCALES_TO_EXPAND = 30


def require_exportable(kernel: Kernel) -> None:
    for part in reversed(list(kernel._walk())):
        if part._reads_strings or part._is_python() or isinstance(part, Weighted):
            cause = "it reads strings" if part._reads_strings else "it runs Python code"
            raise ValueError(f"ONNX cannot hold the kernel {part!r}: {cause}. {ADVICE}")


def values(kernel: Kernel, rows: Value, centers: Floats) -> Value:
    """k(x, z) for each row with each center."""
    expr, symbols = kernel._trace(centers.shape[1])
    return _Translator(symbols.values, _Pairs(rows, centers)).value(expr)


@dataclass(frozen=True)
class _Pairs:
    """Each row with each center or, on the diagonal, with itself. Metrics are named as in Expr."""

    rows: Value
    centers: Floats
    on_diagonal: bool = False

    def dot(self, scale: float = 0) -> Value:
        return self._summed(lambda x, z: x * z) if self.on_diagonal else self.rows @ self.centers.T

    def differences(self, scale: float = 0) -> Value:
        return self._summed(lambda x, z: (x - z) ** 2)

    def distance(self, scale: float) -> Value:
        return self.differences().sqrt()

    def squared_distance(self, scale: float) -> Value:
        """Moving the origin first keeps the digits of data that lies far from it."""
        middle = np.median(self.centers, axis=0)
        far = np.abs(self.centers - middle).max(axis=0) > MAX_SCALES_TO_EXPAND * scale
        if far.all() or self.on_diagonal:
            return self.differences()
        near = _Pairs(self.rows - middle, self.centers - middle)._select(~far)
        norms: Value = (near.rows**2).sum(1, keep=True) + np.square(near.centers).sum(axis=1)
        squares = (norms - near.dot() * 2.0).apply("Max", 0.0)
        return squares + self._select(far).differences() if far.any() else squares

    def l1_distance(self, scale: float) -> Value:
        return self._summed(lambda x, z: abs(x - z))

    def chi_squared(self, scale: float) -> Value:
        return self._summed(lambda x, z: ((x - z) ** 2).over(x + z, where_zero=0.0))

    def minimum(self, scale: float) -> Value:
        return self._summed(lambda x, z: x.apply("Min", z))

    def tanimoto(self, scale: float) -> Value:
        left, dot = (self.rows**2).sum(1, keep=True), self.dot()
        right = left if self.on_diagonal else np.square(self.centers).sum(axis=1)
        return dot.over(left + right - dot, where_zero=1.0)

    def _select(self, mask: Any) -> "_Pairs":
        return _Pairs(self.rows.take(np.flatnonzero(mask)), self.centers[:, mask])

    def _summed(self, term: Callable[[Value, Value], Value]) -> Value:
        """Σᵢ term(xᵢ, zᵢ), with one feature in memory at a time."""
        if self.on_diagonal:
            return term(self.rows, self.rows).sum(1, keep=True)
        zeros = self.rows.take([0]) * np.zeros(len(self.centers))
        features = self.rows.apply("Unsqueeze", [2]).apply("Transpose", perm=[1, 0, 2])
        return self.rows.graph.accumulate(zeros, term, features, self.centers.T)


@dataclass
class _Translator:
    values: Sequence[Any]
    input: _Pairs
    _known: dict[Expr | Points, Any] = field(default_factory=dict)

    def value(self, expr: Expr) -> Value:
        if expr not in self._known:
            if isinstance(expr, Metric):
                pairs = self._pairs(expr.points)
                self._known[expr] = getattr(pairs, expr.name)(expr.scale(self.values))
            elif isinstance(expr, Operation):
                self._known[expr] = self._operation(expr)
            else:
                raise ValueError(f"ONNX cannot hold a kernel that runs Python code. {ADVICE}")
        value: Value = self._known[expr]
        return value

    def _operation(self, expr: Operation) -> Any:
        a, b = (float(value_of(number, self.values)) for number in (expr.a, expr.b))
        operands = list(map(self.value, expr.operands))
        if expr.op is Op.REAL_POWER:
            operands = [_non_negative(operands[0], "A fractional power needs a base ≥ 0")]
        return ELEMENTWISE[expr.op](Value, a, b, *operands)

    def _pairs(self, points: Points) -> _Pairs:
        if points.source is None or points.step is None:
            return self.input
        if points not in self._known:
            source, argument = self._pairs(points.source), value_of(points.argument, self.values)
            if isinstance(argument, Expr):
                diagonal = _Translator(self.values, replace(source, on_diagonal=True))
                rows = _inverse(diagonal.value(argument).sqrt())
                argument = bind(argument, self.values, source.centers, source.centers).diagonal_for
                step = points.step(argument, source.centers)
            else:
                rows = _mapped(step := points.step(argument, source.centers), source)
            self._known[points] = _Pairs(rows, np.asarray(step(source.centers)), source.on_diagonal)
        pairs: _Pairs = self._known[points]
        return pairs


def _mapped(step: maps.RowMap, pairs: _Pairs) -> Value:
    rows = pairs.rows
    match step:
        case maps.Select():
            return rows.take(step.argument)
        case maps.Scale():
            return rows * step.factors
        case maps.NonNegative():
            return _non_negative(rows, "The kernel needs non-negative data")
        case maps.UnitLength():
            return rows * _inverse((rows**2).sum(1, keep=True).sqrt())
        case maps.Circles():
            period = np.full(width := pairs.centers.shape[1], step.argument)
            angles = rows.apply("Mod", period, fmod=1) / period * math.pi
            both = (angles.sin() ** 2 * 2.0).beside((angles * 2.0).sin())
            return both.take(np.arange(2 * width).reshape(2, -1).T.ravel())
    raise ValueError(f"ONNX cannot hold a kernel that runs Python code. {ADVICE}")


def _inverse(lengths: Value) -> Value:
    return (lengths**0).over(lengths, where_zero=0.0)


def _non_negative(value: Value, complaint: str) -> Value:
    return value.provided(value.apply("GreaterOrEqual", 0.0), complaint)
