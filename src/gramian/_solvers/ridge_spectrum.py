"""Ridge regression for every penalty, and each one's leave-one-out, from one eigendecomposition.

With S = √W, and P projecting out S1 if there is an intercept, G = P(PSKSP + alpha·I)⁻¹P. The
coefficients are SGSy, and row i's error under a fit on the others is (GSy)ᵢ / (SᵢᵢGᵢᵢ).
"""

import numpy as np

from gramian._solvers.ridge import Ridge
from gramian._types import Floats

# A penalty must leave the system's condition number under this, or rounding decides the answer.
MAX_CONDITION = 1e12
# The square matrices that a decomposition holds at once.
MATRICES = 3


class RidgeSpectrum:
    def __init__(self, matrix: Floats, ridge: Ridge) -> None:
        """`matrix` is K, and is overwritten. The penalties of `ridge` play no part."""
        from scipy.linalg import blas, eigh

        targets, weights, intercept = ridge.targets, ridge.weights, ridge.fit_intercept
        self._targets, self._roots = targets, np.sqrt(weights)[:, None]
        self._shares = intercept * weights / weights.sum()
        self._means = self._shares @ matrix
        # Centring K's rows and columns by weight is P, before the scaling by S.
        matrix -= self._means
        matrix -= (self._means - self._means @ self._shares)[:, None]
        matrix *= self._roots
        matrix *= self._roots.T
        self._values, vectors = eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
        if intercept:
            unit = np.sqrt(self._shares)
            vectors = blas.dger(-1, unit, unit @ vectors, a=vectors, overwrite_a=1)
        self._vectors: Floats = vectors
        self._projected = vectors.T @ (self._roots * ridge.centred(targets))

    def resolves(self, alphas: Floats) -> bool:
        sizes = np.abs(self._values[:, None] + alphas)
        return bool(sizes.min() * MAX_CONDITION > sizes.max())

    def fit(self, alphas: Floats) -> tuple[Floats, Floats]:
        """The coefficients and intercepts, for one penalty or one for each target."""
        coefficients = self._roots * self._solved(alphas)
        return coefficients, self._shares @ self._targets - self._means @ coefficients

    def errors_left_out(self, alphas: Floats) -> Floats:
        """Each row's error under a fit on the others."""
        inverses = 1 / (self._values[:, None] + alphas)
        diagonals = [np.einsum("ij,ij,j->i", self._vectors, self._vectors, d) for d in inverses.T]
        return np.asarray(self._solved(alphas) / (self._roots * np.transpose(diagonals)))

    def _solved(self, alphas: Floats) -> Floats:
        return np.asarray(self._vectors @ (self._projected / (self._values[:, None] + alphas)))
