"""The command line's model: an estimator with the scaling that it was trained behind."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from gramian._estimators.inputs import require_finite
from gramian._expansion import Expansion
from gramian._formats.model_file import Record, require
from gramian._solvers.certificate import Certificate
from gramian._tables.scaling import Scaling
from gramian._types import Floats, Matrix


def _where_the_estimator_has(method: str) -> Any:
    return available_if(lambda predictor: hasattr(predictor._estimator, method))


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A model from ``gramian train``. Its methods take raw rows, dense or sparse."""

    _estimator: Any
    _scaling: Scaling | None = None
    #: Of a regression's target, as the only feature.
    _target_scaling: Scaling | None = None
    #: The LIBSVM index of the first feature, or None if the training data was not LIBSVM text.
    _base: int | None = None

    def __repr__(self) -> str:
        return f"<Gramian model: {self._estimator!r}>"

    @property
    def n_features_in_(self) -> int:
        return int(self._estimator.n_features_in_)

    @property
    def classes_(self) -> NDArray[Any]:
        return np.asarray(self._estimator.classes_)

    @property
    def certificate_(self) -> Certificate:
        certificate: Certificate = self._estimator.certificate_
        return certificate

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's class, or its value in the target's own units."""
        values = self._call("predict", X)
        if target := self._target_scaling:
            return np.asarray(values * target.divisors + target.shifts)
        return values

    @_where_the_estimator_has("predict_proba")
    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`."""
        return self._call("predict_proba", X)

    @_where_the_estimator_has("decision_function")
    def decision_function(self, X: Any) -> Floats:
        """The estimator's decision values."""
        return self._call("decision_function", X)

    @property
    def _expansion(self) -> Expansion:
        machine = getattr(self._estimator, "_machine", None)
        expansion: Expansion = machine.expansion if machine else self._estimator._expansion
        return expansion

    def _widened(self, width: int) -> Self:
        """The same model for rows with further features, all of which were zero in training."""
        centres = csr_array(self._expansion.centres)
        parts = centres.data, centres.indices, centres.indptr
        padded = replace(self._expansion, centres=csr_array(parts, (centres.shape[0], width)))
        estimator = copy.copy(self._estimator)
        estimator.n_features_in_ = width
        if hasattr(estimator, "_machine"):
            estimator._machine = replace(estimator._machine, expansion=padded)
        else:
            estimator._expansion = padded
        return replace(self, _estimator=estimator)

    def _call(self, method: str, X: Any) -> NDArray[Any]:
        points: Matrix = check_array(X, accept_sparse="csr", ensure_all_finite=False)
        if (width := points.shape[1]) != self.n_features_in_:
            raise ValueError(
                f"X has {width} features, but the model was trained on {self.n_features_in_}."
            )
        if self._scaling:
            require_finite(points, "X")
            points = self._scaling(points)
        # An SVM takes sparse rows only if its centres are sparse, as widening leaves them.
        model = self._widened(width) if issparse(points) else self
        return np.asarray(getattr(model._estimator, method)(points))


def _fields(predictor: Predictor) -> dict[str, Any]:
    return {name.removeprefix("_"): value for name, value in vars(predictor).items()}


def _predictor(estimator: Any, scaling: Any, target_scaling: Any, base: Any) -> Predictor:
    require(isinstance(estimator, BaseEstimator), "estimator must be an estimator")
    require(base in (None, 0, 1), "base must be 0 or 1")
    if scaling is not None:
        inside = (scaling.features < estimator.n_features_in_).all()
        require(inside, "scaling must be of the estimator's features")
    if target_scaling is not None:
        fits = is_regressor(estimator) and target_scaling.features.tolist() == [0]
        require(fits, "target_scaling must be of a regression's one target")
    return Predictor(estimator, scaling, target_scaling, base)


RECORD = Record("predictor", Predictor, _fields, _predictor)
