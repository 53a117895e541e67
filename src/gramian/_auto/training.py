"""From a `ModelSpec` to a model: tuning, the fit itself, and its cross-validation.

The winner's own cross-validated score is the best of many noisy ones, and so too good (Cawley and
Talbot, JMLR 11, 2010). Each fold is therefore scored by a candidate that its rows did not choose.
"""

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline

from gramian import SVC, KernelRidge, KernelSearchCV, NuSVC, leave_one_out
from gramian._auto.calibration import calibrated, with_probabilities
from gramian._auto.data import RawData, TargetKind
from gramian._auto.folds import DEFAULT_FOLDS, LOO, Folds, Split, shuffled
from gramian._auto.metrics import SCORERS
from gramian._auto.model import TableModel
from gramian._auto.spec import ModelSpec, features, standardized_target, takes
from gramian._auto.validation import HeldOutRows, out_of_fold, seconds_until
from gramian._estimators.convergence import gathered_warnings
from gramian._runtime.progress import bar
from gramian._tables.wording import notice
from gramian._types import Indices, Matrix

# Of `max_time`. The rest is for the model itself, and then for its cross-validation.
TUNING_SHARE = 0.6
#: These belong to the run, not to the model.
IDLE = {"verbose": False, "n_jobs": None, "max_time": None}

# Features that are prepared anew without each row cost each candidate a fit for each row.
MAX_ROWS_TO_TUNE_BY_LOO = 200
# A fold's rows train the other folds' models, which leaves their choice a third of the winner's
# luck. On coin flips that is five points of accuracy at 30 rows, and two at 100.
MAX_ROWS_TO_NEST, INNER_FOLDS = 100, 3

Candidate = dict[str, float]
#: A candidate, and the held-out rows without which it was chosen.
Choice = tuple[ModelSpec, Indices]


@dataclass(frozen=True)
class Tuning:
    search: KernelSearchCV
    #: Rounded as they are printed, so that giving them makes the very same model.
    best: Candidate
    #: The best comes first, and has all the rows that no other has.
    choices: list[Choice]


@dataclass(frozen=True)
class TrainingResult:
    model: TableModel
    tuning: Tuning | None
    #: Each row's prediction by a model that it neither trained nor chose.
    out_of_fold: HeldOutRows | None
    folds: Folds | None
    fit_seconds: float
    cv_seconds: float


def fit(
    spec: ModelSpec,
    data: RawData,
    folds: Folds | None,
    tune_by: str | None,
    max_time: float | None,
    *,
    scores_probabilities: bool,
) -> TrainingResult:
    """Without a metric to tune by, the model is fitted as it is specified.

    With a threshold or `scores_probabilities`, out-of-fold rows of two classes get probabilities.
    """
    start, seconds, tuning = monotonic(), math.inf if max_time is None else max_time, None
    if folds and tune_by:
        with bar("Tuning") as progress:
            tuning = _tune(spec, data, folds, tune_by, start + TUNING_SHARE * seconds, progress)
    fit_start, deadline, held = monotonic(), start + seconds, None
    best = spec.with_values(tuning.best if tuning else {})
    model = best.fit(data, verbose=True, max_time=seconds_until(deadline))
    model._estimator.set_params(**{k: v for k, v in IDLE.items() if takes(spec.estimator, k)})
    fit_seconds = monotonic() - fit_start
    if folds:
        choices = tuning.choices if tuning else [(best, np.arange(len(data)))]
        calibrates = len(data.classes) == 2 and bool(data.goal or scores_probabilities)
        model, held = _cross_validate(model, choices, data, folds, deadline, calibrates)
    cv_seconds = monotonic() - start - fit_seconds
    return TrainingResult(model, tuning, held, folds, fit_seconds, cv_seconds)


def _cross_validate(
    model: TableModel,
    choices: list[Choice],
    data: RawData,
    folds: Folds,
    deadline: float,
    calibrates: bool,
) -> tuple[TableModel, HeldOutRows | None]:
    """The model as the first choice's predictions calibrate it, and each choice's for its rows.

    A candidate whose rows get probabilities runs on the other folds too, to be calibrated there.
    """
    (best, _), *rivals = choices
    runs = [(spec, folds if calibrates else folds.testing(rows)) for spec, rows in rivals]
    total = len(folds) + sum(len(own) for _, own in runs)
    with bar("Validating") as progress:
        advance = (progress(done / total) for done in itertools.count(1)).__next__
        if (first := _validate(best, folds, data, deadline, advance)) is None:
            return model, None
        found = [first, *(_validate(spec, own, data, deadline, advance) for spec, own in runs)]
    model, parts = calibrated(model, data, first, folds), []
    for number, ((_, rows), held) in enumerate(zip(choices, found, strict=True)):
        if held is None:
            continue
        if calibrates and model._platt is not None:
            held = with_probabilities(model, data, held, folds)
        parts.append(replace(held, candidates=held.candidates + number)[np.isin(held.rows, rows)])
    scored = HeldOutRows.joined(parts)
    return model, scored if len(scored.rows) else None


class _Preprocessing(TransformerMixin, BaseEstimator):
    """A model's preprocessing as a pipeline's step, so that a search fits it in each fold."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    def __sklearn_clone__(self) -> Self:
        """The usual clone would copy the layout's vocabularies."""
        return type(self)(self.spec)

    def fit(self, inputs: Any, y: Any = None) -> Self:
        self.fitted_ = self.spec.preprocessing(inputs)
        return self

    def transform(self, inputs: Any) -> Matrix:
        return features(self.fitted_, inputs)


