"""MNIST's IDX files: two zero bytes, a type, a count of axes, their lengths, and the values."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._formats.compression import CODECS, read_bytes
from gramian._formats.dataset import Dataset, checked_dataset

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}


def is_idx(content: bytes) -> bool:
    return len(content) >= 4 and content.startswith(b"\0\0") and content[2] in TYPES


def parse_idx(content: bytes, name: str) -> Dataset:
    """The images of the file `name`, with the labels of the file beside it if there is one."""
    images = _array(content, name)
    if images.ndim == 1:
        raise ValueError(f"{name} holds labels. Give the file of images that lies beside it.")
    path = _labels_beside(Path(name))
    labels = _array(read_bytes(path), str(path)) if path else None
    return checked_dataset(images, labels, name, str(path))


def _labels_beside(images: Path) -> Path | None:
    plain = images.stem if images.suffix in CODECS else images.name
    if not (parts := re.fullmatch(r"(.*)images([-._])idx\d(.*)", plain)):
        return None
    names = (
        f"{parts[1]}labels{joint}idx1{parts[3]}{suffix}"
        for joint in (parts[2], *"-._")
        for suffix in ("", *CODECS)
    )
    return next(filter(Path.is_file, map(images.with_name, names)), None)


def _array(content: bytes, name: str) -> NDArray[Any]:
    if not is_idx(content):
        raise ValueError(f"{name} is not an IDX file.")
    dtype, start = np.dtype(TYPES[content[2]]), 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4], "big") for at in range(4, start, 4)]
    size = start + math.prod(shape) * dtype.itemsize
    if len(content) != size:
        raise ValueError(
            f"{name} is a truncated or damaged IDX file: it has {len(content)} bytes, "
            f"but its header calls for {size}."
        )
    return (
        np.frombuffer(content, dtype.newbyteorder(">"), offset=start).astype(dtype).reshape(shape)
    )
