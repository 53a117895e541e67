"""The Nyström feature map Φ: coordinates β for the centers' span, with f = Φβ and ‖f‖ = ‖β‖."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gramian._engine.layout import as_dense
from gramian._gram.centers import CenterSource, KernelSource
from gramian._gram.gram import EPSILON, CrossGram
from gramian._runtime.thread_pool import DeadlineExceeded
from gramian._solvers.linalg.rounding import ROUNDINGS, product_error
from gramian._solvers.ridge.centers import MARGIN, CenterSelector
from gramian._solvers.ridge.problem import require_finite
from gramian._types import Floats, Indices, Mask, Values

# A linear kernel is solved in the primal while an orthonormal basis of the centers has at most this
# many vectors, and this many values.
MAX_DIRECTIONS, MAX_DIRECTION_VALUES = 1000, 1 << 22
# Past this fraction of alpha, the rounding of a linear kernel's matrix shows in predictions.
MAX_ROUNDING_OF_PENALTY = 1e-6
SAMPLE_ROWS = 64


class NystromBasis(ABC):
    """Φ = K·Wᵀ, where K is `cross` and W whitens the centers (Williams & Seeger, NeurIPS 2000)."""

    cross: CrossGram
    #: The model's centers.
    centers: Indices
    #: Bounds the terms of each Kᵢⱼ by a product of one number for its row and one for its column.
    _norms: tuple[Floats, Floats]
    #: Whether Φ spans all that the centers do, so that `missing_norm` is only rounding.
    is_complete = True

    @abstractmethod
    def whiten(self, sums: Any, deadline: float = math.inf) -> Any:
        """W @ sums, in their precision. It turns Kᵀ into Φᵀ."""

    @abstractmethod
    def unwhiten(self, beta: Floats) -> Floats:
        """Wᵀ @ beta, whose product with K is Φβ."""

    @abstractmethod
    def coefficients(self, beta: Floats, duals: Floats | None, is_free: Mask | None) -> Floats:
        """Of the functions Φβ, by center. `duals`, on all rows, give about the same functions.

        If they become the model's coefficients, only those marked `is_free` are corrected.
        """

    @abstractmethod
    def coordinates(self, coefficients: Floats) -> Floats:
        """The β of the function with these coefficients on the centers."""

    def weights(self, beta: Floats) -> Floats | None:
        """For a linear kernel, the primal weights. They keep digits that the coefficients lose."""
        return None

    def transposed_times(self, vectors: Floats, deadline: float) -> Floats:
        """Φᵀ @ vectors."""
        require_finite(sums := self.cross.to_float64().transposed_times(vectors, deadline))
        return np.asarray(self.whiten(sums))

    def squared_norms(self, beta: Floats) -> Floats:
        """An upper bound on ‖f‖², which equals ‖β‖² but for the rounding of K."""
        return np.asarray(np.square(beta).sum(axis=0))

    def value_errors(self, beta: Floats) -> Floats:
        """The rounding of Φβ."""
        return product_error(*self._norms, self.unwhiten(beta))

    def missing_norm(
        self, vectors: Floats, projected: Floats, sufficient: Floats, deadline: float
    ) -> Floats:
        """A bound on ‖Pg‖² − ‖Φᵀv‖², where g = Σ v·k(x, ·) and P projects on the centers' span.

        `projected` is Φᵀv for each column v. A bound under `sufficient` is not tightened.
        """
        return np.zeros(vectors.shape[1])


def basis_of(
    source: CenterSource, drawn: Indices, candidates: Indices, deadline: float
) -> NystromBasis:
    """The basis of the `drawn` centers. Dependent ones may be replaced by other `candidates`."""
    if isinstance(source, KernelSource) and _has_primal(source, len(drawn)):
        return _LinearBasis(source, drawn, candidates, deadline)
    return _KernelBasis(source, drawn, candidates, deadline)


def needs_primal(source: CenterSource, weights: Floats, penalty: float) -> bool:
    """Whether a linear kernel's matrix would lose `penalty`, ridge's alpha, in its rounding.

    That happens beside a feature such as Unix time. An exact fit is then made in the primal, as a
    Nyström fit with every row as a center.
    """
    if not (penalty and _has_primal(source, int(np.count_nonzero(weights)))):
        return False
    trace = weights @ source.diagonal(math.inf)
    return bool(MAX_ROUNDING_OF_PENALTY * penalty < EPSILON * trace < math.inf)


def _has_primal(source: CenterSource, centers: int) -> bool:
    count = min(centers, features := source.points.shape[1])
    return source.is_linear and count <= min(MAX_DIRECTIONS, MAX_DIRECTION_VALUES / features)


class _KernelBasis(NystromBasis):
    """W = L⁻¹, where LLᵀ is K among the used centers.

    For independent centers, Φᵀv is the projection of g = Σ v·k(x, ·) on their span. Otherwise LLᵀ
    is raised by its rounding, so that E = K − ΦΦᵀ over all rows is positive semidefinite. No
    projection is longer than g itself, whose squared norm is ‖Φᵀv‖² + vᵀEv.
    """

    def __init__(
        self, source: CenterSource, drawn: Indices, candidates: Indices, deadline: float
    ) -> None:
        selector = CenterSelector(source, drawn, candidates, deadline)
        choice, diagonal = selector.choice(), selector.diagonal
        self._source, self._choice, self._factor = source, choice, choice.factor
        self.cross, self.centers = source.cross(choice.used, deadline), choice.centers
        self._norms = np.sqrt(diagonal), np.sqrt(diagonal[choice.used])
        self._places = np.searchsorted(choice.centers, choice.used)
        self.is_complete = choice.residuals is None

    def whiten(self, sums: Values, deadline: float = math.inf) -> Values:
        return self._factor.forward(sums, deadline)

    def unwhiten(self, beta: Floats) -> Floats:
        return self._factor.backward(beta)

    def coefficients(self, beta: Floats, duals: Floats | None, is_free: Mask | None) -> Floats:
        coefficients = np.zeros((len(self.centers), beta.shape[1]))
        coefficients[self._places] = self.unwhiten(beta)
        return coefficients

    def coordinates(self, coefficients: Floats) -> Floats:
        return self._factor.transposed_times(coefficients[self._places])

    def squared_norms(self, beta: Floats) -> Floats:
        coefficients = self.unwhiten(beta)
        norms = np.square(self._factor.transposed_times(coefficients)).sum(axis=0)
        return np.asarray(norms + self.is_complete * self._norm_errors(coefficients))

    def missing_norm(
        self, vectors: Floats, projected: Floats, sufficient: Floats, deadline: float
    ) -> Floats:
        """vᵀEv ≤ (Σ |vᵢ|·√Eᵢᵢ)². Where that is too loose, a pass over K computes it."""
        if (residuals := self._choice.residuals) is None:
            return self._norm_errors(self.unwhiten(projected)) / (1 - 2 / MARGIN)
        bound: Floats = np.square(np.sqrt(residuals) @ np.abs(vectors))
        if (bound <= sufficient).all() or len(vectors) > self._source.max_rows_for_a_pass:
            return bound
        try:
            norms = self._source.squared_norms(vectors, deadline)
        except DeadlineExceeded:
            return bound
        direct = norms - np.square(projected).sum(axis=0)
        rounding = ROUNDINGS * EPSILON * np.square(self._norms[0][:, None] * vectors).sum(axis=0)
        return np.asarray(np.minimum(bound, np.maximum(direct, 0) + rounding))

    def _norm_errors(self, coefficients: Floats) -> Floats:
        sizes = np.square(self._norms[1][:, None] * coefficients).sum(axis=0)
        return np.asarray(self._choice.rounding * sizes)


class _LinearBasis(NystromBasis):
    """Φ = XQᵀ, where the rows of Q are an orthonormal basis of the centers. W is the identity.

    XXᵀ would lose every feature that one such as Unix time dwarfs. Dependence among rows is judged
    on scaled features, since scaling does not change it.
    """

    def __init__(
        self, source: KernelSource, drawn: Indices, candidates: Indices, deadline: float
    ) -> None:
        self._points, features = source.points, source.points.shape[1]
        sample = self._rows(_evenly_spaced(drawn, min(features, 16) * SAMPLE_ROWS))
        self._scales = _feature_scales(sample)
        selector = CenterSelector(source.scaled(1 / self._scales), drawn, candidates, deadline)
        self._has_all_rows = len(drawn) == len(candidates)
        self.centers, self._used = drawn, drawn
        if not self._has_all_rows:
            choice = selector.choice()
            self.centers = choice.centers
            self._used = np.union1d(choice.used, _evenly_spaced(choice.centers, 2 * features))
        self._directions = np.eye(features)
        if len(self.centers) < features:
            self._directions = _orthonormal(self._rows(source.distinct(self.centers)))
        self.cross = source.along(self._directions, candidates[: len(self._directions)])
        lengths = np.linalg.norm(self._directions * self._scales, axis=1)
        self._norms = np.sqrt(selector.diagonal), lengths

    def whiten(self, sums: Values, deadline: float = math.inf) -> Values:
        return sums

    def unwhiten(self, beta: Floats) -> Floats:
        return beta

    def coefficients(self, beta: Floats, duals: Floats | None, is_free: Mask | None) -> Floats:
        """The duals, with the shortest correction that gives the weights."""
        from scipy.linalg import lstsq

        coefficients, rows, missing = np.zeros((len(self.centers), beta.shape[1])), self._used, beta
        if self._has_all_rows and duals is not None:
            coefficients, missing = duals[self.centers], beta - self.cross.transposed_times(duals)
            movable = coefficients.any(axis=1) if is_free is None else is_free[self.centers]
            rows = _evenly_spaced(self.centers[movable], 2 * len(beta))
        if len(rows) and missing.any():
            # Too few rows cannot correct every feature, and then the largest matter most.
            factors = self._scales ** (1 if is_free is not None and len(rows) < len(beta) else -1)
            wanted = missing.T @ self._directions * factors
            matrix = (self._rows(rows) * factors).T
            cutoff = EPSILON * max(matrix.shape)
            correction = lstsq(matrix, wanted.T, cutoff, lapack_driver="gelsy")[0]
            coefficients[np.searchsorted(self.centers, rows)] += correction
        return coefficients

    def weights(self, beta: Floats) -> Floats:
        return self._directions.T @ beta

    def coordinates(self, coefficients: Floats) -> Floats:
        rows = np.flatnonzero(coefficients.any(axis=1))
        weights = self._points[self.centers[rows]].T @ coefficients[rows]
        return np.asarray(self._directions @ weights)

    def _rows(self, rows: Indices) -> Floats:
        return np.asarray(as_dense(self._points[rows]), float)


def _evenly_spaced(rows: Indices, count: int) -> Indices:
    """Up to `count` of these rows."""
    return rows if len(rows) <= count else rows[np.arange(count) * len(rows) // count]


def _feature_scales(points: Floats) -> Floats:
    """The geometric mean of each feature's non-zero magnitudes, or 1 if it has none."""
    logs = np.log(np.abs(points), out=np.zeros(points.shape), where=points != 0)
    return np.asarray(np.exp(logs.sum(axis=0) / np.maximum(np.count_nonzero(points, axis=0), 1)))


def _orthonormal(points: Floats) -> Floats:
    """An orthonormal basis of the points, as rows, by QR with row sorting and column pivoting.

    Those keep each feature's relative accuracy (Cox & Higham, "Stability of Householder QR
    factorization for weighted least squares problems", 1998).
    """
    from scipy.linalg import qr

    order = np.argsort(-np.abs(points).max(axis=0), kind="stable")
    directions = np.empty(points.shape)
    directions[:, order] = qr(points.T[order], mode="economic", pivoting=True)[0].T
    return directions
