"""The measures of how well a model predicts, by the names that `--metric` and the results use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics

from gramian._cli.options import Task
from gramian._cli.train.held_out import HeldOut


@dataclass(frozen=True)
class Metric:
    task: Task
    #: scikit-learn's name, by which the search ranks its candidates.
    scorer: str
    #: None where the rows do not define it.
    measure: Callable[[HeldOut], float | None]
    two_classes_only: bool = False


def recalls(rows: HeldOut) -> dict[str, float]:
    """For each class, the share of its rows that were predicted rightly."""
    classes, owners = np.unique(rows.truth, return_inverse=True)
    right = np.bincount(owners, rows.weights * (rows.predicted == rows.truth))
    totals = np.bincount(owners, rows.weights)
    return {str(c): float(r / t) for c, r, t in zip(classes, right, totals, strict=True) if t}


def _of_predictions(function: Callable[..., float], **settings: Any) -> Callable[[HeldOut], float]:
    return lambda rows: function(rows.truth, rows.predicted, sample_weight=rows.weights, **settings)


def _of_rankings(function: Callable[..., float]) -> Callable[[HeldOut], float | None]:
    """Of the later of two classes, or the mean over many of each against the rest."""

    def measure(rows: HeldOut) -> float | None:
        columns = range(len(rows.classes)) if len(rows.classes) > 2 else [1]
        values = [
            function(own, rows.scores[:, at], sample_weight=rows.weights)
            for at in columns
            if len(np.unique((own := rows.truth == rows.classes[at])[rows.weights > 0])) == 2
        ]
        return float(np.mean(values)) if values else None

    return measure


def _f1(rows: HeldOut) -> float:
    settings = {"labels": rows.classes[1:], "average": "macro", "zero_division": 0}
    return _of_predictions(metrics.f1_score, **settings)(rows)


def _r2(rows: HeldOut) -> float | None:
    return _of_predictions(metrics.r2_score)(rows) if np.ptp(rows.truth) else None


METRICS = {
    "accuracy": Metric(Task.CLASSES, "accuracy", _of_predictions(metrics.accuracy_score)),
    "balanced_accuracy": Metric(
        Task.CLASSES, "balanced_accuracy", lambda rows: float(np.mean([*recalls(rows).values()]))
    ),
    "f1_macro": Metric(
        Task.CLASSES,
        "f1_macro",
        _of_predictions(metrics.f1_score, average="macro", zero_division=0),
    ),
    "auc": Metric(Task.CLASSES, "roc_auc", _of_rankings(metrics.roc_auc_score), True),
    "average_precision": Metric(
        Task.CLASSES, "average_precision", _of_rankings(metrics.average_precision_score), True
    ),
    "f1": Metric(Task.CLASSES, "f1", _f1, True),
    "rmse": Metric(
        Task.QUANTITIES,
        "neg_root_mean_squared_error",
        _of_predictions(metrics.root_mean_squared_error),
    ),
    "mae": Metric(
        Task.QUANTITIES, "neg_mean_absolute_error", _of_predictions(metrics.mean_absolute_error)
    ),
    "r2": Metric(Task.QUANTITIES, "r2", _r2),
}
ALIASES = {metric.scorer: name for name, metric in METRICS.items()} | {
    "neg_mean_squared_error": "rmse"
}
#: Always reported. The first is the default for tuning, and stands beside the baseline's.
USUAL = {Task.CLASSES: ("accuracy", "balanced_accuracy", "auc"), Task.QUANTITIES: ("rmse", "r2")}


def choose_metric(text: str | None, task: Task, classes: int, *, balanced: bool) -> str:
    if text is None:
        return "balanced_accuracy" if balanced else USUAL[task][0]
    name = text.strip().lower().replace("-", "_")
    fitting = [
        name
        for name, metric in METRICS.items()
        if metric.task is task and not (metric.two_classes_only and classes > 2)
    ]
    if (name := ALIASES.get(name, name)) not in fitting:
        target = f"{classes} classes" if task is Task.CLASSES else task
        raise ValueError(f"For {target}, --metric is one of {', '.join(fitting)}, not {text!r}.")
    return name


def scores(rows: HeldOut, task: Task, also: str | None = None) -> dict[str, Any]:
    """The usual metrics and `also`, beside what the trivial prediction reaches."""
    results: dict[str, Any] = {"rows": len(rows.predicted)}
    if task is Task.ONE_CLASS:
        return results | {"inside": float(np.mean(rows.predicted == 1))}
    names = dict.fromkeys(filter(None, (*USUAL[task], also)))
    results |= {name: METRICS[name].measure(rows) for name in names}
    results["baseline"] = {USUAL[task][0]: METRICS[USUAL[task][0]].measure(rows.trivially())}
    return results | ({"recall": recalls(rows)} if task is Task.CLASSES else {})
