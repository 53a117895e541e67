"""A whole run of gramian-svm-train on a small file, beside merely importing scikit-learn's SVMs."""

import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from benchmarks.comparison import Comparison

REPEATS = 5


def measure(data: Path) -> list[Comparison]:
    """The best of several runs of each, taken in turns so that both meet the same load."""
    trainer = Path(sysconfig.get_path("scripts"), "gramian-svm-train")
    with tempfile.TemporaryDirectory() as folder:
        training = [trainer, data / "heart_scale", Path(folder, "model")]
        importing = [sys.executable, "-c", "import sklearn.svm"]
        runs = [(seconds(training), seconds(importing)) for _ in range(REPEATS)]
    ours, theirs = map(min, zip(*runs, strict=True))
    return [Comparison("Run svm-train on heart_scale", "import sklearn.svm", ours, theirs)]


def seconds(command: list) -> float:
    # An installed package comes compiled to bytecode. In a checkout, the first run compiles it.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)
    return time.perf_counter() - start
