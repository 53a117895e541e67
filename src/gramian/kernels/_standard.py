"""The kernels that are a scalar map of one geometry."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from gramian._types import Floats, Matrix
from gramian.kernels._kernel import Kernel
from gramian.kernels._points import Points
from gramian.kernels._terms import Term


@dataclass(repr=False, eq=False)
class Linear(Kernel):
    """xᵀz.

    Examples
    --------
    >>> Linear()([[1, 2]], [[3, 4]]).tolist()
    [[11.0]]
    """

    def _formula(self, x: Points) -> Term:
        return x.dot()


@dataclass(repr=False, eq=False)
class Cosine(Kernel):
    """xᵀz / (‖x‖ ‖z‖), and zero for a row of zeros.

    Examples
    --------
    >>> Cosine()([[1, 0]], [[3, 4]]).tolist()
    [[0.6]]
    """

    def _formula(self, x: Points) -> Term:
        return x.map(_unit_rows).dot()


@dataclass(repr=False, eq=False)
class Polynomial(Kernel):
    """(γ xᵀz + coef0)^degree.

    Examples
    --------
    >>> Polynomial(degree=2)([[1, 2]], [[3, 4]]).tolist()
    [[144.0]]
    """

    degree: int = 2
    gamma: float = 1
    coef0: float = 1

    def _formula(self, x: Points) -> Term:
        return (self._number("gamma", 0) * x.dot() + self._number("coef0")) ** self._whole("degree")

    def _breaks_mercer(self) -> bool:
        return self.coef0 < 0 < self.degree


@dataclass(repr=False, eq=False)
class Sigmoid(Kernel):
    """tanh(γ xᵀz + coef0), which is not a Mercer kernel.

    Examples
    --------
    >>> Sigmoid()([[1]]).round(4).tolist()
    [[0.7616]]
    """

    gamma: float = 1
    coef0: float = 0

    def _formula(self, x: Points) -> Term:
        return (self._number("gamma", 0) * x.dot() + self._number("coef0")).tanh()

    def _breaks_mercer(self) -> bool:
        return True


@dataclass(repr=False, eq=False)
class Gaussian(Kernel):
    """exp(−γ‖x − z‖²), with γ = 1 / 2σ².

    Parameters
    ----------
    gamma, sigma : float or array of shape (n_features,), default=None
        One of the two: setting either clears the other, and neither means γ = 1. An array gives
        each feature its own.

    Examples
    --------
    >>> Gaussian(sigma=1)([[0], [2]]).round(4).tolist()
    [[1.0, 0.1353], [0.1353, 1.0]]
    """

    gamma: Any = None
    sigma: Any = None

    def __init__(self, gamma: Any = None, sigma: Any = None) -> None:
        _require_one_width(gamma, sigma)
        self.gamma, self.sigma = gamma, sigma

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("gamma", "sigma") and value is not None:
            vars(self).update(gamma=None, sigma=None)
        super().__setattr__(name, value)

    def set_params(self, **params: Any) -> Self:
        """Change parameters in place. Setting `gamma` or `sigma` clears the other."""
        _require_one_width(params.get("gamma"), params.get("sigma"))
        return super().set_params(**params)

    def _formula(self, x: Points) -> Term:
        gamma = self._gamma(x.width)
        if isinstance(gamma, np.ndarray):
            x, gamma = x.stretched(np.sqrt(gamma)), 1.0
        return (-gamma * x.squared_distance(gamma**-0.5 if gamma else math.inf)).exp()

    def _copy(self) -> Self:
        """A fitted Gaussian always states its gamma, which is what other formats store."""
        twin = super()._copy()
        # A subclass's own code may read sigma.
        if type(self) is Gaussian:
            twin.gamma = self._gamma(np.size(self.gamma if self.sigma is None else self.sigma))
        return twin

    def _gamma(self, width: int) -> float | Floats:
        if self.sigma is None:
            return 1.0 if self.gamma is None else self._per_feature("gamma", width)
        sigma = self._per_feature("sigma", width, positive=True)
        if np.min(sigma) < np.finfo(float).max ** -0.5:
            raise ValueError("Gaussian's sigma is too small: 1 / (2 sigma²) overflows.")
        return 0.5 / sigma / sigma


@dataclass(repr=False, eq=False)
class Matern(Kernel):
    """The Matérn kernel of the Euclidean distance: a Gaussian's rougher relative.

    Parameters
    ----------
    length_scale : float or array of shape (n_features,), default=1
        The distance over which the kernel decays.
    nu : {0.5, 1.5, 2.5}, default=1.5
        Its functions are continuous, or have one derivative, or two.

    Examples
    --------
    >>> Matern(length_scale=5, nu=0.5)([[0, 0]], [[3, 4]]).round(4).tolist()
    [[0.3679]]
    """

    length_scale: Any = 1
    nu: float = 1.5

    def _formula(self, x: Points) -> Term:
        if (nu := self._number("nu")) not in (0.5, 1.5, 2.5):
            raise ValueError(f"Matern's nu must be 0.5, 1.5 or 2.5, not {self.nu!r}.")
        scale = self._per_feature("length_scale", x.width, positive=True)
        if isinstance(scale, np.ndarray):
            x, scale = x.stretched(1 / scale), 1.0
        s = math.sqrt(2 * nu) / scale * x.distance(scale, smooth=nu > 0.5)
        decay = (-1 * s).exp()
        if nu == 0.5:
            return decay
        return decay * (s + 1 if nu == 1.5 else s * (1 / 3 * s + 1) + 1)


@dataclass(repr=False, eq=False)
class Periodic(Kernel):
    """exp(−2 Σ sin²(π(xᵢ − zᵢ) / period) / length_scale²).

    The sum runs over coordinates, since the same function of the Euclidean distance is indefinite.

    Examples
    --------
    >>> Periodic(period=24)([[1]], [[25], [13]]).round(4).tolist()
    [[1.0, 0.1353]]
    """

    length_scale: float = 1
    period: float = 1

    def _formula(self, x: Points) -> Term:
        scale, period = (self._number(n, 0, positive=True) for n in ("length_scale", "period"))
        circles = x.map(partial(_on_circles, period), ("period", period))
        return (-0.5 / scale / scale * circles.squared_distance(scale)).exp()


@dataclass(repr=False, eq=False)
class Laplacian(Kernel):
    """exp(−γ‖x − z‖₁).

    Examples
    --------
    >>> Laplacian(0.5)([[0, 0]], [[1, 1]]).round(4).tolist()
    [[0.3679]]
    """

    gamma: float = 1

    def _formula(self, x: Points) -> Term:
        return (-self._number("gamma", 0) * x.l1_distance()).exp()


@dataclass(repr=False, eq=False)
class ChiSquared(Kernel):
    """exp(−γ Σ (xᵢ − zᵢ)² / (xᵢ + zᵢ)), for non-negative data such as histograms.

    Examples
    --------
    >>> ChiSquared()([[1, 0]], [[0, 1]]).round(4).tolist()
    [[0.1353]]
    """

    gamma: float = 1

    def _formula(self, x: Points) -> Term:
        return (-self._number("gamma", 0) * x.chi_squared()).exp()


@dataclass(repr=False, eq=False)
class Intersection(Kernel):
    """Σ min(xᵢ, zᵢ), for non-negative data such as histograms.

    Examples
    --------
    >>> Intersection()([[1, 4]], [[2, 3]]).tolist()
    [[4.0]]
    """

    def _formula(self, x: Points) -> Term:
        return x.minimum()


@dataclass(repr=False, eq=False)
class Tanimoto(Kernel):
    """xᵀz / (‖x‖² + ‖z‖² − xᵀz), and one for two rows of zeros.

    On Boolean fingerprints it is the share of their set bits that two rows have in common.

    Examples
    --------
    >>> Tanimoto()([[True, True, False]], [[True, False, False]]).tolist()
    [[0.5]]
    """

    def _formula(self, x: Points) -> Term:
        return x.tanimoto()


@dataclass(repr=False, eq=False)
class AdditiveChiSquared(Kernel):
    """−Σ (xᵢ − zᵢ)² / (xᵢ + zᵢ): scikit-learn's "additive_chi2"."""

    def _formula(self, x: Points) -> Term:
        return -1 * x.chi_squared()

    def _breaks_mercer(self) -> bool:
        return True


