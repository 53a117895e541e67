from dataclasses import replace

import numpy as np
import pytest

from gramian._solvers.formulations import soft_margin
from gramian._solvers.smo import Finding, run_smo
from tests.solvers.programmes import minimum, objective, random_qp, scores, violation

pytestmark = pytest.mark.usefixtures("loops")
TOL = 1e-4


def run(block, qp, max_steps=10**6):
    beta, score = qp.feasible(np.zeros(len(qp))), -qp.linear
    limits = np.full(qp.problems, TOL), np.full(qp.problems, max_steps)
    steps, findings = run_smo(block, qp, np.zeros(len(qp)), beta, score, *limits)
    return beta, score, steps, findings


@pytest.mark.parametrize("sums", [0, 1, 2])
@pytest.mark.parametrize(
    "form", [{}, {"shared": True}, {"ridge": 0.3, "unbounded": True, "shared": True}], ids=str
)
def test_smo_reaches_the_minimum_and_keeps_its_scores_true(sums, form, dtype):
    for size in (3, 16, 17, 67):
        _, K, qp = random_qp(size, sums, seed=size, **form)
        beta, score, _, findings = run(K.astype(dtype), qp)
        # A violation is the difference of two scores.
        drift = 200 * np.finfo(dtype).eps
        assert violation(K, qp, beta) < TOL + 2 * drift
        assert objective(K, qp, beta) == pytest.approx(minimum(K, qp), abs=1e-5)
        np.testing.assert_allclose(score, scores(K, qp, beta), atol=drift)
        assert not findings.any()


def test_smo_takes_no_more_steps_than_allowed(dtype):
    _, K, qp = random_qp(40, sums=1)
    beta, _, steps, _ = run(K.astype(dtype), qp, max_steps=3)
    assert steps.tolist() == [3]
    assert violation(K, qp, beta) > TOL


def test_problems_laid_end_to_end_are_solved_as_if_alone(dtype):
    block = random_qp(50, sums=1)[1].astype(dtype)
    rows, edges = np.r_[0:40, 45, 3, 10:45:2], np.array([0, 15, 40, 41, 42, 50, 60])
    qp = soft_margin(rows, edges, np.ones(60))
    alone = [run(block, qp.part(slice(p, p + 1)))[0] for p in range(3)]
    np.testing.assert_array_equal(run(block, qp)[0], np.concatenate(alone))


@pytest.mark.parametrize(
    ("between", "cost", "finding"),
    [(2, 5, Finding.NEGATIVE_CURVATURE), (1, np.inf, Finding.UNBOUNDED), (1, 5, Finding.NOTHING)],
)
def test_a_pair_without_positive_curvature_goes_to_its_bounds(between, cost, finding, dtype):
    qp = soft_margin(np.arange(2), np.arange(3), np.full(2, cost, float))
    beta, _, _, findings = run(np.array([[1, between], [between, 1]], dtype), qp)
    assert findings.tolist() == [finding]
    assert beta.tolist() == ([cost, -cost] if cost < np.inf else [0, 0])


def test_smo_refuses_rows_and_edges_outside_its_arrays():
    _, K, qp = random_qp(6, sums=0)
    with pytest.raises(ValueError, match="out of range"):
        run(K[:5, :5], qp)
    with pytest.raises(ValueError, match="edges"):
        run(K, replace(qp, edges=np.array([6, 0])))
