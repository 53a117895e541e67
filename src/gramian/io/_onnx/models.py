"""What each estimator makes of its features, in the graph."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, helper
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gramian._auto.learned import LearnedClassifier, LearnedRegressor
from gramian._auto.model import TableModel
from gramian._auto.unwrap import unwrap
from gramian._estimators.classifiers import BaseClassifier
from gramian._estimators.kernel_model import KernelModel
from gramian._estimators.linear import LinearRegressor
from gramian._estimators.linear_svm import LinearSVC, LinearSVR
from gramian._estimators.one_class import OneClassSVM
from gramian._estimators.representer import KernelClassifier
from gramian._estimators.ridge import KernelRidge
from gramian._expansion import Expansion
from gramian._training.probability import LEAST_PROBABILITY
from gramian._types import Floats
from gramian.io._onnx import inputs, kernels, learned
from gramian.io._onnx.graph import Graph, Value, dense
from gramian.kernels import Kernel, Linear

#: By the name of the graph's output. A classifier's "pairs" are for a table model.
Outputs = dict[str, Value]


def convert(model: BaseEstimator) -> ModelProto:
    estimator = (unwrapped := unwrap(model)).estimator
    table = unwrapped.table_model or TableModel(estimator)
    encoding, kind = table._encoding, Pipeline if unwrapped.steps else type(estimator)
    # A user's subclass may predict in any way.
    bases = kind.__mro__ if kind.__module__.startswith("gramian.") else ()
    default = _kernel_regressor if {KernelModel, RegressorMixin} <= set(bases) else None
    if not (outputs_of := next((OUTPUTS[base] for base in bases if base in OUTPUTS), default)):
        name = f"{kind.__module__.partition('.')[0]}'s {kind.__name__}"
        raise ValueError(
            f"to_onnx cannot export {name}. It takes Gramian's own estimators, a search over one, "
            "and models from gramian train, which include their preprocessing."
        )
    check_is_fitted(estimator)
    if encoding is None:
        graph, notices = Graph(), Outputs()
        rows = inputs.matrix(graph, _width(estimator), table._scaling)
    else:
        graph = Graph(reserved=encoding.names)
        rows, notices = inputs.table(graph, encoding)

    outputs = outputs_of(estimator, rows)
    if (pairs := outputs.pop("pairs", None)) is not None:
        count, platt, threshold = len(estimator.classes_), table._platt, table._threshold
        if threshold is not None:
            outputs["prediction"] = _label(estimator, _votes(pairs - threshold, count))
        if platt is not None:
            outputs["probabilities"] = _class_probabilities(pairs, platt, count)
    if decision := table._decision:
        own = outputs["probabilities"].take([decision.positive])
        votes = own.apply("GreaterOrEqual", float(decision.threshold)).counted()
        ranking = (votes - 0.5) * np.where(np.arange(2) == decision.positive, 1.0, -1.0)
        outputs["prediction"] = _label(estimator, ranking)
        outputs["scores"] = decision.score(own).take(0)
    if target := table._target_scaling:
        outputs["prediction"] = outputs["prediction"] * target.divisors + target.shifts
    for name, value in (outputs | notices).items():
        graph.output(name, value)
    converted = graph.model(type(estimator).__name__)
    if hasattr(estimator, "classes_"):
        helper.set_model_props(converted, {"classes": json.dumps(estimator.classes_.tolist())})
    return converted


def _width(estimator: BaseEstimator) -> int:
    """A model from one of LIBSVM's files knows only the features of its support vectors."""
    if not (hasattr(estimator, "n_features_in_") or hasattr(estimator, "shape_fit_")):
        raise ValueError("ONNX needs a model that was fitted to rows of numbers.")
    return int(getattr(estimator, "n_features_in_", None) or estimator.shape_fit_[1])


