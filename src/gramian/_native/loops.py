"""What each compiled variant offers. Arrays are never converted: dtypes must match exactly."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gramian._types import Floats, Indices, Mask, Values


class PackedRows(NamedTuple):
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
    #: A stored point is within input_error·‖x‖ + offset_error of the one that it stands for.
    input_error: float = 0.0
    offset_error: float = 0.0


class Instruction(NamedTuple):
    """One step of a kernel's program. `target`, `first` and `second` name tile registers."""

    op: int
    table: int
    target: int
    first: int
    second: int
    a: float
    b: float


class ValueErrors(NamedTuple):
    """A value in row or column i of K is within relative[i]·|value| + absolute[i] of the truth."""

    relative: Floats
    absolute: Floats

    def of(self, rows: Indices | slice) -> "ValueErrors":
        return ValueErrors(self.relative[rows], self.absolute[rows])


class RowBounds(NamedTuple):
    """A product adds to `errors` a bound on each row's error in any output."""

    errors: Floats
    #: Of all left points, if they are known. Otherwise they are found for these columns.
    known: ValueErrors | None = None

    def of(self, rows: slice) -> "RowBounds":
        return RowBounds(self.errors[rows], self.known)


#: A QP's `linear`, `lower`, `upper`, `ridge`, `rows`, `offsets` and `sums`; β, −∇f and its error.
StateArrays = tuple[
    Floats, Floats, Floats, Floats, Indices, Indices, Floats, Floats, Floats, Floats
]

#: A linear SVM's `target`, `cost`, `epsilon`, `squared`, `one_sided` and `outputs`.
LossArrays = tuple[Floats, Floats, float, bool, bool, int]


class BiasedRowsHandle(Protocol):
    """Checked rows of a linear SVM, each followed by one constant feature."""


class DualDescent(Protocol):
    def run(self, tol: float, visits: int, /) -> tuple[int, float, bool]:
        """Passes of coordinate descent, until one over all rows meets `tol` or `visits` are made.

        Returns the visits, the violation in the last pass over all rows, and whether it met `tol`.
        """


class Team(Protocol):
    """Threads that stay awake to share native calls. Its length counts them."""

    def __len__(self) -> int: ...

    def enlist(self) -> None:
        """Count a thread that is about to call `serve`."""

    def serve(self) -> None:
        """Help with each call that is given this team, until dismissed or idle for 20 ms."""

    def dismiss(self) -> None:
        """Send all threads away, for good."""


class NativeGram(Protocol):
    """K among some of a program's points. native/tiled_gram.hpp has the method."""


class Budget(NamedTuple):
    """What one native call of the decomposition method may spend."""

    rounds: int
    kernel_values: float
    #: The call also ends once so few variables are active, for then shrinking pays.
    max_active: int
    seconds: float


class WorkingSet(Protocol):
    """Rounds of the decomposition method: whole, or in steps. native/rounds.hpp has the method."""

    def run(
        self,
        gram: NativeGram,
        block: Values,
        tol: float,
        max_steps: int,
        budget: Budget,
        stats: Indices,
        team: Team,
        /,
    ) -> int:
        """Take rounds within the budget, and return how many moved β. `block` is scratch."""

    def begin(self) -> int:
        """The row of K that `choose` needs, or −1."""

    def choose(self, similarity: Floats | None, /) -> Indices:
        """The rows of the chosen variables."""

    def solve(
        self, block: Values, tol: float, max_steps: int, stats: Indices, /
    ) -> tuple[Indices, Floats] | None:
        """The step, as columns of K and their weights. None if no variable has moved."""

    def apply(self, sums: Floats, errors: Floats, /) -> None:
        """Take the step, given its product with K."""

    def restart(self) -> None:
        """Take up a point that was reached by other means."""


