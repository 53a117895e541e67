"""The automatic search: a coarse grid on few rows, then the best and their neighbors on more.

The rounds are successive halving (Jamieson & Talwalkar, AISTATS 2016), with the rows as the budget.
Within a round, a pattern search moves the best candidate (Hooke & Jeeves, JACM 8, 1961).
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.multiclass import type_of_target

from gramian._estimators.convergence import gathered_warnings
from gramian._estimators.tunable import (
    SearchAxis,
    SearchSpace,
    Tunable,
    round_for_print,
    unknown_parameters,
)
from gramian._runtime.limits import deadline_for_fits
from gramian._search import folds
from gramian._search.evaluator import Evaluator, RowSubset
from gramian._search.folds import Candidate, Fold, SearchData, Split, inner_estimators
from gramian._search.progress import SearchProgress
from gramian._search.results import Evaluation, metric_names
from gramian._types import Floats, Indices
from gramian._validation import inputs

#: A step on each axis.
GridPoint = tuple[int, ...]

# Each round has this many times the rows of the last. The first has this many for each class.
GROWTH, ROWS_PER_CLASS = 4, 40
# A round on a subset tests each fold on at least this many rows, and keeps this many of each class.
TEST_ROWS, LEAST_OF_A_CLASS = 2000, 10
# The candidates that go on to a round of few rows, and to one of many.
SURVIVORS, SURVIVORS_OF_MANY = 6, 2
# Up to this many rows, a round tries all neighbors, and the last one takes half steps too.
FEW_ROWS = 6000
# An SVM that needs more steps than this for each row is in a hopeless corner.
MAX_STEPS_PER_ROW = 100.0
# A pattern search goes on while it gains this share of the best score's standard error.
MIN_GAIN = 0.1
MAX_MOVES = 12
# The folds that choose the candidates for leave-one-out.
SCREENING_FOLDS = 5
# For the time left: a fit's time grows as this power of its rows, and a round adds this many.
COST_POWER, EXPECTED_CANDIDATES = 1.5, 10


class AutomaticSearch:
    def __init__(
        self,
        final: Evaluator,
        metric: str,
        fixed: Collection[str],
        random: Any,
        progress: SearchProgress,
    ) -> None:
        self._metric, self._progress = metric, progress
        limited = replace(final.resources, max_steps_per_row=MAX_STEPS_PER_ROW)
        self._final = self._folded = replace(final, resources=limited)
        self._labels = _labels(final.estimator, final.data.y, len(final.data))
        self._priority = _priorities(self._labels, random)
        if (splits := final.splits) is None:
            splits = _screening_splits(self._labels, self._priority)
            self._folded = replace(self._final, splits=splits)
        self._space = self._search_space(self._folded.first_fold(), fixed)
        self._axes = self._space.axes
        estimator = folds.configured(final.estimator, self._space.settings)
        self._final.estimator = self._folded.estimator = estimator
        self._test_share = TEST_ROWS / max(len(test) for _, test in splits)
        #: Each candidate's evaluation in the last round that it reached, and those of this round.
        self._all: dict[GridPoint, Evaluation] = {}
        self._round: dict[GridPoint, Evaluation] = {}
        self._evaluator: Evaluator = self._folded
        self._subset: RowSubset | None = None

    def run(self) -> list[Evaluation]:
        rounds, points = self._rounds(), self._first_points()
        counts = [len(points) + EXPECTED_CANDIDATES] + [EXPECTED_CANDIDATES] * (len(rounds) - 1)
        costs = [
            n * e.rows(subset) ** COST_POWER for n, (e, subset) in zip(counts, rounds, strict=True)
        ]
        for number, (evaluator, subset) in enumerate(rounds):
            self._evaluator, self._subset = evaluator, subset
            self._progress.begin(costs[number] / sum(costs), counts[number] * evaluator.fold_count)
            is_small = evaluator.rows(subset) <= FEW_ROWS
            if number:
                points = self._ranking()[: SURVIVORS if is_small else SURVIVORS_OF_MANY]
            self._round = {}
            self._try(points)
            if number and not self._round[points[0]].is_complete:
                # The best so far has no score here to compare the others with.
                break
            if evaluator.splits is not None or self._space.has_closed_form:
                self._pattern_search(2, is_small)
                if is_small and subset is None:
                    self._pattern_search(1, all_around=True)
            done = {point: own for point, own in self._round.items() if own.is_complete}
            if evaluator.splits is None:
                # Scores on folds have no place among those of leave-one-out.
                self._all = {}
            self._all |= done or self._round
            if not evaluator.resources.seconds_left():
                break
        # Of equal scores the first is chosen.
        return [self._all[point] for point in sorted(self._all, key=_tie_break)]

    def _search_space(self, fold: Fold, fixed: Collection[str]) -> SearchSpace:
        """The product of the spaces of all our estimators in the last step."""
        whole = self._final.estimator
        last, outer = folds.last_step(whole), folds.last_prefix(whole)
        axes, settings, spaces = [], dict[str, Any](), []
        for prefix, model in (inner_estimators(last) or {"": last}).items():
            if not isinstance(model, Tunable):
                raise unknown_parameters(model)
            with deadline_for_fits(self._final.resources.deadline):
                data = _data_seen_by(prefix, last, fold.data.take(fold.train, last))
                weights = inputs.checked_weights(data.fit_params.get("sample_weight"), len(data))
                spaces.append(own := clone(model)._search_space(data.X, data.y, weights, fixed))
            # A subclass may take fewer parameters.
            names, prefix = model.get_params().keys(), outer + prefix
            axes += [replace(a, name=prefix + a.name) for a in own.axes if a.name in names - fixed]
            settings |= {prefix + name: own.settings[name] for name in own.settings.keys() & names}
        has_closed_form = folds.is_ours(whole) and own.has_closed_form
        return SearchSpace(axes, settings, min(s.min_rows for s in spaces), has_closed_form)

    def _rounds(self) -> list[tuple[Evaluator, RowSubset | None]]:
        evaluator, fewest = self._folded, self._space.min_rows
        if is_classifier(evaluator.estimator):
            fewest = max(fewest, ROWS_PER_CLASS * (self._labels.max() + 1))
        rounds: list[tuple[Evaluator, RowSubset | None]] = [(evaluator, None)]
        share = 1 / GROWTH
        while share * evaluator.rows() >= fewest:
            rounds.insert(
                0, (evaluator, RowSubset(self._priority, share, max(share, self._test_share)))
            )
            share /= GROWTH
        return rounds if evaluator is self._final else [*rounds, (self._final, None)]

    def _first_points(self) -> list[GridPoint]:
        """Every regularization with every width. The axes of one role move together."""
        roles = ("width", "ratios", "regularization")
        counts = (
            max((len(axis.first_steps) for axis in self._axes if axis.role == role), default=1)
            for role in roles
        )
        grid = (dict(zip(roles, at, strict=True)) for at in itertools.product(*map(range, counts)))
        return [
            tuple(axis.first_steps[: 1 + at.get(axis.role, 0)][-1] for axis in self._axes)
            for at in grid
        ]

    def _pattern_search(self, stride: int, all_around: bool) -> None:
        """Move to the best neighbor while that pays. This is what widens a range at its edge."""
        for _ in range(MAX_MOVES):
            best = self._ranking()[0]
            self._try(self._neighbors(best, stride, all_around))
            before, after = (self._scores(point) for point in (best, self._ranking()[0]))
            if not after.mean() - before.mean() > MIN_GAIN * after.std() / np.sqrt(len(after)):
                return

    def _neighbors(self, point: GridPoint, stride: int, all_around: bool) -> list[GridPoint]:
        regularization, width = (
            np.array([axis.role == role for axis in self._axes], int)
            for role in ("regularization", "width")
        )
        # Good candidates lie along a line, on which a narrower kernel makes up for more
        # regularization (Keerthi & Lin, Neural Computation 15, 2003). More rows favor the narrower.
        moves = [regularization, -regularization, width, width - regularization]
        if all_around:
            units = np.eye(len(point), dtype=int)
            moves += [*units, *-units, -width, regularization - width]
            moves += [regularization + width, -regularization - width]
        return [tuple((point + stride * move).astype(int).tolist()) for move in moves]

    def _try(self, points: Iterable[GridPoint]) -> None:
        new = {}
        for point in points:
            steps = list(zip(self._axes, point, strict=True))
            if point not in self._round and all(step in axis.values for axis, step in steps):
                new[point] = _candidate(steps)
        self._round.update(zip(new, self._evaluator(list(new.values()), self._subset), strict=True))

    def _scores(self, point: GridPoint) -> Floats:
        # Of the metrics that a function returns, the first decides unless another is named.
        names = metric_names([self._round[point]]) or [self._metric]
        metric = self._metric if self._metric in names else names[0]
        return self._round[point].scores(metric)

    def _ranking(self) -> list[GridPoint]:
        """This round's points, best first. Those that did not converge follow all that did."""

        def badness(point: GridPoint) -> tuple[Any, ...]:
            mean, converged = self._scores(point).mean(), self._round[point].converged
            failed = math.isnan(mean)
            return failed, not converged, 0 if failed else -mean, _tie_break(point)

        return sorted(self._round, key=badness)


