"""Randomly pivoted Cholesky, and a preconditioner for K + alpha·W⁻¹ that is built on it.

With S = √W, SKS = FᵀF + E for a factor F of few rows. The preconditioner is FᵀF + D, where D is a
multiple of the identity (Díaz, Epperly, Frangella, Tropp & Webber, arXiv 2304.12465). For a costly
kernel, D holds the diagonal blocks of E + alpha·I on groups of similar rows instead.
"""

import contextlib
import math
import time
from typing import NamedTuple

import numpy as np

from gramian._gram.gram import Gram
from gramian._runtime.thread_pool import DeadlineExceeded
from gramian._solvers.linalg.cholesky import Cholesky, add_outer, chunks, triangular_inverse
from gramian._types import Floats, Indices, Values

# Pivots are drawn this many at a time, so that their elimination is a matrix product.
PIVOTS_AT_ONCE = 128
# Within a draw, a pivot under this fraction of the largest is rejected.
MIN_PIVOT = 1e-3
# An entry of diag E is rounding error if it is under this many roundings of its first value.
NOISE_ROUNDINGS = 30
# Woodbury's formula cancels down to D, which must be at least this many roundings of the trace.
MIN_SHIFT = 4
# The factor stops growing once trace E is under this times alpha for each of its rows.
TRACE_TOL = 0.05
# The factor costs n·rank², and the passes about n/rank times n²·cost. Measured, their sum is
# least near rank³ = this · n² · cost.
RANK_BALANCE = 0.5
# A task reads this many columns of the factor.
COLUMNS_PER_TASK = 2048
# Above this cost of a kernel value, a block-diagonal D pays: it halves the passes on images.
MIN_COST_FOR_BLOCKS = 100
BLOCK_ROWS = 1024
# Points are grouped by this many leading rows of F.
LEADING_ROWS = 64
# The blocks are shifted by this fraction of E's mean diagonal, for the part of E outside them.
BLOCK_SHIFT = 0.1


class PartialCholesky(NamedTuple):
    factor: Values
    #: In order. F is upper triangular on these columns.
    pivots: Indices
    #: The diagonal of E.
    residual: Floats


def pivoted_cholesky(
    gram: Gram,
    rank: int,
    random: np.random.Generator,
    deadline: float = math.inf,
    roots: Floats | None = None,
    trace_tol: float = 0,
) -> PartialCholesky:
    """F with up to `rank` rows, for S = diag(roots). Pivots are drawn in proportion to diag E.

    This is block RPCholesky (Chen, Epperly, Tropp & Webber, arXiv 2207.06503). It stops early at
    the deadline, or once trace E ≤ trace_tol · (rows of F).
    """
    scale = np.ones(len(gram)) if roots is None else roots
    residual = scale**2 * gram.diagonal()
    rounding_floor = NOISE_ROUNDINGS * gram.rounding * np.abs(residual)
    factor, order, done = np.empty((rank, len(gram)), gram.dtype), np.empty(rank, np.int64), 0

    def eliminate(pivots: Indices, inverse: Values) -> None:
        new, known = factor[done : done + len(pivots)], factor[:done, pivots].T
        gram.write_rows(pivots, new, np.arange(len(pivots)), deadline)
        left, right = inverse * scale[pivots].astype(gram.dtype), inverse @ known

        def update(part: slice) -> None:
            own = left @ new[:, part]
            own *= scale[part].astype(gram.dtype)
            own -= right @ factor[:done, part]
            new[:, part] = own
            residual[part] -= np.einsum("ij,ij->j", own, own)

        gram.pool.map(update, chunks(len(gram), COLUMNS_PER_TASK))

    with contextlib.suppress(DeadlineExceeded):
        while done < rank:
            odds = residual * (residual > rounding_floor)
            if not (trace := odds.sum()) > trace_tol * done:
                break
            count = min(PIVOTS_AT_ONCE, rank - done)
            drawn = np.unique(random.choice(len(gram), count, p=odds / trace))
            known = factor[:done, drawn]
            block = gram.block(drawn) * np.outer(scale[drawn], scale[drawn]) - known.T @ known
            chosen, lower = _independent(block, rounding_floor[drawn].max())
            if not len(chosen):
                break
            eliminate(drawn[chosen], triangular_inverse(lower).astype(gram.dtype))
            order[done : done + len(chosen)] = drawn[chosen]
            done += len(chosen)
    return PartialCholesky(factor[:done], order[:done], residual)


def _independent(block: Floats, rounding_floor: float) -> tuple[Indices, Floats]:
    """The numerically independent rows of a block, and their Cholesky factor."""
    from scipy.linalg import lapack

    largest = block.diagonal().max()
    tol = max(rounding_floor, MIN_PIVOT * largest)
    lower, order, rank, _ = lapack.dpstrf(block, tol=tol, lower=1)
    rank *= bool(largest > rounding_floor)
    return order[:rank] - 1, lower[:rank, :rank]


