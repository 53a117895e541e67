"""Audits `KernelRegressor` and `KernelClassifier`."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramian._estimators.representer import ERMModel, KernelClassifier
from gramian._solvers.erm.problem import EmpiricalRisk
from gramian._solvers.erm.regularizer import Regularizer
from gramian._solvers.ridge.problem import RidgeProblem
from gramian._training.erm import Objective
from gramian._types import Floats
from gramian._validation import inputs
from gramian.duality._audit import (
    LARGE_GAP,
    NEARLY,
    ROUNDING,
    Audit,
    Objectives,
    Products,
    class_numbers,
    require_rows,
)
from gramian.duality._ridge import has_large_gap, nystrom_objectives
from gramian.duality._span import AuditedFunctions, Span
from gramian.duality._svm import Box
from gramian.losses import _Differentiable, _Loss, _PiecewiseQuadratic


@dataclass(frozen=True)
class _AuditedOutput:
    """One output of a model. Arrays have an entry for each row."""

    lam: float
    alpha: Floats
    values: Floats
    intercept: float
    #: ‖f‖², and the same of the function that `alpha` stands for in the dual.
    squared_norms: tuple[float, float]
    #: A bound on the rounding of a value.
    rounding_floor: float


def audit_representer(model: ERMModel, X: Any, y: Any, sample_weight: Any) -> Audit:
    audit, fit = Audit(), model._fitted
    objective, points = fit.objective, inputs.checked_points(model, X, fitting=False)
    require_rows(points, fit.alpha.shape[1])
    weights = inputs.checked_weights(sample_weight, points.shape[0])
    if isinstance(model, KernelClassifier):
        target = inputs.checked_target(model, y, len(weights), numeric=False)
        class_numbers(model, target, weights)
        targets = model._signs(target).T
    else:
        targets = inputs.checked_target(model, y, len(weights), numeric=True)[None]

    products, centers = Products.of(fit.full.kernel, points, model.n_jobs), fit.centers
    rows = np.arange(len(weights)) if centers is None else centers
    f = AuditedFunctions.of(model, audit, points, products, rows, centers)
    alpha = f.coefficients if centers is None else fit.alpha
    weights, kept = weights / weights.sum(), weights > 0
    risks = [
        EmpiricalRisk(objective.loss, own[kept], weights[kept], objective.fit_intercept)
        for own in targets
    ]
    values = f.fitted + f.intercepts[:, None]
    audit.alpha = (alpha * targets + 0.0 if objective.loss._is_margin_loss else alpha.copy()).T
    audit.slack = _slack(objective.loss, targets, values).T
    if objective.is_ridge and f.span is not None:
        ridge = RidgeProblem(targets.T, weights, fit.lams, objective.fit_intercept)
        # Ridge's violation on centers is in the target's units. Here its unit is √loss_scale.
        unit = math.sqrt(min(risk.loss_scale for risk in risks))
        tol, gap = model.tol * unit / ridge.scales.min(), model.history_[-1].gap
        for found in nystrom_objectives(ridge, f, tol, gap):
            audit.problems.append(replace(found, violation=found.violation / unit))
        audit.is_unproved = has_large_gap(audit, ridge, model.tol)
        return audit

    feasible = _feasible(objective, targets, alpha, np.outer(0.5 / fit.lams, weights))
    if f.span is None:
        missing = np.zeros(len(alpha))
        dual_norms = (feasible * (f.fitted + products(rows, feasible - alpha))).sum(axis=1)
    else:
        projection = f.span.projected(feasible)
        missing = f.span.missing_norm(feasible, projection)
        dual_norms = np.square(projection).sum(axis=1) + missing
    statuses = []
    for at, (lam, risk) in enumerate(zip(fit.lams, risks, strict=True)):
        norms = f.squared_norms[at], dual_norms[at]
        full = _AuditedOutput(lam, alpha[at], values[at], f.intercepts[at], norms, f.rounding_floor)
        output = replace(full, alpha=alpha[at, kept], values=values[at, kept])
        found = _objectives(risk, output, feasible[at, kept], model.tol)
        if math.isfinite(lam):
            found = replace(found, rounding_floor=found.rounding_floor + lam * f.norm_rounding[at])
        if f.span is not None and math.isfinite(lam):
            distance = float(np.linalg.norm(f.coordinates[at] - projection[at]))
            size = max(abs(found.primal), risk.loss_scale if found.dual is None else 0)
            large_gap = (model.tol + LARGE_GAP) * size
            found = _on_centers(found, risk, lam, f.span, distance, large_gap, model.tol)
            audit.is_unproved |= lam * missing[at] > large_gap
        if objective.regularizer is not None:
            found = _regularized(found, risk, output, objective.regularizer)
        is_feasible = found.feasible and not alpha[at, ~kept].any()
        audit.problems.append(replace(found, feasible=is_feasible))
        if isinstance(objective.loss, _PiecewiseQuadratic):
            box = _box(risk, targets[at], weights, full)
            statuses.append(box.status(model.tol * risk.scale + 2 * f.rounding_floor))
    audit.status = np.array(statuses).T if statuses else None
    return audit


def _feasible(objective: Objective, y: Floats, alpha: Floats, cost: Floats) -> Floats:
    """α projected on the dual's domain, since Newton's iterate can lie just outside it."""
    if not isinstance(objective.loss, _Differentiable):
        return alpha
    inside = cost * objective.loss._project_dual(y, alpha / np.where(cost > 0, cost, 1))
    if np.allclose(inside, alpha, rtol=ROUNDING, atol=0):
        return alpha
    if not objective.fit_intercept:
        return inside
    up, down = (np.maximum(sign * inside, 0).sum(axis=1, keepdims=True) for sign in (1, -1))
    heavier = np.where(inside > 0, up, down)
    return np.asarray(inside * np.minimum(up, down) / np.where(heavier > 0, heavier, 1))


def _objectives(risk: EmpiricalRisk, f: _AuditedOutput, feasible: Floats, tol: float) -> Objectives:
    if math.isinf(f.lam):
        # A regularizer chose f = 0, which is the solution for no finite lam.
        return Objectives(risk(f.values), None, 0, 0, 0, not f.alpha.any(), f.rounding_floor**2)
    if isinstance(risk.loss, _Differentiable):
        return _smooth(risk, risk.loss, f, feasible, tol)
    box, scale = _box(risk, risk.y, risk.weights, f), 2 * f.lam
    found = box.objectives(tol * risk.scale, f.rounding_floor, norms=f.squared_norms)
    assert found.dual is not None
    return replace(
        found,
        primal=scale * found.primal,
        dual=max(0, scale * found.dual),
        violation=found.violation / risk.scale,
        rounding_floor=scale * found.rounding_floor + f.rounding_floor**2,
    )


def _smooth(
    risk: EmpiricalRisk, loss: _Differentiable, f: _AuditedOutput, feasible: Floats, tol: float
) -> Objectives:
    """Stationarity: α = −C·∂ℓ/∂f. The dual is Σ w·(−ℓ*(−α/C)) − lam·αᵀKα."""
    cost, u, unit = risk.cost(f.lam), loss._neg_derivative(risk.y, f.values), risk.derivative_scale
    violation = float(np.abs(u - f.alpha / cost).max()) / unit
    error = f.rounding_floor * np.abs(loss._curvature(risk.y, f.values)).max() / unit
    primal, dual = risk(f.values) + f.lam * f.squared_norms[0], None
    projected = loss._project_dual(risk.y, feasible / cost)
    if (conjugates := loss._neg_conjugate(risk.y - risk.offset, projected)) is not None:
        dual = max(0.0, float(risk.weights @ conjugates) - f.lam * f.squared_norms[1])
    sums_to_zero = not risk.fit_intercept or abs(f.alpha.sum()) <= NEARLY * np.abs(f.alpha).sum()
    slope = float(risk.weights @ np.abs(u) + f.rounding_floor + f.lam * np.abs(f.alpha).sum())
    ratios = violation / tol, error / tol
    return Objectives(primal, dual, violation, *ratios, sums_to_zero, f.rounding_floor * slope)


def _on_centers(
    found: Objectives,
    risk: EmpiricalRisk,
    lam: float,
    span: Span,
    distance: float,
    gap: float,
    tol: float,
) -> Objectives:
    """With centers, f must also equal the projection of Σα·k(x, ·), which is `distance` from it.

    If float64 resolves only a part of the span, the fit may have used another part, worth up to
    `gap`.
    """
    scale = math.sqrt(lam / risk.loss_scale)
    limit = tol / scale + (0 if span.is_resolved else math.sqrt(gap / lam))
    return replace(
        found,
        violation=max(found.violation, scale * distance),
        ratio=max(found.ratio, distance / limit),
        ratio_error=found.ratio_error + span.rounding_floor() / limit,
    )


def _regularized(
    found: Objectives, risk: EmpiricalRisk, f: _AuditedOutput, regularizer: Regularizer
) -> Objectives:
    """A norm that sits at a jump of the regularizer is taken on the side that the fit took it."""
    norm = np.sqrt(max(f.squared_norms[0], 0))
    penalty, nearby = (float(regularizer(norm * factor)) for factor in (1, 1 - 1e-4))
    penalty = penalty if penalty - nearby <= 1e-2 * abs(nearby) else nearby
    rounding_floor = found.rounding_floor + (0 if math.isinf(penalty) else abs(penalty - nearby))
    return replace(found, primal=risk(f.values) + penalty, dual=None, rounding_floor=rounding_floor)


def _box(risk: EmpiricalRisk, y: Floats, weights: Floats, f: _AuditedOutput) -> Box:
    assert isinstance(risk.loss, _PiecewiseQuadratic)
    conjugate, cost = risk.loss._conjugate(y), weights / (2 * f.lam)
    # A row of zero weight has α = 0, but still lies on one side of the margin.
    cost = np.maximum(cost, 1e-300)
    bounds, ridge = (cost * conjugate.lower, cost * conjugate.upper), conjugate.ridge / cost
    y, values, intercept = y - risk.offset, f.values - risk.offset, f.intercept - risk.offset
    total = 0.0 if risk.fit_intercept else None
    return Box(y, f.alpha, values, intercept, *bounds, total, conjugate.epsilon, ridge)


def _slack(loss: _Loss, y: Floats, values: Floats) -> Floats:
    if loss._is_margin_loss:
        return np.maximum(1 - y * values, 0)
    return np.asarray(np.maximum(np.abs(y - values) - getattr(loss, "epsilon", 0), 0))
