"""Cells mean what their writers meant, in every kind of file and frame."""

import io
import multiprocessing
from datetime import date, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gramian._tables import notation, roles, schema
from gramian._tables.encoding import Encoding
from gramian._tables.schema import Declarations, infer_schema
from gramian._tables.table import as_table

ROWS = 60
rng = np.random.default_rng(0)
NOISE, AGES = rng.normal(size=ROWS).round(2), rng.integers(18, 80, ROWS)
DAYS = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, ROWS), "D")


def repeated(*cells):
    return (list(cells) * ROWS)[:ROWS]


@pytest.fixture
def parsed(table_of):
    """The column, and its cells."""

    def first(cells, name="x", other=NOISE, **options):
        values = infer_schema(table_of(**{name: cells, "other": other}), Declarations(**options))
        return values.columns[0], values.cells[0]

    return first


@pytest.mark.parametrize(
    "marker",
    ["***", "..", "#NAME?", "#WERT!", "missing", "(null)", "-999", "999", "-99.9", "-200", "-1"],
)
def test_markers_and_codes_are_missing_values(parsed, marker):
    _, cells = parsed([marker, marker, *AGES[2:]])
    assert_array_equal(cells, [np.nan, np.nan, *AGES[2:]])


@pytest.mark.parametrize(
    "cells",
    [
        [99, 99, *AGES[2:]],
        [-1, -1, *AGES[2:] - AGES[2:].min()],
        repeated(5, 10, 99),
        repeated(-1, 1, 2, 3),
        [-99, *(NOISE[1:] * 100)],
        [0] * 50 + [3, 9, 20, 45, 80, 200, 350, 900, 2000, 5000],
        10.0 ** (np.arange(ROWS) % 7),
    ],
)
def test_values_that_belong_to_their_column_stay(parsed, cells):
    assert_array_equal(parsed(cells)[1], np.array(cells, float))


@pytest.mark.parametrize("outlying", [[1e9], [-4e4], [1e12, -1e5], [3e3, 1e7], [1e300]])
def test_outliers_do_not_flatten_a_column(table_of, outlying):
    table = table_of(x=[*outlying, *NOISE[len(outlying) :]])
    X = Encoding.fit(infer_schema(table), "standard")(table)[:, 0]
    assert X[len(outlying) :].std() > 0.7
    assert ((X[: len(outlying)] > X[len(outlying) :, None]) == np.greater(outlying, 0)).all()
    assert infer_schema(table, Declarations(numeric=["x"])).cells[0][0] == outlying[0]


@pytest.mark.parametrize("placeholder", ["9999-12-31", "1900-01-01", "0001-01-01"])
def test_a_placeholder_does_not_flatten_dates(parsed, placeholder):
    _, days = parsed([placeholder] * 20 + list(DAYS[20:].date))
    assert np.ptp(days) < 2 * np.ptp(days[20:])


@pytest.mark.parametrize("odd", [-200, 9999, 1e9])
def test_a_target_that_is_no_measurement_loses_its_row(table_of, odd):
    table = table_of(y=[odd, odd, *(NOISE[2:] + 9)])
    with pytest.warns(UserWarning, match="Left out 2 rows .* line 2. .* --numeric"):
        assert len(roles.training_rows(table, "y")) == ROWS - 2
    assert len(roles.training_rows(table, "y", screen=False)) == ROWS


def test_an_outlying_count_loses_its_row(table_of):
    with pytest.warns(UserWarning, match="Left out 1 row"):
        assert len(roles.training_rows(table_of(y=[10**6, *AGES[1:] % 9]), "y")) == ROWS - 1


def test_a_heavy_tail_or_a_class_of_99_keeps_its_rows(table_of):
    for y in np.exp(2 * NOISE), repeated(1, 2, 3, 99):
        assert len(roles.training_rows(table_of(y=y), "y")) == ROWS


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    ("others", "is_class"),
    [("EU AS", True), ("EMEA APAC", True), ("M F", False), ("YES NO", False), ("cat dog", False)],
)
def test_na_is_a_class_among_codes_like_it(table_of, others, is_class):
    table = table_of(x=NOISE, y=repeated("NA", "", *others.split()))
    assert ("NA" in roles.read_labels(roles.training_rows(table, "y"), "y")) == is_class
    assert "NA" in roles.read_labels(roles.training_rows(table, "y", screen=False), "y")
    alone = table_of(x="12", y=["NA", "NA"])
    assert len(roles.training_rows(alone, "y", ["NA", "EU"])) == 2


