"""Groups candidates into regularization paths, and runs those on threads or on a cluster."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from joblib.parallel import get_active_backend
from sklearn.base import BaseEstimator
from sklearn.utils.parallel import Parallel, delayed

from gramian._estimators.tunable import REGULARIZATION
from gramian._gram.dask.cluster import current_worker
from gramian._runtime.thread_pool import ThreadPool
from gramian._search.folds import (
    Candidate,
    Fold,
    SearchData,
    Split,
    configured,
    last_prefix,
    last_step,
)
from gramian._search.path import PathScores, RegularizationPath, Resources, path_parameter
from gramian._search.results import Evaluation
from gramian._search.scoring import Scoring
from gramian._types import Floats, Indices
from gramian._validation.named_kernels import scales_by_rows

#: A path without its folds, and the candidate at each of its steps.
Group = tuple[RegularizationPath, list[Evaluation]]

# This many folds are prepared, and solved side by side, at a time.
FOLDS_AT_ONCE = 10


@dataclass(frozen=True)
class RowSubset:
    """The rows whose `priority` is under these shares, for training and for testing."""

    priority: Floats
    train: float
    test: float

    def of(self, rows: Indices, origins: Indices, share: float) -> Indices:
        kept = rows[self.priority[origins] < share]
        return kept if len(kept) else rows

    def of_fold(self, fold: Fold, split: Split) -> Fold:
        train, seen = (self.of(rows, split[0], self.train) for rows in (fold.train, fold.seen))
        return replace(fold, train=train, seen=seen, test=self.of(fold.test, split[1], self.test))


@dataclass
class Evaluator:
    estimator: BaseEstimator
    data: SearchData
    #: None leaves out each row in turn.
    splits: list[Split] | None
    scoring: Scoring
    resources: Resources
    _prepared: dict[Hashable, list[Fold]] = field(default_factory=dict, init=False)

    @property
    def fold_count(self) -> int:
        return 1 if self.splits is None else len(self.splits)

    def rows(self, subset: RowSubset | None = None) -> int:
        if self.splits is None:
            return len(self.data) - 1
        trains = (train for train, _ in self.splits)
        return max(len(subset.of(rows, rows, subset.train) if subset else rows) for rows in trains)

    def __call__(
        self, candidates: list[Candidate], subset: RowSubset | None = None
    ) -> list[Evaluation]:
        """Raises ValueError for an unknown parameter before it fits anything."""
        rows = self.rows(subset)
        evaluations = [Evaluation(own, [None] * self.fold_count, rows) for own in candidates]
        for steps, groups in self._groups(evaluations).items():
            for first in range(0, self.fold_count, FOLDS_AT_ONCE):
                if self.resources.seconds_left():
                    folds = self._folds(steps, groups[0][0].estimator, first, subset)
                    self._evaluate(groups, folds, first)
        return evaluations

    def first_fold(self) -> Fold:
        """With the estimator's own earlier steps."""
        if (fold := self._folds(_key({}, ()), self.estimator, 0, None)[0]).error:
            raise fold.error
        return fold

    def _groups(self, evaluations: list[Evaluation]) -> dict[Hashable, list[Group]]:
        """The candidates that differ only in their regularization, by their earlier steps."""
        prefix, alike, groups = last_prefix(self.estimator), defaultdict(list), defaultdict(list)
        for evaluation in evaluations:
            params, estimator = evaluation.params, self.estimator
            if params.keys() & {"steps", prefix.removesuffix("__")}:
                # The candidate brings its own last step.
                estimator = configured(estimator, params)
            name = last_prefix(estimator) + (path_parameter(last_step(estimator)) or "")
            alike[name, name in params, _key(params, params.keys() - {name})].append(evaluation)
        for (name, *_), members in alike.items():
            params = members[0].params
            earlier = [key for key in params if not f"{key}__".startswith(prefix)]
            groups[_key(params, earlier)].append(self._group(members, name))
        return groups

    def _group(self, members: list[Evaluation], name: str) -> Group:
        """From the smoothest model to the closest fit. `name` is that of their regularization."""
        estimator = configured(self.estimator, members[0].params)
        inner = path_parameter(model := last_step(estimator))
        if inner and all(isinstance(own.params.get(name), Real) for own in members):
            members.sort(key=lambda own: REGULARIZATION[inner] * float(own.params[name]))
        values = [own.params.get(name, inner and getattr(model, inner)) for own in members]
        return RegularizationPath(estimator, values, [], self.scoring), members

    def _folds(
        self, steps: Hashable, estimator: BaseEstimator, first: int, subset: RowSubset | None
    ) -> list[Fold]:
        """Some folds, behind the earlier steps with this key. The last ones prepared are kept."""
        if self.splits is None:
            return [Fold.without_each_row(self.data)]
        splits = self.splits[first : first + FOLDS_AT_ONCE]
        if (key := (steps, first)) not in self._prepared:
            self._prepared.clear()
            self._prepared[key] = [self._prepare(estimator, *split) for split in splits]
        folds = self._prepared[key]
        return list(map(subset.of_fold, folds, splits)) if subset else folds

    def _prepare(self, estimator: BaseEstimator, train: Indices, test: Indices) -> Fold:
        try:
            return Fold.prepared(estimator, self.data, train, test, self.scoring.on_train)
        except Exception as error:
            if self.scoring.raises:
                raise
            return Fold(self.data, train, test, train, error=error)

    def _evaluate(self, groups: list[Group], folds: list[Fold], first: int) -> None:
        paths, owners = [], []
        differ = any(fold.error or fold.preprocessing is not None for fold in folds)
        for path, members in groups:
            # Folds share a path only if they see the same points through the same kernel.
            size = 1 if differ or scales_by_rows(last_step(path.estimator)) else len(folds)
            for start in range(0, len(folds), size):
                paths.append(replace(path, folds=folds[start : start + size]))
                owners.append((members, first + start))
        for (members, start), scores in zip(owners, self._run(paths), strict=True):
            for (step, fold), score in scores.items():
                members[step].folds[start + fold] = score

    def _run(self, paths: list[RegularizationPath]) -> list[PathScores]:
        """An SVM's fast path takes one thread. Other work has all threads, in turn."""
        if type(get_active_backend()[0]).__name__ == "DaskDistributedBackend":
            return list(_run_on_cluster(paths, self.resources))
        resources, fast = self.resources, dict[int, tuple[PathScores, str | None]]()
        threaded = [number for number, path in enumerate(paths) if path.suits_a_thread]
        pool = resources.pool
        each = replace(resources, users=min(len(threaded), pool.threads))
        # An error in a user's kernel cancels the other threads. Their work is then done in turn.
        with contextlib.suppress(CancelledError):
            pool.map(lambda n: fast.update({n: paths[n].run_fast(each)}), threaded)
        return [
            path.complete(*fast[number], resources) if number in fast else path.run(resources)
            for number, path in enumerate(paths)
        ]


