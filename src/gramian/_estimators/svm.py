"""What the five SVM estimators share."""

import contextlib
import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from gramian._estimators.kernel_model import KernelModel
from gramian._estimators.linear import as_sparse
from gramian._expansion import Expansion
from gramian._gram.sources import Rows
from gramian._runtime.caching import cached_property
from gramian._runtime.progress import Progress
from gramian._training.result import SVMResult
from gramian._training.settings import Formulation, Kind, Settings, TrainingData
from gramian._training.svm import train
from gramian._types import Floats, Indices, Matrix
from gramian._validation import inputs
from gramian._validation.named_kernels import is_plain_callable
from gramian.kernels import Kernel, Linear

KERNEL_PARAMETERS = """\
kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"}, Kernel or callable, default="rbf"
        An object from `gramian.kernels` runs as fast as a named kernel. A plain callable gets two
        blocks of rows, and its matrix is held whole.
    degree : int, default=3
        Of the "poly" kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        Of "rbf", "poly" and "sigmoid". "scale" is 1 / (n_features · X.var()), and "auto" is
        1 / n_features.
    coef0 : float, default=0.0
        Of "poly" and "sigmoid".
    tol : float, default=1e-3
        The largest violation of the optimality conditions that any row may keep.
    shrinking : bool, default=True
        Whether to solve for the rows that can still move apart from the others. It changes the
        speed, not the answer.
    cache_size : float, default=None
        An upper limit on cached kernel values, in MB. None takes what pays, up to a quarter of the
        machine's or container's memory.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    max_iter : int, default=-1
        The most steps for each binary problem, or -1 for no limit.
    max_time : float, default=None
        Seconds, after which the fit returns a usable model with a `ConvergenceWarning`.
    n_jobs : int, default=None
        Threads. None is every usable core, and -1 every core.
    precision : {"auto", "double"}, default="auto"
        "double" forbids kernel values rounded to float32.
    warm_start : bool, default=False
        Whether to start from the last fit. Its rows must come first, in the same order."""

ATTRIBUTES = """\
certificate_ : Certificate
        `primal`, `dual`, `gap`, `violation` and `converged`: the evidence that the fit is optimal.
    history_ : tuple of Certificate
        The certificate's course during the fit. Each entry's `steps` says when it held.
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, n_iter_, fit_status_
        As in scikit-learn."""

UNUSED_SEED = """\
random_state : int, RandomState or None, default=None
        Has no effect: nothing in the fit is random."""

# The training rows on which a plain function is tried with the support vectors alone.
ROWS_TO_COMPARE = 200

#: The attributes that show the model, and the field of `Expansion` behind each.
SHOWN = {"dual_coef_": "coefficients", "intercept_": "intercepts"}

Class = TypeVar("Class", bound=type)


def documented(own_parameters: str) -> Callable[[Class], Class]:
    """Fill in the parts of a docstring that the estimators share."""

    def fill(cls: Class) -> Class:
        shared = f"{KERNEL_PARAMETERS}\n    {own_parameters}"
        text = inspect.cleandoc(cls.__doc__ or "")
        for mark, part in (("{shared parameters}", shared), ("{attributes}", ATTRIBUTES)):
            text = text.replace(mark, part.replace("\n    ", "\n"))
        cls.__doc__ = text
        return cls

    return fill


