"""Maximizes a likelihood's objective plus the log prior, by Adam (Kingma & Ba, ICLR 2015).

Half of a batch of rows is one neighborhood, which shows the short-range structure that a random
sample hides. The other half is drawn from everywhere.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gramian._runtime.thread_pool import ThreadPool
from gramian._training.learned.basis import BasisInputs, RampBasis
from gramian._training.learned.kernel import LearnedKernel, Parameters
from gramian._training.learned.likelihoods import SiteLikelihood
from gramian._types import Floats, Indices, Values

# More of either changed no cross-validated error by as much as a percent.
STEPS, BATCH_ROWS = 64, 256
# Up to this many rows, all of them are the batch, and the exact gradient needs fewer steps.
MAX_WHOLE_ROWS, WHOLE_STEPS = 320, 20
# The sum of a run's rates is this, whatever its steps. Adam's two decay rates follow.
TOTAL_RATE, MOMENTUM, MEMORY = 11.0, 0.8, 0.95
# Neighbors are sought among this many rows, by points that are renewed every so many steps.
MAX_CANDIDATES, STEPS_PER_EMBEDDING = 32_000, 16
# Where rows differ in interest, a batch comes from this share of them.
INTERESTING_SHARE = 1 / 3
# At zero a projection has no gradient. It starts at random, with this share of its prior's spread.
PROJECTION_START = 0.6


def learn_kernel(
    basis: RampBasis,
    rows: BasisInputs,
    known: Indices,
    likelihood: SiteLikelihood,
    projections: int,
    random: np.random.Generator,
    pool: ThreadPool,
    deadline: float,
    advance: Callable[[float], None],
) -> LearnedKernel:
    """From the `known` rows alone. A near deadline shortens the schedule of rates to fit."""
    kernel, spreads = LearnedKernel.prior(basis, likelihood.amplitude, projections)
    prior, adam, start = kernel.parameters, _Adam(kernel.parameters, spreads), time.monotonic()
    projection = random.normal(prior.projection, PROJECTION_START * spreads.projection)
    kernel = replace(kernel, parameters=prior._replace(projection=projection))
    is_whole, count = len(known) <= MAX_WHOLE_ROWS, len(known)
    steps, batch = WHOLE_STEPS if is_whole else STEPS, known
    for step in range(steps):
        pool.check()
        if (now := time.monotonic()) >= deadline:
            break
        if not is_whole:
            if step % STEPS_PER_EMBEDDING == 0:
                candidates = random.permutation(known)[:MAX_CANDIDATES]
                points = kernel.embedded(rows[candidates]).astype(np.float32)
                halves = np.hsplit(points, [kernel.embedding.euclidean(basis)])
            interest = likelihood.interest()
            interest = None if interest is None else interest[candidates]
            batch = candidates[_batch(halves[step % 2], 2 - step % 2, interest, random)]
        K, gradient = kernel.matrix(rows[batch], pool)
        W, by_noise = likelihood.step(K, batch, kernel.noise)
        slopes = gradient(W)._replace(noise=np.array([by_noise]))
        terms = zip(slopes, kernel.parameters, prior, spreads, strict=True)
        ascent = [count / len(batch) * g - (x - mean) / spread**2 for g, x, mean, spread in terms]
        done = max((step + 1) / steps, (now - start) / (deadline - start))
        rate = min(TOTAL_RATE / steps, 0.25) * min(1, 2.1 - 2 * done)
        kernel = replace(kernel, parameters=adam.moved(kernel.parameters, ascent, rate))
        advance(1 / steps)
    return kernel


def _batch(
    points: Values, power: int, interest: Floats | None, random: np.random.Generator
) -> Indices:
    """Neighbors are nearest by the norm of this `power`."""
    if interest is None:
        drawn = random.permutation(len(points))
    else:
        # Weighted sampling without replacement (Efraimidis & Spirakis, IPL 97, 2006).
        drawn = np.argsort(random.exponential(size=len(points)) / interest)
        drawn = drawn[: max(BATCH_ROWS + 1, int(INTERESTING_SHARE * len(points)))]
    distances = (np.abs(points - points[drawn[0]]) ** power).sum(axis=1)[drawn]
    near = np.argpartition(distances, BATCH_ROWS // 2)[: BATCH_ROWS // 2]
    far = random.choice(np.delete(drawn, near), BATCH_ROWS // 2, replace=False)
    return np.concatenate([drawn[near], far])


class _Adam:
    def __init__(self, start: Parameters, spreads: Parameters) -> None:
        self._means, self._squares = ([0 * part for part in start] for _ in range(2))
        mixing = 0.2 * min(1, 3 / math.sqrt(len(start.mixing) or 1))
        self._matrix_rates = {"mixing": mixing, "projection": float(spreads.projection) / 2}
        self._rates = dict.fromkeys(start._fields, 1.0) | {"powers": 0.5} | self._matrix_rates
        self._steps = 0

    def moved(self, parameters: Parameters, ascent: list[Floats], rate: float) -> Parameters:
        self._steps += 1
        moved, states = [], zip(parameters, ascent, self._means, self._squares, strict=True)
        for name, (x, slope, mean, square) in zip(self._rates, states, strict=True):
            # A matrix has one step size, so that entries without a signal stay small.
            is_matrix = name in self._matrix_rates
            size = np.square(slope).sum() / (slope.size or 1) if is_matrix else slope**2
            mean += (1 - MOMENTUM) * (slope - mean)
            square += (1 - MEMORY) * (size - square)
            root = np.sqrt(square / (1 - MEMORY**self._steps)) + 1e-6
            moved.append(x + rate * self._rates[name] / (1 - MOMENTUM**self._steps) * mean / root)
        return Parameters(*moved)
