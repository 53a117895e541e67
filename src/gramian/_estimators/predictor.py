"""The command line's model: an estimator with the preprocessing that it was trained behind."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from gramian._estimators.inputs import require_finite, require_local
from gramian._estimators.linear import LinearRegressor
from gramian._expansion import Expansion
from gramian._solvers.certificate import Certificate
from gramian._tables.columns import Values
from gramian._tables.encoding import Encoding
from gramian._tables.scaling import Scaling
from gramian._types import Floats, Matrix


def _where_the_estimator_has(method: str) -> Any:
    return available_if(lambda predictor: hasattr(predictor._estimator, method))


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A model from ``gramian train``. Its methods take raw rows.

    If it was trained on a table, those are a data frame, a list of dicts or one dict, whose columns
    are matched by name. Otherwise they are a matrix, dense or sparse.
    """

    _estimator: Any
    _scaling: Scaling | None = None
    #: Of a regression's target, as the only feature.
    _target_scaling: Scaling | None = None
    #: The LIBSVM index of the first feature, or None if the training data was not LIBSVM text.
    _base: int | None = None
    #: Of a table's columns. It includes their scaling.
    _encoding: Encoding | None = None
    #: The column that the training table had its weights in.
    _weight: str | None = None
    #: The sizes of a regression's out-of-fold errors, ascending.
    _residuals: Floats | None = None
    #: `--kernel` as it was written, where it names columns. The estimator's has their positions.
    _kernel: str | None = None
    #: How the encoding's scaling was found.
    _scale: str | None = None

    def __repr__(self) -> str:
        return f"<Gramian model: {self._estimator!r}>"

    @property
    def n_features_in_(self) -> int:
        return len(self._columns) or int(self._estimator.n_features_in_)

    @property
    def classes_(self) -> NDArray[Any]:
        return np.asarray(self._estimator.classes_)

    @property
    def certificate_(self) -> Certificate:
        certificate: Certificate = self._estimator.certificate_
        return certificate

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's class, or its value in the target's own units."""
        estimator, points = self._applied_to(X)
        return self._in_target_units(estimator.predict(points))

    @_where_the_estimator_has("predict_proba")
    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`."""
        estimator, points = self._applied_to(X)
        return np.asarray(estimator.predict_proba(points))

    @_where_the_estimator_has("decision_function")
    def decision_function(self, X: Any) -> Floats:
        """The estimator's decision values."""
        estimator, points = self._applied_to(X)
        return np.asarray(estimator.decision_function(points))

    @property
    def _columns(self) -> tuple[str, ...]:
        """The names that the model knows its inputs by, if any."""
        if self._encoding is not None:
            return tuple(self._encoding.names)
        return tuple(getattr(self._estimator, "feature_names_in_", ()))

    @property
    def _target(self) -> str | None:
        supervised = is_classifier(self._estimator) or is_regressor(self._estimator)
        return self._encoding.target if self._encoding and supervised else None

    @property
    def _expansion(self) -> Expansion:
        return _expansion_of(self._estimator)

    def _in_target_units(self, values: NDArray[Any]) -> NDArray[Any]:
        target = self._target_scaling
        return np.asarray(values * target.divisors + target.shifts) if target else values

    def _applied_to(self, X: Any, *, open_ended: bool = False) -> tuple[Any, Matrix]:
        """An estimator, and raw rows as it takes them.

        With `open_ended`, a matrix may have further features, all of which were zero in training.
        """
        require_local(X, "A model with its own preprocessing")
        if self._encoding is not None:
            encode = self._encoding.matrix if isinstance(X, Values) else self._encoding
            return self._estimator, encode(X)
        points: Matrix = check_array(X, accept_sparse="csr", ensure_all_finite=False)
        width, trained = points.shape[1], self.n_features_in_
        if width != trained and not open_ended:
            raise ValueError(f"X has {width} features, but the model was trained on {trained}.")
        if self._scaling:
            require_finite(points, "X")
            points = self._scaling(points)
        if width != trained and _counts_features(self._estimator):
            points, width = points[:, :trained], trained
        if isinstance(self._estimator, LinearRegressor):
            return self._estimator, points
        # An SVM takes sparse rows only if its centres are sparse, as widening leaves them.
        if issparse(points) or width != trained:
            return _widened(self._estimator, width), points
        return self._estimator, points


def _counts_features(estimator: Any) -> bool:
    """Whether the model has a setting for each feature, and so none for further ones."""
    if isinstance(estimator, LinearRegressor) or hasattr(estimator, "_schema"):
        return True
    kernel = _expansion_of(estimator).kernel
    return kernel is not None and any(map(np.ndim, kernel.get_params().values()))


def _expansion_of(estimator: Any) -> Expansion:
    machine = getattr(estimator, "_machine", None)
    expansion: Expansion = machine.expansion if machine else estimator._expansion
    return expansion


def _widened(estimator: Any, width: int) -> Any:
    expansion, widened = _expansion_of(estimator), copy.copy(estimator)
    centres = csr_array(expansion.centres)
    parts = centres.data, centres.indices, centres.indptr
    padded = replace(expansion, centres=csr_array(parts, (centres.shape[0], width)))
    widened.n_features_in_ = width
    if hasattr(widened, "_machine"):
        widened._machine = replace(widened._machine, expansion=padded)
    else:
        widened._expansion = padded
    return widened
