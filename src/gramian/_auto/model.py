"""An estimator with the preprocessing that it was trained behind, and its calibration."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array, gen_batches, get_tags
from sklearn.utils.metaestimators import available_if

from gramian._auto import explanation
from gramian._auto.explanation import EffectCurve, Explanation
from gramian._auto.intervals import Intervals
from gramian._auto.learned import LearnedModel, LearnedRegressor
from gramian._estimators.classifiers import BaseClassifier
from gramian._estimators.kernel_model import KernelModel
from gramian._runtime.caching import cached_property
from gramian._solvers.certificate import Certificate
from gramian._tables.columns import ParsedColumns
from gramian._tables.encoding import Encoding
from gramian._tables.scaling import Scaling
from gramian._tables.wording import listed, nearest, quoted
from gramian._training.probability import class_probabilities
from gramian._training.result import vote
from gramian._types import Floats, Indices, Matrix
from gramian._validation.inputs import require_finite, require_local

# A batch of rows has at most this many values for the pairs of classes.
MAX_PAIR_VALUES = 2**22
# Symmetric data has decision values of exactly zero, whose computed sign differs between programs.
TIE = 1e-10


def _where_the_estimator_has(method: str) -> Any:
    return available_if(lambda model: hasattr(model._estimator, method))


@dataclass(frozen=True)
class Decision:
    """Of two classes, the `positive` one is predicted where its probability reaches `threshold`."""

    #: Its place in `classes_`.
    positive: int
    threshold: float

    def __call__(self, probabilities: Floats) -> Indices:
        is_positive = probabilities[:, self.positive] >= self.threshold
        return np.where(is_positive, self.positive, 1 - self.positive)

    def score(self, probability: Any) -> Any:
        """From the positive class's. Like any decision value, it is positive for the second."""
        return (probability - float(self.threshold)) * (1.0 if self.positive else -1.0)


