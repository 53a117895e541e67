"""The measures of how well a model predicts, by name."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from sklearn import metrics

from gramian._auto.data import RawData, TargetKind
from gramian._auto.validation import HeldOutRows

#: None where the rows do not define it.
Measure = Callable[[HeldOutRows], float | None]


def recalls(rows: HeldOutRows) -> dict[str, float]:
    """For each class, the share of its rows that were predicted rightly."""
    classes = np.unique(rows.truth[rows.weights > 0])
    shares = _of_predictions(metrics.recall_score, labels=classes, average=None)(rows)
    return dict(zip(map(str, classes), np.asarray(shares).tolist(), strict=True))


def _of_predictions(function: Callable[..., float], **settings: Any) -> Measure:
    return lambda rows: function(rows.truth, rows.predicted, sample_weight=rows.weights, **settings)


def _of_rankings(function: Callable[..., float]) -> Measure:
    """Of the second of two classes, or the mean over many of each against the rest.

    Rows are ranked only among those of the same candidate.
    """

    def measure(rows: HeldOutRows) -> float | None:
        columns = range(len(rows.classes)) if len(rows.classes) > 2 else [1]
        parts = [rows[(rows.candidates == c) & (rows.weights > 0)] for c in set(rows.candidates)]
        found = [
            (function(own, part.scores[:, at], sample_weight=part.weights), part.weights.sum())
            for part, at in product(parts, columns)
            if len(np.unique(own := part.truth == rows.classes[at])) == 2
        ]
        values, weights = np.reshape(found, (-1, 2)).T
        return float(np.average(values, weights=weights)) if found else None

    return measure


def _f1(rows: HeldOutRows) -> float | None:
    settings = {"labels": rows.classes[1:], "average": "macro", "zero_division": 0}
    return _of_predictions(metrics.f1_score, **settings)(rows)


def _r2(rows: HeldOutRows) -> float | None:
    return _of_predictions(metrics.r2_score)(rows) if np.ptp(rows.truth) else None


METRICS: dict[str, Measure] = {
    "accuracy": _of_predictions(metrics.accuracy_score),
    "balanced_accuracy": lambda rows: float(np.mean([*recalls(rows).values()])),
    "f1_macro": _of_predictions(metrics.f1_score, average="macro", zero_division=0),
    "auc": _of_rankings(metrics.roc_auc_score),
    "average_precision": _of_rankings(metrics.average_precision_score),
    "f1": _f1,
    "rmse": _of_predictions(metrics.root_mean_squared_error),
    "mae": _of_predictions(metrics.mean_absolute_error),
    "r2": _r2,
}
OF_CLASSES, OF_TWO_CLASSES = (
    ("accuracy", "balanced_accuracy", "f1_macro"),
    ("auc", "average_precision", "f1"),
)
OF_REGRESSION = ("rmse", "mae", "r2")
#: scikit-learn's names, by which the search ranks its candidates.
SCORERS = {name: name for name in METRICS} | {"auc": "roc_auc"}
SCORERS |= {"rmse": "neg_root_mean_squared_error", "mae": "neg_mean_absolute_error"}
ALIASES = {scorer: name for name, scorer in SCORERS.items()} | {"neg_mean_squared_error": "rmse"}
#: Always reported. The first is the default for tuning, and stands beside the baseline's.
USUAL = {
    TargetKind.CLASSES: ("accuracy", "balanced_accuracy", "auc"),
    TargetKind.REGRESSION: ("rmse", "r2"),
}


def choose_metric(text: str | None, data: RawData, *, balanced: bool) -> str:
    """Where a threshold decides, the ranking matters, and not the estimator's own boundary."""
    kind, classes = data.kind, len(data.classes)
    if text is None:
        return "auc" if data.goal else "balanced_accuracy" if balanced else USUAL[kind][0]
    name = text.strip().lower().replace("-", "_")
    fitting = OF_CLASSES + OF_TWO_CLASSES * (classes < 3) if classes else OF_REGRESSION
    if (name := ALIASES.get(name, name)) not in fitting:
        target = f"{classes} classes" if kind is TargetKind.CLASSES else kind
        raise ValueError(f"For {target}, the metric is one of {', '.join(fitting)}, not {text!r}.")
    return name


def scores(
    rows: HeldOutRows, data: RawData, also: str | None, *, is_labeled: bool = True
) -> dict[str, Any]:
    """The usual metrics and `also`, beside the baseline's. One class is scored as two."""
    results: dict[str, Any] = {"rows": len(rows.predicted)}
    if not data.positive:
        rows = replace(rows, classes=rows.classes[::-1], scores=rows.scores[:, ::-1])
    kind = data.kind
    if kind is TargetKind.ONE_CLASS:
        results["inside"], kind = float(np.mean(rows.predicted == 1)), TargetKind.CLASSES
    if not is_labeled:
        return results
    names, first = dict.fromkeys(filter(None, (*USUAL[kind], also))), USUAL[kind][0]
    results |= {name: METRICS[name](rows) for name in names}
    if goal := data.goal:
        predicted, wrong = rows.predicted == rows.classes[1], rows.predicted != rows.truth
        weights = rows.weights * predicted
        results["precision"] = float(np.average(~wrong, weights=weights)) if weights.any() else None
        if goal.costs:
            costs = wrong * np.where(predicted, *goal.costs[::-1])
            results["cost"] = float(np.average(costs, weights=rows.weights))
    results["baseline"] = {first: METRICS[first](replace(rows, predicted=rows.baseline))}
    return results | ({"recall": recalls(rows)} if kind is TargetKind.CLASSES else {})
