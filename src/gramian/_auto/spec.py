"""A model's estimator, kernel and preprocessing, fitted alike to each fold and to all rows."""

import copy
import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gramian import (
    SVC,
    SVR,
    KernelClassifier,
    KernelRidge,
    Lasso,
    NuSVC,
    NuSVR,
    OneClassSVM,
    kernels,
)
from gramian._auto.data import RawData, TargetKind
from gramian._auto.learned import LearnedClassifier, LearnedRegressor
from gramian._auto.model import TIE, TableModel
from gramian._engine.expr import DEGREES
from gramian._tables.encoding import Encoding
from gramian._tables.notation import name_key
from gramian._tables.scaling import Method, Scaling, is_sparse
from gramian._tables.wording import listed, nearest, quoted
from gramian._types import Matrix
from gramian._validation.named_kernels import svm_kernel
from gramian.kernels import Kernel, Linear, Spectrum
from gramian.kernels._columns import View
from gramian.kernels._combined import On

#: These take counts, or a period in the data's own units, which scaling would spoil.
UNSCALED = (kernels.ChiSquared, kernels.Intersection, kernels.Tanimoto, kernels.Periodic)


@dataclass(frozen=True)
class ModelFamily:
    #: As `--model` has it. Of two families with one name, the first is the usual one.
    name: str
    kind: TargetKind
    estimator: type
    #: The parameter that trades fit for smoothness.
    regularization: str


#: It has no `ModelSpec`: learning.py fits it.
AUTO = "auto"
FAMILIES = (
    ModelFamily("svc", TargetKind.CLASSES, SVC, "C"),
    ModelFamily("svr", TargetKind.REGRESSION, SVR, "C"),
    ModelFamily("nu-svc", TargetKind.CLASSES, NuSVC, "nu"),
    # Its ν stands in for ε, not for C.
    ModelFamily("nu-svr", TargetKind.REGRESSION, NuSVR, "C"),
    ModelFamily("one-class", TargetKind.ONE_CLASS, OneClassSVM, "nu"),
    ModelFamily("ridge", TargetKind.REGRESSION, KernelRidge, "alpha"),
    ModelFamily("ridge", TargetKind.CLASSES, KernelClassifier, "alpha"),
    ModelFamily("lasso", TargetKind.REGRESSION, Lasso, "alpha"),
    ModelFamily(AUTO, TargetKind.CLASSES, LearnedClassifier, ""),
    ModelFamily(AUTO, TargetKind.REGRESSION, LearnedRegressor, ""),
)


@dataclass(frozen=True)
class ModelSpec:
    estimator: type
    #: Those that the user or tuning has set. The estimator gets the ones that it takes.
    parameters: dict[str, Any]
    kernel: Kernel
    #: The kernel's parameter that is left to the data, if any.
    open_width: str | None
    scale: Method | None
    #: Of a table: where each column's features lie. Folds keep to it, so one kernel serves all.
    layout: Encoding | None = None

    def laid_out(self, data: RawData) -> Self:
        """For a table, with its layout, and the features' positions in place of columns' names."""
        if data.is_matrix:
            return self
        layout, kernel = Encoding.fit(data.inputs, self.scale), self.kernel
        kernel = on_features(kernel, layout) if kernel._picks_columns() else kernel
        return replace(self, kernel=kernel, layout=layout)

    def with_values(self, values: dict[str, float]) -> Self:
        """With these parameters set, of which one may be the open width."""
        values, spec = dict(values), self
        if self.open_width in values:
            width = {self.open_width: values.pop(self.open_width)}
            spec = replace(self, kernel=copy.copy(self.kernel).set_params(**width), open_width=None)
        return replace(spec, parameters=self.parameters | values)

    @property
    def preprocesses(self) -> bool:
        return self.scale is not None or self.layout is not None

    def preprocessing(self, inputs: Any) -> Encoding | Scaling | None:
        if self.layout is not None:
            return Encoding.fit(inputs, self.scale, layout=self.layout)
        return self.scale and Scaling.fit(inputs, self.scale)

    def unfitted(self, X: Matrix, data: RawData, **running: Any) -> Any:
        """`running` are parameters such as `n_jobs`, for estimators that take them."""
        settings = {**self.parameters, **running, "fit_intercept": True, "kernel": self.kernel}
        if self.open_width and takes(self.estimator, "kernel"):
            gamma = svm_kernel(SVR(), X, data.row_weights).get_params()["gamma"]
            width = _default_width(self.kernel, self.open_width, gamma, X.shape[1])
            settings["kernel"] = self.with_values({self.open_width: width}).kernel
        if data.kind is TargetKind.ONE_CLASS:
            # Many training rows lie on its boundary, where float32 would decide their side.
            settings["precision"] = "double"
        if self.estimator is KernelClassifier:
            # Its loss is a mean, and ridge's a sum.
            lam = settings.get("alpha", 1) / float(data.row_weights.sum())
            settings |= {"loss": "squared", "lam": lam}
        return self.estimator(**{k: v for k, v in settings.items() if takes(self.estimator, k)})

    def fit(self, data: RawData, **running: Any) -> TableModel:
        step, (y, target_scaling) = self.preprocessing(data.inputs), standardized_target(data)
        X = features(step, data.inputs)
        estimator = self.unfitted(X, data, **running).fit(X, y, sample_weight=data.weights)
        threshold = TIE if data.kind is TargetKind.CLASSES else None
        model = TableModel(estimator, None, target_scaling, _threshold=threshold)
        if isinstance(step, Encoding):
            return replace(model, _encoding=step, _scale=self.scale)
        return replace(model, _scaling=step)


