"""What `train` is asked for. This module is light, since `--help` needs it."""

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


class Scale(StrEnum):
    AUTO = "auto"
    NONE = "none"
    STANDARD = "standard"
    RANGE = "range"


class ClassWeight(StrEnum):
    BALANCED = "balanced"


@dataclass(frozen=True)
class Request:
    data: str
    test: str | None
    output: Path | None
    model: Model | None
    kernel: str
    scale: Scale
    seed: int
    #: The flags that set one of the estimator's parameters, by its name. None where not given.
    parameters: dict[str, Any]
