"""Independent truth for the five SVMs: their primals given to Clarabel, and audits in NumPy."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier, is_regressor

from gramian import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from tests.solvers.clarabel_qp import minimise

SVMS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]
every_svm = pytest.mark.parametrize("svm", SVMS)


def dataset(svm, rows, features=3, classes=2, seed=0, density=1.0):
    """Points of unit variance, and a noisy target of the kind that `svm` takes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)) * (rng.random((rows, features)) < density)
    signal = X @ rng.normal(size=features)
    signal = signal / signal.std() + np.sin(2 * X[:, 0]) / 2 + rng.normal(size=rows) / 4
    if is_classifier(svm()):
        return X, signal.argsort().argsort() * classes // rows
    return X, signal


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, float)


def outputs(model, X):
    return model.predict(X) if is_regressor(model) else model.decision_function(X)


def kernel_matrix(model, X, Y):
    """For a model whose `gamma` is a number."""
    X, Y = dense(X), dense(Y)
    if model.kernel == "rbf":
        return np.exp(-model.gamma * cdist(X, Y, "sqeuclidean"))
    if model.kernel == "linear":
        return X @ Y.T
    inner = model.gamma * X @ Y.T + model.coef0
    return inner**model.degree if model.kernel == "poly" else np.tanh(inner)


def feature_map(model, X):
    """Rows whose dot products are the kernel."""
    if model.kernel == "linear":
        return dense(X)
    spectrum, vectors = np.linalg.eigh(kernel_matrix(model, X, X))
    kept = spectrum > 1e-14 * spectrum[-1]
    return vectors[:, kept] * np.sqrt(spectrum[kept])


@dataclass(frozen=True)
class Optimum:
    objective: float
    #: The model's outputs at the training rows.
    values: np.ndarray


def optimum(model, X, y, weights=None, features=None):
    """Solve the primal in (w, b, t, ξ), where t is the margin or width that ν sets."""
    features = feature_map(model, X) if features is None else features
    n, d = features.shape
    weights = np.ones(n) if weights is None else weights
    kind, cost = type(model), getattr(model, "C", 1) * weights
    # Each constraint reads: side · f(x) + ξ ≥ wanted + direction · t.
    if is_regressor(model):
        sides = np.array([np.ones(n), -np.ones(n)])
        wanted = sides * y - getattr(model, "epsilon", 0)
    else:
        sides = np.array([np.where(y == max(y), 1.0, -1.0) if kind is not OneClassSVM else [1] * n])
        wanted = np.full((1, n), float(kind is SVC))
    direction = {NuSVC: 1, OneClassSVM: 1, NuSVR: -1}.get(kind, 0)
    affine = np.c_[features, np.full(n, kind is not OneClassSVM)]
    slack = np.eye(n)[:, np.isfinite(cost)]
    rows = [np.c_[-side[:, None] * affine, np.full(n, direction), -slack] for side in sides]
    rows.append(np.c_[np.zeros((n, d + 2)), -slack][np.isfinite(cost)])
    price = -direction * model.nu * cost.sum() if direction else 0
    linear = np.r_[np.zeros(d + 1), price, cost[np.isfinite(cost)]]
    squares = np.r_[np.ones(d), kind is OneClassSVM, not direction, np.zeros(slack.shape[1])]
    bounds = np.r_[-wanted.ravel(), np.zeros(slack.shape[1])]
    x, objective = minimise(np.diag(squares), linear, np.vstack(rows), bounds)
    f, t = affine @ x[: d + 1], x[d + 1]
    return Optimum(objective, f / t if kind is NuSVC else f - t * (kind is OneClassSVM))


@dataclass(frozen=True)
class Audit:
    primal: float
    dual: float
    violation: float


