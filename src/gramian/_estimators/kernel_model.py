"""What all kernel estimators share: validation, rollback, warnings and prediction."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError

from gramian._estimators.convergence import warn_unconverged
from gramian._estimators.kernel_axes import kernel_model_axes
from gramian._estimators.tunable import SearchSpace, Tunable
from gramian._expansion import Expansion, unchanged
from gramian._gram.sources import Rows, local, outputs_of
from gramian._migration import upgraded
from gramian._runtime.progress import Progress, progress_bar
from gramian._training.result import FitResult
from gramian._training.settings import Settings, TrainingData
from gramian._types import Floats
from gramian._validation import inputs
from gramian._validation.named_kernels import is_plain_callable, is_precomputed, svm_kernel
from gramian._validation.parameters import Rule, check_parameters
from gramian.kernels import Kernel

Result = TypeVar("Result", bound=FitResult)


class KernelModel(Tunable, Generic[Result]):
    """An estimator whose model is a kernel expansion.

    A subclass writes `_solve`, and its public methods of prediction in terms of `_outputs`. The
    other steps of `fit` have defaults that suit a regression on one target.
    """

    #: For the parameters that `_validation.parameters.RULES` lacks, or that mean more here.
    _rules: ClassVar[dict[str, Rule]] = {}
    _fitted: Result

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of k counts as k copies of its row."""
        check_parameters(self, **self._rules)
        state = vars(self)
        with inputs.unchanged_on_failure(self):
            last = state.get("_fitted") if state.get("warm_start") else None
            last_classes = state.get("classes_", ())
            points = self._training_points(X)
            weights = inputs.checked_weights(sample_weight, points.shape[0])
            data = self._training_data(points, y, weights)
            if last and not np.array_equal(last_classes, state.get("classes_", ())):
                last = None
            with progress_bar(self.tol, bool(self.verbose)) as progress:
                settings = self._settings(progress)
                result = self._solve(data, self._training_kernel(data), settings, last)
            self._set_fitted(result)
        if result.stop:
            warn_unconverged(result.warning(settings), stacklevel=2)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self)
        tags.input_tags.sparse = not is_precomputed(self)
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded(self, state))

    def _solve(
        self,
        data: TrainingData,
        kernel: Kernel | None,
        settings: Settings,
        warm_start: Result | None,
    ) -> Result:
        """`warm_start` is the last fit, on the same classes. Its rows come first in `data`."""
        raise NotImplementedError

    def _search_space(self, X: Any, y: Any, weights: Floats, fixed: Collection[str]) -> SearchSpace:
        return SearchSpace(kernel_model_axes(self, X, y, weights, fixed))

    def _training_points(self, X: Any) -> Rows:
        """The points, or their kernel matrix."""
        if is_precomputed(self) and hasattr(X, "toarray"):
            raise TypeError("Sparse precomputed kernels are not supported.")
        return inputs.checked_rows(self, X, fitting=True)

    def _training_data(self, points: Rows, y: Any, weights: Floats) -> TrainingData:
        target = inputs.checked_target(self, y, len(weights), numeric=True)
        return TrainingData(points, target, weights)

    def _training_kernel(self, data: TrainingData) -> Kernel | None:
        """None where the user gives the kernel's values."""
        if is_precomputed(self) or is_plain_callable(self):
            return None
        return svm_kernel(self, data.points, data.weights)

    def _settings(self, progress: Progress | None) -> Settings:
        limits = self.tol, self.max_iter, self.max_time, self.n_jobs, self.cache_size
        return Settings(*limits, self.precision, progress=progress)

    def _set_fitted(self, result: Result) -> None:
        """Become the estimator of this result, which comes from a fit or from a file."""
        self._fitted, self.history_ = result, result.history
        self.certificate_ = result.history[-1] if result.history else None

    @property
    def _result(self) -> Result:
        """The model that predicts, is saved and is exported."""
        if "_fitted" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator."
            )
        return self._fitted

    def _outputs(
        self, X: Any, then: Callable[[Floats], NDArray[Any]] = unchanged, signs_only: bool = False
    ) -> NDArray[Any]:
        """The expansion at each row of X. `Expansion.__call__` explains the options."""
        expansion, rows = self._expansion_and_rows(X, self._result)
        return outputs_of(expansion, rows, self.n_jobs, then, signs_only)

    def _expansion_and_rows(self, X: Any, result: Result) -> tuple[Expansion, Rows]:
        """What predicts, and its input: the points, or their kernel values at the centers."""
        rows, expansion = inputs.checked_rows(self, X, fitting=False), result.expansion
        return expansion, rows if expansion.kernel else local(rows)[:, result.support]


class ScoreMixin:
    """Goes before scikit-learn's mixin, whose checks of a plain array outlast a small fit."""

    predict: Callable[[Any], NDArray[Any]]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """A classifier's accuracy on these rows, or a regressor's R²."""
        # scikit-learn's metrics refuse a Dask target whose chunks have unknown sizes.
        y, sample_weight = (v.compute() if inputs.is_dask(v) else v for v in (y, sample_weight))
        predicted, classifies = self.predict(X), isinstance(self, ClassifierMixin)
        is_plain = type(y) is np.ndarray and y.shape == predicted.shape == (y.size,)
        if is_plain and sample_weight is None and y.dtype == predicted.dtype:
            if classifies and y.dtype.kind in "biuU":
                return int(np.count_nonzero(y == predicted)) / len(y)
            is_usable = not classifies and y.dtype == float and np.isfinite(y).all()
            if is_usable and (total := np.square(y - y.mean()).sum()):
                return float(1 - np.square(y - predicted).sum() / total)
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if classifies else r2_score
        return float(metric(y, predicted, sample_weight=sample_weight))
