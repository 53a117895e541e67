"""svm-train: fit or cross-validate an SVM on a LIBSVM data file."""

import ctypes
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

import numpy as np

from gramian._cli.libsvm import (
    Failure,
    UsageError,
    failing_as,
    read_input,
    read_number,
    run,
    split_arguments,
    warn,
)
from gramian._cli.libsvm.predict import (
    LAPLACE,
    LabeledSVM,
    kernel_values,
    regression_scores,
    threads_for,
)
from gramian._expansion import Expansion
from gramian._formats.libsvm_model import (
    DENSITY_MARKS,
    KERNELS,
    LibsvmModel,
    are_labels,
    named_kernel,
    write_model,
)
from gramian._formats.libsvm_text import Rows
from gramian._formats.outputs import FileKind, check_output
from gramian._training.result import SVMResult
from gramian._training.settings import Formulation, Kind, NuLimit, Settings, TrainingData
from gramian._training.svm import train
from gramian._types import Floats, Indices, Matrix
from gramian.kernels import Kernel
from gramian.kernels._mercer import require_symmetric_matrix

USAGE = """\
Usage: svm-train [options] training_set_file [model_file]
options:
-s type : 0 C-SVC (default), 1 nu-SVC, 2 one-class SVM, 3 epsilon-SVR, 4 nu-SVR
-t kernel : 0 linear       u'v
            1 polynomial   (gamma u'v + coef0)^degree
            2 Gaussian     exp(-gamma |u-v|^2) (default)
            3 sigmoid      tanh(gamma u'v + coef0)
            4 precomputed  each row holds 0:its_number, and then its kernel values
-d degree : (default 3)
-g gamma : (default 1/num_features)
-r coef0 : (default 0)
-c cost : C, for -s 0, 3 and 4 (default 1)
-n nu : for -s 1, 2 and 4 (default 0.5)
-p epsilon : the half-width of the tube, for -s 3 (default 0.1)
-m megabytes : a limit on cached kernel values (default: a quarter of the memory)
-e tolerance : the largest violation of optimality that may remain (default 0.001)
-h 0|1 : shrinking (default 1)
-b 0|1 : also fit probabilities (default 0)
-wi weight : multiply the weight of the class with label i, for -s 0 and 1 (default 1)
-v n : cross-validate on n folds, and write no model
-q : print nothing but the result of -v"""

WHOLE_NUMBERS = "stdhbv"
KINDS = get_args(Kind)

# More classes than this are refused if most have one row. They would make half a million pairs.
MAX_SPARSE_CLASSES = 1000


def main(argv: list[str] | None = None) -> int:
    """Run svm-train, and return its exit code."""
    return run(_train, argv, USAGE)


def _train(argv: list[str]) -> None:
    options = _parse_options(argv)
    trainer = _FileTrainer(
        options, read_input(options.data, unknown_labels=options.formulation.kind == "one_class")
    )
    if options.v:
        _cross_validate(trainer, options.v)
        return
    with failing_as(f"can't save model to file {options.model}"):
        check_output(options.model, FileKind.LIBSVM_MODEL, options.data)
        write_model(options.model, trainer.model())


@dataclass
class SVMTrainOptions:
    """The numbers go by their flags."""

    data: str
    model: str
    quiet: bool = False
    class_weights: dict[int, float] = field(default_factory=dict)
    s: int = 0
    t: int = 2
    d: int = 3
    g: float = 0
    r: float = 0
    c: float = 1
    n: float = 0.5
    p: float = 0.1
    m: float | None = None
    e: float = 1e-3
    h: int = 1
    b: int = 0
    v: int | None = None

    @property
    def formulation(self) -> Formulation:
        return Formulation(KINDS[self.s], C=self.c, nu=self.n, epsilon=self.p)

    def kernel(self, max_index: int) -> Kernel | None:
        parameters = {"degree": self.d, "gamma": self.g or 1 / max(1, max_index), "coef0": self.r}
        return named_kernel(list(KERNELS)[self.t], parameters.__getitem__)

    def settings(self, n_jobs: int | None) -> Settings:
        return Settings(
            tol=self.e,
            n_jobs=n_jobs,
            cache_size=self.m,
            shrinking=bool(self.h),
            describes_pairs=True,
            probability_seed=0 if self.b and KINDS[self.s] != "one_class" else None,
        )


