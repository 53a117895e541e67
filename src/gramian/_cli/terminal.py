"""Writing to a terminal, where text from a file must stay text."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def printable(text: str) -> str:
    """The text with its control characters spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def tell(message: str) -> None:
    """Notices, warnings and errors go to standard error, which leaves the results clean."""
    print(printable(message), file=sys.stderr)


@contextmanager
def told_warnings() -> Iterator[list[str]]:
    """Each warning is told once, in one line. The list gathers them."""
    told: list[str] = []

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in told:
            told.append(str(message))
            tell(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        # The commands match a table's columns by name, and then hand the estimator a matrix.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        warnings.showwarning = show
        yield told
