"""The rounds that solve one QP of any size: choose variables, solve for them, update the scores."""

from collections.abc import Callable

import numpy as np

from gramian._gram.gram import Gram
from gramian._solvers.limits import Limits
from gramian._solvers.smo import Finding, Tally, solve_block
from gramian._solvers.state import State
from gramian._solvers.working_set import WHOLE_BLOCK, WorkingSet
from gramian._types import Floats, Indices
import os


def E(name, default):
    return type(default)(os.environ.get(name, default))


# A block is solved until its violation is this share of the whole problem's, and a subproblem
# until it is this share. Going further is wasted, since the other variables have yet to respond.
BLOCK_SHARE, SUBPROBLEM_SHARE = E("BS", 0.1), E("SS", 0.02)
# The variables that can still move become a subproblem when they are under this share of all.
MAX_SHARE_TO_SHRINK = E("SH", 0.3)
# A subproblem leaves the rest of the time for carrying its result to the other rows.
SUBPROBLEM_TIME_SHARE = 0.7
# Estimating the rounding takes several passes over the variables.
ROUNDS_BETWEEN_CHECKS = 4
FATAL = Finding.UNBOUNDED | Finding.NEEDS_FLOAT64
TRACE = E("TRACE", 0)


def descend(
    gram: Gram,
    state: State,
    tol: float,
    limits: Limits,
    tally: Tally,
    observe: Callable[[float], None] = lambda violation: None,
) -> None:
    """Improve `state` until its violation is under `tol` or lost in rounding, or a limit is met.

    Raises `Overdue`, leaving `state` valid, if the deadline passes in the middle of a round.
    """
    working_set, diagonal = WorkingSet(state), gram.diagonal()
    # float64 scores are as good as β allows. float32 ones are as good as they were on entry.
    since: Floats | float = 0 if gram.is_exact else state.beta.copy()
    noise, rounds = 0.0, 0
    while (violation := state.violation()) > max(tol, noise):
        observe(violation)
        if tally.steps >= limits.max_steps or limits.is_late() or tally.findings & FATAL:
            return
        floor = max(tol, noise)
        variables = (
            _shrunk(gram, state) if limits.shrinking and rounds >= 4 and rounds % 2 == 0 else None
        )
        if variables is None:
            variables = working_set.choose()
            part, rows = state.restricted_to(variables)
            block = gram.block(rows, limits.last_moment)
            target = max(floor / 2, BLOCK_SHARE * violation)
            solve_block(block, part, target, limits, tally, gram.workers)
        else:
            part, rows = state.restricted_to(variables)
            target = max(0.9 * floor, SUBPROBLEM_SHARE * violation)
            with gram.subset(rows).cached() as subset:
                descend(subset, part, target, limits.with_time_share(SUBPROBLEM_TIME_SHARE), tally)
        moved = np.count_nonzero(part.beta != state.beta[variables])
        if TRACE:
            print(
                len(state.qp),
                rounds,
                f"{violation:.4f}",
                len(variables),
                moved,
                "free",
                state.free().sum(),
                "sv",
                np.count_nonzero(state.beta),
                tally.steps,
                gram.is_exact,
            )
        if not moved:
            return
        state.move(variables, part.beta, gram, limits.last_moment)
        working_set.note(variables, part, int(moved))
        if (rounds := rounds + 1) % ROUNDS_BETWEEN_CHECKS == 0:
            noise = state.noise(gram.rounding, diagonal, since)


def _shrunk(gram: Gram, state: State) -> Indices | None:
    """The variables that can still move, if it pays to solve for them apart from the rest."""
    if len(state.qp) <= 2 * WHOLE_BLOCK or gram.reuses_rows():
        return None
    movable = np.flatnonzero(state.movable())
    return movable if 1024 < len(movable) < MAX_SHARE_TO_SHRINK * len(state.qp) else None
