"""Cross-validating one recipe, with everything that it fits fitted anew in each fold."""

import warnings
from typing import Any

from numpy.typing import NDArray

from gramian._cli.folds import Folds
from gramian._cli.held_out import HeldOut
from gramian._cli.progress import Deadline, time_left_bar
from gramian._cli.recipe import Recipe
from gramian._cli.sample import Sample
from gramian._cli.terminal import warn


def out_of_fold(
    recipe: Recipe,
    sample: Sample,
    folds: Folds,
    classes: NDArray[Any],
    deadline: Deadline,
) -> HeldOut | None:
    """The predictions of the folds that finish in time, if any does."""
    parts: list[HeldOut] = []
    unfinished = 0
    with time_left_bar("Validating") as progress, warnings.catch_warnings(action="ignore"):
        for train, test in folds:
            if deadline.passed:
                break
            training = sample.take(train)
            model = recipe.fit(training, probability=False, max_time=deadline.left())
            if not model.certificate_.converged:
                if deadline.passed:
                    break
                unfinished += 1
            parts.append(HeldOut.of(model, sample.take(test), training, classes))
            progress(len(parts) / len(folds))
    if len(parts) < len(folds):
        warn(f"--max-time ended cross-validation after {len(parts)} of {len(folds)} folds.")
    if unfinished:
        warn(f"The fits of {unfinished} of {len(folds)} folds did not converge.")
    return HeldOut.joined(parts) if parts else None
