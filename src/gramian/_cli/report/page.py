"""Choosing what the page shows, and filling in its template."""

import shlex
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from gramian._cli.options import Task
from gramian._cli.report import charts, grids
from gramian._cli.report.run import Outcome, Run
from gramian._formats.atomic import write_atomically


def write_report(path: Path, run: Run) -> None:
    templates = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        run=run,
        version=version("gramian"),
        command=shlex.join(run.command),
        heat_map=run.search and grids.heat_map(run.search),
        convergence=charts.convergence(run.history),
        **(_pictures(run.outcome) if run.outcome else {}),
    )
    with write_atomically(path) as file:
        # A file's name need not be valid Unicode.
        file.write(page.encode(errors="replace"))


def _pictures(outcome: Outcome) -> dict[str, Any]:
    predicted, truth = outcome.predicted, np.asarray(outcome.truth)
    if outcome.task == Task.ONE_CLASS:
        return {"heading": "Decision values", "charts": [charts.decision_values(predicted)]}
    if outcome.task == Task.QUANTITIES:
        drawn = charts.predicted_against_true(predicted, truth), charts.residuals(predicted, truth)
        return {"heading": "Residuals", "charts": drawn}
    if matrix := grids.confusion_matrix(predicted, truth):
        return {"heading": "Confusion matrix", "matrix": matrix}
    confusions = grids.commonest_confusions(predicted, truth)
    return {"heading": "The commonest mistakes", "confusions": confusions}
