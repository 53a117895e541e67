"""From the flags of `gramian train` to the model that they ask for, and back."""

import ast
import math
import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gramian._auto.data import RawData, TargetKind, check_classes
from gramian._auto.folds import LOO
from gramian._auto.spec import (
    AUTO,
    FAMILIES,
    ModelFamily,
    ModelSpec,
    suitable_scale,
    takes,
    width_name,
)
from gramian._auto.thresholds import ThresholdGoal, positive_class
from gramian._cli.options import TrainOptions
from gramian._cli.terminal import log
from gramian._formats.outputs import FileKind, check_outputs, is_open_as
from gramian._formats.streams import name_of
from gramian._tables import notation
from gramian._tables.wording import notice
from gramian._validation.parameters import NON_NEGATIVE, RULES, number
from gramian.kernels import Kernel
from gramian.kernels._text import kernel_text, parse_kernel

PARAMETERS = ("C", "nu", "alpha", "epsilon", "n_centers", "class_weight", "n_jobs")
NOT_AUTO = ("C", "nu", "alpha", "epsilon", "n_centers", "gamma", "kernel")
# scikit-learn's 0.5 would call half of the training rows outliers.
ONE_CLASS_NU = 0.05
FLAGS = {"C": "-C", "n_centers": "--centers", "n_jobs": "--jobs"}
FLAG_RULES = RULES | {
    "alpha": NON_NEGATIVE,
    "gamma": NON_NEGATIVE,
    "n_centers": number("at least 1", lambda value: value >= 1),
}


def _flag(parameter: str) -> str:
    return FLAGS.get(parameter, "--" + parameter.replace("_", "-"))


def check(options: TrainOptions) -> None:
    """Refuse what can be judged without the data."""
    for name in (*PARAMETERS, "gamma", "max_time"):
        if (value := getattr(options, name)) is not None and not FLAG_RULES[name].allows(value):
            wanted = FLAG_RULES[name].description.removesuffix(" or None")
            raise ValueError(f"{_flag(name)} must be {wanted}, not {value:g}.")
    outputs = {FileKind.MODEL: options.output, FileKind.REPORT: options.report}
    check_outputs(outputs, options.data, options.test)
    for path in filter(None, outputs.values()):
        if not path.is_char_device() and (is_open_as(path, 1) or is_open_as(path, 2)):
            raise ValueError(f"{path} also gets what train prints. Name another file.")
    cv = options.cv
    if cv is not None and cv.lower() != LOO and not (cv.isdecimal() and int(cv) > 1):
        raise ValueError(f"--cv must be a number of folds, at least 2, or loo, not {cv!r}.")
    if options.model == "one-class" and any((cv, options.metric, options.group, options.time)):
        raise ValueError(
            "--cv, --metric, --group and --time do not apply to one-class, which has no target "
            "to score."
        )


def given_kernel(options: TrainOptions) -> tuple[Kernel, str | None]:
    """The kernel, and the width that a single one leaves to the data if it is not written."""
    text = "gaussian" if options.kernel is None else options.kernel
    kernel, call = parse_kernel(text), ast.parse(" ".join(text.split()), mode="eval").body
    width = width_name(kernel)
    if isinstance(call, ast.Call):
        written = {*list(kernel.get_params())[: len(call.args)], *(k.arg for k in call.keywords)}
        width = None if written & {width, "sigma"} else width
    if options.gamma is None:
        return kernel, width
    if width != "gamma":
        raise ValueError(
            f"--gamma does not apply to {kernel_text(kernel)}. It is for a single kernel whose "
            "gamma is left out. Write any other width inside --kernel."
        )
    return kernel.set_params(gamma=options.gamma), None


def threshold_goal(options: TrainOptions) -> ThresholdGoal | None:
    threshold, recall, costs = given = options.threshold, options.recall, options.costs
    if given.count(None) == 3:
        return None
    if given.count(None) < 2:
        raise ValueError("--threshold, --recall and --costs each set the threshold. Give only one.")
    if threshold is not None and not 0 < threshold < 1:
        raise ValueError(f"--threshold must lie between 0 and 1, such as 0.2, not {threshold:g}.")
    if recall is not None and not 0 < recall <= 1:
        raise ValueError(f"--recall must be above 0 and at most 1, such as 0.9, not {recall:g}.")
    if costs is None:
        return ThresholdGoal(threshold, recall)
    with suppress(ValueError):
        miss, false_alarm = map(float, costs.split(","))
        if min(miss, false_alarm) > 0 and math.isfinite(miss + false_alarm):
            return ThresholdGoal(costs=(miss, false_alarm))
    raise ValueError(
        "--costs takes two positive numbers, the costs of a miss and of a false alarm, such as "
        f"10,1, not {costs!r}."
    )


