"""The phrases of messages that quote a user's data, which may be of any length."""

import difflib
import warnings
from collections.abc import Iterable, Sequence

from gramian._tables.notation import name_key

QUOTED_CHARACTERS, LISTED_ITEMS = 40, 8


def quoted(text: str) -> str:
    return repr(text[:QUOTED_CHARACTERS] + "…" * (len(text) > QUOTED_CHARACTERS))


def listed(texts: Iterable[str]) -> str:
    return first_of([quoted(text) for text in texts], LISTED_ITEMS)


def first_of(items: Sequence[str], most: int) -> str:
    more = len(items) - most
    return ", ".join(items[:most]) + (f" and {more:,} more" if more > 0 else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def notice(message: str) -> None:
    warnings.warn(message, UserWarning, stacklevel=2)


def nearest(name: str, names: Iterable[str]) -> str:
    """A sentence that offers the closest of the names, or "" if none is close."""
    by_key = {name_key(other)[:QUOTED_CHARACTERS]: other for other in names}
    close = difflib.get_close_matches(name_key(name)[:QUOTED_CHARACTERS], by_key, n=1)
    return f"Did you mean {quoted(by_key[close[0]])}?" if close else ""
