"""The candidates' scores, laid out as `GridSearchCV` does in `cv_results_`, and their faults."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from gramian._estimators.convergence import warn_unconverged
from gramian._search.folds import Candidate
from gramian._types import Floats

OUT_OF_TIME = "max_time ended the search before all folds were done."


@dataclass(frozen=True)
class FoldScore:
    """Of one candidate on one fold. Scores are numbers, or dicts of them."""

    test: Any = None
    train: Any = None
    fit_time: float = 0.0
    score_time: float = 0.0
    converged: bool = False
    error: Exception | None = None
    #: The error that ended the fast path, where this ordinary fit then succeeded.
    fallback: str | None = None

    @property
    def failed_metrics(self) -> list[str]:
        """The last line of each one's traceback."""
        values = self.test.values() if isinstance(self.test, Mapping) else ()
        return [value.strip().splitlines()[-1] for value in values if isinstance(value, str)]

    def number(self, metric: str, error_score: float, side: str) -> float:
        value = error_score if self.error else getattr(self, side)
        value = value[metric] if isinstance(value, Mapping) else value
        if not isinstance(value, Real | np.ndarray | str):
            raise ValueError(f"scoring must return a number, or a dict of them, not {value!r}.")
        return error_score if isinstance(value, str) else float(value)


@dataclass(frozen=True)
class Evaluation:
    params: Candidate
    #: For each fold, or None where the deadline came first.
    folds: list[FoldScore | None]
    #: The most training rows that a fold had.
    rows: int

    @property
    def is_complete(self) -> bool:
        return None not in self.folds

    @property
    def converged(self) -> bool:
        return all(score and score.converged for score in self.folds)

    @property
    def error(self) -> str | None:
        for fold in filter(None, self.folds):
            if fold.error:
                return f"{type(fold.error).__name__}: {fold.error}"
            if faults := fold.failed_metrics:
                return faults[0]
        return None if self.is_complete else OUT_OF_TIME

    def scores(self, metric: str, error_score: float = np.nan, side: str = "test") -> Floats:
        """For each fold. One that was not reached has NaN."""
        return np.array([f.number(metric, error_score, side) if f else np.nan for f in self.folds])


def fold_scores(evaluations: list[Evaluation]) -> list[FoldScore]:
    return [fold for own in evaluations for fold in own.folds if fold]


def metric_names(evaluations: list[Evaluation]) -> list[str] | None:
    """The keys of the scores, or None if they are plain numbers."""
    scores = (fold.test for fold in fold_scores(evaluations) if fold.error is None)
    return list(first) if isinstance(first := next(scores, None), Mapping) else None


def table(
    evaluations: list[Evaluation], metrics: list[str], error_score: float, on_train: bool
) -> dict[str, Any]:
    reached = np.array([[fold is not None for fold in own.folds] for own in evaluations])
    results: dict[str, Any] = {}

    def summarize(name: str, values: Floats) -> None:
        with np.errstate(invalid="ignore"):
            counts = reached.sum(axis=1)
            results[f"mean_{name}"] = mean = values.sum(axis=1, where=reached) / counts
            spread = np.square(values - mean[:, None]).sum(axis=1, where=reached)
            results[f"std_{name}"] = np.sqrt(spread / counts)

    for name in ("fit_time", "score_time"):
        times = [[getattr(fold, name, 0.0) for fold in own.folds] for own in evaluations]
        summarize(name, np.array(times))
    params = [own.params for own in evaluations]
    results |= parameter_columns(params) | {"params": params}
    rows = np.array([own.rows for own in evaluations])
    for metric in metrics:
        for side in ("test", "train")[: 1 + on_train]:
            values = np.array([own.scores(metric, error_score, side) for own in evaluations])
            results |= {f"split{n}_{side}_{metric}": fold for n, fold in enumerate(values.T)}
            summarize(f"{side}_{metric}", values)
            if side == "test":
                means = results[f"mean_test_{metric}"]
                results[f"rank_test_{metric}"] = _ranks(means, rows, reached.sum(axis=1))
    converged = np.array([own.converged for own in evaluations])
    errors = np.array([own.error for own in evaluations], object)
    return results | {"n_resources": rows, "converged": converged, "error": errors}


def parameter_columns(candidates: list[dict[str, Any]]) -> dict[str, Any]:
    """Each parameter's values, masked for the candidates that lack it."""
    columns = {}
    for name in dict.fromkeys(name for own in candidates for name in own):
        given = {at: own[name] for at, own in enumerate(candidates) if name in own}
        numeric = all(isinstance(value, Real | np.bool_) for value in given.values())
        dtype = np.array(list(given.values())).dtype if numeric else object
        column = np.zeros(len(candidates), dtype)
        for at, value in given.items():
            column[at] = value
        columns[f"param_{name}"] = np.ma.array(column, mask=[name not in c for c in candidates])
    return columns


def require_a_success(folds: list[FoldScore]) -> None:
    if folds and all(fold.error for fold in folds):
        kind = TypeError if isinstance(error := folds[0].error, TypeError) else ValueError
        raise kind(f"All the {len(folds)} fits failed. The first said: {error}") from error


def warn_of_faults(folds: list[FoldScore], stacklevel: int) -> None:
    if errors := [fold.error for fold in folds if fold.error]:
        message = (
            f"{len(errors)} fits failed out of a total of {len(folds)}, and score error_score. "
            f"cv_results_['error'] marks their candidates. The first said: {errors[0]}"
        )
        warnings.warn(message, FitFailedWarning, stacklevel=stacklevel)
    if unfinished := sum(not (fold.converged or fold.error) for fold in folds):
        message = (
            f"{unfinished} of {len(folds)} fits did not converge. cv_results_['converged'] marks "
            "their candidates."
        )
        warn_unconverged(message, stacklevel=stacklevel)
    if faults := [fault for fold in folds for fault in fold.failed_metrics]:
        warnings.warn(f"Scoring failed, and gives error_score: {faults[0]}", stacklevel=stacklevel)


def warn_of_fallbacks(folds: list[FoldScore], stacklevel: int) -> None:
    if faults := [fold.fallback for fold in folds if fold.fallback]:
        message = (
            f"The fits could not share their work ({faults[0]}), although ordinary fits succeeded. "
            "The results are right, but took longer. This is a fault in Gramian."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel)


def _ranks(means: Floats, rows: Any, folds: Any) -> Any:
    """A score on more folds, or else on more rows, comes first. NaN comes last."""
    keys = np.column_stack([folds, rows, means])
    keys[np.isnan(means)] = -np.inf
    order = np.unique(-keys, axis=0, return_inverse=True)[1].ravel()
    return rankdata(order, method="min").astype(np.int32)
