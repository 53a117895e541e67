"""What every kernel offers: evaluation, combination, and parameters in scikit-learn's manner."""

import copy
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterator
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform, overload

import numpy as np

from gramian._engine.binding import bind, out_of_range
from gramian._engine.expr import Expr, Metric, Points, Symbols
from gramian._engine.layout import as_compressed
from gramian._engine.program import Program
from gramian._migration import upgraded
from gramian._types import Floats, Indices, Matrix
from gramian.kernels._columns import Schema, View, as_rows
from gramian.kernels._parameters import ROLES_BY_NAME, Parameter, Role

#: Gramian's own kernels, by their names in `--kernel` and in the model file.
KERNELS: dict[str, type["Kernel"]] = {}
#: The formulas of Gramian's own kernels, by class, width, and the form of the parameters.
_compiled: dict[Hashable, Expr] = {}
MAX_COMPILED = 1024
_PLAIN = float, int, bool, type(None)
#: What scikit-learn asks of a Gaussian process's kernel, for one without free hyperparameters.
_FIXED_KERNEL = {
    "bounds": lambda kernel: np.empty(0),
    "clone_with_theta": lambda kernel: lambda theta: kernel._copy(),
    "hyperparameters": lambda kernel: [],
    "is_stationary": lambda kernel: lambda: False,
    "n_dims": lambda kernel: 0,
    "requires_vector_input": lambda kernel: not kernel._picks_columns(),
    "theta": lambda kernel: np.empty(0),
}


