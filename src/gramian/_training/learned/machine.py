"""The final fit with a learned kernel: weighted kernel ridge, on all rows or on each leaf's.

Rows that the kernel was not learned from stand last in the Cholesky factor. Its last block then
gives their held-out predictions, for next to nothing.
"""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from gramian._gram.gram import StoredGram
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.certificate import Certificate, combined
from gramian._solvers.linalg import lapack
from gramian._solvers.linalg.cholesky import Cholesky
from gramian._solvers.ridge.problem import RidgeCertifier, RidgeProblem
from gramian._training.learned.basis import BasisInputs
from gramian._training.learned.kernel import Embedding, LearnedKernel
from gramian._training.learned.likelihoods import Regression, SiteLikelihood, with_jitter
from gramian._training.learned.partition import RegionTree
from gramian._types import Floats, Indices

# Up to this many rows are one problem. Past it, each leaf's model has the second many.
MAX_EXACT_ROWS, LOCAL_ROWS = 5000, 3000
# A leaf has at most this share of its model's rows. The others lie around it.
LEAF_SHARE = 0.75
# Sites are updated in neighborhoods of this many rows, which no deadline shrinks.
SMALL_ROWS = 320
# What a thread is taken to do in a second, where a deadline decides the size of the problems.
OPERATIONS_PER_SECOND = 1e10
# Of the largest residual of the linear system, relative to the targets' range.
TOL = 1e-3
# The additive model of all rows has no more basis functions than this, and so many steps of LSQR.
MAX_ADDITIVE_FUNCTIONS, LSQR_STEPS = 4096, 30


@dataclass(frozen=True, eq=False)
class Leaf:
    """The solution of (K + diag(variances))c = targets − the additive model, on some rows."""

    #: Positions among the training rows.
    centers: Indices
    #: Each of these has a column for each output.
    coefficients: Floats
    targets: Floats
    variances: Floats


@dataclass(frozen=True, eq=False)
class Machine:
    """f = means + basis @ linear + rare terms @ rare + Σ coefficient · k(center, ·) of one leaf."""

    #: The kernel: `Mixture`'s points and parameters, and the weights of the additive part.
    embedding: Embedding
    amplitudes: Floats
    weights: Floats
    rare_weights: Floats
    means: Floats
    linear: Floats
    rare: Floats
    partition: RegionTree
    leaves: tuple[Leaf, ...]


class HoldOut(NamedTuple):
    #: The rows that the kernel is learned from, and those that are held out.
    known: Indices
    held: Indices
    #: Each row's group. A held row is predicted from all other groups, or without these from the
    #: known rows alone.
    groups: Indices | None

    @classmethod
    def joined(cls, splits: Sequence[Self]) -> Self:
        """Holds out the rows of all these, in their order."""
        known = functools.reduce(np.intersect1d, [split.known for split in splits])
        return cls(known, np.concatenate([split.held for split in splits]), splits[0].groups)


class MachineFit(NamedTuple):
    machine: Machine
    #: The outputs at the split's held rows.
    held_out: Floats
    certificate: Certificate
    #: Whether the deadline made the machine a simpler one.
    was_hurried: bool


