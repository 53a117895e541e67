"""The records of a `TableModel` and of its fitted preprocessing."""

import math
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from gramian._auto.intervals import HINGES, Intervals
from gramian._auto.model import Decision, TableModel
from gramian._formats.model_file import Record, Unknown, named_fields
from gramian._storage.parts import checked_array, require
from gramian._tables.columns import RULES, Column
from gramian._tables.encoding import Encoding
from gramian._tables.features import CLASSES, PERIODS, Category, Date, Number, Substrings, Text
from gramian._tables.notation import COMMA, DAY_FIRST, MINUTES_FIRST, MONTH_FIRST, POINT
from gramian._tables.scaling import Scaling

CONVENTIONS = {"number": (POINT, COMMA, MINUTES_FIRST), "date": (DAY_FIRST, MONTH_FIRST)}


def _record(
    name: str, cls: type, check: Callable[[Any], None], fields: str, optional: str = ""
) -> Record:
    """Of a dataclass. The first release lacked the `optional` fields, which keep its defaults.

    A field is written `name=attribute` where the two differ.
    """
    pairs = [word.split("=") for word in f"{fields} {optional}".split()]
    attributes = {pair[0]: pair[-1] for pair in pairs}

    def build(**given: Any) -> Any:
        absent = [pair[0] for pair in pairs[: len(fields.split())] if pair[0] not in given]
        require(not absent, f"{name} lacks {', '.join(absent)}")
        check(built := cls(**{attributes[field]: value for field, value in given.items()}))
        return built

    vars(build)["__signature__"] = Signature(
        [Parameter(f, Parameter.KEYWORD_ONLY) for f in attributes]
    )
    return Record(name, cls, named_fields(**attributes), build)


def _table_model(model: TableModel) -> None:
    estimator, encoding, intervals = model._estimator, model._encoding, model._intervals
    require(isinstance(estimator, BaseEstimator), "estimator must be an estimator")
    require(model._base in (None, 0, 1), "base must be 0 or 1")
    _texts(
        [text for text in (model._weight, model._kernel, model._scale) if text is not None],
        "weight, kernel and scale",
    )
    for scaling in (model._scaling, None if intervals is None else intervals.scaling):
        inside = scaling is None or (scaling.features < estimator.n_features_in_).all()
        require(inside, "scaling and intervals must be of the estimator's features")
    if encoding is not None:
        fits = model._scaling is None and encoding.width == estimator.n_features_in_
        require(fits, "encoding must give the estimator's features, with no further scaling")
    if (target := model._target_scaling) is not None:
        fits = is_regressor(estimator) and target.features.tolist() == [0]
        require(fits, "target_scaling must be of a regression's one target")
    if model._residuals is not None:
        _ascending(checked_array(model._residuals, "residuals", "f", (None,)), "residuals")
    if model._platt is not None:
        checked_array(model._platt, "sigmoids", "f", (2, math.comb(len(estimator.classes_), 2)))
    if (threshold := model._threshold) is not None:
        require(is_classifier(estimator) and math.isfinite(threshold), "threshold needs classes")
    if model._decision is not None:
        fits = isinstance(model._decision, Decision) and hasattr(model, "predict_proba")
        require(fits and len(estimator.classes_) == 2, "decision needs two classes' probabilities")


def _decision(d: Decision) -> None:
    require(type(d.positive) is int and d.positive in (0, 1), "positive must be 0 or 1")
    require(0 <= d.threshold <= 1, "threshold must be a probability")


def _intervals(i: Intervals) -> None:
    _ascending(checked_array(i.scores, "scores", "f", (None, None)), "scores")
    knots = checked_array(i.knots, "knots", "f", (None,))
    require(len(knots) > 1 and (np.diff(knots) >= 0).all(), "knots must ascend")
    terms = 1 + len(HINGES) + 2 * len(i.scaling.features)
    checked_array(i.coefficients, "coefficients", "f", (terms,))


def _scaling(s: Scaling) -> None:
    features = checked_array(s.features, "features", "i", (None,))
    checked_array(s.shifts, "shifts", "f", features.shape)
    checked_array(s.divisors, "divisors", "f", features.shape)
    require((features > np.append(-1, features[:-1])).all(), "features must ascend")
    require((s.divisors > 0).all(), "divisors must be positive")


