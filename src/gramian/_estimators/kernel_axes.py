"""The search space of a kernel model: widths, weights and regularization, scaled to the data."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from gramian._engine.expr import DEGREES, Metric
from gramian._engine.layout import as_dense
from gramian._estimators.tunable import (
    MAX_STEPS,
    SearchAxis,
    log_grid,
    regularization_name,
    scale_or_one,
    take_rows,
    target_columns,
)
from gramian._runtime.limits import Limits
from gramian._types import Floats, Matrix
from gramian._validation import inputs
from gramian._validation.named_kernels import (
    NAMED_KERNELS,
    is_plain_callable,
    is_precomputed,
    kernel_object,
    own_kernel,
)
from gramian.kernels import FromFunction, Gaussian, Kernel, Polynomial
from gramian.kernels._columns import View
from gramian.kernels._combined import Encoded, On, Scaled, Wrapper
from gramian.kernels._kernel import has_parameters, is_sklearn_kernel, role_of

SAMPLE_ROWS = 100
# The steps that the first round tries. On scaled data, C is 1/4 to 256.
C_STEPS = (-2, 0, 2, 4, 6, 8)
# Ridge's penalty costs little to try, and its best value ranges more widely.
ALPHA_STEPS = (-2, 0, 2, 4, 6, 8, 10, 12, 14)
# ε starts at this share of the target's standard deviation.
TUBE = 1 / 8
# The steps that the first round tries: γ = 1 / (a typical squared distance) times 1/64 to 16.
WIDTH_STEPS = (0, -2, 2, -4, 4, -6)
#: For each role of a width, the power of two by which a step narrows the kernel.
STEP_POWERS = {"inverse_width": 1.0, "width": -0.5}
# The powers of two among which a width is looked for, coarsely and then around the best.
SCAN, FINE_SCAN = range(-60, 61, 4), range(-3, 4)
# The entries of an array of up to this many widths are also tuned one by one.
MOST_SEPARATE_WIDTHS = 10


@dataclass(frozen=True)
class _KernelParameter:
    """A parameter to tune, in a copy of the kernel."""

    part: Any
    name: str
    #: As the user set it: a number, or an array with an entry for each of the part's features.
    given: Any
    #: The sample, in the columns that the part reads.
    points: Matrix

    @property
    def role(self) -> str:
        return role_of(self.part, self.name)

    @property
    def metric(self) -> Metric | None:
        """What a width scales, if the part's formula has one metric and no kernels in it."""
        if not isinstance(self.part, Kernel) or self.part._parts():
            return None
        metrics = self.part._metrics(self.points.shape[1])
        return metrics[0] if len(metrics) == 1 else None

    @property
    def scales_dots(self) -> bool:
        return self.role == "inverse_width" and getattr(self.metric, "name", None) == "dot"


def kernel_model_axes(
    model: BaseEstimator, X: Any, y: Any, weights: Floats, fixed: Collection[str]
) -> list[SearchAxis]:
    """The kernel's axes, and those of whichever of C, nu, alpha and lam the model has."""
    rows = np.unique(np.linspace(0, len(weights) - 1, SAMPLE_ROWS).astype(np.int64))
    sample, axes = take_rows(model, X, rows), list[SearchAxis]()
    if is_plain_callable(model):
        # A function of two blocks, or of two rows: taken to be of ordinary size.
        matrix = np.eye(len(rows))
    elif is_precomputed(model):
        matrix = inputs.checked_block(sample, (len(rows), len(rows)))
    else:
        points = inputs.checked_points(model, sample, fitting=True)
        axes, matrix = _kernel_axes(model, points, fixed)
    # The variance of φ(x) is mean k(x, x) − mean k(x, z): 2/3 for a Gaussian of typical width.
    variance = scale_or_one(np.abs(matrix.diagonal().mean() - matrix.mean()) * 1.5)
    return [*axes, *regularization_axes(model, y, weights, variance)]


