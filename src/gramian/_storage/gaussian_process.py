"""The records of GaussianProcessRegressor, and of scikit-learn's kernels."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.gaussian_process import kernels

from gramian._estimators.gaussian_process import GaussianProcessRegressor
from gramian._formats.model_file import Record, unsavable
from gramian._runtime.limits import Stop
from gramian._solvers.gp.posterior import Posterior
from gramian._storage.parts import History, checked_array, estimator_record, require
from gramian._training.gaussian_process import GaussianProcessResult, prior_of
from gramian.kernels._kernel import has_parameters

_KERNELS = {
    "constant": kernels.ConstantKernel,
    "dot_product": kernels.DotProduct,
    "exp_sine_squared": kernels.ExpSineSquared,
    "exponentiation": kernels.Exponentiation,
    "matern": kernels.Matern,
    "product": kernels.Product,
    "rational_quadratic": kernels.RationalQuadratic,
    "rbf": kernels.RBF,
    "sum": kernels.Sum,
    "white": kernels.WhiteKernel,
}


def _fields(estimator: GaussianProcessRegressor) -> dict[str, Any]:
    result = estimator._result
    if not hasattr(estimator, "n_features_in_"):
        raise unsavable(result.kernel, "the kernel of a model on objects")
    names = "kernel", "white", "targets", "shifts", "scales", "coefficients", "log_likelihood"
    return {name: getattr(result, name) for name in names} | {
        "points": result.posterior.X,
        "noise": result.posterior.noise,
        "factored": result.posterior.is_factored,
        "flat": result.flat,
        "searched": result.search_stop is not None,
    }


def _set_fitted(
    estimator: GaussianProcessRegressor,
    history: History,
    *,
    kernel: Any,
    white: float,
    points: Any,
    noise: Any,
    targets: Any,
    shifts: Any,
    scales: Any,
    coefficients: Any,
    log_likelihood: float,
    factored: bool,
    flat: bool,
    searched: bool,
) -> None:
    rows, outputs = checked_array(targets, "targets", "f", (None, None)).shape
    if not isinstance(points, csr_array):
        checked_array(points, "points", "f", (None, None))
    require(points.shape[0] == rows > 0, "each point must have a row of targets")
    require(outputs == 1 or (outputs > 1 and not flat), "outputs must be targets")
    require(has_parameters(kernel), "kernel must be a kernel")
    is_variance = (checked_array(noise, "noise", "f", (rows,)) >= 0).all() and 0 <= white < np.inf
    require(is_variance, "variances must not be negative")
    prior = prior_of(kernel, points, float(white))
    width = prior.kernel._features(points) if prior.kernel else points.shape[1]
    require(estimator.n_features_in_ == width, f"features must be {width}")
    # This checks the kernel's parameters.
    prior(points[:1])
    result = GaussianProcessResult.of(
        Posterior(prior, points, noise, bool(factored)),
        checked_array(coefficients, "coefficients", "f", (rows, outputs)),
        kernel=kernel,
        white=float(white),
        targets=targets,
        shifts=checked_array(shifts, "shifts", "f", (outputs,)),
        scales=checked_array(scales, "scales", "f", (outputs,)),
        log_likelihood=float(log_likelihood),
        flat=bool(flat),
        search_stop=Stop.CONVERGED if searched else None,
        history=history,
    )
    estimator._set_fitted(result)


RECORDS = (
    estimator_record("gaussian_process_regressor", GaussianProcessRegressor, _fields, _set_fitted),
)
KERNELS = tuple(
    Record(f"sklearn.{name}", cls, lambda kernel: kernel.get_params(deep=False), cls)
    for name, cls in _KERNELS.items()
)
