"""What `train` will do. Whatever can be refused is refused here, before the first fit."""

from dataclasses import dataclass

from gramian._cli.models import given_parameters
from gramian._cli.options import Request, Task
from gramian._cli.terminal import tell
from gramian._cli.train.folds import Folds, checked_cv, make_folds
from gramian._cli.train.kernel_choice import KernelChoice
from gramian._cli.train.metrics import choose_metric
from gramian._cli.train.problem import Problem, read_problem
from gramian._cli.train.recipe import Recipe
from gramian._tables.named import named_columns

# scikit-learn's 0.5 would call half of the training rows outliers.
ONE_CLASS_NU = 0.05
# With this many errors, the coverage of a 90% interval has a standard deviation of half a point.
ROWS_FOR_INTERVALS = 3600


@dataclass(frozen=True)
class Plan:
    problem: Problem
    recipe: Recipe
    #: As it was written, with the columns' names.
    kernel: KernelChoice
    tunes: bool = False
    folds: Folds | None = None
    #: None where there are no folds, or only for the sake of `predict --interval`.
    metric: str | None = None


def make_plan(request: Request) -> Plan:
    given, cv = given_parameters(request), checked_cv(request.cv)
    kernel = KernelChoice.of(request.kernel, given.pop("gamma", None))
    problem = read_problem(request, named_columns(kernel.kernel))
    family, sample = problem.family, problem.sample
    if request.model is None:
        tell(f"Taking the targets for {family.task}: --model {family.model}.")
    if family.task is Task.ONE_CLASS:
        if request.asks_for_folds:
            raise ValueError(
                "--cv, --metric, --group and --time do not apply to one-class, which has no target "
                "to score."
            )
        if "nu" not in given:
            tell(f"Without a target there is nothing to tune by. Using --nu {ONE_CLASS_NU}.")
        given.setdefault("nu", ONE_CLASS_NU)
    recipe = Recipe.of(problem, request, given, kernel)
    if problem.test is not None and recipe.layout is not None:
        # A fault in the test table must not wait for the end of training.
        recipe.layout(problem.test.inputs)
    tunes = family.strength not in given
    if tunes or request.asks_for_folds:
        classes, balanced = len(problem.classes), "class_weight" in given
        metric = choose_metric(request.metric, family.task, classes, balanced=balanced)
        folds = make_folds(sample, family.task, cv, request.seed)
        return Plan(problem, recipe, kernel, tunes, folds, metric)
    if family.task is Task.QUANTITIES and request.output and len(sample) > 1:
        folds = make_folds(sample, family.task, None, request.seed)
        return Plan(problem, recipe, kernel, folds=folds.holding_out(ROWS_FOR_INTERVALS))
    return Plan(problem, recipe, kernel)
