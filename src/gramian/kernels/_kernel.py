"""What every kernel offers: parameters in scikit-learn's manner, and evaluation."""

import inspect
import math
from numbers import Real
from typing import Any, Self

import numpy as np

from gramian._types import Floats, Matrix
from gramian.kernels._points import Points
from gramian.kernels._program import Program
from gramian.kernels._terms import Term


class Kernel:
    """A function k(x, z) of two points."""

    def __call__(self, X: Any, Y: Any = None) -> Floats:
        """The matrix of k(x, y) for the rows of `X` and of `Y`, which defaults to `X`."""
        left = _as_matrix(X)
        program = self._bind(left, left if Y is None else _as_matrix(Y))
        rows, columns = map(np.arange, program.shape)
        values = np.empty(program.shape)
        program.tiles(np.float64).store(rows, columns, values)
        return values

    def diag(self, X: Any) -> Floats:
        """k(x, x) for each row of `X`."""
        points = _as_matrix(X)
        return self._bind(points, points).diagonal(np.float64)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments and, if `deep`, those of the kernel's parts."""
        params = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        for name, value in list(params.items()):
            if deep and isinstance(value, Kernel):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change parameters in place. `k1__gamma` names a parameter of the part `k1`."""
        for key in sorted(params, key=lambda key: key.count("__")):
            if key not in (known := self.get_params()):
                raise ValueError(f"{self!r} has no parameter {key!r}. It has {sorted(known)}.")
            name, _, inner = key.partition("__")
            if inner:
                getattr(self, name).set_params(**{inner: params[key]})
            else:
                setattr(self, name, params[key])
        return self

    def __repr__(self) -> str:
        params = self.get_params(deep=False).items()
        given = ", ".join(f"{name}={value!r}" for name, value in params if value is not None)
        return f"{type(self).__name__}({given})"

    def _formula(self, x: Points) -> Term:
        raise NotImplementedError

    def _is_indefinite(self) -> bool:
        """Whether the kernel is known not to be positive semidefinite."""
        return False

    def _bind(self, left: Matrix, right: Matrix) -> Program:
        if left.shape[1] != right.shape[1]:
            raise ValueError(f"X has {left.shape[1]} features, but Y has {right.shape[1]}.")
        with np.errstate(over="ignore", invalid="ignore"):
            return Program(self._formula(Points(left, right)))

    def _number(self, name: str, least: float = -math.inf) -> float:
        """The parameter `name`, which must be a finite number of at least `least`."""
        value = getattr(self, name)
        if not (isinstance(value, Real) and least <= float(value) and math.isfinite(value)):
            wanted = "a finite number" + (f" of at least {least:g}" if least > -math.inf else "")
            raise ValueError(f"{type(self).__name__}'s {name} must be {wanted}, not {value!r}.")
        return float(value)


def _as_matrix(X: Any) -> Matrix:
    matrix: Matrix = X.tocsr() if hasattr(X, "tocsr") else np.asarray(X, float)
    if matrix.ndim != 2:
        raise ValueError(
            f"A kernel takes points as the rows of a matrix, not shape {matrix.shape}."
        )
    return matrix
