"""Solves problems whose block of K is in memory: SMO, helped by Newton steps where it stalls."""

from dataclasses import dataclass
from enum import IntFlag

import numpy as np
from numpy.typing import NDArray

from gramian._gram.workers import Workers
from gramian._native import native
from gramian._solvers import newton
from gramian._solvers.limits import Limits
from gramian._solvers.qp import EPSILON, QP
from gramian._solvers.state import State
from gramian._types import Floats, Indices, Values

# A well-conditioned block needs a few steps for each variable. One that needs more than this many
# has stalled.
PATIENCE = 20
# A Newton step on m free variables takes about this plus m³ nanoseconds, and an SMO step this many
# for each variable of the block.
NEWTON_OVERHEAD, SMO_WORK_PER_VARIABLE = 2_000_000, 4
# Newton steps on one block before the other variables get their turn.
MAX_NEWTON_STEPS = 8
# A solve that has taken this many is reported, once, since smaller boxes may be the faster way.
NEWTON_STEPS_OF_A_CRAWL = 24
# Without bounds, coefficients whose rounding is this share of the linear term have run away.
RUNAWAY = 1e-4


class Finding(IntFlag):
    """What a run has learnt about K. The first two are `Finding` in native/smo.hpp."""

    NOTHING = 0
    NEGATIVE_CURVATURE = 1
    UNBOUNDED = 2
    NEEDS_FLOAT64 = 4
    CRAWLS = 8


@dataclass
class Tally:
    """What one solve has done and found so far, over all its blocks."""

    steps: int = 0
    newton_steps: int = 0
    findings: Finding = Finding.NOTHING
    #: How many more float32 blocks may stall before float64 takes over.
    stalls_left: int = 0


def run_smo(
    block: Values,
    qp: QP,
    origin: Floats,
    beta: Floats,
    score: Floats,
    tol: Floats,
    max_steps: Indices,
) -> tuple[Indices, NDArray[np.uint8]]:
    """Improve `beta` and `score` in place, and return each problem's steps and findings.

    On entry the scores are those of `origin`.
    """
    steps, findings = np.zeros(qp.problems, np.int64), np.zeros(qp.problems, np.uint8)
    problem = qp.rows, qp.edges, qp.fixed_sums, qp.lower, qp.upper, qp.ridge
    native.smo(block, *problem, origin, beta, score, tol, max_steps, steps, findings)
    return steps, findings


def solve_block(
    block: Values, state: State, tol: float, limits: Limits, tally: Tally, workers: Workers
) -> None:
    """Bring the violation under `tol`, or as near as a bounded effort gets."""
    for _ in range(MAX_NEWTON_STEPS):
        allowed = min(_patience(state, tally), limits.max_steps - tally.steps)
        if _advance(block, state, tol, allowed, tally) < allowed:
            return
        if limits.are_spent(tally.steps):
            return
        if block.dtype != np.float64:
            tally.stalls_left -= 1
            if tally.stalls_left < 0:
                tally.findings |= Finding.NEEDS_FLOAT64
            return
        workers.check()
        newton.step(block, state, limits, workers)
        tally.steps, tally.newton_steps = tally.steps + 1, tally.newton_steps + 1
        if tally.newton_steps == NEWTON_STEPS_OF_A_CRAWL:
            tally.findings |= Finding.CRAWLS
        noise = state.noise(EPSILON, block.diagonal().astype(float))
        if state.qp.is_unlimited and noise > RUNAWAY * np.abs(state.qp.linear).max() > 0:
            tally.findings |= Finding.UNBOUNDED
        if state.violation() <= noise or Finding.UNBOUNDED in tally.findings:
            return


def polish(block: Values, state: State, limits: Limits, workers: Workers) -> None:
    """Take a nearly optimal point to the optimum, so that it no longer depends on the path."""
    diagonal = block.diagonal().astype(float)
    for _ in range(MAX_NEWTON_STEPS):
        newton.step(block, state, limits, workers)
        violation, noise = state.violation(), 4 * state.noise(EPSILON, diagonal)
        if violation <= noise or limits.is_late():
            return
        _advance(block, state, max(noise, violation / 100), PATIENCE * len(state.qp), Tally())


def _patience(state: State, tally: Tally) -> int:
    """The SMO steps to try before a Newton step. After a first stall, as many as one costs."""
    size = len(state.qp)
    if not tally.newton_steps:
        return PATIENCE * size
    newton_work = NEWTON_OVERHEAD + int(np.count_nonzero(state.free())) ** 3
    return min(PATIENCE * size, newton_work // (SMO_WORK_PER_VARIABLE * size))


def _advance(block: Values, state: State, tol: float, max_steps: int, tally: Tally) -> int:
    limits = np.array([tol], float), np.array([max_steps])
    steps, findings = run_smo(block, state.qp, state.beta.copy(), state.beta, state.score, *limits)
    tally.steps += int(steps[0])
    tally.findings |= Finding(int(findings[0]))
    return int(steps[0])
