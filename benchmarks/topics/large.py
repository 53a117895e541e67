"""Fits whose kernel matrix is far larger than memory. Each takes minutes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import isolated, workloads
from benchmarks.comparison import Comparison
from benchmarks.topics.ridge import accuracy, covtype, nystrom, on_centres, under
from benchmarks.workloads import Split
from gramian import SVC, KernelRidge

CENTRES = 10_000
# The default is a quarter of the machine's memory, which would make the peak depend on the machine.
CACHE_MB = 4_500


def measure(data: Path) -> list[Comparison]:
    large, small = covtype(data, 500_000), covtype(data, 50_000)
    peer = on_centres(small, CENTRES)
    return [
        exact_mnist(workloads.mnist(data)),
        *peer,
        *growing_nystrom(large, CENTRES, seconds_on_a_tenth=peer[0].ours),
        exact_svc(large),
    ]


def exact_mnist(split: Split) -> Comparison:
    """The published figure is for plain least squares, so alpha is under every eigenvalue."""
    model = KernelRidge(1e-4, kernel="rbf", gamma=0.02, cache_size=CACHE_MB)
    fit = isolated.fit(model, replace(split, y=np.eye(10)[split.y]))
    error = np.mean(fit.predictions.argmax(axis=1) != split.y_test)
    work = f"Exact ridge on {len(split.y):,} rows of MNIST, one-hot, `cache_size={CACHE_MB}`"
    notes = f"{fit.certificate.steps} steps", f"test error {error:.2%} (published: 1.23%)"
    return under(work, fit, 6, *notes)


def growing_nystrom(split: Split, centres: int, seconds_on_a_tenth: float) -> list[Comparison]:
    fit = isolated.fit(nystrom(centres), split)
    work = f"Nyström on {len(split.y):,} rows of covtype, {centres:,} centres"
    return [
        Comparison(work, "ten times that on a tenth", fit.seconds, 10 * seconds_on_a_tenth),
        under(work, fit, 3, f"test accuracy {accuracy(fit, split):.2%}"),
    ]


def exact_svc(split: Split) -> Comparison:
    fit = isolated.fit(SVC(C=32, gamma=32, cache_size=CACHE_MB), split)
    work = f"Exact `SVC` on {len(split.y):,} rows of covtype: memory added by the fit"
    note = f"{fit.seconds:.3g} s; test accuracy {accuracy(fit, split):.2%}; {fit.certificate}"
    return Comparison(work, f"`cache_size={CACHE_MB}`", fit.peak_mb, CACHE_MB, "MB", note)
