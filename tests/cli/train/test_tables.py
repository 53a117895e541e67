"""`train` on tables."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics, svm
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from gramian import load

CHURN = "train train.csv --target churned --ignore spent"


def expert(estimator):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = (numbers, ["age", "income"]), (OneHotEncoder(), ["plan"])
    return make_pipeline(make_column_transformer(*columns), estimator)


def test_a_table_gives_the_model_and_the_scores_of_scikit_learns_pipeline(shell, customers):
    results = shell.json(f"{CHURN} -C 3 --test test.csv -o m")
    train, test = customers[:120], customers[120:]
    reference = expert(svm.SVC(C=3, tol=1e-8)).fit(train, train.churned)
    predicted, values = reference.predict(test), reference.decision_function(test)
    assert_allclose(load("m").decision_function(test), values, atol=1e-5)
    recalls = metrics.recall_score(test.churned, predicted, average=None)
    assert results["test"] == {
        "rows": 60,
        "accuracy": pytest.approx(np.mean(predicted == test.churned)),
        "balanced_accuracy": pytest.approx(recalls.mean()),
        "auc": pytest.approx(metrics.roc_auc_score(test.churned, values)),
        "recall": pytest.approx({"no": recalls[0], "yes": recalls[1]}),
        "baseline": {"accuracy": pytest.approx(np.mean(test.churned == train.churned.mode()[0]))},
    }


def test_cross_validation_fits_all_preprocessing_within_each_fold(shell, customers):
    # Only a fold that trains on this row may let it set the scale.
    customers.loc[0, "income"] = 250_000
    (train := customers[:120]).to_csv("train.csv", index=False)
    cv = shell.json(f"{CHURN} -C 3 --cv 4 --seed 7 --metric roc_auc --class-weight balanced")["cv"]
    values = cross_val_predict(
        expert(svm.SVC(C=3, tol=1e-8, class_weight="balanced")),
        train,
        train.churned,
        cv=StratifiedKFold(4, shuffle=True, random_state=7),
        method="decision_function",
    )
    assert cv["accuracy"] == pytest.approx(np.mean((values > 0) == (train.churned == "yes")))
    assert cv["score"] == pytest.approx(metrics.roc_auc_score(train.churned, values))
    assert (cv["metric"], cv["folds"], cv["candidates"]) == ("auc", 4, 1)


def test_every_column_is_accounted_for_and_an_identifier_is_left_out(shell, customers):
    out, err = shell(f"{CHURN} -C 1 -o m")
    rows = [line.split("  ") for line in out.partition("\n\n")[0].splitlines()[1:]]
    assert [[cell.strip() for cell in row if cell][:2] for row in rows] == [
        ["id", "left out"],
        ["age", "number"],
        ["income", "number"],
        ["plan", "category"],
        ["spent", "left out"],
        ["churned", "target"],
    ]
    assert err.count("Warning: Column 'id' is left out") == 1
    assert "age, income, plan" in shell("show m")[0]


def test_a_loaded_model_takes_frames_and_dicts_in_any_order(shell, customers):
    shell(f"{CHURN} -C 3 --probability -o m")
    model, rows = load("m"), customers[120:]
    expected = shell.csv("predict m test.csv")["prediction"]
    records = rows[["plan", "income", "age"]].to_dict("records")
    for data in (rows, rows.iloc[:, ::-1], pl.read_csv("test.csv"), records):
        assert_array_equal(model.predict(data), expected)
        assert_array_equal(model.predict_proba(data), model.predict_proba(rows))
    assert pickle.loads(pickle.dumps(model)).predict(records[0]).tolist() == [expected[0]]
    assert (model.n_features_in_, model.classes_.tolist()) == (3, ["no", "yes"])
    with pytest.raises(ValueError, match="no column 'income'"):
        model.predict([{"age": 30, "plan": "pro"}])


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["2", "10"], [2, 10]),
        (["False", "True"], [False, True]),
        (["007", "8"], ["007", "8"]),
        (["+1", "-1"], ["+1", "-1"]),
    ],
)
def test_labels_come_back_as_they_were_written(shell, written, classes):
    Path("t.csv").write_text("x,y\n" + f"0.5,{written[0]}\n1.5,{written[1]}\n" * 3)
    assert shell.json("train t.csv --target y -C 9 --test t.csv -o m")["test"]["accuracy"] == 1
    assert shell.csv("predict m t.csv")["prediction"].tolist() == written * 3
    assert load("m").predict([{"x": 0.5}, {"x": 1.5}]).tolist() == classes


@pytest.mark.parametrize("labels", [[False, True], [-1.0, 1.0], [3, 7]])
def test_parquets_labels_keep_their_value(shell, labels):
    table = pl.DataFrame({"x": [0.5, 1.5] * 3, "y": labels * 3})
    table.write_parquet("t.parquet")
    results = shell.json("train t.parquet --target y -C 9 --test t.parquet -o m")
    assert (results["test"]["accuracy"], load("m").predict(table).tolist()) == (1, labels * 3)


@pytest.mark.parametrize(("values", "model"), [(20, "svc"), (21, "svr")])
def test_many_whole_numbers_in_a_table_are_quantities(shell, values, model):
    y = np.arange(200) % values
    pd.DataFrame({"x": y / 7, "y": y}).to_csv("t.csv", index=False)
    assert shell.json("train t.csv --target y -C 1")["parameters"]["model"] == model


def test_a_weight_counts_as_copies_of_its_row(shell, customers):
    table = customers[:60].dropna().assign(w=lambda rows: rows.index % 3 + 1)
    table.to_csv("weighted.csv", index=False)
    table.loc[table.index.repeat(table.w)].to_csv("copies.csv", index=False)
    flags = "--target churned -C 2 --scale none --ignore id,income --ignore spent"
    weighted = shell.json(f"train weighted.csv {flags} --weight w --test weighted.csv -o one")
    copied = shell.json(f"train copies.csv {flags} --ignore w --test copies.csv -o other")
    values = (load(name).decision_function(table) for name in ("one", "other"))
    assert_allclose(*values, atol=1e-6)
    for name in ("accuracy", "auc", "recall", "baseline"):
        assert weighted["test"][name] == pytest.approx(copied["test"][name])


def test_group_folds_expose_a_model_that_only_recognises_its_groups(shell):
    rng, person = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    table = pd.DataFrame(rng.normal(size=(40, 4))[person] + rng.normal(0, 0.01, (160, 4)))
    table.add_prefix("x").assign(person=person, ill=person % 2).to_csv("t.csv", index=False)
    command = "train t.csv --target ill -C 100 --gamma 1"
    assert shell.json(f"{command} --ignore person --cv 5 --shuffle")["cv"]["accuracy"] > 0.95
    assert shell.json(f"{command} --group person")["cv"]["accuracy"] < 0.7


def test_time_folds_expose_a_model_that_only_interpolates(shell):
    days = np.random.default_rng(0).permutation(120)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    table = pd.DataFrame({"day": dates, "x": days / 7, "y": np.sin(days / 9)})
    table.to_csv("t.csv", index=False)
    command = "train t.csv --target y -C 10 --gamma 10"
    assert shell.json(f"{command} --ignore day --cv 5")["cv"]["r2"] > 0.9
    assert shell.json(f"{command} --time day")["cv"]["r2"] < 0.5


def test_text_and_numbered_categories_are_read_as_told(shell):
    rng = np.random.default_rng(0)
    mood, shop = rng.choice(["great", "awful"], 80), rng.integers(1, 4, 80)
    notes = [f"{word} item{number}" for number, word in enumerate(mood)]
    pd.DataFrame({"note, free": notes, "shop": shop, "y": mood}).to_csv("t.csv", index=False)
    results = shell.json("train t.csv --target y --text 'note, free' --categorical shop -C 9 -o m")
    assert [column["kind"] for column in results["columns"]] == ["text", "category", "target"]
    assert load("m").predict({"note, free": "simply AWFUL", "shop": 2}).tolist() == ["awful"]


def test_a_kernel_reads_columns_by_name_in_every_fold(shell):
    rng = np.random.default_rng(0)
    marked = np.arange(60) % 2
    seqs = ["".join(rng.choice(list("ACGT"), 12)) + "GATTACA" * mark for mark in marked]
    pd.DataFrame({"x": rng.normal(size=60), "seq": seqs, "y": marked}).to_csv("t.csv", index=False)
    kernel = """--kernel 'spectrum(5).on("seq") + 0.1 * gaussian(sigma=2).on("x")'"""
    assert shell.json(f"train t.csv --target y {kernel} -o m")["cv"]["accuracy"] > 0.95
    rows = [{"x": 0, "seq": "CCGATTACACC"}, {"x": 0, "seq": "CCCCCCCC"}]
    assert load("m").predict(rows).tolist() == [1, 0]
    assert "spectrum(length=5).on('seq')" in shell("show m")[0]


@pytest.mark.parametrize("flags", ["", "--cv 3"])
def test_a_rare_class_that_is_never_predicted_gets_a_warning(shell, flags):
    x = np.random.default_rng(0).normal(size=100)
    table = pd.DataFrame({"x": x, "y": np.where(np.arange(100) % 20, "fine", "fraud")})
    table.to_csv("t.csv", index=False)
    command = f"train t.csv --target y -C 1 {flags}"
    assert "class 'fraud' is never predicted" in shell(command)[1]
    assert "never predicted" not in shell(f"{command} --class-weight balanced")[1]


def test_rows_without_a_target_are_counted_and_left_out(shell, customers):
    customers.loc[[3, 9], "churned"] = None
    customers.to_csv("train.csv", index=False)
    out, err = shell(f"{CHURN} -C 1 --json")
    assert json.loads(out)["rows"] == 178
    assert "Left out 2 rows of 180" in err


def test_lasso_names_the_columns_that_it_uses(shell, customers):
    customers.assign(noise=np.sin(customers.index)).to_csv("train.csv", index=False)
    results = shell.json("train train.csv --target spent --ignore churned --model lasso --alpha .1")
    assert list(results["largest_coefficients"])[:2] == ["age", "plan=pro"]
    assert "noise" not in results["largest_coefficients"]


@pytest.mark.parametrize(
    "flags",
    ["--target churned", "--target spent -C 1 --test test.csv", "--model one-class"],
)
def test_the_report_describes_the_run(shell, customers, flags):
    results = shell.json(f"train train.csv {flags} --report page.html")
    page = Path("page.html").read_text()
    for text in (
        f"gramian train train.csv {flags}",
        "identifies its rows",
        results.get("flags", ""),
    ):
        assert text in page


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("", "with --target. train.csv has 'id', 'age'"),
        ("--target churnd", "Did you mean 'churned'?"),
        ("--target churned --ignore id,incme", "Did you mean 'income'?"),
        ("--target id", "120 different values in 120 rows, such as 'C0000'"),
        ("--target churned --weight churned", "is the target"),
        ("--target churned --weight plan", "line 2, column 'plan'"),
        ("--target churned --model svr", "line 2, column 'churned'"),
        ("--target churned --test stray.csv", "stray.csv, line 3, column 'income': '4O'"),
        ("--target churned --test bare.csv", "bare.csv has no column 'churned'"),
        ("--target churned --test example:iris", "is not a table"),
        ("--target churned --kernel 'linear().on(\"aeg\")'", "Did you mean 'age'?"),
        ("--target churned --time income --cv loo", "would train on later rows"),
        ("--target churned --group plan --cv 4", "at least 4 groups"),
        ("--target churned --report train.csv", "would overwrite an input"),
        ("--target churned --report m -o m", "would both be written"),
        ("--target churned --report absent/page.html", "No such file"),
    ],
)
def test_bad_input_gets_one_message_before_any_training(shell, customers, flags, complaint):
    customers[:2].assign(income=["1", "4O"]).to_csv("stray.csv", index=False)
    customers.drop(columns="churned").to_csv("bare.csv", index=False)
    assert complaint in shell.refuses(f"train train.csv {flags}")


def test_a_numbered_target_that_is_declared_categorical_sets_classes(shell):
    Path("t.csv").write_text("x,shop\n" + "".join(f"{n / 7},{n // 2}\n" for n in range(12)))
    for flags, model in (("", "svr"), ("--categorical shop", "svc")):
        assert shell.json(f"train t.csv --target shop -C 1 {flags}")["parameters"]["model"] == model


def test_a_count_that_is_declared_numeric_is_a_feature_even_as_the_time(shell):
    Path("t.csv").write_text("run,a,y\n" + "".join(f"{n},{n % 3},{n / 3}\n" for n in range(30)))
    for flags, features in (("", 1), ("--numeric run", 2), ("--numeric run --time run", 2)):
        assert shell.json(f"train t.csv --target y -C 1 {flags}")["features"] == features


def test_one_class_does_not_learn_the_totals(shell):
    Path("t.csv").write_text("shop,sales\na,1\nb,2\na,4\nTotal,7\n")
    assert shell.json("train t.csv --model one-class -o m")["rows"] == 3
    assert "The model holds" in shell("verify m t.csv")[0]


@pytest.mark.parametrize("kernel", ["linear", "cosine"])
def test_one_class_is_not_scaled_around_the_origin_it_is_parted_from(shell, customers, kernel):
    command = f"train train.csv --model one-class --ignore plan,churned --kernel {kernel} --nu 0.2"
    found = shell.json(f"{command} --test train.csv")
    assert found["certificate"]["converged"]
    assert found["test"]["inside"] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("flag", ["--group", "--time", "--weight"])
def test_an_empty_name_is_not_taken_for_no_flag(shell, customers, flag):
    assert "no column ''" in shell.refuses(f"train train.csv --target churned -C 1 {flag} ''")


def test_rows_without_a_header_are_scored_and_verified_in_the_training_order(shell, customers):
    customers[:120].to_csv("bare.csv", index=False, header=False)
    named, bare = (shell.json(f"{CHURN} -C 1 --test {n}.csv -o m") for n in ("train", "bare"))
    assert bare["test"] == named["test"]
    assert "The model holds" in shell("verify m bare.csv")[0]


def test_a_test_table_without_a_header_does_not_lend_an_input_as_its_target(shell, customers):
    table = customers[["spent", "income", "age"]].dropna()
    table.to_csv("t.csv", index=False, header=False)
    table.drop(columns="spent").to_csv("inputs.csv", index=False, header=False)
    assert "no column 'column1'" in shell.refuses("train t.csv --target 1 -C 1 --test inputs.csv")
