"""Trains kernel ridge regression on validated arrays, and chooses its solver."""

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np

from gramian._gram.centers import Pairwise
from gramian._gram.gram import Gram
from gramian._gram.memory import Memory, cache_bytes
from gramian._gram.sources import Rows, center_source_of, gathered, gathered_gram_of
from gramian._runtime.caching import cached_property
from gramian._runtime.limits import Limits, Stop
from gramian._runtime.thread_pool import DeadlineExceeded, ThreadPool
from gramian._solvers.linalg.lapack import single_threaded_blas
from gramian._solvers.ridge.basis import needs_primal
from gramian._solvers.ridge.direct import solve_by_woodbury, solve_directly
from gramian._solvers.ridge.iterative import solve_iteratively
from gramian._solvers.ridge.nystrom import solve_nystrom
from gramian._solvers.ridge.problem import RidgeProblem, RidgeSolution, for_each_alpha, out_of_time
from gramian._training.settings import Settings
from gramian._types import Floats, Indices
from gramian.kernels import FromFunction, Kernel, Linear

# A user's matrix or function is tested for negative eigenvalues on this many rows.
SAMPLE_ROWS = 100
# A valid kernel's matrix that was rounded to float32 can have eigenvalues this far below zero.
FLOAT32_SPECTRUM = 1e-5
# Up to this many rows a factorization takes a moment, whatever the limits.
FEW_ROWS = 1500
# Past `tol`, CG spends this much work, a fraction of a second, on more digits. It does so only if
# that buys this many passes.
WORK_TO_POLISH, MIN_PASSES_TO_POLISH = 6e9, 4
# CG is not worth a try where a factorization costs no more than this many passes over K.
USUAL_PASSES = 80
# What a target adds to the cost of each kernel value in a pass.
COST_PER_TARGET = 4
# From this cost of a kernel value on, a copy of K is kept for the residual of a factorization.
MIN_COST_TO_STORE = 200


@single_threaded_blas()
def train_ridge(
    X: Rows,
    kernel: Kernel | Pairwise | None,
    ridge: RidgeProblem,
    settings: Settings,
    centers: Indices | None,
    warm_start: Floats | None,
    solver: str = "auto",
    seed: int = 0,
) -> RidgeSolution:
    """The coefficients have a row for each of the solution's `centers`, or else for each of X.

    Parameters
    ----------
    X : finite points, or their kernel matrix if `kernel` is None.
    centers : the rows drawn for the Nyström method. Dependent ones may be replaced.
    warm_start : coefficients in the same layout.
    """
    limits = with_progress(Limits.from_now(settings.max_iter, settings.max_time), settings)
    pool, float64, tol = ThreadPool(settings.n_jobs), settings.precision == "double", settings.tol
    if centers is not None:
        source = center_source_of(kernel, X, len(centers), pool, float64)
        return solve_nystrom(source, centers, ridge, tol, limits, warm_start, seed)
    kept, rows = np.flatnonzero(ridge.weights), X.shape[0]
    if type(kernel) is Linear and solver == "auto":
        source = center_source_of(kernel, gathered(X), len(kept), pool, float64)
        if needs_primal(source, ridge.weights, ridge.alphas.min()):
            found = solve_nystrom(source, kept, ridge, tol, limits, None, seed)
            return _on_all_rows(found, kept, rows)
    try:
        gram = gathered_gram_of(kernel, X, kept, pool, Memory(None), float64, limits.deadline)
    except DeadlineExceeded:
        return out_of_time(ridge, rows)
    if len(kept) < rows:
        ridge = replace(ridge, targets=ridge.targets[kept], weights=ridge.weights[kept])
        warm_start = None if warm_start is None else warm_start[kept]
    indefinite = is_indefinite(kernel, gram)
    exact = _ExactRidge(gram, settings, limits, solver, indefinite, seed)
    found = for_each_alpha(ridge, tol, warm_start, exact.solve)
    return _on_all_rows(found.without_bounds() if indefinite else found, kept, rows)