def _parse_options(argv: list[str]) -> SVMTrainOptions:
    flags, (data, *models) = split_arguments(argv, "stdgrcnpmehbwvq")
    if len(models) > 1:
        raise UsageError
    options = SVMTrainOptions(data, models[0] if models else f"{Path(data).name}.model")
    for flag, value in flags:
        try:
            _apply(options, flag, value)
        except ValueError:
            raise UsageError(f"Invalid option: {f'-{flag} {value}'!r}") from None
    if options.v is not None and options.v < 2:
        raise UsageError("n-fold cross validation: n must >= 2")
    _check(options)
    return options


def _apply(options: SVMTrainOptions, flag: str, value: str) -> None:
    letter = flag[0]
    if letter == "q":
        options.quiet = True
        return
    number = read_number(value, whole=letter in WHOLE_NUMBERS)
    if not (abs(number) < math.inf or (letter == "c" and number == math.inf)):
        raise ValueError
    if letter == "w":
        label = int(read_number(flag[1:] or "0", whole=True))
        options.class_weights[label] = options.class_weights.get(label, 1) * number
    else:
        setattr(options, letter, number)


def _check(o: SVMTrainOptions) -> None:
    """LIBSVM's refusals, in its order and words, and then those that it lacks."""
    refusals = {
        "unknown svm type": o.s not in range(len(KINDS)),
        "unknown kernel type": o.t not in range(len(KERNELS)),
        "gamma < 0": o.t in (1, 2, 3) and o.g < 0,
        "degree of polynomial kernel < 0": o.t == 1 and o.d < 0,
        "cache_size <= 0": o.m is not None and o.m <= 0,
        "eps <= 0": o.e <= 0,
        "C <= 0": o.s in (0, 3, 4) and o.c <= 0,
        "nu <= 0 or nu > 1": o.s in (1, 2, 4) and not 0 < o.n <= 1,
        "p < 0": o.s == 3 and o.p < 0,
        "shrinking != 0 and shrinking != 1": o.h not in (0, 1),
        "probability != 0 and probability != 1": o.b not in (0, 1),
        "nu-SVR needs a finite C": o.s == 4 and o.c == math.inf,
        "class weight <= 0. To leave a class out, remove its rows": o.s in (0, 1)
        and min(o.class_weights.values(), default=1) <= 0,
    }
    for message, found in refusals.items():
        if found:
            raise ValueError(message)


