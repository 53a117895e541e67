"""The span of a model's Nyström centers, and the model's functions evaluated afresh on the data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gramian._estimators.representer_model import RepresenterModel
from gramian._types import Floats, Indices
from gramian.duality._audit import EPSILON, ROUNDING, SIDE, Audit, Products, dense, runs

# The error of an eigenvalue, relative to the largest.
SPECTRUM_ERROR = 4 * EPSILON
# On up to this many rows, a pass over all of K takes under a minute.
MAX_ROWS_FOR_A_PASS = 50_000


class Span(ABC):
    """A feature map φ in which the span is a linear model. Vectors are rows of arrays."""

    #: Whether float64 can tell all of the span's directions from zero.
    is_resolved = True

    @abstractmethod
    def features(self, rows: Indices) -> Floats:
        """A row of features for each."""

    @abstractmethod
    def projected(self, vectors: Floats) -> Floats:
        """Σ v·φ(x): the coordinates of the projection of Σ v·k(x, ·) on the span."""

    @abstractmethod
    def values(self, coordinates: Floats) -> Floats:
        """At each row."""

    @abstractmethod
    def rounding_floor(self) -> float:
        """A bound on the rounding of coordinates."""

    def missing_norm(self, vectors: Floats, projected: Floats) -> Floats:
        """A bound on how far those projections' squared norms may exceed ‖projected‖²."""
        return np.zeros(len(vectors))

    def covariance(self, weights: Floats, mean: Floats) -> Floats:
        """Σ weight·(φ − mean)(φ − mean)ᵀ."""
        total = np.zeros((len(mean), len(mean)))
        for rows in runs(np.flatnonzero(weights), 4 * SIDE):
            features = (self.features(rows) - mean) * np.sqrt(weights[rows, None])
            total += features.T @ features
        return total


class KernelSpan(Span):
    """φ = Λ^(−1/2)·Vᵀk, from the eigenvalues Λ and eigenvectors V of K among the centers.

    Where an eigenvalue is lost in rounding, the span has a direction of which nothing is known.
    Then the only bound is that a projection is no longer than the function itself.
    """

    def __init__(self, products: Products, centers: Indices, points: Any) -> None:
        self._products, self._count = products, points.shape[0]
        keys = [_as_bytes(points[[center]]) for center in centers]
        centers = np.array(list(dict(zip(keys, centers, strict=True)).values()), np.int64)
        self._centers = centers = centers[products.diagonal(centers) != 0]
        norms = np.sqrt(np.abs(products.diagonal(centers)))
        values, vectors = np.linalg.eigh(self._block(centers) / norms / norms[:, None])
        least = values.min(initial=np.inf)
        self._error = SPECTRUM_ERROR * values.max(initial=0) - 2 * min(least, 0)
        self.is_resolved = bool(least > 2 * self._error)
        values += 0 if self.is_resolved else self._error
        self._values: Floats = values
        self._whitener: Floats = vectors / np.sqrt(values) / norms[:, None]

    def features(self, rows: Indices) -> Floats:
        return self._block(rows) @ self._whitener

    def projected(self, vectors: Floats) -> Floats:
        return self._products(np.arange(self._count), vectors, self._centers) @ self._whitener

    def values(self, coordinates: Floats) -> Floats:
        return self._products(self._centers, coordinates @ self._whitener.T)

    def coordinates(self, fitted: Floats) -> Floats:
        """Of functions in the span, from their values at each row."""
        return fitted[:, self._centers] @ self._whitener

    def rounding_floor(self) -> float:
        return float(8 * EPSILON * self._products.magnitude * np.linalg.norm(self._whitener))

    def missing_norm(self, vectors: Floats, projected: Floats) -> Floats:
        if self.is_resolved:
            return np.asarray(np.square(projected) @ (self._error / (self._values - self._error)))
        rows = np.flatnonzero(vectors.any(axis=0))
        diagonal, vectors = np.abs(self._products.diagonal(rows)), vectors[:, rows]
        if len(rows) <= MAX_ROWS_FOR_A_PASS:
            full = (vectors * self._products(rows, vectors, rows)).sum(axis=1)
            rounding = 8 * EPSILON * np.square(vectors) @ diagonal
            return np.asarray(np.maximum(full - np.square(projected).sum(axis=1), 0) + rounding)
        # K − ΦΦᵀ is positive semidefinite, so its diagonal bounds it.
        known = [np.square(self.features(own)).sum(axis=1) for own in runs(rows, 4 * SIDE)]
        rest = np.maximum(diagonal - np.concatenate(known), 0) + 8 * EPSILON * diagonal
        return np.asarray(np.square(np.abs(vectors) @ np.sqrt(rest)))

    def _block(self, rows: Indices) -> Floats:
        parts = [self._products.block(rows, own) for own in runs(self._centers)]
        return np.hstack([np.empty((len(rows), 0)), *parts])


