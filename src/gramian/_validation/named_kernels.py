"""Turns scikit-learn's `kernel`, `gamma`, `degree` and `coef0` into a kernel object."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from gramian._engine.layout import row_chunks
from gramian._gram.gram import EPSILON
from gramian._gram.sources import Rows, map_rows
from gramian._native import native
from gramian._training.svm import OVERFLOW
from gramian._types import Floats, Matrix
from gramian.kernels import (
    ChiSquared,
    Cosine,
    FromFunction,
    Gaussian,
    Kernel,
    Laplacian,
    Linear,
    Polynomial,
    Sigmoid,
)
from gramian.kernels._kernel import is_sklearn_kernel
from gramian.kernels._standard import AdditiveChiSquared

#: Each takes gamma, degree and coef0.
NAMED_KERNELS: dict[str, Callable[[float, float, float], Kernel]] = {
    "linear": lambda *_: Linear(),
    "rbf": lambda gamma, *_: Gaussian(gamma),
    "poly": lambda gamma, degree, coef0: Polynomial(degree, gamma, coef0),
    "polynomial": lambda gamma, degree, coef0: Polynomial(degree, gamma, coef0),
    "sigmoid": lambda gamma, _, coef0: Sigmoid(gamma, coef0),
    "cosine": lambda *_: Cosine(),
    "laplacian": lambda gamma, *_: Laplacian(gamma),
    "chi2": lambda gamma, *_: ChiSquared(gamma),
    "additive_chi2": lambda *_: AdditiveChiSquared(),
}


def is_precomputed(estimator: BaseEstimator) -> bool:
    kernel = getattr(estimator, "kernel", None)
    return isinstance(kernel, str) and kernel == "precomputed"


def kernel_object(estimator: BaseEstimator) -> Kernel | None:
    """The estimator's `kernel` if it is one of ours, or scikit-learn's for rows of numbers."""
    kernel: Any = getattr(estimator, "kernel", None)
    if is_sklearn_kernel(kernel) and kernel.requires_vector_input:
        return FromFunction(kernel)
    return kernel if isinstance(kernel, Kernel) else None


def is_plain_callable(estimator: BaseEstimator) -> bool:
    return callable(estimator.kernel) and not kernel_object(estimator)


def scales_by_rows(estimator: BaseEstimator) -> bool:
    """Whether the kernel depends on the rows that it is fitted to."""
    kernel, gamma = getattr(estimator, "kernel", None), getattr(estimator, "gamma", None)
    is_scaled = isinstance(gamma, str) and gamma == "scale"
    return is_scaled and isinstance(kernel, str) and kernel not in ("linear", "precomputed")


def own_kernel(estimator: BaseEstimator) -> Kernel:
    """A copy of the estimator's kernel object, for the points that `checked_points` gave."""
    if is_sklearn_kernel(estimator.kernel):
        # As in scikit-learn, the other parameters are ignored.
        kernel, defaults = FromFunction(estimator.kernel), {}
    else:
        kernel, defaults = estimator.kernel, dict(inspect.signature(type(estimator)).parameters)
    for name in ("gamma", "degree", "coef0", "kernel_params"):
        if name in defaults and (value := getattr(estimator, name)) != defaults[name].default:
            raise ValueError(
                f"{name}={value!r} has no effect beside the kernel object {estimator.kernel!r}. "
                f"Set it on the kernel, or as kernel__{name}."
            )
    schema = getattr(estimator, "_schema", None)
    copy: Kernel = kernel._resolved(schema) if schema else kernel._copy()
    if getattr(estimator, "_kernel_not_psd", False):
        copy._not_psd = True
    return copy


def svm_kernel(estimator: BaseEstimator, X: Rows, weights: Floats) -> Kernel:
    if kernel_object(estimator):
        return own_kernel(estimator)
    if estimator.kernel == "linear":
        return Linear()
    if estimator.gamma == "scale":
        variance = _variance(X, weights)
        gamma = 1 / (X.shape[1] * variance) if variance else 1.0
    else:
        gamma = 1 / X.shape[1] if estimator.gamma == "auto" else float(estimator.gamma)
    return _named_kernel(estimator, gamma)


def ridge_kernel(estimator: BaseEstimator, features: int) -> Kernel:
    if kernel_object(estimator):
        return own_kernel(estimator)
    default = 1.0 if estimator.kernel == "chi2" else 1 / features
    return _named_kernel(estimator, default if estimator.gamma is None else float(estimator.gamma))


def _named_kernel(estimator: BaseEstimator, gamma: float) -> Kernel:
    degree = float(estimator.degree) if estimator.degree % 1 else int(estimator.degree)
    return NAMED_KERNELS[estimator.kernel](gamma, degree, float(estimator.coef0))


def _variance(X: Rows, weights: Floats) -> float:
    """The variance of all cells, with each row counted by its weight."""
    cells = float(weights.sum()) * X.shape[1]

    def moments(center: float) -> tuple[float, float]:
        parts = map_rows(partial(_moments, center=center), X, weights)
        first, second = (sum(column) / cells for column in zip(*parts, strict=True))
        return center + first, second - first * first

    mean, variance = moments(0.0)
    if not variance > mean * mean / 16:
        # The difference of the two moments has lost digits.
        mean, variance = moments(mean)
    if not math.isfinite(variance):
        raise ValueError(OVERFLOW)
    # Constant data has a variance of rounding alone.
    return variance if variance > 0 and math.sqrt(variance) > 8 * EPSILON * abs(mean) else 0.0


def _moments(X: Matrix, weights: Floats, center: float) -> tuple[float, float]:
    """Σ weight · (cell − center) and Σ weight · (cell − center)²."""
    if isinstance(X, np.ndarray):
        first = second = 0.0
        for rows in row_chunks(X):
            own = np.ascontiguousarray(X[rows], float), np.ascontiguousarray(weights[rows])
            sums = native.moments(*own, center)
            first, second = first + sums[0], second + sums[1]
        return first, second
    counts = np.diff(X.indptr)
    stored = np.ascontiguousarray(X.data, float)[:, None]
    first, second = native.moments(stored, weights.repeat(counts), center)
    absent = float((weights * (X.shape[1] - counts.astype(float))).sum())
    return first - absent * center, second + absent * center * center
