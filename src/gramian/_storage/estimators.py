"""The records of fitted estimators: what they all have, and each family's own fields."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gramian._estimators.classifiers import SVC, NuSVC
from gramian._estimators.one_class import OneClassSVM
from gramian._estimators.parameters import Rule, check_parameters
from gramian._estimators.regressors import SVR, NuSVR
from gramian._expansion import Expansion
from gramian._formats.model_file import Record, Unknown, checked_array, require
from gramian._solvers.certificate import Certificate
from gramian._storage.parts import require_partition
from gramian._training.machine import Machine

History = tuple[Certificate, ...]


def estimator_record(
    name: str,
    cls: type,
    fit_of: Callable[[Any], dict[str, Any]],
    adopt: Callable[..., None],
    **rules: Rule,
) -> Record:
    """`adopt(estimator, history, **fit_of(original))` must make the estimator a fitted copy."""

    def fields(estimator: Any) -> dict[str, Any]:
        check_is_fitted(estimator)
        if not estimator.history_:
            raise TypeError(
                f"A model file cannot hold this {cls.__name__}: it was read from LIBSVM's format, "
                "which has no certificate and no count of features. Use "
                "gramian.io.write_libsvm_model or joblib.dump instead."
            )
        check_parameters(estimator, **rules)
        return {
            "parameters": estimator.get_params(deep=False),
            "features": getattr(estimator, "n_features_in_", None),
            "feature_names": getattr(estimator, "feature_names_in_", None),
            "history": list(estimator.history_),
            "fit": fit_of(estimator),
        } | ({"schema": estimator._schema} if hasattr(estimator, "_schema") else {})

    def build(
        parameters: Any,
        features: Any,
        feature_names: Any,
        history: Any,
        fit: Any,
        schema: Any = None,
    ) -> Any:
        for given, taker in ((parameters, cls), (fit, adopt)):
            if strays := given.keys() - inspect.signature(taker).parameters.keys():
                raise Unknown(f"an object of type {name!r} with the field {min(strays)!r}")
        estimator = cls(**parameters)
        check_parameters(estimator, **rules)
        require(isinstance(features, int) and features > 0, "features must be a positive count")
        estimator.n_features_in_ = features
        if feature_names is not None:
            estimator.feature_names_in_ = checked_array(feature_names, "names", "O", (features,))
        if schema is not None:
            require(schema.features == features, f"the schema must have {features} features")
            estimator._schema = schema
        require({type(entry) for entry in history} == {Certificate}, "history needs certificates")
        adopt(estimator, tuple(history), **fit)
        return estimator

    return Record(name, cls, fields, build)


def _svm_fit(estimator: Any) -> dict[str, Any]:
    machine, classifies = estimator._machine, is_classifier(estimator)
    return {
        "rows": estimator.shape_fit_[0],
        "expansion": machine.expansion,
        "support": machine.support,
        "counts": machine.counts,
        "steps": estimator.n_iter_.tolist() if classifies else [estimator.n_iter_],
        "classes": estimator.classes_ if classifies else None,
        "class_weights": estimator.class_weight_ if classifies else None,
        "sigmoids": machine.sigmoids,
        "residual_scale": machine.residual_scale,
    }


def _adopt_svm(
    estimator: Any,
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
    groups, (slots, centres) = 1, expansion.coefficients.shape
    if is_classifier(estimator):
        groups = len(checked_array(classes, "classes", "biufUO", (slots + 1,)))
        estimator.classes_ = classes
        estimator.class_weight_ = checked_array(class_weights, "class_weights", "f", (groups,))
    outputs = max(1, groups * (groups - 1) // 2)
    checked_array(expansion.intercepts, "intercepts", "f", (outputs,))
    require_partition(counts, "counts", groups, centres)
    sizes = counts if expansion.class_sizes is None else expansion.class_sizes
    require(np.array_equal(sizes, counts), "counts must equal class_sizes")
    require(groups <= 2 or expansion.class_sizes is not None, "many classes need class_sizes")
    checked_array(support, "support", "i", (centres,))
    require(((support >= 0) & (support < rows)).all(), f"support must be in [0, {rows})")
    width = rows if expansion.kernel is None else expansion.features
    require(estimator.n_features_in_ == width, f"features must be {width}")
    if sigmoids is not None:
        checked_array(sigmoids, "sigmoids", "f", (2, outputs))
    estimator._adopt(
        Machine(expansion, support, counts, sigmoids, residual_scale),
        history,
        checked_array(np.array(steps), "steps", "i", (outputs,)),
        (rows, width),
    )


RECORDS = (
    estimator_record("svc", SVC, _svm_fit, _adopt_svm),
    estimator_record("nu_svc", NuSVC, _svm_fit, _adopt_svm),
    estimator_record("svr", SVR, _svm_fit, _adopt_svm),
    estimator_record("nu_svr", NuSVR, _svm_fit, _adopt_svm),
    estimator_record("one_class_svm", OneClassSVM, _svm_fit, _adopt_svm),
)
