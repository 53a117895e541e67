"""Audits the Lasso, in both of its forms."""

import math
from typing import Any

import numpy as np

from gramian._estimators import inputs
from gramian._types import Floats
from gramian.duality._audit import ROUNDING, Audit, Objectives


def audit_lasso(model: Any, X: Any, y: Any, sample_weight: Any) -> Audit:
    points = model._points(X, fitting=False).astype(float, copy=False)
    columns = model._targets(y, points.shape[0]).T
    weights = inputs.checked_weights(sample_weight, points.shape[0])
    coefficients = np.atleast_2d(model.coef_).astype(float)
    if len(columns) != len(coefficients):
        raise ValueError(f"y has {len(columns)} column(s), but the model has {len(coefficients)}.")
    intercepts = np.broadcast_to(model.intercept_, len(columns))
    return Audit(
        [
            _objectives(model, points, target, weights / weights.sum(), w, float(b))
            for target, w, b in zip(columns, coefficients, intercepts, strict=True)
        ]
    )


def _objectives(model: Any, X: Any, y: Floats, shares: Floats, w: Floats, b: float) -> Objectives:
    """The dual is taken at the best feasible multiple θ of the centred residual."""
    residual = y - X @ w - b
    loss, norm = shares @ residual**2 / 2, np.abs(w).sum()
    # A model that is kept in float32 is the fit's answer rounded.
    rounding = max(ROUNDING, 4 * np.finfo(model.coef_.dtype).eps)
    shake = rounding * (abs(X) @ np.abs(w) + abs(b) + np.abs(y))
    noise = float(shares @ (shake * (np.abs(residual) + shake)))

    theta, y = (v - model.fit_intercept * (shares @ v) for v in (residual, y))
    correlations, size = X.T @ (shares * theta), shares @ y**2
    pulls = np.maximum(correlations, 0) if model.positive else np.abs(correlations)
    reach, square, strongest = shares @ (theta * y), shares @ theta**2, pulls.max()
    feasible = not (model.positive and (w < 0).any())
    if model.radius is None:
        alpha, primal = model.alpha, loss + model.alpha * norm
        scale = alpha / strongest if strongest > alpha else 1
        dual = scale * reach - scale**2 * square / 2
    else:
        alpha, primal = strongest * math.isclose(norm, model.radius, rel_tol=1e-6), loss
        dual = max(reach - model.radius * strongest, 0) ** 2 / (2 * square) if square else 0
        feasible &= norm <= (1 + 1e-6) * model.radius
    violations = np.where(w != 0, np.abs(correlations - alpha * np.sign(w)), pulls - alpha)
    violation = float(violations.max(initial=0))
    if model.certificate_.dual is None:
        # Without a penalty there is no dual, and the gradient is held to the tolerance.
        lengths = np.sqrt(size * (shares @ (X.multiply(X) if hasattr(X, "multiply") else X * X)))
        optimal = (violations <= (model.tol + rounding) * lengths).all()
        return Objectives(primal, None, violation, bool(optimal), feasible, noise)
    optimal = primal - dual <= (model.tol + 100 * rounding) * size + noise
    return Objectives(primal, dual, violation, bool(optimal), feasible, noise)
