"""Audits the five kernel SVMs."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from gramian._estimators.svm import BaseSVM
from gramian._runtime.caching import cached_property
from gramian._training.settings import nu_is_feasible
from gramian._types import Floats, Indices, Mask, Matrix
from gramian._validation import inputs
from gramian._validation.named_kernels import scales_by_rows
from gramian.duality._audit import (
    NEARLY,
    ROUNDING,
    Audit,
    Objectives,
    Products,
    class_numbers,
    require_rows,
)


@dataclass(frozen=True)
class Box:
    """The KKT conditions of ½‖f‖² plus a piecewise-quadratic loss, written out row by row.

    A row's loss is the largest β·(y − value) − tube·|β| − ridge·β²/2 in lower ≤ β ≤ upper.
    """

    y: Floats
    beta: Floats
    #: f + intercept at each row.
    values: Floats
    intercept: float
    lower: Floats
    upper: Floats
    #: What Σβ has to be, or None without an intercept.
    total: float | None = 0.0
    tube: float = 0.0
    ridge: Floats | float = 0.0
    #: Where each β is the difference of two larger variables, their total. Σβ has their rounding.
    gross: float = 0.0

    def objectives(
        self,
        tol: float,
        rounding_floor: float,
        sides: tuple[Mask, ...] = (),
        norms: tuple[float, float] | None = None,
    ) -> Objectives:
        """`rounding_floor` is that of a value. `norms` are ‖f‖² in the primal and the dual.

        `sides` are the groups of rows that have a fixed sum each, if there are several.
        """
        beta, total = self.beta, self.total or 0.0
        norm, dual_norm = norms or (float(beta @ (self.values - self.intercept)),) * 2
        primal = norm / 2 + self._losses(rounding_floor).sum() + self.intercept * total
        if np.isinf(primal) and (least := self._least_hard_margin()) > 0:
            primal = norm / 2 / least**2
        dual_terms = beta * (self.y - self.ridge * beta / 2) - self.tube * np.abs(beta)
        dual = dual_terms.sum() - dual_norm / 2
        violation, feasible = self._violation(sides), self._is_feasible()
        slopes = np.where(np.isfinite(bound := self.upper - self.lower), bound, np.abs(beta))
        ratios = violation / tol, 2 * rounding_floor / tol
        return Objectives(primal, dual, violation, *ratios, feasible, rounding_floor * slopes.sum())

    @cached_property
    def excess(self) -> Floats:
        """How far each row is past the point where its loss begins; negative short of it."""
        errors = self.y - self.values
        has_upper, has_lower = self.upper > 0, self.lower < 0
        one_sided = np.where(has_upper, errors, -errors)
        return np.where(has_upper == has_lower, np.abs(errors), one_sided) - self.tube

    def status(self, tol: float) -> NDArray[np.str_]:
        """By each row's value. Within `tol` of the margin, a coefficient at a bound decides."""
        bounded = ~self.can_move(+1) & (self.beta > 0) | ~self.can_move(-1) & (self.beta < 0)
        soft = np.greater(self.ridge, 0) & (self.beta != 0)
        inside = self.excess > np.where(bounded | soft, 0, tol)
        outside = self.excess < np.where(self.beta == 0, 0, -tol)
        return np.select([inside, outside], ["inside", "outside"], "on")

    def _losses(self, rounding_floor: float) -> Floats:
        excess = np.maximum(self.excess, 0)
        bound = np.where(self.y > self.values, self.upper, -self.lower)
        if np.any(self.ridge):
            slope = np.minimum(bound, excess / self.ridge)
            return np.asarray(slope * (excess - self.ridge * slope / 2))
        counts = excess > np.where(np.isinf(bound), rounding_floor, 0)
        return np.asarray(np.where(counts, bound, 0) * excess)

    def _least_hard_margin(self) -> float:
        """A classifier meets hard constraints by scaling f up. A regressor cannot, and gets 0."""
        one_sided = np.isinf(self.upper) != np.isinf(self.lower)
        return float((self.y * self.values)[one_sided].min()) if one_sided.any() else 0.0

    def can_move(self, direction: int) -> Mask:
        distance = self.upper - self.beta if direction > 0 else self.beta - self.lower
        return distance > NEARLY * np.abs(self.beta)

    def _violation(self, sides: tuple[Mask, ...]) -> float:
        """The largest −∇f on I_up and ∇f on I_low. With a fixed sum, the maximal violating pair."""
        errors = self.y - self.values - self.ridge * self.beta
        tube, beta = self.tube, self.beta
        on_up = np.where(self.can_move(+1), errors - np.where(beta < 0, -tube, tube), -np.inf)
        on_low = np.where(self.can_move(-1), errors - np.where(beta > 0, tube, -tube), np.inf)
        worst = [0, on_up.max(initial=0), -on_low.min(initial=0)]
        # Where a sum is fixed, coefficients move in pairs, and the two violations add up.
        for side in sides or ([np.ones(len(errors), bool)] if self.total is not None else []):
            worst.append(on_up[side].max(initial=-np.inf) - on_low[side].min(initial=np.inf))
        return float(np.max(worst))

    def _is_feasible(self) -> bool:
        slack = NEARLY * np.abs(self.beta)
        inside = ((self.lower - slack <= self.beta) & (self.beta <= self.upper + slack)).all()
        # Coefficients that have left their bounds may keep the rounding of those.
        widths = (self.upper - self.lower)[self.beta != 0]
        allowed = slack.sum() + NEARLY * self.gross + ROUNDING * widths[np.isfinite(widths)].sum()
        has_right_sum = self.total is None or abs(self.beta.sum() - self.total) <= allowed
        return bool(inside and has_right_sum)


