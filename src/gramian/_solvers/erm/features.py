"""The Nyström features Φ of the training rows. They are computed in passes, and never stored."""

import contextlib
import itertools
import math
from functools import partial

import numpy as np

from gramian._gram.centers import CenterSource
from gramian._runtime.caching import cached_property
from gramian._solvers.erm.problem import ERMSolution
from gramian._solvers.linalg.cg import NotPositiveDefinite, conjugate_gradients
from gramian._solvers.ridge.basis import NystromBasis, basis_of
from gramian._solvers.ridge.nystrom import NormalMatrix
from gramian._types import Floats, Indices

# CG stops at this relative residual, in the preconditioner's norm.
FORCING = 0.03
# CG is truncated after this many steps.
MAX_ITERATIONS = 50


class NystromFeatures:
    """What all fits on the same centers share. Vectors have an entry for each of the `rows`."""

    def __init__(
        self, source: CenterSource, drawn: Indices, rows: Indices, deadline: float
    ) -> None:
        self._source, self._drawn, self._rows, self._deadline = source, drawn, rows, deadline
        self._matrix: NormalMatrix | None = None

    @cached_property
    def basis(self) -> NystromBasis:
        return basis_of(self._source, self._drawn, self._rows, self._deadline)

    def model(self, solutions: list[ERMSolution]) -> tuple[Indices, Floats, Floats | None]:
        """The centers, their coefficients and any primal weights, with a column for each output."""
        if "basis" not in vars(self):
            # The deadline came before the basis was made.
            return self._drawn, np.zeros((len(self._drawn), len(solutions))), None
        basis, betas, coefficients = self.basis, [], []
        for own in solutions:
            beta, alpha, is_free = own.coordinates, own.alpha, None
            if beta is None:
                beta, alpha = np.zeros(len(basis.cross.centers)), 0 * alpha
            # Far from the optimum, the bounds on α matter less than that it gives f.
            if own.is_free is not None and own.history[-1].violation <= 1:
                is_free = self._padded(own.is_free.astype(float)) > 0
            betas.append(beta := beta[:, None])
            coefficients.append(basis.coefficients(beta, self._padded(alpha[:, None]), is_free))
        return basis.centers, np.hstack(coefficients), basis.weights(np.hstack(betas))

    def times(self, beta: Floats, deadline: float) -> tuple[Floats, Floats]:
        """Φβ, and its rounding."""
        basis, column = self.basis, beta[:, None]
        values = basis.cross.to_float64().times(basis.unwhiten(column), deadline)
        return values[self._rows, 0], basis.value_errors(column)[self._rows, 0]

    def transposed_times(self, vectors: Floats, deadline: float) -> Floats:
        """Φᵀ @ vectors."""
        return self.basis.transposed_times(self._padded(vectors), deadline)

    def missing_norm(self, vector: Floats, projected: Floats, sufficient: float) -> float:
        """As `NystromBasis.missing_norm`."""
        columns = self._padded(vector[:, None]), projected[:, None]
        return float(self.basis.missing_norm(*columns, np.array([sufficient]), self._deadline)[0])

    def newton_step(
        self, weights: Floats, mean: Floats, alpha: float, rhs: Floats, deadline: float
    ) -> Floats:
        """Solve (ΦᵀWΦ + alpha·I)x = rhs inexactly. The matrix is kept while W and alpha stay."""
        weights, matrix = self._padded(weights), self._matrix
        if not (matrix and matrix.alpha == alpha and np.array_equal(matrix.weights, weights)):
            # The old matrix makes room for the new one.
            matrix = self._matrix = None
            matrix = NormalMatrix(self.basis, weights, alpha, mean[:, None], 0, deadline)
        self._matrix = matrix
        return _truncated_cg(matrix, rhs[:, None], deadline)[:, 0]

    def _padded(self, vectors: Floats) -> Floats:
        padded = np.zeros((self._source.points.shape[0], *vectors.shape[1:]))
        padded[self._rows] = vectors
        return padded


def _truncated_cg(matrix: NormalMatrix, rhs: Floats, deadline: float) -> Floats:
    """The best iterate that is a descent direction, which rounding can spoil."""
    step = matrix.preconditioner.solve(rhs)
    if matrix.is_exact:
        return step
    times = partial(matrix.times, deadline=deadline, float64=not matrix.allows_float32)
    iterates = conjugate_gradients(times, matrix.preconditioner.solve, rhs)
    best, goal = math.inf, FORCING * np.linalg.norm(matrix.preconditioner.forward(rhs))
    with contextlib.suppress(NotPositiveDefinite):
        for solution, residual in itertools.islice(iterates, MAX_ITERATIONS):
            size = float(np.linalg.norm(matrix.preconditioner.forward(residual)))
            if size < best and np.vdot(solution, rhs) > 0:
                step, best = solution, size
            if size <= goal:
                break
    return step
