import json
import pickle
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import issparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from gramian._formats.model_file import read_model, write_model
from gramian._formats.sources import read_source
from gramian._storage.tables import RECORDS
from gramian._tables.drift import Drift
from gramian._tables.encoding import Encoding
from gramian._tables.schema import Declarations, infer_schema
from gramian._tables.table import as_table

rng = np.random.default_rng(0)
ROWS = [
    {
        "Total Rooms": None if n % 7 == 0 else round(rng.normal(), 3),
        "city": [None, "Oslo", "Rome", "Bern"][n % 4],
        "member": n % 3 == 0,
        "joined": date(2020, 1, 1) + timedelta(int(rng.integers(999))),
    }
    for n in range(50)
]


def fitted(rows, scale="standard", **options):
    return Encoding.fit(infer_schema(as_table(rows, rows[0]), Declarations(**options)), scale)


@pytest.fixture(scope="module")
def encoding():
    return fitted(ROWS)


@pytest.mark.parametrize("layout", [False, True])
@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler), ("range", MinMaxScaler)]
)
def test_a_fold_agrees_with_scikit_learn(scale, scaler, layout):
    frame = pd.DataFrame(
        {
            "x": np.where(rng.random(40) < 0.2, np.nan, rng.normal(size=40)),
            "c": [*rng.choice(["a", "b"], 39), "late"],
            "t": [" ".join(rng.choice(90, 9).astype(str)) + " word" for _ in range(40)],
        }
    )
    values = infer_schema(as_table(frame, frame.columns), Declarations(text=["t"]))
    whole = Encoding.fit(values, scale) if layout else None
    X = Encoding.fit(values[np.arange(25)], scale, whole).matrix(values)
    reference = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), scaler()), ["x"]),
        (OneHotEncoder(handle_unknown="ignore"), ["c"]),
        (TfidfVectorizer(token_pattern=r"\w+", sublinear_tf=True, min_df=2), "t"),
        sparse_threshold=0,
    )
    assert not layout or X.shape[1] == whole.width
    assert_allclose(X[:, X.any(axis=0)], reference.fit(frame[:25]).transform(frame), atol=1e-12)


def test_every_kind_of_input_gives_the_same_bits(encoding, table_of):
    X, frame = encoding(ROWS), pl.DataFrame(ROWS)
    texts = [{name: "" if v is None else str(v) for name, v in row.items()} for row in ROWS]
    respelt = [
        {"extra": [1]} | {name.upper().replace(" ", "_"): row[name] for name in reversed(row)}
        for row in ROWS
    ]
    plain = pd.DataFrame(ROWS).astype({"joined": "datetime64[ns]"})
    file = table_of(**frame.to_dict(as_series=False))
    for data in frame, plain, plain.convert_dtypes(), plain.astype(object), texts, respelt, file:
        assert_array_equal(encoding(data), X)
    for rows in ROWS, texts, respelt, plain.to_dict("records"):
        assert_array_equal(np.vstack([encoding(row) for row in rows]), X)
    assert encoding([]).shape == (0, X.shape[1]) == (0, len(encoding.feature_names()))


def test_dates_a_week_apart_share_their_weekday(encoding):
    days = date(2021, 3, 1), date(2021, 3, 8), date(2021, 3, 4)
    X = encoding([ROWS[1] | {"joined": day} for day in days])
    weekday = X[:, ["day of the week" in name for name in encoding.feature_names()]]
    assert weekday[0].tolist() == weekday[1].tolist() != weekday[2].tolist()


def test_unseen_categories_are_survived_and_told_once(encoding):
    with pytest.warns(UserWarning, match="'city' has a category .* in 1 row: 'Lima'"):
        assert not encoding(ROWS[1] | {"city": "Lima"})[:, encoding.spans["city"]].any()
    unseen = Drift()
    for cell in "maybe", "maybe", " YES":
        encoding(ROWS[1] | {"member": cell}, unseen)
    with pytest.warns(UserWarning, match="'member' .* in 2 rows: 'maybe'") as caught:
        unseen.warn()
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"cty" if k == "city" else k: v for k, v in ROWS[1].items()}, "Did you mean 'cty'"),
        ([ROWS[1], {"city": "Oslo"}], r"row 1 \(counted from 0\) has no column 'Total Rooms'"),
        (ROWS[1] | {"Total Rooms": "4O"}, "row 0 .* column 'Total Rooms': '4O' is not a number"),
        (ROWS[1] | {"Total Rooms": np.inf}, "'inf' is not a number"),
        (ROWS[1] | {"Total Rooms": 10**400}, "is not a number"),
        (ROWS[1] | {"Total Rooms": 1.79e308}, "too large to scale"),
        (ROWS[1] | {"joined": 45000}, "'45000' is not a date"),
        (ROWS[1] | {"city": "x" * 1_000_001}, "longer than the limit"),
    ],
)
def test_faults_are_named(encoding, data, message):
    with pytest.raises(ValueError, match=message):
        encoding(data)


