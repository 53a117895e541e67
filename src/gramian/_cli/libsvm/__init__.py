"""What LIBSVM's three programs share: reading flags, and turning errors into exit codes.

They start quickly: none imports scikit-learn, Typer or Rich.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gramian._cli import INTERRUPTED
from gramian._cli.terminal import standard_streams
from gramian._formats.libsvm_text import MalformedLine, Rows, read_rows


class UsageError(Exception):
    """The arguments call for the usage text."""


class Failure(Exception):
    """Ends the program with a message in LIBSVM's words, which scripts may look for."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


@standard_streams()
def run(program: Callable[[list[str]], None], argv: list[str] | None, usage: str) -> int:
    """Run a program, and return its exit code."""
    try:
        program(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except UsageError as error:
        for cause in error.args:
            warn(cause)
        print(usage)
    except Failure as failure:
        warn(str(failure))
        return failure.code
    except BrokenPipeError:
        # The reader has seen enough, as `head` does.
        pass
    except (OSError, ValueError, MemoryError) as error:
        warn(f"ERROR: {error}")
    except KeyboardInterrupt:
        return INTERRUPTED
    else:
        return 0
    return 1


def warn(message: str) -> None:
    print(message, file=sys.stderr)


def split_arguments(argv: list[str], letters: str) -> tuple[list[tuple[str, str]], list[str]]:
    """Each flag, without its dash, with its value; and the files. Only -q takes no value."""
    flags, words = [], iter(argv)
    while (word := next(words, "")).startswith("-"):
        if word == "-" or word[1] not in letters:
            raise UsageError(f"Unknown option: {word[:2]}")
        flags.append((word[1:], "" if word[1] == "q" else next(words, "")))
    if not word:
        raise UsageError
    files = [word, *words]
    # LIBSVM would ignore these, or write a file of that name.
    if late := [name for name in files if name.startswith("-")]:
        raise UsageError(f"Options must come before the files, but {late[0]!r} comes after.")
    return flags, files


def read_number(word: str, *, whole: bool = False) -> float:
    """The number that the word starts with, as C's atoi or atof reads it."""
    pattern = r"\d+" if whole else r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?"
    if not (start := re.match(rf"(?ai)\s*[-+]?({pattern})", word)):
        raise ValueError
    number = int(start[0]) if whole else float(start[0])
    if not re.fullmatch(r"(\.0*)?\s*", word[start.end() :]):
        warn(f"WARNING: {word!r} is read as {number:g}")
    return number


@contextmanager
def failing_as(message: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError:
        raise Failure(message) from None


def read_input(path: str, *, unknown_labels: bool) -> Rows:
    try:
        with failing_as(f"can't open input file {path}"):
            return read_rows(path, unknown_labels=unknown_labels)
    except MalformedLine as error:
        raise Failure(f"Wrong input format at line {error.line}\n{error}") from None
