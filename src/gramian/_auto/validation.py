"""Cross-validation, and a model's predictions for rows that it was not trained on."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from time import monotonic
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gramian._auto.data import RawData, TargetKind
from gramian._auto.folds import Folds
from gramian._auto.learned import LearnedClassifier
from gramian._auto.model import TIE, TableModel, pair_values
from gramian._estimators.classifiers import BaseClassifier
from gramian._estimators.convergence import gathered_warnings
from gramian._tables.wording import notice
from gramian._training.probability import class_probabilities
from gramian._training.result import class_scores, vote
from gramian._types import Floats, Indices

# The score of a class that a fold never saw: under any other, yet finite, as the metrics need.
LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class HeldOutRows:
    classes: NDArray[Any]
    #: Their positions in the data.
    rows: Indices
    truth: NDArray[Any]
    weights: Floats
    predicted: NDArray[Any]
    #: The training rows' commonest class, or their mean.
    baseline: NDArray[Any]
    #: A decision value for each of `classes`.
    scores: Floats
    #: The decision value of the true class's pair with each class, or NaN if there is none.
    pairs: Floats
    #: Which of several candidates predicted the row. Their scores do not compare.
    candidates: Indices
    #: Of the positive one of two classes, or NaN.
    probabilities: Floats

    @classmethod
    def of(cls, model: TableModel, data: RawData, training: RawData, classes: NDArray[Any]) -> Self:
        estimator, X = model._applied_to(data.inputs, open_ended=True)
        y = np.asarray(training.y)
        if data.kind is TargetKind.REGRESSION:
            predicted = model._in_target_units(estimator.predict(X))
            return cls.unscored(data, classes, predicted, np.average(y, weights=training.weights))
        if data.kind is TargetKind.ONE_CLASS:
            values = estimator.decision_function(X)
            held = cls.unscored(data, np.array([-1, 1]), np.where(values > 0, 1, -1), 1)
            return replace(held, scores=np.c_[-values, values])
        commonest = classes[np.bincount(classes.searchsorted(y), training.weights).argmax()]
        if isinstance(estimator, LearnedClassifier):
            logarithms = estimator.log_probabilities(X)
            held = cls.of_probabilities(data, classes, logarithms, estimator.offsets, commonest)
            return held.with_probabilities(model, training.positive) if len(classes) == 2 else held
        known = estimator.classes_
        held = cls.classified(data, classes, known, pair_values(estimator, X), commonest)
        if len(known) > 2 and not isinstance(estimator, BaseClassifier):
            held.scores[:, classes.searchsorted(known)] = estimator.decision_function(X)
        if len(classes) == 2 and model._platt is not None:
            return held.with_probabilities(model, training.positive)
        return held

    def with_probabilities(self, model: TableModel, positive: int) -> Self:
        """By the sigmoid of a model of two classes, and predicted by any threshold that it has.

        A model without one has the logarithms of its probabilities for scores.
        """
        scores, platt = self.scores, model._platt
        both = np.exp(scores) if platt is None else class_probabilities(scores[:, :1], platt, 2)
        predicted = self.classes[model._decision(both)] if model._decision else self.predicted
        return replace(self, predicted=predicted, probabilities=both[:, positive])

    @classmethod
    def unscored(
        cls, data: RawData, classes: NDArray[Any], predicted: NDArray[Any], baseline: Any
    ) -> Self:
        rows, shape = np.arange(len(data)), (len(data), len(classes))
        truth = np.ones(len(rows), np.int64) if data.y is None else data.y
        return cls(
            classes,
            rows,
            truth,
            data.row_weights,
            predicted,
            baseline=np.full(len(rows), baseline),
            scores=np.full(shape, LOWEST),
            pairs=np.full(shape, np.nan),
            candidates=np.zeros_like(rows),
            probabilities=np.full(len(rows), np.nan),
        )

    @classmethod
    def classified(
        cls,
        data: RawData,
        classes: NDArray[Any],
        known: NDArray[Any],
        batches: Iterable[Floats],
        baseline: Any,
    ) -> Self:
        """From the `pair_values` of a model that has the `known` ones of the classes."""
        held = cls.unscored(data, classes, np.empty(len(data), known.dtype), baseline)
        places, count, start = classes.searchsorted(known), len(known), 0
        for values in batches:
            rows, start = slice(start, start + len(values)), start + len(values)
            held.predicted[rows] = known[vote(values - TIE, count)]
            scores = class_scores(values, count) if count > 2 else np.c_[values, -values]
            own = known.searchsorted(held.truth[rows]) % count
            pairs = np.take_along_axis(values, pair_numbers(count)[own], axis=1)
            is_pair = (known[own] == held.truth[rows])[:, None] & (own[:, None] != np.arange(count))
            held.scores[rows, places] = scores
            held.pairs[rows, places] = np.where(is_pair, pairs, np.nan)
        return held

    @classmethod
    def of_probabilities(
        cls,
        data: RawData,
        classes: NDArray[Any],
        logarithms: Floats,
        offsets: Floats,
        baseline: Any,
    ) -> Self:
        """From the logarithms of the probabilities, and of the class weights."""
        predicted = classes[(logarithms + offsets).argmax(axis=1)]
        return replace(cls.unscored(data, classes, predicted, baseline), scores=logarithms)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls)[1:])
        return cls(parts[0].classes, *map(np.concatenate, columns))

    def __getitem__(self, chosen: NDArray[Any]) -> Self:
        return type(self)(self.classes, *(getattr(self, f.name)[chosen] for f in fields(self)[1:]))


def pair_numbers(classes: int) -> Indices:
    """For each two classes, their place in the order (0, 1), (0, 2), …, (1, 2), …"""
    numbers = np.zeros((classes, classes), np.int64)
    numbers[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    return numbers + numbers.T


def seconds_until(deadline: float) -> float | None:
    """A reading of `time.monotonic()`, as an estimator's `max_time`."""
    return None if deadline == math.inf else round(max(0, deadline - monotonic()), 2)


def out_of_fold(
    fit: Callable[..., TableModel],
    folds: Folds,
    data: RawData,
    deadline: float,
    advance: Callable[[], None],
) -> list[HeldOutRows]:
    """The predictions of `fit(rows, max_time=...)` for the folds that finish in time."""
    parts, notices, classes = [], [], data.classes
    late = f"The time limit ended cross-validation after {{:,}} of {len(folds):,} folds."
    with gathered_warnings():
        for done, (train, test) in enumerate(folds):
            if monotonic() >= deadline:
                notices.append(late.format(done))
                break
            training = data.take(train)
            try:
                model = fit(training, max_time=seconds_until(deadline))
                part = HeldOutRows.of(model, data.take(test), training, classes)
            except ValueError as error:
                # The model itself is fitted by now, and must not be lost over a fold.
                notices.append(f"Cross-validation goes without a fold that failed: {error}")
                continue
            if not model.certificate_.converged:
                if not seconds_until(deadline) and deadline < math.inf:
                    notices.append(late.format(done))
                    break
                notices.append("The fit of a fold did not converge, so its score may be off.")
            parts.append(replace(part, rows=test))
            advance()
    for message in dict.fromkeys(notices):
        notice(message)
    return parts
