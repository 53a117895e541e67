"""A search's unit of work: one kernel, with a path of values of the regularization, on some folds.

The estimator's `_fit_path` gives what it can, and ordinary fits give the rest.
"""

import contextlib
import inspect
import math
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline

from gramian._estimators.convergence import gathered_warnings
from gramian._estimators.tunable import PathData, Predictions, Tunable, regularization_name
from gramian._gram.memory import cache_bytes
from gramian._runtime.limits import deadline_for_fits
from gramian._runtime.thread_pool import DeadlineExceeded, ThreadPool
from gramian._search.folds import Fold, SearchData, inner_estimators, is_ours, last_step
from gramian._search.results import FoldScore
from gramian._search.scoring import PrecomputedModel, Scoring
from gramian._training.variants import NoFastPath
from gramian._types import Indices
from gramian._validation.inputs import sklearn_lock

#: By the step along the path and the fold. Fits that the deadline cut off are missing.
PathScores = dict[tuple[int, int], FoldScore]


@dataclass(frozen=True)
class Resources:
    """What a path of fits may use."""

    pool: ThreadPool
    #: A reading of `time.monotonic()`.
    deadline: float = math.inf
    #: The paths that run at once, and share the estimator's `cache_size`.
    users: int = 1
    #: For SMO.
    max_steps_per_row: float = math.inf
    #: Is called with the number of further fits that are done.
    advance: Callable[[float], None] = lambda fits: None

    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    @contextlib.contextmanager
    def limits_on(self, estimator: BaseEstimator, smo_steps: float = math.inf) -> Iterator[None]:
        """Our estimators in `estimator` keep to these threads and this deadline, for one fit."""
        replaced = []
        for model in inner_estimators(estimator).values():
            own, changes = vars(model), dict[str, Any]()
            if "n_jobs" in own and self.pool.n_jobs is not None:
                changes["n_jobs"] = self.pool.n_jobs
            if "max_time" in own and self.deadline < math.inf:
                # A meta-estimator may fit in other threads or processes, which only this reaches.
                seconds = math.inf if model.max_time is None else model.max_time
                changes["max_time"] = min(self.seconds_left(), seconds)
            if smo_steps < math.inf and _uses_smo(model) and model.max_iter == -1:
                changes["max_iter"] = int(smo_steps)
            replaced.append((own, {name: own[name] for name in changes}))
            own |= changes
        try:
            with deadline_for_fits(self.deadline):
                yield
        finally:
            for own, before in replaced:
                own |= before


