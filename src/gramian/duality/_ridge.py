"""Audits kernel ridge regression, exact or on centres."""

from typing import Any

import numpy as np

from gramian._estimators import inputs
from gramian._estimators.named_kernels import is_precomputed
from gramian._estimators.ridge_matrices import given_values
from gramian._solvers.ridge import Ridge
from gramian._types import Floats
from gramian.duality._audit import NEARLY, ROUNDING, Audit, Objectives, require_rows
from gramian.duality._products import Products
from gramian.duality._span import Span, nearest_rows

# A fit on centres estimates its violation from a sample of the rows, and may be off by this factor.
SAMPLING_ERROR = 3


def audit_ridge(model: Any, X: Any, y: Any, sample_weight: Any) -> Audit:
    audit, expansion = Audit(), model._expansion
    points = inputs.checked_points(model, X, fitting=False)
    count, restricted = points.shape[0], model.n_centers is not None
    if is_precomputed(model) or not restricted:
        require_rows(points, expansion.coefficients.shape[1])
    targets = model._checked_target(y, count).reshape(count, -1).astype(float)
    if targets.shape[1] != len(expansion.intercepts):
        outputs = len(expansion.intercepts)
        raise ValueError(f"y has {targets.shape[1]} column(s), but the model has {outputs}.")
    weights = inputs.checked_weights(sample_weight, count)
    ridge = Ridge(targets, weights, model._alphas(targets.shape[1]), model.fit_intercept)

    coefficients = audit.trusted(model, "dual_coef_", expansion.coefficients.T).T
    intercepts = audit.trusted(model, "intercept_", expansion.intercepts)
    centres = np.arange(count)
    if is_precomputed(model):
        centres = np.flatnonzero(coefficients.any(axis=0)) if restricted else centres
        coefficients = coefficients[:, centres]
    else:
        centres = nearest_rows(expansion.centres, points) if restricted else centres
        audit.match_centres("X_fit_", (model.X_fit_, expansion.centres), points, centres)
    products = Products.of(expansion.kernel, points, model.n_jobs)
    if model._fit_function is not None:
        products = Products(
            lambda rows, columns: given_values(model, points[rows], points[columns]),
            count,
            n_jobs=1,
        )

    fitted = products(centres, coefficients)
    errors = targets.T - fitted - intercepts[:, None]
    noise = ROUNDING * (products.magnitude + np.abs(targets).max())
    if restricted:
        span = Span(products, centres)
        audit.problems = _on_centres(span, ridge, coefficients, errors, model.tol, noise)
    else:
        limits = model.tol * ridge.spreads
        audit.problems = [
            _exact(ridge, alpha, coefficients[at], fitted[at], errors[at], limits[at], noise)
            for at, alpha in enumerate(ridge.alphas)
        ]
        audit.alpha = coefficients.T.copy()
    audit.slack = np.abs(errors.T)
    return audit


def _exact(
    ridge: Ridge, alpha: float, a: Floats, fitted: Floats, errors: Floats, tol: float, noise: float
) -> Objectives:
    """At the optimum each error is alpha·a/weight. The squares of what it misses by are the gap."""
    counted, weights = ridge.weights > 0, ridge.weights[ridge.weights > 0]
    residuals = errors[counted] - alpha * a[counted] / weights
    primal = float(ridge.weights @ errors**2 + alpha * a @ fitted)
    balanced = not ridge.fit_intercept or abs(a.sum()) <= NEARLY * np.abs(a).sum() + noise
    violation, feasible = float(np.abs(residuals).max()), balanced and not a[~counted].any()
    noise_in_primal = noise * (
        weights @ (2 * np.abs(errors[counted]) + noise) + alpha * abs(a).sum()
    )
    dual = primal - float(weights @ residuals**2)
    return Objectives(primal, dual, violation, violation <= tol + noise, feasible, noise_in_primal)


def _on_centres(
    span: Span, ridge: Ridge, coefficients: Floats, errors: Floats, tol: float, noise: float
) -> list[Objectives]:
    """The violation is the root mean square distance from the optimum, as the objective sees it."""
    weights, mass = ridge.weights, ridge.weights.sum()
    offsets = ridge.best_intercepts(errors.T)
    betas = span.coordinates(coefficients)
    gradients = (
        span.projected(weights * (errors - offsets[:, None])) - ridge.alphas[:, None] * betas
    )
    spectrum, vectors = np.linalg.eigh(span.covariance(weights, ridge.fit_intercept))
    floor = ROUNDING * spectrum.sum() + np.finfo(float).tiny
    problems = []
    for at, alpha in enumerate(ridge.alphas):
        primal = weights @ errors[at] ** 2 + alpha * betas[at] @ betas[at]
        squares, misplaced = np.square(gradients[at] @ vectors), mass * offsets[at] ** 2
        dual = max(0, primal - misplaced - squares.sum() / alpha) if alpha else 0
        excess = misplaced + (squares / (np.maximum(spectrum, 0) + max(alpha, floor))).sum()
        violation = float(np.sqrt(excess / mass))
        optimal = violation <= SAMPLING_ERROR * tol * ridge.spreads[at] + noise
        shake = (
            2 * noise * weights @ np.abs(errors[at])
            + ROUNDING * weights @ ridge.targets[:, at] ** 2
        )
        problems.append(Objectives(primal, dual, violation, optimal, noise=shake))
    return problems
