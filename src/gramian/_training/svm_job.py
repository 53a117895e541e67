"""One job's SVMs: their QP, its solution, and what that means for the model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gramian._gram.blocks import Piece, WholeMatrix
from gramian._gram.gram import EPSILON, Gram
from gramian._runtime.caching import cached_property
from gramian._runtime.limits import Limits, Stop
from gramian._solvers.qp import formulations
from gramian._solvers.qp.decomposition import WHOLE_BLOCK
from gramian._solvers.qp.problem import QP
from gramian._solvers.qp.solve import QPSolution, solve
from gramian._solvers.qp.state import State
from gramian._training.probability import FOLDS
from gramian._training.settings import Formulation, nu_is_feasible
from gramian._types import Floats, Indices, Mask

# ν-SVC's solution is divided by its margin ρ, and so is its error. The tolerance follows ρ down,
# but only to this share: ρ can be zero.
LEAST_TOL_SHARE = 1e-3
MAX_TIGHTENINGS = 4
# A one-class tolerance is at most this share of ‖w‖² / Σβ, the support vectors' mean of w·x.
ONE_CLASS_TOL_SHARE = 0.1
SAMPLE_ROWS = 24
# Rows that are all alike must not ask for more digits than float64 has.
LEAST_VARIANCE = 1e-10
# A one-class boundary moves out by this share, so that rounding cannot expel the rows on it.
BOUNDARY_SLACK = 1e-11


class JobResult(NamedTuple):
    solution: QPSolution
    #: For each member.
    coefficients: Floats
    is_bounded: Mask
    #: For each problem.
    intercepts: Floats
    #: The margin ρ by which ν-SVC's solution was divided, or the ε that ν-SVR found.
    margins: Floats
    #: The tolerance of the model's values, which for one class can be far below the user's.
    tol: float
    #: Each member's value under a fit on the other folds.
    held_out: Floats | None = None

    @property
    def timed_out(self) -> bool:
        return bool(self.solution.stop and (self.solution.stops == Stop.MAX_TIME).any())

    @property
    def violation(self) -> float:
        return self.solution.assessment.max_violation

    def with_stops(self, stops: Indices) -> "JobResult":
        return self._replace(solution=self.solution._replace(stops=stops))

    def without_state(self) -> "JobResult":
        """Frees the arrays that only resuming the job needs."""
        nothing = self.solution.state.restricted_to(np.empty(0, np.int64))
        return self._replace(solution=self.solution._replace(state=nothing))


class SVMJob:
    """`rows` of K, `y` and `weights` have an entry for each member. `offsets` is as in `Job`."""

    def __init__(
        self,
        formulation: Formulation,
        gram: Gram,
        pieces: Sequence[Piece] | None,
        rows: Indices,
        offsets: Indices,
        y: Floats,
        weights: Floats,
        tol: float,
        find_start: Callable[[Floats, Limits], Floats | None] | None = None,
    ) -> None:
        """`find_start` gives nearly optimal coefficients for any weights, if it finds them."""
        self._form, self._gram, self._rows, self._offsets = formulation, gram, rows, offsets
        self._y, self._weights, self._tol = y, weights, tol
        if pieces is None:
            pieces = [WholeMatrix(gram).piece(len(offsets) // 2)] * (len(gram) <= WHOLE_BLOCK)
        self._pieces, self._find_start = pieces, find_start

    def solve(
        self, limits: Limits, warm_start: Floats | None, unfinished: JobResult | None
    ) -> JobResult:
        qp = self._qp(self._weights)
        start = State.at_zero(qp)
        if self._find_start and (found := self._find_start(self._weights, limits)) is not None:
            warm_start, unfinished = found, None
        if unfinished:
            state = unfinished.solution.state
            start = state if _has_gradient(state) else start
            result = self._solve(start, state.beta, limits, unfinished.solution)
        else:
            beta = start.beta if warm_start is None else _scaled_into(qp, warm_start)
            result = self._solve(start, qp.feasible(beta), limits)
        return self._with_infeasible_pairs(qp, result) if self._form.kind == "nu_svc" else result

    def cross_validate(self, whole: JobResult, folds: Indices, limits: Limits) -> JobResult:
        """Add each member's value under a fit on the other folds.

        A fold is the same QP with bounds of zero for the rows left out. So it starts from the whole
        solution, shares its kernel rows, and leaves the values it is wanted for in its gradient.
        """
        values, state, stops = self._values(whole), whole.solution.state, whole.solution.stops
        for fold in range(FOLDS):
            if limits.is_late():
                stops = np.maximum(stops, Stop.MAX_TIME)
            elif (left_out := folds == fold).any():
                qp, beta = self._qp(weights := self._weights * ~left_out), state.beta
                if self._find_start and (found := self._find_start(weights, limits)) is not None:
                    beta = _scaled_into(qp, found)
                start = State(qp, state.beta, state.neg_gradient, state.error)
                result = self._solve(start, qp.feasible(beta), limits, objective=False)
                if result.timed_out:
                    stops = np.maximum(stops, Stop.MAX_TIME)
                if not result.solution.stop or _has_gradient(result.solution.state):
                    np.copyto(values, self._values(result), where=left_out)
        return whole.with_stops(stops)._replace(held_out=values)

    def _qp(self, weights: Floats) -> QP:
        form = self._form
        cost = form.C * weights if np.inf > form.C else np.where(weights > 0, np.inf, 0)
        match form.kind:
            case "c_svc":
                return formulations.soft_margin(self._rows, self._offsets, cost)
            case "nu_svc":
                return formulations.nu_margin(self._rows, self._offsets, weights, form.nu)
            case "epsilon_svr":
                return formulations.epsilon_tube(self._y, cost, form.epsilon)
            case "nu_svr":
                return formulations.nu_tube(self._y, cost, form.nu)
            case "one_class":
                return formulations.one_class(weights, form.nu)

    def _solve(
        self,
        start: State,
        beta: Floats,
        limits: Limits,
        earlier: QPSolution | None = None,
        objective: bool = True,
    ) -> JobResult:
        search = partial(solve, self._gram, limits=limits, pieces=self._pieces, objective=objective)
        if self._form.kind not in ("one_class", "nu_svc"):
            tol = np.full(start.qp.problems, self._tol)
            return self._interpret(search(start, beta, tol, earlier=earlier), self._tol)
        # With no linear term to set its size, this gradient can be smaller than `tol`.
        tol = self._tol * np.minimum(1, start.qp.sums[:, 0] * self._variance)
        least = LEAST_TOL_SHARE * tol
        for _ in range(MAX_TIGHTENINGS):
            earlier = search(start, beta, tol, earlier=earlier)
            result = self._interpret(earlier, min(tol.tolist()))
            if earlier.stop:
                # A tightening may ask for more digits than float64 has. The user's tol decides.
                is_met = (earlier.stops == Stop.ROUNDING) & (
                    earlier.assessment.violation <= self._tol
                )
                result = result.with_stops(np.where(is_met, Stop.CONVERGED, earlier.stops))
                break
            wanted = np.minimum(np.maximum(self._needed_tol(result), least), self._tol)
            if (earlier.assessment.violation <= wanted).all():
                result = result._replace(tol=min(result.tol, *wanted.tolist()))
                break
            start, beta, tol = earlier.state, earlier.state.beta, 0.9 * wanted
        if self._form.kind == "one_class":
            return self._with_checked_region(result)
        return self._with_unit_margin(result)

    def _needed_tol(self, result: JobResult) -> Floats:
        """The violation at which a model whose size ν sets stands clear of its error."""
        if self._form.kind == "nu_svc":
            return self._tol * -result.margins
        return ONE_CLASS_TOL_SHARE * _mean_value(result.solution.state)

    @cached_property
    def _variance(self) -> float:
        """That of a sample in feature space, mean k(x, x) − mean k(x, z), up to 1."""
        gram = self._gram.to_float64()
        sample = gram.block(np.arange(0, len(gram), 1 + len(gram) // SAMPLE_ROWS))
        diagonal, count = sample.diagonal(), len(sample)
        variance = abs(diagonal.sum() - sample.sum() / count)
        return float(min(1, max(variance, LEAST_VARIANCE * np.abs(diagonal).sum()) / count))

    def _interpret(self, solution: QPSolution, tol: float) -> JobResult:
        """With two groups the multipliers are b ± ε for ν-SVR, and b ∓ ρ for ν-SVC."""
        qp, beta, members = solution.state.qp, solution.state.beta, len(self._rows)
        first, last = solution.assessment.multipliers[:, 0], solution.assessment.multipliers[:, -1]
        margins = (first - last) / 2
        coefficients = beta if len(beta) == members else beta[:members] + beta[members:]
        is_bounded = np.abs(coefficients) >= (qp.upper - qp.lower)[:members]
        return JobResult(solution, coefficients, is_bounded, last + margins, margins, tol)

    def _gradient_uncertainty(self, solution: QPSolution) -> Floats:
        """How large an entry of the gradient may be, and yet be zero at the optimum."""
        lengths = np.sqrt(solution.state.qp.sum_by_problem(solution.state.beta**2))
        rounding = 8 * EPSILON * np.abs(self._gram.diagonal()).max() * lengths
        return np.asarray(solution.assessment.violation + rounding)

    def _with_checked_region(self, result: JobResult) -> JobResult:
        """Where w = 0 is optimal for one class, w·x nowhere exceeds the violation."""
        solution, slack = result.solution, BOUNDARY_SLACK * np.abs(result.intercepts)
        # The primal is ½‖w‖² − ρ·Σβ + Σξ, so lowering ρ can add up to this much.
        solution.assessment.primal[:] += slack * solution.state.qp.sums[:, 0]
        result = result._replace(intercepts=result.intercepts + slack)
        if solution.stop or _mean_value(solution.state) > self._gradient_uncertainty(solution):
            return result
        return result.with_stops(np.array([Stop.NO_REGION]))

    def _with_unit_margin(self, result: JobResult) -> JobResult:
        """Divide a ν-SVC by its margin. A margin that cannot be told from zero leaves a tie."""
        solution, margins = result.solution, -result.margins
        least = self._gradient_uncertainty(solution)
        least = np.where(np.isfinite(least), least, np.abs(margins) + EPSILON)
        is_zero = (margins <= least) & (solution.stops == Stop.CONVERGED)
        # An unfinished fit's margin can be anything, but the signs of its values still count.
        margins = np.where(is_zero, np.inf, np.maximum(margins, least + np.finfo(float).tiny))
        return result.with_stops(np.where(is_zero, Stop.NO_MARGIN, solution.stops))._replace(
            coefficients=result.coefficients / solution.state.qp.spread_by_problem(margins),
            intercepts=result.intercepts / margins,
            margins=margins,
            tol=self._tol,
        )

    def _with_infeasible_pairs(self, qp: QP, result: JobResult) -> JobResult:
        """Where ν is infeasible, the primal gains without end by favouring the heavier class."""
        first, second = qp.sum_by_group(self._weights).reshape(-1, 2).T
        feasible = nu_is_feasible(self._form.nu, np.minimum(first, second), first + second)
        return result._replace(
            coefficients=result.coefficients * qp.spread_by_problem(feasible),
            intercepts=np.where(feasible, result.intercepts, np.sign(first - second)),
        )

    def _values(self, result: JobResult) -> Floats:
        """The model's value at each member, read off the gradient."""
        qp, fitted = result.solution.state.qp, result.solution.state.fitted
        if self._form.kind == "nu_svc":
            fitted /= qp.spread_by_problem(result.margins)
        fitted += qp.spread_by_problem(result.intercepts)
        return fitted[: len(self._rows)]


def _scaled_into(qp: QP, coefficients: Floats) -> Floats:
    """An earlier model's coefficients, scaled to this problem's sums or into its box."""
    beta, signed_bound = np.resize(coefficients, len(qp)), qp.lower + qp.upper
    beta[beta * np.sign(signed_bound) < 0] = 0
    if qp.sums.any():
        wanted, found = qp.sums.ravel(), qp.sum_by_group(beta)
        beta *= qp.spread_by_group(wanted / np.where(found == 0, np.inf, found))
    else:
        beta *= min(1, (qp.upper - qp.lower).max() / max(np.abs(beta).max(), EPSILON))
    # What scaling has moved off a bound by rounding goes back on it.
    return np.where(np.isclose(beta, signed_bound, rtol=1e-9, atol=0), signed_bound, beta)


def _has_gradient(state: State) -> bool:
    """Whether there was time to compute it."""
    return bool(np.isfinite(state.error).any())


def _mean_value(state: State) -> Floats:
    """‖w‖² / Σβ of a one-class problem: the mean of w·x over its support vectors."""
    return np.abs(state.qp.sum_by_problem(state.beta * state.neg_gradient)) / state.qp.sums[:, 0]
