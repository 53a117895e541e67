"""Searches and leave-one-out beside their peers, which have all cores too."""

import importlib.util
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import preprocessing, svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, LeaveOneOut, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import gramian
from benchmarks import workloads
from benchmarks.comparison import Comparison
from gramian.io import read_libsvm

# Work is repeated while its runs together have taken less than this many seconds.
SECONDS_TO_REPEAT = 3.0
#: Each set's file and test file.
COMMAND_SETS = {
    "svmguide1": ("svmguide1", "svmguide1.t.xz"),
    "ijcnn1": ("ijcnn1.xz", "ijcnn1.t.xz"),
}


@dataclass(frozen=True)
class Grid:
    """Six values of C and five of γ, in steps of four, with the best pair inside."""

    name: str
    estimator: str
    rows: workloads.Split
    least_C: float
    least_gamma: float

    @property
    def values(self) -> dict[str, Any]:
        steps = 4.0 ** np.arange(6)
        return {"C": self.least_C * steps, "gamma": self.least_gamma * steps[:5]}

    def search(self, kind: type, library: Any, **options: Any) -> tuple[float, Any]:
        """The seconds, and each candidate's mean score."""
        search = kind(getattr(library, self.estimator)(), self.values, refit=False, **options)
        seconds, _ = timed(lambda: search.fit(self.rows.X, self.rows.y))
        return seconds, search.cv_results_["mean_test_score"]


def measure(data: Path) -> list[Comparison]:
    return [
        *(comparison for grid in grids(data) for comparison in grid_search(grid)),
        leave_one_out_svc(data),
        *leave_one_out_ridge(data),
        *(train_command(data, name) for name in COMMAND_SETS),
        honest_score(data),
    ]


def grids(data: Path) -> list[Grid]:
    ijcnn1, housing = workloads.ijcnn1(data), workloads.housing(data)
    return [
        Grid("svmguide1", "SVC", svmguide1(data, 3_089), 1 / 4, 1 / 32),
        Grid("ijcnn1", "SVC", workloads.shuffled(ijcnn1.X, ijcnn1.y, 10_000, 0), 1 / 4, 1 / 32),
        Grid("housing", "SVR", workloads.shuffled(housing.X, housing.y, 5_000, 0), 1 / 16, 1 / 128),
    ]


