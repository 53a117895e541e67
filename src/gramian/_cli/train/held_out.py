"""A model's predictions for rows that it was not trained on, beside the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor

from gramian._cli.sample import Sample
from gramian._estimators.classifiers import BaseClassifier
from gramian._estimators.predictor import Predictor
from gramian._training.machine import class_scores, elected
from gramian._types import Floats, Matrix

# The score of a class that a fold never saw: under any other, yet finite, as the metrics need.
LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class HeldOut:
    truth: NDArray[Any]
    weights: Floats
    predicted: NDArray[Any]
    #: The training rows' commonest class, or their mean.
    trivial: NDArray[Any]
    #: Decision values: a column for each of `classes`, or the one of a one-class model.
    scores: Floats
    classes: NDArray[Any]

    @classmethod
    def of(
        cls, predictor: Predictor, rows: Sample, training: Sample, classes: NDArray[Any]
    ) -> Self:
        count = len(rows)
        weights = np.ones(count) if rows.weights is None else rows.weights
        estimator, X = predictor._applied_to(rows.inputs, open_ended=True)
        y, nothing = np.asarray(training.y), np.empty((count, 0))
        if is_regressor(estimator):
            predicted = predictor._in_target_units(estimator.predict(X))
            mean = np.full(count, np.average(y, weights=training.weights))
            return cls(np.asarray(rows.y), weights, predicted, mean, nothing, classes)
        if not is_classifier(estimator):
            values, inside = estimator.decision_function(X), np.ones(count)
            return cls(inside, weights, np.where(values > 0, 1, -1), inside, values, classes)
        scores = np.full((count, len(classes)), LOWEST)
        predicted, scores[:, classes.searchsorted(estimator.classes_)] = _classified(estimator, X)
        commonest = classes[np.bincount(classes.searchsorted(y), training.weights).argmax()]
        trivial = np.full(count, commonest)
        return cls(np.asarray(rows.y), weights, predicted, trivial, scores, classes)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls) if field.name != "classes"]
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(**columns, classes=parts[0].classes)

    def trivially(self) -> Self:
        return replace(self, predicted=self.trivial)


def by_class(values: Floats) -> Floats:
    """Decision values with a column for each class, also where there are only two."""
    return np.column_stack([-values, values]) if values.ndim == 1 else values


def _classified(estimator: Any, X: Matrix) -> tuple[NDArray[Any], Floats]:
    """Predictions, and a score for each of the estimator's classes, from one pass over X."""
    count = len(estimator.classes_)
    if isinstance(estimator, BaseClassifier) and count > 2:
        both = estimator._values(X, lambda v: np.c_[elected(v, count), class_scores(v, count)])
        return estimator.classes_[both[:, 0].astype(int)], both[:, 1:]
    values = by_class(estimator.decision_function(X))
    return estimator.classes_[values.argmax(axis=1)], values
