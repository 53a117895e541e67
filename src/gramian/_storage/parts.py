"""What all models' records share: checks of fields, an estimator's own, and those of its parts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gramian._expansion import Expansion
from gramian._formats.model_file import Record, named_fields, require_known
from gramian._solvers.certificate import Certificate
from gramian._validation.parameters import check_parameters
from gramian.kernels._columns import Schema
from gramian.kernels._kernel import KERNELS

History = tuple[Certificate, ...]

# The words in a Mersenne Twister's state.
TWISTER_WORDS = 624


def require(holds: Any, rule: str) -> None:
    if not holds:
        raise ValueError(f"{rule}.")


def checked_array(value: Any, name: str, kinds: str, shape: tuple[int | None, ...]) -> NDArray[Any]:
    """A field that must be a finite array with a dtype of these kinds. None is any length."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in kinds:
        raise ValueError(f"{name} is not an array of the right type.")
    lengths = zip(shape, value.shape, strict=False)
    if value.ndim != len(shape) or any(wanted not in (None, found) for wanted, found in lengths):
        raise ValueError(f"{name} has shape {value.shape}, not {shape}.")
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        raise ValueError(f"{name} holds values that are not finite.")
    return value


def require_partition(sizes: Any, name: str, parts: int, total: int) -> None:
    counts = checked_array(sizes, name, "i", (parts,)).tolist()
    require(min(counts) >= 0 and sum(counts) == total, f"{name} must add up to {total}")


def estimator_record(
    name: str,
    cls: type,
    fields_of: Callable[[Any], dict[str, Any]],
    set_fitted: Callable[..., None],
) -> Record:
    """`set_fitted(estimator, history, **fields_of(original))` must make a fitted copy."""
    rules = getattr(cls, "_rules", {})

    def fields(estimator: BaseEstimator) -> dict[str, Any]:
        check_is_fitted(estimator, "history_")
        if not estimator.history_:
            raise TypeError(
                f"A model file cannot hold this {cls.__name__}: it was read from LIBSVM's format, "
                "which has no certificate and no count of features. Use "
                "gramian.io.write_libsvm_model or joblib.dump instead."
            )
        check_parameters(estimator, **rules)
        return {
            "parameters": estimator.get_params(deep=False),
            "features": getattr(estimator, "n_features_in_", None),
            "feature_names": getattr(estimator, "feature_names_in_", None),
            "history": list(estimator.history_),
            "fit": fields_of(estimator),
        } | ({"schema": estimator._schema} if hasattr(estimator, "_schema") else {})

    def build(
        parameters: Any,
        features: Any,
        feature_names: Any,
        history: Any,
        fit: Any,
        schema: Any = None,
    ) -> Any:
        require_known(name, parameters, cls)
        require_known(name, fit, set_fitted)
        estimator = cls(**parameters)
        check_parameters(estimator, **rules)
        require(isinstance(features, int) and features > 0, "features must be a positive count")
        estimator.n_features_in_ = features
        if feature_names is not None:
            estimator.feature_names_in_ = checked_array(feature_names, "names", "O", (features,))
        if schema is not None:
            require(schema.features == features, f"the schema must have {features} features")
            estimator._schema = schema
        require({type(entry) for entry in history} == {Certificate}, "history needs certificates")
        set_fitted(estimator, tuple(history), **fit)
        return estimator

    return Record(name, cls, fields, build)


def _sparse(shape: tuple[int, int], data: Any, indices: Any, indptr: Any) -> "csr_array[Any]":
    rows, width = shape
    checked_array(data, "data", "biuf", (None,))
    checked_array(indices, "indices", "i", data.shape)
    checked_array(indptr, "indptr", "i", (rows + 1,))
    ascends = indptr[0] == 0 and indptr[-1] == len(data) and (indptr[:-1] <= indptr[1:]).all()
    require(ascends, "indptr must ascend from 0 to the number of values")
    require(((indices >= 0) & (indices < width)).all(), f"indices must be in [0, {width})")
    return csr_array((data, indices, indptr), shape=shape)


def _expansion(
    kernel: Any, centres: Any, coefficients: Any, intercepts: Any, exact: Any, class_sizes: Any
) -> Expansion:
    slots, count = checked_array(coefficients, "coefficients", "f", (None, None)).shape
    outputs = slots
    if class_sizes is not None:
        require_partition(class_sizes, "class_sizes", slots + 1, count)
        outputs = slots * (slots + 1) // 2
    checked_array(intercepts, "intercepts", "f", (outputs,))
    if not isinstance(centres, csr_array):
        checked_array(centres, "centres", "biuf", (None, None))
    if kernel is not None:
        require(centres.shape[0] == count, "each center must have a column of coefficients")
        # Binding checks the kernel's parameters.
        kernel._bind(centres[:1], centres[:1])
    return Expansion(kernel, centres, coefficients, intercepts, bool(exact), class_sizes)


def _certificate(primal: Any, dual: Any, violation: Any, converged: Any, steps: Any) -> Certificate:
    bound = None if dual is None else float(dual)
    return Certificate(float(primal), bound, float(violation), bool(converged), int(steps))


def _random_state_fields(generator: np.random.RandomState) -> dict[str, Any]:
    _, key, position, has_spare, spare = generator.get_state(legacy=True)
    return {"key": key, "position": position, "spare_normal": spare if has_spare else None}


def _random_state(key: Any, position: int, spare_normal: float | None) -> np.random.RandomState:
    checked_array(key, "key", "u", (TWISTER_WORDS,))
    require(0 <= position <= TWISTER_WORDS, "position must lie within the key")
    generator = np.random.RandomState()
    generator.set_state(("MT19937", key, position, spare_normal is not None, spare_normal or 0))
    return generator


def _slice(start: Any, stop: Any, step: Any) -> slice:
    return slice(start, stop, step)


def _schema(features: Any, numbers: Any, strings: Any, dense: Any) -> Schema:
    for name, columns in (("numbers", numbers), ("strings", strings)):
        checked_array(columns, name, "i", (None,))
        require(((columns >= 0) & (columns < features)).all(), f"{name} must be in [0, {features})")
    return Schema(features, numbers, strings, bool(dense))


_SPARSE = named_fields("shape", "data", "indices", "indptr")
_EXPANSION = named_fields(
    "kernel", "coefficients", "intercepts", "class_sizes", centres="centers", exact="float64"
)
_CERTIFICATE = named_fields("primal", "dual", "violation", "converged", "steps")
RECORDS = (
    *(Record("csr", cls, _SPARSE, _sparse) for cls in (csr_array, csr_matrix)),
    Record("expansion", Expansion, _EXPANSION, _expansion),
    Record("certificate", Certificate, _CERTIFICATE, _certificate),
    Record("random_state", np.random.RandomState, _random_state_fields, _random_state),
    *(
        Record(f"kernel.{name}", cls, lambda kernel: kernel.get_params(deep=False), cls)
        for name, cls in KERNELS.items()
    ),
    Record("slice", slice, named_fields("start", "stop", "step"), _slice),
    Record("schema", Schema, named_fields("features", "numbers", "strings", "dense"), _schema),
)
