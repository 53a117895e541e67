"""A data file of any supported kind, told by its content."""

import os

from gramian._formats.compression import name_of, read_bytes
from gramian._formats.dataset import Dataset
from gramian._formats.idx import is_idx, parse_idx
from gramian._formats.libsvm_text import parse_data
from gramian._formats.npz import is_npz, parse_npz


def read_data(source: str | os.PathLike[str], base: int | None = None, width: int = 0) -> Dataset:
    """The data in a file, or on standard input for "-".

    `base` and `width` are those of the training data, when this is data to predict. They line up
    the columns of LIBSVM text, which does not state its own: see `Rows.sparse`.
    """
    content, name = read_bytes(source), name_of(source)
    if is_npz(content):
        return parse_npz(content, name)
    if is_idx(content):
        return parse_idx(content, name)
    rows = parse_data(content, name)
    if not (width or rows.values.size):
        raise ValueError(f"{name} has labels, but no index:value pairs.")
    base = rows.base if base is None else base
    return Dataset(rows.matrix(base, width), rows.labels, base=base)