@pytest.mark.filterwarnings("ignore:.*spells a class")
def test_letter_case_counts_where_the_rows_differ(parsed, table_of):
    genes = repeated("AA", "Aa", "aa")
    flowers = ["white" if gene == "aa" else "purple" for gene in genes]
    assert parsed(genes, other=flowers)[1].terms == ["AA", "Aa", "aa"]
    assert parsed(repeated("M", "m", "F", "f"))[1].terms == ["m", "f"]
    for x, classes in (NOISE + 5 * (np.arange(ROWS) % 2), 2), (NOISE, 1):
        assert len(set(roles.read_labels(table_of(x=x, y=repeated("a", "A")), "y"))) == classes
    joined = table_of(n=range(ROWS), y=["cat"] * 30 + ["Cat"] * 30)
    assert set(roles.read_labels(joined, "y")) == {"cat"}


@pytest.mark.parametrize("form", ["%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%m/%d/%y 08:30"])
@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("x", 1945, 1999),
        ("x", 1960, 2020),
        ("x", 2024, 2050),
        ("dob", 1930, 2015),
        ("born", 1931, 1950),
    ],
)
def test_two_digit_years_are_the_columns_likeliest(parsed, form, name, first, last):
    days = [
        date(int(y), n % 12 + 1, n % 28 + 1) for n, y in enumerate(np.linspace(first, last, ROWS))
    ]
    _, cells = parsed([day.strftime(form) for day in days], name)
    assert (cells // 1).tolist() == [(day - date(1970, 1, 1)).days for day in days]


@pytest.mark.parametrize(
    ("text", "iso"),
    [
        ("20240131", "2024-01-31"),
        ("202401", "2024-01-01"),
        ("20240131083000", "2024-01-31 08:30"),
        ("Wed, 31st Jan 2024 8:30 pm", "2024-01-31 20:30"),
        ("Sept. 3, 2024", "2024-09-03"),
        ("31JAN2024", "2024-01-31"),
        ("Jan-24", "2024-01-01"),
        ("2024Q3", "2024-07-01"),
        ("Q3 2024", "2024-07-01"),
        ("3. 9. 2024", "2024-09-03"),
    ],
)
def test_further_ways_to_write_a_date(text, iso):
    assert notation.date(text) == pd.Timestamp(iso).timestamp() / 86_400


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", DAYS.strftime("%Y%m%d"), "date"),
        ("x", ["00000000", *DAYS[1:].strftime("%Y%m%d")], "date"),
        ("x", ["99991231"] * 20 + list(DAYS[20:].strftime("%Y%m%d")), "date"),
        ("dep_time", [f"{age % 24:02}{age % 60:02}" for age in AGES], "number"),
        ("x", repeated("$1,200.50", " $ -   ", "$3"), "number"),
        ("x", rng.choice(10**6, ROWS) + 20_000_000, "number"),
        ("x", repeated("2009-10", "2010-11", "2011-12"), "category"),
        ("x", repeated("2009-10", "2010-11", "2011-11"), "date"),
        ("x", repeated("8:30", "23:15", "9 am"), "time"),
        ("x", repeated("8:30:00", "27:15:00"), "number"),
        ("ZipCode", repeated(10027, 94110, "60614-1234"), "category"),
        ("billing_postcode", repeated(2000, 3056), "category"),
        ("size", np.sort(rng.choice(9000, ROWS, replace=False)), "number"),
        ("created", rng.integers(16 * 10**8, 17 * 10**8, ROWS), "number"),
        ("x", ["".join(rng.choice(list("今天收到商品包装很好"), 16)) for _ in NOISE], "text"),
    ],
)
def test_what_a_column_is(parsed, name, cells, kind):
    assert parsed(cells, name)[0].kind == kind


def test_minutes_and_seconds_beside_hours(parsed):
    assert_allclose(86_400 * parsed(repeated("59:10", "1:02:03"))[1][:2], [3550, 3723])


