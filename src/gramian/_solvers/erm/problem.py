"""The problem: minimize Σ wᵢ ℓ(yᵢ, f(xᵢ) + b) + lam·‖f‖² over a kernel's function space.

By the representer theorem f = Σ αᵢ k(xᵢ, ·). At the optimum αᵢ = Cᵢuᵢ, where Cᵢ = wᵢ/(2·lam) and
uᵢ = −∂ℓ/∂f, and an intercept b adds Σα = 0 (Schölkopf & Smola, Learning with Kernels, 2002, ch. 4).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gramian._expansion import ABSOLUTE_ERROR
from gramian._gram.gram import EPSILON, Gram
from gramian._runtime.caching import cached_property
from gramian._runtime.limits import Limits, Stop
from gramian._solvers.certificate import Certificate
from gramian._solvers.qp.formulations import piecewise_loss
from gramian._solvers.qp.solve import solve
from gramian._solvers.qp.state import State
from gramian._types import Floats, Mask
from gramian.losses import Smooth, _Differentiable, _Loss, _PiecewiseQuadratic

# The least `scale`, relative to the mean. Constant targets must not ask for more digits than
# float64 has.
MIN_SCALE = 1e-7
# The step of a finite difference, relative to `scale`.
DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class EmpiricalRisk:
    """Σ wᵢ ℓ(yᵢ, vᵢ), as a function of the values v = f + b at the rows."""

    loss: _Loss
    y: Floats
    #: They are positive, and sum to 1.
    weights: Floats
    fit_intercept: bool

    def __call__(self, values: Floats) -> float:
        return float((self.weights * self.loss(self.y, values)).sum())

    def cost(self, lam: float) -> Floats:
        """C = w/(2·lam), with which the problem is ½‖f‖² + Σ C·ℓ."""
        return self.weights / (2 * lam)

    def zero_sum(self, alpha: Floats) -> Floats:
        """With an intercept, α with its positive or its negative part scaled down until Σα = 0."""
        up, down = alpha[alpha > 0].sum(), -alpha[alpha < 0].sum()
        if not self.fit_intercept or up == down:
            return alpha
        return np.asarray(alpha * min(up, down) / np.where(alpha > 0, up or 1, down or 1))

    @cached_property
    def mean(self) -> float:
        """The weighted mean of y, or zero without an intercept."""
        return float((self.weights * self.y).sum()) if self.fit_intercept else 0.0

    @property
    def offset(self) -> float:
        """What to subtract from y to avoid cancellation: the mean, for a loss of y − f."""
        return 0.0 if self.loss._is_margin_loss else self.mean

    @property
    def max_deviation(self) -> float:
        """max |y − mean|, and at least `scale`."""
        return max(self.scale, float(np.abs(self.y - self.mean).max()))

    @cached_property
    def scale(self) -> float:
        """Σ w·|y − mean|, the unit of errors in f. It is 1 for a margin loss."""
        if self.loss._is_margin_loss:
            return 1.0
        mean_deviation = float((self.weights * np.abs(self.y - self.mean)).sum())
        return max(mean_deviation, MIN_SCALE * abs(self.mean)) or 1.0

    @cached_property
    def initial_intercept(self) -> float:
        """Zero or the targets' mean, whichever has the lower risk."""
        with np.errstate(all="ignore"):
            at_zero, at_mean = self.of_constant(0), self.of_constant(self.mean)
        if not (math.isfinite(at_zero) or math.isfinite(at_mean)):
            raise ValueError(
                "The loss is not finite where the fit starts, at f = 0. Scale the target, or use a "
                "loss that is defined for every f."
            )
        return 0.0 if at_zero < at_mean or not math.isfinite(at_mean) else self.mean

    @cached_property
    def derivative_scale(self) -> float:
        """Σ w·|∂ℓ/∂f| at f = `initial_intercept`, the unit of a smooth loss's KKT violation."""
        assert isinstance(self.loss, _Differentiable)
        f, step = np.full(len(self.y), self.initial_intercept), DIFFERENCE_STEP * self.scale
        both = (self.loss._neg_derivative(self.y, values) for values in (f, f + step))
        return max(float((self.weights * np.abs(u)).sum()) for u in both) or 1.0

    @cached_property
    def loss_scale(self) -> float:
        """About the loss of an error of size `scale`, the unit of the objective."""
        if isinstance(self.loss, _Differentiable):
            return self.derivative_scale * self.scale
        return max(self.of_constant(self.mean), self.of_constant(self.mean + self.scale)) or 1.0

    def of_constant(self, value: float) -> float:
        return self(np.full(len(self.y), value))

    def worst_rise(self, values: Floats, errors: Floats) -> float:
        """The most that the risk can rise if each value is off by up to its error."""
        own, lower, upper = (self.loss._value(self.y, values + s * errors) for s in (0, -1, 1))
        return float(self.weights @ np.maximum(np.maximum(lower, upper) - own, 0))

    def check_derivative(self) -> None:
        """Compare a user's derivative with central differences. A wrong one gives a wrong model."""
        if not isinstance(loss := self.loss, Smooth):
            return
        y, step = self.y, DIFFERENCE_STEP * min(self.scale, 1 + abs(self.initial_intercept))
        # Off the intercept itself, where a loss such as |y − f| may have its corner.
        f = self.initial_intercept + step * (2 + np.arange(len(y)) % 97)
        upper, lower = loss(y, f + step), loss(y, f - step)
        slopes, given = (upper - lower) / (2 * step), -loss._neg_derivative(y, f)
        allowed = 0.01 * abs(slopes) + 1e-6 * abs(slopes).max() + 8 * EPSILON * abs(upper) / step
        if (wrong := ~(np.abs(slopes - given) <= allowed)).mean() > 0.1:
            at = int(wrong.argmax())
            raise ValueError(
                f"Smooth's derivative is not that of its value with respect to f: at y={y[at]:g}, "
                f"f={f[at]:g} it is {given[at]:g}, but the value's slope is {slopes[at]:g}."
            )


