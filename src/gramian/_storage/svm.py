"""The records of the five SVMs."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gramian._estimators.classifiers import SVC, NuSVC
from gramian._estimators.one_class import OneClassSVM
from gramian._estimators.regressors import SVR, NuSVR
from gramian._estimators.svm import BaseSVM
from gramian._expansion import Expansion
from gramian._storage.parts import (
    History,
    checked_array,
    estimator_record,
    require,
    require_partition,
)
from gramian._training.result import SVMResult


def _svm_fields(estimator: BaseSVM) -> dict[str, Any]:
    result, classifies = estimator._result, is_classifier(estimator)
    return {
        "rows": estimator.shape_fit_[0],
        "expansion": result.expansion,
        "support": result.support,
        "counts": result.counts,
        "steps": estimator.n_iter_.tolist() if classifies else [estimator.n_iter_],
        "classes": estimator.classes_ if classifies else None,
        "class_weights": estimator.class_weight_ if classifies else None,
        "sigmoids": result.platt,
        "residual_scale": result.residual_scale,
    }


def _set_fitted_svm(
    estimator: BaseSVM,
    history: History,
    *,
    rows: int,
    expansion: Expansion,
    support: Any,
    counts: Any,
    steps: list[int],
    classes: Any,
    class_weights: Any,
    sigmoids: Any,
    residual_scale: float | None,
) -> None:
    groups, (slots, centers) = 1, expansion.coefficients.shape
    if is_classifier(estimator):
        groups = len(checked_array(classes, "classes", "biufUO", (slots + 1,)))
        estimator.classes_ = classes
        estimator.class_weight_ = checked_array(class_weights, "class_weights", "f", (groups,))
    outputs = max(1, groups * (groups - 1) // 2)
    checked_array(expansion.intercepts, "intercepts", "f", (outputs,))
    require_partition(counts, "counts", groups, centers)
    sizes = counts if expansion.class_sizes is None else expansion.class_sizes
    require(np.array_equal(sizes, counts), "counts must equal class_sizes")
    require(groups <= 2 or expansion.class_sizes is not None, "many classes need class_sizes")
    checked_array(support, "support", "i", (centers,))
    require(((support >= 0) & (support < rows)).all(), f"support must be in [0, {rows})")
    width = rows if expansion.kernel is None else expansion.features
    require(estimator.n_features_in_ == width, f"features must be {width}")
    if sigmoids is not None:
        checked_array(sigmoids, "sigmoids", "f", (2, outputs))
    result = SVMResult(
        expansion=expansion,
        support=support,
        history=history,
        counts=counts,
        platt=sigmoids,
        residual_scale=residual_scale,
        steps=checked_array(np.array(steps), "steps", "i", (outputs,)),
        shape=(rows, width),
    )
    estimator._set_fitted(result)


RECORDS = (
    estimator_record("svc", SVC, _svm_fields, _set_fitted_svm),
    estimator_record("nu_svc", NuSVC, _svm_fields, _set_fitted_svm),
    estimator_record("svr", SVR, _svm_fields, _set_fitted_svm),
    estimator_record("nu_svr", NuSVR, _svm_fields, _set_fitted_svm),
    estimator_record("one_class_svm", OneClassSVM, _svm_fields, _set_fitted_svm),
)
