"""Kernels as objects. Every kernel estimator takes one as its `kernel`."""

from gramian.kernels._kernel import Kernel
from gramian.kernels._standard import (
    ChiSquared,
    Cosine,
    Gaussian,
    Laplacian,
    Linear,
    Polynomial,
    Sigmoid,
)

__all__ = [
    "ChiSquared",
    "Cosine",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Sigmoid",
]