def test_ascending_numbers_are_a_key_only_where_they_give_the_class_away(table_of):
    x = np.sort(rng.choice(10**6, ROWS, replace=False))
    with pytest.warns(UserWarning, match="'n' is left out"):
        infer_schema(table_of(n=x, z=NOISE, y=["a"] * 30 + ["b"] * 30), Declarations(target="y"))
    assert (
        infer_schema(table_of(n=x, y=repeated("a", "b")), Declarations(target="y")).reports[0].kind
        == "number"
    )


@pytest.mark.parametrize(("step", "seasons"), [("MS", 12), ("ME", 12), ("QS", 4), ("YS", 1)])
def test_each_season_has_a_level_of_its_own(table_of, step, seasons):
    table = table_of(x=pd.date_range("1990", periods=48, freq=step))
    cycles = Encoding.fit(infer_schema(table), None)(table)[:, 1:]
    season = np.eye(seasons)[np.arange(48) % seasons]
    basis = np.c_[np.ones(48), cycles]
    assert_allclose(basis @ np.linalg.lstsq(basis, season)[0], season, atol=0.2)
    assert cycles.shape[1] <= seasons


def test_words_keep_their_vowel_signs_and_need_no_spaces(parsed):
    assert {"दिन", "दान"} <= set(parsed(repeated("यह दिन", "दान"), text=["x"])[1].terms)
    assert {"满意", "ok"} <= set(parsed(repeated("我很满意ok", "失望"), text=["x"])[1].terms)


def test_what_only_one_row_has_is_not_kept(table_of):
    table = table_of(
        c=["Ann Lee", *repeated("a", "b")[1:]], t=[f"card 4{n}9 used" for n in range(ROWS)]
    )
    encoding = Encoding.fit(infer_schema(table, Declarations(text=["t"])), None)
    assert encoding.feature_names() == ["c=a", "c=b", "t: card", "t: used"]
    assert "Ann" not in repr(encoding)
    with pytest.raises(ValueError, match="no column to learn from: 'c' has no category that two"):
        infer_schema(table_of(c="abcd"))


FRAME = pd.DataFrame(
    {
        "code": np.where(np.arange(ROWS) % 9, AGES, -999),
        "region": repeated("NA", "EU", None),
        "compact": DAYS.strftime("%Y%m%d").astype(int),
        "zoned": (DAYS + pd.to_timedelta(AGES, "h")).tz_localize("+05:30"),
        "clock": [time(age % 24, age % 60) for age in AGES],
        "stay": [timedelta(minutes=50 * int(age)) for age in AGES],
        "short": [timedelta(minutes=int(age)) for age in AGES],
        **{unit: DAYS.to_period(unit) for unit in [*"MQDYWhs", "W-WED"]},
        "zip": repeated(2134, 94110),
        "flag": repeated(True, False, None),
    }
)


def test_every_kind_of_input_is_read_alike(read):
    sources = [read(FRAME.to_csv(index=False)), read(FRAME.to_parquet()), as_table(FRAME, FRAME)]
    encodings = [Encoding.fit(infer_schema(table), "standard") for table in sources]
    X, records = encodings[0](sources[0]), FRAME.to_dict("records")
    for encoding in encodings:
        for data in *sources, FRAME, records:
            assert_array_equal(encoding(data), X)
        assert_array_equal(np.vstack([encoding(row) for row in records]), X)


@pytest.mark.filterwarnings("ignore:.* is left out")
@pytest.mark.parametrize("name", [None, "person"])
def test_the_index_that_pandas_stored_is_no_feature(read, name):
    frame = pd.DataFrame({"x": NOISE}, pd.Index(rng.integers(10**4, size=ROWS), name=name))
    for content in [frame.to_parquet(), *[frame.to_csv()] * (name is None)]:
        assert [column.name for column in infer_schema(read(content)).columns] == ["x"]


def test_a_parquet_file_is_measured_while_it_is_unpacked(read):
    long = pl.Series(["x" * 900_000], dtype=pl.Categorical).gather([0] * 5000)
    pl.DataFrame({"t": long}).write_parquet(file := io.BytesIO())
    with pytest.raises(ValueError, match=r"t\.csv holds more than the limit of 1 GiB"):
        read(file.getvalue())