def svmguide1(data: Path, rows: int) -> workloads.Split:
    X, y = read_libsvm(data / "svmguide1")
    return workloads.shuffled(preprocessing.minmax_scale(X.toarray(), (-1, 1)), y, rows, 0)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The best time, and the result."""
    times: list[float] = []
    while sum(times) < SECONDS_TO_REPEAT:
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def faster_peer(grid: Grid) -> tuple[str, Any]:
    """By a search of the grid's diagonal on one fold, which also starts the worker processes."""
    peers = {"scikit-learn": svm}
    if importlib.util.find_spec("sklearnex"):
        peers["intelex"] = importlib.import_module("sklearnex.svm")
    pairs = zip(grid.values["C"][1:], grid.values["gamma"], strict=True)
    diagonal = [{"C": [C], "gamma": [gamma]} for C, gamma in pairs]
    fold = [np.split(np.arange(len(grid.rows.y)), [len(grid.rows.y) * 4 // 5])]

    def seconds(name: str) -> float:
        model = getattr(peers[name], grid.estimator)()
        search = GridSearchCV(model, diagonal, cv=fold, refit=False, n_jobs=-1)
        results = search.fit(grid.rows.X, grid.rows.y).cv_results_
        return float((results["mean_fit_time"] + results["mean_score_time"]).sum())

    return (name := min(peers, key=seconds)), peers[name]


def grid_search(grid: Grid) -> list[Comparison]:
    ours, scores = grid.search(gramian.KernelSearchCV, gramian)
    work, comparisons = f"6 C × 5 γ × 5 folds, {len(grid.rows.y):,} rows of {grid.name}", []
    for name, library in (faster_peer(grid), ("Gramian", gramian)):
        theirs, their_scores = grid.search(GridSearchCV, library, n_jobs=-1)
        note = f"mean scores differ by up to {np.abs(scores - their_scores).max():.1e}"
        comparisons.append(Comparison(work, f"GridSearchCV around {name}", ours, theirs, note=note))
    return comparisons


def leave_one_out_svc(data: Path) -> Comparison:
    rows, settings = svmguide1(data, 2_000), {"C": 2, "gamma": 2}
    ours, labels = timed(lambda: gramian.leave_one_out(gramian.SVC(**settings), rows.X, rows.y))
    theirs, their_labels = timed(
        lambda: cross_val_predict(svm.SVC(**settings), rows.X, rows.y, cv=LeaveOneOut(), n_jobs=-1)
    )
    work = "Leave-one-out SVC, 2,000 rows of svmguide1"
    note = f"{np.count_nonzero(labels != their_labels)} predictions differ"
    return Comparison(work, "cross_val_predict", ours, theirs, note=note)


def leave_one_out_ridge(data: Path) -> list[Comparison]:
    if not importlib.util.find_spec("himalaya"):
        return []
    from himalaya.kernel_ridge import KernelRidgeCV

    housing = workloads.housing(data)
    X, y = housing.X[:3_000], housing.y[:3_000]
    alphas, gamma = np.geomspace(1e-4, 1e2, 30), 1 / 8
    search = gramian.KernelSearchCV(
        gramian.KernelRidge(kernel="rbf", gamma=gamma),
        {"alpha": alphas},
        cv="loo",
        scoring="neg_mean_squared_error",
    )
    ours, _ = timed(lambda: search.fit(X, y))
    peer = KernelRidgeCV(alphas, "rbf", {"gamma": gamma}, cv=5, warn=False)
    theirs, _ = timed(lambda: peer.fit(X, y))
    work = "Leave-one-out ridge, 3,000 rows of housing, 30 penalties"
    return [Comparison(work, "himalaya's five folds", ours, theirs)]


def train_command(data: Path, name: str) -> Comparison:
    """The whole command, from the start of Python to the test score, beside five bare fits."""
    train, test = (data / file for file in COMMAND_SETS[name])
    command = [sys.executable, "-m", "gramian", "train", train, "--test", test, "--json"]
    ours, done = timed(lambda: subprocess.run(command, capture_output=True, check=True))
    results = json.loads(done.stdout)
    chosen = {key: results["parameters"][key] for key in ("C", "gamma")}
    X, y = read_libsvm(train)
    X = preprocessing.scale(X.toarray())
    one_fit, _ = timed(lambda: svm.SVC(**chosen).fit(X, y))
    return Comparison(
        f"gramian train with no flags but --test, on {name}",
        "5 × one scikit-learn fit at the chosen values",
        ours,
        5 * one_fit,
        note=f"test accuracy {results['test']['accuracy']:.2%} with {results['flags']}",
    )


def honest_score(data: Path) -> Comparison:
    """What it costs to seek copies, to calibrate, and to score with other candidates."""
    file = data / COMMAND_SETS["svmguide1"][0]
    command = [sys.executable, "-m", "gramian", "train", file, "--json"]
    runs = (subprocess.run(command, capture_output=True, check=True) for _ in range(3))
    ours = min(json.loads(done.stdout)["cv"]["seconds"] for done in runs)
    X, y = read_libsvm(file)
    X, model = X.toarray(), make_pipeline(preprocessing.StandardScaler(), gramian.SVC())
    folds = StratifiedKFold(5, shuffle=True, random_state=0)

    def winner() -> Any:
        best = gramian.KernelSearchCV(model, cv=folds, refit=False).fit(X, y).best_params_
        return cross_val_predict(clone(model).set_params(**best), X, y, cv=folds)

    work = "gramian train's tuning and scores on svmguide1"
    return Comparison(work, "1.5 × a search and its winner's folds", ours, 1.5 * timed(winner)[0])
