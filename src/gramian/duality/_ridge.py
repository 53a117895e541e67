"""Audits kernel ridge regression, exact or on centers, and a Gaussian process's mean."""

import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from gramian._estimators.gaussian_process import GaussianProcessRegressor
from gramian._estimators.ridge import KernelRidge
from gramian._solvers.ridge.problem import RidgeProblem
from gramian._training.settings import TrainingData
from gramian._types import Floats, Indices
from gramian._validation import inputs
from gramian._validation.named_kernels import is_precomputed
from gramian.duality._audit import (
    EPSILON,
    LARGE_GAP,
    NEARLY,
    ROUNDING,
    Audit,
    Objectives,
    Products,
    checked_columns,
    differing_rows,
    require_rows,
)
from gramian.duality._span import AuditedFunctions


def audit_ridge(model: KernelRidge, X: Any, y: Any, sample_weight: Any) -> Audit:
    audit, full = Audit(), model._fitted.full
    points = inputs.checked_points(model, X, fitting=False)
    count, is_nystrom = points.shape[0], model.n_centers is not None
    if is_precomputed(model) or not is_nystrom:
        require_rows(points, full.coefficients.shape[1])
    targets = checked_columns(model, y, count, len(full.intercepts))
    weights = inputs.checked_weights(sample_weight, count)
    ridge = model._problem(TrainingData(points, targets, weights))

    products = Products.of(full.kernel, points, model.n_jobs)
    if model._fit_function is not None:
        products = Products(lambda i, j: model._pairwise(points[i], points[j]), count, 1, 1)
    rows, spanning = _centers(model, points) if is_nystrom else (np.arange(count), None)
    f = AuditedFunctions.of(model, audit, points, products, rows, spanning)
    audit.alpha = None if is_nystrom else f.coefficients.T.copy()
    audit.slack = _audit_targets(audit, model, ridge, f)
    return audit


def audit_gaussian_process(
    model: GaussianProcessRegressor, X: Any, y: Any, sample_weight: Any
) -> Audit:
    """Its mean solves the ridge regression whose weights are inverse to the noise."""
    if sample_weight is not None:
        raise ValueError("A Gaussian process takes no sample_weight. Its alpha weighs the rows.")
    audit, result = Audit(), model._result
    points = model._checked_points(X, result.kernel, fitting=False)
    require_rows(points, count := len(result.targets))
    targets = checked_columns(model, y, count, len(result.scales))
    posterior, rows = result.posterior, np.arange(count)
    if points.ndim == 2 and points.dtype == float:
        audit.match_centers("X_train_", (model.X_train_, posterior.X), points, rows)
    if kernel := posterior.prior.kernel:
        products = Products.of(kernel, points, model.n_jobs)
    else:
        products = Products(lambda i, j: posterior.prior(points[i], points[j]), count, 1)
    ridge = posterior.problem((targets - result.shifts) / result.scales)
    coefficients = audit.trusted(model, "alpha_", result.coefficients).T
    f = AuditedFunctions.of_coefficients(coefficients, np.zeros(len(coefficients)), products, rows)
    audit.alpha = coefficients.T.copy()
    audit.slack = _audit_targets(audit, model, ridge, f) * result.scales
    return audit


def _audit_targets(
    audit: Audit, model: BaseEstimator, ridge: RidgeProblem, f: AuditedFunctions
) -> Floats:
    """Returns the size of each error."""
    errors, claim = ridge.targets.T - f.fitted - f.intercepts[:, None], model.history_[-1]
    if f.span is None:
        audit.problems = [_exact(ridge, f, own, at, model.tol) for at, own in enumerate(errors)]
    else:
        audit.problems = nystrom_objectives(ridge, f, model.tol, claim.gap)
    audit.is_unproved = claim.dual is not None and has_large_gap(audit, ridge, model.tol)
    return np.asarray(np.abs(errors.T))


def has_large_gap(audit: Audit, ridge: RidgeProblem, tol: float) -> bool:
    primal, dual = np.sum([(own.primal, own.dual or 0) for own in audit.problems], axis=0)
    # A constant target leaves an objective that is all rounding.
    rounding = (ROUNDING**2 * ridge.weights @ ridge.targets**2).sum()
    return bool(primal - dual > (tol + LARGE_GAP) * abs(primal) + rounding)


def _centers(model: KernelRidge, points: Any) -> tuple[Indices, Indices]:
    """The row of each coefficient, and the centers. In other rows' order, they are searched for."""
    full, known = model._fitted.full, model._fitted.centers
    used = np.flatnonzero(full.coefficients.any(axis=0))
    if known is not None and known.max() >= points.shape[0]:
        known = None
    if is_precomputed(model):
        return np.arange(points.shape[0]), used if known is None else known
    if known is not None and not len(differing_rows(full.centers[used], points[known[used]])):
        return known, known
    rows = _nearest_rows(full.centers, points)
    return rows, rows[used] if len(used) else rows


