"""Kernels as objects. Every kernel estimator takes one as its `kernel`."""

from gramian.kernels._function import FromFunction
from gramian.kernels._kernel import Kernel
from gramian.kernels._mercer import check_mercer
from gramian.kernels._spectrum import Spectrum
from gramian.kernels._standard import (
    ChiSquared,
    Cosine,
    Gaussian,
    Intersection,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    Sigmoid,
    Tanimoto,
)

__all__ = [
    "ChiSquared",
    "Cosine",
    "FromFunction",
    "Gaussian",
    "Intersection",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "Sigmoid",
    "Spectrum",
    "Tanimoto",
    "check_mercer",
]
