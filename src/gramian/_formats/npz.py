"""NumPy archives with the arrays X and y, and perhaps X_test and y_test."""

import io
import tokenize
import zipfile
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._formats.chunks import check_size
from gramian._formats.dataset import Dataset, checked_dataset

KEYS = ("X", "y", "X_test", "y_test")
# What zipfile raises on a damaged or encrypted archive, or on a method that it lacks.
ZIP_FAULTS = (EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error)
# NumPy adds these, on damaged, pickled or impossibly large arrays.
FAULTS = (*ZIP_FAULTS, MemoryError, OverflowError, SyntaxError, ValueError, tokenize.TokenError)


def is_zip(content: bytes) -> bool:
    # A zip file starts with its first member or, having none, with its directory's end.
    return content.startswith((b"PK\3\4", b"PK\5\6"))


def parse_npz(content: bytes, name: str) -> Dataset:
    arrays = _arrays(content, name)

    def part(X: str, y: str) -> Dataset:
        return checked_dataset(arrays[X], arrays.get(y), f"{name}, array {X}", f"{name}, array {y}")

    train = part("X", "y")
    if "X_test" not in arrays:
        if "y_test" in arrays:
            raise ValueError(f"{name} has an array y_test, but no X_test.")
        return train
    test = part("X_test", "y_test")
    if test.X.shape[1] != train.X.shape[1]:
        raise ValueError(
            f"{name}, array X_test has {test.X.shape[1]} columns, but X has {train.X.shape[1]}."
        )
    return replace(train, test=test)


def _arrays(content: bytes, name: str) -> dict[str, NDArray[Any]]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except FAULTS as error:
        raise ValueError(f"{name} is a truncated or damaged .npz archive: {error}.") from None
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    if "X" not in members:
        raise ValueError(
            f"{name} has no array named X. It holds {list(members)[:10]}. A table in a zip "
            "archive must be unpacked first."
        )
    wanted = {key: members[key] for key in KEYS if key in members}
    check_size(sum(member.file_size for member in wanted.values()), name)
    arrays = {}
    for key, member in wanted.items():
        try:
            with archive.open(member) as file:
                arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
        except FAULTS as error:
            raise ValueError(
                f"{name}, array {key} is damaged, or holds Python objects instead of numbers: "
                f"{error}."
            ) from None
    return arrays
