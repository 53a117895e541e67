"""The estimators that show their model as f = Σ dual_coef_ · k(X_fit_, ·) + intercept_."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from gramian._engine.layout import as_dense
from gramian._estimators.kernel_model import KernelModel
from gramian._expansion import Expansion
from gramian._runtime.caching import cached_property
from gramian._solvers.ridge.centers import draw_centers
from gramian._training.result import RepresenterResult
from gramian._types import Floats, Indices, Mask, Matrix
from gramian.kernels import Linear

Result = TypeVar("Result", bound=RepresenterResult)

# More weights than this stay sparse, if the rows were.
MAX_DENSE_WEIGHTS = 1 << 27
#: The attributes that are made on first use. Until then, they cannot differ from the fit.
LAZY = ("dual_coef_", "intercept_")


class RepresenterModel(KernelModel[Result]):
    """Predictions follow `X_fit_`, `dual_coef_` and `intercept_`, also after a user changes them.

    Pickles leave out the rows whose coefficients are zero.
    """

    #: KernelRidge's function of two rows, as it was at the fit.
    _fit_function: Callable[..., float] | None = None
    X_fit_: Any

    @cached_property
    def dual_coef_(self) -> Any:
        """The coefficient of each row of `X_fit_`."""
        return _shown(fit := super()._result, fit.full.coefficients).T.copy("K")

    @cached_property
    def intercept_(self) -> Any:
        """The constant in each output."""
        return _shown(fit := super()._result, fit.full.intercepts).copy()[()]

    @property
    def coef_(self) -> Any:
        """The weights of the features, for a linear kernel. Read-only."""
        if type((result := self._result).expansion.kernel) is not Linear:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if math.prod((found := result.expansion.weights).shape) > MAX_DENSE_WEIGHTS:
            return found.copy()
        weights = np.array(as_dense(found), result.dtype)
        weights.flags.writeable = False
        return weights[0] if result.flat and not hasattr(self, "classes_") else weights

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in super().__getstate__().items() if k not in (*LAZY, "_edited")}
        if "_fitted" in state:
            stored, state["_is_stored"] = self._stored_function()
            state["_fitted"] = replace(self._result, full=stored, expansion=stored)
            del state["X_fit_"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_is_stored" in vars(self):
            full = restored(self._fitted.full, self.__dict__.pop("_is_stored"))
            self._set_fitted(self._fitted.with_function(full))

    def __copy__(self) -> Self:
        (twin := object.__new__(type(self))).__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def _draw_centers(self, weights: Floats) -> tuple[Indices | None, int]:
        """The Nyström centers, if any are asked for, and a seed for the solver."""
        if self.n_centers is None and self.random_state is None:
            return None, 0
        random = check_random_state(0 if self.random_state is None else self.random_state)
        centers = None if self.n_centers is None else draw_centers(weights, self.n_centers, random)
        return centers, random.randint(2**31 - 1)

    def _set_fitted(self, result: Result) -> None:
        super()._set_fitted(result)
        for name in (*LAZY, "_edited"):
            self.__dict__.pop(name, None)
        self.X_fit_, self.n_iter_ = result.full.centers, result.history[-1].steps

    @property
    def _result(self) -> Result:
        """The fit, with any changes that a user has made to its attributes."""
        state = vars(self)
        result: Result = state.get("_edited") or super()._result
        full = result.full
        is_same = self.X_fit_ is full.centers and (
            "dual_coef_" not in state
            or np.array_equal(self.dual_coef_, _shown(result, full.coefficients).T)
        )
        if not is_same:
            self._edited = result = self._with_given_coefficients(result)
        intercepts = _shown(result, full.intercepts) if "intercept_" in state else None
        if intercepts is not None and not np.array_equal(self.intercept_, intercepts):
            intercept = _finite(self.intercept_, "intercept_")
            if intercept.size not in (1, outputs := len(full.intercepts)):
                raise ValueError(f"intercept_ has {intercept.size} values, not {outputs}.")
            full = replace(result.full, intercepts=np.resize(intercept, outputs))
            self._edited = result = result.with_function(full)
        return result

    def _with_given_coefficients(self, result: Result) -> Result:
        fit, centers, given = self._fitted.full, self.X_fit_, _finite(self.dual_coef_, "dual_coef_")
        count = fit.coefficients.shape[1] if self._is_precomputed() else np.shape(centers)[0]
        shape = count, len(fit.intercepts)
        if given.ndim not in (1, 2) or (len(given), given.size) != (count, math.prod(shape)):
            wanted = shape[: min(2, shape[1])]
            raise ValueError(f"dual_coef_ has shape {given.shape}, but the model needs {wanted}.")
        coefficients = np.ascontiguousarray(given.reshape(shape).T)
        if centers is fit.centers and not self._is_precomputed():
            revived = np.flatnonzero(coefficients.any(axis=0) & ~fit.coefficients.any(axis=0))
            if not abs(self.X_fit_[revived]).sum(axis=1).all():
                raise ValueError(
                    "dual_coef_ weighs a row that was left out when the model was stored, since "
                    "its coefficient was zero. Assign the training rows to X_fit_."
                )
        centers = centers if hasattr(centers, "tocsr") else np.asarray(centers)
        full = replace(result.full, centers=centers, coefficients=coefficients, float64=True)
        dtype = np.float32 if np.asarray(self.dual_coef_).dtype == np.float32 else np.float64
        return result.with_function(full, weights=None, flat=given.ndim == 1, dtype=dtype)

    def _stored_function(self) -> tuple[Expansion, Mask | None]:
        """f without the centers that it does not need, and which it keeps, unless all or none."""
        full = self._result.full
        if self._is_precomputed():
            return replace(full, centers=np.empty((0, 0))), None
        if (is_used := np.asarray(full.coefficients.any(axis=0))).all():
            return full, None
        centers, coefficients = full.centers[np.flatnonzero(is_used)], full.coefficients[:, is_used]
        return replace(full, centers=centers, coefficients=coefficients), is_used

    def _is_precomputed(self) -> bool:
        return self._fitted.full.kernel is None and self._fit_function is None


def restored(stored: Expansion, is_stored: Mask | None) -> Expansion:
    """The stored centers and coefficients in their places, with zeros for the others."""
    if is_stored is None:
        return stored
    coefficients = np.zeros((len(stored.coefficients), len(is_stored)))
    coefficients[:, is_stored] = stored.coefficients
    rows, shape = stored.centers, (len(is_stored), stored.centers.shape[1])
    centers: Matrix
    if isinstance(rows, np.ndarray):
        centers = np.zeros(shape, rows.dtype)
        centers[is_stored] = rows
    else:
        starts = rows.indptr[np.r_[0, np.cumsum(is_stored)]]
        centers = type(rows)((rows.data, rows.indices, starts), shape)
    return replace(stored, centers=centers, coefficients=coefficients)


def _shown(result: RepresenterResult, by_output: Floats) -> NDArray[Any]:
    return np.asarray(by_output[0] if result.flat else by_output, result.dtype)


def _finite(values: Any, name: str) -> Floats:
    if not np.isfinite(array := np.array(values, float)).all():
        raise ValueError(f"{name} holds values that are not finite.")
    return array
