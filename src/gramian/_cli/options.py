"""What `train` is asked for. This module is light, since `--help` needs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any


class Model(StrEnum):
    SVC = "svc"
    SVR = "svr"
    NU_SVC = "nu-svc"
    NU_SVR = "nu-svr"
    ONE_CLASS = "one-class"
    RIDGE = "ridge"
    LASSO = "lasso"


class Scale(StrEnum):
    AUTO = "auto"
    NONE = "none"
    STANDARD = "standard"
    RANGE = "range"


class ClassWeight(StrEnum):
    BALANCED = "balanced"


class Task(StrEnum):
    CLASSES = "classes"
    QUANTITIES = "quantities"
    ONE_CLASS = "one-class"


@dataclass(frozen=True)
class Columns:
    """The columns of a table that flags name, as they were typed."""

    target: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    ignore: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()

    def given(self) -> dict[str, Sequence[str]]:
        """The flags that were typed, each with its values."""
        listed = {flag: [v] if isinstance(v, str) else v for flag, v in vars(self).items()}
        return {flag: values for flag, values in listed.items() if values}


@dataclass(frozen=True)
class Request:
    #: The command as it was typed.
    arguments: Sequence[str]
    data: str
    test: str | None
    output: Path | None
    report: Path | None
    json: bool
    seed: int
    model: Model | None
    kernel: str | None
    #: The flags that set one of the estimator's parameters, by its name. None where not given.
    parameters: dict[str, Any]
    columns: Columns
    scale: Scale
    cv: str | None
    metric: str | None

    @property
    def asks_for_folds(self) -> bool:
        return any((self.cv, self.metric, self.columns.group, self.columns.time))


@dataclass(frozen=True)
class Extras:
    """What `predict` writes beside the prediction."""

    keep: Sequence[str] = ()
    proba: bool = False
    scores: bool = False
    interval: float | None = None
