"""The kernel ridge problem: minimize Σ wᵢ (yᵢ − f(xᵢ) − b)² + alpha·‖f‖².

With f = Σ cᵢ k(xᵢ, ·), the optimum solves (K + alpha·W⁻¹)c = y − b, and an intercept b adds Σc = 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gramian._gram.gram import EPSILON, Gram
from gramian._runtime.caching import cached_property
from gramian._runtime.limits import Stop
from gramian._solvers.certificate import Certificate, side_by_side
from gramian._solvers.linalg.rounding import ROUNDINGS, error_norms, proves_optimal
from gramian._types import Floats, Indices, Mask

OVERFLOW = (
    "The dual coefficients are not finite: the kernel or the target overflows on this data. "
    "Scale them, or lower gamma or the degree."
)
# The least scale of a nearly constant target, relative to max |y|. An intercept absorbs the
# constant, and leaves only its rounding.
MIN_SCALE, MIN_SCALE_WITH_INTERCEPT = 1e-4, 1e-8
# A residual under this fraction of the target's scale is as good as a factorization's.
POLISH_TOL = 1e-10


@dataclass(frozen=True)
class RidgeProblem:
    #: One row for each row of K, and one column for each target.
    targets: Floats
    #: One for each row. They must be positive, except in the Nyström method.
    weights: Floats
    #: One for each target.
    alphas: Floats
    fit_intercept: bool

    @cached_property
    def scales(self) -> Floats:
        """max |y − mean(y)| for each target. `tol` is relative to it."""
        counted = self.targets if self.weights.all() else self.targets[self.weights > 0]
        low, high = counted.min(axis=0), counted.max(axis=0)
        mean = self.weights @ self.targets / self.weights.sum()
        fraction = MIN_SCALE_WITH_INTERCEPT if self.fit_intercept else MIN_SCALE
        least = fraction * np.maximum(high, -low) + np.finfo(float).tiny
        return np.asarray(np.maximum(np.maximum(high - mean, mean - low), least))

    @cached_property
    def centered_targets(self) -> Floats:
        return self.centered(self.targets)

    def of_targets(self, columns: slice | Mask) -> Self:
        targets = np.ascontiguousarray(self.targets[:, columns])
        return replace(self, targets=targets, alphas=self.alphas[columns])

    def optimal_intercepts(self, errors: Floats) -> Floats:
        """The weighted mean of each column, or zeros without an intercept."""
        if not self.fit_intercept:
            return np.zeros(errors.shape[1])
        return np.asarray(self.weights @ errors / self.weights.sum())

    def centered(self, errors: Floats) -> Floats:
        """The errors less their optimal intercepts."""
        if not self.fit_intercept:
            return errors
        # Subtracting one row first leaves a constant exactly zero, which its mean may not.
        shifted: Floats = errors - errors[self.weights.argmax()]
        shifted -= self.optimal_intercepts(shifted)
        return shifted

    def zero_sum(self, coefficients: Floats) -> Floats:
        """The projection on Σc = 0, if there is an intercept."""
        if not self.fit_intercept:
            return coefficients
        fractions = self.weights / self.weights.sum()
        return np.asarray(coefficients - np.outer(fractions, coefficients.sum(axis=0)))

    def optimal_errors(self, coefficients: Floats) -> Floats:
        """alpha·c/w, which equals y − f − b at the optimum. All targets must have one alpha."""
        return np.asarray(coefficients * (self.alphas[0] / self.weights)[:, None])

    def residuals(self, coefficients: Floats, fitted: Floats) -> tuple[Floats, Floats]:
        """r = y − b − Kc − alpha·c/w at the optimal b, and that b. `fitted` is Kc."""
        errors = self.targets - fitted
        intercepts, residuals = self.optimal_intercepts(errors), self.centered(errors)
        residuals -= self.optimal_errors(coefficients)
        return residuals, intercepts

    def certificate_at_zero(self) -> Certificate:
        """Of f = 0. No model has a negative objective."""
        squares = np.square(self.centered_targets)
        primal = float((self.weights @ squares).sum())
        largest = squares.max(axis=1)[self.weights > 0].max()
        return Certificate(primal, 0.0, float(np.sqrt(largest)), not primal, 0)


class RidgeBounds(NamedTuple):
    """For each target."""

    objective: Floats
    #: Σ w·r², without the rounding.
    gap: Floats
    primal: Floats
    dual: Floats
    violation: Floats
    #: The rounding of (Kc)ᵢ is this times `RidgeCertifier.error_norms[i]`.
    rounding: Floats

    def certificate(self, converged: bool, steps: int) -> Certificate:
        sums = float(self.primal.sum()), float(self.dual.sum())
        return Certificate(*sums, float(self.violation.max()), converged, steps)


class RidgeCertifier:
    """Bounds the optimum from the residual r of the linear system, for targets of one alpha.

    The dual objective is alpha·cᵀ(y − b + r). The duality gap is Σ w·r², which is at least
    Σ w (f − f*)² + alpha·‖f − f*‖² for the optimum f*. The violation is max |r|. Each is widened by
    the rounding of Kc, as `product_error` gives it.
    """

    def __init__(self, gram: Gram) -> None:
        self._diagonal = np.abs(gram.diagonal())
        self.error_norms = error_norms(gram, np.sqrt(self._diagonal))

    def __call__(self, ridge: RidgeProblem, coefficients: Floats, residuals: Floats) -> RidgeBounds:
        alpha, weights, norms = ridge.alphas[0], ridge.weights, self.error_norms
        work = np.square(coefficients)
        terms, sensitivity = np.sqrt(np.array([self._diagonal, norms**2]) @ work)
        rounding = ROUNDINGS * EPSILON * terms
        gap, cross = np.array([weights, (weights * norms) ** 2]) @ np.square(residuals, out=work)
        np.add(ridge.centered_targets, residuals, out=work)
        dual = alpha * np.einsum("ij,ij->j", coefficients, work)
        # To first order, an error e in Kc moves both objectives by alpha·cᵀe.
        shift = alpha * rounding * sensitivity + ROUNDINGS * EPSILON * gap
        gap_error = rounding * (2 * np.sqrt(cross) + rounding * (weights @ norms**2))
        np.abs(residuals, out=work)
        work += np.outer(norms, rounding)
        primal, lower = dual + gap + shift + gap_error, np.maximum(dual - shift, 0)
        return RidgeBounds(dual + gap, gap, primal, lower, work.max(axis=0), rounding)


@dataclass(frozen=True)
class RidgeSolution:
    #: One row for each center, and one column for each target.
    coefficients: Floats
    intercepts: Floats
    #: The first and last entries come from float64 residuals, and the others from the recurrence.
    history: tuple[Certificate, ...]
    stop: Stop
    #: The rows that are centers, where the solver chose them.
    centers: Indices | None = None
    #: For a linear kernel solved in the primal, a row for each feature.
    weights: Floats | None = None
    #: For a Nyström fit with one alpha: w·errors/alpha at each row, the dual's variables.
    duals: Floats | None = None

    def without_bounds(self) -> Self:
        """An indefinite kernel's dual proves nothing."""
        return replace(self, history=tuple(replace(entry, dual=None) for entry in self.history))

    def concluded(self, tol: float) -> Self:
        """Set `stop` by the last certificate, and drop a dual that proves nothing.

        Where the objective is all rounding, as in interpolation, a fit is only stationary.
        """
        *earlier, last = self.history
        require_finite(np.array(last.primal))
        if not last.converged:
            return replace(self, stop=self.stop or Stop.ROUNDING)
        if last.dual is not None and not proves_optimal(last.primal, last.dual, tol):
            last = replace(last, dual=None)
        return replace(self, history=(*earlier, last), stop=Stop.CONVERGED)


