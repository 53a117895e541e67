"""`gramian train --report`: one HTML page that needs no other file, no script and no network.

The page is made to be handed on, so of the data's text it holds only column names and classes.
"""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from gramian._auto.calibration import cross_calibrated
from gramian._auto.data import RawData
from gramian._auto.metrics import SCORERS
from gramian._auto.thresholds import positive_class
from gramian._auto.training import TrainingResult
from gramian._auto.unwrap import unwrap
from gramian._auto.validation import HeldOutRows
from gramian._cli import summary
from gramian._cli.options import TrainOptions
from gramian._cli.report import figures
from gramian._cli.report.sections import Section, coverage, drivers, errors, two_classes
from gramian._formats.outputs import write_atomically
from gramian._formats.streams import name_of
from gramian._tables.wording import counted, quoted

#: The page has sections of its own for these.
NOT_FACTS = ("certificate", "cv", "test")
#: Messages quote cells as Python does, one or several in a row.
QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
LISTED = re.compile(rf"(?<!\w)({QUOTED}(?:, {QUOTED})*)(?: and ([\d,]+) more)?")


def write_report(
    options: TrainOptions,
    results: dict[str, Any],
    notices: Sequence[str],
    data: RawData,
    result: TrainingResult,
    test: RawData | None,
    tested: HeldOutRows | None,
) -> None:
    model, columns = result.model, results.get("columns", [])
    names = [*(column["name"] for column in columns), *map(str, data.classes)]
    public = {*map(repr, names), *map(quoted, names)}
    columns = [column | {"detail": without_cells(column["detail"], public)} for column in columns]
    facts = {key: value for key, value in results.items() if key not in NOT_FACTS}
    if columns and (largest := facts.get("largest_coefficients")):
        # A feature's name goes on, after its column's, with a category or a word.
        owners = [max(filter(key.startswith, results["inputs"]), key=len) for key in largest]
        facts["largest_coefficients"] = list(dict.fromkeys(owners))
    if "cv" in results:
        facts["folds"] = summary.split_text(results["cv"]["split"])
    positive = _positive(options, data)
    source, sections = _outcomes(data, result, test, tested, positive)
    heat_map = None
    if result.tuning:
        search, metric = result.tuning.search, results["cv"]["metric"]
        # The search ranks errors by their negative, in units of the standardised target.
        is_error = SCORERS[metric].startswith("neg_")
        factor = -unwrap(model).target_scale if is_error else 1.0
        heat_map = figures.heat_map(
            summary.words(metric), search.cv_results_, search.best_index_, factor
        )
    decision = (lines := summary.lines(facts)).pop("Decision", None)
    page = render(
        title=": ".join(filter(None, (Path(name_of(options.data)).name, model._target))),
        command=shlex.join(["gramian", *options.context.obj]),
        notices=[without_cells(notice, public) for notice in notices],
        scores=summary.score_table(results),
        facts=lines,
        source=source,
        sections=sections,
        drivers=hasattr(model, "explain") and drivers(model, positive),
        decision=decision,
        heat_map=heat_map,
        columns=columns and summary.column_table(columns),
        certificate=model.certificate_,
        convergence=figures.convergence(model._estimator.history_),
    )
    with write_atomically(str(options.report)) as file:
        # A file's name need not be valid Unicode.
        file.write(page.encode(errors="replace"))


def render(**parts: Any) -> str:
    """All text is plain: the template escapes it."""
    templates = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(version=version("gramian"), **parts)


def without_cells(message: str, public: Collection[str]) -> str:
    """The message with a count in place of what it quotes, unless all of that is `public`."""

    def count(found: re.Match[str]) -> str:
        texts = re.findall(QUOTED, found[1])
        if all(text in public for text in texts):
            return found[0]
        total = len(texts) + int((found[2] or "0").replace(",", ""))
        return counted(total, "value") if total > 1 else "a value"

    return LISTED.sub(count, message)


def _positive(options: TrainOptions, data: RawData) -> int:
    if len(data.classes) == 2 and options.positive is None and options.metric is None:
        return positive_class(np.asarray(data.y), None)
    return data.positive


def _outcomes(
    data: RawData,
    result: TrainingResult,
    test: RawData | None,
    tested: HeldOutRows | None,
    positive: int,
) -> tuple[str, list[Section]]:
    """Which rows show how the model does, and what they show."""
    model, folds = result.model, result.folds
    source, rows = ("the test set", tested) if tested else ("cross-validation", result.out_of_fold)
    if rows is None:
        source, rows = "the training rows", HeldOutRows.of(model, data, data, data.classes)
    sections = [errors(data.kind, rows)]
    if len(data.classes) == 2 and (test or result.out_of_fold):
        if positive != data.positive:
            rows = replace(rows, probabilities=1 - rows.probabilities)
        threshold = model._decision.threshold if model._decision else None
        sections += two_classes(rows, positive, threshold)
    elif model._intervals and test:
        sections += coverage([(model, model._applied_to(test.inputs, open_ended=True)[1], rows)])
    elif (
        model._intervals and folds and result.out_of_fold and len(set(folds.numbers(rows.rows))) > 1
    ):
        sections += coverage(
            (fitted, model._applied_to(data.take(own.rows).inputs)[1], own)
            for fitted, own in cross_calibrated(model, data, rows, folds)
        )
    return f"{len(rows.truth):,} rows, from {source}", sections
