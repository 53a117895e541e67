"""What a picture needs to know of a model, and the part of the line or plane that it shows."""

import copy
import itertools
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from gramian._auto.unwrap import Unwrapped, unwrap
from gramian._expansion import Expansion
from gramian._tables.encoding import Encoding
from gramian._tables.features import Number
from gramian._types import Floats
from gramian.losses import EpsilonInsensitive, Hinge, SquaredHinge
from gramian.plot._style import Axes, plain

# Grid points along each side of a line, and of a plane.
RESOLUTION = {1: 600, 2: 250}


class PlottedModel(Unwrapped):
    @classmethod
    def of(cls, model: BaseEstimator) -> Self:
        check_is_fitted((unwrapped := unwrap(model)).estimator)
        return cls(**vars(unwrapped))

    def shown(self, X: Any) -> tuple[Any, tuple[str, ...]]:
        """The rows to draw. A table model reads them itself, and gives its columns' names."""
        if (encoding := self._encoding) is None:
            return X, ()
        shifts, divisors = _scales(encoding)
        return dense(encoding(self.through_steps(X))) * divisors + shifts, encoding.names

    def inputs(self, X: Any) -> Any:
        """The rows that are shown, as the estimator sees them."""
        if (encoding := self._encoding) is not None:
            shifts, divisors = _scales(encoding)
            return np.asarray((X - shifts) / divisors)
        X = self.through_steps(X)
        return dense(self.table_model._applied_to(X)[1]) if self.table_model else X

    def accepts(self, X: Any) -> bool:
        """A χ² kernel or a logarithm, for one, is defined on only a part of the plane."""
        try:
            with np.errstate(all="ignore"):
                self.estimator.predict(self.inputs(X))
        except ValueError:
            return False
        return True

    @property
    def expansion(self) -> Expansion | None:
        result = getattr(self.estimator, "_result", None)
        return result.expansion if result else None

    @property
    def has_margin(self) -> bool:
        """Whether decision values of ±1 are where the loss begins."""
        hinges = Hinge | SquaredHinge
        is_svm = hasattr(self.estimator, "decision_function_shape")
        return is_svm or isinstance(self._loss, hinges) or self._loss in ("hinge", "squared_hinge")

    @property
    def tube(self) -> float | None:
        """The error that costs a regressor nothing."""
        if hasattr(self.estimator, "support_"):
            return getattr(self.estimator, "epsilon", None)
        if self._loss == "epsilon_insensitive":
            return getattr(self.estimator, "epsilon", EpsilonInsensitive().epsilon)
        return getattr(self._loss, "epsilon", None)

    @property
    def support_vectors(self) -> Any:
        """None for a model that depends on every row."""
        if hasattr(self.estimator, "_fit_rows"):
            # With a plain function as its kernel, an SVM leaves `support_vectors_` empty.
            rows, support = dense(self.estimator._fit_rows), self.estimator.support_
            return rows if len(rows) == len(support) else rows[support]
        if hasattr(self.estimator, "support_vectors_"):
            return self.estimator.support_vectors_
        has_flat_loss = self.has_margin or self.tube is not None
        if self.expansion and has_flat_loss and not self.estimator.n_centers:
            return self.expansion.centers
        return None

    def scores(self, inputs: Any) -> Floats:
        """A classifier's score for each class. A margin, if there is one, lies at 1."""
        model, count = self.estimator, len(self.estimator.classes_)
        if not hasattr(model, "decision_function"):
            return np.where(model.predict(inputs)[:, None] == model.classes_, 1.0, -1.0)
        if count == 2:
            return np.outer(model.decision_function(inputs), [-1, 1])
        if not hasattr(model, "decision_function_shape"):
            return np.asarray(model.decision_function(inputs))
        # One against one: a class's score is its least decision value against any other.
        model = copy.copy(model).set_params(decision_function_shape="ovo")
        by_pair = model.decision_function(inputs)
        least = np.full((count, len(by_pair)), np.inf)
        pairs = itertools.combinations(range(count), 2)
        for (first, second), values in zip(pairs, by_pair.T, strict=True):
            least[first] = np.minimum(least[first], values)
            least[second] = np.minimum(least[second], -values)
        return least.T

    @property
    def _encoding(self) -> Encoding | None:
        return self.table_model._encoding if self.table_model else None

    @property
    def _loss(self) -> Any:
        return getattr(self.estimator, "loss", None)


