"""What all feature maps share, and those that draw their centers or frequencies at random."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import check_is_fitted

from gramian._runtime.memory import machine_memory
from gramian._runtime.threads import interruptibly
from gramian._types import Floats, Indices, Matrix
from gramian._validation import inputs
from gramian._validation.named_kernels import NAMED_KERNELS, ridge_kernel
from gramian._validation.parameters import COUNT, NON_NEGATIVE, NONE, Rule, check_parameters, one_of
from gramian.kernels import Gaussian, Laplacian, Linear, Matern
from gramian.kernels._kernel import has_parameters

# A map may take this share of the memory. The rest is for the model that is fitted on it.
MEMORY_SHARE = 0.5
# As shares of the largest eigenvalue: a smaller one is rounding, and a more negative one is not.
NEGLIGIBLE, NEGATIVE = 1e-13, -1e-8
# An eigendecomposition holds about this many matrices.
MATRICES = 4


class FeatureMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    _rules: ClassVar[dict[str, Rule]]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the map to the rows of X."""
        check_parameters(self, **self._rules)
        with inputs.unchanged_on_failure(self):
            self._fit(inputs.checked_points(self, X, fitting=True).astype(float, copy=False))
        return self

    def transform(self, X: Any) -> Any:
        """φ(x) for each row."""
        check_is_fitted(self)
        return self._map(inputs.checked_points(self, X, fitting=False).astype(float, copy=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, points: Matrix) -> None:
        raise NotImplementedError

    def _map(self, points: Matrix) -> Any:
        raise NotImplementedError

    def _require_room(self, rows: int, features: int, numbers: int) -> None:
        """Refuse a map whose computation would hold too many numbers."""
        allowed = int(MEMORY_SHARE * machine_memory())
        if 8 * numbers > allowed:
            raise ValueError(
                f"{self!r} has {format_count(features)} features. For {rows:,} rows it would take "
                f"{format_count(-(-8 * numbers // 2**30))} GB, and a map may take half the memory, "
                f"{allowed / 2**30:.1f} GB. Ask for fewer features, or give the kernel itself to "
                "an estimator, which needs no map."
            )


class Nystroem(FeatureMap):
    """φ(x) = k(x, C) k(C, C)^(−1/2), for centers C drawn from the training rows.

    φ(x)ᵀφ(z) approximates k(x, z), and equals it where x or z is a center (Williams & Seeger,
    NIPS 2000).

    Parameters
    ----------
    kernel : Kernel or str, default="rbf"
        An object from `gramian.kernels` or `sklearn.gaussian_process.kernels`, or one of
        `KernelRidge`'s names. It must be positive semidefinite on the centers.
    n_components : int, default=100
        The number of centers. With fewer rows, all are centers and the map is exact on them.
    gamma, degree, coef0
        Of a named kernel, as in `KernelRidge`.
    random_state : int, RandomState or None, default=None
        Seeds the draw of the centers.

    Attributes
    ----------
    component_indices_ : ndarray of shape (n_components,)
        The training rows that are centers.
    components_ : array or sparse matrix
        Those rows, as numbers.
    normalization_ : ndarray of shape (n_components, n_components)
        k(C, C)^(−1/2), without the directions that only rounding spans.

    Examples
    --------
    >>> from gramian.features import Nystroem
    >>> from gramian.kernels import Laplacian
    >>> x, z = Nystroem(Laplacian(), n_components=2).fit_transform([[0], [1]])
    >>> print(f"{x @ z:.6f}")
    0.367879
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "kernel": one_of(*NAMED_KERNELS)
        | Rule("a kernel object, such as FromFunction(f)", has_parameters),
        "n_components": COUNT,
        "gamma": NON_NEGATIVE | NONE,
        "degree": NON_NEGATIVE,
    }

    def __init__(
        self,
        kernel: Any = "rbf",
        n_components: int = 100,
        *,
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        random_state: Any = None,
    ) -> None:
        self.kernel, self.n_components, self.random_state = kernel, n_components, random_state
        self.gamma, self.degree, self.coef0 = gamma, degree, coef0

    def _fit(self, points: Matrix) -> None:
        rows, features = points.shape
        self.component_indices_ = _random_rows(rows, self.n_components, self.random_state)
        count = self._n_features_out = len(self.component_indices_)
        self._require_room(rows, count, MATRICES * count**2)
        self._kernel = ridge_kernel(self, features)
        self.components_ = points[self.component_indices_]
        self.normalization_ = self._inverse_root(self._with_centers(self.components_))

    def _map(self, points: Matrix) -> Floats:
        count = self._n_features_out
        self._require_room(points.shape[0], count, 2 * points.shape[0] * count)
        return self._with_centers(points) @ self.normalization_

    def _with_centers(self, points: Any) -> Floats:
        values = self._kernel(points, self.components_)
        if not np.isfinite(values).all():
            raise ValueError(f"The kernel {self.kernel!r} overflows on X. Scale the features.")
        return values

    def _inverse_root(self, gram: Floats) -> Floats:
        values, vectors = interruptibly(np.linalg.eigh, gram)
        largest = np.abs(values).max()
        if values[0] < NEGATIVE * largest:
            raise ValueError(
                f"The kernel {self.kernel!r} has no feature map: its matrix on the centers has the "
                f"eigenvalue {values[0]:.3g}. Use a Mercer kernel."
            )
        kept = values > NEGLIGIBLE * largest
        return np.asarray((vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T)


class RandomFourier(FeatureMap):
    """Random Fourier features: φ(x) = √(2/m) cos(Wᵀx + b) (Rahimi & Recht, NIPS 2007).

    φ(x)ᵀφ(z) estimates k(x, z) to about 1/√m, for m components. The frequencies W are drawn from
    the kernel's spectral density. Each gives two features, a quarter of a period apart, which has
    less variance than one (Sutherland & Schneider, UAI 2015). `fit` uses only the shape of X.

    Parameters
    ----------
    kernel : Gaussian, Laplacian or Matern, default=None
        None is `Gaussian()`.
    n_components : int, default=100
        The number of features.
    random_state : int, RandomState or None, default=None
        Seeds the frequencies and the phases.

    Attributes
    ----------
    random_weights_ : ndarray of shape (n_features, n_components)
    random_offset_ : ndarray of shape (n_components,)
        φ(x) = √(2/n_components) cos(xᵀ·weights + offset).

    Examples
    --------
    >>> from gramian.features import RandomFourier
    >>> x, z = RandomFourier(n_components=10_000, random_state=0).fit_transform([[0], [1]])
    >>> print(f"{x @ x:.1f} {x @ z:.1f}")
    1.0 0.4
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "kernel": Rule(
            "a Gaussian, Laplacian or Matern from gramian.kernels (Nystroem takes any kernel)",
            lambda value: type(value) in (Gaussian, Laplacian, Matern),
        )
        | NONE,
        "n_components": COUNT,
    }

    def __init__(
        self, kernel: Any = None, n_components: int = 100, *, random_state: Any = None
    ) -> None:
        self.kernel, self.n_components, self.random_state = kernel, n_components, random_state

    def _fit(self, points: Matrix) -> None:
        rows, features = points.shape
        count = self._n_features_out = int(self.n_components)
        self._require_room(rows, count, 2 * features * count)
        random, pairs = check_random_state(self.random_state), np.arange(count) // 2
        frequencies = _spectrum(self.kernel or Gaussian(), (pairs[-1] + 1, features), random)
        phases = random.uniform(0, 2 * math.pi, len(frequencies))
        self.random_weights_ = np.take(frequencies.T, pairs, axis=1)
        self.random_offset_ = phases[pairs] + np.arange(count) % 2 * math.pi / 2

    def _map(self, points: Matrix) -> Floats:
        count = self._n_features_out
        self._require_room(points.shape[0], count, points.shape[0] * count)
        waves = np.asarray(points @ self.random_weights_)
        waves += self.random_offset_
        np.cos(waves, out=waves)
        waves *= math.sqrt(2 / count)
        return waves