@dataclass_transform(eq_default=False)
class Kernel:
    """A function k(x, z) of two points.

    `k1 + k2`, `k1 * k2`, `3 * k`, `k + 1` and `k**2` are kernels again.

    A subclass declares its parameters with `parameter`, and defines `_formula(x)` by arithmetic on
    them and on metrics such as `x.squared_distance()`. It then runs natively. Or it defines
    `__call__(X, Y)` for two blocks of rows, as `FromFunction` describes, and keeps each argument of
    its constructor under the same name.

    Examples
    --------
    >>> class Brownian(Kernel):
    ...     def _formula(self, x):
    ...         return x.minimum()
    >>> (2 * Brownian() + 1)([[1], [3]]).tolist()
    [[3.0, 3.0], [3.0, 7.0]]
    """

    # Makes a NumPy number on the left of an operator defer to the kernel.
    __array_ufunc__ = None
    _name: ClassVar[str | None] = None
    _parameters: ClassVar[dict[str, Parameter]] = {}
    _is_builtin: ClassVar[bool] = False
    _reads_strings: ClassVar[bool] = False
    #: Whether a sample of the training rows showed the kernel not to be positive semidefinite.
    _not_psd = False

    def __init_subclass__(cls, name: str | None = None, **options: Any) -> None:
        """A class with a name or with parameters becomes a dataclass."""
        super().__init_subclass__(**options)
        fields = {key: own for key, own in vars(cls).items() if isinstance(own, dataclasses.Field)}
        own = {key: f.metadata[Parameter] for key, f in fields.items() if Parameter in f.metadata}
        cls._name, cls._parameters = name, cls._parameters | own
        cls._is_builtin = cls.__module__.startswith("gramian.")
        if name or own:
            dataclasses.dataclass(cls, repr=False, eq=False)
        if name and cls._is_builtin:
            KERNELS[name] = cls

    @overload
    def __call__(self, X: Any, Y: Any = None) -> Floats: ...
    @overload
    def __call__(self, X: Any, Y: Any = None, *, eval_gradient: bool) -> Any: ...
    def __call__(self, X: Any, Y: Any = None, *, eval_gradient: bool = False) -> Any:
        """The matrix of k(x, y) for the rows of `X` and of `Y`, which defaults to `X`.

        Two single rows give one number. `eval_gradient` is for scikit-learn's Gaussian processes,
        to which the kernel has no free hyperparameters.
        """
        if _is_one_row(X) and _is_one_row(Y):
            return Kernel.__call__(self, np.reshape(X, (1, -1)), np.reshape(Y, (1, -1))).item()
        kernel, left, right = self._with_points(X, Y)
        # A subclass that arrives here through `super()` wants its parent's formula.
        x = Points(kernel._width(left, right))
        values = bind(kernel._own_expr(x), x.symbols.values, left, right).matrix()
        return (values, np.empty((*values.shape, 0))) if eval_gradient else values

    def diag(self, X: Any) -> Floats:
        """k(x, x) for each row of `X`."""
        kernel, points, _ = self._with_points(X, None)
        return kernel._bind(points, points).diagonal(np.float64)

    def on(self, columns: Any) -> "Kernel":
        """The kernel on some columns: a name or position, a list of those, a slice or a mask."""
        if np.iterable(columns) and not isinstance(columns, str):
            columns = [item.item() if isinstance(item, np.generic) else item for item in columns]
        return _combined("On", self, columns)

    def exp(self) -> "Kernel":
        """exp(k(x, z))."""
        return _combined("Exponential", self)

    def weighted(self, f: Callable[[Any], Any]) -> "Kernel":
        """f(x) k(x, z) f(z), where `f(X)` returns one number for each row of `X`."""
        return _combined("Weighted", self, f)

    def normalized(self) -> "Kernel":
        """k(x, z) / √(k(x, x) k(z, z)), and zero where k(x, x) or k(z, z) is."""
        return _combined("Normalized", self)

    def __add__(self, other: "Kernel | float") -> "Kernel":
        other = as_kernel(other)
        return _combined("Sum" if isinstance(other, Kernel) else "Shifted", self, other)

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        other = as_kernel(other)
        return _combined("Product" if isinstance(other, Kernel) else "Scaled", self, other)

    def __radd__(self, other: float) -> "Kernel":
        # `sum` starts from zero.
        return self if isinstance(other, int) and not other else self + other

    def __rmul__(self, other: float) -> "Kernel":
        return self * other

    def __pow__(self, exponent: int) -> "Kernel":
        return _combined("Power", self, exponent)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments and, if `deep`, those of the kernel's parts."""
        params = {name: getattr(self, name) for name in _arguments(type(self))}  # type: ignore[arg-type]
        for name, value in list(params.items()):
            if deep and has_parameters(value):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change parameters in place. `k1__gamma` names a parameter of the part `k1`."""
        for key in sorted(params, key=lambda key: key.count("__")):
            if key not in (known := self.get_params()):
                raise ValueError(f"{self!r} has no parameter {key!r}. It has {sorted(known)}.")
            self._set(key, params[key])
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Kernel) or type(other) is not type(self):
            return NotImplemented
        pairs = zip(self.get_params(False).values(), other.get_params(False).values(), strict=True)
        return all(np.array_equal(mine, theirs) for mine, theirs in pairs)

    def __hash__(self) -> int:
        """Parameters can change, so only the class counts."""
        return hash(type(self))

    def __repr__(self) -> str:
        return self._text(Kernel._as_python)

    def __setstate__(self, state: Any) -> None:
        state, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(upgraded(self, state or {}))
        for name, value in slots.items():
            setattr(self, name, value)

    if not TYPE_CHECKING:

        @property
        def __class__(self):
            """Becomes a virtual subclass of scikit-learn's kernel, as `isinstance` reads this.

            `pairwise_kernels`, and so `KernelPCA`, `Nystroem` and `SpectralClustering`, calls those
            on whole blocks. Any other callable gets a pair of rows at a time, far more slowly.
            """
            if base := _sklearn_base():
                base.register(Kernel)
            return type(self)

        def __getattr__(self, name):
            """These are no class attributes, which a subclass's fields would take as defaults."""
            if name in _FIXED_KERNEL:
                return _FIXED_KERNEL[name](self)
            return object.__getattribute__(self, name)

    def _as_python(self) -> str:
        params = self.get_params(deep=False).items()
        given = ", ".join(f"{name}={value!r}" for name, value in params if value is not None)
        return f"{type(self).__name__}({given})"

    def _text(self, leaf: Callable[["Kernel"], str], context: int = 0) -> str:
        """The kernel as an expression, in brackets if it binds more loosely than `context`."""
        return leaf(self)

    def _set(self, key: str, value: Any) -> None:
        name, _, inner = key.partition("__")
        if inner:
            getattr(self, name).set_params(**{inner: value})
        elif isinstance(getattr(self, name), Kernel) and not isinstance(value, Kernel):
            raise ValueError(f"The part {name!r} of {self!r} must be a kernel, not {value!r}.")
        else:
            setattr(self, name, value)

    def _formula(self, x: Points) -> Expr:
        """k(x, z). Here each parameter that is neither fixed, None nor zero is a symbol."""
        raise NotImplementedError(
            f"{type(self).__name__} must define _formula(self, x) or __call__(self, X, Y=None)."
        )

    def _expr(self, x: Points) -> Expr:
        """The formula, or a subclass's own `__call__`."""
        expr = self._own_expr(x) if type(self).__call__ is Kernel.__call__ else x.callback(self)
        if self._is_unproven():
            x.symbols.unproven.append(expr)
        return expr

    def _own_expr(self, x: Points) -> Expr:
        symbolic = copy.copy(self)
        for name, declared in self._parameters.items():
            value = declared.checked(self, name, x.width)
            symbol = x.symbols.declare(value, (self, name, x))
            is_symbol = _form(declared, value) in (float, np.ndarray)
            vars(symbolic)[name] = symbol if is_symbol else value
        try:
            expr = symbolic._formula(x)
        except (OverflowError, ZeroDivisionError) as error:
            raise out_of_range() from error
        if not isinstance(expr, Expr):
            raise TypeError(
                f"{type(self).__name__}._formula must return arithmetic on a metric of x, such as "
                f"x.dot() or x.distance(), not a {type(expr).__name__}."
            )
        return expr

    def _trace(self, width: int) -> tuple[Expr, Symbols]:
        """The formula for points of this width, and what it declares."""
        x = Points(width)
        return self._expr(x), x.symbols

    def _metrics(self, width: int) -> list[Metric]:
        return [part for part in self._trace(width)[0].walk() if isinstance(part, Metric)]

    def _bind(self, left: Matrix, right: Matrix) -> Program:
        """A standard kernel's formula is traced once. After that only its numbers are filled in."""
        width = self._width(left, right)
        if not (self._is_builtin and self._name) or self._parts():
            expr, symbols = self._trace(width)
            return bind(expr, symbols.values, left, right)
        values, forms = [], [type(self), width]
        for name, declared in self._parameters.items():
            values.append(value := declared.checked(self, name, width))
            forms.append(_form(declared, value))
        if (known := _compiled.get(key := tuple(forms))) is None:
            if len(_compiled) >= MAX_COMPILED:
                _compiled.clear()
            known = _compiled[key] = self._trace(width)[0]
        return bind(known, values, left, right)

    def _matrix(self, left: Matrix, right: Matrix) -> Floats:
        return self._bind(left, right).matrix()

    def _width(self, left: Matrix, right: Matrix) -> int:
        if left is not right and (own := self._features(left)) != self._features(right):
            raise ValueError(f"X has {own} features, but Y has {self._features(right)}.")
        return int(right.shape[1])

    def _features(self, points: Matrix) -> int:
        """How many columns the input had that became these points."""
        return int(points.shape[1])

    def _least_width(self) -> int:
        """The fewest features that its parameters allow, since an array has an entry for each."""
        return max(map(np.size, self.get_params().values()), default=1)

    def _parts(self) -> tuple["Kernel", ...]:
        return ()

    def _walk(self) -> Iterator["Kernel"]:
        yield self
        for part in self._parts():
            yield from part._walk()

    def _is_python(self) -> bool:
        return type(self).__call__ is not Kernel.__call__

    def _is_unproven(self) -> bool:
        """Whether a user wrote the kernel, so that it need not be positive semidefinite."""
        return self._is_python() or not self._is_builtin

    def _breaks_mercer(self) -> bool:
        return False

    def _is_indefinite(self) -> bool:
        """Whether the kernel, or a part of it, is known not to be positive semidefinite."""
        return any(part._not_psd or part._breaks_mercer() for part in self._walk())

    def _picks_columns(self) -> bool:
        """Whether the input has to be read through a `Schema`."""
        return self._reads_strings or any(part._picks_columns() for part in self._parts())

    def _readers(self, view: View) -> Iterator[tuple["Kernel", Indices]]:
        """Each part that reads data, with the columns that it sees."""
        yield self, view.columns

    def _resolve(self, view: View) -> None:
        """Replace in place whatever depends on the input's columns, such as their names."""

    def _resolved(self, schema: Schema) -> "Kernel":
        """A copy for the points that `schema` reads."""
        kernel = self._copy()
        kernel._resolve(schema.view)
        if not len(schema.strings):
            return kernel
        return _combined("Encoded", kernel, schema.features, schema.strings, schema.dense)

    def _copy(self) -> Self:
        if not self._is_builtin or not all(type(own) in _PLAIN for own in vars(self).values()):
            return copy.deepcopy(self)
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin

    def _with_points(self, X: Any, Y: Any) -> tuple["Kernel", Matrix, Matrix]:
        kernel, read = self, _as_matrix
        if Y is not None and hasattr(X, "columns") and hasattr(Y, "columns"):
            _require_same_columns(list(X.columns), list(Y.columns))
        if self._picks_columns():
            schema = Schema.of(self, X)
            kernel, read = self._resolved(schema), schema.read
        left = _finite(read(X), "X")
        return kernel, left, left if Y is None else _finite(read(Y), "Y")

    def _checked(self, name: str, width: int = 0) -> Any:
        """A declared parameter as a float, or as an array for points of this width."""
        return self._parameters[name].checked(self, name, width)