def audit_svm(model: BaseSVM, X: Any, y: Any, sample_weight: Any) -> Audit:
    audit, fit, sign = Audit(), model._fitted, model._sign()
    points: Matrix
    if hasattr(model, "_fit_rows"):
        points = inputs.checked_block(model._fit_function(X, X), (inputs.row_count(X),) * 2)
    else:
        points = inputs.checked_points(model, X, fitting=False)
    require_rows(points, model.shape_fit_[0])
    weights = inputs.checked_weights(sample_weight, points.shape[0])

    expansion, support = fit.expansion, fit.support
    coefficients = sign * audit.trusted(model, "dual_coef_", sign * expansion.coefficients)
    intercepts = sign * audit.trusted(model, "intercept_", sign * expansion.intercepts)
    audit.trusted(model, "support_", support)
    if expansion.kernel is not None:
        copies = model.support_vectors_, expansion.centers
        audit.match_centers("support_vectors_", copies, points, support)

    beta = np.zeros((len(coefficients), len(weights)))
    beta[:, support] = coefficients
    products = Products.of(expansion.kernel, points, model.n_jobs)
    if is_classifier(model):
        target = inputs.checked_target(model, y, len(weights), numeric=False)
        labels, weights = class_numbers(model, target, weights)
        _audit_pairs(audit, model, products, beta, intercepts, labels, weights)
    else:
        if model._kind == "one_class":
            y = np.zeros(len(weights))
        target = inputs.checked_target(model, y, len(weights), numeric=True)
        _audit_single(audit, model, products, beta[0], intercepts[0], target, weights)
    return audit


def _audit_single(
    audit: Audit,
    model: BaseSVM,
    products: Products,
    beta: Floats,
    b: float,
    y: Floats,
    weights: Floats,
) -> None:
    values = products(np.arange(len(y)), beta[None])[0] + b
    rounding_floor = ROUNDING * (products.magnitude + abs(b))
    cost = _cost(getattr(model, "C", 1), weights)
    if model._kind == "one_class":
        box = Box(y, beta, values, b, np.zeros(len(y)), cost, total=model.nu * cost.sum())
        # The fit moves the boundary out by a hair, so that the rows on it count as inside.
        found = box.objectives(model.tol + 40 * ROUNDING * abs(b), 20 * rounding_floor)
    elif model._kind == "epsilon_svr":
        box = Box(y, beta, values, b, -cost, cost, tube=model.epsilon)
        found = box.objectives(model.tol, rounding_floor)
    else:
        box = Box(y, beta, values, b, -cost, cost)
        box, found = _nu_tube(box, model.nu, model.tol, rounding_floor)
    audit.problems.append(found)
    audit.alpha, audit.slack = beta[:, None], np.maximum(box.excess, 0)[:, None]
    audit.status = box.status(model.tol + 2 * rounding_floor)[:, None]


def _nu_tube(box: Box, nu: float, tol: float, rounding_floor: float) -> tuple[Box, Objectives]:
    """ν-SVR is ε-SVR at the best ε, with ε·ν·Σcost added to the primal.

    β = α − α*, where each of the two has a fixed sum, and so a violation of its own.
    """
    beta, errors, budget = box.beta, box.y - box.values, nu * box.upper.sum()
    can_rise, can_fall = box.can_move(+1), box.can_move(-1)
    up = errors[can_rise].max(initial=-np.inf), errors[beta > 0].min(initial=np.inf)
    down = errors[beta < 0].max(initial=-np.inf), errors[can_fall].min(initial=np.inf)
    # The tube must reach the rows that could push harder, and not pass those that push.
    least, most = max(up[0], -down[1]), min(up[1], -down[0])
    if spent := np.abs(beta).sum() >= (1 - NEARLY) * budget:
        violation = max(0, up[0] - up[1], down[0] - down[1], (least - most) / 2)
    else:
        # Some row has both α and α*. The tube is empty, and the violations add up through that row.
        violation = max(0, up[0] - down[1], least) / 2

    best = max(_quantile(np.abs(errors), box.upper, budget), 0) if nu < 1 else 0.0
    found = replace(box, tube=best, gross=budget).objectives(tol, rounding_floor)
    assert found.dual is not None
    found = replace(
        found,
        primal=found.primal + best * budget,
        dual=found.dual + best * np.abs(beta).sum(),
        violation=violation,
        ratio=violation / tol,
        feasible=found.feasible and np.abs(beta).sum() <= (1 + NEARLY) * budget,
    )
    return replace(box, tube=max((max(least, 0) + most) / 2, 0) if spent else 0.0), found


