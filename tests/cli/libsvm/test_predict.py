from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from gramian.io import read_libsvm_model, write_libsvm_model

# LIBSVM stops its iteration for the probabilities of three or more classes about this early.
COUPLING = 5e-3
FLAGS = [(s, t, b) for s in range(5) for t in range(5) for b in (0, 1) if (s, b) != (2, 1)]


def table(path):
    return np.loadtxt(path, comments="label", ndmin=2)


def assert_same_predictions(ours, theirs, arguments):
    """Both programs print the same, and write the same."""
    assert ours(f"svm-predict {arguments} a") == theirs(f"svm-predict {arguments} b")
    assert table("a")[:, 0] == pytest.approx(table("b")[:, 0], abs=1e-9)
    assert table("a")[:, 1:] == pytest.approx(table("b")[:, 1:], abs=COUPLING)
    if table("b").shape[1] > 1:
        assert Path("a").read_text().splitlines()[0] == Path("b").read_text().splitlines()[0]


@pytest.mark.parametrize(("s", "t", "b"), FLAGS)
def test_model_files_cross_in_both_directions(ours, theirs, write_data, s, t, b):
    X = write_data(precomputed=t == 4)
    for trainer in (ours, theirs):
        assert trainer(f"svm-train -s {s} -t {t} -b {b} -n 0.53 -g 0.125 -r 0.25 train")[0] == 0
        for wanted in range(b + 1):
            assert_same_predictions(ours, theirs, f"-b {wanted} test train.model")
        model = read_libsvm_model("train.model")
        write_libsvm_model("copy", model)
        theirs("svm-predict test copy c")
        assert model.predict(X) == pytest.approx(table("c")[:, 0], abs=1e-9)
        if s < 2 and b:
            order = np.argsort([7, -2, 30, 4])
            assert model.predict_proba(X) == pytest.approx(table("a")[:, 1:][:, order], abs=1e-6)
        elif s >= 2:
            assert model.predict(X) == pytest.approx(table("b")[:, 0], abs=1e-9)


@pytest.mark.parametrize("labels", [(1, -1), (-1, 1), (0, 5), (5, 0), (2, 3, 1), (3, 2, 1)])
def test_labels_may_come_in_any_order(ours, theirs, write_data, labels):
    X = write_data(labels)
    theirs("svm-train -b 1 train")
    model = read_libsvm_model("train.model")
    assert_same_predictions(ours, theirs, "test train.model")
    assert model.predict(csr_array(X)).tolist() == table("b")[:, 0].tolist()
    assert_same_predictions(ours, theirs, "-b 1 test train.model")
    order = np.argsort(np.loadtxt("b", str, max_rows=1)[1:].astype(int))
    assert model.predict_proba(X) == pytest.approx(table("b")[:, 1:][:, order], abs=COUPLING)


@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("t", [0, 2])
@pytest.mark.parametrize("text", ["1\n2 2:1\n", "1 0:1 2:1\n2 9:1\n", "1 1:1 2000000000:1\n2\n"])
def test_test_rows_may_use_other_indices(ours, theirs, write_data, base, t, text):
    write_data(base=base)
    Path("test").write_text(text)
    ours(f"svm-train -s 3 -t {t} train")
    assert ours("svm-predict test train.model a")[0] == 0
    theirs("svm-predict test train.model b")
    assert table("a") == pytest.approx(table("b"))


@pytest.mark.parametrize(
    "arguments",
    [
        *["", "test train.model", "-z test train.model out", "-b x test train.model out"],
        *["absent train.model out", "test absent out", "test train.model no/folder"],
        *["-b 1 test train.model out", "-q test train.model out"],
    ],
)
def test_exit_codes_and_messages_are_libsvms(ours, theirs, write_data, arguments):
    write_data()
    ours("svm-train train")
    (code, out, err), expected = (run(f"svm-predict {arguments}") for run in (ours, theirs))
    assert (code, out.split("\n")[0], err) == (expected[0], expected[1].split("\n")[0], expected[2])


def test_a_failure_names_the_cause_and_spares_every_file(ours, write_data):
    write_data(precomputed=True)
    ours("svm-train -t 4 train")
    Path("narrow").write_text("1 0:1 1:0.5\n")
    Path("out").write_text("earlier")
    before = {file: file.read_text() for file in Path().iterdir()}
    for arguments, cause in {
        "train.model test out": "Wrong input format at line 1",
        "test train out": "train, line 1: '7' is not a setting of a LIBSVM model.\ncan't open",
        "narrow train.model out": "the rows end at index 1",
        "test train.model train.model": "would overwrite an input",
    }.items():
        code, _, err = ours(f"svm-predict {arguments}")
        assert code == 1
        assert cause in err
    assert {file: file.read_text() for file in Path().iterdir()} == before


def test_density_marks_give_a_one_class_model_probabilities(ours):
    Path("model").write_text(
        "svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 0\n"
        "prob_density_marks -5 -4 -3 -2 -1 1 2 3 4 5\nSV\n1 1:1 \n"
    )
    Path("test").write_text("1 1:-9\n1 1:-3.5\n1 1:0.5\n1 1:9\n")
    assert ours("svm-predict -b 1 test model out")[1] == "Accuracy = 50% (2/4) (classification)\n"
    expected = "label normal outlier\n-1 0.001 0.999\n-1 0.2 0.8\n1 0.5 0.5\n1 0.999 0.001\n"
    assert Path("out").read_text() == expected
