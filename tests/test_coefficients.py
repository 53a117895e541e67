import numpy as np

from gramian._coefficients import pair_index


def test_pairs_are_numbered_in_libsvms_order():
    first, second = np.triu_indices(7, 1)
    assert pair_index(second, first, 7).tolist() == list(range(21))
