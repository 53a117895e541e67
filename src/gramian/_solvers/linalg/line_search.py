"""Minimization along a line."""

from collections.abc import Callable

import numpy as np

from gramian._gram.gram import EPSILON

MAX_DOUBLINGS = MAX_HALVINGS = 60
# A slope that is not finite is replaced by this.
MAX_SLOPE = 1e100
# Values that differ by under this fraction are equal but for rounding.
VALUE_TOL = 1e-9
FLAT_TOL = 64 * EPSILON
# The least that SciPy takes.
ROOT_TOL = 4 * EPSILON


def exact_line_search(
    value: Callable[[float], float], slope: Callable[[float], float], slope_tol: float = 0
) -> float:
    """A step t ≥ 0 with φ(t) ≤ φ(0), and φ′(t) = 0 or |φ′(t)| ≤ slope_tol·|φ′(0)|.

    Doubling from t = 1 brackets the root of φ′, and Brent's method finds it.
    """
    from scipy.optimize import brentq

    if not (first := _finite_slope(0, slope)) < 0:
        return 0.0
    lower, length = 0.0, 1.0
    for _ in range(MAX_DOUBLINGS):
        if abs(last := _finite_slope(length, slope)) <= -slope_tol * first:
            break
        if last > 0:
            # SciPy leaves its function in a reference cycle, where `slope` would keep its matrices.
            length = brentq(
                _finite_slope, lower, length, (slope,), xtol=EPSILON**2, rtol=ROOT_TOL, disp=False
            )
            break
        lower, length = length, 2 * length
    # Where the function is not convex, that may be a local minimum above φ(0).
    highest = (start := value(0)) + VALUE_TOL * abs(start)
    lengths = length * 0.5 ** np.arange(MAX_HALVINGS)
    return float(next((length for length in lengths if value(length) <= highest), 0))


def argmin_midpoint(value: Callable[[float], float], step: float) -> float:
    """The midpoint of the interval {t: φ(t) ≤ φ(0)} of a convex φ, by bisection.

    It is 0 unless that interval reaches `step` on one side.
    """
    highest = (start := value(0)) + FLAT_TOL * abs(start)

    def end(direction: float) -> float:
        inside, outside = 0.0, direction
        for _ in range(MAX_DOUBLINGS):
            if value(outside) > highest:
                break
            inside, outside = outside, 2 * outside
        for _ in range(MAX_HALVINGS):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if value(middle) > highest else (middle, outside)
        return inside

    return (end(step) + end(-step)) / 2 if min(value(step), value(-step)) <= highest else 0.0


def _finite_slope(length: float, slope: Callable[[float], float]) -> float:
    return found if abs(found := slope(length)) < MAX_SLOPE else MAX_SLOPE
