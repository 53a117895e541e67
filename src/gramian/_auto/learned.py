"""The fitted machines of `AutoClassifier` and `AutoRegressor`, as estimators of encoded rows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from gramian._auto import explanation
from gramian._auto.links import ClassLink, TargetLink
from gramian._runtime.caching import cached, fields_only
from gramian._solvers.certificate import Certificate
from gramian._training.learned.ensemble import Ensemble
from gramian._types import Floats, Matrix

# An interval grows by its own width for each training range that a row lies outside, up to this.
MAX_WIDENING = 100


def fingerprint(X: Matrix, y: NDArray[Any], weights: Floats | None) -> str:
    """The SHA-256 of the rows that have a weight, in whatever order they come."""
    rows = csr_array(X).sorted_indices()
    rows.eliminate_zeros()
    features, values = rows.indices.astype("<i8"), rows.data.astype("<f8")
    spans = map(slice, rows.indptr[:-1], rows.indptr[1:])
    weights = np.ones(len(y)) if weights is None else weights.astype(float)
    contents = (
        features[own].tobytes() + values[own].tobytes() + ascii((label, weight)).encode()
        for own, label, weight in zip(spans, y.tolist(), weights.tolist(), strict=True)
        if weight
    )
    digests = sorted(hashlib.sha256(row).digest() for row in contents)
    return hashlib.sha256(b"".join(digests)).hexdigest()


@dataclass(eq=False, repr=False)
class LearnedModel(BaseEstimator):
    ensemble: Ensemble
    #: Of all the ridge problems together.
    certificate_: Certificate
    #: Some training rows, drawn at random, against which predictions are explained.
    sample: Matrix
    #: How many there were, before any copies were merged.
    rows: int
    #: Of the training rows, their targets and their weights.
    fingerprint: str
    n_jobs: int | None

    __getstate__ = fields_only

    def __repr__(self) -> str:
        return f"learned kernel, {self.method}"

    @property
    def n_features_in_(self) -> int:
        return int(self.sample.shape[1])

    @property
    def history_(self) -> tuple[Certificate, ...]:
        return (self.certificate_,)

    @property
    def method(self) -> str:
        """How the final fit was solved."""
        is_exact = all(len(machine.leaves) == 1 for machine in self.ensemble.machines)
        return "exact" if is_exact else "local models"

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any) -> NoReturn:
        raise TypeError("Only AutoClassifier and AutoRegressor fit such a model.")

    def values(self, X: Matrix) -> Floats:
        """What is explained: the prediction, or the probabilities."""
        raise NotImplementedError

    def importances(self, spans: Sequence[slice]) -> Floats:
        """Of the columns whose features lie in `spans`. They are computed once."""
        compute = partial(explanation.importances, self.values, self.sample, spans)
        return np.array(cached(self.__dict__, "_importances", compute))


@dataclass(eq=False, repr=False)
class LearnedRegressor(RegressorMixin, LearnedModel):
    link: TargetLink

    def predict(self, X: Matrix) -> Floats:
        return self.link(self.ensemble(X, self.n_jobs))

    values = predict

    def widening(self, X: Matrix) -> Floats:
        """The factor on the intervals of rows outside the training range."""
        basis = self.ensemble.basis
        return 1 + np.minimum(basis.excess(basis.rows(X)), MAX_WIDENING)


@dataclass(eq=False, repr=False)
class LearnedClassifier(ClassifierMixin, LearnedModel):
    link: ClassLink
    classes_: NDArray[Any]
    #: The logarithms of the class weights. They move the decisions, and not the probabilities.
    offsets: Floats

    def predict(self, X: Matrix) -> NDArray[Any]:
        return np.asarray(self.classes_[(self.log_probabilities(X) + self.offsets).argmax(axis=1)])

    def predict_proba(self, X: Matrix) -> Floats:
        return np.exp(self.log_probabilities(X))

    values = predict_proba

    def decision_function(self, X: Matrix) -> Floats:
        scores = self.log_probabilities(X) + self.offsets
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def log_probabilities(self, X: Matrix) -> Floats:
        return self.link(self.ensemble(X, self.n_jobs))
