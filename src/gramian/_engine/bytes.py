"""Points whose features are whole numbers under 256 times one unit: pixels, counts, genotypes."""

from collections.abc import Callable

import numpy as np

from gramian._native import native
from gramian._native.loops import PackedRows
from gramian._runtime.memory import fresh
from gramian._types import Floats, Matrix

# Narrower or emptier rows are as fast in float32, and wider ones could overflow a 32-bit sum.
MIN_WIDTH, MAX_WIDTH, MIN_DENSITY = 128, 32_000, 0.12
# Smaller problems are solved in float64.
MIN_ROWS = 1000
# How far a value may be from its byte, relative to that: a few roundings of float32, or of float64.
MAX_FLOAT32_ERROR, MAX_FLOAT64_ERROR = 2.0**-22, 2.0**-49
# This many values are converted at a time. So many also show the unit.
CHUNK_VALUES = 1 << 15


def byte_table(X: Matrix, sample: Callable[[], Matrix]) -> PackedRows | None:
    """X for exact dot products, where that is possible and faster.

    Its values are words of integers, which are only viewed as float64 to pass as a table.
    """
    count, width = X.shape
    pays = native.FAST_BYTES and count >= MIN_ROWS and MIN_WIDTH <= width <= MAX_WIDTH
    if not (pays and (unit := _unit(np.asarray(sample(), float)))):
        return None
    words = fresh((count, -(-width // 8) * 8 // native.FEATURES_PER_WORD), np.int32)
    norms, error, step = np.empty(count), 0.0, max(1, CHUNK_VALUES // width)
    for rows in (slice(start, start + step) for start in range(0, count, step)):
        dense = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()
        own = np.ascontiguousarray(dense, float), unit, words[rows], norms[rows]
        if (error := max(error, native.pack_bytes(*own))) > MAX_FLOAT32_ERROR:
            return None
    nothing = np.empty(0, np.int32), np.empty(0, np.int64)
    table = words.view(float).ravel(), *nothing, unit**2 * norms, words.shape[1] // 2
    # Measuring the error took two roundings.
    return PackedRows(*table, unit, input_error=error + 2.0**-52)


def in_float32(table: PackedRows) -> PackedRows:
    """The same words, for float32 loops."""
    values, norms = table.values.view(np.float32), table.squared_norms.astype(np.float32)
    return table._replace(values=values, squared_norms=norms, width=2 * table.width)


def _unit(sample: Floats) -> float | None:
    """The smallest step between the sample's values, if bytes of that size could hold them."""
    values = np.sort(np.append(sample.ravel()[:: 1 + sample.size // CHUNK_VALUES], 0))
    steps = np.diff(values)
    if not (values[0] >= 0 and np.isfinite(values[-1])) or np.count_nonzero(
        values
    ) < MIN_DENSITY * len(values):
        return None
    levels = np.rint(values[-1] / steps[steps > 0].min())
    return float(values[-1] / levels) if levels < 256 else None
