"""Preconditioned conjugate gradients, with mixed-precision iterative refinement.

Each run solves for a correction, with float32 kernel values where those serve. The residual is then
recomputed in float64 (Carson & Higham, SIAM J. Sci. Comput. 40, 2018).
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from gramian._runtime.limits import Limits, Stop
from gramian._runtime.thread_pool import DeadlineExceeded
from gramian._solvers.certificate import Certificate
from gramian._types import Floats

# A column stops once rᵀM⁻¹r has fallen by this factor, since only rounding is left.
MIN_SQUARED_RESIDUAL = 1e-32
# The recurrence drifts from the true residual, so it runs to this fraction of the tolerance.
TOL_MARGIN = 0.8
# A run has stalled when its residual has not halved in this many steps, nor in half its length.
STALL_LIMIT = 100
# In float32 the recurrence says nothing of the true residual once it has fallen by this factor.
FLOAT32_REDUCTION = 1e-6
# The float64 pass that ends a run takes about as long as this many steps in float32.
STEPS_PER_CHECK = 2.5


class NotPositiveDefinite(Exception):
    """CG met pᵀAp ≤ 0 or rᵀM⁻¹r ≤ 0."""


@dataclass(frozen=True)
class Iterate:
    solution: Floats
    residual: Floats
    certificate: Certificate
    #: A scaled error, which is at most `tol` once the iteration may stop.
    error: float
    #: The optimal intercepts for the solution. They are updated only by `check`.
    intercepts: Floats


Checked = TypeVar("Checked", bound=Iterate)


class SPDSystem(ABC, Generic[Checked]):
    """A symmetric positive definite system Ax = rhs, with one column for each target."""

    #: x = 0.
    start: Checked
    #: Whether `matvec` is as accurate as `check`.
    is_float64: bool

    @abstractmethod
    def to_float64(self, limits: Limits) -> None:
        """Use float64 kernel values from now on."""

    @abstractmethod
    def matvec(self, vectors: Floats, deadline: float) -> Floats:
        """A @ vectors."""

    @abstractmethod
    def precondition(self, residual: Floats) -> Floats:
        """M⁻¹ @ residual."""

    @abstractmethod
    def check(self, solution: Floats, steps: int) -> Checked:
        """The iterate with its true residual rhs − Ax, from float64 kernel values."""

    @abstractmethod
    def estimate(self, start: Checked, step: Floats, residual: Floats, steps: int) -> Iterate:
        """The iterate `start` + `step`, with the residual that the recurrence gives."""


def conjugate_gradients(
    matvec: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], rhs: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the iterates x of preconditioned CG on Ax = rhs, each with its residual.

    Each column has its own recurrence, and they share the products with A (Saad, Iterative Methods
    for Sparse Linear Systems, 2003, Algorithm 9.1).
    """
    # Whatever the targets' size, the vectors must stay within float32's range.
    scale = np.abs(rhs).max(axis=0) + np.finfo(float).tiny
    solution, residual = np.zeros(rhs.shape), rhs / scale
    direction = precondition(residual)
    rho = np.einsum("ij,ij->j", residual, direction)
    min_rho = MIN_SQUARED_RESIDUAL * np.abs(rho)
    while (active := ~(np.abs(rho) <= min_rho)).any():
        product = matvec(direction)
        curvature = np.einsum("ij,ij->j", direction, product)
        if not ((curvature > 0) & (rho > 0))[active].all():
            raise NotPositiveDefinite
        step_size = np.divide(rho, curvature, out=np.zeros(len(rho)), where=active)
        solution, residual = solution + step_size * direction, residual - step_size * product
        yield solution * scale, residual * scale
        preconditioned = precondition(residual)
        last_rho, rho = rho, np.einsum("ij,ij->j", residual, preconditioned)
        beta = np.divide(rho, last_rho, out=np.zeros(len(rho)), where=active)
        direction = preconditioned + beta * direction


def solve_system(
    system: SPDSystem[Checked], warm_start: Floats | None, tol: float, limits: Limits
) -> tuple[Checked, tuple[Certificate, ...], Stop]:
    """The last iterate, the certificates on the way to it, and the reason to stop."""
    if warm_start is not None and not limits.is_late():
        warm = system.check(warm_start, 0)
        if warm.certificate.primal < system.start.certificate.primal:
            end, history, stop = _solve_from(system, warm, tol, limits)
            # A warm start must not be the cause of a failure.
            if stop <= Stop.MAX_TIME or end.certificate.converged:
                return end, history, stop
    return _solve_from(system, system.start, tol, limits)


def _solve_from(
    system: SPDSystem[Checked], current: Checked, tol: float, limits: Limits
) -> tuple[Checked, tuple[Certificate, ...], Stop]:
    """Restart CG from the true residual until `tol` is met. If a run fails, go to float64."""
    history, stop = [current.certificate], Stop.CONVERGED
    while not current.error <= tol:
        start, (last, stop) = current, _run(system, current, history, tol, limits)
        if last is not start:
            current = system.check(last.solution, history.pop().steps)
            history.append(current.certificate)
        if current.error <= tol or (not stop and current.error < start.error / 2):
            continue
        if stop in (Stop.MAX_ITER, Stop.MAX_TIME):
            break
        if system.is_float64:
            # In a singular system, rounding errors can make a run diverge.
            if not current.certificate.converged and start.certificate.primal < history[-1].primal:
                current, history[-1] = start, replace(start.certificate, steps=history[-1].steps)
            break
        system.to_float64(limits)
    stop = Stop.CONVERGED if current.error <= tol else stop or Stop.STALLED
    return current, tuple(history), stop


def _run(
    system: SPDSystem[Any], start: Iterate, history: list[Certificate], tol: float, limits: Limits
) -> tuple[Iterate, Stop]:
    """Iterate until the recurrence meets `tol`, a limit is near, or nothing more is gained."""
    iterates = conjugate_gradients(
        lambda vectors: system.matvec(vectors, limits.deadline), system.precondition, start.residual
    )
    latest = best = start
    first = halved_at = steps = history[-1].steps
    floor = 0 if system.is_float64 else FLOAT32_REDUCTION * start.error
    target = max(min(TOL_MARGIN * tol, start.error / 4), floor)
    halved_to, step_seconds, stop = math.inf, 0.0, Stop.STALLED
    try:
        while steps - halved_at < max(STALL_LIMIT, halved_at - first):
            if steps >= limits.max_steps:
                return latest, Stop.MAX_ITER
            # Leave time for the true residual.
            if (now := time.monotonic()) + (1 + STEPS_PER_CHECK) * step_seconds >= limits.deadline:
                return latest, Stop.MAX_TIME
            if (step := next(iterates, None)) is None:
                break
            steps, step_seconds = steps + 1, max(step_seconds, time.monotonic() - now)
            latest = system.estimate(start, *step, steps)
            history.append(latest.certificate)
            limits.callback(latest.error)
            if latest.error <= target:
                return latest, Stop.CONVERGED
            if latest.error < halved_to / 2:
                halved_at, halved_to = steps, latest.error
            best = min(best, latest, key=lambda iterate: iterate.error)
    except DeadlineExceeded:
        return latest, Stop.MAX_TIME
    except NotPositiveDefinite:
        stop = Stop.INDEFINITE
    if best is start and latest is not start:
        history.append(replace(start.certificate, steps=steps))
    return best, stop
