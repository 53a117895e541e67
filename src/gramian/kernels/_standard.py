"""The kernels that are a scalar map of one geometry."""

import math
from dataclasses import dataclass

import numpy as np

from gramian._types import Matrix
from gramian.kernels._kernel import Kernel
from gramian.kernels._points import Points
from gramian.kernels._terms import Term


@dataclass(repr=False)
class Linear(Kernel):
    """xᵀz."""

    def _formula(self, x: Points) -> Term:
        return x.dot()


@dataclass(repr=False)
class Cosine(Kernel):
    """xᵀz / (‖x‖ ‖z‖), and zero for a row of zeros."""

    def _formula(self, x: Points) -> Term:
        return x.map(_unit_rows).dot()


@dataclass(repr=False)
class Polynomial(Kernel):
    """(γ xᵀz + coef0)^degree."""

    degree: int = 2
    gamma: float = 1
    coef0: float = 1

    def _formula(self, x: Points) -> Term:
        degree = self._number("degree", 0)
        if not degree.is_integer():
            raise ValueError(f"Polynomial's degree must be a whole number, not {self.degree!r}.")
        return (self._number("gamma", 0) * x.dot() + self._number("coef0")) ** int(degree)

    def _is_indefinite(self) -> bool:
        return self.coef0 < 0 < self.degree


@dataclass(repr=False)
class Sigmoid(Kernel):
    """tanh(γ xᵀz + coef0), which is not a Mercer kernel."""

    gamma: float = 1
    coef0: float = 0

    def _formula(self, x: Points) -> Term:
        return (self._number("gamma", 0) * x.dot() + self._number("coef0")).tanh()

    def _is_indefinite(self) -> bool:
        return True


@dataclass(repr=False)
class Gaussian(Kernel):
    """exp(−γ‖x − z‖²)."""

    gamma: float = 1

    def _formula(self, x: Points) -> Term:
        gamma = self._number("gamma", 0)
        return (-gamma * x.squared_distance(gamma**-0.5 if gamma else math.inf)).exp()


@dataclass(repr=False)
class Laplacian(Kernel):
    """exp(−γ‖x − z‖₁)."""

    gamma: float = 1

    def _formula(self, x: Points) -> Term:
        return (-self._number("gamma", 0) * x.l1_distance()).exp()


@dataclass(repr=False)
class ChiSquared(Kernel):
    """exp(−γ Σ (xᵢ − zᵢ)² / (xᵢ + zᵢ)), for non-negative data such as histograms."""

    gamma: float = 1

    def _formula(self, x: Points) -> Term:
        return (-self._number("gamma", 0) * x.chi_squared()).exp()


@dataclass(repr=False)
class AdditiveChiSquared(Kernel):
    """−Σ (xᵢ − zᵢ)² / (xᵢ + zᵢ): scikit-learn's "additive_chi2"."""

    def _formula(self, x: Points) -> Term:
        return -1 * x.chi_squared()

    def _is_indefinite(self) -> bool:
        return True


def _unit_rows(X: Matrix) -> Matrix:
    X = X.astype(float)
    if isinstance(X, np.ndarray):
        lengths = np.linalg.norm(X, axis=1, keepdims=True)
        return np.divide(X, lengths, out=X, where=lengths > 0)
    lengths = np.repeat(np.sqrt(np.ravel(X.power(2).sum(axis=1))), np.diff(X.indptr))
    np.divide(X.data, lengths, out=X.data, where=lengths > 0)
    return X
