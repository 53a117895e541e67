"""Writing to a terminal, where text from a file must stay text."""

import sys


def printable(text: str) -> str:
    """The text with its control characters spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def tell(message: str) -> None:
    """Notices, warnings and errors go to standard error, which leaves the results clean."""
    print(printable(message), file=sys.stderr)
