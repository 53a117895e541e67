"""The files that the commands write."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from gramian._formats.atomic import check_writable


def check_outputs(outputs: Sequence[Path | None], *inputs: str | Path | None) -> None:
    """Find out before the work that a result could not be written, or would replace an input."""
    given = [output for output in outputs if output is not None]
    for output in given:
        if output == Path("-"):
            raise ValueError("This result cannot go to standard output. Name a file instead of -.")
        check_writable(output)
        for path in map(Path, filter(None, inputs)):
            if output.is_file() and path.is_file() and output.samefile(path):
                raise ValueError(f"{output} would overwrite an input. Choose another name.")
    for one, other in combinations(given, 2):
        if one.resolve() == other.resolve():
            raise ValueError(f"Two results would both be written to {one}. Choose another name.")
