"""Machines with learned kernels, one for each split and likelihood, and their mean."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gramian._expansion import Expansion
from gramian._runtime.caching import cached, cached_property, fields_only
from gramian._runtime.limits import Limits
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.certificate import Certificate, combined
from gramian._solvers.linalg.lapack import single_threaded_blas
from gramian._training.learned.basis import Basis, Rows
from gramian._training.learned.kernel import CONSTANT, Mixture
from gramian._training.learned.learning import chunks, learn_kernel
from gramian._training.learned.likelihoods import Likelihood
from gramian._training.learned.machine import Machine, MachineFit, Split, fit_machine
from gramian._types import Floats, Matrix

# Of a machine's time and of its progress. The rest is for the final fit.
LEARNING_SHARE = 0.5
# With less time than this for each, there are fewer splits.
MIN_SECONDS_PER_MACHINE = 0.5


class LeafFunction(NamedTuple):
    """A leaf's function, with the additive part of its kernel summed over the centers."""

    #: Of the embedded points.
    expansion: Expansion
    linear: Floats
    #: Beside those that the machine's leaves share.
    rare: "csr_array[np.float64]"


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The outputs of a member's machines stand side by side, and the members are averaged."""

    basis: Basis
    #: The training rows.
    centers: Rows
    members: tuple[tuple[Machine, ...], ...]

    __getstate__ = fields_only

    def __call__(self, X: Matrix, n_jobs: int | None = None) -> Floats:
        rows = self.basis.rows(X)
        if len(parts := chunks(self.basis, len(rows))) <= 1:
            return self._outputs(rows, n_jobs)
        return np.vstack([self._outputs(rows[part], n_jobs) for part in parts])

    @property
    def machines(self) -> list[Machine]:
        return [machine for member in self.members for machine in member]

    def function(self, machine: Machine, number: int) -> LeafFunction:
        def make() -> LeafFunction:
            leaf, kernel = machine.leaves[number], Mixture(*machine.amplitudes.tolist())
            B, c = self.basis(rows := self.centers[leaf.centers]), leaf.coefficients
            points, intercepts = machine.embedding(self.basis, B), CONSTANT * c.sum(axis=0)
            rare = rows.rare.T @ c if len(machine.rare) else machine.rare
            return LeafFunction(
                Expansion(kernel, points, np.ascontiguousarray(c.T), machine.means + intercepts),
                machine.linear + machine.weights[:, None] * np.einsum("rp,rt->pt", B, c),
                csr_array(machine.rare_weights[:, None] * rare),
            )

        function: LeafFunction = cached(self._functions, (machine, number), make)
        return function

    def leaf_outputs(
        self,
        machine: Machine,
        number: int,
        rows: Rows,
        B: Floats,
        points: Floats,
        n_jobs: int | None = None,
    ) -> Floats:
        """At rows whose basis functions and embedded points are known."""
        expansion, linear, rare = self.function(machine, number)
        values: Floats = expansion(points, n_jobs) + np.einsum("rp,pt->rt", B, linear)
        if rows.rare.nnz:
            values += rows.rare @ machine.rare + (rows.rare @ rare).toarray()
        return values

    @cached_property
    def _functions(self) -> dict[tuple[Machine, int], LeafFunction]:
        return {}

    def _outputs(self, rows: Rows, n_jobs: int | None) -> Floats:
        B = self.basis(rows)
        members = [
            np.hstack([self._machine_outputs(machine, rows, B, n_jobs) for machine in member])
            for member in self.members
        ]
        return np.asarray(sum(members) / len(members))

    def _machine_outputs(
        self, machine: Machine, rows: Rows, B: Floats, n_jobs: int | None
    ) -> Floats:
        points = machine.embedding(self.basis, B)
        if len(machine.leaves) == 1:
            return self.leaf_outputs(machine, 0, rows, B, points, n_jobs)
        owners, values = machine.partition.leaves(points), np.empty((len(B), len(machine.means)))
        for number in set(owners.tolist()):
            own = np.flatnonzero(owners == number)
            values[own] = self.leaf_outputs(machine, number, rows[own], B[own], points[own], n_jobs)
        return values


class EnsembleFit(NamedTuple):
    ensemble: Ensemble
    #: For each split that there was time for, its member's outputs at its held rows.
    held_out: list[Floats]
    certificate: Certificate
    #: Whether the deadline made the model a simpler one.
    was_hurried: bool


def fit_ensemble(
    basis: Basis,
    X: Matrix,
    splits: Sequence[Split],
    likelihoods: Sequence[Callable[[], Likelihood]],
    seed: int,
    n_jobs: int | None,
    deadline: float,
    progress: Callable[[float], None],
) -> EnsembleFit:
    """Each member learns its kernels without its split's held rows, and is then fitted to all."""
    pool, rows, lock, done = ThreadPool(n_jobs), basis.rows(X), threading.Lock(), 0.0
    affordable = pool.threads * (deadline - time.monotonic()) / MIN_SECONDS_PER_MACHINE
    count = int(np.clip(affordable / len(likelihoods), 1, len(splits)))
    jobs = [(number, kind) for number in range(count) for kind in range(len(likelihoods))]

    def advance(share: float) -> None:
        nonlocal done
        with lock:
            done += share / 2 / len(jobs)
            progress(min(done, 0.99))

    def fit(job: tuple[int, int]) -> MachineFit:
        split, likelihood = splits[job[0]], likelihoods[job[1]]()
        random = np.random.default_rng([seed, *job])
        rounds_left = math.ceil((len(jobs) - jobs.index(job)) / pool.threads)
        own = Limits(deadline=deadline).with_time_share(1 / rounds_left)
        learning = own.with_time_share(LEARNING_SHARE).deadline
        kernel = learn_kernel(basis, rows, split.known, likelihood, random, pool, learning, advance)
        return fit_machine(kernel, rows, split, likelihood, random, pool, own.deadline, advance)

    with single_threaded_blas():
        fits = pool.map(fit, jobs)
    by_split = [fits[at : at + len(likelihoods)] for at in range(0, len(fits), len(likelihoods))]
    members = tuple(tuple(fit.machine for fit in own) for own in by_split)
    held_out = [np.hstack([fit.held_out for fit in own]) for own in by_split]
    certificate = combined([fit.certificate for fit in fits])
    was_hurried = count < len(splits) or done < 1 - 1e-6
    progress(1)
    return EnsembleFit(Ensemble(basis, rows, members), held_out, certificate, was_hurried)
