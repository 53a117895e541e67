"""Newton's method for any loss, over the span of m Nyström centers.

In a `NystromBasis`, f = Φβ and the penalty is lam·‖β‖². Each Newton step is a weighted ridge
regression with Falkon's preconditioner, as in Marteau-Ferey, Bach & Rudi (NeurIPS 2019). The
intercept is kept optimal for β. A piecewise-quadratic loss is replaced by its `MoreauEnvelope`,
which makes this a semismooth Newton augmented Lagrangian method.
"""

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gramian._runtime.limits import Limits, Stop
from gramian._runtime.thread_pool import DeadlineExceeded
from gramian._solvers.certificate import Certificate
from gramian._solvers.erm.features import NystromFeatures
from gramian._solvers.erm.newton import DAMPING, MAX_STEPS, STALL_LIMIT
from gramian._solvers.erm.problem import EmpiricalRisk, ERMSolution, checked_neg_derivative
from gramian._solvers.linalg.line_search import argmin_midpoint, exact_line_search
from gramian._solvers.linalg.rounding import ROUNDING_GAP, proves_optimal
from gramian._types import Floats, Mask
from gramian.losses import Smooth, _Conjugate, _Differentiable, _PiecewiseQuadratic

# The full step is taken if it leaves at most this fraction of the slope.
SLOPE_TOL = 0.01
# A relative decrease under this is lost in the rounding of the objective.
NEGLIGIBLE = 1e-14
# A small problem goes on to this violation. Nearly dependent centers leave few more digits.
POLISH_TOL = 1e-9
# Σ w·u counts as zero if it is under this fraction of Σ w·|u|.
ZERO_SUM_TOL = 1e-12
# Each update of the multipliers divides the smoothing by this. A larger ratio takes fewer updates,
# and more Newton steps after each.
SMOOTHING_RATIO = 3
# Below this fraction of its first value, the smoothing would magnify the rounding of f too much.
MIN_SMOOTHING = 1e-7


class NystromSolver:
    """Solves one output for any lam. Each solve starts from the β of the last."""

    def __init__(self, features: NystromFeatures, coefficients: Floats | None) -> None:
        """The first starts from these coefficients on the centers, if there are any."""
        self._features, self._beta = features, None
        if coefficients is not None:
            with contextlib.suppress(DeadlineExceeded):
                self._beta = features.basis.coordinates(coefficients[:, None])[:, 0]

    def __call__(
        self, risk: EmpiricalRisk, tol: float, limits: Limits, lam: float, alpha: Floats
    ) -> ERMSolution:
        newton, stop = _NystromNewton(self._features, risk, lam, tol, limits, alpha), Stop.MAX_TIME
        with contextlib.suppress(DeadlineExceeded):
            stop = newton.run(self._beta)
        solution = newton.solution(stop)
        self._beta = solution.coordinates
        return solution


@dataclass
class MoreauEnvelope(_Differentiable):
    """A piecewise-quadratic loss, with smoothing·(u − multiplier)²/2 subtracted in its dual form.

    That makes it differentiable. Setting the multipliers to the maximizing u is the proximal point
    method on the dual. It converges to the optimum of the true loss, even if the smoothing stays
    positive (Rockafellar, Math. Oper. Res. 1, 1976).
    """

    conjugate: _Conjugate
    multipliers: Floats
    smoothing: float
    min_smoothing: float

    @classmethod
    def of(cls, conjugate: _Conjugate, multipliers: Floats, scale: float) -> Self:
        """At first, each kink is smoothed over an interval of length `scale`."""
        smoothing = scale / float(np.max(np.subtract(conjugate.upper, conjugate.lower)))
        multipliers = np.clip(multipliers, conjugate.lower, conjugate.upper)
        return cls(conjugate, multipliers, smoothing, MIN_SMOOTHING * smoothing)

    def updated(self, u: Floats) -> Self:
        smoothing = max(self.smoothing / SMOOTHING_RATIO, self.min_smoothing)
        return replace(self, multipliers=u, smoothing=smoothing)

    def proximal_term(self, u: Floats) -> Floats:
        return self.smoothing / 2 * np.square(u - self.multipliers)

    def is_free(self, u: Floats) -> Mask:
        """Whether each u is strictly within its bounds, of which a tube makes zero one."""
        free = (self.conjugate.lower < u) & (u < self.conjugate.upper)
        return np.asarray(free & (u != 0) if self.conjugate.epsilon else free)

    def violation(self, y: Floats, f: Floats, u: Floats) -> float:
        """The KKT violation of (f, u) under the true loss, in the units of f.

        The worst violations on the two sides add up, as in the QP's maximal violating pair.
        """
        errors, epsilon = y - f - self.conjugate.ridge * u, self.conjugate.epsilon
        below = (errors - np.where(u < 0, -epsilon, epsilon))[u < self.conjugate.upper]
        above = (np.where(u > 0, epsilon, -epsilon) - errors)[u > self.conjugate.lower]
        return float(below.max(initial=0) + above.max(initial=0))

    def _value(self, y: Floats, f: Floats) -> Floats:
        u = self._neg_derivative(y, f)
        return self._neg_conjugate(y - f, u) - self.proximal_term(u)

    def _neg_derivative(self, y: Floats, f: Floats) -> Floats:
        errors, epsilon = y - f + self.smoothing * self.multipliers, self.conjugate.epsilon
        return self._project_dual(y, (errors - np.clip(errors, -epsilon, epsilon)) / self._ridge)

    def _curvature(self, y: Floats, f: Floats) -> Floats:
        return np.asarray(self.is_free(self._neg_derivative(y, f)) / self._ridge)

    def _neg_conjugate(self, y: Floats, u: Floats) -> Floats:
        """That of the true loss."""
        return u * (y - self.conjugate.ridge * u / 2) - self.conjugate.epsilon * np.abs(u)

    def _project_dual(self, y: Floats, u: Floats) -> Floats:
        return np.asarray(np.clip(u, self.conjugate.lower, self.conjugate.upper))

    @property
    def _ridge(self) -> float:
        return self.conjugate.ridge + self.smoothing