class LinearSpan(Span):
    """φ is the row itself or, with fewer centers than features, its part in their span."""

    def __init__(self, points: Any, centers: Indices) -> None:
        self._points, self._axes = points, np.eye(points.shape[1], 0)
        if len(centers) >= points.shape[1]:
            self._axes = np.eye(points.shape[1])
        elif len(centers):
            # With the largest features first, the small ones keep their digits.
            spanning = np.unique(dense(points[centers]), axis=0).T
            order = np.argsort(-np.abs(spanning).max(axis=1))
            self._axes = np.linalg.qr(spanning[order]).Q[np.argsort(order)]
        self._magnitude = 0.0

    def features(self, rows: Indices) -> Floats:
        return np.asarray(self._points[rows] @ self._axes)

    def projected(self, vectors: Floats) -> Floats:
        sums = np.zeros((len(vectors), self._axes.shape[1]))
        for rows in runs(np.arange(vectors.shape[1]), 4 * SIDE):
            features = self.features(rows)
            sums += vectors[:, rows] @ features
            self._magnitude += float(np.linalg.norm(np.abs(vectors[:, rows]) @ np.abs(features)))
        return sums

    def values(self, coordinates: Floats) -> Floats:
        return self.of_weights(coordinates @ self._axes.T)[0]

    def of_weights(self, weights: Floats) -> tuple[Floats, float]:
        """The values at each row, and the largest sum of the sizes of a value's terms."""
        values, magnitude = np.empty((len(weights), self._points.shape[0])), 0.0
        for rows in runs(np.arange(values.shape[1]), 4 * SIDE):
            points = self._points[rows].astype(float)
            values[:, rows] = (points @ weights.T).T
            magnitude = max(magnitude, (abs(points) @ np.abs(weights).T).max())
        return values, magnitude

    def coordinates(self, weights: Floats) -> Floats:
        return weights @ self._axes

    def rounding_floor(self) -> float:
        return 8 * EPSILON * self._magnitude


def _as_bytes(row: Any) -> bytes:
    is_dense = isinstance(row, np.ndarray)
    return bytes((row + 0.0).tobytes() if is_dense else row.indices.tobytes() + row.data.tobytes())


@dataclass(frozen=True)
class AuditedFunctions:
    """Arrays have a row, or an entry, for each output."""

    coefficients: Floats
    intercepts: Floats
    #: f at each row, without the intercept.
    fitted: Floats
    squared_norms: Floats
    #: Bounds on the rounding of a value, and of a squared norm.
    rounding_floor: float
    norm_rounding: Floats
    #: Where the problem is restricted to some centers: their span, and each f's place in it.
    span: Span | None = None
    coordinates: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of_coefficients(
        cls, coefficients: Floats, intercepts: Floats, products: Products, rows: Indices
    ) -> Self:
        """`rows` has the row of each coefficient."""
        fitted, magnitude = products(rows, coefficients), products.magnitude
        norms = (coefficients * fitted[:, rows]).sum(axis=1)
        rounding_floor = ROUNDING * (magnitude + np.abs(intercepts).max())
        norm_rounding = ROUNDING * magnitude * np.abs(coefficients).sum(axis=1)
        return cls(coefficients, intercepts, fitted, norms, rounding_floor, norm_rounding)

    @classmethod
    def of(
        cls,
        model: RepresenterModel[Any],
        audit: Audit,
        points: Any,
        products: Products,
        rows: Indices,
        spanning: Indices | None,
    ) -> Self:
        """`spanning` are the centers, if they restrict f."""
        full, weights = model._fitted.full, model._fitted.weights
        coefficients = audit.trusted(model, "dual_coef_", full.coefficients.T).T
        if audit.faults:
            weights = None
        intercepts = audit.trusted(model, "intercept_", full.intercepts)
        if not model._is_precomputed():
            copies, is_used = (model.X_fit_, full.centers), full.coefficients.any(axis=0)
            audit.match_centers("X_fit_", copies, points, rows, is_used)
        if weights is None:
            f = cls.of_coefficients(coefficients, intercepts, products, rows)
            if spanning is None:
                return f
            span = KernelSpan(products, spanning, points)
            return replace(f, span=span, coordinates=span.coordinates(f.fitted))
        linear = LinearSpan(points, rows if spanning is None else spanning)
        (fitted, magnitude), norms = linear.of_weights(weights), np.square(weights).sum(axis=1)
        rounding = ROUNDING * (magnitude + np.abs(intercepts).max()), ROUNDING * norms
        coordinates = linear.coordinates(weights)
        return cls(coefficients, intercepts, fitted, norms, *rounding, linear, coordinates)
