import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from gramian import SVC, KernelRidge, io, load, save
from gramian._cli import main
from gramian.io import read_libsvm_model, write_libsvm

rng = np.random.default_rng(0)
HIDDEN = rng.normal(size=(60, 3))
DENSE = np.c_[HIDDEN * [1, 50, 0.01] + [0, 1000, 3], np.full(60, 7)]
SPARSE = np.c_[HIDDEN * (HIDDEN > 0.3) * [1, 50, 0.01], np.zeros(60), DENSE[:, 1]]
TARGETS = {"svc": np.array([9, 2, 5])[HIDDEN.argmax(axis=1)], "svr": 500 + 30 * HIDDEN.sum(axis=1)}
EXPORT = ["export", "saved", "--to", "libsvm", "-o", "out"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(X, model, flags):
    write_libsvm("data", X, TARGETS[model])
    assert main(f"train data -o saved -C 3 --model {model} {flags}".split()) == 0
    return load("saved").predict(X)


@pytest.mark.parametrize("X", [DENSE, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize("model", TARGETS)
@pytest.mark.parametrize("flags", ["--scale none", "--kernel linear --scale standard"])
def test_an_unscaled_or_linear_model_takes_raw_rows(X, model, flags):
    expected = train(X, model, flags)
    assert main(EXPORT) == 0
    assert not Path("out.range").exists()
    assert read_libsvm_model("out").predict(X) == pytest.approx(expected)


@pytest.mark.skipif(not shutil.which("svm-scale"), reason="needs LIBSVM's programs")
@pytest.mark.parametrize("X", [DENSE, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize("model", TARGETS)
@pytest.mark.parametrize("scale", ["standard", "range"])
def test_other_scaling_goes_to_a_range_file_for_libsvm(capsys, X, model, scale):
    expected = train(X, model, f"--scale {scale}")
    assert main(EXPORT) == 0
    assert "svm-scale -r out.range" in capsys.readouterr().err
    Path("scaled").write_bytes(subprocess.check_output(["svm-scale", "-r", "out.range", "data"]))
    subprocess.run(["svm-predict", "-q", "scaled", "out", "predicted"], check=True)
    assert np.loadtxt("predicted") == pytest.approx(expected, rel=1e-5)


def test_index_zero_is_kept_unless_it_needs_a_range_file(capsys):
    Path("data").write_text("1 0:10\n1 0:11\n2 0:13\n2 0:14\n")
    command = ["train", "data", "-o", "saved", "-C", "9", "--scale", "standard"]
    main(command)
    assert (main(EXPORT), Path("out").exists()) == (2, False)
    assert "index 0" in capsys.readouterr().err
    main([*command, "--kernel", "linear"])
    assert main(EXPORT) == 0
    assert read_libsvm_model("out", zero_based=True).predict([[11.9], [12.1]]).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [(KernelRidge(), [0, 1], "KernelRidge"), (SVC(), ["no", "yes"], "Number the classes")],
)
def test_what_the_format_cannot_hold_is_refused(capsys, model, y, cause):
    save(model.fit([[0], [1]], y), "saved")
    assert (main(EXPORT), Path("out").exists()) == (2, False)
    assert cause in capsys.readouterr().err


def test_the_saved_model_is_never_overwritten():
    expected = train(DENSE, "svc", "")
    assert main([*EXPORT[:-1], "saved"]) == 2
    assert np.array_equal(load("saved").predict(DENSE), expected)


def test_a_table_model_goes_to_onnx_but_not_to_libsvm(shell, customers):
    shell("train train.csv --target churned --ignore spent -C 3 -o saved")
    assert "--to onnx" in shell.refuses("export saved --to libsvm -o out")
    shell("export saved --to onnx -o out")
    assert onnx.load("out") == io.to_onnx(load("saved"))
