"""Carrying out a plan: tuning, the fit itself and cross-validation, within `--max-time`."""

import time
from dataclasses import dataclass, replace

import numpy as np

from gramian._cli.options import Task
from gramian._cli.train.deadline import Deadline
from gramian._cli.train.held_out import HeldOut
from gramian._cli.train.plan import Plan
from gramian._cli.train.recipe import Recipe
from gramian._cli.train.tuning import Tuned, tune
from gramian._cli.train.validation import out_of_fold
from gramian._estimators.predictor import Predictor
from gramian.kernels._expression import kernel_text

# Of --max-time. The rest is for the model itself, and then for its cross-validation.
TUNING_SHARE = 0.6
#: These belong to the run, not to the model.
IDLE = {"verbose": False, "n_jobs": None, "max_time": None}


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    recipe: Recipe
    tuned: Tuned | None
    out_of_fold: HeldOut | None
    fit_seconds: float
    cv_seconds: float


def fit(plan: Plan) -> Fitted:
    recipe, sample, tuned, folded = plan.recipe, plan.problem.sample, None, None
    deadline, jobs = Deadline(recipe.parameters.get("max_time")), recipe.parameters.get("n_jobs")
    start = time.perf_counter()
    if plan.tunes and plan.folds and plan.metric:
        seconds = deadline.left(TUNING_SHARE)
        tuned = tune(recipe, sample, plan.folds, plan.metric, max_time=seconds, n_jobs=jobs)
        recipe = tuned.recipe
    fit_start = time.perf_counter()
    predictor = recipe.fit(sample, verbose=True, max_time=deadline.left())
    fit_seconds = time.perf_counter() - fit_start
    if plan.folds:
        folded = out_of_fold(recipe, sample, plan.folds, plan.problem.classes, deadline)
    cv_seconds = time.perf_counter() - start - fit_seconds
    return Fitted(_to_keep(predictor, plan, folded), recipe, tuned, folded, fit_seconds, cv_seconds)


def _to_keep(predictor: Predictor, plan: Plan, folded: HeldOut | None) -> Predictor:
    problem, kernel, residuals = plan.problem, plan.kernel.kernel, None
    predictor._estimator.set_params(**{k: v for k, v in IDLE.items() if problem.family.takes(k)})
    if folded is not None and problem.family.task is Task.QUANTITIES:
        residuals = np.sort(np.abs(folded.truth - folded.predicted)[folded.weights > 0])
    return replace(
        predictor,
        _base=problem.base,
        _weight=problem.weight,
        _residuals=residuals,
        _kernel=kernel_text(kernel) if kernel._picks_columns() else None,
        _scale=plan.recipe.scale if predictor._encoding else None,
    )
