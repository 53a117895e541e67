"""The data of a search, its folds, and the steps of a pipeline that are fitted once for each."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any, Self

import narwhals
import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    RepeatedStratifiedKFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import process_routing

from gramian._estimators.tunable import Tunable, take_rows
from gramian._types import Indices
from gramian._validation import inputs

Candidate = dict[str, Any]
Split = tuple[Indices, Indices]


@dataclass(frozen=True)
class SearchData:
    X: Any
    y: Any
    #: Further arguments of `fit` and of the scorer. Those with an entry for each row follow it.
    fit_params: dict[str, Any] = field(default_factory=dict)
    score_params: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, X: Any, y: Any, fit_params: dict[str, Any], score_params: dict[str, Any]) -> Self:
        """Checks the lengths. An argument of None is as if it had not been given."""
        inputs.require_local(X, "Cross-validation")
        X, y = indexable(X, y)
        rows, given = len(cls(X, y)), []
        for params in (fit_params, score_params):
            own = {name: value for name, value in params.items() if value is not None}
            if "sample_weight" in own:
                own["sample_weight"] = inputs.checked_weights(own["sample_weight"], rows)
            given.append(own)
        return cls(X, y, *given)

    def __len__(self) -> int:
        return inputs.row_count(self.X)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """For `fit` and for a scorer, which need not take a y."""
        return (self.X,) if self.y is None else (self.X, self.y)

    def take(
        self, rows: Indices, estimator: BaseEstimator, train: Indices | None = None
    ) -> "SearchData":
        """Some rows. If `estimator` takes kernel values, X keeps the columns of `train`."""
        return self.with_X(take_rows(estimator, self.X, rows, train), rows)

    def with_X(self, X: Any, rows: Indices) -> "SearchData":
        """All that belongs to these rows, with X in place of theirs."""

        def own(value: Any) -> Any:
            shape = (len(value),) if isinstance(value, list | tuple) else np.shape(value)
            if shape[:1] != (len(self),):
                return value
            return value[rows] if isinstance(value, np.ndarray) else _safe_indexing(value, rows)

        fit_params, score_params = (
            {name: own(value) for name, value in params.items()}
            for params in (self.fit_params, self.score_params)
        )
        return SearchData(X, own(self.y), fit_params, score_params)


@dataclass(frozen=True)
class Fold:
    """A split of the data as a pipeline's last step, or a lone estimator, sees it."""

    data: SearchData
    train: Indices
    test: Indices
    #: The training rows as `predict` gets them, which a `fit_transform` need not give.
    seen: Indices
    #: The fitted earlier steps…
    preprocessing: Pipeline | None = None
    #: …the data that they were given, and its row for each row of `data`.
    raw: tuple[SearchData, Indices] | None = None
    #: What the earlier steps raised. Every fit on this fold fails with it.
    error: Exception | None = None
    #: Whether each row is tested by a fit of its own, earlier steps included, on all the others.
    leaves_one_out: bool = False

    @classmethod
    def without_each_row(cls, data: SearchData) -> Self:
        rows = np.arange(len(data))
        return cls(data, rows, rows, rows, leaves_one_out=True)

    @classmethod
    def prepared(
        cls,
        estimator: BaseEstimator,
        data: SearchData,
        train: Indices,
        test: Indices,
        on_train: bool = False,
    ) -> Self:
        """Fit the earlier steps to the training rows, and put all rows through them."""
        if type(estimator) is not Pipeline:
            return cls(data, train, test, train)
        if len(estimator) == 1:
            return cls(replace(data, fit_params=_by_step(estimator, data)[1]), train, test, train)
        preprocessing, known = clone(estimator[:-1]), data.take(train, estimator)
        first = preprocessing.fit_transform(known.X, known.y, **_by_step(estimator, known)[0])
        if get_tags(estimator[-1]).input_tags.pairwise:
            # Otherwise `take` would pass off other columns as those of the training rows.
            inputs.require_square(first)
        scored = np.concatenate([test, train]) if on_train else test
        second = preprocessing.transform(data.take(scored, estimator, train).X)
        rows = np.concatenate([train, scored])
        both = data.with_X(_stacked(first, second), rows)
        both = replace(both, fit_params=_by_step(estimator, both)[1])
        train, test, seen = np.split(np.arange(len(rows)), [len(train), len(train) + len(test)])
        return cls(both, train, test, seen if on_train else train, preprocessing, (data, rows))


def configured(estimator: BaseEstimator, params: Candidate) -> BaseEstimator:
    """A fresh copy with these parameters, which may be estimators or kernels themselves."""
    return clone(estimator).set_params(**clone(params, safe=False))


def is_ours(estimator: BaseEstimator) -> bool:
    return type(estimator).__module__.startswith("gramian.")


