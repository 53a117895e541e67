"""From `train`'s flags and the target to an estimator."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian import SVC, SVR, KernelRidge, NuSVC, NuSVR, OneClassSVM
from gramian._cli.options import Model, Request, Scale
from gramian._cli.terminal import tell
from gramian._estimators.parameters import NON_NEGATIVE, RULES
from gramian._tables.scaling import Method, is_sparse
from gramian._types import Matrix


@dataclass(frozen=True)
class Family:
    estimator: type
    #: The parameter that trades fit for smoothness.
    strength: str

    def takes(self, parameter: str) -> bool:
        return parameter in inspect.signature(self.estimator).parameters


FAMILIES = {
    Model.SVC: Family(SVC, "C"),
    Model.SVR: Family(SVR, "C"),
    Model.NU_SVC: Family(NuSVC, "nu"),
    Model.NU_SVR: Family(NuSVR, "nu"),
    Model.ONE_CLASS: Family(OneClassSVM, "nu"),
    Model.RIDGE: Family(KernelRidge, "alpha"),
}
KERNELS = {
    "gaussian": "rbf",
    "rbf": "rbf",
    "linear": "linear",
    "polynomial": "poly",
    "poly": "poly",
    "sigmoid": "sigmoid",
}
# Whole numbers are taken for classes if they are this few, and repeat this often on average.
MAX_INFERRED_CLASSES, MIN_ROWS_PER_CLASS = 100, 5
# Beyond this, float64 does not hold every whole number.
MAX_WHOLE = 2**53


def flag(parameter: str) -> str:
    return {"C": "-C", "n_jobs": "--jobs"}.get(parameter, "--" + parameter.replace("_", "-"))


def kernel_parameters(text: str, gamma: float | None) -> dict[str, Any]:
    """The estimator's parameters for `--kernel`. A name means the same for every model."""
    if (name := KERNELS.get(text.strip().lower())) is None:
        raise ValueError(f"There is no kernel {text!r}. Choose from {', '.join(KERNELS)}.")
    if name == "linear" and gamma is not None:
        raise ValueError("--gamma does not apply to the linear kernel.")
    return {"kernel": name, "coef0": 0.0}


def checked_parameters(request: Request) -> dict[str, Any]:
    """The parameters that flags gave, as far as they can be judged without the data."""
    given = {name: value for name, value in request.parameters.items() if value is not None}
    rules = RULES | {"alpha": NON_NEGATIVE, "gamma": NON_NEGATIVE}
    for name, value in given.items():
        if not rules[name].allows(value):
            wanted = rules[name].description.removesuffix(" or None")
            raise ValueError(f"{flag(name)} must be {wanted}, not {value:g}.")
    return given | kernel_parameters(request.kernel, given.get("gamma"))


def as_labels(y: NDArray[Any]) -> NDArray[Any]:
    """Whole numbers as integers, so that the label 1 does not come back as 1.0."""
    whole = y.dtype.kind == "f" and (y % 1 == 0).all() and float(np.abs(y).max()) <= MAX_WHOLE
    return y.astype(np.int64) if whole else y


def infer_model(y: NDArray[Any]) -> Model:
    labels = as_labels(y)
    count = len(np.unique(labels))
    few = count <= max(2, min(MAX_INFERRED_CLASSES, len(y) / MIN_ROWS_PER_CLASS))
    if labels.dtype.kind in "bU" or (labels.dtype.kind != "f" and few):
        return Model.SVC
    return Model.SVR


def build_estimator(model: Model, given: dict[str, Any], seed: int) -> Any:
    family = FAMILIES[model]
    for name in given:
        if not family.takes(name):
            others = ", ".join(other for other in Model if FAMILIES[other].takes(name))
            raise ValueError(f"{flag(name)} does not apply to {model}, only to --model {others}.")
    settled = {"random_state": seed, "verbose": True, "fit_intercept": True}
    estimator = family.estimator(**given, **{k: v for k, v in settled.items() if family.takes(k)})
    if family.strength not in given:
        tell(f"Using the default {flag(family.strength)} {getattr(estimator, family.strength):g}.")
    return estimator


def scaling_method(scale: Scale, kernel: str, X: Matrix) -> Method | None:
    if scale is Scale.NONE:
        return None
    # Standardising would magnify rare features, and powers would magnify its outliers.
    bounded = scale is Scale.AUTO and (kernel == "poly" or is_sparse(X))
    return "range" if bounded or scale is Scale.RANGE else "standard"
