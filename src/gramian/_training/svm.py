"""Trains any of the five SVMs on validated arrays."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gramian._engine.layout import as_compressed, is_mostly_zero
from gramian._expansion import ABSOLUTE_ERROR, Expansion
from gramian._gram.blocks import ClassBlocks
from gramian._gram.gram import Gram, StoredGram
from gramian._gram.memory import Memory
from gramian._gram.sources import centers_of, gram_of, is_local
from gramian._runtime.limits import Limits, Stop
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.certificate import Certificate, side_by_side
from gramian._solvers.qp.formulations import signs
from gramian._training import probability
from gramian._training.pairs import Job, pair_jobs, single_job
from gramian._training.result import PairStats, SVMResult
from gramian._training.schedule import run_jobs
from gramian._training.settings import Formulation, Settings, TrainingData
from gramian._training.svm_job import JobResult, SVMJob
from gramian._types import Floats
from gramian.kernels import Kernel, Linear

if TYPE_CHECKING:
    from gramian._training.linear_svm import LinearKernelStart

# Fits up to this size go on to the exact optimum, which costs them little. A weight then equals
# repeated rows, and sparse equals dense, to rounding.
MAX_ROWS_TO_POLISH, MAX_PAIRS_TO_POLISH = 400, 50
SAMPLE_ROWS = 100
# With the linear kernel, SMO alone is faster than a start from the linear solver under the first
# number of rows. So it is, up to the last, on wide data.
MIN_LINEAR_ROWS, ROWS_PER_FEATURE, ENOUGH_ROWS = 2500, 50, 250_000
# A valid kernel's matrix that was rounded to float32 can have eigenvalues this far below zero.
FLOAT32_SPECTRUM = 1e-5
# The solver squares kernel values.
MAX_KERNEL_VALUE = math.sqrt(np.finfo(float).max)
OVERFLOW = (
    "The dual coefficients or intercepts are not finite: the kernel overflows on this data. "
    "Scale the features, or lower gamma or the degree."
)
CONFLICTING_ROWS = (
    "nu={:g} is too small for this data: at least that share of the rows are equal to a row of "
    "another class, so the margin is zero with any kernel. Raise nu, or use a C-SVC."
)


def train(
    data: TrainingData,
    kernel: Kernel | None,
    formulation: Formulation,
    settings: Settings,
    last: SVMResult | None = None,
) -> SVMResult:
    """Fit an SVM to the rows of positive weight, from the `last` fit on the first rows if given.

    Classifiers train one against one, as LIBSVM does (Chang & Lin, ACM TIST 2, 2011).
    """
    limits = Limits.from_now(settings.max_iter, settings.max_time)
    pool = ThreadPool(settings.n_jobs)
    problem = _SVMProblem(data, kernel, formulation, settings, last, pool)
    jobs, rows, labels = problem.jobs, problem.rows, problem.labels
    classes, is_float64 = int(labels[-1]) + 1, problem.gram.is_float64
    polish = len(rows) <= MAX_ROWS_TO_POLISH and math.comb(classes, 2) <= MAX_PAIRS_TO_POLISH
    limits = Limits(limits.max_steps, limits.deadline, settings.shrinking, polish)
    sizes = [len(job.rows) for job in jobs]
    results = _Results(jobs, run_jobs(problem.solve, sizes, pool, settings, limits))
    if results.stop == Stop.NO_MARGIN and results.have_no_margin():
        problem.refuse_conflicting_rows()
    history = results.history(problem.is_indefinite)
    # The support vectors' copy then takes the memory of the working copy and the cache.
    del problem

    table = results.table(max(1, classes - 1), len(rows))
    intercepts = results.by_output(lambda own: own.intercepts)
    if not math.isfinite(np.abs(table).max() + np.abs(intercepts).max()):
        raise ValueError(OVERFLOW)
    places = np.flatnonzero(table.any(axis=0))
    support, counts = rows[places], np.bincount(labels[places], minlength=classes)
    expansion = Expansion(
        kernel,
        np.empty((0, 0)) if kernel is None else centers_of(data.points, support, pool),
        table.take(places, axis=1),
        intercepts,
        float64=is_float64 or min(own.tol for own in results.parts) < ABSOLUTE_ERROR,
        class_sizes=counts if classes > 2 else None,
    )
    result = SVMResult(
        expansion=expansion,
        support=support,
        history=history,
        stop=results.stop,
        counts=counts,
        steps=results.by_output(lambda own: own.solution.steps),
        shape=data.points.shape,
        stats=results.stats() if settings.describes_pairs else None,
    )
    if settings.probability_seed is None:
        return result
    if formulation.classifies:
        return replace(result, platt=results.platt(data.weights[rows]))
    residuals = data.target[rows] - results.parts[0].held_out
    return replace(result, residual_scale=probability.laplace_scale(residuals))


class _SVMProblem:
    """What all jobs share. Its arrays hold the rows of positive weight, class by class."""

    def __init__(
        self,
        data: TrainingData,
        kernel: Kernel | None,
        formulation: Formulation,
        settings: Settings,
        last: SVMResult | None,
        pool: ThreadPool,
    ) -> None:
        self._formulation, self._tol = formulation, settings.tol
        kept = data.weights.nonzero()[0]
        labels = data.target[kept] if formulation.classifies else np.zeros(len(kept), np.int64)
        # NumPy sorts narrow integers by radix, which is several times faster.
        labels = labels.astype(np.min_scalar_type(int(labels.max())))
        #: Each row's place in `gram`, and in the data.
        self._order = order = labels.argsort(kind="stable")
        self.rows, self.labels = kept[order], labels[order].astype(np.int64)
        self._y, self._weights = data.target[self.rows], data.weights[self.rows]
        if data.class_weights is not None:
            self._weights *= data.class_weights[self.labels]
        self.jobs, bands = (
            pair_jobs(np.bincount(labels))
            if formulation.classifies
            else ([single_job(len(kept))], [])
        )

        large = sum(not job.band_pairs for job in self.jobs)
        memory = Memory(settings.cache_size, min(large, pool.threads) if large > 1 else 1)
        if kernel is None:
            self.gram: Gram = StoredGram(np.asarray(data.points), pool, kept)
        else:
            float64 = settings.precision == "double"
            self.gram = gram_of(kernel, data.points, kept, pool, memory, float64)
        if not np.abs(self.gram.diagonal()).max() < MAX_KERNEL_VALUE:
            raise ValueError(OVERFLOW)
        if bands:
            self._blocks = ClassBlocks(self.gram, [order[own] for own in bands], memory.shared)
        self.is_indefinite = _is_indefinite(kernel, self.gram)
        self._kernel, self._points = kernel, data.points
        #: Of the jobs that are to be resumed.
        self._linear_starts: dict[int, LinearKernelStart] = {}
        self._warm_start = self._folds = None
        # Which local optimum an indefinite kernel reaches depends on the start.
        if last and (not self.is_indefinite or (last.history and not last.history[-1].converged)):
            self._warm_start = _coefficients_by_row(last, len(data.weights))[:, self.rows]
        if settings.probability_seed is not None:
            self._folds = probability.assign_folds(labels, settings.probability_seed)[order]

    def solve(self, number: int, limits: Limits, unfinished: JobResult | None) -> JobResult:
        job, pieces = self.jobs[number], None
        rows = job.rows
        lease: contextlib.AbstractContextManager[Gram]
        if job.band_pairs:
            lease, places = contextlib.nullcontext(self.gram), self._order[rows]
            pieces = [self._blocks.piece(*pair) for pair in job.band_pairs]
        elif len(job.outputs) > 1:
            lease, places = self.gram.subset(self._order).cached(), rows
        else:
            lease, places = self.gram.subset(self._order[rows]).cached(), np.arange(len(rows))
        find_start = self._linear_starts.pop(number, None) or self._linear_start(job)
        with lease as gram:
            members = places, job.offsets, self._y[rows], self._weights[rows]
            svm = SVMJob(self._formulation, gram, pieces, *members, self._tol, find_start)
            start = None if self._warm_start is None else self._warm_start[job.slots, rows]
            result = svm.solve(limits, start, unfinished)
            if self._folds is not None:
                silent = replace(limits, callback=Limits.callback)
                result = svm.cross_validate(result, self._folds[rows], silent)
        if find_start and result.timed_out:
            self._linear_starts[number] = find_start
        return result if len(self.jobs) == 1 or result.timed_out else result.without_state()

    def _linear_start(self, job: Job) -> "LinearKernelStart | None":
        points, form = self._points, self._formulation
        if type(self._kernel) is not Linear or form.kind not in ("c_svc", "epsilon_svr"):
            return None
        least = min(max(MIN_LINEAR_ROWS, ROWS_PER_FEATURE * points.shape[1]), ENOUGH_ROWS)
        if (
            len(job.rows) < least
            or len(job.outputs) > 1
            or math.isinf(form.C)
            or not is_local(points)
        ):
            return None
        # Importing the linear solvers would add a tenth to a small run of svm-train.
        from gramian._training.linear_svm import LinearKernelStart

        if is_mostly_zero(points):
            self._points = points = as_compressed(points)
        y = signs(job.offsets) if form.classifies else self._y[job.rows]
        return LinearKernelStart(points[self.rows[job.rows]], y, form, self._tol, self.gram.pool)

    def refuse_conflicting_rows(self) -> None:
        """Raise if ν is at most the share of weight on equal rows of different classes."""
        columns = self.gram.sample_rows(SAMPLE_ROWS)
        # Rows whose kernel values have the same random sum are equal.
        sums = self.gram.float64_product(self._order, columns, np.cos(np.arange(len(columns))))
        _, places = np.unique(sums.values, return_inverse=True)
        table = np.zeros((places.max() + 1, self.labels[-1] + 1))
        np.add.at(table, (places, self.labels), self._weights)
        totals = table.sum(axis=1)
        paired = np.minimum(totals, 2 * (totals - table.max(axis=1))).sum()
        if paired >= self._formulation.nu * self._weights.sum():
            raise ValueError(CONFLICTING_ROWS.format(self._formulation.nu))


def _coefficients_by_row(result: SVMResult, rows: int) -> Floats:
    support, coefficients = result.support, result.expansion.coefficients
    table = np.zeros((len(coefficients), rows))
    table[:, support[support < rows]] = coefficients[:, support < rows]
    return table


def _is_indefinite(kernel: Kernel | None, gram: Gram) -> bool:
    """What is known beforehand. A stored matrix is judged by a sample of its rows."""
    if kernel is not None:
        return kernel._is_indefinite()
    sample = gram.block(gram.sample_rows(SAMPLE_ROWS))
    # Under a fixed sum only the centered matrix counts.
    sample = sample - sample.mean(axis=0)
    spectrum = np.linalg.eigvalsh(sample - sample.mean(axis=1, keepdims=True))
    return bool(spectrum[0] < -FLOAT32_SPECTRUM * max(spectrum[-1], np.abs(gram.diagonal()).max()))


class _Results:
    """Puts the jobs' results back in the order of the rows and of the outputs."""

    def __init__(self, jobs: list[Job], parts: list[JobResult]) -> None:
        self._jobs, self.parts = jobs, parts
        self.stop = max(own.solution.stop for own in parts)

    def have_no_margin(self) -> bool:
        return all((own.solution.stops == Stop.NO_MARGIN).all() for own in self.parts)

    def by_output(self, field: Callable[[JobResult], NDArray[Any]]) -> NDArray[Any]:
        return self._in_order([field(own) for own in self.parts])

    def table(self, slots: int, rows: int) -> Floats:
        table = np.zeros((slots, rows))
        for job, own in zip(self._jobs, self.parts, strict=True):
            table[job.slots, job.rows] = own.coefficients
        return table

    def history(self, is_indefinite: bool) -> tuple[Certificate, ...]:
        histories = [own.solution.certificates for own in self.parts]
        history = side_by_side(histories) if len(histories) > 1 else histories[0]
        if is_indefinite or any(own.solution.indefinite for own in self.parts):
            return tuple(replace(certificate, dual=None) for certificate in history)
        return history

    def platt(self, weights: Floats) -> Floats:
        sigmoids = [
            probability.fit_platt(np.asarray(own.held_out), weights[job.rows], job.offsets)
            for job, own in zip(self._jobs, self.parts, strict=True)
        ]
        return self._in_order(sigmoids)

    def stats(self) -> PairStats:
        def totals(of: Callable[[JobResult], NDArray[Any]]) -> NDArray[Any]:
            pairs = zip(self._jobs, self.parts, strict=True)
            return self._in_order([np.add.reduceat(of(own), j.offsets[:-1:2]) for j, own in pairs])

        return PairStats(
            duals=self.by_output(lambda own: own.solution.assessment.dual),
            margins=self.by_output(lambda own: own.margins),
            support_vectors=totals(lambda own: own.coefficients != 0),
            bounded=totals(lambda own: own.is_bounded),
            l1_norms=totals(lambda own: np.abs(own.coefficients)),
        )

    def _in_order(self, parts: list[NDArray[Any]]) -> NDArray[Any]:
        if len(parts) == 1 and not self._jobs[0].band_pairs:
            return np.ascontiguousarray(parts[0])
        order = np.concatenate([job.outputs for job in self._jobs]).argsort()
        return np.concatenate(parts, axis=-1)[..., order]
