"""The parameters that the automatic search tunes, with ranges taken from the data."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import check_array

from gramian._estimators import inputs
from gramian._estimators.lasso import Lasso
from gramian._estimators.named_kernels import (
    NAMED_KERNELS,
    is_plain_callable,
    is_precomputed,
    own_kernel,
)
from gramian._estimators.subset import BestSubset
from gramian._estimators.tuning.chains import strength_name
from gramian._estimators.tuning.folds import Data
from gramian._types import Floats, Matrix
from gramian.kernels import Gaussian, Kernel, Linear, Polynomial, Sigmoid
from gramian.kernels._combined import Encoded, Scaled, Wrapper

SAMPLE_ROWS = 100
# An axis reaches this many steps each way. A step is a factor of two in C or in γ.
REACH = 24
# The steps that the first round tries. On scaled data, C is 1/4 to 256, and γ = 1 / (a typical
# squared distance) times 1/64 to 16.
STRENGTH_STEPS, WIDTH_STEPS = (-2, 0, 2, 4, 6, 8), (-6, -4, -2, 0, 2, 4)
# A penalty costs little to try, and its best value ranges more widely.
PENALTY_STEPS = (-2, 0, 2, 4, 6, 8, 10, 12, 14)
#: For each name of a kernel's width, the power of two by which a step narrows it.
WIDTHS = {"gamma": 1.0, "sigma": -0.5, "length_scale": -0.5}
# The powers of two among which a width is looked for, coarsely and then around the best.
SCAN, FINE_SCAN = range(-60, 61, 4), range(-3, 4)
# ε starts at this share of the target's spread.
TUBE = 1 / 8


@dataclass(frozen=True)
class Axis:
    name: str
    role: Literal["strength", "width", "other"]
    #: By step. A larger step follows the data more closely.
    values: dict[int, Any]
    first_steps: tuple[int, ...] = (0,)


def axes_of(estimator: Any, data: Data, fixed: Collection[str]) -> list[Axis]:
    """`data` are training rows, as the estimator sees them."""
    if type(estimator) is Lasso and estimator.radius is None:
        axes = [_lasso_axis(estimator, data)]
    elif type(estimator) is BestSubset and estimator.lam is None:
        most = max(1, min(np.shape(data.X)[1], len(data) - 2))
        axes = [Axis("k", "strength", dict(enumerate(range(1, most + 1))), (0, 2, 4))]
    elif strength_name(estimator) and hasattr(estimator, "kernel"):
        axes = list(_kernel_axes(clone(estimator), data, fixed))
    else:
        raise ValueError(
            f"The automatic search does not know the parameters of {estimator!r}. Give a "
            "param_grid, or one of Gramian's estimators, alone or at the end of a Pipeline."
        )
    return [axis for axis in axes if axis.name not in fixed]


def _kernel_axes(model: Any, data: Data, fixed: Collection[str]) -> Iterator[Axis]:
    rows = np.unique(np.linspace(0, len(data) - 1, SAMPLE_ROWS).astype(np.int64))
    sample = data.take(rows, model).X
    if is_plain_callable(model):
        # A function of two blocks, or of two rows: taken to be of ordinary size.
        matrix = np.eye(len(rows))
    elif is_precomputed(model):
        matrix = inputs.checked_block(sample, (len(rows), len(rows)))
    else:
        points = inputs.checked_points(model, sample, fitting=True)
        kernel, knobs = _tunable(model, points.shape[1], fixed)
        # In a product, each factor's response depends on the others.
        for part, own_name in [*knobs.values()] * min(2, len(knobs)):
            _calibrate(kernel, part, own_name, points)
        for name, (part, own_name) in knobs.items():
            values = _ladder(_usable(getattr(part, own_name)), WIDTHS.get(own_name, 1))
            if own_name in WIDTHS and not isinstance(part, Polynomial | Sigmoid):
                yield Axis(name, "width", values, WIDTH_STEPS)
            else:
                yield Axis(name, "other", values)
        matrix = kernel(points)
    # How far apart the rows are in the kernel's space: about 2/3 for a Gaussian.
    contrast = _usable(np.abs(matrix.diagonal().mean() - matrix.mean()) * 1.5)
    if getattr(model, "regularizer", None) is None:
        yield from _strength_axes(model, data, contrast)


def _tunable(
    model: Any, features: int, fixed: Collection[str]
) -> tuple[Kernel, dict[str, tuple[Kernel, str]]]:
    """A copy of the kernel, and for each parameter to tune, its part and its name there."""
    if not isinstance(model.kernel, Kernel):
        if model.kernel not in NAMED_KERNELS:
            raise ValueError(f"{type(model).__name__} has no kernel {model.kernel!r}.")
        gamma = model.gamma if isinstance(model.gamma, Real) else 1 / features
        kernel = NAMED_KERNELS[model.kernel](float(gamma), model.degree, model.coef0)
        tunes = hasattr(kernel, "gamma") and "gamma" not in fixed
        return kernel, {"gamma": (kernel, "gamma")} if tunes else {}
    kernel, knobs = own_kernel(model), dict[str, tuple[Kernel, str]]()
    copy = kernel.kernel if isinstance(kernel, Encoded) else kernel
    # The copy states a Gaussian's gamma, where the user may have given sigma.
    for (path, given), (_, part) in zip(_parts(model.kernel), _parts(copy), strict=True):
        names = [name for name in WIDTHS if isinstance(getattr(given, name, None), Real)]
        if isinstance(given, Gaussian) and given.gamma is given.sigma is None:
            names = ["gamma"]
        # A weight on the whole kernel would only repeat the strength.
        names += ["scale"] if isinstance(given, Scaled) and path else []
        knobs |= {f"kernel__{path}{name}": (part, name) for name in names}
    return kernel, {k: knobs[k] for k in knobs if k not in fixed and "kernel" not in fixed}


def _parts(kernel: Kernel, path: str = "") -> Iterator[tuple[str, Kernel]]:
    """Each part, with the shortest prefix of its parameters."""
    yield path, kernel
    for name, value in kernel.get_params(deep=False).items():
        if isinstance(value, Kernel):
            yield from _parts(value, path if isinstance(kernel, Wrapper) else f"{path}{name}__")


def _calibrate(kernel: Kernel, part: Kernel, name: str, points: Matrix) -> None:
    """Set a width to where the kernel's values respond to it most: the data's typical distance."""

    def values(power: int) -> Floats:
        setattr(part, name, 2.0**power)
        return kernel(points)

    def response(power: int) -> float:
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(np.abs(values(power + 1) - values(power - 1)).mean()))

    if isinstance(part, Polynomial | Sigmoid):
        # These have no such place. γ brings a typical xᵀx to one.
        part.gamma = 1 / _usable(Linear().diag(points).mean())
    elif name in WIDTHS:
        coarse = max(sorted(SCAN, key=abs), key=response)
        setattr(part, name, 2.0 ** max((coarse + step for step in FINE_SCAN), key=response))


def _strength_axes(model: Any, data: Data, contrast: float) -> Iterator[Axis]:
    spread, weight = 1.0, 1.0
    if (given := data.fit_params.get("sample_weight")) is not None:
        weight = float(inputs.checked_weights(given, len(data)).mean())
    if is_regressor(model):
        spread = _usable(_targets(model, data).std(axis=0).mean())
    match name := strength_name(model):
        case "C":
            yield Axis(name, "strength", _ladder(spread / contrast / weight, 1), STRENGTH_STEPS)
            if "epsilon" in vars(model):
                yield Axis("epsilon", "other", _ladder(TUBE * spread, -1, range(-3, 5)))
        case "alpha":
            yield Axis(name, "strength", _ladder(contrast * weight, -1), PENALTY_STEPS)
        case "lam":
            # lam = 1 / (2nC). A loss that grows like |r| makes C follow the target's spread.
            unit = contrast / (2 * len(data)) / (1 if _is_squared(model) else spread)
            yield Axis(name, "strength", _ladder(unit, -1), (*STRENGTH_STEPS, 10))
        case _:
            limit = 1.0
            if is_classifier(model):
                inputs.require_target(model, data.y)
                counts = np.unique(data.y, return_counts=True)[1]
                limit = 2 * counts.min() / (counts.min() + counts.max())
            values = _ladder(0.7 * limit, -0.5, range(REACH), rounded=False)
            yield Axis("nu", "strength", values, (0, 2, 4, 6, 8))


def _is_squared(model: Any) -> bool:
    loss = model.loss if isinstance(model.loss, str) else type(model.loss).__name__.lower()
    return loss in ("squared", "huber")


def _lasso_axis(model: Any, data: Data) -> Axis:
    """From the least penalty that leaves no feature, downwards."""
    X, y = check_array(data.X, accept_sparse="csr"), _targets(model, data)
    largest = np.abs(X.T @ (y - model.fit_intercept * y.mean(axis=0))).max() / len(y)
    values = _ladder(_usable(largest), -0.5, range(2 * REACH), rounded=False)
    return Axis("alpha", "strength", values, tuple(range(0, 15, 2)))


def _targets(model: Any, data: Data) -> Floats:
    inputs.require_target(model, data.y)
    y = check_array(data.y, ensure_2d=False, dtype=np.float64, input_name="y")
    return np.asarray(y.reshape(len(y), -1))


def _ladder(
    centre: float, power: float, steps: range = range(-REACH, REACH + 1), rounded: bool = True
) -> dict[int, float]:
    """Values that are short when printed, around the power of two nearest to `centre`."""
    centre = 2.0 ** round(math.log2(centre)) if rounded else centre
    values = {step: centre * 2 ** (power * step) for step in steps}
    return {step: float(f"{value:.{3 if value < 1e3 else 4}g}") for step, value in values.items()}


def _usable(scale: Any) -> float:
    """Data without any spread gives no scale."""
    return float(scale) if 1e-200 < scale < 1e200 else 1.0
