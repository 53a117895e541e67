"""The folds of cross-validation, by `--cv`, `--group`, `--time` and `--seed`."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import model_selection

from gramian._cli.options import Task
from gramian._cli.sample import Sample
from gramian._tables.wording import notice
from gramian._types import Floats, Indices

DEFAULT_FOLDS = 5
LOO = "loo"
WAY_OUT = "With -C, --nu or --alpha, train needs no folds."

Split = tuple[Indices, Indices]


@dataclass(frozen=True)
class Folds:
    rows: int
    #: None leaves out one row at a time.
    splits: list[Split] | None

    def __len__(self) -> int:
        return self.rows if self.splits is None else len(self.splits)

    def __iter__(self) -> Iterator[Split]:
        if self.splits is not None:
            return iter(self.splits)
        # In a mixed order, so that those done before --max-time stand for all.
        return map(self.leaving_out, np.random.default_rng(0).permutation(self.rows))

    def leaving_out(self, row: int) -> Split:
        return np.delete(np.arange(self.rows), row), np.array([row])

    def holding_out(self, rows: int) -> "Folds":
        """As few of the last folds as hold out this many rows."""
        splits = list(self)[::-1]
        needed = np.cumsum([len(test) for _, test in splits]).searchsorted(rows) + 1
        return Folds(self.rows, splits[:needed])


def checked_cv(text: str | None) -> int | str | None:
    if text is None or text.lower() == LOO:
        return text and LOO
    if not (text.isdecimal() and int(text) >= 2):
        raise ValueError(f"--cv must be a number of folds, at least 2, or loo, not {text!r}.")
    return int(text)


def make_folds(sample: Sample, task: Task, cv: int | str | None, seed: int) -> Folds:
    labels = sample.y if task is Task.CLASSES else None
    if sample.times is not None:
        splits = _forward(sample.times, sample.groups, cv)
    elif sample.groups is not None:
        splits = _grouped(sample.groups, labels, cv, seed)
    elif cv == LOO:
        _count(2, len(sample), "rows")
        splits = None
    elif labels is not None:
        splits = _stratified(labels, cv, seed)
    else:
        count = _count(cv, len(sample), "rows")
        splitter = model_selection.KFold(count, shuffle=True, random_state=seed)
        splits = list(splitter.split(np.arange(len(sample))))
    folds = Folds(len(sample), splits)
    if labels is not None:
        _require_two_classes(folds, labels)
        _warn_of_a_rare_class(labels, 2 if cv == LOO else len(folds))
    return folds


def _count(cv: int | str | None, available: int, things: str, spare: int = 0) -> int:
    """The default number of folds gives way to small data. A number that was asked for does not."""
    count = cv if isinstance(cv, int) else max(2, min(DEFAULT_FOLDS, available - spare))
    if count + spare > available:
        raise ValueError(
            f"{count} folds need at least {count + spare} {things}, but there are only "
            f"{available}. {'Lower --cv.' if count > 2 else WAY_OUT}"
        )
    return count


def _stratified(labels: NDArray[Any], cv: int | str | None, seed: int) -> list[Split]:
    sizes = _sizes(labels)
    count = _count(cv, sizes.min() if cv else sizes.max(), _rarest(labels))
    splitter = model_selection.StratifiedKFold(count, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        return list(splitter.split(labels, labels))


def _grouped(
    groups: Indices, labels: NDArray[Any] | None, cv: int | str | None, seed: int
) -> list[Split]:
    available = len(np.unique(groups))
    count = _count(max(2, available) if cv == LOO else cv, available, "groups")
    stratify = labels is not None and count < min(available, *_sizes(labels))
    kind = model_selection.StratifiedGroupKFold if stratify else model_selection.GroupKFold
    splits = kind(count, shuffle=True, random_state=seed).split(groups, labels, groups)
    return [(train, test) for train, test in splits if len(test)]


def _forward(times: Floats, groups: Indices | None, cv: int | str | None) -> list[Split]:
    """Each stretch of time is predicted from all before it. Rows of one moment stay together."""
    if cv == LOO:
        raise ValueError("--cv loo would train on later rows. With --time, give a number of folds.")
    moments = np.unique(times)
    count = _count(cv, len(moments), "different times", spare=1)
    starts = [stretch[0] for stretch in np.array_split(moments, count + 1)[1:]]
    splits = []
    for start, stop in pairwise([*starts, np.inf]):
        train, test = times < start, (start <= times) & (times < stop)
        if groups is not None:
            train &= ~np.isin(groups, groups[test])
        if not train.any():
            raise ValueError(
                "--time with --group leaves a fold nothing to train on, since its earlier rows "
                "all belong to groups that it is scored on. Give one of the two."
            )
        splits.append((np.flatnonzero(train), np.flatnonzero(test)))
    return splits


def _sizes(labels: NDArray[Any]) -> Indices:
    return np.unique(labels, return_counts=True)[1]


def _rarest(labels: NDArray[Any]) -> str:
    return f"rows of the class {np.unique(labels)[_sizes(labels).argmin()].item()!r}"


def _warn_of_a_rare_class(labels: NDArray[Any], needed: int) -> None:
    if (least := _sizes(labels).min()) < needed:
        notice(
            f"The folds need {needed} {_rarest(labels)}, but there are only {least}, so "
            "cross-validation says little about that class."
        )


def _require_two_classes(folds: Folds, labels: NDArray[Any]) -> None:
    # Of the folds that leave out one row, one for each class stands for the rest.
    firsts = np.unique(labels, return_index=True)[1]
    for train, _ in folds.splits or map(folds.leaving_out, firsts):
        if (labels[train] == labels[train[0]]).all():
            raise ValueError(
                f"A fold would train on the class {labels[train[0]].item()!r} alone: the other "
                f"rows are too few, or all in one group or too late. {WAY_OUT}"
            )
