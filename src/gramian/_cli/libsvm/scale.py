"""svm-scale: map each feature of a LIBSVM file to an interval."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gramian._cli.libsvm import Failure, UsageError, read_number, run, warn
from gramian._formats.libsvm_text import (
    Interval,
    Ranges,
    Rows,
    format_ranges,
    format_rows,
    parse_ranges,
    parse_rows,
)
from gramian._formats.outputs import FileKind, check_output, write_atomically
from gramian._formats.streams import read_bytes
from gramian._types import Floats

# Scripts parse this program's output, so the usage and the warnings are LIBSVM's to the byte.
USAGE = """\
Usage: svm-scale [options] data_filename
options:
-l lower : x scaling lower limit (default -1)
-u upper : x scaling upper limit (default +1)
-y y_lower y_upper : y scaling limits (default: no y scaling)
-s save_filename : save scaling parameters to save_filename
-r restore_filename : restore scaling parameters from restore_filename"""


@dataclass
class ScaleOptions:
    data: str = ""
    lower: float = -1.0
    upper: float = 1.0
    label_limits: Interval | None = None
    save: str | None = None
    restore: str | None = None


def main(argv: list[str] | None = None) -> int:
    """Run svm-scale, and return its exit code."""
    return run(_scale_file, argv, USAGE)


def _scale_file(argv: list[str]) -> None:
    try:
        _run(_parse_options(argv))
    except OSError as error:
        if error.filename in (None, "standard output"):
            raise
        raise Failure(f"can't open file {error.filename}") from None
    except ValueError as error:
        raise Failure(str(error)) from None


def _parse_options(argv: list[str]) -> ScaleOptions:
    options, words = ScaleOptions(), iter(argv)
    try:
        while (word := next(words, "")).startswith("-"):
            match word[1:2]:
                case "l":
                    options.lower = read_number(next(words))
                case "u":
                    options.upper = read_number(next(words))
                case "y":
                    options.label_limits = read_number(next(words)), read_number(next(words))
                case "s":
                    options.save = next(words)
                case "r":
                    options.restore = next(words)
                case _:
                    raise UsageError("unknown option")
    except (StopIteration, ValueError):
        raise UsageError from None
    for lower, upper in filter(None, [(options.lower, options.upper), options.label_limits]):
        if not -np.inf < lower < upper < np.inf:
            raise ValueError("inconsistent lower/upper specification")
    if options.save is not None and options.restore is not None:
        raise ValueError("cannot use -r and -s simultaneously")
    if not word or list(words):
        raise UsageError
    return replace(options, data=word)


def _run(options: ScaleOptions) -> None:
    rows = parse_rows(read_bytes(options.data), options.data, unknown_labels=True)
    if rows.base == 0:
        warn("WARNING: minimal feature index is 0, but indices should start from 1")
    ranges = _measure(rows, options)
    if options.restore is not None:
        ranges = _restore(ranges, options.restore, options.data)
    if options.save is not None:
        check_output(options.save, FileKind.RANGES, options.data)
        with write_atomically(options.save) as file:
            file.write(format_ranges(ranges).encode())
        if rows.base == 0:
            warn(
                "WARNING: scaling factors with indices smaller than 1 are not stored to the file "
                f"{options.save}."
            )
    written = 0
    for block in _scale(rows, ranges):
        sys.stdout.write(format_rows(block, "%.17g", "%g"))
        written += len(block.values)
    sys.stdout.flush()
    if written > len(rows.values):
        warn(
            f"WARNING: original #nonzeros {len(rows.values)}\n"
            f"       > new      #nonzeros {written}\n"
            "If feature values are non-negative and sparse, use -l 0 rather than the default -l -1"
        )


def _measure(rows: Rows, options: ScaleOptions) -> Ranges:
    """The extremes of the labels, and of every feature that occurs."""
    indices, column, counts = np.unique(rows.indices, return_inverse=True, return_counts=True)
    # A missing pair counts as a zero, except at index 0, which LIBSVM takes for no feature.
    has_zeros = (counts < len(rows)) & (indices > 0)
    low, high = np.where(has_zeros, 0, np.inf), np.where(has_zeros, 0, -np.inf)
    np.minimum.at(low, column, rows.values)
    np.maximum.at(high, column, rows.values)
    largest = sys.float_info.max
    seen = np.nanmin(rows.labels, initial=largest), np.nanmax(rows.labels, initial=-largest)
    labels = (options.label_limits, seen) if options.label_limits else None
    return Ranges((options.lower, options.upper), indices.astype(np.int64), low, high, labels)


def _restore(own: Ranges, path: str, data: str) -> Ranges:
    """The ranges of a file, with the measured ones for labels and index 0 where it has none."""
    try:
        stored = parse_ranges(read_bytes(path), path)
    except ValueError as error:
        raise Failure(f"ERROR: failed to read scaling parameters\n{error}", 255) from None
    unseen = own.indices[(own.low != own.high) & ~np.isin(own.indices, stored.indices)]
    for index in unseen[unseen > 0]:
        warn(
            f"WARNING: feature index {index} appeared in file {data} was not seen in the scaling "
            f"factor file {path}. The feature is scaled to 0."
        )
    if 0 in unseen:
        low, high = np.r_[own.low[0], stored.low], np.r_[own.high[0], stored.high]
        stored = Ranges(stored.limits, np.r_[0, stored.indices], low, high, stored.labels)
    return replace(stored, labels=stored.labels or own.labels)


def _scale(rows: Rows, ranges: Ranges) -> Iterator[Rows]:
    """The scaled rows, a block at a time: zeros may become values, and the whole may not fit."""
    if ranges.labels:
        limits, seen = ranges.labels
        rows = replace(rows, leading=_rescale(rows.leading, *seen, limits))
    varies = ranges.low != ranges.high
    indices, low, high = ranges.indices[varies], ranges.low[varies], ranges.high[varies]
    scaled_zero = _rescale(np.zeros(len(indices)), low, high, ranges.limits)
    filled = np.flatnonzero((scaled_zero != 0) & (indices > 0))
    # Each cell is numbered row * width + column. The added index stops searches past the end.
    width, bounded = len(indices) + 1, np.append(indices, -1)
    for block in rows.blocks(added_per_row=len(filled)):
        column = np.searchsorted(indices, block.indices)
        kept = bounded[column] == block.indices
        column, starts = column[kept], np.arange(len(block) + 1) * width
        given = _rescale(block.values[kept], low[column], high[column], ranges.limits)
        cells = np.append(starts[block.owners()[kept]] + column, starts[:-1, None] + filled)
        # The first of two equal cells is kept, so a given value wins over a scaled zero.
        cells, first = np.unique(cells, return_index=True)
        values = np.append(given, np.tile(scaled_zero[filled], len(block)))[first]
        cells, values = cells[values != 0], values[values != 0]
        yield Rows(block.leading, np.searchsorted(cells, starts), indices[cells % width], values)


def _rescale(values: Floats, low: Floats | float, high: Floats | float, limits: Interval) -> Floats:
    """Map [low, high] to the limits. The order of operations is LIBSVM's, for the same bits."""
    lower, upper = limits
    with np.errstate(all="ignore"):
        between = lower + (upper - lower) * (values - low) / (high - low)
    return np.where(values == low, lower, np.where(values == high, upper, between))
