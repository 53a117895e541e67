"""A Dask array as one shard of rows for each worker."""

import itertools
import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gramian._gram.dask.actors import ActorPool
from gramian._gram.dask.cluster import Cluster, Reservation, current_worker, released_on_failure
from gramian._runtime.caching import cached_property
from gramian._runtime.memory import machine_memory, require_memory
from gramian._runtime.thread_pool import ThreadPool
from gramian._types import Indices, Matrix

#: Some rows of a shard, by their places in it.
Own = Indices | slice

WAY_OUT = "Set n_centers, which leaves the other rows where they are."
CHANGED = (
    "A lost part of X was computed again, and came out differently. Build X so that it repeats: "
    "from files that stay as they are, with fixed seeds and a fixed order of rows."
)


@dataclass(frozen=True)
class Shard:
    """What a worker holds."""

    points: Matrix
    #: Its place among the shards, and that of its first row in the whole array.
    number: int
    first: int
    pool: ThreadPool

    def take(self, own: Own) -> Matrix:
        return self.points[own]

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self.points, *arguments)

    def outputs(self, function: Callable[..., NDArray[Any]], *arguments: Any) -> NDArray[Any]:
        try:
            return function(self.points, self.pool.threads, *arguments)
        except ValueError as error:
            error.add_note(f"Rows are counted from row {self.first} of the Dask array.")
            raise

    def memory_limit(self) -> int:
        """The bytes that its worker may use."""
        return int(current_worker().memory_manager.memory_limit or machine_memory())


