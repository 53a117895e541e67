"""How targets depend on the latent function: by noise, or by a probit for each class.

Each stands for a regression with a variance for each row, its site. So one solver serves all.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from gramian._solvers.linalg import lapack
from gramian._types import Floats, Indices, Mask

# No row has a smaller variance. A factorization that fails is repeated with this factor more.
MIN_NOISE, JITTER_FACTOR = 1e-6, 100
# An update moves a site this share of the way.
DAMPING = 0.7
# The least curvature of a site, which keeps its variance finite.
MIN_CURVATURE = 1e-5
# A row that no class is in doubt about is still drawn, as one with this precision would be.
BASE_INTEREST = 0.02
# Of Student's t, as Lange, Little & Taylor recommend (JASA 84, 1989), and of its update.
DEGREES_OF_FREEDOM, VARIATIONAL_STEPS = 4, 3
# With this much more variance, a row says nothing of the others.
HIDDEN_VARIANCE = 1e6


class Regression(NamedTuple):
    """Some of the latent functions, which share their variances."""

    outputs: slice
    #: Less the prior means.
    targets: Floats
    variances: Floats


class SiteLikelihood(ABC):
    #: The latent functions' variance at the start.
    amplitude: float
    #: Their prior means.
    means: Floats
    #: The factorizations that one matrix needs.
    systems: int
    #: Whether the sites depend on the kernel.
    has_updates: bool

    @abstractmethod
    def regressions(self, rows: Indices, noise: float) -> Iterator[Regression]: ...

    @abstractmethod
    def step(self, K: Floats, rows: Indices, noise: float) -> tuple[Floats, float]:
        """The gradient of the objective, by K and by the noise's logarithm."""

    def updates(
        self,
        K: Floats,
        rows: Indices,
        noise: float,
        chosen: slice | Mask = slice(None),
        is_hidden: bool | Mask = False,
    ) -> Iterator[tuple[Floats, Floats]]:
        """Update the `chosen` rows' sites. Yields each regression's `_inverse_and_solution`.

        A hidden row's target moves no site but its own.
        """
        for outputs, targets, own in self.regressions(rows, noise):
            variances = own + HIDDEN_VARIANCE * is_hidden
            inverse, solved = _inverse_and_solution(K, variances, targets)
            # The cavity is the prediction without the row itself.
            left_out = 1 / inverse.diagonal()
            means = self.means[outputs] + targets - solved * left_out[:, None]
            cavity = means[chosen], np.maximum(left_out - variances, 0)[chosen]
            self._update(rows[chosen], outputs, *cavity, noise)
            yield inverse, solved

    @abstractmethod
    def _update(
        self, rows: Indices, outputs: slice, means: Floats, variances: Floats, noise: float
    ) -> None:
        """The sites of these rows, from their cavities."""

    def interest(self) -> Floats | None:
        """How much each row says of the kernel, unless all say as much."""
        return None


class GaussianNoise(SiteLikelihood):
    """For standardized targets. The objective is the mean of their log marginal likelihoods."""

    amplitude, systems, has_updates = 1.0, 1, False

    def __init__(self, targets: Floats, weights: Floats) -> None:
        self._targets, self._weights, self.means = targets, weights, np.zeros(targets.shape[1])
        self._precisions = weights.copy()

    def regressions(self, rows: Indices, noise: float) -> Iterator[Regression]:
        variances = noise / self._precisions[rows] + MIN_NOISE
        yield Regression(slice(None), self._targets[rows], variances)

    def step(self, K: Floats, rows: Indices, noise: float) -> tuple[Floats, float]:
        variances = noise / self._precisions[rows]
        [(inverse, solved)] = self.updates(K, rows, noise)
        W = self._gradient(inverse, solved)
        return W, float(W.diagonal() @ variances)

    def _update(
        self, rows: Indices, outputs: slice, means: Floats, variances: Floats, noise: float
    ) -> None:
        """A Gaussian is its own site."""

    def _gradient(self, inverse: Floats, solved: Floats) -> Floats:
        """½(ααᵀ − A⁻¹) (Rasmussen & Williams 2006, eq. 5.9)."""
        lapack.add_outer(inverse, 0.5 / solved.shape[1], solved, keep=-0.5)
        return _symmetric(inverse)


class LeaveOneOutNoise(GaussianNoise):
    """The objective is Σ log p(yᵢ | all other rows), which holds up where the model is wrong."""

    def _gradient(self, inverse: Floats, solved: Floats) -> Floats:
        """A⁻¹(eαᵀ − ½ diag(σ² + e²) A⁻¹), for left-out errors e and variances σ² (eq. 5.13)."""
        inverse, variances = _symmetric(inverse), 1 / inverse.diagonal()
        errors = solved * variances[:, None]
        half = inverse @ errors @ solved.T / (2 * solved.shape[1])
        scaled = inverse * np.sqrt((variances + np.square(errors).mean(axis=1)) / 2)
        return np.asarray(half + half.T - scaled @ scaled.T)


