"""LIBLINEAR's SVMs, in scikit-learn's interface. Their time is about linear in the rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from gramian._engine.layout import as_dense
from gramian._estimators.convergence import warn_unconverged
from gramian._estimators.kernel_axes import SAMPLE_ROWS, regularization_axes
from gramian._estimators.linear import as_sparse, require_feature_memory
from gramian._estimators.tunable import SearchSpace, Tunable, scale_or_one, take_rows
from gramian._runtime.limits import Stop
from gramian._runtime.progress import progress_bar
from gramian._solvers.linear.svm_problem import MarginLoss
from gramian._training.linear_svm import LinearResult, train_linear
from gramian._training.settings import Settings
from gramian._types import Floats, Indices, Matrix
from gramian._validation import inputs
from gramian._validation.parameters import (
    FLAG,
    POSITIVE,
    WHOLE,
    Rule,
    check_parameters,
    keep,
    one_of,
)

SHARED_RULES = {
    "C": POSITIVE,
    "dual": FLAG | one_of("auto"),
    "intercept_scaling": POSITIVE,
    "max_iter": WHOLE,
    "random_state": Rule(
        "a whole number, a RandomState or None",
        lambda value: isinstance(value, Integral | np.random.RandomState | None),
    ),
}
#: The values of `dual` that scikit-learn takes, for each penalty and loss.
DUALS = {
    ("l2", "hinge"): [True],
    ("l2", "squared_hinge"): [False, True],
    ("l1", "squared_hinge"): [False],
    ("l2", "epsilon_insensitive"): [True],
    ("l2", "squared_epsilon_insensitive"): [False, True],
}


class LinearSVM(Tunable):
    """What the classifier and the regressor share."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A weight of k counts as k copies of its row."""
        check_parameters(self, **self._rules)
        self._require_supported()
        with inputs.unchanged_on_failure(self), progress_bar(self.tol, bool(self.verbose)) as shown:
            points = self._points(X, fitting=True)
            weights = inputs.checked_weights(sample_weight, points.shape[0])
            kept = np.flatnonzero(weights)
            losses = self._losses(y, weights, kept)
            settings = Settings(self.tol, self.max_iter, self.max_time, self.n_jobs, progress=shown)
            result = train_linear(points, kept, losses, self._bias(), self._is_l1(), settings)
            self._set_fitted(result, points.shape[0])
        if result.stop:
            warn_unconverged(self._warning(result), stacklevel=2)
        return self

    def _search_space(self, X: Any, y: Any, weights: Floats, fixed: Collection[str]) -> SearchSpace:
        """C, and a regressor's ε, by the total variance of the features."""
        rows = np.unique(np.linspace(0, len(weights) - 1, SAMPLE_ROWS).astype(np.int64))
        sample = self._points(take_rows(self, X, rows), fitting=True).astype(float)
        matrix = sample @ sample.T
        variance = scale_or_one(matrix.diagonal().mean() - matrix.mean())
        return SearchSpace(list(regularization_axes(self, y, weights, variance)))

    def _losses(self, y: Any, weights: Floats, kept: Indices) -> Sequence[MarginLoss]:
        """One for each independent problem, on the rows that are kept."""
        raise NotImplementedError

    def _is_l1(self) -> bool:
        return False

    def _bias(self) -> float:
        return float(self.intercept_scaling) if self.fit_intercept else 0.0

    def _require_supported(self) -> None:
        """The solvers don't depend on `dual`, but a program may depend on these refusals."""
        if getattr(self, "multi_class", "ovr") != "ovr":
            return
        penalty = getattr(self, "penalty", "l2")
        allowed = DUALS.get((penalty, self.loss), [])
        if allowed and (self.dual == "auto" or self.dual in allowed):
            return
        verdict = f"are not supported when dual={self.dual}" if allowed else "is not supported"
        raise ValueError(
            f"Unsupported set of arguments: The combination of penalty={penalty!r} and "
            f"loss={self.loss!r} {verdict}, Parameters: penalty={penalty!r}, loss={self.loss!r}, "
            f"dual={self.dual == 'auto' or self.dual!r}"
        )

    def _points(self, X: Any, *, fitting: bool) -> Matrix:
        if fitting and hasattr(X, "tocsr"):
            require_feature_memory(X.shape[-1])
        return inputs.checked_points(self, X, fitting=fitting)

    def _set_fitted(self, result: LinearResult, rows: int) -> None:
        self.coef_: Any = np.ascontiguousarray(result.weights[:, :-1])
        self.intercept_: Any = self._bias() * result.weights[:, -1] if self.fit_intercept else 0.0
        self.history_, self.certificate_ = result.history, result.history[-1]
        self.n_iter_, self._rows = result.steps, rows
        self._duals, self._dual_places = result.duals, result.dual_places

    def _outputs(self, X: Any) -> Floats:
        check_is_fitted(self)
        values = self._points(X, fitting=False) @ self.coef_.T
        return np.asarray(as_dense(values) + self.intercept_)

    def _warning(self, result: LinearResult) -> str:
        if result.stop == Stop.MAX_ITER:
            cause = "Liblinear failed to converge, increase the number of iterations."
        elif result.stop == Stop.MAX_TIME:
            cause = f"Solver terminated early (max_time={self.max_time})."
        else:
            cause = (
                "The solver cannot converge: at this scale of the features and C, rounding in "
                "float64 is larger than tol. Scale the features, lower C or raise tol."
            )
        return f"{cause} The model is usable, but {result.history[-1]}."


