"""Inexact Newton's method in α, for a differentiable loss.

The optimality condition is r = u − α/C = 0. With S = diag √(C·ℓ″), the Newton step is Sv, where
(I + SKS)v = S⁻¹Cr (Rasmussen & Williams, Gaussian Processes for Machine Learning, 2006, §3.4.3). It
is solved by preconditioned CG, to a forcing term that follows Eisenstat & Walker (SIAM J. Sci.
Comput. 17, 1996). Several problems on one K advance together, and share its products.
"""

import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gramian._gram.gram import EPSILON, Gram, Matvec
from gramian._runtime.limits import Limits, Stop
from gramian._runtime.thread_pool import DeadlineExceeded, ThreadPool
from gramian._solvers.certificate import Certificate
from gramian._solvers.erm.problem import EmpiricalRisk, ERMSolution, checked_neg_derivative
from gramian._solvers.linalg.cg import NotPositiveDefinite, conjugate_gradients
from gramian._solvers.linalg.cholesky import Cholesky, add_outer, chunks
from gramian._solvers.linalg.pivoted_cholesky import pivoted_cholesky
from gramian._solvers.linalg.rounding import error_norms, product_error, proves_optimal
from gramian._types import Floats
from gramian.losses import _Differentiable

# The preconditioner's rank is this times √n. A factorization then costs a few products with K.
RANK_PER_ROOT = 5
# Up to this rank the preconditioner costs next to nothing.
MIN_RANK = 300
# float32 products serve while the error that they make in SKS is under this.
MAX_FLOAT32_ERROR = 0.03
# CG is truncated after this many steps.
MAX_ITERATIONS = 500
# K is indefinite if vᵀKv < −this·(Σ |vᵢ|·√Kᵢᵢ)², which rounding cannot explain.
INDEFINITE_TOL = 1e-5
# The factor is scaled this many columns at a time, which spares a copy of it.
COLUMNS = 4096
# The range of the forcing term: CG's relative residual in one Newton step.
MAX_FORCING, MIN_FORCING = 0.03, 1e-11
# ℓ″ is raised to at least DAMPING·|r|/max_deviation. That bounds the step where the loss is flat or
# concave, and vanishes at the optimum.
DAMPING = 0.05
MIN_CURVATURE = 1e-14
# Armijo's constant of sufficient decrease, and the most backtracking steps.
ARMIJO, MAX_HALVINGS = 1e-4, 50
# After this many steps that improve neither the objective nor the violation, rounding is all that
# is left.
STALL_LIMIT = 4
# Where the loss is not convex, steps converge only linearly, and may need hundreds.
MAX_STEPS = 2000
# f is recomputed if the rounding of its updates exceeds this fraction of the tolerance.
MAX_DRIFT = 0.01
# A small problem goes on to this violation, so that weights equal repeated rows to rounding.
POLISH_TOL = 1e-12
# The iteration runs to this fraction of the tolerance, which leaves the rest for rounding.
TOL_MARGIN = 0.9


@dataclass(frozen=True)
class NewtonSystem:
    """(I + SKS)v + shift·S1 = rhs, with S = diag(roots). The step in α is Sv, and in b `shift`."""

    roots: Floats
    rhs: Floats
    #: Whether the step must sum to zero. If not, the shift is zero.
    zero_sum: bool
    #: The relative residual at which CG stops.
    forcing: float

    def shift(self, change: Floats) -> float:
        """The shift that goes with a step whose product with K is `change`."""
        left = self.roots @ (self.rhs - self.roots * change)
        return float(left / (self.roots @ self.roots)) if self.zero_sum else 0.0


@dataclass(frozen=True)
class NewtonDirection:
    """What a full step adds to α, to f at each row, and to the intercept."""

    step: Floats
    change: Floats
    shift: float