class BaseSVM(KernelModel[SVMResult]):
    """Predictions follow `dual_coef_`, `intercept_` and `support_vectors_`, also once changed."""

    _kind: ClassVar[Kind]
    _uses_smo = True

    @cached_property
    def dual_coef_(self) -> Any:
        """The support vectors' coefficients, as in scikit-learn."""
        return self._as_fitted_storage(self._sign() * super()._result.expansion.coefficients)

    @cached_property
    def intercept_(self) -> Any:
        """The constant in each decision function."""
        return self._sign() * super()._result.expansion.intercepts + 0.0

    @property
    def support_vectors_(self) -> Any:
        """The training rows that have a coefficient. They may be replaced, but only whole."""
        return self._read_only(super()._result.expansion.centers)

    @support_vectors_.setter
    def support_vectors_(self, rows: Any) -> None:
        result = self._result
        if (new := _if_changed("support_vectors_", rows, 1, result.expansion.centers)) is not None:
            self._fitted = replace(result, expansion=replace(result.expansion, centers=new))

    @property
    def coef_(self) -> Any:
        """The weights of the features, for a linear kernel. Read-only."""
        if type((expansion := self._result.expansion).kernel) is not Linear:
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._read_only(self._sign() * expansion.weights)

    def __getstate__(self) -> dict[str, Any]:
        """The attributes that repeat the result are left out."""
        state = {k: v for k, v in super().__getstate__().items() if k not in SHOWN}
        return state | {"_fitted": self._result} if "_fitted" in state else state

    def _solve(
        self,
        data: TrainingData,
        kernel: Kernel | None,
        settings: Settings,
        warm_start: SVMResult | None,
    ) -> SVMResult:
        result = train(data, kernel, self._formulation(data), settings, warm_start)
        if "_fit_rows" in vars(self):
            self._drop_unused_rows(result.support, np.asarray(data.points))
        return result

    def _formulation(self, data: TrainingData) -> Formulation:
        own = vars(self)
        return Formulation(
            self._kind, **{k: float(own[k]) for k in ("C", "nu", "epsilon") if k in own}
        )

    def _settings(self, progress: Progress | None) -> Settings:
        limits = self.tol, self.max_iter, self.max_time, self.n_jobs, self.cache_size
        return Settings(*limits, self.precision, self.shrinking, self._probability_seed(), progress)

    def _probability_seed(self) -> int | None:
        return None

    def _training_points(self, X: Any) -> Rows:
        for name in ("_fit_function", "_fit_rows", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if is_plain_callable(self) and not inputs.is_dask(X):
            self._fit_function, self._fit_rows = self.kernel, copy.copy(X)
            return inputs.checked_gram(self.kernel(X, X), inputs.row_count(X))
        return super()._training_points(X)

    def _set_fitted(self, result: SVMResult) -> None:
        super()._set_fitted(result)
        for name in SHOWN:
            self.__dict__.pop(name, None)
        self.fit_status_ = int(bool(result.history) and not result.history[-1].converged)
        self.shape_fit_ = result.shape or result.expansion.centers.shape
        self.n_iter_: Any = 0 if result.steps is None else int(result.steps[0])
        self.support_ = result.support.astype(np.int32)
        self.n_support_ = result.counts.astype(np.int32)

    @property
    def _result(self) -> SVMResult:
        """The `SHOWN` attributes are made on first use, so only those can differ from the fit."""
        result, state = super()._result, vars(self)
        if state.keys().isdisjoint(SHOWN):
            return result
        changes: dict[str, Any] = {}
        for name, field in SHOWN.items():
            sign, fitted = self._sign(), getattr(result.expansion, field)
            if name in state and (new := _if_changed(name, state[name], sign, fitted)) is not None:
                changes[field] = new
        if changes:
            self._fitted = result = replace(result, expansion=replace(result.expansion, **changes))
        return result

    def _expansion_and_rows(self, X: Any, result: SVMResult) -> tuple[Expansion, Rows]:
        expansion, state = result.expansion, vars(self)
        if "_fit_rows" in state and not inputs.is_dask(X):
            shape = inputs.row_count(X), inputs.row_count(self._fit_rows)
            block = inputs.checked_block(self._fit_function(X, self._fit_rows), shape)
            return expansion, block[:, result.support] if shape[1] == self.shape_fit_[0] else block
        if isinstance(expansion.centers, np.ndarray) and hasattr(X, "tocsr"):
            raise ValueError(
                f"cannot use sparse input in {type(self).__name__!r} trained on dense data"
            )
        if "n_features_in_" in state or inputs.is_dask(X):
            return super()._expansion_and_rows(X, result)
        return _equally_wide(result, inputs.checked_points(self, X, fitting=False))

    def _drop_unused_rows(self, support: Indices, matrix: Floats) -> None:
        """Keep the support vectors alone, if a plain function gives the same values on them."""
        if not 0 < len(support) < matrix.shape[0]:
            return
        # The function may be written for all training rows, and may fail in any way on fewer.
        with contextlib.suppress(Exception):
            X, step = self._fit_rows, 1 + len(matrix) // ROWS_TO_COMPARE
            some = np.arange(0, len(matrix), step)[::-1]
            rows, wanted = _safe_indexing(X, support), matrix[np.ix_(some, support)]
            found = inputs.checked_block(
                self._fit_function(_safe_indexing(X, some), rows), wanted.shape
            )
            if np.allclose(found, wanted, rtol=0, atol=1e-9 * abs(wanted).max()):
                self._fit_rows = rows

    def _sign(self) -> float:
        """For two classes scikit-learn negates LIBSVM's values: positive means the second."""
        return -1.0 if len(super()._result.counts) == 2 else 1.0

    def _read_only(self, matrix: Matrix) -> Any:
        shown = self._as_fitted_storage(matrix)
        if isinstance(shown, np.ndarray):
            shown = values = shown.view()
        else:
            shown.data = values = shown.data.view()
        values.flags.writeable = False
        return shown

    def _as_fitted_storage(self, array: Matrix) -> Any:
        return array if isinstance(self._fitted.expansion.centers, np.ndarray) else as_sparse(array)


def _if_changed(name: str, shown: Any, sign: float, fitted: Matrix) -> "Matrix | None":
    """sign · shown, stored as `fitted` is, or None if the two are equal."""
    value: Any
    if isinstance(fitted, np.ndarray):
        value = sign * np.asarray(
            shown.toarray() if hasattr(shown, "toarray") else shown, np.float64
        )
        value = value.reshape(1) if value.ndim == 0 else value
    else:
        value = sign * sparse.csr_array(shown, dtype=float)
    if value.shape != fitted.shape:
        raise ValueError(f"{name} has shape {value.shape}, but the model needs {fitted.shape}.")
    if not (value != fitted).sum():
        return None
    inputs.require_finite(value, name)
    return cast("Matrix", value)


def _equally_wide(result: SVMResult, X: Matrix) -> tuple[Expansion, Matrix]:
    """LIBSVM's files do not say how many features there are. Those that a side lacks are zero."""
    expansion = result.expansion
    if expansion.kernel is None:
        if X.shape[1] < (needed := result.support.max(initial=-1) + 1):
            raise ValueError(f"X needs kernel values for {needed} training rows, not {X.shape[1]}.")
        return expansion, X[:, result.support]
    width = max(X.shape[1], expansion.centers.shape[1])
    points, centers = (
        sparse.csr_array((side.data, side.indices, side.indptr), (side.shape[0], width))
        for side in (sparse.csr_array(X), sparse.csr_array(expansion.centers))
    )
    return replace(expansion, centers=centers), points
