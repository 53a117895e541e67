"""From a table's parsed columns to a calibrated model with a learned kernel.

Each fold's kernel is learned without the fold's rows, whose held-out predictions are therefore
honest. They give the probabilities, the intervals and the scores.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
from scipy.stats import skew

from gramian._auto.calibration import calibrated, with_probabilities
from gramian._auto.data import Dependence, RawData, TargetKind, merged_copies
from gramian._auto.folds import Folds
from gramian._auto.learned import LearnedClassifier, LearnedRegressor, fingerprint
from gramian._auto.links import ClassLink, TargetLink
from gramian._auto.model import TableModel
from gramian._auto.training import TrainingResult
from gramian._auto.validation import HeldOutRows
from gramian._estimators.convergence import warn_unconverged
from gramian._solvers.linalg.lapack import single_threaded_blas
from gramian._tables.encoding import MAX_MAGNITUDE, Encoding
from gramian._tables.features import Date, Number
from gramian._tables.wording import quoted
from gramian._training.learned.basis import Basis
from gramian._training.learned.ensemble import EnsembleFit, fit_ensemble
from gramian._training.learned.kernel import LearnedKernel
from gramian._training.learned.learning import MAX_WHOLE_ROWS, chunks
from gramian._training.learned.likelihoods import Gaussian, Likelihood, Probit, Regression
from gramian._training.learned.machine import Split, additive_model
from gramian._types import Floats, Indices, Mask, Matrix
from gramian._validation.inputs import class_weights

#: With this many held-out rows, a 90% interval's coverage has a standard deviation of 0.8 points.
HELD_OUT_ROWS = 1500
# A probit takes a factorization for each class, so more classes go without it.
MAX_PROBIT_CLASSES = 10
# The prior factors on the outputs in the logits: of least squares, and of the probit.
SLOPES = 0.5, 0.8
# A cube root is tried for a target that is skewed more than this, on the second number of rows.
MIN_SKEW, ROWS_TO_TRY = 0.5, 2000
# Weights are kept within these multiples of their mean.
WEIGHT_RANGE = 1e-8, 1e8
SAMPLE_ROWS = 256


@dataclass(frozen=True)
class LearningSettings:
    class_weight: Any
    seed: int
    n_jobs: int | None
    #: A reading of `time.monotonic()`.
    deadline: float
    progress: Callable[[float], None]


def learn_model(data: RawData, folds: Folds | None, settings: LearningSettings) -> TrainingResult:
    """The ensemble has a member for each fold. Without folds, nothing is calibrated."""
    start, places, distinct = monotonic(), np.arange(len(data)), data
    if folds and can_merge_copies(data, folds.dependence):
        distinct, places = merged_copies(data, folds.dependence.copies)
    encoding = Encoding.fit(distinct.inputs, None, flags_missing=True)
    X = encoding.matrix(distinct.inputs)
    _check_magnitudes(encoding, X)
    fit = _Fit(distinct, X, _basis(encoding, X), folds and folds.merged(places), settings)
    with single_threaded_blas():
        estimator, held = fit.classifier() if data.kind is TargetKind.CLASSES else fit.regressor()
    estimator.rows = len(data)
    model, fit_seconds = TableModel(estimator, _encoding=encoding), monotonic() - start
    if not folds:
        return TrainingResult(model, None, None, None, fit_seconds, 0)
    held = _for_each_copy(held, places, data)
    model = calibrated(model, data, held, folds := folds.testing(held.rows))
    if len(data.classes) == 2:
        held = with_probabilities(model, data, held, folds)
    return TrainingResult(model, None, held, folds, fit_seconds, monotonic() - start)


def can_merge_copies(data: RawData, dependence: Dependence) -> bool:
    """As separate rows, a small table's copies would teach the kernel that there is no noise.

    A large one keeps them, since they show how much of the noise a repeated row repeats.
    """
    return len(data) <= MAX_WHOLE_ROWS and not (dependence.groups or dependence.time)


class _Fit:
    def __init__(
        self,
        data: RawData,
        X: Matrix,
        basis: Basis,
        folds: Folds | None,
        settings: LearningSettings,
    ) -> None:
        self._data, self._X, self._basis, self._settings = data, X, basis, settings
        weights = np.ones(len(data)) if data.weights is None else data.weights / data.weights.max()
        self._y, self._weights = np.asarray(data.y), (weights / weights.mean()).clip(*WEIGHT_RANGE)
        everything, self._random = np.arange(len(data)), np.random.default_rng(settings.seed)
        self._groups = folds.groups if folds else everything
        groups = None if folds and folds.dependence.time else self._groups
        # In time order, the last folds have the most to learn from.
        splits = folds.splits[::-1] if folds else [(everything, everything[:0])]
        self._splits = [Split(known, held, groups) for known, held in splits]

    def regressor(self) -> tuple[LearnedRegressor, HeldOutRows]:
        y, weights = self._y, self._weights
        link, targets = TargetLink.standardizing(y, weights, self._prefers_cube_root())
        fit, common = self._fit([partial(Gaussian, targets, weights)])
        rows, outputs = self._held_rows(fit), np.vstack(fit.held_out)
        link = link.calibrated(outputs, y[rows], weights[rows])
        means = [np.average(y[own.known], weights=weights[own.known]) for own in self._splits]
        baseline = np.repeat(means[: len(fit.held_out)], list(map(len, fit.held_out)))
        held = HeldOutRows.unscored(self._data.take(rows), y[:0], link(outputs), baseline)
        return LearnedRegressor(*common, link), replace(held, rows=rows)

    def classifier(self) -> tuple[LearnedClassifier, HeldOutRows]:
        (classes, labels), weights = np.unique(self._y, return_inverse=True), self._weights
        totals, indicators = (
            np.bincount(labels, weights).astype(float),
            np.eye(len(classes))[labels],
        )
        indicators, shares = indicators[:, len(classes) == 2 :], totals / totals.sum()
        offsets = np.log(class_weights(self._settings.class_weight, classes, totals) + 1e-300)
        centered = indicators - np.average(indicators, axis=0, weights=weights)
        scale = np.sqrt(np.average(centered**2, axis=0, weights=weights).mean())
        likelihoods: list[Callable[[], Likelihood]] = [partial(Gaussian, centered / scale, weights)]
        if len(classes) <= MAX_PROBIT_CLASSES:
            likelihoods.append(partial(Probit, indicators, weights))
        fit, common = self._fit(likelihoods)
        rows, outputs = self._held_rows(fit), np.vstack(fit.held_out)
        slopes = np.array(SLOPES if len(likelihoods) > 1 else [8 * scale])
        # A group is one observation.
        evidence = weights[rows] * len(np.unique(self._groups[rows])) / max(1, len(rows))
        evidence *= self._could_be_right(labels, len(fit.held_out))

        def link(own: Any) -> ClassLink:
            return ClassLink.fit(outputs[own], labels[rows][own], evidence[own], shares, slopes)

        # No row is scored by a link that was fitted to it.
        parts, logarithms = self._groups[rows] % 3, np.empty((len(rows), len(classes)))
        for own in (parts == part for part in np.unique(parts)):
            logarithms[own] = link(~own)(outputs[own])
        held = HeldOutRows.of_probabilities(
            self._data.take(rows), classes, logarithms, offsets, classes[totals.argmax()]
        )
        estimator = LearnedClassifier(*common, link(slice(None)), classes, offsets)
        return estimator, replace(held, rows=rows)

    def _fit(self, likelihoods: list[Callable[[], Likelihood]]) -> tuple[EnsembleFit, Any]:
        """Also the fields of a `LearnedModel`."""
        own, count = self._settings, len(self._data)
        running = own.seed, own.n_jobs, own.deadline, own.progress
        fit = fit_ensemble(self._basis, self._X, self._splits, likelihoods, *running)
        if fit.was_hurried:
            message = "The time limit cut the learning of the kernel short. More time may help."
            warn_unconverged(message, stacklevel=5)
        elif not fit.certificate.converged:
            warn_unconverged(f"The final fit is inexact: {fit.certificate}.", stacklevel=5)
        sample = self._X[self._random.permutation(count)[:SAMPLE_ROWS]]
        given = self._data.weights
        kept = np.arange(count) if given is None else np.flatnonzero(given)
        digest = fingerprint(self._X[kept], self._y[kept])
        return fit, (fit.ensemble, fit.certificate, count, sample, digest, own.n_jobs)

    def _held_rows(self, fit: EnsembleFit) -> Indices:
        return np.concatenate([split.held for split in self._splits[: len(fit.held_out)]])

    def _could_be_right(self, labels: Indices, splits: int) -> Mask:
        """Whether each held row's class is among the rows that predicted it.

        If not, its outputs point away from its class, which says nothing of new rows.
        """
        groups_by_class = np.bincount(np.unique(np.c_[labels, self._groups], axis=0)[:, 0])
        parts = [
            np.isin(labels[held], labels[known])
            if groups is None
            else groups_by_class[labels[held]] > 1
            for known, held, groups in self._splits[:splits]
        ]
        return np.concatenate(parts)

    def _prefers_cube_root(self) -> bool:
        """Whether an additive model of the root predicts the target itself better."""
        y = self._y
        if y.min() < 0 or np.ptp(y) <= 1e-6 * y.max() or not skew(y / y.max()) > MIN_SKEW:
            return False
        basis, drawn = self._basis, self._random.permutation(len(y))[:ROWS_TO_TRY]
        kernel, rows = LearnedKernel.prior(basis, 1)[0], basis.rows(self._X[drawn])
        halves, y, weights = (
            np.array_split(np.arange(len(drawn)), 2),
            y[drawn],
            self._weights[drawn],
        )

        def error(cubed: bool) -> float:
            (link, targets), outputs = TargetLink.standardizing(y, weights, cubed), 0 * y[:, None]
            for known, held in halves, halves[::-1]:
                regression = Regression(slice(None), targets[known], 0.1 / weights[known])
                linear = additive_model(kernel, rows[known], regression)[0]
                for part in chunks(basis, len(held)):
                    outputs[held[part]] = basis(rows[held[part]]) @ linear
            errors = link.calibrated(outputs, y, weights)(outputs) - y
            return float(weights @ np.square(errors / self._y.max()))

        return error(cubed=True) < error(cubed=False)


def _for_each_copy(held: HeldOutRows, places: Indices, data: RawData) -> HeldOutRows:
    """From the merged rows back to those of `data`, each of which went to one of `places`."""
    positions = np.full(len(places), -1)
    positions[held.rows] = np.arange(len(held.rows))
    rows = np.flatnonzero(positions[places] >= 0)
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    return replace(held[positions[places[rows]]], rows=rows, weights=weights)


def _basis(encoding: Encoding, X: Matrix) -> Basis:
    widths = [feature.width for feature in encoding.features]
    is_number = [isinstance(feature, Number | Date) for feature in encoding.features]
    return Basis.fit(X, np.arange(len(widths)).repeat(widths), np.repeat(is_number, widths))


def _check_magnitudes(encoding: Encoding, X: Any) -> None:
    largest: Floats = abs(X).max(axis=0)
    largest = largest if isinstance(largest, np.ndarray) else largest.toarray().ravel()
    for name, span in encoding.spans.items():
        if largest[span].max(initial=0) > MAX_MAGNITUDE:
            raise ValueError(f"Column {quoted(name)} has numbers too large to scale.")
