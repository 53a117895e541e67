"""Small fits, loops of them, many targets and linear data, beside scikit-learn."""

import statistics
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn import datasets, kernel_ridge, model_selection, preprocessing, svm
from sklearn.feature_selection import RFE

import gramian
from benchmarks.comparison import Comparison, in_turns

PEER = SimpleNamespace(**vars(svm), KernelRidge=kernel_ridge.KernelRidge)
GRID = {"C": [0.1, 1, 10, 100], "gamma": [0.001, 0.01, 0.1, 1]}
#: Takes a library, prepares what is not timed, and returns the call to time.
Job = Callable[[Any], Callable[[], object]]
Data = tuple[np.ndarray, np.ndarray]


def measure(data: Path) -> list[Comparison]:
    with warnings.catch_warnings(action="ignore"):
        found = [
            Comparison(
                work, "scikit-learn", *1e3 * np.array(in_turns(job(gramian), job(PEER))), "ms"
            )
            for work, job in jobs(data).items()
        ]
    ours, theirs = (
        statistics.geometric_mean(own)
        for own in zip(*((c.ours, c.theirs) for c in found), strict=True)
    )
    return [*found, Comparison("Geometric mean", "scikit-learn", ours, theirs, "ms")]


def jobs(data: Path) -> dict[str, Job]:
    iris, wine, cancer, diabetes = map(bundled, ("iris", "wine", "breast_cancer", "diabetes"))
    many, linear = linear_targets(1_500, 500, 5_000), {"kernel": "linear"}
    return {
        "`SVC`, 50 rows": fit(clouds(50, 10, 2), "SVC"),
        "`SVC`, iris": fit(iris, "SVC"),
        "`SVC` with probabilities, wine": fit(wine, "SVC", probability=True),
        "Linear `SVC`, breast cancer": fit(cancer, "SVC", **linear),
        "`SVR`, diabetes": fit(diabetes, "SVR"),
        "`KernelRidge`, diabetes": fit(diabetes, "KernelRidge", kernel="rbf"),
        "`OneClassSVM`, 300 rows": fit(clouds(300, 10, 1), "OneClassSVM", nu=0.1),
        "`SVC`, 400 rows in 6 classes": fit(clouds(400, 20, 6), "SVC"),
        "`SVC`, 2,500 rows in 6 classes": fit(clouds(2_500, 20, 6), "SVC"),
        "`SVC`, 1,000 rows": fit(clouds(1_000, 20, 2), "SVC"),
        "30 permutations, 60 × 2,000": loop(permutations, clouds(60, 2_000, 2), **linear),
        "`LeaveOneOut`, iris": loop(leave_one_out, iris),
        "`RFE`, 200 × 200": loop(elimination, clouds(200, 200, 2), **linear),
        "`GridSearchCV`, wine": loop(grid, wine),
        "Ridge, 5,000 targets": fit(many, "KernelRidge", alpha=100),
        "Ridge, 5,000 targets: predict 500 rows": predict(many, "KernelRidge", 500, alpha=100),
        "Ridge, 200 × 100,000": fit(linear_targets(200, 100_000, 1), "KernelRidge"),
        "Linear `SVC`: predict 20,000 rows": predict(clouds(2_000, 50, 5), "SVC", 20_000, **linear),
        "`SVC`: predict one row": predict(cancer, "SVC", 1),
        "`LinearSVC`, 100,000 rows of covtype": fit(covtype(data, 100_000), "LinearSVC"),
    }


def fit(data: Data, name: str, **params: Any) -> Job:
    return lambda library: lambda: getattr(library, name)(**params).fit(*data)


def predict(data: Data, name: str, rows: int, **params: Any) -> Job:
    def job(library: Any) -> Callable[[], object]:
        model, X = fit(data, name, **params)(library)(), data[0][np.arange(rows) % len(data[0])]
        return lambda: model.predict(X)

    return job


def loop(call: Callable[..., object], data: Data, **params: Any) -> Job:
    return lambda library: lambda: call(library.SVC(**params), *data)


def permutations(model: Any, X: np.ndarray, y: np.ndarray) -> object:
    return model_selection.permutation_test_score(model, X, y, n_permutations=30)


def leave_one_out(model: Any, X: np.ndarray, y: np.ndarray) -> object:
    return model_selection.cross_val_score(model, X, y, cv=model_selection.LeaveOneOut())


def elimination(model: Any, X: np.ndarray, y: np.ndarray) -> object:
    return RFE(model, n_features_to_select=10, step=2).fit(X, y)


def grid(model: Any, X: np.ndarray, y: np.ndarray) -> object:
    return model_selection.GridSearchCV(model, GRID).fit(X, y)


def clouds(rows: int, features: int, classes: int) -> Data:
    random, y = np.random.default_rng(0), np.arange(rows) % classes
    centers = random.normal(size=(classes, features)) * 2 / features**0.5
    return centers[y] + random.normal(size=(rows, features)), y


def linear_targets(rows: int, features: int, targets: int) -> Data:
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, features))
    return X, X[:, :50] @ random.normal(size=(50, targets)) + 5 * random.normal(
        size=(rows, targets)
    )


def bundled(name: str) -> Data:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return preprocessing.scale(X), preprocessing.scale(y) if name == "diabetes" else y


def covtype(data: Path, rows: int) -> Data:
    arrays = np.load(data / "covtype.npz")
    kept = np.random.default_rng(0).permutation(len(arrays["y"]))[:rows]
    return preprocessing.scale(arrays["X"][kept].astype(float)), arrays["y"][kept] == 2
