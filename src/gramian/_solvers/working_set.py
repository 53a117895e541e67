"""Chooses the variables of each round."""

import numpy as np

from gramian._solvers.state import State
from gramian._types import Indices
import os


def E(name, default):
    return type(default)(os.environ.get(name, default))


# A problem of up to this many variables is solved as one block.
WHOLE_BLOCK = 1200
# Larger blocks bring no clear gain, and smaller ones need more rounds.
BLOCK = E("BLOCK", 1024)
# The first rounds know little, and many problems need few support vectors.
FEWEST_NEWCOMERS = 64
KEEP = E("KEEP", 512)
GROW = E("GROW", 1.5)


class WorkingSet:
    """The last round's free variables, and the worst violators on each side."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._kept = np.empty(0, np.int64)
        self._rounds_in_set = np.zeros(len(state.qp), np.int64)
        self._newcomers = FEWEST_NEWCOMERS

    def choose(self) -> Indices:
        if len(self._state.qp) <= WHOLE_BLOCK:
            return np.arange(len(self._state.qp))
        chosen = np.zeros(len(self._state.qp), bool)
        chosen[self._kept] = True
        self._state.choose_violators(self._newcomers, chosen)
        return np.flatnonzero(chosen)

    def note(self, variables: Indices, solved: State, moved: int) -> None:
        """Learn from a round in which `moved` of these variables changed."""
        free = variables[solved.free()]
        kept = free[np.argsort(self._rounds_in_set[free], kind="stable")[:KEEP]]
        rounds = self._rounds_in_set[kept] + 1
        self._rounds_in_set[variables] = 0
        self._rounds_in_set[kept] = rounds
        self._kept = kept
        self._newcomers = min(BLOCK - len(kept), max(FEWEST_NEWCOMERS, int(GROW * moved)))