class LinearSVC(ClassifierMixin, LinearSVM):
    """A linear support vector classifier: minimises ½‖w‖² + C·Σ loss(y·(w·x + b)).

    As in LIBLINEAR, b is the weight of one more feature, so it is penalised too.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        "l1" puts ‖w‖₁ in place of ½‖w‖², and gives sparse weights. It needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        max(0, 1 − y·f)², or max(0, 1 − y·f).
    dual : "auto" or bool, default="auto"
        Has no effect: the method follows from the data. What scikit-learn refuses is refused.
    tol : float, default=1e-4
        The KKT violation to reach, and the duality gap as a fraction of the objective.
    C : float, default=1.0
        The cost of each unit of loss.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        One problem for each class against the rest, or one for all classes with the loss
        maxₘ (fₘ + [m ≠ y]) − f_y. The second ignores `penalty` and `loss`.
    fit_intercept : bool, default=True
        Whether to fit b.
    intercept_scaling : float, default=1
        The value of the feature whose weight gives b. A larger one penalises b less.
    class_weight : dict or "balanced", default=None
        Multiplies C for each class's rows. Where one of three or more classes stands against the
        rest, only its own weight counts, as in scikit-learn.
    verbose : int, default=0
        Whether to show a progress bar.
    random_state : int, RandomState or None, default=None
        Has no effect: a fit always gives the same bits.
    max_iter : int, default=1000
        The most steps for each problem. A step is one of Newton's, or a pass of coordinate descent.
    n_jobs : int, default=None
        Threads. None is every usable core. It doesn't change the model.
    max_time : float, default=None
        Seconds, after which the fit returns the model that it has, with a `ConvergenceWarning`.

    Attributes
    ----------
    certificate_ : Certificate
        `primal`, `dual`, `gap`, `violation` and `converged`, summed over the problems.
    history_ : tuple of Certificate
        The certificate's course during the fit.
    classes_, coef_, intercept_, n_iter_
        As in scikit-learn.

    Examples
    --------
    >>> from gramian import LinearSVC
    >>> model = LinearSVC(C=0.25).fit([[-1], [1]], ["no", "yes"])
    >>> model.coef_.round(6).tolist(), model.certificate_.converged
    ([[0.5]], True)
    """

    _rules: ClassVar = SHARED_RULES | {
        "penalty": one_of("l1", "l2"),
        "loss": one_of("hinge", "squared_hinge"),
        "multi_class": one_of("ovr", "crammer_singer"),
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        keep(locals())

    def decision_function(self, X: Any) -> Floats:
        """w·x + b for each class. For two, one value that is positive for `classes_[1]`."""
        values = self._outputs(X)
        return values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values

    def predict(self, X: Any) -> NDArray[Any]:
        """The class with the largest decision value."""
        values = self.decision_function(X)
        return np.asarray(self.classes_.take(values > 0 if values.ndim == 1 else values.argmax(1)))

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory after an ℓ1 penalty."""
        check_is_fitted(self, msg="Estimator, %(name)s, must be fitted before sparsifying.")
        self.coef_ = as_sparse(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self, msg="Estimator, %(name)s, must be fitted before densifying.")
        self.coef_ = as_dense(self.coef_)
        return self

    def _is_l1(self) -> bool:
        return bool(self.multi_class == "ovr" and self.penalty == "l1")

    def _losses(self, y: Any, weights: Floats, kept: Indices) -> Sequence[MarginLoss]:
        target = inputs.checked_target(self, y, len(weights), numeric=False)
        # A class without weight is as if its rows had not been given.
        self.classes_, labels = inputs.numbered_classes(target[kept])
        if (count := len(self.classes_)) < 2:
            among = " (among the rows of positive weight)" if len(kept) < len(target) else ""
            raise ValueError(
                "This solver needs samples of at least 2 classes in the data, but the data "
                f"contains only one class: {self.classes_.tolist()[0]!r}{among}"
            )
        plain = float(self.C) * weights[kept]
        totals = np.bincount(labels, weights[kept]).astype(float)
        cost = plain * inputs.class_weights(self.class_weight, self.classes_, totals)[labels]
        if self.multi_class == "crammer_singer":
            if count > 2:
                return [MarginLoss(labels.astype(float), cost, outputs=count)]
            # The two classes' weights are ±w/2, so twice the objective is that of the hinge.
            return [MarginLoss(2.0 * labels - 1, 2 * cost, one_sided=True)]
        loss = MarginLoss(2.0 * labels - 1, cost, squared=self.loss != "hinge", one_sided=True)
        return [loss] if count == 2 else _OneAgainstRest(loss, labels, count, plain)


@dataclass(frozen=True)
class _OneAgainstRest(Sequence[MarginLoss]):
    """Each class's loss is made when it is wanted, since all would take rows × classes."""

    loss: MarginLoss
    labels: Indices
    classes: int
    #: Without the class weights.
    cost_of_rest: Floats

    def __len__(self) -> int:
        return self.classes

    def __getitem__(self, index: Any) -> Any:
        own = self.labels == range(self.classes)[index]
        cost = np.where(own, self.loss.cost, self.cost_of_rest)
        return replace(self.loss, target=2.0 * own - 1, cost=cost)


class LinearSVR(RegressorMixin, LinearSVM):
    """A linear support vector regressor: minimises ½‖w‖² + C·Σ loss(y − w·x − b).

    As in LIBLINEAR, b is the weight of one more feature, so it is penalised too.

    Parameters
    ----------
    epsilon : float, default=0.0
        The half-width of the tube within which a residual costs nothing.
    tol : float, default=1e-4
        The KKT violation to reach as a fraction of the mean of ``abs(y)``, and the duality gap as
        a fraction of the objective.
    C : float, default=1.0
        The cost of each unit of loss.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        ``max(0, abs(residual) − epsilon)``, or its square.
    fit_intercept, intercept_scaling, dual, verbose, random_state, max_iter, n_jobs, max_time
        As in `LinearSVC`.

    Attributes
    ----------
    certificate_ : Certificate
        `primal`, `dual`, `gap`, `violation` and `converged`: the evidence that the fit is optimal.
    history_ : tuple of Certificate
        The certificate's course during the fit.
    coef_, intercept_, n_iter_
        As in scikit-learn.

    Examples
    --------
    >>> from gramian import LinearSVR
    >>> model = LinearSVR(C=10).fit([[0], [1], [2], [3]], [1, 3, 5, 70])
    >>> model.certificate_.converged
    True
    """

    _rules: ClassVar = SHARED_RULES | {
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive")
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        keep(locals())

    def predict(self, X: Any) -> Floats:
        """w·x + b for each row."""
        return self._outputs(X)

    def _losses(self, y: Any, weights: Floats, kept: Indices) -> Sequence[MarginLoss]:
        target = inputs.checked_target(self, y, len(weights), numeric=True)[kept]
        squared = self.loss != "epsilon_insensitive"
        return [MarginLoss(target, float(self.C) * weights[kept], float(self.epsilon), squared)]

    def _set_fitted(self, result: LinearResult, rows: int) -> None:
        super()._set_fitted(result, rows)
        self.coef_ = self.coef_[0]
