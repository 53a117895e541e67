"""Kernel ridge by factorising its matrix.

With S = √W, the coefficients of f are Su, where (SKS + alpha·I) u = S(y − b).
"""

import numpy as np

from gramian._gram.gram import Gram
from gramian._gram.workers import Overdue, Workers, blas_threads
from gramian._solvers.conjugate import Outcome
from gramian._solvers.qp import EPSILON
from gramian._solvers.ridge import Ridge, RidgeSolution, own_threads, require_finite, require_room
from gramian._solvers.triangular import Cholesky, bands
from gramian._types import Floats

# A valid kernel's matrix that was rounded to float32 can have eigenvalues this far below zero.
FLOAT32_SPECTRUM = 1e-6
# An alpha of this share of the trace is safely above rounding, with no need to estimate.
SAFE_ALPHA = 1e-12


def solve_directly(gram: Gram, ridge: Ridge, tol: float, deadline: float) -> RidgeSolution:
    """For targets of one alpha. A factorisation that the deadline cuts short leaves f = 0."""
    require_room(len(gram))
    gram, zero = gram.exact(), np.zeros(ridge.targets.shape)
    with own_threads():
        start = ridge.assess(zero, ridge.centred(ridge.targets), tol, steps=0).certificate
    try:
        coefficients, indefinite = _coefficients(gram, ridge, deadline)
    except Overdue:
        outcome = Outcome.CONVERGED if start.converged else Outcome.MAX_TIME
        return RidgeSolution(zero, ridge.best_intercepts(ridge.targets), (start,), outcome)
    with own_threads():
        # A small alpha magnifies the rounding in the sum, which has to be zero.
        coefficients = ridge.balanced(coefficients)
        require_finite(fitted := gram.multiplier()(coefficients))
        end = ridge.assess(coefficients, ridge.residuals(coefficients, fitted), tol, 1).certificate
    intercepts = ridge.best_intercepts(ridge.targets - fitted)
    outcome = Outcome.CONVERGED if end.converged else Outcome.SINGULAR
    solution = RidgeSolution(coefficients, intercepts, (start, end), outcome)
    return solution.without_bounds() if indefinite else solution


def errors_left_out(gram: Gram, ridge: Ridge, deadline: float) -> Floats | None:
    """Each row's error under a fit on the others, for targets of one alpha.

    `ridge_spectrum` has the formula. None unless the system is positive definite.
    """
    roots = np.sqrt(ridge.weights)[:, None]
    with own_threads():
        factor = _factor(_system(gram, ridge, deadline), ridge.alphas[0], gram.workers, deadline)
        if factor is None:
            return None
        unit = ridge.fit_intercept * roots / np.linalg.norm(roots)
        diagonal = factor.inverse_diagonal(deadline)[:, None] - unit * factor.solve(unit)
        return np.asarray(factor.solve(roots * ridge.centred(ridge.targets)) / (roots * diagonal))


def _coefficients(gram: Gram, ridge: Ridge, deadline: float) -> tuple[Floats, bool]:
    """The coefficients, and whether the kernel proved indefinite."""
    from scipy.linalg import lapack

    roots, alpha = np.sqrt(ridge.weights)[:, None], ridge.alphas[0]
    with own_threads():
        right = roots * ridge.centred(ridge.targets)
        if _factor(matrix := _system(gram, ridge, deadline), alpha, gram.workers, deadline):
            return roots * lapack.dpotrs(matrix, right, lower=1)[0], False
    del matrix
    require_room(len(gram), matrices=2)
    with blas_threads(gram.workers.threads), np.errstate(all="ignore"):
        solved, spectrum = _by_spectrum(_system(gram, ridge, deadline), right)
        return roots * solved, spectrum[0] - alpha < -FLOAT32_SPECTRUM * np.abs(spectrum).max()


def _system(gram: Gram, ridge: Ridge, deadline: float) -> Floats:
    """The lower triangle of SKS + alpha·I, in Fortran order."""
    from scipy.linalg import blas

    rows, roots = np.arange(len(gram)), np.sqrt(ridge.weights)
    matrix = np.zeros((len(gram), len(gram)), order="F")
    for band in bands(len(gram)):
        strip, own = matrix[band.start :, band].T, rows[: band.stop - band.start]
        gram.subset(rows[band.start :]).write_rows(own, strip, own, deadline)
        strip *= roots[band, None]
        strip *= roots[band.start :]
    unit = roots / np.linalg.norm(roots)
    require_finite(pull := blas.dsymv(1, matrix, unit, lower=1))
    if ridge.fit_intercept:
        # The intercept takes over the constant direction. Project it out, and leave it an
        # eigenvalue of ordinary size, which the centred targets never meet.
        along = unit @ pull + np.abs(matrix.diagonal()).mean()
        matrix = blas.dsyr2(-1, unit, pull - along / 2 * unit, a=matrix, lower=1, overwrite_a=1)
    matrix[np.diag_indices_from(matrix)] += ridge.alphas[0]
    return matrix


def _factor(matrix: Floats, alpha: float, workers: Workers, deadline: float) -> Cholesky | None:
    """In place. None unless the matrix is positive definite by more than its rounding."""
    from scipy.linalg import lapack

    # The trace of a positive definite matrix bounds its norm.
    size = matrix.trace()
    try:
        factor = Cholesky(matrix, workers, deadline)
    except np.linalg.LinAlgError:
        return None
    if alpha < SAFE_ALPHA * size and lapack.dpocon(matrix, size, uplo="L")[0] < EPSILON:
        return None
    return factor


def _by_spectrum(matrix: Floats, right: Floats) -> tuple[Floats, Floats]:
    """The shortest least-squares solution, and the eigenvalues in rising order."""
    from scipy.linalg import eigh

    spectrum, vectors = eigh(matrix, lower=True, overwrite_a=True, check_finite=False)
    rounding = (4 + np.sqrt(len(matrix))) * EPSILON * np.abs(spectrum).max()
    divisors = np.where(np.abs(spectrum) > rounding, spectrum, np.inf)
    return vectors @ (vectors.T @ right / divisors[:, None]), spectrum