class Partition:
    """Where some rows lie. Each shard gets its own in rising order."""

    def __init__(self, ids: Indices, edges: Indices) -> None:
        is_rising = bool((ids[1:] >= ids[:-1]).all())
        order = np.arange(len(ids)) if is_rising else np.argsort(ids, kind="stable")
        rising, self._count = ids[order], len(ids)
        #: For each shard that has any: their places in the shard, and among the `ids`.
        self.own: dict[int, Own] = {}
        self.places: dict[int, Own] = {}
        for number, (start, stop) in enumerate(itertools.pairwise(rising.searchsorted(edges))):
            if start < stop:
                own = rising[start:stop] - edges[number]
                is_whole = np.array_equal(own, np.arange(edges[number + 1] - edges[number]))
                self.own[number] = slice(None) if is_whole else own.astype(np.int32)
                self.places[number] = slice(start, stop) if is_rising else order[start:stop]

    def requests(self, *arguments: Any) -> dict[int, tuple[Any, ...]]:
        return {number: (own, *arguments) for number, own in self.own.items()}

    def merged(self, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """The shards' answers, with an entry for each row, in the order of the `ids`."""
        merged = np.empty((self._count, *parts[0].shape[1:]), parts[0].dtype)
        for places, part in zip(self.places.values(), parts, strict=True):
            merged[places] = part
        return merged


@dataclass(frozen=True, eq=False)
class ShardedRows:
    """Stands in for a matrix. Only the rows that it is indexed with come to this machine."""

    cluster: Cluster
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    #: The address and threads of each shard's worker.
    workers: dict[str, int]
    #: Where each shard starts, and the last ends.
    edges: Indices
    #: The future of each shard's points.
    parts: list[Any]
    reservation: Reservation

    @classmethod
    def of(cls, X: Any) -> Self:
        """Chunks may have any sizes, known or not. Each worker gets a share by its threads."""
        cluster = Cluster()
        client, grid = cluster.client, X.to_delayed()
        # Tasks come first, since they are what makes an adaptive cluster start its workers.
        chunks = client.compute(grid.ravel().tolist())
        sizes = client.map(_shape, chunks, pure=False)
        shapes = np.reshape(cluster.collect(sizes), (*grid.shape, 2))
        starts = np.r_[0, np.cumsum(shapes[:, 0, 0])]
        shape = int(starts[-1]), int(shapes[0, :, 1].sum())
        if not min(shape):
            raise ValueError(f"X has shape {shape}, but it needs a row and a feature.")
        threads = cluster.threads()
        edges = np.cumsum([0, *threads.values()]) * shape[0] // sum(threads.values())
        workers = dict(itertools.compress(threads.items(), np.diff(edges)))
        reservation = Reservation(cluster, workers)
        edges, across = np.unique(edges), grid.shape[1]

        def pieces(first: int, last: int) -> Iterator[Any]:
            for band, (start, stop) in enumerate(itertools.pairwise(starts.tolist())):
                if max(first, start) < min(last, stop):
                    own, cut = chunks[band * across :][:across], max(0, first - start)
                    yield client.submit(_piece, own, cut, last - start, pure=False)

        parts = [
            cluster.submit(stacked, list(pieces(*span)), worker=worker)
            for worker, span in zip(workers, itertools.pairwise(edges.tolist()), strict=True)
        ]
        return cls(cluster, shape, X.dtype, workers, edges, parts, reservation)._sealed()

    def __getitem__(self, rows: Indices) -> Matrix:
        ids, places = np.unique(rows, return_inverse=True)
        requests = self.partition(ids).requests() or {0: (ids,)}
        points = stacked(self._actors.ask(Shard.take, requests))
        return points if np.array_equal(ids, rows) else points[places]

    @cached_property
    def gathered(self) -> Matrix:
        """All the rows, on this machine."""
        return self[np.arange(self.shape[0])]

    def gathered_if_they_fit(self) -> Matrix:
        """The parts and their union are held at once, here and on every worker."""
        needed = 2 * sum(self.each(_bytes))
        work = f"An exact model, whose centers are all {self.shape[0]:,} rows,"
        require_memory(needed, work, WAY_OUT)
        if needed > (limit := min(self.ask(Shard.memory_limit))):
            raise MemoryError(
                f"{work} needs {needed / 1e9:,.1f} GB on every worker, but one has "
                f"{limit / 1e9:,.1f} GB. {WAY_OUT}"
            )
        return self.gathered

    def gathered_on_a_worker(self, ids: Indices) -> Any:
        """The future of these rows, which are sorted. Unlike a message, it survives its worker."""
        workers, submit = list(self.workers), self.cluster.submit
        pieces = [
            submit(operator.getitem, self.parts[number], own, worker=workers[number])
            for number, own in self.partition(ids).own.items()
        ]
        return submit(stacked, pieces, worker=workers[0])

    def partition(self, ids: Indices) -> Partition:
        return Partition(ids, self.edges)

    def transformed(self, step: Callable[[Matrix], Matrix]) -> Self:
        """After a function that treats each row on its own."""
        pairs = zip(self.parts, self.workers, strict=True)
        return replace(
            self, parts=[self.cluster.submit(step, p, worker=worker) for p, worker in pairs]
        )

    def each(self, function: Callable[..., Any], *vectors: NDArray[Any]) -> list[Any]:
        """`function(points, *vectors)` on each shard, with its entries of the vectors."""
        return self._actors.ask(Shard.apply, self.dealt(vectors, function))

    def ask(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`method(shard, *arguments)` on each shard."""
        return self._actors.ask_all(method, *arguments)

    def outputs(self, function: Callable[..., NDArray[Any]], *arguments: Any) -> NDArray[Any]:
        """`function(points, threads, *arguments)`, which has an entry for each row."""
        with released_on_failure():
            return np.concatenate(self.ask(Shard.outputs, function, *arguments))

    def dealt(self, vectors: tuple[NDArray[Any], ...], *common: Any) -> dict[int, tuple[Any, ...]]:
        """Requests that give each shard the common arguments, and its entries of the vectors."""
        spans = enumerate(itertools.starmap(slice, itertools.pairwise(self.edges)))
        return {number: (*common, *(one[span] for one in vectors)) for number, span in spans}

    def actors(self, build: Callable[..., Any], *arguments: Any) -> ActorPool:
        """`build(shard, *arguments)` beside each shard."""
        specs = {
            worker: (_actor, build, self.parts[at], at, int(self.edges[at]), threads, *arguments)
            for at, (worker, threads) in enumerate(self.workers.items())
        }
        return ActorPool(self.cluster, specs)

    def _sealed(self) -> Self:
        """Parts that refuse to be computed again with other values, which would mix two Xs."""
        cluster, pairs = self.cluster, list(zip(self.parts, self.workers, strict=True))
        futures = [cluster.submit(_checksum, part, worker=worker) for part, worker in pairs]
        checksums = cluster.collect(futures)
        parts = [
            cluster.submit(_unchanged, part, checksum, worker=worker)
            for (part, worker), checksum in zip(pairs, checksums, strict=True)
        ]
        return replace(self, parts=parts)

    @cached_property
    def _actors(self) -> ActorPool:
        return self.actors(lambda shard: shard)


def stacked(parts: list[Matrix]) -> Matrix:
    """The rows of these matrices in one, which is sparse if any of them is."""
    if len(parts) == 1:
        return parts[0]
    if len(dense := [part for part in parts if isinstance(part, np.ndarray)]) == len(parts):
        return np.concatenate(dense)
    from scipy.sparse import csr_array, vstack

    joined: Matrix = vstack([csr_array(part) for part in parts], format="csr")
    return joined


def _actor(
    build: Callable[..., Any], points: Matrix, number: int, first: int, threads: int, *given: Any
) -> Any:
    return build(Shard(points, number, first, ThreadPool(threads)), *given)


def _bytes(points: Matrix) -> int:
    if isinstance(points, np.ndarray):
        return points.nbytes
    return int(points.data.nbytes + points.indices.nbytes)


def _shape(chunk: Any) -> tuple[int, ...]:
    if len(shape := np.shape(chunk)) != 2:
        raise ValueError(f"A chunk of X has shape {shape}, but it needs two dimensions.")
    return tuple(shape)


def _checksum(points: Matrix) -> list[int]:
    if isinstance(points, np.ndarray):
        return [zlib.crc32(points.ravel(order="K").data)]
    return [zlib.crc32(part.ravel().data) for part in (points.data, points.indices, points.indptr)]


def _unchanged(points: Matrix, checksum: list[int]) -> Matrix:
    if _checksum(points) != checksum:
        raise ConnectionError(CHANGED)
    return points


def _piece(chunks: list[Any], start: int, stop: int) -> Matrix:
    """Some rows of the chunks that lie side by side."""
    if not any(hasattr(chunk, "tocsr") for chunk in chunks):
        if any(np.ma.is_masked(chunk) for chunk in chunks):
            raise ValueError("X has masked values. Fill them, or leave their rows out.")
        return np.hstack([np.asarray(chunk[start:stop]) for chunk in chunks])
    from scipy.sparse import csr_array, hstack

    sides = [csr_array(chunk.tocsr() if hasattr(chunk, "tocsr") else chunk) for chunk in chunks]
    piece: Any = hstack([side[start:stop] for side in sides], format="csr")
    # Entries that name the same cell mean their sum.
    piece.sum_duplicates()
    return csr_array(piece)