class Loops(Protocol):
    #: The float32 values in one vector.
    LANES: int
    #: Whether dot products of bytes are faster than those of floats.
    FAST_BYTES: bool
    #: How a table of bytes fills each word: with four features minus 128, or with two as they are.
    FEATURES_PER_WORD: int
    MAX_WORKING_SET: int

    def new_team(self) -> Team:
        """A team without threads."""

    def supported(self) -> list[str]:
        """The instruction sets that this processor can run, slowest first."""

    def store(
        self,
        program: Sequence[Instruction],
        left: Sequence[PackedRows],
        rows: Indices,
        right: Sequence[PackedRows],
        columns: Indices,
        callbacks: Sequence[Values],
        out: Values | None,
        transposed: Values | None,
        slots: Indices,
        team: Team | None = None,
        /,
    ) -> None:
        """Write K[rows, columns] to `out`, and its transpose to `transposed[slots]`.

        `callbacks` holds the parts of the kernel that Python computes, for these rows and columns.
        """

    def store_square(
        self,
        program: Sequence[Instruction],
        tables: Sequence[PackedRows],
        rows: Indices,
        out: Values,
        begin: int,
        end: int,
        height: int,
        team: Team | None = None,
        /,
    ) -> None:
        """Write columns `begin` to `end` of K[rows, rows], and their mirror image.

        Each column goes down to the diagonal, or to `height` if that comes first.
        """

    def product(
        self,
        program: Sequence[Instruction],
        left: Sequence[PackedRows],
        rows: Indices,
        right: Sequence[PackedRows],
        columns: Indices,
        callbacks: Sequence[Values],
        weights: Floats,
        sums: Floats,
        bounds: RowBounds | None,
        team: Team | None = None,
        /,
    ) -> None:
        """Add K[rows, columns] @ weights.T to `sums`, and to the `bounds` of each row."""

    def product_in_pieces(
        self,
        program: Sequence[Instruction],
        left: Sequence[PackedRows],
        rows: Indices,
        right: Sequence[PackedRows],
        columns: Indices,
        weights: Floats,
        sums: Floats,
        bounds: RowBounds | None,
        row_offsets: Indices,
        column_offsets: Indices,
        team: Team | None = None,
        /,
    ) -> None:
        """As `product`, but rows between two offsets meet only the columns between those two."""

    def new_gram(
        self,
        program: Sequence[Instruction],
        tables: Sequence[PackedRows],
        points: Indices,
        known: ValueErrors | None,
        leaves: tuple[NDArray[np.uint16], NDArray[np.float32]] | None,
        /,
    ) -> NativeGram:
        """`known` has the bounds of all points, and `leaves` the `of` and `far` of `KDLeaves`."""

    def multiply(
        self,
        gram: NativeGram,
        rows: Indices,
        columns: Indices,
        weights: Floats,
        sums: Floats,
        errors: Floats,
        team: Team,
        /,
    ) -> None:
        """Write these rows of K @ weights, and their bounds. `columns` are points, not rows."""

    def two_way_product(
        self,
        program: Sequence[Instruction],
        left: Sequence[PackedRows],
        rows: Indices,
        right: Sequence[PackedRows],
        columns: Indices,
        callbacks: Sequence[Values],
        weights: Floats,
        sums: Floats,
        back_weights: Floats,
        back_sums: Floats,
        /,
    ) -> None:
        """As `product`, and in the same pass add back_weights @ K[rows, columns] to `back_sums`."""

    def gradient(
        self,
        program: Sequence[Instruction],
        tables: Sequence[PackedRows],
        rows: Indices,
        columns: Indices,
        callbacks: Sequence[Values],
        weights: Floats,
        by_coefficient: Floats,
        by_point: Sequence[Floats],
        /,
    ) -> None:
        """Add the derivatives of Σ W[i, j]·K[i, j] over these pairs with i ≥ j, and their mirrors.

        W is symmetric, and `weights` holds its lower triangle for all points. `by_coefficient` has
        each instruction's `a` and `b`. `by_point` has each table's points, or is empty for a table
        that needs none.
        """

    def value_errors(
        self,
        program: Sequence[Instruction],
        left: Sequence[PackedRows],
        rows: Indices,
        right: Sequence[PackedRows],
        columns: Indices,
        callbacks: Values,
        relative: Floats | None,
        absolute: Floats,
        /,
    ) -> None:
        """Write bounds for each row: its values err by at most relative·|value| + absolute.

        `callbacks` bounds the values of each callback. Without `relative`, `absolute`
        alone bounds the error of each term of a `two_way_product`, for a weight of one.
        """

    def stored_product(
        self,
        stored: Values,
        relative: Floats,
        absolute: Floats,
        rows: Indices,
        weights: Floats,
        sums: Floats,
        errors: Floats,
        team: Team | None = None,
        /,
    ) -> None:
        """Write weights @ stored[rows] and its error bounds, given each column's `value_errors`."""

    def linear_product(
        self,
        tables: Sequence[PackedRows],
        rows: Indices,
        columns: Indices,
        weights: Floats,
        sums: Floats,
        errors: Floats,
        row_offsets: Indices,
        column_offsets: Indices,
        team: Team | None = None,
        /,
    ) -> None:
        """Write X[rows] @ X[columns].T @ weights and its error bounds, piece by piece."""

    def solve_blocks(
        self,
        block: Values,
        relative: Floats,
        absolute: Floats,
        state: StateArrays,
        origin: Floats,
        tol: Floats,
        max_steps: int,
        polish: bool,
        stats: Indices,
        history: Floats,
        first: int,
        team: Team | None = None,
        /,
    ) -> int:
        """Solve the problems from `first` on, in place. After 30 ms, return where to go on.

        On entry the gradient is that of `origin`. An infinite `tol` skips its problem. `stats` and
        `history` are flat, with a `Stats` and any number of `Record`s for each problem.
        """

    def make_feasible(
        self, beta: Floats, lower: Floats, upper: Floats, offsets: Indices, sums: Floats, /
    ) -> None:
        """Move β into its box, and then a few of its entries until each group has its sum."""

    def moments(self, points: Floats, weights: Floats, center: float, /) -> tuple[float, float]:
        """Σ weight · (cell − center) and Σ weight · (cell − center)², with weights by row."""

    def fit_platt(self, values: Floats, weights: Floats, offsets: Indices, out: Floats, /) -> None:
        """Write A and B for each problem. `offsets` cuts out its positive and its negative side."""

    def sparse_sums(
        self,
        values: Floats,
        features: Indices,
        starts: Indices,
        runs: Indices,
        classes: Indices,
        weights: Floats,
        sums: Floats,
        /,
    ) -> None:
        """Add the products of CSR rows with `SparseWeights` to sums by class, row and slot."""

    def outputs(
        self,
        sums: Floats,
        intercepts: Floats,
        values: Floats,
        errors: Floats | None,
        absolute: float,
        relative: float,
        rejected: Indices,
        /,
    ) -> int:
        """From sums by class, row and slot, write each pair's value, or with one class each slot's.

        `errors` bound those of the sums, by class and row. Writes and counts the rows that have a
        value that is not finite, or whose error exceeds its size or both tolerances. Under an
        infinite `absolute`, pairs need only have a certain winner.
        """

    def add_votes(
        self, values: Floats, tie: float, votes: Indices, confidence: Floats | None, /
    ) -> None:
        """By row and class, add the pairs won and their values. Above `tie` the first wins."""

    def assess(self, state: StateArrays, table: Floats, /) -> tuple[float, float]:
        """Write an `Assessment` of native/kkt.hpp for each problem.

        Returns the largest violation, and the largest objective error as a share of its dual.
        """

    def max_violation(self, state: StateArrays, /) -> float:
        """Of a single problem, by its gradient as computed."""

    def kkt_violations(self, state: StateArrays, out: Floats, /) -> None:
        """Write −∇ᵢf − b on I_up and ∇ᵢf + b on I_low, the larger if on both."""

    def rounding_floor(
        self, state: StateArrays, diagonal: Floats, roundoff: float, since: Floats | None, /
    ) -> float:
        """An estimate of the rounding that the violation has gathered since β was `since`."""

    def update_gradient(self, state: StateArrays, sums: Floats, errors: Floats, /) -> None:
        """Take K @ Δβ, given for each row of K, off −∇f, and add to its error."""

    def update_some(
        self,
        state: StateArrays,
        variables: Indices,
        places: Indices,
        sums: Floats,
        errors: Floats,
        /,
    ) -> None:
        """As `update_gradient`, for these variables alone, whose sums stand at these places."""

    def count_active(self, state: StateArrays, /) -> int:
        """How many variables of a single problem are free, or violate their condition."""

    def new_working_set(self, state: StateArrays, order: int, /) -> WorkingSet:
        """For a single problem, on a K of this order."""

    def compress(self, dense: Floats, values: Floats, features: NDArray[np.int32], /) -> None:
        """Write the non-zeros in CSR order, and perhaps one zero after them, while room lasts."""

    def pack_bytes(
        self, dense: Floats, unit: float, words: NDArray[np.int32], norms: Floats, /
    ) -> float:
        """Write dense / unit as bytes, and their squared norms. Returns the relative error."""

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
        iterates: Floats,
        residual: Floats,
        /,
    ) -> None:
        """Fill each row of `iterates` by a sweep of Lasso coordinate descent from the row above.

        The columns are flat and dense, or CSC where `starts` is not empty. `residual` belongs to
        the first row on entry and, but for a constant, to the last on return.
        """

    def new_biased_rows(
        self,
        values: Floats,
        features: NDArray[np.int32],
        starts: Indices,
        count: int,
        width: int,
        bias: float,
        /,
    ) -> BiasedRowsHandle:
        """From flat, dense values, or from CSR with rising features where `starts` is not empty."""

    def measure_rows(
        self, rows: BiasedRowsHandle, squared_norms: Floats, largest: Floats, team: Team, /
    ) -> None:
        """Write each ‖x‖², and raise a row of `largest` to the magnitudes in each block of rows."""

    def multiply_rows(
        self,
        rows: BiasedRowsHandle,
        chosen: Indices,
        w: Floats,
        where: Mask,
        out: Floats,
        team: Team,
        /,
    ) -> None:
        """Write X[chosen] @ w.T. All is flat, and an empty `where` means everywhere."""

    def combine_rows(
        self, rows: BiasedRowsHandle, chosen: Indices, weights: Floats, out: Floats, team: Team, /
    ) -> None:
        """Add weights.T @ X[chosen] to `out`, which has a flat row for each block of `chosen`."""

    def gather_rows(
        self, rows: BiasedRowsHandle, chosen: Indices, scales: Floats, out: Floats, /
    ) -> None:
        """Write the chosen rows, each times its scale, as a dense matrix."""

    def add_outer_rows(
        self, rows: BiasedRowsHandle, chosen: Indices, weights: Floats, lower: Floats, /
    ) -> None:
        """Add Σ weight·xxᵀ over sparse rows to a lower triangle."""

    def new_dual_descent(
        self,
        rows: BiasedRowsHandle,
        loss: LossArrays,
        squared_norms: Floats,
        w: Floats,
        u: Floats,
        /,
    ) -> DualDescent:
        """On the flat arrays w and u, for which w = Σ cost·u·x holds."""

    def prox_along(
        self,
        loss: LossArrays,
        f: Floats,
        df: Floats,
        length: float,
        center: Floats,
        rho: float,
        u: Floats,
        team: Team,
        /,
    ) -> tuple[float, float]:
        """Write the proximal u at f + length·df. Returns the slope and curvature along df."""

    def assess_loss(
        self, loss: LossArrays, f: Floats, u: Floats, error: float, team: Team, /
    ) -> tuple[float, float, float]:
        """Σ cost·loss within `error` of f, −Σ cost·loss*(−u), and the largest violation."""
