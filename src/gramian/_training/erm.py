"""Trains any loss plus a penalty on ‖f‖, on validated arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gramian._expansion import Expansion
from gramian._gram.gram import Gram
from gramian._gram.memory import Memory, cache_bytes
from gramian._gram.sources import center_source_of, gathered_gram_of
from gramian._migration import set_upgraded_state
from gramian._runtime.limits import Limits, Stop
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.certificate import side_by_side
from gramian._solvers.erm.features import NystromFeatures
from gramian._solvers.erm.newton import NewtonSystems, solve_newton
from gramian._solvers.erm.nystrom import NystromSolver
from gramian._solvers.erm.problem import EmpiricalRisk, ERMSolution, solve_dual_qp
from gramian._solvers.erm.regularizer import Regularizer, minimize
from gramian._solvers.linalg.lapack import single_threaded_blas
from gramian._solvers.ridge.basis import needs_primal
from gramian._solvers.ridge.problem import OVERFLOW, RidgeProblem, require_finite
from gramian._training.result import RepresenterResult
from gramian._training.ridge import is_indefinite, scattered, train_ridge, with_progress
from gramian._training.settings import Settings, TrainingData
from gramian._types import Floats, Indices
from gramian.kernels import Kernel
from gramian.losses import Squared, _Loss, _PiecewiseQuadratic

# Up to this many rows a fit goes on past `tol`, so that a weight equals repeated rows to rounding.
MAX_ROWS_TO_POLISH = 400
# Its search over lam then ends within this fraction of the best objective.
POLISH_TOL = 1e-11

#: Given a risk, tol, limits, lam and an α to start from, minimizes risk + lam·‖f‖².
Solver = Callable[[EmpiricalRisk, float, Limits, float, Floats], ERMSolution]


@dataclass(frozen=True)
class Objective:
    """Mean loss + lam·‖f‖², or mean loss + regularizer(‖f‖)."""

    loss: _Loss
    lam: float
    regularizer: Regularizer | None
    fit_intercept: bool

    __setstate__ = set_upgraded_state

    @property
    def is_ridge(self) -> bool:
        return type(self.loss) is Squared and self.regularizer is None


@dataclass(frozen=True, eq=False, kw_only=True)
class ERMResult(RepresenterResult):
    objective: Objective
    #: By output and training row, the dual's variables. In an exact fit they are the coefficients.
    alpha: Floats
    #: The lam whose solution each output is. A regularizer chooses it, and may choose infinity.
    lams: Floats


def train_erm(
    data: TrainingData,
    kernel: Kernel | None,
    objective: Objective,
    settings: Settings,
    centers: Indices | None,
    last: ERMResult | None,
) -> ERMResult:
    """Fit a function to each column of the target, from the `last` fit on the first rows if given.

    `centers` are the rows drawn for the Nyström method. Rows on a cluster need them.
    """
    trainer = _ERMTrainer(data, kernel, objective, settings, centers, last)
    with single_threaded_blas():
        result = trainer.ridge() if objective.is_ridge else trainer.any_loss()
    if settings.progress:
        settings.progress(1, result.history[-1].violation)
    return result


class _ERMTrainer:
    """Arrays here have a column for each output."""

    def __init__(
        self,
        data: TrainingData,
        kernel: Kernel | None,
        objective: Objective,
        settings: Settings,
        centers: Indices | None,
        last: ERMResult | None,
    ) -> None:
        self._X, self._kernel, self._centers = data.points, kernel, centers
        self._y = data.target.reshape(len(data.target), -1)
        self._objective, self._settings = objective, settings
        self._weights = data.weights / data.weights.max()
        self._weights /= self._weights.sum()
        self._kept = kept = np.flatnonzero(self._weights)
        self._risks = [
            EmpiricalRisk(objective.loss, y[kept], self._weights[kept], objective.fit_intercept)
            for y in self._y.T
        ]
        limits = Limits.from_now(settings.max_iter, settings.max_time)
        self._limits = replace(limits, polish=len(kept) <= MAX_ROWS_TO_POLISH)
        # Any warm start is safe, since each solver drops one that is worse than zero.
        self._warm_alpha, self._warm_coefficients = np.zeros(self._y.shape), None
        if last:
            self._warm_alpha[: last.alpha.shape[1]] = last.alpha.T[: len(self._y)]
            if centers is not None and last.full.coefficients.shape[1] == len(centers):
                self._warm_coefficients = last.full.coefficients.T

    def ridge(self) -> ERMResult:
        """The squared loss is kernel ridge with alpha = lam, on weights that sum to 1.

        Ridge's residual r is a violation of 2r/`derivative_scale` here.
        """
        lams = np.full(len(self._risks), self._objective.lam)
        ridge = RidgeProblem(self._y, self._weights, lams, self._objective.fit_intercept)
        unit = min(risk.derivative_scale for risk in self._risks) / 2
        tol = self._settings.tol * min(1, unit / ridge.scales.max())
        warm_start = self._warm_alpha if self._centers is None else self._warm_coefficients
        settings, is_cold = replace(self._settings, tol=tol), not self._warm_alpha.any()
        found = train_ridge(
            self._X, self._kernel, ridge, settings, self._centers, None if is_cold else warm_start
        )
        duals = found.coefficients if found.centers is None else found.duals
        return self._result(
            found.coefficients,
            found.intercepts,
            found.weights,
            found.centers,
            history=tuple(replace(c, violation=c.violation / unit) for c in found.history),
            stop=found.stop,
            alpha=np.zeros(self._y.T.shape) if duals is None else duals.T.copy(),
            lams=lams,
        )

    def any_loss(self) -> ERMResult:
        settings, kept, centers, rows = self._settings, self._kept, self._centers, len(self._y)
        pool, float64 = ThreadPool(settings.n_jobs), settings.precision == "double"
        count = 0 if centers is None else len(centers)
        source = center_source_of(self._kernel, self._X, count, pool, float64)
        for risk in self._risks:
            risk.check_derivative()
        if centers is None and not needs_primal(source, self._weights, self._objective.lam):
            memory = Memory(settings.cache_size)
            gram = gathered_gram_of(self._kernel, self._X, kept, pool, memory, float64)
            solutions = self._exactly(gram)
            coefficients, weights = np.column_stack([own.alpha for own in solutions]), None
        else:
            drawn, starts = kept if centers is None else centers, self._warm_coefficients
            features = NystromFeatures(source, drawn, kept, self._limits.deadline)
            solvers = [
                NystromSolver(features, None if starts is None else starts[:, output])
                for output in range(len(self._risks))
            ]
            solutions = self._each_output(solvers, lambda: source.diagonal(math.inf)[kept])
            chosen, coefficients, weights = features.model(solutions)
            centers = None if centers is None else chosen
        alpha = np.column_stack([own.alpha for own in solutions])
        history = side_by_side([own.history for own in solutions])
        stop = max(own.stop for own in solutions)
        if any(own.indefinite for own in solutions):
            history = tuple(replace(certificate, dual=None) for certificate in history)
            stop = Stop.INDEFINITE if stop == Stop.ROUNDING else stop
        return self._result(
            scattered(coefficients, kept, rows) if centers is None else coefficients,
            np.array([own.intercept for own in solutions]),
            weights,
            centers,
            float64=any(own.needs_float64 for own in solutions),
            history=history,
            stop=stop,
            alpha=scattered(alpha, kept, rows).T.copy(),
            lams=np.array([own.lam for own in solutions]),
        )

    def _exactly(self, gram: Gram) -> list[ERMSolution]:
        objective, outputs = self._objective, len(self._risks)
        # The solvers square kernel values.
        if not np.abs(gram.diagonal()).max() < math.sqrt(np.finfo(float).max):
            raise ValueError(OVERFLOW)
        if (indefinite := is_indefinite(self._kernel, gram)) and objective.regularizer is not None:
            raise ValueError(
                "regularizer takes the norm of f, which an indefinite kernel does not define. Use "
                "a Mercer kernel, or lam."
            )
        if isinstance(objective.loss, _PiecewiseQuadratic):
            found = self._each_output([partial(solve_dual_qp, gram)] * outputs, gram.diagonal)
            return [replace(own, indefinite=indefinite or own.indefinite) for own in found]
        systems = NewtonSystems(gram, indefinite, cache_bytes(self._settings.cache_size))

        def newton(
            risk: EmpiricalRisk, tol: float, limits: Limits, lam: float, alpha: Floats
        ) -> ERMSolution:
            return solve_newton(systems, [risk], lam, tol, limits, alpha[None])[0]

        if objective.regularizer is not None:
            return self._each_output([newton] * outputs, gram.diagonal)
        # All outputs advance together, and share the products with K.
        limits, tol = with_progress(self._limits, self._settings), self._settings.tol
        alpha = self._warm_alpha[self._kept].T
        return solve_newton(systems, self._risks, objective.lam, tol, limits, alpha)

    def _each_output(
        self, solvers: Sequence[Solver], diagonal: Callable[[], Floats]
    ) -> list[ERMSolution]:
        """The outputs in turn, each with an equal part of the time that is left."""
        solutions, count = [], len(solvers)
        for output, (risk, solver) in enumerate(zip(self._risks, solvers, strict=True)):
            limits = with_progress(self._limits, self._settings, output, count)
            limits = limits.with_time_share(1 / (count - output))
            solve = partial(solver, risk, self._settings.tol, limits)
            if (regularizer := self._objective.regularizer) is None:
                solutions.append(solve(self._objective.lam, self._warm_alpha[self._kept, output]))
            else:
                tol = min(self._settings.tol**2, POLISH_TOL if limits.polish else 1)
                solutions.append(minimize(solve, risk, regularizer, diagonal(), tol, limits))
        return solutions

    def _result(
        self,
        coefficients: Floats,
        intercepts: Floats,
        weights: Floats | None,
        centers: Indices | None,
        float64: bool = True,
        **fields: object,
    ) -> ERMResult:
        require_finite(coefficients, intercepts)
        rows = np.arange(len(self._y)) if centers is None else centers
        points = self._X[rows].astype(float, copy=False) if self._kernel else np.empty((0, 0))
        return ERMResult.of(
            Expansion(self._kernel, points, coefficients.T.copy(), intercepts, float64),
            weights=None if weights is None else weights.T.copy(),
            centers=centers,
            flat=len(intercepts) == 1,
            objective=self._objective,
            **fields,
        )
