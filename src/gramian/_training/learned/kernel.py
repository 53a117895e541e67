"""The learned kernel, its prior, and its gradient.

With b(x) the basis functions, s(x) the rare terms, and u(x) and v(x) two warps of the row,

    k(x, z) = Matérn kernels of ‖e(x) − e(z)‖₂ + Laplacian kernels of ‖v(x) − v(z)‖₁
              + Σ wₚ bₚ(x) bₚ(z) + Σ wₜ sₜ(x) sₜ(z) + a constant, with e = [Mu | Pb].

The first suits smooth functions of combinations of columns, since M is a learned matrix. Each row
of P, if it has any, is an additive model, as in projection pursuit (Friedman & Stuetzle, JASA 76,
1981). The second favors the axes, as trees do: it is the limit of Mondrian forests (Balog et al.,
UAI 2016). The rest is an additive model.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from gramian._engine.expr import Expr, Points, exp
from gramian._runtime.caching import cached_property, fields_only
from gramian._runtime.thread_pool import ThreadPool
from gramian._solvers.gp.likelihood import FormulaCovariance
from gramian._training.learned.basis import BasisInputs, RampBasis
from gramian._types import Floats, Indices
from gramian.kernels import Kernel, parameter

# The prior variance of the intercept, for standardized targets.
CONSTANT = 0.3
# M mixes all coordinates if they are this few, and otherwise the numbers if those are the second.
MAX_MIXED, MAX_MIXED_NUMBERS = 40, 128
# The additive part is added to this many rows of K at a time, to save memory.
BAND_ROWS = 256


class Mixture(Kernel):
    """The nonlinear part, of the points [e | v]."""

    rough: float = parameter(1)
    smooth: float = parameter(1)
    narrow: float = parameter(1)
    wide: float = parameter(1)
    #: The coordinates of e.
    euclidean: int = parameter(1, whole=True)

    def _formula(self, x: Points) -> Expr:
        e, v = map(x.select, np.split(np.arange(x.width), [int(self.euclidean)]))
        materns = self.rough * e.matern(1, 0.5) + self.smooth * e.matern(1, 1.5)
        laplacian = exp(-v.l1_distance())
        return materns + (self.narrow * laplacian**4 + self.wide * laplacian)


class Parameters(NamedTuple):
    """Logarithms, but for `powers` and the matrices. The warps' have a row for u and for v."""

    #: Inverse length scales: a factor for all, and one for each group.
    scale: Floats
    widths: Floats
    #: A ramp's height goes with its width to this power: 0 gives ranks, and 1 the number itself.
    powers: Floats
    #: A further factor for each ramp.
    slopes: Floats
    #: M − I, and P. Both are transposed.
    mixing: Floats
    projection: Floats
    amplitudes: Floats
    #: The roots of the additive weights: a factor for all ramps and for all linear terms, and one
    #: for each group's ramps, for each linear term, and for each column's rare terms.
    additive_scale: Floats
    additive: Floats
    linear: Floats
    rare: Floats
    #: The variance of a Gaussian likelihood.
    noise: Floats


@dataclass(frozen=True, eq=False)
class Embedding:
    """From basis functions to the points that `Mixture` compares."""

    #: A row for u and for v, with a factor for each ramp.
    heights: Floats
    mixed: Indices
    mixing: Floats
    projection: Floats

    __getstate__ = fields_only

    def warps(self, basis: RampBasis, B: Floats) -> list[Floats]:
        ramps = B[:, basis.ramps]
        return [np.add.reduceat(ramps * own, basis.starts, axis=1) for own in self.heights]

    def __call__(self, basis: RampBasis, B: Floats) -> Floats:
        return self.joined(B[:, basis.ramps], *self.warps(basis, B))

    def joined(self, ramps: Floats, u: Floats, v: Floats) -> Floats:
        # Unlike BLAS, einsum gives a row the same bits in any batch.
        points = np.hstack([u, np.einsum("rp,pj->rj", ramps, self.projection), v])
        points[:, self.mixed] += np.einsum("ri,ij->rj", u.take(self.mixed, axis=1), self.mixing)
        return points

    def euclidean(self, basis: RampBasis) -> int:
        """The coordinates of e."""
        return len(basis.dense) + int(self.projection.shape[1])


