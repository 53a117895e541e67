"""What a report tells of. All text is plain: the page escapes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from gramian._cli.options import Task
from gramian._cli.summary import TextTable
from gramian._solvers.certificate import Certificate


@dataclass(frozen=True)
class Search:
    metric: str
    #: A search's `cv_results_` and `best_index_`.
    results: Mapping[str, Any]
    best: int
    #: Turns a score into the metric. An error was negated, and taken on a scaled target.
    factor: float = 1.0


@dataclass(frozen=True)
class Outcome:
    task: Task
    #: Where the rows come from, such as "the test set".
    source: str
    #: Labels, values in the target's units, or a one-class model's decision values.
    predicted: NDArray[Any]
    truth: NDArray[Any] | None = None


@dataclass(frozen=True)
class Run:
    title: str
    #: The arguments that repeat the run, from the program's name on.
    command: Sequence[str]
    facts: Mapping[str, str]
    certificate: Certificate
    history: Sequence[Certificate] = ()
    scores: TextTable = ()
    columns: TextTable = ()
    notices: Sequence[str] = ()
    search: Search | None = None
    outcome: Outcome | None = None