def regularization_axes(
    model: BaseEstimator, y: Any, weights: Floats, variance: float
) -> Iterator[SearchAxis]:
    """Scaled so that the search is the same whatever the units of y, the weights and φ(x)."""
    if getattr(model, "regularizer", None) is not None:
        return
    spread = (
        scale_or_one(target_columns(model, y).std(axis=0).mean()) if is_regressor(model) else 1.0
    )
    match name := regularization_name(model):
        case "C":
            values = log_grid(spread / variance / weights.mean(), 1)
            yield SearchAxis(name, "regularization", values, C_STEPS)
            if "epsilon" in vars(model):
                yield SearchAxis("epsilon", "other", log_grid(TUBE * spread, -1, range(-3, 5)))
        case "alpha":
            values = log_grid(variance * weights.mean(), -1)
            yield SearchAxis(name, "regularization", values, ALPHA_STEPS)
        case "lam":
            # lam = 1 / (2nC). A loss that grows like |r| makes C follow the target's spread.
            loss = model.loss if isinstance(model.loss, str) else type(model.loss).__name__.lower()
            unit = variance / (2 * len(weights)) / (1 if loss in ("squared", "huber") else spread)
            yield SearchAxis(name, "regularization", log_grid(unit, -1), (*C_STEPS, 10))
        case "nu":
            limit = 1.0
            if is_classifier(model):
                inputs.require_target(model, y)
                counts = np.unique(y, return_counts=True)[1]
                limit = 2 * counts.min() / (counts.min() + counts.max())
            values = log_grid(0.7 * limit, -0.5, range(MAX_STEPS), rounded=False)
            yield SearchAxis(name, "regularization", values, (0, 2, 4, 6, 8))


def _kernel_axes(
    model: BaseEstimator, points: Matrix, fixed: Collection[str]
) -> tuple[list[SearchAxis], Floats]:
    """The axes, and the kernel's matrix on the sample `points` at their center."""
    kernel, to_tune = _parameters_to_tune(model, points, fixed)
    # In a product, each factor's response depends on the others.
    for parameter in [*to_tune.values()] * min(2, len(to_tune)):
        _calibrate(kernel, parameter, _ratios(parameter.given), points)
    axes = [axis for name, own in to_tune.items() for axis in _axes(name, kernel, own, points)]
    return axes, kernel(points)


def _axes(
    name: str, kernel: Kernel, parameter: _KernelParameter, points: Matrix
) -> Iterator[SearchAxis]:
    center, power = getattr(parameter.part, parameter.name), STEP_POWERS.get(parameter.role, 1)
    values = log_grid(1 if np.ndim(center) else scale_or_one(center), power)
    if parameter.role in STEP_POWERS and not parameter.scales_dots:
        yield SearchAxis(name, "width", values, WIDTH_STEPS)
    else:
        yield SearchAxis(name, "other", values)
    if not np.ndim(center):
        return
    # An array keeps the user's ratios, or takes those that standardise the features.
    centers, standardizing = [center], _ratios(_standardizing(parameter))
    if not np.allclose(standardizing, _ratios(center), rtol=0.5, atol=0):
        centers.append(_calibrate(kernel, parameter, standardizing, points))
        setattr(parameter.part, parameter.name, center)
    yield SearchAxis(name, "ratios", dict(enumerate(centers)), tuple(range(len(centers))))
    if 1 < len(used := np.flatnonzero(center)) <= MOST_SEPARATE_WIDTHS:
        for entry in (np.arange(len(center)) == at for at in used):
            yield SearchAxis(
                name, "other", {step: np.where(entry, values[step], 1) for step in values}
            )


def _parameters_to_tune(
    model: BaseEstimator, points: Matrix, fixed: Collection[str]
) -> tuple[Kernel, dict[str, _KernelParameter]]:
    """A copy of the kernel, and its parameters to tune, by their names in the estimator."""
    if not kernel_object(model):
        if model.kernel not in NAMED_KERNELS:
            raise ValueError(f"{type(model).__name__} has no kernel {model.kernel!r}.")
        gamma = model.gamma if isinstance(model.gamma, Real) else 1 / points.shape[1]
        kernel = NAMED_KERNELS[model.kernel](float(gamma), model.degree, model.coef0)
        tunes = hasattr(kernel, "gamma") and "gamma" not in fixed
        return kernel, {"gamma": _KernelParameter(kernel, "gamma", gamma, points)} if tunes else {}
    copy: Any = (kernel := own_kernel(model))
    # A wrong parameter is reported by the kernel itself.
    kernel(points[:1])
    if isinstance(kernel, Encoded):
        copy, points = kernel.kernel, points[:, : kernel.features]
    elif isinstance(kernel, FromFunction) and is_sklearn_kernel(model.kernel):
        copy = kernel.f
    to_tune = dict(_walk(model.kernel, copy, points, "kernel__"))
    return kernel, {name: own for name, own in to_tune.items() if not {name, "kernel"} & {*fixed}}


