"""`gramian train`."""

from typing import Any

import numpy as np

from gramian._cli import description, files, summary
from gramian._cli.options import Request, Task
from gramian._cli.terminal import tell, told_warnings, warn
from gramian._cli.train import fitting, metrics
from gramian._cli.train.fitting import Fitted
from gramian._cli.train.folds import LOO
from gramian._cli.train.held_out import HeldOut
from gramian._cli.train.plan import Plan, make_plan
from gramian._cli.train.problem import Problem
from gramian._storage.files import save
from gramian._storage.predictor import Predictor

# Enough of a class's own training rows to see whether the model ever predicts it.
ROWS_TO_PROBE = 200


def train(request: Request) -> None:
    files.check_outputs([request.output, request.report], request.data, request.test)
    with told_warnings() as notices:
        plan = make_plan(request)
        problem = plan.problem
        if problem.account and not request.json:
            print(summary.as_columns(summary.column_table(problem.account)), end="\n\n", flush=True)
        fitted = fitting.fit(plan)
        if request.output:
            save(fitted.predictor, request.output)
        else:
            tell("The model is not saved. To keep it, give -o MODEL.")
        tested = None
        if problem.test is not None:
            tested = HeldOut.of(fitted.predictor, problem.test, problem.sample, problem.classes)
        if problem.family.task is Task.CLASSES:
            _warn_of_missed_classes(fitted.out_of_fold or _rarest_class(fitted.predictor, problem))
    results = _results(plan, fitted, tested)
    print(summary.as_json(results) if request.json else summary.as_text(results))
    if request.report:
        from gramian._cli.train import reporting

        reporting.write(request, plan, fitted, tested, results, notices)


def _results(plan: Plan, fitted: Fitted, tested: HeldOut | None) -> dict[str, Any]:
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


def _rarest_class(predictor: Predictor, problem: Problem) -> HeldOut:
    """Without folds, some of its own training rows must show whether it is ever predicted."""
    _, owners, sizes = np.unique(np.asarray(problem.sample.y), False, True, True)
    rows = problem.sample.take(np.flatnonzero(owners == sizes.argmin())[:ROWS_TO_PROBE])
    return HeldOut.of(predictor, rows, problem.sample, problem.classes)


def _warn_of_missed_classes(rows: HeldOut) -> None:
    if missed := np.setdiff1d(rows.truth[rows.weights > 0], rows.predicted).tolist():
        which = "class {} is" if len(missed) == 1 else "classes {} are"
        warn(
            f"The {which.format(summary.listing(list(map(repr, missed))))} never predicted. If "
            "rare classes matter, try --class-weight balanced or --metric balanced_accuracy."
        )