class NewtonSystems:
    """Solves Newton systems on one K. They share its products, and a low-rank K ≈ FᵀF."""

    def __init__(self, gram: Gram, indefinite: bool, max_bytes: float) -> None:
        """`max_bytes` limits the factor and the cached kernel values."""
        self._gram, self.indefinite, self._max_bytes = gram, indefinite, max_bytes
        #: ‖k(x, ·)‖ = √k(x, x) for each row.
        self.norms = np.sqrt(np.abs(gram.diagonal()))
        self.error_norms = error_norms(gram, self.norms)
        self._factor: Floats | None = None
        self._float64_times = gram.to_float64().matvec()
        self._matvecs: dict[bool, Matvec] = {}

    def times(self, vectors: Floats, deadline: float) -> Floats:
        """K times each row of `vectors`, in float64."""
        return self._matvecs.get(True, self._float64_times)(vectors.T, deadline).T

    def solve(self, systems: Sequence[NewtonSystem], limits: Limits) -> list[NewtonDirection]:
        """One pass over K serves an iteration of all the systems."""
        roots = np.column_stack([system.roots for system in systems])
        normals = roots / np.linalg.norm(roots, axis=0) * [system.zero_sum for system in systems]
        factor, pool = self._low_rank(limits), self._gram.pool
        inverses = [_Woodbury(factor, system, pool, limits) for system in systems]
        matvec = self._matvec(np.square(roots.T * self.norms).sum(axis=1).max())

        def projected(vectors: Floats) -> Floats:
            return np.asarray(vectors - normals * (normals * vectors).sum(axis=0))

        def times(vectors: Floats) -> Floats:
            images = matvec(steps := roots * vectors, limits.deadline)
            most = np.square(self.norms @ np.abs(steps))
            self.indefinite |= bool(((steps * images).sum(axis=0) < -INDEFINITE_TOL * most).any())
            return projected(vectors + roots * images)

        def precondition(residuals: Floats) -> Floats:
            pairs = zip(inverses, residuals.T, strict=True)
            return projected(np.column_stack([inverse(residual) for inverse, residual in pairs]))

        rhs = projected(np.column_stack([system.rhs for system in systems]))
        goals = np.linalg.norm(rhs, axis=0) * [system.forcing for system in systems]
        solution, iterates = np.zeros_like(rhs), conjugate_gradients(times, precondition, rhs)
        with contextlib.suppress(NotPositiveDefinite):
            for solution, residual in itertools.islice(iterates, MAX_ITERATIONS):  # noqa: B007
                if (np.linalg.norm(residual, axis=0) <= goals).all():
                    break
        steps = (roots * projected(solution)).T
        changes = self.times(steps, limits.last_moment)
        return [
            NewtonDirection(step, change, system.shift(change))
            for system, step, change in zip(systems, steps, changes, strict=True)
        ]

    def _matvec(self, trace: float) -> Matvec:
        """In float32, unless SKS is so large that its rounding would hide the identity."""
        float64 = self._gram.is_float64 or trace * self._gram.rounding > MAX_FLOAT32_ERROR
        if float64 not in self._matvecs:
            gram = self._gram.to_float64() if float64 else self._gram
            self._matvecs = {float64: gram.matvec(self._max_bytes / 2)}
        return self._matvecs[float64]

    def _low_rank(self, limits: Limits) -> Floats:
        if self._factor is None:
            rows, random = len(self._gram), np.random.default_rng(0)
            wanted = min(RANK_PER_ROOT * math.sqrt(rows), self._max_bytes / 2 / (8 * rows))
            rank, gram = min(rows, max(MIN_RANK, int(wanted))), self._gram.to_float64()
            found = pivoted_cholesky(gram, rank, random, limits.with_time_share(0.3).deadline)
            self._factor = np.asarray(found.factor, float)
        return self._factor


class _Woodbury:
    """(I + SFᵀFS)⁻¹ by Woodbury's identity, restricted to steps that sum to zero if need be."""

    def __init__(
        self, factor: Floats, system: NewtonSystem, pool: ThreadPool, limits: Limits
    ) -> None:
        self._factor, self._roots = factor, system.roots
        capacitance = np.zeros((len(factor), len(factor)))
        for columns in chunks(len(self._roots), COLUMNS):
            part = factor[:, columns] * self._roots[columns]
            add_outer(capacitance, part, pool, limits.deadline)
        # The identity must not be lost in the rounding of the rest.
        capacitance[np.diag_indices_from(capacitance)] += 1 + 100 * EPSILON * capacitance.trace()
        self._capacitance = Cholesky(capacitance, pool, limits.deadline)
        self._normal = self._inverse(self._roots) if system.zero_sum else None

    def __call__(self, residual: Floats) -> Floats:
        solved = self._inverse(residual)
        if self._normal is not None:
            solved -= self._roots @ solved / (self._roots @ self._normal) * self._normal
        return solved

    def _inverse(self, vector: Floats) -> Floats:
        weights = self._capacitance.solve(self._factor @ (self._roots * vector)[:, None])[:, 0]
        return np.asarray(vector - self._roots * (weights @ self._factor))


def solve_newton(
    systems: NewtonSystems,
    risks: Sequence[EmpiricalRisk],
    lam: float,
    tol: float,
    limits: Limits,
    warm_starts: Floats,
) -> list[ERMSolution]:
    """A solution for each risk, started from its row of `warm_starts` if that beats α = 0."""
    states = [_NewtonState(risk, lam, tol, limits, systems) for risk in risks]
    with contextlib.suppress(DeadlineExceeded):
        if warm_starts.any():
            warm_starts = np.array([r.zero_sum(g) for r, g in zip(risks, warm_starts, strict=True)])
            products = systems.times(warm_starts, limits.deadline)
            for state, warm_start, fitted in zip(states, warm_starts, products, strict=True):
                state.try_warm_start(warm_start, fitted)
        while active := [state for state in states if state.stop is None]:
            limits.callback(max(state.history[-1].violation for state in active))
            directions = systems.solve([state.system() for state in active], limits)
            for state, direction in zip(active, directions, strict=True):
                state.advance(direction)
        for state in states:
            state.correct_drift()
    return [state.solution() for state in states]


