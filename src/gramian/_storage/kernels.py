"""The records of kernels: their constructors' arguments, which may be arrays and other kernels."""

from gramian import kernels
from gramian._formats.model_file import Record
from gramian.kernels._standard import AdditiveChiSquared

KERNELS = {
    "kernel.additive_chi_squared": AdditiveChiSquared,
    "kernel.chi_squared": kernels.ChiSquared,
    "kernel.cosine": kernels.Cosine,
    "kernel.gaussian": kernels.Gaussian,
    "kernel.laplacian": kernels.Laplacian,
    "kernel.linear": kernels.Linear,
    "kernel.polynomial": kernels.Polynomial,
    "kernel.sigmoid": kernels.Sigmoid,
}

RECORDS = tuple(
    Record(name, cls, lambda kernel: kernel.get_params(deep=False), cls)
    for name, cls in KERNELS.items()
)
