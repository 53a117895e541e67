"""Solves (A + shift·I)x = b for many shifts from one orthogonal reduction A = QTQᵀ.

T is diagonal for a small matrix. LAPACK's eigendecomposition of a large one would ignore Ctrl-C and
deadlines, so that is reduced only to a band, by matrix products on the thread pool.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._runtime.caching import cached_property
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.linalg.cholesky import chunks, triangular_inverse
from gramian._types import Floats

# Up to this many rows, an eigendecomposition takes about a tenth of a second.
MAX_ROWS_FOR_EIGH = 800
# A wider band makes the reduction's products faster, and each shift slower.
WIDTH = 32
# A task takes this many columns, and updates them in pieces of this many rows, which stay in cache.
COLUMNS, ROWS = 6 * WIDTH, 512
# Elimination without pivoting loses as many digits as its entries grow.
MAX_GROWTH = 1e6
POWER_STEPS = 4

ShiftedSolver = Callable[[NDArray[Any]], NDArray[Any]]


def reduction(matrix: Floats, pool: ThreadPool, deadline: float = math.inf) -> "Reduction":
    """`matrix` is a lower triangle in Fortran order, and is overwritten."""
    if len(matrix) <= MAX_ROWS_FOR_EIGH:
        return _Eigendecomposition(matrix)
    return _BandReduction(matrix, pool, deadline)


class _Eigendecomposition:
    """T is diagonal."""

    def __init__(self, matrix: Floats) -> None:
        from scipy.linalg import eigh

        self._values, self._vectors = eigh(
            matrix, lower=True, overwrite_a=True, check_finite=False, driver="evd"
        )
        #: ‖A‖₂.
        self.norm = float(np.abs(self._values).max())

    def apply_q(self, vectors: Floats, *, transposed: bool = False) -> Floats:
        """Q @ vectors, or Qᵀ @ vectors."""
        return np.asarray((self._vectors.T if transposed else self._vectors) @ vectors)

    def solver(self, shift: complex) -> ShiftedSolver:
        """Multiplication by (T + shift·I)⁻¹, which is not finite where that is singular."""
        return lambda vectors: vectors / (self._values[:, None] + shift)

    def condition(self, shift: float) -> float:
        """About the condition number of T + shift·I."""
        least = float(np.abs(self._values + shift).min())
        return (self.norm + abs(shift)) / least if least else math.inf

    def is_definite(self, shift: float) -> bool:
        """Whether T + shift·I is positive definite."""
        return bool(self._values[0] + shift > 0)

    def inverse_diagonal(self, shift: float) -> Floats:
        """The diagonal of (A + shift·I)⁻¹."""
        vectors = self._vectors
        return np.asarray(np.einsum("ij,ij,j->i", vectors, vectors, 1 / (self._values + shift)))


@dataclass(frozen=True)
class _Reflector:
    """Householder reflections in compact WY form, I − VRVᵀ, on the rows from `top` down."""

    top: int
    V: Floats
    R: Floats

    def apply(self, vectors: Floats, *, transposed: bool) -> None:
        own = vectors[self.top :]
        own -= self.V @ ((self.R.T if transposed else self.R) @ (self.V.T @ own))


def _product(reflectors: list[_Reflector]) -> _Reflector:
    """The product of these reflectors as one, which is faster to apply."""
    top, V, R = reflectors[0].top, reflectors[0].V, reflectors[0].R
    for other in reflectors[1:]:
        own = np.pad(other.V, ((other.top - top, 0), (0, 0)))
        corner = -R @ (V.T @ own) @ other.R
        V, R = np.hstack([V, own]), np.block([[R, corner], [np.zeros(corner.shape[::-1]), other.R]])
    return _Reflector(top, V, R)


class _BandReduction:
    """The first stage of successive band reduction (Bischof, Lang & Sun, ACM TOMS 26, 2000).

    It takes 4n³/3 operations, and T + shift·I then factorizes in time that is linear in n. The
    methods mean what those of `_Eigendecomposition` do.
    """

    def __init__(self, matrix: Floats, pool: ThreadPool, deadline: float) -> None:
        self._pool, self._deadline, self._size = pool, deadline, len(matrix)
        self._blocks = chunks(len(matrix), WIDTH)
        for strip in chunks(len(matrix), COLUMNS):
            square = matrix[strip, strip]
            square[:] = np.tril(square) + np.tril(square, -1).T
        self._reflectors = [
            _product([self._eliminate(matrix, block) for block in self._blocks[run]])
            for run in chunks(len(self._blocks) - 1, COLUMNS // WIDTH)
        ]
        #: T's blocks on the diagonal, and those to their left.
        self._diagonal = [matrix[block, block].copy() for block in self._blocks]
        self._left = [np.triu(matrix[b, max(0, b.start - WIDTH) : b.start]) for b in self._blocks]
        #: T in LAPACK's storage for a pivoted factorization.
        self._packed = np.zeros((3 * WIDTH + 1, len(matrix)), order="F")
        for offset in range(min(WIDTH + 1, len(matrix))):
            values = matrix.diagonal(-offset)
            self._packed[2 * WIDTH + offset, : len(values)] = values
            self._packed[2 * WIDTH - offset, offset:] = values
        #: An upper bound on ‖A‖₂, and in practice within a small factor of it.
        self.norm = float(np.abs(self._packed).sum(axis=0).max())

    def apply_q(self, vectors: Floats, *, transposed: bool = False) -> Floats:
        def part(columns: slice) -> Floats:
            own = vectors[:, columns].copy()
            for reflector in self._reflectors[:: 1 if transposed else -1]:
                self._pool.check(self._deadline)
                reflector.apply(own, transposed=transposed)
            return own

        return np.hstack(self._pool.map(part, chunks(vectors.shape[1], COLUMNS)))

    def solver(self, shift: complex) -> ShiftedSolver:
        from scipy.linalg import get_lapack_funcs

        packed = self._packed.astype(np.result_type(float, shift), order="F")
        packed[2 * WIDTH] += shift
        routines: Any = get_lapack_funcs(("gbtrf", "gbtrs"), (packed,))
        factorize, substitute = routines
        factors, pivots, _ = factorize(packed, WIDTH, WIDTH, overwrite_ab=True)

        def solve(vectors: NDArray[Any]) -> NDArray[Any]:
            def part(columns: slice) -> Any:
                return substitute(factors, WIDTH, WIDTH, vectors[:, columns], pivots)[0]

            return np.hstack(self._pool.map(part, chunks(vectors.shape[1], WIDTH), self._deadline))

        return solve

    def condition(self, shift: float) -> float:
        """By inverse iteration."""
        solve, vector = self.solver(shift), np.random.default_rng(0).normal(size=(self._size, 1))
        for _ in range(POWER_STEPS):
            vector = solve(vector / np.linalg.norm(vector)) * (self.norm + abs(shift))
        return float(np.nan_to_num(np.linalg.norm(vector), nan=math.inf))

    def is_definite(self, shift: float) -> bool:
        from scipy.linalg import lapack

        lower = self._packed[2 * WIDTH :].copy(order="F")
        lower[0] += shift
        return not lapack.dpbtrf(lower, lower=1, overwrite_ab=1)[1]

    def inverse_diagonal(self, shift: float) -> Floats | None:
        """With T + shift·I = L·diag(signs)·Lᵀ: the signed sum of squares of each row of QL⁻ᵀ.

        None where that elimination, which has no pivots, would be unstable.
        """
        steps, whitener, signs = [], np.empty((0, 0)), np.empty(0)
        for diagonal, left in zip(self._diagonal, self._left, strict=True):
            coupling = left @ whitener.T
            if not np.square(coupling).max(initial=0) <= MAX_GROWTH * (self.norm + abs(shift)):
                return None
            pivot = diagonal - (signed := coupling * signs) @ coupling.T
            whitener, signs = _whitener(pivot + shift * np.eye(len(pivot)))
            steps.append((whitener, whitener @ signed, signs))
        transposed = self._orthogonal.T

        def sums(rows: slice) -> Floats:
            total, solved = np.zeros(rows.stop - rows.start), transposed[:0, rows]
            for block, (own, earlier, signs) in zip(self._blocks, steps, strict=True):
                carried, solved = earlier @ solved, own @ transposed[block, rows]
                solved -= carried
                total += signs @ np.square(solved, out=carried)
            return total

        runs = chunks(self._size, 2 * ROWS)
        return np.concatenate(self._pool.map(sums, runs, self._deadline))

    @cached_property
    def _orthogonal(self) -> Floats:
        """Q. A reflector leaves alone the columns of the identity that lie before its top."""
        Q = np.empty((self._size, self._size), order="F")

        def fill(columns: slice) -> None:
            own = np.eye(self._size, columns.stop - columns.start, -columns.start)
            for reflector in reversed(self._reflectors[: columns.start // COLUMNS + 1]):
                self._pool.check(self._deadline)
                reflector.apply(own, transposed=False)
            Q[:, columns] = own

        self._pool.map(fill, chunks(self._size, COLUMNS)[::-1])
        return Q

    def _eliminate(self, matrix: Floats, block: slice) -> _Reflector:
        """Zero these columns below the band by QR, and apply its Q to both sides of the rest."""
        from scipy.linalg import lapack

        top, rest = block.stop, matrix[block.stop :, block.stop :]
        panel, R, _ = lapack.dgeqrt(count := min(WIDTH, len(rest)), matrix[top:, block])
        matrix[top:, block] = panel
        V = np.tril(panel[:, :count], -1) + np.eye(len(rest), count)
        # The strips stay where they were, so that their squares on the diagonal stay whole.
        strips = [
            slice(max(0, strip.start - top), strip.stop - top)
            for strip in chunks(len(matrix), COLUMNS)
            if strip.stop > top
        ]
        image = np.zeros(V.shape)
        terms = self._pool.map(partial(_strip_times, rest, V), strips, self._deadline)
        for strip, term in zip(strips, terms, strict=True):
            image[strip.start :] += term
        W = image @ R
        W -= V @ (R.T @ (V.T @ W) / 2)
        update = partial(_subtract_outer, rest, np.hstack([V, W]), np.hstack([W, V]))
        self._pool.map(update, strips, self._deadline)
        return _Reflector(top, V, R)


Reduction = _Eigendecomposition | _BandReduction


def _strip_times(lower: Floats, vectors: Floats, strip: slice) -> Floats:
    """These columns' part of a symmetric product, with that of their transpose."""
    term = lower[strip.start :, strip] @ vectors[strip]
    term[: strip.stop - strip.start] += lower[strip.stop :, strip].T @ vectors[strip.stop :]
    return term


def _subtract_outer(lower: Floats, left: Floats, right: Floats, strip: slice) -> None:
    for start in range(strip.start, len(lower), ROWS):
        rows = slice(start, start + ROWS)
        lower.T[strip, rows] -= right[strip] @ left[rows].T


def _whitener(pivot: Floats) -> tuple[Floats, Floats]:
    """W and signs, with W @ pivot @ W.T = diag(signs)."""
    try:
        return triangular_inverse(np.asarray(np.linalg.cholesky(pivot), float)), np.ones(len(pivot))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(pivot)
        return (vectors / np.sqrt(np.abs(values))).T, np.sign(values)
