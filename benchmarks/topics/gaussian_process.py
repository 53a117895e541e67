"""A Matérn process with a width for each feature and a noise, beside scikit-learn's."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import gaussian_process
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from benchmarks import isolated
from benchmarks.comparison import Comparison
from benchmarks.isolated import beside, under
from benchmarks.topics.ridge import standardised
from benchmarks.workloads import Split
from gramian import GaussianProcessRegressor

SECONDS_ALLOWED, GIGABYTES_ALLOWED = 600, 4


def measure(data: Path) -> list[Comparison]:
    small, whole = (standardised(data, "kin40k", rows) for rows in (2_000, 36_000))
    return [*exact("kin40k", small), *large(whole)]


@dataclass
class Process:
    """Its fit includes the error bars of `rows`. It predicts those, or else its likelihood."""

    kind: type
    rows: np.ndarray | None = None

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        # Of hyperparameters at their bounds, and of estimates.
        warnings.simplefilter("ignore")
        model = self.kind(ConstantKernel() * Matern(np.ones(X.shape[1])) + WhiteKernel()).fit(X, y)
        self.certificate_ = getattr(model, "certificate_", None)
        self.result: Any = model.log_marginal_likelihood_value_
        if self.rows is not None:
            self.result = model.predict(self.rows, return_std=True)

    def predict(self, X: np.ndarray) -> Any:
        return self.result


def exact(name: str, split: Split) -> list[Comparison]:
    ours, theirs = (
        isolated.fit(Process(kind), split)
        for kind in (GaussianProcessRegressor, gaussian_process.GaussianProcessRegressor)
    )
    note = f"log-likelihood {ours.predictions:.5f}, against {theirs.predictions:.5f}"
    return beside(f"Matérn process on 2,000 rows of {name}", "scikit-learn", ours, theirs, note)


def large(split: Split) -> list[Comparison]:
    X, y = split.X_test[-4_000:], split.y_test[-4_000:]
    fit = isolated.fit(Process(GaussianProcessRegressor, X), split)
    mean, std = fit.predictions
    note = f"95% intervals cover {np.mean(abs(y - mean) < 1.96 * std):.1%}"
    note += f"; RMSE {np.sqrt(np.mean((y - mean) ** 2)):.4f}"
    work = "Matérn process on 36,000 rows of kin40k, with error bars for 4,000 more"
    return [
        Comparison(work, "the limit", fit.seconds, SECONDS_ALLOWED, note=note),
        under(work, fit, GIGABYTES_ALLOWED),
    ]
