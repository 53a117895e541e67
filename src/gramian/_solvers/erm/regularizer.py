"""Minimizes risk + R(‖f‖) for any non-decreasing R, by branch and bound along the path in lam.

Let φ(t) be the least risk with ‖f‖ ≤ t. For a convex loss φ is convex, and the minimizer of risk +
lam·‖f‖² gives a point on it, with a tangent of slope −2·lam·t. The tangents bound φ + R from below,
whatever the shape of R. The next lam is chosen where that bound is lowest, as in Kelley's
cutting-plane method (J. SIAM 8, 1960).
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gramian._runtime.limits import Limits, Stop
from gramian._solvers.certificate import Certificate
from gramian._solvers.erm.problem import EmpiricalRisk, ERMSolution
from gramian._types import Floats
from gramian.losses import Smooth

Regularizer = Callable[[float], float]
#: Given lam and an α to start from, minimizes risk + lam·‖f‖².
SolveAt = Callable[[float, Floats], ERMSolution]

# lam stays within this factor of `_initial_lam` for the largest row and the median one. Beyond
# that, f is zero or the penalty is lost in rounding.
LAM_RANGE = 1e16
# Past either end of the path so far, lam moves by this factor.
LAM_RATIO = 10
# A new lam splits at least this fraction off its interval, in log(lam).
MIN_SPLIT = 0.1
# Values of lam whose relative difference is under this are the same.
RESOLUTION = 1e-9
MAX_SOLVES = 100
# The bound is minimized on a grid, which is refined around its best point.
GRID_POINTS, GRID_ROUNDS = 33, 6
# Grid points are so close that rounding can put an increasing function's values out of order.
MONOTONE_TOL = 1e-12
# The path has ended where a step in lam raises ‖f‖ by under this fraction, or where the possible
# gain is under END_TOL·objective + END_TOL²·(the risk of a constant).
END_TOL = 1e-3


@dataclass(frozen=True)
class _LamTrial:
    fit: ERMSolution
    norm: float
    loss: float
    objective: float

    @property
    def slope(self) -> float:
        return 2 * self.fit.lam * self.norm

    def tangent(self, norms: Floats) -> Floats:
        return self.loss - self.slope * (norms - self.norm)


def minimize(
    solve: SolveAt,
    risk: EmpiricalRisk,
    regularizer: Regularizer,
    diagonal: Floats,
    tol: float,
    limits: Limits,
) -> ERMSolution:
    """`tol` is relative to the objective, and `diagonal` holds each row's k(x, x)."""

    def trial(fit: ERMSolution) -> _LamTrial:
        loss = risk(fit.fitted + fit.intercept)
        penalty = _penalties(regularizer, np.array([fit.norm]))[0]
        return _LamTrial(fit, fit.norm, loss, loss + penalty)

    zero, sizes = np.zeros(len(risk.y)), np.sort(diagonal[(diagonal != 0) | ~diagonal.any()])
    start, largest = (_initial_lam(risk, float(sizes[at])) for at in (len(sizes) // 2, -1))
    constant = replace(solve(largest * LAM_RANGE, zero), alpha=zero, fitted=zero, coordinates=None)
    path, history, lam, steps = [trial(constant)], [], start, constant.history[-1].steps
    warm_start, stop = zero, Stop.ROUNDING
    history.append(_certificate(path[0], steps))
    for _ in range(MAX_SOLVES):
        fit = solve(lam, warm_start)
        steps += fit.history[-1].steps
        # A fit that had no time to score its start does not know its own values.
        if math.isfinite(fit.history[-1].violation):
            path = sorted([*path, trial(fit)], key=lambda entry: -entry.fit.lam)
        best = min(path, key=lambda entry: entry.objective)
        history.append(_certificate(best, steps))
        if fit.stop in (Stop.MAX_ITER, Stop.MAX_TIME) or limits.is_late():
            stop = fit.stop or Stop.MAX_TIME
            break
        bounds = _interval_bounds(path, risk, regularizer, start)
        bound, lam, warm_start = min(bounds, key=lambda interval: interval[0])
        if not bound < best.objective - tol * abs(best.objective):
            stop = best.fit.stop or _stop_at_the_end(path, best, risk, regularizer)
            break
    if not math.isfinite(best.objective):
        raise ValueError("regularizer is infinite at every norm, even at 0, so no model is best.")
    history[-1] = replace(history[-1], converged=not stop)
    indefinite = any(entry.fit.indefinite for entry in path)
    lam = math.inf if best is path[0] else best.fit.lam
    return replace(best.fit, lam=lam, history=tuple(history), stop=stop, indefinite=indefinite)


def _initial_lam(risk: EmpiricalRisk, kernel_scale: float) -> float:
    """The lam at which f is about as large as the targets."""
    with np.errstate(all="ignore"):
        lam = kernel_scale * abs(risk.of_constant(risk.mean)) / risk.scale**2
    return lam if 0 < lam < math.inf else 1.0


def _interval_bounds(
    path: list[_LamTrial], risk: EmpiricalRisk, regularizer: Regularizer, start: float
) -> list[tuple[float, float, Floats]]:
    """For each interval of the path: a bound on the objective, the lam to try, and a warm start."""
    last = path[-1]
    bounds = [(math.inf, start, last.fit.alpha)]
    for left, right in itertools.pairwise(path):
        if left.norm < right.norm and left.fit.lam > (1 + RESOLUTION) * right.fit.lam:
            known = [left, right] if left.norm else [right]
            bound, fraction = _tangent_bound(known, regularizer, left.norm, right.norm)
            split = min(max(fraction, MIN_SPLIT), 1 - MIN_SPLIT)
            lam = left.fit.lam ** (1 - split) * right.fit.lam**split
            if left is path[0]:
                lam = min(LAM_RATIO * right.fit.lam, math.sqrt(left.fit.lam * right.fit.lam))
            bounds.append((bound, lam, right.fit.alpha * (right.fit.lam / lam)))
    if last.slope and last.fit.lam > start / LAM_RANGE and not last.fit.stop:
        bound = _tail_bound(last, risk, regularizer)
        bounds.append((bound, last.fit.lam / LAM_RATIO, last.fit.alpha))
    return bounds


def _tail_bound(last: _LamTrial, risk: EmpiricalRisk, regularizer: Regularizer) -> float:
    """A bound on the objective past the last norm."""
    # The built-in losses end at zero. A user's may fall further, so it is followed step by step.
    extent = LAM_RATIO * last.norm if isinstance(risk.loss, Smooth) else last.loss / last.slope
    return _tangent_bound([last], regularizer, last.norm, last.norm + extent)[0]


def _stop_at_the_end(
    path: list[_LamTrial], best: _LamTrial, risk: EmpiricalRisk, regularizer: Regularizer
) -> Stop:
    """Rounding may have ended the path short of the best norm."""
    solved = [entry for entry in path[1:] if not entry.fit.stop]
    if not solved:
        return Stop.ROUNDING
    before, last = [path[0], *solved][-2:]
    has_converged = last.norm <= (1 + END_TOL) * before.norm and before.fit.lam > 2 * last.fit.lam
    if has_converged or not last.slope:
        return Stop.CONVERGED
    allowed = END_TOL * abs(best.objective) + END_TOL**2 * abs(path[0].loss)
    can_improve = _tail_bound(last, risk, regularizer) < best.objective - allowed
    return Stop.ROUNDING if can_improve else Stop.CONVERGED


def _tangent_bound(
    known: list[_LamTrial], regularizer: Regularizer, first: float, last: float
) -> tuple[float, float]:
    """The minimum of tangents + R between two norms, and the fraction of the way to it.

    One grid is refined around its best point. Just before a jump of R, a lower value can lie
    between two poor points, so a second is refined around the cell with the lowest bound.
    """
    found = []
    for by_cell_bound in False, True:
        low, high = 0.0, 1.0
        for _ in range(GRID_ROUNDS):
            fractions = np.linspace(low, high, GRID_POINTS)
            norms = first + fractions * (last - first)
            losses = np.max([entry.tangent(norms) for entry in known], axis=0)
            penalties = _penalties(regularizer, norms)
            at = int((losses + penalties).argmin())
            found.append((float(losses[at] + penalties[at]), float(fractions[at])))
            at = int((losses[1:] + penalties[:-1]).argmin()) if by_cell_bound else at
            low, high = fractions[max(at - 1, 0)], fractions[min(at + 1, GRID_POINTS - 1)]
    return min(found)


def _penalties(regularizer: Regularizer, norms: Floats) -> Floats:
    """R at rising norms."""
    with np.errstate(over="ignore"):
        values = np.array([regularizer(norm) for norm in norms], float)
    if values.shape != norms.shape or not (values > -math.inf).all():
        raise ValueError(
            f"regularizer must return one number for a norm, but near {norms[0]:g} it returned "
            f"{values[0] if values.ndim > 1 else values.min()}."
        )
    later, earlier = values[1:], values[:-1]
    if (falls := (later < earlier) & ~np.isclose(later, earlier, rtol=MONOTONE_TOL, atol=0)).any():
        at = int(falls.argmax())
        raise ValueError(
            f"regularizer must be non-decreasing, but it falls from {values[at]:.12g} at norm "
            f"{norms[at]:.12g} to {values[at + 1]:.12g} at {norms[at + 1]:.12g}. The representer "
            "theorem does not hold for such a function."
        )
    return values


def _certificate(best: _LamTrial, steps: int) -> Certificate:
    return Certificate(float(best.objective), None, best.fit.history[-1].violation, False, steps)
