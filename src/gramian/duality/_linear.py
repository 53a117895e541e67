"""Audits the linear models: the Lasso in both of its forms, LinearSVC and LinearSVR."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.class_weight import compute_class_weight

from gramian._engine.layout import as_dense
from gramian._estimators.lasso import Lasso
from gramian._estimators.linear_svm import LinearSVM
from gramian._types import Floats, Indices
from gramian._validation import inputs
from gramian.duality._audit import (
    NEARLY,
    ROUNDING,
    Audit,
    Objectives,
    checked_columns,
    class_numbers,
    dense,
    require_rows,
)

# The most values of the support's columns that are held at once.
MAX_VALUES = 1 << 24


def audit_lasso(model: Lasso, X: Any, y: Any, sample_weight: Any) -> Audit:
    points = model._points(X, fitting=False).astype(float, copy=False)
    coefficients = np.atleast_2d(model.coef_).astype(float)
    columns = checked_columns(model, y, points.shape[0], len(coefficients)).T
    weights = inputs.checked_weights(sample_weight, points.shape[0])
    intercepts = np.broadcast_to(model.intercept_, len(columns))
    problems = [
        _lasso_objectives(model, points, target, weights / weights.sum(), w, float(b))
        for target, w, b in zip(columns, coefficients, intercepts, strict=True)
    ]
    return Audit(problems, knows_its_objective=True)


def _lasso_objectives(
    model: Lasso, X: Any, y: Floats, weights: Floats, w: Floats, b: float
) -> Objectives:
    residual, norm = y - X @ w - b, np.abs(w).sum()
    primal = weights @ residual**2 / 2 + (model.alpha * norm if model.radius is None else 0)
    # A model that is kept in float32 is the fit's answer rounded.
    rounding = max(ROUNDING, 4 * np.finfo(model.coef_.dtype).eps)
    value_errors = rounding * (abs(X) @ np.abs(w) + abs(b) + np.abs(y))
    rounding_floor = float(weights @ (value_errors * (np.abs(residual) + value_errors)))

    theta, y = (v - model.fit_intercept * (weights @ v) for v in (residual, y))
    correlations, size = X.T @ (weights * theta), weights @ y**2
    errors = abs(X).T @ (weights * value_errors)
    abs_correlations = np.maximum(correlations, 0) if model.positive else np.abs(correlations)
    feasible, alpha = not (model.positive and (w < 0).any()), model.alpha
    if model.radius is not None:
        alpha = abs_correlations.max() * math.isclose(norm, model.radius, rel_tol=1e-6)
        feasible &= norm <= (1 + 1e-6) * model.radius
    on_support = np.abs(correlations - alpha * np.sign(w))
    violations = np.where(w != 0, on_support, abs_correlations - alpha)
    violation = float(violations.max(initial=0))
    if model.certificate_.dual is None:
        # Without a penalty there is no dual, and the gradient is held to the tolerance.
        norms = np.sqrt(size * (weights @ (X.multiply(X) if hasattr(X, "multiply") else X * X)))
        limits = (model.tol + rounding) * norms + np.finfo(float).tiny
        ratio, least = ((values / limits).max() for values in (violations, violations - errors))
        return Objectives(primal, None, violation, ratio, ratio - least, feasible, rounding_floor)
    limit = (model.tol + 100 * rounding) * size + rounding_floor + np.finfo(float).tiny
    dual = _lasso_dual(model, X, y, weights, theta, 0)
    if primal - dual > limit:
        refined = _newton_residual(model, X, weights, theta, w, alpha)
        dual = max(dual, _lasso_dual(model, X, y, weights, refined, 0))
    dual_error = max(_lasso_dual(model, X, y, weights, theta, errors) - dual, 0)
    ratios = (primal - dual) / limit, dual_error / limit
    return Objectives(primal, dual, violation, *ratios, feasible, rounding_floor)


def _lasso_dual(
    model: Lasso, X: Any, y: Floats, weights: Floats, theta: Floats, errors: Any
) -> float:
    """yᵀθ − ½‖θ‖², less radius·‖Xᵀθ‖∞ if constrained, at the best feasible multiple of θ.

    Each correlation Xⱼᵀθ is first reduced by its entry of `errors`.
    """
    correlations = X.T @ (weights * theta)
    dual_norm = max(((correlations if model.positive else np.abs(correlations)) - errors).max(), 0)
    alignment, square = weights @ (theta * y), weights @ theta**2
    if model.radius is not None:
        slope = max(alignment - model.radius * dual_norm, 0)
        return float(slope**2 / (2 * square)) if square else 0.0
    scale = model.alpha / dual_norm if dual_norm > model.alpha else 1
    return float(scale * alignment - scale**2 * square / 2)


def _newton_residual(
    model: Lasso, X: Any, weights: Floats, theta: Floats, w: Floats, alpha: float
) -> Floats:
    """The residual after Newton's step on the support, which undoes the rounding of w.

    Under a small alpha, that rounding alone can leave the residual far from feasible.
    """
    support = np.flatnonzero(w)
    if not 0 < len(theta) * len(support) <= MAX_VALUES:
        return theta
    columns = dense(X[:, support])
    columns -= model.fit_intercept * (weights @ columns)
    norms = np.sqrt(weights @ columns**2) + np.finfo(float).tiny
    columns /= norms
    excess = columns.T @ (weights * theta) - alpha * np.sign(w[support]) / norms
    return np.asarray(theta - columns @ np.linalg.lstsq(columns.T * weights @ columns, excess)[0])


@dataclass(frozen=True)
class _LossTerms:
    """One problem's loss at the model's values f, and its dual variables u. All go by row."""

    cost: Floats
    slack: Floats
    losses: Floats
    #: With a column for each output. At the optimum w = Σ cost·u·x.
    u: Floats
    #: The row's term in the dual at t·u is t·linear − t²·quadratic.
    linear: Floats
    quadratic: Floats
    #: Of the KKT conditions between f and u, as a fraction of the unit of f.
    violations: Floats
    unit: float
    feasible: bool


def audit_linear_svm(model: LinearSVM, X: Any, y: Any, sample_weight: Any) -> Audit:
    points = model._points(X, fitting=False).astype(float, copy=False)
    require_rows(points, model._rows)
    weights = inputs.checked_weights(sample_weight, model._rows)
    target = inputs.checked_target(model, y, model._rows, numeric=not is_classifier(model))
    coefficients = np.array(as_dense(model.coef_), float, ndmin=2)
    intercepts = np.broadcast_to(model.intercept_, len(coefficients))
    f = np.asarray(points @ coefficients.T + intercepts)
    stored = np.full(f.shape, np.nan)
    stored.flat[model._dual_places] = model._duals

    audit = Audit(knows_its_objective=True)
    if not model.fit_intercept and intercepts.any():
        audit.faults.append("intercept_ was changed after the fit.")
    if is_classifier(model):
        problems = _classifier_terms(model, target, weights, f, stored)
    else:
        squared, cost = model.loss != "epsilon_insensitive", model.C * weights
        problems = [_residual_terms(target, f[:, 0], stored[:, 0], cost, squared, model.epsilon)]
    w = np.column_stack([coefficients, intercepts / model.intercept_scaling])
    for terms, own in zip(problems, np.split(w, len(problems)), strict=True):
        audit.problems.append(_svm_objectives(model, points, own, terms))

    alpha = np.column_stack([own.cost[:, None] * own.u for own in problems])
    audit.alpha = np.abs(alpha) if is_classifier(model) else alpha
    slack = np.column_stack([own.slack for own in problems])
    width = model.tol * problems[0].unit
    status = np.where(slack > width, "inside", np.where(slack < -width, "outside", "on"))
    audit.slack, audit.status = np.maximum(slack, 0), status
    return audit


def _classifier_terms(
    model: LinearSVM, target: Any, weights: Floats, f: Floats, stored: Floats
) -> list[_LossTerms]:
    labels, weights = class_numbers(model, target, weights)
    kept, plain = weights > 0, model.C * weights
    if model.class_weight == "balanced":
        totals = np.bincount(labels, weights, len(model.classes_))
        by_class = totals.mean() / np.where(totals > 0, totals, np.inf)
    else:
        by_class = compute_class_weight(model.class_weight, classes=model.classes_, y=target[kept])
    cost, squared = plain * by_class[labels], model.loss == "squared_hinge"
    if model.multi_class == "crammer_singer":
        if f.shape[1] > 1:
            return [_multiclass_terms(labels, f, stored, cost)]
        cost, squared = 2 * cost, False
    if f.shape[1] == 1:
        return [_residual_terms(2.0 * labels - 1, f[:, 0], stored[:, 0], cost, squared, None)]
    members = np.arange(f.shape[1])[:, None] == labels
    return [
        _residual_terms(2.0 * own - 1, values, duals, np.where(own, cost, plain), squared, None)
        for own, values, duals in zip(members, f.T, stored.T, strict=True)
    ]


def _residual_terms(
    y: Floats, f: Floats, stored: Floats, cost: Floats, squared: bool, epsilon: float | None
) -> _LossTerms:
    """The hinge where `epsilon` is None, and otherwise the ε-insensitive loss."""
    residual, tube = y - f, epsilon or 0
    side = y if epsilon is None else np.sign(residual)
    slack = side * residual - tube
    excess, unit = np.maximum(slack, 0), float(np.average(np.abs(y), weights=cost + 1e-300)) or 1
    bound, ridge = (np.inf, 0.5) if squared else (1, 0)
    u = np.where(np.isnan(stored), side * (2 * excess if squared else slack > 0), stored)
    feasible = (np.abs(u) <= bound).all() and (epsilon is not None or (u * y >= 0).all())
    # The dual's slope in |u| is at most zero under the bound, and at least zero above zero.
    slope = np.where(u != 0, np.sign(u) * residual - tube, slack) - ridge * np.abs(u)
    violations = np.maximum(slope * (np.abs(u) < bound), -slope * (u != 0)) / unit
    losses, terms = excess ** (1 + squared), (u * y - tube * np.abs(u), ridge * u**2 / 2)
    return _LossTerms(cost, slack, losses, u[:, None], *terms, violations, unit, bool(feasible))


def _multiclass_terms(labels: Indices, f: Floats, stored: Floats, cost: Floats) -> _LossTerms:
    """Crammer and Singer's loss. [m = y] − uₘ is a distribution over the classes of top score."""
    own = np.eye(f.shape[1])[labels]
    scores = f + 1 - own - (f * own).sum(axis=1, keepdims=True)
    losses, slack = scores.max(axis=1), np.where(own, -np.inf, scores).max(axis=1)
    u = np.where(np.isnan(stored), own - np.eye(f.shape[1])[scores.argmax(axis=1)], stored)
    feasible = (u <= own).all() and (np.abs(u.sum(axis=1)) <= NEARLY * np.abs(u).max(axis=1)).all()
    violations = losses - np.where(u < own, scores, np.inf).min(axis=1)
    terms = (u * own).sum(axis=1), 0 * cost
    return _LossTerms(cost, slack, losses, u, *terms, violations, 1, bool(feasible))