def _candidate(steps: list[tuple[SearchAxis, int]]) -> Candidate:
    factors = defaultdict(list)
    for axis, step in steps:
        factors[axis.name].append(axis.values[step])
    rounded = np.vectorize(round_for_print)
    return {name: rounded(math.prod(own)) if own[1:] else own[0] for name, own in factors.items()}


def _tie_break(point: GridPoint) -> tuple[int, int]:
    """Nearest the center of the ranges, and then smoothest."""
    return sum(map(abs, point)), sum(point)


def _screening_splits(labels: Indices, priority: Floats) -> list[Split]:
    """Shuffled folds, stratified for a classifier."""
    rows = np.lexsort((priority, labels))
    tests = [np.sort(rows[n::SCREENING_FOLDS]) for n in range(min(len(rows), SCREENING_FOLDS))]
    return [(np.setdiff1d(rows, test), test) for test in tests]


def _labels(estimator: BaseEstimator, y: Any, count: int) -> Indices:
    """Each row's class, or zeros unless the rows have one each."""
    if is_classifier(estimator) and type_of_target(y) in ("binary", "multiclass"):
        return np.unique(np.ravel(y), return_inverse=True)[1]
    return np.zeros(count, np.int64)


def _priorities(labels: Indices, random: Any) -> Floats:
    """A number under one for each row. The rows under any share are a stratified sample."""
    order = random.permutation(count := len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    sizes, priority = np.bincount(labels), np.empty(count)
    places = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    priority[order] = np.where(places < LEAST_OF_A_CLASS, 0, places / np.repeat(sizes, sizes))
    return priority


class _Reached(BaseException):
    """Ends a wrapper's fit. Cross-validation would take an `Exception` for a failed fold."""


def _data_seen_by(prefix: str, wrapper: BaseEstimator, data: SearchData) -> SearchData:
    """What the inner estimator gets in its first fit: scaled rows, say, or one of the targets.

    Each wrapper prepares these in its own way, so the wrapper is run until that fit begins.
    """
    if not prefix:
        return data
    inner = inner_estimators(wrapper := clone(wrapper))[prefix]

    @functools.wraps(type(inner).fit)
    def fit(self: Any, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> None:
        raise _Reached(SearchData.of(X, y, {"sample_weight": sample_weight}, {}))

    inner.__class__ = type(type(inner).__name__, (type(inner),), {"fit": fit})
    try:
        with parallel_config(backend="sequential"), gathered_warnings():
            wrapper.fit(*data.arguments, **data.fit_params)
    except _Reached as reached:
        seen: SearchData = reached.args[0]
        return seen
    raise ValueError(f"{wrapper!r} never fits its {prefix[:-2]}, so there is nothing to tune.")
