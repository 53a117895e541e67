"""Cross-validated search over an estimator's parameters, and exact leave-one-out predictions."""

import time
from collections.abc import Callable, Collection
from contextlib import nullcontext
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, is_regressor
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.metadata_routing import process_routing

from gramian._estimators.convergence import warn_unconverged
from gramian._runtime.limits import Limits
from gramian._runtime.progress import bar
from gramian._runtime.thread_pool import ThreadPool
from gramian._search import folds, results
from gramian._search.automatic import AutomaticSearch
from gramian._search.evaluator import Evaluator
from gramian._search.folds import Candidate, Fold, SearchData, configured
from gramian._search.path import RegularizationPath, Resources, path_parameter
from gramian._search.progress import CallbackError, CallbackTask, SearchProgress, with_teardown
from gramian._search.results import Evaluation
from gramian._search.scoring import METHODS, Scoring, common_quantile, quantile_scorer
from gramian._validation import inputs
from gramian._validation.parameters import FLAG, Rule, check_parameters, keep

RULES = {
    "refit": FLAG
    | Rule("a metric's name or a function", lambda v: isinstance(v, str) or callable(v)),
    "error_score": Rule("a number or 'raise'", lambda v: isinstance(v, Real) or v == "raise"),
    "return_train_score": FLAG,
}
# The refit's share of `max_time`, and of the progress bar.
REFIT_TIME, REFIT_PROGRESS = 0.3, 0.05
# The caller of `fit`, as the `stacklevel` of a warning from `_evaluate`.
CALLER = 5


