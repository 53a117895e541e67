"""The active-set step: Newton's method on the variables that lie between their bounds.

SMO's progress depends on the conditioning of K, and this step's does not. It can only put
variables on bounds, so the two take turns: SMO frees the variables that should leave theirs.
"""

import numpy as np

from gramian._gram.workers import Workers, blas_threads
from gramian._solvers.limits import Limits
from gramian._solvers.qp import EPSILON
from gramian._solvers.state import State
from gramian._types import Floats, Indices, Values

# Shifts of the diagonal, in units of rounding, to try until a factorisation succeeds. The least
# turns a flat direction into a very long step. A matrix that fails the largest is indefinite.
SHIFTS = (1, 30, 1e3, 1e6)
# Under this size, splitting a triangular matrix to invert it saves nothing.
MIN_SIZE_TO_SPLIT = 48


def step(block: Values, state: State, limits: Limits, workers: Workers) -> None:
    """Move the free variables to their minimum, fixing each that meets a bound on the way."""
    free = np.flatnonzero(state.free())
    qp = state.qp.restricted_to(free)
    groups = np.split(np.arange(len(free)), qp.edges[1:-1])
    groups = [group for group in groups[: qp.fixed_sums] if len(group)]
    if len(free) <= len(groups):
        return
    lines = block[qp.rows].astype(float, copy=False)
    K = lines[:, qp.rows] + np.diag(qp.ridge)
    beta, score = state.beta[free], state.score[free]
    with blas_threads(1):
        root = _inverse_root(K, groups)
        if root is None:
            return
        reached = _follow(root, score, beta, qp.lower, qp.upper, groups, limits, workers)
        change = reached - beta
        for group in groups:
            score[group] -= score[group].mean()
        # Rounding can spoil a step on a nearly singular matrix. Such a step is not taken.
        if change @ (score - K @ change / 2) > 0:
            state.score -= (change @ lines)[state.qp.rows]
            state.score[free] -= qp.ridge * change
            state.beta[free] = reached


def _inverse_root(K: Floats, groups: list[Indices]) -> Floats | None:
    """R such that RᵀR·score is the Newton step within the sums, or None for an indefinite K.

    Each group's sum is kept by one variable, its pivot, which moves against all the others.
    """
    size = np.abs(K.diagonal())
    pivots = [group[size[group].argmin()] for group in groups]
    reduced, scale = K.copy(), size.copy()
    for group, pivot in zip(groups, pivots, strict=True):
        reduced[group] -= reduced[pivot].copy()
        reduced[:, group] -= reduced[:, [pivot]]
        scale[group] += size[pivot]
    others = np.delete(np.arange(len(K)), pivots)
    reduced = reduced[np.ix_(others, others)]
    rounding = np.diag(np.sqrt(len(K)) * EPSILON * np.maximum(scale[others], 1e-150))
    for shift in SHIFTS:
        try:
            factor = np.linalg.cholesky(reduced + shift * rounding)
        except np.linalg.LinAlgError:
            continue
        root = np.zeros((len(others), len(K)))
        root[:, others] = _invert_lower(factor)
        for group, pivot in zip(groups, pivots, strict=True):
            root[:, pivot] = -root[:, group].sum(axis=1)
        return root
    return None


def _invert_lower(factor: Floats) -> Floats:
    """NumPy has no triangular inverse, and SciPy takes longer to import than a small fit."""
    if len(factor) < MIN_SIZE_TO_SPLIT:
        return np.asarray(np.linalg.inv(factor), float)
    half = len(factor) // 2
    inverse = np.zeros_like(factor)
    inverse[:half, :half] = first = _invert_lower(factor[:half, :half])
    inverse[half:, half:] = second = _invert_lower(factor[half:, half:])
    inverse[half:, :half] = -second @ factor[half:, :half] @ first
    return inverse


def _follow(
    root: Floats,
    score: Floats,
    beta: Floats,
    lower: Floats,
    upper: Floats,
    groups: list[Indices],
    limits: Limits,
    workers: Workers,
) -> Floats:
    """Walk along Newton directions, and return where the walk ends.

    In the coordinates of `root` the objective is a sphere, so fixing a variable only projects one
    more direction out of the gradient. Nothing is factorised again.
    """
    beta, gradient = beta.copy(), root @ score
    fixed = np.empty((len(root), len(root)))
    moving = np.ones(len(beta), bool)
    for count in range(len(root)):
        workers.check()
        direction = (gradient @ root) * moving
        for group in groups:
            direction[group] -= moving[group] * direction[group].sum() / moving[group].sum()
        bound = np.where(direction > 0, upper, lower)
        reach = np.full(len(beta), np.inf)
        np.divide(bound - beta, direction, out=reach, where=direction != 0)
        first = reach.argmin()
        beta = np.clip(beta + min(1, reach[first]) * direction, lower, upper)
        if reach[first] >= 1 or limits.is_late():
            break
        beta[first], moving[first] = bound[first], False
        normal = root[:, first].copy()
        for _ in range(2):  # once is not enough for nearly dependent columns
            normal -= (fixed[:count] @ normal) @ fixed[:count]
        if not (length := np.linalg.norm(normal)):
            break
        fixed[count] = normal / length
        gradient = (1 - reach[first]) * (gradient - (gradient @ fixed[count]) * fixed[count])
    return beta