def width_name(kernel: Kernel) -> str | None:
    """A single kernel's width, if that has the features' units. A periodic kernel's has none."""
    names = [name for name, own in kernel._parameters.items() if own.role.endswith("width")]
    if not names:
        return None
    metrics = kernel._metrics(features := kernel._least_width())
    return names[0] if all(own.points.width == features for own in metrics) else None


def _default_width(kernel: Kernel, name: str, gamma: float, features: int) -> float:
    """From γ = 1 / (features · variance)."""
    if kernel._parameters[name].role == "width":
        return math.pow(gamma, -0.5)
    # Some distances grow with the spread of the values, not with its square.
    is_linear = DEGREES.get(kernel._metrics(features)[0].name) == 1
    return math.sqrt(gamma / features) if is_linear else gamma


def takes(estimator: type, parameter: str) -> bool:
    return parameter in inspect.signature(estimator).parameters


def features(step: Encoding | Scaling | None, inputs: Any) -> Matrix:
    if isinstance(step, Encoding):
        return step.matrix(inputs)
    X: Matrix = step(inputs) if step else inputs
    return X


def standardized_target(data: RawData) -> tuple[NDArray[Any] | None, Scaling | None]:
    """What to fit. No parameter of a regression then depends on the target's units."""
    if data.y is None or data.kind is not TargetKind.REGRESSION:
        return data.y, None
    scaling = Scaling.fit(data.y[:, None], "standard")
    return np.ravel(np.asarray(scaling(data.y[:, None]))), scaling


def suitable_scale(kernel: Kernel, data: RawData) -> Method | None:
    parts = set(map(type, kernel._walk()))
    if not parts.isdisjoint(UNSCALED):
        return None
    # One class is parted from the origin, which standardising would put in its midst.
    if data.kind is TargetKind.ONE_CLASS and parts & {kernels.Linear, kernels.Cosine}:
        return "range"
    # Standardising would magnify rare features, and powers would magnify its outliers.
    sparse = is_sparse(data.inputs) if data.is_matrix else data.inputs.is_sparse
    return "range" if sparse or kernels.Polynomial in parts else "standard"


def named_columns(kernel: Kernel | str) -> dict[str, set[int]]:
    """Each column that the kernel names, with the lengths of the substrings it counts there."""
    lengths: dict[str, set[int]] = {}
    for part, names in _leaves(kernel, []) if isinstance(kernel, Kernel) else ():
        if isinstance(part, Spectrum) and len(names) != 1:
            raise ValueError('On a table, spectrum needs the name of one column: .on("NAME").')
        for name in names:
            lengths.setdefault(name, set())
            if isinstance(part, Spectrum):
                lengths[name].add(int(part._checked("length")))
    return lengths


def on_features(kernel: Kernel, encoding: Encoding) -> Kernel:
    """Positions count the columns that the encoding uses. Without `on`, a part sees no sequence."""
    return _moved(kernel, encoding, list(encoding.names), picked=False)


def _leaves(kernel: Kernel, names: list[str]) -> Iterator[tuple[Kernel, list[str]]]:
    if isinstance(kernel, On):
        names = [item for item in _items(kernel.columns) if isinstance(item, str)]
    for part in kernel._parts():
        yield from _leaves(part, names)
    if not kernel._parts():
        yield kernel, names


def _moved(kernel: Kernel, encoding: Encoding, names: list[str], *, picked: bool) -> Kernel:
    if isinstance(kernel, On):
        return _moved(kernel.kernel, encoding, _narrowed(names, kernel.columns), picked=True)
    if parts := {name: part for name, part in vars(kernel).items() if isinstance(part, Kernel)}:
        moved = {key: _moved(part, encoding, names, picked=picked) for key, part in parts.items()}
        return replace(kernel, **moved)  # type: ignore[type-var]
    length = kernel.length if isinstance(kernel, Spectrum) else 0
    ends = np.cumsum([feature.width for feature in encoding.features]).tolist()
    blocks: dict[str, list[int]] = {name: [] for name in names}
    for feature, end in zip(encoding.features, ends, strict=True):
        column = feature.column
        if column.name in blocks and (column.length == length or (picked and not length)):
            blocks[column.name] += range(end - feature.width, end)
    positions = [at for name in names for at in blocks[name]]
    if not positions:
        raise ValueError(f"{kernel!r} needs numbers, but the table has only sequences.")
    part = Linear() if length else kernel
    if positions != list(range(positions[0], positions[-1] + 1)):
        return part.on(positions)
    whole = len(positions) == encoding.width
    return part if whole else part.on(slice(positions[0], positions[-1] + 1))


def _narrowed(names: list[str], chosen: Any) -> list[str]:
    if not isinstance(chosen, slice):
        chosen = [_position(i, names) if isinstance(i, str) else i for i in _items(chosen)]
    return [names[at] for at in View(np.arange(len(names))).places(chosen)]


def _position(name: str, names: list[str]) -> int:
    found = [name] if name in names else [n for n in names if name_key(n) == name_key(name)]
    if len(found) != 1:
        raise ValueError(
            f"The kernel reads the column {quoted(name)}, which is not among the features. "
            + (nearest(name, names) or f"They are {listed(names)}.")
        )
    return names.index(found[0])


def _items(chosen: Any) -> list[Any]:
    return list(np.atleast_1d(np.asarray(chosen, object)).tolist())
