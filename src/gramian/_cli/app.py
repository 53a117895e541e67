"""The commands and their flags."""

import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gramian._cli import LIBSVM_PROGRAMS, run_libsvm
from gramian._cli.options import ClassWeight, Model, Request, Scale
from gramian._cli.terminal import tell

BAD_INPUT = 2
# NumPy's limit.
MAX_SEED = 2**32 - 1

app = typer.Typer(
    help="Fast, exact kernel machines with a certificate of optimality.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="LIBSVM text, .npz or IDX, perhaps compressed; - for standard input; or "
        "example:digits.",
    ),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from train or gramian.save.")]


def _of_model(text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Model", **settings)


@app.command()
def train(
    data: Data,
    output: Annotated[
        Path | None, Option("-o", metavar="MODEL", help="Where to save the model.")
    ] = None,
    test: Annotated[str | None, Option(metavar="FILE", help="Data to score the model on.")] = None,
    json: Annotated[bool, Option("--json", help="Print the results as one JSON object.")] = False,
    seed: Annotated[int, Option(min=0, max=MAX_SEED, metavar="N", help="Seeds the folds.")] = 0,
    model: Annotated[
        Model | None,
        _of_model(
            f"{', '.join(Model)}. By default svc or svr, to suit the target.", metavar="NAME"
        ),
    ] = None,
    kernel: Annotated[str, _of_model("gaussian, linear, polynomial or sigmoid.")] = "gaussian",
    C: Annotated[float | None, _of_model("The cost of errors: svc, svr and nu-svr.", "-C")] = None,
    gamma: Annotated[
        float | None, _of_model("The kernel's γ. By default 1 / (features · variance).")
    ] = None,
    nu: Annotated[
        float | None, _of_model("The largest share of errors: nu-svc, nu-svr and one-class.")
    ] = None,
    alpha: Annotated[float | None, _of_model("The penalty of ridge.")] = None,
    epsilon: Annotated[
        float | None,
        _of_model("The errors that svr ignores, in standard deviations of the target."),
    ] = None,
    class_weight: Annotated[
        ClassWeight | None, _of_model("Give every class the same total weight.")
    ] = None,
    probability: Annotated[
        bool, _of_model("Prepare for predict --proba.", "--probability")
    ] = False,
    max_time: Annotated[
        float | None, _of_model("Stop with a usable model after this many seconds.", metavar="S")
    ] = None,
    jobs: Annotated[int | None, _of_model("Threads. By default every core.", metavar="N")] = None,
    scale: Annotated[
        Scale, _of_model(f"Of the features: {', '.join(Scale)}.", metavar="HOW")
    ] = Scale.AUTO,
) -> None:
    """Fit a model, and print its certificate and its score on test data."""
    from gramian._cli import summary, training

    parameters = {
        "C": C,
        "gamma": gamma,
        "nu": nu,
        "alpha": alpha,
        "epsilon": epsilon,
        "class_weight": class_weight and class_weight.value,
        "probability": probability or None,
        "max_time": max_time,
        "n_jobs": jobs,
    }
    results = training.train(Request(data, test, output, model, kernel, scale, seed, parameters))
    print(summary.as_json(results) if json else summary.as_text(results))


@app.command()
def predict(
    model: ModelFile,
    data: Data,
    output: Annotated[
        Path | None, Option("-o", metavar="FILE", help="Instead of standard output.")
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    scores: Annotated[bool, Option("--scores", help="Add the decision values.")] = False,
) -> None:
    """Write CSV with a prediction for each row of DATA."""
    from gramian._cli import prediction

    prediction.predict(model, data, output, proba=proba, scores=scores)


@app.command()
def show(model: ModelFile) -> None:
    """Describe a saved model."""
    from gramian._cli import files, summary

    print(summary.as_text(summary.describe(files.load_predictor(model))))


class Format(StrEnum):
    LIBSVM = "libsvm"


@app.command()
def export(
    model: ModelFile,
    to: Annotated[Format, Option(help="The format to write.")],
    output: Annotated[Path, Option("-o", metavar="FILE", help="Where to write it.")],
) -> None:
    """Write a saved model for another program."""
    from gramian._cli.export import to_libsvm

    to_libsvm(model, output)


def _libsvm(context: typer.Context) -> None:
    raise typer.Exit(run_libsvm(str(context.info_name), context.args))


# These are here for --help to list: `main` runs them without loading Typer.
for program in LIBSVM_PROGRAMS:
    app.command(program, help=f"As LIBSVM's {program}.", rich_help_panel="LIBSVM's programs")(
        _libsvm
    )


def run(arguments: list[str]) -> int:
    """Run a command. Warnings and errors become one line each."""
    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
        try:
            app(arguments, prog_name="gramian")
        except SystemExit as stop:
            return int(stop.code or 0)
        except OSError as error:
            tell(
                f"Error: {error.filename}: {error.strerror}."
                if error.filename
                else f"Error: {error}"
            )
        except (MemoryError, ValueError) as error:
            tell(f"Error: {str(error) or 'out of memory.'}")
    return BAD_INPUT