def _walk(
    given: Any, copy: Any, points: Matrix, prefix: str
) -> Iterator[tuple[str, _KernelParameter]]:
    """The copy has its columns resolved, and states a Gaussian's gamma in place of its sigma."""
    parameters = given.get_params(deep=False)
    if isinstance(given, Gaussian) and given.gamma is given.sigma is None:
        parameters["gamma"] = 1.0
    if isinstance(copy, On):
        points = points[:, View(np.arange(points.shape[1])).places(copy.columns)]
    for name, value in parameters.items():
        if has_parameters(value):
            inner = prefix if isinstance(given, Wrapper) else f"{prefix}{name}__"
            yield from _walk(value, getattr(copy, name), points, inner)
        # A weight on the whole kernel would only repeat the regularization.
        elif _is_width(given, name) or (isinstance(given, Scaled) and prefix != "kernel__"):
            yield prefix + name, _KernelParameter(copy, name, value, points)


def _is_width(kernel: Any, name: str) -> bool:
    """scikit-learn's kernels say by their bounds that a parameter is to stay."""
    is_fixed = isinstance(getattr(kernel, f"{name}_bounds", None), str)
    if is_fixed or role_of(kernel, name) not in STEP_POWERS:
        return False
    value = np.asarray(getattr(kernel, name))
    is_unset = isinstance(kernel, Gaussian) and name == "gamma" and kernel.sigma is None
    return is_unset or (value.dtype.kind in "iuf" and value.ndim <= 1)


def _ratios(width: Any) -> float | Floats:
    """An array over the geometric mean of its positive entries. Zeros alone count as ones."""
    if not np.ndim(width):
        return 1.0
    values = np.asarray(width if np.any(width) else np.ones(len(width)), float)
    return np.asarray(values / np.exp(np.log(values[values > 0]).mean()))


def _standardizing(parameter: _KernelParameter) -> Floats:
    """Widths that give each feature the same weight. A γ of zero stays."""
    given, metric = np.asarray(_ratios(parameter.given)), parameter.metric
    # A metric of other features, such as points on circles, owes nothing to these ones' units.
    if given.shape != parameter.points.shape[1:] or (metric and metric.points.width != len(given)):
        return given
    deviations = np.array(
        list(map(scale_or_one, np.asarray(as_dense(parameter.points)).std(axis=0)))
    )
    power = -DEGREES.get(metric.name, 2) if metric else -2
    return np.asarray(
        (given > 0) * deviations ** (power if parameter.role == "inverse_width" else 1)
    )


def _calibrate(
    kernel: Kernel, parameter: _KernelParameter, ratios: float | Floats, points: Matrix
) -> Any:
    """Set a width to where the kernel's values respond to it most: the data's typical distance."""

    def set_to(factor: float) -> None:
        setattr(parameter.part, parameter.name, factor * ratios)

    def values(power: int) -> Floats:
        set_to(2.0**power)
        return kernel(points)

    limits = Limits.from_now(-1, None)

    def response(power: int) -> float:
        if limits.is_late():
            return 0
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(np.abs(values(power + 1) - values(power - 1)).mean()))

    if parameter.scales_dots:
        # These have no such place. γ brings a typical xᵀx to one.
        set_to(1 / scale_or_one(Polynomial(1, ratios, 0).diag(parameter.points).mean()))
    elif parameter.role in STEP_POWERS:
        coarse = max(sorted(SCAN, key=abs), key=response)
        set_to(2.0 ** max((coarse + step for step in FINE_SCAN), key=response))
    return getattr(parameter.part, parameter.name)
