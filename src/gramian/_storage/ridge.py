"""The record of a fitted kernel ridge."""

from typing import Any

import numpy as np

from gramian._estimators.ridge import RULES, KernelRidge
from gramian._expansion import Expansion
from gramian._storage.checks import require
from gramian._storage.estimators import History, estimator_record


def _ridge_fit(estimator: Any) -> dict[str, Any]:
    return {
        "expansion": estimator._expansion,
        "flat": estimator.dual_coef_.ndim == 1,
        "single": estimator.dual_coef_.dtype == np.float32,
    }


def _adopt_ridge(
    estimator: Any, history: History, *, expansion: Expansion, flat: bool, single: bool
) -> None:
    outputs, rows = expansion.coefficients.shape
    shape = rows, rows if expansion.kernel is None else estimator.n_features_in_
    require(
        (expansion.centres.shape[0], expansion.features) == shape,
        f"centres must have shape {shape}",
    )
    require(estimator.n_features_in_ == shape[1], f"features must be {shape[1]}")
    require(expansion.class_sizes is None and (outputs == 1 or not flat), "outputs must be targets")
    estimator._adopt(expansion, history, flat=flat, single=single)


RECORDS = (estimator_record("kernel_ridge", KernelRidge, _ridge_fit, _adopt_ridge, **RULES),)
