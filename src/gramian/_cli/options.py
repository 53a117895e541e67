"""The flags of `train`, and the kinds of values that flags take. `--help` needs this light."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

if TYPE_CHECKING:
    from gramian._formats.sources import ReadOptions

# NumPy's limit.
MAX_SEED = 2**32 - 1


class ModelName(StrEnum):
    AUTO = "auto"
    SVC = "svc"
    SVR = "svr"
    NU_SVC = "nu-svc"
    NU_SVR = "nu-svr"
    ONE_CLASS = "one-class"
    RIDGE = "ridge"
    LASSO = "lasso"


class ScaleName(StrEnum):
    AUTO = "auto"
    NONE = "none"
    STANDARD = "standard"
    RANGE = "range"


class ClassWeight(StrEnum):
    BALANCED = "balanced"


def _panel(title: str) -> Callable[..., Any]:
    def option(metavar: str | None, text: str, *names: str) -> Any:
        return Option(*names, metavar=metavar, help=text, rich_help_panel=title)

    return option


general, _model, _columns, _tuning = map(_panel, ("Options", "Model", "Columns", "Tuning"))
Text = str | None
Names = list[str] | None
Number = float | None
File = Path | None
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A table (CSV, TSV, Parquet, xlsx), LIBSVM text, .npz or IDX, perhaps compressed; - "
        "for standard input; or example:digits.",
    ),
]
_reading, _deciding = _panel("Reading"), _panel("Deciding between two classes")
EncodingFlag = Annotated[
    Text, _reading("NAME", "Of text, such as cp1251. By default it is detected.")
]
SheetFlag = Annotated[Text, _reading("NAME", "The sheet of a workbook, by name or number.")]
MissingFlag = Annotated[Names, _reading("WORDS", "Further missing values, such as unknown,-999.")]


def split_names(lists: Sequence[str]) -> list[str]:
    return [name.strip() for text in lists for name in text.split(",") if name.strip()]


def read_options(encoding: Text, sheet: Text, missing: Names) -> "ReadOptions":
    from gramian._formats.sources import ReadOptions

    return ReadOptions(encoding, sheet, tuple(split_names(missing or ())))


@dataclass(frozen=True)
class TrainOptions:
    """Fit a model. On a table, its kernel is learned unless a flag of another model is given."""

    context: Context
    data: Data
    target: Annotated[Text, general("COLUMN", "What to predict, in a table.", "--target")] = None
    output: Annotated[File, general("MODEL", "Where to save the model.", "-o")] = None
    test: Annotated[Text, general("FILE", "Data to score the model on.")] = None
    json: Annotated[bool, general(None, "Print the results as one JSON object.", "--json")] = False
    report: Annotated[File, general("FILE.html", "Write a page that describes the run.")] = None
    seed: Annotated[int, Option(min=0, max=MAX_SEED, metavar="N", help="Shuffles the folds.")] = 0
    model: Annotated[
        ModelName | None,
        _model("NAME", f"{', '.join(ModelName)}. By default auto on a table, else an SVM."),
    ] = None
    kernel: Annotated[
        Text, _model("TEXT", "gaussian by default. Or, say, 'gaussian(sigma=2) + 0.5*linear()'.")
    ] = None
    C: Annotated[Number, _model("COST", "The cost of errors: svc, svr and nu-svr.", "-C")] = None
    gamma: Annotated[Number, _model("G", "The kernel's γ, on the scaled features.")] = None
    nu: Annotated[
        Number, _model("SHARE", "The largest share of errors: nu-svc, nu-svr and one-class.")
    ] = None
    alpha: Annotated[Number, _model("A", "The penalty of ridge and lasso.")] = None
    epsilon: Annotated[
        Number, _model("E", "The errors that svr ignores, in standard deviations of the target.")
    ] = None
    n_centers: Annotated[
        int | None, _model("M", "Approximate ridge on this many rows, for large data.", "--centers")
    ] = None
    class_weight: Annotated[
        ClassWeight | None, _model("balanced", "Give every class the same total weight.")
    ] = None
    weight: Annotated[Text, _model("COLUMN", "How much each row counts.")] = None
    probability: Annotated[
        bool, _model(None, "Prepare for predict --proba, even without tuning.", "--probability")
    ] = False
    max_time: Annotated[Number, _model("S", "Stop with a usable model after S seconds.")] = None
    n_jobs: Annotated[int | None, _model("N", "Threads. By default every core.", "--jobs")] = None
    ignore: Annotated[Names, _columns("COLS", "Leave these out. Commas separate names.")] = None
    numeric: Annotated[Names, _columns("COLS", "Numbers, even if they look like ids.")] = None
    categorical: Annotated[Names, _columns("COLS", "Categories, even if numbered.")] = None
    text: Annotated[Names, _columns("COLS", "Free text, to be read word by word.")] = None
    scale: Annotated[ScaleName, _columns("HOW", f"{', '.join(ScaleName)}.")] = ScaleName.AUTO
    cv: Annotated[Text, _tuning("N|loo", "Folds, 5 by default, or leave-one-out.")] = None
    group: Annotated[Text, _tuning("COLUMN", "Rows that share its value share a fold.")] = None
    time: Annotated[Text, _tuning("COLUMN", "Validate on later rows only.")] = None
    shuffle: Annotated[
        bool, _tuning(None, "Seek no copies, identifiers or order in time.", "--shuffle")
    ] = False
    metric: Annotated[
        Text, _tuning("NAME", "accuracy or rmse by default; balanced_accuracy, auc, f1, mae…")
    ] = None
    positive: Annotated[
        Text, _deciding("CLASS", "The class to find. By default yes, true or 1, or else the rarer.")
    ] = None
    threshold: Annotated[Number, _deciding("P", "Predict it from this probability on.")] = None
    recall: Annotated[Number, _deciding("R", "Choose the threshold that finds this share.")] = None
    costs: Annotated[
        Text, _deciding("MISS,FALSE_ALARM", "Choose the threshold with the least cost.")
    ] = None
    encoding: EncodingFlag = None
    sheet: SheetFlag = None
    missing: MissingFlag = None
