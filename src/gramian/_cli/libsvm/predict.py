"""svm-predict: apply a LIBSVM model file to a LIBSVM data file."""

from dataclasses import dataclass

import numpy as np

from gramian._cli.libsvm import (
    Failure,
    UsageError,
    failing_as,
    read_input,
    read_number,
    run,
    split_arguments,
)
from gramian._formats.libsvm_model import LibsvmModel, read_model
from gramian._formats.libsvm_text import Rows
from gramian._formats.outputs import FileKind, check_output, write_atomically
from gramian._training.probability import class_probabilities
from gramian._training.result import SVMResult, vote
from gramian._training.settings import Kind
from gramian._types import Floats, Indices, Matrix

USAGE = """\
Usage: svm-predict [options] test_file model_file output_file
options:
-b 0|1 : also write probabilities, for a model trained with -b 1 (default 0)
-q : print no results"""
# LIBSVM's probabilities for a one-class value beyond the first and the last density mark.
LEAST_DENSITY, MOST_DENSITY = 0.001, 0.999

# Up to this many multiplications for a kernel matrix, threads save less time than it takes to
# import joblib, which counts the cores.
MAX_WORK_FOR_ONE_THREAD = 5e7
LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)


def main(argv: list[str] | None = None) -> int:
    """Run svm-predict, and return its exit code."""
    return run(_predict, argv, USAGE)


def _predict(argv: list[str]) -> None:
    flags, files = split_arguments(argv, "bq")
    given = {flag[0]: value for flag, value in flags}
    try:
        data, model_file, output = files
        wanted = bool(read_number(given.get("b", "0"), whole=True))
    except ValueError:
        raise UsageError from None
    rows, model = read_input(data, unknown_labels=True), _read_model(model_file)
    lines = _notes(model, wanted)
    with failing_as(f"can't open output file {output}"):
        check_output(output, FileKind.LIBSVM_PREDICTIONS, data, model_file)
        table = _table(model, rows, wanted)
        with write_atomically(output) as file:
            file.write(_text(model, table).encode())
    if "q" not in given:
        print(*lines, *_results(model, table[:, 0], rows.labels), sep="\n")


def _read_model(path: str) -> LibsvmModel:
    message = f"can't open model file {path}"
    try:
        with failing_as(message):
            return read_model(path)
    except ValueError as error:
        raise Failure(f"{error}\n{message}") from None


def _notes(model: LibsvmModel, wanted: bool) -> list[str]:
    """What there is to say about probabilities."""
    if all(part is None for part in (model.platt, model.residual_scale, model.density_marks)):
        if wanted:
            # The misspelling is LIBSVM's.
            raise Failure("Model does not support probabiliy estimates")
        return []
    if not wanted:
        return ["Model supports probability estimates, but disabled in prediction."]
    return [] if model.residual_scale is None else [f"{LAPLACE}{model.residual_scale:g}"]


def _table(model: LibsvmModel, rows: Rows, with_probabilities: bool) -> Floats:
    """Each row's prediction, and then any probabilities."""
    base = min(rows.base, model.vectors.base)
    width = max(rows.max_index, model.vectors.max_index, 1) + 1 - base
    result = model.result(lambda vectors: vectors.matrix(base, width))
    X = rows.matrix(base, width) if model.kernel else kernel_values(rows, result.support + 1)
    n_jobs = threads_for(rows, model.vectors)
    if with_probabilities and (marks := model.density_marks) is not None:
        values = result.expansion(X, n_jobs)[:, 0]
        normal = np.clip(
            marks.searchsorted(values, "right") / len(marks), LEAST_DENSITY, MOST_DENSITY
        )
        return np.column_stack([np.where(values > 0, 1, -1), normal, 1 - normal])
    return LabeledSVM(model.kind, result, model.labels)(X, n_jobs, with_probabilities)


def _text(model: LibsvmModel, table: Floats) -> str:
    heading, probabilities = "", table.shape[1] - 1
    if probabilities and model.labels is None:
        heading = "label normal outlier\n"
    elif probabilities and model.labels is not None:
        heading = f"labels {' '.join(map(str, model.labels))}\n"
    line = f"%.17g{' %g' * probabilities}\n"
    return heading + line * len(table) % tuple(table.ravel().tolist())


def _results(model: LibsvmModel, predicted: Floats, y: Floats) -> list[str]:
    if model.kind.endswith("svr"):
        scores = regression_scores(predicted, y)
        return [f"{name} = {score:g} (regression)" for name, score in scores.items()]
    right = np.count_nonzero(predicted == y)
    return [f"Accuracy = {right / len(y) * 100:g}% ({right}/{len(y)}) (classification)"]


@dataclass(frozen=True)
class LabeledSVM:
    kind: Kind
    result: SVMResult
    labels: Indices | None

    def __call__(self, X: Matrix, n_jobs: int | None, with_probabilities: bool) -> Floats:
        """A column of predictions, and then a classifier's probabilities if they are wanted."""
        expansion, labels, platt = self.result.expansion, self.labels, self.result.platt
        if labels is not None and len(labels) == 1:
            return np.tile([labels[0], 1.0][: 1 + with_probabilities], (X.shape[0], 1))

        def finish(values: Floats) -> Floats:
            if labels is None:
                return np.where(values > 0, 1.0, -1.0) if self.kind == "one_class" else values
            if not with_probabilities or platt is None:
                return labels[vote(values, len(labels)), None].astype(float)
            probabilities = class_probabilities(values, platt, len(labels))
            return np.column_stack([labels[probabilities.argmax(axis=1)], probabilities])

        return expansion(X, n_jobs, finish)


def threads_for(rows: Rows, centers: Rows) -> int | None:
    work = len(centers) * (len(rows) + len(rows.values))
    return 1 if work <= MAX_WORK_FOR_ONE_THREAD else None


def kernel_values(rows: Rows, serials: Indices) -> Floats:
    """The columns of a precomputed kernel that belong to these training rows, counted from 1."""
    if serials.max(initial=0) > rows.max_index:
        raise ValueError(
            f"The precomputed kernel needs a value at index {serials.max()}, but the rows end at "
            f"index {rows.max_index}."
        )
    columns = rows.matrix(base=0)[:, serials]
    return np.ascontiguousarray(columns if isinstance(columns, np.ndarray) else columns.toarray())


def regression_scores(predicted: Floats, y: Floats) -> dict[str, float]:
    """By the names in LIBSVM's result lines. Constant values have no correlation: it is NaN."""
    with np.errstate(all="ignore"):
        u, v = predicted - predicted.mean(), y - y.mean()
        return {
            "Mean squared error": np.square(predicted - y).mean(),
            "Squared correlation coefficient": (u @ v) ** 2 / ((u @ u) * (v @ v)),
        }
