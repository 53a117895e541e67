"""An ensemble whose members are learned in different ways, each with a machine for each split."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gramian._expansion import Expansion
from gramian._runtime.caching import cached, cached_property, fields_only
from gramian._runtime.limits import Limits
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.certificate import Certificate, combined
from gramian._solvers.linalg.lapack import single_threaded_blas
from gramian._training.learned.basis import BasisInputs, RampBasis
from gramian._training.learned.kernel import CONSTANT, LearnedKernel, Mixture
from gramian._training.learned.learning import learn_kernel
from gramian._training.learned.likelihoods import SiteLikelihood
from gramian._training.learned.machine import HoldOut, Machine, MachineFit, fit_machine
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
    """A member's machines are averaged, and the members' outputs stand side by side."""

    basis: RampBasis
    #: The training rows.
    centers: BasisInputs
    members: tuple[tuple[Machine, ...], ...]

    __getstate__ = fields_only

    def __call__(self, X: Matrix, n_jobs: int | None = None) -> Floats:
        rows = self.basis.rows(X)
        return np.vstack([self._outputs(rows[own], n_jobs) for own in self.basis.chunks(len(rows))])

    @property
    def machines(self) -> list[Machine]:
        return [machine for member in self.members for machine in member]

    def function(self, machine: Machine, number: int) -> LeafFunction:
        def make() -> LeafFunction:
            leaf, euclidean = machine.leaves[number], machine.embedding.euclidean(self.basis)
            kernel = Mixture(*machine.amplitudes.tolist()).set_params(euclidean=euclidean)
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
        rows: BasisInputs,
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

    def _outputs(self, rows: BasisInputs, n_jobs: int | None) -> Floats:
        outputs = partial(self._machine_outputs, rows, self.basis(rows), n_jobs)
        # Threads share the rows of each machine or, if there is only one row, the machines.
        found = iter(ThreadPool(n_jobs if len(rows) == 1 else 1).map(outputs, self.machines))
        return np.hstack([sum(islice(found, len(own))) / len(own) for own in self.members])

    def _machine_outputs(
        self, rows: BasisInputs, B: Floats, n_jobs: int | None, machine: Machine
    ) -> Floats:
        points = machine.embedding(self.basis, B)
        if len(machine.leaves) == 1:
            return self.leaf_outputs(machine, 0, rows, B, points, n_jobs)
        owners, values = machine.partition.leaves(points), np.empty((len(B), len(machine.means)))
        for number in set(owners.tolist()):
            own = np.flatnonzero(owners == number)
            values[own] = self.leaf_outputs(machine, number, rows[own], B[own], points[own], n_jobs)
        return values


class Member(NamedTuple):
    """How the machines of one member of an ensemble are made."""

    likelihood: Callable[[], SiteLikelihood]
    #: The rows of the kernel's matrix P.
    rank: int = 0
    #: Otherwise the kernel is the prior's. It knows no row, so splits can share a machine.
    is_learned: bool = True


class EnsembleFit(NamedTuple):
    ensemble: Ensemble
    #: Those that there was time for, and the outputs at their held rows.
    splits: Sequence[HoldOut]
    held_out: Floats
    certificate: Certificate
    #: Whether the deadline made the model a simpler one.
    was_hurried: bool


def fit_ensemble(
    basis: RampBasis,
    X: Matrix,
    splits: Sequence[HoldOut],
    members: Sequence[Member],
    seed: int,
    n_jobs: int | None,
    deadline: float,
    progress: Callable[[float], None],
) -> EnsembleFit:
    """Each machine learns its kernel without its split's held rows, and is then fitted to all."""
    pool, rows, lock, done = ThreadPool(n_jobs), basis.rows(X), threading.Lock(), 0.0
    affordable = pool.threads * (deadline - time.monotonic()) / MIN_SECONDS_PER_MACHINE
    used = splits[: int(np.clip(affordable / len(members), 1, len(splits)))]
    # In time order, joined splits would predict every held row from the earliest rows alone.
    shared = used if used[0].groups is None else [HoldOut.joined(used)]
    jobs = [
        (at, split)
        for at, member in enumerate(members)
        for split in (used if member.is_learned else shared)
    ]
    stages = sum(1 + members[at].is_learned for at, _ in jobs)

    def advance(share: float) -> None:
        nonlocal done
        with lock:
            done += share / stages
            progress(min(done, 0.99))

    def fit(number: int) -> MachineFit:
        member, split = members[jobs[number][0]], jobs[number][1]
        likelihood, random = member.likelihood(), np.random.default_rng([seed, number])
        rounds_left = math.ceil((len(jobs) - number) / pool.threads)
        own = Limits(deadline=deadline).with_time_share(1 / rounds_left)
        if member.is_learned:
            learning = random, pool, own.with_time_share(LEARNING_SHARE).deadline, advance
            kernel = learn_kernel(basis, rows, split.known, likelihood, member.rank, *learning)
        else:
            kernel = LearnedKernel.prior(basis, likelihood.amplitude)[0]
        return fit_machine(kernel, rows, split, likelihood, random, pool, own.deadline, advance)

    with single_threaded_blas():
        fits = pool.map(fit, range(len(jobs)))
    by_member: list[list[MachineFit]] = [[] for _ in members]
    for (at, _), found in zip(jobs, fits, strict=True):
        by_member[at].append(found)
    ensemble = Ensemble(basis, rows, tuple(tuple(fit.machine for fit in own) for own in by_member))
    held_out = np.hstack([np.vstack([fit.held_out for fit in own]) for own in by_member])
    certificate = combined([fit.certificate for fit in fits])
    progress(1)
    was_hurried = len(used) < len(splits) or done < 1 - 1e-6 or any(f.was_hurried for f in fits)
    return EnsembleFit(ensemble, used, held_out, certificate, was_hurried)
