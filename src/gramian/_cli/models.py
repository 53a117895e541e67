"""The models that `--model` names, and the flags that each takes."""

import inspect
from dataclasses import dataclass
from typing import Any

from sklearn.base import is_classifier, is_regressor

from gramian import SVC, SVR, KernelClassifier, KernelRidge, Lasso, NuSVC, NuSVR, OneClassSVM
from gramian._cli.options import Model, Request, Task
from gramian._estimators.parameters import NON_NEGATIVE, RULES, number


@dataclass(frozen=True)
class Family:
    model: Model
    task: Task
    estimator: type
    #: The parameter that trades fit for smoothness.
    strength: str

    def takes(self, parameter: str) -> bool:
        return parameter in inspect.signature(self.estimator).parameters

    def has_flag(self, parameter: str) -> bool:
        return parameter in (self.strength, *OF_THE_RUN) or self.takes(parameter)


FAMILIES = (
    Family(Model.SVC, Task.CLASSES, SVC, "C"),
    Family(Model.SVR, Task.QUANTITIES, SVR, "C"),
    Family(Model.NU_SVC, Task.CLASSES, NuSVC, "nu"),
    # Its ν stands in for ε, not for C.
    Family(Model.NU_SVR, Task.QUANTITIES, NuSVR, "C"),
    Family(Model.ONE_CLASS, Task.ONE_CLASS, OneClassSVM, "nu"),
    Family(Model.RIDGE, Task.QUANTITIES, KernelRidge, "alpha"),
    Family(Model.RIDGE, Task.CLASSES, KernelClassifier, "alpha"),
    Family(Model.LASSO, Task.QUANTITIES, Lasso, "alpha"),
)
#: These also govern tuning, so they apply to every model.
OF_THE_RUN = ("max_time", "n_jobs")
FLAGS = {"C": "-C", "n_centers": "--centers", "n_jobs": "--jobs"}
FLAG_RULES = RULES | {
    "alpha": NON_NEGATIVE,
    "gamma": NON_NEGATIVE,
    "n_centers": number("at least 1", lambda value: value >= 1),
}


def flag(parameter: str) -> str:
    return FLAGS.get(parameter, "--" + parameter.replace("_", "-"))


def given_parameters(request: Request) -> dict[str, Any]:
    """The parameters that flags gave, as far as they can be judged without the data."""
    given = {name: value for name, value in request.parameters.items() if value is not None}
    for name, value in given.items():
        if not FLAG_RULES[name].allows(value):
            wanted = FLAG_RULES[name].description.removesuffix(" or None")
            raise ValueError(f"{flag(name)} must be {wanted}, not {value:g}.")
    return given


def tasks_of(model: Model) -> list[Task]:
    """What the model can do, and first what it does by choice."""
    return [family.task for family in FAMILIES if family.model is model]


def choose_family(request: Request, task: Task) -> Family:
    """The family for the task, which must take every flag that was given."""
    given = given_parameters(request) | ({"kernel": request.kernel} if request.kernel else {})
    model = request.model or (Model.RIDGE if "n_centers" in given else None)
    family = next(f for f in FAMILIES if f.task is task and model in (None, f.model))
    for name in given:
        if not family.has_flag(name):
            others = ", ".join(dict.fromkeys(f.model for f in FAMILIES if f.has_flag(name)))
            raise ValueError(
                f"{flag(name)} does not apply to {family.model}, only to --model {others}."
            )
    return family


def task_of(estimator: Any) -> Task:
    if is_classifier(estimator):
        return Task.CLASSES
    return Task.QUANTITIES if is_regressor(estimator) else Task.ONE_CLASS