@dataclass(frozen=True)
class _NystromPoint:
    beta: Floats
    #: Φβ.
    fitted: Floats
    intercept: float
    #: The rounding of `fitted`, which is a sum of steps.
    errors: Floats

    @property
    def values(self) -> Floats:
        return self.fitted + self.intercept


class _NystromNewton:
    def __init__(
        self,
        features: NystromFeatures,
        risk: EmpiricalRisk,
        lam: float,
        tol: float,
        limits: Limits,
        warm_start: Floats,
    ) -> None:
        self._features, self._risk, self._lam = features, risk, lam
        self._tol, self._limits, self._scale = tol, limits, risk.loss_scale
        self._offset = 0.0 if isinstance(risk.loss, Smooth) else risk.offset
        self._y, loss = risk.y - self._offset, risk.loss
        if isinstance(loss, _PiecewiseQuadratic):
            multipliers = warm_start / risk.cost(lam)
            loss = MoreauEnvelope.of(loss._conjugate(risk.y), multipliers, risk.scale)
        assert isinstance(loss, _Differentiable)
        self._loss: _Differentiable = loss
        zero, intercept = np.zeros(len(risk.y)), risk.initial_intercept - self._offset
        self._point = self._with_optimal_intercept(_NystromPoint(zero[:0], zero, intercept, zero))
        # Before the first pass, all that is known is that the built-in losses are never negative.
        lower_bound = None if isinstance(loss, Smooth) else 0.0
        self._history = [Certificate(self._primal(), lower_bound, math.inf, False, 0)]
        self._best = self._point, self._dual_point(), self._history[0]
        self._best_projection: Floats | None = None
        self._max_target = 1.0

    def run(self, start: Floats | None) -> Stop:
        """Iterate from β = `start`, if that beats zero."""
        weights, limits, lam = self._risk.weights, self._limits, self._lam
        self._point = replace(self._point, beta=np.zeros(len(self._features.basis.cross.centers)))
        if start is not None and start.any():
            fitted, errors = self._features.times(start, limits.deadline)
            warm = _NystromPoint(start, fitted, self._point.intercept, errors)
            self._point = min(self._point, self._with_optimal_intercept(warm), key=self._objective)
        last_u, steps, stalled = np.zeros(len(weights)), 0, 0
        while True:
            u = self._dual_point()
            hessian = weights * self._curvature(u - last_u)
            fractions = hessian / (hessian.sum() or 1) * self._risk.fit_intercept
            vectors = np.column_stack([weights * u, fractions])
            projection, mean = self._features.transposed_times(vectors, limits.last_moment).T
            violation = self._record(u, projection, steps)
            limits.callback(violation)
            earlier = self._history[-1 - STALL_LIMIT : -1]
            stalled *= any(violation > 0.9 * entry.violation for entry in earlier)
            # Under a large lam even f = 0 is within the tolerance, so a start must be more exact.
            if violation <= min(self._target, 1 if steps else POLISH_TOL) or stalled >= STALL_LIMIT:
                return Stop.ROUNDING
            if steps >= min(limits.max_steps, MAX_STEPS):
                return Stop.MAX_ITER
            neg_gradient = projection - 2 * lam * self._point.beta
            step = self._features.newton_step(hessian, mean, 2 * lam, neg_gradient, limits.deadline)
            before = self._objective(self._point)
            predicted_decrease = self._advance(step, -float(mean @ step))
            stalled += self._objective(self._point) >= before - NEGLIGIBLE * abs(before)
            self._update_multipliers(predicted_decrease)
            last_u, steps = u, steps + 1

    def solution(self, stop: Stop) -> ERMSolution:
        (point, u, last), risk = self._best, self._risk
        last, irreducible = self._with_rounding(last)
        if last.dual is None:
            size = max(abs(last.primal), self._scale)
            is_proved = irreducible <= (self._tol + ROUNDING_GAP) * size
        else:
            is_proved = self._has_small_gap(last.primal, last.dual)
        if last.violation <= self._tol and is_proved:
            stop = Stop.CONVERGED
        last = replace(last, converged=not stop, steps=self._history[-1].steps)
        return ERMSolution(
            self._lam,
            risk.cost(self._lam) * u,
            point.fitted,
            point.intercept + self._offset + (0 if stop else self._intercept_midpoint(point)),
            (*self._history[:-1], last),
            stop,
            coordinates=point.beta if point.beta.any() else None,
            is_free=self._loss.is_free(u) if isinstance(self._loss, MoreauEnvelope) else None,
        )

    def _has_small_gap(self, primal: float, dual: float) -> bool:
        """Whether this gap is small beside the objective, or is the rounding of the losses."""
        return proves_optimal(primal, dual + NEGLIGIBLE * self._scale, self._tol)

    def _intercept_midpoint(self, point: _NystromPoint) -> float:
        """Where an interval of intercepts is optimal, the shift to its midpoint."""
        risk, values = self._risk, point.values + self._offset
        if not (risk.fit_intercept and isinstance(self._loss, MoreauEnvelope)):
            return 0
        return argmin_midpoint(lambda shift: risk(values + shift), self._tol * risk.scale)

    def _with_rounding(self, last: Certificate) -> tuple[Certificate, float]:
        """The best point's certificate, and the part of its gap that no iteration can close."""
        if (projection := self._best_projection) is None:
            return last, 0
        (point, u, _), risk, lam, features = self._best, self._risk, self._lam, self._features
        rounding = risk.worst_rise(point.values + self._offset, point.errors)
        norm = features.basis.squared_norms(point.beta[:, None]).item()
        added = rounding + lam * max(norm - float(point.beta @ point.beta), 0)
        is_met = last.violation <= self._tol
        sufficient = lam * ROUNDING_GAP * abs(last.primal) if is_met else math.inf
        missing_norm = features.missing_norm(risk.weights * u, projection, sufficient) / (4 * lam)
        dual = last.dual
        if dual is not None and (own := self._dual(u, projection)) is not None:
            dual = max(min(max(dual, own - missing_norm), last.primal) - rounding, 0)
        return replace(last, primal=last.primal + added, dual=dual), added + rounding + missing_norm

    def _dual(self, u: Floats, projection: Floats) -> float | None:
        """Σ w·(−ℓ*(−u)) − ‖Φᵀ(w ∘ u)‖²/(4·lam). The basis may lack a part of the centers' span."""
        if (conjugates := self._loss._neg_conjugate(self._y, u)) is None:
            return None
        return float(self._risk.weights @ conjugates - projection @ projection / (4 * self._lam))

    def _record(self, u: Floats, projection: Floats, steps: int) -> float:
        """Certify the present point. `projection` is Φᵀ(w ∘ u).

        The gradient g adds ‖g‖²/(4·lam) to the gap. The violation is the root of that over
        `loss_scale`, or `_row_violation` if that is larger.
        """
        primal, dual, lam = self._primal(), self._history[-1].dual, self._lam
        gradient = float(np.linalg.norm(2 * lam * self._point.beta - projection))
        violation = max(gradient / math.sqrt(4 * lam * self._scale), self._row_violation(u))
        if dual is not None and (own := self._dual(u, projection)) is not None:
            missing_norm = self._features.missing_norm(self._risk.weights * u, projection, math.inf)
            dual = min(max(dual, own - missing_norm / (4 * lam)), primal)
            # Under a tiny lam, a small violation can leave a large gap.
            self._max_target = 1 if self._has_small_gap(primal, max(dual, own)) else violation / 2
        self._history[steps:] = [Certificate(primal, dual, violation, False, steps)]
        # Polishing may end in rounding, and must not lose a point that has converged.
        best = self._best[2]
        has_large_gap = best.dual is not None and not self._has_small_gap(best.primal, best.dual)
        is_better = violation <= best.violation or (has_large_gap and violation <= self._tol)
        if is_better or best.violation > self._tol:
            self._best, self._best_projection = (self._point, u, self._history[-1]), projection
        return violation

    @property
    def _target(self) -> float:
        """The violation at which to stop. It is scaled down where the objective is small."""
        ratio = math.sqrt(min(1, abs(self._history[-1].primal) / self._scale))
        cap = min(self._max_target, POLISH_TOL if self._limits.polish else 1)
        return min(self._tol * max(ratio, POLISH_TOL), cap)

    def _advance(self, step: Floats, shift: float) -> float:
        """Minimize along the step. Return −gᵀstep, the decrease that the gradient predicts."""
        start, (change, errors) = self._point, self._features.times(step, self._limits.last_moment)
        weighted_change = self._risk.weights * (change + shift)

        def at(length: float) -> _NystromPoint:
            beta, fitted = start.beta + length * step, start.fitted + length * change
            intercept = start.intercept + length * shift
            return _NystromPoint(beta, fitted, intercept, start.errors + length * errors)

        def slope(length: float) -> float:
            point = at(length)
            u = self._loss._neg_derivative(self._y, point.values)
            return float(2 * self._lam * point.beta @ step - weighted_change @ u)

        length = exact_line_search(lambda length: self._objective(at(length)), slope, SLOPE_TOL)
        self._point = self._with_optimal_intercept(at(length))
        return -slope(0)

    def _update_multipliers(self, predicted_decrease: float) -> None:
        """The augmented Lagrangian's outer step, once the inner problem is solved well enough."""
        if not isinstance(loss := self._loss, MoreauEnvelope):
            return
        u = loss._neg_derivative(self._y, self._point.values)
        settled = predicted_decrease <= self._risk.weights @ loss.proximal_term(u)
        if settled and self._row_violation(u) > self._target:
            self._loss = loss.updated(u)
            self._point = self._with_optimal_intercept(self._point)

    def _with_optimal_intercept(self, point: _NystromPoint) -> _NystromPoint:
        """The point with the intercept at which Σ w·u = 0."""
        if not self._risk.fit_intercept:
            return point
        weights, values, loss = self._risk.weights, point.values, self._loss
        u = weights @ loss._neg_derivative(self._y, values)
        curvature = weights @ loss._curvature(self._y, values)
        shift = u / max(curvature, abs(u) / self._risk.max_deviation)
        if not (math.isfinite(shift) and shift):
            return point
        length = exact_line_search(
            lambda t: float(weights @ loss._value(self._y, values + t * shift)),
            lambda t: float(-shift * weights @ loss._neg_derivative(self._y, values + t * shift)),
        )
        return replace(point, intercept=point.intercept + length * float(shift))

    def _dual_point(self) -> Floats:
        """u = −∂ℓ/∂f. What rounding leaves of Σ w·u is spread over the rows in proportion to ℓ″."""
        weights, values, loss = self._risk.weights, self._point.values, self._loss
        u = checked_neg_derivative(loss, self._y, values)
        if not self._risk.fit_intercept:
            return u
        curvature = np.fmax(loss._curvature(self._y, values), 0)
        if weights @ curvature:
            u = loss._project_dual(self._y, u - weights @ u / (weights @ curvature) * curvature)
        if abs(weights @ u) <= ZERO_SUM_TOL * weights @ np.abs(u):
            return u
        return self._risk.zero_sum(weights * u) / weights

    def _curvature(self, change: Floats) -> Floats:
        """ℓ″. A user's loss may be flat or concave, so it is damped by the change in u."""
        curvature = self._loss._curvature(self._y, self._point.values)
        least = DAMPING * np.abs(change) / self._risk.max_deviation
        return np.fmax(curvature, least) if isinstance(self._loss, Smooth) else curvature

    def _row_violation(self, u: Floats) -> float:
        """The largest distance of a row's u from the negative subdifferential of the true loss."""
        values, loss, scale = self._point.values, self._loss, self._risk.scale
        if isinstance(loss, MoreauEnvelope):
            return loss.violation(self._y, values, u) / scale
        return float(np.abs(loss._neg_derivative(self._y, values) - u).max()) * scale / self._scale

    def _objective(self, point: _NystromPoint) -> float:
        losses = self._loss._value(self._y, point.values)
        return float(self._risk.weights @ losses + self._lam * point.beta @ point.beta)

    def _primal(self) -> float:
        """The objective with the true loss."""
        losses, beta = self._risk.loss._value(self._y, self._point.values), self._point.beta
        return float(self._risk.weights @ losses + self._lam * beta @ beta)