class _NewtonState:
    """One problem's iterate, with its line search and its stopping rule."""

    def __init__(
        self, risk: EmpiricalRisk, lam: float, tol: float, limits: Limits, systems: NewtonSystems
    ) -> None:
        assert isinstance(risk.loss, _Differentiable)
        self._risk, self._loss, self._lam = risk, risk.loss, lam
        self._tol, self._limits = tol, limits
        self._cost, self._systems = risk.cost(lam), systems
        self._alpha, self._fitted = np.zeros((2, len(risk.y)))
        self._intercept = risk.initial_intercept
        self._scale = risk.derivative_scale
        self._forcing, self._stalled, self._path_length = MAX_FORCING, 0, 0.0
        self.history: list[Certificate] = []
        self.stop: Stop | None = None
        self._record()

    def try_warm_start(self, alpha: Floats, fitted: Floats) -> None:
        """Refit this point's intercept, and start there if the objective is lower."""
        intercept, risk = self._intercept, self._risk
        with np.errstate(all="ignore"):
            for _ in range(STALL_LIMIT * risk.fit_intercept):
                slope, curvature = (
                    (risk.weights * derivative(risk.y, fitted + intercept)).sum()
                    for derivative in (self._loss._neg_derivative, self._loss._curvature)
                )
                moved = intercept + slope / curvature
                intercept = moved if risk(fitted + moved) < risk(fitted + intercept) else intercept
        if self._objective(alpha, fitted, intercept) < self.history[-1].primal:
            self._alpha, self._fitted, self._intercept = alpha, fitted, intercept
            self.history.clear()
            self._record()

    def system(self) -> NewtonSystem:
        risk, residual = self._risk, self._residual
        curvature = self._loss._curvature(risk.y, self._fitted + self._intercept)
        least = (DAMPING * np.abs(residual) + MIN_CURVATURE * self._scale) / risk.max_deviation
        roots = np.sqrt(self._cost * np.fmax(curvature, least))
        sufficient = 0.3 * self._target / self.history[-1].violation
        forcing = max(self._forcing, min(sufficient, MAX_FORCING) * (not self._stalled))
        return NewtonSystem(roots, self._cost * residual / roots, risk.fit_intercept, forcing)

    def advance(self, direction: NewtonDirection) -> None:
        """Take a damped step, and update the forcing term. A short step tightens it."""
        before, length = self.history[-1], self._step_length(direction)
        if length:
            self._alpha, self._fitted, self._intercept = self._moved(direction, length)
            self._path_length += length * float(np.abs(direction.step) @ self._systems.norms)
        self._record()
        if length == 1 and not self._stalled:
            reduction = self.history[-1].violation / before.violation
            self._forcing = min(MAX_FORCING, max(reduction**1.5, MIN_FORCING))
        else:
            self._forcing = max(self._forcing / (10 if length > 0.1 else 1000), MIN_FORCING)

    def correct_drift(self) -> None:
        """f is updated step by step. Recompute it if that rounding could show in the violation."""
        curvature = self._loss._curvature(self._risk.y, self._fitted + self._intercept)
        drift = EPSILON * self._path_length * np.abs(curvature * self._systems.norms).max()
        if drift > MAX_DRIFT * self._tol * self._scale:
            stop = self.stop
            self._fitted = self._systems.times(self._alpha[None], self._limits.last_moment)[0]
            self._record()
            self.stop, self._path_length = stop, 0.0

    def solution(self) -> ERMSolution:
        last, stop = self._with_rounding(self.history[-1]), self.stop
        if last.violation <= self._tol and not self._has_large_gap(last):
            stop = Stop.CONVERGED
        elif last.violation <= self._tol and stop is Stop.ROUNDING:
            last, stop = replace(last, dual=None), Stop.CONVERGED
        stop = Stop.MAX_TIME if stop is None else stop
        history = (*self.history[:-1], replace(last, converged=not stop))
        point = self._alpha, self._fitted, self._intercept
        return ERMSolution(self._lam, *point, history, stop, self._systems.indefinite)

    def _has_large_gap(self, certificate: Certificate) -> bool:
        """Under a tiny lam, a small violation can leave a large gap."""
        if certificate.dual is None or self._systems.indefinite:
            return False
        dual = certificate.dual + self._objective_error
        return not proves_optimal(certificate.primal, dual, self._tol)

    def _with_rounding(self, last: Certificate) -> Certificate:
        """The certificate, widened by the rounding error of Kα and by the drift of its updates."""
        risk, norms, values = self._risk, self._systems.norms, self._fitted + self._intercept
        errors = product_error(self._systems.error_norms, norms, self._alpha[:, None])[:, 0]
        errors += EPSILON * self._path_length * norms
        slopes = np.abs(self._loss._curvature(risk.y, values)) * errors
        penalty_error = self._lam * float(np.linalg.norm(self._alpha * errors))
        return replace(
            last,
            primal=last.primal + penalty_error + risk.worst_rise(values, errors),
            dual=None if last.dual is None else max(last.dual - penalty_error, 0),
            violation=last.violation + float(slopes.max()) / self._scale,
        )

    def _objective(self, alpha: Floats, fitted: Floats, intercept: float) -> float:
        with np.errstate(all="ignore"):
            return self._risk(fitted + intercept) + self._lam * float((alpha * fitted).sum())

    def _moved(self, direction: NewtonDirection, length: float) -> tuple[Floats, Floats, float]:
        return (
            self._alpha + length * direction.step,
            self._fitted + length * direction.change,
            self._intercept + length * direction.shift,
        )

    def _step_length(self, direction: NewtonDirection) -> float:
        """Armijo backtracking on the objective or, if K is indefinite, on ‖r‖."""
        risk, primal, residual = self._risk, self.history[-1].primal, self._residual
        u = residual + self._alpha / self._cost
        slope = -(risk.weights * (residual * direction.change + u * direction.shift)).sum()
        for length in 0.5 ** np.arange(MAX_HALVINGS):
            alpha, fitted, intercept = self._moved(direction, length)
            if self._systems.indefinite:
                left = self._loss._neg_derivative(risk.y, fitted + intercept) - alpha / self._cost
                if self._rms(left) <= (1 - ARMIJO * length) * self._rms(residual):
                    return float(length)
            elif self._objective(alpha, fitted, intercept) <= (
                primal + ARMIJO * length * min(slope, 0) + self._objective_error
            ):
                return float(length)
        return 0.0

    def _record(self) -> None:
        """Certify the present point, and decide whether to stop there."""
        risk, values = self._risk, self._fitted + self._intercept
        u = checked_neg_derivative(self._loss, risk.y, values)
        self._residual = u - self._alpha / self._cost
        violation = float(np.abs(self._residual).max()) / self._scale
        primal = self._objective(self._alpha, self._fitted, self._intercept)
        norms = np.abs(self._alpha) * self._systems.norms
        magnitudes = np.abs(values) + self._systems.norms * math.sqrt(np.square(norms).sum())
        size = abs(primal) + (risk.weights * np.abs(u) * magnitudes).sum()
        self._objective_error = 16 * EPSILON * size
        improves = all(violation < 0.9 * entry.violation for entry in self.history[-STALL_LIMIT:])
        if not (improves or self._systems.indefinite):
            improves = primal < self.history[-1].primal - self._objective_error
        self._stalled = 0 if improves else self._stalled + 1
        steps = len(self.history)
        self.history.append(Certificate(primal, self._dual(primal), violation, False, steps))

        # Where f fits closely, all u are small, and the tolerance is scaled down with them.
        ratio = self._rms(u) / (self._rms(self._residual) or 1) * violation
        cap = POLISH_TOL if self._limits.polish else math.inf
        self._target = min(self._tol * min(TOL_MARGIN, ratio), cap)
        if self._has_large_gap(self.history[-1]):
            self._target = min(self._target, violation / 2)
        is_done = violation <= max(self._target, POLISH_TOL * min(1, self._tol))
        if is_done or self._stalled >= STALL_LIMIT:
            self.stop = Stop.ROUNDING
        elif steps >= min(self._limits.max_steps, MAX_STEPS):
            self.stop = Stop.MAX_ITER
        else:
            self.stop = Stop.MAX_TIME if self._limits.is_late() else None

    def _dual(self, primal: float) -> float | None:
        """Σ w·(−ℓ*(−α/C)) − lam·αᵀKα, at α projected on the dual's feasible set.

        With the projection's move d, dᵀKd ≤ (Σ |dᵢ|·√Kᵢᵢ)² spares a product with K.
        """
        risk, cost = self._risk, self._cost
        alpha = risk.zero_sum(cost * self._loss._project_dual(risk.y, self._alpha / cost))
        if (conjugates := self._loss._neg_conjugate(risk.y - risk.offset, alpha / cost)) is None:
            return None
        moved = alpha - self._alpha
        norm = ((alpha + moved) * self._fitted).sum()
        norm += (np.abs(moved) * self._systems.norms).sum() ** 2
        # The losses with a known dual are never negative.
        return min(max(float((risk.weights * conjugates).sum() - self._lam * norm), 0), primal)

    def _rms(self, values: Floats) -> float:
        return math.sqrt((self._risk.weights * np.square(values)).sum())