def _run_on_cluster(paths: list[RegularizationPath], resources: Resources) -> Iterator[PathScores]:
    # A path may wait for its turn, so the deadline travels as a time of day.
    end = time.time() + resources.seconds_left()
    jobs = (delayed(_run_on_worker)(path, end, resources.max_steps_per_row) for path in paths)
    for scores in Parallel(n_jobs=-1, batch_size=1, return_as="generator")(jobs):
        resources.advance(len(scores))
        yield scores


def _run_on_worker(path: RegularizationPath, end: float, max_steps_per_row: float) -> PathScores:
    """Each of a worker's threads runs a path, so a path has one."""
    deadline, worker = time.monotonic() + end - time.time(), current_worker()
    # While a cluster has only one thread, joblib runs its jobs on the client.
    pool, users = (ThreadPool(), 1) if worker is None else (ThreadPool(1), worker.state.nthreads)
    return path.run(Resources(pool, deadline, users, max_steps_per_row))


def _key(params: Candidate, names: Iterable[str]) -> Hashable:
    """A grid gives the same object for the same value, unless it is a number or an array."""
    return frozenset((name, type(params[name]), _identity(params[name])) for name in names)


def _identity(value: Any) -> Any:
    if type(value) is np.ndarray and value.dtype == float:
        return value.shape, value.tobytes()
    return value if isinstance(value, Real | str | np.generic) else id(value)