class StudentNoise(LeaveOneOutNoise):
    """Student's t, as Gaussian noise whose precision has a gamma prior for each row.

    Variational inference sets that precision to (ν + 1) / (ν + E[(y − f)²] / noise) (Tipping &
    Lawrence, Neurocomputing 69, 2005). So a row that the others contradict counts for little.
    """

    has_updates = True

    def _update(
        self, rows: Indices, outputs: slice, means: Floats, variances: Floats, noise: float
    ) -> None:
        squares, nu = np.square(self._targets[rows] - means).mean(axis=1), DEGREES_OF_FREEDOM
        for _ in range(VARIATIONAL_STEPS):
            # The cavity's share in the posterior of f.
            share = 1 / (1 + variances * self._precisions[rows] / noise)
            expected = share**2 * squares + share * variances
            self._precisions[rows] = self._weights[rows] * (nu + 1) / (nu + expected / noise)


class Probit(SiteLikelihood):
    """Expectation propagation for each class against the rest (Rasmussen & Williams 2006, §3.6).

    Each row's likelihood is replaced by a Gaussian site, and the gradient is that of a regression
    on the sites (§5.5.2). A step updates those of its rows from the same factorization.
    """

    amplitude, has_updates = 6.0, True

    def __init__(self, indicators: Floats, weights: Floats, shares: Floats) -> None:
        self._signs, self._weights, self.systems = 2 * indicators - 1, weights, indicators.shape[1]
        self.means = math.sqrt(2) * ndtri(shares)
        self._precisions, self._shifts = _sites(self.means, 1.0, self._signs)

    def regressions(self, rows: Indices, noise: float) -> Iterator[Regression]:
        for at, mean in enumerate(self.means):
            precisions = self._precisions[rows, at]
            targets = self._shifts[rows, at] / precisions - mean
            variances = 1 / (precisions * self._weights[rows]) + MIN_NOISE
            yield Regression(slice(at, at + 1), targets[:, None], variances)

    def step(self, K: Floats, rows: Indices, noise: float) -> tuple[Floats, float]:
        W = np.zeros(K.shape)
        for inverse, solved in self.updates(K, rows, noise):
            lapack.add_outer(inverse, 0.5, solved, keep=-0.5)
            W += inverse
        return _symmetric(W), 0.0

    def _update(
        self, rows: Indices, outputs: slice, means: Floats, variances: Floats, noise: float
    ) -> None:
        fresh = _sites(means, np.maximum(variances[:, None], 1e-3), self._signs[rows, outputs])
        for old, new in zip((self._precisions, self._shifts), fresh, strict=True):
            old[rows, outputs] += DAMPING * (new - old[rows, outputs])

    def interest(self) -> Floats:
        return np.asarray(self._precisions.sum(axis=1) + BASE_INTEREST)


def _sites(means: Floats, variances: Floats | float, signs: Floats) -> tuple[Floats, Floats]:
    """The precision τ and the shift τμ that match the moments of cavity × probit (eq. 3.58)."""
    root = np.sqrt(1 + variances)
    z = signs * means / root
    ratio = np.exp(-z * z / 2 - math.log(2 * math.pi) / 2 - log_ndtr(z))
    curvature = (ratio * (z + ratio)).clip(max=1) / root**2
    curvature = np.maximum(curvature, MIN_CURVATURE / root**2)
    precisions = curvature / (1 - curvature * variances)
    return precisions, precisions * (means + signs * ratio / root / curvature)


def with_jitter(variances: Floats) -> Iterator[Floats]:
    """The variances, and then ever larger ones for as long as a factorization fails."""
    for power in range(8):
        yield variances + MIN_NOISE * (JITTER_FACTOR**power - 1)
    raise FloatingPointError("The learned kernel is not finite.")


def _inverse_and_solution(K: Floats, variances: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The lower triangle of A⁻¹, and A⁻¹ @ targets, for A = K + diag(variances)."""
    for diagonal in with_jitter(variances):
        matrix = K.copy()
        matrix.flat[:: len(K) + 1] += diagonal
        if lapack.factor(matrix):
            break
    solved = lapack.solved(matrix, lapack.solved(matrix, targets), transposed=True)
    lapack.invert(matrix)
    return matrix, solved


def _symmetric(lower: Floats) -> Floats:
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