def _form(declared: Parameter, value: Any) -> Any:
    """All that a formula can tell of a value: its type if it is a symbol, and otherwise itself."""
    if isinstance(value, np.ndarray):
        return value.tobytes() if declared.role == "fixed" else np.ndarray
    return float if value and declared.role != "fixed" else value


def _combined(name: str, *parts: Any) -> Kernel:
    """The combinations are subclasses, so their module can load only after this one."""
    from gramian.kernels import _combined as combinations

    kernel: Kernel = getattr(combinations, name)(*parts)
    return kernel


def as_kernel(value: Any) -> Any:
    """One of scikit-learn's kernels as one of ours. Anything else stays as it is."""
    from gramian.kernels._standard import FromFunction

    return FromFunction(value) if is_sklearn_kernel(value) else value


def is_sklearn_kernel(value: Any) -> bool:
    """Whether this is one of scikit-learn's kernels for Gaussian processes."""
    return _sklearn_base() in type(value).__mro__


def has_parameters(value: Any) -> bool:
    """Whether this is a kernel of either library, whose parameters a search can reach."""
    return isinstance(value, Kernel) or is_sklearn_kernel(value)


def role_of(kernel: Any, name: str) -> Role:
    """Of a parameter of a kernel of either library."""
    declared = kernel._parameters.get(name) if isinstance(kernel, Kernel) else None
    return declared.role if declared else ROLES_BY_NAME.get(name, "fixed")


def _sklearn_base() -> Any:
    """None until somebody has imported it, which this package never does."""
    return getattr(sys.modules.get("sklearn.gaussian_process.kernels"), "Kernel", None)


@functools.lru_cache(256)
def _arguments(cls: type) -> tuple[str, ...]:
    return tuple(inspect.signature(cls).parameters)


def _is_one_row(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and all(isinstance(value, Real) for value in X)
    return getattr(X, "ndim", None) == 1 and np.asarray(X).dtype.kind in "biuf"


def _require_same_columns(first: list[Any], second: list[Any]) -> None:
    if first != second:
        raise ValueError(f"X and Y need the same columns in one order, not {first} and {second}.")


def _finite(points: Matrix, name: str) -> Matrix:
    if not np.isfinite(points if isinstance(points, np.ndarray) else points.data).all():
        raise ValueError(f"{name} contains NaN or infinity, but a kernel needs finite points.")
    return points


def _as_matrix(X: Any) -> Matrix:
    matrix: Matrix = as_rows(X if hasattr(X, "tocsr") else np.asarray(X, float))
    return matrix if isinstance(matrix, np.ndarray) else as_compressed(matrix)