def _nearest_rows(centers: Any, points: Any) -> Indices:
    """For each center, a row of the data that equals it, if there is one."""
    direction = np.random.default_rng(0).normal(size=max(centers.shape[1], points.shape[1]))
    wanted, keys = (side @ direction[: side.shape[1]] for side in (centers, points))
    order = np.argsort(keys)
    return np.asarray(order[np.searchsorted((keys[order[1:]] + keys[order[:-1]]) / 2, wanted)])


def _primal(
    ridge: RidgeProblem, f: AuditedFunctions, errors: Floats, at: int
) -> tuple[float, float, float]:
    """Σ w·e² + alpha·‖f‖², a bound on its rounding, and a bound on the rounding of an error e."""
    alpha, weights = ridge.alphas[at], ridge.weights
    error = f.rounding_floor + ROUNDING * np.abs(ridge.targets[:, at]).max()
    rounding = error * weights @ (2 * np.abs(errors) + error) + alpha * f.norm_rounding[at]
    return float(weights @ errors**2 + alpha * f.squared_norms[at]), float(rounding), error


def _exact(
    ridge: RidgeProblem, f: AuditedFunctions, errors: Floats, at: int, tol: float
) -> Objectives:
    """The residuals are r = e − alpha·c/w, and the duality gap is Σ w·r²."""
    counted, a = ridge.weights > 0, f.coefficients[at]
    residuals = errors[counted] - ridge.alphas[at] * a[counted] / ridge.weights[counted]
    primal, rounding, rounding_floor = _primal(ridge, f, errors, at)
    gap, limit = float(ridge.weights[counted] @ residuals**2), tol * ridge.scales[at]
    sums_to_zero = not ridge.fit_intercept or abs(a.sum()) <= NEARLY * np.abs(a).sum()
    violation, feasible = float(np.abs(residuals).max()), sums_to_zero and not a[~counted].any()
    ratios = violation / limit, rounding_floor / limit
    return Objectives(primal, max(primal - gap, 0), violation, *ratios, feasible, rounding)


def nystrom_objectives(
    ridge: RidgeProblem, f: AuditedFunctions, tol: float, claimed_gap: float | None
) -> list[Objectives]:
    """An exact Newton step gives the distance from the optimum, and the dual point u.

    For Σ wu = 0, the dual is 2Σ wuy − Σ wu² − ‖P Σ wu·k(x, ·)‖²/alpha. P projects on the span.
    """
    span, errors = f.span, ridge.targets.T - f.fitted - f.intercepts[:, None]
    assert span is not None
    weights, total_weight, alphas = ridge.weights, ridge.weights.sum(), ridge.alphas[:, None]
    offsets, centered = ridge.optimal_intercepts(errors.T), ridge.centered(errors.T).T
    mean = ridge.fit_intercept * span.projected(weights[None] / total_weight)

    def projected(vectors: Floats) -> Floats:
        return span.projected(weights * vectors) - np.outer(vectors @ weights, mean)

    gradients = (of_errors := projected(centered)) - alphas * f.coordinates
    steps = _solved(span.covariance(weights, mean[0]), ridge.alphas, gradients)
    changes = ridge.centered(span.values(steps).T).T
    u, projections = centered - changes, of_errors - projected(changes)
    norms = np.square(projections).sum(axis=1) + span.missing_norm(weights * u, projections)
    dual_terms = (u * (2 * ridge.centered(ridge.targets).T - u)) @ weights
    problems = []
    for at, alpha in enumerate(ridge.alphas):
        primal, rounding, rounding_floor = _primal(ridge, f, errors[at], at)
        violation = math.sqrt(max(gradients[at] @ steps[at], 0) / total_weight + offsets[at] ** 2)
        limit, large_gap = tol * ridge.scales[at], tol + LARGE_GAP
        # Where float64 sees only a part of the span, the fit may have seen another part.
        unseen = 0 if span.is_resolved else math.sqrt(large_gap * abs(primal) / total_weight)
        # A model is not at fault for a distance that its own gap admits.
        admitted = math.sqrt(max(claimed_gap or 0, 0) / total_weight)
        dual = max(dual_terms[at] - norms[at] / alpha, 0) if alpha else 0
        ratios = violation / (limit + unseen), (rounding_floor + admitted) / (limit + unseen)
        problems.append(Objectives(primal, dual, violation, *ratios, rounding_floor=rounding))
    return problems


def _solved(covariance: Floats, alphas: Floats, gradients: Floats) -> Floats:
    """(covariance + alpha·I)⁻¹ times each gradient, on a unit diagonal, since scales may differ."""
    steps = np.zeros(gradients.shape)
    for alpha in np.unique(alphas):
        system = covariance + alpha * np.eye(len(covariance))
        scales = np.sqrt(np.where(system.diagonal() > 0, system.diagonal(), 1))
        values, vectors = np.linalg.eigh(system / scales / scales[:, None])
        values = np.maximum(values, 4 * EPSILON * values.max(initial=1))
        own, vectors = alphas == alpha, vectors / scales[:, None]
        steps[own] = gradients[own] @ vectors / values @ vectors.T
    return steps