@dataclass(frozen=True)
class RegularizationPath:
    """It pickles, so that it can run on a cluster."""

    #: With all parameters set but the regularization. It may be a pipeline.
    estimator: BaseEstimator
    #: From the smoothest model to the closest fit. An estimator without any has a lone None.
    values: list[Any]
    #: They share their `data`.
    folds: list[Fold]
    scoring: Scoring
    #: scikit-learn's settings belong to the thread that made them.
    config: dict[str, Any] = field(default_factory=get_config)

    @property
    def suits_a_thread(self) -> bool:
        """Whether `run_fast` leaves other threads free to run, and stops when asked."""
        return _uses_smo(last_step(self.estimator))

    def run(self, resources: Resources) -> PathScores:
        return self.complete(*self.run_fast(resources), resources)

    def run_fast(self, resources: Resources) -> tuple[PathScores, str | None]:
        """The scores that the fast path gives, and any unexpected error that ended it."""
        scores: PathScores = {}
        start, seconds, fault = time.perf_counter(), 0.0, None
        try:
            with config_context(**self.config):
                for found in self._fast_path(resources):
                    seconds += time.perf_counter() - start
                    with sklearn_lock() if resources.users > 1 else contextlib.nullcontext():
                        scores[found.step, found.fold] = self._score_or_refusal(found)
                    resources.advance(1)
                    start = time.perf_counter()
        except (NoFastPath, DeadlineExceeded, CancelledError):
            pass
        except Exception as error:
            # A user's kernel or scorer may raise anything. If so, `complete` meets that again in
            # the one fit that it belongs to.
            fault = f"{type(error).__name__}: {error}"
        return {k: replace(own, fit_time=seconds / len(scores)) for k, own in scores.items()}, fault

    def complete(self, known: PathScores, fault: str | None, resources: Resources) -> PathScores:
        """Add the missing scores by ordinary fits, until the deadline."""
        scores: PathScores = {}
        name = path_parameter(model := last_step(self.estimator))
        with config_context(**self.config), contextlib.suppress(DeadlineExceeded):
            for at, fold in enumerate(self.folds):
                refitter = Refitter(model, resources)
                for step, value in enumerate(self.values):
                    if (step, at) not in known:
                        setting = {name: value} if name else {}
                        scores[step, at] = self._refit(refitter, fold, setting)
                        resources.advance(not fold.leaves_one_out)
            if not any(own.error for own in scores.values()):
                scores = {key: replace(own, fallback=fault) for key, own in scores.items()}
        return known | scores

    def _fast_path(self, resources: Resources) -> Iterator[Predictions]:
        """The estimator's `_fit_path`, or `NoFastPath`."""
        model, first, scoring = last_step(self.estimator), self.folds[0], self.scoring
        if first.leaves_one_out:
            splits, applies = None, model is self.estimator
        else:
            wanted = (np.r_[f.test, f.seen] if scoring.on_train else f.test for f in self.folds)
            splits = [(fold.train, rows) for fold, rows in zip(self.folds, wanted, strict=True)]
            applies = scoring.reads_only_predictions and not first.error
        data, params = first.data, dict(first.data.fit_params)
        weights, labels_only = params.pop("sample_weight", None), scoring.methods == ("predict",)
        if params or not (applies and is_ours(model) and isinstance(model, Tunable)):
            raise NoFastPath
        max_bytes = cache_bytes(getattr(model, "cache_size", None)) / resources.users
        limits = resources.pool, resources.deadline, max_bytes, resources.max_steps_per_row
        request = PathData(data.X, data.y, weights, splits, labels_only, *limits)
        copy: Tunable = clone(model)
        return copy._fit_path(request, self.values)

    def _refit(self, refitter: "Refitter", fold: Fold, setting: dict[str, Any]) -> FoldScore:
        if fold.error:
            return self._failed(fold.error)
        start = time.perf_counter()
        try:
            if fold.leaves_one_out:
                methods = self.scoring.methods
                found = refitter.without_each_row(self.estimator, fold.data, methods, setting)
                score = self._score_predictions(found)
            else:
                data = fold.data.take(fold.train, last_step(self.estimator))
                converged = refitter.fit(data, **setting)
                score = self._score_fold(fold, refitter.model, refitter.model, converged)
            return replace(score, fit_time=time.perf_counter() - start - score.score_time)
        except DeadlineExceeded:
            raise
        except Exception as error:
            return self._failed(error)

    def _failed(self, error: Exception) -> FoldScore:
        if self.scoring.raises:
            raise error
        # A traceback would keep the fit's arrays alive.
        return FoldScore(error=error.with_traceback(None))

    def _score_or_refusal(self, found: Predictions) -> FoldScore:
        try:
            return self._score_predictions(found)
        except ValueError as error:
            # The metric refuses these predictions, and would refuse those of ordinary fits.
            return self._failed(error)

    def _score_predictions(self, found: Predictions) -> FoldScore:
        def model_of(rows: slice) -> PrecomputedModel:
            outputs = {method: values[rows] for method, values in found.outputs.items()}
            return PrecomputedModel(last_step(self.estimator), outputs, found.classes)

        tested = len((fold := self.folds[found.fold]).test)
        for_train = model_of(slice(tested, None)) if self.scoring.on_train else None
        return self._score_fold(fold, model_of(slice(tested)), for_train, found.converged)

    def _score_fold(
        self, fold: Fold, for_test: BaseEstimator, for_train: BaseEstimator, converged: bool
    ) -> FoldScore:
        start, test = time.perf_counter(), self._score(for_test, fold, fold.test)
        train = self._score(for_train, fold, fold.seen) if self.scoring.on_train else None
        return FoldScore(test, train, 0.0, time.perf_counter() - start, converged)

    def _score(self, model: BaseEstimator, fold: Fold, rows: Indices) -> Any:
        if isinstance(model, PrecomputedModel):
            return self.scoring(model, fold.data.with_X(fold.data.X, rows))
        if self.scoring.reads_only_predictions or fold.preprocessing is None or fold.raw is None:
            return self.scoring(model, fold.data.take(rows, model, fold.train))
        # A user's function expects the whole pipeline, and the rows as they were given.
        whole = Pipeline([*fold.preprocessing.steps, (self.estimator.steps[-1][0], model)])
        raw, origins = fold.raw
        return self.scoring(whole, raw.take(origins[rows], whole, origins[fold.train]))


