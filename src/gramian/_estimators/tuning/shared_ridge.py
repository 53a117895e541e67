"""Kernel ridge's answers for all penalties from one eigendecomposition, and its leave-one-out."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from gramian._estimators import inputs, ridge_matrices
from gramian._estimators.named_kernels import is_precomputed
from gramian._estimators.parameters import check_parameters
from gramian._estimators.ridge import RULES, KernelRidge
from gramian._estimators.tuning.folds import Data, Fold
from gramian._estimators.tuning.resources import Resources
from gramian._estimators.tuning.scoring import Answers, Reply
from gramian._gram.gram import Gram
from gramian._gram.workers import blas_threads
from gramian._solvers.ridge import Ridge, own_threads
from gramian._solvers.ridge_choice import solve_ridge
from gramian._solvers.ridge_direct import errors_left_out
from gramian._solvers.ridge_spectrum import MATRICES, RidgeSpectrum
from gramian._training.kernel_values import Unshareable
from gramian._types import Floats

# An eigendecomposition takes as long as this many fits.
FITS_PER_DECOMPOSITION = 6
# It cannot be interrupted, and on this many rows it takes a few seconds.
MAX_PROMPT_ROWS = 3000
# On fewer rows it gains little from BLAS's threads, which crawl if other work has the cores.
MIN_ROWS_FOR_THREADS = 1200


def require_room_to_leave_out(estimator: Any, rows: int, resources: Resources) -> None:
    """Without the closed form, ridge would take a fit for each of these many rows."""
    if SharedRidge.takes(estimator):
        check_parameters(estimator, **RULES)
        if 8 * rows**2 > resources.room(estimator):
            raise MemoryError(
                f"Leave-one-out for ridge holds the kernel matrix of {rows:,} rows, which needs "
                f"cache_size={math.ceil(8 * rows**2 / 2**20)} (MB) or more. Raise cache_size if "
                "the machine has that memory, or use folds."
            )


class SharedRidge:
    """Raises `Unshareable` or ValueError for what must be left to ordinary fits."""

    @staticmethod
    def takes(estimator: Any) -> bool:
        return (
            type(estimator) is KernelRidge
            and estimator.n_centers is None
            and (estimator.max_iter, estimator.max_time) == (-1, None)
        )

    def __init__(
        self, estimator: Any, strengths: Sequence[Any], resources: Resources, patience: float
    ) -> None:
        self._model, self._resources, self._strengths = clone(estimator), resources, strengths
        for alpha in strengths:
            self._model.alpha = alpha
            check_parameters(self._model, **RULES)
        self._model.n_jobs = resources.workers.threads

    def folds(self, folds: Sequence[Fold], on_train: bool) -> Iterator[Reply]:
        for number, fold in enumerate(folds):
            rows, scored = len(fold.train), (fold.test, fold.seen)[: 1 + on_train]
            if not self._has_room(rows, MATRICES * rows + sum(map(len, scored))):
                raise Unshareable
            if rows > MAX_PROMPT_ROWS or len(self._strengths) < FITS_PER_DECOMPOSITION:
                raise Unshareable
            problems = self._problems(fold.data.take(fold.train, self._model))
            spectrum = self._spectrum(problems[0])
            blocks = [self._block(fold.data.take(own, self._model, fold.train).X) for own in scored]
            for place, ridge in enumerate(problems):
                if spectrum.resolves(ridge.alphas):
                    with own_threads():
                        coefficients, intercepts = spectrum.fit(ridge.alphas)
                        values = [block @ coefficients + intercepts for block in blocks]
                    yield Reply(place, number, True, *map(self._answers, values))

    def each_row(self, data: Data, labels_only: bool) -> Iterator[Reply]:
        """A factorisation for each penalty, unless one eigendecomposition is better."""
        problems, rows, spectrum = self._problems(data), len(self._kept), None
        if not self._has_room(rows, rows):
            raise Unshareable
        has_room = self._has_room(rows, MATRICES * len(data))
        may_wait = rows <= MAX_PROMPT_ROWS or self._resources.deadline == math.inf
        # Leaving out by a factorisation takes as long as two fits.
        pays = has_room and may_wait and 2 * len(problems) > FITS_PER_DECOMPOSITION
        idle = np.delete(np.arange(len(data)), self._kept)
        for place, ridge in enumerate(problems):
            errors = None if pays or spectrum else self._errors_by_factors(ridge)
            if errors is None:
                if not has_room:
                    continue
                spectrum = spectrum or self._spectrum(ridge)
                if not spectrum.resolves(ridge.alphas):
                    continue
                with own_threads():
                    errors = spectrum.errors_left_out(ridge.alphas)
            values = np.empty((len(data), errors.shape[1]))
            values[self._kept] = ridge.targets - errors
            if len(idle):
                coefficients, intercepts = (
                    spectrum.fit(ridge.alphas) if spectrum else self._fit_by_factors(ridge)
                )
                values[idle] = self._block(data.take(idle).X) @ coefficients + intercepts
            yield Reply(place, 0, True, self._answers(values))

    def _has_room(self, rows: int, columns: int) -> bool:
        return 8 * rows * columns <= self._resources.room(self._model)

    def _problems(self, data: Data) -> list[Ridge]:
        """Take up these training rows. Each penalty has a problem, on those with weight."""
        model = self._model
        self._points = inputs.checked_points(model, data.X, fitting=True)
        self._kernel = ridge_matrices.take_up_kernel(model, self._points)
        target = model._checked_target(data.y, len(data))
        weights = inputs.checked_weights(data.fit_params.get("sample_weight"), len(data))
        self._kept, self._shape = np.flatnonzero(weights), target.shape[1:]
        if len(self._kept) < 2 or data.fit_params.keys() - {"sample_weight"}:
            raise Unshareable
        columns = target.reshape(len(target), -1).astype(float)[self._kept]
        alphas = [model.set_params(alpha=own)._alphas(len(columns.T)) for own in self._strengths]
        return [Ridge(columns, weights[self._kept], own, model.fit_intercept) for own in alphas]

    def _errors_by_factors(self, ridge: Ridge) -> Floats | None:
        gram, errors = self._gram(), np.empty(ridge.targets.shape)
        for own, part in ridge.by_alpha():
            if (found := errors_left_out(gram, part, self._resources.deadline)) is None:
                return None
            errors[:, own] = found
        return errors

    def _fit_by_factors(self, ridge: Ridge) -> tuple[Floats, Floats]:
        solution = solve_ridge(self._gram(), ridge, self._model.tol, solver="cholesky")
        return solution.coefficients, solution.intercepts

    def _gram(self) -> Gram:
        return ridge_matrices.gram(self._model, self._kernel, self._points, self._kept)

    def _spectrum(self, ridge: Ridge) -> RidgeSpectrum:
        workers = self._resources.workers
        workers.check(self._resources.deadline)
        matrix = self._against_kept(self._points[self._kept])
        with blas_threads(workers.threads if len(matrix) >= MIN_ROWS_FOR_THREADS else 1):
            return RidgeSpectrum(matrix, ridge)

    def _block(self, X: Any) -> Floats:
        return self._against_kept(inputs.checked_points(self._model, X, fitting=False))

    def _against_kept(self, points: Any) -> Floats:
        """K between these rows and the training rows that have weight, in memory of its own."""
        if is_precomputed(self._model):
            block = points[:, self._kept]
        elif self._kernel is None:
            block = ridge_matrices.given_values(self._model, points, self._points[self._kept])
        else:
            block = self._kernel(points, self._points[self._kept])
        return np.ascontiguousarray(inputs.checked_block(block, (points.shape[0], len(self._kept))))

    def _answers(self, values: Floats) -> Answers:
        return Answers(self._model, {"predict": values.reshape(-1, *self._shape)}, None)