def _svm_objectives(model: LinearSVM, X: Any, w: Floats, terms: _LossTerms) -> Objectives:
    bias, cost = model.intercept_scaling * model.fit_intercept, terms.cost

    def combined(matrix: Any, weights: Floats) -> Floats:
        return np.column_stack([(matrix.T @ weights).T, bias * weights.sum(axis=0)])

    v, linear = combined(X, cost[:, None] * terms.u), float(cost @ terms.linear)
    sizes, quadratic = abs(X), float(cost @ terms.quadratic)
    f_error = ROUNDING * ((sizes @ np.abs(w[:, :-1]).T + bias * np.abs(w[:, -1])) + terms.unit)
    u_error = ROUNDING * np.abs(terms.u) + 2 * f_error * (quadratic > 0)
    v_error = np.linalg.norm(combined(sizes, cost[:, None] * u_error))
    near = terms.slack > -2 * (f_error := f_error.max(axis=1))
    slopes = 2 * np.abs(terms.u).max(axis=1) + 2 * (not quadratic)
    rounding_floor = float(cost @ (near * f_error * slopes))
    if model._is_l1():
        primal, t = np.abs(w).sum() + cost @ terms.losses, 1 / max(1, np.abs(v).max())
        violation = np.where(w != 0, np.abs(v - np.sign(w)), np.abs(v) - 1).max(initial=0)
        error = v_error
    else:
        primal, square = (w**2).sum() / 2 + cost @ terms.losses, (v**2).sum() / 2
        quadratic += square
        t = min(max(linear / (2 * quadratic), 0), 1) if quadratic else 1
        size = math.sqrt(2 * primal) or 1
        violation = max(terms.violations[cost > 0].max(initial=0), np.linalg.norm(w - v) / size)
        error = v_error / size + 2 * f_error.max() / terms.unit
    dual, ratios = t * linear - t**2 * quadratic, (violation / model.tol, error / model.tol)
    return Objectives(primal, dual, float(violation), *ratios, terms.feasible, rounding_floor)
