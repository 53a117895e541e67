"""What each compiled variant offers. Arrays are never converted: dtypes must match exactly."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gramian._types import Floats, Indices, Mask, Values


class Table(NamedTuple):
    """Points as rows: flat and dense, or CSR where `starts` is not empty."""

    values: Values
    features: NDArray[np.int32]
    starts: Indices
    squared_norms: Values
    width: int
    #: Unless zero, `values` are words that hold whole numbers of this unit.
    unit: float = 0.0
    #: Whether the table is CSR with every value one, and under 256 of them in each row.
    indicators: bool = False


class Instruction(NamedTuple):
    """One step of a kernel's program. `target`, `first` and `second` name tile registers."""

    op: int
    table: int
    target: int
    first: int
    second: int
    a: float
    b: float


class Crew(Protocol):
    """Threads that stay awake to share native calls. Its length counts them."""

    def __len__(self) -> int: ...

    def enlist(self) -> None:
        """Count a thread that is about to call `serve`."""

    def serve(self) -> None:
        """Help with each call that is given this crew, until dismissed or idle for 20 ms."""

    def dismiss(self) -> None:
        """Send all threads away, for good."""


class Loops(Protocol):
    #: The float32 values in one vector.
    LANES: int
    #: Whether dot products of bytes are faster than those of floats.
    FAST_BYTES: bool
    #: How a table of bytes fills each word: with four features minus 128, or with two as they are.
    FEATURES_PER_WORD: int

    def new_crew(self) -> Crew:
        """A crew without threads."""

    def supported(self) -> list[str]:
        """The instruction sets that this processor can run, slowest first."""

    def store(
        self,
        program: Sequence[Instruction],
        left: Sequence[Table],
        rows: Indices,
        right: Sequence[Table],
        columns: Indices,
        given: Sequence[Values],
        out: Values | None,
        transposed: Values | None,
        slots: Indices,
        crew: Crew | None = None,
        /,
    ) -> None:
        """Write K[rows, columns] to `out`, and its transpose to `transposed[slots]`.

        `given` holds the parts of the kernel that Python computes, for these rows and columns.
        """

    def store_square(
        self,
        program: Sequence[Instruction],
        tables: Sequence[Table],
        rows: Indices,
        out: Values,
        begin: int,
        end: int,
        height: int,
        crew: Crew | None = None,
        /,
    ) -> None:
        """Write columns `begin` to `end` of K[rows, rows], and their mirror image.

        Each column goes down to the diagonal, or to `height` if that comes first.
        """

    def product(
        self,
        program: Sequence[Instruction],
        left: Sequence[Table],
        rows: Indices,
        right: Sequence[Table],
        columns: Indices,
        given: Sequence[Values],
        weights: Floats,
        sums: Floats,
        crew: Crew | None = None,
        /,
    ) -> None:
        """Add K[rows, columns] @ weights.T to `sums`."""

    def product_in_pieces(
        self,
        program: Sequence[Instruction],
        left: Sequence[Table],
        rows: Indices,
        right: Sequence[Table],
        columns: Indices,
        weights: Floats,
        sums: Floats,
        row_edges: Indices,
        column_edges: Indices,
        crew: Crew | None = None,
        /,
    ) -> None:
        """As `product`, but rows between two edges meet only the columns between the same two."""

    def two_way_product(
        self,
        program: Sequence[Instruction],
        left: Sequence[Table],
        rows: Indices,
        right: Sequence[Table],
        columns: Indices,
        given: Sequence[Values],
        weights: Floats,
        sums: Floats,
        back_weights: Floats,
        back_sums: Floats,
        /,
    ) -> None:
        """As `product`, and in the same pass add back_weights @ K[rows, columns] to `back_sums`."""

    def stored_product(
        self,
        stored: Values,
        rows: Indices,
        weights: Floats,
        sums: Floats,
        crew: Crew | None = None,
        /,
    ) -> None:
        """Add weights @ stored[rows] to `sums`."""

    def smo(
        self,
        block: Values,
        rows: Indices,
        edges: Indices,
        sums: int,
        lower: Floats,
        upper: Floats,
        ridge: Floats,
        origin: Floats,
        beta: Floats,
        score: Floats,
        tol: Floats,
        max_steps: Indices,
        steps: Indices,
        findings: NDArray[np.uint8],
        /,
    ) -> None:
        """Run SMO on each problem between `edges`, updating `beta` and `score` in place.

        On entry `score` belongs to the coefficients `origin`. The last four arguments have one
        entry for each problem.
        """

    def extremes(
        self, score: Floats, beta: Floats, lower: Floats, upper: Floats, /
    ) -> tuple[float, float]:
        """The highest score of a variable that can rise, and the lowest of one that can fall."""

    def urges(
        self, score: Floats, beta: Floats, lower: Floats, upper: Floats, out: Floats, fixed: bool, /
    ) -> None:
        """Write how far each score is from the level, in a direction that its variable can go.

        The level is zero or, if the sum is `fixed`, the mean score of the free variables.
        """

    def choose_violators(
        self, score: Floats, beta: Floats, lower: Floats, upper: Floats, count: int, chosen: Mask, /
    ) -> None:
        """Add to `chosen` the `count` keenest to rise, and the `count` keenest to fall."""

    def compress(self, dense: Floats, values: Floats, features: NDArray[np.int32], /) -> None:
        """Write the non-zeros in CSR order, and perhaps one zero after them, while room lasts."""

    def squared_norms(self, values: Values, starts: Indices, norms: Floats, /) -> None:
        """Write the sum of squares of the values between each two consecutive `starts`."""

    def descend(
        self,
        values: Floats,
        rows: NDArray[np.int32],
        starts: Indices,
        shifts: Floats,
        squared_norms: Floats,
        order: Indices,
        alpha: float,
        positive: bool,
        trail: Floats,
        residual: Floats,
        /,
    ) -> None:
        """Fill each row of `trail` by one sweep of Lasso coordinate descent from the row above.

        The columns are flat and dense, or CSC where `starts` is not empty. `residual` belongs to
        the first row on entry and, but for a constant, to the last on return.
        """
