"""Prediction intervals whose width follows the row.

They are normalised conformal intervals, prediction ± q·σ(x) (Lei et al., JASA 113, 2018). log σ is
a ridge regression of the out-of-fold errors on the prediction and the features. q is a quantile of
|error| / σ among rows of like predictions, as in Mondrian conformal regression (Boström and
Johansson, COPA 2020), so that coverage holds for high and low ones alike.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array

from gramian._tables.scaling import Scaling
from gramian._types import Floats, Indices, Matrix

# With 200 errors, the coverage of a 90% interval has a standard deviation of two points.
ROWS_PER_BIN, MAX_BINS, MAX_ROWS = 200, 10, 20_000
MAX_FEATURES, KNOTS, HINGES = 100, 41, (0, 0.1, 0.3, 0.5, 0.7, 0.9)
# σ stops changing this many standard deviations from a feature's mean.
MAX_DEVIATIONS = 3
# Added to the errors as a share of their mean, so that a chance hit does not rule their logarithm.
FLOOR = 0.01
# Those of the prediction's terms, and of the features'. Cross-validation chooses a pair.
PENALTIES, PARTS = ((0.1, 1, 10, 1e9), (3, 30, 300, 3000, 1e9)), 5


@dataclass(frozen=True, eq=False)
class Intervals:
    #: |error| / σ, ascending, with a row for each equal share of the ascending predictions.
    scores: Floats
    #: Evenly spaced quantiles of the predictions.
    knots: Floats
    #: Of the features that σ reads.
    scaling: Scaling
    #: Of log σ, for the columns of `_terms`.
    coefficients: Floats
    #: Whether no target was negative. Only a negative prediction then has a negative bound.
    nonnegative: bool = False

    @classmethod
    def of_one_width(cls, residuals: Floats) -> Self:
        """From the ascending sizes of the errors alone."""
        none = Scaling("standard", np.empty(0, np.int64), np.empty(0), np.empty(0))
        return cls(residuals[None], np.arange(2.0), none, np.zeros(1 + len(HINGES)))

    @classmethod
    def fit(cls, X: Matrix, predicted: Floats, truth: Floats, blocks: Floats | Indices) -> Self:
        """No row's σ is fitted to rows with the same or, mostly, a nearby value in `blocks`."""
        bins = min(max(1, len(truth) // ROWS_PER_BIN), MAX_BINS)
        kept = np.linspace(0, len(truth) - 1, min(len(truth), MAX_ROWS) // bins * bins)
        rows = predicted.argsort(kind="stable")[kept.round().astype(np.int64)]
        X, errors, predicted = X[rows], np.abs(truth - predicted)[rows], predicted[rows]
        features, filled = np.unique(X.nonzero()[1], return_counts=True)
        fullest = np.argsort(-filled, kind="stable")[:MAX_FEATURES]
        features = np.sort(features[fullest]).astype(np.int64)
        scaling = replace(Scaling.fit(_columns(X, features), "standard"), features=features)
        model = cls(errors, np.quantile(predicted, np.linspace(0, 1, KNOTS)), scaling, np.empty(0))
        ranks = np.unique(blocks[rows], return_inverse=True)[1]
        coefficients, logarithms = _ridge(
            model._terms(X, predicted),
            np.log(errors + (FLOOR * errors.mean() or 1)),
            ranks * PARTS // (ranks.max() + 1),
        )
        scores = np.sort((errors / np.exp(logarithms)).reshape(bins, -1))
        return replace(model, scores=scores, coefficients=coefficients)

    def __call__(
        self, X: Matrix, predicted: Floats, coverage: float, widening: Floats | float = 1
    ) -> Floats:
        """Each row's lower and upper bound, `widening` times as far apart as usual."""
        bins, size = self.scores.shape
        if not 0 < coverage < 1:
            raise ValueError(
                f"The coverage must lie between 0 and 1, such as 0.9, not {coverage:g}."
            )
        if _rank(coverage, bins * size) > bins * size:
            raise ValueError(
                f"A coverage of {coverage:g} needs at least "
                f"{math.ceil(round(coverage / (1 - coverage), 6)):,} out-of-fold errors, but the "
                f"model has {bins * size:,}. Ask for less, or cross-validate on more rows."
            )
        quantiles = self.scores[:, min(_rank(coverage, size), size) - 1]
        if _rank(coverage, size) > size:
            pooled = np.sort(self.scores, axis=None)[_rank(coverage, bins * size) - 1]
            quantiles = np.maximum(quantiles, pooled)
        half_width = np.interp(self._shares(predicted), (np.arange(bins) + 0.5) / bins, quantiles)
        half_width *= widening * np.exp((self._terms(X, predicted) * self.coefficients).sum(axis=1))
        floor = np.minimum(predicted, 0) if self.nonnegative else -np.inf
        return np.column_stack([np.maximum(predicted - half_width, floor), predicted + half_width])

    def _shares(self, predicted: Floats) -> Floats:
        """The share of the out-of-fold predictions that lie below each of these."""
        return np.interp(predicted, self.knots, np.linspace(0, 1, len(self.knots)))

    def _terms(self, X: Matrix, predicted: Floats) -> Floats:
        hinges = np.maximum(self._shares(predicted)[:, None] - HINGES, 0)
        z = (_columns(X, self.scaling.features) - self.scaling.shifts) / self.scaling.divisors
        z = z.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        return np.column_stack([np.ones(len(z)), hinges, z, np.abs(z)])


def _ridge(terms: Floats, y: Floats, parts: Indices) -> tuple[Floats, Floats]:
    """The coefficients at the best `PENALTIES`, and each row's fit without its own part."""
    if not parts.any():
        return np.zeros(terms.shape[1]), np.zeros(len(y))
    gram, moments, fits = terms.T @ terms, terms.T @ y, list[tuple[Any, Floats]]()
    held = [(rows := parts == part, terms[rows]) for part in np.unique(parts)]
    systems = [(gram - own.T @ own, moments - y[rows] @ own) for rows, own in held]
    for pair in product(*PENALTIES):
        penalty = np.diag(np.repeat((0, *pair), (1, len(HINGES), len(gram) - 1 - len(HINGES))))
        fitted = np.empty(len(y))
        for (rows, own), (matrix, right) in zip(held, systems, strict=True):
            fitted[rows] = own @ np.linalg.solve(matrix + penalty, right)
        fits.append((np.linalg.solve(gram + penalty, moments), fitted))
    return min(fits, key=lambda fit: np.square(fit[1] - y).sum())


def _rank(coverage: float, count: int) -> int:
    """The conformal rank: a new error is as likely to take any place among the held-out ones."""
    # Rounding keeps a product such as 0.55 · 100 from passing a whole number.
    return max(1, math.ceil(round(coverage * (count + 1), 9)))


def _columns(X: Matrix, features: Indices) -> Floats:
    """Dense. SciPy's indexing would take memory for each of a sparse matrix's columns."""
    if isinstance(X, np.ndarray):
        return X[:, features].astype(float)
    entries, values = coo_array(X), np.zeros((X.shape[0], len(features)))
    own = np.isin(entries.col, features)
    values[entries.row[own], features.searchsorted(entries.col[own])] = entries.data[own]
    return values
