import numpy as np
import pytest

from gramian._engine.layout import Layout
from gramian._native.loops import RowBounds
from tests.native.test_tiles import Op, Program, assert_close, either_storage, metric, points

pytestmark = pytest.mark.usefixtures("loops")


def dots(X, Z, dtype):
    return Program(metric(Op.DOT, Layout(X, Z))).tiles(dtype)


@either_storage
@pytest.mark.parametrize("split", [0, 1, 130])
def test_a_square_is_filled_from_its_upper_part(storage, dtype, split, team):
    X, rows = points(310, 2, 9)[0], np.random.default_rng(0).choice(310, 301)
    wanted, out = X[rows] @ X[rows].T, np.zeros((301, 301), dtype)
    if split:
        wanted[:split, :split] = wanted[split:, split:] = 0
    dots(storage(X), storage(X), dtype).store_square(
        rows, out, slice(split, 301), split or 301, team
    )
    assert_close(out, wanted, dtype)


@either_storage
def test_a_crew_changes_no_bit(storage, dtype, loops, team):
    X, Z = points(7000, 150, 9)
    tiles, rows, columns = dots(storage(X), storage(Z), dtype), np.arange(7000), np.arange(150)
    results = []
    for helpers in (None, team):
        sums, stored, again = np.zeros((7000, 1)), np.empty((150, 7000), dtype), np.zeros(7000)
        errors, more_errors, exact = np.zeros((3, 7000))
        tiles.add_product(rows, columns, np.cos([columns]), sums, RowBounds(errors), helpers)
        tiles.store(rows, columns, None, stored, columns, helpers)
        loops.stored_product(
            stored, exact, exact, columns, np.cos(columns), again, more_errors, helpers
        )
        results.append((sums, stored, again, errors, more_errors))
    np.testing.assert_equal(*results)


def test_an_idle_crew_goes_home_by_itself(loops):
    team = loops.new_team()
    team.enlist()
    team.serve()
    assert len(team) == 0


@either_storage
def test_a_two_way_product_adds_to_rows_and_to_columns(storage, dtype):
    (X, Z), rng = points(53, 150, 9), np.random.default_rng(0)
    forth, back = rng.normal(size=(3, 150)), rng.normal(size=(3, 53))
    sums, back_sums = np.ones((53, 3)), np.ones((3, 150))
    tiles = dots(storage(X), storage(Z), dtype)
    tiles.add_two_way_product(np.arange(53), np.arange(150), forth, sums, back, back_sums)
    assert_close(sums, 1 + X @ Z.T @ forth.T, dtype)
    assert_close(back_sums, 1 + back @ X @ Z.T, dtype)


def test_wide_rows_have_the_same_products_alone_and_in_bands(dtype, team):
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(560, 2101)), rng.normal(size=(131, 2101))
    tiles, rows, columns = dots(X, Z, dtype), rng.permutation(560), np.arange(131)
    alone, shared, one = (np.empty((count, 131), dtype) for count in (560, 560, 1))
    tiles.store(rows, columns, alone)
    tiles.store(rows, columns, shared, team=team)
    tiles.store(rows[-1:], columns, one)
    np.testing.assert_allclose(alone, X[rows] @ Z.T, atol=3000 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(shared, alone)
    np.testing.assert_array_equal(one, alone[-1:])