def checked_range(limits: Any) -> tuple[float, float]:
    if not (np.shape(limits) == (2,) and -np.inf < limits[0] < limits[1] < np.inf):
        raise ValueError(f"A range is two finite numbers, the lower first, not {limits!r}.")
    return float(limits[0]), float(limits[1])


@dataclass(frozen=True)
class Window:
    points: Floats
    #: One row of grid positions for each feature.
    ticks: Floats
    #: The data frame that the points came from, if any.
    frame: Any
    names: tuple[Any, ...]

    @classmethod
    def for_model(cls, plotted: PlottedModel, X: Any, padding: float) -> Self:
        """The window has no padding if the model is not defined there."""
        X, names = plotted.shown(X)
        window = cls.around(X, padding)
        if not plotted.accepts(window.like_X(window.ticks[:, [0, -1]].T)):
            window = cls.around(X, 0)
        return replace(window, names=names or window.names)

    @classmethod
    def around(cls, X: Any, padding: float) -> Self:
        """`padding` is the share of the points' extent to add on each side."""
        checked = check_array(X, accept_sparse=True, input_name="X")
        if (width := checked.shape[1]) not in RESOLUTION:
            raise ValueError(
                f"A picture can show one or two features, but X has {width}. Fit the model on two "
                "columns, or on two components from sklearn.decomposition.PCA."
            )
        points = dense(checked)
        low, high = points.min(axis=0), points.max(axis=0)
        room = np.where(high > low, padding * (high - low), 1)
        ticks = np.linspace(low - room, high + room, RESOLUTION[width]).T
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            return cls(points, ticks, frame, tuple(frame.columns))
        return cls(points, ticks, None, ("x",) if width == 1 else ("x₁", "x₂"))

    def within(self, xlim: Any, ylim: Any) -> Self:
        """With these ranges of the features, where they are given."""
        ticks = self.ticks.copy()
        for side, limits in zip(ticks, (xlim, ylim), strict=False):
            if limits is not None:
                side[:] = np.linspace(*checked_range(limits), len(side))
        return replace(self, ticks=ticks)

    @property
    def is_line(self) -> bool:
        return len(self.ticks) == 1

    @property
    def grid(self) -> Any:
        """Every position as a row."""
        return self.like_X(np.column_stack([side.ravel() for side in np.meshgrid(*self.ticks)]))

    def like_X(self, rows: Floats) -> Any:
        """A data frame if X was one, since models and kernels may know columns by name."""
        if self.frame is None:
            return rows
        columns = dict(zip(self.frame.columns, rows.T, strict=True))
        return nw.from_dict(columns, backend=self.frame.implementation).to_native()

    def on_grid(self, values: Any) -> Floats:
        """One value for each position, in the grid's shape."""
        if np.size(values) != self.ticks.shape[1] ** len(self.ticks):
            raise ValueError("A picture can show one target, but the model has several.")
        return np.reshape(values, [len(side) for side in self.ticks])

    def finish(self, ax: Axes, height: str) -> None:
        """Set the limits and labels. `height` names the vertical axis over a line."""
        names = [*map(plain, self.names), height]
        ax.set(xlim=self.ticks[0, [0, -1]], xlabel=names[0], ylabel=names[1])
        if not self.is_line:
            ax.set(ylim=self.ticks[1, [0, -1]])


def _scales(encoding: Encoding) -> Floats:
    """Each column's shift, and its divisor."""
    scales = []
    for feature in encoding.features:
        if not isinstance(feature, Number):
            raise ValueError(
                f"A picture can show columns of numbers, but the model reads "
                f"{feature.column.name!r} as a {feature.column.kind} column. Train without it."
            )
        scales.append((feature.shift, feature.divisor))
    return np.transpose(scales)


def dense(X: Any) -> Floats:
    return np.asarray(X.toarray() if hasattr(X, "toarray") else X, np.float64)
