"""`gramian train`."""

from gramian._cli import summary
from gramian._cli.options import Request, Task
from gramian._cli.outputs import check_outputs
from gramian._cli.terminal import tell, told_warnings
from gramian._cli.train import fitting, results
from gramian._cli.train.held_out import HeldOut
from gramian._cli.train.plan import make_plan
from gramian._storage.files import save


def train(request: Request) -> None:
    check_outputs([request.output, request.report], request.data, request.test)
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
            results.warn_of_missed_classes(problem, fitted)
    found = results.gather(plan, fitted, tested)
    print(summary.as_json(found) if request.json else summary.as_text(found))
    if request.report:
        from gramian._cli.train import reporting

        reporting.write(request, plan, fitted, tested, found, notices)
