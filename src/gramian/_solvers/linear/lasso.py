"""The Lasso: minimize ½‖y − Aw‖² + alpha·‖w‖₁, or ½‖y − Aw‖² subject to ‖w‖₁ ≤ radius.

Coordinate descent runs on working sets (Massias, Gramfort & Salmon, ICML 2018), with Anderson
extrapolation (Bertrand & Massias, AISTATS 2021) and Newton steps on the support.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gramian._solvers.certificate import Certificate
from gramian._solvers.linear.least_squares import Design, LinearSolution
from gramian._types import Floats, Indices

# A step is this many sweeps of coordinate descent, and one extrapolation.
SWEEPS = 5
# A working set is the support, plus this many features or this fraction of it if that is more.
MIN_GROWTH, GROWTH = 128, 0.25
# A working set is solved to this fraction of the full problem's gap.
INNER_TOL_RATIO = 0.4
# Python's part of a step takes as long as sweeping this many entries.
OVERHEAD = 100_000
# A problem whose sweeps cost less than OVERHEAD is solved to this tolerance.
POLISH_TOL = 1e-13
# After this many rounds in which neither the objective nor the gap fell, only rounding is left.
STALL_LIMIT = 5
MAX_STEPS_PER_ROUND = 20
FLOAT32_TOLERANCE = 100 * float(np.finfo(np.float32).eps)
# Added to a unit diagonal, this makes a singular system solvable and barely moves any other.
JITTER = 1e-12
# Multiplications in the time that a sweep takes for one entry.
CHOLESKY_SPEED, SPARSE_PRODUCT_SPEED = 3, 0.15
# Beyond this many coefficients, a factorization would keep Ctrl-C waiting for seconds.
MAX_NEWTON_SIZE = 3000
# The constrained form lowers alpha by this ratio until ‖w‖₁ > radius. If alpha falls below
# MIN_ALPHA_RATIO · alpha_max first, the constraint is inactive.
ALPHA_RATIO, MIN_ALPHA_RATIO = 0.2, 1e-10
# Each of its penalized problems is solved to this fraction of `tol`.
TRIAL_TOL_RATIO = 0.01
# Every second trial bisects the bracket, so these exhaust float64.
MAX_TRIALS = 128


@dataclass(frozen=True)
class _LassoPoint:
    coefficients: Floats
    residual: Floats


@dataclass(frozen=True)
class LassoProblem:
    design: Design
    target: Floats
    alpha: float
    positive: bool
    #: The duality gap to reach, relative to ‖y‖².
    tol: float
    #: Given a count of features, returns the order in which to sweep them.
    order: Callable[[int], Indices] = np.arange
    #: A reading of `time.monotonic()`.
    deadline: float = math.inf

    def is_late(self) -> bool:
        return time.monotonic() >= self.deadline

    def at(self, coefficients: Floats) -> _LassoPoint:
        support = np.flatnonzero(coefficients)
        # Copying a few columns is quicker than multiplying all the others by zero.
        if 8 * len(support) > len(coefficients):
            return _LassoPoint(coefficients, self.target - self.design.predictions(coefficients))
        fitted = self.design[support].predictions(coefficients[support])
        return _LassoPoint(coefficients, self.target - fitted)

    def objective(self, point: _LassoPoint) -> float:
        penalty = self.alpha * np.abs(point.coefficients).sum()
        return float(point.residual @ point.residual / 2 + penalty)

    def abs_correlations(self, correlations: Floats) -> Floats:
        """|Aᵀr|, or max(Aᵀr, 0) under w ≥ 0. wⱼ = 0 is optimal where this is at most alpha."""
        return np.maximum(correlations, 0) if self.positive else np.abs(correlations)

    def alpha_max(self) -> float:
        """‖Aᵀy‖∞, the least alpha at which w = 0 is optimal."""
        return float(self.abs_correlations(self.design.correlations(self.target)).max())

    def violations(self, point: _LassoPoint, correlations: Floats) -> Floats:
        """KKT violations: the distance of each Aⱼᵀr from alpha·∂|wⱼ|."""
        signs = np.sign(point.coefficients)
        at_zero = np.maximum(self.abs_correlations(correlations) - self.alpha, 0)
        return np.where(signs, np.abs(correlations - self.alpha * signs), at_zero)

    def dual(self, point: _LassoPoint, correlations: Floats) -> float:
        """yᵀθ − ½‖θ‖² at the dual feasible point θ = r·min(1, alpha/‖Aᵀr‖∞)."""
        dual_norm = self.abs_correlations(correlations).max()
        theta = point.residual * (self.alpha / dual_norm if dual_norm > self.alpha else 1)
        return float(theta @ (self.target - theta / 2))

    def relative_gap(self, point: _LassoPoint, correlations: Floats) -> float:
        """The duality gap over ‖y‖². For alpha = 0, the largest |Aⱼᵀr| / (‖Aⱼ‖‖y‖)."""
        size = float(self.target @ self.target) or 1.0
        if self.alpha:
            return (self.objective(point) - self.dual(point, correlations)) / size
        # Without a penalty no multiple of the residual is feasible, so the gradient must serve.
        scales = np.sqrt(self.design.squared_norms * size)
        return float((self.violations(point, correlations) / np.where(scales, scales, 1)).max())

    def certificate(self, point: _LassoPoint, correlations: Floats, steps: int) -> Certificate:
        primal = self.objective(point)
        return Certificate(
            primal=primal,
            dual=min(self.dual(point, correlations), primal) if self.alpha else None,
            violation=float(self.violations(point, correlations).max()),
            converged=self.relative_gap(point, correlations) <= self.tol,
            steps=steps,
        )


def solve_penalized(problem: LassoProblem, warm_start: Floats, max_steps: int) -> LinearSolution:
    """Iterate until the gap over all features meets `tol`, or steps, time or precision run out."""
    usable = (problem.design.squared_norms > 0) & ((warm_start > 0) | (not problem.positive))
    candidates = problem.at(np.zeros(len(warm_start))), problem.at(np.where(usable, warm_start, 0))
    point, inner = min(candidates, key=problem.objective), _WorkingSetSolver(max_steps)
    history: list[Certificate] = []
    best, stalled = np.full(2, np.inf), 0
    while True:
        correlations = problem.design.correlations(point.residual)
        history.append(problem.certificate(point, correlations, inner.steps))
        relative_gap = problem.relative_gap(point, correlations)
        progress = np.array([history[-1].primal, relative_gap])
        best, stalled = np.minimum(best, progress), 0 if (progress < best).any() else stalled + 1
        is_exhausted = inner.steps >= max_steps or stalled >= STALL_LIMIT or problem.is_late()
        if history[-1].converged or is_exhausted:
            return LinearSolution(point.coefficients, tuple(history))

        active = _working_set(problem, point.coefficients, correlations)
        tol = max(INNER_TOL_RATIO * relative_gap, problem.tol / 2)
        is_cheap = problem.design.columns.size < OVERHEAD / SWEEPS
        if is_small := is_cheap and len(active) == len(warm_start):
            tol = POLISH_TOL
        part = replace(problem, design=problem.design[active], tol=tol)
        # A small problem is solved in one round, so its history is recorded within that.
        start = _LassoPoint(point.coefficients[active], point.residual)
        solved = inner.run(part, start, history if is_small else None)
        # The residual is computed afresh, so that no certificate rests on accumulated rounding.
        point = _LassoPoint(np.zeros(len(warm_start)), part.at(solved).residual)
        point.coefficients[active] = solved


def certify_rounded(
    problem: LassoProblem, solution: LinearSolution, coefficients: Floats, shift: float
) -> LinearSolution:
    """The certificate of the solution rounded to `coefficients`, its intercept off by `shift`."""
    old, new = problem.at(solution.coefficients), problem.at(coefficients)
    last = solution.history[-1]
    primal = last.primal + max(problem.objective(new) - problem.objective(old), 0) + shift**2 / 2
    change = np.abs(problem.design.correlations(new.residual - old.residual)).max()
    gap = primal - (last.primal if last.dual is None else last.dual)
    # A tolerance under float32's own is taken to concern the solve alone.
    allowed = max(problem.tol, FLOAT32_TOLERANCE) * float(problem.target @ problem.target)
    converged = last.converged and bool(gap <= allowed or not problem.target.any())
    last = Certificate(primal, last.dual, last.violation + float(change), converged, last.steps)
    return LinearSolution(coefficients, (*solution.history[:-1], last))


def _working_set(problem: LassoProblem, coefficients: Floats, correlations: Floats) -> Indices:
    """The support, and the features with the least (alpha − |Aⱼᵀr|) / ‖Aⱼ‖."""
    support = int(np.count_nonzero(coefficients))
    size = min(support + max(MIN_GROWTH, int(GROWTH * support)), len(coefficients))
    norms = np.sqrt(problem.design.squared_norms)
    slack = problem.alpha - problem.abs_correlations(correlations)
    slack = np.divide(slack, norms, out=np.full(len(norms), np.inf), where=norms > 0)
    slack[coefficients != 0] = -np.inf
    return np.sort(np.argpartition(slack, size - 1)[:size])


@dataclass
class _WorkingSetSolver:
    max_steps: int
    steps: int = 0
    #: Entries swept since the last Newton step. One is taken when it costs no more than they did.
    work: float = 0

    def run(
        self, problem: LassoProblem, point: _LassoPoint, history: list[Certificate] | None
    ) -> Floats:
        """Solve a working set. `history` gets a certificate after 1, 2, 4, … steps."""
        for _ in range(min(MAX_STEPS_PER_ROUND, self.max_steps - self.steps)):
            point = self._step(problem, point)
            correlations = problem.design.correlations(point.residual)
            if problem.relative_gap(point, correlations) <= problem.tol or problem.is_late():
                break
            if history is not None and self.steps.bit_count() == 1 and self.steps < self.max_steps:
                history.append(problem.certificate(point, correlations, self.steps))
        return point.coefficients

    def _step(self, problem: LassoProblem, point: _LassoPoint) -> _LassoPoint:
        design = problem.design
        iterates, residual = np.tile(point.coefficients, (SWEEPS + 1, 1)), point.residual.copy()
        # On Windows, a `RandomState` gives 32-bit integers.
        order = problem.order(len(design)).astype(np.int64, copy=False)
        design.descend(iterates, residual, order, problem.alpha, problem.positive)
        self.steps += 1
        self.work += SWEEPS * design.columns.size + OVERHEAD
        point = _LassoPoint(iterates[-1], residual)
        point = min(point, problem.at(_anderson(iterates)), key=problem.objective)
        if _newton_cost(design, point.coefficients) <= self.work:
            self.work = 0
            newton = _newton_step(design, point.coefficients, point.residual, problem.alpha)
            point = min(problem.at(newton), point, key=problem.objective)
        return point


def _anderson(iterates: Floats) -> Floats:
    """Anderson extrapolation, restricted to the orthant of the last iterate.

    It is Σ cᵢwᵢ for the c that minimizes ‖Σ cᵢ(wᵢ − wᵢ₋₁)‖ subject to Σ cᵢ = 1.
    """
    differences, last = np.diff(iterates, axis=0), np.asarray(iterates[-1])
    if not (largest := np.abs(differences).max()):
        return last
    products = (differences := differences / largest) @ differences.T
    ridge = JITTER * products.trace() * np.eye(len(differences))
    weights = np.linalg.solve(products + ridge, np.ones(len(differences)))
    estimate = weights / weights.sum() @ iterates[1:]
    return np.where(np.sign(estimate) == np.sign(last), estimate, 0)


def _newton_cost(design: Design, coefficients: Floats) -> float:
    """The time that `_newton_step` takes, in entries swept."""
    count = np.count_nonzero(coefficients)
    if not 0 < count <= MAX_NEWTON_SIZE:
        return np.inf
    entries = design.columns.size * count / len(design)
    if isinstance(design.columns, np.ndarray):
        gram = entries * count / 2 / CHOLESKY_SPEED
    else:
        gram = entries**2 / len(design.intercept_column) / SPARSE_PRODUCT_SPEED
    return float(gram + count**3 / 6 / CHOLESKY_SPEED)


def _newton_step(design: Design, coefficients: Floats, residual: Floats, alpha: float) -> Floats:
    """Follow (AₛᵀAₛ)⁻¹(Aₛᵀr − alpha·sign wₛ) on the support s, as an active-set method does.

    A coefficient that reaches zero is fixed there, and the step goes on in the others.
    """
    from scipy.linalg import lapack

    support = np.flatnonzero(coefficients)
    part = design[support]
    scales = np.sqrt(part.squared_norms)
    system = part.gram() / scales / scales[:, None]
    system.flat[:: len(support) + 1] += JITTER
    factor, failed = lapack.dpotrf(system.T, overwrite_a=True, clean=False)
    if failed:
        return coefficients

    point, signs = coefficients[support] * scales, np.sign(coefficients[support])
    step = lapack.dpotrs(factor, (part.correlations(residual) - alpha * signs) / scales)[0]
    # Fixing a coefficient at zero subtracts vvᵀ from the inverse Hessian. Each row here is a v.
    downdates = np.empty_like(system)
    for count in range(len(support)):
        crossing = np.flatnonzero((point + step) * signs < 0)
        if not len(crossing):
            break
        breakpoints = -point[crossing] / step[crossing]
        first, fraction = crossing[breakpoints.argmin()], breakpoints.min()
        point, step = point + fraction * step, (1 - fraction) * step
        column = lapack.dpotrs(factor, np.eye(1, len(support), first)[0])[0]
        column -= downdates[:count, first] @ downdates[:count]
        signs[first] = 0
        if column[first] <= 0:
            step[:] = 0
            break
        step -= step[first] / column[first] * column
        downdates[count] = column / np.sqrt(column[first])

    result = np.zeros_like(coefficients)
    result[support] = np.where((point + step) * signs > 0, (point + step) / scales, 0)
    return result


@dataclass(frozen=True)
class _PathPoint:
    alpha: float
    coefficients: Floats

    @property
    def norm(self) -> float:
        return float(np.abs(self.coefficients).sum())


def solve_constrained(problem: LassoProblem, radius: float, max_steps: int) -> LinearSolution:
    """Find the alpha at which ‖w‖₁ = radius, by regula falsi and bisection in turns.

    The Lasso path is piecewise linear in alpha (Efron et al., Ann. Statist. 32, 2004), so
    interpolation between two solutions on one piece is exact.
    """
    largest = problem.alpha_max()
    inside, outside = _PathPoint(largest, np.zeros(len(problem.design))), None
    current, steps = inside, 0
    history = [_constrained_certificate(problem, radius, current, steps)]
    while not history[-1].converged and steps < max_steps and len(history) <= MAX_TRIALS:
        if problem.is_late():
            break
        if outside is None:
            alpha = ALPHA_RATIO * inside.alpha if inside.alpha > MIN_ALPHA_RATIO * largest else 0.0
        else:
            alpha = current.alpha if len(history) % 2 else (inside.alpha + outside.alpha) / 2
        penalized = replace(problem, alpha=alpha, tol=TRIAL_TOL_RATIO * problem.tol)
        solution = solve_penalized(penalized, current.coefficients, max_steps - steps)
        steps += solution.history[-1].steps
        trial = _PathPoint(alpha, solution.coefficients)
        if trial.norm > radius:
            outside = trial
        elif alpha:
            inside = trial
        else:
            last = replace(solution.history[-1], steps=steps)
            return LinearSolution(trial.coefficients, (*history, last))
        current = inside if outside is None else _interpolated(inside, outside, radius)
        history.append(_constrained_certificate(problem, radius, current, steps))
    return LinearSolution(current.coefficients, tuple(history))


def _interpolated(inside: _PathPoint, outside: _PathPoint, radius: float) -> _PathPoint:
    """Linear interpolation at ‖w‖₁ = radius. The norm is convex, so the result is feasible."""
    fraction = (radius - inside.norm) / (outside.norm - inside.norm)
    return _PathPoint(
        (1 - fraction) * inside.alpha + fraction * outside.alpha,
        (1 - fraction) * inside.coefficients + fraction * outside.coefficients,
    )


def _constrained_certificate(
    problem: LassoProblem, radius: float, trial: _PathPoint, steps: int
) -> Certificate:
    """The dual is yᵀθ − ½‖θ‖² − radius·‖Aᵀθ‖∞, at the best multiple θ of the residual."""
    point = problem.at(trial.coefficients)
    correlations = problem.design.correlations(point.residual)
    dual_norm = float(problem.abs_correlations(correlations).max())
    primal = float(point.residual @ point.residual / 2)
    slope = max(float(problem.target @ point.residual) - radius * dual_norm, 0)
    dual = min(slope * (slope / (4 * primal)), primal) if primal else 0.0
    # The constraint's multiplier is zero unless it binds.
    binding = replace(problem, alpha=dual_norm * math.isclose(trial.norm, radius))
    violation = float(binding.violations(point, correlations).max())
    converged = primal - dual <= problem.tol * float(problem.target @ problem.target)
    return Certificate(primal, dual, violation, converged, steps)
