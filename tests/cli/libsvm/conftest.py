import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gramian._cli.libsvm import predict, scale, train

MAINS = {"svm-train": train.main, "svm-predict": predict.main, "svm-scale": scale.main}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ours(capsys):
    """Runs a command line, and returns its exit code, standard output and standard error."""

    def run(command):
        program, *arguments = command.split()
        return MAINS[program](arguments), *capsys.readouterr()

    return run


@pytest.fixture
def theirs():
    """The same with LIBSVM's own programs."""
    if not all(map(shutil.which, MAINS)):
        pytest.skip("needs LIBSVM's programs")

    def run(command):
        done = subprocess.run(command.split(), capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.fixture
def write_data():
    """Writes the files 'train' and 'test', and returns the test rows as an estimator takes them."""

    def write(labels=(7, -2, 30, 4), precomputed=False, base=1):
        rng = np.random.default_rng(0)
        classes = np.r_[: len(labels), rng.integers(len(labels), size=100 - len(labels))]
        # Away from the origin, since a linear one-class SVM would otherwise have w = 0.
        X = (2 * np.eye(5)[classes] + rng.normal(0.7, 0.7, size=(100, 5))).round(3)
        X[rng.random(X.shape) < 0.15] = 0
        if precomputed:
            X = np.exp(-0.2 * np.square(X[:, None] - X[:70]).sum(axis=2))
        lines = [
            f"{labels[own]} "
            + f"0:{number} " * precomputed
            + " ".join(f"{i}:{value}" for i, value in enumerate(row, base) if value)
            + "\n"
            for number, (own, row) in enumerate(zip(classes, X, strict=True), 1)
        ]
        Path("train").write_text("".join(lines[:70]))
        Path("test").write_text("".join(lines[70:]))
        return X[70:]

    return write