def fit_machine(
    kernel: LearnedKernel,
    rows: BasisInputs,
    split: HoldOut,
    likelihood: SiteLikelihood,
    random: np.random.Generator,
    pool: ThreadPool,
    deadline: float,
    advance: Callable[[float], None],
) -> MachineFit:
    """A leaf that the deadline leaves no time for keeps the additive model of all rows."""
    count, noise = len(rows), kernel.noise
    points, basis, outputs = kernel.embedded(rows), kernel.basis, len(likelihood.means)
    was_hurried = False
    if likelihood.has_updates:
        halfway = (time.monotonic() + deadline) / 2
        _update_sites(kernel, rows, split.known, points, likelihood, random, pool, halfway)
        was_hurried = time.monotonic() >= halfway
    size = _problem_rows(count, points.shape[1], likelihood.systems, deadline)
    was_hurried |= size < _problem_rows(count, points.shape[1], likelihood.systems, np.inf)
    partition = RegionTree.fit(points, size if size >= count else LEAF_SHARE * size, random)
    linear, rare = np.zeros((len(basis.sources), outputs)), np.zeros((len(basis.rare), outputs))
    trend = np.zeros((count, outputs))
    if len(partition) > 1:
        for own in likelihood.regressions(split.known, noise):
            weights = additive_model(kernel, rows[split.known], own)
            linear[:, own.outputs], rare[:, own.outputs] = weights
        trend = np.vstack([basis(rows[part]) @ linear for part in basis.chunks(count)])
        trend += rows.rare @ rare if len(rare) else 0
    places = np.full(count, 2)
    places[split.known if split.groups is None else slice(None)], places[split.held] = 0, 1
    owners, held_out = partition.leaves(points), trend + likelihood.means

    def solve(job: tuple[int, Indices]) -> tuple[Leaf, Certificate]:
        number, centers = job
        centers = centers[places[centers].argsort(kind="stable")]
        block = slice(*places[centers].searchsorted([1, 2]))
        held, is_late = centers[block], len(partition) > 1 and time.monotonic() >= deadline
        K = None if is_late else np.ascontiguousarray(kernel.matrix(rows[centers], pool)[0])
        leaf, certificates = Leaf(centers, *np.zeros((3, len(centers), outputs))), []
        for own, targets, variances in likelihood.regressions(centers, noise):
            leaf.targets[:, own], targets = targets, targets - trend[centers, own]
            if K is None:
                certificate = _ridge(targets, variances).certificate_at_zero()
            else:
                solution, factor, certificate, variances = _solved(K, targets, variances, pool)
                errors = _held_out_errors(factor, targets, solution, block, held, split)
                is_own = owners[held] == number
                held_out[held[is_own], own] += (targets[block] - errors)[is_own]
                leaf.coefficients[:, own] = solution
                del factor
            leaf.variances[:, own] = variances[:, None]
            certificates.append(certificate)
        advance(1 / len(partition))
        return leaf, combined(certificates)

    jobs = list(enumerate(partition.neighborhoods(points, size)))
    leaves, certificates = zip(*pool.map(solve, jobs), strict=True)
    learned = np.exp(kernel.parameters.amplitudes), kernel.weights, kernel.rare_weights
    machine = Machine(kernel.embedding, *learned, likelihood.means, linear, rare, partition, leaves)
    return MachineFit(machine, held_out[split.held], combined(certificates), was_hurried)


def additive_model(
    kernel: LearnedKernel, rows: BasisInputs, own: Regression
) -> tuple[Floats, Floats]:
    """Ridge on the basis functions, and then on the rare terms. It is the leaves' prior mean."""
    basis, roots, errors = kernel.basis, own.variances[:, None] ** -0.5, own.targets.copy()
    linear = np.zeros((len(basis.sources), errors.shape[1]))
    if len(linear) <= MAX_ADDITIVE_FUNCTIONS:
        normal, moments, parts = np.diag(1 / kernel.weights), 0 * linear, basis.chunks(len(rows))
        for part in parts:
            B = basis(rows[part]) * roots[part]
            normal += B.T @ B
            moments += B.T @ (errors[part] * roots[part])
        for jitter in with_jitter(np.zeros(len(normal))):
            if lapack.factor(lower := normal + np.diag(jitter)):
                break
        linear = lapack.solved(lower, lapack.solved(lower, moments), transposed=True)
        errors -= np.vstack([basis(rows[part]) @ linear for part in parts])
    if not len(basis.rare):
        return linear, linear[:0]
    S = csr_array(rows.rare * roots * (scales := np.sqrt(kernel.rare_weights)))
    solutions = [lsqr(S, y, damp=1, iter_lim=LSQR_STEPS)[0] for y in (errors * roots).T]
    return linear, (scales * solutions).T


