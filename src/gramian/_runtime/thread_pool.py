"""Each fit's share of the threads, our own and those of BLAS."""

import contextlib
import functools
import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from typing import Any, TypeVar

from gramian._native import native
from gramian._native.loops import Team
from gramian._runtime import threads
from gramian._runtime.caching import cached_property

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is counted in features of a dense dot product, of which a core does over 10¹⁰ a second.
# Waking a thread costs more than sharing the least. The most keeps Ctrl-C and deadlines prompt.
LEAST_WORK_TO_SHARE = 4e6
MOST_WORK_PER_TASK = 1e9
NO_TEAM = native.new_team()


class DeadlineExceeded(Exception):
    """The deadline passed before a computation was complete."""


class ThreadPool:
    """Runs tasks on up to `n_jobs` threads, the caller's included.

    Calls may nest. A thread with nothing left to do lends its place to whichever call comes next,
    so the last pair of classes splits its tiles. No result depends on how tasks are shared.
    """

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs
        self._cancelled = False
        self._lock = threading.Lock()
        self._busy, self._open_calls = 1, 0
        self._team = NO_TEAM

    def __del__(self) -> None:
        self._team.dismiss()

    @cached_property
    def threads(self) -> int:
        if self.n_jobs is None:
            return _usable_cores()
        return self.n_jobs if self.n_jobs > 0 else max(1, _cores() + 1 + self.n_jobs)

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], deadline: float = math.inf
    ) -> list[Result]:
        """A task's error cancels all other work, until the outermost call has raised it."""
        if len(items) == 1:
            self.check(deadline)
            return [task(items[0])]
        results: list[Any] = [None] * len(items)
        places = itertools.count()

        def work() -> None:
            try:
                while (place := next(places)) < len(items):
                    self.check(deadline)
                    results[place] = task(items[place])
            except DeadlineExceeded:
                raise
            except BaseException:
                self._cancelled = True
                raise
            finally:
                self._count_busy(-1)

        helpers: list[Future[None]] = []
        with self._lock:
            self._open_calls += 1
        try:
            for _ in range(self._recruit(len(items) - 1)):
                if helper := threads.start(work):
                    helpers.append(helper)
                else:
                    self._count_busy(-1)
            # A cancellation is only the echo of another thread's error, which is raised below.
            with contextlib.suppress(CancelledError):
                work()
            threads.wait_for(helpers)
            for failure in (helper.exception() for helper in helpers):
                if failure and not isinstance(failure, CancelledError):
                    raise failure
            self.check()
        except BaseException as error:
            self._cancelled |= not isinstance(error, DeadlineExceeded)
            wait(helpers)
            raise
        finally:
            with self._lock:
                self._busy, self._open_calls = self._busy + 1, self._open_calls - 1
                self._cancelled &= self._open_calls > 0
        return results

    def split(
        self, task: Callable[[slice], object], count: int, work: float, deadline: float = math.inf
    ) -> None:
        """Cover `range(count)` with calls of `task`, which do `work` in all."""
        parts = 1
        if work > LEAST_WORK_TO_SHARE:
            parts = self.threads * math.ceil(work / self.threads / MOST_WORK_PER_TASK)
        self.map(task, _slices(count, parts), deadline)

    def in_parts(
        self, count: int, work: float, deadline: float = math.inf
    ) -> Iterator[tuple[slice, Team]]:
        """Parts of `range(count)`, each for one native call that idle threads join as a team."""
        team, slices = self.team(work), [slice(0, count)] * (count > 0)
        if work > MOST_WORK_PER_TASK:
            size = 1 + len(team)
            slices = _slices(count, min(math.ceil(work / size / MOST_WORK_PER_TASK), count // size))
        for part in slices:
            self.check(deadline)
            yield part, team

    def check(self, deadline: float = math.inf) -> None:
        """Leave the present task if another has failed, or if the deadline has passed."""
        if self._cancelled:
            raise CancelledError
        if time.monotonic() > deadline:
            raise DeadlineExceeded

    def _recruit(self, wanted: int) -> int:
        if wanted < 1:
            return 0
        with self._lock:
            granted = max(0, min(wanted, self.threads - self._busy))
            self._busy += granted
            if granted and len(self._team):
                self._dismiss_team()
        return granted

    def team(self, work: float) -> Team:
        """Idle threads, to join native calls. They give way to whichever `map` comes next."""
        if (wanted := int(work / LEAST_WORK_TO_SHARE)) > len(self._team):
            with self._lock:
                for _ in range(min(wanted, self.threads - self._busy) - len(self._team)):
                    if self._team is NO_TEAM:
                        self._team = native.new_team()
                    self._team.enlist()
                    if not threads.start(self._team.serve):
                        self._dismiss_team()
                        break
        return self._team

    def _dismiss_team(self) -> None:
        self._team.dismiss()
        self._team = NO_TEAM

    def _count_busy(self, change: int) -> None:
        with self._lock:
            self._busy += change


def _slices(count: int, parts: int) -> list[slice]:
    step = max(1, math.ceil(count / max(1, parts)))
    return [slice(at, min(at + step, count)) for at in range(0, count, step)]


class _Blas:
    """BLAS's thread count is global, so the first to enter sets it and the last to leave resets."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit = contextlib.ExitStack()

    @contextlib.contextmanager
    def threads(self, count: int) -> Iterator[None]:
        with self._lock:
            if not self._users:
                libraries = _blas_libraries(with_scipy="scipy.linalg" in sys.modules)
                self._limit.enter_context(libraries.limit(limits=count))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


def blas_threads(count: int) -> contextlib.AbstractContextManager[None]:
    """Keep NumPy's and SciPy's factorisations to `count` threads."""
    return _blas().threads(count)


@functools.cache
def _blas_libraries(with_scipy: bool) -> Any:
    """The search takes milliseconds, so it is repeated only once SciPy has loaded its own BLAS."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _blas() -> _Blas:
    return _Blas()


def _cores() -> int:
    """The cores that CPU affinity and a container's quota allow."""
    affinity = os.sched_getaffinity(0) if sys.platform == "linux" else ()
    return _cpu_count(len(affinity), os.environ.get("LOKY_MAX_CPU_COUNT"), int(time.monotonic()))


@functools.lru_cache(maxsize=1)
def _cpu_count(*_: object) -> int:
    """Reading the quota takes as long as a small fit, so it is done at most once a second."""
    from joblib import cpu_count

    return int(cpu_count())


def _usable_cores() -> int:
    """joblib gives each worker process its share through OMP_NUM_THREADS."""
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(_cores(), int(share) if share.isdecimal() and int(share) else sys.maxsize)


if hasattr(os, "register_at_fork"):
    # A child inherits no thread that would release the lock.
    os.register_at_fork(after_in_child=_blas.cache_clear)
