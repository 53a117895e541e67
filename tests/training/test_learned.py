import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal, norm

from gramian._runtime.thread_pool import ThreadPool
from gramian._training.learned import basis as basis_module
from gramian._training.learned import likelihoods, machine
from gramian._training.learned.basis import RampBasis
from gramian._training.learned.ensemble import Ensemble
from gramian._training.learned.kernel import CONSTANT, LearnedKernel, Parameters
from gramian._training.learned.likelihoods import (
    MIN_NOISE,
    GaussianNoise,
    LeaveOneOutNoise,
    Probit,
    StudentNoise,
)
from gramian._training.learned.machine import HoldOut, fit_machine
from gramian._training.learned.partition import RegionTree

ROWS, POOL = 60, ThreadPool(1)


@pytest.fixture
def problem(monkeypatch):
    """Three numbers and six categories, of which four are rare, with a kernel off its prior."""
    monkeypatch.setattr(basis_module, "MAX_INDICATORS", 2)
    rng = np.random.default_rng(0)
    X = csr_array(np.c_[rng.lognormal(size=(ROWS, 3)), np.eye(6)[rng.integers(6, size=ROWS)]])
    basis = RampBasis.fit(X, np.array([0, 1, 2, *[3] * 6]), np.arange(9) < 3)
    mean = LearnedKernel.prior(basis, 1, projections=2)[0].parameters
    kernel = LearnedKernel(basis, Parameters(*(p + rng.normal(0, 0.2, p.shape) for p in mean)))
    return X, kernel, rng.normal(size=(ROWS, 2)), rng.uniform(0.5, 2, ROWS)


def covariance(kernel, X, weights):
    K = kernel.matrix(kernel.basis.rows(X), POOL)[0]
    return K + np.diag(kernel.noise / weights + MIN_NOISE)


def fitted(problem, split):
    X, kernel, Y, weights = problem
    rest = np.random.default_rng(0), POOL, math.inf, lambda done: None
    fit = fit_machine(kernel, rows := kernel.basis.rows(X), split, GaussianNoise(Y, weights), *rest)
    return fit, Ensemble(kernel.basis, rows, ((fit.machine,),))


def test_the_matrix_is_that_of_the_formula(problem):
    X, kernel, *_ = problem
    rows = kernel.basis.rows(X)
    (e, v), B, S = (
        np.hsplit(kernel.embedded(rows), [-len(kernel.basis.dense)]),
        kernel.basis(rows),
        rows.rare.toarray(),
    )
    r, d, (a, b, c, w) = cdist(e, e), cdist(v, v, "cityblock"), np.exp(kernel.parameters.amplitudes)
    expected = a * np.exp(-r) + b * (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r) + CONSTANT
    expected += c * np.exp(-4 * d) + w * np.exp(-d)
    expected += B * kernel.weights @ B.T + S * kernel.rare_weights @ S.T
    np.testing.assert_allclose(kernel.matrix(rows, POOL)[0], expected, atol=1e-12)


def marginal_likelihood(A, Y):
    return multivariate_normal(cov=A).logpdf(Y.T).mean()


def leave_one_out_likelihood(A, Y):
    total = 0
    for row in range(ROWS):
        others = np.arange(ROWS) != row
        slopes = np.linalg.solve(A[others][:, others], A[others, row])
        deviation = math.sqrt(A[row, row] - slopes @ A[others, row])
        total += norm.logpdf(Y[row], slopes @ Y[others], deviation).mean()
    return total


@pytest.mark.parametrize("name", Parameters._fields)
@pytest.mark.parametrize(
    ("cls", "objective"),
    [(GaussianNoise, marginal_likelihood), (LeaveOneOutNoise, leave_one_out_likelihood)],
)
def test_the_gradient_is_that_of_the_objective(problem, name, cls, objective):
    X, kernel, Y, weights = problem
    own = kernel.parameters
    K, gradient = kernel.matrix(kernel.basis.rows(X), POOL)
    W, by_noise = cls(Y, weights).step(K, np.arange(ROWS), kernel.noise)
    slopes = getattr(gradient(W)._replace(noise=np.array([by_noise])), name)
    direction = np.random.default_rng(1).normal(size=slopes.shape)

    def value(step):
        moved = own._replace(**{name: getattr(own, name) + step * direction})
        return objective(covariance(LearnedKernel(kernel.basis, moved), X, weights), Y)

    assert (slopes * direction).sum() == pytest.approx(
        (value(1e-7) - value(-1e-7)) / 2e-7, rel=1e-3
    )


