"""The command line. Each command imports what it needs only once it runs, to start quickly."""

import importlib
import sys
from collections.abc import Sequence

LIBSVM_PROGRAMS = ("svm-train", "svm-predict", "svm-scale")
# As a shell reports a program ended by SIGINT.
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run `gramian`, and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        if arguments and arguments[0] in LIBSVM_PROGRAMS:
            return run_libsvm(arguments[0], arguments[1:])
        from gramian._cli.app import run

        return run(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED


def run_libsvm(program: str, arguments: list[str]) -> int:
    """LIBSVM's programs read their own flags, among which `-h` means shrinking."""
    module = importlib.import_module(f"{__name__}.libsvm.{program.removeprefix('svm-')}")
    return int(module.main(arguments))
