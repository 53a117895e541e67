"""Probabilities, thresholds and intervals, from out-of-fold predictions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._auto.data import RawData, TargetKind
from gramian._auto.folds import Folds
from gramian._auto.intervals import Intervals
from gramian._auto.learned import LearnedClassifier
from gramian._auto.model import Decision, TableModel
from gramian._auto.validation import HeldOutRows, pair_numbers
from gramian._training.probability import fit_platt
from gramian._types import Floats

# Of a stand-in row, beside the mean weight of the real ones.
LEAST_WEIGHT = 1e-6
# Keeps the sums of a pair without rows from being divided by zero.
TINY = 1e-100


def calibrated(model: TableModel, data: RawData, held: HeldOutRows, folds: Folds) -> TableModel:
    """With the intervals, or the probabilities and threshold, that out-of-fold predictions give."""
    if not len((held := held[held.weights > 0]).rows):
        return model
    if data.kind is TargetKind.CLASSES:
        group_size = len(held.rows) / len(np.unique(folds.groups[held.rows]))
        if not isinstance(model._estimator, LearnedClassifier):
            model = replace(model, _platt=platt_sigmoids(held, model.classes_, group_size))
        if data.goal is None:
            return model
        probabilities = held.with_probabilities(model, data.positive).probabilities
        is_positive = held.truth == held.classes[data.positive]
        threshold = data.goal.choose(probabilities, is_positive, held.weights)
        return replace(model, _decision=Decision(data.positive, threshold))
    # Rows that depend on one another have like errors, and one must not predict the other's.
    time = folds.dependence.time
    blocks = folds.groups[held.rows] if time is None else time[1][held.rows]
    X = model._applied_to(data.take(held.rows).inputs)[1]
    intervals = Intervals.fit(X, held.predicted, held.truth, blocks)
    return replace(
        model, _intervals=replace(intervals, nonnegative=bool(np.asarray(data.y).min() >= 0))
    )


def cross_calibrated(
    model: TableModel, data: RawData, held: HeldOutRows, folds: Folds
) -> Iterator[tuple[TableModel, HeldOutRows]]:
    """Each fold's rows, with the model as the other folds calibrate it. A lone fold has itself."""
    numbers = folds.numbers(held.rows)
    for number in np.unique(numbers):
        others = (numbers != number) & (held.weights > 0)
        known = held[others] if others.any() else held
        yield calibrated(model, data, known, folds), held[numbers == number]


def with_probabilities(
    model: TableModel, data: RawData, held: HeldOutRows, folds: Folds
) -> HeldOutRows:
    """The rows of two classes, with the probabilities and threshold that the other folds give."""
    pairs = cross_calibrated(model, data, held, folds)
    return HeldOutRows.joined([rows.with_probabilities(own, data.positive) for own, rows in pairs])


def platt_sigmoids(held: HeldOutRows, classes: NDArray[Any], group_size: float) -> Floats:
    """A and B for each pair of a model's classes, from rows in groups of this mean size.

    Platt's targets (1999) add a row of each label to each class. A group is one observation, so
    stand-ins around the mean value bring that to a group, and serve a class that no fold scored.
    The sigmoid is then shrunk towards a constant by 1 − 1/χ², where χ² = groups · r² tests whether
    the values tell the classes apart at all (van Houwelingen and le Cessie, Stat. Med. 9, 1990).
    """
    count, table = len(classes), held.pairs[:, np.isin(held.classes, classes)]
    rows, other = np.nonzero(~np.isnan(table))
    own, every = classes.searchsorted(held.truth)[rows], np.arange(count * (count - 1))
    pairs, values = pair_numbers(count)[own, other], table[rows, other]
    weights = held.weights[rows] / held.weights.mean()

    def total(terms: Any) -> Any:
        return np.bincount(pairs, weights * terms, len(every) // 2) + TINY

    x, y = (v - (total(v) / total(1))[pairs] for v in (values, own > other))
    chi_squared = total(1) / group_size * total(x * y) ** 2 / total(x * x) / total(y * y)
    middle, spread = total(values) / total(1), np.sqrt(total(x * x) / total(1))
    sides = np.r_[2 * pairs + (own > other), every, every]
    order, offsets = sides.argsort(kind="stable"), np.r_[0, np.bincount(sides).cumsum()]
    values = np.r_[values, np.repeat([middle - spread, middle + spread], 2)][order]
    weights = np.r_[weights, np.full(2 * len(every), max(group_size - 1, LEAST_WEIGHT))][order]
    fitted, flat = (fit_platt(seen, weights, offsets) for seen in (values, 0 * values))
    return np.asarray(fitted + (flat - fitted) / np.maximum(chi_squared, 1))
