import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV

import gramian
from gramian.kernels import Gaussian, Linear, Spectrum

RNG = np.random.default_rng(0)
DATA = {
    "id": [f"row {at}" for at in range(40)],
    "x": RNG.normal(size=40),
    "seq": ["".join(RNG.choice(list("acgt"), RNG.integers(0, 12 + at))) for at in range(40)],
    "y": RNG.integers(0, 4, 40),
    "gaps": np.full(40, np.nan),
    "word": ["".join(RNG.choice(list("äb"), 5)) for _ in range(40)],
}
NUMBERS, LABELS = np.column_stack([DATA["x"], DATA["y"]]), np.arange(40) % 2
KERNEL = (
    Spectrum(2).on("seq").normalized().on(["seq", "x"]) * 2
    + Gaussian(0.3).on(["x", "y"])
    + 0.1 * Spectrum(1).on("word")
)
K = 2 * Spectrum(2).normalized()(DATA["seq"]) + Gaussian(0.3)(NUMBERS)
K += 0.1 * Spectrum(1)(DATA["word"])
either_frame = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])


@either_frame
def test_names_pick_numbers_and_strings_and_other_columns_are_ignored(frame):
    X = frame(DATA)
    np.testing.assert_allclose(KERNEL(X), K)
    np.testing.assert_allclose(KERNEL(X[30:], X[:5]), K[30:, :5])
    np.testing.assert_allclose(KERNEL.diag(X), K.diagonal())


@either_frame
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "KernelRidge"])
def test_estimators_on_frames_equal_the_precomputed_ones(frame, name, tmp_path):
    X, kind = frame(DATA), getattr(gramian, name)
    method = "decision_function" if hasattr(kind, "decision_function") else "predict"
    model = kind(kernel=KERNEL).fit(X[:25], LABELS[:25])
    twin = kind(kernel="precomputed").fit(K[:25, :25], LABELS[:25])
    values = getattr(model, method)(X)
    np.testing.assert_allclose(values, getattr(twin, method)(K[:, :25]), atol=1e-6)
    assert model.n_features_in_ == 6
    gramian.save(model, tmp_path / "model")
    for copy in (gramian.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.kernel == KERNEL
        assert [getattr(copy, method)(X[at : at + 1])[0] for at in (3, 39)] == [*values[[3, 39]]]


def test_rows_as_lists_may_mix_strings_and_numbers():
    found = (Spectrum(1) + Linear())([["aa", 2], ["ab", 3]])
    assert found.tolist() == [[8, 8], [8, 11]]


def test_one_part_may_be_used_on_two_sets_of_columns():
    part, X = Linear().on("x"), pd.DataFrame(DATA)
    kernel = part.on(["x", "y"]) + part.on(["y", "x"])
    np.testing.assert_allclose(kernel(X), 2 * np.outer(DATA["x"], DATA["x"]))


@pytest.mark.parametrize(
    "columns",
    [1, -1, [1], (1,), range(1, 2), slice(1, None), np.array([False, True]), "y"],
    ids=str,
)
def test_columns_are_chosen_in_numpys_ways(columns):
    found = Linear().on(columns)(pd.DataFrame(NUMBERS, columns=["x", "y"]))
    assert np.array_equal(found, np.outer(DATA["y"], DATA["y"]))


def test_a_search_reaches_parts_and_columns():
    grid = {"kernel__k1__gamma": [0.5, 1e6], "kernel__k1__columns": ["y", "x"]}
    kernel = Gaussian(sigma=3).on("y") + 0.01 * Spectrum().on("seq")
    search = GridSearchCV(gramian.SVR(kernel=kernel), grid | {"kernel__k2__length": [2]}, cv=2)
    best = search.fit(pd.DataFrame(DATA), DATA["x"]).best_estimator_
    assert best.kernel == Gaussian(0.5).on("x") + 0.01 * Spectrum(2).on("seq")


def test_a_refit_with_another_kernel_forgets_the_columns():
    model = gramian.SVC(kernel=KERNEL).fit(pd.DataFrame(DATA), LABELS)
    model.set_params(kernel="rbf").fit(NUMBERS, LABELS)
    assert np.array_equal(
        model.predict(NUMBERS), gramian.SVC().fit(NUMBERS, LABELS).predict(NUMBERS)
    )


@either_frame
@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Linear().on("sex"), "column 'sex'.*Did you mean 'seq'"),
        (Linear().on("zzz"), r"It has \['id', 'x'"),
        (Linear().on(6), "column 6, but there are 6"),
        (Linear().on([]), "picks none"),
        (Linear().on([True, False]), "must be 6 Booleans"),
        (Linear().on("x").on("y"), "outer on"),
        (Linear().on("id"), "column 'id' as numbers"),
        (Linear().on("gaps"), "NaN at row 0, column 4"),
        (Linear().on("seq") + Spectrum().on("seq"), "needs numbers"),
        (Spectrum().on("x"), "needs strings, but row 0, column 'x'"),
        (Spectrum(), "one column of strings, but it sees 3"),
        (Gaussian([1, 2, 3]).on(["x", "y"]), "there are 2 features"),
    ],
    ids=str,
)
def test_a_wrong_column_is_named(frame, kernel, message):
    with pytest.raises(ValueError, match=message):
        gramian.SVC(kernel=kernel).fit(frame(DATA), LABELS)


def test_names_need_a_frame_in_the_order_of_the_fit():
    with pytest.raises(ValueError, match="no column names"):
        Linear().on("x")(NUMBERS)
    X = pd.DataFrame(DATA)
    with pytest.raises(ValueError, match="same order"):
        gramian.SVC(kernel=KERNEL).fit(X, LABELS).predict(X.iloc[:, ::-1])
    with pytest.raises(ValueError, match="same columns"):
        KERNEL(X, X.iloc[:, ::-1])


def test_dates_are_not_read_as_numbers():
    with pytest.raises(ValueError, match="column 'day' as numbers"):
        Linear().on("day")(pd.DataFrame({"day": pd.date_range("2020-01-01", periods=2)}))


def test_columns_in_another_order_are_refused_where_scikit_learn_sees_no_names():
    X = pd.DataFrame(NUMBERS)
    model = gramian.SVC(kernel=Gaussian().on(0)).fit(X, LABELS)
    with pytest.raises(ValueError, match=r"X has the columns \[1, 0\], not \[0, 1\]"):
        model.predict(X[[1, 0]])
