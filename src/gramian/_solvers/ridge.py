"""Kernel ridge regression, solved directly: minimise Σ w (y − f(x) − b)² + alpha ‖f‖².

With S = √W, the coefficients of f are Su, where (SKS + alpha·I) u = S(y − b).
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gramian._gram.gram import Gram
from gramian._gram.memory import machine_memory
from gramian._gram.workers import blas_threads
from gramian._solvers.certificate import Certificate
from gramian._solvers.qp import EPSILON
from gramian._types import Floats

# A valid kernel's matrix that was rounded to float32 can have eigenvalues this far below zero.
FLOAT32_SPECTRUM = 1e-6
OVERFLOW = (
    "The dual coefficients are not finite: the kernel or the target overflows on this data. "
    "Scale them, or lower gamma or the degree."
)


@dataclass(frozen=True)
class Ridge:
    #: One row for each row of K, and one column for each target.
    targets: Floats
    #: Positive, one for each row.
    weights: Floats
    #: One for each target.
    alphas: Floats
    fit_intercept: bool

    def best_intercepts(self, errors: Floats) -> Floats:
        return np.asarray(self.fit_intercept * (self.weights @ errors) / self.weights.sum())


@dataclass(frozen=True)
class RidgeSolution:
    #: Shaped as the targets.
    coefficients: Floats
    intercepts: Floats
    #: The certificates of f = 0 and of the solution.
    history: tuple[Certificate, ...]


def require_room(rows: int, matrices: int = 1) -> None:
    """Refuse a direct solve whose square matrices cannot fit in memory."""
    needed, memory = 8 * matrices * rows**2, machine_memory()
    if needed > memory:
        raise MemoryError(
            f"A direct solve on {rows:,} rows needs {needed / 1e9:,.1f} GB, but this machine has "
            f"{memory / 1e9:,.1f} GB. Use fewer rows, or SVR, which never holds the whole matrix."
        )


def solve_ridge(gram: Gram, ridge: Ridge, tol: float, indefinite: bool = False) -> RidgeSolution:
    """One factorisation for each distinct alpha. `indefinite` is what is known of the kernel."""
    # SciPy's BLAS must be loaded before its threads can be limited.
    import scipy.linalg  # noqa: F401

    require_room(len(gram))
    roots, coefficients = np.sqrt(ridge.weights)[:, None], np.empty_like(ridge.targets)
    with blas_threads(gram.workers.threads), np.errstate(over="ignore", invalid="ignore"):
        right = roots * (ridge.targets - ridge.best_intercepts(ridge.targets))
        for alpha in np.unique(ridge.alphas):
            own = ridge.alphas == alpha
            solved = _by_cholesky(_system(gram, ridge, alpha), right[:, own])
            if solved is None:
                require_room(len(gram), matrices=2)
                solved, spectrum = _by_spectrum(_system(gram, ridge, alpha), right[:, own])
                indefinite |= spectrum[0] - alpha < -FLOAT32_SPECTRUM * np.abs(spectrum).max()
            coefficients[:, own] = roots * solved
        if ridge.fit_intercept:
            # A small alpha magnifies the rounding in the sum, which has to be zero.
            coefficients -= np.outer(ridge.weights / ridge.weights.sum(), coefficients.sum(axis=0))
        fitted = gram.block(np.arange(len(gram))) @ coefficients
        if not np.isfinite(fitted).all():
            raise ValueError(OVERFLOW)
        zero = np.zeros_like(fitted)
        history = (
            _certificate(ridge, zero, zero, tol, indefinite, steps=0),
            _certificate(ridge, coefficients, fitted, tol, indefinite, steps=1),
        )
        return RidgeSolution(coefficients, ridge.best_intercepts(ridge.targets - fitted), history)


def _system(gram: Gram, ridge: Ridge, alpha: float) -> Floats:
    """SKS + alpha·I in Fortran order, in the memory of one block. Its lower triangle counts."""
    from scipy.linalg import blas

    block, roots = gram.block(np.arange(len(gram))), np.sqrt(ridge.weights)
    # LAPACK would copy a block whose rows are padded, so they close ranks as they are scaled.
    matrix: Floats = as_strided(block, strides=(block.itemsize * len(block), block.itemsize))
    for row, root in enumerate(roots):
        matrix[row] = block[row] * (root * roots)
    matrix = matrix.T
    if not np.isfinite(pull := matrix @ (unit := roots / np.linalg.norm(roots))).all():
        raise ValueError(OVERFLOW)
    if ridge.fit_intercept:
        # The intercept takes over the constant direction. Project it out, and leave it an
        # eigenvalue of ordinary size, which the centred targets never meet.
        along = unit @ pull + np.abs(matrix.diagonal()).mean()
        matrix = blas.dsyr2(-1, unit, pull - along / 2 * unit, a=matrix, lower=1, overwrite_a=1)
    matrix[np.diag_indices_from(matrix)] += alpha
    return matrix


def _by_cholesky(matrix: Floats, right: Floats) -> Floats | None:
    """The solution, or None unless the matrix is positive definite by more than its rounding."""
    from scipy.linalg import lapack

    # The trace of a positive definite matrix bounds its norm.
    size = matrix.trace()
    factor, failed = lapack.dpotrf(matrix, lower=1, clean=0, overwrite_a=1)
    if failed or lapack.dpocon(factor, size, uplo="L")[0] < EPSILON:
        return None
    return np.asarray(lapack.dpotrs(factor, right, lower=1)[0])


def _by_spectrum(matrix: Floats, right: Floats) -> tuple[Floats, Floats]:
    """The shortest least-squares solution, and the eigenvalues in rising order."""
    from scipy.linalg import eigh

    spectrum, vectors = eigh(matrix, lower=True, overwrite_a=True, check_finite=False)
    rounding = (4 + np.sqrt(len(matrix))) * EPSILON * np.abs(spectrum).max()
    divisors = np.where(np.abs(spectrum) > rounding, spectrum, np.inf)
    return vectors @ (vectors.T @ right / divisors[:, None]), spectrum


def _certificate(
    ridge: Ridge, coefficients: Floats, fitted: Floats, tol: float, indefinite: bool, steps: int
) -> Certificate:
    """At the optimum each error is alpha · coefficient / weight. The residual is what it misses by.

    The weighted squares of the residuals sum to the duality gap.
    """
    errors = ridge.targets - fitted
    errors -= ridge.best_intercepts(errors)
    residuals = errors - ridge.alphas * coefficients / ridge.weights[:, None]
    penalties = ridge.alphas * (coefficients * fitted).sum(axis=0)
    primal = float((ridge.weights @ errors**2 + penalties).sum())
    dual = None if indefinite else primal - float((ridge.weights @ residuals**2).sum())
    worst = np.abs(residuals).max(axis=0)
    converged = bool((worst <= tol * np.abs(ridge.targets).max(axis=0)).all())
    return Certificate(primal, dual, float(worst.max()), converged, steps)