class Refitter:
    """Fits an estimator again and again, from its last solution where that alters nothing."""

    def __init__(self, estimator: BaseEstimator, resources: Resources) -> None:
        self._estimator, self._resources = estimator, resources
        self._given = estimator.get_params(deep=False) if is_ours(estimator) else {}
        #: The last fit.
        self.model: BaseEstimator = None

    def fit(self, data: SearchData, **setting: Any) -> bool:
        """Whether the fit converged. Raises `DeadlineExceeded` if the deadline cuts it short."""
        resources = self._resources
        resources.pool.check(resources.deadline)
        if self._may_start_warm():
            self.model.warm_start = True
        else:
            self.model = clone(self._estimator)
        model = self.model.set_params(**setting) if setting else self.model
        steps = resources.max_steps_per_row * len(data)
        with resources.limits_on(model, steps), gathered_warnings() as unconverged:
            model.fit(*data.arguments, **data.fit_params)
        if unconverged:
            resources.pool.check(resources.deadline)
        return not unconverged

    def without_each_row(
        self, whole: BaseEstimator, data: SearchData, methods: Collection[str], setting: Any
    ) -> Predictions:
        """Leave-one-out. `whole` is the estimator, or the pipeline that ends in it."""
        model, rows, converged = self._estimator, np.arange(len(data)), True
        # With several labels for each row, each has classes of its own.
        has_one_label = is_classifier(model) and np.shape(data.y)[1:] in ((), (1,))
        classes = np.unique(data.y) if has_one_label else None
        outputs: dict[str, list[Any]] = {name: [] for name in methods if hasattr(model, name)}
        for row in rows:
            if not row or getattr(model, "_warm_start_leaks", False):
                self.model = None
            fold = Fold.prepared(whole, data, np.delete(rows, row), rows[[row]])
            converged &= self.fit(fold.data.take(fold.train, model), **setting)
            left_out = fold.data.take(fold.test, model, fold.train).X
            if classes is not None and len(self.model.classes_) < len(classes):
                # The columns of the other methods would not line up.
                outputs = {name: found for name, found in outputs.items() if name == "predict"}
            for name, found in outputs.items():
                found.append(getattr(self.model, name)(left_out))
            self._resources.advance(1 / len(rows))
        joined = {name: np.concatenate(found) for name, found in outputs.items()}
        return Predictions(0, 0, joined, classes, converged)

    def _may_start_warm(self) -> bool:
        """Whether the next fit ends in the same place from any start.

        Otherwise it would remember the last one, which may have seen its test rows.
        """
        given, certificate = self._given, getattr(self.model, "certificate_", None)
        # Without a dual, the problem is not known to be convex.
        if "warm_start" not in given or certificate is None or certificate.dual is None:
            return False
        default = inspect.signature(type(self.model)).parameters.get("max_iter")
        return (
            (default is None or given["max_iter"] == default.default)
            and given.get("max_time") is None
            and not isinstance(given.get("random_state"), np.random.RandomState)
        )


def path_parameter(estimator: BaseEstimator) -> str | None:
    """A user's subclass may do anything in `fit`, so its candidates form no path."""
    return regularization_name(estimator) if is_ours(estimator) else None


def _uses_smo(estimator: BaseEstimator) -> bool:
    return isinstance(estimator, Tunable) and estimator._uses_smo
