"""`--kernel` and `--gamma`: what the user fixed, and what is left to the data."""

import ast
import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from gramian import SVR, kernels
from gramian._cli.options import Scale, Task
from gramian._estimators.named_kernels import svm_kernel
from gramian._tables.scaling import Method
from gramian._types import Floats, Matrix
from gramian.kernels import Kernel
from gramian.kernels._expression import kernel_text, parse_kernel

#: Each kernel's width, and its default from γ = 1 / (features · variance) and the features.
WIDTHS: dict[type[Kernel], tuple[str, Callable[[float, int], float]]] = {
    kernels.Gaussian: ("gamma", lambda gamma, _: gamma),
    kernels.Polynomial: ("gamma", lambda gamma, _: gamma),
    kernels.Sigmoid: ("gamma", lambda gamma, _: gamma),
    # These distances grow with the spread of the values, not with its square.
    kernels.Laplacian: ("gamma", lambda gamma, features: math.sqrt(gamma / features)),
    kernels.ChiSquared: ("gamma", lambda gamma, features: math.sqrt(gamma / features)),
    kernels.Matern: ("length_scale", lambda gamma, _: gamma**-0.5),
}
#: These take counts, or a period in the data's own units, which scaling would spoil.
UNSCALED = (kernels.ChiSquared, kernels.Intersection, kernels.Tanimoto, kernels.Periodic)


@dataclass(frozen=True)
class KernelChoice:
    kernel: Kernel
    #: The parameter that is left to the data, if any.
    open_width: str | None = None

    @classmethod
    def of(cls, text: str | None, gamma: float | None) -> Self:
        """Only a single kernel leaves its width open. A combination is taken as it is written."""
        text = "gaussian" if text is None else text
        kernel = parse_kernel(text)
        width = WIDTHS[type(kernel)][0] if type(kernel) in WIDTHS else None
        if width and _written(text, kernel) & {width, "sigma"}:
            width = None
        if gamma is None:
            return cls(kernel, width)
        if width != "gamma":
            raise ValueError(
                f"--gamma does not apply to {kernel_text(kernel)}. It is for a single kernel whose "
                "gamma is left out. Write any other width inside --kernel."
            )
        return cls(kernel.set_params(gamma=gamma))

    def with_width(self, value: float) -> Self:
        return type(self)(copy.copy(self.kernel).set_params(**{str(self.open_width): value}))

    def settled(self, X: Matrix, weights: Floats | None) -> Kernel:
        """The kernel, with an open width taken from the spread of these rows."""
        if self.open_width is None:
            return self.kernel
        weights = np.ones(X.shape[0]) if weights is None else weights
        gamma = svm_kernel(SVR(), X, weights).get_params()["gamma"]
        return self.with_width(WIDTHS[type(self.kernel)][1](gamma, X.shape[1])).kernel

    def scaling(self, scale: Scale, task: Task, *, sparse: bool) -> Method | None:
        if scale is not Scale.AUTO:
            methods: dict[Scale, Method] = {Scale.STANDARD: "standard", Scale.RANGE: "range"}
            return methods.get(scale)
        parts = set(map(type, self.kernel._walk()))
        if not parts.isdisjoint(UNSCALED):
            return None
        # One class is parted from the origin, which standardising would put in its midst.
        if task is Task.ONE_CLASS and parts & {kernels.Linear, kernels.Cosine}:
            return "range"
        # Standardising would magnify rare features, and powers would magnify its outliers.
        return "range" if sparse or kernels.Polynomial in parts else "standard"


def _written(text: str, kernel: Kernel) -> set[str | None]:
    """The parameters that the text of a single kernel gives, by place or by name."""
    call = ast.parse(" ".join(text.split()), mode="eval").body
    if not isinstance(call, ast.Call):
        return set()
    return {*list(kernel.get_params())[: len(call.args)], *(word.arg for word in call.keywords)}
