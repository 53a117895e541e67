"""Charts as coordinates, each a share of the plot's width or height. The page draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gramian._solvers.certificate import Certificate
from gramian._types import Floats

# More dots would only hide one another, and make the page large.
MOST_DOTS = 1500
MOST_TICKS = 6
MOST_BINS = 40

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    logarithmic: bool = False

    @classmethod
    def around(cls, values: Floats, title: str, *, logarithmic: bool = False) -> Self:
        """An axis that holds the values, with a margin."""
        if logarithmic:
            powers = np.log10(values)
            return cls(title, np.floor(powers.min()) - 0.1, np.ceil(powers.max()) + 0.1, True)
        margin = 0.04 * (np.ptp(values) or np.abs(values).max() or 1)
        return cls(title, values.min() - margin, values.max() + margin)

    def place(self, values: Floats | float) -> Floats:
        scaled = np.log10(values) if self.logarithmic else values
        return np.asarray((scaled - self.low) / (self.high - self.low))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place and the label of a few round numbers."""
        step = _round_step((self.high - self.low) / MOST_TICKS)
        step = max(step, 1.0) if self.logarithmic else step
        marks = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        values = 10**marks if self.logarithmic else marks
        return [(float(self.place(value)), f"{value:,.9g}") for value in values]


@dataclass(frozen=True)
class Chart:
    caption: str
    x: Axis
    y: Axis
    dots: Sequence[Point] = ()
    line: Sequence[Point] = ()
    #: Each bar's left edge, right edge and height.
    bars: Sequence[tuple[float, float, float]] = ()
    #: The ends of a dashed line to compare with.
    guide: Sequence[Point] = ()


def predicted_against_true(predicted: Floats, truth: Floats) -> Chart:
    both = np.concatenate([predicted, truth])
    x, y = Axis.around(both, "Predicted"), Axis.around(both, "True")
    shown = np.random.default_rng(0).permutation(len(truth))[:MOST_DOTS]
    which = f"{len(shown):,} rows drawn at random" if len(shown) < len(truth) else "Every row"
    return Chart(
        f"{which}. A perfect prediction lies on the dashed line.",
        x,
        y,
        dots=_points(x, predicted[shown], y, truth[shown]),
        guide=[(0, 0), (1, 1)],
    )


def residuals(predicted: Floats, truth: Floats) -> Chart:
    errors = truth - predicted
    half, most = np.quantile(np.abs(errors), [0.5, 0.9])
    caption = f"Half of the errors are within ±{_brief(half)}, and 90% within ±{_brief(most)}."
    return _histogram(errors, "Residual (true − predicted)", caption)


def decision_values(values: Floats) -> Chart:
    outside = np.count_nonzero(values <= 0)
    caption = (
        f"{outside:,} of {len(values):,} rows ({outside / len(values):.1%}) lie outside the "
        "learnt region, to the left of the dashed line."
    )
    return _histogram(values, "Decision value", caption)


def convergence(history: Sequence[Certificate]) -> Chart | None:
    """None for a fit that went straight to its end."""
    course = [(c.steps, c.violation) for c in history if 0 < c.violation < math.inf]
    if len({steps for steps, _ in course}) < 3:
        return None
    steps, violations = np.array(course).T
    x, y = Axis.around(steps, "Steps"), Axis.around(violations, "Violation", logarithmic=True)
    return Chart("The course of the final fit.", x, y, line=_points(x, steps, y, violations))


def _histogram(values: Floats, title: str, caption: str) -> Chart:
    """Zero is always shown, and is the edge of a bar."""
    width = _round_step((np.ptp(np.append(values, 0)) or 1) / MOST_BINS)
    bins, counts = np.unique(np.ceil(values / width), return_counts=True)
    left, right = (bins - 1) * width, bins * width
    x = Axis.around(np.concatenate([left, right, [0]]), title)
    y = Axis("Rows", 0, max(1.05 * counts.max(), MOST_TICKS))
    bars = zip(x.place(left), x.place(right), y.place(counts.astype(float)), strict=True)
    zero = float(x.place(0))
    return Chart(caption, x, y, bars=list(bars), guide=[(zero, 0), (zero, 1)])


def _points(x: Axis, across: Floats, y: Axis, up: Floats) -> list[Point]:
    return list(zip(x.place(across), y.place(up), strict=True))


def _round_step(least: float) -> float:
    """The smallest of 1, 2 and 5 times a power of ten that is at least this."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _brief(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.9g}"
