"""Blocked Cholesky factorization, triangular solves and AAᵀ, on the thread pool.

One LAPACK call on a large matrix would ignore Ctrl-C and deadlines for many seconds. Here each
block is a task, so callers keep BLAS itself to one thread.
"""

import math
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.linalg.lapack import substitute
from gramian._types import Floats, Values

Value = TypeVar("Value", bound=np.floating[Any])

# Products of this side and depth run near BLAS's best speed, and take under a tenth of a second.
SIDE, DEPTH = 384, 8192
# Up to this order, one call of LAPACK is faster than blocks on several threads.
MAX_UNBLOCKED = 640


def chunks(count: int, side: int = SIDE) -> list[slice]:
    """Slices of length `side` that cover range(count)."""
    return [slice(start, min(start + side, count)) for start in range(0, count, side)]


def add_outer(total: Floats, factor: Values, pool: ThreadPool, deadline: float = math.inf) -> None:
    """SYRK: add factor @ factorᵀ to the lower triangle of `total`."""

    def add(block: tuple[slice, slice]) -> None:
        for part in chunks(factor.shape[1], DEPTH):
            pool.check(deadline)
            total[block] += factor[block[0], part] @ factor[block[1], part].T

    parts = chunks(len(total))
    pool.map(add, [(one, other) for at, other in enumerate(parts) for one in parts[at:]])


class Cholesky:
    """LLᵀ = matrix, left-looking and in place (Golub & Van Loan, Matrix Computations, §4.2).

    Only the lower triangle is read. Raises `numpy.linalg.LinAlgError` unless the matrix is positive
    definite.
    """

    def __init__(self, matrix: Floats, pool: ThreadPool, deadline: float = math.inf) -> None:
        from scipy.linalg import lapack

        self._lower, self._pool, self._chunks = matrix, pool, chunks(len(matrix))
        blocks = self._chunks if len(matrix) > MAX_UNBLOCKED else chunks(len(matrix), MAX_UNBLOCKED)
        for at, band in enumerate(blocks):
            pool.map(partial(self._update, band), blocks[at:], deadline)
            matrix[band, band], failed = lapack.dpotrf(matrix[band, band], lower=1, overwrite_a=1)
            if failed or not np.isfinite(matrix[band, band].diagonal()).all():
                raise np.linalg.LinAlgError("The matrix is not positive definite.")
            pool.map(partial(self._solve_panel, band), blocks[at + 1 :], deadline)

    def forward(self, rhs: NDArray[Value], deadline: float = math.inf) -> NDArray[Value]:
        """L⁻¹ @ rhs, in the precision of `rhs`."""
        solved = np.array(rhs, order="C")
        parts = [solved[:, columns] for columns in chunks(rhs.shape[1], 2 * SIDE)]
        self._pool.map(lambda part: self._forward(self._lower, part, deadline), parts)
        return solved

    def backward(self, rhs: Floats, deadline: float = math.inf) -> Floats:
        """L⁻ᵀ @ rhs. If `rhs` is shorter than L, its missing rows count as zero."""
        solved, lower = np.array(rhs, float, order="C"), self._lower[: len(rhs), : len(rhs)]
        for band in reversed(_substitution_blocks(rhs)):
            self._pool.check(deadline)
            solved[band] -= lower[band.stop :, band].T @ solved[band.stop :]
            substitute(lower[band, band], solved[band], transposed=True)
        return solved

    def solve(self, rhs: Floats) -> Floats:
        """matrix⁻¹ @ rhs."""
        return self.backward(self.forward(rhs))

    def inverse(self, deadline: float = math.inf) -> Floats:
        """X = L⁻¹, computed so that the left residual XL − I is small."""
        inverse = np.zeros(self._lower.shape)

        def fill(band: slice) -> None:
            rows = np.eye(band.stop, band.stop - band.start, -band.start)
            inverse[band, : band.stop] = self.backward(rows, deadline).T

        self._pool.map(fill, self._chunks[::-1])
        return inverse

    def inverse_diagonal(self, deadline: float = math.inf) -> Floats:
        """diag(matrix⁻¹): the squared norms of the columns of L⁻¹."""

        def squared_norms(band: slice) -> Floats:
            lower = self._lower[band.start :, band.start :]
            self._forward(lower, columns := np.eye(len(lower), band.stop - band.start), deadline)
            return np.asarray(np.einsum("ij,ij->j", columns, columns))

        return np.concatenate(self._pool.map(squared_norms, self._chunks))

    def transposed_times(self, vectors: Floats) -> Floats:
        """Lᵀ @ vectors."""
        total = np.zeros(vectors.shape)
        for band in self._chunks:
            total[: band.stop] += self._lower[band, : band.stop].T @ vectors[band]
        return total

    def _update(self, columns: slice, rows: slice) -> None:
        for done in chunks(columns.start, DEPTH):
            # The product is made in the matrix's own memory order.
            product = np.empty_like(block := self._lower[rows, columns])
            block -= np.matmul(self._lower[rows, done], self._lower[columns, done].T, out=product)

    def _solve_panel(self, columns: slice, rows: slice) -> None:
        substitute(self._lower[columns, columns], self._lower[rows, columns].T)

    def _forward(self, lower: Floats, rhs: Values, deadline: float) -> None:
        for band in _substitution_blocks(rhs):
            self._pool.check(deadline)
            rows = lower[band, : band.stop].astype(rhs.dtype, copy=False)
            rhs[band] -= rows[:, : band.start] @ rhs[: band.start]
            substitute(rows[:, band], rhs[band])


def cholesky_or_none(matrix: Floats, pool: ThreadPool, deadline: float) -> Cholesky | None:
    """None unless the matrix is positive definite. It is overwritten either way."""
    try:
        return Cholesky(matrix, pool, deadline)
    except np.linalg.LinAlgError:
        return None


def _substitution_blocks(rhs: Values) -> list[slice]:
    """TRSM is slower than a product, so its blocks are small, unless the calls would cost more."""
    return chunks(len(rhs), MAX_UNBLOCKED if rhs.size <= 4 * MAX_UNBLOCKED else SIDE // 2)


def triangular_inverse(lower: Floats) -> Floats:
    """The inverse of a small lower triangular matrix."""
    from scipy.linalg import lapack

    return np.asarray(np.tril(lapack.dtrtri(lower, lower=1)[0]))
