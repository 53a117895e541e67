"""What a QP's scores say about a point: its intercept, its violation and its duality gap."""

from dataclasses import dataclass

import numpy as np

from gramian._solvers.certificate import Certificate
from gramian._solvers.qp import QP
from gramian._types import Floats, Mask

# A variable this near a bound, relative to the size of its group, is there but for rounding.
BOUND_SLACK = 1e-12
# A kernel's constants are rounded too, which tilts all float32 values alike by up to this share.
FLOAT32_BIAS = 2 * float(np.finfo(np.float32).eps)
# Most of the scores' errors cancel. But rows that are alike err alike, by about this share.
COMMON_SHARE = 0.04


@dataclass(frozen=True)
class Optimality:
    """One entry for each problem."""

    #: The multiplier of each group's sum: the score that its free variables share.
    levels: Floats
    violation: Floats
    dual: Floats
    primal: Floats

    def certificate(self, converged: bool, steps: int) -> Certificate:
        primal, dual, violation = self.primal.sum(), self.dual.sum(), self.violation.max()
        return Certificate(float(primal), float(dual), float(violation), converged, steps)


def assess(qp: QP, beta: Floats, score: Floats, doubt: Floats | float = 0.0) -> Optimality:
    """`doubt` bounds the error of the scores, and widens the gap."""
    levels = _levels(qp, beta, score) if qp.fixed_sums else np.zeros(qp.problems)
    if np.isinf(doubt).any():
        unknown = np.full(qp.problems, np.inf)
        return Optimality(levels.reshape(qp.problems, -1), unknown, -unknown, unknown)
    excess = score - qp.spread_by_group(levels)
    dual = qp.sum_by_problem(beta * (score - qp.linear)) / 2
    primal = dual + qp.sum_by_problem(_gains(qp, beta, excess))
    if np.isinf(primal).any():
        primal = np.minimum(primal, _rescaled_primal(qp, beta, score, excess))
    room, violation = blur(qp, beta, doubt), violations(qp, beta, score)
    if np.any(doubt):
        room += FLOAT32_BIAS * qp.sum_by_problem(np.abs(beta * (score + qp.linear))) / 2
    return Optimality(levels.reshape(qp.problems, -1), violation, dual - room, primal + room)


def blur(qp: QP, beta: Floats, doubt: Floats | float) -> Floats:
    """What errors of up to `doubt` in the scores may do to each objective."""
    effects = np.abs(beta * doubt) / 2
    return np.sqrt(qp.sum_by_problem(effects**2)) + COMMON_SHARE * qp.sum_by_problem(effects)


def violations(qp: QP, beta: Floats, score: Floats) -> Floats:
    top, bottom = _extremes(qp, score, beta < qp.upper, beta > qp.lower)
    by_group = top - bottom if qp.fixed_sums else np.maximum(top, -bottom)
    return np.asarray(by_group.reshape(qp.problems, -1).max(axis=1, initial=0))


def _extremes(qp: QP, score: Floats, can_rise: Mask, can_fall: Mask) -> tuple[Floats, Floats]:
    return (
        np.maximum.reduceat(np.where(can_rise, score, -np.inf), qp.edges[:-1]),
        np.minimum.reduceat(np.where(can_fall, score, np.inf), qp.edges[:-1]),
    )


def _levels(qp: QP, beta: Floats, score: Floats) -> Floats:
    """The free variables' mean score; without any, the middle or finite end of what is optimal."""
    size = qp.spread_by_group(np.maximum.reduceat(np.abs(beta), qp.edges[:-1]))
    slack = BOUND_SLACK * np.minimum(size, qp.upper - qp.lower)
    can_rise, can_fall = beta < qp.upper - slack, beta > qp.lower + slack
    free = (can_rise & can_fall).astype(float)
    count = qp.sum_by_group(free)
    mean = qp.sum_by_group(free * score) / np.maximum(count, 1)
    if count.all():
        return mean
    ends = np.array(_extremes(qp, score, can_rise, can_fall))
    finite = np.isfinite(ends)
    middle = np.where(finite, ends, 0).sum(axis=0) / np.maximum(finite.sum(axis=0), 1)
    return np.where(count > 0, mean, middle)


def _gains(qp: QP, beta: Floats, excess: Floats) -> Floats:
    """What each variable could gain if K did not resist. By Fenchel, these sum to the gap."""
    room = np.where(excess > 0, qp.upper, np.where(excess < 0, qp.lower, beta)) - beta
    if not qp.ridge.any():
        return excess * room
    unbounded = np.divide(excess, qp.ridge, out=room.copy(), where=qp.ridge > 0)
    step = np.where(np.abs(unbounded) < np.abs(room), unbounded, room)
    return step * (excess - qp.ridge * np.where(np.isinf(step), 0, step) / 2)


def _rescaled_primal(qp: QP, beta: Floats, score: Floats, excess: Floats) -> Floats:
    """½‖w‖² after the smallest scaling of (w, b) that meets every hard constraint, if one does."""
    fitted = -qp.linear - excess
    side = np.isinf(qp.upper).astype(float) - np.isinf(qp.lower)
    # Each hard constraint reads: scale · reached ≥ wanted.
    reached, wanted = side * fitted, -side * qp.linear
    ratio = np.divide(wanted, reached, out=np.where(wanted > 0, np.inf, 0), where=reached > 0)
    scale = np.maximum.reduceat(ratio, qp.starts[:-1])
    finite = np.where(np.isfinite(scale), scale, 0)
    broken = qp.spread_by_problem(finite) * reached < wanted - BOUND_SLACK * np.abs(wanted)
    soft = (side == 0) & (qp.lower < qp.upper)
    usable = qp.sum_by_problem((broken | soft).astype(float)) == 0
    squared_norm = qp.sum_by_problem(beta * (-qp.linear - score))
    return np.where(usable, finite**2 * squared_norm / 2, np.inf)
