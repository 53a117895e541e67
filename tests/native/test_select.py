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