@pytest.mark.parametrize("cell", ["15", 15, 15.0])
def test_a_percentage_needs_its_sign_in_python_too(table_of, cell):
    encoding = Encoding.fit(infer_schema(table_of(x=repeated("5%", "20%"))), None)
    assert encoding([{"x": "15%"}, {"x": 0.15}]).tolist() == [[0.15]] * 2
    with pytest.raises(ValueError, match="may be 15% or 1500%"):
        encoding({"x": cell})


def test_words_that_the_user_calls_missing_stay_so_in_prediction(read):
    rows = [
        ("x", "c"),
        ("Unknown", "a"),
        ("-5.000", "unknown"),
        *zip(AGES, repeated("a", "b"), strict=True),
    ]
    with pytest.raises(ValueError, match=r"line 2, column 'x': 'Unknown' .* --missing"):
        infer_schema(read(rows))
    encoding = Encoding.fit(infer_schema(read(rows, missing=("unknown", "-5"))), None)
    for x in "UNKNOWN", -5, "-5":
        assert_array_equal(encoding({"x": x, "c": "unknown"}), encoding({"x": None, "c": None}))


@pytest.mark.parametrize(
    ("name", "cells", "finding"),
    [
        ("age", AGES * 1000, "nothing like"),
        ("age", AGES / 1000, "nothing like"),
        ("noise", NOISE / 1000, "nothing like"),
        ("age", [None] * ROWS, "no value in 60 of 60 rows"),
        ("age", [1e6, *AGES[1:]], "far outside its training range in 1 row"),
        ("day", DAYS - pd.Timedelta(days=20_000), "nothing like"),
        ("c", [None] * ROWS, "no value"),
        ("t", ["autre langue"] * ROWS, "no word that training saw"),
    ],
)
@pytest.mark.parametrize("rows", [pd.DataFrame, lambda frame: frame.to_dict("records")])
def test_a_column_that_is_nothing_like_the_training_one_is_reported(name, cells, finding, rows):
    frame = pd.DataFrame(
        {
            "age": AGES,
            "noise": NOISE,
            "day": DAYS,
            "c": repeated("a", "b"),
            "t": repeated("one word", "two"),
        }
    )
    encoding = Encoding.fit(
        infer_schema(as_table(frame, frame), Declarations(text=["t"])), "standard"
    )
    encoding(rows(frame.assign(age=AGES[::-1] + 1, day=DAYS + pd.Timedelta(days=900))))
    with pytest.warns(UserWarning, match=f"Column '{name}' .*{finding}") as caught:
        encoding(rows(frame.assign(**{name: cells})))
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(6))
def test_plain_columns_are_decided_as_they_would_be_one_by_one(table_of, monkeypatch, seed):
    random, columns = np.random.default_rng(seed), {}
    for at in range(150):
        x = random.choice([random.normal, random.exponential, random.lognormal])(size=5 + 12 * seed)
        cells = (x * 10.0 ** random.integers(8)).round(random.integers(4)).astype(object)
        cells = np.array([f"{cell:.12g}" for cell in cells], object)
        odd = random.choice(["", "NA", "-1", "-999", "99", "1e7", "0", "0012"], random.integers(3))
        cells[: 2 * len(odd)] = np.repeat(odd, 2)
        columns[random.choice([f"g{at}", f"g{at}_id", f"g{at}_code"], p=[0.8, 0.1, 0.1])] = cells
    fast = infer_schema(table_of(**columns))
    monkeypatch.setattr(schema, "_plain_columns", lambda *_: ())
    slow = infer_schema(table_of(**columns))
    assert (fast.reports, fast.columns) == (slow.reports, slow.columns)
    assert_array_equal(*(Encoding.fit(s, None).matrix(s) for s in (fast, slow)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.needs("os.fork")
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_a_forked_worker_reads_a_frame(library):
    frame = library({"x": NOISE, "c": repeated("a", "b"), "day": list(DAYS.date)})
    encoding = Encoding.fit(infer_schema(as_table(frame, frame.columns)), None)
    X = encoding(frame)
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(encoding(frame), X), daemon=True
    )
    worker.start()
    worker.join(20)
    assert worker.exitcode == 0
