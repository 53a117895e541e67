"""The data sets that DATA can name as `example:digits`."""

import numpy as np

from gramian._formats.dataset import Dataset

EXAMPLES = ("breast_cancer", "diabetes", "digits", "iris", "wine")


def load_example(name: str) -> Dataset:
    """A data set bundled with scikit-learn, with the same fifth held out every time."""
    if name not in EXAMPLES:
        raise ValueError(f"There is no example {name!r}. Choose from {', '.join(EXAMPLES)}.")
    from sklearn import datasets

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    held, kept = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
    return Dataset(X[kept], y[kept], test=Dataset(X[held], y[held]))
