"""The records of the linear models. Only the coefficients that are not zero are stored."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from gramian._engine.layout import as_dense
from gramian._estimators.lasso import Lasso
from gramian._estimators.linear import require_feature_memory
from gramian._estimators.linear_svm import LinearSVC, LinearSVR
from gramian._estimators.subset import BestSubset
from gramian._storage.parts import History, checked_array, estimator_record, require


def _linear_fields(estimator: BaseEstimator) -> dict[str, Any]:
    coef = np.asarray(as_dense(estimator.coef_))
    support = np.flatnonzero(np.atleast_2d(coef).any(axis=0))
    return {
        "rows": estimator._rows,
        "support": support,
        "coefficients": coef[..., support],
        "intercepts": np.atleast_1d(estimator.intercept_),
    }


def _set_fitted_subset(
    estimator: BaseEstimator,
    history: History,
    *,
    rows: int,
    support: Any,
    coefficients: Any,
    intercepts: Any,
) -> None:
    _set_fitted_linear(estimator, history, rows, support, coefficients, targets=())
    estimator.intercept_ = checked_array(intercepts, "intercepts", "f", (1,))[0]


def _lasso_fields(estimator: BaseEstimator) -> dict[str, Any]:
    return _linear_fields(estimator) | {
        "flat": np.ndim(estimator.intercept_) == 0,
        "gaps": np.atleast_1d(estimator.dual_gap_),
        "steps": np.atleast_1d(estimator.n_iter_),
    }


def _set_fitted_lasso(
    estimator: BaseEstimator,
    history: History,
    *,
    rows: int,
    support: Any,
    coefficients: Any,
    intercepts: Any,
    flat: bool,
    gaps: Any,
    steps: Any,
) -> None:
    count = len(checked_array(gaps, "gaps", "f", (None,)))
    pick, targets = (0, ()) if count == 1 else (slice(None), (count,))
    _set_fitted_linear(estimator, history, rows, support, coefficients, targets)
    estimator.dual_gap_ = gaps[pick]
    estimator.n_iter_ = checked_array(steps, "steps", "i", (count,)).tolist()[pick]
    checked_array(intercepts, "intercepts", "f", (1 if flat else count,))
    # Without an intercept it is Python's 0.0, which leaves float32 predictions as they are.
    only = intercepts[0] if intercepts.dtype == coefficients.dtype else float(intercepts[0])
    estimator.intercept_ = only if flat else intercepts


def _svm_fields(estimator: BaseEstimator) -> dict[str, Any]:
    return _linear_fields(estimator) | {
        "classes": getattr(estimator, "classes_", None),
        "flat": np.ndim(estimator.intercept_) == 0,
        "sparse": hasattr(estimator.coef_, "toarray"),
        "steps": estimator.n_iter_,
        "dual_places": estimator._dual_places,
        "duals": estimator._duals,
    }


def _set_fitted_svm(
    estimator: BaseEstimator,
    history: History,
    *,
    rows: int,
    support: Any,
    coefficients: Any,
    intercepts: Any,
    classes: Any,
    flat: bool,
    sparse: bool,
    steps: int,
    dual_places: Any,
    duals: Any,
) -> None:
    outputs = 1
    if classifies := is_classifier(estimator):
        estimator.classes_ = checked_array(classes, "classes", "biufUO", (None,))
        require(len(classes) > 1, "there must be at least two classes")
        outputs = len(classes) if len(classes) > 2 else 1
    _set_fitted_linear(estimator, history, rows, support, coefficients, (outputs,) * classifies)
    checked_array(intercepts, "intercepts", "f", (1 if flat else outputs,))
    estimator.intercept_ = float(intercepts[0]) if flat else intercepts
    require(isinstance(steps, int) and steps >= 0, "steps must be a count")
    estimator.n_iter_ = steps
    estimator._dual_places = checked_array(dual_places, "dual_places", "i", (None,))
    estimator._duals = checked_array(duals, "duals", "f", (len(dual_places),))
    inside = (dual_places >= 0) & (dual_places < rows * outputs)
    require(inside.all(), f"dual_places must lie within [0, {rows * outputs})")
    if sparse and classifies:
        estimator.sparsify()


def _set_fitted_linear(
    estimator: BaseEstimator,
    history: History,
    rows: int,
    support: Any,
    coefficients: Any,
    targets: tuple[int, ...],
) -> None:
    features = estimator.n_features_in_
    require(isinstance(rows, int) and rows > 0, "rows must be a positive count")
    checked_array(support, "support", "i", (None,))
    ascends = (np.diff(support, prepend=-1, append=features) > 0).all()
    require(ascends, f"support must ascend within [0, {features})")
    checked_array(coefficients, "coefficients", "f", (*targets, len(support)))
    require_feature_memory(features)
    estimator.coef_ = np.zeros((*targets, features), coefficients.dtype)
    estimator.coef_[..., support] = coefficients
    estimator._rows, estimator.history_, estimator.certificate_ = rows, history, history[-1]


RECORDS = (
    estimator_record("linear_svc", LinearSVC, _svm_fields, _set_fitted_svm),
    estimator_record("linear_svr", LinearSVR, _svm_fields, _set_fitted_svm),
    estimator_record("lasso", Lasso, _lasso_fields, _set_fitted_lasso),
    estimator_record("best_subset", BestSubset, _linear_fields, _set_fitted_subset),
)
