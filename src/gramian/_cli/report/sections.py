"""The page's sections: how a model does on rows, and what drives a learned kernel's predictions."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from sklearn.base import is_classifier

from gramian._auto.data import TargetKind
from gramian._auto.model import TableModel
from gramian._auto.thresholds import OperatingCurve
from gramian._auto.validation import HeldOutRows
from gramian._cli.report import figures
from gramian._cli.report.figures import Chart, ChartAxis, Grid, brief
from gramian._cli.summary import TextTable
from gramian._tables.features import YEAR
from gramian._types import Floats, Mask, Matrix

THRESHOLDS = (0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01)
COVERAGES = (0.5, 0.8, 0.9, 0.95)
# With fewer rows in each fifth, their coverage would be noise.
MIN_ROWS_FOR_FIFTHS = 50

MOST_COLUMNS, MOST_CURVES = 15, 6


@dataclass(frozen=True)
class Section:
    heading: str
    charts: Sequence[Chart] = ()
    grid: Grid | None = None
    table: TextTable = ()
    caption: str = ""


def errors(kind: TargetKind, rows: HeldOutRows) -> Section:
    predicted, truth = rows.predicted, rows.truth
    if kind is TargetKind.ONE_CLASS:
        return Section("Decision values", [figures.decision_values(rows.scores[:, 1])])
    if kind is TargetKind.REGRESSION:
        charts = figures.predicted_against_true, figures.residuals
        return Section("Residuals", [chart(predicted, truth) for chart in charts])
    if matrix := figures.confusion_matrix(predicted, truth, rows.weights):
        return Section("Confusion matrix", grid=matrix)
    if len(confusions := figures.commonest_confusions(predicted, truth, rows.weights)) == 1:
        return Section("Mistakes", caption="Every row was predicted rightly.")
    return Section("The commonest mistakes", table=confusions)


def two_classes(rows: HeldOutRows, positive: int, threshold: float | None) -> Iterator[Section]:
    """Without probabilities, the decision values still give the curves."""
    rows, name = rows[rows.weights > 0], str(rows.classes[positive])
    is_positive, is_calibrated = (
        rows.truth == rows.classes[positive],
        not np.isnan(rows.probabilities).any(),
    )
    if is_positive.all() or not is_positive.any():
        return
    values = rows.probabilities if is_calibrated else rows.scores[:, positive]
    curve = OperatingCurve.of(values, is_positive, rows.weights)
    predicted = rows.predicted == rows.classes[positive]
    own = [float(rows.weights[predicted & side].sum()) for side in (is_positive, ~is_positive)]
    yield Section(f"Finding {name}", figures.roc_and_precision(curve, *own))
    if not is_calibrated:
        return
    yield Section(
        "Probabilities and thresholds",
        [figures.calibration(values, is_positive, rows.weights)],
        table=_threshold_table(curve, threshold),
        caption=f"If {name} is predicted from this probability on. To set a threshold, train with "
        "--threshold, --recall or --costs.",
    )


def coverage(parts: Iterable[tuple[TableModel, Matrix, HeldOutRows]]) -> Iterator[Section]:
    """Of each model's intervals on some rows, whose features are given."""
    parts, bounds = list(parts), dict[float, Floats]()
    rows = HeldOutRows.joined([own for _, _, own in parts])
    for level in COVERAGES:
        # A high coverage may need more errors than a model has.
        with suppress(ValueError):
            bounds[level] = np.vstack([m._bounds(X, own.predicted, level) for m, X, own in parts])
    order = rows.predicted.argsort(kind="stable")
    if not (bounds and len(order := order[rows.weights[order] > 0])):
        return
    groups = [("All", order)]
    if len(order) >= MIN_ROWS_FOR_FIFTHS:
        ends = ((rows.predicted[own[[0, -1]]], own) for own in np.array_split(order, 5))
        groups += [(f"{brief(low)} to {brief(high)}", own) for (low, high), own in ends]
    shown = max(level for level in bounds if level <= 0.9)
    held: list[Mask] = [(b[:, 0] <= rows.truth) & (rows.truth <= b[:, 1]) for b in bounds.values()]
    table = [
        ["Predictions", "Rows", *(f"{level:.0%}" for level in bounds), f"Mean width at {shown:.0%}"]
    ]
    for label, own in groups:
        shares = (f"{np.average(inside[own], weights=rows.weights[own]):.1%}" for inside in held)
        width = np.average(np.ptp(bounds[shown][own], axis=1), weights=rows.weights[own])
        table.append([label, f"{len(own):,}", *shares, brief(width)])
    caption = "The share of true values within the intervals of predict --interval."
    yield Section("Coverage", table=table, caption=caption)


def _threshold_table(curve: OperatingCurve, chosen: float | None) -> TextTable:
    """Thresholds that predict the same rows share the line of the highest."""
    labels = {t: f"{t:g}" for t in THRESHOLDS}
    if chosen is not None:
        labels[chosen] = f"{chosen:.4g} (this model)"
    positives, negatives = curve.true_positives[-1], curve.false_positives[-1]
    table, last = [["Threshold", "Predicted", "Recall", "Precision", "False positive rate"]], 0
    for threshold in sorted(labels, reverse=True):
        if (point := curve.point(threshold)) != last or threshold == chosen:
            right, wrong, last = curve.true_positives[point], curve.false_positives[point], point
            shares = (right + wrong) / (positives + negatives), right / positives
            precision = f"{right / (right + wrong):.1%}" if point else ""
            cells = *(f"{share:.1%}" for share in shares), precision, f"{wrong / negatives:.1%}"
            table.append([labels[threshold], *cells])
    return table


@dataclass(frozen=True)
class Drivers:
    #: The shares of the most important columns, descending.
    importances: dict[str, float]
    #: How many columns are not among them.
    others: int
    curves: list[Chart]


def drivers(model: TableModel, positive: int) -> Drivers:
    """Categories get no curve, since the page shows none of the data's text."""
    assert model._encoding is not None
    shares, columns = model.feature_importances_, [f.column for f in model._encoding.features]
    order = np.argsort(-shares, kind="stable")[:MOST_COLUMNS]
    ranked = [columns[at] for at in order]
    ordered = [c.name for c in ranked if c.kind in ("number", "date") and c.trend][:MOST_CURVES]
    curves = list(_curves(model, ordered, positive))
    # On one scale, a small effect looks small.
    heights = np.concatenate([np.empty(0), *(y for *_, y in curves)])
    charts = [
        figures.effect(name, x, ChartAxis.around(heights, title), y) for name, title, x, y in curves
    ]
    importances = {c.name: share for c, share in zip(ranked, shares[order], strict=True)}
    return Drivers(importances, len(columns) - len(order), charts)


def _curves(
    model: TableModel, names: list[str], positive: int
) -> Iterator[tuple[str, str, Floats, Floats]]:
    """Of many classes, the one that the column moves most is shown."""
    for name in names:
        curve, title = model.effect_curve(name), "Mean prediction"
        x, y = curve.values, curve.predictions
        if x.dtype.kind == "M":
            x = 1970 + x.astype(float) / (86400 * YEAR)
        if is_classifier(model):
            shown = positive if y.shape[1] == 2 else np.ptp(y, axis=0).argmax()
            y, title = y[:, shown], f"Probability of {model.classes_[shown]}"
        yield name, title, x, y
