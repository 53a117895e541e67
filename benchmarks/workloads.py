"""The problems that speed is measured on. docs/performance.md says where the data is published."""

import lzma
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets, preprocessing


@dataclass(frozen=True)
class Split:
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


@dataclass(frozen=True)
class Workload:
    data: Callable[[Path], Split]
    estimator: str
    params: dict[str, Any]


def shuffled(X: Any, y: np.ndarray, train: int, test: int) -> Split:
    kept, held, _ = np.split(np.random.default_rng(0).permutation(len(y)), [train, train + test])
    return Split(X[kept], y[kept], X[held], y[held])


def read_sparse(path: Path, features: int) -> tuple[Any, np.ndarray]:
    with lzma.open(path) as text:
        X, y = datasets.load_svmlight_file(text, n_features=features)
    # The peers refuse 64-bit indices.
    return type(X)((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape), y


def read_housing(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(folder / "california_housing.csv", delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


def mnist(folder: Path) -> Split:
    arrays = np.load(folder / "mnist.npz")
    return Split(arrays["X"] / 255, arrays["y"], arrays["X_test"] / 255, arrays["y_test"])


def a9a(folder: Path) -> Split:
    return Split(*read_sparse(folder / "a9a.xz", 123), *read_sparse(folder / "a9a.t.xz", 123))


def w8a(folder: Path) -> Split:
    return shuffled(*read_sparse(folder / "w8a.xz", 300), 44_749, 5_000)


def ijcnn1(folder: Path) -> Split:
    X, y = read_sparse(folder / "ijcnn1.xz", 22)
    X_test, y_test = read_sparse(folder / "ijcnn1.t.xz", 22)
    return Split(X.toarray(), y, X_test.toarray(), y_test)


def cod_rna(folder: Path) -> Split:
    X, y = read_sparse(folder / "cod-rna.xz", 8)
    return shuffled(preprocessing.scale(X.toarray()), y, 49_535, 10_000)


def covtype(folder: Path) -> Split:
    arrays = np.load(folder / "covtype.npz")
    X = preprocessing.minmax_scale(arrays["X"].astype(float))
    return shuffled(X, (arrays["y"] == 2).astype(int), 50_000, 10_000)


def large_covtype(folder: Path, rows: int) -> Split:
    """Class 2 against the rest as ±1, with the same 20,000 test rows at every size."""
    arrays = np.load(folder / "covtype.npz")
    X = preprocessing.minmax_scale(arrays["X"].astype(float))
    split = shuffled(X, np.where(arrays["y"] == 2, 1.0, -1.0), 500_000, 20_000)
    return Split(split.X[:rows], split.y[:rows], split.X_test, split.y_test)


def small_covtype(folder: Path) -> Split:
    whole = covtype(folder)
    return replace(whole, X=whole.X[:6_000], y=whole.y[:6_000])


def housing(folder: Path) -> Split:
    X, y = read_housing(folder)
    return shuffled(preprocessing.scale(X), preprocessing.scale(y), 16_512, 4_128)


def housing_in_dollars(folder: Path) -> Split:
    X, y = read_housing(folder)
    return shuffled(preprocessing.scale(X), y, 4_000, 1_000)


def housing_unscaled(folder: Path) -> Split:
    X, y = read_housing(folder)
    return shuffled(X, preprocessing.scale(y), 4_000, 1_000)


def news20(folder: Path) -> Split:
    X, y = read_sparse(folder / "news20.xz", 62_061)
    return shuffled(preprocessing.normalize(X), y, 13_935, 2_000)


def digits(_: Path) -> Split:
    X, y = datasets.load_digits(return_X_y=True)
    return shuffled(X / 16, y, 1_400, 397)


def many_classes(_: Path) -> Split:
    X, y = datasets.make_classification(
        20_000, 20, n_informative=14, n_classes=30, class_sep=2, flip_y=0, random_state=0
    )
    return shuffled(preprocessing.scale(X), y, 16_000, 4_000)


def few_support(_: Path) -> Split:
    sizes = [60_000, 15_000, 4_000, 700, 300]
    X, y = datasets.make_blobs(sizes, 8, cluster_std=2.2, random_state=0)
    return shuffled(preprocessing.scale(X), y, 70_000, 10_000)


def repeated_rows(_: Path) -> Split:
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (11_000, 6)).astype(float)
    y = X.sum(axis=1) + random.normal(size=len(X)) > 3
    return shuffled(X, y.astype(int), 10_000, 1_000)


def clouds(rows: int, features: int, classes: int, spread: float) -> Callable[[Path], Split]:
    """Unit Gaussians around random centers, with 500 more rows to test on."""

    def draw(_: Path) -> Split:
        random = np.random.default_rng(0)
        centers = spread * random.normal(size=(classes, features))
        y = np.arange(rows + 500) % classes
        X = centers[y] + random.normal(size=(len(y), features))
        return Split(X[:rows], y[:rows], X[rows:], y[rows:])

    return draw


def table(name: str) -> Callable[[Path], Split]:
    """One-hot and standardised, with medians for missing values. A quarter is for testing."""

    def read(folder: Path) -> Split:
        import pandas as pd

        file = folder.parent / "tables" / f"{name}.csv.xz"
        frame = pd.read_csv(file, keep_default_na=False, na_values=[""])
        y, rows = frame.pop(frame.columns[-1]).factorize()[0], len(frame) * 3 // 4
        frame = pd.get_dummies(frame).astype(float)
        X = np.ascontiguousarray(preprocessing.scale(frame.fillna(frame.median())))
        return Split(X[:rows], y[:rows], X[rows:], y[rows:])

    return read


def svc(data: Callable[[Path], Split], **params: Any) -> Workload:
    return Workload(data, "SVC", params)


GROUPS: dict[str, dict[str, Workload]] = {
    "workloads": {
        "mnist": svc(mnist, C=10, gamma=0.02),
        "a9a": svc(a9a, C=1, gamma=0.05),
        "w8a": svc(w8a, C=8, gamma=0.05),
        "ijcnn1": svc(ijcnn1, C=32, gamma=2),
        "cod-rna": svc(cod_rna, C=10, gamma=0.5),
        "covtype": svc(covtype, C=32, gamma=8),
        "housing": Workload(housing, "SVR", {"C": 10, "gamma": 0.5, "epsilon": 0.1}),
        "news20": svc(news20, C=10, kernel="linear"),
        "digits": svc(digits, C=10, gamma=0.25),
        "many-classes": svc(many_classes, C=10, gamma=0.1),
        "few-support": svc(few_support, C=100, gamma=0.1),
    },
    "corners": {
        "large-c": svc(small_covtype, C=2.0**11, gamma=2.0**-3),
        "huge-c": svc(small_covtype, C=2.0**15, gamma=2.0**-7),
        "flat-kernel": svc(small_covtype, C=2.0**15, gamma=2.0**-15),
        "raw-target": Workload(housing_in_dollars, "SVR", {"C": 1e5, "gamma": 0.125}),
        "raw-features": Workload(housing_unscaled, "SVR", {"C": 10, "gamma": 0.125}),
        "tiny-pairs": svc(clouds(1_500, 20, 300, 1.0), C=10, gamma=0.05),
        "hundred-classes": svc(clouds(10_000, 20, 100, 1.0), C=10, gamma=0.05),
        "wide": svc(clouds(1_500, 10_000, 2, 0.03), C=1, gamma=1e-4),
        "embeddings": svc(clouds(8_000, 768, 2, 0.06), C=10, gamma=1 / 768),
        "repeated-rows": svc(repeated_rows, C=10, gamma=0.5),
    },
    "medium": {
        name: svc(table(name))
        for name in ("churn", "jobs", "lending", "page-blocks", "splice", "telco")
    },
    "formulations": {
        "nu-svc-a9a": Workload(a9a, "NuSVC", {"nu": 0.35, "gamma": 0.05}),
        "nu-svr-housing": Workload(housing, "NuSVR", {"nu": 0.5, "C": 10, "gamma": 0.5}),
        "one-class-ijcnn1": Workload(ijcnn1, "OneClassSVM", {"nu": 0.1, "gamma": 2}),
        "probability-ijcnn1": svc(ijcnn1, C=32, gamma=2, probability=True, random_state=0),
    },
}
WORKLOADS = {name: work for group in GROUPS.values() for name, work in group.items()}
