"""Cross-validating one recipe, with everything that it fits fitted anew in each fold."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian import leave_one_out
from gramian._cli.options import Model, Task
from gramian._cli.sample import Sample
from gramian._cli.train.deadline import Deadline
from gramian._cli.train.folds import Folds
from gramian._cli.train.held_out import HeldOut, by_class
from gramian._cli.train.progress import time_left_bar
from gramian._cli.train.recipe import Recipe
from gramian._tables.wording import notice


def out_of_fold(
    recipe: Recipe, sample: Sample, folds: Folds, classes: NDArray[Any], deadline: Deadline
) -> HeldOut | None:
    """The predictions of the folds that finish in time, if any does."""
    if folds.splits is None and deadline.left() is None and _has_shortcut(recipe, sample):
        return _each_row(recipe, sample, classes)
    parts: list[HeldOut] = []
    faults: list[str] = []
    late = f"--max-time ended cross-validation after {{:,}} of {len(folds):,} folds."
    with time_left_bar("Validating") as progress, warnings.catch_warnings(action="ignore"):
        for done, (train, test) in enumerate(folds):
            if deadline.passed:
                faults.append(late.format(done))
                break
            training = sample.take(train)
            try:
                model = recipe.fit(training, probability=False, max_time=deadline.left())
                part = HeldOut.of(model, sample.take(test), training, classes)
            except ValueError as error:
                # The model itself is fitted by now, and must not be lost over a fold.
                faults.append(f"Cross-validation goes without a fold that failed: {error}")
                continue
            if not model.certificate_.converged:
                if deadline.passed:
                    faults.append(late.format(done))
                    break
                faults.append("The fit of a fold did not converge, so its score may be off.")
            parts.append(part)
            progress((done + 1) / len(folds))
    for fault in dict.fromkeys(faults):
        notice(fault)
    return HeldOut.joined(parts) if parts else None


def _has_shortcut(recipe: Recipe, sample: Sample) -> bool:
    """Whether leaving out a row changes neither the features, the kernel nor the classes."""
    if recipe.preprocesses or recipe.kernel.open_width or "n_centers" in recipe.parameters:
        return False
    if recipe.family.task is Task.QUANTITIES:
        # The others' parameters are in units of the target's spread, which a row does change.
        return recipe.family.model is Model.RIDGE
    sizes = np.unique(np.asarray(sample.y), return_counts=True)[1]
    return recipe.family.model is not Model.RIDGE and bool(sizes.min() > 1)


def _each_row(recipe: Recipe, sample: Sample, classes: NDArray[Any]) -> HeldOut:
    X, y, count = sample.inputs, np.asarray(sample.y), len(sample)
    estimator = recipe.estimator(X, sample, probability=False)
    predicted, weights = leave_one_out(estimator, X, y), np.ones(count)
    if recipe.family.task is Task.QUANTITIES:
        means = (y.sum() - y) / (count - 1)
        return HeldOut(y, weights, predicted, means, np.empty((count, 0)), classes)
    owners = classes.searchsorted(y)
    commonest = (np.bincount(owners) - np.eye(len(classes))).argmax(axis=1)
    scores = by_class(leave_one_out(estimator, X, y, method="decision_function"))
    return HeldOut(y, weights, predicted, classes[commonest[owners]], scores, classes)