def out_of_time(ridge: RidgeProblem, centers: int) -> RidgeSolution:
    """f = 0, with the optimal intercepts."""
    zero, certificate = np.zeros((centers, len(ridge.alphas))), ridge.certificate_at_zero()
    stop = Stop.CONVERGED if certificate.converged else Stop.MAX_TIME
    return RidgeSolution(zero, ridge.optimal_intercepts(ridge.targets), (certificate,), stop)


def for_each_alpha(
    ridge: RidgeProblem,
    tol: float,
    warm_start: Floats | None,
    solve: Callable[[RidgeProblem, Floats | None], RidgeSolution],
) -> RidgeSolution:
    """Solve together the targets that share an alpha."""
    if (ridge.alphas == ridge.alphas[0]).all():
        return solve(ridge, warm_start).concluded(tol)
    parts = []
    for own in (ridge.alphas == alpha for alpha in np.unique(ridge.alphas)):
        start = None if warm_start is None else warm_start[:, own]
        parts.append(solve(ridge.of_targets(own), start).concluded(tol))
    places = np.argsort(np.argsort(ridge.alphas, kind="stable"))
    weights = [part.weights for part in parts if part.weights is not None]
    return RidgeSolution(
        np.hstack([part.coefficients for part in parts])[:, places],
        np.concatenate([part.intercepts for part in parts])[places],
        side_by_side([part.history for part in parts]),
        max(part.stop for part in parts),
        parts[0].centers,
        np.hstack(weights)[:, places] if weights else None,
    )


def require_finite(*arrays: Floats) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError(OVERFLOW)
