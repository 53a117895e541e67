"""The records of `AutoClassifier` and `AutoRegressor`, and of their learned machines."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.validation import check_is_fitted

from gramian._auto.estimators import COLUMN_RULES, AutoClassifier, AutoModel, AutoRegressor
from gramian._auto.learned import LearnedClassifier, LearnedRegressor
from gramian._auto.links import ClassLink, TargetLink
from gramian._auto.model import TableModel
from gramian._formats.model_file import Record, named_fields, require_known
from gramian._solvers.certificate import Certificate
from gramian._storage.parts import checked_array, require
from gramian._training.learned.basis import BasisInputs, RampBasis
from gramian._training.learned.ensemble import Ensemble
from gramian._training.learned.kernel import Embedding
from gramian._training.learned.machine import Leaf, Machine
from gramian._training.learned.partition import RegionTree
from gramian._validation.parameters import check_parameters


def _positions(values: Any, name: str, count: float) -> int:
    """How many there are."""
    checked_array(values, name, "i", (None,))
    require(((values >= 0) & (values < count)).all(), f"{name} must be in [0, {count})")
    return len(values)


def _basis(
    dense: Any,
    rare: Any,
    sources: Any,
    lows: Any,
    highs: Any,
    means: Any,
    divisors: Any,
    numbers: Any,
) -> RampBasis:
    count = _positions(dense, "dense", math.inf)
    _positions(rare, "rare", math.inf)
    size, linear = _positions(sources, "sources", count), _positions(numbers, "numbers", count)
    for values in lows, highs, means, divisors:
        checked_array(values, "lows, highs, means and divisors", "f", (size,))
    require((divisors > 0).all(), "divisors must be positive")
    ramps = sources[: size - linear]
    is_ordered = (np.diff(ramps) >= 0).all() and len(np.unique(ramps)) == count > 0
    require(is_ordered, "each source must have ramps, in order")
    return RampBasis(dense, rare, sources, lows, highs, means, divisors, numbers)


def _check_machine(machine: Machine, basis: RampBasis, rows: int) -> int:
    """Its number of outputs."""
    embedding, partition, ramps = machine.embedding, machine.partition, basis.ramps.stop
    mixed = _positions(embedding.mixed, "mixed", len(basis.dense))
    checked_array(embedding.heights, "heights", "f", (2, ramps))
    checked_array(embedding.mixing, "mixing", "f", (mixed, mixed))
    checked_array(embedding.projection, "projection", "f", (ramps, None))
    width = embedding.euclidean(basis) + len(basis.dense)
    checked_array(machine.amplitudes, "amplitudes", "f", (4,))
    require((machine.amplitudes > 0).all(), "amplitudes must be positive")
    require(len(machine.leaves).bit_count() == 1, "the leaves must be a power of two")
    checked_array(partition.offsets, "offsets", "f", (len(machine.leaves) - 1,))
    checked_array(partition.normals, "normals", "f", (len(machine.leaves) - 1, width))
    outputs, functions = (
        len(checked_array(machine.means, "means", "f", (None,))),
        len(basis.sources),
    )
    checked_array(machine.weights, "weights", "f", (functions,))
    checked_array(machine.linear, "linear", "f", (functions, outputs))
    checked_array(machine.rare_weights, "rare_weights", "f", basis.rare.shape)
    checked_array(machine.rare, "rare", "f", (len(basis.rare), outputs))
    for leaf in machine.leaves:
        shape = _positions(leaf.centers, "centers", rows), outputs
        for values in leaf.coefficients, leaf.targets, leaf.variances:
            checked_array(values, "coefficients, targets and variances", "f", shape)
    return outputs


def _ensemble(basis: Any, centers: Any, members: Any) -> Ensemble:
    checked_array(centers.dense, "dense", "f", (None, len(basis.dense)))
    shape = len(centers) * bool(len(basis.rare)), len(basis.rare)
    require(type(centers.rare) is csr_array and centers.rare.shape == shape, "rare must suit dense")
    for member in members:
        outputs = {_check_machine(machine, basis, len(centers)) for machine in member}
        require(len(outputs) == 1, "a member's machines must have the same outputs")
    require(members, "an ensemble must have members")
    return Ensemble(basis, centers, tuple(map(tuple, members)))


def _common(
    ensemble: Any, certificate: Any, rows: Any, sample: Any, fingerprint: Any, outputs: int
) -> Any:
    require(type(certificate) is Certificate and type(rows) is int, "a certificate must be there")
    if not isinstance(sample, csr_array):
        checked_array(sample, "sample", "f", (None, None))
    features = np.sort(np.r_[ensemble.basis.dense, ensemble.basis.rare])
    fits = sample.shape[0] and np.array_equal(features, np.arange(sample.shape[1]))
    require(fits, "sample must have the features of the basis")
    found = sum(len(member[0].means) for member in ensemble.members)
    require(found == outputs, "link must take the outputs of the ensemble")
    return ensemble, certificate, sample, rows, fingerprint, None


def _regressor(
    ensemble: Any, certificate: Any, rows: Any, sample: Any, fingerprint: Any, link: Any
) -> Any:
    require(math.isfinite(link.shift) and math.isfinite(link.correction), "link must be finite")
    outputs = len(checked_array(link.weights, "weights", "f", (None,)))
    common = _common(ensemble, certificate, rows, sample, fingerprint, outputs)
    return LearnedRegressor(*common, link)


def _classifier(
    ensemble: Any,
    certificate: Any,
    rows: Any,
    sample: Any,
    fingerprint: Any,
    link: Any,
    classes: Any,
    offsets: Any,
) -> Any:
    require(isinstance(classes, np.ndarray) and classes.ndim == 1, "classes must be a vector")
    checked_array(link.weights, "weights", "f", (None, len(classes)))
    for values in link.biases, offsets:
        checked_array(values, "biases and offsets", "f", classes.shape)
    common = _common(ensemble, certificate, rows, sample, fingerprint, len(link.weights))
    return LearnedClassifier(*common, link, classes, offsets)


def _auto_fields(estimator: AutoModel) -> dict[str, Any]:
    check_is_fitted(estimator)
    check_parameters(estimator, **COLUMN_RULES)
    named = hasattr(estimator, "feature_names_in_")
    return {"parameters": estimator.get_params(), "named": named, "model": estimator._model}


def _auto(cls: Any, inner: type, parameters: Any, named: Any, model: Any) -> AutoModel:
    require_known(cls.__name__, parameters, cls)
    estimator: AutoModel = cls(**parameters)
    check_parameters(estimator, **COLUMN_RULES)
    require(type(model) is TableModel and type(model._estimator) is inner, "model must be learned")
    require({*model._columns} <= {*(header := model._encoding.header)}, "header must be whole")
    estimator.n_features_in_ = len(header)
    if named:
        estimator.feature_names_in_ = np.array(header, object)
    estimator._set_fitted(model)
    return estimator


MODELS: tuple[Record, ...] = tuple(
    Record(name, cls, _auto_fields, partial(_auto, cls, inner))
    for name, cls, inner in (
        ("auto_classifier", AutoClassifier, LearnedClassifier),
        ("auto_regressor", AutoRegressor, LearnedRegressor),
    )
)

_BASIS = named_fields("dense", "rare", "sources", "lows", "highs", "means", "divisors", "numbers")
_EMBEDDING = named_fields("heights", "mixed", "mixing", "projection")
_LEAF = named_fields("centers", "coefficients", "targets", "variances")
_MACHINE = named_fields(
    "embedding",
    "amplitudes",
    "weights",
    "rare_weights",
    "means",
    "linear",
    "rare",
    "partition",
    "leaves",
)
_COMMON = "ensemble", "rows", "sample", "fingerprint", "link"
_REGRESSOR = named_fields(*_COMMON, certificate="certificate_")
_CLASSIFIER = named_fields(*_COMMON, "offsets", certificate="certificate_", classes="classes_")
_TARGET_LINK = named_fields("shift", "weights", "nonnegative", "cubed", "correction")
#: A part without a function of its own is checked by what holds it.
RECORDS: tuple[Record, ...] = (
    Record("basis", RampBasis, _BASIS, _basis),
    Record("rows", BasisInputs, named_fields("dense", "rare"), BasisInputs),
    Record("embedding", Embedding, _EMBEDDING, Embedding),
    Record("partition", RegionTree, named_fields("normals", "offsets"), RegionTree),
    Record("leaf", Leaf, _LEAF, Leaf),
    Record("learned_machine", Machine, _MACHINE, Machine),
    Record("ensemble", Ensemble, named_fields("basis", "centers", "members"), _ensemble),
    Record("target_link", TargetLink, _TARGET_LINK, TargetLink),
    Record("class_link", ClassLink, named_fields("weights", "biases"), ClassLink),
    Record("learned_regressor", LearnedRegressor, _REGRESSOR, _regressor),
    Record("learned_classifier", LearnedClassifier, _CLASSIFIER, _classifier),
)
