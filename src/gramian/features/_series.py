"""Exact feature maps of the kernels that are a power series in xᵀz, and their monomials."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin

from gramian._types import Floats, Indices, Matrix
from gramian._validation.parameters import NON_NEGATIVE, Rule, number
from gramian.features._maps import FeatureMap, format_count

MOST_DEGREE = 1000
# While it is built, a monomial takes about this many numbers for its indices, or for its name.
NUMBERS_PER_MONOMIAL, NUMBERS_PER_NAME = 12, 40


class SeriesMap(FeatureMap):
    """The map of k(x, z) = f(x) f(z) Σₘ cₘ (xᵀz)ᵐ/m!, with c₀ = 1.

    By the multinomial theorem, the monomial Π xᵢ^kᵢ of degree m has the weight √(cₘ / Π kᵢ!).
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "degree": number(
            f"a whole number from 0 to {MOST_DEGREE}", lambda n: 0 <= n <= MOST_DEGREE, Integral
        ),
        "gamma": NON_NEGATIVE,
    }

    def _fit(self, points: Matrix) -> None:
        self._growth = self._ratios()
        self.n_output_features_ = count_monomials(points.shape[1], self.degree)
        self._require_room_for(points)

    def _map(self, points: Matrix) -> Any:
        self._require_room_for(points)
        with np.errstate(over="ignore", invalid="ignore"):
            mapped = self._dense(points) if isinstance(points, np.ndarray) else self._sparse(points)
        if not np.isfinite(mapped if isinstance(mapped, np.ndarray) else mapped.data).all():
            raise ValueError(f"{self!r} overflows on X. Scale the features, or lower the degree.")
        return mapped

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Names such as "1", "x0" and "x0^2 x1", in the order of `PolynomialFeatures`."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        count = self.n_output_features_
        self._require_room(1, count, NUMBERS_PER_NAME * count)
        result, last = np.full(count, "1", object), [Counter[int]()]
        for monomials in _dense_monomials(len(names), len(self._growth)):
            pairs = zip(monomials.entries, monomials.parents, strict=True)
            last = [Counter([entry]) + last[parent] for entry, parent in pairs]
            result[monomials.columns] = [
                " ".join(names[i] + (f"^{k}" if k > 1 else "") for i, k in powers.items())
                for powers in last
            ]
        return result

    def _ratios(self) -> Floats:
        """cₘ/cₘ₋₁ for m = 1, …, degree. Unlike the cₘ, they stay within the range of float64."""
        raise NotImplementedError

    def _constant(self, X: Matrix) -> Floats:
        """f(x) for each row."""
        return np.ones(X.shape[0])

    def _dense(self, X: Floats) -> Floats:
        mapped = np.empty((self.n_output_features_, len(X)))
        mapped[0], last = self._constant(X), np.zeros(1, np.int64)
        by_degree = _dense_monomials(X.shape[1], len(self._growth))
        for ratio, monomials in zip(self._growth, by_degree, strict=True):
            block = X.T[monomials.entries]
            block *= np.sqrt(ratio / monomials.powers)[:, None]
            block *= mapped[last[monomials.parents]]
            mapped[monomials.columns], last = block, monomials.columns
        return mapped.T

    def _sparse(self, X: Any) -> Any:
        rows, values = np.arange(X.shape[0]), self._constant(X)
        parts = [(values, rows, 0 * rows)]
        by_degree = _monomials(X.indptr.astype(np.int64), X.indices, X.shape[1], len(self._growth))
        for ratio, monomials in zip(self._growth, by_degree, strict=True):
            values = values[monomials.parents] * X.data[monomials.entries]
            values *= np.sqrt(ratio / monomials.powers)
            parts.append((values, monomials.rows, monomials.columns))
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        # Many of scikit-learn's models take only 32-bit indices.
        if max(len(values), self.n_output_features_) < 2**31:
            rows, columns = rows.astype(np.int32), columns.astype(np.int32)
        return type(X)((values, (rows, columns)), shape=(X.shape[0], self.n_output_features_))

    def _require_room_for(self, X: Matrix) -> None:
        rows, count = X.shape[0], self.n_output_features_
        if isinstance(X, np.ndarray):
            # The highest degree is nearly the whole map, and is the product of two factors.
            numbers = count * (3 * rows + NUMBERS_PER_MONOMIAL)
        else:
            sizes = Counter(np.diff(X.indptr).tolist()).items()
            stored = sum(n * count_monomials(size, len(self._growth)) for size, n in sizes)
            numbers = stored * NUMBERS_PER_MONOMIAL
        self._require_room(rows, count, numbers)
        if count >= 2**63:
            raise ValueError(
                f"{self!r} has {format_count(count)} features, more than a sparse matrix can "
                "index. Give the kernel itself to an estimator, which needs no map."
            )