def test_an_array_has_no_names(encoding):
    with pytest.raises(TypeError, match="data frame or a list of dicts, not ndarray"):
        encoding(np.zeros((1, 4)))


def test_names_that_differ_in_case_alone_stay_apart():
    encoding = fitted([{"x": 1.0, "X": 2.0}, {"x": 3.0, "X": 4.0}], None)
    assert encoding(pl.DataFrame({"X": [5], "x": [6]})).tolist() == [[6, 5]]
    with pytest.raises(ValueError, match="no column 'X'"):
        encoding(pl.DataFrame({"x": [6]}))


@pytest.mark.filterwarnings("ignore:.*has no header")
def test_a_file_without_a_header_may_lack_the_target(read):
    values = infer_schema(read("a,1,5,0\nb,2,3,0\n"), Declarations(target="1"))
    encoding = Encoding.fit(values, None)
    assert encoding(read("7,9,0\n")).tolist() == encoding(read("a,7,9,0\n")).tolist() == [[7, 9]]
    with pytest.raises(ValueError, match="no header and 2 columns"):
        encoding(read("7,9\n"))


def test_sparse_data_stays_sparse():
    counts = rng.poisson(0.3, (40, 5))
    rows = [dict(zip("abcde", row, strict=True)) for row in counts]
    assert_array_equal(fitted(rows)(rows) != 0, counts != 0)
    rows = [{"x": n % 9, "c": f"c{n // 2}"} for n in range(600)]
    X = fitted(rows)(rows)
    assert issparse(X)
    assert X.nnz <= 2 * len(rows)
    assert_array_equal(fitted(rows)(rows[5]).toarray(), X[[5]].toarray())


def test_an_encoding_survives_a_file_and_a_pickle(tmp_path):
    rows = [row | {"t": f"a b{n % 3}", "s": "ACGT"[n % 3 :]} for n, row in enumerate(ROWS)]
    encoding = fitted(rows, text=["t"], in_kernel={"s": [2]})
    X = encoding(rows[:9])
    write_model(tmp_path / "m", encoding, RECORDS)
    for copy in read_model(tmp_path / "m", RECORDS), pickle.loads(pickle.dumps(encoding)):
        assert_array_equal(copy(rows[:9]), X)


def test_an_encoding_of_the_first_version_still_loads():
    encoding = read_model(Path(__file__).parent / "version-1" / "encoding.gramian", RECORDS)
    row = {"n": "1.002 €", "c": "OSLO", "b": "no", "d": "1/2/1970", "t": "good", "s": "ACGG"}
    # Trained on 2 to 4 €, Oslo and Rome, days 15 to 17, "bad" and "good", and AC, CG and GT.
    expected = [500, 1, 0, 0, 8, 0, 1, 1, 1, 0, 1]
    assert_allclose(encoding(row), [expected])


@pytest.mark.parametrize("name", ["cells.csv", "cells.xlsx"])
def test_the_first_version_keeps_its_rules_where_those_have_changed(name):
    folder = Path(__file__).parent / "version-1"
    encoding, table = (
        read_model(folder / f"{name}.gramian", RECORDS),
        read_source(str(folder / name)),
    )
    expected = json.loads((folder / "cells.json").read_text())[name]
    rows = [
        dict(zip(table.names, row, strict=True))
        for row in zip(*map(table.written, table.names), strict=True)
    ]
    assert_allclose(encoding(table), expected, atol=1e-9)
    assert_allclose(np.vstack(list(map(encoding, rows))), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("at", "change", "message"),
    [
        (0, {"divisor": 0.0}, "divisor must be positive"),
        (1, {"keys": ("a",) * 4}, "keys must differ"),
        (3, {"periods": (0.0,)}, "periods must be"),
    ],
)
def test_an_inconsistent_record_is_refused(encoding, tmp_path, at, change, message):
    write_model(tmp_path / "m", replace(encoding.features[at], **change), RECORDS)
    with pytest.raises(ValueError, match=message):
        read_model(tmp_path / "m", RECORDS)


def test_a_duration_is_a_number_of_days_in_every_kind_of_input():
    spans = [timedelta(hours=hours) for hours in (27, 48, 6)]
    encoding = Encoding.fit(infer_schema(as_table(pl.DataFrame({"stay": spans}), ["stay"])), None)
    for kind in (pl.DataFrame, pd.DataFrame, list):
        assert encoding(kind([{"stay": span} for span in spans])).ravel().tolist() == [
            1.125,
            2,
            0.25,
        ]