def _column(c: Column) -> None:
    if c.rules not in range(1, RULES + 1):
        raise Unknown(f"a column that is read by the rules {c.rules!r}")
    _texts((c.name, c.convention, c.dialect, c.unit, *c.literal), "a column's notation")
    require(c.kind in CLASSES, f"kind must be one of {', '.join(CLASSES)}")
    require(c.convention in ("", *CONVENTIONS.get(c.kind, ())), "convention must suit the kind")
    require(type(c.length) is type(c.century) is int, "length and century must be whole")
    require((c.length > 0) == (c.kind == "sequence"), "length must suit the kind")
    require(c.trend is True or (c.trend is False and c.kind == "date"), "trend must suit the kind")
    require(all(r[0] <= r[1] + 0.0 for r in (c.bounds, c.usual) if r), "ranges must ascend")
    require(all(map(math.isfinite, c.codes)), "codes must be finite")


def _number(f: Number | Date) -> None:
    require(all(map(math.isfinite, (f.fill, f.shift, f.divisor))), "fill and scale must be finite")
    require(f.divisor > 0, "divisor must be positive")
    if isinstance(f, Date):
        known = isinstance(f.periods, tuple) and {*f.periods} <= {*PERIODS}
        require(known, "periods must be a day, a week or part of a year")


def _category(f: Category) -> None:
    _terms(f.keys, "keys")
    _texts((*f.spellings, *f.variants), "spellings")
    require(len(f.keys) == len(f.spellings), "each key must have a spelling")


def _text(f: Text) -> None:
    _terms(f.words, "words")
    weights = checked_array(f.weights, "weights", "f", (len(f.words),))
    require((weights > 0).all(), "weights must be positive")


def _substrings(f: Substrings) -> None:
    _terms(f.substrings, "substrings")


def _encoding(e: Encoding) -> None:
    suit = all(type(feature) is CLASSES[feature.column.kind] for feature in e.features)
    require(e.features and suit, "features must suit the kinds of their columns")
    _texts((*e.header, *e.missing), "header and missing")
    require(len(set(e.header)) == len(e.header), "the names in header must differ")
    require(e.target is None or e.target in e.header, "target must be in header")


def _ascending(errors: Any, name: str) -> None:
    require(errors.size and (np.diff(errors, prepend=0) >= 0).all(), f"{name} must ascend from 0")


def _texts(values: Iterable[Any], name: str) -> None:
    require(all(isinstance(value, str) for value in values), f"{name} must be text")


def _terms(terms: Iterable[Any], name: str) -> None:
    _texts(present := [term for term in terms if term is not None], name)
    require(len(set(present)) == len(present), f"{name} must differ")


_MODEL = (
    "estimator=_estimator scaling=_scaling target_scaling=_target_scaling base=_base "
    "encoding=_encoding weight=_weight residuals=_residuals kernel=_kernel scale=_scale",
    "sigmoids=_platt intervals=_intervals threshold=_threshold decision=_decision",
)
_COLUMN = (
    "name kind convention dialect unit length",
    "rules codes bounds usual filled century cased literal trend",
)
MODELS = (_record("predictor", TableModel, _table_model, *_MODEL),)
RECORDS = (
    _record("scaling", Scaling, _scaling, "method features shifts divisors"),
    _record("intervals", Intervals, _intervals, "scores knots scaling coefficients", "nonnegative"),
    _record("decision", Decision, _decision, "positive threshold"),
    _record("column", Column, _column, *_COLUMN),
    _record("number_feature", Number, _number, "column fill shift divisor", "flagged"),
    _record("date_features", Date, _number, "column fill periods shift divisor", "flagged"),
    _record("category_features", Category, _category, "column keys spellings", "variants"),
    _record("text_features", Text, _text, "column words weights"),
    _record("substring_features", Substrings, _substrings, "column substrings"),
    _record("encoding", Encoding, _encoding, "features sparse header target", "missing screened"),
)