@dataclass(frozen=True, eq=False)
class LearnedKernel:
    basis: RampBasis
    parameters: Parameters

    @classmethod
    def prior(
        cls, basis: RampBasis, amplitude: float, projections: int = 0
    ) -> tuple[Self, Parameters]:
        """The mean of a normal prior, and its standard deviations.

        These were chosen by cross-validation within the training rows of 16 public tables.
        """
        groups, ramps = basis.dense_groups.max() + 1, basis.ramps.stop
        mixed, shrink = len(_mixed(basis)), -math.log(groups) / 2
        zeros = np.zeros
        mean = Parameters(
            scale=np.array([[shrink - 0.7], [2 * shrink - 0.3]]),
            widths=zeros((2, groups)),
            powers=zeros((2, groups)) + 0.3,
            slopes=zeros((2, ramps)),
            mixing=zeros((mixed, mixed)),
            projection=zeros((ramps, projections)),
            amplitudes=np.log(amplitude * np.array([0.15, 0.35, 0.15, 0.35])),
            additive_scale=np.array([shrink - 1, shrink - 1]),
            additive=zeros(groups),
            linear=zeros(len(basis.numbers)),
            rare=zeros(basis.rare_groups.max(initial=-1) + 1) - 1.5,
            noise=np.log([0.1]),
        )
        matrices = 0.3 / math.sqrt(mixed or 1), 0.17 / math.sqrt(groups)
        spreads: Any = 1, 0.8, 0.5, 0.4, *matrices, 3, 1.5, 0.8, 0.8, 2, 3
        return cls(basis, mean), Parameters(*spreads)

    @cached_property
    def embedding(self) -> Embedding:
        basis, own = self.basis, self.parameters
        logs = own.scale + own.widths[:, self._groups] + own.slopes
        logs += own.powers[:, self._groups] * basis.log_widths
        return Embedding(np.exp(logs), _mixed(basis), own.mixing, own.projection)

    @property
    def noise(self) -> float:
        return math.exp(self.parameters.noise[0])

    @cached_property
    def weights(self) -> Floats:
        """Of the basis functions, in the additive part."""
        own = self.parameters
        ramps, linear = own.additive_scale
        logs: Floats = np.r_[ramps + own.additive[self._groups], linear + own.linear]
        return np.exp(2 * logs)

    @cached_property
    def rare_weights(self) -> Floats:
        return np.exp(2 * self.parameters.rare[self.basis.rare_groups])

    def matrix(
        self, rows: BasisInputs, pool: ThreadPool
    ) -> tuple[Floats, Callable[[Floats], Parameters]]:
        """K without noise, and the function from a symmetric W to the gradient of Σ Wᵢⱼ Kᵢⱼ."""
        basis, embedding, own = self.basis, self.embedding, self.parameters
        u, v = embedding.warps(basis, B := basis(rows))
        points, euclidean = embedding.joined(B[:, basis.ramps], u, v), embedding.euclidean(basis)
        covariance = _covariance(euclidean, points.shape[1])
        K, S = covariance.matrix(own.amplitudes, points, pool)[0], rows.rare
        scaled, has_rare = B * self.weights, bool(S.shape[1])
        for start in range(0, len(K), BAND_ROWS):
            band = slice(start, start + BAND_ROWS)
            K[band] += scaled[band] @ B.T + CONSTANT
            if has_rare:
                K[band] += (csr_array(S[band] * self.rare_weights) @ S.T).toarray()

        def gradient(W: Floats) -> Parameters:
            amplitudes, by_point = covariance.gradient(own.amplitudes, points, W, pool, True)
            by_u, by_projected, by_v = np.hsplit(np.asarray(by_point), [u.shape[1], euclidean])
            mixed, sources = embedding.mixed, basis.sources[basis.ramps]
            mixing = u[:, mixed].T @ by_u[:, mixed]
            by_u[:, mixed] += by_u[:, mixed] @ own.mixing.T
            sums = [np.einsum("rp,rp->p", B[:, basis.ramps], by[:, sources]) for by in (by_u, by_v)]
            slopes = embedding.heights * sums
            by_power = slopes * basis.log_widths
            ramps, linear = np.split(2 * np.einsum("rp,rp->p", scaled, W @ B), [len(sources)])
            rare = 2 * self.rare_weights * _quadratic_forms(S, W)
            return Parameters(
                scale=slopes.sum(axis=1, keepdims=True),
                widths=np.array([np.bincount(self._groups, row) for row in slopes]),
                powers=np.array([np.bincount(self._groups, row) for row in by_power]),
                slopes=slopes,
                mixing=mixing,
                projection=B[:, basis.ramps].T @ by_projected,
                amplitudes=amplitudes,
                additive_scale=np.array([ramps.sum(), linear.sum()]),
                additive=np.bincount(self._groups, ramps).astype(float),
                linear=linear,
                rare=np.bincount(basis.rare_groups, rare).astype(float),
                noise=np.zeros(1),
            )

        return K, gradient

    def embedded(self, rows: BasisInputs) -> Floats:
        parts = (self.basis(rows[part]) for part in self.basis.chunks(len(rows)))
        return np.vstack([self.embedding(self.basis, B) for B in parts])

    @cached_property
    def _groups(self) -> Indices:
        """Each ramp's."""
        return self.basis.dense_groups[self.basis.sources[self.basis.ramps]]


@functools.lru_cache
def _covariance(euclidean: int, width: int) -> FormulaCovariance:
    """Its θ are the logarithms of the amplitudes."""
    expr, symbols = Mixture(euclidean=euclidean)._trace(width)
    return FormulaCovariance(expr, symbols.values, range(4))


def _mixed(basis: RampBasis) -> Indices:
    if len(basis.dense) <= MAX_MIXED:
        return np.arange(len(basis.dense))
    return basis.numbers if len(basis.numbers) <= MAX_MIXED_NUMBERS else basis.numbers[:0]


def _quadratic_forms(S: "csr_array[Any]", W: Floats) -> Floats:
    """sᵀWs for each column s."""
    if not S.nnz:
        return np.zeros(S.shape[1])
    used, places = np.unique(S.indices, return_inverse=True)
    narrow = csr_array((S.data, places, S.indptr), (S.shape[0], len(used)))
    return np.bincount(used, narrow.T.multiply(narrow.T @ W).sum(axis=1), S.shape[1]).astype(float)