class KernelSearchCV(GridSearchCV):
    """`GridSearchCV` as one job, whose candidates and folds share their work.

    Parameters
    ----------
    estimator : estimator
        One of Gramian's estimators, or a pipeline that ends in one. The earlier steps are fitted
        once for each fold. Any other estimator is fitted as `GridSearchCV` would.
    param_grid : dict or list of dicts, default=None
        Each parameter's values. None searches the regularization (`C`, `nu`, `alpha` or `lam`),
        `epsilon` and the kernel's widths and weights, in ranges taken from the data. It reaches
        Gramian's estimators inside meta-estimators too.
    scoring : str, callable, list, tuple or dict, default=None
        One metric or several, as in scikit-learn. None is the estimator's `score` or, if every
        candidate fits the same quantile, minus that quantile's mean loss.
    n_jobs : int, default=None
        Threads. None is the estimator's `n_jobs`, and so by default every usable core.
    refit : bool, str or callable, default=True
        Whether to fit the best candidate to all rows. With several metrics, the one that decides.
        A function takes `cv_results_` and returns the best index.
    cv : int, "loo", splitter or iterable of splits, default=None
        As in scikit-learn: None is five folds, stratified for a classifier. "loo" is exact
        leave-one-out, with all rows' predictions scored together as one split.
    verbose : bool or int, default=0
        Whether to show a progress bar with the time left, on standard error.
    pre_dispatch : int or str, default="2*n_jobs"
        Has no effect: threads need no copies of the data.
    error_score : float or "raise", default=nan
        The score of a fit that fails.
    return_train_score : bool, default=False
        Whether to score the training rows too.
    max_time : float, default=None
        Seconds, after which the best candidate so far is chosen, with a `ConvergenceWarning`.
        The refit has the last 30%.
    random_state : int, RandomState or None, default=0
        Seeds the automatic search's subsets of rows.

    Attributes
    ----------
    cv_results_ : dict of arrays
        `GridSearchCV`'s columns, and three more: `converged`, `error` (a message, or None) and
        `n_resources` (the training rows behind the candidate's scores). A candidate that was
        dropped on a subset ranks after those that went on.
    best_estimator_, best_params_, best_score_, best_index_, scorer_, n_splits_, refit_time_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gramian import SVC, KernelSearchCV
    >>> X, y = load_iris(return_X_y=True)
    >>> search = KernelSearchCV(SVC(), {"C": [0.01, 1], "gamma": [0.1, 100]}).fit(X, y)
    >>> search.best_params_, round(float(search.best_score_), 2)
    ({'C': 1, 'gamma': 0.1}, 0.98)
    >>> sorted(KernelSearchCV(SVC()).fit(X, y).best_params_)
    ['C', 'gamma']
    """

    #: The quantile whose loss scored the candidates in place of the estimator's `score`.
    _quantile: float | None = None

    def __init__(
        self,
        estimator: BaseEstimator,
        param_grid: Any = None,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: Any = np.nan,
        return_train_score: bool = False,
        max_time: float | None = None,
        random_state: Any = 0,
    ) -> None:
        keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags = get_tags(self.estimator).target_tags
        return tags

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search, and refit the best candidate.

        `groups` goes to the splitter, and other `params` to the estimator's `fit`. A
        `sample_weight` also weighs the scores, and in a pipeline it goes to the last step.
        """
        with bar("Searching") if self.verbose else nullcontext() as progress:
            return self._fit(X, y, params, progress=progress)

    @with_teardown
    def _fit(
        self,
        X: Any,
        y: Any,
        params: dict[str, Any],
        *,
        fixed: Collection[str] = (),
        progress: Callable[[float], None] | None = None,
    ) -> Self:
        """The automatic search leaves the last step's `fixed` parameters as they are set."""
        check_parameters(self, **RULES)
        limits, seconds = Limits.from_now(-1, self.max_time), self.max_time or 0
        meter = SearchProgress(progress, 1 - REFIT_PROGRESS * bool(self.refit))
        pool = ThreadPool(self.n_jobs or _own_n_jobs(self.estimator))
        deadline = limits.with_time_share(1 - REFIT_TIME * bool(self.refit)).deadline
        resources = Resources(pool, deadline, advance=meter.advance)
        candidates = self._candidates()
        by_loss = self.scoring is None and is_regressor(self.estimator)
        quantile = common_quantile(self.estimator, candidates or [{}]) if by_loss else None
        evaluator = self._evaluator(X, y, params, resources, quantile)
        with CallbackTask.of_fit(self, X, y, params.get("sample_weight")) as task:
            fits = None if candidates is None else len(candidates) * evaluator.fold_count
            with task.subtask("search", max_subtasks=fits) as searching:
                meter.announce = searching.announce_fit
                evaluations = self._evaluate(candidates, evaluator, fixed, meter)
            with inputs.unchanged_on_failure(self):
                for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
                    delattr(self, name)
                self._quantile = quantile
                self._record(evaluations)
                if self.refit:
                    deadline = max(limits.deadline, time.monotonic() + REFIT_TIME * seconds)
                    with task.subtask("refit-with-best-params"):
                        self._refit(evaluator.data, Resources(ThreadPool(self.n_jobs), deadline))
        meter.finish()
        return self

    def _evaluate(
        self,
        candidates: list[Candidate] | None,
        evaluator: Evaluator,
        fixed: Collection[str],
        meter: SearchProgress,
    ) -> list[Evaluation]:
        try:
            if candidates is None:
                random = check_random_state(self.random_state)
                evaluations = AutomaticSearch(evaluator, self._metric(), fixed, random, meter).run()
            else:
                meter.begin(1, len(candidates) * evaluator.fold_count)
                evaluations = evaluator(candidates)
        except CallbackError as aborted:
            raise aborted.error from None
        results.require_a_success(scores := results.fold_scores(evaluations))
        results.warn_of_fallbacks(scores, CALLER + 1)
        if candidates is not None:
            results.warn_of_faults(scores, CALLER + 1)
        cut_short = candidates is None or not all(own.is_complete for own in evaluations)
        if cut_short and not evaluator.resources.seconds_left():
            message = f"The search ended early (max_time={self.max_time}) with the best so far."
            warn_unconverged(message, stacklevel=CALLER)
        return evaluations

    def _candidates(self) -> list[Candidate] | None:
        if self.param_grid is None:
            return None
        if not any(candidates := list(ParameterGrid(self.param_grid))):
            raise ValueError(
                f"param_grid={self.param_grid!r} is empty. Give values for a parameter, such as "
                "{'C': [1, 10]}, or None for the automatic search."
            )
        return candidates

    def _evaluator(
        self, X: Any, y: Any, params: dict[str, Any], resources: Resources, quantile: float | None
    ) -> Evaluator:
        raises, on_train = self.error_score == "raise", self.return_train_score
        scoring = Scoring.of(self.estimator, self._scoring(quantile), raises, on_train)
        self._require_a_deciding_metric(self._metric_names())
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            to_fit, to_score = routed.estimator.fit, routed.scorer.score
            to_split = routed.splitter.split
        else:
            to_fit = {name: value for name, value in params.items() if name != "groups"}
            to_score = {name: params[name] for name in params.keys() & {"sample_weight"}}
            to_split = {"groups": params.get("groups")}
        data, splits = SearchData.of(X, y, dict(to_fit), dict(to_score)), None
        folds.check_data(self.estimator, data)
        if not (isinstance(self.cv, str) and self.cv == "loo"):
            splits = folds.checked_splits(self.cv, self.estimator, data, to_split)
        elif on_train or to_split.get("groups") is not None:
            raise ValueError(
                "cv='loo' has no training scores and no groups. For those use cv=LeaveOneOut() or "
                "cv=LeaveOneGroupOut()."
            )
        else:
            folds.check_leave_one_out(self.estimator, data)
        return Evaluator(self.estimator, data, splits, scoring, resources)

    def _scoring(self, quantile: float | None) -> Any:
        return self.scoring if quantile is None else quantile_scorer(quantile)

    def _metric_names(self) -> list[str] | None:
        """Of several metrics. A function's are known only once it has run."""
        return list(self.scoring) if isinstance(self.scoring, list | tuple | set | dict) else None

    def _metric(self) -> str:
        """The metric that decides."""
        return self.refit if isinstance(self.refit, str) else (self._metric_names() or ["score"])[0]

    def _require_a_deciding_metric(self, names: list[str] | None) -> None:
        if names and self.refit and not callable(self.refit) and self.refit not in names:
            raise ValueError(
                f"For multi-metric scoring, the parameter refit must be one of {names}, a function "
                f"or False, not {self.refit!r}."
            )

    def _record(self, evaluations: list[Evaluation]) -> None:
        names = self._metric_names() or results.metric_names(evaluations)
        self._require_a_deciding_metric(names)
        error_score = np.nan if self.error_score == "raise" else self.error_score
        table = results.table(evaluations, names or ["score"], error_score, self.return_train_score)
        best = None
        if callable(self.refit):
            best = self.refit(table)
            if not (isinstance(best, Integral) and 0 <= int(best) < len(evaluations)):
                raise ValueError(f"refit must return the index of a candidate, not {best!r}.")
        elif self.refit or not names:
            best = table[f"rank_test_{self.refit if names else 'score'}"].argmin()
        self._set_results(table, len(evaluations[0].folds), names is not None, best)

    def _set_results(
        self, table: dict[str, Any], splits: int, multimetric: bool, best: Any
    ) -> None:
        """Become the fitted search with these results, but for the refit."""
        self.cv_results_, self.n_splits_, self.multimetric_ = table, splits, multimetric
        if names := self._metric_names():
            given = self.scoring if isinstance(self.scoring, dict) else {n: n for n in names}
            self.scorer_ = {name: check_scoring(self.estimator, given[name]) for name in names}
        else:
            self.scorer_ = check_scoring(self.estimator, self._scoring(self._quantile))
        if best is not None:
            self.best_index_, self.best_params_ = best, table["params"][best]
            if not callable(self.refit):
                metric = self.refit if multimetric else "score"
                self.best_score_ = table[f"mean_test_{metric}"][best]

    def _refit(self, data: SearchData, resources: Resources) -> None:
        """The limits of this search hold for the fit, and do not stay with the model."""
        start, best = time.perf_counter(), configured(self.estimator, self.best_params_)
        with resources.limits_on(best):
            best.fit(*data.arguments, **folds.whole_fit_params(best, data))
        self._set_refit(best, time.perf_counter() - start)

    def _set_refit(self, best: BaseEstimator, seconds: float) -> None:
        self.best_estimator_, self.refit_time_ = best, seconds
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


