"""Choosing the parameters that the flags left open."""

import shlex
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline

from gramian import KernelSearchCV
from gramian._cli.models import flag
from gramian._cli.options import Task
from gramian._cli.sample import Sample
from gramian._cli.train.folds import DEFAULT_FOLDS, LOO, Folds, make_folds
from gramian._cli.train.metrics import METRICS
from gramian._cli.train.progress import time_left_bar
from gramian._cli.train.recipe import Recipe
from gramian._tables.wording import notice
from gramian._types import Indices, Matrix
from gramian.kernels._expression import kernel_text

# Features that are prepared anew without each row cost each candidate a fit for each row.
MAX_ROWS_TO_TUNE_BY_LOO = 200


@dataclass(frozen=True)
class Tuned:
    recipe: Recipe
    #: Added to the command, these give the same model without a search.
    flags: str
    search: KernelSearchCV


class _Preparation(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The recipe's preprocessing as a pipeline's step. Its input is a column of row numbers."""

    def __init__(self, recipe: Recipe, sample: Sample) -> None:
        self.recipe, self.sample = recipe, sample

    def __sklearn_clone__(self) -> Self:
        """The usual clone would copy the data."""
        return type(self)(self.recipe, self.sample)

    def fit(self, rows: Indices, y: Any = None) -> Self:
        self.fitted_ = self.recipe.preprocessing(self.sample.take(rows[:, 0]).inputs)
        return self

    def transform(self, rows: Indices) -> Matrix:
        return self.fitted_(self.sample.take(rows[:, 0]).inputs)


def tune(recipe: Recipe, sample: Sample, folds: Folds, metric: str, **running: Any) -> Tuned:
    X = recipe.preprocessing(sample.inputs)(sample.inputs)
    estimator, y = recipe.estimator(X, sample, probability=False), recipe.target(sample)[0]
    if recipe.family.task is Task.CLASSES:
        # Numbered classes make the later of two the positive one, whatever its name.
        y = np.unique(np.asarray(y), return_inverse=True)[1]
    if recipe.preprocesses:
        folds = _affordable(folds, recipe, sample)
        estimator = Pipeline([("prepare", _Preparation(recipe, sample)), ("model", estimator)])
        X = np.arange(len(sample))[:, None]
    search = KernelSearchCV(
        estimator,
        scoring=METRICS[metric].scorer,
        cv=folds.splits or LOO,
        refit=False,
        random_state=recipe.seed,
        **running,
    )
    fixed = {*recipe.parameters, *([] if recipe.kernel.open_width else ["kernel"])}
    weights = {} if sample.weights is None else {"sample_weight": sample.weights}
    with time_left_bar("Tuning") as progress:
        search._fit(X, y, weights, fixed=fixed, progress=progress)
    return _adopt(recipe, search, sample.total_weight)


def _affordable(folds: Folds, recipe: Recipe, sample: Sample) -> Folds:
    if folds.splits is not None or len(sample) <= MAX_ROWS_TO_TUNE_BY_LOO:
        return folds
    notice(
        f"Preparing the features anew without each of {len(sample):,} rows is too slow for a "
        f"search, so {DEFAULT_FOLDS} folds choose the parameters, and leave-one-out scores them."
    )
    return make_folds(sample, recipe.family.task, None, recipe.seed)


def _adopt(recipe: Recipe, search: KernelSearchCV, total_weight: float) -> Tuned:
    """The values are rounded as they are printed, so that the flags give the very same model."""
    best = {key.rpartition("__")[2]: value for key, value in search.best_params_.items()}
    if "lam" in best:
        best["alpha"] = best.pop("lam") * total_weight
    chosen = {name: float(f"{value:.4g}") for name, value in best.items()}
    kernel, width = recipe.kernel, recipe.kernel.open_width or ""
    value = chosen.pop(width, None)
    flags = {flag(name): f"{value:g}" for name, value in chosen.items()}
    if value is not None:
        kernel = kernel.with_width(value)
        is_gamma = width == "gamma"
        flags |= {"--gamma": f"{value:g}"} if is_gamma else {"--kernel": kernel_text(kernel.kernel)}
    tuned = replace(recipe, parameters=recipe.parameters | chosen, kernel=kernel)
    return Tuned(tuned, shlex.join(word for pair in flags.items() for word in pair), search)
