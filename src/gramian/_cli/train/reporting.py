"""What `train` hands to `--report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gramian._cli import summary
from gramian._cli.options import Request, Task
from gramian._cli.report import Outcome, Run, Search, write_report
from gramian._cli.train.fitting import Fitted
from gramian._cli.train.held_out import HeldOut
from gramian._cli.train.metrics import METRICS
from gramian._cli.train.plan import Plan
from gramian._formats.chunks import name_of

#: The page has sections of its own for these.
NOT_FACTS = ("certificate", "cv", "test")


def write(
    request: Request,
    plan: Plan,
    fitted: Fitted,
    tested: HeldOut | None,
    results: dict[str, Any],
    notices: Sequence[str],
) -> None:
    assert request.report is not None
    problem, predictor = plan.problem, fitted.predictor
    run = Run(
        title=": ".join(filter(None, (Path(name_of(request.data)).name, predictor._target))),
        command=["gramian", *request.arguments],
        facts=summary.lines({key: results[key] for key in results if key not in NOT_FACTS}),
        certificate=predictor.certificate_,
        history=predictor._estimator.history_,
        scores=summary.score_table(results),
        columns=summary.column_table(problem.account) if problem.account else (),
        notices=notices,
        search=_search(plan, fitted),
        outcome=_outcome(plan, fitted, tested),
    )
    write_report(request.report, run)


def _search(plan: Plan, fitted: Fitted) -> Search | None:
    if fitted.tuned is None or plan.metric is None:
        return None
    search, scaling = fitted.tuned.search, fitted.predictor._target_scaling
    # The search ranks errors by their negative, in units of the standardised target.
    is_error = METRICS[plan.metric].scorer.startswith("neg_")
    factor = -float(scaling.divisors[0]) if scaling and is_error else 1.0
    return Search(summary.words(plan.metric), search.cv_results_, search.best_index_, factor)


def _outcome(plan: Plan, fitted: Fitted, tested: HeldOut | None) -> Outcome:
    problem, task = plan.problem, plan.problem.family.task
    source, rows = ("the test set", tested) if tested else ("cross-validation", fitted.out_of_fold)
    if rows is None:
        source = "the training rows"
        rows = HeldOut.of(fitted.predictor, problem.sample, problem.sample, problem.classes)
    if task is Task.ONE_CLASS:
        return Outcome(task, source, rows.scores)
    return Outcome(task, source, rows.predicted, rows.truth)