def with_positive(options: TrainOptions, data: RawData, goal: ThresholdGoal | None) -> RawData:
    if (count := len(data.classes)) != 2:
        raise ValueError(
            "--positive, --threshold, --recall and --costs apply to two classes, not to "
            f"{count or data.kind}."
        )
    positive = positive_class(labels := np.asarray(data.y), options.positive)
    label = data.classes[positive].item()
    if options.positive is None:
        log(f"Taking {label!r} for the positive class. To change that, give --positive.")
    rows = np.count_nonzero(labels == label)
    if options.recall is not None and options.recall * (rows + 1) > rows + 1e-9:
        notice(
            f"The {rows:,} rows of {label!r} can promise a recall of {rows / (rows + 1):.4g} on "
            f"new rows, not {options.recall:g}. The threshold finds all of them."
        )
    return replace(data, positive=positive, goal=goal)


def _model_name(options: TrainOptions, data: RawData) -> str | None:
    """The model that the flags name or imply. None stands for the target's usual SVM."""
    # These belong to no one model, but the learned kernel has no use for them.
    given = {"--scale": options.scale != "auto", "--cv loo": (options.cv or "").lower() == LOO}
    unfit = next((flag for flag in given if given[flag]), None)
    if options.model == AUTO and unfit:
        raise ValueError(f"{unfit} does not apply to auto. Give another --model.")
    if options.model or options.n_centers:
        return options.model or "ridge"
    is_steered = unfit or any(getattr(options, name) is not None for name in NOT_AUTO)
    return None if is_steered or data.is_matrix else AUTO


def model_family(options: TrainOptions, data: RawData) -> ModelFamily:
    """The family for the target, which must take every flag that was given."""
    model = _model_name(options, data)
    family = next(f for f in FAMILIES if f.kind is data.kind and model in (None, f.name))
    for name in (*PARAMETERS, "gamma", "kernel", "probability"):
        value = getattr(options, name)
        if value is not None and value is not False and not _has_flag(family, name):
            others = ", ".join(dict.fromkeys(f.name for f in FAMILIES if _has_flag(f, name)))
            raise ValueError(
                f"{_flag(name)} does not apply to {family.name}, only to --model {others}."
            )
    if data.kind is TargetKind.CLASSES:
        check_classes(
            np.asarray(data.y), name_of(options.data), guessed=options.model in (None, AUTO)
        )
    if options.model in (None, AUTO):
        numbers = [notation.number(str(label)) for label in data.classes]
        way = "give --model svr" if data.is_matrix else "name it in --numeric"
        other = f" If the target needs regression, {way}." * (
            len(numbers) > 2 and None not in numbers
        )
        log(f"Taking the targets for {data.kind}: --model {family.name}.{other}")
    return family


def _has_flag(family: ModelFamily, parameter: str) -> bool:
    if parameter == "probability" or (parameter == "class_weight" and family.name == AUTO):
        return family.kind is TargetKind.CLASSES
    # Threads also serve the tuning, so they apply to every model.
    return parameter in (family.regularization, "n_jobs") or takes(family.estimator, parameter)


def model_spec(
    options: TrainOptions, family: ModelFamily, kernel: Kernel, width: str | None, data: RawData
) -> ModelSpec:
    given = {name: v for name in PARAMETERS if (v := getattr(options, name)) is not None}
    if data.kind is TargetKind.ONE_CLASS and "nu" not in given:
        log(f"Without a target there is nothing to tune by. Using --nu {ONE_CLASS_NU}.")
        given["nu"] = ONE_CLASS_NU
    # A threshold undoes the bias, and an unweighted SVM ranks a rare class badly.
    ranks = data.goal and family.regularization not in given
    if options.class_weight or (ranks and takes(family.estimator, "class_weight")):
        given["class_weight"] = "balanced"
    scales: Any = {"auto": suitable_scale(kernel, data), "none": None}
    scale, given["random_state"] = scales.get(options.scale, options.scale.value), options.seed
    return ModelSpec(family.estimator, given, kernel, width, scale).laid_out(data)


def chosen(options: TrainOptions, spec: ModelSpec, best: dict[str, float], kind: TargetKind) -> str:
    """Added to the command, these give the same model without a search."""
    names = sorted(best, key=lambda name: name == spec.open_width)
    flags = {_flag(name): f"{best[name]:g}" for name in names}
    if flags.pop("--length-scale", None):
        flags["--kernel"] = kernel_text(spec.with_values(best).kernel)
    if "class_weight" in spec.parameters and not options.class_weight:
        flags["--class-weight"] = "balanced"
    words = [word for pair in flags.items() for word in pair]
    return shlex.join(words + ["--probability"] * (kind is TargetKind.CLASSES))