def audit(model, X, y, weights=None):
    """A fitted model's certificate, recomputed in float64 from its public attributes."""
    X, weights = dense(X), np.ones(len(y)) if weights is None else weights
    table = np.zeros((model.dual_coef_.shape[0], len(X)))
    table[:, model.support_] = dense(model.dual_coef_)
    if not is_classifier(model):
        return _audit_one(model, X, y, weights, table[0], model.intercept_[0])
    parts, flip = [], -1 if len(model.classes_) == 2 else 1
    for pair, (i, j) in enumerate(itertools.combinations(range(len(model.classes_)), 2)):
        first, second = y == model.classes_[i], y == model.classes_[j]
        own, beta = first | second, np.where(first, table[j - 1], table[i])
        signs = flip * np.where(first, 1.0, -1.0)
        parts.append(
            _audit_one(model, X[own], signs[own], weights[own], beta[own], model.intercept_[pair])
        )
    primals, duals, violations = zip(*(vars(part).values() for part in parts), strict=True)
    return Audit(sum(primals), sum(duals), max(violations))


def _audit_one(model, X, y, weights, beta, b):
    kind, cost = type(model), getattr(model, "C", 1) * weights
    mass = getattr(model, "nu", 0) * cost.sum()
    rho = mass / np.abs(beta).sum() if kind is NuSVC else 1
    beta, b = rho * beta, rho * b
    g = kernel_matrix(model, X, X[beta != 0]) @ beta[beta != 0]
    norm = beta @ g / 2
    assert (np.abs(beta) <= cost * (1 + 1e-9)).all()
    assert beta.sum() == pytest.approx(mass * (kind is OneClassSVM), abs=1e-9 * np.abs(beta).sum())
    if kind is OneClassSVM:
        primal = norm + mass * b + cost @ np.maximum(-b - g, 0)
        return Audit(primal, -norm, _violation(-g, beta, cost))
    if kind in (SVC, NuSVC):
        assert (y * beta >= 0).all()
        primal = norm - mass * rho + cost @ np.maximum(rho - y * (g + b), 0)
        if kind is SVC:
            return Audit(primal, y @ beta - norm, _violation(y - g, beta, y * cost))
        sides = [_violation(-g[own], beta[own], (y * cost)[own]) for own in (y > 0, y < 0)]
        return Audit(primal, -norm, max(sides))
    up, down, errors = np.maximum(beta, 0), np.minimum(beta, 0), np.abs(y - g - b)
    if kind is SVR:
        epsilon = model.epsilon
        score = np.r_[y - g - epsilon, y - g + epsilon]
        primal = norm + cost @ np.maximum(errors - epsilon, 0)
        dual = y @ beta - epsilon * np.abs(beta).sum() - norm
        return Audit(primal, dual, _violation(score, np.r_[up, down], np.r_[cost, -cost]))
    order = np.argsort(-errors)
    epsilon = errors[order[np.cumsum(cost[order]).searchsorted(mass * (1 - 1e-12))]]
    primal = norm + mass * epsilon + cost @ np.maximum(errors - epsilon, 0)
    violation = max(_violation(y - g, up, cost), _violation(y - g, down, -cost))
    return Audit(primal, y @ beta - norm, violation)


def _violation(score, beta, reach):
    """Of variables that lie between zero and `reach`, and keep their sum."""
    rounding = 1e-12 * np.abs(beta)
    rise, fall = beta < np.maximum(reach, 0) - rounding, beta > np.minimum(reach, 0) + rounding
    return max(0, score[rise].max(initial=-np.inf) - score[fall].min(initial=np.inf))


def assert_certified(model, X, y, weights=None):
    """The model is optimal to its tolerance, and its certificate tells the truth."""
    found, claimed = audit(model, X, y, weights), model.certificate_
    assert claimed.converged
    assert found.violation <= 1.1 * model.tol
    assert claimed.violation == pytest.approx(found.violation, abs=model.tol / 2)
    assert claimed.dual == pytest.approx(found.dual, rel=1e-5)
    assert claimed.primal == pytest.approx(found.primal, rel=1e-5, abs=claimed.gap / 2)
