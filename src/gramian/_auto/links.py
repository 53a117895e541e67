"""From a learned machine's outputs to a number, or to the probabilities of classes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from gramian._types import Floats, Indices

# Targets beyond this share from either end may lie the range between those ends further out.
TAIL_SHARE = 0.005
# The prior's standard deviation of an output's share in a regression.
SHARE_SPREAD = 0.15
# The prior's standard deviations: of a factor for all classes, and of each further weight.
SHARED_SPREAD, OWN_SPREAD = 2.0, 0.7
# With more classes, no class's logit depends on another's output.
MAX_COUPLED_CLASSES = 20


def clipped_by_root(y: Floats) -> Floats:
    """The targets whose cube roots are fitted. A long tail stays, but a wild value does not."""
    clipped = _clipped(roots := np.cbrt(y))
    return np.where(clipped == roots, y, clipped**3)


def _clipped(values: Floats) -> Floats:
    if len(values) <= 10 * (tail := max(2, int(TAIL_SHARE * len(values)))):
        return values
    low, high = np.sort(values)[[tail, -1 - tail]]
    return values.clip(2 * low - high, 2 * high - low) if low < high else values


@dataclass(frozen=True, eq=False)
class TargetLink:
    """m = shift + outputs @ weights is the target or, if it is `cubed`, the target's cube root.

    The mean of a cube is m³ + 3σ²m, and `correction` stands for 3σ².
    """

    shift: float
    weights: Floats
    #: Whether m is kept from falling below zero, as the training targets are.
    nonnegative: bool
    cubed: bool
    correction: float = 0.0

    @classmethod
    def standardizing(cls, y: Floats, weights: Floats, cubed: bool) -> tuple[Self, Floats]:
        """The link, and the column to fit. No wild value may rule the squared loss."""
        values = _clipped(np.cbrt(y) if cubed else y)
        shift = float(np.average(values, weights=weights))
        unit = float(np.abs(values - shift).max()) or 1.0
        scale = unit * float(np.average(((values - shift) / unit) ** 2, weights=weights)) ** 0.5
        form = bool(y.min() >= 0), cubed
        if not np.ptp(values):
            return cls(float(values[0]), np.zeros(1), *form), np.zeros((len(y), 1))
        return cls(shift, np.array([scale]), *form), ((values - shift) / scale)[:, None]

    def __call__(self, outputs: Floats) -> Floats:
        m = self.shift + np.einsum("rt,t->r", outputs, self.weights)
        m = np.maximum(m, 0) if self.nonnegative else m
        return np.asarray(m * (m * m + self.correction) if self.cubed else m)

    def stacked(self, outputs: Floats, targets: Floats, weights: Floats) -> Self:
        """For a weighted mean of two outputs, by least squares on held-out rows, if there are any.

        The second is moved to the mean of the first, since a robust fit misses that of a skewed
        target (Breiman, Stacked regressions, Machine Learning 24, 1996).
        """
        [scale], total = self.weights, weights.sum() or 1
        errors, gaps = targets[:, 0] - outputs.mean(axis=1), outputs[:, 1] - outputs[:, 0]
        bias = weights @ gaps / total
        errors, gaps = errors + bias / 2, gaps - bias
        penalty = weights @ errors**2 / total / SHARE_SPREAD**2
        share = np.clip(0.5 + weights @ (errors * gaps) / (weights @ gaps**2 + penalty or 1), 0, 1)
        shift = float(self.shift - scale * share * bias)
        return replace(self, shift=shift, weights=scale * np.array([1 - share, share]))

    def calibrated(self, outputs: Floats, y: Floats, weights: Floats) -> Self:
        """By held-out rows, whose errors the correction makes zero on average.

        It moves every prediction, so `y` must be `clipped_by_root`.
        """
        m = replace(self, cubed=False)(outputs)
        if not (self.cubed and weights @ m):
            return self
        return replace(self, correction=max(0.0, float(weights @ (y - m**3) / (weights @ m))))


@dataclass(frozen=True, eq=False)
class ClassLink:
    """The softmax of outputs @ weights + biases: stacking (Wolpert, Neural Networks 5, 1992)."""

    weights: Floats
    biases: Floats

    @classmethod
    def fit(
        cls, outputs: Floats, labels: Indices, weights: Floats, shares: Floats, slopes: Floats
    ) -> Self:
        """Multinomial logistic regression on held-out rows, of which there may be few or none.

        The outputs have a block for each of `slopes`, with a column for each class or, with two
        classes, for the second. The prior is that a class's logit is the sum of slope × its own
        output, plus the logarithm of its share.
        """
        count, blocks = len(shares), len(slopes)
        own = np.eye(count) if count > 2 else np.array([[-0.5, 0.5]])
        is_free = np.tile(np.abs(own) + (count <= MAX_COUPLED_CLASSES) > 0, (blocks, 1))
        is_free, truth = np.vstack([is_free, np.ones(count, bool)]), np.eye(count)[labels]
        inputs, logs = np.c_[outputs, np.ones(len(outputs))], np.log(shares)
        mean = np.r_[slopes, 1, np.zeros(is_free.sum())]
        spreads = np.r_[np.full(blocks + 1, SHARED_SPREAD), np.full(is_free.sum(), OWN_SPREAD)]

        def matrix(theta: Floats) -> Floats:
            result = np.vstack([np.kron(theta[:blocks, None], own), theta[blocks] * logs])
            result[is_free] += theta[blocks + 1 :]
            return result

        def objective(theta: Floats) -> tuple[float, Floats]:
            logarithms = log_softmax(inputs @ matrix(theta), axis=1)
            by_matrix = inputs.T @ (weights[:, None] * (np.exp(logarithms) - truth))
            by_slope = (by_matrix[:-1].reshape(blocks, *own.shape) * own).sum(axis=(1, 2))
            gradient = np.r_[by_slope, by_matrix[-1] @ logs, by_matrix[is_free]]
            z = (theta - mean) / spreads
            return z @ z / 2 - weights @ (logarithms * truth).sum(axis=1), gradient + z / spreads

        # Leaving a row out moves a fit away from its class, which must not turn the slopes round.
        bounds = [(0, None)] * blocks + [(None, None)] * (len(mean) - blocks)
        found = matrix(minimize(objective, mean, jac=True, method="L-BFGS-B", bounds=bounds).x)
        return cls(found[:-1], found[-1])

    def __call__(self, outputs: Floats) -> Floats:
        """The logarithms of the probabilities."""
        logits = np.einsum("rt,tc->rc", outputs, self.weights) + self.biases
        logits -= logits.max(axis=1, keepdims=True)
        return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))