def _audit_pairs(
    audit: Audit,
    model: BaseSVM,
    products: Products,
    beta: Floats,
    intercepts: Floats,
    labels: Indices,
    weights: Floats,
) -> None:
    """Row s of `beta` holds each data row's coefficient against the s-th of the other classes."""
    members = [np.flatnonzero(labels == label) for label in range(len(beta) + 1)]
    fitted, weights = _pair_values(products, beta, labels), weights * model.class_weight_[labels]
    rounding_floor = ROUNDING * (products.magnitude + np.abs(intercepts).max())
    audit.alpha, audit.slack = np.zeros((2, *beta.T.shape))
    audit.status = np.full(beta.T.shape, "outside")
    pairs = itertools.combinations(range(len(members)), 2)
    for (first, second), b in zip(pairs, intercepts, strict=True):
        rows = np.r_[members[first], members[second]]
        y = np.where(labels[rows] == first, 1.0, -1.0)
        slots = np.where(y > 0, second - 1, first)
        signed_bound = y * _cost(getattr(model, "C", 1), weights[rows])
        limits = np.minimum(signed_bound, 0), np.maximum(signed_bound, 0)
        box = Box(y, beta[slots, rows], fitted[slots, rows] + b, b, *limits)
        margin = 1.0
        if model._kind == "c_svc":
            audit.problems.append(box.objectives(model.tol, rounding_floor))
        else:
            box, margin = _audit_nu_margin(audit, box, model.nu, model.tol, rounding_floor)
        audit.alpha[rows, slots] = y * box.beta + 0.0
        audit.slack[rows, slots] = np.maximum(1 - y * box.values, 0)
        status = box.status(model.tol / min(1, margin) + 2 * rounding_floor)
        by_value = np.where(y * box.values < 1, "inside", "outside")
        audit.status[rows, slots] = np.where(signed_bound != 0, status, by_value)
    if _has_fixed_problem(model):
        audit.loo_bound = float(beta.any(axis=0).sum() / np.count_nonzero(weights))


def _pair_values(products: Products, beta: Floats, labels: Indices) -> Floats:
    """Each row's f in each of its pairs, laid out as `beta`."""
    fitted, rows = np.zeros_like(beta), np.arange(len(labels))
    for label in range(len(beta) + 1):
        own, others = rows[labels == label], rows[labels != label]
        sums, theirs = products(own, beta[:, own]), labels[others]
        fitted[:, own] += sums[:, own]
        fitted[label - (label > theirs), others] += sums[theirs - (theirs > label), others]
    return fitted


def _audit_nu_margin(
    audit: Audit, box: Box, nu: float, tol: float, rounding_floor: float
) -> tuple[Box, float]:
    """ν-SVC, divided by its margin ρ, is C-SVC with C = 1/ρ. Its certificate is undivided."""
    sides, mass = (box.upper.sum(), -box.lower.sum()), np.abs(box.beta).sum()
    if not mass:
        # The pair was left as a tie, which is right only where ν cannot be met.
        violation = math.inf if nu_is_feasible(nu, min(sides), sum(sides)) else 0
        audit.problems.append(Objectives(0, None, violation, violation))
        audit.complete = False
        return box, 1
    margin = min(nu * sum(sides), 2 * min(sides)) / mass
    box = replace(box, lower=box.lower / margin, upper=box.upper / margin)
    found = box.objectives(tol / margin, rounding_floor, sides=(box.y > 0, box.y < 0))
    assert found.dual is not None
    # A fit that stopped early may have had a negative margin. The primal takes the best one.
    margins, costs = box.y * box.values, box.upper - box.lower
    best = -_quantile(-margins, costs, mass)
    losses = costs @ (np.maximum(best - margins, 0) - np.maximum(1 - margins, 0))
    found = replace(
        found,
        primal=margin**2 * (found.primal + losses - best * mass),
        dual=margin**2 * (found.dual - mass),
        violation=margin * found.violation,
        rounding_floor=margin**2 * found.rounding_floor,
    )
    audit.problems.append(found)
    return box, margin


def _quantile(values: Floats, weights: Floats, mass: float) -> float:
    """The value above which this much of the weight lies."""
    order = np.argsort(-values)
    place = int(np.searchsorted(np.cumsum(weights[order]), mass))
    return float(values[order[min(place, len(order) - 1)]])


def _cost(C: float, weights: Floats) -> Floats:
    return np.where(weights > 0, C, 0) * weights


def _has_fixed_problem(model: BaseSVM) -> bool:
    """Whether leaving out a row leaves the kernel and the other rows' costs as they are."""
    follows_rows = model.class_weight == "balanced" or scales_by_rows(model)
    return model._kind == "c_svc" and not follows_rows
