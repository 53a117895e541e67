"""Writing CSV in which users' text stays text."""

import io
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from gramian._cli.terminal import printable
from gramian._formats.compression import write_compressed

# A spreadsheet evaluates a cell that starts like this, unless it is a plain number.
FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


@contextmanager
def opened(path: Path | None) -> Iterator[TextIO]:
    """A file that is written whole or not at all, or else standard output."""
    if path is None:
        yield sys.stdout
        return
    with write_compressed(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        try:
            yield text
        finally:
            text.detach()


def write_rows(rows: Iterable[Iterable[Any]], file: TextIO) -> None:
    """A lone empty cell is quoted, since readers skip an empty line."""
    shown = printable if file.isatty() else str
    file.writelines(shown(",".join(map(_cell, row)) or '""') + "\n" for row in rows)


def _cell(value: Any) -> str:
    """The csv module would not quote a semicolon, tab or CR, at which spreadsheets may split."""
    if not isinstance(value, str):
        return str(value)
    if FORMULA.match(value) and not NUMBER.fullmatch(value):
        value = f"'{value}"
    return '"{}"'.format(value.replace('"', '""')) if NEEDS_QUOTES.search(value) else value
