"""Explicit feature maps, as scikit-learn transformers."""

from gramian.features._maps import NormalizedBumps, Nystroem, RandomFourier
from gramian.features._series import PolynomialMap, TaylorMap, count_monomials

__all__ = [
    "NormalizedBumps",
    "Nystroem",
    "PolynomialMap",
    "RandomFourier",
    "TaylorMap",
    "count_monomials",
]