def _require_one_width(gamma: Any, sigma: Any) -> None:
    if gamma is not None and sigma is not None:
        raise ValueError("Gaussian takes gamma or sigma, not both: gamma is 1 / (2 sigma²).")


def _on_circles(period: float, X: Matrix) -> Matrix:
    """Each value as a point on a unit circle, whose chords are 2 sin(π(x − z) / period).

    The circle passes through the origin, so that zeros stay zeros.
    """
    dense = isinstance(X, np.ndarray)
    angles = np.pi * (np.fmod(np.asarray(X if dense else X.data, float), period) / period)
    pairs = np.stack([2 * np.sin(angles) ** 2, np.sin(2 * angles)], axis=-1)
    shape = X.shape[0], 2 * X.shape[1]
    if isinstance(X, np.ndarray):
        return pairs.reshape(shape)
    features = 2 * X.indices[:, None].astype(np.int64) + np.arange(2)
    return type(X)((pairs.ravel(), features.ravel(), 2 * X.indptr.astype(np.int64)), shape)


def _unit_rows(X: Matrix) -> Matrix:
    """Each row is first divided by its largest entry, so that its squares stay within range."""
    if isinstance(X, np.ndarray):
        rows = X.astype(float, order="C")
        for order in (np.inf, 2):
            lengths = np.linalg.norm(rows, order, axis=1, keepdims=True)
            np.divide(rows, lengths, out=rows, where=lengths > 0)
        return rows
    from scipy.sparse.linalg import norm

    X = X.astype(float)
    for order in (np.inf, 2):
        lengths = np.repeat(norm(X, order, axis=1), np.diff(X.indptr))
        np.divide(X.data, lengths, out=X.data, where=lengths > 0)
    return X
