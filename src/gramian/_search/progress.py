"""How far along a search is, for a progress bar and for scikit-learn's callbacks."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from sklearn import get_config

Method = TypeVar("Method", bound=Callable[..., Any])


class CallbackError(BaseException):
    """Carries a callback's error past the handlers that would blame it on a fit."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class SearchProgress:
    """Counts fits in stages. A stage that takes more fits than expected waits near its end."""

    def __init__(self, callback: Callable[[float], None] | None, share: float) -> None:
        """`callback` gets the share of the work that is done. All stages make up `share`."""
        self._callback, self._share, self._lock = callback, share, threading.Lock()
        self._start = self._width = self._fits = 0.0
        self._expected, self._unannounced = 1.0, 0.0
        #: Is called for each fit that has ended, from one thread at a time.
        self.announce: Callable[[], None] = lambda: None

    def begin(self, share: float, fits: int) -> None:
        self._start, self._width = self._start + self._width, share * self._share
        self._fits, self._expected = 0.0, fits

    def advance(self, fits: float) -> None:
        with self._lock:
            self._fits, self._unannounced = self._fits + fits, self._unannounced + fits
            try:
                # Leave-one-out advances by fractions, whose sum is rounded.
                while self._unannounced > 1 - 1e-6:
                    self._unannounced -= 1
                    self.announce()
            except Exception as error:
                raise CallbackError(error) from None
            if self._callback:
                done = self._start + self._width * min(1, self._fits / self._expected)
                self._callback(min(0.99, done))

    def finish(self) -> None:
        if self._callback:
            self._callback(1.0)


@dataclass(frozen=True)
class CallbackTask:
    """A context whose start and end scikit-learn's callbacks hear of, as from `GridSearchCV`."""

    search: Any
    #: None before scikit-learn 1.9, which has no callbacks.
    context: Any
    data: dict[str, Any]

    @classmethod
    def of_fit(cls, search: Any, X: Any, y: Any, sample_weight: Any) -> Self:
        if not hasattr(search, "set_callbacks"):
            return cls(search, None, {})
        root = search._init_callback_context(max_subtasks=1 + bool(search.refit))
        # With routing, weights go only where they were requested, and these tasks score nothing.
        passes = sample_weight is not None and not get_config()["enable_metadata_routing"]
        metadata = {"sample_weight": sample_weight} if passes else None
        return cls(search, root, {"X": X, "y": y, "metadata": metadata})

    def subtask(self, name: str, **options: Any) -> Self:
        return replace(self, context=self.context and self.context.subcontext(name, **options))

    def announce_fit(self) -> None:
        """The fits of a fast path have no start of their own, so each is announced as it ends."""
        if self.context:
            fit = self.context.subcontext("candidate-split-evaluation")
            fit.call_on_fit_task_begin(estimator=self.search)
            fit.call_on_fit_task_end(estimator=self.search)

    def __enter__(self) -> Self:
        if self.context:
            self.context.call_on_fit_task_begin(estimator=self.search, **self.data)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self.context and not failure:
            self.context.call_on_fit_task_end(estimator=self.search, **self.data)


def with_teardown(fit: Method) -> Method:
    """A `fit` after which the callbacks are torn down, however it ends."""
    try:
        from sklearn.callback import with_callbacks
    except ImportError:
        return fit
    managed: Method = with_callbacks(fit)
    return managed
