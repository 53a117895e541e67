import numpy as np
import pytest

SIZES = [1, 2, 7, 8, 9, 33, 1000]


def variables(size):
    """Scores with many ties, and coefficients at either bound or between them."""
    rng = np.random.default_rng(size)
    score, beta = rng.normal(size=size).round(1), rng.choice([0, 0.5, 1], size)
    return score, beta, np.zeros(size), np.ones(size)


@pytest.mark.parametrize("size", [0, *SIZES])
def test_extremes_count_only_variables_that_can_move_that_way(loops, size):
    score, beta, *_ = state = variables(size)
    top, bottom = score[beta < 1].max(initial=-np.inf), score[beta > 0].min(initial=np.inf)
    assert loops.extremes(*state) == (top, bottom)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("count", [1, 5, 64])
def test_the_worst_violators_are_chosen_and_the_earliest_win_ties(loops, size, count):
    score, beta, *_ = state = variables(size)
    chosen = np.arange(size) % 5 == 1
    wanted = chosen.copy()
    for keenness, able in ((score, beta < 1), (-score, beta > 0)):
        order = np.argsort(-keenness, kind="stable")
        wanted[order[(able & ~chosen)[order]][:count]] = True
    loops.choose_violators(*state, count, chosen)
    np.testing.assert_array_equal(chosen, wanted)


def test_selection_refuses_arrays_of_different_sizes(loops):
    with pytest.raises(ValueError, match="differ in size"):
        loops.extremes(np.ones(3), *variables(2)[1:])
    with pytest.raises(ValueError, match="differ in size"):
        loops.choose_violators(*variables(2), 1, np.zeros(3, bool))


def test_violators_are_found_where_a_sample_misleads(loops):
    score = np.where(np.arange(20_000) % 128 < 2, 10.0, 0) + np.linspace(0, 1, 20_000)
    beta, chosen = np.zeros(20_000), np.zeros(20_000, bool)
    loops.choose_violators(score, beta, beta, beta + 1, 500, chosen)
    np.testing.assert_array_equal(np.flatnonzero(chosen), np.sort(np.argsort(-score)[:500]))


@pytest.mark.parametrize("size", SIZES[2:])
@pytest.mark.parametrize("fixed", [False, True])
def test_urges_are_measured_from_the_level_of_the_free_variables(loops, size, fixed):
    score, beta, *_ = state = variables(size)
    excess, urges = score - fixed * score[beta == 0.5].mean(), np.empty(size)
    loops.urges(*state, urges, fixed)
    wanted = np.select([beta == 0, beta == 1], [excess, -excess], np.abs(excess))
    np.testing.assert_allclose(urges, wanted, atol=1e-12)
