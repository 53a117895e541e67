"""An exact SVM on half a million rows."""

from pathlib import Path

import numpy as np

from benchmarks import isolated
from benchmarks.comparison import Comparison
from benchmarks.workloads import large_covtype
from gramian import SVC

CACHE_MB = 2_000


def measure(data: Path) -> list[Comparison]:
    split = large_covtype(data, 500_000)
    fit = isolated.fit(SVC(C=32, gamma=32, cache_size=CACHE_MB), split)
    work = f"Exact `SVC` on {len(split.y):,} rows of covtype: memory added by the fit"
    accuracy = np.mean(fit.predictions == split.y_test)
    note = f"{fit.seconds:.3g} s; test accuracy {accuracy:.2%}; {fit.certificate}"
    return [Comparison(work, f"`cache_size={CACHE_MB}`", fit.peak_mb, CACHE_MB, "MB", note)]
