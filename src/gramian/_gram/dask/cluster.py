"""The active Dask client: waiting for it without hanging, and keeping its workers running."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")

# The seconds between looks at the cluster's health, while an answer is awaited.
POLL_SECONDS = 1.0
# The seconds between a reserving task's looks at whether it is still wanted.
RESERVATION_SECONDS = 0.05
NO_CLIENT = (
    "A Dask array needs an active distributed.Client, from `pip install 'gramian[dask]'`. Start "
    "one, or pass X.compute() to work on this machine."
)
CANNOT_WAIT = (
    "A Dask array cannot be used inside a Dask task or a client's event loop, where waiting for "
    "the workers would block them. Call this from the main program, or pass X.compute()."
)
NO_SCHEDULER = "The Dask scheduler is lost. Connect a new Client to a running one, and start again."
NO_WORKERS = "The Dask cluster has had no workers for {:g} s. Start some with `dask worker`."
NO_DATA = (
    "The Dask cluster has lost or cancelled a part of X, and cannot compute it again. Build X from "
    "its files, or from another source that the workers can read again."
)

_of_this_thread = threading.local()


class Cluster:
    def __init__(self) -> None:
        try:
            import dask
            import distributed

            self.client: Any = distributed.get_client()
        except (ImportError, ValueError):
            raise ValueError(NO_CLIENT) from None
        if current_worker() is not None or self.client.asynchronous:
            raise ValueError(CANNOT_WAIT)
        timeout = dask.config.get("distributed.comm.timeouts.connect")
        #: The seconds for which the scheduler may be silent, or have no workers.
        self._timeout: float = dask.utils.parse_timedelta(timeout)

    def threads(self) -> dict[str, int]:
        """Each worker's address and threads. There is at least one."""
        start = time.monotonic()
        while not (threads := self.ask_scheduler(self.client.nthreads)):
            if self._awaits_workers():
                start = time.monotonic()
            if time.monotonic() - start > self._timeout:
                raise ConnectionError(NO_WORKERS.format(self._timeout))
            time.sleep(POLL_SECONDS / 10)
        return dict(threads)

    def submit(self, task: Callable[..., Any], *arguments: Any, worker: str, **options: Any) -> Any:
        """The future of a task that runs on the worker `worker`, or elsewhere if that is gone."""
        self._require_scheduler()
        return self.client.submit(
            task, *arguments, workers=[worker], allow_other_workers=True, pure=False, **options
        )

    def collect(self, futures: list[Any]) -> list[Any]:
        """The results of these futures, which are used up."""
        try:
            return list(self.wait(lambda: self.client.gather(futures)))
        finally:
            # Dask keeps a failed future's error, whose traceback would keep all of X for good.
            for future in futures:
                future.release()

    def discard(self, future: Any) -> None:
        """Free a result, whoever still refers to it. Any thread may call this, at any time."""
        if self.client.status == "running":
            self.client.loop.add_callback(self.client.cancel, [future])

    def ask_scheduler(self, question: Callable[[], Awaitable[Result]]) -> Result:
        answer = self._start(question)
        try:
            return answer.result(self._timeout)
        except (OSError, concurrent.futures.CancelledError) as error:
            raise ConnectionError(NO_SCHEDULER) from error
        finally:
            answer.cancel()

    def wait(
        self,
        request: Callable[[], Awaitable[Result]],
        callback: Callable[[dict[str, int]], None] = lambda threads: None,
    ) -> Result:
        """The answer, however long it takes. Meanwhile `callback` gets the live workers."""
        answer = self._start(request)
        try:
            while not concurrent.futures.wait([answer], POLL_SECONDS).done:
                callback(self.threads())
            return answer.result()
        except concurrent.futures.CancelledError as error:
            # The threads of a fit would take a cancellation for the echo of another's error.
            self.threads()
            raise ConnectionError(NO_DATA) from error
        finally:
            answer.cancel()

    def _start(self, request: Callable[[], Awaitable[Result]]) -> concurrent.futures.Future[Result]:
        """On the client's own event loop, its methods return at once with something to await."""

        async def run() -> Result:
            return await request()

        self._require_scheduler()
        return asyncio.run_coroutine_threadsafe(run(), self.client.loop.asyncio_loop)

    def _awaits_workers(self) -> bool:
        """Whether an adaptive cluster has some on order, which a job queue may be slow to give."""
        manager = self.client.cluster
        return getattr(manager, "_adaptive", None) is not None and bool(manager.plan)

    def _require_scheduler(self) -> None:
        if self.client.status != "running":
            raise ConnectionError(NO_SCHEDULER)


def current_worker() -> Any:
    """The worker that runs this thread, or None."""
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


class Reservation:
    """A task on each of these workers, for as long as this object lives.

    Dask counts only tasks as work: neither calls to actors, nor the client's own computations.
    Without one, a scheduler reaches its idle timeout and an adaptive cluster retires its workers.
    """

    def __init__(self, cluster: Cluster, workers: Iterable[str]) -> None:
        self._futures = [cluster.submit(_run_until_cancelled, worker=worker) for worker in workers]
        vars(_of_this_thread).setdefault("reservations", weakref.WeakSet()).add(self)

    def release(self) -> None:
        self._futures.clear()


@contextlib.contextmanager
def released_on_failure() -> Iterator[None]:
    """A traceback that a notebook keeps would otherwise keep the cluster running."""
    try:
        yield
    except BaseException:
        for reservation in getattr(_of_this_thread, "reservations", ()):
            reservation.release()
        raise


def _run_until_cancelled() -> None:
    """It takes none of the worker's threads, and also ends if the client is lost."""
    from distributed import Status, get_worker, secede

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    secede()  # type: ignore[no-untyped-call]
    alive = Status.running, Status.paused
    while task.state in ("executing", "long-running") and worker.status in alive:
        time.sleep(RESERVATION_SECONDS)