def inner_estimators(estimator: BaseEstimator, prefix: str = "") -> dict[str, BaseEstimator]:
    """Ours and their subclasses, by their parameters' prefix. Of a pipeline, its last step."""
    if any(cls.__module__.startswith("gramian.") for cls in type(estimator).__mro__):
        return {prefix: estimator}
    if isinstance(estimator, Pipeline):
        parts = dict(estimator.steps[-1:])
    elif isinstance(estimator, type | FrozenEstimator) or not hasattr(estimator, "get_params"):
        parts = {}
    else:
        parts = {name: part for name, part in estimator.get_params().items() if "__" not in name}
    found: dict[str, BaseEstimator] = {}
    for name, part in parts.items():
        if hasattr(part, "fit"):
            found |= inner_estimators(part, f"{prefix}{name}__")
    return found


def last_step(estimator: BaseEstimator) -> BaseEstimator:
    return estimator[-1] if type(estimator) is Pipeline else estimator


def last_prefix(estimator: BaseEstimator) -> str:
    """What the names of the last step's parameters start with."""
    return f"{estimator.steps[-1][0]}__" if type(estimator) is Pipeline else ""


def whole_fit_params(estimator: BaseEstimator, data: SearchData) -> dict[str, Any]:
    """The arguments of `estimator.fit`. A pipeline's bare `sample_weight` is its last step's."""
    params = dict(data.fit_params)
    if "sample_weight" in params and not get_config()["enable_metadata_routing"]:
        params[last_prefix(estimator) + "sample_weight"] = params.pop("sample_weight")
    return params


def checked_splits(
    cv: Any, estimator: BaseEstimator, data: SearchData, params: dict[str, Any]
) -> list[Split]:
    splitter = check_cv(cv, data.y, classifier=is_classifier(estimator))
    if isinstance(splitter, StratifiedKFold | StratifiedGroupKFold):
        _require_rows_of_each_class(data.y, splitter.n_splits)
    elif isinstance(splitter, RepeatedStratifiedKFold):
        _require_rows_of_each_class(data.y, splitter.get_n_splits() // splitter.n_repeats)
    numbers = np.arange(len(data))
    splits = [(numbers[a], numbers[b]) for a, b in splitter.split(data.X, data.y, **params)]
    if not splits or not all(map(len, itertools.chain(*splits))):
        raise ValueError("cv must give at least one split, each with training rows and test rows.")
    return splits


def check_leave_one_out(estimator: BaseEstimator, data: SearchData) -> None:
    if len(data) < 2:
        raise ValueError(f"Leaving one out needs at least 2 rows, but X has {len(data)} sample(s).")
    if is_ours(estimator) and isinstance(estimator, Tunable):
        estimator._check_leave_one_out(len(data))


def check_data(estimator: BaseEstimator, data: SearchData) -> None:
    """Refuse what would fail in the folds, where a row no longer has the user's number."""
    if get_tags(estimator).input_tags.pairwise and np.shape(data.X) != (len(data), len(data)):
        raise ValueError(f"X should be a square kernel matrix, not of shape {np.shape(data.X)}.")
    if is_ours(estimator) and isinstance(data.X, np.ndarray) and data.X.dtype.kind == "f":
        inputs.require_finite(data.X, "X")
    if not (is_ours(model := last_step(estimator)) and get_tags(model).target_tags.required):
        return
    inputs.require_target(model, data.y)
    inputs.require_finite(y := np.asarray(data.y), "y")
    if is_classifier(estimator) and "sample_weight" in data.fit_params:
        weighed = np.unique(y[data.fit_params["sample_weight"] > 0])
        if len(weighed) < 2:
            raise ValueError(f"sample_weight leaves only the class {weighed.tolist()[0]!r}.")


def _require_rows_of_each_class(y: Any, folds: int) -> None:
    classes, counts = np.unique(np.asarray(y), return_counts=True)
    if (least := counts.min(initial=folds)) < folds:
        fewer = f"cv={least}, " if least > 1 else ""
        raise ValueError(
            f"Class {classes.tolist()[counts.argmin()]!r} has {least} of the {counts.sum()} "
            f"samples, too few for {folds} folds. Use {fewer}cv='loo', or more rows of it."
        )


def _by_step(pipeline: Pipeline, data: SearchData) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of the earlier steps' fit, and those of the last step's."""
    params, prefix = whole_fit_params(pipeline, data), last_prefix(pipeline)
    if params and get_config()["enable_metadata_routing"]:
        wanted = pipeline[:-1].get_metadata_routing().consumes("fit_transform", params)
        routed = process_routing(pipeline, "fit", **params)
        return {name: params[name] for name in wanted}, routed[pipeline.steps[-1][0]]["fit"]
    own = {name for name in params if name.startswith(prefix)}
    if len(pipeline) == 1 and (unknown := params.keys() - own):
        raise ValueError(f"The pipeline has no step that takes {min(unknown)!r}.")
    earlier = {name: params[name] for name in params.keys() - own}
    return earlier, {name.removeprefix(prefix): params[name] for name in own}


def _stacked(first: Any, second: Any) -> Any:
    if sparse.issparse(first) or sparse.issparse(second):
        return sparse.vstack([sparse.csr_array(first), sparse.csr_array(second)], "csr")
    if narwhals.dependencies.is_into_dataframe(first):
        frames = [narwhals.from_native(part, eager_only=True) for part in (first, second)]
        return narwhals.concat(frames).to_native()
    return [*first, *second] if isinstance(first, list) else np.concatenate([first, second])
