"""What the linear models share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from gramian._estimators.tunable import Tunable
from gramian._runtime.memory import machine_memory
from gramian._types import Matrix
from gramian._validation import inputs

#: float32 is kept, and anything else becomes float64.
DTYPES = [np.float64, np.float32]
# A fit holds about 16 vectors with a number for each feature, however sparse the data is.
BYTES_PER_FEATURE = 128
# These take a megabyte. Reading the memory limits would be a tenth of a small fit.
FEW_FEATURES = 8192


class LinearRegressor(RegressorMixin, Tunable):
    def predict(self, X: Any) -> NDArray[Any]:
        """The fitted linear function at each row."""
        check_is_fitted(self)
        return np.asarray(self._points(X, fitting=False) @ self.coef_.T + self.intercept_)

    def _points(self, X: Any, *, fitting: bool) -> Matrix:
        """Unlike `inputs.checked_points` this leaves CSC alone, since solvers read by column."""
        inputs.require_local(X, type(self).__name__)
        if fitting and hasattr(X, "tocsr"):
            require_feature_memory(X.shape[-1])
        formats = self.__sklearn_tags__().input_tags.sparse and ["csc", "csr"]
        points = inputs.validated(self, X, fitting, accept_sparse=formats, dtype=DTYPES)
        if fitting:
            require_feature_memory(points.shape[1])
            self._rows = points.shape[0]
        if isinstance(points, np.ndarray):
            inputs.require_finite(points, "X")
        elif not np.isfinite(points.data).all():
            inputs.require_finite(sparse.csr_array(points), "X")
        return points


def as_sparse(coefficients: Any) -> Any:
    """CSR, in the interface that scikit-learn is set to."""
    as_arrays = get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if as_arrays else sparse.csr_matrix)(coefficients)


def require_feature_memory(features: int) -> None:
    if features > FEW_FEATURES and (needed := features * BYTES_PER_FEATURE) > machine_memory():
        raise ValueError(
            f"A linear model of {features:,} features needs about {needed / 2**30:,.0f} GB to fit, "
            "which is more than this machine has. Leave out the empty columns."
        )
