"""Ridge on 5,000 centers: beside scikit-learn, and on ten times the rows."""

from pathlib import Path

import numpy as np
from sklearn import kernel_approximation, linear_model, pipeline

from benchmarks import isolated
from benchmarks.comparison import Comparison
from benchmarks.workloads import Split, large_covtype
from gramian import KernelRidge

ALPHA, GAMMA, CENTERS = 0.01, 8, 5_000


def measure(data: Path) -> list[Comparison]:
    """The same seed gives both sides the same centers."""
    small, large = (large_covtype(data, rows) for rows in (50_000, 500_000))
    model = KernelRidge(
        ALPHA, kernel="rbf", gamma=GAMMA, fit_intercept=True, n_centers=CENTERS, random_state=0
    )
    peer = pipeline.make_pipeline(
        kernel_approximation.Nystroem(gamma=GAMMA, n_components=CENTERS, random_state=0),
        linear_model.Ridge(ALPHA, copy_X=False),
    )
    ours, theirs, grown = (
        isolated.fit(model, small),
        isolated.fit(peer, small),
        isolated.fit(model, large),
    )
    note = f"test accuracy {accuracy(ours, small):.2%} and {accuracy(theirs, small):.2%}"
    return [
        *isolated.beside(title(small), "scikit-learn's `Nystroem` and `Ridge`", ours, theirs, note),
        Comparison(title(large), "ten times that on a tenth", grown.seconds, 10 * ours.seconds),
        isolated.under(title(large), grown, 3, f"test accuracy {accuracy(grown, large):.2%}"),
    ]


def title(split: Split) -> str:
    return f"Nyström on {len(split.y):,} rows of covtype, {CENTERS:,} centers"


def accuracy(fit: isolated.Fit, split: Split) -> float:
    return float(np.mean(np.sign(fit.predictions) == split.y_test))
