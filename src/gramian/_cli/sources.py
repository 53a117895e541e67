"""The DATA argument of the commands."""

from collections.abc import Iterator, Sequence

import numpy as np

from gramian._formats.dataset import Dataset
from gramian._tables.reading import read_source, stream_source
from gramian._tables.table import Table

EXAMPLE_PREFIX = "example:"
EXAMPLES = ("breast_cancer", "diabetes", "digits", "iris", "wine")


def read(
    source: str, base: int | None = None, width: int = 0, known: Sequence[str] = ()
) -> Table | Dataset:
    """The data in a file, on standard input or in an example. `read_source` explains the rest."""
    if source.startswith(EXAMPLE_PREFIX):
        return _example(source.removeprefix(EXAMPLE_PREFIX))
    return read_source(source, known, base, width)


def stream(
    source: str, base: int | None, width: int, known: Sequence[str]
) -> Iterator[Table | Dataset]:
    """The same in batches, so that the file need not fit in memory."""
    if source.startswith(EXAMPLE_PREFIX):
        return iter([read(source)])
    return stream_source(source, known, base, width)


def split_names(lists: Sequence[str]) -> list[str]:
    """The names in flags such as `--keep id,name --keep date`."""
    return [name.strip() for text in lists for name in text.split(",") if name.strip()]


def find_columns(table: Table, lists: Sequence[str]) -> list[str]:
    """The columns that such flags name. A name with a comma needs a flag to itself."""
    names = (
        name for text in lists for name in ([text] if table.has(text) else split_names([text]))
    )
    return list(dict.fromkeys(map(table.find, names)))


def _example(name: str) -> Dataset:
    """A data set bundled with scikit-learn, with the same fifth held out every time."""
    if name not in EXAMPLES:
        raise ValueError(f"There is no example {name!r}. Choose from {', '.join(EXAMPLES)}.")
    from sklearn import datasets

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    held, kept = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
    return Dataset(X[kept], y[kept], test=Dataset(X[held], y[held]))