@dataclass(frozen=True)
class ERMSolution:
    """f = Σ alpha·k(x, ·) or, with centers, its projection on their span."""

    lam: float
    alpha: Floats
    #: f at each row, without the intercept.
    fitted: Floats
    intercept: float
    history: tuple[Certificate, ...]
    stop: Stop
    #: Whether K showed negative curvature, so that the dual bounds nothing.
    indefinite: bool = False
    #: Whether float32 kernel values could change a prediction by the tolerance.
    needs_float64: bool = True
    #: With centers, the β of f in their `NystromBasis`. None if f = 0.
    coordinates: Floats | None = None
    #: With centers and a piecewise-quadratic loss, whether each α is strictly within its bounds.
    is_free: Mask | None = None

    @property
    def norm(self) -> float:
        """‖f‖."""
        if self.coordinates is not None:
            return float(np.linalg.norm(self.coordinates))
        return float(np.sqrt(max((self.alpha * self.fitted).sum(), 0)))


def solve_dual_qp(
    gram: Gram, risk: EmpiricalRisk, tol: float, limits: Limits, lam: float, warm_start: Floats
) -> ERMSolution:
    """For a piecewise-quadratic loss, whose dual is a QP. `warm_start` is an α."""
    assert isinstance(risk.loss, _PiecewiseQuadratic)
    rows, scale, conjugate = len(risk.y), risk.scale, risk.loss._conjugate(risk.y)
    qp = piecewise_loss(risk.y - risk.offset, risk.cost(lam), conjugate, risk.fit_intercept)
    beta = np.resize(warm_start, len(qp))
    beta /= max(1, np.abs(beta).max() / np.maximum(qp.upper, -qp.lower).max())
    scaled_limits = replace(limits, callback=lambda violation: limits.callback(violation / scale))
    with gram.cached() as cached:
        start = State.at_zero(qp), qp.feasible(beta)
        solution = solve(cached, *start, np.array([tol * scale]), scaled_limits)
    return ERMSolution(
        lam,
        solution.state.beta.reshape(-1, rows).sum(axis=0),
        solution.state.fitted[:rows],
        risk.offset + float(solution.assessment.multipliers[0, 0]),
        tuple(_rescaled(entry, 2 * lam, scale) for entry in solution.certificates),
        solution.stop,
        solution.indefinite,
        needs_float64=gram.is_float64 or tol * scale < ABSOLUTE_ERROR,
    )


def _rescaled(certificate: Certificate, factor: float, scale: float) -> Certificate:
    return replace(
        certificate,
        primal=factor * certificate.primal,
        dual=None if certificate.dual is None else factor * certificate.dual,
        violation=certificate.violation / scale,
    )


def checked_neg_derivative(loss: _Differentiable, y: Floats, values: Floats) -> Floats:
    if not np.isfinite(u := loss._neg_derivative(y, values)).all():
        raise ValueError(
            "The loss's derivative is not finite at the values that the fit has reached. Scale "
            "the target and the features, or raise lam."
        )
    return u
