"""The commands and their flags."""

import functools
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import gramian
from gramian._cli import LIBSVM_PROGRAMS, run_libsvm
from gramian._cli.options import (
    Data,
    EncodingFlag,
    File,
    MissingFlag,
    Names,
    Number,
    SheetFlag,
    TrainOptions,
    general,
    read_options,
)
from gramian._cli.terminal import log, logged_warnings, standard_streams

DOES_NOT_HOLD, BAD_INPUT = 1, 2

app = typer.Typer(
    help="Fast, exact kernel machines with a certificate of optimality.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from train or gramian.save.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gramian {gramian.__version__}", flush=True)
        raise typer.Exit


@app.callback(result_callback=lambda *_, **__: sys.stdout.flush())
def _program(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Typer takes the flags of the whole program from this signature."""


@app.command()
@functools.wraps(TrainOptions, ("__doc__", "__annotations__"), ())
def train(**flags: Any) -> None:
    """Typer finds the flags and the help in the wrapped class."""
    from gramian._cli.train import train

    train(TrainOptions(**flags))


@app.command()
def predict(
    model: ModelFile,
    data: Data,
    output: Annotated[File, general("FILE", "Instead of standard output.", "-o")] = None,
    keep: Annotated[Names, general("COLS", "Copy these columns, to join on.")] = None,
    proba: Annotated[bool, general(None, "Add each class's probability.", "--proba")] = False,
    scores: Annotated[bool, general(None, "Add the decision values.", "--scores")] = False,
    interval: Annotated[
        Number, general("0.9", "Add bounds that hold this share of true values.")
    ] = None,
    explain: Annotated[
        int | None, Option(min=1, metavar="N", help="Add the N columns that moved it most.")
    ] = None,
    encoding: EncodingFlag = None,
    sheet: SheetFlag = None,
    missing: MissingFlag = None,
) -> None:
    """Write CSV with a prediction for each row of DATA."""
    from gramian._cli.predict import write_predictions

    output = None if output == Path("-") else output
    reading = read_options(encoding, sheet, missing)
    write_predictions(model, data, output, keep or (), proba, scores, interval, explain, reading)


@app.command()
def show(model: ModelFile) -> None:
    """Describe a saved model."""
    from gramian._cli import inputs, summary

    print(summary.as_text(summary.describe(inputs.load_model(model))))


@app.command()
def verify(
    model: ModelFile,
    data: Data,
    encoding: EncodingFlag = None,
    sheet: SheetFlag = None,
    missing: MissingFlag = None,
) -> None:
    """Recompute a model's certificate from its training data. Exits with 1 if it does not hold."""
    from gramian._cli.verify import holds

    if not holds(model, data, read_options(encoding, sheet, missing)):
        raise typer.Exit(DOES_NOT_HOLD)


class Format(StrEnum):
    LIBSVM = "libsvm"
    ONNX = "onnx"


@app.command()
def export(
    model: ModelFile,
    to: Annotated[Format, Option(help="The format to write.")],
    output: Annotated[Path, Option("-o", metavar="FILE", help="Where to write it.")],
    ranges: Annotated[
        File, general("FILE", "Where LIBSVM's scaling goes. FILE.range by default.", "--range")
    ] = None,
) -> None:
    """Write a saved model for another program."""
    from gramian._cli import export

    if to is Format.LIBSVM:
        export.to_libsvm(model, output, ranges)
    elif ranges:
        raise ValueError("--range is for --to libsvm. ONNX holds the scaling itself.")
    else:
        export.to_onnx(model, output)


def _libsvm(context: typer.Context) -> None:
    raise typer.Exit(run_libsvm(str(context.info_name), context.args))


# These are here for --help to list: `main` runs them without loading Typer.
for program in LIBSVM_PROGRAMS:
    add = app.command(program, help=f"As LIBSVM's {program}.", rich_help_panel="LIBSVM's programs")
    add(_libsvm)


def run(arguments: list[str]) -> int:
    """Run a command. Warnings and errors become one line each."""
    with standard_streams(), logged_warnings():
        try:
            app(arguments, prog_name="gramian", obj=arguments)
        except SystemExit as stop:
            return int(stop.code or 0)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}." if error.filename else error
            log(f"Error: {cause}")
        except (MemoryError, ModuleNotFoundError, ValueError) as error:
            # A mistake in --kernel is pointed at from the line below.
            for line in f"Error: {str(error) or 'out of memory.'}".split("\n"):
                log(line)
    return BAD_INPUT