def leave_one_out(
    estimator: BaseEstimator,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    method: str = "predict",
) -> NDArray[Any]:
    """Each row's prediction by a fit on all the other rows.

    The result is that of ``cross_val_predict(estimator, X, y, cv=LeaveOneOut())``. `KernelRidge`
    has it in closed form. `SVC` and `SVR` refit only the support vectors that bounds cannot settle,
    each from the full solution. Anything else is refitted for every row, as are pipelines and
    ``gamma="scale"``, which depend on the rows.

    Parameters
    ----------
    estimator : estimator
        One of Gramian's estimators, or a pipeline that ends in one. It is not changed.
    X, y
        The data, as for its `fit`.
    sample_weight : array of shape (n_samples,), default=None
        The rows' weights. A row is left out with all of its weight.
    method : {"predict", "decision_function", "predict_proba"}, default="predict"
        What to ask of each fit.

    Returns
    -------
    ndarray
        With an entry for each row.

    Examples
    --------
    >>> from gramian import SVC, leave_one_out
    >>> X, y = [[0], [1], [2], [2.5], [5], [6]], ["low", "low", "low", "high", "high", "high"]
    >>> leave_one_out(SVC(kernel="linear", C=10), X, y).tolist()
    ['low', 'low', 'high', 'low', 'high', 'high']
    """
    if method not in METHODS or not hasattr(estimator, method):
        offered = [name for name in METHODS if hasattr(estimator, name)]
        raise ValueError(f"method must be one of {offered} for {estimator!r}, not {method!r}.")
    data = SearchData.of(X, y, {"sample_weight": sample_weight}, {})
    folds.check_leave_one_out(estimator, data)
    folds.check_data(estimator, data)
    name = path_parameter(last := folds.last_step(estimator))
    values, fold = [name and getattr(last, name)], Fold.without_each_row(data)
    # The outputs themselves are the score.
    scoring = Scoring(lambda model, *_: model.outputs, methods=(method,))
    path = RegularizationPath(estimator, values, [fold], scoring)
    found = path.run(Resources(ThreadPool(_own_n_jobs(estimator))))[0, 0]
    results.warn_of_fallbacks([found], stacklevel=3)
    if not found.converged:
        warn_unconverged("Some of the fits did not converge.", stacklevel=2)
    if method not in found.test:
        raise ValueError(
            f"A class has only one row, so the fit without it has no {method} for that class. "
            "Use method='predict', or leave the class out."
        )
    return np.asarray(found.test[method])


def _own_n_jobs(estimator: BaseEstimator) -> int | None:
    """The threads that the first of our estimators in `estimator` asks for."""
    models = folds.inner_estimators(estimator).values()
    return next((getattr(model, "n_jobs", None) for model in models), None)