@dataclass(frozen=True, eq=False, repr=False)
class TableModel(BaseEstimator):
    """A model from ``gramian train``. It is a fitted scikit-learn estimator of raw rows.

    If it was trained on a table, those are a data frame, a list of dicts or one dict, whose columns
    are matched by name. Otherwise they are a matrix, dense or sparse.
    """

    _estimator: BaseEstimator
    _scaling: Scaling | None = None
    #: Of a regression's target, as the only feature.
    _target_scaling: Scaling | None = None
    #: The LIBSVM index of the first feature, or None if the training data was not LIBSVM text.
    _base: int | None = None
    #: Of a table's columns. It includes their scaling.
    _encoding: Encoding | None = None
    #: The column that the training table had its weights in.
    _weight: str | None = None
    #: The sizes of a regression's out-of-fold errors, ascending, if its intervals have one width.
    _residuals: Floats | None = None
    #: `--kernel` as it was written, where it names columns. The estimator's has their positions.
    _kernel: str | None = None
    #: How the encoding's scaling was found.
    _scale: str | None = None
    #: Platt's A and B for each pair of classes, in place of any that the estimator has.
    _platt: Floats | None = None
    _intervals: Intervals | None = None
    #: A pair's first class wins from this decision value on. Without it, the estimator decides.
    _threshold: float | None = None
    #: Takes the place of the vote.
    _decision: Decision | None = None

    def __repr__(self) -> str:
        return f"<Gramian model: {self._estimator!r}>"

    def __sklearn_tags__(self) -> Any:
        tags, is_table = get_tags(self._estimator), self._encoding is not None
        kinds = dict.fromkeys(("allow_nan", "categorical", "string"), is_table)
        return replace(tags, input_tags=replace(tags.input_tags, sparse=not is_table, **kinds))

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return []

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if not self._columns:
            raise AttributeError("feature_names_in_ is only available for a model of a table.")
        return np.array(self._columns, object)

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

    def fit(self, X: Any, y: Any = None, **params: Any) -> NoReturn:
        """Refuses. Doing nothing would let a cross-validation score the training rows."""
        raise TypeError(
            "A model from gramian train cannot be fitted again. To use it as it is where "
            "scikit-learn would fit it, wrap it in sklearn.frozen.FrozenEstimator."
        )

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's class, or its value in the target's own units."""
        return self._outputs(X).predictions()

    @available_if(is_regressor)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Each row's lower and upper bound, between which that share of the true values lie."""
        outputs = self._outputs(X)
        return self._bounds(outputs.X, outputs.predictions(), coverage)

    @available_if(lambda self: self._platt is not None or self._estimator.predict_proba)
    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`. The likeliest class need not be `predict`'s."""
        return self._outputs(X).probabilities

    @_where_the_estimator_has("decision_function")
    def decision_function(self, X: Any) -> Floats:
        """The estimator's decision values or, with a threshold, the probability less that."""
        return self._outputs(X).scores()

    @_where_the_estimator_has("score")
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or the R² of a regression."""
        measure = accuracy_score if is_classifier(self) else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    @available_if(lambda self: isinstance(self._estimator, LearnedModel))
    def explain(self, X: Any) -> Explanation:
        """Each column's contribution to each row's prediction, or to its probabilities."""
        return self._explained(self._applied_to(X)[1])

    @available_if(lambda self: isinstance(self._estimator, LearnedModel))
    def effect_curve(self, column: str) -> EffectCurve:
        """The mean prediction over the range of one column."""
        assert self._encoding is not None
        if column not in self._spans:
            advice = nearest(column, self._columns) or f"It uses {listed(self._columns)}."
            raise ValueError(f"The model uses no column {quoted(column)}. {advice}")
        estimator, feature = self._estimator, self._encoding.features[self._columns.index(column)]
        span = self._spans[column]
        return explanation.effect_curve(estimator.values, estimator.sample, feature, span)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of how much the predictions change when it is shuffled."""
        if not isinstance(self._estimator, LearnedModel):
            raise AttributeError("feature_importances_ is only available for a learned kernel.")
        return self._estimator.importances(list(self._spans.values()))

    def _outputs(self, X: Any) -> "TableOutputs":
        return TableOutputs(self, *self._applied_to(X))

    def _bounds(self, X: Matrix, predicted: Floats, coverage: float) -> Floats:
        if self._residuals is not None:
            return Intervals.of_one_width(self._residuals)(X, predicted, coverage)
        if self._intervals is None:
            raise ValueError(
                "Intervals need out-of-fold errors, and this model has none: its training had too "
                "few rows or groups to split, or ran out of time."
            )
        widening = (
            self._estimator.widening(X) if isinstance(self._estimator, LearnedRegressor) else 1
        )
        return self._intervals(X, predicted, coverage, widening)

    def _explained(self, X: Matrix) -> Explanation:
        estimator, spans = self._estimator, list(self._spans.values())
        found = explanation.shapley_values(estimator.values, X, estimator.sample, spans)
        return Explanation(*found, self._columns)

    @property
    def _spans(self) -> dict[str, slice]:
        return self._encoding.spans if self._encoding else {}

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

    def _in_target_units(self, values: NDArray[Any]) -> NDArray[Any]:
        target = self._target_scaling
        return np.asarray(values * target.divisors + target.shifts) if target else values

    def _applied_to(self, X: Any, *, open_ended: bool = False) -> tuple[BaseEstimator, Matrix]:
        """An estimator, and raw rows as it takes them.

        With `open_ended`, a matrix may have further features, all of which were zero in training.
        """
        require_local(X, "A model with its own preprocessing")
        if self._encoding is not None:
            encode = self._encoding.matrix if isinstance(X, ParsedColumns) else self._encoding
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
        # An SVM takes sparse rows only if its centers are sparse, as widening leaves them.
        if isinstance(self._estimator, KernelModel) and (issparse(points) or width != trained):
            return _widened(self._estimator, width), points
        return self._estimator, points


@dataclass
class TableOutputs:
    """What a model says of encoded rows. With a threshold, all of it rests on the probabilities."""

    model: TableModel
    estimator: BaseEstimator
    X: Matrix

    def predictions(self) -> NDArray[Any]:
        model = self.model
        if model._decision is not None:
            return model.classes_[model._decision(self.probabilities)]
        if model._threshold is None:
            return model._in_target_units(self.estimator.predict(self.X))
        count, batches = len(model.classes_), pair_values(self.estimator, self.X)
        winners: Indices = np.concatenate([vote(v - model._threshold, count) for v in batches])
        return model.classes_[winners]

    def scores(self) -> Floats:
        if (rule := self.model._decision) is None:
            return np.asarray(self.estimator.decision_function(self.X))
        return np.asarray(rule.score(self.probabilities[:, rule.positive]))

    @cached_property
    def probabilities(self) -> Floats:
        if (platt := self.model._platt) is None:
            return np.asarray(self.estimator.predict_proba(self.X))
        count, batches = len(self.model.classes_), pair_values(self.estimator, self.X)
        return np.vstack([class_probabilities(values, platt, count) for values in batches])


def pair_values(estimator: BaseEstimator, X: Matrix) -> Iterator[Floats]:
    """For batches of rows, a decision value for each pair of classes, positive for its first."""
    count = len(estimator.classes_)
    size = max(1, MAX_PAIR_VALUES // count**2)
    for batch in [X] if X.shape[0] <= size else (X[rows] for rows in gen_batches(X.shape[0], size)):
        if isinstance(estimator, BaseClassifier):
            yield estimator._outputs(batch)
        elif (values := estimator.decision_function(batch)).ndim == 1:
            yield -values[:, None]
        else:
            yield np.subtract(*(values[:, side] for side in np.triu_indices(count, 1)))


def _counts_features(estimator: BaseEstimator) -> bool:
    """Whether the model has a setting for each feature, and so none for further ones."""
    if not isinstance(estimator, KernelModel) or hasattr(estimator, "_schema"):
        return True
    kernel = estimator._result.expansion.kernel
    return kernel is not None and any(map(np.ndim, kernel.get_params().values()))


def _widened(estimator: KernelModel[Any], width: int) -> BaseEstimator:
    expansion, widened = estimator._result.expansion, copy.copy(estimator)
    centers = csr_array(expansion.centers)
    parts = centers.data, centers.indices, centers.indptr
    padded = replace(expansion, centers=csr_array(parts, (centers.shape[0], width)))
    widened.n_features_in_ = width
    widened._set_fitted(replace(widened._result, expansion=padded))
    return widened