class _FileTrainer:
    """Fits all of a file's rows, or some of them."""

    def __init__(self, options: SVMTrainOptions, rows: Rows) -> None:
        self._options, self._base, self.y = options, rows.base, rows.labels
        self.formulation = options.formulation
        self._kernel = options.kernel(rows.max_index)
        self._settings = options.settings(threads_for(rows, rows))
        self._X: Matrix
        if self._kernel is None:
            self._serials = _serial_numbers(rows)
            self._X = kernel_values(rows, self._serials)
            require_symmetric_matrix(self._X, "precomputed kernel")
        else:
            self._X = rows.matrix(rows.base, width=1)
        if self.formulation.classifies:
            self._check_classes()

    def model(self) -> LibsvmModel:
        svm = self._fit(self._X, self.y)
        result = svm.result
        X, marks = self._X, None
        if self._kernel is None:
            X = X[:, result.support]
            result = replace(result, support=self._serials[result.support] - 1)
        if svm.kind == "one_class" and self._options.b:
            marks = _density_marks(result.expansion(X, self._settings.n_jobs)[:, 0])
        model = LibsvmModel.of(svm.kind, result, svm.labels, self._base)
        return replace(model, density_marks=marks)

    def predict_held_out(self, kept: Indices, held: Indices) -> Floats:
        if self._kernel is None:
            gram = np.asarray(self._X)
            svm = self._fit(gram[np.ix_(kept, kept)], self.y[kept])
            X: Matrix = gram[np.ix_(held, kept[svm.result.support])]
        else:
            svm, X = self._fit(self._X[kept], self.y[kept]), self._X[held]
        return svm(X, self._settings.n_jobs, with_probabilities=True)[:, 0]

    def _fit(self, X: Matrix, y: Floats) -> LabeledSVM:
        form, labels, weights = self.formulation, None, None
        target: Floats | Indices = y
        if form.classifies:
            labels, target = number_classes(y)
            weights = self._class_weights(labels)
        if labels is not None and len(labels) == 1:
            result = self._constant_result(X)
            lines = ["WARNING: training data in only one class. See README for details."]
        else:
            data = TrainingData(X, target, np.ones(len(y)), weights)
            result = train(data, self._kernel, form, self._settings)
            if result.stop:
                warn(f"WARNING: {result.warning(self._settings)}")
            lines = list(self._result_lines(result, target, weights))
        if form.classifies:
            lines.append(f"Total nSV = {len(result.support)}")
        if not self._options.quiet:
            print(*lines, sep="\n")
        return LabeledSVM(form.kind, result, labels)

    def _constant_result(self, X: Matrix) -> SVMResult:
        """One class has no pairs, so it wins every vote."""
        counts, platt = np.zeros(1, np.int64), np.empty((2, 0)) if self._options.b else None
        expansion = Expansion(self._kernel, X[:0], np.empty((0, 0)), np.empty(0), True, counts)
        return SVMResult(
            expansion=expansion, support=np.empty(0, np.int64), counts=counts, platt=platt
        )

    def _result_lines(
        self, result: SVMResult, target: Floats | Indices, weights: Floats | None
    ) -> Iterator[str]:
        form, stats, steps = self.formulation, result.stats, result.steps
        assert stats is not None
        assert steps is not None
        if result.residual_scale is not None:
            yield f"{LAPLACE} {result.residual_scale:g}"
        # The sum of the costs of each problem's rows, where all are the same.
        budgets = np.array([form.C * len(target)])
        if weights is not None:
            first, second = np.triu_indices(len(weights), 1)
            sizes, even = np.bincount(target.astype(np.int64)), weights[first] == weights[second]
            budgets = np.where(even, form.C * weights[first] * (sizes[first] + sizes[second]), 0)
        for pair, width in enumerate(stats.margins):
            objective = 0.0 - stats.duals[pair]
            yield f"*\noptimization finished, #iter = {steps[pair]}"
            if form.kind == "nu_svc":
                objective = objective / width / width
                yield f"C = {1 / width:f}"
            elif form.kind == "nu_svr":
                yield f"epsilon = {width:f}"
            elif form.kind != "one_class" and budgets[pair]:
                yield f"nu = {stats.l1_norms[pair] / budgets[pair]:f}"
            yield f"obj = {objective:f}, rho = {0.0 - result.expansion.intercepts[pair]:f}"
            yield f"nSV = {stats.support_vectors[pair]}, nBSV = {stats.bounded[pair]}"

    def _class_weights(self, labels: Indices) -> Floats:
        return np.array([self._options.class_weights.get(label, 1.0) for label in labels.tolist()])

    def _check_classes(self) -> None:
        if not (whole := are_labels(self.y)).all():
            raise ValueError(
                f"{self._options.data}, row {whole.argmin() + 1}: the label {self.y[~whole][0]} is "
                "not a whole number of 32 bits, as a class must be. For regression, use -s 3."
            )
        labels, classes = number_classes(self.y)
        if len(labels) > max(MAX_SPARSE_CLASSES, len(self.y) / 2):
            raise ValueError(
                f"{self._options.data} has {len(labels):,} different labels in {len(self.y):,} "
                "rows, and each pair of classes would be an SVM. For regression, use -s 3."
            )
        names, sizes, nu = labels.tolist(), np.bincount(classes).astype(float), self.formulation.nu
        for label in self._options.class_weights:
            if label not in names:
                warn(f"WARNING: class label {label} specified in weight is not found")
        limit = NuLimit.of(sizes * self._class_weights(labels), names)
        if self.formulation.kind == "nu_svc" and not limit.allows(nu):
            if not NuLimit.of(sizes, names).allows(nu):
                raise ValueError(limit.refusal(nu))
            # LIBSVM ignores these weights, so a script that it runs must not fail here.
            warn(f"WARNING: with -w, {limit.refusal(nu)} Such a pair goes to its heavier class.")