class NormalizedBumps(FeatureMap):
    """Normalized radial basis functions: φⱼ(x) = exp(−γ‖x − cⱼ‖²) / Σₖ exp(−γ‖x − cₖ‖²).

    A sum of plain bumps falls to 0 away from the data. A sum of these tends to the weight of the
    nearest center, however far away that is (Moody & Darken, Neural Computation 1, 1989).

    Parameters
    ----------
    gamma : float, default=1.0
        1/2σ².
    n_components : int, default=None
        The most centers, which are drawn from the training rows. None takes them all.
    random_state : int, RandomState or None, default=None
        Seeds that draw.

    Attributes
    ----------
    components_ : array or sparse matrix of shape (n_components, n_features)
        The centers.

    Examples
    --------
    >>> from gramian.features import NormalizedBumps
    >>> NormalizedBumps().fit([[0], [2]]).transform([[1], [1000]]).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """

    _rules: ClassVar[dict[str, Rule]] = {"gamma": NON_NEGATIVE, "n_components": COUNT | NONE}

    def __init__(
        self, gamma: float = 1.0, *, n_components: int | None = None, random_state: Any = None
    ) -> None:
        self.gamma, self.n_components, self.random_state = gamma, n_components, random_state

    def _fit(self, points: Matrix) -> None:
        rows = points.shape[0]
        self.components_ = points[_random_rows(rows, self.n_components or rows, self.random_state)]
        self._n_features_out = self.components_.shape[0]

    def _map(self, points: Matrix) -> Floats:
        rows, count, centers = points.shape[0], self._n_features_out, self.components_
        self._require_room(rows, count, 3 * rows * count)
        if not (sparse.issparse(points) and sparse.issparse(centers)):
            # Products of large coordinates would lose the small differences between them.
            origin = np.asarray(centers.mean(axis=0)).ravel()
            points, centers = np.asarray(points - origin), np.asarray(centers - origin)
        # The factor exp(−γ‖x‖²) is common to all bumps. It cancels, where it would give 0/0.
        with np.errstate(over="ignore", invalid="ignore"):
            exponents = Linear()._matrix(points, centers)
            exponents -= row_norms(centers, squared=True) / 2
            exponents *= 2 * self.gamma
        if not np.isfinite(exponents).all():
            raise ValueError(f"{self!r} overflows on X. Scale the features.")
        return np.asarray(special.softmax(exponents, axis=1))


def _spectrum(kernel: Any, shape: tuple[int, int], random: np.random.RandomState) -> Floats:
    """Rows w such that k(x, z) is the mean of cos(wᵀ(x − z))."""
    # Evaluating the kernel checks its parameters.
    kernel(np.zeros((1, shape[1])))
    if isinstance(kernel, Laplacian):
        return np.asarray(random.standard_cauchy(shape) * kernel.gamma)
    normal = random.standard_normal(shape)
    if isinstance(kernel, Gaussian):
        return np.asarray(normal * np.sqrt(2 * kernel._gamma(shape[1])))
    # Student's t with 2ν degrees of freedom.
    spread = np.sqrt(2 * kernel.nu / random.chisquare(2 * kernel.nu, (shape[0], 1)))
    return np.asarray(normal * spread / kernel.length_scale)


def _random_rows(rows: int, wanted: int, random_state: Any) -> Indices:
    """So many rows in their own order, or all if there are fewer."""
    return np.sort(check_random_state(random_state).permutation(np.arange(rows))[:wanted])


def format_count(count: int) -> str:
    return f"{count:,}" if count < 10**30 else f"about 10^{math.log10(count):.0f}"
