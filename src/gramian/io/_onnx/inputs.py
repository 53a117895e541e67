"""The graph's inputs, and the command line's way from them to an estimator's features."""

import numpy as np

from gramian._tables import notation
from gramian._tables.encoding import Encoding
from gramian._tables.features import Category, Feature, Number
from gramian._tables.scaling import Scaling
from gramian.io._onnx.graph import Graph, Value, require_room

# The places of a strange category, and of a missing value where training had none.
UNSEEN, ABSENT = -1, -2
INFINITE = "A column holds infinity"


def matrix(graph: Graph, width: int, scaling: Scaling | None) -> Value:
    require_room(8 * width)
    rows = graph.input("X", float, width).finite("X holds NaN or infinity")
    if scaling is None:
        return rows
    shifts, divisors = np.zeros((1, width)), np.ones((1, width))
    shifts[0, scaling.features], divisors[0, scaling.features] = scaling.shifts, scaling.divisors
    return (rows - shifts) / divisors


def table(graph: Graph, encoding: Encoding) -> tuple[Value, dict[str, Value]]:
    """The features, and the output that stands in for the notice of unseen categories."""
    blocks, places = [], []
    for feature in encoding.features:
        if isinstance(feature, Category):
            places.append(_places(graph, feature, encoding.missing))
            blocks.append(places[-1].equal(np.arange(feature.width)).counted())
        else:
            blocks.append(_number(graph, feature))
    features = Value.beside(*blocks).finite(INFINITE)
    if not places:
        return features, {}
    unseen = Value.beside(*places).equal(UNSEEN).counted(np.int64).sum(1)
    return features, {"unseen": unseen}


def _number(graph: Graph, feature: Feature) -> Value:
    name = feature.column.name
    if isinstance(feature, Number):
        cells = graph.input(name, float).apply("Unsqueeze", [1])
        for code in feature.column.codes:
            cells = cells.equal(code).where(np.nan, cells)
        cells = (is_missing := cells.apply("IsNaN")).where(float(feature.fill), cells)
        if bounds := feature.column.bounds:
            cells = cells.finite(INFINITE).apply("Max", bounds[0]).apply("Min", bounds[1])
        cells = (cells - float(feature.shift)) / float(feature.divisor)
        return cells.beside(is_missing.counted()) if feature.flagged else cells
    raise ValueError(
        f"ONNX cannot hold the {feature.column.kind} column {name!r}: it takes numbers, Booleans "
        "and categories. Train without that column, or predict with gramian.load."
    )


def _places(graph: Graph, category: Category, missing: tuple[str, ...]) -> Value:
    known = _spellings(category, missing)
    places = graph.input(category.column.name, object).apply(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_strings=list(known),
        values_int64s=list(known.values()),
        default_int64=UNSEEN,
    )
    return places.apply("Unsqueeze", [1])


def _spellings(category: Category, missing: tuple[str, ...]) -> dict[str, int]:
    """The position of each usual spelling, since ONNX compares strings only as they stand."""
    markers = [*sorted(notation.MISSING), "NaN", *missing]
    texts = [*category.spellings, *category.variants, *category.positions, *markers]
    usual = (
        spelling
        for text in texts
        for spelling in (text, text.upper(), text.title(), text.capitalize(), f"{text}.0")
    )
    places, declared = {"": ABSENT} | category.positions, set(map(notation.marker, missing))
    keys = {t: "" if notation.marker(t) in declared else category.column.key(t) for t in usual}
    return {
        padded: places[key]
        for text, key in keys.items()
        if key in places
        for padded in (text, f" {text}", f"{text} ", f" {text} ")
    }