@dataclass(frozen=True)
class _ExactRidge:
    """The choice among Woodbury's identity, Cholesky and CG, for targets of one alpha."""

    gram: Gram
    settings: Settings
    limits: Limits
    #: "auto", "cholesky" or "cg".
    solver: str
    #: Whether K is known to be indefinite.
    indefinite: bool
    seed: int

    def solve(self, ridge: RidgeProblem, warm_start: Floats | None) -> RidgeSolution:
        """An ill-conditioned system shows itself by the passes that it takes.

        So "auto" runs CG for as long as a factorization would take, and then factorizes if K fits.
        """
        gram, limits, rows, is_auto = self.gram, self.limits, len(self.gram), self.solver == "auto"
        if is_auto and (solution := self._by_woodbury(ridge)):
            return solution
        if self.solver == "cholesky" or (is_auto and rows <= FEW_ROWS):
            return self._by_cholesky(ridge)
        # n²/2 kernel values for a pass, and n³/3 operations for the factorization.
        work = rows**2 / 2 * (gram.cost + COST_PER_TARGET * len(ridge.alphas))
        passes, polish = int(rows**3 / 3 / work), int(WORK_TO_POLISH / work)
        polish *= is_auto and polish >= MIN_PASSES_TO_POLISH
        tol, options = self.settings.tol, (self._max_bytes, warm_start, self.seed, polish)
        if not (is_auto and 8 * rows**2 <= self._max_bytes):
            return solve_iteratively(gram, ridge, tol, limits, *options)
        # A factorization that is cut short leaves nothing, so a deadline is met by iterating.
        is_quicker = passes <= USUAL_PASSES and limits.deadline == math.inf
        if is_quicker or self.indefinite or not ridge.alphas[0]:
            return self._by_cholesky(ridge)
        trial = replace(limits, max_steps=min(limits.max_steps, max(passes, USUAL_PASSES)))
        iterated = solve_iteratively(gram, ridge, tol, trial, *options)
        last, is_over = iterated.history[-1], iterated.stop in (Stop.CONVERGED, Stop.MAX_TIME)
        if last.converged or is_over or limits.are_spent(last.steps):
            return iterated
        factorized = self._by_cholesky(ridge)
        if factorized.stop is Stop.MAX_TIME:
            return replace(iterated, stop=Stop.MAX_TIME)
        return factorized

    @cached_property
    def _max_bytes(self) -> float:
        return cache_bytes(self.settings.cache_size)

    @property
    def _deadline(self) -> float:
        """For a direct method."""
        return self.limits.deadline if len(self.gram) > FEW_ROWS else math.inf

    def _by_cholesky(self, ridge: RidgeProblem) -> RidgeSolution:
        gram = self.gram.to_float64()
        if gram.cost >= MIN_COST_TO_STORE and 16 * len(gram) ** 2 <= self._max_bytes:
            with contextlib.suppress(DeadlineExceeded):
                gram = gram.stored(self._deadline)
        return solve_directly(gram, ridge, self.settings.tol, self._deadline)

    def _by_woodbury(self, ridge: RidgeProblem) -> RidgeSolution | None:
        """For a linear kernel with at least two rows for each feature, if it proves its answer."""
        X, rows, tol = self.gram.features(), len(self.gram), self.settings.tol
        if X is None or 2 * X.shape[1] > rows:
            return None
        if rows > FEW_ROWS and 3 * X.nbytes > self._max_bytes:
            return None
        solution = solve_by_woodbury(self.gram, X, ridge, tol, self._deadline)
        if solution is None or solution.stop is Stop.MAX_TIME:
            return solution
        last = solution.concluded(tol).history[-1]
        return solution if last.converged and last.dual is not None else None


def is_indefinite(kernel: Kernel | Pairwise | None, gram: Gram) -> bool:
    """What is known beforehand. A user's matrix or function is judged by a sample of rows."""
    if isinstance(kernel, Kernel):
        known = kernel._is_indefinite()
        if known or not isinstance(kernel, FromFunction):
            return known
    spectrum = np.linalg.eigvalsh(gram.block(gram.sample_rows(SAMPLE_ROWS)))
    return bool(spectrum[0] < -FLOAT32_SPECTRUM * spectrum[-1])


def with_progress(limits: Limits, settings: Settings, done: int = 0, outputs: int = 1) -> Limits:
    """Report an output as log(violation) / log(tol) complete, after `done` whole ones."""
    if (progress := settings.progress) is None:
        return limits
    furthest = 0.0

    def report(violation: float) -> None:
        nonlocal furthest
        fraction = math.log(max(violation, settings.tol)) / math.log(min(settings.tol, 0.5))
        furthest = min(0.99, max(furthest, fraction))
        progress((done + furthest) / outputs, violation)

    return replace(limits, callback=report)


def scattered(values: Floats, places: Indices, count: int) -> Floats:
    """An array of `count` rows that has these rows at `places`, and zeros elsewhere."""
    if len(places) == count:
        return values
    full = np.zeros((count, values.shape[1]))
    full[places] = values
    return full


def _on_all_rows(solution: RidgeSolution, kept: Indices, rows: int) -> RidgeSolution:
    coefficients = scattered(solution.coefficients, kept, rows)
    return replace(solution, coefficients=coefficients, centers=None)
