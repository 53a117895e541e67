import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gramian._gram.cpu import kd_leaves
from gramian._gram.cpu.tiled import tiled_gram
from gramian._gram.memory import Memory, empty_block
from gramian._native.loops import Budget
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.qp.formulations import epsilon_tube
from gramian._solvers.qp.state import State
from gramian.kernels import Gaussian

ROWS, TOL = 1500, 1e-3


@pytest.fixture(params=[1.0, 25.0], ids=["wide", "leaves"])
def problem(request, loops, dtype, monkeypatch):
    """A regression with so many free variables that SMO overlaps the gradient's update."""
    monkeypatch.setattr(kd_leaves, "MIN_ROWS", 0)
    monkeypatch.setattr(kd_leaves, "LEAF_ROWS", 128)
    rng, gamma = np.random.default_rng(0), request.param
    X = rng.normal(size=(ROWS, 4)) * [3, 1, 0.3, 0.3]
    qp = epsilon_tube(np.sin(X[:, 0]) + 0.3 * rng.normal(size=ROWS), np.full(ROWS, 3.0), 0.05)
    gram = tiled_gram(Gaussian(gamma)._bind(X, X), ThreadPool(1), Memory(10), dtype is np.float64)
    assert gram.dtype is dtype
    return gram, qp, np.exp(-gamma * cdist(X, X, "sqeuclidean"))


def take_rounds(loops, gram, qp, team, rounds=1000, max_steps=10**9, seconds=np.inf):
    state, stats = State.at_zero(qp), np.zeros(3, np.int64)
    working_set = loops.new_working_set(state.arrays, len(gram))
    block = empty_block(loops.MAX_WORKING_SET + 1, gram.dtype)
    budget = Budget(rounds, np.inf, -1, seconds)
    return state, stats, working_set.run(gram.native(), block, TOL, max_steps, budget, stats, team)


@pytest.mark.parametrize("rounds", [1, 9, 1000])
def test_rounds_leave_the_true_gradient_whenever_they_end(loops, problem, team, rounds):
    gram, qp, K = problem
    state, _, taken = take_rounds(loops, gram, qp, team, rounds)
    truth = -qp.linear - (K @ np.bincount(qp.rows, state.beta))[qp.rows]
    assert (abs(state.neg_gradient - truth) <= state.error + 1e-12).all()
    assert state.error.max() < (1e-9 if gram.is_float64 else 0.1)
    assert taken == rounds or state.max_violation() <= TOL
    assert taken < 1000


def test_a_team_changes_no_bit(loops, problem, team):
    gram, qp, _ = problem
    alone, shared = (take_rounds(loops, gram, qp, own, 20)[0] for own in (loops.new_team(), team))
    np.testing.assert_array_equal(shared.beta, alone.beta)
    np.testing.assert_array_equal(shared.neg_gradient, alone.neg_gradient)
    np.testing.assert_array_equal(shared.error, alone.error)


def test_rounds_keep_to_their_steps_and_their_time(loops, problem, team):
    gram, qp, _ = problem
    assert take_rounds(loops, gram, qp, team, max_steps=700)[1][0] == 700
    assert take_rounds(loops, gram, qp, team, seconds=0)[2] == 1