def _svm_classifier(model: BaseClassifier, rows: Value) -> Outputs:
    values, count = _expand(model._result.expansion, rows), len(model.classes_)
    if count == 2:
        ranking, scores = _votes(values, count), -values.take(0)
    else:
        combined = _class_scores(values, count)
        ranking = combined if model.break_ties else _votes(values, count)
        scores = values if model.decision_function_shape == "ovo" else combined
    outputs = {"prediction": _label(model, ranking), "scores": scores, "pairs": values}
    if (platt := model._result.platt) is not None:
        outputs["probabilities"] = _class_probabilities(values, platt, count)
    return outputs


def _kernel_classifier(model: KernelClassifier, rows: Value) -> Outputs:
    values, binary = _expand(model._result.expansion, rows), len(model.classes_) == 2
    outputs, ranking = _one_against_the_rest(model, values)
    first, second = np.triu_indices(len(model.classes_), 1)
    outputs["pairs"] = -values if binary else values.take(first) - values.take(second)
    if hasattr(model, "predict_proba"):
        outputs["probabilities"] = _normalized_sigmoids(ranking)
    return outputs


def _one_class(model: OneClassSVM, rows: Value) -> Outputs:
    values = _expand(model._result.expansion, rows).take(0)
    inside = values.apply("Greater", np.zeros(1))
    return {"prediction": inside.where(1, -1), "scores": values}


def _kernel_regressor(model: KernelModel[Any], rows: Value) -> Outputs:
    """Of a Gaussian process, the mean alone. A standard deviation would take an n × n matrix."""
    values = _expand(expansion := model._result.expansion, rows)
    return {"prediction": values.take(0) if len(expansion.intercepts) == 1 else values}


def _kernel_ridge(model: KernelRidge, rows: Value) -> Outputs:
    """A target that was one column stays one."""
    values = _expand(model._result.expansion, rows)
    return {"prediction": values.take(0) if model.dual_coef_.ndim == 1 else values}


def _linear_regressor(model: LinearRegressor | LinearSVR, rows: Value) -> Outputs:
    weights, intercept = (np.asarray(part, float) for part in (model.coef_.T, model.intercept_))
    return {"prediction": rows @ weights + intercept}


def _linear_classifier(model: LinearSVC, rows: Value) -> Outputs:
    weights = model.coef_ if isinstance(model.coef_, np.ndarray) else model.coef_.toarray()
    return _one_against_the_rest(model, rows @ weights.T + np.asarray(model.intercept_))[0]


def _one_against_the_rest(model: BaseEstimator, values: Value) -> tuple[Outputs, Value]:
    """The outputs, and a score for each class. Two classes share one column of `values`."""
    binary = len(model.classes_) == 2
    ranking, scores = ((-values).beside(values), values.take(0)) if binary else (values, values)
    return {"prediction": _label(model, ranking), "scores": scores}, ranking


def _learned_regressor(model: LearnedRegressor, rows: Value) -> Outputs:
    return {"prediction": learned.predictions(model, rows)}


def _learned_classifier(model: LearnedClassifier, rows: Value) -> Outputs:
    scores = (logarithms := learned.log_probabilities(model, rows)) + model.offsets
    return {
        "prediction": _label(model, scores),
        "scores": scores.take(1) - scores.take(0) if len(model.classes_) == 2 else scores,
        "probabilities": logarithms.exp(),
    }


def _expand(expansion: Expansion, rows: Value) -> Value:
    if expansion.kernel is None:
        raise ValueError(f"ONNX cannot hold a precomputed or callable kernel. {kernels.ADVICE}")
    kernels.require_exportable(expansion.kernel)
    values = _sums(expansion, expansion.kernel, rows) + expansion.intercepts
    return values.finite("The kernel overflows")


