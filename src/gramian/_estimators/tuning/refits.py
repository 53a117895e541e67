"""Ordinary fits, one after another: the way for whatever shares no work."""

import inspect
import math
from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from gramian._estimators.svm import BaseSVM
from gramian._estimators.tuning.folds import Data, Fold, is_ours, last_step
from gramian._estimators.tuning.resources import Resources
from gramian._estimators.tuning.scoring import Answers, Reply
from gramian.kernels import Kernel


class Refitter:
    """Fits one copy of an estimator again and again, each time from its last solution if it can."""

    def __init__(self, estimator: Any, resources: Resources, patience: float) -> None:
        """`patience` limits an SVM's steps, for each of its rows."""
        self.model, self._resources, self._patience = clone(estimator), resources, patience
        self._is_ours = is_ours(estimator)
        self._given = estimator.get_params(deep=False) if self._is_ours else {}
        if "warm_start" in self._given and _has_one_answer(estimator):
            self.model.warm_start = True
        if "n_jobs" in self._given:
            self.model.n_jobs = resources.workers.threads

    def fit(self, data: Data) -> bool:
        """Whether the fit converged. Raises `Overdue` if the deadline cuts it short."""
        model, resources = self.model, self._resources
        resources.workers.check(resources.deadline)
        if "max_time" in self._given and resources.deadline < math.inf:
            own = self._given["max_time"]
            model.max_time = min(resources.seconds_left(), math.inf if own is None else own)
        if isinstance(model, BaseSVM) and self._given.get("max_iter") == -1:
            model.max_iter = -1 if self._patience == math.inf else int(self._patience * len(data))
        model.fit(*((data.X,) if data.y is None else (data.X, data.y)), **data.fit_params)
        if self._is_ours and hasattr(model, "certificate_") and not model.certificate_.converged:
            resources.workers.check(resources.deadline)
            return False
        return True


def each_row(
    estimator: Any, data: Data, methods: Collection[str], resources: Resources, patience: float
) -> Reply:
    """Refit without each row. The rows of one fit and the next differ in a single place."""
    refitter = Refitter(last_step(estimator), resources, patience)
    model, rows, converged = refitter.model, np.arange(len(data)), True
    classes = np.unique(data.y) if is_classifier(model) else None
    outputs: dict[str, list[Any]] = {name: [] for name in methods if hasattr(model, name)}
    for row in rows:
        fold = Fold.prepared(estimator, data, np.delete(rows, row), rows[[row]])
        converged &= refitter.fit(fold.data.take(fold.train, model))
        left_out = fold.data.take(fold.test, model, fold.train).X
        if classes is not None and len(model.classes_) < len(classes):
            # The columns of the other methods would not line up.
            outputs = {name: found for name, found in outputs.items() if name == "predict"}
        for name, found in outputs.items():
            found.append(getattr(model, name)(left_out))
        resources.advance(1 / len(rows))
    joined = {name: np.concatenate(found) for name, found in outputs.items()}
    return Reply(0, 0, converged, Answers(model, joined, classes))


def _has_one_answer(estimator: Any) -> bool:
    """Whether a fit ends in the same place from any start."""
    kernel = getattr(estimator, "kernel", None)
    if kernel._is_indefinite() if isinstance(kernel, Kernel) else kernel == "sigmoid":
        return False
    default = inspect.signature(type(estimator)).parameters.get("max_iter")
    return default is None or bool(estimator.max_iter == default.default)
