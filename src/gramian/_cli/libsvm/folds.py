"""The classes and folds that LIBSVM makes of a file's labels."""

import ctypes
import sys

import numpy as np

from gramian._types import Floats, Indices


def number_classes(y: Floats) -> tuple[Indices, Indices]:
    """The labels as they first appear, but (1, -1) for that pair; and the class of each row."""
    labels, firsts, classes = np.unique(y, return_index=True, return_inverse=True)
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else firsts.argsort()
    return labels[order].astype(np.int64), order.argsort()[classes]


def split(y: Floats, count: int, by_class: bool) -> list[Indices]:
    """The rows of each fold.

    LIBSVM shuffles with the C library's generator in its first state. So does this, so that
    cross-validation gives the same figure, and a grid search makes the same choice.
    """
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    library.srand(1)
    classes = number_classes(y)[1] if by_class and count < len(y) else np.zeros(len(y), np.int64)
    folds: list[list[int]] = [[] for _ in range(count)]
    for group in range(classes.max() + 1):
        rows = np.flatnonzero(classes == group).tolist()
        for i in range(len(rows)):
            j = i + library.rand() % (len(rows) - i)
            rows[i], rows[j] = rows[j], rows[i]
        for i, fold in enumerate(folds):
            fold += rows[i * len(rows) // count : (i + 1) * len(rows) // count]
    return [np.array(fold) for fold in folds if fold]
