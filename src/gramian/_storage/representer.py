"""The records of KernelRidge, KernelRegressor and KernelClassifier, and of their losses."""

from typing import Any

import numpy as np

from gramian._estimators.representer import ERMModel, KernelClassifier, KernelRegressor
from gramian._estimators.representer_model import RepresenterModel, restored
from gramian._estimators.ridge import KernelRidge
from gramian._expansion import Expansion
from gramian._formats.model_file import Record
from gramian._storage.parts import History, checked_array, estimator_record, require
from gramian._training.erm import ERMResult, Objective
from gramian._training.result import RepresenterResult
from gramian.kernels import Linear
from gramian.losses import _NAMED, _Loss


def _function_fields(estimator: RepresenterModel[Any]) -> dict[str, Any]:
    expansion, stored = estimator._stored_function()
    fields = {"expansion": expansion, "stored": stored, "weights": estimator._result.weights}
    return {name: value for name, value in fields.items() if value is not None}


def _checked_function(expansion: Expansion, stored: Any, weights: Any) -> Expansion:
    require(expansion.class_sizes is None, "outputs must not be pairs")
    outputs, count = expansion.coefficients.shape
    if stored is not None:
        marked = checked_array(stored, "stored", "b", (None,)).sum()
        require(marked == count == expansion.centers.shape[0], f"stored must mark {count} centers")
    if weights is not None:
        require(type(expansion.kernel) is Linear, "weights need a linear kernel")
        checked_array(weights, "weights", "f", (outputs, expansion.features))
    return restored(expansion, stored)


def _ridge_fields(estimator: KernelRidge) -> dict[str, Any]:
    result = estimator._result
    fields = {"flat": result.flat, "single": np.dtype(result.dtype) == np.float32}
    centers = {} if result.centers is None else {"centres": result.centers}
    return _function_fields(estimator) | fields | centers


def _set_fitted_ridge(
    estimator: KernelRidge,
    history: History,
    *,
    expansion: Expansion,
    flat: bool,
    single: bool,
    stored: Any = None,
    weights: Any = None,
    centres: Any = None,
) -> None:
    full = _checked_function(expansion, stored, weights)
    require(estimator.n_features_in_ == full.features, f"features must be {full.features}")
    require(len(full.intercepts) == 1 or not flat, "outputs must be targets")
    if centres is not None:
        count = full.coefficients.shape[1] if full.kernel else None
        rows = checked_array(centres, "centres", "i", (count,))
        limit = np.inf if full.kernel else full.features
        require(((rows >= 0) & (rows < limit)).all(), "centres must be rows")
    dtype = np.float32 if single else np.float64
    fields = {"weights": weights, "centers": centres, "flat": flat, "dtype": dtype}
    estimator._set_fitted(RepresenterResult.of(full, history=history, **fields))


def _erm_fields(estimator: ERMModel) -> dict[str, Any]:
    result = estimator._result
    return _function_fields(estimator) | {
        # Parameters can be set after a fit, so the problem that was solved is kept beside them.
        "loss": result.objective.loss,
        "lam": result.objective.lam,
        "regularizer": result.objective.regularizer,
        "fit_intercept": result.objective.fit_intercept,
        "classes": getattr(estimator, "classes_", None),
        "centres": result.centers,
        "alpha": None if result.centers is None else result.alpha,
    }


def _set_fitted_erm(
    estimator: ERMModel,
    history: History,
    *,
    expansion: Expansion,
    loss: Any,
    lam: float,
    regularizer: None,
    fit_intercept: bool,
    classes: Any,
    centres: Any,
    alpha: Any,
    stored: Any = None,
    weights: Any = None,
) -> None:
    full = _checked_function(expansion, stored, weights)
    outputs, count = full.coefficients.shape
    require(isinstance(loss, _Loss) and regularizer is None, "loss must be a loss, with lam")
    require(ERMModel._rules["lam"].allows(lam), "lam must be positive")
    if isinstance(estimator, KernelClassifier):
        require(outputs not in (0, 2), "two classes have one output, and more have one each")
        estimator.classes_ = checked_array(classes, "classes", "biufUO", (max(2, outputs),))
    else:
        require(outputs == 1, "a regressor has one output")
    if centres is None:
        alpha = full.coefficients
    else:
        rows = checked_array(alpha, "alpha", "f", (outputs, None)).shape[1]
        checked_array(centres, "centres", "i", (count,))
        require(((centres >= 0) & (centres < rows)).all(), f"centres must be in [0, {rows})")
    width = alpha.shape[1] if full.kernel is None else full.features
    require(estimator.n_features_in_ == width, f"features must be {width}")
    result = ERMResult.of(
        full,
        weights=weights,
        centers=centres,
        flat=outputs == 1,
        history=history,
        objective=Objective(loss, lam, None, bool(fit_intercept)),
        alpha=alpha,
        lams=np.full(outputs, float(lam)),
    )
    estimator._set_fitted(result)


RECORDS = (
    estimator_record("kernel_ridge", KernelRidge, _ridge_fields, _set_fitted_ridge),
    estimator_record("kernel_regressor", KernelRegressor, _erm_fields, _set_fitted_erm),
    estimator_record("kernel_classifier", KernelClassifier, _erm_fields, _set_fitted_erm),
)
#: `Smooth` has none, since it holds code.
LOSSES = tuple(
    Record(f"loss.{name}", cls, lambda loss: loss.get_params(), cls) for name, cls in _NAMED.items()
)
