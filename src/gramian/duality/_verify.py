"""`verify`, and what it returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gramian._auto.learned import LearnedModel
from gramian._auto.unwrap import unwrap
from gramian._estimators.gaussian_process import GaussianProcessRegressor
from gramian._estimators.lasso import Lasso
from gramian._estimators.linear_svm import LinearSVM
from gramian._estimators.representer import ERMModel
from gramian._estimators.ridge import KernelRidge
from gramian._estimators.svm import BaseSVM
from gramian._solvers.certificate import Certificate
from gramian._solvers.linalg.lapack import single_threaded_blas
from gramian._types import Floats
from gramian._validation.inputs import require_local
from gramian.duality._audit import ROUNDING, Audit
from gramian.duality._learned import audit_learned
from gramian.duality._linear import audit_lasso, audit_linear_svm
from gramian.duality._representer import audit_representer
from gramian.duality._ridge import audit_gaussian_process, audit_ridge
from gramian.duality._svm import audit_svm

#: An estimator takes the entry of its nearest base class.
AUDITS: dict[type, Callable[[Any, Any, Any, Any], Audit]] = {
    LearnedModel: audit_learned,
    BaseSVM: audit_svm,
    KernelRidge: audit_ridge,
    GaussianProcessRegressor: audit_gaussian_process,
    ERMModel: audit_representer,
    Lasso: audit_lasso,
    LinearSVM: audit_linear_svm,
}
# Beside the gap and rounding, an objective may differ from the fit's own by this fraction.
AGREEMENT = 1e-6
CAUSES = "The model was altered, or these are not the data and weights that it was trained on."


@dataclass(frozen=True, eq=False, repr=False)
class Verification(Certificate):
    """A certificate that was recomputed from the model's coefficients and the data.

    The arrays have one entry for each row. Where a row is in several problems they have a column
    for each: its other classes in an SVM, and otherwise the classes or targets.

    Attributes
    ----------
    primal, dual, gap, violation
        As in `certificate_`.
    converged : bool
        Whether the model meets its tolerance on this data, and there are no `faults`.
    faults : tuple of str
        Each way in which the model disagrees with the data or with its own certificate.
    alpha : ndarray or None
        The dual variable: at least 0 in a classifier, and signed in a regressor.
    slack : ndarray or None
        How far the row falls short of the margin, or lies outside the tube.
    status : ndarray of str, or None
        "outside" the margin (it costs nothing), "on" it, or "inside" it (it has slack).
    loo_bound : float or None
        For `SVC`, the share of support vectors, which bounds the leave-one-out error. None where
        the kernel or the costs depend on the rows.
    """

    faults: tuple[str, ...]
    alpha: Floats | None
    slack: Floats | None
    status: NDArray[np.str_] | None
    loo_bound: float | None

    def __repr__(self) -> str:
        return " ".join([super().__repr__() + "." * bool(self.faults), *self.faults])


def verify(model: BaseEstimator, X: Any, y: Any = None, sample_weight: Any = None) -> Verification:
    """Recompute a model's certificate from scratch, in float64 and without the solver's code.

    Parameters
    ----------
    model : estimator
        A fitted SVM, `KernelRidge`, `KernelRegressor`, `KernelClassifier`, `Lasso`,
        `GaussianProcessRegressor`, `AutoClassifier` or `AutoRegressor`; a search or pipeline that
        ends in one; or a model from ``gramian train``.
    X, y, sample_weight
        As they were given to `fit`.

    Returns
    -------
    Verification
        The certificate, each row's `alpha`, `slack` and `status`, `loo_bound`, and `faults`.
        `converged` says whether the model holds.

    Examples
    --------
    >>> from gramian import SVC
    >>> from gramian.duality import verify
    >>> X, y = [[0], [1], [3], [5]], ["no", "no", "yes", "yes"]
    >>> model = SVC(kernel="linear").fit(X, y)
    >>> result = verify(model, X, y)
    >>> result.converged, result.status.tolist(), result.loo_bound
    (True, ['outside', 'on', 'on', 'outside'], 0.5)
    >>> model.intercept_ += 0.5
    >>> verify(model, X, y).faults[0]
    'intercept_ was changed after the fit.'
    """
    require_local(X, "verify")
    unwrapped = unwrap(model)
    result = _verified(*unwrapped.applied_to(X), unwrapped.from_target_units(y), sample_weight)
    # Preprocessing that was fitted to the rows makes the kernel depend on them.
    return replace(result, loo_bound=None) if unwrapped.has_preprocessing else result


def _verified(model: BaseEstimator, X: Any, y: Any, sample_weight: Any) -> Verification:
    audit = next((AUDITS[kind] for kind in type(model).__mro__ if kind in AUDITS), None)
    if audit is None:
        raise TypeError(
            "verify takes Gramian's SVMs, KernelRidge, KernelRegressor, KernelClassifier, Lasso "
            "and GaussianProcessRegressor, or a search or pipeline that ends in one, not "
            f"{type(model).__name__}."
        )
    check_is_fitted(model, "certificate_")
    if model.certificate_ is None:
        raise ValueError(
            "This model came from a LIBSVM file, which does not say what problem it solves, so "
            "there is nothing to verify it against."
        )
    with single_threaded_blas():
        return _verdict(audit(model, X, y, sample_weight), model.certificate_)


def _verdict(audit: Audit, claim: Certificate) -> Verification:
    problems, faults = audit.problems, list(audit.faults)
    primal = float(sum(problem.primal for problem in problems))
    rounding = sum(problem.rounding_floor for problem in problems)
    violation = float(np.max([problem.violation for problem in problems]))
    duals = [problem.dual for problem in problems if problem.dual is not None]
    feasible = all(problem.feasible for problem in problems)
    optimal = all(problem.is_within_tolerance for problem in problems)
    if not feasible:
        faults.append(f"The coefficients break the constraints of their problem. {CAUSES}")
    elif claim.converged and any(problem.is_refuted for problem in problems):
        faults.append(f"The fit claims to have converged, but it is not optimal here. {CAUSES}")
    elif audit.complete and not _agrees(audit, primal, rounding, claim):
        faults.append(f"The fit claims an objective of {claim.primal:.8g}. {CAUSES}")
    # The fit knows of indefinite kernels, for which the dual bounds nothing.
    bounds = feasible and claim.dual is not None and len(duals) == len(problems)
    dual = float(sum(duals))
    if dual <= primal + rounding + ROUNDING * abs(primal):
        dual = min(dual, primal)
    converged = optimal and claim.converged and not (faults or audit.is_unproved)
    return Verification(
        primal=primal,
        dual=dual if bounds else None,
        violation=violation,
        converged=converged,
        steps=claim.steps,
        faults=tuple(faults),
        alpha=_flattened(audit.alpha),
        slack=_flattened(audit.slack),
        status=_flattened(audit.status),
        loo_bound=audit.loo_bound if converged and bounds else None,
    )


def _flattened(table: NDArray[Any] | None) -> NDArray[Any] | None:
    return table if table is None or table.shape[1] > 1 else table[:, 0]


def _agrees(audit: Audit, primal: float, rounding: float, claim: Certificate) -> bool:
    if math.isinf(claim.primal) or (claim.gap is None and not claim.converged):
        return True
    # A certificate places the model's objective within its gap. Without one, the audit's serves.
    gaps = (problem.primal - problem.dual for problem in audit.problems if problem.dual is not None)
    gap = 0 if audit.knows_its_objective else abs(sum(gaps) if claim.gap is None else claim.gap)
    allowed = gap + AGREEMENT * abs(claim.primal) + rounding
    # Without a gap, nothing says how far the claimed bound was rounded up.
    may_be_lower = claim.gap is None and not audit.knows_its_objective
    return (primal - claim.primal if may_be_lower else abs(primal - claim.primal)) <= allowed