class LowRankPreconditioner:
    """Approximates (K + alpha·W⁻¹)⁻¹ by Woodbury's identity, in `budget` bytes.

    F grows until `deadline`.
    """

    def __init__(
        self, gram: Gram, weights: Floats, alpha: float, budget: float, seed: int, deadline: float
    ) -> None:
        # Only their ratio matters, and the factor must stay within float32's range.
        weights, alpha = weights / weights.max(), alpha / weights.max()
        self._pool, self._roots = gram.pool, np.sqrt(weights)
        diagonal, random = np.abs(weights * gram.diagonal()), np.random.default_rng(seed)
        factor, self.pivots, residual = pivoted_cholesky(
            gram, _rank(gram, budget), random, deadline, self._roots, TRACE_TOL * alpha
        )
        #: Whether the diagonal fell further below zero than small pivots can magnify rounding.
        self.is_indefinite = bool((residual < -(gram.rounding**0.25) * diagonal.max()).any())
        if self.is_indefinite:
            # Elimination has magnified the factor, which then only harms.
            factor, residual = np.empty((0, len(gram)), gram.dtype), diagonal
            self.pivots = self.pivots[:0]
        min_shift = MIN_SHIFT * float(np.finfo(gram.dtype).eps) * diagonal.sum()
        mean_residual = float(np.maximum(residual, 0).mean())
        #: Whether this precision is too coarse for the small eigenvalues.
        self.needs_float64 = alpha + mean_residual < min_shift / MIN_SHIFT
        self._factor, self._shift = factor, max(alpha + mean_residual, min_shift) or 1.0
        #: Groups of rows, each with the W that makes W(D/shift)Wᵀ the identity on it.
        self._blocks: list[tuple[Indices, Values]] = []
        # Only a fit that may run out of time has use for `fit_on_pivots`.
        self._pivot_columns = factor[:, self.pivots] if deadline < math.inf else None
        wants_blocks = gram.cost >= MIN_COST_FOR_BLOCKS and mean_residual > alpha
        if wants_blocks and time.monotonic() < deadline:
            self._add_blocks(gram, max(alpha + BLOCK_SHIFT * mean_residual, min_shift))
        capacitance = np.diag(np.full(len(factor), self._shift))
        add_outer(capacitance, factor, gram.pool)
        self._capacitance = Cholesky(capacitance, gram.pool)
        self.nbytes = factor.nbytes + capacitance.nbytes + sum(W.nbytes for _, W in self._blocks)

    def fit_on_pivots(self, targets: Floats) -> Floats:
        """The coefficients of Nyström ridge regression, with the pivots as centers."""
        from scipy.linalg import solve_triangular

        assert self._pivot_columns is not None
        _, coefficients = self._projected(targets)
        solved = solve_triangular(self._pivot_columns, coefficients, check_finite=False)
        return np.asarray(self._roots[self.pivots, None] * solved)

    def __call__(self, residual: Floats) -> Floats:
        factor, parts = self._factor, chunks(len(residual), COLUMNS_PER_TASK)
        vectors, coefficients = self._projected(residual)
        vectors -= np.vstack(self._pool.map(lambda part: factor[:, part].T @ coefficients, parts))
        self._whiten(vectors, transposed=True)
        return np.asarray(vectors * (self._roots / self._shift)[:, None])

    def _projected(self, residual: Floats) -> tuple[Values, Values]:
        """The whitened residual, and its ridge regression on the factor."""
        factor, parts = self._factor, chunks(len(residual), COLUMNS_PER_TASK)
        vectors: Values = (self._roots[:, None] * residual).astype(factor.dtype)
        self._whiten(vectors, transposed=False)
        sums = self._pool.map(lambda part: factor[:, part] @ vectors[part], parts)
        coefficients = self._capacitance.solve(np.sum(sums, axis=0, dtype=float))
        return vectors, coefficients.astype(factor.dtype)

    def _whiten(self, vectors: Values, *, transposed: bool) -> None:
        def apply(block: tuple[Indices, Values]) -> None:
            rows, whitener = block
            vectors[rows] = (whitener.T if transposed else whitener) @ vectors[rows]

        self._pool.map(apply, self._blocks)

    def _add_blocks(self, gram: Gram, shift: float) -> None:
        """Whiten the factor by each block of D, which leaves Woodbury's formula as it was."""

        def whiten(rows: Indices) -> tuple[Indices, Values]:
            own, roots = self._factor.take(rows, axis=1), self._roots[rows]
            block = gram.block(rows) * np.outer(roots, roots) - own.T @ own
            block[np.diag_indices_from(block)] += shift
            try:
                whitener: Values = triangular_inverse(np.linalg.cholesky(block / self._shift))
            except np.linalg.LinAlgError:
                return rows, np.eye(len(rows), dtype=gram.dtype)
            whitener = whitener.astype(own.dtype)
            for band in chunks(len(own)):
                self._pool.check()
                self._factor[band, rows] = own[band] @ whitener.T
            return rows, whitener

        groups = _pca_partition(self._factor[:LEADING_ROWS].T, np.arange(len(gram)))
        self._blocks = self._pool.map(whiten, groups) if len(self._factor) else []


def _rank(gram: Gram, max_bytes: float) -> int:
    """The rank that takes least time in all, or else the largest that fits in memory."""
    rows, itemsize = len(gram), np.dtype(gram.dtype).itemsize
    best = (RANK_BALANCE * rows**2 * (gram.cost * 4 / itemsize)) ** (1 / 3)
    row_bytes, has_blocks = itemsize * rows, gram.cost >= MIN_COST_FOR_BLOCKS
    available = max(0, max_bytes - has_blocks * BLOCK_ROWS * row_bytes)
    # F takes rank·row_bytes, and Woodbury's matrix 8·rank².
    most = (math.sqrt(row_bytes**2 + 32 * available) - row_bytes) / 16
    return int(min(rows, best, most))


def _pca_partition(coordinates: Values, rows: Indices) -> list[Indices]:
    """Split the rows at the median of their first principal component, until groups are small."""
    if len(rows) <= BLOCK_ROWS or not coordinates.size:
        return [rows]
    centered = coordinates[rows] - coordinates[rows].mean(axis=0)
    axis = np.linalg.eigh(centered.T @ centered)[1][:, -1]
    halves = np.array_split(rows[np.argsort(centered @ axis)], 2)
    return [group for half in halves for group in _pca_partition(coordinates, np.sort(half))]