@pytest.mark.parametrize("size", [1, 3, None])
def test_held_out_values_are_those_of_a_fit_without_the_rows(problem, size):
    X, kernel, Y, weights = problem
    groups, held = size and np.arange(ROWS) // size, np.arange(30, 45)
    fit, ensemble = fitted(problem, HoldOut(np.arange(30), held, groups))
    A, K = covariance(kernel, X, weights), kernel.matrix(kernel.basis.rows(X), POOL)[0]
    for row, found in zip(held, fit.held_out, strict=True):
        used = np.flatnonzero(groups != groups[row]) if size else np.arange(30)
        np.testing.assert_allclose(found, A[row, used] @ np.linalg.solve(A[used][:, used], Y[used]))
    np.testing.assert_allclose(ensemble(X), K @ np.linalg.solve(A, Y), atol=1e-9)
    optimum = np.sum(Y * np.linalg.solve(A, Y))
    assert fit.certificate.converged
    assert [fit.certificate.dual, fit.certificate.primal] == pytest.approx([optimum] * 2)


def test_a_local_model_holds_out_what_it_would_predict(problem, monkeypatch):
    """A held row's target changes nothing that its own held-out value rests on."""
    monkeypatch.setattr(machine, "MAX_EXACT_ROWS", 20)
    monkeypatch.setattr(machine, "LOCAL_ROWS", 25)
    X, _, Y, _ = problem
    split = HoldOut(np.arange(50), np.arange(50, 60), np.arange(ROWS))
    first = fitted(problem, split)[0]
    Y[50] = first.held_out[0]
    second, ensemble = fitted(problem, split)
    assert len(second.machine.leaves) == 4
    np.testing.assert_allclose(second.held_out[0], Y[50])
    np.testing.assert_allclose(ensemble(X[[50]])[0], Y[50])


@pytest.mark.parametrize(("mean", "variance", "sign"), [(0.3, 2, 1), (2, 0.5, -1), (-1, 9, -1)])
def test_a_site_matches_the_moments_of_the_probit(mean, variance, sign):
    def moment(power):
        cavity = norm(mean, variance**0.5).pdf
        return quad(lambda f: f**power * cavity(f) * norm.cdf(sign * f), -25, 25)[0]

    total, first, second = map(moment, range(3))
    precision, shift = likelihoods._sites(np.array(mean), variance, sign)
    spread = 1 / (1 / variance + precision)
    assert spread * (mean / variance + shift) == pytest.approx(first / total)
    assert spread == pytest.approx(second / total - (first / total) ** 2)


def test_students_t_weighs_each_row_by_its_expected_squared_error(problem):
    X, kernel, Y, weights = problem
    K, rows = kernel.matrix(kernel.basis.rows(X), POOL)[0], np.arange(ROWS)
    likelihood = StudentNoise(Y, weights)
    for _ in range(50):
        list(likelihood.updates(K, rows, kernel.noise))
    [(_, _, variances)] = likelihood.regressions(rows, kernel.noise)
    smoother = K @ np.linalg.inv(K + np.diag(variances))
    squares = np.square(Y - smoother @ Y).mean(axis=1) + (K - smoother @ K).diagonal()
    np.testing.assert_allclose(variances, (4 * kernel.noise + squares) / 5 / weights, rtol=1e-3)


@pytest.mark.parametrize("cls", [StudentNoise, Probit])
def test_no_site_gives_a_held_rows_target_away(problem, cls):
    X, kernel, Y, weights = problem

    def held_out(first):
        Y[50] = first
        own = Probit(1.0 * (Y > 0), weights, np.full(2, 0.5)) if cls is Probit else cls(Y, weights)
        split = HoldOut(np.arange(50), np.arange(50, 60), np.arange(ROWS))
        rest = np.random.default_rng(0), POOL, math.inf, lambda done: None
        return fit_machine(kernel, kernel.basis.rows(X), split, own, *rest).held_out[0]

    np.testing.assert_allclose(held_out(-3), held_out(3), atol=1e-4)


def test_a_failed_factorization_is_repeated_with_more_noise():
    K, targets = np.ones((5, 5)) - 1e-3 * np.eye(5), np.arange(5.0)[:, None]
    assert np.isfinite(likelihoods._inverse_and_solution(K, np.full(5, 1e-6), targets)[1]).all()
    assert machine._solved(K, targets, np.full(5, 1e-6), POOL)[2].converged


def test_each_row_is_in_the_neighborhood_of_its_leaf():
    points = np.random.default_rng(0).normal(size=(500, 3)).round()
    partition = RegionTree.fit(points, 70, np.random.default_rng(0))
    owners, near = partition.leaves(points), partition.neighborhoods(points, 120)
    assert [len(rows) for rows in near] == [120] * 8
    assert all(row in near[owner] for row, owner in enumerate(owners))
