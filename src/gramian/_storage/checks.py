"""What a record demands of the fields in a file, before native code can read them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def require(holds: Any, rule: str) -> None:
    if not holds:
        raise ValueError(f"{rule}.")


def checked_array(value: Any, name: str, kinds: str, shape: tuple[int | None, ...]) -> NDArray[Any]:
    """A field that must be a finite array with a dtype of these kinds. None is any length."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in kinds:
        raise ValueError(f"{name} is not an array of the right type.")
    lengths = zip(shape, value.shape, strict=False)
    if value.ndim != len(shape) or any(wanted not in (None, found) for wanted, found in lengths):
        raise ValueError(f"{name} has shape {value.shape}, not {shape}.")
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        raise ValueError(f"{name} holds values that are not finite.")
    return value


def require_partition(sizes: Any, name: str, parts: int, total: int) -> None:
    counts = checked_array(sizes, name, "i", (parts,)).tolist()
    require(min(counts) >= 0 and sum(counts) == total, f"{name} must add up to {total}")
