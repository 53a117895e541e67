"""The DATA argument of the commands."""

import numpy as np

from gramian._formats.data import read_data
from gramian._formats.dataset import Dataset

EXAMPLE_PREFIX = "example:"
EXAMPLES = ("breast_cancer", "diabetes", "digits", "iris", "wine")


def read(source: str, base: int | None = None, width: int = 0) -> Dataset:
    """The data in a file, on standard input or in an example. `read_data` explains the rest."""
    if source.startswith(EXAMPLE_PREFIX):
        return _example(source.removeprefix(EXAMPLE_PREFIX))
    return read_data(source, base, width)


def _example(name: str) -> Dataset:
    """A data set bundled with scikit-learn, with the same fifth held out every time."""
    if name not in EXAMPLES:
        raise ValueError(f"There is no example {name!r}. Choose from {', '.join(EXAMPLES)}.")
    from sklearn import datasets

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    held, kept = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
    return Dataset(X[kept], y[kept], test=Dataset(X[held], y[held]))
