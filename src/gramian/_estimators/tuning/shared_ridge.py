"""Kernel ridge's answers for all penalties, from one eigendecomposition."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics.pairwise import pairwise_kernels

from gramian._estimators import inputs
from gramian._estimators.named_kernels import is_plain_callable, is_precomputed, ridge_kernel
from gramian._estimators.parameters import check_parameters
from gramian._estimators.ridge import RULES, KernelRidge
from gramian._estimators.tuning.folds import Data, Fold
from gramian._estimators.tuning.resources import Resources
from gramian._estimators.tuning.scoring import Answers, Reply
from gramian._gram.workers import blas_threads
from gramian._solvers.ridge import require_room
from gramian._solvers.ridge_spectrum import MATRICES, RidgeSpectrum
from gramian._training.kernel_values import Unshareable
from gramian._types import Floats, Indices

# An eigendecomposition takes as long as this many fits.
FITS_PER_DECOMPOSITION = 6
# It cannot be interrupted, and on this many rows it takes a few seconds.
MAX_FOLD_ROWS = 3000


class SharedRidge:
    """Raises `Unshareable` or ValueError for what must be left to ordinary fits."""

    @staticmethod
    def takes(estimator: Any) -> bool:
        return type(estimator) is KernelRidge and getattr(estimator, "n_centers", None) is None

    def __init__(
        self, estimator: Any, strengths: Sequence[Any], resources: Resources, patience: float
    ) -> None:
        self._model, self._resources = clone(estimator), resources
        for self._model.alpha in strengths:
            check_parameters(self._model, **RULES)
        self._alphas = [np.ravel(alpha).astype(float) for alpha in strengths]

    def folds(self, folds: Sequence[Fold], on_train: bool) -> Iterator[Reply]:
        for number, fold in enumerate(folds):
            needed = 8 * len(fold.train) * (MATRICES * len(fold.train) + len(fold.test))
            if needed > self._resources.room(self._model) or len(fold.train) > MAX_FOLD_ROWS:
                raise Unshareable
            if len(self._alphas) < FITS_PER_DECOMPOSITION:
                raise Unshareable
            sides = [
                fold.data.take(rows, self._model, fold.train) for rows in (fold.test, fold.train)
            ]
            spectrum, _ = self._decompose(sides[1])
            blocks = [self._block(side.X) for side in sides[: 1 + on_train]]
            for place, alphas in self._resolved(spectrum):
                coefficients, intercepts = spectrum.fit(alphas)
                answers = [self._answers(block @ coefficients + intercepts) for block in blocks]
                yield Reply(place, number, True, *answers)

    def each_row(self, data: Data, labels_only: bool) -> Iterator[Reply]:
        require_room(len(data), MATRICES)
        spectrum, idle = self._decompose(data)
        block = self._block(data.take(idle).X) if len(idle) else np.empty((0, len(self._kept)))
        for place, alphas in self._resolved(spectrum):
            left_out = spectrum.left_out(alphas)
            coefficients, intercepts = spectrum.fit(alphas)
            values = np.empty((len(data), left_out.shape[1]))
            values[self._kept], values[idle] = left_out, block @ coefficients + intercepts
            yield Reply(place, 0, True, self._answers(values))

    def _decompose(self, data: Data) -> tuple[RidgeSpectrum, Indices]:
        """Also returns the rows without weight."""
        model, workers = self._model, self._resources.workers
        workers.check(self._resources.deadline)
        self._points = inputs.checked_points(model, data.X, fitting=True)
        target = model._checked_target(data.y, len(data))
        weights = inputs.checked_weights(data.fit_params.get("sample_weight"), len(data))
        self._kept, self._shape = np.flatnonzero(weights), target.shape[1:]
        columns = target.reshape(len(target), -1).astype(float)[self._kept]
        misfit = any(len(alphas) not in (1, columns.shape[1]) for alphas in self._alphas)
        if misfit or len(self._kept) < 2 or data.fit_params.keys() - {"sample_weight"}:
            raise Unshareable
        matrix = self._block(data.X)
        matrix = matrix if weights.all() else matrix[self._kept]
        with blas_threads(workers.threads):
            spectrum = RidgeSpectrum(matrix, columns, weights[self._kept], model.fit_intercept)
        return spectrum, np.flatnonzero(weights == 0)

    def _block(self, X: Any) -> Floats:
        """K between these rows and the training rows that have weight, in memory of its own."""
        model = self._model
        points = inputs.checked_points(model, X, fitting=False)
        if is_precomputed(model):
            block = points[:, self._kept]
        elif is_plain_callable(model):
            given = model.kernel_params or {}
            block = pairwise_kernels(points, self._points[self._kept], metric=model.kernel, **given)
        else:
            block = ridge_kernel(model, self._points.shape[1])(points, self._points[self._kept])
        return np.ascontiguousarray(inputs.checked_block(block, (points.shape[0], len(self._kept))))

    def _resolved(self, spectrum: RidgeSpectrum) -> Iterator[tuple[int, Floats]]:
        return (pair for pair in enumerate(self._alphas) if spectrum.resolves(pair[1]))

    def _answers(self, values: Floats) -> Answers:
        return Answers(self._model, {"predict": values.reshape(-1, *self._shape)}, None)
