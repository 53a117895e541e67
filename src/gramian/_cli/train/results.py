"""What `train` found, for the terminal, for `--json` and for `--report`."""

from typing import Any

import numpy as np

from gramian._cli import description, summary
from gramian._cli.train import metrics
from gramian._cli.train.fitting import Fitted
from gramian._cli.train.folds import LOO
from gramian._cli.train.held_out import HeldOut
from gramian._cli.train.plan import Plan
from gramian._cli.train.problem import Problem
from gramian._estimators.predictor import Predictor
from gramian._tables.wording import first_of, notice

# Enough of a class's own training rows to see whether the model ever predicts it.
ROWS_TO_PROBE = 200


def gather(plan: Plan, fitted: Fitted, tested: HeldOut | None) -> dict[str, Any]:
    problem, task = plan.problem, plan.problem.family.task
    results = description.describe(fitted.predictor)
    # Ridge on classes holds its penalty as `lam`, which is --alpha for each row.
    results["parameters"] = dict(
        ("alpha", fitted.recipe.parameters["alpha"]) if name == "lam" else (name, value)
        for name, value in results["parameters"].items()
    )
    results |= {"rows": len(problem.sample), "fit_seconds": fitted.fit_seconds}
    if problem.account:
        results["columns"] = [vars(remark) for remark in problem.account]
    if plan.folds and plan.metric:
        folded, tuned = fitted.out_of_fold, fitted.tuned
        scores = metrics.scores(folded, task, plan.metric) if folded else {}
        results["cv"] = {
            "folds": len(plan.folds) if plan.folds.splits else LOO,
            "metric": plan.metric,
            "score": scores.get(plan.metric),
            "candidates": len(tuned.search.cv_results_["params"]) if tuned else 1,
            "seconds": fitted.cv_seconds,
        } | scores
    if tested:
        results["test"] = metrics.scores(tested, task, plan.metric)
    return results | ({"flags": fitted.tuned.flags} if fitted.tuned else {})


def warn_of_missed_classes(problem: Problem, fitted: Fitted) -> None:
    rows = fitted.out_of_fold or _rarest_class(fitted.predictor, problem)
    if missed := np.setdiff1d(rows.truth[rows.weights > 0], rows.predicted).tolist():
        which = "class {} is" if len(missed) == 1 else "classes {} are"
        notice(
            f"The {which.format(first_of(list(map(repr, missed)), summary.MAX_ITEMS_SHOWN))} never "
            "predicted. If rare classes matter, try --class-weight balanced or --metric "
            "balanced_accuracy."
        )


def _rarest_class(predictor: Predictor, problem: Problem) -> HeldOut:
    """Without folds, some of its own training rows must show whether it is ever predicted."""
    labels = np.asarray(problem.sample.y)
    _, owners, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    rows = problem.sample.take(np.flatnonzero(owners == sizes.argmin())[:ROWS_TO_PROBE])
    return HeldOut.of(predictor, rows, problem.sample, problem.classes)
