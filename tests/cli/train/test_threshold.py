from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from onnxruntime import InferenceSession

import gramian
from gramian._auto import model as table_model

CLASSES = "train train.csv --target churned --ignore spent"


@pytest.mark.parametrize("model", ["auto", "svc"])
def test_a_threshold_is_chosen_on_held_out_rows_and_travels_into_onnx(shell, customers, model):
    flags = f"--model {model} --recall 0.95 --cv 3 --test test.csv -o model --report page.html"
    result = shell.json(f"{CLASSES} {flags}")
    threshold, new = result["decision"]["threshold"], customers[120:]
    assert threshold < 0.5
    assert min(result["cv"]["recall"]["yes"], result["test"]["recall"]["yes"]) > 0.85
    assert "(this model)" in Path("page.html").read_text("utf-8")

    found = shell.csv("predict model test.csv --proba --scores")
    reaches = found["probability_yes"].astype(float) >= threshold
    assert (reaches == (found["prediction"] == "yes")).all()
    assert (reaches == (found["score"].astype(float) > 0)).all()
    session = InferenceSession(gramian.io.to_onnx(gramian.load("model")).SerializeToString())
    columns = {name: new[name].to_numpy() for name in result["inputs"]}
    predicted, scores = session.run(["prediction", "scores"], columns)
    assert (predicted == found["prediction"]).all()
    np.testing.assert_allclose(scores, found["score"].astype(float), atol=1e-4)


def test_the_cost_and_precision_are_those_of_the_predictions(shell, customers):
    result = shell.json(f"{CLASSES} -C 1 --positive no --costs 10,1 --test test.csv -o model")
    assert result["decision"]["positive"] == "no"
    predicted = shell.csv("predict model test.csv")["prediction"] == "no"
    truth = customers["churned"][120:].to_numpy() == "no"
    cost = np.mean(10 * (truth & ~predicted) + (predicted & ~truth))
    assert result["test"]["cost"] == pytest.approx(cost)
    assert result["test"]["precision"] == pytest.approx(truth[predicted].mean())


def test_predict_computes_the_probabilities_once(shell, customers, monkeypatch):
    shell(f"{CLASSES} -C 1 --threshold 0.2 -o model")
    monkeypatch.setattr(table_model, "pair_values", spy := Mock(wraps=table_model.pair_values))
    assert len(shell.csv("predict model test.csv --proba --scores")) == 4
    assert spy.call_count == 1


def test_libsvm_s_format_cannot_hold_a_threshold(shell):
    X = np.random.default_rng(0).normal(size=(60, 2))
    np.savez("rows.npz", X=X, y=X[:, 0] > 0)
    shell("train rows.npz -C 1 --threshold 0.2 -o model")
    assert "at least 0.2" in shell("show model")[0]
    assert "has a threshold" in shell.refuses("export model --to libsvm -o model.libsvm")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--threshold 1", "between 0 and 1"),
        ("--recall 90", "at most 1"),
        ("--costs 10", "two positive numbers"),
        ("--costs inf,1", "two positive numbers"),
        ("--threshold 0.2 --recall 0.9", "only one"),
        ("--positive maybe", "not 'maybe'"),
        ("--target plan --recall 0.9", "two classes, not to 3"),
        ("--target income --recall 0.9", "two classes, not to regression"),
    ],
)
def test_a_threshold_that_cannot_be_set_is_refused(shell, customers, flags, cause):
    assert cause in shell.refuses(f"{CLASSES} {flags}")
