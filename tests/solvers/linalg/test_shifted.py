import numpy as np
import pytest

from gramian._runtime.thread_pool import DeadlineExceeded, ThreadPool, blas_threads
from gramian._solvers.linalg import shifted
from gramian._solvers.linalg.shifted import COLUMNS, WIDTH, reduction


@pytest.fixture(autouse=True)
def one_blas_thread():
    with blas_threads(1):
        yield


@pytest.fixture
def banded(monkeypatch):
    monkeypatch.setattr(shifted, "MAX_ROWS_FOR_EIGH", 0)


def symmetric(size, definite):
    factor = np.random.default_rng(size).normal(size=(size, size))
    return factor @ factor.T / size if definite else factor + factor.T


@pytest.mark.parametrize("max_rows_for_eigh", [0, 1000])
@pytest.mark.parametrize("definite", [True, False])
@pytest.mark.parametrize("size", [1, WIDTH, WIDTH + 1, 2 * COLUMNS + 5])
def test_a_reduction_inverts_every_shift(size, definite, max_rows_for_eigh, monkeypatch):
    monkeypatch.setattr(shifted, "MAX_ROWS_FOR_EIGH", max_rows_for_eigh)
    matrix, right = symmetric(size, definite), np.random.default_rng(0).normal(size=(size, 3))
    form, spectrum = reduction(np.tril(matrix).copy("F"), ThreadPool(2)), np.linalg.eigvalsh(matrix)
    assert form.is_definite(1e-9 - spectrum[0])
    assert not form.is_definite(-1e-9 - spectrum[0])
    for shift in 0.01, 3:
        inverse = np.linalg.inv(matrix + shift * np.eye(size))
        solved = form.apply_q(form.solver(shift)(form.apply_q(right, transposed=True)))
        np.testing.assert_allclose(solved, inverse @ right, atol=1e-8)
        np.testing.assert_allclose(form.inverse_diagonal(shift), inverse.diagonal(), atol=1e-8)
        assert 0.3 < form.condition(shift) / np.linalg.cond(inverse) < 30


def test_a_band_has_the_same_bits_on_any_number_of_threads(banded):
    matrix = symmetric(3 * COLUMNS, definite=True)
    one, other = (reduction(matrix.copy("F"), ThreadPool(n)).inverse_diagonal(1) for n in (1, 3))
    np.testing.assert_array_equal(one, other)


def test_elimination_without_pivots_declines_where_it_would_be_unstable(banded):
    matrix = symmetric(3 * WIDTH, definite=False)
    shift = 1e-11 - np.linalg.eigvalsh(matrix[:WIDTH, :WIDTH])[0]
    assert reduction(matrix.copy("F"), ThreadPool(1)).inverse_diagonal(shift) is None


def test_a_band_gives_way_to_its_deadline(banded):
    with pytest.raises(DeadlineExceeded):
        reduction(np.eye(2 * WIDTH, order="F"), ThreadPool(1), deadline=0)