def _density_marks(values: Floats) -> Floats | None:
    """The middles of five bins of equal counts on either side of zero, as in LIBSVM."""
    values, bins = np.sort(values), DENSITY_MARKS // 2
    below, steps = int(values.searchsorted(0)), np.arange(bins)
    if min(below, above := len(values) - below) < bins:
        warn(
            f"WARNING: number of positive or negative decision values <{bins}; too few to do a "
            "probability estimation."
        )
        return None
    edges = np.r_[values[steps * below // bins], 0, values[below - 1 + (steps + 1) * above // bins]]
    return np.asarray((edges[:-1] + edges[1:]) / 2)


def _serial_numbers(rows: Rows) -> Indices:
    """Where each row of a precomputed kernel finds its own column."""
    serials = rows.values[rows.indices == 0]
    if len(serials) < len(rows):
        raise Failure("Wrong input format: first column must be 0:sample_serial_number")
    if not (are_labels(serials) & (serials >= 1) & (serials <= rows.max_index)).all():
        raise Failure("Wrong input format: sample_serial_number out of range")
    return np.asarray(serials, np.int64)


def _cross_validate(trainer: _FileTrainer, count: int) -> None:
    y = trainer.y
    if count > len(y):
        warn(
            "WARNING: # folds > # data. Will use # folds = # data instead "
            "(i.e., leave-one-out cross validation)"
        )
    folds = split(y, min(count, len(y)), by_class=trainer.formulation.classifies)
    if len(folds) < 2:
        raise ValueError("Cross-validation needs a class with more than one row.")
    predicted = np.empty(len(y))
    for i, held in enumerate(folds):
        predicted[held] = trainer.predict_held_out(np.concatenate(folds[:i] + folds[i + 1 :]), held)
    if trainer.formulation.kind.endswith("svr"):
        for name, score in regression_scores(predicted, y).items():
            print(f"Cross Validation {name} = {score:g}")
    else:
        print(f"Cross Validation Accuracy = {100 * np.mean(predicted == y):g}%")


def number_classes(y: Floats) -> tuple[Indices, Indices]:
    """The labels as they first appear, but (1, -1) for that pair; and the class of each row."""
    labels, firsts, classes = np.unique(y, return_index=True, return_inverse=True)
    order = np.array([1, 0]) if labels.tolist() == [-1, 1] else firsts.argsort()
    return labels[order].astype(np.int64), order.argsort()[classes]


def split(y: Floats, count: int, by_class: bool) -> list[Indices]:
    """The rows of each fold.

    LIBSVM shuffles with the C library's generator in its first state. So does this, so that
    cross-validation gives the same score, and a grid search makes the same choice.
    """
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    library.srand(1)
    classes = number_classes(y)[1] if by_class and count < len(y) else np.zeros(len(y), np.int64)
    folds: list[list[int]] = [[] for _ in range(count)]
    for group in range(classes.max() + 1):
        rows = np.flatnonzero(classes == group).tolist()
        for i in range(len(rows)):
            j = i + library.rand() % (len(rows) - i)
            rows[i], rows[j] = rows[j], rows[i]
        for i, fold in enumerate(folds):
            fold += rows[i * len(rows) // count : (i + 1) * len(rows) // count]
    return [np.array(fold) for fold in folds if fold]
