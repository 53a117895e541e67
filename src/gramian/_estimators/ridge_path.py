"""`KernelRidge._fit_path`: all penalties from one reduced matrix, and exact leave-one-out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import _safe_indexing

from gramian._engine.layout import as_dense
from gramian._estimators.tunable import PathData, Predictions, take_rows
from gramian._gram.memory import Memory
from gramian._gram.sources import gathered_gram_of
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.linalg.cholesky import chunks
from gramian._solvers.linalg.lapack import single_threaded_blas
from gramian._solvers.ridge.direct import RidgePath
from gramian._training.variants import NoFastPath
from gramian._types import Floats, Indices
from gramian._validation import inputs
from gramian._validation.named_kernels import is_precomputed

if TYPE_CHECKING:
    from gramian._estimators.ridge import KernelRidge

# A reduction takes as long as this many fits on few rows. Fits on more rows iterate, and so
# grow more slowly.
FITS_PER_REDUCTION, FEW_ROWS = 6, 3000
# The square matrices that a reduction holds at once.
MATRICES = 3


def fold_path(model: "KernelRidge", data: PathData, values: Sequence[Any]) -> Iterator[Predictions]:
    """Raises `NoFastPath` or ValueError for what must be left to ordinary fits."""
    for number, (train, wanted) in enumerate(data.splits or ()):
        is_too_large = 8 * len(train) * (MATRICES * len(train) + len(wanted)) > data.max_bytes
        if is_too_large or len(values) < FITS_PER_REDUCTION * max(1, len(train) / FEW_ROWS):
            raise NoFastPath
        fold = _RidgeFold(model, data, values, train)
        (path := fold.path()).reduce()
        fits = [path.fit(ridge.alphas, leave_out=False) for ridge in fold.problems]
        del path
        block = fold.block(wanted)
        for step, fit in enumerate(fits):
            if fit is not None:
                yield Predictions(step, number, {"predict": fit.predict(block).reshape(fold.shape)})


def leave_one_out_path(
    model: "KernelRidge", data: PathData, values: Sequence[Any]
) -> Iterator[Predictions]:
    """A factorization for each penalty, unless one reduction is better."""
    every = np.arange(inputs.row_count(data.X))
    fold = _RidgeFold(model, data, values, every)
    if 8 * (rows := len(fold.kept)) ** 2 > data.max_bytes:
        raise NoFastPath
    path, can_reduce = fold.path(), 8 * MATRICES * rows * len(every) <= data.max_bytes
    # Leaving out by a factorization takes as long as two fits. Under a deadline, the first
    # predictions must not wait for a reduction that may never end.
    pays = can_reduce and 2 * len(values) > FITS_PER_REDUCTION
    first_reduced = 0 if data.deadline == math.inf or rows <= FEW_ROWS / 2 else 1
    weightless = np.delete(every, fold.kept)
    block = fold.block(weightless) if len(weightless) else np.empty((0, rows))
    for step, ridge in enumerate(fold.problems):
        if pays and step == first_reduced and not path.is_reduced:
            path.reduce()
        fit = path.fit(ridge.alphas, leave_out=True)
        if fit is None and can_reduce and not path.is_reduced:
            path.reduce()
            fit = path.fit(ridge.alphas, leave_out=True)
        if fit is not None:
            predicted = np.empty((len(every), len(ridge.alphas)))
            predicted[fold.kept] = ridge.targets - fit.errors_left_out
            predicted[weightless] = fit.predict(block)
            yield Predictions(step, 0, {"predict": predicted.reshape(fold.shape)})


class _RidgeFold:
    """A problem for each penalty, on those of the `train` rows that have weight."""

    def __init__(
        self, model: "KernelRidge", data: PathData, values: Sequence[Any], train: Indices
    ) -> None:
        self._model, self._data, self._train, X, y = model, data, train, data.X, data.y
        if data.splits is not None:
            X, y = take_rows(model, X, train), _safe_indexing(y, train)
        self._points = inputs.checked_points(model, X, fitting=True)
        weights = inputs.checked_weights(data.sample_weight, inputs.row_count(data.X))[train]
        own = model._training_data(self._points, y, weights)
        self._kernel = model._training_kernel(own)
        self.kept, self.shape = np.flatnonzero(weights), (-1, *own.target.shape[1:])
        if len(self.kept) < 2:
            raise NoFastPath
        own = replace(own, target=own.target[self.kept].astype(float), weights=weights[self.kept])
        self.problems = [model.set_params(alpha=alpha)._problem(own) for alpha in values]

    @single_threaded_blas()
    def path(self) -> RidgePath:
        self._data.pool.check(deadline := self._data.deadline)
        kernel, pool = self._model._or_function(self._kernel), ThreadPool(self._data.pool.threads)
        gram = gathered_gram_of(kernel, self._points, self.kept, pool, Memory(None), True, deadline)
        return RidgePath(gram, self.problems[0], deadline)

    def block(self, rows: Indices) -> Floats:
        """K between these rows of the data and the training rows that have weight."""
        model, deadline = self._model, self._data.deadline
        X = take_rows(model, self._data.X, rows, self._train)
        points = inputs.checked_points(model, X, fitting=False)
        if is_precomputed(model):
            return np.asarray(as_dense(points[:, self.kept]), float)
        centers = self._points[self.kept]
        if self._kernel is None:
            return model._pairwise(points, centers, deadline)
        block = np.empty((points.shape[0], len(self.kept)))
        for part in chunks(len(block)):
            self._data.pool.check(deadline)
            block[part] = self._kernel(points[part], centers)
        return inputs.checked_block(block, (len(block), len(self.kept)))