def _tune(
    spec: ModelSpec,
    data: RawData,
    folds: Folds,
    metric: str,
    deadline: float,
    progress: Callable[[float], None],
) -> Tuning:
    seed = spec.parameters["random_state"]

    def search(own: RawData, cv: list[Split] | str, shown: bool = False) -> KernelSearchCV:
        return _search(spec, own, cv, metric, deadline, progress if shown else None)

    splits = folds.splits or shuffled(data, folds.groups, None, seed)
    cv: list[Split] | str = splits
    if len(folds.left_out) == len(data) and not spec.preprocesses:
        cv = LOO
    elif len(folds.left_out) > MAX_ROWS_TO_TUNE_BY_LOO:
        notice(
            f"Fitting anew without each of {len(folds):,} rows or groups is too slow for a search, "
            f"so {DEFAULT_FOLDS} folds choose the parameters, and leave-one-out scores them."
        )
    elif len(folds.left_out):
        cv = LOO if len(folds) == len(data) else list(folds)
    whole = search(data, cv, shown=True)
    candidates, owners = [_values(whole.best_params_, data)], np.zeros(len(data), np.int64)
    table = (whole if cv is splits else search(data, splits)).cv_results_
    scores = np.array([table[f"split{fold}_test_score"] for fold in range(len(splits))])
    is_finalist = table["n_resources"] == table["n_resources"].max()
    scores = np.where(is_finalist & ~np.isnan(scores), scores, -np.inf)
    # Forward folds share no pair of a training row and a scored one, and need no nesting.
    nests = len(data) <= MAX_ROWS_TO_NEST and not folds.dependence.time
    for fold, (train, test) in enumerate(splits):
        chosen = table["params"][np.delete(scores, fold, axis=0).sum(axis=0).argmax()]
        if nests and seconds_until(deadline) != 0:
            with contextlib.suppress(ValueError), gathered_warnings():
                inner = shuffled(known := data.take(train), folds.groups[train], INNER_FOLDS, seed)
                chosen = search(known, inner).best_params_
        if (values := _values(chosen, data)) not in candidates:
            candidates.append(values)
        owners[test] = candidates.index(values)
    choices = [
        (spec.with_values(values), np.flatnonzero(owners == number))
        for number, values in enumerate(candidates)
    ]
    return Tuning(whole, candidates[0], choices)


def _search(
    spec: ModelSpec,
    data: RawData,
    cv: list[Split] | str,
    metric: str,
    deadline: float,
    progress: Callable[[float], None] | None,
) -> KernelSearchCV:
    X, y = features(spec.preprocessing(data.inputs), data.inputs), standardized_target(data)[0]
    estimator = spec.unfitted(X, data)
    if data.kind is TargetKind.CLASSES:
        # Scorers take the class 1 for the positive one.
        y = np.unique(np.asarray(y), return_inverse=True)[1]
        y = y if data.positive else 1 - y
    if spec.preprocesses:
        estimator = Pipeline([("prepare", _Preprocessing(spec)), ("model", estimator)])
        X = data.inputs
    search = KernelSearchCV(
        estimator,
        scoring=SCORERS[metric],
        cv=cv,
        refit=False,
        max_time=seconds_until(deadline),
        n_jobs=spec.parameters.get("n_jobs"),
        random_state=spec.parameters["random_state"],
    )
    fixed = {*spec.parameters, *([] if spec.open_width else ["kernel"])}
    weights = {} if data.weights is None else {"sample_weight": data.weights}
    return search._fit(X, y, weights, fixed=fixed, progress=progress)


def _values(candidate: dict[str, float], data: RawData) -> Candidate:
    values = {key.rpartition("__")[2]: value for key, value in candidate.items()}
    if "lam" in values:
        values["alpha"] = values.pop("lam") * data.row_weights.sum()
    return {name: float(f"{value:.4g}") for name, value in values.items()}


def _validate(
    spec: ModelSpec, folds: Folds, data: RawData, deadline: float, advance: Callable[[], None]
) -> HeldOutRows | None:
    """`out_of_fold`, but single rows are left out by the estimator's exact shortcut, if any."""
    parts = []
    if len(folds.left_out) and deadline == math.inf and _has_shortcut(spec, data):
        alone = np.bincount(folds.groups)[folds.left_out] == 1
        parts.append(_leave_one_out(spec, data)[np.isin(folds.groups, folds.left_out[alone])])
        folds = replace(folds, left_out=folds.left_out[~alone])
    parts += out_of_fold(spec.fit, folds, data, deadline, advance)
    return HeldOutRows.joined(parts) if parts else None


def _has_shortcut(spec: ModelSpec, data: RawData) -> bool:
    """Whether leaving out a row changes neither the features, the kernel nor the classes."""
    if spec.preprocesses or spec.open_width or "n_centers" in spec.parameters:
        return False
    if data.kind is TargetKind.REGRESSION:
        # The others' parameters are in units of the target's spread, which a row does change.
        return spec.estimator is KernelRidge
    sizes = np.unique(np.asarray(data.y), return_counts=True)[1]
    return spec.estimator in (SVC, NuSVC) and bool(sizes.min() > 1)


def _leave_one_out(spec: ModelSpec, data: RawData) -> HeldOutRows:
    X, y, classes = data.inputs, np.asarray(data.y), data.classes
    estimator = spec.unfitted(X, data, decision_function_shape="ovo")
    if data.kind is TargetKind.REGRESSION:
        means = (y.sum() - y) / (len(y) - 1)
        return HeldOutRows.unscored(data, classes, leave_one_out(estimator, X, y), means)
    owners = classes.searchsorted(y)
    values = leave_one_out(estimator, X, y, method="decision_function")
    commonest = classes[(np.bincount(owners) - np.eye(len(classes))).argmax(axis=1)[owners]]
    pairs = -values[:, None] if values.ndim == 1 else values
    return HeldOutRows.classified(data, classes, classes, [pairs], commonest)
