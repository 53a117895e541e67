from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gramian import BestSubset, Lasso, load, save
from tests.storage.test_files import X, Y, parse, write_with_valid_checksum

GOLDEN = Path(__file__).parent / "version-1-linear"
TARGETS = np.column_stack([Y, -X[:, 0]])


@pytest.mark.parametrize(
    ("model", "rows", "target"),
    [
        (Lasso(0.02), X, Y),
        (Lasso(9), X, Y),
        (Lasso(0.02), X, Y[:, None]),
        (Lasso(0.02), sparse.csr_array(X), TARGETS),
        (Lasso(radius=1, positive=True), X.astype(np.float32), Y),
        (Lasso(0.02, fit_intercept=False), X.astype(np.float32), TARGETS),
        (BestSubset(2), pd.DataFrame(X, columns=list("abcd")), Y),
        (BestSubset(lam=1e9, fit_intercept=False), X, Y),
    ],
)
def test_a_loaded_model_is_the_saved_one_bit_for_bit(model, rows, target, tmp_path):
    save(model.fit(rows, target), tmp_path / "model")
    copy = load(tmp_path / "model")
    assert vars(copy).keys() == vars(model).keys()
    for name, value in vars(model).items():
        assert_array_equal(getattr(copy, name), value, strict=True)
    assert_array_equal(copy.predict(rows), model.predict(rows), strict=True)


def test_a_file_grows_with_the_support_not_with_the_features(tmp_path):
    wide = sparse.hstack([X, sparse.csr_array((len(X), 100_000))])
    save(Lasso(0.02).fit(wide, Y), tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 5000


@pytest.mark.parametrize("name", ["lasso", "best_subset"])
def test_inconsistent_arrays_are_refused_despite_a_valid_checksum(name, tmp_path):
    document, tensors = parse(GOLDEN / f"{name}.gramian")
    support = tensors["model.fit.support"]
    changes = [{key: wrong} for key, value in tensors.items() for wrong in (value[None], value[1:])]
    changes += [{"model.fit.support": wrong} for wrong in (support - 1, support + 9, support * 0)]
    for change in changes:
        write_with_valid_checksum(tmp_path / "model", document, tensors | change)
        with pytest.raises(ValueError, match="is inconsistent"):
            load(tmp_path / "model")


@pytest.mark.parametrize(("name", "slopes"), [("lasso", [2.5, 0.5]), ("best_subset", [3, 1])])
def test_files_of_version_1_load_for_good(name, slopes):
    """Both were fitted to y = 3x₀ + x₁ + 1 on the corners (±1, ±1), the Lasso with alpha = ½."""
    assert_allclose(load(GOLDEN / f"{name}.gramian").predict(np.eye(2)), np.add(slopes, 1))