def _problem_rows(count: int, width: int, systems: int, deadline: float) -> int:
    """The most that the rows and the time allow."""
    size = count if count <= MAX_EXACT_ROWS else LOCAL_ROWS
    operations = (deadline - time.monotonic()) * OPERATIONS_PER_SECOND
    while size > SMALL_ROWS:
        problems = 1 if size == count else 2 * count / size
        if problems * size**2 * (systems * (size / 3 + 50) + 2 * width + 100) <= operations:
            break
        size = max(SMALL_ROWS, size * 2 // 3)
    return size


def _update_sites(
    kernel: LearnedKernel,
    rows: BasisInputs,
    known: Indices,
    points: Floats,
    likelihood: SiteLikelihood,
    random: np.random.Generator,
    pool: ThreadPool,
    deadline: float,
) -> None:
    """Once for each row, since learning has seen some long ago, and the held ones never.

    Those are hidden, or their neighbors' sites would give their targets away.
    """
    partition = RegionTree.fit(points, LEAF_SHARE * SMALL_ROWS, random)
    owners, is_hidden = partition.leaves(points), ~np.isin(np.arange(len(rows)), known)
    for number, near in enumerate(partition.neighborhoods(points, SMALL_ROWS)):
        pool.check()
        if time.monotonic() < deadline:
            K = kernel.matrix(rows[near], pool)[0]
            list(likelihood.updates(K, near, kernel.noise, owners[near] == number, is_hidden[near]))


def _ridge(targets: Floats, variances: Floats) -> RidgeProblem:
    return RidgeProblem(targets, 1 / variances, np.ones(targets.shape[1]), fit_intercept=False)


def _solved(
    K: Floats, targets: Floats, variances: Floats, pool: ThreadPool
) -> tuple[Floats, Floats, Certificate, Floats]:
    """The solution, the factor in a lower triangle, the certificate, and the variances used."""
    for diagonal in with_jitter(variances):
        factor = K.copy().T
        factor.T.flat[:: len(K) + 1] += diagonal
        try:
            coefficients = Cholesky(factor, pool).solve(targets)
            break
        except np.linalg.LinAlgError:
            continue
    ridge = _ridge(targets, diagonal)
    residuals = ridge.residuals(coefficients, K @ coefficients)[0]
    bounds = RidgeCertifier(StoredGram(K, pool))(ridge, coefficients, residuals)
    converged = bool((bounds.violation <= TOL * np.maximum(ridge.scales, 1)).all())
    return coefficients, factor, bounds.certificate(converged, steps=1), diagonal


def _held_out_errors(
    factor: Floats,
    targets: Floats,
    coefficients: Floats,
    block: slice,
    held: Indices,
    split: HoldOut,
) -> Floats:
    """With A = LLᵀ, the errors of a group g without itself are ((A⁻¹)_gg)⁻¹ c_g.

    For the last rows, A⁻¹ has the block (L₂₂L₂₂ᵀ)⁻¹. Given only the rows before them, the errors
    are L₂₂ (L⁻¹y)₂.
    """
    corner, own = np.ascontiguousarray(np.tril(factor[block, block])), coefficients[block]
    if not len(held):
        return own
    if split.groups is None:
        whitened = solve_triangular(factor, targets, lower=True, check_finite=False)
        return np.asarray(corner @ whitened[block])
    lapack.invert(corner)
    errors = own / corner.diagonal()[:, None]
    groups, sizes = np.unique(split.groups[held], return_counts=True)
    for group in groups[sizes > 1]:
        members = np.flatnonzero(split.groups[held] == group)
        lower = corner[np.ix_(members, members)]
        errors[members] = np.linalg.solve(lower + np.tril(lower, -1).T, own[members])
    return np.asarray(errors)