class PolynomialMap(SeriesMap):
    """All monomials up to a degree, weighted so that their inner product is (1 + xᵀz)^degree.

    They are sparse if X is. A map that would take over half the memory is refused, with its number
    of features.

    Parameters
    ----------
    degree : int, default=2
        At most 1000.

    Attributes
    ----------
    n_output_features_ : int
        `count_monomials(n_features_in_, degree)`.

    Examples
    --------
    >>> from gramian.features import PolynomialMap
    >>> phi = PolynomialMap(2).fit([[1, 2]])
    >>> phi.get_feature_names_out().tolist()
    ['1', 'x0', 'x1', 'x0^2', 'x0 x1', 'x1^2']
    >>> phi.transform([[1, 2]]).round(3).tolist()
    [[1.0, 1.414, 2.828, 1.0, 2.828, 4.0]]
    """

    def __init__(self, degree: int = 2) -> None:
        self.degree = degree

    def _ratios(self) -> Floats:
        return np.arange(self.degree, 0, -1.0)


class TaylorMap(SeriesMap):
    """The first terms of the infinite feature map of the Gaussian kernel, exp(−γ‖x − z‖²).

    In one dimension they are exp(−γx²)·√((2γ)ᵏ/k!)·xᵏ for k = 0, …, degree. The error is small once
    the degree is well over 2γ‖x‖², so center the data first. A map that would take over half the
    memory is refused, with its number of features. It is sparse if X is. See Cotter, Keshet &
    Srebro, arXiv 1109.4603.

    Parameters
    ----------
    degree : int, default=2
        At most 1000.
    gamma : float, default=1.0

    Attributes
    ----------
    n_output_features_ : int
        `count_monomials(n_features_in_, degree)`.

    Examples
    --------
    >>> from gramian.features import TaylorMap
    >>> x, z = TaylorMap(degree=10).fit_transform([[-0.5], [0.5]])
    >>> print(f"{x @ z:.6f}")
    0.367879
    """

    def __init__(self, degree: int = 2, gamma: float = 1.0) -> None:
        self.degree, self.gamma = degree, gamma

    def _ratios(self) -> Floats:
        return np.full(self.degree, 2.0 * self.gamma)

    def _constant(self, X: Matrix) -> Floats:
        squares = X**2 if isinstance(X, np.ndarray) else sparse.csr_array(X).power(2)
        return np.asarray(np.exp(-self.gamma * squares.sum(axis=1)))


def count_monomials(n_features: int, degree: int) -> int:
    """The number of monomials of at most this degree, the constant included.

    Parameters
    ----------
    n_features : int
    degree : int

    Returns
    -------
    int
        The binomial coefficient C(n_features + degree, degree).

    Examples
    --------
    >>> from gramian.features import count_monomials
    >>> count_monomials(2, 2), count_monomials(40, 8)
    (6, 377348994)
    """
    for name, value in (("n_features", n_features), ("degree", degree)):
        if not isinstance(value, Integral) or value < 0:
            raise ValueError(f"{name} must be a whole number of at least 0, not {value!r}.")
    return math.comb(int(n_features) + int(degree), int(degree))


@dataclass(frozen=True)
class _Monomials:
    """Those of one degree. Each is a monomial of the degree before, times one more variable."""

    #: The monomial of the degree before that each one extends.
    parents: Indices
    #: The stored entry that it multiplies by, and that entry's power in the result.
    entries: Indices
    powers: Indices
    rows: Indices
    #: Its place among all monomials, by degree and then as in a dictionary: 1, a, b, aa, ab, bb.
    columns: Indices


def _monomials(
    indptr: Indices, indices: Indices, features: int, degree: int
) -> Iterator[_Monomials]:
    """The monomials of degree 1, 2, … in the stored entries of each row of a sorted CSR matrix.

    The new variable never comes after the others, so each monomial arises once.
    """
    rows, entries = np.arange(len(indptr) - 1), indptr[1:] - 1
    powers = from_end = np.zeros(len(rows), np.int64)
    # For each stored entry, how many monomials of this degree use only later variables.
    variables, places = np.unique(indices, return_inverse=True)
    later, after = np.ones(len(variables), object), features - 1 - variables.astype(object)
    for m in range(1, degree + 1):
        later = later * (after + m - 1) // m
        choices = entries - indptr[rows] + 1
        parents = np.repeat(np.arange(len(rows)), choices)
        back = np.cumsum(choices)[parents] - 1 - np.arange(len(parents))
        rows, entries = rows[parents], entries[parents] - back
        powers = np.where(back, 1, powers[parents] + 1)
        from_end = from_end[parents] + later.astype(np.int64)[places[entries]]
        yield _Monomials(
            parents, entries, powers, rows, count_monomials(features, m) - 1 - from_end
        )


def _dense_monomials(features: int, degree: int) -> Iterator[_Monomials]:
    """Those of one row that holds every variable."""
    return _monomials(np.array([0, features]), np.arange(features), features, degree)