def _sums(expansion: Expansion, kernel: Kernel, rows: Value) -> Value:
    # Without centers the weights are zero, whatever the kernel.
    if type(kernel) is Linear or not expansion.coefficients.size:
        return rows @ dense(expansion.weights).T
    block = kernels.values(kernel, rows, dense(expansion.centers))
    coefficients, others = dense(expansion.coefficients), len(expansion.coefficients)
    if expansion.class_sizes is None:
        return block @ coefficients.T
    # Each class's centers are summed against every other class, and a pair adds two such sums.
    classes = np.split(np.arange(coefficients.shape[1]), expansion.class_sizes.cumsum()[:-1])
    sums = Value.beside(*(block.take(own) @ coefficients[:, own].T for own in classes))
    first, second = np.triu_indices(len(classes), 1)
    return sums.take(first * others + second - 1) + sums.take(second * others + first)


def _label(model: BaseEstimator, ranking: Value) -> Value:
    """The first of the highest classes."""
    labels = np.array(model.classes_.tolist())
    if model.classes_.dtype.kind in "mM" or labels.dtype.kind not in "biufU":
        raise ValueError(
            f"ONNX cannot hold classes such as {model.classes_[0]!r}. Train on numbers or strings."
        )
    return ranking.graph.node("Gather", labels, ranking.apply("ArgMax", axis=1, keepdims=0))


def _votes(values: Value, classes: int, comparison: str = "Greater") -> Value:
    first_wins = values.apply(comparison, 0.0).counted()
    return _table(first_wins, -first_wins + 1.0, classes).sum(2)


def _class_scores(values: Value, classes: int) -> Value:
    confidence = _table(values, -values, classes).sum(2)
    return _votes(values, classes, "GreaterOrEqual") + confidence / ((abs(confidence) + 1.0) * 3.0)


def _class_probabilities(values: Value, sigmoids: Floats, classes: int) -> Value:
    pairs: Value = ((values * sigmoids[0] + sigmoids[1]).exp() + 1.0).apply("Reciprocal")
    pairs = pairs.apply("Max", LEAST_PROBABILITY).apply("Min", 1 - LEAST_PROBABILITY)
    if classes == 2:
        return pairs.beside(-pairs + 1.0)
    wins, losses = _table(pairs, -pairs + 1.0, classes), _table(-pairs + 1.0, pairs, classes)
    system = (losses**2).sum(2, keep=True) * np.eye(classes) - wins * losses + 1.0
    p = _solve_for_ones(system, classes).apply("Max", 0.0)
    return p / p.sum(1, keep=True)


def _normalized_sigmoids(values: Value) -> Value:
    """Through logarithms, since every class's sigmoid may underflow."""
    logarithms = values.apply("Min", 0.0) - ((-abs(values)).exp() + 1.0).apply("Log")
    return logarithms.apply("Softmax")


def _table(above: Value, below: Value, classes: int) -> Value:
    """For each row a square matrix, with these values for the pairs and a diagonal of zeros."""
    first, second = np.triu_indices(classes, 1)
    places = np.full((classes, classes), -1)
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    return above.beside(below, above.take([0]) * 0.0).take(places)


def _solve_for_ones(system: Value, size: int) -> Value:
    """Gauss–Jordan elimination, since ONNX has no solver. A definite matrix needs no pivoting."""
    rows = system.apply("Pad", [0, 0, 0, 0, 0, 1], np.array(1.0))
    for at, unit in enumerate(np.eye(size)):
        pivot = rows.take([at], axis=1)
        rows -= (rows.take([at], axis=2) - unit[:, None]) * (pivot / pivot.take([at], axis=2))
    return rows.take(size, axis=2)


#: An estimator takes the entry of its nearest base class. A kernel regressor without one predicts
#: its expansion.
OUTPUTS: dict[type, Callable[[Any, Value], Outputs]] = {
    BaseClassifier: _svm_classifier,
    OneClassSVM: _one_class,
    KernelRidge: _kernel_ridge,
    KernelClassifier: _kernel_classifier,
    LinearSVC: _linear_classifier,
    LinearSVR: _linear_regressor,
    LinearRegressor: _linear_regressor,
    LearnedRegressor: _learned_regressor,
    LearnedClassifier: _learned_classifier,
}
