"""Objects that live on the workers, and are built again when their worker is lost.

They are Dask actors. A call to one passes by the scheduler's queues, which would cost each round of
a solver ten times as much. Nothing but its spec may shape an actor's answers.

Requests and replies travel as bytes, because a call that Dask fails to pickle or to unpickle is
never answered.
"""

import pickle
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gramian._gram.dask.cluster import Cluster

# A request that has cost this many workers is likely to be the cause.
MOST_LOSSES = 4
KEEPS_FAILING = (
    f"A part of the work has lost its Dask worker {MOST_LOSSES} times in a row. The workers' logs "
    "say why. If they run out of memory, add workers or raise their --memory-limit."
)


class Deadline(float):
    """A reading of `time.monotonic()`. Machines share no clock, so the time left travels."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_now, (self - time.monotonic(),)


def _from_now(seconds: float) -> float:
    return time.monotonic() + seconds


class ActorPool:
    def __init__(self, cluster: Cluster, specs: Mapping[str, tuple[Any, ...]]) -> None:
        """A spec is a function that builds the actor and its arguments, which may be futures.

        Its key is the worker to build on, while that lives.
        """
        self._cluster, self._specs, self._lock = cluster, list(specs.items()), threading.Lock()
        self._handles = [ActorHandle(cluster, *own) for own in self._specs]

    def ask(self, method: Callable[..., Any], requests: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """`method(actor, *arguments)` for the actor of each number, all at the same time."""
        calls = [self._call(at, _pickled((method, request))) for at, request in requests.items()]
        return [answer() for answer in calls]

    def ask_all(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self.ask(method, dict.fromkeys(range(len(self._specs)), arguments))

    def _call(self, number: int, request: bytes, losses: int = 0) -> Callable[[], Any]:
        """Send a request, and return a function that waits for its answer."""
        handle = self._handles[number]
        reply = handle.send(request)

        def answer() -> Any:
            try:
                value, error = pickle.loads(self._cluster.wait(reply, handle.require_worker))
            except _Lost as loss:
                self._cluster.threads()
                if losses + 1 == MOST_LOSSES:
                    raise ConnectionError(KEEPS_FAILING) from loss.__cause__
                with self._lock:
                    if self._handles[number] is handle:
                        self._handles[number] = ActorHandle(self._cluster, *self._specs[number])
                return self._call(number, request, losses + 1)()
            if error is None:
                return value
            try:
                raise error
            finally:
                # Its traceback holds this frame, and the cycle would keep the workers' memory.
                del error

        return answer


class _Lost(Exception):
    """An actor cannot be reached."""


class ActorHandle:
    """An actor on one worker, for as long as that lives."""

    def __init__(self, cluster: Cluster, worker: str, spec: tuple[Any, ...]) -> None:
        self._cluster = cluster
        self._future = cluster.submit(_Host, *spec, worker=worker, actor=True)
        # Dask leaves a reference cycle around each call, which would keep the worker's memory.
        weakref.finalize(self, cluster.discard, self._future)
        self._actor: Any = None
        self._addresses: list[str] = []

    def send(self, request: bytes) -> Callable[[], Any]:
        """A function that gives the reply to await. A loss shows only then."""
        try:
            if self._actor is None:
                self._settle()
            return partial(_awaited, self._actor.call(request))
        except RuntimeError:
            # This is how Dask says that an actor's worker is gone.
            return partial(_awaited, None)

    def require_worker(self, alive: dict[str, int]) -> None:
        if self._future.status != "finished" or not alive.keys() & self._addresses:
            raise _Lost

    def _settle(self) -> None:
        cluster, future = self._cluster, self._future
        actor = cluster.wait(future.result)
        holders = cluster.ask_scheduler(lambda: cluster.client.who_has([future]))
        self._addresses, self._actor = holders[future.key], actor


async def _awaited(reply: Any) -> Any:
    if reply is None:
        raise _Lost
    try:
        return await reply
    except OSError as error:
        raise _Lost from error


class _Host:
    """What Dask runs. It returns the object's errors, which tells them apart from the network's."""

    def __init__(self, build: Callable[..., Any], *arguments: Any) -> None:
        self._build = partial(build, *arguments)
        self._state = None

    def call(self, request: bytes) -> bytes:
        """From a method with its arguments, to a value with an error."""
        try:
            method, arguments = pickle.loads(request)
            with np.errstate(all="ignore"):
                if self._state is None:
                    self._state = self._build()
                return _pickled((method(self._state, *arguments), None))
        except Exception as error:
            return _pickled((None, _portable(error)))


def _pickled(message: Any) -> bytes:
    import cloudpickle

    pickled: bytes = cloudpickle.dumps(message)
    return pickled


def _portable(error: Exception) -> Exception:
    """The error, or its words if it does not survive pickling."""
    try:
        pickle.loads(_pickled(error))
    except Exception:
        return RuntimeError(f"A Dask worker raised {type(error).__name__}: {error}")
    return error
