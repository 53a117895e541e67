"""Reaches a large C by way of smaller ones.

Where K has low rank, few variables are free at a time, and each has far to go between its bounds.
A smaller box puts nearly the same variables on their bounds in a few short steps.
"""

import math
from dataclasses import replace

import numpy as np

from gramian._gram.gram import Gram
from gramian._solvers.limits import Limits
from gramian._solvers.rounds import descend
from gramian._solvers.smo import Tally
from gramian._solvers.state import State

# The box grows this much from stage to stage. A power of two keeps variables exactly on bounds.
FACTOR = 32.0
# A stage is solved to this share of the spread of the linear term.
STAGE_TOL = 1e-3


def through_smaller_boxes(gram: Gram, state: State, limits: Limits, tally: Tally) -> None:
    """Move `state` to the scaled solution of the box one stage smaller, unless a limit is met."""
    spread = float(np.ptp(state.qp.linear))
    stiffness = (state.qp.upper - state.qp.lower).max() * np.abs(gram.diagonal()).mean()
    if not 0 < FACTOR * spread < stiffness < math.inf:
        return
    stages = int(math.log(stiffness / spread, FACTOR))
    stage = _scaled(state, FACTOR**-stages)
    for _ in range(stages):
        descend(gram, stage, STAGE_TOL * spread, limits, tally)
        if limits.are_spent(tally.steps):
            return
        stage = _scaled(stage, FACTOR)
    # Scaling has magnified the scores' rounding too.
    everything = np.arange(len(state.qp))
    state.score, state.beta = stage.exact_scores(everything, gram, limits.last_moment), stage.beta


def _scaled(state: State, by: float) -> State:
    qp = state.qp
    box = replace(qp, lower=by * qp.lower, upper=by * qp.upper, sums=by * qp.sums)
    return State(box, by * state.beta, by * (state.score + qp.linear) - qp.linear)
