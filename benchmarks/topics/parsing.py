"""Reading LIBSVM text, beside scikit-learn's reader."""

import lzma
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_svmlight_file

from benchmarks.comparison import Comparison
from gramian.io import read_libsvm

FILES = ("a9a", "ijcnn1", "news20")
REPEATS = 5


def measure(data: Path) -> list[Comparison]:
    """The best of several readings of each file, from plain text to a CSR matrix."""
    comparisons = []
    with tempfile.TemporaryDirectory() as folder:
        for name in FILES:
            path = Path(folder, name)
            path.write_bytes(lzma.decompress((data / f"{name}.xz").read_bytes()))
            (X, y), (peer_X, peer_y) = read_libsvm(path), load_svmlight_file(path)
            same = X.shape == peer_X.shape and (peer_X != X).nnz == 0 and np.array_equal(y, peer_y)
            comparisons.append(
                Comparison(
                    work=f"Parse {name}",
                    peer="load_svmlight_file",
                    ours=seconds(read_libsvm, path),
                    theirs=seconds(load_svmlight_file, path),
                    note="" if same else "the two readers disagree",
                )
            )
    return comparisons


def seconds(read: Callable[[Path], Any], path: Path) -> float:
    return min(timeit.repeat(lambda: read(path), number=1, repeat=REPEATS))
