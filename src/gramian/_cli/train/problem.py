"""What `train` is to learn: the training rows, the test rows and the model that suits them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramian._cli import inputs, targets
from gramian._cli.models import Family, choose_family
from gramian._cli.names import find_columns, split_names
from gramian._cli.options import Model, Request, Task
from gramian._cli.sample import Sample, table_sample
from gramian._cli.sources import read_source
from gramian._formats.chunks import name_of
from gramian._formats.dataset import Dataset
from gramian._tables import roles
from gramian._tables.survey import Remark, survey
from gramian._tables.table import Table
from gramian._tables.wording import notice

MAX_NAMES_SHOWN = 30

#: The columns that the kernel names, each with the lengths of the substrings that it counts there.
Named = Mapping[str, Collection[int]]


@dataclass(frozen=True)
class Problem:
    family: Family
    sample: Sample
    test: Sample | None
    #: The LIBSVM index of the first feature.
    base: int | None = None
    #: Of a table: what became of each column, and which has the weights.
    account: tuple[Remark, ...] = ()
    weight: str | None = None

    @property
    def classes(self) -> NDArray[Any]:
        return np.unique(np.asarray(self.sample.y if self.family.task is Task.CLASSES else []))


def read_problem(request: Request, in_kernel: Named) -> Problem:
    flags = request.columns.given()
    known = [name for typed in flags.values() for name in split_names(typed)]
    data = read_source(request.data, known)
    if isinstance(data, Table):
        problem = _from_table(request, data, in_kernel)
    elif flags:
        raise ValueError(
            f"--{next(iter(flags))} names a column of a table, but {name_of(request.data)} is not "
            "a table."
        )
    else:
        problem = _from_arrays(request, data)
    if problem.family.task is Task.CLASSES:
        labels, name = np.asarray(problem.sample.y), name_of(request.data)
        targets.require_two_classes(labels, name)
        if request.model is None:
            targets.require_repeats(labels, name)
    return problem


def _from_arrays(request: Request, data: Dataset) -> Problem:
    name = name_of(request.data)
    test, test_name = data.test, f"The test set of {name}"
    if request.test is not None:
        test = inputs.like_arrays(request.test, data.base, data.X.shape[1])
        test_name = name_of(request.test)
    if request.model is Model.ONE_CLASS:
        family = choose_family(request, Task.ONE_CLASS)
        return Problem(family, Sample(data.X), Sample(test.X) if test else None, data.base)
    if data.y is None:
        raise ValueError(f"{name} has no targets. Only --model one-class trains without them.")
    family = choose_family(request, targets.array_task(data.y, request.model))
    sample = Sample(data.X, targets.array_target(data.y, family.task, name))
    if test is None:
        return Problem(family, sample, None, data.base)
    if test.y is None and request.test is not None:
        raise ValueError(f"{test_name} has no targets to score against. Use gramian predict.")
    if test.y is None:
        notice(f"{test_name} has no targets, so it is not scored.")
        return Problem(family, sample, None, data.base)
    targets.require_comparable(test.y, data.y, test_name)
    scored = Sample(test.X, targets.array_target(test.y, family.task, test_name))
    return Problem(family, sample, scored, data.base)


def _from_table(request: Request, table: Table, in_kernel: Named) -> Problem:
    columns = request.columns
    target, weight, group, time = (
        None if name is None else table.find(name)
        for name in (columns.target, columns.weight, columns.group, columns.time)
    )
    if target and target in (weight, group, time):
        raise ValueError(f"{target!r} is the target, so it cannot be --weight, --group or --time.")
    if target is None and request.model is not Model.ONE_CLASS:
        raise _no_target(table)
    predicted = None if request.model is Model.ONE_CLASS else target
    table = roles.examples(table, predicted)
    categorical = find_columns(table, columns.categorical)
    task = Task.ONE_CLASS
    if predicted:
        task = targets.table_task(table, predicted, request.model, named=predicted in categorical)
    family = choose_family(request, task)
    numeric = find_columns(table, columns.numeric)
    # Whoever names the time in the kernel or as a number wants it as a feature too.
    time_only = None if time in (*numeric, *map(table.find, in_kernel)) else time
    used = {time_only: "time", group: "group", weight: "weight", target: "target"}
    found = survey(
        table,
        roles={name: role for name, role in used.items() if name},
        ignore=find_columns(table, columns.ignore),
        numeric=numeric,
        categorical=categorical,
        text=find_columns(table, columns.text),
        in_kernel=in_kernel,
    )
    sample = replace(
        table_sample(table, predicted, weight, task),
        inputs=found.values,
        groups=roles.read_groups(table, group) if group else None,
        times=roles.read_times(table, time) if time else None,
    )
    problem = Problem(family, sample, None, None, found.account, weight)
    if request.test is None:
        return problem
    test = roles.examples(inputs.like_table(request.test, table.names), predicted)
    weight = weight if weight and test.has(weight) else None
    return replace(problem, test=table_sample(test, predicted, weight, task, problem.classes))


def _no_target(table: Table) -> ValueError:
    names = ", ".join(map(repr, table.names[-MAX_NAMES_SHOWN:]))
    return ValueError(
        f"Name the column to predict with --target. {table.name} has "
        f"{'…, ' * (len(table.names) > MAX_NAMES_SHOWN)}{names}."
    )
