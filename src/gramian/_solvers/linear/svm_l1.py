"""The linear SVM with an ℓ1 penalty, as a sequence of Lasso problems."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gramian._gram.gram import EPSILON
from gramian._solvers.linear import lasso
from gramian._solvers.linear.least_squares import LeastSquares, least_squares
from gramian._solvers.linear.svm_newton import RunningGram
from gramian._solvers.linear.svm_problem import LinearSVMProblem, PrimalDual
from gramian._types import Floats, Indices, Matrix

# Under an ℓ1 penalty, the working set is the support and as many violators, or at least this many.
MIN_VIOLATORS = 128
# Up to this many columns, tall data is reduced to a square through its Gram matrix.
MAX_COLUMNS_TO_REDUCE = 1024
# A Lasso is solved to this fraction of its first gap, in at most this many of its own steps.
LASSO_TOL_RATIO, MAX_LASSO_STEPS = 0.02, 100
# A weak penalty is approached from stronger ones, each this fraction of the steepest slope.
CONTINUATION = 0.2
# Armijo's constant of sufficient decrease, and the most backtracking steps.
ARMIJO, MAX_HALVINGS = 0.01, 50


def proximal_newton(
    problem: LinearSVMProblem, point: PrimalDual, deadline: float
) -> Iterator[tuple[PrimalDual, bool]]:
    """For the squared hinge with an ℓ1 penalty (Yuan, Ho & Lin, JMLR 13, 2012).

    Around w the loss is Σ cost·(y − f)² over the rows inside the margin, so each step is a Lasso on
    those rows and a backtracking line search. It yields the iterates, and whether each gained no
    more than the objective can resolve.
    """
    rows, loss = problem.rows, problem.loss
    gram = RunningGram(rows, deadline) if rows.columns <= MAX_COLUMNS_TO_REDUCE else None
    by_column, alpha = None, math.inf
    while True:
        w, v = point.w[0], point.v[0]
        alpha = max(1.0, min(alpha, CONTINUATION * float(np.abs(v).max())))
        weights, chosen = 2 * loss.cost * (point.u[:, 0] != 0), _working_set(w, v)
        if gram and np.count_nonzero(weights) > 2 * rows.columns:
            model = _reduced(gram.at(weights)[np.ix_(chosen, chosen)], w[chosen], v[chosen])
        elif weights.any():
            by_column = _with_bias(rows.X, rows.bias) if by_column is None else by_column
            model = least_squares(by_column[:, chosen], loss.target[:, None], weights, False)
        else:
            model = None
        direction = -point.w
        if model:
            direction[0, chosen] += _lasso(model, alpha, w[chosen], deadline)
        norm_decrease = (np.abs(w) - np.abs(w + direction[0])).sum()
        predicted = np.vdot(point.v, direction) + alpha * norm_decrease
        first = alpha * np.abs(w).sum() + problem.loss_terms(point.f, point.u)[0]
        df, resolution = rows.multiply(direction), 64 * EPSILON * first
        for length in 0.5 ** np.arange(MAX_HALVINGS):
            moved = point.w + length * direction
            losses = problem.loss_terms(point.f + length * df, point.u)[0]
            value = alpha * np.abs(moved).sum() + losses
            if value <= first - ARMIJO * length * predicted + resolution:
                break
        point = problem.at(moved)
        yield point, bool(first - value <= resolution)


def _lasso(model: LeastSquares, alpha: float, start: Floats, deadline: float) -> Floats:
    problem = lasso.LassoProblem(model.design, model.targets[0], alpha, False, 0, deadline=deadline)
    point = problem.at(start)
    gap = problem.relative_gap(point, model.design.correlations(point.residual))
    problem = replace(problem, tol=LASSO_TOL_RATIO * gap)
    return lasso.solve_penalized(problem, start, MAX_LASSO_STEPS).coefficients


def _working_set(w: Floats, v: Floats) -> Indices:
    support = int(np.count_nonzero(w))
    size = min(support + max(support, MIN_VIOLATORS), len(w))
    return np.sort(np.argpartition(np.where(w, -np.inf, -np.abs(v)), size - 1)[:size])


def _with_bias(X: Matrix, bias: float) -> Any:
    """Dense, or CSC."""
    from scipy import sparse

    column = np.full((X.shape[0], 1), bias)
    if isinstance(X, np.ndarray):
        return np.hstack([X, column])
    return sparse.hstack([X.tocsc(), sparse.csc_array(column)], format="csc")


def _reduced(hessian: Floats, w: Floats, neg_gradient: Floats) -> LeastSquares:
    """A least-squares problem with this Hessian and, at w, this gradient."""
    scales = np.sqrt(np.maximum(hessian.diagonal(), 0))
    inverse = np.divide(1, scales, out=np.zeros(len(w)), where=scales > 0)
    spectrum, vectors = np.linalg.eigh(hessian * inverse * inverse[:, None])
    # Collinear columns leave eigenvalues that are only rounding.
    roots = np.sqrt(np.maximum(spectrum, 100 * len(w) * EPSILON))
    design = roots[:, None] * vectors.T * scales
    target = design @ w + (inverse * neg_gradient) @ vectors / roots
    return least_squares(design, target[:, None], np.ones(len(w)), False)
